"""The prompt and the command's review, in a real pseudo-terminal."""

import sys
import textwrap

import pexpect
import pytest

from tests.oversight.samples import opened, queued
from tests.samples import run_python

PROGRAM = """
import asyncio
from feedback_middleware.oversight import *

def pay(to, amount):
    return f"paid {amount!r}"

async def pay_later(to):
    print(f"paid {to}")

pay, pay_later = map(with_oversight(approver=ConsoleApprover()), (pay, pay_later))

def attempt(*arguments):
    try:
        print(pay(*arguments))
    except (ActionBlocked, ActionRejected) as error:
        print(f"{type(error).__name__}: {error}")
"""


def terminal(*arguments):
    return pexpect.spawn(sys.executable, list(arguments), encoding="utf-8", timeout=60)


def program(ending):
    return terminal("-c", PROGRAM + textwrap.dedent(ending))


def converse(child, *dialogue):
    for prompt, reply in dialogue:
        child.expect_exact(prompt)
        child.sendline(reply)
    return child.read()


@pytest.mark.parametrize(
    ("dialogue", "ending"),
    [
        ([("Run it?", "YES")], "paid 5"),
        ([("Run it?", ""), ("Run it?", "yeah"), ("Run it?", "a")], "ActionBlocked"),
        ([("Run it?", "n"), ("Reason", "Too much")], ": Too much"),
        ([("Run it?", "n"), ("Reason", "")], "ActionBlocked"),
        ([("Run it?", "e"), ("Which", "amount"), ("New", "3"), ("amount = 3", "y")], "paid 3"),
        ([("Run it?", "e"), ("Which", "amount"), ("New", "x"), ("not a valid", "a")], "Blocked"),
    ],
)
def test_each_answer(dialogue, ending):
    assert ending in converse(program("attempt('jo', 5)"), *dialogue)


def test_the_end_of_input_is_no_approval():
    child = program("attempt('jo', 5)")
    child.expect_exact("Run it?")
    child.sendeof()
    assert "ActionBlocked" in child.read()


def test_model_text_is_escaped_and_whole():
    child = program(r"attempt('\x1b[2J\r\u202e' + 'x' * 9000 + 'END', 5)")
    child.expect_exact("Run it?")
    assert r'"\u001b[2J\r\u202e' + "x" * 9000 + 'END"' in child.before
    child.close()


def test_prompts_come_one_at_a_time_while_the_event_loop_runs():
    child = program("""
        async def main():
            calls = asyncio.gather(pay_later("jo"), pay_later("al"))
            await asyncio.sleep(1)
            print("still running")
            await calls
        asyncio.run(main())
    """)
    child.expect_exact("still running")
    assert child.before.count("Run it?") == 1
    child.sendline("y")
    child.expect_exact("Run it?")
    said = child.before
    child.sendline("y")
    said += child.read()
    assert "paid jo" in said and "paid al" in said


def test_without_a_terminal_nothing_runs():
    assert "no terminal" in run_python(PROGRAM + "attempt('jo', 5)", input="y\n").stdout


def test_review_walks_through_what_is_pending(store, url):
    ids = [opened(queued(store, print), to) for to in ("jo", "al", "cy")]
    child = terminal("-m", "feedback_middleware.cli", "approvals", "review", "--store", url)
    converse(child, ("Run it?", "y"), ("Run it?", "a"), ("Run it?", "n"), ("Reason", "No."))
    assert [store.get(id).status for id in ids] == ["approved", "pending", "rejected"]
