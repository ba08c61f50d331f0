"""Build the request that follows a rejected answer, in any provider's format.

`Conversation` finds the prompt or the messages inside a request, and offers the ways to add
feedback to them. The format is that of the adapter which owns the rejected response. If the
function returned only text, it is that of the first adapter to recognise a message.
`ConversationAdapter` is what a provider implements for this. Its defaults write plain
role/content messages.

The caller's conversation has none of what was added. Claude's thinking is signed together with the
request that it followed, so it would be refused there. `for_caller` and `ChunksForCaller` take it
out of the answer that the caller gets.

docs/strategies.md reports what the wordings in this file achieve.
"""

from __future__ import annotations

import functools
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from feedback_middleware._callables.arguments import (
    CONVERSATION_NAMES,
    FEEDBACK,
    Invocation,
    Parameters,
    bound_by_name,
)
from feedback_middleware._support.objects import (
    field,
    fields_of,
    is_from,
    is_mapping,
    is_record,
    items,
    updated,
    updated_at,
)
from feedback_middleware._support.text import FEEDBACK_LIMIT, fenced, shortened
from feedback_middleware._types.records import Call, Request
from feedback_middleware.adapters import _cache as cache
from feedback_middleware.adapters._base import (
    Messages,
    Path,
    Reply,
    Role,
    StreamAdapter,
    ToolCall,
    ToolResult,
    encodable,
    role_of,
)
from feedback_middleware.adapters._quirks import (
    EchoesPrompts,
    ParsesValues,
    RunsPrograms,
    TypesItsText,
)
from feedback_middleware.adapters._read import as_text, model_of
from feedback_middleware.adapters._registry import adapters_of, identify
from feedback_middleware.exceptions import ConfigurationError

NO_ANSWER = "(no answer)"
_VALID_SIBLING = (
    "Not executed, because another call in the same turn was rejected. Send this call again."
)
# Their thinking can come in Claude's shape. They refuse a tool call that comes back without it.
_NEEDS_ITS_THINKING = re.compile("deepseek|gemini|kimi", re.IGNORECASE)


class Correction(NamedTuple):
    """Feedback that follows the rejected answer. `by_call` has that for each faulty tool call."""

    text: str
    by_call: Mapping[int, str]

    @property
    def as_turn(self) -> str:
        return f"That answer was rejected. {self.text}\n\nWrite a new, corrected answer."

    def as_result(self, position: int, broken: str | None = None) -> str:
        """`broken` is the call's arguments, if they could not be echoed in the call itself."""
        if self.by_call and position not in self.by_call:
            result = _VALID_SIBLING
        else:
            feedback = self.by_call.get(position, self.text)
            result = f"Error: this call was rejected and not executed. {feedback}"
        if broken is None:
            return result
        shown = fenced(shortened(broken, FEEDBACK_LIMIT))
        return f"{result}\nIts arguments were not a valid JSON object. You wrote:\n{shown}"


