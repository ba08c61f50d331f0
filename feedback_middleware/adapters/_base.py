"""What adapters say about a response or a chunk, in terms that no provider owns."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from feedback_middleware._support.objects import field, is_from, is_model, items, updated
from feedback_middleware._support.text import FEEDBACK_LIMIT, fenced, shortened
from feedback_middleware._types.records import Call, Usage
from feedback_middleware.adapters._layout import COMMON, Layout
from feedback_middleware.exceptions import ResponseFailed

Finish = Literal["complete", "cut_off", "refused", "filtered", "unfinished", "malformed"]
#: "inside" is the application's own prompt, or the model.
Author = Literal["person", "tool", "inside"]
Messages = list[Any]
Path = tuple[str | int, ...]

AUTHORS: dict[str, Author] = {
    **dict.fromkeys(("user", "human"), "person"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer", "assistant", "ai", "model", "chatbot"), "inside"),
}

NO_ANSWER = "(no answer)"
VALID_SIBLING = (
    "Not executed, because another call in the same turn was rejected. Send this call again."
)
UNFINISHED = {
    "cut_off": "The answer was cut off by the token limit. Give a shorter, complete answer.",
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
    """`text` opens with `prefill`, the words that the request put in the model's mouth."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    ending: Finish = "complete"
    usage: Usage | None = None
    model: str | None = None
    is_self_hosted: bool = False
    prefill: str = ""


class Correction(NamedTuple):
    """Feedback. `by_call` has the part for each faulty tool call, by position."""

    text: str
    by_call: Mapping[int, str]

    @property
    def as_turn(self) -> str:
        return _correction_text(self.text)

    def as_result(self, position: int, broken: str | None = None) -> str:
        """`broken` is the call's arguments, if they could not be echoed in the call itself."""
        if self.by_call and position not in self.by_call:
            result = VALID_SIBLING
        else:
            result = tool_error(self.by_call.get(position, self.text))
        return result if broken is None else with_broken_arguments(result, broken)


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
    """

    model: str | None
    usage: Usage
    data: Mapping[str, Any]
    provider: str
    flavor: str = "default"
    context: Mapping[str, Any] | None = None
    seller: str | None = None


def as_wire(value: Any) -> Any:
    """Plain data without nulls, which several servers refuse."""
    if is_model(value):
        value = value.model_dump(warnings=False)
    if isinstance(value, Mapping):
        return {key: as_wire(item) for key, item in value.items() if item is not None}
    return [as_wire(item) for item in value] if isinstance(value, list) else value


def parsed_arguments(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        parsed = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return arguments
    return parsed if isinstance(parsed, dict) else arguments


def broken_arguments(arguments: Any) -> str | None:
    """The text, if a server that parses its history would refuse it as a call's arguments."""
    if not isinstance(arguments, str):
        return None
    try:
        parsed = json.loads(arguments.strip() or "{}")
        json.dumps(parsed, allow_nan=False)
    except (ValueError, RecursionError):
        return arguments
    return None if isinstance(parsed, dict) else arguments


