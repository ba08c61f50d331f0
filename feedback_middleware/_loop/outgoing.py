"""The arguments of a call that could end up in its prompt, for input policies and the mask."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from feedback_middleware._callables.arguments import (
    CONVERSATION_NAMES,
    FEEDBACK,
    WHOLE_CALL,
    Invocation,
)
from feedback_middleware._support.objects import field, is_from
from feedback_middleware._types.records import Request

_SCHEMAS = ("tools", "response_format", "output_config")
#: The parts of a runnable that are given a call's keywords.
_GIVEN_KEYWORDS = ("bound", "first", "runnable", "fallbacks")


def outgoing_of(invocation: Invocation, *, with_defaults: bool = True) -> Request:
    """Every argument that could end up in the prompt. A default is the application's own text.

    A request that is not named as a conversation comes last and without its name, which may be
    that of a setting.
    """
    binding, args = invocation.binding, invocation.args
    if binding.request_arg is None:
        return Request(*args, **invocation.kwargs)
    parameters, function = binding.parameters, binding.function
    named = {**_bound_to(function), **parameters.given(args, invocation.kwargs)}
    if with_defaults or binding.request_arg in parameters.defaults:
        defaults = parameters.defaults.items()
        named = {n: v for n, v in defaults if with_defaults or n == binding.request_arg} | named
    request = [named.pop(binding.request_arg)] if _has_unnamed_request(invocation) else []
    return Request(*args[len(parameters.positions) :], *request, **named)


def _bound_to(function: object) -> Mapping[str, Any]:
    """Those of a partial, and the schemas bound to a LangChain model. A call may overrule each."""
    if isinstance(function, functools.partial):
        return {**_bound_to(function.func), **function.keywords}
    return _schemas_of(getattr(function, "__self__", None))


def _schemas_of(runnable: object) -> dict[str, Any]:
    """A call's keywords go on to what a wrapper is bound to, and to the first step of a chain."""
    if not is_from(runnable, "langchain"):
        return {}
    own = {name: schema for name in _SCHEMAS if (schema := field(runnable, "kwargs", name))}
    return _schemas_of(field(runnable, "bound") or field(runnable, "first")) | own


def fixed_schemas_of(function: object) -> list[object]:
    """Those that are bound inside a LangChain runnable, where no keyword can overrule them."""
    if isinstance(function, functools.partial):
        return fixed_schemas_of(function.func)
    runnable = getattr(function, "__self__", None)
    return list(_schemas_within(runnable, overruled=_schemas_of(runnable)))


def _schemas_within(runnable: object, overruled: Collection[str]) -> Iterator[object]:
    if not (is_from(runnable, "langchain") and hasattr(runnable, "invoke")):
        return
    parts = vars(runnable)
    yield from (field(parts, "kwargs", name) for name in _SCHEMAS if name not in overruled)
    for name, part in parts.items():
        steps = list(part.values()) if isinstance(part, Mapping) else part
        for step in steps if isinstance(steps, (list, tuple)) else [steps]:
            yield from _schemas_within(step, overruled if name in _GIVEN_KEYWORDS else ())


def with_outgoing(invocation: Invocation, old: Request, new: Request) -> Invocation:
    changes = {
        name: value
        for name, value in new.kwargs.items()
        if name not in old.kwargs or value is not old.kwargs[name]
    }
    pairs = list(zip(old.args, new.args, strict=True))
    if _has_unnamed_request(invocation):
        changes.setdefault(str(invocation.binding.request_arg), pairs.pop()[1])
    args = list(invocation.args)
    for position, (before, after) in enumerate(pairs, start=len(args) - len(pairs)):
        args[position] = args[position] if after is before else after
    return invocation.with_call(tuple(args), invocation.kwargs).with_arguments(changes)


def _has_unnamed_request(invocation: Invocation) -> bool:
    name = invocation.binding.request_arg
    return name not in (None, WHOLE_CALL, FEEDBACK, *CONVERSATION_NAMES)
