"""Feedback says what would be accepted, and can stand without the rejected answer."""

import datetime
import enum
import json
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from feedback_middleware import RetryableFailure
from feedback_middleware import validators as v
from feedback_middleware.testing import ScriptedModel
from tests.samples import completion

TRIANGLE = {
    "type": "object",
    "properties": {"base": {"type": "integer"}, "unit": {"enum": ["cm", "m"]}},
    "required": ["base"],
    "additionalProperties": False,
}
SHAPE = '{"base": <integer>, "unit": <one of "cm", "m", optional>}'
SENTENCE = f"Answer with one JSON object and nothing else, shaped like this: {SHAPE}"


def rejection_of(validator, output):
    with pytest.raises(RetryableFailure) as caught:
        validator(output)
    return caught.value


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid")
    price: float = Field(gt=0)


class Note(BaseModel):
    kind: Literal["note"]


class Order(BaseModel):
    lines: list[Line]
    by_shop: dict[str, Line] = {}
    extra: Line | Note | None = None


class Tree(BaseModel):
    children: list["Tree"]


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (Colour, '<one of "red", "blue">'),
        (list[int | None], "[<integer or null>, ...]"),
        (tuple[str, datetime.date], "[<string>, <string, format YYYY-MM-DD>]"),
        (dict[str, Line], '{<key>: {"price": <number, more than 0>}, ...}'),
        (Note, '{"kind": "note"}'),
        (Tree, '{"children": [<another such object>, ...]}'),
        ({"allOf": [TRIANGLE, {"required": ["unit"]}]}, '"unit": <one of "cm", "m">}'),
    ],
)
def test_the_rule_shows_the_shape(kind, shape):
    assert shape in v.conforms_to(kind).rule
    assert v.parse_as(kind).rule == v.conforms_to(kind).rule


def test_a_vast_schema_has_a_short_shape_that_keeps_required_fields():
    doubling = {
        f"n{i}": {"properties": {side: {"$ref": f"#/$defs/n{i + 1}"} for side in "abcdef"}}
        for i in range(30)
    }
    wide = {f"field_{i}": {"enum": list(range(500))} for i in range(100)}
    deep = v.conforms_to({"$defs": {**doubling, "n30": {}}, "$ref": "#/$defs/n0"}).rule
    broad = v.conforms_to({"properties": wide, "required": ["field_99"]}).rule
    assert len(deep) < 1300 and '{"a": <{"a": <object, optional>' in deep
    assert len(broad) < 1300 and '{"field_99": <one of 500 values' in broad


@pytest.mark.parametrize(
    "answer",
    [
        '{"base": "ten"}',
        '{"base": 1, "made_up": 2}',
        '{"base": ',
        "The area is 25.",
        "<think>Let me see",
        completion("The area of a triangle is", finish="length"),
    ],
)
def test_every_rejected_answer_hears_the_shape(answer):
    rejection = rejection_of(v.conforms_to(TRIANGLE), answer)
    assert rejection.feedback.endswith(f"\n{SENTENCE}")
    assert rejection.wanted == SENTENCE


def test_what_a_shape_cannot_show_is_wanted_too():
    class Even(BaseModel):
        number: int

        @field_validator("number")
        def is_even(cls, number):
            if number % 2:
                raise ValueError("must be even")

    assert "must be even" in rejection_of(v.parse_as(Even), '{"number": 1}').wanted


@pytest.mark.parametrize("schema", [Order, Order.model_json_schema()])
def test_bad_fields_hold_only_the_schemas_words(schema):
    lines = [{"price": -1}, {}, {"price": 1, "Ann Lee": 1}]
    answer = {"lines": lines, "by_shop": {"Ann Lee": {"price": 0}}, "extra": {"price": 0}}
    fields = set(rejection_of(v.conforms_to(schema), json.dumps(answer)).fields)
    assert fields >= {"lines.*.price", "by_shop.*.price", "(unknown key)"}
    assert fields - {"lines.*.price", "by_shop.*.price", "(unknown key)"} in (
        {"extra.price"},
        {"extra.price", "extra.kind"},
    )


@pytest.mark.parametrize(
    "answer",
    [
        completion(None, calls=[("area", "{}")]),
        completion(None, calls=[("area", '{"base": ')]),
        completion(None, calls=[("area", '{"base": 1}')], finish="length"),
        completion(None, calls=[("volume", "{}")]),
        completion("It is 25."),
    ],
)
def test_every_rejected_tool_call_hears_the_shape(answer):
    rejection = rejection_of(v.tool_calls({"area": TRIANGLE}, required=True), answer)
    assert SHAPE in rejection.feedback and SHAPE in rejection.wanted
    assert "volume" not in rejection.wanted


def test_a_tool_calls_bad_fields_name_the_tool():
    answer = completion(None, calls=[("area", "{}"), ("made_up", "{}")])
    assert rejection_of(v.tool_calls({"area": TRIANGLE}), answer).fields == ("area.base",)


@pytest.mark.parametrize(
    ("validator", "rule"),
    [
        (v.contains("a", "b"), 'The answer must include "a", "b".'),
        (v.excludes("x"), 'The answer must not contain "x".'),
        (v.one_of("a"), 'The answer must be exactly one of "a", with nothing else.'),
        (v.matches("a+"), "The answer must match the pattern a+"),
        (v.length(min=2, unit="words"), "The answer must have at least 2 words."),
        (v.length(max=1, feedback="Be brief."), "Be brief."),
        (v.check(str.isupper, "Shout."), "Shout."),
        (v.has_fields("a"), 'Answer with JSON that has a value for each of these fields: "a".'),
        (
            v.allowed_commands("ls"),
            'A shell command must be plain, and use only "ls". It may not redirect into a file.',
        ),
    ],
)
def test_the_rule_is_what_a_rejection_wants(validator, rule):
    assert validator.rule == rejection_of(validator, "xyz").wanted == rule


def test_words_that_depend_on_the_call_are_no_rule():
    assert v.check(bool, lambda text: f"Not {text}.").rule is None
    assert v.judge(ScriptedModel("PASS"), lambda call: "Answers it.").rule is None
    assert v.judge(ScriptedModel("PASS"), "Polite.").rule.endswith("rubric: Polite.")
