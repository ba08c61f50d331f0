"""How long to wait before another attempt, unless the caller's own `wait` says."""

from __future__ import annotations

import tenacity

from feedback_middleware._types.failures import errors_in
from feedback_middleware.adapters._api import server_delay
from feedback_middleware.exceptions import RetryableFailure

MAX_SERVER_DELAY = 60.0
_BACKOFF = tenacity.wait_random_exponential(multiplier=1, max=30)

#: Turned off by `testing.no_waits`.
waits_enabled = True


def default_wait(failure: BaseException | None, retry_state: tenacity.RetryCallState) -> float:
    """Feedback is sent at once. After a transient error, as the server asks, or else back off."""
    if failure is None or isinstance(failure, RetryableFailure):
        return 0.0
    delays = [delay for delay in map(server_delay, errors_in(failure)) if delay is not None]
    return min(max(delays), MAX_SERVER_DELAY) if delays else _BACKOFF(retry_state)


def pause_for(seconds: float) -> float:
    """How long a wait of so many seconds really takes."""
    return float(seconds) if waits_enabled else 0.0
