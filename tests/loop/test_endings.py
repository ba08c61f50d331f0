import asyncio

import pytest
import tenacity

from feedback_middleware import (
    ExhaustedRetriesError,
    Fixed,
    InputRejected,
    Paused,
    RetryableFailure,
    TerminalFailure,
    all_of,
    soft,
    with_feedback,
)
from feedback_middleware.testing import no_waits
from feedback_middleware.validators import contains
from tests.samples import is_good, rejects


def test_returns_the_first_answer_that_passes(mode):
    model, _, full = mode.decorated("bad", "good", validators=[is_good])
    result = full()
    assert (result.output, result.outcome, result.final_failure) == ("good", "passed", None)
    assert [attempt.output for attempt in result.history] == ["bad", "good"]
    assert "Say good." in model.requests[1] == result.last_request


def test_exhaustion_raises_with_the_result(mode):
    model, ask, _ = mode.decorated("a", "b", "c", validators=[is_good])
    with pytest.raises(ExhaustedRetriesError, match="after 3 attempts") as caught:
        ask()
    assert (caught.value.attempts, caught.value.last_failure.message) == (3, "not good")
    assert caught.value.result.exhausted and caught.value.result.output == "c"
    assert model.calls == 3


@pytest.mark.parametrize(
    ("option", "expected"), [("return_last", "b"), (lambda result: len(result.history), 2)]
)
def test_on_exhausted_retries(mode, option, expected):
    options = {"validators": [is_good], "max_attempts": 2, "on_exhausted_retries": option}
    assert mode.decorated("a", "b", **options)[1]() == expected


def test_a_terminal_failure_is_raised_or_returned(mode):
    stop = TerminalFailure("stop")
    model, ask, full = mode.decorated(stop, stop)
    with pytest.raises(TerminalFailure):
        ask()
    result = full()
    assert (result.outcome, result.final_failure, model.calls) == ("terminal", stop, 2)


def test_rejected_input_never_reaches_the_model(mode):
    model, ask, full = mode.decorated(input_validators=[is_good])
    with pytest.raises(InputRejected) as caught:
        ask("bad")
    assert caught.value.feedback == "Say good."
    assert (full("bad").outcome, model.calls) == ("input_rejected", 0)


def test_repaired_input_is_what_every_attempt_sends(mode):
    options = {"input_validators": [lambda text: Fixed("clean")], "validators": [is_good]}
    model, ask, _ = mode.decorated("x", "x", "good", **options)
    ask("dirty")
    assert [request[:5] for request in model.requests] == ["clean"] * 3


def test_attempts_missing_2_1_and_3_soft_checks_return_the_second(mode):
    checks = [soft(contains(letter)) for letter in "abc"]
    model, ask, full = mode.decorated(*["a", "ab", "z"] * 2, validators=checks)
    assert ask() == "ab"
    assert full().outcome == "degraded"
    assert '"b"' in model.requests[1] and '"c"' in model.requests[1]


def test_an_attempt_that_broke_a_hard_check_is_never_the_degraded_answer(mode):
    checks = [soft(contains("x")), soft(contains("y")), is_good]
    assert mode.decorated("xy", "good", "x", validators=checks)[1]() == "good"


def test_later_validators_see_a_repair(mode):
    assert mode.decorated("BAD", validators=[lambda a: Fixed("good"), is_good])[1]() == "good"


def test_the_first_failure_ends_the_attempt(mode):
    seen = []
    mode.decorated("x", validators=[rejects, seen.append], max_attempts=1)[2]()
    assert seen == []


@pytest.mark.parametrize("returned", [False, True, "", 0])
def test_a_validator_must_return_none(mode, returned):
    _, ask, _ = mode.decorated("x", validators=[lambda a: returned], feedback_on=Exception)
    with pytest.raises(TypeError, match="must return None on success"):
        ask()


@pytest.mark.parametrize("wrap", [lambda v: v, soft, lambda v: all_of(rejects, v)])
def test_a_crashing_check_lets_nothing_through(mode, wrap):
    options = {"validators": [wrap(lambda a: 1 / 0)], "on_exhausted_retries": "return_last"}
    with pytest.raises(ZeroDivisionError):
        mode.decorated("x", **options)[1]()


def test_all_of_sends_all_feedback_in_one_retry(mode):
    model, ask, _ = mode.decorated("", "good x", validators=[all_of(is_good, contains("x"))])
    assert ask() == "good x"
    assert 'Say good.\nThe answer must include "x".' in model.requests[1]


def test_all_of_refuses_a_repair(mode):
    with pytest.raises(TypeError, match="Fixed inside all_of"):
        mode.decorated("x", validators=[all_of(lambda a: Fixed(1))])[1]()


