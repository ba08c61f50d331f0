import random
from math import comb

import pytest

from feedback_middleware.report import summarise
from feedback_middleware.report._figures import Arm, Holdout
from tests.report.samples import LONG, called, drawn


@pytest.fixture(scope="module")
def retried():
    """A real call for each arm and ending, by (held out, rescued)."""
    return {
        (held_out, rescued): drawn(held_out, LONG, LONG, "ok" if rescued else LONG)
        for held_out in (True, False)
        for rescued in (True, False)
    }


def test_on_simulated_traffic_the_interval_covers_the_true_gain_95_times_in_100(retried):
    chance, rates = random.Random(0).random, {True: 0.3, False: 0.55}

    def covers():
        arms = (chance() < 0.3 for _ in range(120))
        traffic = (retried[arm, chance() < rates[arm]] for arm in arms)
        gain = summarise(traffic).functions["ask"].holdout.gain
        return gain.low <= 0.25 <= gain.high

    assert 0.92 <= sum(covers() for _ in range(300)) / 300 <= 0.98


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.8, 0.2), (0.97, 0.9), (0.05, 0.1), (0.3, 0.6)])
@pytest.mark.parametrize("sizes", [(20, 20), (180, 20), (100, 50)])
def test_the_exact_coverage_holds_for_small_arms_and_extreme_rates(sizes, rates):
    feedback, held_out = (
        [(Arm(n, k), comb(n, k) * rate**k * (1 - rate) ** (n - k)) for k in range(n + 1)]
        for n, rate in zip(sizes, rates, strict=True)
    )
    coverage = sum(
        p * q
        for one, p in feedback
        for other, q in held_out
        if (gain := Holdout(one, other).gain).low <= rates[0] - rates[1] <= gain.high
    )
    assert coverage >= 0.93


def test_only_calls_in_the_experiment_are_compared(retried):
    outside = [called("ok", holdout=0.5), called(LONG, "ok")] * 30
    holdout = summarise([*retried.values(), *outside]).functions["ask"].holdout
    assert holdout == Holdout(Arm(2, 1), Arm(2, 1))


@pytest.mark.parametrize(
    ("feedback", "held_out", "said"),
    [
        ((90, 10), (5, 15), "helps: +65 points"),
        ((10, 90), (15, 5), "harms: -65 points"),
        ((60, 40), (10, 10), "no clear difference: +10 points"),
        ((100, 0), (0, 19), "too few calls to tell"),
    ],
)
def test_the_report_says_what_the_interval_allows(retried, feedback, held_out, said):
    counts = {(False, True): feedback[0], (False, False): feedback[1]}
    counts |= {(True, True): held_out[0], (True, False): held_out[1]}
    assert said in str(summarise(retried[kind] for kind, n in counts.items() for _ in range(n)))
