"""Anthropic Messages, and the events of its streams.

A request may end in a prefill, and a turn may pause. Thinking is signed, so it is sent back only
after the very messages that it followed. A `fallback` block marks where a model declined and
another took over, and of the blocks before it only text and finished server calls still stand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._support.objects import count, field, fields_of, is_from, items, updated
from feedback_middleware._types.records import Call, Request, Usage
from feedback_middleware.adapters._base import (
    BROKEN_OFF,
    Answer,
    Author,
    Bill,
    ErrorAdapter,
    Finish,
    Messages,
    Piece,
    Reply,
    StreamAdapter,
    ToolCall,
    ToolResult,
    as_wire,
    is_type,
    parsed_arguments,
    response_failed,
    text_in,
)
from feedback_middleware.adapters._conversation import (
    NO_ANSWER,
    ConversationAdapter,
    Correction,
    is_plain_message,
    unsigned,
)
from feedback_middleware.adapters._errors import nothing_to_parse, unparsed_response
from feedback_middleware.adapters._layout import COMMON, Layout, marks, names
from feedback_middleware.adapters._quirks import RunsPrograms
from feedback_middleware.adapters._streams import Joiner
from feedback_middleware.exceptions import RetryableFailure

_ENDINGS: dict[Any, Finish] = {
    **dict.fromkeys([None, "end_turn", "stop_sequence", "tool_use"], "complete"),
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "context_full",
    BROKEN_OFF: BROKEN_OFF,
    "refusal": "refused",
    "schema_enforcement_failed": "malformed",
}

_WITHDRAWN = ("thinking", "redacted_thinking", "connector_text", "tool_use")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")

_NOT_HELD = names("text partial_json type thinking signature encrypted_content")
_EVENTS = names(
    "message_start message_delta message_stop content_block_start content_block_delta "
    "content_block_stop"
)
# The events that `.stream()` adds.
_HELPER_PIECES = {
    "text": [Piece("text", ("text",), "text"), Piece("snapshot", ("snapshot",), "text")],
    "input_json": [Piece("json", ("partial_json",), "json"), Piece("copy", ("snapshot",), "json")],
}


class Anthropic(StreamAdapter, ConversationAdapter, ErrorAdapter, RunsPrograms):
    packages = ("anthropic.",)
    layout = COMMON | Layout(
        thinking_marks=marks(
            "type", "thinking", "redacted_thinking", "thinking_delta", "incomplete_thinking"
        ),
        labels=names("stop_reason category error_code"),
        ignored=names(
            "encrypted_content encrypted_index encrypted_stdout container cache_control "
            "diagnostics context_management input_transformations stop_sequence"
        ),
        references=names("toolset_name server_name"),
        data=names("input parsed_output"),
        settings=names(
            "output_config output_format betas mcp_servers stop_sequences cache_control "
            "context_management"
        ),
    )
    thinking_paths = (("content",),)
    transient_codes = names("overloaded_error api_error rate_limit_error timeout_error")
    billing_codes = names("spend_limit_reached billing_error")

    def owns(self, response: object) -> bool:
        kind = field(response, "type")
        if kind == "message" and field(response, "role") == "assistant":
            return isinstance(field(response, "model"), str)
        if is_from(response, self.packages):  # with status 200, any body becomes a Message
            return hasattr(response, "stop_reason") and bool(field(response, "error"))
        return kind == "error" and str(field(response, "error", "type")).endswith("_error")

    def refuse_unusable(self, response: object) -> None:
        if error := field(response, "error"):
            raise response_failed(error)

    def read(self, response: object) -> Answer:
        shares = [_usage(share) for share in _shares(field(response, "usage"))]
        thinking = count(response, "usage", "output_tokens_details", "thinking_tokens")
        return Answer(
            text_in(_blocks(response, "text")),
            tuple(map(tool_call_in, _blocks(response, "tool_use"))),
            _ENDINGS.get(field(response, "stop_reason"), "unfinished"),
            sum(shares, Usage(reasoning_tokens=thinking)) if shares else None,
            field(response, "model"),
        )

    def parse_failure(self, reply: Reply, sent: Invocation) -> RetryableFailure | None:
        if reply.answer is None or (failure := nothing_to_parse(reply.answer)) is None:
            return None
        is_parsed = hasattr(type(reply.raw), "parsed_output")
        return failure if is_parsed or is_type(sent.kwargs.get("output_format")) else None

    def with_start(self, response: Reply, request: object, earlier: Reply | None) -> Reply:
        last = request[-1] if isinstance(request, (list, tuple)) and request else None
        if field(last, "role") != "assistant":
            return response
        if (
            earlier
            and earlier.adapter is self
            and field(earlier.raw, "stop_reason") == "pause_turn"
        ):
            # The loop resumed this turn, so the caller has not seen its first part.
            content = [*items(earlier.raw, "content"), *items(response.raw, "content")]
            whole = updated(response.raw, content=content)
            return response._replace(raw=whole, prefill=earlier.prefill, last_part=response.raw)
        return response._replace(prefill=text_in(field(last, "content")))

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        response = field(response, "message") or response  # an event
        usage = field(response, "usage")
        context = {key: field(usage, key) for key in ("service_tier", "speed", "inference_geo")}
        uses = {"web_searches": count(usage, "server_tool_use", "web_search_requests")}
        shares = [as_wire(share) for share in _shares(usage)]
        return [
            Bill(
                share.get("model") or field(response, "model"),
                _usage(share),
                {"model": None, "usage": share},
                "anthropic",
                context=context,
                uses=uses if share is shares[0] else None,
            )
            for share in shares
        ]

    def author_of(self, part: object) -> Author | None:
        return (
            "tool" if field(part, "type") == "tool_result" and field(part, "tool_use_id") else None
        )

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        if is_plain_message(message):
            yield from map(tool_call_in, _blocks(message, "tool_use"))
            for result in _blocks(message, "tool_result"):
                text, is_error = text_in(field(result, "content")), bool(field(result, "is_error"))
                yield ToolResult(field(result, "tool_use_id"), text, is_error)

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        stop_reason = field(response, "stop_reason")
        if stop_reason in ("refusal", "schema_enforcement_failed"):  # must not be carried on
            return self.reply_to_text(messages, "", correction)
        content = [
            block if _broken(block) is None else updated(block, input={})
            for block in _standing(items(response, "content"))
            if (signed or not self.layout.is_thinking(block))
            and (field(block, "type") != "text" or field(block, "text").strip())
        ]
        if messages and field(messages[-1], "role") == "assistant":  # a prefill, or a paused turn
            begun = field(messages[-1], "content")
            begun = [{"type": "text", "text": begun}] if isinstance(begun, str) else list(begun)
            messages, content = messages[:-1], _standing([*begun, *content])
        if content and self.layout.is_thinking(content[-1]) and not field(content[-1], "signature"):
            content = content if field(content[-1], "data") else content[:-1]  # cut off unsigned
        if not content or self.layout.is_thinking(content[-1]):
            content.append({"type": "text", "text": NO_ANSWER})
        echo = {"role": "assistant", "content": content}
        if stop_reason == "pause_turn":
            return [*messages, echo]
        return [*messages, echo, self._feedback(response, correction)]

    def is_signed(self, block: object) -> bool:
        kind = field(block, "type")
        if kind == "thinking":  # Mistral's is a list, and is not bound
            return bool(field(block, "signature")) and not items(block, "thinking")
        return bool(kind == "redacted_thinking")

    def awaits_only_results(self, message: object) -> bool:
        blocks = items(message, "content")
        return any(
            field(block, "caller", "tool_id") for block in _blocks(message, "tool_use")
        ) or any(map(_unanswered_among(blocks), blocks))

    def is_server_held(self, arguments: Mapping[str, Any], function: object) -> bool:
        return field(arguments, "thread", "type") in ("create", "continue")

    def retry_arguments(self, response: object, arguments: Mapping[str, Any]) -> dict[str, Any]:
        # A call that code in a container has made, or a paused turn, goes on only there.
        is_waiting = field(response, "stop_reason") == "pause_turn" or any(
            field(call, "caller", "tool_id") for call in _blocks(response, "tool_use")
        )
        container, given = field(response, "container", "id"), arguments.get("container")
        if not (container and is_waiting):
            return {}
        return {
            "container": {**given, "id": container} if isinstance(given, Mapping) else container
        }

    def continuation(
        self, request: Any, response: Reply, correction: Correction, call: Call
    ) -> Any:
        # A thread holds the history, and each response in it can be continued only once.
        if not (response.adapter is self and self.is_server_held(call.arguments, call.function)):
            return None
        changes = {
            "messages": [self._feedback(response.raw, correction)],
            "thread": {"type": "continue", "previous_message_id": field(response.raw, "id")},
        }
        return Request(**{**call.arguments, **changes})

    def _feedback(self, response: object, correction: Correction) -> Any:
        results = []
        for position, call in enumerate(_blocks(response, "tool_use")):
            result = {"type": "tool_result", "tool_use_id": field(call, "id"), "is_error": True}
            if toolset := field(call, "toolset_name"):
                result["toolset_name"] = toolset
            results.append({**result, "content": correction.as_result(position, _broken(call))})
        return {"role": "user", "content": results or correction.as_turn}

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        return _pieces_in(chunk)

    def read_chunk(self, chunk: object) -> Answer | None:
        is_event = field(chunk, "type") in ("message_start", "message_stop")
        return self.read(message) if is_event and (message := field(chunk, "message")) else None

    def is_repeat(self, chunk: object) -> bool:
        return field(chunk, "type") in ("content_block_stop", "message_stop")

    def unsigned_chunk(self, chunk: object, left_out: list[int]) -> Any:
        kind, index = field(chunk, "type"), field(chunk, "index")
        if kind == "content_block_start":
            if index in left_out:  # an incomplete block gives its index to the next
                left_out.remove(index)
            if self.layout.is_thinking(field(chunk, "content_block")):
                left_out.append(index)
        if kind in ("thinking", "signature") or index in left_out:
            return None
        if (message := field(chunk, "message")) is not None:
            return updated(chunk, message=unsigned(message))
        # Readers use the index as a position in their list of blocks.
        gap = sum(earlier < index for earlier in left_out) if isinstance(index, int) else 0
        return updated(chunk, index=index - gap) if gap else chunk

    def assemble(self, chunks: list[Any]) -> Any:
        return _assembled(chunks)

    def error_codes(self, error: BaseException) -> Iterator[Any]:
        for place in (field(error, "body", "error"), field(error, "body", "error", "details")):
            yield from (field(place, "type"), field(place, "error_code"))

    def answer_in(self, error: BaseException) -> Any:
        return unparsed_response(error, self)

    def is_parse_failure(self, error: BaseException) -> bool:
        return self.answer_in(error) is not None


def tool_call_in(block: object) -> ToolCall:
    return ToolCall(field(block, "name"), field(block, "input"), field(block, "id"))


def _blocks(response: object, kind: str) -> list[Any]:
    return [
        block for block in _standing(items(response, "content")) if field(block, "type") == kind
    ]


def _standing(blocks: list[Any]) -> list[Any]:
    """The blocks that may be run and sent back. A model that declined leaves some that may not."""
    hops = [at for at, block in enumerate(blocks) if field(block, "type") == "fallback"]
    if not hops:
        return blocks
    is_unanswered = _unanswered_among(blocks)
    declined = blocks[: hops[-1]]
    kept = [b for b in declined if field(b, "type") not in _WITHDRAWN and not is_unanswered(b)]
    return [*kept, *blocks[hops[-1] :]]


def _unanswered_among(blocks: list[Any]) -> Callable[[Any], bool]:
    """A test for a call of the server's own, whose result is not among these blocks."""
    answered = [field(block, "tool_use_id") for block in blocks]
    return lambda block: (
        field(block, "type") in _SERVER_CALLS and field(block, "id") not in answered
    )


