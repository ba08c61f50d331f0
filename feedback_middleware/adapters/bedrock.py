"""Amazon Bedrock's Converse and ConverseStream, through boto3. All of it is plain dicts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from feedback_middleware._support.objects import count, field, is_from, items
from feedback_middleware._types.records import Call, Usage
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
    parsed_arguments,
    response_failed,
    text_in,
)
from feedback_middleware.adapters._conversation import NO_ANSWER, ConversationAdapter, Correction
from feedback_middleware.adapters._errors import class_names
from feedback_middleware.adapters._layout import COMMON, Layout, names
from feedback_middleware.adapters._quirks import HoldsStreams
from feedback_middleware.adapters._streams import Joiner

_ENDINGS: dict[Any, Finish] = {
    **dict.fromkeys([None, "end_turn", "stop_sequence", "tool_use"], "complete"),
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "context_full",
    **dict.fromkeys(["guardrail_intervened", "content_filtered"], "filtered"),
    **dict.fromkeys(["malformed_model_output", "malformed_tool_use"], "malformed"),
    BROKEN_OFF: BROKEN_OFF,
    "refusal": "refused",
}
_BLOCKS = names(
    "text image document video audio toolUse toolResult guardContent cachePoint reasoningContent "
    "citationsContent searchResult toolAddition toolRemoval"
)
# Throttling may come with status 400.
_TRANSIENT_ERRORS = names("ThrottlingException ConnectionClosedError ResponseStreamingError")

_EVENTS = names("messageStart contentBlockStart contentBlockDelta contentBlockStop messageStop")


class Bedrock(StreamAdapter, ConversationAdapter, ErrorAdapter, HoldsStreams):
    packages = ("botocore.client",)
    model_argument = "modelId"
    layout = COMMON | Layout(
        labels=names("stopReason format latency"),
        ignored=names("ResponseMetadata cachePoint qualifiers s3Location"),
        thinking=names("reasoningContent"),
        data=names("input json"),
        settings=names(
            "modelId inferenceConfig toolConfig guardrailConfig outputConfig performanceConfig "
            "serviceTier additionalModelRequestFields additionalModelResponseFieldPaths"
        ),
    )
    thinking_paths = (("output", "message", "content"), ("message", "content"))
    # In mid-stream an error has no status, and its name begins with a small letter.
    transient_codes = names(
        "throttlingException internalServerException serviceUnavailableException "
        "modelStreamErrorException modelTimeoutException"
    )
    billing_codes = frozenset({"Too many tokens per day"})

    def owns(self, response: object) -> bool:
        if not isinstance(response, Mapping):
            return False
        if "stopReason" in response and field(response, "output", "message", "role"):
            return True
        if _has_lost_its_body(response):
            return True
        message = _message(response)
        return field(message, "role") == "assistant" and self.has_own_messages(message)

    def refuse_unusable(self, response: object) -> None:
        if _has_lost_its_body(response):
            raise response_failed({"code": "no_output", "message": "It holds no answer."})

    def read(self, response: Any) -> Answer:
        return Answer(
            _text(_message(response)),
            tuple(_open_calls(_message(response))),
            _ENDINGS.get(response.get("stopReason"), "unfinished"),
            _usage(response.get("usage")),
            field(response, "trace", "promptRouter", "invokedModelId"),
        )

    def with_start(self, response: Reply, request: object, earlier: Reply | None) -> Reply:
        return response._replace(prefill="".join(map(_text, _prefill(items(request)))))

    def id_of(self, response: object) -> Any:
        return field(response, "ResponseMetadata", "RequestId")

    def bills(self, response: Any, answer: Answer) -> list[Bill]:
        data = {"model": None, "usage": response.get("usage")}
        tier = {"service_tier": field(response, "serviceTier", "type")}
        return [Bill(answer.model, answer.usage or Usage(), data, "aws", "default", tier, "aws")]

    def author_of(self, part: object) -> Author | None:
        return "tool" if field(part, "toolResult", "toolUseId") else None

    def tool_events(self, message: object) -> Iterator[ToolCall | ToolResult]:
        yield from _open_calls(message)
        for result in _parts(message, "toolResult"):
            said = (str(block.get("text") or block.get("json", "")) for block in result["content"])
            yield ToolResult(result["toolUseId"], "".join(said), result.get("status") == "error")

    def stream_in(self, result: object) -> Any:
        return events_in(result)

    def with_stream(self, result: object, stream: object) -> Any:
        return {**result, "stream": stream} if isinstance(result, Mapping) else stream

    def pieces_in(self, chunk: object) -> list[Piece] | None:
        return _pieces_in(chunk)

    def read_chunk(self, chunk: Any) -> Answer | None:
        return None if self.pieces_in(chunk) is None else self.read(chunk.get("metadata", {}))

    def unsigned_chunk(self, chunk: Any, left_out: list[int]) -> Any:
        [(name, event)] = chunk.items()
        index = field(event, "contentBlockIndex")
        if field(event, "delta", "reasoningContent") is not None:
            left_out += [] if index in left_out else [index]
            return None
        if index in left_out:
            if name == "contentBlockStop":
                return None
            left_out.remove(index)  # some models give their text the index of their thinking
        gap = sum(earlier < index for earlier in left_out) if isinstance(index, int) else 0
        return {name: {**event, "contentBlockIndex": index - gap}} if gap else chunk

    def assemble(self, chunks: list[Any]) -> Any:
        return _assembled(chunks)

    def is_transient(self, error: BaseException) -> bool | None:
        if not is_from(error, "botocore."):
            return None
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return False
        return True if class_names(error) & _TRANSIENT_ERRORS else None

    def error_codes(self, error: BaseException) -> Iterator[Any]:
        yield field(error, "response", "originalStatusCode")  # the model's own, behind a 424
        yield field(error, "response", "ResponseMetadata", "HTTPStatusCode")
        yield field(error, "response", "Error", "Code")

    def error_headers(self, error: BaseException) -> Any:
        return field(error, "response", "ResponseMetadata", "HTTPHeaders")

    def has_own_messages(self, message: object) -> bool:
        """A block is named by its only key, where other providers give it a `type`."""
        blocks = items(message, "content") if isinstance(message, Mapping) else []
        are_untyped = all(isinstance(block, Mapping) and "type" not in block for block in blocks)
        return are_untyped and any(len(b) == 1 and b.keys() <= _BLOCKS for b in blocks)

    def recognises(self, message: object, call: Call) -> bool:
        return bool(field(message, "role")) and self.has_own_messages(message)

    def as_messages(self, request: Any, call: Call) -> Messages | None:
        is_ours = any(self.recognises(message, call) for message in items(request))
        return list(request) if is_ours else None

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        return {"role": role, "content": [{"text": text}]}

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        blocks = items(_message(response), "content")
        echo = [_echoed(block) for block in blocks if _may_be_sent(block, signed)]
        # A result has no `status`, which several of Bedrock's models refuse.
        results = [
            {
                "toolResult": {
                    "toolUseId": call.id,
                    "content": [{"text": _result(correction, at, call)}],
                }
            }
            for at, call in enumerate(_open_calls(_message(response)))
        ]
        return _followed_by(messages, echo, results or [{"text": correction.as_turn}])

    def reply_to_text(self, messages: Messages, text: str, correction: Correction) -> Messages:
        echo = [{"text": text}] if text.strip() else []
        return _followed_by(messages, echo, [{"text": correction.as_turn}])

    def is_user_turn(self, message: object) -> bool:
        return super().is_user_turn(message) and not _parts(message, "toolResult")

    def is_result(self, message: object) -> bool:
        return field(message, "role") == "user" and bool(_parts(message, "toolResult"))

    def is_signed(self, block: object) -> bool:
        thought = field(block, "reasoningContent")
        return bool(
            field(thought, "reasoningText", "signature") or field(thought, "redactedContent")
        )

    def extended(self, message: Any, text: str) -> Any:
        blocks = list(message["content"])
        places = [at for at, block in enumerate(blocks) if "toolResult" in block]
        if not places:
            return {**message, "content": [*blocks, {"text": text}]}
        # Several models refuse text beside tool results, so it goes into the last of them.
        blocks[places[-1]] = {"toolResult": self.extended(blocks[places[-1]]["toolResult"], text)}
        return {**message, "content": blocks}


def _has_lost_its_body(response: Any) -> bool:
    """boto3 drops the fields that it does not know, such as a gateway's error with status 200."""
    headers = field(response, "ResponseMetadata", "HTTPHeaders") if len(response) == 1 else None
    is_empty = field(headers, "content-length") in ("0", "2")  # as many other services answer
    return field(headers, "content-type") == "application/json" and not is_empty


