"""The examples and the manual's code run as written."""

import os
import re
import runpy
from pathlib import Path

import pytest

from tests.adapters import wire
from tests.adapters.loopback import on_loopback
from tests.samples import run_python

ROOT = Path(__file__).parents[1]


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


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_in(page)]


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


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_a_pages_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
