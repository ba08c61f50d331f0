"""What must hold for all providers, with their real SDKs, sync and async."""

import asyncio
import inspect
import json

import pytest

from feedback_middleware import Budget, ExhaustedRetriesError, transient, with_feedback
from feedback_middleware.adapters import auto, text_of, tool_calls_of
from feedback_middleware.policies import pii
from feedback_middleware.testing import no_waits
from feedback_middleware.validators import complete, contains, not_repeated, parse_as, tool_calls
from tests.providers import clients
from tests.providers.wire import Say

GOOD = contains("good", feedback="Say good.")
TOOLS = {"look": {"type": "object", "required": ["city"]}}
STRATEGIES = pytest.mark.parametrize(
    "strategy", [auto, auto.keep_last(), auto.restate()], ids=["auto", "keep_last", "restate"]
)


class Provider:
    def __init__(self, connect, mode):
        self.connect, self.mode, self.name = connect, mode, connect.__name__

    def serve(self, *script):
        self.server = clients.SERVERS[self.connect](*script)
        self.client = self.connect(self.server, self.mode.is_async)
        return self

    def full(self, **options):
        ask = with_feedback(**options)(self.client.method)
        return self.mode.wait(ask.full(**self.client.arguments))

    def stream(self, **options):
        finished = []
        ask = with_feedback(on_finish=finished.append, **options)(self.client.stream_method)

        async def read():
            stream = ask(**self.client.arguments, **self.client.stream_arguments)
            stream = await stream if inspect.isawaitable(stream) else stream
            return [chunk async for chunk in stream] if self.mode.is_async else list(stream)

        return asyncio.run(read()), finished[0]

    def sent(self, index=-1):
        return json.dumps(self.server.bodies[index])


@pytest.fixture(params=clients.SERVERS, ids=lambda connect: connect.__name__)
def provider(request, mode):
    return Provider(request.param, mode)


@STRATEGIES
def test_rejected_answers_with_thinking(provider, strategy):
    provider.serve(Say("first", thinks=True), Say("second", thinks=True), Say("good"))
    result = provider.full(validators=[GOOD], apply_feedback=strategy)
    assert text_of(result.output) == "good"
    echoed = [answer for answer in ("first", "second") if answer in provider.sent()]
    assert (
        echoed
        == {"append": ["first", "second"], "keep_last": ["second"], "restate": []}[strategy._mode]
    )
    assert "Say good." in provider.sent() and "task" in provider.sent()
    if "anthropic" in provider.name:
        assert provider.sent().count('"signature"') == (2 if strategy is auto else 0)


@STRATEGIES
def test_two_tool_calls_one_of_them_invalid(provider, strategy):
    valid = ("look", {"city": "Oslo"})
    script = [Say(calls=(valid, ("look", {"town": n})), thinks=True) for n in (1, 2)]
    provider.serve(*script, Say(calls=(valid,)))
    result = provider.full(validators=[tool_calls(TOOLS)], apply_feedback=strategy)
    assert [call[:2] for call in tool_calls_of(result.output)] == [valid]
    assert provider.sent(1).count("city: is missing") == 1
    assert provider.sent(1).count("Send this call again") == (strategy._mode != "restate")


@STRATEGIES
def test_empty_and_thinking_only_answers(provider, strategy):
    provider.serve(Say(thinks=True, is_cut_off=True), Say(), Say("good"))
    result = provider.full(validators=[complete()], apply_feedback=strategy)
    assert "cut off" in str(result.history[0].failure) and "empty" in str(result.history[1].failure)
    assert result.outcome == "passed"


def test_a_cut_off_answer_fails_as_cut_off_even_if_it_parses(provider):
    result = provider.serve(Say("[1]", is_cut_off=True), Say("[1, 2]")).full(
        extract=parse_as(list[int])
    )
    assert "cut off" in result.history[0].failure.feedback
    assert result.output == [1, 2]


def test_usage_counts_cached_and_reasoning_tokens_once(provider):
    usage = provider.serve(Say("bad"), Say("good")).full(validators=[GOOD]).usage
    assert (usage.input_tokens, usage.output_tokens) == (200, 20)
    if provider.name == "ollama":
        assert usage.cost is None
    else:
        assert usage.cache_read_tokens == 80
    if provider.name in ("openai_chat", "openai_responses", "anthropic", "gemini"):
        assert usage.reasoning_tokens == 8


