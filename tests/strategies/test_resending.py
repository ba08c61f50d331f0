"""Where feedback does not help, `auto` sends the first request again."""

import itertools
from types import SimpleNamespace

import pytest

from feedback_middleware import with_feedback
from feedback_middleware.adapters import auto, text_of
from feedback_middleware.exceptions import ActionRejected
from tests.samples import TASK, completion, is_good
from tests.strategies.simulated import Simulated, rescue_rate, retries, ways


def having_learned(**options):
    ask = Simulated(0, 0, 1).decorated(**options)
    ways(ask, 10)
    return ask


def test_the_request_is_the_first_one_and_the_call_is_no_holdout():
    result = having_learned().full(TASK)
    assert [(a.request, a.strategy) for a in result.history] == [(TASK, None), (TASK, "resend")]
    assert (result.outcome, result.held_out) == ("passed", None)


def test_the_feedback_of_earlier_retries_is_left_out():
    history = Simulated(0, 0, 1).decorated(max_attempts=9).full(TASK).history
    assert [attempt.strategy for attempt in history[:2]] == [None, "append"]
    assert (history[-1].request, history[-1].strategy) == (TASK, "resend")


def test_the_spans_name_it(telemetry):
    having_learned()(TASK)
    strategies = [span.attributes.get("feedback.strategy") for span in telemetry.spans]
    assert list(filter(None, strategies))[-2:] == ["resend", "resend"]


@pytest.mark.parametrize("name", ["test", "m-2B"])
def test_it_ends_near_blind_retry_where_feedback_does_harm(name):
    ask = Simulated(0.1, 0.2, 0.6, name=name).decorated()
    ways(ask, 50)
    assert rescue_rate(ask, 400) > 0.55


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 0.0},
        {"temperature": 0.7, "seed": 0},
        {"random_seed": 7},
        {"options": {"temperature": 0}},
        {"inferenceConfig": {"temperature": 0}},
        {"config": SimpleNamespace(temperature=0.0)},
    ],
    ids=str,
)
def test_it_is_not_tried_where_the_same_answer_would_come_back(settings):
    assert "resend" not in ways(having_learned(), 20, **settings)


@pytest.mark.parametrize("settings", [{"temperature": 0.1}, {"temperature": None}, {"seed": -1}])
def test_it_is_tried_where_the_model_samples(settings):
    assert ways(having_learned(), 1, **settings) == ["resend"]


@pytest.mark.parametrize(("temperature", "is_tried"), [(0, False), (1, True)])
def test_the_temperature_may_be_in_a_dict_of_arguments_or_in_the_response(temperature, is_tried):
    @with_feedback(validators=[is_good], extract=text_of, max_attempts=2)
    def ask(body, **echoed):
        return completion("bad") | echoed

    body, setting = {"messages": TASK}, {"temperature": temperature}
    for request, echoed in ((body | setting, {}), (body, setting)):
        taken = {ask.full(request, **echoed).history[1].strategy for _ in range(20)}
        assert ("resend" in taken) == is_tried


def test_a_model_that_gives_only_the_same_answer_again_is_found_out():
    model = Simulated(0, 0)
    model.bad = "The same wrong answer, at a temperature that the function keeps to itself. " * 3
    assert ways(model.decorated(), 200).count("resend") == 1


def test_one_new_answer_shows_that_the_model_samples():
    model = Simulated(0, 0, 1)
    ask = model.decorated()
    ways(ask, 10)
    model.bad, model.rates["resend"] = "wrong " * 100, 0.5
    assert ways(ask, 60)[30:].count("resend") > 20


def test_a_persons_reason_is_never_withheld():
    def reviewer(answer):
        raise ActionRejected("Not like that.")

    assert ways(having_learned().with_options(validators=[reviewer]), 5) == ["append"] * 5


@pytest.mark.parametrize("pinned", [auto.append(), auto.keep_last(), auto.restate()])
def test_a_pinned_strategy_always_gives_feedback(pinned):
    ask = having_learned().with_options(apply_feedback=pinned)
    assert all(retry.request != TASK for retry in retries(ask, 10))


def test_a_feedback_parameter_keeps_what_the_caller_gave():
    turns = itertools.cycle(["first", "retry"])

    @with_feedback(validators=[is_good], max_attempts=2)
    def ask(topic, feedback=None):
        return "good" if (next(turns), feedback) == ("retry", "Be brief.") else "bad"

    taken = [ask.full("cats", "Be brief.").history[1] for _ in range(10)]
    assert taken[0].strategy == "restate"
    assert (taken[-1].strategy, taken[-1].failure) == ("resend", None)


def test_it_gets_an_idempotency_key_of_its_own():
    keys = []

    @with_feedback(validators=[is_good], max_attempts=2)
    def ask(messages, extra_headers):
        keys.append(extra_headers["Idempotency-Key"])
        return "good" if messages == TASK and len(keys) % 2 == 0 else "bad"

    last = [ask.full(TASK, extra_headers={"Idempotency-Key": "k"}) for _ in range(12)][-1]
    assert last.history[1].strategy == "resend" and keys[-2] != keys[-1]
