"""What a provider's module implements, and the records in which it answers.

The interface is split by concern. Only the methods named here are required.

    Class                For                                Required
    Adapter              responses                          owns, read
    StreamAdapter        chunks as well                     pieces_in, assemble
    ConversationAdapter  the next request (_conversation)   reply
    ErrorAdapter         errors that a status cannot judge  nothing

A provider's class inherits `Adapter` or `StreamAdapter`, and whichever of the other two it needs.
`ollama.py` is a short and complete example. What only one provider needs is in `_quirks.py`.
"""

from __future__ import annotations

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple, get_origin

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._support.documents import RoundedFloat, dumps, read_float, scalars_in
from feedback_middleware._support.objects import (
    SCALARS,
    class_of,
    computed_once,
    field,
    fields_of,
    getter_of,
    is_from,
    is_mapping,
    is_model,
    items,
    parts_of,
    with_parts,
)
from feedback_middleware._support.text import MAX_DEPTH
from feedback_middleware._types.records import Usage
from feedback_middleware.adapters._layout import COMMON, Layout
from feedback_middleware.exceptions import ConfigurationError, ResponseFailed, RetryableFailure

Finish = Literal[
    "complete",
    "cut_off",
    "context_full",
    "broken_off",
    "refused",
    "filtered",
    "unfinished",
    "malformed",
]
#: The ending that `assemble` writes into a response whose stream gave none.
BROKEN_OFF: Final = "broken_off"
STOPPED_SHORT = ("cut_off", "context_full", BROKEN_OFF)
#: "inside" is the model, and "system" the application.
Author = Literal["person", "tool", "inside", "system"]
Messages = list[Any]
Path = tuple[str | int, ...]

