"""Compare two runs of the same cases, and say whether the second is clearly worse.

Each case is set against itself, so that hard cases do not count as noise, and a case's repeats are
averaged, as they are not independent. Only sums are kept.

Three figures decide: the share of calls that passed, the bad answers per call, and the share that
passed at once. The last two show a model that still gets there, but with more retries. Each has
McNemar's statistic, the sum of the changes over the root of the sum of their squares. Hotelling's
bound then gives the chance that luck alone makes any of them as large, from how closely neighbours
among them move together.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import acos, erfc, exp, pi, sqrt
from typing import Literal, NamedTuple

from feedback_middleware.replay._results import CaseResult, Trial

Verdict = Literal["regression", "improvement", "no clear change", "too few cases"]

#: The drop in the pass rate that a comparison has to be able to see.
DROP_TO_SEE = 0.2
_FEWEST_CASES = 20
#: With a wider interval, such a drop would be missed about one time in six.
_WIDEST = 0.25
#: Four cases all change one way by luck once in 16 times.
_FEWEST_CHANGES = 5
#: Under 5%, as the statistics are only nearly normal.
_LUCK = 0.044
_Z = 1.645  # for 90%, which leaves 5% on each side

#: What is averaged over calls. The number is the most attempts that both runs allowed.
MEASURES: dict[str, Callable[[Trial, int], float | None]] = {
    "passed": lambda trial, most: trial.has_passed,
    "passed_first": lambda trial, most: trial.has_passed and not trial.rejections,
    "bad_answers": lambda trial, most: min(trial.rejections, most) if trial.has_passed else most,
    "attempts": lambda trial, most: trial.attempts,
    "tokens": lambda trial, most: trial.tokens,
    "cost": lambda trial, most: trial.cost,
}
SHARES = ("passed", "passed_first")
#: Whether more of it is better or worse.
_DECIDING = {"passed": 1, "bad_answers": -1, "passed_first": 1}


def mean_of(measure: str, result: CaseResult, most_attempts: int) -> float | None:
    """None if the figure is unknown for any of the case's calls."""
    values = [MEASURES[measure](trial, most_attempts) for trial in result.trials]
    return None if None in values else sum(filter(None, values)) / len(values)


class Change(NamedTuple):
    """A mean per call before and after, and the 90% interval of the difference."""

    before: float
    after: float
    low: float
    high: float


@dataclass(slots=True)
class _Sums:
    cases: int = 0
    changed: int = 0
    before: float = 0
    change: float = 0
    squares: float = 0

    def add(self, before: float, after: float) -> None:
        self.cases += 1
        self.changed += after != before
        self.before += before
        self.change += after - before
        self.squares += (after - before) ** 2

    @property
    def statistic(self) -> float:
        return self.change / sqrt(self.squares) if self.changed >= _FEWEST_CHANGES else 0

    def interval(self, is_share: bool) -> tuple[float, float]:
        """A share gets one fixed and one broken case more (Bonett and Price), so it has a width."""
        cases, squares = self.cases + 2 * is_share, self.squares + 2 * is_share
        mean = self.change / cases
        error = sqrt(max(squares / cases - mean**2, 0) / (cases if is_share else max(cases - 1, 1)))
        low, high = mean - _Z * error, mean + _Z * error
        return (max(low, -1), min(high, 1)) if is_share else (low, high)


class Comparison:
    """With `is_exact`, both runs judged the same saved answers, so no difference is luck."""

    def __init__(self, most_attempts: int, *, is_exact: bool = False) -> None:
        self._most_attempts, self.is_exact = most_attempts, is_exact
        self._sums = {measure: _Sums() for measure in MEASURES}
        self._products = dict.fromkeys(pairwise(_DECIDING), 0.0)
        self.cases = self.fixed = self.broken = 0

    def add(self, before: CaseResult, after: CaseResult) -> None:
        self.cases += 1
        self.fixed += after.has_passed and not before.has_passed
        self.broken += before.has_passed and not after.has_passed
        gains = {}
        for measure, sums in self._sums.items():
            old, new = (mean_of(measure, run, self._most_attempts) for run in (before, after))
            if old is not None and new is not None:
                sums.add(old, new)
                gains[measure] = (new - old) * _DECIDING.get(measure, 0)
        for one, other in self._products:
            self._products[one, other] += gains[one] * gains[other]

    @property
    def changes(self) -> dict[str, Change]:
        """By measure. One that is unknown for any case is left out."""
        return {
            measure: Change(
                sums.before / sums.cases,
                (sums.before + sums.change) / sums.cases,
                *sums.interval(measure in SHARES),
            )
            for measure, sums in self._sums.items()
            if sums.cases == self.cases > 0
        }

    @property
    def verdict(self) -> Verdict:
        if self.is_exact and self.cases:
            return (
                "regression" if self.broken else "improvement" if self.fixed else "no clear change"
            )
        gains = [sign * self._sums[measure].statistic for measure, sign in _DECIDING.items()]
        # More retries are no regression where they buy clearly more passes.
        if self._is_clear(-min(gains)) and not self._is_clear(gains[0]):
            return "regression"
        if self._is_clear(max(gains)):
            return "improvement"
        if self.cases < _FEWEST_CASES:
            return "too few cases"
        intervals = (self._sums[measure].interval(is_share=True) for measure in SHARES)
        is_blind = any(low < -DROP_TO_SEE or high - low > _WIDEST for low, high in intervals)
        return "too few cases" if is_blind else "no clear change"

    def _is_clear(self, largest: float) -> bool:
        alone = chance = erfc(largest / sqrt(2)) / 2
        for (one, other), products in self._products.items():
            spread = sqrt(self._sums[one].squares * self._sums[other].squares)
            correlation = max(min(products / spread, 1), -1) if spread else 1
            chance += min(alone, exp(-(largest**2) / 2) * acos(correlation) / (2 * pi))
        return chance < _LUCK
