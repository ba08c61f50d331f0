"""Cohere's `ClientV2`: `chat` and `chat_stream`."""

from __future__ import annotations

from typing import Any

from feedback_middleware._support.objects import field, is_from, items, updated_at
from feedback_middleware._types.records import Usage
from feedback_middleware.adapters._base import (
    BROKEN_OFF,
    Answer,
    Bill,
    ErrorAdapter,
    Finish,
    Messages,
    Piece,
    StreamAdapter,
    as_wire,
    response_failed,
    text_in,
)
from feedback_middleware.adapters._conversation import ConversationAdapter, Correction
from feedback_middleware.adapters._layout import COMMON, Layout, names
from feedback_middleware.adapters._streams import Joiner
from feedback_middleware.adapters.openai_chat import echoed_call, tool_calls_in, tool_result

_ENDINGS: dict[Any, Finish] = {
    **dict.fromkeys([None, "COMPLETE", "STOP_SEQUENCE", "TOOL_CALL"], "complete"),
    "MAX_TOKENS": "cut_off",
    "ERROR_LIMIT": "context_full",
    BROKEN_OFF.upper(): BROKEN_OFF,
    "ERROR_TOXIC": "filtered",
}
_SERVER_FAILURES = names("ERROR TIMEOUT")
_EVENTS = names(
    "message-start message-end content-start content-delta content-end tool-plan-delta "
    "tool-call-start tool-call-delta tool-call-end citation-start citation-end"
)
_DELTA = ("delta", "message")


class Cohere(StreamAdapter, ConversationAdapter, ErrorAdapter):
    packages = ("cohere.",)
    layout = COMMON | Layout(
        thinking=names("thinking"),
        data=names("document tool_output"),
        settings=names("citation_options request_options safety_mode stop_sequences"),
    )
    transient_codes = _SERVER_FAILURES
    billing_codes = frozenset({"API calls / month"})

    def owns(self, response: object) -> bool:
        if is_from(response, self.packages) and hasattr(response, "tool_plan"):
            return hasattr(response, "role")  # only the message
        if is_from(response, self.packages) and type(response).__name__ == "V2ChatResponse":
            return True  # with status 200, any body becomes one
        reason, role = field(response, "finish_reason"), field(response, "message", "role")
        return isinstance(reason, str) and reason.isupper() and role == "assistant"

    def refuse_unusable(self, response: object) -> None:
        if (reason := field(response, "finish_reason")) in _SERVER_FAILURES:
            said = field(response, "error") or "The server gave up part way."
            raise response_failed({"code": reason, "message": said})
        if not (field(response, "message", "role") or field(response, "role")):
            raise response_failed(field(response, "error") or "It holds no answer.")

    def read(self, response: object) -> Answer:
        return Answer(
            text_in(field(_message(response), "content")),
            tool_calls_in({"tool_calls": _calls(response)}.get),
            _ENDINGS.get(field(response, "finish_reason"), "unfinished"),
            _usage(field(response, "usage")),
        )

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        """Cohere does not bill the tokens that it adds to a prompt itself."""
        usage = field(response, "usage")
        billed = _counted(field(usage, "billed_units")) or _counted(field(usage, "tokens"))
        return [Bill(None, billed or Usage(), {}, "cohere", seller="cohere")]

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        kind, index = field(chunk, "type"), field(chunk, "index")
        if not isinstance(kind, str) or kind not in _EVENTS:
            return [] if kind == "debug" and is_from(chunk, self.packages) else None
        call = field(chunk, *_DELTA, "tool_calls", "id")
        return [
            Piece("text", (*_DELTA, "content", "text"), 0, index),
            Piece("held", (*_DELTA, "tool_plan"), "plan"),
            Piece("json", (*_DELTA, "tool_calls", "function", "arguments"), ("call", index), call),
        ]

    def read_chunk(self, chunk: object) -> Answer | None:
        if self.pieces_in(chunk) is None:
            return None
        return Answer("", usage=_usage(field(chunk, "delta", "usage")))

    def assemble(self, chunks: list[Any]) -> Any:
        whole = _assembled(chunks)
        self.refuse_unusable(whole)
        whole["finish_reason"] = whole.get("finish_reason") or BROKEN_OFF.upper()
        if not is_from(chunks[-1], self.packages):
            return whole
        from cohere import V2ChatResponse

        return V2ChatResponse.construct(**whole)

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        message, calls = _message(response), _calls(response)
        if not calls:
            return self.reply_to_text(messages, self.read(response).text, correction)
        blocks = as_wire(items(message, "content"))
        echo = {
            "role": "assistant",
            "content": [block for block in blocks if block.get("text", "not text").strip()],
            "tool_plan": field(message, "tool_plan"),
            "tool_calls": [echoed_call(call) for call in calls],
        }
        results = [tool_result(call, correction, position) for position, call in enumerate(calls)]
        return [*messages, {key: part for key, part in echo.items() if part}, *results]


def _message(response: object) -> Any:
    return field(response, "message") or response


def _calls(response: object) -> list[Any]:
    """A tool that takes no arguments may be called with `null`."""
    path = "function", "arguments"
    calls = items(_message(response), "tool_calls")
    return [
        updated_at(call, path, "{}") if field(call, *path) == "null" else call for call in calls
    ]


def _usage(usage: object) -> Usage | None:
    cached = int(field(usage, "cached_tokens") or 0)
    return _counted(field(usage, "tokens"), cached) or _counted(field(usage, "billed_units"))


def _counted(tokens: object, cached: int = 0) -> Usage | None:
    """The SDK gives its counts as floats."""
    given, said = (int(field(tokens, name) or 0) for name in ("input_tokens", "output_tokens"))
    return Usage(given, said, cache_read_tokens=cached) if given or said else None


def _assembled(chunks: list[Any]) -> dict[str, Any]:
    """An event holds one item of a list in the message, and gives the item's index beside it."""
    whole: dict[str, Any] = {"id": ""}
    message = Joiner()
    for event in map(as_wire, chunks):
        delta = event.get("delta", {})
        whole.update({**delta, "id": whole["id"] or event.get("id", "")})
        for key, part in delta.get("message", {}).items():
            if isinstance(part, dict):
                message.add({key: [_as_item(key, part, event.get("index", 0))]})
            elif part:
                message.add({key: part})
    said = message.result()
    for item in (*items(said, "content"), *items(said, "tool_calls")):
        item.pop("index", None)
    return {**whole, "message": {**said, "role": "assistant"}}


def _as_item(key: str, part: dict[str, Any], index: int) -> dict[str, Any]:
    if key != "content":
        return part if key == "citations" else {**part, "index": index}
    kind = next((k for k in ("text", "thinking") if k in part), part.get("type", "text"))
    return {kind: "", **part, "type": kind, "index": (index, kind)}  # text never joins thinking


ADAPTER = Cohere()
