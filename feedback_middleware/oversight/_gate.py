"""Take one call of an action from its arguments to its result.

The steps read from top to bottom: look up the key, assess the risk, get a decision from a function
or through the queue, record the intent, execute, verify, roll back if that fails, and record the
end. Once the action has returned, a cancellation waits until its end is recorded.

The rules that it keeps:

- Nothing runs unless its intent has been recorded. An approval is used once, and so is a key.
- What runs is what the reviewer saw or typed, in the function and on the object that asked.
- Enclosing loops learn of the action before it starts, so no retry can repeat it.
- A call that gives up before its action has begun, for whatever reason, withdraws its request.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from feedback_middleware._callables.callbacks import Callback, name_of
from feedback_middleware._checks.runner import failure_of
from feedback_middleware._context.jobs import is_away_from_its_attempt
from feedback_middleware._context.scope import StartedAction, is_replaying
from feedback_middleware._support.text import printable, shortened
from feedback_middleware.adapters._api import as_text
from feedback_middleware.exceptions import (
    ActionBlocked,
    ActionRejected,
    ActionRolledBack,
    ApprovalPending,
    ConfigurationError,
    InputRejected,
    RetryableFailure,
    StoreError,
    VerificationFailed,
)
from feedback_middleware.oversight import _rejections
from feedback_middleware.oversight._approvers import ConsoleApprover
from feedback_middleware.oversight._arguments import (
    about_of,
    edited_arguments,
    put_in_call,
    reviewed_arguments,
    snapshot,
    take_unreviewed,
    unpacked_from,
)
from feedback_middleware.oversight._keys import (
    ending_of,
    has_started,
    is_out_of_date,
    look_up,
    replay,
)
from feedback_middleware.oversight._masked import masked_error, masked_result
from feedback_middleware.oversight._records import (
    OUTCOME_UNKNOWN,
    Action,
    Approval,
    Decision,
    Risk,
    for_a_model,
    raise_if_too_deep,
    raise_if_too_large,
    shown,
)
from feedback_middleware.oversight._state import ActionRun
from feedback_middleware.oversight._threads import Alarm, raise_if_cancelled
from feedback_middleware.oversight._typed.edits import packed_action
from feedback_middleware.oversight._typed.shapes import shape_of
from feedback_middleware.telemetry._backends import logger
from feedback_middleware.telemetry._spans import Step, count_approval

#: Another call with the same key was first, or has withdrawn the request that both shared.
_OVERTAKEN: Any = object()

# Expiry goes by the wall clock, which may jump, or run on while the machine sleeps.
_LONGEST_SLEEP_SECONDS = 300

#: How long the verifiers of a cancelled call may go on. After that they count as crashed.
_GRACE_SECONDS = 5.0


async def oversee(run: ActionRun) -> Any:
    _raise_in_replay(run)
    _raise_in_a_sample(run)
    _raise_in_another_process(run)
    with run.step():
        return await _masking(run, lambda: _oversee(run))


async def resume(run: ActionRun, id: str, unreviewed: dict[str, Any]) -> Any:
    _raise_in_replay(run)
    _raise_in_a_sample(run)
    with run.step():
        return await _masking(run, lambda: _resume(run, id, unreviewed))


async def _oversee(run: ActionRun) -> Any:
    named = reviewed_arguments(run)
    run.raise_if_abandoned()
    while (result := await _withdrawing_on_error(run, _run_gate(run, named))) is _OVERTAKEN:
        await run.in_store(run.journal.withdraw, run.entry("withdrawn"))
        run.journal.start_over()
    return result


async def _resume(run: ActionRun, id: str, unreviewed: dict[str, Any]) -> Any:
    name = run.plan.name
    if run.rules.queue is None:
        raise ConfigurationError(f"{name}.resume() needs approver=QueueApprover(store).")
    take_unreviewed(run, unreviewed)
    run.journal.adopt(str(id))
    with run.step("approval"):
        approval = await run.in_store(run.journal.get)
        if approval.action.name != printable(name):
            raise ConfigurationError(f"Approval {id} is for {approval.action.name}, not {name}.")
        stamp = await run.in_store(run.journal.stamp)
        if owner := await run.other_owner_of_approval(stamp):
            raise ConfigurationError(
                f"{name} did not run: approval {id} is for {owner}. Give each action its own "
                f"name=. If this is the same action, say so with name={name!r}, and with "
                f'unreviewed=["self"] if the values that it is bound to do not matter.'
            )
        if await run.is_of_another_object(stamp):
            raise ConfigurationError(
                f"{name} did not run: approval {id} is for another {type(run.receiver).__name__}, "
                f"or its fields have changed. Resume it on the object that asked, or on one with "
                f"all the same data and credentials. If any object may run it, as a client or a "
                f'service may, add unreviewed=["self"].'
            )
        await _raise_unless_approved(run, approval, approval.action.arguments)
    shown = unpacked_from(run, approval)
    return await _withdrawing_on_error(run, _use(run, approval, shown))


async def _masking(run: ActionRun, gate: Callable[[], Awaitable[Any]]) -> Any:
    """Mask what goes back to a caller that is on a model's side of a mask."""
    if run.masks is None:
        return await gate()
    root = run.trace.root
    # A sync action cannot wait for an async rule. That must show before it has run.
    await run.executor.run_ours(root, run.masks.read([("", run.plan.name)]))
    try:
        result = await gate()
    except ApprovalPending:  # it has only an id, which must stay as it is
        raise
    except Exception as error:
        masked = await run.executor.run_ours(root, masked_error(error, run.masks))
        if masked is error:
            raise
        raise masked from None
    try:
        return await run.executor.run_ours(root, masked_result(result, run.masks))
    except (ConfigurationError, InputRejected) as error:
        raise ConfigurationError(
            f"{run.plan.name} has run, but its result cannot be masked. Do not run it again. Have "
            f"it return text, or a dict or list of texts. {error}"
        ) from None


