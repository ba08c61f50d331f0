"""The arguments of a call that could end up in its prompt, for input policies and the mask."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from feedback_middleware._callables.arguments import (
    CONVERSATION_NAMES,
    FEEDBACK,
    WHOLE_CALL,
    Invocation,
)
from feedback_middleware._support.objects import field, fields_of, is_from, items
from feedback_middleware._types.records import Request

_SCHEMAS = ("tools", "response_format", "output_config")
#: The parts of a runnable that are given a call's keywords.
_GIVEN_KEYWORDS = ("bound", "first", "runnable", "fallbacks")
#: LangChain binds a copy of the schema for its tracing.
_NOT_SENT = "ls_structured_output_format"
#: The calls, such as `bind_tools`, that a configurable model makes once it knows its provider.
_QUEUED = "_queued_declarative_operations"


def outgoing_of(invocation: Invocation, *, with_defaults: bool = True) -> Request:
    """Every argument that could end up in the prompt.

    A default is the application's own text, and so is a schema that is bound to a LangChain model.
    A request that is not named as a conversation comes last and without its name, which may be
    that of a setting.
    """
    binding, args = invocation.binding, invocation.args
    if binding.request_arg is None:
        return Request(*args, **invocation.kwargs)
    parameters, function = binding.parameters, binding.function
    schemas = _schemas_of(_owner_of(function)) if with_defaults else {}
    named = {**schemas, **_keywords_of(function), **parameters.given(args, invocation.kwargs)}
    if with_defaults or binding.request_arg in parameters.defaults:
        defaults = parameters.defaults.items()
        named = {n: v for n, v in defaults if with_defaults or n == binding.request_arg} | named
    request = [named.pop(binding.request_arg)] if _has_unnamed_request(invocation) else []
    return Request(*args[len(parameters.positions) :], *request, **named)


def _keywords_of(function: object) -> Mapping[str, Any]:
    if isinstance(function, functools.partial):
        return {**_keywords_of(function.func), **function.keywords}
    return {}


def _owner_of(function: object) -> object:
    if isinstance(function, functools.partial):
        return _owner_of(function.func)
    return getattr(function, "__self__", None)


def _schemas_of(runnable: object) -> dict[str, Any]:
    """A call's keywords go on to what a wrapper is bound to, and to the first step of a chain."""
    if not is_from(runnable, "langchain"):
        return {}
    parts = fields_of(runnable)  # for any other attribute, a configurable model builds a model
    if "fallbacks" in parts:  # all get the same keywords, so only a schema that they share will do
        first = _schemas_of(parts.get("runnable"))
        others = [_schemas_of(fallback) for fallback in parts["fallbacks"]]
        shared = (name for name in first if all(o.get(name) == first[name] for o in others))
        return {name: first[name] for name in shared}
    own = {name: schema for name in _SCHEMAS if (schema := field(parts, "kwargs", name))}
    return _schemas_of(parts.get("bound") or parts.get("first")) | own


def fixed_schemas_of(function: object) -> list[object]:
    """Those that are bound inside a LangChain runnable, where no keyword can overrule them."""
    runnable = _owner_of(function)
    return list(_schemas_within(runnable, overruled=_schemas_of(runnable)))


def _schemas_within(runnable: object, overruled: Collection[str]) -> Iterator[object]:
    if not (is_from(runnable, "langchain") and hasattr(runnable, "invoke")):
        return
    parts = vars(runnable)
    yield parts.get("extra_body")
    for settings in (parts.get("kwargs"), parts.get("model_kwargs")):
        for name, setting in fields_of(settings).items():
            if name not in overruled and name != _NOT_SENT:
                yield setting
    for method, args, kwargs in parts.get(_QUEUED, ()):
        if method != "with_config":
            yield args, kwargs
        for tool in [*items(args, 0), *items(kwargs, "tools")]:  # it has no JSON schema yet
            yield {"description": field(tool, "description"), "schema": field(tool, "args_schema")}
    for name, part in parts.items():
        for step in _steps_in(name, part):
            yield from _schemas_within(step, overruled if name in _GIVEN_KEYWORDS else ())


def _steps_in(name: str, part: object) -> Iterable[object]:
    if isinstance(part, Mapping):
        return part.values()
    if not isinstance(part, (list, tuple)):
        return [part]
    if name == "branches":  # each is a condition and a step
        return [step for branch in part for step in items(branch)]
    return part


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