async def test_all_of_runs_async_members_concurrently():
    first, second = asyncio.Event(), asyncio.Event()

    async def meet(mine, other):
        mine.set()
        await asyncio.wait_for(other.wait(), 10)

    @with_feedback(
        validators=[all_of(lambda a: meet(first, second), lambda a: meet(second, first))]
    )
    async def ask(prompt):
        return "answer"

    assert await ask("task") == "answer"


def test_feedback_on_turns_an_exception_into_feedback(mode):
    model, ask, _ = mode.decorated("seven", "7", extract=int, feedback_on=ValueError)
    assert ask() == 7
    assert "invalid literal" in model.requests[1]


def test_retry_on_resends_the_request_unchanged_and_counts_as_an_attempt(mode):
    errors = [OSError(1), OSError(2)]
    model, _, full = mode.decorated("bad", *errors, validators=[is_good], retry_on=OSError)
    with no_waits(), pytest.raises(OSError) as caught:
        full()
    assert caught.value is errors[1]
    assert model.requests[1] == model.requests[2] != "task"


@pytest.mark.parametrize(
    ("retry_on", "feedback_on", "is_resent"),
    [(Exception, KeyError, False), (KeyError, Exception, True), (lambda e: True, KeyError, True)],
)
def test_the_closer_of_retry_on_and_feedback_on_wins(mode, retry_on, feedback_on, is_resent):
    model, ask, _ = mode.decorated(KeyError(), "x", retry_on=retry_on, feedback_on=feedback_on)
    with no_waits():
        ask()
    assert (model.requests[1] == "task") == is_resent


class FrameworkPause(Exception):
    pass


@pytest.mark.parametrize(
    ("signal", "retry_on"), [(Paused(), Exception), (FrameworkPause(), OSError)]
)
def test_a_pause_rises_unchanged_through_nested_loops(mode, signal, retry_on):
    model = mode.model(signal)
    decorate = with_feedback(retry_on=retry_on, feedback_on=retry_on)
    with pytest.raises(type(signal)) as caught:
        mode.wait(decorate(decorate(model)).full("task"))
    assert caught.value is signal and model.calls == 1


def test_an_inner_loops_exhaustion_is_not_multiplied(mode):
    model = mode.model(*"abc")
    outer = with_feedback(retry_on=Exception)(with_feedback(validators=[rejects])(model))
    with pytest.raises(ExhaustedRetriesError):
        mode.wait(outer("task"))
    assert model.calls == 3


def test_stop_iteration_comes_out_unchanged():
    with pytest.raises(StopIteration):
        with_feedback()(lambda prompt: next(iter(())))("task")


def test_tenacity_strategies_decide_when_to_stop_and_how_long_to_wait(monkeypatch):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    ask = with_feedback(
        validators=[rejects],
        max_attempts=9,
        stop=tenacity.stop_after_attempt(4) | tenacity.stop_after_delay(60),
        wait=tenacity.wait_exponential(),
    )(lambda prompt: "x")
    assert len(ask.full("task").history) == 4
    assert slept == [1, 2, 4]


def test_stop_cannot_raise_max_attempts_and_sees_the_upcoming_wait(mode):
    options = {"validators": [rejects], "max_attempts": 2}
    assert len(mode.decorated(*"ab", stop=tenacity.stop_never, **options)[2]().history) == 2
    paced = {"stop": tenacity.stop_before_delay(100), "wait": tenacity.wait_fixed(200)}
    assert len(mode.decorated("a", **paced, **options)[2]().history) == 1


def test_a_strategy_reads_each_attempts_own_failure(mode):
    seen = []

    def stop(state):
        seen.append((state.outcome.attempt_number, type(state.outcome.exception())))
        return False

    options = {"validators": [is_good], "retry_on": OSError, "stop": stop, "wait": lambda _: 0}
    assert mode.decorated(OSError(), "bad", "good", **options)[1]() == "good"
    assert seen == [(1, OSError), (2, RetryableFailure)]


def test_on_finish_gets_every_outcome(mode):
    results = []
    script = ["good", "bad", TerminalFailure("x"), Paused(), ValueError(), KeyboardInterrupt()]
    _, ask, _ = mode.decorated(
        *script, validators=[is_good], max_attempts=1, on_finish=results.append
    )
    ask()
    for _ in script[1:]:
        with pytest.raises((Exception, KeyboardInterrupt)):
            ask()
    outcomes = ["passed", "exhausted", "terminal", "paused", "error", "cancelled"]
    assert [result.outcome for result in results] == outcomes


def test_a_failing_on_finish_is_raised_but_hides_no_other_error(mode):
    _, ask, _ = mode.decorated("x", KeyError(), on_finish=lambda result: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ask()
    with pytest.raises(KeyError):
        ask()


def test_a_failure_may_bring_its_own_apply_feedback(mode):
    failure = RetryableFailure("x", feedback={"n": 2}, apply_feedback=lambda f, r: r * f["n"])
    model, ask, _ = mode.decorated(failure, "fine")
    assert (ask("ab"), model.requests[1]) == ("fine", "abab")
