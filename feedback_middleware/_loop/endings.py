"""The ways in which a call ends, and what its caller then gets.

An `Ending` is the outcome, and the attempt that stands for the call. `finish` returns or raises
what follows from that, tells `on_finish`, and closes the span.
"""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Mapping
from typing import Any

from feedback_middleware._callables.callbacks import Callback
from feedback_middleware._callables.maybe_async import drive
from feedback_middleware._loop.content import capture_answer
from feedback_middleware._loop.delivery import Delivery
from feedback_middleware._loop.executor import OutOfTime
from feedback_middleware._loop.privacy import Redactor
from feedback_middleware._loop.run import ReturnMode, Run
from feedback_middleware._loop.state import CallState
from feedback_middleware._types.failures import errors_in, outcome_for
from feedback_middleware._types.records import Attempt, Outcome, RunResult
from feedback_middleware.exceptions import (
    BudgetExceeded,
    ExhaustedRetriesError,
    RetryableFailure,
    StoreError,
    TerminalFailure,
)
from feedback_middleware.telemetry._backends import logger
from feedback_middleware.telemetry._spans import Log

RAISED_BY_FULL = ("cancelled", "paused", "error")
_FINALISER_SECONDS = 0.2


@dataclasses.dataclass(slots=True)
class Ending:
    outcome: Outcome
    #: The attempt whose output stands for the call.
    attempt: Attempt | None
    failure: BaseException | None

    @property
    def has_answer(self) -> bool:
        return self.outcome in ("passed", "degraded")

    @staticmethod
    def after_error(run: Run, error: BaseException) -> Ending:
        """An exception has left the loop."""
        if isinstance(error, OutOfTime):
            return Ending.given_up(run, str(error))
        is_over_budget = all(isinstance(member, BudgetExceeded) for member in errors_in(error))
        if is_over_budget and (cap := run.ledger.spent_cap()):
            return Ending.given_up(run, cap)  # a call further in met a cap that we share
        last = run.state.last
        if last and last.failure is error and (refusal := run.room.refusal_in(last)):
            return Ending.given_up(run, None, refusal)
        return Ending(outcome_for(error), last, error)

    @staticmethod
    def cancelled(run: Run) -> Ending:
        """Nobody wants the answer any more."""
        import asyncio

        return Ending("cancelled", run.state.last, asyncio.CancelledError())

    @staticmethod
    def given_up(run: Run, spent_cap: str | None, reason: RetryableFailure | None = None) -> Ending:
        """No attempt may follow. The first ending that applies is the call's."""
        state, last, name = run.state, run.state.last, run.plan.name
        failure = reason or (last.failure if last else None)
        done = run.executor.guard.standing_actions
        if done and last is not None:
            # An action has run, so no earlier answer may be returned.
            if state.failed_only_soft_checks(last):
                return Ending("degraded", last, failure)
            stopped = TerminalFailure(
                f"{name} is not retried, because the action {done[0]} has already run in attempt "
                f"{last.attempt_number} and a retry would repeat it. If that is harmless, "
                f"declare the action idempotent=True. The attempt failed with: {failure}"
            )
            stopped.__cause__ = failure
            return Ending("terminal", last, stopped)
        if best := state.best_soft_failure():
            return Ending("degraded", best, best.failure)
        if spent_cap:
            exceeded = BudgetExceeded(f"{name} is over budget: {spent_cap}.")
            exceeded.__cause__ = failure
            return Ending("budget_exceeded", last, exceeded)
        is_rejected = isinstance(failure, RetryableFailure)
        return Ending("exhausted" if is_rejected else "error", last, failure)


async def finish(run: Run, ending: Ending) -> Any:
    """Return or raise the result, and close the span."""
    plan, state = run.plan, run.state
    outcome, error, result, value = ending.outcome, ending.failure, None, None
    last_stands = error is None or (ending.has_answer and ending.attempt is state.last)
    run.executor.end_last_attempt(has_failed=not (last_stands or outcome == "paused"))
    try:
        if run.returns == "output" and ending.has_answer:
            assert ending.attempt is not None
            try:
                value = await run.delivery.of(ending.attempt, ending.attempt.output)
            except Exception as undeliverable:  # known before `on_finish` is told the outcome
                ending = Ending("error", ending.attempt, undeliverable)
        if run.returns == "output" and ending.outcome == "passed" and not plan.on_finish:
            return value  # nobody will read a result
        run.executor.finish_attempts()
        redactor = Redactor(plan, run.executor, run.trace.root)
        if ending.failure is not None and outcome != "cancelled":
            await redactor.redact_errors([ending.failure, *(a.failure for a in state.history)])
        returns_value = run.returns == "output" and ending.has_answer
        if plan.on_finish or not returns_value:
            result = _result(run, ending, await redactor.rules())
            outcome, error = ending.outcome, _error_to_raise(ending, result, state.throttled)
            await _call_on_finish(run, result)
        if returns_value:
            return value
        assert result is not None
        if _is_returned_by_full(run.returns, ending):
            return result
        if outcome == "exhausted" and isinstance(plan.on_exhausted, Callback):
            assert ending.attempt is not None
            value = await _call_back(run, plan.on_exhausted, result)
            return await run.delivery.of(ending.attempt, value, is_fallback=True)
        is_lenient = outcome == "exhausted" and plan.on_exhausted == "return_last"
        if is_lenient and (last := _last_with_output(state, run.delivery)):
            return await run.delivery.of(last, last.output)
        if is_lenient and plan.may_return_none and not run.delivery.is_open:
            return None
        assert error is not None
        raise error
    except BaseException as raised:
        if raised is not error and outcome != "exhausted":
            outcome, error = outcome_for(raised), raised
        raise
    finally:
        if error is not None:
            log = Log(plan.telemetry, run.trace.root, run.executor.mask)
            log.failure(outcome, state.number, error)
        capture_answer(run.trace, ending.attempt, has_passed=ending.has_answer)
        run.trace.end(outcome, error, run.ledger)
        if run.ledger.batch_key and outcome != "cancelled" and not run.is_replay:
            run.ledger.note_reported()
        run.ledger.close()
        state.release()
        del ending, error, result  # or the error's traceback would hold this frame, and so itself


