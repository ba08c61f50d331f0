import dataclasses
import enum
import functools
import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from feedback_middleware import ConfigurationError, shadow, with_feedback
from feedback_middleware.policies import Policy, pii
from feedback_middleware.replay import replay, save_cases
from feedback_middleware.validators import contains
from tests.adapters.provider import every_provider
from tests.adapters.wire import Say
from tests.replay.samples import GOOD, echoing, lines_in, outcomes_of
from tests.samples import TASK, completion

EMAIL, CARD, KEY = "mira@example.org", 4111111111111111, "sk-" + "A1b2" * 8
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's permissions and signals")


def test_a_call_with_a_rejection_is_kept_and_a_clean_one_is_not(mode, path, telemetry):
    options = {"validators": [GOOD], "labels": {"prompt": "v1"}, "on_finish": save_cases(path)}
    _, ask, full = mode.decorated("good", "bad", "good", **options)
    ask("first")
    result = full("second", temperature=0.5)
    [case] = lines_in(path)
    assert case["input"] == {"messages": "second", "temperature": 0.5}
    assert [(a["text"], a["rejected_by"]) for a in case["answers"]] == [
        ("bad", ["good"]),
        ("good", []),
    ]
    assert case["metadata"]["labels"] == {"prompt": "v1"} and case["trace_id"] == result.trace_id


def test_a_sample_of_the_others_is_kept(path):
    ask = echoing(on_finish=save_cases(path, sample=0.5))
    for _ in range(80):
        ask("good")
    assert 10 < len(lines_in(path)) < 70


@every_provider(sync_only=True)
def test_a_providers_saved_response_is_checked_as_it_was_live(provider, path):
    seen = []
    checks = [
        lambda answer: seen.append(type(answer).__name__.partition("[")[0]),
        contains("refund"),
    ]
    provider.serve(Say("Sorry."), Say("A refund."))
    provider.full(validators=checks, on_finish=save_cases(path))
    [case] = lines_in(path)
    assert not {"api_key", "client"} & case["input"].keys()
    ask = with_feedback(validators=checks)(provider.client.method)
    [result] = replay(ask, path, recorded=True).results()
    assert result.trials[0][:4] == ("passed", 2, 1, ("contains",))
    assert seen[2:] == seen[:2] and len(provider.server.bodies) == 2
    provider.serve(Say("A refund."))
    left_out = {name: provider.arguments[name] for name in case["metadata"]["left_out"]}
    ask = with_feedback(validators=checks)(provider.client.method)
    assert outcomes_of(replay(functools.partial(ask, **left_out), path)) == ["passed"]


class Plan(enum.Enum):
    PRO = "pro"


@dataclasses.dataclass(frozen=True)
class Ticket:
    opened: date
    plan: Plan
    amounts: dict


def test_arguments_come_back_with_their_types_and_defaults_are_todays(path):
    def decorated(style):
        @with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
        def ask(prompt, /, ticket, *more, style=style, **settings):
            seen.append((prompt, ticket, more, style, settings))
            return "bad"

        return ask

    seen, ticket = [], Ticket(date(2026, 3, 1), Plan.PRO, {1: Decimal("1.50"), "$python": (b"x",)})
    decorated("old").full("half an emoji \ud83d\u2028", ticket, {2}, deque([float("inf")]), top=1)
    replay(decorated("new"), path)
    assert seen[1] == (*seen[0][:3], "new", {"top": 1})


@pytest.mark.parametrize(
    "options",
    [
        {"validators": [pii(), GOOD]},
        {"validators": [shadow(pii()), GOOD]},
        {"validators": [GOOD], "input_validators": [pii(action="mask")]},
    ],
)
@pytest.mark.parametrize(
    "answer",
    [
        f"Write to {EMAIL}.",
        {"to": EMAIL, EMAIL: CARD},
        completion(None, calls=[("send", '{"to": "mira\\u0040example.org"}')]),
        completion([{"type": "text", "text": "mira@exam"}, {"type": "text", "text": "ple.org"}]),
    ],
)
def test_no_private_finding_reaches_the_file(mode, path, options, answer):
    labels = {"who": EMAIL}
    full = mode.decorated(
        answer, max_attempts=1, labels=labels, on_finish=save_cases(path), **options
    )[2]
    full([{"role": "user", "content": f"I am {EMAIL}"}], note=f"card {CARD}")
    [case] = lines_in(path)
    text = path.read_text().replace(case["id"], "")  # it is random, so it may hold any digits
    assert "mira" not in text and "4111" not in text and "<EMAIL_1>" in text


def test_what_is_allowed_or_only_resembles_a_finding_stays(path):
    policy = pii(allow=lambda call: ["help@shop.example"])
    prompt = "See https://example.org, or ask help@shop.example or "
    echoing(validators=[policy], on_finish=save_cases(path)).full(prompt + EMAIL)
    assert lines_in(path)[0]["input"] == {"prompt": prompt + "<EMAIL_1>"}