def _broken(block: object) -> str | None:
    """A stream's arguments that never became a JSON object."""
    given = field(block, "input")
    return given if isinstance(given, str) else None


def _shares(usage: object) -> list[Any]:
    """The counts at the top leave out compactions, advisors and models that declined."""
    return items(usage, "iterations") or ([usage] if usage else [])


def _usage(usage: object) -> Usage:
    cache_read = count(usage, "cache_read_input_tokens")
    cache_write = count(usage, "cache_creation_input_tokens")
    return Usage(
        count(usage, "input_tokens") + cache_read + cache_write,
        count(usage, "output_tokens"),
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )


ADAPTER = Anthropic()


def _pieces_in(chunk: object) -> list[Piece] | None:
    kind, index = field(chunk, "type"), field(chunk, "index")
    if is_from(chunk, "anthropic.lib.streaming") and kind not in _EVENTS:
        return _HELPER_PIECES.get(kind, [])
    if kind == "content_block_start":
        starts = (Piece("start", (), channel, index) for channel in ("text", "json"))
        return [Piece("text", ("content_block", "text"), 0, index), *starts]
    if kind == "content_block_delta":
        delta = field(chunk, "delta")
        others = fields_of(delta).keys() - _NOT_HELD
        return [
            Piece("text", ("delta", "text"), 0, index),
            Piece("json", ("delta", "partial_json"), ("input", index)),
            *(Piece("held", ("delta", key), (key, index)) for key in others),
        ]
    is_event = isinstance(kind, str) and kind in _EVENTS
    return [] if is_event or (isinstance(chunk, Mapping) and chunk == {"type": "ping"}) else None