Role = Literal["person", "model", "system", "tool"]
#: What providers and frameworks call the authors of messages.
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human", "user_input"), "person"),
    **dict.fromkeys(("assistant", "ai", "model", "model_output", "chatbot"), "model"),
    **dict.fromkeys(("system", "developer", "system_input"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}

UNFINISHED = {
    "cut_off": "The answer was cut off by the token limit. Give a shorter, complete answer.",
    "context_full": "The answer was cut off by the context's end. Give a shorter, complete answer.",
    "broken_off": "The answer broke off before its end. Give the whole answer again.",
    "refused": "The answer was a refusal. Answer the parts of the request that you can.",
    "filtered": "The answer was stopped by a content filter. Answer in other words.",
    "unfinished": "The answer is not finished. Complete it.",
    "malformed": "The answer was malformed. Follow the required format exactly.",
}


class ToolCall(NamedTuple):
    """`arguments` is a dict, or the model's own text if that is not a JSON object."""

    name: str
    arguments: Any
    id: str | None = None


class ToolResult(NamedTuple):
    """`call` is the call's id or, where calls have none, its name."""

    call: str | None
    text: str
    is_error: bool = False


class Answer(NamedTuple):
    """What an adapter reads from a response."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    ending: Finish = "complete"
    usage: Usage | None = None
    model: str | None = None
    is_self_hosted: bool = False


class Fault(NamedTuple):
    """What rejects a reply before any validator has it. `check` is that check's `CheckSpec`."""

    check: Any
    error: Exception


class _ReplyFields(NamedTuple):
    raw: Any
    adapter: Adapter | None = None
    #: The start of the answer, if the request gave it. The provider does not send it back.
    prefill: str = ""
    #: If `raw` joins the parts of a turn that was paused, the response that held its last part.
    last_part: Any = None
    #: Whether the provider repeated the prompt before the answer. `raw` is then a copy without it.
    is_echoed: bool = False
    #: If `raw` was joined from a stream, its chunks.
    chunks: Sequence[Any] | None = None
    #: Whether the caller gets the model's own words, which no repair can then change.
    is_verbatim: bool = False
    fault: Fault | None = None
    #: If `raw` is only the text of a response that stopped short, how that ended.
    text_ending: Finish | None = None


class Reply(_ReplyFields):
    """What a function returned, and the adapter that owns it. Text and plain data have none."""

    _is_usable = False
    #: What checks share, once one has asked: `usable_answer_of` it, and its text less reasoning.
    usable: Answer | None = None
    final_text: str | None = None
    #: Likewise `hosted_calls_in` it, which every later revision asks for again.
    hosted: list[str] | None = None

    @computed_once
    def answer(self) -> Answer | None:
        """A response's text, tool calls, ending and usage."""
        return None if self.adapter is None else self.adapter.read(self.raw)

    @computed_once
    def has_choices(self) -> bool:
        """Whether there are several. `answer` is then the first one's."""
        name = self.adapter.choices_field if self.adapter else None
        return name is not None and len(items(getter_of(self.raw)(name))) > 1

    def refuse_unusable(self) -> None:
        """Raise if the response is no answer. It is examined once."""
        if self.adapter is not None and not self._is_usable:
            self.adapter.refuse_unusable(self.raw)
            self._is_usable = True

    def unread(self) -> Reply:
        """The same reply, to be read again, since `raw` may have been edited."""
        return Reply(*self)


class Piece(NamedTuple):
    """Where one chunk holds part of a text that runs through the stream.

    - "text" is the answer's, and may be released once it is cleared.
    - "json" is a tool's arguments, and "held" any other text. Both wait for the whole answer.
    - "snapshot" is all of the channel's text so far.
    - "copy" is anything else made from the text so far. When the text changes, it becomes its
      channel's last copy, rewritten. Without a channel, or in mid-stream, it is emptied.
    - "start" holds nothing. It opens a block, for later chunks that do not name theirs.

    A `channel` is what a reader joins, such as one choice's text. `block` divides it as the
    assembled response does. None means the same block as the channel's last piece.
    """

    kind: Literal["text", "json", "held", "snapshot", "copy", "start"]
    path: Path
    channel: Hashable = None
    block: Hashable = None

    @property
    def run(self) -> Hashable:
        return self.channel, self.block


class Bill(NamedTuple):
    """One model's share of a response, for genai-prices.

    `data` is the response as it came over the wire, or at least its usage. `provider` and `flavor`
    name genai-prices' reader for that format. `context` picks a price, such as a service tier's.
    `seller` is the provider whose prices apply, where the model's name does not tell.
    `uses` counts what is billed by the piece, such as "web_searches".
    """

    model: str | None
    usage: Usage
    data: Mapping[str, Any]
    provider: str
    flavor: str = "default"
    context: Mapping[str, Any] | None = None
    seller: str | None = None
    uses: Mapping[str, int] | None = None


def as_wire(value: Any) -> Any:
    """Plain data without nulls, which several servers refuse."""
    if type(value) is not dict and is_model(value):
        value = value.model_dump(warnings=False)
    if is_mapping(value):
        return {
            key: item if type(item) in SCALARS else as_wire(item)
            for key, item in value.items()
            if item is not None
        }
    return [as_wire(item) for item in value] if isinstance(value, list) else value


def encodable(value: object, depth: int = 0) -> Any:
    """The value, or a copy with U+FFFD for each half of a surrogate pair, which UTF-8 refuses."""
    if isinstance(value, str):
        if value.isascii():
            return value
        whole = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value if whole == value else whole
    if depth >= MAX_DEPTH or not (isinstance(value, (dict, list, tuple)) or is_model(value)):
        return value
    parts = parts_of(value)
    if all(type(text) is str and text.isascii() for text in (*parts, *parts.values())):
        return value  # as most messages are
    changes = {key: encodable(part, depth + 1) for key, part in parts.items()}
    if isinstance(value, dict) and any(encodable(key) is not key for key in parts):
        return {encodable(key): part for key, part in changes.items()}
    return with_parts(value, parts, changes)


def parsed_arguments(arguments: object) -> Any:
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        parsed = json.loads(arguments.strip() or "{}", parse_float=read_float)
    except (ValueError, RecursionError):
        return arguments
    return parsed if isinstance(parsed, dict) else arguments


def written_arguments(call: ToolCall) -> str:
    """A call's arguments as JSON, with every digit that the model wrote."""
    if isinstance(call.arguments, str):
        return call.arguments
    if any(isinstance(part, RoundedFloat) for part in scalars_in(call.arguments)):
        return dumps(call.arguments)
    return json.dumps(call.arguments, default=str)


def broken_arguments(arguments: object) -> str | None:
    """The text, if a server that parses its history would refuse it as a call's arguments."""
    if not isinstance(arguments, str):
        return None
    try:
        parsed = json.loads(arguments.strip() or "{}")
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return arguments
    return None if isinstance(parsed, dict) else arguments


def is_type(schema: object) -> bool:
    """Such as `Invoice` or `list[Invoice]`, as opposed to a JSON Schema or an absent argument."""
    return isinstance(schema, type) or get_origin(schema) is not None


def text_in(content: object) -> str:
    """The text of a `content` that is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    blocks = (block if isinstance(block, str) else field(block, "text") for block in items(content))
    return "".join(block for block in blocks if isinstance(block, str))


def role_of(message: object) -> Role | None:
    """Whose turn a message is. LangChain, and Gemini's steps, give that as its type."""
    return _role_called(field(message, "role") or field(message, "type"))


def author_by_role(name: object) -> Author | None:
    role = _role_called(name)
    return "inside" if role == "model" else role


def _role_called(name: object) -> Role | None:
    name = getattr(name, "value", name)
    return _ROLES.get(name) if isinstance(name, str) else None


def response_failed(error: object) -> ResponseFailed:
    """For an error that came with status 200: its words, or an object with a code and a message."""
    code = field(error, "code") or field(error, "type")
    said = error if isinstance(error, str) else field(error, "message")
    return ResponseFailed(
        f"The response failed ({code}): {said}", code=None if code is None else str(code)
    )


def stream_ended_early() -> ResponseFailed:
    """The SDKs raise nothing when a connection closes cleanly in mid-answer."""
    return ResponseFailed(
        "The stream ended before its answer did. A generator around a stream must yield all of "
        "the provider's chunks, or only text.",
        code="stream_ended_early",
    )


def refuse_http_response(value: object) -> None:
    """For an SDK's own object. The caller could read the body from it, which no copy can change."""
    if _has_headers(class_of(value)):
        raise ConfigurationError(
            "with_raw_response gives an HTTP response, whose body cannot be checked or changed. "
            "Wrap the plain method, or return its .parse() from your own function."
        )


@functools.lru_cache(maxsize=1024)
def _has_headers(kind: type) -> bool:
    """Pydantic is slow to deny an attribute."""
    return hasattr(kind, "headers")


class Adapter(ABC):
    """Reads one provider's responses. Every provider's module has a subclass."""

    #: How the names of the modules begin that define this SDK's classes.
    packages: tuple[str, ...] = ()
    layout: Layout = COMMON
    #: Whether it stands in front of other providers, and passes their arguments on.
    is_framework = False
    #: The argument in which a call names its model.
    model_argument = "model"
    #: The field of a response or a chunk that lists its choices, if there can be several.
    choices_field: str | None = None

    @abstractmethod
    def owns(self, response: object) -> bool:
        """Whether this is one of the provider's responses. It may be any value at all."""

    @abstractmethod
    def read(self, response: object) -> Answer:
        """Only an ending that is known to be good is "complete"."""

    def refuse_unusable(self, response: object) -> None:  # noqa: B027
        """Raise if this is no answer: `ResponseFailed` if the server failed."""

    def parsed_anew(self, response: object, sent: Invocation) -> Any:
        """For a response with another first choice, if the SDK has parsed only the first."""
        return response

    def inner(self, response: object) -> Any:
        """The provider's own response, where this is a framework's wrapper around one."""
        return None

    def with_start(self, response: Reply, request: object, earlier: Reply | None) -> Reply:
        """Add what the answer continues: a prefill, or `earlier`, the last rejected response."""
        return response

    def parse_failure(self, reply: Reply, sent: Invocation) -> RetryableFailure | None:
        """The feedback, if a parsed value was asked for and the SDK gave none without raising."""
        return None

    def id_of(self, response: object) -> Any:
        """What a redacted copy has in common with its original."""
        return field(response, "id")

    def bills(self, response: object, answer: Answer) -> list[Bill]:
        """What to price. With none, the usage of its `answer` is priced."""
        return []

    def layout_of(self, value: object) -> Layout | None:
        """None unless this is one of the provider's responses, chunks or other objects."""
        if not is_from(value, self.packages):
            return self.layout if self.owns(value) else None
        refuse_http_response(value)
        return self.layout

    def author_of(self, part: object) -> Author | None:
        """Who wrote this message or block, if only this provider's format can tell."""
        return None


class StreamAdapter(Adapter):
    """An adapter that also reads its provider's streams."""

    @abstractmethod
    def pieces_in(self, chunk: object) -> list[Piece] | None:
        """Where running text lies in a chunk. None if the chunk is not this provider's."""

    @abstractmethod
    def assemble(self, chunks: list[Any]) -> Any:
        """The response that this provider's chunks add up to, or None if they make none.

        If they do not say how it ended, its ending must read as `BROKEN_OFF`.
        """

    def as_settled_by(self, function: object, chunks: list[Any]) -> list[Any]:
        """The chunks, without the tool calls that the function's own object has answered."""
        return chunks

    def has_ending(self, chunk: object) -> bool:
        """Whether this chunk says how the answer ended. It is asked only of one that has text."""
        return False

    def choices_at(self, chunk: object) -> Path | None:
        """Where this chunk lists its choices. None if it does not say whose text it holds."""
        name = self.choices_field
        return (name,) if name and name in fields_of(chunk) else None

    def broken_off(self, response: object) -> Any:
        """The assembled response of a stream that is known to have had no ending."""
        return response

    def is_repeat(self, chunk: object) -> bool:
        """Whether this chunk only says again what earlier ones said."""
        return False

    def read_chunk(self, chunk: object) -> Answer | None:
        """The usage in one of this provider's chunks, where those are not shaped as responses."""
        return None

    def unsigned_chunk(self, chunk: object, left_out: list[int]) -> Any:
        """This provider's chunk without Claude's thinking, or None if it holds nothing else.

        `left_out` is for noting the indexes of blocks, and lasts as long as the stream.
        """
        return chunk

    def layout_of(self, value: object) -> Layout | None:
        return super().layout_of(value) or (None if self.pieces_in(value) is None else self.layout)


class ErrorAdapter:
    """For an SDK whose errors say more than their status. Each error may be any provider's."""

    #: The codes of errors that pass with time. Those that follow HTTP 200 have nothing else.
    transient_codes: frozenset[str] = frozenset()
    #: The codes of a 429 that waiting will not fix.
    billing_codes: frozenset[str] = frozenset()

    def is_transient(self, error: BaseException) -> bool | None:
        """A verdict that overrules the error's status and codes, or None."""
        return None

    def error_codes(self, error: BaseException) -> Iterable[Any]:
        """The codes and statuses that this SDK keeps elsewhere than on the error itself."""
        return ()

    def error_headers(self, error: BaseException) -> Any:
        """The response's headers, if they are not in `headers` or `response.headers`."""
        return None

    def retry_delay(self, error: BaseException) -> float | None:
        """The seconds that the server asked for, if not by the Retry-After header."""
        return None

    def answer_in(self, error: BaseException) -> Any:
        """The answer that this SDK's parsing helper gave up on."""
        return None

    def is_missing_ending(self, error: BaseException) -> bool:
        """Whether the SDK raised it only because a stream closed with no ending."""
        return False

    def complaint_in(self, error: BaseException) -> str | None:
        """The server's words, if it sent this error in place of an answer that it found bad."""
        return None

    def is_parse_failure(self, error: BaseException) -> bool:
        """Whether this SDK's helper raised it over a bad answer, which feedback may fix."""
        return False