class ConversationAdapter(ABC):
    """Reads and extends conversations in one provider's format."""

    #: Where signed thinking may lie, in the provider's responses and messages: the lists of blocks.
    thinking_paths: tuple[Path, ...] = ()

    @abstractmethod
    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        """Append one of this provider's responses and the feedback on it.

        Each tool call needs a result. Without `signed`, leave out thinking that is bound to the
        messages before it.
        """

    def reply_to_text(self, messages: Messages, text: str, correction: Correction) -> Messages:
        last = messages[-1] if messages else None
        if field(last, "role") == "assistant" and isinstance(field(last, "content"), str):
            messages, text = messages[:-1], field(last, "content") + text  # it was a prefill
        echo = self.turn("assistant", text if text.strip() else NO_ANSWER)
        return [*messages, echo, self.turn("user", correction.as_turn)]

    def restate(self, messages: Messages, text: str) -> Messages:
        """Add the text to the last user turn, unless signed thinking has followed that turn."""
        at = self._last_user_turn(messages)
        if at is None or any(unsigned(later) is not later for later in messages[at + 1 :]):
            return self.end_with(messages, text)
        return self._extended_at(messages, at, text)

    def end_with(self, messages: Messages, text: str) -> Messages:
        """Add the text as late as it may stand.

        That is inside the last turn of the user or of a tool, as several providers refuse a new
        user turn after either. A prefill and system turns stay behind it.
        """
        prefill = _before_last(messages, "model")
        end = _before_last(messages[:prefill], "system")
        last = messages[end - 1] if end else None
        is_open = last is not None and (self.is_user_turn(last) or self.is_result(last))
        if is_open and not _answers_a_program(messages, end - 1):
            return self._extended_at(messages, end - 1, text)
        at = self._last_user_turn(messages)
        if at is None or role_of(last) == "model":
            return [*messages[:prefill], self.turn("user", text), *messages[prefill:]]
        return self._extended_at(messages, at, text)

    def _last_user_turn(self, messages: Messages) -> int | None:
        turns = (at for at in reversed(range(len(messages))) if self.is_user_turn(messages[at]))
        return next((at for at in turns if not _answers_a_program(messages, at)), None)

    def _extended_at(self, messages: Messages, at: int, text: str) -> Messages:
        later = map(unsigned, messages[at + 1 :])  # what their signatures cover has changed
        return [*messages[:at], self.extended(messages[at], text), *later]

    def turn(self, role: Literal["user", "assistant"], text: str) -> Any:
        return {"role": role, "content": text}

    def extended(self, message: object, text: str) -> Any:
        """A copy of a user's turn, or of a tool's result, with text added."""
        content = field(message, "content") or ""
        if isinstance(content, str):
            return updated(message, content=f"{content}\n\n{text}")
        parts = list(content)
        kinds = (adapter.text_type(part) for adapter in adapters_of(TypesItsText) for part in parts)
        kind = next(filter(None, kinds), "text")
        return updated(message, content=[*parts, {"type": kind, "text": text}])

    # Reading messages. A conversation of plain dicts may be any provider's, so all are asked.

    def recognises(self, message: object, call: Call) -> bool:
        """Whether this message can only be in this provider's format."""
        return False

    def as_messages(self, request: Any, call: Call) -> Messages | None:
        """The request as a list, if one of this provider's responses can be added to it."""
        is_plain = isinstance(request, (list, tuple)) and all(map(is_plain_message, request))
        return list(request) if is_plain else None

    def has_own_messages(self, message: object) -> bool:
        """Whether this message has a role, yet a plain role/content one cannot stand beside it."""
        return False

    def is_user_turn(self, message: object) -> bool:
        return role_of(message) == "person"

    def is_result(self, message: object) -> bool:
        """Whether this is a tool's result, to which `extended` can add text."""
        return role_of(message) == "tool"

    def is_signed(self, block: object) -> bool:
        """Whether this block is thinking that is bound to every turn before it."""
        return False

    def tool_events(self, message: object) -> Iterable[ToolCall | ToolResult]:
        """The calls and results in one message of a conversation, if it is this provider's."""
        return ()

    # State that the server keeps

    def is_server_held(self, arguments: Mapping[str, Any], function: object) -> bool:
        """Whether a call with these arguments adds to a history that is not in them."""
        return False

    def continuation(
        self, request: object, response: Reply, correction: Correction, call: Call
    ) -> Any:
        """The next request where the history is not ours to rebuild, else None."""
        return None

    def resumption(self, error: BaseException, text: str, call: Call) -> Any:
        """The next request, with this text, if the error left such a history half written."""
        return None


class _PlainMessages(ConversationAdapter):
    """For role/content messages that no provider recognises."""

    def reply(
        self, messages: Messages, response: object, correction: Correction, signed: bool
    ) -> Messages:
        return self.reply_to_text(messages, as_text(response), correction)


