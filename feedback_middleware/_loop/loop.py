"""The loop, written once, and the ways in which a call ends.

`execute` is one coroutine. `call_sync` steps it with no event loop, `call_async` awaits it, and a
stream steps it from chunk to chunk. It makes attempts until one passes or none may follow, which
gives an `Ending`. `_deliver` then returns or raises the result.

The rules that it keeps:

- The model is called at most `max_attempts` times, and not once a cap is reached.
- An answer that failed a hard check is returned only under "return_last".
- No attempt follows one in which an action ran and was not undone.
- An exception that no option names comes out unchanged.
- Every call ends once, with one outcome for its span, its metrics and `on_finish`.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from feedback_middleware._callables.arguments import Invocation
from feedback_middleware._callables.callbacks import Callback
from feedback_middleware._callables.maybe_async import GO_ASYNC, Steps, astep, drive, step
from feedback_middleware._context.budget import tick
from feedback_middleware._loop.attempt import attempt, make_replayable
from feedback_middleware._loop.executor import Mode, OutOfTime
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.privacy import redact_errors, redacted_rules, screen_input
from feedback_middleware._loop.retry import RetryController, learn, remind, revise
from feedback_middleware._loop.state import STREAM_OPENED, ReturnMode, Run
from feedback_middleware._loop.stream_out import AsyncStream, Stream, remaining_chunks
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

_RAISED_BY_FULL = ("cancelled", "paused", "error")
_FINALISER_SECONDS = 0.2


async def execute(run: Run) -> Any:
    """The whole call. The result is what its caller gets."""
    try:
        ending = await _attempt_until_done(run)
    except GeneratorExit as error:
        _end_abandoned(run, error)
        raise
    except BaseException as error:
        ending = _ending_for(run, error)
    try:
        return await _deliver(run, ending)
    finally:
        del ending  # or its failure's traceback would hold this frame, and so itself


async def _attempt_until_done(run: Run) -> Ending:
    plan, state, ledger, controller = run.plan, run.state, run.ledger, RetryController(run)
    make_replayable(state)
    if plan.input_checks and not ledger.spent_cap():
        await screen_input(run)
    if plan.remind:
        remind(run)
    while not (cap := ledger.spent_cap()):
        await attempt(run)
        learn(run)
        if state.failure is None:
            return Ending("passed", state.last, None)
        pause = await controller.pause_after_failure()
        if pause is None or not run.executor.start_retry():
            return _give_up(run, ledger.spent_cap())
        if cap := ledger.spent_cap(after_seconds=pause):
            break
        await run.buffer.restart()
        if isinstance(state.failure, RetryableFailure):
            await revise(run)
        if pause:
            await run.executor.sleep(pause)
    return _give_up(run, cap)


# The drivers


def call_sync(
    plan: Plan, invocation: Invocation, returns: ReturnMode, mode: Mode = Mode.SYNC
) -> Any:
    """The call's value. If the function turns out to be async, an awaitable of it."""
    run = Run(plan, invocation, mode, returns, tick())
    steps = execute(run)
    signal = step(steps)
    if signal is not GO_ASYNC:
        return _stream_of(run, steps) if signal is STREAM_OPENED else signal.value
    if mode is Mode.ASYNC_GENERATOR:
        run.buffer.mark_open()
        return _stream_of(run, steps)
    return _continue_async(run, steps)


async def call_async(
    plan: Plan, invocation: Invocation, returns: ReturnMode, called_at: int | None = None
) -> Any:
    run = Run(plan, invocation, Mode.ASYNC, returns, tick() if called_at is None else called_at)
    signal = await astep(steps := execute(run))
    return _stream_of(run, steps) if signal is STREAM_OPENED else signal.value


async def _continue_async(run: Run, steps: Steps) -> Any:
    signal = await astep(steps)
    return _stream_of(run, steps) if signal is STREAM_OPENED else signal.value


def _stream_of(run: Run, steps: Steps) -> Any:
    return run.buffer.wrapped(AsyncStream(steps) if run.executor.is_async else Stream(steps))


# How a call ends


