import copy

import pytest

from feedback_middleware import (
    ConfigurationError,
    RetryableFailure,
    all_of,
    named,
    run,
    shadow,
    with_feedback,
)
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import contains, parse_as
from tests.samples import TASK


def says(word, rule=True):
    def check(answer):
        if word not in answer:
            raise RetryableFailure(f"private feedback on {word}")

    return named(check, word, rule=f"Say {word}." if rule else None)


def echo(*validators, **options):
    """A model that says whatever it is asked to, by repeating its request."""

    @with_feedback(validators=list(validators), **{"remind": True, "max_attempts": 1, **options})
    def ask(messages):
        return str(messages)

    return ask


def first_request(ask, request=TASK, after=10):
    for _ in range(after):
        ask.full(TASK)
    return ask.full(request).history[0].request


def test_a_rule_that_is_often_broken_joins_the_first_request_and_stays_once_it_works():
    ask = echo(says("please"))
    outcomes = [ask.full(TASK).outcome for _ in range(300)]
    assert outcomes == ["exhausted"] * 5 + ["passed"] * 295
    assert first_request(ask, after=0) == [{"role": "user", "content": "task\n\nSay please."}]


def test_it_is_off_by_default():
    assert first_request(with_feedback(validators=[says("please")])(lambda messages: "")) == TASK


def test_a_rule_that_is_seldom_broken_is_left_out():
    ask = echo(says("please"))
    requests = ["task" if number % 10 == 0 else "please" for number in range(200)]
    assert [ask.full(request).history[0].request for request in requests] == requests


def test_feedback_is_never_a_reminder():
    assert first_request(echo(all_of(says("a1", rule=False), says("b1"))), "task") == (
        "task\n\nSay b1."
    )


def test_only_the_three_most_broken_rules_are_added():
    ask = echo(all_of(*map(says, ["a1", "b1", "c1", "d1", "task"])))
    ask.full("task b1")
    ask.full("task a1 c1 d1")
    ask.full("task b1")
    assert first_request(ask, "task", after=4) == "task\n\nSay a1.\nSay c1.\nSay d1."


def test_the_callers_objects_and_earlier_turns_do_not_change():
    cached = {"type": "text", "text": "manual", "cache_control": {"type": "ephemeral"}}
    chat = [{"role": "system", "content": "rules"}, {"role": "user", "content": [cached]}]
    before = copy.deepcopy(chat)
    system, user = first_request(echo(says("please")), chat)
    assert chat == before and system == before[0]
    assert user["content"] == [cached, {"type": "text", "text": "Say please."}]


def test_after_a_tool_result_the_reminder_joins_it():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    chat = [
        *TASK,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
    ]
    reminded = {**chat[-1], "content": "42\n\nSay please."}  # Mistral refuses a user turn here
    assert first_request(echo(says("please")), chat) == [*chat[:-1], reminded]


def test_a_prefill_stays_last():
    prefill = {"role": "assistant", "content": "{"}
    user, last = first_request(echo(says("please")), [*TASK, prefill])
    assert user["content"] == "task\n\nSay please." and last == prefill


def test_a_feedback_parameter_gets_the_reminder():
    @with_feedback(validators=[says("please")], remind=True, max_attempts=1)
    def ask(topic, feedback=None):
        return f"{topic}: {feedback}"

    assert [ask.full("cats").raw_output for _ in range(6)][4:] == [
        "cats: None",
        "cats: Say please.",
    ]


def test_a_retry_keeps_the_reminder_in_a_feedback_parameter():
    @with_feedback(validators=[says("please")], remind=True, max_attempts=2)
    def ask(topic, feedback=None):
        return topic

    for _ in range(5):
        ask.with_options(max_attempts=1).full("cats")
    last = ask.full("cats").history[-1]
    assert last.request == "Say please.\nprivate feedback on please" and last.strategy == "restate"


def test_a_request_with_no_place_for_rules_fails_on_the_first_call():
    ask = echo(says("please"), apply_feedback=lambda feedback, request: request)
    with pytest.raises(ConfigurationError, match=r"remind=True cannot tell.*request_arg"):
        ask({"topic": "cats"})


def test_always_states_every_rule_of_the_answer_from_the_first_call(telemetry):
    model = ScriptedModel('{"a": "please"}')
    options = {"validators": [contains("please"), shadow(contains("thanks"))], "remind": "always"}
    options |= {"extract": parse_as(dict[str, str]), "input_validators": [contains("task")]}
    run(request="task", invoke=model, **options)
    assert '"please"' in model.requests[0] and "one JSON object" in model.requests[0]
    assert "thanks" not in model.requests[0] and '"task"' not in model.requests[0]
    assert telemetry.spans[0].attributes["feedback.reminders"] == ("contains", "extract")


def test_the_span_tells_only_of_a_reminder_that_was_given(telemetry):
    with_feedback(validators=[contains("please")], remind=True)(ScriptedModel("please"))("task")
    assert "feedback.reminders" not in telemetry.spans[0].attributes
