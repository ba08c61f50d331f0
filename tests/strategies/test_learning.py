import os
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest

from feedback_middleware import (
    RetryableFailure,
    all_of,
    named,
    with_feedback,
)
from feedback_middleware._strategies import learning
from feedback_middleware.adapters import auto, text_of
from feedback_middleware.exceptions import ActionRejected, ActionRolledBack
from tests.samples import TASK, completion, is_good, rejects


class Simulated:
    """Its first answer is bad. Each way of putting feedback mends it at a rate of its own."""

    def __init__(self, append, restate, seed=0):
        self.rates = {"append": append, "restate": restate}
        self.random = random.Random(seed)
        self.name = "test"

    def answer(self, messages):
        way = "append" if len(messages) > 1 else "restate"
        is_fixed = messages != TASK and self.random.random() < self.rates[way]
        return completion("good" if is_fixed else "bad", model=self.name)

    def decorated(self, **options):
        options = {"validators": [is_good], "max_attempts": 2, "extract": text_of, **options}
        return with_feedback(**options)(self.answer)


def retries(ask, calls):
    return [ask.full(TASK).history[1] for _ in range(calls)]


def ways(ask, calls):
    return [retry.strategy for retry in retries(ask, calls)]


def rescue_rate(ask, calls):
    return fmean(retry.failure is None for retry in retries(ask, calls))


@pytest.mark.parametrize("rates", [(0, 0.8), (0.8, 0), (0.3, 0.6), (0.6, 0.3), (0.5, 0.9)])
def test_it_nears_the_better_way_within_300_retries(rates):
    model = Simulated(*rates)
    assert fmean(model.rates[way] for way in ways(model.decorated(), 300)) >= 0.9 * max(rates)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_else_is_tried_while_appending_mostly_works(seed):
    assert set(ways(Simulated(0.9, 1, seed).decorated(), 300)) == {"append"}


def test_one_repeat_that_restating_mended_does_not_end_appending():
    model = Simulated(0, 1)
    ask = model.decorated(max_attempts=3)
    assert ask.full(TASK).history[-1].strategy == "restate"
    model.rates["append"] = 1
    assert set(ways(ask, 10)) == {"append"}


def test_a_new_check_goes_by_what_works_on_its_model():
    ask = Simulated(0, 1).decorated()
    ways(ask, 10)
    assert set(ways(ask.with_options(validators=[named(is_good, "new")]), 30)) == {"restate"}


def test_it_never_leaves_a_learned_way_that_nearly_always_works():
    assert set(ways(Simulated(0.05, 0.95).decorated(), 400)[20:]) == {"restate"}


def test_it_follows_a_model_that_changes_behind_its_name():
    model = Simulated(0.95, 0.1)
    ask = model.decorated()
    ways(ask, 150)
    for rates in ({"append": 0.1, "restate": 0.9}, {"append": 0.9, "restate": 0.1}):
        model.rates = rates
        ways(ask, 80)
        assert rescue_rate(ask, 70) > 0.75


def test_each_model_has_its_own_counts():
    model = Simulated(0, 1)
    ask = model.decorated()
    assert ways(ask, 7) == ["append"] * 5 + ["restate"] * 2
    model.name = "other"
    assert ways(ask, 1) == ["append"]
    model.name = "test"
    assert ways(ask, 1) == ["restate"]


def test_each_check_has_its_own_counts():
    def is_fine(answer):
        is_good(answer)

    @with_feedback(max_attempts=2)
    def ask(messages, mended_by_turns):
        return "good" if messages != TASK and len(messages) == mended_by_turns else "bad"

    by_append = ask.with_options(validators=[is_good])
    by_restate = ask.with_options(validators=[is_fine])
    taken = [
        (by_append.full(TASK, 3).history[1].strategy, by_restate.full(TASK, 1).history[1].strategy)
        for _ in range(40)
    ]
    assert {first for first, _ in taken} == {"append"}
    assert {second for _, second in taken[20:]} == {"restate"}


def test_getting_as_far_as_the_next_check_counts_as_a_mend():
    assert set(ways(Simulated(1, 1).decorated(validators=[is_good, rejects]), 30)) == {"append"}


def test_trading_one_fault_for_another_is_no_mend():
    def is_bad(answer):
        if answer != "bad":
            raise RetryableFailure("not bad")

    assert "restate" in ways(Simulated(1, 1).decorated(validators=[all_of(is_good, is_bad)]), 10)


def test_it_learns_from_answers_that_do_not_parse():
    ask = Simulated(0, 1).decorated(validators=[], extract=lambda raw: is_good(text_of(raw)) or 1)
    assert ways(ask, 10)[5:] == ["restate"] * 5


def test_an_answer_that_the_function_now_accepts_counts_as_a_mend():
    @with_feedback(validators=[rejects], max_attempts=2)
    def ask(messages):
        is_good("bad" if messages == TASK else "good")
        return "good"

    assert set(ways(ask, 10)) == {"append"}


def test_the_same_history_gives_the_same_choices():
    first, second = (ways(Simulated(0.3, 0.4).decorated(), 100) for _ in range(2))
    assert first == second and set(first) == {"append", "restate"}


def test_copies_share_the_counts_and_other_functions_do_not():
    model = Simulated(0, 1)
    ask = model.decorated()
    ways(ask, 5)
    assert ways(ask.with_options(max_attempts=3), 1) == ["restate"]
    assert ways(model.decorated(), 1) == ["append"]


def test_a_pinned_strategy_never_changes():
    assert set(ways(Simulated(0, 1).decorated(apply_feedback=auto.append()), 20)) == {"append"}


@pytest.mark.parametrize("news", [ActionRejected, ActionRolledBack])
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_reason_or_a_rollback_is_appended_whatever_was_learned(news, is_merged):
    def reviewer(answer):
        raise news("Not like that.")

    ask = Simulated(0, 0).decorated()
    ways(ask, 5)
    validator = all_of(is_good, reviewer) if is_merged else reviewer
    history = ask.with_options(validators=[validator], max_attempts=3).full(TASK).history
    assert [attempt.strategy for attempt in history] == [None, "append", "append"]
    assert ways(ask, 1) == ["restate"]


def test_the_counts_are_bounded_and_hold_no_text(monkeypatch):
    monkeypatch.setattr(learning, "_MOST_COUNTS", 8)
    model, counts = Simulated(0, 1), learning.StrategyStats()
    ask = model.decorated()
    for number in range(20):
        model.name = f"secret-{number}"
        counts.learn(ask.full(TASK).history)
    assert len(counts._fix_counts) == 8
    assert not any(word in repr(vars(counts)) for word in ("secret", "task", "bad", "Say"))
    assert vars(pickle.loads(pickle.dumps(counts))) == vars(learning.StrategyStats())


def test_threads_learn_together():
    ask = Simulated(0, 1).decorated()
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda _: ways(ask, 1), range(5)))
    assert ways(ask, 1) == ["restate"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_not_held_up_by_a_thread_that_was_counting():
    ask = Simulated(0, 1).decorated()
    ways(ask, 5)
    with learning._lock:
        if (child := os.fork()) == 0:
            threading.Timer(20, os._exit, [2]).start()
            try:
                os._exit(ways(ask, 1) != ["restate"])
            finally:
                os._exit(3)
    assert os.waitpid(child, 0)[1] == 0
