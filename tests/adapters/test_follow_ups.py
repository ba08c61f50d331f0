"""Answers that are hard to join, to read whole or to send back."""

import json

import pytest

from feedback_middleware import Budget, RetryableFailure, with_feedback
from feedback_middleware.adapters import auto, text_of, tool_calls_of
from feedback_middleware.adapters._conversation import tool_events_in
from feedback_middleware.adapters._streams import assemble
from feedback_middleware.policies import pii
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import complete, contains, matches, parse_as, tool_calls
from tests.adapters import clients, wire
from tests.adapters.provider import every_provider, with_provider
from tests.adapters.wire import Say
from tests.samples import TASK, completion

BROKEN = '{"text": "a 12" pipe"}'
checked = with_feedback(validators=[contains("good")])


def chunks(*deltas):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    return [{"object": "chat.completion.chunk", "choices": [choice]} for choice in choices]


def strings_under(key, value):
    if isinstance(value, dict):
        yield from [value[key]] if isinstance(value.get(key), str) else []
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from strings_under(key, part)


@pytest.mark.parametrize("broken", [BROKEN, '{"text": NaN}'])
@pytest.mark.parametrize(
    "connect",
    [
        clients.openai_chat,
        clients.openai_responses,
        clients.litellm,
        clients.langchain_openai,
        clients.llama_index,
    ],
)
def test_broken_arguments_are_shown_in_the_result_and_not_in_the_call(connect, broken):
    server = clients.SERVERS[connect](Say(calls=(("note", broken),)), Say("good"))
    client = connect(server, False)
    checked(client.method)(**client.arguments)
    assert list(strings_under("arguments", server.bodies[1])) == ["{}"]
    result = (server.bodies[1].get("messages") or server.bodies[1]["input"])[-1]
    assert broken in (result.get("content") or result["output"])


def test_anthropics_streamed_arguments_that_are_broken_do_not_pass_as_empty():
    sent = wire.Anthropic().stream(Say(calls=(("note", {"text": "a 12X pipe"}),)), {"messages": []})
    first = 200, sent.replace("12X", '12\\"'), {"content-type": "text/event-stream"}
    server = wire.Anthropic(first, Say("good"))
    client = clients.anthropic(server, False)
    ask = with_feedback(validators=[tool_calls({"note": {}})])(client.method)
    list(ask(**client.arguments, stream=True))
    _, echo, results = server.bodies[1]["messages"]
    assert echo["content"][0]["input"] == {} and BROKEN in results["content"][0]["content"]


def test_a_prefill_is_checked_with_the_answer_and_echoed_once():
    server = wire.Anthropic(Say('"a": "x"}'), Say('"a": 1}'), Say('"a": 2}'), Say('"a": 3}'))
    create = clients.anthropic(server, False).method
    arguments = {"model": "m", "max_tokens": 9}
    arguments["messages"] = [*TASK, {"role": "assistant", "content": "{"}]
    ask = with_feedback(extract=parse_as(dict[str, int]))(create)
    assert ask(**arguments) == {"a": 1}
    echo = server.bodies[1]["messages"][1]["content"]
    assert "".join(block["text"] for block in echo) == '{"a": "x"}'
    assert server.bodies[1]["messages"][-1] == arguments["messages"][-1]
    assert ask(**arguments) == {"a": 2}

    with Budget() as spent:
        response = with_feedback()(with_feedback()(create))(**arguments)
    assert text_of(response) == response.content[0].text == '"a": 3}'
    assert "prefill" not in response.model_dump_json() and spent.usage.total_tokens == 110


def test_a_redacted_retry_has_the_prefill_once_though_its_id_is_the_same():
    first, second = (
        wire.Anthropic().answer(Say(text), {"messages": []})
        for text in ("x", '"a": "jo@shop.com"}')
    )
    model = ScriptedModel(first, second)
    ask = with_feedback(validators=[pii(action="redact"), matches('^{"a"')])(model)
    assert "jo@" not in text_of(ask([*TASK, {"role": "assistant", "content": "{"}]))


def quoting(response):
    if text_of(response) != "good":
        raise RetryableFailure(f"Not this: {text_of(response)}")


@every_provider(but=("mistral", "instructor"), sync_only=True)  # those raise over it themselves
def test_half_an_emoji_is_not_sent_back(provider):
    provider.serve(Say("ça \ud83d"), Say("good"))
    assert provider.text(provider.full(validators=[quoting]).output) == "good"
    assert provider.sent().count(json.dumps("ça \ufffd")[1:-1]) == 2