def test_tokens_that_spell_a_finding_are_dropped(path):
    answer = completion(f"Ask {EMAIL}")
    answer["choices"][0]["logprobs"] = {"content": [{"token": "mira", "bytes": list(b"mira")}]}
    ask = with_feedback(validators=[pii()], max_attempts=1, on_finish=save_cases(path))
    ask(lambda messages: answer).full(TASK)
    assert "mira" not in path.read_text() and "109, 105" not in path.read_text()


@pytest.mark.parametrize("probability", ["logprob", "log_probability"])
def test_a_token_of_the_answer_is_no_credential(path, probability):
    answer = completion("shipping")
    answer["choices"][0]["logprobs"] = {"content": [{"token": "shipping", probability: -0.1}]}
    ask = with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt: answer).full("Answer shipping or billing.")
    [case] = lines_in(path)
    assert case["input"] == {"prompt": "Answer shipping or billing."}
    assert case["answers"][0]["text"] == "shipping"


def test_the_logprobs_of_an_earlier_turn_are_no_credentials_and_spell_no_finding(path):
    pieces = [{"token": t, "bytes": list(t.encode()), "logprob": -0.1} for t in ("shipping", EMAIL)]
    turn = {"role": "assistant", "content": f"shipping {EMAIL}", "logprobs": {"content": pieces}}
    ask = with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
    ask(lambda messages: "bad").full([turn, {"role": "user", "content": "Why?"}])
    assert lines_in(path)[0]["input"]["messages"][0]["content"] == "shipping <EMAIL_1>"
    assert "109,105" not in path.read_text().replace(" ", "")


@pytest.mark.parametrize("name", ["logprob", "logprobs"])
def test_an_argument_that_looks_like_a_logprob_is_searched_all_the_same(path, name):
    row = {"token": "cherrytreelane", name: {"password": "plumtreegarden"}}
    ask = with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt, row: "It is plumtreegarden, or cherrytreelane.").full("Hi", row)
    assert len(lines_in(path)) == 1 and "tree" not in path.read_text()


def test_tokens_that_spell_the_prompt_are_dropped(path):
    answer = {"model": "m", "response": "bad", "done": True, "context": [70451, 70452]}
    ask = with_feedback(validators=[pii(), GOOD], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt: answer).full(f"I am {EMAIL}")
    assert lines_in(path)[0]["answers"][0]["response"] == {**answer, "context": None}


def test_no_key_client_or_header_reaches_the_file_whatever_the_policies(path):
    @dataclasses.dataclass
    class Deps:
        connection: object

    @with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
    def ask(prompt, **settings):
        return {"text": "It is hunter2hunter2, or plainword.", "HTTPHeaders": {"a": "plum"}}

    ask.full(
        f"Use {KEY}. My password: hunter2hunter2",
        api_key="plainword",
        extra_headers={"X-Auth": "plum"},
        config={"clientSecret": "plum", "headers": [("a", "plum")], "max_tokens": 9},
        client=threading.Lock(),
        deps=Deps(threading.Lock()),
    )
    assert not any(word in path.read_text() for word in (KEY, "hunter2", "plainword", "plum"))
    [case] = lines_in(path)
    assert case["metadata"]["left_out"] == ["api_key", "extra_headers", "client", "deps"]
    assert case["input"]["config"]["max_tokens"] == 9


async def test_an_async_policy_is_awaited_and_one_that_fails_saves_nothing(path, caplog):
    async def names(text):
        if "boom" in text:
            raise ValueError(text)
        return ["Mira"] if "Mira" in text else []

    policy = Policy("names", names, private=True)

    @with_feedback(validators=[GOOD, policy], max_attempts=1, on_finish=save_cases(path))
    async def ask(prompt):
        return "bad"

    assert [(await ask.full(p)).outcome for p in ("Hi Mira", "boom Mira")] == ["exhausted"] * 2
    assert [case["input"] for case in lines_in(path)] == [{"prompt": "Hi <NAMES_1>"}]
    assert "ValueError" in caplog.text and "Mira" not in caplog.text


@posix
@pytest.mark.parametrize("exists", [False, True])
def test_only_its_owner_can_read_the_file(path, exists):
    if exists:
        path.write_text('{"input": "by hand, with no line end"}')
        path.chmod(0o664)
    echoing(on_finish=save_cases(path)).full("bad")
    assert path.stat().st_mode & 0o777 == 0o600 and len(lines_in(path)) == 1 + exists


def test_a_full_file_stops_growing_until_it_is_moved_away(path, caplog):
    ask = echoing(on_finish=save_cases(path, max_bytes=2000))
    for _ in range(9):
        ask.full("bad")
    assert 1000 < path.stat().st_size <= 2000 and caplog.text.count("max_bytes") == 1
    path.unlink()
    ask.full("bad")
    assert len(lines_in(path)) == 1


