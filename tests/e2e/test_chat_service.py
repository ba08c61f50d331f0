"""examples/chat_service.py on real uvicorn, with the real OpenAI client and a mock model."""

import asyncio
import contextlib
import json
import socket

import httpx
import pytest
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI

from examples.chat_service import chat_app
from tests.oversight.samples import until
from tests.samples import chunks_of

JO = "jo@example.com"
TURNS = [{"role": "user", "content": f"Send the invoice for order 6175550142 to {JO}."}]
PROSE = "Thank you for writing to us about your invoice.\n\n"


class Model:
    """An OpenAI-compatible server. An answer that ends in "..." stalls there for ever.

    One that is a JSON object is the arguments of a tool call.
    """

    def __init__(self, *answers):
        self.answers, self.requests, self.closed = list(answers), [], 0
        self.app = FastAPI()
        self.app.post("/chat/completions")(self.complete)

    async def complete(self, request: Request):
        self.requests.append(await request.json())
        return StreamingResponse(self.stream(self.answers.pop(0)), media_type="text/event-stream")

    async def stream(self, answer):
        try:
            chunks = chunks_of("", answer) if answer.startswith("{") else chunks_of(answer)
            for chunk in chunks[: -2 if answer.endswith("...") else None]:
                for call in (c for d in chunk["choices"] for c in d["delta"].get("tool_calls", ())):
                    if "name" in call["function"]:
                        call["type"], call["function"]["name"] = "function", "look_up_order"
                    else:
                        del call["id"]
                yield f"data: {json.dumps({'id': '1', 'created': 1, **chunk})}\n\n"
            if answer.endswith("..."):
                await asyncio.Event().wait()
        finally:
            self.closed += 1


@contextlib.asynccontextmanager
async def served(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


@contextlib.asynccontextmanager
async def chatting(model):
    """The service's response to one request, still open."""
    async with (
        served(model.app) as address,
        AsyncOpenAI(base_url=address, api_key="none", max_retries=0) as client,
        served(chat_app(client, "test")) as service,
        httpx.AsyncClient(timeout=60) as browser,
        browser.stream("POST", f"{service}/chat", json=TURNS) as response,
    ):
        yield response


async def events_in(response):
    async for line in response.aiter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line:
            yield name, json.loads(line.removeprefix("data: "))


def text_in(events):
    return "".join(text for name, text in events if name == "text")


async def test_a_violation_closes_the_models_stream_and_the_answer_restarts():
    model = Model(f"{PROSE}Pay in Bitcoin, which is all that we take...", f"{PROSE}To <EMAIL_1>.")
    async with chatting(model) as response:
        events = [event async for event in events_in(response)]
        await until(lambda: model.closed == 2)
    restart = events.index(("restart", ""))
    assert text_in(events[:restart]) == f"{PROSE}Pay in "
    assert text_in(events[restart:]) == f"{PROSE}To {JO}." and events[-1] == ("done", "")
    assert "<EMAIL_1>" in str(model.requests[0]) and JO not in str(model.requests)


async def test_an_order_is_looked_up_and_the_shop_gives_its_own_address_and_phone():
    reply = "Order 6175550142 has shipped, {}. Ask help@shop.example or (415) 555-0100."
    model = Model('{"order_id": 6175550142}', reply.format("<EMAIL_1>"))
    async with chatting(model) as response:
        events = [event async for event in events_in(response)]
    assert text_in(events) == reply.format(JO) and events[-1] == ("done", "")
    system, _, call, result = model.requests[1]["messages"]
    assert "help@shop.example" in system["content"] and len(model.requests) == 2
    assert json.loads(call["tool_calls"][0]["function"]["arguments"]) == {"order_id": 6175550142}
    order = {"order_id": 6175550142, "status": "shipped", "email": "<EMAIL_1>"}
    assert json.loads(result["content"]) == {**order, "phone": "<PHONE_1>"}


@pytest.mark.parametrize("answer", [f"{PROSE}Ask al@example.org.", f"{PROSE}To <EMAIL_7>."])
async def test_without_a_good_answer_the_last_event_is_an_error(answer, caplog):
    async with chatting(Model(*[answer] * 3)) as response:
        events = [event async for event in events_in(response)]
    assert [name for name, _ in events if name != "text"] == ["restart", "restart", "error"]
    assert "al@" not in text_in(events) and "ExhaustedRetriesError" in caplog.text
    assert JO not in caplog.text and "al@" not in caplog.text


@pytest.mark.parametrize("length", [1, 200], ids=["while it waits", "while text flows"])
async def test_a_hang_up_closes_the_models_stream_and_ends_the_call_once(length, telemetry):
    def calls():
        return [span for span in telemetry.spans if "feedback.outcome" in span.attributes]

    model = Model(f"{PROSE * length}...")
    async with chatting(model) as response:
        events = events_in(response)
        assert (await anext(events))[0] == "text" and not model.closed
        await response.aclose()
        await until(lambda: model.closed and calls())
    assert [span.attributes["feedback.outcome"] for span in calls()] == ["cancelled"]
    assert len(model.requests) == 1
