"""The examples and the manual's code run as written."""

import os
import re
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from tests.providers import wire
from tests.samples import run_python

ROOT = Path(__file__).parents[1]
LONG, SHORT = "The sea is wide and deep and blue and full of fish.", "Wide and blue."
PROVIDERS = {
    "anthropic_messages": ("anthropic", wire.Anthropic),
    "gemini_models": ("google.genai", wire.Gemini),
    "instructor_create": ("instructor", wire.Chat),
    "langchain_invoke": ("langchain_openai", wire.Chat),
    "litellm_completion": ("litellm", wire.Chat),
    "llama_index_chat": ("llama_index.llms.openai", wire.Chat),
    "ollama_chat": ("ollama", wire.Ollama),
    "openai_chat": ("openai", wire.Chat),
    "openai_responses": ("openai", wire.Responses),
}


@pytest.fixture
def serve(monkeypatch):
    """Put a mock provider on loopback, and point every SDK at it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = httpx.Request("POST", self.path, content=body)
            response = self.server.provider.handle(request, httpx.Response)
            self.send_response(response.status_code)
            self.send_header("Content-Type", response.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(response.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        addresses = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "OLLAMA_HOST")
        for name in (*addresses, "GOOGLE_GEMINI_BASE_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
            monkeypatch.setenv(name, "none")
        yield lambda provider: setattr(server, "provider", provider)
        server.shutdown()


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/providers/*.py")), ids=lambda p: p.stem)
def test_a_providers_example_gets_its_answer_corrected(path, serve, monkeypatch, capsys):
    sdk, server = PROVIDERS[path.stem]
    pytest.importorskip(sdk)
    form = '{{"text": "{}"}}' if sdk == "instructor" else "{}"
    serve(server(wire.Say(form.format(LONG)), wire.Say(form.format(SHORT))))
    if sdk == "ollama":  # it reads its address when imported
        printed = run_python(f"import sys; sys.argv += ['m']\n{path.read_text()}").stdout
    else:
        monkeypatch.setattr(sys, "argv", ["example", "gpt-4o"])
        runpy.run_path(str(path))
        printed = capsys.readouterr().out
    assert printed == f"{SHORT}\n"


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
def test_a_pages_code_runs(page, serve, tmp_path):
    """A page's blocks are one program, with its own assertions. OpenAI's answers are these."""
    code = code_in(page)
    if "import OpenAI" in code:
        pytest.importorskip("openai")
    serve(provider := wire.Chat(*[wire.Say("Sorry!"), wire.Say("Sorry! Here is a refund.")] * 9))
    run_python(code, cwd=tmp_path, env={**os.environ, "PYTHONUTF8": "1"})
    assert bool(provider.bodies) == ("import OpenAI" in code)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_a_pages_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
