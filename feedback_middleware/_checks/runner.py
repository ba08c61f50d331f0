"""The only code that calls a validator: for the loop, for `verify`, and inside other checks.

`run_checks` runs a list in order and returns the last repair and the failed checks. Its
`CheckContext` decides how each validator is called and traced.

The rules that it keeps:

- A check passes only by returning None or a repair. Anything else rejects or raises.
- A validator that takes a `str` is given nothing else, and none can test `in` on a response.
- Whatever a shadow check does, the value and the failed checks are as without it.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from feedback_middleware._callables.callbacks import AcceptedInput, Callback
from feedback_middleware._callables.maybe_async import drive, finish, resolve
from feedback_middleware._checks.check import Check, CheckSpec
from feedback_middleware._checks.mistakes import add_hint
from feedback_middleware._checks.views import editable_view, without_view
from feedback_middleware._context.scope import Replies, current_scope
from feedback_middleware._support.objects import isolated
from feedback_middleware._types.failures import Rejection, is_soft, merge_failures, verdict_for
from feedback_middleware._types.records import AttemptHistory, Call, Fixed
from feedback_middleware.adapters._api import holds_a_response
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.telemetry._spans import NO_STEP, Step

# Its own generator, so that sampling neither follows nor moves the application's seed.
_chance = random.SystemRandom()
_IS_SOFT = attrgetter("is_soft")


class FailedCheck(NamedTuple):
    """One check's rejection."""

    name: str
    failure: RetryableFailure
    is_soft: bool = False


#: The last repair, and every failed check up to the first hard one.
CheckResults = tuple[Fixed[Any] | None, list[FailedCheck]]
_Result = Fixed[Any] | FailedCheck | None


async def run_checks(
    checks: Sequence[CheckSpec], value: object, context: CheckContext
) -> CheckResults:
    """Run the checks in order. Each sees the repairs of those before it."""
    repair = None
    failed: list[FailedCheck] = []
    for check in checks:
        if check.callback is None:
            failed += await _run_group(check.children, value, context)
        elif (verdict := await _run_one(check, value, context)) is None:
            continue
        elif isinstance(verdict, Fixed):
            repair, value = verdict, verdict.value
        else:
            failed.append(verdict)
        if failed and not are_all_soft(failed):
            break
    return repair, failed


async def run_child(
    check: CheckSpec, value: object, history: AttemptHistory, call: Call
) -> Fixed[Any] | None:
    """Run a check from inside another. It returns and raises as a validator does."""
    repair, failed = await run_checks([check], value, UntracedContext(history, call))
    if failed:
        raise merge_failures(
            [failed_check.failure for failed_check in failed], is_soft=are_all_soft(failed)
        )
    return repair


def are_all_soft(failed: Sequence[FailedCheck]) -> bool:
    return all(map(_IS_SOFT, failed))


def failure_of(failed: Sequence[FailedCheck]) -> RetryableFailure:
    return merge_failures([failed_check.failure for failed_check in failed])


async def _run_one(
    check: CheckSpec, value: object, context: CheckContext, in_group: bool = False
) -> _Result:
    if check.severity == "shadow":
        await _run_in_shadow(check, value, context)
        return None
    step = context.start(check)
    try:
        repair = await _call(check, value, context, step)
        if repair is not None and in_group:
            raise ConfigurationError(
                f"{check.name} returned Fixed inside all_of(), whose members all see the same "
                f"value. List it outside all_of()."
            )
    except BaseException as error:
        if failed_check := failed_check_for(check, error, context, step):
            return failed_check
        add_hint(error, check.name, value)
        raise
    context.end(step, check, "pass" if repair is None else "fixed")
    return repair


def failed_check_for(
    check: CheckSpec, error: BaseException, context: CheckContext, step: Step
) -> FailedCheck | None:
    """End the step of a check that raised. None if the error is no rejection, and must rise."""
    failure = None
    try:
        failure = context.rejection_in(error)
    finally:
        context.end(step, check, "retry" if failure else verdict_for(error), failure or error)
    if failure is None:
        return None
    is_wrapper = check.callback is not None and isinstance(check.callback.function, Check)
    if isinstance(failure, Rejection) and not is_wrapper:
        failure.is_soft = False  # someone's own code called a soft check, and stopped half way
    return FailedCheck(check.name, failure, check.severity == "soft" or is_soft(failure))


async def _run_in_shadow(check: CheckSpec, value: object, context: CheckContext) -> None:
    if _chance.random() >= check.sample:
        return
    with context.in_shadow() as in_shadow:
        step = in_shadow.start(check)
        try:
            repair = await _call(check, isolated(value), in_shadow, step)
            would_change = repair is not None and bool(repair.value != value)
        except BaseException as error:
            if not (isinstance(error, Exception) or _is_someone_elses_cancellation(error)):
                in_shadow.end(step, check, None)
                raise
            is_refusal = verdict_for(error) == "terminal"
            with contextlib.suppress(Exception):  # a predicate of retry_on may crash too
                is_refusal = is_refusal or in_shadow.rejection_in(error) is not None
            in_shadow.end(step, check, "shadow_fail" if is_refusal else "shadow_error", error)
        else:
            in_shadow.end(step, check, "shadow_fail" if would_change else "shadow_pass")


def _is_someone_elses_cancellation(error: BaseException) -> bool:
    """The check awaited a future that was cancelled, and our task was not."""
    import asyncio

    if not isinstance(error, asyncio.CancelledError):
        return False
    cancelling = getattr(asyncio.current_task(), "cancelling", None)  # since Python 3.11
    return cancelling is not None and not cancelling()


