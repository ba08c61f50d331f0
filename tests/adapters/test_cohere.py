"""What only Cohere does."""

import pytest

from feedback_middleware import transient, with_feedback
from feedback_middleware.policies import crypto, pii
from feedback_middleware.validators import allowed_commands, contains, tool_calls
from tests.adapters.provider import calls_in, with_provider
from tests.adapters.wire import Say, events
from tests.samples import TASK

pytestmark = with_provider("cohere")
GOOD = contains("good", feedback="Say good.")


def stream_of(*sent):
    end = {"type": "message-end", "delta": {"finish_reason": "COMPLETE"}}
    return 200, events([*sent, end], named=True), {"content-type": "text/event-stream"}


def event(kind, **message):
    return {"type": kind, "index": 0, "delta": {"message": message}}


def test_a_stream_becomes_the_response_that_chat_would_give(provider):
    say = Say("Looking.", (("look", {"city": "Oslo"}), ("look", {})))
    whole = provider.serve(say).full().output
    assert provider.serve(say).stream()[1].output == whole


def test_the_tool_plan_goes_back_with_its_calls(provider):
    provider.serve(Say(calls=(("look", {}),)), Say("good")).stream(validators=[GOOD])
    assert provider.server.bodies[1]["messages"][1]["tool_plan"] == "I will use a tool."


@pytest.mark.parametrize(
    "sent",
    [
        [event("tool-plan-delta", tool_plan=piece) for piece in ("Buy bit", "coin")],
        [event("citation-start", citations={"text": "bitcoin", "start": 0, "end": 7})],
        [
            event("content-start", content={"type": "thinking", "thinking": "hmm"}),
            event("content-delta", content={"text": "bitcoin"}),
        ],
    ],
    ids=["plan", "citation", "text at the index of thinking"],
)
def test_all_that_a_stream_says_is_read(provider, sent):
    _, result = provider.serve(stream_of(*sent), Say("good")).stream(validators=[crypto()])
    assert len(result.history) == 2


def test_null_is_no_arguments(provider):
    result = provider.serve(Say(calls=(("now", "null"),))).full(
        validators=[tool_calls({"now": {}})]
    )
    assert calls_in(result.output) == [("now", {})]


@pytest.mark.parametrize("part", [lambda r: r.message, lambda r: r.model_dump()])
def test_calls_are_found_in_a_bare_message_and_in_a_dump(provider, part):
    provider.serve(*(Say(calls=(("shell", {"command": c}),)) for c in ("rm notes.txt", "ls")))

    @with_feedback(validators=[allowed_commands(["ls"], tool="shell")])
    def ask(messages):
        return part(provider.client.method(model="m", messages=messages))

    assert calls_in(ask(TASK)) == [("shell", {"command": "ls"})]


def test_input_policies_read_every_field_of_a_document_in_a_tools_result(provider):
    provider.serve(Say(calls=(("look", {}),)), Say("good"), Say("good"))
    *before, result = provider.go_on_from_a_retry(validators=[GOOD])
    found = {"type": "document", "document": {"data": {"name": "jo@example.com"}}}
    provider.arguments["messages"] = [*before, {**result, "content": [found]}]
    provider.full(input_validators=[pii(action="redact")])
    assert '{"name": "[REDACTED]"}' in provider.sent()


def test_all_tokens_are_counted_and_only_the_billed_ones_priced(provider):
    prices = pytest.importorskip("genai_prices")
    provider.serve(Say("good")).arguments["model"] = "command-a-03-2025"
    billed = prices.Usage(input_tokens=20, output_tokens=8)
    expected = prices.calc_price(billed, "command-a-03-2025", provider_id="cohere").total_price
    usage = provider.full().usage
    assert usage.total_tokens == 110 and usage.cost == pytest.approx(float(expected)) != 0


@pytest.mark.parametrize(("period", "is_transient"), [("minute", True), ("month", False)])
def test_a_monthly_limit_is_not_waited_for(provider, period, is_transient):
    body = {"message": f"You are using a Trial key, which is limited to 10 API calls / {period}."}
    with pytest.raises(Exception, match="Trial key") as caught:
        provider.serve((429, body)).full()
    assert transient(caught.value) is is_transient
