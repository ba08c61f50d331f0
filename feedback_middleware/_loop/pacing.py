"""Ask tenacity whether to go on, and how long to wait first."""

from __future__ import annotations

import tenacity

from feedback_middleware._base.records import AttemptHistory
from feedback_middleware._loop.run import Run, Trial

MAX_SERVER_DELAY = 60.0
_BACKOFF = tenacity.wait_random_exponential(multiplier=1, max=30)

#: Turned off by `testing.no_waits`.
waits_enabled = True


class LoopState(tenacity.RetryCallState):
    """tenacity's view of one call. It is never shared between calls."""

    def __init__(self, run: Run) -> None:
        plan = run.plan
        stop: tenacity.stop.stop_base = tenacity.stop_after_attempt(plan.max_attempts)
        if plan.stop is not None:
            stop = tenacity.stop_any(stop, plan.stop)
        controller = tenacity.Retrying(stop=stop, wait=plan.wait or self._default_wait)
        super().__init__(controller, run.function, run.args, run.kwargs)
        self.start_time = run.trace.started
        self._run = run

    @property
    def history(self) -> AttemptHistory:
        return self._run.history(with_latest=True)

    def pause_after(self, trial: Trial) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        assert trial.failure is not None
        self.attempt_number = trial.number
        self.set_exception((type(trial.failure), trial.failure, None))
        self.upcoming_sleep = pause = self.retry_object.wait(self)
        if self.retry_object.stop(self):
            return None
        self.idle_for += pause
        return pause if waits_enabled else 0.0

    @staticmethod
    def _default_wait(state: tenacity.RetryCallState) -> float:
        assert isinstance(state, LoopState)
        trial = state._run.trials[-1]
        if trial.source or trial.failure is None:
            return 0.0
        delay = state._run.plan.providers.server_delay(trial.failure)
        return _BACKOFF(state) if delay is None else min(delay, MAX_SERVER_DELAY)
