"""A newcomer's mistakes get an error that names the mend."""

import pydantic
import pytest

from feedback_middleware import Budget, ConfigurationError, Usage, record_usage, with_feedback
from feedback_middleware.policies import secrets
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import contains, length, parse_as
from tests.samples import TASK, completion


class Ticket(pydantic.BaseModel):
    title: str


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        ({"input_validators": [secrets]}, r"write secrets\(\.\.\.\)"),
        ({"validators": [contains]}, r"write contains\(\.\.\.\)"),
        ({"extract": Ticket}, r"parse_as\(Ticket\)"),
        ({"validators": [parse_as(Ticket)]}, "goes in extract="),
    ],
)
def test_a_misplaced_part_fails_at_decoration(options, mend):
    with pytest.raises(ConfigurationError, match=mend):
        with_feedback(**options)(ScriptedModel())


def test_a_request_that_cannot_hold_feedback_fails_at_decoration():
    def endpoint(body: Ticket):
        pass

    with pytest.raises(ConfigurationError, match="cannot be added to `body`"):
        with_feedback(validators=[contains("a")])(endpoint)


@pytest.mark.parametrize("option", ["validators", "input_validators"])
def test_a_validator_of_text_is_not_given_anything_else(mode, option):
    def is_polite(text: str):
        assert "rude" not in text

    with pytest.raises(ConfigurationError, match="takes a str"):
        mode.decorated(completion("rude"), **{option: [is_polite]})[1](TASK)


def test_feedback_on_the_input_speaks_of_the_request(mode):
    full = mode.decorated(input_validators=[length(max=1)])[2]
    assert full("long").final_failure.feedback.startswith("The request must have at most 1")


def test_a_mistyped_metric_is_not_zero(telemetry):
    with pytest.raises(AssertionError, match=r"feedback\.verdicts"):
        telemetry.metric("feedback.verdict")


def test_text_can_be_budgeted_from_a_script_or_a_streams_chunks():
    def stream(prompt):
        for usage in (None, {"prompt_tokens": 5, "completion_tokens": 2}):
            record_usage({"object": "chat.completion.chunk", "choices": [], "usage": usage})
            yield "hi"

    budgeted = with_feedback(budget=Budget(max_tokens=99))
    for function in (stream, ScriptedModel("hi", usage=Usage(5, 2))):
        assert budgeted(function).full("task").usage == Usage(5, 2)