class Conversation:
    """The prompt or messages in a request, which may be a whole call or a dict around them.

    The methods that add feedback return a new prompt or list. `put` makes a request of that.
    """

    def __init__(self, request: object, call: Call) -> None:
        self.value: Any = request
        self.call = call
        self.put: Callable[[Any], Any] = lambda value: value
        if is_mapping(request) and "messages" in request:
            self.value = request["messages"]
            self.put = lambda value: {**request, "messages": value}
        elif isinstance(request, Request):
            self._find_in(request)

    @property
    def is_feedback_parameter(self) -> bool:
        """Whether the function puts the feedback in its prompt by itself."""
        return self.call.request_arg == FEEDBACK

    @property
    def is_variables(self) -> bool:
        """Whether it is a mapping that no provider takes for a turn, such as a template's."""
        if self.is_feedback_parameter or not is_mapping(self.value):
            return False
        return all(adapter.as_messages(self.value, self.call) is None for adapter in _formats())

    def appended(self, response: Reply, correction: Correction, *, signed: bool) -> Any:
        """The conversation, the rejected answer and the feedback on it."""
        follow_up = self._followed_by(response, correction, signed)
        if isinstance(follow_up, str):
            return encodable(follow_up)
        if self._encodable(follow_up) is follow_up:
            return follow_up
        # The half of a character may be in the thinking, which must not be changed.
        return self._encodable(self._followed_by(response, correction, signed=False))

    def _encodable(self, messages: Messages) -> Messages:
        """Only what was added is read, as the rest has been sent before."""
        sent = set(map(id, items(self.value)))
        added = [message for message in messages if id(message) not in sent]
        if encodable(added) is added:
            return messages
        return [message if id(message) in sent else encodable(message) for message in messages]

    def _followed_by(self, response: Reply, correction: Correction, signed: bool) -> Any:
        if found := self._in_format_of(response):
            adapter, messages = found
            # The earlier parts of a turn that was resumed are in the last message already.
            is_resumed = (
                response.last_part is not None and field(messages, -1, "role") == "assistant"
            )
            raw = response.last_part if is_resumed else response.raw
            follow_up = adapter.reply(messages, raw, correction, signed)
            # The caller will put the prefill before whichever answer passes.
            is_prefilled = response.prefill and field(follow_up, -1, "role") != "assistant"
            prefill = [adapter.turn("assistant", response.prefill)] if is_prefilled else []
            return [*follow_up, *prefill]
        text = self.escaped(as_text(response), response)
        if isinstance(self.value, str):
            answer = fenced(text or NO_ANSWER)
            return f"{self.value}\n\nYour previous answer:\n{answer}\n\n{correction.as_turn}"
        adapter, messages = self._in_own_format()
        return adapter.reply_to_text(messages, text, correction)

    def restated(self, response: Reply, text: str) -> Any:
        """The conversation with the text in its last user turn, and no rejected answer."""
        text = encodable(self.escaped(text, response))
        if isinstance(self.value, str):
            return f"{self.value}\n\n{text}"
        adapter, messages = self._in_format_of(response) or self._in_own_format()
        if cache.automatic_breakpoint(self.call.arguments) or cache.was_cached(response):
            return adapter.end_with(cache.in_blocks(messages), text)
        return adapter.restate(messages, text)

    def ending_with(self, text: str) -> Any:
        """Only the last turn changes, so the provider's cache of the earlier ones still serves."""
        text = self.escaped(text, Reply(None))
        if isinstance(self.value, str):
            return f"{self.value}\n\n{text}"
        adapter, messages = self._in_own_format()
        if cache.automatic_breakpoint(self.call.arguments):
            messages = cache.with_breakpoint(cache.in_blocks(messages), self.call.arguments)
        return adapter.end_with(messages, text)

    def continued(self, response: Reply, correction: Correction) -> Any:
        """The whole next request where the history is not ours to rebuild, else None."""
        for adapter in _formats_for(response):
            request = adapter.continuation(self.value, response, correction, self.call)
            if isinstance(request, Request):
                return Request(*request.args, **encodable(dict(request.kwargs)))
            if request is not None:
                return self.put(encodable(request))
        return None

    def after_error(self, error: BaseException, text: str) -> Any:
        """What goes on from a request that failed after its tools had run."""
        resumed = (adapter.resumption(error, text, self.call) for adapter in _formats())
        return next(filter(None, resumed), None) or self.ending_with(text)

    def escaped(self, text: str, response: Reply) -> str:
        for adapter in adapters_of(ParsesValues):
            text = adapter.escape(text, response, self.call)
        return text

    def _in_format_of(self, response: Reply) -> tuple[ConversationAdapter, Messages] | None:
        adapter = response.adapter
        if not isinstance(adapter, ConversationAdapter):
            return None
        messages = adapter.as_messages(self.value, self.call)
        return None if messages is None else (adapter, messages)

    def _in_own_format(self) -> tuple[ConversationAdapter, Messages]:
        value, call = self.value, self.call
        parts = value if isinstance(value, (list, tuple)) else [value]
        for adapter in _formats():
            is_ours = any(adapter.recognises(part, call) for part in parts)
            if is_ours and (messages := adapter.as_messages(value, call)) is not None:
                return adapter, messages
        if parts is value and all(map(is_plain_message, parts)):
            return _PlainMessages(), list(parts)
        raise _cannot_tell(f"a request of type {type(value).__name__}")

    def _find_in(self, request: Request) -> None:
        call, args, kwargs = self.call, request.args, request.kwargs
        parameters = Parameters(call.function or Request)
        given = parameters.given(args, kwargs)
        names = [FEEDBACK] if FEEDBACK in parameters.named else []
        names += [name for name in CONVERSATION_NAMES if given.get(name) is not None]
        if names:
            name = names[0]
            self.value = given.get(name)
            self.call = Call(call.arguments, call.raw_output, call.phase, name, call.function)

            def put(value: object) -> Request:
                new_args, new_kwargs = parameters.replaced(args, kwargs, {name: value})
                return Request(*new_args, **new_kwargs)

            self.put = put
            return
        lists = [i for i, arg in enumerate(args) if isinstance(arg, (list, tuple))]
        found = lists or [i for i, arg in enumerate(args) if isinstance(arg, str)]
        if len(found) != 1:
            raise _cannot_tell(f"a call with {len(args)} positional arguments and {list(kwargs)}")
        [at] = found
        self.value = args[at]
        self.put = lambda value: Request(*args[:at], value, *args[at + 1 :], **kwargs)


