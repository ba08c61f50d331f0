import os
import pickle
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
from feedback_middleware.validators import contains
from tests.samples import TASK, is_good, rejects
from tests.strategies.simulated import Simulated, rescue_rate, ways


@pytest.mark.parametrize(
    "rates", [(0, 0.8), (0.8, 0), (0.3, 0.6), (0.6, 0.3), (0.5, 0.9), (0.1, 0.2, 0.6)]
)
def test_it_nears_the_best_way_within_300_retries(rates):
    model = Simulated(*rates)
    assert fmean(model.rates[way] for way in ways(model.decorated(), 300)) >= 0.9 * max(rates)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_else_is_tried_while_appending_mostly_works(seed):
    assert set(ways(Simulated(0.9, 1, seed=seed).decorated(), 300)) == {"append"}


@pytest.mark.parametrize(("appending_costs", "usual"), [(100, "append"), (400, "restate")])
def test_a_way_that_fixes_a_little_more_is_not_worth_many_more_tokens(appending_costs, usual):
    model = Simulated(0.6, 0.4)
    model.tokens["append"] = appending_costs
    assert ways(model.decorated(), 400)[100:].count(usual) > 240


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "llama3.2:3b",
        "qwen2.5-coder:1.5b",
        "granite-3.3-2b-instruct",
        "gemma-3n-E4B-it",
        "us.meta.llama3-2-1b-instruct-v1:0",
        "/models/stablelm-2-1_6b.Q4_0.gguf",
    ],
)
def test_a_small_model_is_not_shown_its_rejected_answer_at_first(name):
    assert ways(Simulated(1, 1, name=name).decorated(), 3) == ["restate"] * 3


@pytest.mark.parametrize(
    "name",
    [
        "gpt-4o-mini-2024-07-18",
        "claude-sonnet-4-5[1m]",
        "mistral-7b-instruct",
        "Meta-Llama-3.1-405B",
        "llama_3_8b",
        "Qwen3-30B-A3B",
        "Qwen2.5-14B-Instruct-1M",
        "mixtral-8x7b",
        "ft:gpt-4o:shop::9a3b",
        None,
    ],
)
def test_any_other_model_starts_with_appending(name):
    assert ways(Simulated(1, 1, name=name).decorated(), 3) == ["append"] * 3


def test_a_small_model_that_gains_from_appending_gets_it():
    assert set(ways(Simulated(1, 0, name="m-2B").decorated(), 20)[10:]) == {"append"}


@pytest.mark.parametrize(
    ("name", "check", "first", "misses", "second"),
    [
        ("m", contains("good"), "append", 2, "restate"),
        ("m", named(is_good, "good", rule="Be good."), "append", 2, "restate"),
        ("m", is_good, "append", 5, "restate"),
        ("m-2B", contains("good"), "restate", 5, "append"),
        ("m-2B", is_good, "restate", 2, "resend"),
    ],
)
def test_the_first_calls_go_by_the_model_and_the_kind_of_check(name, check, first, misses, second):
    ask = Simulated(0, 0, name=name).decorated(validators=[check])
    assert ways(ask, misses + 1) == [first] * misses + [second]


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
        model.rates |= rates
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
    assert first == second and len(set(first)) > 1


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