def test_failing_to_write_fails_no_call(mode, path, telemetry, caplog):
    path.touch()
    ask = mode.decorated("bad", "good", validators=[GOOD], on_finish=save_cases(path / "x"))[1]
    assert ask() == "good" and "A case was not saved" in caplog.text
    assert telemetry.span("with_feedback ask").attributes["feedback.record.lost"]


WRITER = """
import itertools, os, sys
from feedback_middleware import with_feedback
from feedback_middleware.replay import save_cases
from feedback_middleware.validators import contains

options = {"validators": [contains("good")], "max_attempts": 1}
ask = with_feedback(on_finish=save_cases(sys.argv[1]), **options)(lambda prompt: "bad")
ask.full("warm up")
children = []
for writer in range(8):
    if (child := os.fork()) == 0:
        for number in range(10) if writer else itertools.count():
            ask.full(f"{writer} {number} " + "words " * 2000)
            os.write(1, f"{writer} {number}\\n".encode())
        os._exit(0)
    children.append(child)
os.waitpid(children[1], 0)
os.kill(children[0], 9)
for child in [children[0], *children[2:]]:
    os.waitpid(child, 0)
ask.full("the last")
"""


@posix
def test_eight_processes_lose_no_finished_line_though_one_is_killed(path):
    command = [sys.executable, "-c", WRITER, str(path)]
    finished = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    whole = [line for line in path.read_text().splitlines() if line.endswith("}")]
    saved = [" ".join(json.loads(line)["input"]["prompt"].split()[:2]) for line in whole]
    assert len(finished.stdout.splitlines()) >= 70 and len(saved) == len(set(saved))
    assert {*finished.stdout.splitlines(), "the last"} <= set(saved)


def test_a_line_that_was_cut_short_spoils_no_other(path):
    ask = echoing(on_finish=save_cases(path))
    ask.full("first")
    path.write_bytes(path.read_bytes() + path.read_bytes()[:50])
    ask.full("third")
    assert json.loads(path.read_text().splitlines()[2])["input"] == {"prompt": "third"}
    with pytest.raises(ConfigurationError, match=r"^Line 2 .* cut short, delete it\.$"):
        replay(ask, path)


@posix
def test_a_lock_that_is_never_released_holds_up_no_call_and_loses_no_case(path, monkeypatch):
    import fcntl

    monkeypatch.setattr(time, "monotonic", functools.partial(next, iter(range(10**6))))
    with path.open("w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        assert echoing(on_finish=save_cases(path)).full("bad").outcome == "exhausted"
    assert len(lines_in(path)) == 1


BUSY = """
import os, sys, threading
from feedback_middleware.replay import _appending, save_cases
from tests.replay.samples import echoing

_appending._LOCK_SECONDS = 0.002  # as if the machine were so busy that the wait ran out
ask = echoing(max_attempts=1, on_finish=save_cases(sys.argv[1]))
ask.full("warm up")
for process in range(4):
    if os.fork() == 0:
        prompts = [f"{process} {thread} " + "word " * 100 for thread in range(100)]
        threads = [threading.Thread(target=ask.full, args=[prompt]) for prompt in prompts]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
        os._exit(0)
for process in range(4):
    os.wait()
"""


@posix
def test_four_busy_processes_of_100_threads_lose_no_case(path):
    command = [sys.executable, "-c", BUSY, str(path)]
    subprocess.run(command, capture_output=True, check=True, cwd=Path(__file__).parents[2])
    assert replay(echoing(), path, recorded=True).cases == 401


def test_it_can_be_sent_to_another_process(path):
    echoing(on_finish=pickle.loads(pickle.dumps(save_cases(path)))).full("bad")
    assert len(lines_in(path)) == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [({"path": "."}, "file's path"), ({"sample": 10}, "share"), ({"max_bytes": "1MB"}, "an int")],
)
def test_a_mistake_is_named(path, arguments, said):
    with pytest.raises(ConfigurationError, match=said):
        save_cases(**{"path": path, **arguments})


def test_a_credential_is_known_by_its_name_and_a_client_by_its_package(path):
    pytest.importorskip("langchain_core")
    from langchain_core.language_models import FakeListChatModel

    @with_feedback(validators=[GOOD], max_attempts=1, on_finish=save_cases(path))
    def ask(prompt, **others):
        return "bad"

    data = {"key": "PROJ-1", "max_tokens": 9, "password_hash": "plum", "dsn": "plum"}
    data["dbPwd"] = "plum"
    ask.full("Hi", key="plum", stripe_key="plum", llm=FakeListChatModel(responses=[]), data=data)
    [case] = lines_in(path)
    assert "plum" not in path.read_text()
    assert case["metadata"]["left_out"] == ["key", "stripe_key", "llm"]
    assert (case["input"]["data"]["key"], case["input"]["data"]["max_tokens"]) == ("PROJ-1", 9)