def _cannot_tell(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"adapters.auto cannot tell where feedback goes in {what}. It knows strings and message "
        f"lists. Name the right parameter with request_arg=, declare `feedback: str | None = "
        f"None`, or pass your own apply_feedback=lambda feedback, request: ..."
    )


def _formats() -> tuple[ConversationAdapter, ...]:
    return adapters_of(ConversationAdapter)


def _formats_for(response: Reply) -> Sequence[ConversationAdapter]:
    """An SDK's own object shows whom the request went to. Other answers may be anyone's."""
    adapter = response.adapter
    is_certain = adapter and not adapter.is_framework and is_from(response.raw, adapter.packages)
    return [adapter] if is_certain and isinstance(adapter, ConversationAdapter) else _formats()


def _before_last(messages: Messages, role: Role) -> int:
    """How many messages there are before the last run of those with this role."""
    others = (at for at in reversed(range(len(messages))) if role_of(messages[at]) != role)
    return next(others, -1) + 1


def _answers_a_program(messages: Messages, at: int) -> bool:
    """Such a result goes to the program, and not to the model. No text may stand beside it."""
    earlier = (messages[index] for index in reversed(range(at)))
    asking = next((message for message in earlier if role_of(message) == "model"), None)
    return asking is not None and any(
        adapter.awaits_only_results(asking) for adapter in adapters_of(RunsPrograms)
    )


def is_plain_message(message: object) -> bool:
    """A role with text, or with content that no provider claims as its own kind."""
    if isinstance(message, dict) and isinstance(message.get("content"), str):
        return isinstance(message.get("role"), str)
    has_role = isinstance(field(message, "role"), str)
    return has_role and not any(adapter.has_own_messages(message) for adapter in _formats())


def tool_events_in(messages: Iterable[Any]) -> Iterator[ToolCall | ToolResult]:
    return (event for m in messages for adapter in _formats() for event in adapter.tool_events(m))


def is_server_held(request: Any, call: Call, response: Reply | None = None) -> bool:
    """Whether the call adds to a conversation that a server, or the SDK, keeps."""
    given = request.kwargs if isinstance(request, Request) else request
    bound = bound_by_name(call.function)
    arguments = {**bound, **call.arguments, **(given if is_mapping(given) else {})}
    formats = _formats() if response is None else _formats_for(response)
    return any(adapter.is_server_held(arguments, call.function) for adapter in formats)


def is_in_a_conversation(response: Reply) -> bool:
    """Whether OpenAI says that it has added this response to one that it holds."""
    return field(response.raw, "object") == "response" and bool(field(response.raw, "conversation"))


def without_echo(
    response: Reply, sent: Invocation, *, is_retry: bool, given: Invocation | None = None
) -> Reply:
    """The response with only the model's own words, where it repeats the prompt.

    Bare text does not say whether it does. If it begins with a prompt that we have added to, it
    is made to begin with the one that was `given`, as it would have on the first attempt.
    """
    if isinstance(response.adapter, EchoesPrompts):
        return response.adapter.without_echo(response, sent, is_retry)
    if not (is_retry and given and isinstance(text := response.raw, str)):
        return response
    ours, own = prompt_in(sent.request), prompt_in(given.request)
    # A function that hands back the very object that it got has asked no model.
    is_text = isinstance(ours, str) and isinstance(own, str) and text is not ours
    is_echoed = is_text and text.startswith(ours)
    return response._replace(raw=own + text.removeprefix(ours)) if is_echoed else response