@dataclass(slots=True)
class Ending:
    outcome: Outcome
    #: The attempt whose output stands for the call.
    attempt: Attempt | None
    failure: BaseException | None

    @property
    def has_answer(self) -> bool:
        return self.outcome in ("passed", "degraded")


def _ending_for(run: Run, error: BaseException) -> Ending:
    """An exception has left the loop."""
    if isinstance(error, OutOfTime):
        return _give_up(run, str(error))
    is_over_budget = all(isinstance(member, BudgetExceeded) for member in errors_in(error))
    if is_over_budget and (cap := run.ledger.spent_cap()):
        return _give_up(run, cap)  # a call further in met a cap that we share
    room, last = run.state.room, run.state.last
    if room and last and last.failure is error and (refusal := room.refusal_in(last)):
        return _give_up(run, None, refusal)
    return Ending(outcome_for(error), last, error)


def _give_up(run: Run, spent_cap: str | None, reason: RetryableFailure | None = None) -> Ending:
    """No attempt may follow. The first ending that applies is the call's."""
    state, last = run.state, run.state.last
    failure = reason or (last.failure if last else None)
    done = run.executor.guard.standing_actions
    if done and last is not None:
        # Only the answer that went with the action can stand for this call.
        if state.failed_only_soft_checks(last):
            return Ending("degraded", last, failure)
        stopped = TerminalFailure(
            f"{run.plan.name} is not retried, because the action {done[0]} has already run in "
            f"attempt {last.attempt_number} and a retry would repeat it. If that is harmless, "
            f"declare the action idempotent=True. The attempt failed with: {failure}"
        )
        stopped.__cause__ = failure
        return Ending("terminal", last, stopped)
    if best := state.best_soft_failure():
        return Ending("degraded", best, best.failure)
    if spent_cap:
        exceeded = BudgetExceeded(f"{run.plan.name} is over budget: {spent_cap}.")
        exceeded.__cause__ = failure
        return Ending("budget_exceeded", last, exceeded)
    return Ending("exhausted" if isinstance(failure, RetryableFailure) else "error", last, failure)


# Delivery


async def _deliver(run: Run, ending: Ending) -> Any:
    """Return or raise the result, and close the span."""
    outcome, error, result, value = ending.outcome, ending.failure, None, None
    last_stands = error is None or (ending.has_answer and ending.attempt is run.state.last)
    run.executor.guard.end(has_failed=not (last_stands or outcome == "paused"))
    try:
        if run.returns == "output" and ending.has_answer:
            assert ending.attempt is not None
            try:
                value = await _value_or_chunks(run, ending.attempt, ending.attempt.output, False)
            except Exception as undeliverable:  # known before `on_finish` is told the outcome
                ending = Ending("error", ending.attempt, undeliverable)
        if run.returns == "output" and ending.outcome == "passed" and not run.plan.on_finish:
            return value  # nobody will read a result
        run.executor.finish_attempts()
        if ending.failure is not None and outcome != "cancelled":
            earlier = (attempt.failure for attempt in run.state.history())
            await redact_errors([ending.failure, *earlier], run.plan, run.executor, run.trace.root)
        returns_value = run.returns == "output" and ending.has_answer
        if run.plan.on_finish or not returns_value:
            rules = await redacted_rules(run) if run.plan.has_private_checks else run.plan.rules
            result = _result(run, ending, rules)
            outcome, error = ending.outcome, _error_to_raise(ending, result)
            await _call_on_finish(run, ending, result)
        if returns_value:
            return value
        assert result is not None
        if run.returns != "output" and _is_returned_by_full(run, ending):
            return result
        if outcome == "exhausted" and isinstance(fallback := run.plan.on_exhausted, Callback):
            assert ending.attempt is not None
            value = await _call_back(run, fallback, result)
            return await _value_or_chunks(run, ending.attempt, value, True)
        is_lenient = outcome == "exhausted" and run.plan.on_exhausted == "return_last"
        if is_lenient and (last := _last_with_output(run)):
            return await _value_or_chunks(run, last, last.output, False)
        assert error is not None
        raise error
    except BaseException as raised:
        if raised is not error and outcome != "exhausted":
            outcome, error = outcome_for(raised), raised
        raise
    finally:
        _close(run, outcome, error)
        del ending, error, result  # or the error's traceback would hold this frame, and so itself


