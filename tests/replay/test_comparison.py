import pytest

from benchmarks.replay import verdicts
from feedback_middleware.replay._comparison import Comparison
from feedback_middleware.replay._results import CaseResult, Trial

FIRST, RETRIED = Trial("passed", 1, 0, (), 10, 0.1), Trial("passed", 2, 1, (), 20, None)
FAILED, FAILED_ONCE = Trial("exhausted", 3, 3, (), 30, 0.3), Trial("exhausted", 1, 1, (), 10, 0.1)


def compared(*groups, most_attempts=3, repeat=1):
    comparison = Comparison(most_attempts)
    for count, before, after in groups:
        for _ in range(count):
            comparison.add(CaseResult("", (before,) * repeat), CaseResult("", (after,) * repeat))
    return comparison


def test_on_100_noisy_cases_few_unchanged_functions_fail_and_most_drops_are_caught():
    assert verdicts((0.8, 0.8), (0.8, 0.8), 3, runs=300)["regression"] <= 0.05
    assert verdicts((0.8, 0.8), (0.6, 0.6), 3, runs=300)["regression"] >= 0.9


@pytest.mark.parametrize(
    ("groups", "verdict"),
    [
        ([(100, FIRST, FIRST)], "no clear change"),
        ([(10, FIRST, FIRST)], "too few cases"),
        ([(4, FIRST, FAILED)], "too few cases"),
        ([(10, FIRST, FAILED), (10, FAILED, FIRST), (10, FIRST, FIRST)], "too few cases"),
        ([(6, FIRST, FAILED)], "regression"),
        ([(20, FIRST, RETRIED), (80, FIRST, FIRST)], "regression"),
        ([(20, FAILED, FIRST), (80, FIRST, FIRST)], "improvement"),
        ([(20, FAILED, RETRIED), (60, FIRST, RETRIED)], "improvement"),
    ],
)
def test_the_verdict(groups, verdict):
    assert compared(*groups).verdict == verdict


def test_repeats_of_a_few_cases_are_not_taken_for_many_cases():
    assert compared((2, FIRST, FAILED), repeat=50).verdict == "too few cases"


def test_allowing_more_attempts_is_no_regression():
    assert compared((50, FAILED_ONCE, FAILED), most_attempts=1).verdict == "no clear change"


def test_the_interval_is_bonett_and_prices_and_an_unknown_cost_is_left_out():
    changes = compared((15, FIRST, FAILED), (5, FAILED, FIRST), (80, RETRIED, RETRIED)).changes
    # (6 - 16) / 102, give or take 1.645 times the root of (22 / 102 - (10 / 102) ** 2) / 102.
    assert changes["passed"] == pytest.approx((0.95, 0.85, -0.1720, -0.0241), abs=1e-4)
    assert "cost" not in changes
