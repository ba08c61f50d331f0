"""An action's arguments, and its key.

Arguments are taken by name, copied, shown, perhaps edited, and put back into a call. Those in
`unreviewed=` pass by unseen.

The same key is the same action. `look_up` finds the request that a key belongs to, and `replay`
gives again what that request gave.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import hmac
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.arguments import Args, Kwargs, Parameters
from feedback_middleware._callables.callbacks import Callback
from feedback_middleware._callables.maybe_async import may_be_async
from feedback_middleware._context.scope import StartedAction
from feedback_middleware._support.text import MAX_BYTES
from feedback_middleware.exceptions import (
    ActionBlocked,
    ActionRolledBack,
    ConfigurationError,
    VerificationFailed,
)
from feedback_middleware.oversight._records import (
    ENDS,
    OUTCOME_UNKNOWN,
    Action,
    Approval,
    Decision,
    Key,
    canonical_json,
    is_storable,
    stored,
)
from feedback_middleware.oversight._state import ActionRun
from feedback_middleware.oversight._typed.edits import built_edit, packed, packed_action, unpacked
from feedback_middleware.oversight._typed.objects import flattened


def reviewed_arguments(run: ActionRun) -> Kwargs:
    """The call's arguments, but for the unreviewed ones, which are set aside in `run`."""
    named = _by_name(run)
    run.use_unreviewed({name: named.pop(name) for name in run.rules.unreviewed if name in named})
    return named


def take_unreviewed(run: ActionRun, given: Kwargs) -> None:
    for name in (name for name in given if name not in run.rules.unreviewed):
        raise ConfigurationError(
            f"resume() takes only the arguments in unreviewed=, and `{name}` is not one. The "
            f"others run as they were approved."
        )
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


def _is_plain(run: ActionRun, name: str, value: Any) -> bool:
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
        named[name] = built_edit(name, named[name], annotation, form)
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
            raise ConfigurationError(
                f"The argument `{name}` cannot be copied, so an approval could not cover exactly "
                f"it. If it is a client or a framework's context, add unreviewed=[{name!r}]."
            ) from error
    return copied


# Keys


async def look_up(run: ActionRun, rule: Callback, named: Mapping[str, Any]) -> Approval | None:
    if run.key is None:
        run.use_key(_key(run, await run.ask(run.trace.root, rule, run.call()), named))
    found = await run.retry_during_outage(run.journal.join, run.key)
    if found is None:
        return None
    approval, is_same = found
    run.label("approval.id", approval.id)
    run.label("risk", approval.action.risk)
    if not is_same:
        raise ActionBlocked(
            f"{run.plan.name} did not run: its key belongs to request {approval.id} "
            f"({approval.status}), which had other arguments. Another action needs another key.",
            outcome="other_arguments",
        )
    return approval


def _key(run: ActionRun, given: Any, named: Mapping[str, Any]) -> Key:
    """How these digests are made is part of the store's format."""
    parts = [flattened(part) for part in (given if type(given) in (tuple, list) else [given])]
    if not (parts and all(map(_can_name_an_action, parts))):
        raise ConfigurationError(
            f"key= of {run.plan.name} must give a text, a number or a UUID, or a tuple of them, "
            f"with no part empty or None. It gave a {type(given).__name__} that is not such a key."
        )
    # As text, since an id that has been through a queue or a URL comes back as text.
    key = canonical_json([run.plan.name, *map(str, parts)]).encode()
    data = packed_action(Action(run.plan.name, named), run.annotations).arguments
    # Keyed, so that the row alone does not confirm a guess at arguments that were erased.
    fingerprint = hmac.new(key, canonical_json(data).encode(), "sha256")
    return Key(hashlib.sha256(key).hexdigest(), fingerprint.hexdigest())


def _can_name_an_action(part: Any) -> bool:
    is_single = not isinstance(part, (bool, type(None), dict, list, tuple, set, frozenset))
    return is_single and is_storable(part) and part != b"" and bool(str(part).strip())


def has_started(approval: Approval) -> bool:
    return approval.status in (OUTCOME_UNKNOWN, *ENDS)


def is_out_of_date(approval: Approval) -> bool:
    """Whether another call has moved the request on, so that the key must be looked up again."""
    return approval.status == "withdrawn" or has_started(approval)


def ending_of(run: ActionRun, ending: Mapping[str, Any]) -> str | None:
    """What is kept for the calls that repeat this one: a "result", an "error", a "feedback"."""
    if run.rules.key is None:
        return None
    if run.rules.omitted:  # a result or an error's text could quote an omitted argument
        return stored({"error": ending.get("error")})
    kept = {name: value for name, value in ending.items() if name != "result"}
    with contextlib.suppress(Exception):  # it has none, or it cannot be kept
        data, form = packed(ending["result"], run.annotations.of_result())
        form = {"unset": form["unset"]} if "unset" in form else {}
        kept |= {"was_awaited": True} if run.executor.is_async else {}
        if len(whole := stored({**kept, "result": data, "form": form})) <= MAX_BYTES:
            return whole
    return stored(kept)


async def replay(run: ActionRun, approval: Approval) -> Any:
    name, status = run.plan.name, approval.status
    run.label("decision", approval.decision.kind if approval.decision else status)
    ending = {} if status == OUTCOME_UNKNOWN else await run.in_store(run.journal.ending)
    before = f"{name} did not run again. Its key belongs to request {approval.id}, which"
    results = []
    with contextlib.suppress(KeyError, ValueError):
        results.append(unpacked(ending["result"], ending["form"], run.annotations.of_result()))

    if status == "succeeded" and results:
        if run.guard is not None and not run.rules.idempotent:  # a retry could take a new key
            run.guard.admit(StartedAction(name, is_running=False))
        function = run.invocation.function
        if ending.get("was_awaited") and not run.executor.is_async and may_be_async(function):
            await run.executor.go_async(function, may_decide=True)  # only running it would show
        return results[0]
    if status == "rolled_back" and "feedback" in ending:
        raise ActionRolledBack(f"{before} was rolled back.", feedback=ending["feedback"])
    if status == "verification_failed":
        message = f"{before} ran and failed verification, and was not undone."
        raise VerificationFailed(message, result=next(iter(results), None))
    error = ": ".join(filter(None, (ending.get("error"), ending.get("message"))))
    then = {
        "succeeded": "has succeeded, but its result could not be kept.",
        "failed": f"has failed. {error}",
        "rolled_back": "was rolled back.",
        OUTCOME_UNKNOWN: "is running, or its process died. Check by hand whether it took effect.",
    }
    raise ActionBlocked(f"{before} {then[status]}", outcome=status)