@STRATEGIES
def test_a_function_that_takes_provider_messages_and_returns_only_text(provider, strategy):
    provider.serve(Say("first"), Say(), Say("good"))
    method, arguments = provider.client.method, provider.client.arguments
    [name] = arguments.keys() & {"messages", "input", "contents"}
    # A first retry gives the conversation in the provider's own format.
    native = provider.full(validators=[GOOD], max_attempts=2).last_request
    provider.server.script[:0] = [Say("third"), Say()]

    def ask(**kwargs):
        return text_of(method(**kwargs))

    async def ask_later(**kwargs):
        return text_of(await method(**kwargs))

    checked = with_feedback(validators=[GOOD], request_arg=name, apply_feedback=strategy)
    function = checked(ask_later if provider.mode.is_async else ask)
    assert provider.mode.wait(function(**{**arguments, name: native})) == "good"


def test_a_call_that_failed_in_the_conversation_is_not_made_again(provider):
    again = Say(calls=(("look", {"town": 1}),))
    provider.serve(again, again, again, Say(calls=(("look", {"city": "Oslo"}),)))
    [name] = provider.client.arguments.keys() & {"messages", "input", "contents"}
    conversation = provider.full(validators=[tool_calls(TOOLS)], max_attempts=2).last_request
    provider.client.arguments[name] = conversation
    result = provider.full(validators=[not_repeated()])
    assert "already failed" in result.history[0].failure.feedback
    assert result.outcome == "passed"


def test_redaction_copies_the_response(provider):
    provider.serve(Say("Mail jo@example.com", calls=(("look", {"to": ["jo@example.com"]}),)))
    result = provider.full(validators=[pii(action="redact")])
    assert type(result.output) is type(result.raw_output)
    assert text_of(result.output) == "Mail [REDACTED]"
    assert tool_calls_of(result.output)[0].arguments == {"to": ["[REDACTED]"]}
    assert "jo@example.com" not in repr(result.output)
    assert text_of(result.raw_output) == "Mail jo@example.com"


def test_input_policies_read_the_providers_own_messages(provider):
    provider.serve(Say("model@example.com"), Say("bad"), Say("good"))
    [name] = provider.client.arguments.keys() & {"messages", "input", "contents"}
    leaky = contains("good", feedback="user@example.com")
    conversation = provider.full(validators=[leaky], max_attempts=2).last_request
    provider.client.arguments[name] = conversation
    provider.full(input_validators=[pii(action="redact")])
    assert "model@example.com" in provider.sent() and "user@example.com" not in provider.sent()
    assert "user@example.com" in repr(conversation)


def test_streams_are_assembled_validated_and_counted(provider):
    calls = (("look", {"town": "Oslo"}),)
    provider.serve(Say("wrong!", calls, thinks=True), Say("so good"))
    chunks, result = provider.stream(validators=[GOOD], budget=Budget(max_tokens=999))
    assert "wro" not in repr(chunks) and len(chunks) >= 2
    assert [text_of(attempt.output) for attempt in result.history] == ["wrong!", "so good"]
    assert [call[:2] for call in tool_calls_of(result.history[0].output)] == list(calls)
    assert result.usage.total_tokens == 220
    assert "Say good." in provider.sent()


def test_a_cut_off_stream_is_not_complete(provider):
    with pytest.raises(ExhaustedRetriesError, match="cut off"):
        provider.serve(Say("text", is_cut_off=True)).stream(validators=[complete()], max_attempts=1)


def test_a_stream_that_just_stops_is_transient(provider):
    if provider.name.startswith(("langchain", "litellm")):
        pytest.skip("these frameworks do not show how a stream ended")
    with no_waits():
        _, result = provider.serve(Say("go", drops=True), Say("good")).stream(retry_on=transient)
    assert text_of(result.output) == "good"


@pytest.mark.parametrize(("status", "calls"), [(429, 2), (500, 2), (529, 2), (400, 1), (401, 1)])
def test_transient_by_status(provider, status, calls):
    error = {"error": {"message": "no", "type": "error", "code": status}}
    provider.serve((status, error), Say("good"))
    with no_waits():
        if calls == 2:
            assert provider.full(retry_on=transient).outcome == "passed"
        else:
            with pytest.raises(Exception, match="no"):
                provider.full(retry_on=transient)
    assert len(provider.server.bodies) == calls
