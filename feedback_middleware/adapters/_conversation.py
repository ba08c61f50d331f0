"""Where the conversation is in a request, and in which provider's format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from feedback_middleware._callables.arguments import CONVERSATION_NAMES, FEEDBACK, Parameters
from feedback_middleware._types.records import Call, Request
from feedback_middleware.adapters._base import (
    Adapter,
    Correction,
    Messages,
    continued_prompt,
    is_plain_message,
)
from feedback_middleware.adapters._read import as_text
from feedback_middleware.adapters._registry import PLAIN, all_adapters, owner_of
from feedback_middleware.exceptions import ConfigurationError


class ConversationSlot:
    """The conversation inside a request, which may be a whole call or a dict around it."""

    def __init__(self, request: Any, call: Call) -> None:
        self.value, self.call = request, call
        self.put: Callable[[Any], Any] = lambda value: value
        if isinstance(request, Mapping) and "messages" in request:
            self.value = request["messages"]
            self.put = lambda value: {**request, "messages": value}
        elif isinstance(request, Request):
            self._find_in(request)

    @property
    def is_feedback_parameter(self) -> bool:
        """Whether the function puts the feedback in its prompt by itself."""
        return self.call.request_arg == FEEDBACK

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

            def put(value: Any) -> Request:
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


def format_of(request: Any, call: Call) -> tuple[Adapter, Messages]:
    parts = request if isinstance(request, (list, tuple)) else [request]
    for adapter in all_adapters():
        is_ours = any(adapter.recognises(part, call) for part in parts)
        if is_ours and (messages := adapter.as_messages(request, call)) is not None:
            return adapter, messages
    if parts is request and all(map(is_plain_message, parts)):
        return PLAIN, list(parts)
    raise _cannot_tell(f"a request of type {type(request).__name__}")


def _cannot_tell(what: str) -> ConfigurationError:
    return ConfigurationError(
        f"adapters.auto cannot tell where feedback goes in {what}. It knows strings and message "
        f"lists. Name the right parameter with request_arg=, declare `feedback: str | None = "
        f"None`, or pass your own apply_feedback=lambda feedback, request: ..."
    )


def appended(
    request: Any, response: Any, correction: Correction, call: Call, *, signed: bool
) -> Any:
    """The request, the rejected answer and the feedback on it."""
    owner = owner_of(response)
    if owner and (messages := owner.as_messages(request, call)) is not None:
        return owner.reply(messages, response, correction, signed)
    text = escaped(as_text(response), response, call)
    if isinstance(request, str):
        return continued_prompt(request, text, correction.as_turn)
    adapter, messages = format_of(request, call)
    return adapter.reply_to_text(messages, text, correction)


def restated(request: Any, response: Any, text: str, call: Call) -> Any:
    """The request with the text in its last user turn, and no rejected answer."""
    text = escaped(text, response, call)
    if isinstance(request, str):
        return f"{request}\n\n{text}"
    owner = owner_of(response)
    if owner and (messages := owner.as_messages(request, call)) is not None:
        return owner.restate(messages, text)
    adapter, messages = format_of(request, call)
    return adapter.restate(messages, text)


def continued(slot: ConversationSlot, response: Any, correction: Correction) -> Any:
    """The whole next request where the history is not ours to rebuild, else None."""
    for adapter in all_adapters():
        if (
            request := adapter.continuation(slot.value, response, correction, slot.call)
        ) is not None:
            return request if isinstance(request, Request) else slot.put(request)
    return None


def escaped(text: str, response: Any, call: Call) -> str:
    for adapter in all_adapters():
        text = adapter.escape(text, response, call)
    return text
