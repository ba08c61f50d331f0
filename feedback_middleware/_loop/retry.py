"""What happens between two attempts, as tenacity's hooks.

After a failed attempt, tenacity asks `wait` for the pause and `stop` whether to give up. If not,
`before_sleep` tells the caller's own hook, takes back what the caller was shown, and revises the
request. The hooks await nothing unless a callback does, so they serve sync calls too.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any, TypeVar

import tenacity
from tenacity import RetryCallState

from feedback_middleware._loop import waiting
from feedback_middleware._loop.privacy import Redactor
from feedback_middleware._loop.revising import Reviser
from feedback_middleware._loop.run import Run
from feedback_middleware._loop.stops import Stop, stops_for
from feedback_middleware._loop.throttling import CallThrottle

T = TypeVar("T")


class Retries:
    """The hooks of one call."""

    _stopped_by: Stop | None = None
    _throttle: CallThrottle | None = None

    def __init__(self, run: Run) -> None:
        self._run = run
        self.reviser = Reviser(
            run.state, run.executor, run.trace, run.room, run.ledger, run.is_replay
        )
        if run.plan.throttle and run.plan.stats is not None and not run.is_replay:
            self._throttle = CallThrottle(run.state, run.ledger, run.plan.stats.tallies, run.labels)

    async def until_done(self, try_once: Callable[[], Awaitable[T | None]]) -> T | None:
        """The first result that is not None, or None if a stop came first."""
        retrying = _Retrying(
            retry=_is_undecided,
            before=None,
            after=None,
            wait=self._wait,
            stop=self._stop,
            before_sleep=self._before_sleep,
            sleep=self._sleep,
            retry_error_callback=_nothing,
        )
        attempts: Any = retrying(try_once)
        frame = attempts.cr_frame
        try:
            result: T | None = await attempts
            return result
        finally:
            # Each would hold the call in a reference cycle. On Python 3.12 and 3.13, a failure's
            # traceback leads up to these frames, and their locals lead back to the failure.
            retrying.iter_state.reset()
            frame.clear()
            frame = result = None
            if self._throttle is not None:
                self._throttle.count_end()

    def spent_cap(self) -> str | None:
        """The cap that forbids another attempt, if one does."""
        return (self._stopped_by and self._stopped_by.spent_cap) or self._run.ledger.spent_cap()

    def _describe_failure(self, retry_state: Any) -> None:
        """Make the state read as it would under `@retry` on the caller's function."""
        state, ledger = self._run.state, self._run.ledger
        given, failure = state.invocation, state.history[-1].failure
        retry_state.set_exception((type(failure), failure, None))
        retry_state.fn, retry_state.args = given.function, given.args
        retry_state.kwargs, retry_state.history = given.kwargs, state.history
        retry_state.start_time = self._run.started + ledger.postponed

    async def _wait(self, retry_state: RetryCallState) -> float:
        plan, executor = self._run.plan, self._run.executor
        if (plan.wait, plan.stop, plan.before_sleep) != (None, None, None):  # the caller's hooks
            self._describe_failure(retry_state)
        if retry_state.attempt_number >= plan.max_attempts:
            return 0.0
        if plan.wait is None:
            return waiting.default_wait(self._run.state.history[-1].failure, retry_state)
        return float(await executor.run(self._run.trace.root, plan.wait, retry_state))

    async def _stop(self, retry_state: RetryCallState) -> bool:
        if self._throttle is not None:
            self._throttle.count_failure()
        for stop in stops_for(self._run, self._throttle):
            if await stop(retry_state):
                self._stopped_by = stop
                return True
        return False

    async def _before_sleep(self, retry_state: Any) -> None:
        plan, state, executor = self._run.plan, self._run.state, self._run.executor
        if plan.before_sleep is not None:
            root, failure = self._run.trace.root, retry_state.outcome.exception()
            shown = await Redactor(plan, executor, root).stand_in_for(failure)
            retry_state.set_exception((type(shown), shown, None))
            await executor.run(root, plan.before_sleep, (retry_state,), state.call)
        await self._run.delivery.restart()
        state.follow(await self.reviser.revise(state.history))

    async def _sleep(self, seconds: float) -> None:
        if pause := waiting.pause_for(seconds):
            await self._run.executor.sleep(pause)


async def _is_undecided(retry_state: RetryCallState) -> bool:
    assert retry_state.outcome is not None
    return retry_state.outcome.result() is None


async def _nothing(retry_state: RetryCallState) -> None:
    return None


class _Retrying(tenacity.AsyncRetrying):
    """For one call. Tenacity keeps its state for each thread, but a call may change threads."""

    # Plain attributes, in place of its properties.
    statistics: Any = None
    iter_state: Any = None

    def __init__(self, **hooks: Any) -> None:
        super().__init__(**hooks)
        self.statistics, self.iter_state = {}, tenacity.IterState()

    def _add_action_func(self, fn: Callable[..., Any]) -> None:
        """Tenacity's own inspects each step to learn whether it is async, at a fifth of a retry's
        cost. Here the step's result tells. Were tenacity to rename this, only speed would be lost.
        """
        self.iter_state.actions.append(functools.partial(_run_step, fn))


async def _run_step(step: Callable[[RetryCallState], Any], retry_state: RetryCallState) -> Any:
    result = step(retry_state)
    return await result if type(result) is CoroutineType else result