async def _run_gate(run: ActionRun, named: dict[str, Any]) -> Any:
    shown = None
    if run.rules.key is not None:
        shown = snapshot(named)
        if known := await look_up(run, run.rules.key, shown):
            if has_started(known):
                return await replay(run, known)
            return await _through_queue(run, Action(run.plan.name, shown), known)

    # Before the risk, as a classifier that changes its mind must not pass what a person refused.
    if earlier := await _rejections.identical_to(run, named):
        run.label("approval.id", earlier.id)
        run.label("risk", earlier.action.risk)
        run.label("decision", earlier.decision.kind)
        raise _refusal_error(run, named, earlier.decision)
    action = await _assess(run, named)
    if action.risk < run.rules.approve_from:
        return await _outside_queue(run, action, named, None)
    shown = snapshot(named) if shown is None else shown
    action = dataclasses.replace(action, arguments=shown, about=await about_of(run))
    if run.rules.queue is not None:
        return await _through_queue(run, action, None)
    decision, named = await _ask_approver(run, action)
    put_in_call(run, named)
    return await _outside_queue(run, action, named, decision)


async def _assess(run: ActionRun, named: dict[str, Any]) -> Action:
    rule, note = run.rules.risk, ""
    # A classifier that fails is recorded on its span, and means HIGH.
    risk = Risk.HIGH
    run.label("risk", risk)
    with contextlib.suppress(Exception), run.step("assess_risk") as step:
        note = "The risk classifier failed, or gave no Risk."
        found = (
            rule
            if isinstance(rule, Risk)
            else await run.ask(step, rule, Action(run.plan.name, named))
        )
        level, why = found if isinstance(found, tuple) else (found, "")
        if not isinstance(level, Risk):
            raise ConfigurationError("A risk classifier must return a Risk, or (Risk, note).")
        risk, note = level, str(why)
        run.label("risk", risk)
    return Action(run.plan.name, named, risk, note)


async def _through_queue(run: ActionRun, action: Action, approval: Approval | None) -> Any:
    with run.step("approval") as step:
        approval = approval or await _open_request(run, step, action)
        if approval is not None:
            approval = await _wait_for_decision(run, approval)
        if approval is None or (run.key and is_out_of_date(approval)):
            return _OVERTAKEN
        await _raise_unless_approved(run, approval, action.arguments)
    return await _use(run, approval, action.arguments)


