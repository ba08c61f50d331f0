"""A JSON Schema means what its specification says."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.validators import conforms_to, parse_as
from feedback_middleware.validators._json_schema import searcher
from tests.samples import feedback_of

LETTERS = r"^\p{L}+$"
DRAFT = "https://json-schema.org/draft/2020-12/schema"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"properties": {"a": True, "b": False}}, {"a": 1}, {"b": 1}),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.1}, 1e308, 1e-5),
        ({"type": "string"}, "null", None),
        ({"type": "string"}, "42", 42),
        ({"$ref": DRAFT}, {"type": "string"}, {"type": 1}),
        ({"pattern": r"\A(?P<digit>[0-9])\Z"}, "1", "12"),
        ({"format": "date"}, "2026-03-14", "next Tuesday!"),
        ({"format": "date-time"}, "2026-03-14T09:26:53.5+01:00", "next Tuesday!"),
        ({"format": "date-time"}, "2026-03-14T09:26:53Z", "2026-02-30T09:26:53Z"),
        ({"format": "time"}, "09:26:53Z", "9 am"),
        ({"format": "duration"}, "P1DT2H", "PT"),
        ({"format": "uri"}, "https://example.org/a%20b?c=d#e", "next Tuesday!"),
        ({"format": "uri-reference"}, "../a", "a b"),
        ({"format": "iri"}, "https://example.org/größe", "größe"),
        ({"format": "hostname"}, "a-1.example.org", "-a.example.org"),
        ({"format": "email"}, "ann@example.org", "meet @ noon"),
        ({"format": "json-pointer"}, "/a/~0", "a"),
    ],
)
def test_keywords_and_formats(schema, good, bad):
    validator = pickle.loads(pickle.dumps(conforms_to(schema)))
    assert validator(json.dumps(good)) is None
    assert "JSON must be corrected" in feedback_of(validator, json.dumps(bad))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": LETTERS}, "Žofie", "R2"),
        ({"pattern": LETTERS}, "a", "\ud800"),
        ({"pattern": r"^\d$"}, "1", "1\n"),
        ({"patternProperties": {LETTERS: {"type": "integer"}}}, {"é": 1}, {"é": "x"}),
        ({"patternProperties": {LETTERS: True}, "additionalProperties": False}, {"é": 1}, {"1": 1}),
        ({"$schema": DRAFT, "pattern": LETTERS, "items": {"$ref": "#"}}, ["é"], ["1"]),
    ],
)
def test_patterns_are_ecmascripts_in_any_thread(schema, good, bad):
    pytest.importorskip("regress")
    validator = conforms_to(schema)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(validator, json.dumps(good)).result() is None
    assert "JSON must be corrected" in feedback_of(validator, json.dumps(bad))


def test_without_regress_pythons_patterns_still_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "regress", None)
    searcher.cache_clear()
    assert "does not match" in feedback_of(conforms_to({"pattern": "^x+y$"}), '"y"')
    with pytest.raises(ConfigurationError, match=r"feedback-middleware\[jsonschema\]"):
        conforms_to({"pattern": LETTERS})


def test_a_broken_pattern_fails_at_once():
    with pytest.raises(ConfigurationError, match=r"pattern|regular expression"):
        conforms_to({"properties": {"a": {"pattern": "("}}})


def test_a_schema_may_be_true_or_false():
    assert conforms_to(True)("[1]") is None
    assert feedback_of(conforms_to(False), "[1]")


def test_a_string_needs_no_quotes():
    assert conforms_to({"type": "string"})("Paris") is None
    assert parse_as(str)("42") == "42"


@pytest.mark.parametrize(
    "draft",
    [
        *(f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 6, 7)),
        *(f"https://json-schema.org/draft/{n}/schema" for n in ("2019-09", "2020-12")),
    ],
)
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2027-02-28", "2027-02-31"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
        ("ipv4", "10.0.0.1", "10.0.0"),
        ("regex", "a+", "("),
    ],
)
def test_formats_are_checked_under_every_draft(draft, name, good, bad):
    validator = conforms_to({"$schema": draft, "properties": {"a": {"format": name}}})
    assert validator({"a": good}) is None
    assert name in feedback_of(validator, {"a": bad})


def tagged(kind, **fields):
    properties = {"kind": {"const": kind}, **{name: {"type": t} for name, t in fields.items()}}
    return {"type": "object", "properties": properties, "required": list(properties)}


PETS = [tagged("cat", lives="integer"), tagged("dog", breed="string")]


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
@pytest.mark.parametrize(
    ("variants", "pet", "fault"),
    [
        (PETS, {"kind": "cow"}, 'pet.kind: must be "cat" or "dog" (found "cow")'),
        (PETS, {"kind": "dog"}, "pet.breed: is missing"),
        (PETS, {"kind": "cat", "lives": "9"}, "pet.lives: \"9\" is not of type 'integer'"),
        (PETS, {"lives": 9}, "pet.kind: is missing"),
        ([{"anyOf": PETS}, {"type": "null"}], {"kind": "dog"}, "pet.breed: is missing"),
        ([*PETS, {"type": "null"}], 3, "pet: must be of type object or of type null (found 3)"),
        ([{"const": "a"}, {"enum": ["b"]}], "c", 'pet: must be "a" or "b" (found "c")'),
        (
            [{"required": ["a"]}, {"required": ["b"]}],
            {},
            "pet: fits none of the allowed forms. Fix one of these: pet.a is missing; or pet.b is "
            "missing",
        ),
    ],
)
def test_a_choice_names_the_fault_of_the_variant_that_was_meant(keyword, variants, pet, fault):
    validator = conforms_to({"properties": {"pet": {keyword: variants}}})
    assert feedback_of(validator, {"pet": pet}).splitlines()[1:-1] == [f"- {fault}"]


EITHER = {
    "properties": {"mail": {"type": "string"}, "phone": {"type": "string"}},
    "oneOf": [{"required": ["mail"]}, {"required": ["phone"]}],
}


def test_fitting_two_variants_is_named():
    assert 'as it has "mail", "phone"' in feedback_of(
        conforms_to(EITHER), {"mail": "", "phone": ""}
    )


@pytest.mark.parametrize(
    ("schema", "shape"),
    [
        (EITHER, '<{"mail": <string>} or {"phone": <string>}>'),
        (
            {"patternProperties": {"^x-": {"type": "integer"}}, "additionalProperties": False},
            "{<key matching ^x->: <integer>, ...}",
        ),
    ],
)
def test_a_shape_is_true(schema, shape):
    assert conforms_to(schema).rule.endswith(f"like this: {shape}")


@pytest.mark.parametrize("count", [45, 80, 500])
def test_a_long_shape_drops_no_required_key_in_silence(count):
    names = [f"field_{n}" for n in range(count)]
    fields = {name: {"type": "string"} for name in ["optional", *names]}
    rule = conforms_to({"properties": fields, "required": names}).rule
    shown = sum(f'"{name}"' in rule for name in names)
    assert shown == count if count < 100 else f"and {count - shown} more" in rule
