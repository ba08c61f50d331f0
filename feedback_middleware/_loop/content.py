"""The requests and answers that spans show under `capture_content`.

A request is shown as the input checks left it, with no client, setting or credential. Of a
dataclass or a model it shows what the `repr` does, and of any other object only the type. An answer
that passed is shown as the checks left it. Nothing is escaped, so the mask can find its values.
"""

from __future__ import annotations

import dataclasses
import enum
from collections import deque
from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._loop.outgoing import outgoing_of
from feedback_middleware._loop.state import CallState
from feedback_middleware._support.clients import may_hold_credential
from feedback_middleware._support.objects import COLLECTIONS, field, fields_of, is_mapping, is_model
from feedback_middleware._types.records import Attempt, Request
from feedback_middleware.adapters import _api as adapters
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.telemetry._spans import CallTrace, Step

_DEEPEST = 20


def capture_attempt(trace: CallTrace, step: Step, state: CallState) -> None:
    """Once it has ended, as only then does the mask know every value of its request."""
    if not trace.captures_content():
        return
    attempt = state.history[-1]
    sent = state.invocation.with_request(attempt.request)
    request = trace.capture(step, "request", sent, _request_as_text)
    if attempt.attempt_number == 1 and request is not None:
        trace.root.set_content("request", request)
    if attempt.failure is None:
        trace.capture(step, "answer", attempt.output, adapters.as_text)
    elif _was_rejected(attempt):
        trace.capture(step, "output", attempt.raw_output, adapters.as_text)


def capture_answer(trace: CallTrace, attempt: Attempt | None, *, has_passed: bool) -> None:
    """That of the attempt which stands for the call."""
    if attempt is None or not trace.captures_content():
        return
    if has_passed:
        trace.capture(trace.root, "answer", attempt.output, adapters.as_text)
    elif _was_rejected(attempt):
        trace.capture(trace.root, "answer", attempt.raw_output, adapters.as_text)


def _was_rejected(attempt: Attempt) -> bool:
    return isinstance(attempt.failure, RetryableFailure) and attempt.raw_output is not None


def _request_as_text(sent: Invocation) -> str:
    if sent.binding.request_arg is None:  # `run` was told which value is the request
        request = adapters.without_settings(Request(*sent.args, **sent.kwargs))
    else:
        request = adapters.without_settings(outgoing_of(sent, with_defaults=False))
    arguments = [*(("", value) for value in request.args), *request.kwargs.items()]
    paragraphs: list[str] = []
    for name, value in arguments:
        if may_hold_credential(name):
            continue
        if isinstance(value, (list, tuple, deque)) and any(map(_is_message, value)):
            paragraphs += map(_message_as_text, value)
        else:
            texts = _texts(_public_data(value))
            paragraphs.append("\n".join(_labelled(key or name, text) for key, text in texts))
    return "\n\n".join(filter(None, paragraphs))


def _public_data(value: Any, enclosing: tuple[int, ...] = ()) -> object:
    """An argument may be the application's configuration, which a model never sees."""
    if value is None or isinstance(value, (str, bytes, int, float, enum.Enum)):
        return value
    if _is_message(value):
        return value
    if id(value) in enclosing or len(enclosing) > _DEEPEST:
        return None
    enclosing += (id(value),)
    if isinstance(value, (*COLLECTIONS, deque)):
        return [_public_data(item, enclosing) for item in value]
    parts = fields_of(value)
    if is_model(value):
        parts = dict(value.__repr_args__())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {part.name: parts.get(part.name) for part in dataclasses.fields(value) if part.repr}
    elif not is_mapping(value):
        return f"({type(value).__name__})"
    public = [name for name in parts if not may_hold_credential(str(name))]
    return {name: _public_data(parts[name], enclosing) for name in public}


def _is_message(value: object) -> bool:
    """A user's account may have a role too."""
    has_body = field(value, "content") is not None or field(value, "parts") is not None
    return has_body and adapters.role_of(value) is not None


def _message_as_text(message: object) -> str:
    role = field(message, "role") or field(message, "type") or ""
    words = "\n".join(text for _, text in _texts(message))
    return _labelled(str(getattr(role, "value", role)), words)


def _labelled(label: str, text: str) -> str:
    return f"{label}: {text}" if label else text


def _texts(value: object) -> list[tuple[str, str]]:
    """Each with the name that it stands under."""
    try:
        named = adapters.named_texts_in(Request(value), on_input=True, whose="all")
    except ConfigurationError:
        return [("", f"({type(value).__name__})")]
    return [(n, text) for n, text in named if n != adapters.AS_KEY and not may_hold_credential(n)]