def text_in(content: Any) -> str:
    """The text of a `content` that is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    blocks = (block if isinstance(block, str) else field(block, "text") for block in items(content))
    return "".join(block for block in blocks if isinstance(block, str))


class Adapter:
    #: How the names of the modules begin that define this SDK's classes.
    packages: tuple[str, ...] = ()
    layout: Layout = COMMON
    #: The codes of errors that pass with time. Those that follow HTTP 200 have nothing else.
    transient_codes: frozenset[str] = frozenset()
    #: The codes of a 429 that waiting will not mend.
    billing_codes: frozenset[str] = frozenset()

    # Responses

    def owns(self, response: Any) -> bool:
        return False

    def refuse_unusable(self, response: Any) -> None:
        """Raise if this is no answer: `ResponseFailed` if the server failed."""

    def read(self, response: Any) -> Answer:
        """Only an ending that is known to be good is "complete"."""
        raise NotImplementedError

    def alternatives(self, response: Any) -> list[Any]:
        """A response for each choice after the first, where several were asked for."""
        return []

    def inner(self, response: Any) -> Any:
        """The provider's own response, where this is a wrapper around one."""
        return None

    def is_parsed_value(self, response: Any) -> bool:
        """Whether this is the application's own object, with a response attached."""
        return False

    def whole(self, response: Any, request: Any, earlier: Any) -> Any:
        """The response with what it continues: a prefill, or `earlier`, the last attempt's."""
        return response

    def bills(self, response: Any) -> list[Bill]:
        """What to price. With none, the tokens that `read` found are priced."""
        return []

    # Text

    def layout_of(self, value: Any) -> Layout | None:
        """None unless this is one of this provider's responses, chunks or objects."""
        is_ours = is_from(value, self.packages) or self.owns(value)
        return self.layout if is_ours or self.pieces_in(value) is not None else None

    def is_thinking(self, part: Any) -> bool:
        """Whether this whole block or event is reasoning, which is never read or changed."""
        return False

    def author_of(self, part: Any) -> Author | None:
        """Who wrote this message or block, if only this provider's format can tell."""
        return None

    def tool_events(self, message: Any) -> Iterable[ToolCall | ToolResult]:
        """The calls and results in one message of a conversation, if it is this provider's."""
        return ()

    # Streams

    def stream_in(self, result: Any) -> Any:
        """An iterator of chunks, if the result holds this provider's stream and is no iterator."""
        return None

    def with_stream(self, result: Any, stream: Any) -> Any:
        """What the caller gets in place of such a result, with our stream for the provider's."""
        return stream

    def pieces_in(self, chunk: Any) -> list[Piece] | None:
        """Where running text lies in a chunk. None if the chunk is not this provider's."""
        return None

    def has_ending(self, chunk: Any) -> bool:
        """Whether this chunk of ours says how the answer ended. Asked only if it has text too."""
        return False

    def is_repeat(self, chunk: Any) -> bool:
        """Whether this chunk of ours only says again what earlier ones said."""
        return False

    def assemble(self, chunks: list[Any]) -> Any:
        """The response that this provider's chunks add up to, or None if they make none."""
        return None

    def read_chunk(self, chunk: Any) -> Answer | None:
        """The usage in one of this provider's chunks, where those are not shaped as responses."""
        return None

    def streams_drafts(self, function: Any) -> bool:
        """Whether each chunk of this function's stream replaces the one before."""
        return False

    # Errors. Each may be any provider's.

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

    def is_parse_failure(self, error: BaseException) -> bool:
        """Whether this SDK's helper raised it over a bad answer, which feedback may mend."""
        return False

    # The follow-up request

    def recognises(self, message: Any, call: Call) -> bool:
        """Whether this message can only be in this provider's format."""
        return False

    def as_messages(self, request: Any, call: Call) -> Messages | None:
        """The request as a list, if one of this provider's responses can be added to it."""
        is_plain = isinstance(request, (list, tuple)) and all(map(is_plain_message, request))
        return list(request) if is_plain else None

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        return {"role": role, "content": text}

    def reply(
        self, messages: Messages, response: Any, correction: Correction, signed: bool
    ) -> Messages:
        """Append one of this provider's responses and the feedback on it.

        Without `signed`, leave out thinking that is bound to the messages before it.
        """
        raise NotImplementedError

    def reply_to_text(self, messages: Messages, text: str, correction: Correction) -> Messages:
        last = messages[-1] if messages else None
        if field(last, "role") == "assistant" and isinstance(field(last, "content"), str):
            messages, text = messages[:-1], field(last, "content") + text  # it was a prefill
        echo = self.turn("assistant", text if text.strip() else NO_ANSWER)
        return [*messages, echo, self.turn("user", correction.as_turn)]

    def is_user_turn(self, message: Any) -> bool:
        return field(message, "role") in ("user", "human")

    def is_signed(self, message: Any) -> bool:
        """Whether this message holds thinking that is bound to every turn before it."""
        return False

    def extended(self, message: Any, text: str) -> Any:
        """A copy of a user's turn with text added."""
        content = field(message, "content") or ""
        if isinstance(content, str):
            return updated(message, content=f"{content}\n\n{text}")
        parts = list(content)
        kind = next(filter(None, (a.text_type(p) for a in _everyone() for p in parts)), "text")
        return updated(message, content=[*parts, {"type": kind, "text": text}])

    def text_type(self, sibling: Any) -> str | None:
        """The type of a text block beside this one, if it is not "text"."""
        return None

    def restate(self, messages: Messages, text: str) -> Messages:
        for index in reversed(range(len(messages))):
            message = messages[index]
            if self.is_user_turn(message):
                return [*messages[:index], self.extended(message, text), *messages[index + 1 :]]
            if any(adapter.is_signed(message) for adapter in _everyone()):
                return [*messages[:-1], self.extended(messages[-1], text)]
        return [*messages, self.turn("user", text)]

    # The call's other arguments

    def is_server_held(self, arguments: Mapping[str, Any], function: Any) -> bool:
        """Whether a call with these arguments adds to a history that is not in them."""
        return False

    def model_in(self, arguments: Mapping[str, Any]) -> str | None:
        """The model that a call asks for, by which to price a response that names none."""
        model = arguments.get("model")
        return model if isinstance(model, str) else None

    def continuation(self, request: Any, response: Any, correction: Correction, call: Call) -> Any:
        """The next request where the history is not ours to rebuild, else None."""
        return None

    def retry_arguments(self, response: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments that a request must add, if it echoes this response."""
        return {}

    def escape(self, text: str, response: Any, call: Call) -> str:
        """Keep text from being run as a template on its way to the model."""
        return text

    def has_own_messages(self, message: Any) -> bool:
        """Whether this message has a role, yet a plain role/content one cannot stand beside it."""
        return False


def _everyone() -> tuple[Adapter, ...]:
    """A conversation of plain dicts may be any provider's."""
    from feedback_middleware.adapters._registry import all_adapters

    return all_adapters()


def is_plain_message(message: Any) -> bool:
    has_role = isinstance(field(message, "role"), str)
    return has_role and not any(adapter.has_own_messages(message) for adapter in _everyone())


def author_by_role(role: Any) -> Author | None:
    role = getattr(role, "value", role)
    return AUTHORS.get(role) if isinstance(role, str) else None


def response_failed(error: Any) -> ResponseFailed:
    """For an error that came with status 200: its words, or an object with a code and a message."""
    code = field(error, "code") or field(error, "type")
    said = error if isinstance(error, str) else field(error, "message")
    return ResponseFailed(
        f"The response failed ({code}): {said}", code=None if code is None else str(code)
    )


def stream_ended_early() -> ResponseFailed:
    """The SDKs raise nothing when a connection closes cleanly in mid-answer."""
    return ResponseFailed(
        "The stream ended before its answer did. Use retry_on=transient to try again. A generator "
        "around a stream must yield all of the provider's chunks, or only text.",
        code="stream_ended_early",
    )


def _correction_text(feedback: str) -> str:
    return f"That answer was rejected. {feedback}\n\nWrite a new, corrected answer."


def restatement(feedback: list[str]) -> str:
    return "\n".join(feedback)


def tool_error(feedback: str) -> str:
    return f"Error: this call was rejected and not executed. {feedback}"


def continued_prompt(prompt: str, answer: str, _correction_text: str) -> str:
    return f"{prompt}\n\nYour previous answer:\n{fenced(answer or NO_ANSWER)}\n\n{_correction_text}"


def with_broken_arguments(result: str, arguments: str) -> str:
    shown = fenced(shortened(arguments, FEEDBACK_LIMIT))
    return f"{result}\nIts arguments were not a valid JSON object. You wrote:\n{shown}"