async def _use(run: ActionRun, approval: Approval, shown: Mapping[str, Any]) -> Any:
    assert approval.decision is not None
    try:
        named = edited_arguments(run, shown, approval.decision, approval.action)
    except ConfigurationError:  # only the class could tell, and no call can ever use this approval
        await run.in_store(run.journal.void, run.entry("withdrawn", error="edit refused"))
        raise
    put_in_call(run, named)
    result = await _start(run, named, run.journal.claim)
    if result is _OVERTAKEN and run.key is None:
        raise _blocked_error(await run.in_store(run.journal.get))
    return result


async def _outside_queue(
    run: ActionRun, action: Action, named: dict[str, Any], decision: Decision | None
) -> Any:
    return await _start(run, named, functools.partial(run.journal.enter, action, decision, run.key))


async def _start(run: ActionRun, named: dict[str, Any], record_intent: Callable[..., bool]) -> Any:
    started = StartedAction(run.plan.name)
    entry = run.entry("started", arguments=named, risk=run.trace.attributes["feedback.risk"])
    has_begun = False
    try:
        run.tell_attempts(started)
        run.raise_if_abandoned()
        if not await run.retry_during_outage(record_intent, entry):
            return _OVERTAKEN
        if run.executor.is_async and run.journal.store is not None:
            await raise_if_cancelled()
            run.raise_if_abandoned()
        has_begun = True
        run.journal.keep()
        return await _act(run, named, started)
    finally:
        if not has_begun:
            started.mark_undone()
        started.mark_ended()


async def _withdrawing_on_error(run: ActionRun, steps: Awaitable[Any]) -> Any:
    try:
        return await steps
    except GeneratorExit:  # the garbage collector's, which cannot wait
        raise
    except BaseException as error:
        if run.journal.must_withdraw:
            entry = run.entry("withdrawn", error=type(error).__name__)
            try:
                await run.in_store(run.journal.withdraw, entry)
            except StoreError as failure:
                logger.warning("%s could not withdraw its request. %s", run.plan.name, failure)
        raise


# A decision from a function


async def _ask_approver(run: ActionRun, action: Action) -> tuple[Decision, dict[str, Any]]:
    """The approval, and the arguments that it lets run. A refusal is raised."""
    run.label("approval.id", run.journal.id)
    with run.step("approval") as step:
        await run.in_store(run.journal.announce, run.requested(action))
        started = time.monotonic()
        decision = await _decision(run, step, action)
        named = edited_arguments(run, action.arguments, decision, action)
        run.label("decision", decision.kind)
        waited = time.monotonic() - started
        count_approval(run.trace.instruments, action.name, str(action.risk), decision.kind, waited)

        edits = {name: named[name] for name in decision.arguments or ()} or None
        entry = run.entry(decision.kind, decision.by, reason=decision.reason, arguments=edits)
        if decision.kind not in ("approved", "edited"):
            await run.in_store(run.journal.refuse, action, decision, entry, run.key)
            _rejections.remember(run, action, decision)
            raise _refusal_error(run, action.arguments, decision)
        await run.in_store(run.journal.add_to_audit, entry)
        return decision, named


async def _decision(run: ActionRun, step: Step, action: Action) -> Decision:
    approver = run.rules.approver
    assert isinstance(approver, Callback)
    forms = {n: {"shape": shape_of(run.annotations.of_argument(n))} for n in action.arguments}
    copy = dataclasses.replace(action, arguments=snapshot(action.arguments), _forms=forms)
    if run.executor.is_async and isinstance(approver.function, ConsoleApprover):
        decision = await approver.function._ask_without_blocking(copy)
    else:
        decision = await run.ask_in_thread(step, approver, copy)
    if not isinstance(decision, Decision):
        raise ConfigurationError(
            f"The approver {name_of(approver.function)} returned a {type(decision).__name__}. "
            f"It must return a Decision, such as Decision.approve()."
        )
    return dataclasses.replace(decision, arguments=snapshot(decision.arguments or {}) or None)


# A decision through the queue


async def _open_request(run: ActionRun, step: Step, action: Action) -> Approval | None:
    """None if another call has taken the key."""
    raise_if_too_deep(action.arguments)
    queue, stored = run.rules.queue, packed_action(action, run.annotations)
    assert queue is not None
    raise_if_too_large({**stored.arguments, "about=": action.about})
    requested = await run.sealed(run.requested(action, _rejections.revised_by(run)))
    approval = await run.in_store(run.journal.open, stored, queue.timeout, requested, run.key)
    if approval is not None and queue._notify is not None:
        await _notify(run, step, queue._notify, approval)
    return approval


