"""Learn which strategy fixes each check for the fewest tokens, and which rules need a reminder.

`StrategyStats` counts, by model and check, how often each strategy's retry passed and what it cost.
Older counts fade. A `Prior` says where to start, by the model's size and the kind of check.
`best_strategy` keeps a strategy while it mostly works, and otherwise takes the one that promises
the most fixes per token, with a bonus for one that has seldom been tried. A patch comes before any
of them, on the same terms. No text from any call is kept.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from feedback_middleware._strategies.rejections import (
    answer_given,
    needs_rejected_answer,
    rejected_among,
    rejecting_checks,
)
from feedback_middleware._strategies.throttle import Tallies
from feedback_middleware._support.runtime import fork_safe_lock
from feedback_middleware._types.records import Attempt
from feedback_middleware.adapters._api import fingerprint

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
_lock = fork_safe_lock()

BuiltInStrategy = Literal["append", "keep_last", "restate", "resend"]
COUNTED = ("append", "restate", "resend", "patch")

#: What is left of the counts after each new one. Evidence halves in 46 retries.
_FADE = 0.985
#: A strategy works at this rate, give or take its prior's `patience`.
_MOSTLY = 0.75
#: The bonus for a strategy that has seldom been tried.
_EXPLORATION = 0.15
#: A check with fewer retries than this borrows the rest from the other checks on its model.
_FEW = 10
#: A model that has given so many characters again, and never anything new, is not sampling.
_NO_CHANCE = 200

# As in "llama3.2:3b" or "SmolLM2-360M". "1M" is a context's length, and "A3B" only a part.
_SIZE = re.compile(r"(?<![a-z\d.])(?:e?(\d{1,4}(?:\.\d{1,2})?)b|\d{3}m)(?![a-z\d])", re.IGNORECASE)
#: In billions of parameters. Below it, showing a model its rejected answer does harm.
_SMALL = 7


class Prior(NamedTuple):
    """What is expected before there are counts."""

    #: How often each strategy fixes an answer, which weighs as one retry. It starts with the first.
    rates: Mapping[BuiltInStrategy, float]
    #: The failures that a strategy is forgiven. With 3 it is left after five in a row, with 1 two.
    patience: float


#: By whether the model is small, and whether the check can say what it wants without the answer.
#: If it can, restating loses little. If it cannot, restating may be no better than resending.
_PRIORS = {
    (False, False): Prior({"append": 0.6, "restate": 0.4, "resend": 0.3}, patience=3),
    (False, True): Prior({"append": 0.6, "restate": 0.6, "resend": 0.2}, patience=1),
    (True, False): Prior({"restate": 0.4, "resend": 0.3, "append": 0.2}, patience=1),
    (True, True): Prior({"restate": 0.5, "append": 0.2, "resend": 0.1}, patience=3),
}
_PATIENCE_WITH_PATCHES = 3


@functools.lru_cache(maxsize=256)
def _is_small(model: str | None) -> bool:
    """Whether its name gives a small size. Hosted models give none, and count as large."""
    sizes = [float(billions or 0) for billions in _SIZE.findall(model or "")]
    return bool(sizes) and max(sizes) < _SMALL


class StrategyStats:
    """The counts of one decorated function or `Runner`."""

    def __init__(self, *, learns_in_replay: bool = False) -> None:
        #: True only of a replay's own counts, so that those of production stay as they are.
        self.learns_in_replay = learns_in_replay
        #: By the hash of the model's name, and the check.
        self._fix_counts: dict[tuple[int, str | None], FixCounts] = {}
        #: By model: the characters that resending brought back unchanged, until it brings others.
        self._repeated: dict[int, float] = {}
        #: By check: the first answers that it rejected, of those given with no reminder of it.
        self._first_rejections: dict[str, Count] = {}
        self._is_reminded: dict[str, bool] = {}
        #: Whether retries help at all, for the throttle.
        self.tallies = Tallies()

    def __reduce__(self) -> tuple[Any, ...]:
        return StrategyStats, ()

    def learn(self, attempts: Sequence[Attempt]) -> None:
        """Count the last attempt, which passed or was rejected, unless it had no choice."""
        *earlier, latest = attempts
        rejected = [attempt for attempt in rejected_among(earlier) if attempt.strategy != "patch"]
        if not rejected:
            self._count_first_answer(latest)
        elif not any(needs_rejected_answer(attempt.failure) for attempt in rejected):
            self._count_retry(rejected[0], rejected[-1], latest)
            if latest.strategy == "resend":
                self._count_repeat(rejected[0], latest)

    def strategy_after(
        self, rejected: Attempt, allowed: Collection[BuiltInStrategy], *, is_stated: bool
    ) -> BuiltInStrategy:
        """`is_stated` is whether its checks can say what they want without the rejected answer."""
        rates, patience = _PRIORS[_is_small(rejected.model), is_stated]
        if self._repeated.get(hash(rejected.model), 0) >= _NO_CHANCE:
            allowed = [strategy for strategy in allowed if strategy != "resend"]
        prior = Prior({way: rate for way, rate in rates.items() if way in allowed}, patience)
        return best_strategy(self._counts_for(rejected), prior)

    def is_patch_worthwhile(self, rejected: Attempt) -> bool:
        """It is while it mostly works, and otherwise if it promises as much as a whole answer."""
        counts = self._counts_for(rejected)
        patch = counts.pop("patch", _NEVER)
        whole = (_promise(count, 0.5) for count in counts.values() or [_NEVER])
        return _mostly_works(patch, _PATIENCE_WITH_PATCHES) or _promise(patch, 0.5) >= max(whole)

    def _counts_for(self, rejected: Attempt) -> FixCounts:
        """The mean counts of the checks that rejected it. If few, other checks add to them."""
        model, checks = hash(rejected.model), rejecting_checks(rejected)
        with _lock:
            of_model = self._fix_counts.get((model, _ANY_CHECK), {})
            of_checks = [self._fix_counts.get((model, check), {}) for check in checks]
        counts: FixCounts = {}
        for each in of_checks:
            _add(counts, each, 1 / len(checks))
        own, of_all = _tries(counts), _tries(of_model)
        if (borrowed := min(_FEW, of_all) - own) > 0:
            _add(counts, of_model, borrowed / of_all)
        return counts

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
                    count = self._first_rejections.get(check, Count()).times(_FADE)
                    _keep(self._first_rejections, check, count.plus(verdict == "retry"))

    def _count_retry(self, first: Attempt, rejected: Attempt, retry: Attempt) -> None:
        if (strategy := retry.strategy) is None or strategy not in COUNTED:
            return
        checks = rejecting_checks(rejected)
        fixed: dict[str | None, bool] = {c: _is_fixed(c, rejected, retry) for c in checks}
        if strategy == "patch":  # what the whole value fails was not fixed, whoever rejects it
            fixed = {c: is_fixed and retry.failure is None for c, is_fixed in fixed.items()}
        fixed[_ANY_CHECK] = all(fixed.values())
        tokens, unit = retry.usage.total_tokens, first.usage.total_tokens
        model, cost = hash(rejected.model), tokens / unit if tokens and unit else 1
        with _lock:
            for check, is_fixed in fixed.items():
                counts = self._fix_counts.get((model, check), {})
                _keep(self._fix_counts, (model, check), _after(counts, strategy, is_fixed, cost))

    def _count_repeat(self, first: Attempt, resent: Attempt) -> None:
        """A temperature of 0 inside the function, or a cache, shows only in the answers."""
        answers = answer_given(first), answer_given(resent)
        if any(answer.raw is None for answer in answers):  # the function kept it to itself
            return
        model, (before, now) = hash(first.model), map(fingerprint, answers)
        with _lock:
            repeated = self._repeated.get(model, 0) + len(now) if now == before else -math.inf
            _keep(self._repeated, model, repeated)


def _is_fixed(check: str, rejected: Attempt, retry: Attempt) -> bool:
    """It passes now, and no check that passed before has broken for it."""
    if retry.failure is None:
        return True
    # These two may have a verdict only if they reject.
    verdicts = {"invoke": "pass", "complete": "pass", **retry.verdicts}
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
    #: The tokens of all tries. The unit is the tokens of the first attempt of the same call.
    cost: float = 0

    @property
    def rate(self) -> float:
        return self.hits / self.tries if self.tries else 0

    def times(self, weight: float) -> Count:
        return Count(self.hits * weight, self.tries * weight, self.cost * weight)

    def plus(self, hits: float, tries: float = 1, cost: float = 0) -> Count:
        return Count(self.hits + hits, self.tries + tries, self.cost + cost)


_NEVER = Count()

#: How often each strategy fixed a check on a model. One that is stored is never changed.
FixCounts = dict[str, Count]


def _after(counts: FixCounts, strategy: str, is_fixed: bool, cost: float) -> FixCounts:
    """A patch is tried before a whole answer, not in its place, so it outdates only patches."""
    after = {
        way: count.times(_FADE) if strategy != "patch" or way == "patch" else count
        for way, count in counts.items()
    }
    after[strategy] = after.get(strategy, _NEVER).plus(is_fixed, 1, cost)
    return after


def _add(total: FixCounts, counts: FixCounts, weight: float) -> None:
    for way, count in counts.items():
        part = count if weight == 1 else count.times(weight)
        total[way] = total[way].plus(*part) if way in total else part


def _tries(counts: FixCounts) -> float:
    return sum(count.tries for count in counts.values())


def best_strategy(counts: FixCounts, prior: Prior) -> BuiltInStrategy:
    """Keep the first strategy, or the usual one, while it mostly works. Else take the best bet."""
    of = {way: counts.get(way, _NEVER) for way in prior.rates}
    tries = sum(count.tries for count in of.values())
    for way in (next(iter(of)), max(of, key=lambda way: of[way].tries)):
        # Patience shrinks with use, or a strategy that was left would be back once it had faded.
        share = of[way].tries / tries if tries else 1
        if share and _mostly_works(of[way], prior.patience * share):
            return way
    return max(of, key=lambda way: _promise(of[way], prior.rates[way]))


def _mostly_works(count: Count, patience: float) -> bool:
    return count.hits + patience >= _MOSTLY * count.tries


def _promise(count: Count, expected_rate: float) -> float:
    """Fixes per token. The bonus rises as the counts fade, so that a strategy is tried again.

    The first attempt's tokens count too, as a retry that fails has wasted them.
    """
    rate = (count.hits + expected_rate) / (count.tries + 1)
    bonus = _EXPLORATION / math.sqrt(count.tries + 0.5)
    return (rate + bonus) / (1 + (count.cost + 1) / (count.tries + 1))
