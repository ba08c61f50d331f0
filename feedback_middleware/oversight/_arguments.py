"""An action's arguments, and what the reviewer is told about them.

Arguments are taken by name, copied, shown, perhaps edited, and put back into a call. Those in
`unreviewed=` pass by unseen. Inside a masked call, they first get their real values.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.arguments import Args, Kwargs, Parameters
from feedback_middleware._callables.callbacks import Callback
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.oversight._masked import (
    Masks,
    placeholders_in,
    refuse_invented,
    with_texts,
)
from feedback_middleware.oversight._receiver import identity_of, shown_fields
from feedback_middleware.oversight._records import (
    Action,
    Approval,
    Decision,
    is_storable,
    raise_if_too_deep,
)
from feedback_middleware.oversight._state import ActionRun
from feedback_middleware.oversight._typed.edits import built_edit, packed, unpacked
from feedback_middleware.oversight._typed.objects import flattened


def reviewed_arguments(run: ActionRun) -> Kwargs:
    """The call's arguments, but for the unreviewed ones, which are set aside in `run`."""
    named = _by_name(run)
    run.use_unreviewed({name: named.pop(name) for name in run.rules.unreviewed if name in named})
    run.use_given(named)
    if run.masks is not None:
        named = _unmasked(run, named, run.masks)
    if run.is_foreign is not None:
        for placeholder in filter(run.is_foreign, placeholders_in(named)):
            raise ConfigurationError(
                f"{run.plan.name} did not run: its thread does not know whose value {placeholder} "
                f"stands for. Run it in a ThreadPoolExecutor, or in contextvars.copy_context()."
            )
    return named


def _unmasked(run: ActionRun, named: Kwargs, masks: Masks) -> Kwargs:
    """Only arguments can be given their values, and an unreviewed object stays the same object."""
    for value in (*identity_of(run.invocation.receiver).values(), *run.origin.bound_values):
        if isinstance(value, str) and masks.knows(value):
            raise ConfigurationError(
                f"{run.plan.name} did not run: its object or its closure holds the placeholder "
                f"{value}. Pass that as an argument, which gets the real value."
            )
    real: Kwargs = with_texts(named, masks.restore)
    refuse_invented(run.plan.name, real, masks)
    run.use_unreviewed(with_texts(run.unreviewed, masks.restore, in_objects=False))
    put_in_call(run, real)
    return real


def take_unreviewed(run: ActionRun, given: Kwargs) -> None:
    for name in (name for name in given if name not in run.rules.unreviewed):
        raise ConfigurationError(
            f"resume() takes only the arguments in unreviewed=, and `{name}` is not one. The "
            f"others run as they were approved."
        )
    if run.masks is not None:
        given = with_texts(given, run.masks.restore, in_objects=False)
    run.use_unreviewed(given)


def _by_name(run: ActionRun) -> Kwargs:
    """With plain defaults filled in: the reviewer sees them, and new code cannot change them."""
    binding, args, kwargs = run.invocation.binding, run.invocation.args, run.invocation.kwargs
    function, parameters = binding.function, binding.parameters
    given = parameters.signature.bind(*args, **kwargs).arguments
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    named: Kwargs = {}
    for name, parameter in parameters.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            if clashes := named.keys() & given.get(name, {}).keys():
                raise ConfigurationError(f"Two arguments are both named {clashes.pop()!r}.")
            named.update(given.get(name, {}))
        elif name in given:
            named[name] = given[name]
        elif (
            name not in fixed
            and name in parameters.defaults
            and _is_plain(run, name, parameter.default)
        ):
            named[name] = parameter.default
    return named


def _is_plain(run: ActionRun, name: str, value: object) -> bool:
    with contextlib.suppress(ValueError):
        return is_storable(value) or bool(packed(value, run.annotations.of_argument(name)))
    return False


async def about_of(run: ActionRun) -> Kwargs:
    rule = run.rules.about
    given = await run.ask(run.trace.root, rule, run.call()) if isinstance(rule, Callback) else rule
    data = flattened(dict(given)) if isinstance(given, Mapping) else given
    if not (type(data) is dict and all(type(name) is str for name in data) and is_storable(data)):
        raise ConfigurationError(
            f"about= of {run.plan.name} must give a dict from names to plain data, such as "
            f'{{"ticket": 42}}.'
        )
    if fields := await shown_fields(run.receiver):
        data.setdefault(type(run.receiver).__name__, fields)
    return data


def unpacked_from(run: ActionRun, approval: Approval) -> Kwargs:
    action, named = approval.action, {}
    for name, data in action.arguments.items():
        form, annotation = action._forms.get(name, {}), run.annotations.of_argument(name)
        try:
            named[name] = unpacked(data, form, annotation)
        except ValueError as error:
            raise ConfigurationError(
                f"{run.plan.name} did not run: its argument `{name}` cannot be rebuilt, as {error}."
            ) from error
    return named


def edited_arguments(
    run: ActionRun, shown: Mapping[str, Any], decision: Decision, action: Action
) -> Kwargs:
    """The arguments that the decision lets run."""
    named = decision.applied_to(shown)
    for name in decision.arguments or ():
        form, annotation = action._forms.get(name, {}), run.annotations.of_argument(name)
        named[name] = built_edit(name, shown[name], named[name], annotation, form)
    return named


def put_in_call(run: ActionRun, named: Mapping[str, Any]) -> None:
    parameters = run.invocation.binding.parameters
    try:
        args, kwargs = _as_call(parameters, {**named, **run.unreviewed})
    except TypeError as error:
        lacking = "".join(f", {n}=..." for n in run.rules.unreviewed if n not in run.unreviewed)
        raise ConfigurationError(
            f"The approved arguments do not fit {run.plan.name}, so it did not run: {error}."
            + (f" Call resume(id{lacking})." if lacking else "")
        ) from error
    run.use_arguments(args, kwargs)


def _as_call(parameters: Parameters, named: Mapping[str, Any]) -> tuple[Args, Kwargs]:
    """Raises TypeError if the arguments do not fit the function."""
    kwargs, args = dict(named), []
    declared = parameters.signature.parameters.values()
    extra = next((p.name for p in declared if p.kind is p.VAR_POSITIONAL and p.name in named), None)
    for name in parameters.positions:
        parameter = parameters.named[name]
        if extra or parameter.kind is parameter.POSITIONAL_ONLY:
            if name not in kwargs and name not in parameters.defaults:
                raise TypeError(f"missing a required argument: {name!r}")
            args.append(kwargs.pop(name, parameter.default))
    args += kwargs.pop(extra) if extra else ()
    parameters.signature.bind(*args, **kwargs)
    return tuple(args), kwargs


def snapshot(named: Mapping[str, Any]) -> Kwargs:
    """A copy that no one else can change between the showing and the running."""
    copied = {}
    for name, value in named.items():
        try:
            copied[name] = copy.deepcopy(value)
        except Exception as error:
            raise_if_too_deep({name: value})
            raise ConfigurationError(
                f"The argument `{name}` cannot be copied, so an approval could not cover exactly "
                f"it. If it is a client or a framework's context, add unreviewed=[{name!r}]."
            ) from error
    return copied
