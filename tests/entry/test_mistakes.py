"""A newcomer's mistakes get an error that names the mend."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

import pydantic
import pytest

from feedback_middleware import Budget, ConfigurationError, Usage, record_usage, with_feedback
from feedback_middleware.oversight import Store
from feedback_middleware.policies import secrets
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import contains, length, parse_as
from tests.samples import TASK, completion


class Ticket(pydantic.BaseModel):
    title: str


@dataclass
class Note:
    title: str


class Row(TypedDict):
    title: str


class Pair(NamedTuple):
    title: str


@pytest.mark.parametrize(
    ("options", "mend"),
    [
        ({"input_validators": [secrets]}, r"write secrets\(\.\.\.\)"),
        ({"validators": [contains]}, r"write contains\(\.\.\.\)"),
        ({"extract": Ticket}, r"parse_as\(Ticket\)"),
        ({"extract": Note}, r"parse_as\(Note\)"),
        ({"extract": Row}, r"parse_as\(Row\)"),
        ({"extract": Pair}, r"parse_as\(Pair\)"),
        ({"extract": list[int]}, r"parse_as\(list\[int\]\)"),
        ({"extract": int | None}, r"parse_as\((int \| None|Optional\[int\])\)"),
        ({"extract": Literal["a"]}, r"parse_as\(Literal\['a'\]\)"),
        ({"on_finish": Store}, r"Store\(\)\.record"),
        ({"validators": [parse_as(Ticket)]}, "goes in extract="),
    ],
)
def test_a_misplaced_part_fails_at_decoration(options, mend):
    with pytest.raises(ConfigurationError, match=mend):
        with_feedback(**options)(ScriptedModel())


def test_a_store_in_place_of_its_method_fails_at_decoration(tmp_path):
    with pytest.raises(ConfigurationError, match=r"Store\(\)\.record"):
        with_feedback(on_finish=[Store(str(tmp_path / "calls.db"))])(ScriptedModel())


@pytest.mark.parametrize(("extract", "output"), [(int, 7), (lambda raw: Note(raw), Note("7"))])
def test_a_converter_or_a_wrapped_type_may_extract(extract, output):
    assert with_feedback(extract=extract)(ScriptedModel("7"))(TASK) == output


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
