"""The arguments of a call that could end up in its prompt, for input policies and the mask."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from feedback_middleware._callables.arguments import (
    CONVERSATION_NAMES,
    FEEDBACK,
    WHOLE_CALL,
    Invocation,
    bound_by_name,
    bound_by_position,
    parameters_of,
)
from feedback_middleware._callables.callbacks import name_of
from feedback_middleware._callables.runnables import bound_schemas_of, runnable_of
from feedback_middleware._loop.plan import Plan
from feedback_middleware._types.records import Request
from feedback_middleware.exceptions import ConfigurationError


def outgoing_of(invocation: Invocation, *, with_defaults: bool = True) -> Request:
    """Every argument that could end up in the prompt.

    A default is the application's own text, and so is a schema that is bound to a LangChain model.
    A request that is not named as a conversation comes last and without its name, which may be
    that of a setting.
    """
    binding, args = invocation.binding, invocation.args
    parameters, function = binding.parameters, binding.function
    schemas = bound_schemas_of(runnable_of(function)) if with_defaults else {}
    bound = bound_by_position(function) | bound_by_name(function)
    named = {**schemas, **bound, **parameters.given(args, invocation.kwargs)}
    if with_defaults or binding.request_arg in parameters.defaults:
        defaults = parameters.defaults.items()
        named = {n: v for n, v in defaults if with_defaults or n == binding.request_arg} | named
    if binding.request_arg is None:  # as `run` passes it, by position
        for name in parameters.given(args, {}):
            del named[name]
        return Request(*args, **named)
    request = [named.pop(binding.request_arg)] if _has_unnamed_request(invocation) else []
    return Request(*args[len(parameters.positions) :], *request, **named)


def with_outgoing(invocation: Invocation, old: Request, new: Request) -> Invocation:
    changes = {
        name: value
        for name, value in new.kwargs.items()
        if name not in old.kwargs or value is not old.kwargs[name]
    }
    if fixed := changes.keys() & bound_by_position(invocation.binding.function).keys():
        raise ConfigurationError(
            f"A policy cannot replace a value in {min(fixed)!r}, which a functools.partial binds "
            f"by position. Bind it by keyword, or decorate first: "
            f"partial(with_feedback(...)(function), ...)."
        )
    pairs = list(zip(old.args, new.args, strict=True))
    if _has_unnamed_request(invocation):
        changes.setdefault(str(invocation.binding.request_arg), pairs.pop()[1])
    args = list(invocation.args)
    for position, (before, after) in enumerate(pairs, start=len(args) - len(pairs)):
        args[position] = args[position] if after is before else after
    if bound := changes.keys() & bound_by_name(invocation.binding.function).keys():
        redacted = sorted(bound - invocation.kwargs.keys())
        invocation = replace(invocation, redacted=(*invocation.redacted, *redacted))
    return invocation.with_call(tuple(args), invocation.kwargs).with_arguments(changes)


def refuse_escalations_without(hidden: Iterable[str], plan: Plan) -> None:
    """One that lacks such a parameter may send its real value, as by calling the function."""
    for name in hidden:
        for _, change in plan.escalations:
            if callable(change) and not parameters_of(change).accepts(name):
                raise ConfigurationError(
                    f"The default of {name!r} holds a private value, and {name_of(change)} in "
                    f"escalate has no such parameter. Give it `{name}` with a default, "
                    f'or change only arguments, as in escalate={{2: {{"model": "large"}}}}.'
                )


def _has_unnamed_request(invocation: Invocation) -> bool:
    name = invocation.binding.request_arg
    return name not in (None, WHOLE_CALL, FEEDBACK, *CONVERSATION_NAMES)