def prompt_in(request: object) -> Any:
    given = request.kwargs if isinstance(request, Request) else request
    return given.get("prompt") if is_mapping(given) else given


def with_start(response: Reply, request: object, earlier: Reply | None) -> Reply:
    """The response with what it continues. `earlier` is the last one that was rejected."""
    if response.adapter is None:
        return response
    given = request.kwargs if isinstance(request, Request) else request
    messages = given.get("messages") if is_mapping(given) else given
    return response.adapter.with_start(response, messages, earlier)


def retry_arguments(response: Reply | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments to add to these, for the request that follows this response."""
    if response is None or not isinstance(response.adapter, RunsPrograms):
        return {}
    return response.adapter.retry_arguments(response.raw, arguments)


def with_fresh_idempotency_key(arguments: Mapping[str, Any], revision: int) -> dict[str, Any]:
    """The arguments to change. Under the old key, a new body is refused or gets the old answer."""
    headers = arguments.get("extra_headers")
    if not isinstance(headers, Mapping):
        return {}
    renewed = {
        name: f"{value}-{revision}"
        for name, value in headers.items()
        if name.lower() == "idempotency-key" and isinstance(value, str)
    }
    return {"extra_headers": {**headers, **renewed}} if renewed else {}


# The answer that the caller gets


def for_caller(output: object, response: Reply, given: Invocation, *, is_revised: bool) -> Any:
    """The output as an answer to the call that was `given`, so that the caller can go on from it.

    `is_revised` says that another request was sent, with feedback or a reminder in it.
    """
    if response.is_echoed and isinstance(adapter := identify(output).adapter, EchoesPrompts):
        return adapter.with_echo(output, given.request)
    if not is_revised or isinstance(output, str) or (fitting := unsigned(output)) is output:
        return output
    return output if _needs_its_thinking(response, given) else fitting


class ChunksForCaller:
    """The same for the stream that answers a revised request. Call it with each chunk in turn."""

    def __init__(self, given: Invocation) -> None:
        self._is_kept = _needs_its_thinking(Reply(None), given)
        self._left_out: list[int] = []

    def __call__(self, chunk: object) -> list[Any]:
        """The chunk, a copy of it, or nothing."""
        return [chunk] if self._is_kept else _unsigned_chunk(chunk, self._left_out)


def _unsigned_chunk(chunk: object, left_out: list[int]) -> list[Any]:
    for adapter in adapters_of(StreamAdapter):
        if adapter.pieces_in(chunk) is not None:
            fitting = adapter.unsigned_chunk(chunk, left_out)
            return [] if fitting is None else [fitting]
    return [chunk]


def without_signed_thinking(parts: Sequence[Any], *, are_chunks: bool) -> list[Any]:
    """One response, or chunks in their order."""
    if not are_chunks:
        return [unsigned(response) for response in parts]
    left_out: list[int] = []
    return [kept for chunk in parts for kept in _unsigned_chunk(chunk, left_out)]


def _needs_its_thinking(response: Reply, given: Invocation) -> bool:
    return bool(_NEEDS_ITS_THINKING.search(model_of(response, given) or ""))


def unsigned(value: object) -> Any:
    """The value, or a copy without signed thinking.

    It may be a response, a message, a list of blocks, or a tuple of those.
    """
    if type(value) is tuple:
        parts = tuple(map(unsigned, value))
        return value if all(map(operator.is_, parts, value)) else parts
    if isinstance(value, list):
        kept = [block for block in value if not any(a.is_signed(block) for a in _formats())]
        return value if len(kept) == len(value) else kept
    if is_mapping(value) or is_record(value):
        for name in fields_of(value).keys() & _thinking_paths().keys():
            for path in _thinking_paths()[name]:
                blocks = field(value, *path)
                if isinstance(blocks, list) and (kept := unsigned(blocks)) is not blocks:
                    value = updated_at(value, path, kept)
    return value


@functools.cache
def _thinking_paths() -> dict[str | int, set[Path]]:
    """Those of all formats, by their first step."""
    paths = {path for adapter in _formats() for path in adapter.thinking_paths}
    return {first: {path for path in paths if path[0] == first} for first, *_ in paths}