async def _run_group(
    members: Sequence[CheckSpec], value: object, context: CheckContext
) -> list[FailedCheck]:
    binding = [member for member in members if member.severity != "shadow"]
    if context.runs_as_tasks(binding):
        verdicts = await context.wait_for(_run_as_tasks(binding, value, context))
    else:
        verdicts = [await _run_one(member, value, context, True) for member in binding]
    # Not beside the others, as the time that a shadow check takes is given back to the call.
    for member in members:
        if member.severity == "shadow":
            await _run_in_shadow(member, value, context)
    return [verdict for verdict in verdicts if isinstance(verdict, FailedCheck)]


async def _run_as_tasks(
    members: Sequence[CheckSpec], value: object, context: CheckContext
) -> list[_Result]:
    import asyncio

    runs = (_run_one(member, value, context, True) for member in members)
    tasks = [asyncio.ensure_future(finish(run)) for run in runs]
    try:
        return list(await asyncio.gather(*tasks))
    except GeneratorExit:
        raise
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)  # so that their spans end first
        raise


async def _call(
    check: CheckSpec, value: object, context: CheckContext, step: Step
) -> Fixed[Any] | None:
    validator = check.callback
    assert validator is not None
    if validator.wants_text and not isinstance(value, str):
        _refuse_other_than_text(check.name, validator, value, context.call())
    if validator.is_built_in:
        context.share_reply()
        given, returned = value, await _returned_by(validator, value, context, step)
    else:
        replies = context.replies
        replies.start_editing()
        try:
            with editable_view(value) as given:
                returned = await _returned_by(validator, given, context, step)
        finally:
            replies.end_editing()
    if returned is None:
        return None
    if isinstance(returned, Fixed):
        return Fixed(value if returned.value is given else without_view(returned.value))
    raise ConfigurationError(
        f"The validator {check.name} returned a {type(returned).__name__}, but must return None "
        f"on success. Raise RetryableFailure to reject, return Fixed(value) to repair, or "
        f"wrap a predicate in validators.check()."
    )


async def _returned_by(
    validator: Callback, value: object, context: CheckContext, step: Step
) -> Any:
    function: Any = validator.function
    if type(function).__call__ is Check.__call__:
        steps = function.check(value, context.history, context.call())
        returned = context.run(step, drive, (steps,))
    elif validator.wants_only_one:
        returned = context.run(step, function, (value,))
    else:
        returned = context.run(step, validator, ((value, context.history), context.call))
    return None if returned is None else await context.settle(step, validator, returned)


def _refuse_other_than_text(name: str, validator: Callback, value: object, call: Call) -> None:
    """`"word" in response` is False, and would pass a bad answer."""
    is_strict = validator.signature.takes is AcceptedInput.ONLY_TEXT and call._trusts_annotations
    if is_strict or holds_a_response(value):
        raise ConfigurationError(
            f"The validator {name} takes a str, but was given a {type(value).__name__}. For a "
            f"response, set extract=adapters.text_of. For messages too, validators.check() and "
            f"policies read the text. Or correct the annotation."
        )


class CheckContext(Protocol):
    """The interface that `run_checks` uses to call and trace validators."""

    def runs_as_tasks(self, group: Sequence[CheckSpec]) -> bool: ...

    def call(self) -> Call: ...

    @property
    def replies(self) -> Replies: ...

    @property
    def share_reply(self) -> Callable[[], None]:
        """Called when a built-in check is about to read the answer."""

    def start(self, check: CheckSpec) -> Step:
        """A step, which comes back to `run`, `settle` and `end`."""

    @property
    def history(self) -> AttemptHistory: ...

    @property
    def run(self) -> Callable[..., Any]:
        """`run(step, function, args)` calls the function as part of that step."""

    def settle(self, step: Step, validator: Callback, returned: object) -> Awaitable[Any]: ...

    def wait_for(self, tasks: Awaitable[Any]) -> Awaitable[Any]: ...

    def rejection_in(self, error: BaseException) -> RetryableFailure | None:
        """The failure to tell the model about, if this error is one."""

    def end(
        self,
        step: Step,
        check: CheckSpec,
        verdict: str | None,
        error: BaseException | None = None,
    ) -> None:
        """A check that was cancelled or paused has no verdict."""

    def in_shadow(self) -> AbstractContextManager[CheckContext]:
        """A context in which nothing that a check spends or does counts for the call."""


class UntracedContext:
    """For a check inside another, or called by itself. The one around it has the span."""

    def __init__(self, history: AttemptHistory, call: Call) -> None:
        self.history, self._call = history, call

    def runs_as_tasks(self, group: Sequence[CheckSpec]) -> bool:
        # Only if the caller must await anyway: one who does not would get no verdict.
        return any(member.is_async for member in group)

    def call(self) -> Call:
        return self._call

    @property
    def replies(self) -> Replies:
        return current_scope().replies

    def share_reply(self) -> None:
        """The code around this check may be a user's, which may still edit the answer."""

    def start(self, check: CheckSpec) -> Step:
        return NO_STEP

    def run(self, step: Step, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return function(*args)

    def settle(self, step: Step, validator: Callback, returned: object) -> Awaitable[Any]:
        return resolve(returned)

    def wait_for(self, tasks: Awaitable[Any]) -> Awaitable[Any]:
        return resolve(tasks)

    def rejection_in(self, error: BaseException) -> RetryableFailure | None:
        return error if isinstance(error, RetryableFailure) else None

    def end(
        self,
        step: Step,
        check: CheckSpec,
        verdict: str | None,
        error: BaseException | None = None,
    ) -> None:
        return None

    def in_shadow(self) -> AbstractContextManager[CheckContext]:
        return contextlib.nullcontext(self)
