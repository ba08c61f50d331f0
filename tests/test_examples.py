"""The examples and the manual's code run as written."""

import ast
import json
import os
import re
import runpy
from pathlib import Path

import pytest

from tests.adapters import wire
from tests.adapters.loopback import on_loopback
from tests.samples import run_python

ROOT = Path(__file__).parents[1]
README, GETTING_STARTED = ROOT / "README.md", ROOT / "docs/getting-started.md"


@pytest.mark.parametrize(
    ("name", "story"),
    [
        (
            "agent_steps",
            ["already failed", '"rm"', "is missing", "is finished", "cancelled task 2"],
        ),
        ("output_policy", ["Property", '"bitcoin"', "No guide", "Property", "Replace item 3"]),
        (
            "input_policy",
            ["Stocks, bonds", "saw: ['What is a bond? Reply to [REDACTED]']", "index"],
        ),
        ("refunds", ["only the $8", "undone", "{'A1': 8}", "succeeded", "rolled_back", "$0.0041"]),
    ],
)
def test_a_scripted_example_tells_its_story(name, story, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    assert re.search(".*".join(map(re.escape, story)), capsys.readouterr().out, re.DOTALL)


def code_in(page):
    return "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8")))


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if code_in(page)]
PAGES.remove(GETTING_STARTED)  # it continues the README, and is run with it below


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path):
    """A page's blocks are one program, with its own assertions. OpenAI's answers are these."""
    code = code_in(page)
    if "import OpenAI" in code:
        pytest.importorskip("openai")
    provider = wire.Chat(*[wire.Say("Sorry!"), wire.Say("Sorry! Here is a refund.")] * 9)
    with on_loopback(provider) as addresses:
        run_python(code, cwd=tmp_path, env={**os.environ, **addresses, "PYTHONUTF8": "1"})
    # The page on testing shows how to keep requests from leaving.
    assert bool(provider.bodies) == ("import OpenAI" in code and page.name != "testing.md")


@pytest.mark.parametrize("page", [README, *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_a_pages_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_links_every_page():
    text = README.read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text] == []


def definitions_in(code):
    kinds = ast.ClassDef | ast.FunctionDef
    return {ast.unparse(node) for node in ast.parse(code).body if isinstance(node, kinds)}


def test_the_demo_is_the_readmes_example():
    pytest.importorskip("openai")
    from examples import demo

    example = code_in(README)
    assert set() < definitions_in(example) <= definitions_in(Path(demo.__file__).read_text("utf-8"))
    assert f'read_receipt("{demo.TEXT}")' in example


def receipt(subtotal, tax, total):
    return wire.Say(json.dumps({"subtotal": subtotal, "tax": tax, "total": total}))


def run_with_answers(code, answers, folder):
    """The requests that the program made."""
    pytest.importorskip("openai")
    provider = wire.Chat(*answers)
    with on_loopback(provider) as addresses:
        run_python(code, cwd=folder, env={**os.environ, **addresses, "PYTHONUTF8": "1"})
    return provider.bodies


def test_the_readmes_example_takes_neither_a_wrong_total_nor_a_tax_bent_to_fit(tmp_path):
    code = code_in(README) + "assert receipt == Receipt(subtotal=40, tax=8, total=48)"
    answers = [receipt(40, 8, 50), receipt(40, 10, 50), receipt(40, 8, 48)]
    _, second, _ = run_with_answers(code, answers, tmp_path)
    assert "subtotal plus tax: 48" in second["messages"][0]["content"]


def test_getting_started_continues_the_readme(tmp_path):
    use = """
from fastapi.testclient import TestClient

post = lambda: TestClient(app).post("/receipts", params={"text": text})
assert Decimal(post().json()["total"]) == 48
assert post().status_code == 502
"""
    answers = [receipt(40, 8, 50), receipt(40, 8, 48)] * 4 + [receipt(40, 8, 50)] * 3
    run_with_answers(code_in(README) + code_in(GETTING_STARTED) + use, answers, tmp_path)
    cases = (tmp_path / "cases.jsonl").read_text("utf-8").splitlines()
    assert [json.loads(case)["metadata"]["outcome"] for case in cases][-1] == "exhausted"
