import dataclasses
import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from feedback_middleware import ConfigurationError, RetryableFailure, TerminalFailure
from feedback_middleware.adapters import text_of
from feedback_middleware.validators import conforms_to, has_fields, parse_as
from tests.samples import completion, feedback_of


class Line(BaseModel):
    price: float = Field(gt=0)


class Order(BaseModel):
    name: str
    lines: list[Line]


CLEAN = '{\n  "name": "a } [b",\n  "lines": [{"price": 2.5}]\n}'
DRESSINGS = [
    "@",
    "```json\n@\n```",
    "```JSON\n@\n```",
    "```Json\n@```",
    "```\n@\n```",
    "~~~json\n@\n~~~",
    "`@`",
    "Here you go:\n@",
    "@\nLet me know if that helps!",
    "Sure [1], as {requested} (see [the docs](x)):\n```json\n@\n```\nIt's in the range [0, 1).",
    "\ufeff@",
    "\ufeff```json\r\n@\r\n```\r\n",
    '<think>Perhaps {"name": "draft"}?</think>\n@',
    "<THINK>\nhmm {\n</THINK>```json\n@\n```",
    "@\n\nOnce more:\n@",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)
OBJECTS = st.dictionaries(st.text(), VALUES, min_size=1, max_size=4)
as_dict = parse_as(dict, repair=False)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("dressing", DRESSINGS)
def test_an_answer_as_models_write_it_needs_no_retry(mode, dressing, line_end):
    answer = dressing.replace("@", CLEAN.replace("\n", line_end))
    model, ask, _ = mode.decorated(answer, extract=parse_as(Order))
    assert ask() == Order.model_validate_json(CLEAN)
    assert model.calls == 1


@given(OBJECTS, st.sampled_from(DRESSINGS), st.sampled_from([None, 2]), st.booleans())
def test_any_object_is_found_in_any_dressing(value, dressing, indent, is_ascii):
    text = json.dumps(value, indent=indent, ensure_ascii=is_ascii)
    assert as_dict(dressing.replace("@", text)) == value


@given(OBJECTS, st.data())
def test_no_part_of_a_cut_off_object_is_taken_for_the_answer(value, data):
    text = json.dumps(value)
    cut = text[: data.draw(st.integers(1, len(text) - 1))]
    assert "cut off" in feedback_of(as_dict, f"Here it is: {cut}")


@settings(max_examples=1000)
@given(st.lists(st.sampled_from([*'{}[]":,\\ \n`1-e', '"a"', "true", "nul", "<think>", "\ud800"])))
def test_noise_gives_a_value_or_bounded_feedback(pieces):
    try:
        assert isinstance(as_dict("".join(pieces)), dict)
    except RetryableFailure as failure:
        assert 0 < len(failure.feedback) <= 4000


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ('{"a": 1} or maybe {"a": 2}', "2 different JSON values"),
        ('{"a": 1} or maybe {"a": 2', "cut off"),
        ('{"a": {"b": 1}, "c": tr', "cut off"),
        ("<think>I wonder", "cut off"),
        ('{"a": 1, "a": 2}', "two different values"),
        ('{"a": {"b": 1},}', "not valid"),
        ("{'a': 1}", "not valid"),
        ('{"a": NaN}', "finite"),
        ("No idea.", "no JSON"),
        ("", "no JSON"),
    ],
)
def test_it_names_the_cause_and_never_guesses(answer, cause):
    assert cause in feedback_of(as_dict, answer)


@pytest.mark.parametrize("text", ['{"a": 1}', '{"a": '])
@pytest.mark.parametrize(
    "options",
    [{"extract": as_dict}, {"extract": text_of, "validators": [conforms_to({"type": "object"})]}],
)
def test_a_cut_off_answer_fails_as_cut_off_even_if_it_parses(mode, text, options):
    _, _, full = mode.decorated(completion(text, finish="length"), max_attempts=1, **options)
    assert "cut off by the token limit" in full().final_failure.feedback


ORDER_SCHEMAS = [Order, Order.model_json_schema()]


@pytest.mark.parametrize("schema", ORDER_SCHEMAS)
def test_feedback_lists_every_bad_field_by_path(schema):
    feedback = feedback_of(conforms_to(schema), '{"lines": [{"price": 1}, {"price": -4}, {}]}')
    assert "- name: is missing" in feedback and "- lines.2.price: is missing" in feedback
    assert "lines.1.price" in feedback and "-4" in feedback and "lines.0" not in feedback


@pytest.mark.parametrize("schema", ORDER_SCHEMAS)
def test_feedback_is_bounded(schema):
    answer = json.dumps({"name": "a", "lines": [{"price": "x" * 500}] * 900})
    feedback = feedback_of(conforms_to(schema), answer)
    assert len(feedback) <= 4000 and "more:" in feedback


@dataclasses.dataclass
class Point:
    x: int


class Size(TypedDict):
    width: int


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        (Point, 'It is {"x": 1}.', Point(1)),
        (Size, '{"width": 2}', {"width": 2}),
        (list[int], "The numbers:\n[1, 2]", [1, 2]),
        (int, "```\n42\n```", 42),
        (Point, completion(None, calls=[("Point", '{"x": 3}')]), Point(3)),
    ],
)
def test_parse_as_takes_any_type(kind, answer, value):
    assert parse_as(kind)(answer) == value


def test_a_remote_ref_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        with pytest.raises(ConfigurationError, match="never fetched"):
            conforms_to({"properties": {"a": {"$ref": url}}})
        with pytest.raises(BlockingIOError):
            server.accept()


def test_has_fields_follows_paths_in_responses_and_text():
    assert has_fields("choices.0.message")(completion("hi")) is None
    feedback = feedback_of(has_fields("a.0", "a.1", "b"), '{"a": [0], "b": null}')
    assert "a.1: is missing" in feedback and "b: is missing" in feedback and "a.0" not in feedback


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize("schema", [list, {"type": "array", "items": {"$ref": "#"}}])
def test_depth_is_limited_without_a_recursion_error(schema):
    assert conforms_to(schema)("[" * 100 + "]" * 100) is None
    for answer in ("[" * 201 + "]" * 201, '{"a":' * 100_000, nested(201), nested(5000)):
        assert "nested too deeply" in feedback_of(conforms_to(schema), answer)


def test_an_answer_over_ten_megabytes_is_terminal():
    with pytest.raises(TerminalFailure, match="10 MB"):
        as_dict('{"a": "' + "é" * 5_000_000 + '"}')
