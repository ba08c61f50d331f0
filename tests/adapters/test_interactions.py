"""What only Gemini's Interactions does."""

import pytest

from feedback_middleware import ConfigurationError, transient
from feedback_middleware.adapters import auto, text_of
from feedback_middleware.exceptions import ResponseFailed
from feedback_middleware.policies import crypto, pii
from feedback_middleware.validators import contains
from tests.adapters import wire
from tests.adapters.provider import calls_in, with_provider
from tests.adapters.wire import Say
from tests.adapters.wire.interactions import USAGE, step_events

pytestmark = with_provider("gemini_interactions")
GOOD = contains("good", feedback="Say good.")
IMAGE = {"type": "image", "data": "QUJD" * 10, "mime_type": "image/png"}


def text(said):
    return {"type": "text", "text": said}


def output(said):
    return {"type": "model_output", "content": [text(said)]}


def answer(*steps, **more):
    return 200, {**wire.Interactions().answer(Say(), {}), "steps": list(steps), **more}


def stream_of(step, *deltas, status="completed", **more):
    ended = {"id": "v1_0", "status": status, "usage": USAGE, **more}
    sent = step_events(
        {"event_type": "interaction.created", "interaction": {"id": "v1_0", "status": "queued"}},
        {"event_type": "step.start", "index": 0, "step": step},
        *({"event_type": "step.delta", "index": 0, "delta": delta} for delta in deltas),
        {"event_type": "interaction.completed", "interaction": ended},
    )
    return 200, sent, {"content-type": "text/event-stream"}


@pytest.mark.parametrize("strategy", [auto, auto.restate()], ids=["append", "restate"])
@pytest.mark.parametrize("given", [[{"text": "task"}, IMAGE], [text("task"), IMAGE]])
def test_a_list_of_contents_becomes_the_users_step(provider, given, strategy):
    provider.serve(Say("bad"), Say("good")).arguments["input"] = given
    provider.full(validators=[GOOD], apply_feedback=strategy)
    assert provider.server.bodies[1]["input"][0]["content"][:2] == [text("task"), IMAGE]
    assert "Say good." in provider.sent()


def test_a_retry_branches_from_the_interaction_that_the_caller_named(provider):
    provider.serve(Say(calls=(("look", {}),)), Say("bad"), Say("good"))
    asked = provider.full().output
    result = {"type": "function_result", "call_id": asked.steps[-1].id, "name": "look"}
    provider.arguments.update(
        previous_interaction_id=asked.id, input=[{**result, "result": "Rain"}]
    )
    provider.full(validators=[GOOD])
    retry = provider.server.bodies[2]
    assert retry["previous_interaction_id"] == asked.id
    kinds = [step["type"] for step in retry["input"]]
    assert kinds == ["function_result", "thought", "model_output", "user_input"]


def test_a_stream_becomes_the_interaction_that_create_would_give(provider):
    say = Say("Looking.", (("look", {"city": "Oslo"}),), thinks=True)
    whole, joined = provider.serve(say).full().output, provider.serve(say).stream()[1].output
    assert type(joined) is type(whole)
    assert (joined.steps, joined.output_text) == (whole.steps, "Looking.")


def test_a_stream_that_the_sdk_continues_is_one_answer_with_all_its_tokens(provider):
    unfinished = {"status": "requires_continuation", "continuation_token": "more"}
    provider.serve(stream_of(output("g"), text("o"), **unfinished), stream_of(output("od")))
    _, result = provider.stream(validators=[GOOD], max_attempts=1)
    assert (text_of(result.output), result.usage.total_tokens) == ("good", 220)


def test_the_answer_is_what_follows_the_servers_tools_and_policies_read_those_too(provider):
    def ran(code):
        call = {"type": "code_execution_call", "id": "c", "arguments": {"code": code}}
        result = {"type": "code_execution_result", "call_id": "c", "result": "2"}
        return answer(output("Let me see."), call, result, output("Two."))

    result = provider.serve(ran("buy('bitcoin')"), ran("1 + 1")).full(validators=[crypto()])
    assert len(result.history) == 2
    assert text_of(result.output) == result.output.output_text == "Two."


def test_a_servers_tool_in_a_stream_is_read(provider):
    call = {"type": "code_execution_call", "id": "c", "arguments": {}}
    code = {"type": "code_execution_call", "arguments": {"code": "buy('bitcoin')"}}
    _, result = provider.serve(stream_of(call, code), Say("good")).stream(validators=[crypto()])
    assert result.history[0].output.steps[0].arguments.code == "buy('bitcoin')"
    assert len(result.history) == 2


def test_arguments_that_come_whole_at_a_steps_start_are_kept_as_they_are(provider):
    arguments = {"rows": [{"index": 0, "name": "a"}, {"index": 0, "name": "b"}]}
    call = {"type": "function_call", "id": "c", "name": "save", "arguments": arguments}
    assert calls_in(provider.serve(stream_of(call)).stream()[1].output) == [("save", arguments)]


def test_what_an_interaction_repeats_of_its_request_is_not_its_answer(provider):
    asked = {"type": "user_input", "content": [text("task")]}
    provider.serve(answer(asked, output("good"), system_instruction="Never mention bitcoin."))
    assert text_of(provider.full(validators=[crypto()], max_attempts=1).output) == "good"


def test_input_policies_read_every_field_of_a_functions_result(provider):
    provider.serve(Say(calls=(("look", {}),)), Say("good"), Say("good"))
    *before, result = provider.go_on_from_a_retry(validators=[GOOD])
    provider.arguments["input"] = [*before, {**result, "result": {"name": "jo@example.com"}}]
    provider.full(input_validators=[pii(action="redact")])
    assert '{"name": "[REDACTED]"}' in provider.sent()


@pytest.mark.parametrize(
    ("status", "error", "words"),
    [
        ("in_progress", ConfigurationError, "background=True"),
        ("cancelled", ResponseFailed, "cancel"),
    ],
)
def test_an_interaction_that_is_not_done_is_no_answer(provider, status, error, words):
    with pytest.raises(error, match=words):
        provider.serve(answer(status=status)).full(validators=[GOOD], retry_on=transient)
    assert len(provider.server.bodies) == 1


def test_a_daily_quota_is_not_waited_for(provider):
    with pytest.raises(Exception, match="daily") as caught:
        provider.serve((429, {"error": {"code": "quota_exceeded", "message": "daily"}})).full()
    assert not transient(caught.value)


def test_thoughts_are_priced_as_output(provider):
    prices = pytest.importorskip("genai_prices")
    provider.serve(Say("good")).server.model = "gemini-2.5-flash"
    tokens = prices.Usage(input_tokens=100, cache_read_tokens=40, output_tokens=10)
    expected = prices.calc_price(tokens, "gemini-2.5-flash").total_price
    assert provider.full().usage.cost == pytest.approx(float(expected)) != 0