async def _notify(run: ActionRun, step: Step, notify: Callback, approval: Approval) -> None:
    run.label("approval.id", approval.id)
    try:
        await run.ask_in_thread(step, notify, approval)
    except Exception as error:
        kind = type(error).__name__  # its text could hold a webhook's secret address
        logger.warning("notify failed with %s for request %s, which stands", kind, approval.id)
        with contextlib.suppress(StoreError):
            await run.in_store(run.journal.add_event, run.entry("notify_failed", error=kind))


async def _wait_for_decision(run: ActionRun, approval: Approval) -> Approval:
    """A call that does not wait gets its request back as it is."""
    from feedback_middleware.oversight._store.queries import watching

    run.label("approval.id", approval.id)
    queue = run.rules.queue
    while queue is not None and queue.wait:
        run.use_expiry_of(approval)
        if approval.status != "pending":
            break
        alarm = Alarm(run.executor.is_async)
        abandonment = run.guard.on_abandoned(alarm.ring) if run.guard else contextlib.nullcontext()
        with watching(queue.store._database, approval.id, alarm.ring), abandonment:
            await alarm.sleep(min(run.waits_until - time.time(), _LONGEST_SLEEP_SECONDS))
        run.raise_if_abandoned()
        try:
            approval = await run.retry_during_outage(run.journal.get)
        except StoreError:
            run.journal.keep()  # it has expired, or was decided and can be resumed
            raise
    return approval


async def _raise_unless_approved(
    run: ActionRun, approval: Approval, arguments: Mapping[str, Any]
) -> None:
    """Raise what the request's state calls for, unless it is approved."""
    run.label("approval.id", approval.id)
    run.label("risk", approval.action.risk)
    if run.trace.instruments is not None:
        await run.in_store(run.journal.report, run.trace.instruments, run.plan.name)
    decision, status = approval.decision, approval.status
    if status == "pending":
        if run.journal.must_withdraw:
            run.raise_if_abandoned()
        run.journal.keep()
        raise ApprovalPending(approval.id)
    run.label("decision", decision.kind if decision and status != "expired" else status)
    if status == "approved" and decision is not None:
        return
    await run.in_store(run.journal.acknowledge)
    if decision is not None and status in ("rejected", "abstained"):
        _rejections.remember(
            run, dataclasses.replace(approval.action, arguments=arguments), decision
        )
        raise _refusal_error(run, arguments, decision)
    raise _blocked_error(approval)


# Acting


async def _act(run: ActionRun, named: dict[str, Any], started: StartedAction) -> Any:
    try:
        with run.step("execute") as step:
            result = await run.execute(step)
    except Exception as error:  # after any other, nobody knows whether it took effect
        details = {"error": type(error).__name__, "message": _text_of(error)}
        with contextlib.suppress(StoreError):  # then it shows as "outcome unknown"
            await _record_end(run, "failed", details, details)
        raise
    concluding = _conclude(run, named, started, result)
    return await (run.shielded(concluding, _GRACE_SECONDS) if run.plan.members else concluding)


async def _conclude(
    run: ActionRun, named: dict[str, Any], started: StartedAction, result: object
) -> Any:
    try:
        repair, failed = await run.verify(result)
        if failed:
            raise failure_of(failed)
    except GeneratorExit:
        raise
    except BaseException as failure:
        error = await run.shielded(_roll_back(run, named, started, result, failure))
        if error is None or not isinstance(failure, Exception):
            raise
        raise error from error.__cause__
    value = result if repair is None else repair.value
    await _record_end(run, "succeeded", {"result": result}, {"result": value})
    return value


