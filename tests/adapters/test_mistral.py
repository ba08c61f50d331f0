"""What only Mistral's SDK does."""

import pydantic
import pytest

from feedback_middleware import with_feedback
from feedback_middleware.adapters import auto, text_of
from feedback_middleware.policies import crypto
from feedback_middleware.validators import allowed_commands, contains
from tests.adapters import clients, wire
from tests.adapters.provider import calls_in, with_provider
from tests.adapters.wire import Say
from tests.samples import TASK

pytestmark = with_provider("mistral")
GOOD = contains("good", feedback="Say good.")
PREFIX = {"role": "assistant", "content": "Arr: ", "prefix": True}


class Person(pydantic.BaseModel):
    name: str


def test_a_stream_becomes_the_sdks_response_and_its_thinking_goes_back_as_one_block(provider):
    provider.serve(Say("so bad", thinks=True), Say("good"))
    _, result = provider.stream(validators=[GOOD])
    assert type(result.output).__name__ == "ChatCompletionResponse"
    assert provider.server.bodies[1]["messages"][1]["content"] == [
        provider.server.thought("hmm"),
        {"type": "text", "text": "so bad"},
    ]


def test_a_generator_may_take_the_chunks_out_of_their_events(provider):
    provider.serve(Say("bad"), Say("good"))

    @with_feedback(validators=[GOOD])
    def ask(messages):
        yield from (e.data for e in provider.client.stream_method(model="m", messages=messages))

    assert "".join(chunk.choices[0].delta.content for chunk in ask(TASK)) == "good"


@pytest.mark.parametrize("shape", [lambda response: response, text_of], ids=["response", "text"])
@pytest.mark.parametrize("strategy", [auto, auto.keep_last()], ids=["append", "keep_last"])
def test_a_prefix_is_echoed_once_and_opens_the_next_answer_too(provider, shape, strategy):
    provider.serve(Say("bad"), Say("worse"), Say("good"))

    @with_feedback(validators=[GOOD], apply_feedback=strategy)
    def ask(messages):
        return shape(provider.client.method(model="m", messages=messages))

    assert text_of(ask([*TASK, PREFIX])) == "Arr: good"
    *_, echo, _, prefix = provider.server.bodies[2]["messages"]
    assert (echo["content"], prefix) == ("Arr: worse", PREFIX)


def test_the_sdks_own_messages_and_a_bare_message_are_understood(provider):
    UserMessage = pytest.importorskip("mistralai.client.models").UserMessage

    provider.serve(*(Say(calls=(("shell", {"command": c}),)) for c in ("rm notes.txt", "ls")))

    @with_feedback(validators=[allowed_commands(["ls"], tool="shell")])
    def ask(messages):
        return provider.client.method(model="m", messages=messages).choices[0].message

    assert calls_in(ask([UserMessage(content="task")])) == [("shell", {"command": "ls"})]


def test_a_turn_in_which_the_server_ran_a_tool_is_one_answer(provider):
    def turn(text):
        call = {"id": "abcdefghi", "function": {"name": "draw", "arguments": {}}}
        messages = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "abcdefghi", "content": "drawn"},
            {"role": "assistant", "content": text},
        ]
        choice = {"index": 0, "finish_reason": "stop", "messages": messages}
        return 200, {**wire.Mistral().answer(Say(), {}), "choices": [choice]}

    provider.serve(turn("good bitcoin"), turn("good"))
    result = provider.full(validators=[GOOD, crypto()])
    assert (text_of(result.output), calls_in(result.output)) == ("good", [])
    assert result.usage.total_tokens == 220


def test_parse_is_retried_with_the_answer_and_its_faults(provider):
    script = [Say('{"na', is_cut_off=True), Say("No JSON."), Say("{}"), Say('{"name": "Jo"}')]
    parse = clients.mistral_client(server := wire.Mistral(*script)).chat.parse
    ask = with_feedback(max_attempts=4)(parse)
    result = ask.full(response_format=Person, model="m", messages=TASK)
    assert result.output.choices[0].message.parsed == Person(name="Jo")
    said = [message["content"] for message in server.bodies[3]["messages"]]
    assert said[1::2] == ['{"na', "No JSON.", "{}"]
    assert "cut off" in said[2] and "JSON" in said[4] and "name" in said[6]
    assert result.usage.total_tokens == 440


def test_the_price_is_mistrals(provider):
    prices = pytest.importorskip("genai_prices")
    provider.serve(Say("good")).server.model = "mistral-large-latest"
    sold = {"model": provider.server.model, "usage": provider.server.usage}
    expected = prices.extract_usage(sold, provider_id="mistral").calc_price().total_price
    assert provider.full().usage.cost == pytest.approx(float(expected)) != 0