def _message(response: Any) -> Any:
    """A function may return the response, its `output`, or only the message."""
    return field(response, "output", "message") or response.get("message") or response


def _parts(message: object, kind: str) -> list[Any]:
    return [part for block in items(message, "content") if (part := field(block, kind))]


def _text(message: object) -> str:
    blocks = items(message, "content")
    return "".join(text_in(field(b, "citationsContent", "content") or [b]) for b in blocks)


def _open_calls(message: object) -> list[ToolCall]:
    """The server runs its own tools, and gives their results in the same message."""
    answered = {result.get("toolUseId") for result in _parts(message, "toolResult")}
    return [
        ToolCall(call.get("name"), call.get("input", {}), call.get("toolUseId"))
        for call in _parts(message, "toolUse")
        if call.get("type") != "server_tool_use" and call.get("toolUseId") not in answered
    ]


def _usage(usage: object) -> Usage | None:
    read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    given, said = count(usage, "inputTokens") + read + written, count(usage, "outputTokens")
    return Usage(given, said, cache_read_tokens=read, cache_write_tokens=written) if usage else None


def _prefill(messages: Messages) -> Messages:
    return [last for last in messages[-1:] if field(last, "role") == "assistant"]


def _followed_by(messages: Messages, echo: list[Any], feedback: list[Any]) -> Messages:
    """Roles must alternate, and no turn may be empty or end in thinking."""
    if begun := _prefill(messages):
        messages, echo = messages[:-1], [*begun[0]["content"], *echo]
    if not echo or "reasoningContent" in echo[-1]:
        echo = [*echo, {"text": NO_ANSWER}]
    answer = {"role": "assistant", "content": echo}
    return [*messages, answer, {"role": "user", "content": feedback}]


