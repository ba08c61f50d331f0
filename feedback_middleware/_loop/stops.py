"""The reasons for which no further attempt is made. Together they are tenacity's `stop`.

To add one, write a `Stop` and list it in `stops_for`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from tenacity import RetryCallState

from feedback_middleware._context.budget import Ledger
from feedback_middleware._loop import waiting
from feedback_middleware._loop.executor import Executor
from feedback_middleware._loop.run import Run
from feedback_middleware._loop.state import CallState
from feedback_middleware._loop.throttling import CallThrottle
from feedback_middleware._strategies.room import Room
from feedback_middleware._types.records import AttemptHistory
from feedback_middleware.telemetry._spans import CallTrace, Step


def stops_for(run: Run, throttle: CallThrottle | None) -> Iterator[Stop]:
    """They are asked in this order after each failed attempt, until one says to stop."""
    yield OutOfAttempts(run.plan.max_attempts)
    yield OutOfRoom(run.room, run.state.history)
    if run.plan.stop is not None:
        yield CallersStop(run.plan.stop, run.executor, run.trace.root)
    yield OutOfBudget(run.ledger)
    if throttle is not None and not run.executor.guard.standing_actions:
        yield Throttled(throttle, run.state, run.trace)
    yield ActionHasRun(run.executor)  # last, as it begins the retry if it does not stop it


class Stop:
    #: If it stopped the call for a cap, that cap in words.
    spent_cap: str | None = None

    async def __call__(self, retry_state: RetryCallState) -> bool:
        raise NotImplementedError


@dataclass
class OutOfAttempts(Stop):
    max_attempts: int

    async def __call__(self, retry_state: RetryCallState) -> bool:
        return retry_state.attempt_number >= self.max_attempts


@dataclass
class OutOfRoom(Stop):
    """A raised token limit has used up what the remaining attempts could have written."""

    room: Room
    history: AttemptHistory

    async def __call__(self, retry_state: RetryCallState) -> bool:
        return self.room.is_spent(self.history)


@dataclass
class CallersStop(Stop):
    stop: Callable[[RetryCallState], bool | Awaitable[bool]]
    executor: Executor
    step: Step

    async def __call__(self, retry_state: RetryCallState) -> bool:
        return bool(await self.executor.run(self.step, self.stop, retry_state))


@dataclass
class OutOfBudget(Stop):
    """A cap is reached, or would be by the end of the pause."""

    ledger: Ledger

    async def __call__(self, retry_state: RetryCallState) -> bool:
        self.spent_cap = self.ledger.spent_cap(waiting.pause_for(retry_state.upcoming_sleep))
        return self.spent_cap is not None


@dataclass
class Throttled(Stop):
    """In the function's other calls, retries after this kind of failure have stopped helping."""

    throttle: CallThrottle
    state: CallState
    trace: CallTrace

    async def __call__(self, retry_state: RetryCallState) -> bool:
        if (cause := self.throttle.hopeless_cause()) is None:
            return False
        failure = "a transient error" if cause.check is None else f"a rejection by {cause.check}"
        self.state.mark_throttled(
            f"{self.state.plan.name} was throttled: its retries after {failure} have stopped "
            f"helping. They resume once they help again. To retry regardless, pass throttle=False."
        )
        self.trace.mark_throttled(cause.check)
        return True


@dataclass
class ActionHasRun(Stop):
    """Another attempt could repeat an action."""

    executor: Executor

    async def __call__(self, retry_state: RetryCallState) -> bool:
        return not self.executor.start_retry()
