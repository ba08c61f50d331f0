"""From a call's first failure, a tenacity controller of its own decides when to try again."""

from __future__ import annotations

import random
from typing import Any

import tenacity

from feedback_middleware._callables.callbacks import APPLY_FEEDBACK, Callback, name_of
from feedback_middleware._loop.state import Run
from feedback_middleware._strategies.auto import Revision, Strategy, reminded
from feedback_middleware._strategies.rejections import must_append
from feedback_middleware._support.objects import copied
from feedback_middleware._types.failures import errors_in, verdict_for
from feedback_middleware._types.records import AttemptHistory, StrategyName
from feedback_middleware.adapters._api import as_text, server_delay
from feedback_middleware.exceptions import (
    ConfigurationError,
    MissingApplyFeedbackError,
    RetryableFailure,
)
from feedback_middleware.telemetry._spans import Step

MAX_SERVER_DELAY = 60.0
_BACKOFF = tenacity.wait_random_exponential(multiplier=1, max=30)

#: Turned off by `testing.no_waits`.
waits_enabled = True

# Its own generator, so that the draw neither follows nor moves the application's seed.
_chance = random.SystemRandom()


class RetryController:
    def __init__(self, run: Run) -> None:
        plan = run.plan
        self._run = run
        # The async controller awaits nothing unless a strategy does, so it serves sync calls too.
        self._is_async = plan.stop is not None or plan.wait is not None
        kind: Any = tenacity.AsyncRetrying if self._is_async else tenacity.Retrying
        self._controller = kind(
            retry=_is_worth_retrying,
            wait=_wait if self._is_async else _default_wait,
            stop=_stop if self._is_async else _is_out_of_attempts,
            retry_error_callback=_give_up,
        )
        self._state = RetryState(self._controller, run)

    async def pause_after_failure(self) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        run, state, failure = self._run, self._state, self._run.state.failure
        assert failure is not None
        if not self._controller.statistics:  # they are per thread, and a stream may change threads
            self._controller.begin()
        state.start_time = run.started + run.ledger.postponed
        state.set_exception((type(failure), failure, None))
        decision = self._controller.iter(state)
        pause = await decision if self._is_async else decision
        state.prepare_for_next_attempt()
        return None if pause is None else float(pause) if waits_enabled else 0.0


class RetryState(tenacity.RetryCallState):
    """What `stop` and `wait` are given: tenacity's state, and the call's `history`."""

    def __init__(self, controller: tenacity.BaseRetrying, run: Run) -> None:
        given = run.state.invocation
        super().__init__(controller, given.function, given.args, given.kwargs)
        self._run = run

    @property
    def history(self) -> AttemptHistory:
        return self._run.state.history()


def _is_worth_retrying(state: tenacity.RetryCallState) -> bool:
    return True  # any other failure has ended the call before the controller hears of it


def _default_wait(state: RetryState) -> float:
    """Feedback is sent at once. After a transient error, as the server asks, or else back off."""
    failure = state._run.state.failure
    if failure is None or isinstance(failure, RetryableFailure):
        return 0.0
    delays = [delay for delay in map(server_delay, errors_in(failure)) if delay is not None]
    return min(max(delays), MAX_SERVER_DELAY) if delays else _BACKOFF(state)


def _is_out_of_attempts(state: RetryState) -> bool:
    return state.attempt_number >= state._run.plan.max_attempts


async def _wait(state: RetryState) -> Any:
    run = state._run
    return await run.executor.run(run.trace.root, run.plan.wait or _default_wait, state)


async def _stop(state: RetryState) -> bool:
    run = state._run
    if _is_out_of_attempts(state):
        return True
    return bool(run.plan.stop and await run.executor.run(run.trace.root, run.plan.stop, state))


def _give_up(state: tenacity.RetryCallState) -> None:
    """In place of tenacity's RetryError: the loop has endings of its own."""


def remind(run: Run) -> None:
    """Under `remind=`, add rules to the first request."""
    plan, state = run.plan, run.state
    if not plan.remind:
        return
    assert plan.stats is not None
    in_shadow = {check.name for check in plan.members if check.severity == "shadow"}
    rules = {name: rule for name, rule in plan.rules.items() if name not in in_shadow}
    state.send_next(reminded(state.request, rules, plan.stats, state.call()), None)


def learn(run: Run) -> None:
    """Count a first answer for `remind=`, and a retry for `auto`."""
    state, stats = run.state, run.plan.stats
    is_counted = run.plan.remind or state.strategy in ("append", "restate")
    if stats and is_counted and isinstance(state.failure, (RetryableFailure, type(None))):
        run.executor.call(run.trace.root, stats.learn, (state.history(), state.call()))


async def revise(run: Run) -> None:
    """Set the next request, with feedback on the last attempt's rejection."""
    state, failure = run.state, run.state.failure
    assert isinstance(failure, RetryableFailure)
    step = run.trace.start_feedback(state.number, state.rejected_by)
    try:
        if run.plan.holdout and _is_held_out(run, step, failure):
            state.send_next(state.request, "blind")
        else:
            run.trace.capture(step, "feedback", failure.feedback, as_text)
            state.send_next(*await _with_feedback(run, step, failure))
    except BaseException as error:
        step.end(error=error if verdict_for(error) else None)
        raise
    step.end({"feedback.strategy": state.strategy})


def _is_held_out(run: Run, step: Step, failure: RetryableFailure) -> bool:
    """A call is drawn once, at its first rejection. One that needs its feedback is left out."""
    state = run.state
    if run.executor.call(
        step, must_append, (failure, state.request, state.history(), state.call())
    ):
        state.set_held_out(None)
    elif state.rejections == 1:
        state.set_held_out(_chance.random() < run.plan.holdout)
    return bool(state.held_out)


async def _with_feedback(
    run: Run, step: Step, failure: RetryableFailure
) -> tuple[Any, StrategyName]:
    state, own = run.state, failure.apply_feedback
    callback = Callback(own, APPLY_FEEDBACK) if own else run.plan.apply_feedback
    if callback is None:
        raise MissingApplyFeedbackError(
            f"{state.rejected_by} asked {run.plan.name} for a retry, but there is no "
            f"apply_feedback. Pass apply_feedback=adapters.auto, or your own function."
        ) from failure
    offered = (failure.feedback, copied(state.request), failure, state.history())
    if isinstance(callback.function, Strategy):
        arguments = (*offered, state.call(), run.plan.stats, run.plan.rules)
        revision: Revision = run.executor.call(step, callback.function.revise, arguments)
        return revision
    request = await run.executor.run(step, callback, offered, state.call)
    if request is None:
        raise ConfigurationError(
            f"apply_feedback {name_of(callback.function)} returned None. It must return the "
            f"next request, even if it edited its copy in place."
        )
    return request, "custom"