async def _roll_back(
    run: ActionRun,
    named: dict[str, Any],
    started: StartedAction,
    result: object,
    failure: BaseException,
) -> Exception | None:
    """What to raise in place of the failure, if anything."""
    problem, cause = "there is no rollback", failure
    if run.rules.rollback is not None:
        try:
            with run.step("rollback") as step:
                await run.ask(step, run.rules.rollback, result, "verify")
            started.mark_undone()
        except Exception as crash:
            problem, cause = f"its rollback failed with {type(crash).__name__}", crash

    name, said, ending = run.plan.name, _text_of(failure), {}
    error: Exception | None = None  # a verifier that crashed, or said to stop, is heard itself
    if not started.is_undone:
        ending["result"] = result
        message = f"{name} ran and failed verification, and {problem}: {said}"
        error = VerificationFailed(message, result=result)
    elif isinstance(failure, RetryableFailure):
        undone = f"{_call_in_words(run, named)} failed verification and was undone."
        ending["feedback"] = f"{undone} {as_text(failure.feedback)}"
        message = f"{name} failed verification and was rolled back: {said}"
        error = ActionRolledBack(message, feedback=ending["feedback"])
    if error is not None:
        error.__cause__ = cause
    kind = "rolled_back" if started.is_undone else "verification_failed"
    details = {"result": result, "error": type(cause).__name__, "message": said}
    await _record_end(run, kind, details, ending)
    return error


async def _record_end(
    run: ActionRun, kind: str, details: dict[str, Any], ending: dict[str, Any]
) -> None:
    try:
        await run.in_store(run.journal.end, run.entry(kind, **details), ending_of(run, ending))
    except StoreError as error:
        unrecorded = StoreError(
            f"{run.plan.name} has run ({kind}), but its end could not be recorded, so it shows as "
            f'"outcome unknown". Do not run it again. {error}'
        )
        unrecorded.result = details.get("result")
        raise unrecorded from error


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<{type(error).__name__} that cannot be shown>"


# Errors for an action that does not run


def _raise_in_replay(run: ActionRun) -> None:
    if is_replaying():
        raise ActionBlocked(
            f"{run.plan.name} did not run: a replay is running in this process, and a replay runs "
            f"no overseen action and asks no reviewer. Replay the function that proposes the "
            f"action, or put a stand-in in its place.",
            outcome="replay",
        )


def _raise_in_a_sample(run: ActionRun) -> None:
    if run.is_in_a_sample:
        raise ConfigurationError(
            f"{run.plan.name} did not run: under with_samples, every sample would run it. Sample "
            f"the function that proposes the action, and act on the winner."
        )


def _raise_in_another_process(run: ActionRun) -> None:
    if run.rules.key is None and not run.rules.idempotent and is_away_from_its_attempt():
        raise ConfigurationError(
            f"{run.plan.name} did not run: it was called for a with_feedback attempt in another "
            f"process, which cannot see it, so each retry would repeat it. Give it a key=, or run "
            f"it on a thread. Start a worker that should outlive the attempt outside the call."
        )


def _refusal_error(run: ActionRun, arguments: Mapping[str, Any], decision: Decision) -> Exception:
    who = decision.by or "the reviewer"
    if decision.kind == "rejected" and decision.reason:
        return ActionRejected(
            f"{run.plan.name} was rejected by {who}: {decision.reason}",
            feedback=f"A reviewer rejected {_call_in_words(run, arguments)}, so it did not run. "
            f"The reason: {decision.reason}",
            metadata={"reason": decision.reason, "by": decision.by},
        )
    message = f"{run.plan.name} did not run: {who} {decision.kind}."
    return ActionBlocked(message, outcome=decision.kind)


def _blocked_error(approval: Approval) -> ActionBlocked:
    advice = {
        "expired": "has expired. To ask again, make a new call, with a new key if it has one",
        "withdrawn": "was withdrawn by its caller",
        OUTCOME_UNKNOWN: "is used up, outcome unknown: the action is running, or its process died. "
        "Check by hand whether it took effect",
    }.get(approval.status, f"is used up: the action has run, with the outcome {approval.status}")
    message = f"{approval.action.name} did not run. Approval {approval.id} {advice}."
    return ActionBlocked(message, outcome=approval.status)


def _call_in_words(run: ActionRun, arguments: Mapping[str, Any]) -> str:
    """For feedback: the model does not see what its last answer was turned into."""
    told = for_a_model({k: v for k, v in arguments.items() if k not in run.rules.omitted})
    pairs = (f"{name}={shown(value)}" for name, value in told.items())
    return f"{run.plan.name}({shortened(', '.join(pairs), 1000)})" if arguments else run.plan.name
