"""Tell when retries have stopped helping, from the calls that a function has made.

There is a `Tally` for each `Cause` that calls have met of late. The rules:

- Retries have stopped helping once 50 calls in a row have retried in vain. For transient errors it
  is 20 of the last 26, as each retry then adds to the provider's trouble.
- One call in 13 keeps its retries all the same, and so finds out when they help again.
- A tally is dropped once half of the last 26 first attempts have passed, or after five minutes with
  no failure. So only what fails most calls is ever throttled.

A passing call of a function with no tally costs one test.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from feedback_middleware._support.runtime import fork_safe_lock

# Retries that rescue one call in five miss 50 in a row once in 70,000 rescues.
_REJECTIONS_IN_VAIN = 50
_ERRORS_IN_VAIN, _RECENT = 20, 26
# A prime, so that traffic which repeats itself does not give every probe the same kind of request.
_PROBE_EVERY = 13
_QUIET_SECONDS = 300.0
_MOST_TALLIES = 512

# Held for microseconds, so one serves every function.
_lock = fork_safe_lock()


class Cause(NamedTuple):
    """What made an attempt fail."""

    model: str | None
    #: None stands for transient errors.
    check: str | None
    #: What sets the call apart from the function's others, whose retries may fare otherwise.
    variant: Hashable


class Tally:
    """How the latest calls that met one cause have fared."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause
        self.failed_at = time.monotonic()
        self.rescues = 0
        self._is_of_errors = cause.check is None
        self._limit = _ERRORS_IN_VAIN if self._is_of_errors else _REJECTIONS_IN_VAIN
        self._misses: deque[bool] = deque(maxlen=_RECENT if self._is_of_errors else self._limit)
        self._first_passes: deque[bool] = deque(maxlen=_RECENT)
        self._turns = 0

    @property
    def is_throttling(self) -> bool:
        return self._misses.count(True) >= self._limit

    @property
    def mostly_passes(self) -> bool:
        return 2 * self._first_passes.count(True) >= _RECENT

    def take_turn(self) -> bool:
        """Whether this call is one of the few that keep their retries."""
        with _lock:
            self._turns += 1
            return self._turns % _PROBE_EVERY == 0

    def count_first_attempt(self, *, has_passed: bool) -> None:
        self._first_passes.append(has_passed)

    def count_rescue(self) -> None:
        with _lock:
            self.rescues += 1
            self._misses.append(False)

    def count_miss(self, rescues_before: int) -> None:
        """A call has retried in vain. It began to when `rescues` was `rescues_before`.

        Of calls that start together, the rescued end first. Those that are left make no row.
        """
        if self._is_of_errors or self.rescues == rescues_before:
            self._misses.append(True)


@dataclass
class Tallies:
    """Those of one decorated function, in this process."""

    _by_cause: dict[Cause, Tally] = field(default_factory=dict, repr=False)
    _process: int = field(default_factory=os.getpid)

    def __bool__(self) -> bool:
        return bool(self._by_cause)

    def checks(self) -> set[str | None]:
        with _lock:
            return {cause.check for cause in self._by_cause}

    def after_failure(self, cause: Cause) -> Tally:
        now = time.monotonic()
        with _lock:
            if self._process != os.getpid():
                self._by_cause, self._process = {}, os.getpid()
            tally = self._by_cause.pop(cause, None)
            if tally is None or now - tally.failed_at > _QUIET_SECONDS:
                tally = Tally(cause)
            tally.failed_at = now
            self._by_cause[cause] = tally
            if len(self._by_cause) > _MOST_TALLIES:
                del self._by_cause[next(iter(self._by_cause))]
        return tally

    def count_first_passes(self, causes: Iterable[Cause]) -> None:
        """A first attempt has met none of these."""
        with _lock:
            for cause in causes:
                if (tally := self._by_cause.get(cause)) is not None:
                    tally.count_first_attempt(has_passed=True)
                    if tally.mostly_passes:
                        del self._by_cause[cause]
