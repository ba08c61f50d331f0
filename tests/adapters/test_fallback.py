"""One of Anthropic's models declines in mid-answer, and another takes over."""

import pytest

from feedback_middleware import with_feedback
from feedback_middleware.adapters import text_of, tool_calls_of
from feedback_middleware.policies import pii
from feedback_middleware.validators import contains, tool_calls
from tests.adapters import clients, wire
from tests.adapters.wire import Say, events
from tests.samples import TASK

FALLBACK = {
    "type": "fallback",
    "from": {"model": "first"},
    "to": {"model": "second"},
    "trigger": {"type": "refusal", "category": "cyber"},
}


def block(index, start, delta=None, **stop):
    deltas = [{"type": "content_block_delta", "index": index, "delta": delta}] if delta else []
    opening = {"type": "content_block_start", "index": index, "content_block": start}
    return [opening, *deltas, {"type": "content_block_stop", "index": index, **stop}]


def text(index, said):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": said})


def call(index, name, arguments, kind="tool_use", **stop):
    start = {"type": kind, "id": f"id_{name}", "name": name, "input": {}}
    return block(index, start, {"type": "input_json_delta", "partial_json": arguments}, **stop)


def ask(blocks, validators, has_helper=False):
    opening = wire.Anthropic().answer(Say(), {"messages": []}) | {"stop_reason": None}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": opening["usage"]}
    sent = [{"type": "message_start", "message": opening}, *blocks, end, {"type": "message_stop"}]
    first = 200, events(sent, named=True), {"content-type": "text/event-stream"}
    server = wire.Anthropic(first, Say("good"))
    api = clients.anthropic_client(server, False).beta.messages

    def stream(**arguments):
        with api.stream(**arguments) if has_helper else api.create(**arguments, stream=True) as it:
            yield from it

    result = with_feedback(validators=validators)(stream).full(
        model="m", max_tokens=9, messages=TASK
    )
    return server, result


DECLINED = [
    *block(0, {"type": "thinking", "thinking": "hmm", "signature": "of the first"}),
    *text(1, "Let me "),
    *call(2, "web_search", '{"query": "x"}', "server_tool_use"),
    *call(3, "look", '{"city": "Rome"}'),
    *call(4, "wipe", '{"path": "/', incomplete=True),
    *block(4, FALLBACK),
    *text(5, "see."),
]


@pytest.mark.parametrize("has_helper", [False, True])
def test_only_what_still_stands_is_sent_back(has_helper):
    server, result = ask([*DECLINED, *call(6, "note", "{}")], [contains("good")], has_helper)
    _, echo, results = server.bodies[1]["messages"]
    assert [b["type"] for b in echo["content"]] == ["text", "fallback", "text", "tool_use"]
    assert echo["content"][1] == FALLBACK
    assert [r["tool_use_id"] for r in results["content"]] == ["id_note"]
    assert result.outcome == "passed"


def test_the_calls_of_the_model_that_declined_are_not_the_answers():
    _, result = ask(DECLINED, [tool_calls({"note": {}})])
    assert len(result.history) == 1 and tool_calls_of(result.output) == []
    assert text_of(result.output) == "Let me see." and result.output.model == "second"


def test_an_incomplete_call_is_not_checked_as_one_but_policies_read_it():
    blocks = [*text(0, "Hello."), *call(1, "mail", '{"to": "jo@example.com", ', incomplete=True)]
    assert len(ask(blocks, [tool_calls({"note": {}})])[1].history) == 1
    assert len(ask(blocks, [pii()])[1].history) == 2