@with_provider("anthropic")
def test_signed_thinking_that_holds_half_an_emoji_is_left_out(provider):
    first = wire.Anthropic().answer(Say("bad", thinks=True), {"messages": TASK})
    first["content"][0]["thinking"] = "\ud83d"
    provider.serve((200, json.dumps(first), {"content-type": "application/json"}), Say("good"))
    assert provider.full(validators=[quoting]).outcome == "passed"
    assert "signature" not in provider.sent()


@pytest.mark.parametrize("apply_feedback", [auto, lambda feedback, request: feedback])
def test_half_an_emoji_in_feedback_for_a_function_that_builds_its_own_prompt(apply_feedback):
    sent = []

    @with_feedback(validators=[quoting], apply_feedback=apply_feedback)
    def ask(feedback=None):
        sent.append(feedback)
        return "good" if feedback else "\ud83d\ude00 \ud83d"

    assert ask() == "good" and sent[1] == "Not this: 😀 \ufffd"


def test_a_paused_turn_is_checked_and_returned_whole():
    def paused(text):
        return 200, {
            **wire.Anthropic().answer(Say(text), {"messages": []}),
            "stop_reason": "pause_turn",
        }

    server = wire.Anthropic(paused("One. "), paused("Two. "), Say("Three."))
    client = clients.anthropic(server, False)
    ask = with_feedback(validators=[complete(), contains("One")])(client.method)
    result = ask.full(**client.arguments)
    assert text_of(result.output) == "One. Two. Three." and result.usage.total_tokens == 330
    assert json.dumps(server.bodies[2]).count("One.") == 1


def test_a_pending_programmatic_call_is_answered_in_its_container():
    first = wire.Anthropic().answer(Say(calls=(("look", {}),)), {"messages": []})
    first["content"][0]["caller"] = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    first["container"] = {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}
    server = wire.Anthropic((200, first), Say("good"))
    client = clients.anthropic(server, False)
    checked(client.method)(**client.arguments)
    assert [body.get("container") for body in server.bodies] == [None, "container_1"]


def test_content_that_changes_between_a_string_and_a_list():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]}
    contents = ["", [thinking], "a", [{"type": "text", "text": "b"}], [], "c"]
    assert text_of(assemble(chunks(*({"content": content} for content in contents)))) == "abc"


def test_a_transcript_is_the_answer():
    spoken = completion(None)
    spoken["choices"][0]["message"]["audio"] = {"id": "a", "data": "AAAA", "transcript": "bad"}
    server = wire.Chat((200, spoken), Say("good"))
    client = clients.openai_chat(server, False)
    checked(client.method)(**client.arguments)
    assert server.bodies[1]["messages"][1] == {"role": "assistant", "content": "bad"}
    assert text_of(assemble(chunks(*({"audio": {"transcript": text}} for text in "ab")))) == "ab"


@pytest.mark.parametrize("is_stream", [False, True])
def test_empty_reasoning_content_is_echoed(is_stream):
    first = completion("bad")
    first["choices"][0]["message"]["reasoning_content"] = ""
    answers = [first, "good"]
    if is_stream:
        answers = [iter(chunks({"content": "bad", "reasoning_content": ""})), iter(["good"])]
    result = checked(lambda messages: answers.pop(0)).full(TASK)
    assert result.last_request[1]["reasoning_content"] == ""


def test_parallel_calls_with_one_index_are_told_apart_by_id():
    def piece(arguments, **more):
        return {"tool_calls": [{"index": 0, "function": {"arguments": arguments}, **more}]}

    joined = assemble(chunks(piece('{"a"', id="x"), piece(": 1}"), piece("{}", id="y")))
    assert [call[1:] for call in tool_calls_of(joined)] == [({"a": 1}, "x"), ({}, "y")]


@pytest.mark.parametrize(
    ("outcome", "is_error"),
    [
        ({"type": "exit", "exit_code": 0}, False),
        ({"type": "exit", "exit_code": 2}, True),
        ({"type": "timeout"}, True),
    ],
)
def test_a_shells_result_is_read_with_its_outcome(outcome, is_error):
    run = {"stdout": "a", "stderr": "b", "outcome": outcome}
    result = {"type": "shell_call_output", "call_id": "1", "output": [run]}
    assert list(tool_events_in([result])) == [("1", "ab", is_error)]