def _may_be_sent(block: Any, signed: bool) -> bool:
    """Blank text is refused. So is thinking, unless a signature or encryption vouches for it."""
    if block.get("reasoningContent"):
        return signed and ADAPTER.is_signed(block)
    return bool(block.get("text", "not text").strip()) and block.keys() <= _BLOCKS


def _echoed(block: Any) -> Any:
    """Bedrock refuses its own model's call, if the name is odd or the input is no object."""
    if not (call := block.get("toolUse")):
        return block
    name = re.sub("[^a-zA-Z0-9_-]", "_", call.get("name") or "_")[:64]
    given = call.get("input") if isinstance(call.get("input"), Mapping) else {}
    return {"toolUse": {**call, "name": name, "input": given}}


def _result(correction: Correction, position: int, call: ToolCall) -> str:
    is_object = isinstance(call.arguments, Mapping)
    return correction.as_result(position, None if is_object else str(call.arguments))


ADAPTER = Bedrock()


class _Events:
    """boto3's stream can be looped over, but it is no iterator."""

    def __init__(self, stream: Any) -> None:
        self._events, self.close = iter(stream), stream.close

    def __iter__(self) -> _Events:
        return self

    def __next__(self) -> Any:
        return next(self._events)


def events_in(result: object) -> _Events | None:
    """A function may return the dict that `converse_stream` gave, or the stream in it."""
    stream = result.get("stream") if isinstance(result, Mapping) else result
    return _Events(stream) if is_from(stream, "botocore.eventstream") else None


def _pieces_in(chunk: object) -> list[Piece] | None:
    if not isinstance(chunk, Mapping) or len(chunk) != 1:
        return None
    if "contentBlockDelta" in chunk:
        index = field(chunk, "contentBlockDelta", "contentBlockIndex")
        return [
            Piece("text", ("contentBlockDelta", "delta", "text"), 0, index),
            Piece("json", ("contentBlockDelta", "delta", "toolUse", "input"), ("input", index)),
        ]
    has_usage = field(chunk, "metadata", "usage", "inputTokens") is not None
    return [] if has_usage or chunk.keys() <= _EVENTS else None


def _assembled(chunks: list[Any]) -> dict[str, Any]:
    """The response that `converse` would have given."""
    whole: dict[str, Any] = {}
    blocks: list[Joiner] = []
    latest: dict[tuple[int, str], Joiner] = {}
    for chunk in chunks:
        whole.update(chunk.get("messageStop") or chunk.get("metadata") or {})
        event = chunk.get("contentBlockStart") or chunk.get("contentBlockDelta") or {}
        for kind, part in (event.get("start") or event.get("delta") or {}).items():
            # Only some kinds of block have an event that starts them.
            place = event.get("contentBlockIndex", 0), "text" if kind == "citation" else kind
            if "start" in event or place not in latest:
                latest[place] = Joiner()
                blocks.append(latest[place])
            latest[place].add(_as_delta(kind, part))
    whole.setdefault("stopReason", BROKEN_OFF)
    content = [_whole_block(block.result()) for block in blocks]
    return {"output": {"message": {"role": "assistant", "content": content}}, **whole}


def _as_delta(kind: str, part: object) -> dict[str, Any]:
    if kind == "citation":
        return {"citations": [part]}
    return {kind: {"content": part} if isinstance(part, list) else part}  # a tool's result


def _whole_block(block: dict[str, Any]) -> dict[str, Any]:
    if "citations" in block:
        said = [{"text": block.pop("text", "")}]
        return {"citationsContent": {"content": said, **block}}
    if call := block.get("toolUse"):
        return {"toolUse": {**call, "input": parsed_arguments(call.get("input"))}}
    thought = block.get("reasoningContent")
    if thought is not None and "redactedContent" not in thought:
        return {"reasoningContent": {"reasoningText": {"text": "", **thought}}}
    return block
