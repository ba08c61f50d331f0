"""Real SDKs and a real model. Its words wander, so these assert on the loop's mechanics."""

import os
import subprocess
import sys

import anthropic
import openai
import pytest
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

from examples.local_model.to_gguf import gguf_file
from feedback_middleware import Restart, RetryableFailure, shadow, with_feedback
from feedback_middleware.adapters import auto, text_of, usage_of
from feedback_middleware.validators import complete
from tests.e2e import servers

QUESTION = [{"role": "user", "content": "Name one fruit."}]
CHAT = {"model": "smol", "messages": QUESTION, "max_tokens": 8}
RESPONSES = {"model": "smol", "input": "Name one fruit.", "max_output_tokens": 8}
CALLS = {
    "chat": (openai.OpenAI, openai.AsyncOpenAI, lambda client: client.chat.completions, CHAT),
    "responses": (openai.OpenAI, openai.AsyncOpenAI, lambda client: client.responses, RESPONSES),
    "anthropic": (anthropic.Anthropic, anthropic.AsyncAnthropic, lambda c: c.messages, CHAT),
}


@pytest.fixture(scope="module")
def address():
    with servers.llama(gguf_file()) as address:
        yield address


def checked(address, api, is_async=False, **options):
    *clients, resource, arguments = CALLS[api]
    base_url = address if api == "anthropic" else f"{address}/v1"
    # The server drops a connection after a stream, which would race with its reuse.
    settings = {"api_key": "none", "max_retries": 0, "default_headers": {"Connection": "close"}}
    create = resource(clients[is_async](base_url=base_url, **settings)).create
    # Eight tokens keep the tests quick, and cut many answers off.
    validators = [shadow(complete()), third_time]
    return with_feedback(validators=validators, name="ask", **options)(create), arguments


def third_time(answer, history):
    if len(history) < 2:
        raise RetryableFailure(f"Name another fruit than in answer {len(history) + 1}.")


@pytest.mark.parametrize("api", CALLS)
@pytest.mark.parametrize("strategy", [auto.append(), auto.keep_last(), auto.restate()])
def test_the_server_accepts_each_follow_up(address, mode, api, strategy):
    ask, arguments = checked(address, api, mode.is_async, apply_feedback=strategy)
    result = mode.wait(ask.full(**arguments))
    assert (result.outcome, len(result.history)) == ("passed", 3) and text_of(result.output)
    usages = [usage_of(attempt.raw_output) for attempt in result.history]
    assert usages[0].input_tokens < min(usages[1].input_tokens, usages[2].input_tokens)
    assert result.usage.total_tokens == sum(usage.total_tokens for usage in usages)


@pytest.mark.parametrize("api", CALLS)
@pytest.mark.parametrize(("stream", "restarts"), [("buffered", 0), ("live", 2)])
def test_streams(address, api, stream, restarts):
    results = []
    ask, arguments = checked(address, api, stream=stream, on_finish=results.append)
    chunks = list(ask(**arguments, stream=True))
    assert sum(isinstance(chunk, Restart) for chunk in chunks) == restarts
    assert len(chunks) > 2 and len(results[0].history) == 3 and text_of(results[0].output)


def test_openais_instrumentation_nests_and_no_token_counts_twice(address, telemetry):
    instrumentor = OpenAIInstrumentor()
    instrumentor.instrument(
        tracer_provider=telemetry.tracer_provider, meter_provider=telemetry.meter_provider
    )
    try:
        ask, arguments = checked(address, "chat")
        used = ask.full(**arguments).usage
    finally:
        instrumentor.uninstrument()
    chats = [span for span in telemetry.spans if "gen_ai.usage.input_tokens" in span.attributes]
    attempts = [telemetry.span(f"attempt {number}").context.span_id for number in (1, 2, 3)]
    assert [(span.name, span.parent.span_id) for span in chats] == [
        ("chat smol", a) for a in attempts
    ]
    assert sum(span.attributes["gen_ai.usage.input_tokens"] for span in chats) == used.input_tokens
    assert telemetry.metric("gen_ai.client.inference.usage.input_tokens") == used.input_tokens
    assert telemetry.metric("gen_ai.client.inference.usage.output_tokens") == used.output_tokens
    assert telemetry.metric("feedback.tokens") == used.total_tokens


def test_the_demo_uses_an_endpoint_when_given_a_model(address):
    env = {**os.environ, "OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_KEY": "none"}
    command = [sys.executable, "-m", "examples.demo", "smol"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "with_feedback read_receipt" in done.stderr and "Traceback" not in done.stderr
    assert ("Receipt(subtotal=" in done.stdout) == (done.returncode == 0)