def _close(run: Run, outcome: Outcome, error: BaseException | None) -> None:
    if error is not None:
        log = Log(run.plan.telemetry, run.trace.root, run.executor.mask)
        log.failure(outcome, run.state.number, error)
    run.trace.end(outcome, error, run.ledger)
    run.ledger.close()
    run.state.release()


def _end_abandoned(run: Run, error: GeneratorExit) -> None:
    """End a call that nobody holds any more.

    A finaliser can run inside any lock, the metric SDK's too. So the ending gets a thread, and
    if that has to wait for this one, it is left to finish later.
    """
    ending = Ending("cancelled", run.state.last, error)
    run.executor.leave_event_loop()

    def end() -> None:
        with contextlib.suppress(GeneratorExit):
            drive(_deliver(run, ending))

    _run_in_thread(end)


def _run_in_thread(work: Callable[[], None]) -> None:
    if sys.is_finalizing():
        return work()
    thread = threading.Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the interpreter is exiting
        return work()
    return thread.join(_FINALISER_SECONDS)


def _is_returned_by_full(run: Run, ending: Ending) -> bool:
    if run.returns == "result" or ending.outcome != "cancelled":
        return run.returns == "always" or ending.outcome not in _RAISED_BY_FULL
    import asyncio

    # A batch's request may await a future that someone else has cancelled.
    return isinstance(ending.failure, asyncio.CancelledError)


def _last_with_output(run: Run) -> Attempt | None:
    """For "return_last". An answer that `extract` or the function itself rejected has none."""
    for last in reversed(run.state.history().attempts):
        has_stream = run.buffer.chunks_of(last.attempt_number) is not None
        verdicts = last.verdicts
        is_extracted = verdicts.get("extract") in ("pass", "fixed") or run.plan.extract is None
        is_rejected = isinstance(last.failure, RetryableFailure)
        if is_rejected and "invoke" not in verdicts and (is_extracted or has_stream):
            return last
    return None


async def _value_or_chunks(run: Run, attempt: Attempt, value: Any, is_fallback: bool) -> Any:
    """The value or, if the function streams, the chunks that the consumer does not have yet."""
    if run.buffer.is_open or run.buffer.chunks_of(attempt.attempt_number) is not None:
        chunks = iter(await remaining_chunks(run, attempt, value, is_fallback))
        return chunks if run.buffer.is_open else run.buffer.wrapped(chunks)
    if run.ledger.charges:
        run.ledger.mark_counted(value)  # a repaired or restored copy still shows the usage
    return value


async def _call_on_finish(run: Run, ending: Ending, result: RunResult[Any]) -> None:
    """Each callback runs, whatever the others do. The first error is then the call's."""
    errors: list[Exception] = []
    for callback in () if run.is_replay else run.plan.on_finish:
        try:
            await _call_back(run, callback, result)
        except StoreError as error:  # the answer is paid for, and worth more than its record
            logger.error("The record of a call of %s is lost. %s", run.plan.name, error)
            run.trace.mark_lost_record()
        except Exception as error:
            # An error on its way out must come out unchanged.
            if errors or ending.outcome in _RAISED_BY_FULL:
                logger.exception("on_finish of %s failed", run.plan.name)
            else:
                errors.append(error)
    if errors:
        raise errors.pop()


async def _call_back(run: Run, callback: Callback, result: RunResult[Any]) -> Any:
    root = run.trace.root
    returned = run.executor.call(root, callback, ((result,), run.state.ended_call))
    return await run.executor.settle(root, callback.function, returned, may_decide=True)


def _error_to_raise(ending: Ending, result: RunResult[Any]) -> BaseException | None:
    failure = ending.failure
    if ending.outcome == "exhausted":
        assert isinstance(failure, RetryableFailure)
        error = ExhaustedRetriesError(
            attempts=len(result.history), last_failure=failure, result=result
        )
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
        state.history(),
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