def finish_abandoned(run: Run, error: GeneratorExit) -> None:
    """End a call that nobody holds any more.

    A finaliser can run inside any lock, the metric SDK's too. So the ending gets a thread, and
    if that has to wait for this one, it is left to finish later.
    """
    ending = Ending("cancelled", run.state.last, error)
    run.executor.leave_event_loop()

    def end() -> None:
        with contextlib.suppress(GeneratorExit):
            drive(finish(run, ending))

    if sys.is_finalizing():
        return end()
    thread = threading.Thread(target=end, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the interpreter is exiting
        return end()
    return thread.join(_FINALISER_SECONDS)


def _is_returned_by_full(returns: ReturnMode, ending: Ending) -> bool:
    if returns != "always":
        return returns == "result" and ending.outcome not in RAISED_BY_FULL
    import asyncio

    # A batch's request may await a future that someone else has cancelled.
    return ending.outcome != "cancelled" or isinstance(ending.failure, asyncio.CancelledError)


def _last_with_output(state: CallState, delivery: Delivery) -> Attempt | None:
    """For "return_last". An answer that `extract` or the function itself rejected has none."""
    for last in reversed(state.history.attempts):
        verdicts = last.verdicts
        is_extracted = verdicts.get("extract") in ("pass", "fixed") or state.plan.extract is None
        is_rejected = isinstance(last.failure, RetryableFailure) and "invoke" not in verdicts
        if is_rejected and (is_extracted or delivery.has_words_of(last)):
            return last
    return None


async def _call_on_finish(run: Run, result: RunResult[Any]) -> None:
    """Each callback runs, whatever the others do. The first error is then the call's."""
    if run.is_replay:
        return
    errors: list[Exception] = []
    for callback in run.plan.on_finish:
        try:
            await _call_back(run, callback, result)
        except StoreError as error:  # the answer is paid for, and worth more than its record
            logger.error("The record of a call of %s is lost. %s", run.plan.name, error)
            run.trace.mark_lost_record()
        except Exception as error:
            # An error on its way out must come out unchanged.
            if errors or result.outcome in RAISED_BY_FULL:
                logger.exception("on_finish of %s failed", run.plan.name)
            else:
                errors.append(error)
    if errors:
        raise errors.pop()


async def _call_back(run: Run, callback: Callback, result: RunResult[Any]) -> Any:
    root = run.trace.root
    run.state.replies.expire()
    returned = run.executor.call(root, callback, ((result,), run.state.ended_call))
    return await run.executor.settle(root, callback.function, returned, may_decide=True)


def _error_to_raise(
    ending: Ending, result: RunResult[Any], throttled: str | None
) -> BaseException | None:
    failure = ending.failure
    if ending.outcome == "exhausted":
        assert isinstance(failure, RetryableFailure)
        error = ExhaustedRetriesError(
            attempts=len(result.history), last_failure=failure, result=result
        )
        if throttled:
            error.message = f"{throttled} {error.message}"
            error.args = (error.message,)
        error.__cause__ = failure
        return error
    if ending.outcome == "budget_exceeded":
        assert isinstance(failure, BudgetExceeded)
        failure.result = result
    return failure


def _result(run: Run, ending: Ending, rules: Mapping[str, str]) -> RunResult[Any]:
    state, attempt, root = run.state, ending.attempt, run.trace.root
    return RunResult(
        attempt and attempt.output,
        attempt and attempt.raw_output,
        state.last.request if state.last else state.request,
        state.history,
        ending.failure,
        ending.outcome == "exhausted",
        ending.outcome,
        run.ledger.usage,
        None if root.context is None else root.trace_id,
        run.plan.name,
        dict(run.labels),
        dict(state.input_verdicts),
        dict(rules),
        state.held_out,
    )
