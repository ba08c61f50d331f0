"""Learn which feedback strategy fixes each failing check, and which rules need a reminder.

`StrategyStats` counts, by model and check, how often each strategy's retry passed. Older counts
fade. `best_strategy` keeps appending while that mostly works, and otherwise takes the best rate,
with a bonus for a strategy that has seldom been tried. A patch comes before either, on the same
terms. No text from any call is kept.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from feedback_middleware._strategies.rejections import (
    needs_rejected_answer,
    rejected_among,
    rejecting_checks,
)
from feedback_middleware._support.runtime import ForkSafeLock
from feedback_middleware._types.records import Attempt

K = TypeVar("K")
V = TypeVar("V")

_MOST_COUNTS = 512
_MOST_REMINDERS = 3
#: A check earns a reminder by rejecting more than so many first answers, and this share of them.
_SOME, _OFTEN = 4, 0.2
#: In place of a check's name, for the counts of a whole model.
_ANY_CHECK = None
_PASSES = ("pass", "fixed")

# Held for microseconds, so one serves every function.
_lock = ForkSafeLock()

BuiltInStrategy = Literal["append", "keep_last", "restate"]
COUNTED = ("append", "restate", "patch")

#: What is left of the counts after each new one. Evidence halves in 46 retries.
_FADE = 0.985
#: A strategy works at this rate, give or take so many failures: it is left after five in a row.
_MOSTLY, _BAD_LUCK = 0.75, 3
#: The bonus for a strategy that has seldom been tried.
_EXPLORATION = 0.3
#: With fewer retries than this, a check goes by the counts of all checks on its model.
_FEW = 10


class StrategyStats:
    """The counts of one decorated function or `Runner`."""

    def __init__(self, *, learns_in_replay: bool = False) -> None:
        #: True only of a replay's own counts, so that those of production stay as they are.
        self.learns_in_replay = learns_in_replay
        #: By the hash of the model's name, and the check.
        self._fix_counts: dict[tuple[int, str | None], FixCounts] = {}
        #: By check: the first answers that it rejected, of those given with no reminder of it.
        self._first_rejections: dict[str, Count] = {}
        self._is_reminded: dict[str, bool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StrategyStats, ()

    def learn(self, attempts: Sequence[Attempt]) -> None:
        """Count the last attempt, which passed or was rejected."""
        *earlier, latest = attempts
        rejected = [attempt for attempt in rejected_among(earlier) if attempt.strategy != "patch"]
        if not rejected:
            self._count_first_answer(latest)
        elif not any(
            needs_rejected_answer(attempt.failure) for attempt in rejected
        ):  # else there was no choice
            self._count_retry(rejected[-1], latest)

    def strategy_after(self, rejected: Attempt) -> BuiltInStrategy:
        """Restate if that is the best strategy for any of the checks that rejected this attempt."""
        model = hash(rejected.model)
        checks = [_ANY_CHECK, *rejecting_checks(rejected)]
        with _lock:
            of_model, *of_checks = (
                self._fix_counts.get((model, check), FixCounts()) for check in checks
            )
        strategies = {best_strategy(of_check, of_model) for of_check in of_checks}
        return "restate" if "restate" in strategies else "append"

    def is_patch_worthwhile(self, rejected: Attempt) -> bool:
        """It is while it mostly works, and otherwise if it promises as much as a whole answer."""
        model = hash(rejected.model)
        with _lock:
            counts = [self._fix_counts.get((model, check)) for check in rejecting_checks(rejected)]
        return all(
            _mostly_works(each.patch)
            or _optimistic_rate(each.patch) >= max(map(_optimistic_rate, each.of_whole_answers))
            for each in counts
            if each is not None
        )

    def choose_reminders(self, checks: Collection[str]) -> list[str]:
        """The few that most often reject first answers. Their counts stand still from now on."""
        with _lock:
            counts = {check: self._first_rejections.get(check, Count()) for check in checks}
            often = [check for check, n in counts.items() if n.hits > _SOME and n.rate >= _OFTEN]
            chosen = sorted(often, key=lambda check: -counts[check].rate)[:_MOST_REMINDERS]
            for check in checks:
                _keep(self._is_reminded, check, check in chosen)
        return [check for check in checks if check in chosen]

    def _count_first_answer(self, attempt: Attempt) -> None:
        with _lock:
            for check, verdict in attempt.verdicts.items():
                # A reminder that works would otherwise wear away the reason for giving it.
                if not self._is_reminded.get(check):
                    count = self._first_rejections.get(check, Count())
                    _keep(self._first_rejections, check, count.faded().plus(verdict == "retry"))

    def _count_retry(self, rejected: Attempt, retry: Attempt) -> None:
        if (strategy := retry.strategy) not in COUNTED:
            return
        checks = rejecting_checks(rejected)
        fixed: dict[str | None, bool] = {c: _is_fixed(c, rejected, retry) for c in checks}
        if strategy == "patch":  # what the whole value fails was not fixed, whoever rejects it
            fixed = {c: is_fixed and retry.failure is None for c, is_fixed in fixed.items()}
        fixed[_ANY_CHECK] = all(fixed.values())
        model = hash(rejected.model)
        with _lock:
            for check, is_fixed in fixed.items():
                counts = self._fix_counts.get((model, check), FixCounts())
                _keep(self._fix_counts, (model, check), counts.after(strategy, is_fixed))


def _is_fixed(check: str, rejected: Attempt, retry: Attempt) -> bool:
    """It passes now, and no check that passed before has broken for it."""
    if retry.failure is None:
        return True
    verdicts = {"invoke": "pass", **retry.verdicts}  # the function has a verdict only if it rejects
    is_broken = any(rejected.verdicts.get(name) in _PASSES for name in rejecting_checks(retry))
    return verdicts.get(check) in _PASSES and not is_broken


def _keep(counts: dict[K, V], key: K, value: V) -> None:
    """Set it as the newest, and forget the oldest beyond the limit."""
    counts.pop(key, None)
    counts[key] = value
    if len(counts) > _MOST_COUNTS:
        del counts[next(iter(counts))]


class Count(NamedTuple):
    """How often something happened, in how many tries. Older tries weigh less."""

    hits: float = 0
    tries: float = 0

    @property
    def rate(self) -> float:
        return self.hits / self.tries if self.tries else 0

    def faded(self) -> Count:
        return Count(self.hits * _FADE, self.tries * _FADE)

    def plus(self, is_hit: bool) -> Count:
        return Count(self.hits + is_hit, self.tries + 1)


class FixCounts(NamedTuple):
    """How often each strategy fixed a check on a model."""

    append: Count = Count()
    restate: Count = Count()
    #: Until appending has failed too often, it is kept, however well restating did on repeats.
    is_open: bool = False
    patch: Count = Count()

    @property
    def of_whole_answers(self) -> list[Count]:
        """Restating counts only once it has been tried, as it may never be."""
        return [self.append, self.restate] if self.restate.tries else [self.append]

    def after(self, strategy: str | None, is_fixed: bool) -> FixCounts:
        if strategy == "patch":
            return self._replace(patch=self.patch.faded().plus(is_fixed))
        append, restate = self.append.faded(), self.restate.faded()
        if strategy == "append":
            append = append.plus(is_fixed)
        else:
            restate = restate.plus(is_fixed)
        is_out_of_use = self.is_open and append.tries < restate.tries
        is_open = is_out_of_use or not _mostly_works(append)
        return FixCounts(append, restate, is_open, self.patch.faded())


def best_strategy(of_check: FixCounts, of_model: FixCounts) -> BuiltInStrategy:
    """Keep the usual strategy while it mostly works. Otherwise take the most promising one."""
    is_known = of_check.append.tries + of_check.restate.tries >= _FEW or of_check.is_open
    counts = of_check if is_known or of_check.append.rate >= _MOSTLY else of_model
    append, restate, is_open, _ = counts
    is_restating = restate.tries > append.tries
    if not (is_open or (of_model.is_open and is_restating)):
        return "append"
    if is_restating and restate.rate >= _MOSTLY:
        return "restate"
    return "append" if _optimistic_rate(append) >= _optimistic_rate(restate) else "restate"


def _mostly_works(count: Count) -> bool:
    return count.hits + _BAD_LUCK >= _MOSTLY * count.tries


def _optimistic_rate(count: Count) -> float:
    """The rate plus a bonus, which rises as the counts fade, so that a strategy is tried again."""
    return (count.hits + 1) / (count.tries + 2) + _EXPLORATION / math.sqrt(count.tries + 0.5)
