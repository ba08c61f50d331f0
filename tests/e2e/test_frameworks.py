"""The examples in the real frameworks, a process to a step, with a mock model on loopback.

One agent also runs on a real model.
"""

import asyncio
import contextlib
import json
import re
import runpy
import secrets
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from feedback_middleware.oversight import Decision, StoreError
from feedback_middleware.oversight._store.approvals import Approvals
from feedback_middleware.validators import contains, on_final, tool_calls
from tests.e2e.servers import ROOT
from tests.e2e.test_llama_server import address  # noqa: F401
from tests.oversight.samples import processes

NEEDS = {
    "with_langgraph": ["langchain.agents", "langgraph.checkpoint.sqlite", "langchain_openai"],
    "with_openai_agents": ["agents"],
    "with_pydantic_ai": ["pydantic_ai.models.openai"],
    "with_mcp": ["mcp"],
}
PAUSED = "A refund waits for a reviewer."
REASON = "Refund only the $8 postage."


def refund(call_id, amount):
    arguments = json.dumps({"order": {"id": "A1"}, "amount": amount})
    function = {"name": "refund", "arguments": arguments}
    return {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def reply_to(heard):
    if "came late" in heard:
        return refund("call_1", 80)
    if "broke" in heard:
        return {"tool_calls": refund("call_1", 1)["tool_calls"] + refund("call_2", 2)["tool_calls"]}
    if heard in ("$1 refunded", "$2 refunded"):
        return {"content": "Both are refunded."}
    if REASON in heard:
        return refund("call_2", 8)
    if "$8 refunded" in heard:
        return {"content": "I guarantee that you have your $8."}
    return {"content": "Your $8 is on its way." if "guarantee" in heard else f"What is {heard}?"}


@pytest.fixture
def model():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(body)
            message = {"role": "assistant", **reply_to(str(body["messages"][-1]["content"]))}
            ending = "tool_calls" if "tool_calls" in message else "stop"
            choice = {"index": 0, "message": message, "finish_reason": ending}
            answer = {
                "id": secrets.token_hex(),
                "object": "chat.completion",
                "created": 1,
                "model": "m",
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({**answer, "choices": [choice]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=NEEDS)
def run(request, model, url, tmp_path, monkeypatch):
    """Run the example in a process of its own. Forking spares each the framework's import."""
    environment = {
        "PYTHONPATH": str(ROOT),
        "FEEDBACK_MIDDLEWARE_STORE": url,
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}",
        "OPENAI_API_BASE": f"http://127.0.0.1:{model.server_port}",
        "OPENAI_API_KEY": "none",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "SHOP_SECRET": secrets.token_hex(),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    for module in ("openai.resources.chat", *NEEDS[request.param]):
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)

    def program(*message):
        sys.argv[1:] = ["m", *message]
        with open("printed.txt", "w") as printed, contextlib.redirect_stdout(printed):
            runpy.run_module(f"examples.frameworks.{request.param}", run_name="__main__")

    def run(*message, exit_code=0):
        process = processes.Process(target=program, args=message)
        process.start()
        process.join(180)
        process.kill()
        assert process.exitcode == exit_code
        return (tmp_path / "printed.txt").read_text().strip()

    return run


def test_rejected_revised_approved_and_paid_once(run, model, store, tmp_path):
    def decide(amount, decision):
        [approval] = store.pending()
        assert approval.action.arguments == {"order": {"id": "A1"}, "amount": amount}
        assert not (tmp_path / "payments.txt").exists()
        store.decide(approval.id, decision)

    assert run("Order A1 came late.") == PAUSED
    decide(80, Decision.reject(REASON, by="ana"))
    assert run() == PAUSED
    decide(8, Decision.approve(by="ana"))
    assert run() == "Your $8 is on its way."
    assert (tmp_path / "payments.txt").read_text() == "A1 8\n"
    assert [event.kind for event in store.events()] == [
        *("requested", "rejected", "requested", "approved", "started", "succeeded")
    ]
    assert store.decided() == [] and len(model.requests) == 4
    [tool] = model.requests[0]["tools"]
    assert list(tool["function"]["parameters"]["properties"]) == ["order", "amount"]


def test_two_refunds_in_one_turn_are_decided_apart_and_paid_once_each(run, store, tmp_path):
    assert run("Two parcels broke.") == PAUSED
    store.decide(store.pending()[0].id, Decision.approve())
    assert run() == PAUSED
    [other] = store.pending()
    store.decide(other.id, Decision.approve())
    assert run() == "Both are refunded."
    assert sorted((tmp_path / "payments.txt").read_text().splitlines()) == ["A1 1", "A1 2"]
    assert len(store.events(kind="requested")) == 2


@pytest.mark.parametrize("run", ["with_openai_agents", "with_pydantic_ai"], indirect=True)
def test_a_fault_of_the_store_stops_the_run_and_is_not_told_to_the_model(run, model, monkeypatch):
    def full(*args):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(Approvals, "open", full)
    assert run("Order A1 came late.", exit_code=1) == ""
    assert len(model.requests) == 1


def test_an_agent_on_a_real_model(address):  # noqa: F811
    """Its words wander, so this asserts on the mechanics."""
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from feedback_middleware.frameworks.pydantic_ai import FeedbackModel

    def look_up(order: str) -> str:
        return "It came late."

    provider, steps = OpenAIProvider(base_url=f"{address}/v1", api_key="none"), []
    model = FeedbackModel(
        OpenAIChatModel("smol", provider=provider, settings={"temperature": 0, "max_tokens": 48}),
        validators=[tool_calls(), on_final(contains("refund"))],
        on_exhausted_retries=lambda result: "Ask us for a refund.",
        on_finish=steps.append,
    )
    instructions = "You work in a shop's support. Answer in one sentence."
    agent = pydantic_ai.Agent(model, instructions=instructions, tools=[look_up])
    result = asyncio.run(agent.run("Look up order A1."))
    assert "refund" in result.output.lower() and len(steps[-1].history) > 1
    assert result.usage.total_tokens == sum(step.usage.total_tokens for step in steps)
    assert len(result.all_messages()) == 2 * len(steps)


def test_the_manual_quotes_the_examples():
    sources = [path.read_text() for path in (ROOT / "examples/frameworks").glob("*.py")]
    approvals = (ROOT / "docs/frameworks.md").read_text().partition("## Approvals")[2]
    quoted = re.findall(r"(?ms)^```py\n(.*?)^```", approvals)
    assert len(quoted) >= 4
    assert [part for part in quoted if not any(part in source for source in sources)] == []