def _assembled(chunks: list[Any]) -> Any:
    starts = [field(c, "message") for c in chunks if field(c, "type") == "message_start"]
    if not starts:
        return None
    message = as_wire(starts[0])
    blocks: list[tuple[dict[str, Any], Joiner]] = []
    latest: dict[int, Joiner] = {}
    incomplete: list[Joiner | None] = []
    for event in chunks:
        kind, index = field(event, "type"), field(event, "index")
        # A block that takes an earlier one's index does not take back what that one said.
        if kind == "content_block_start" or (kind == "content_block_delta" and index not in latest):
            latest[index] = Joiner()
            blocks.append(
                (_as_dict(field(event, "content_block") or {"type": "text"}), latest[index])
            )
        if kind == "content_block_delta":
            delta = _as_dict(field(event, "delta"))
            citation = {"citations": [delta.pop("citation")]} if "citation" in delta else {}
            latest[index].add({**delta, **citation, "type": None})
        elif kind == "content_block_stop" and field(event, "incomplete"):
            incomplete.append(latest.get(index))
        elif kind == "content_block_start":
            message["model"] = field(event, "content_block", "to", "model") or message.get("model")
        elif kind == "message_delta":
            message.update(as_wire(field(event, "delta")))
            message["usage"] = {
                **message.get("usage", {}),
                **(as_wire(field(event, "usage")) or {}),
            }
    message["stop_reason"] = message.get("stop_reason") or BROKEN_OFF
    # An incomplete call is not to be run. Incomplete text stays, as the consumer has it.
    content = [
        _whole_block(start, deltas.result())
        for start, deltas in blocks
        if deltas not in incomplete or start["type"] == "text"
    ]
    message["content"] = [*map(_as_dict, items(starts[0], "content")), *content]
    return message if isinstance(starts[0], Mapping) else type(starts[0]).construct(**message)


def _as_dict(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    return dict(value.model_dump(by_alias=True, exclude_none=True, warnings=False))


def _whole_block(start: dict[str, Any], deltas: dict[str, Any]) -> dict[str, Any]:
    block = dict(start)
    for key, value in deltas.items():
        if key == "partial_json":
            block["input"] = parsed_arguments(value) if value else block.get("input", {})
        elif key != "type":
            block[key] = block[key] + value if type(block.get(key)) is type(value) else value
    return block
