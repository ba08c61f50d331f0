"""No answer silently becomes a value that the model did not mean."""

import contextlib
import dataclasses
import json
import re
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from feedback_middleware import ConfigurationError, RetryableFailure, with_feedback
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import parse_as
from tests.samples import feedback_of
from tests.validators.test_json import DRESSINGS

TEXTS = st.text('ab"{}[]:, ', max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-20, 20) | st.just(1.5) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
STRUCTURES = st.lists(VALUES, min_size=1, max_size=3) | st.dictionaries(
    TEXTS, VALUES, min_size=1, max_size=3
)
PARSERS = [parse_as(kind) for kind in (dict, list, object)]
as_dict, as_list = PARSERS[:2]
as_strict_list = parse_as(list, repair=False)


def with_one_bracket_wrong(text):
    tokens = re.findall(r'"(?:[^"\\]|\\.)*"|\s+|.', text)
    for at in range(len(tokens) + 1):
        before, after = "".join(tokens[:at]), "".join(tokens[at:])
        yield from (before + bracket + after for bracket in "{}[]")
        if after[:1] in tuple("{}[]"):
            yield before + after[1:]


@settings(max_examples=100)
@given(STRUCTURES, st.sampled_from(DRESSINGS), st.sampled_from([None, 2]), st.sampled_from(PARSERS))
def test_a_dropped_or_added_bracket_gives_the_whole_value_or_feedback(value, form, indent, parse):
    for broken in with_one_bracket_wrong(json.dumps(value, indent=indent)):
        with contextlib.suppress(RetryableFailure):
            assert parse(form.replace("@", broken)) == value, broken


BRACKET_EDITS = st.tuples(st.integers(0, 200), st.sampled_from(["", *"{}[]"]))


@settings(max_examples=400)
@given(
    st.lists(VALUES, min_size=1, max_size=4),
    st.lists(BRACKET_EDITS, min_size=1, max_size=2),
    st.sampled_from(DRESSINGS),
    st.sampled_from([None, 2]),
)
def test_two_wrong_brackets_give_no_part_of_a_list(value, edits, form, indent):
    tokens = re.findall(r'"(?:[^"\\]|\\.)*"|\s+|[\w.-]+|.', json.dumps(value, indent=indent))
    for at, bracket in edits:
        places = [n for n, token in enumerate(tokens) if token in tuple("{}[]")]
        if bracket:
            tokens.insert(at % (len(tokens) + 1), bracket)
        else:
            del tokens[places[at % len(places)]]
    broken = "".join(tokens)
    with contextlib.suppress(ValueError):
        value = json.loads(broken)  # the two have cancelled out
    with contextlib.suppress(RetryableFailure):
        # Without its brackets, an empty list leaves what can only be read as a trailing comma.
        read = as_strict_list if re.search(r",\s*]", broken) else as_list
        assert read(form.replace("@", broken)) == value, broken


@settings(max_examples=300)
@given(
    st.lists(VALUES, min_size=1, max_size=3),
    st.lists(VALUES, min_size=1, max_size=2),
    st.sampled_from([", ", ",\n", "\n", ",\r\n  "]),
    st.sampled_from(["{inside}{gap}{outside}", "{outside}{gap}{inside}"]),
    st.sampled_from(DRESSINGS),
)
def test_a_list_never_has_fewer_items_than_the_answer(inside, outside, gap, order, form):
    rest = gap.join(map(json.dumps, outside))
    answer = order.format(inside=json.dumps(inside), gap=gap, outside=rest)
    assert feedback_of(as_list, form.replace("@", answer))


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (list, 'Here you go:\n[{"sku": "a"}], {"sku": "b"}\nDone.'),
        (list, '[{"sku": "a"}] and also {"sku": "b"}, I think.'),
        (list, 'First {"sku": "a",} and then [{"sku": "b"}]'),
        (list, 'They are [{"sku": "a"}], ... and so on.'),
        (list, "[1, 2]\nOr better:\n[1, 2, three]"),
        (list, "[1, 2]\nOr better:\n['a', 'b']"),
        (dict, '{"a": 1}\nCorrection:\n{a: 2}'),
        (dict, "{\"a\": 1}\nOr rather {'a': 2}."),
        (dict, '{"a": 1}\nOr rather:\n[{"a": 2}]'),
        (dict, '```json\n{"a": 1}\n```\n**Correction:** a is 2.'),
        (dict, '{"a": 1} Wait, a should be 2.'),
        (dict, "I found nothing, so I cannot even give `{}` here."),
        (dict, "`{}` would be wrong."),
        (dict, "For no text I return:\n`{}`\nBut I cannot open yours."),
        (dict, '{"a": 1}\nFinal:\n"a": 2}'),
        (dict, '{"a": 1}\nFinal:\n```json\na: 2\n```'),
        (list, '["a", "b"] and "c".'),
        (list, "[1, 2], 3 Done."),
        (list, '["a"] + ["a"]'),
        (dict, "I will not answer with { }, sorry."),
        (list, "It is not `[]`, but I cannot tell."),
    ],
)
def test_a_draft_a_part_or_a_mention_is_not_the_answer(kind, answer):
    assert feedback_of(parse_as(kind), answer)


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ("Nothing was found: `{}`", {}),
        ("```{}```", {}),
        ('{"a": 1}\nUse it so:\n```python\nb = {k: v for k in a}\n```', {"a": 1}),
        ('It is not `{}` but {"a": 1}.', {"a": 1}),
        ('As {a: <number>}, that is:\n{"a": 1}', {"a": 1}),
        ('{"a": 1}\n{"a": 1}', {"a": 1}),
        ('{"a": 1}\n\n2 of the tags, ["x", "y"], were left out. I corrected a typo.', {"a": 1}),
        ('{"a": 1}\n\n"a" is the count.\n[1] See page 2.', {"a": 1}),
        ('[{"a": 1}]\nOf these, {"a": 1} is a guess.', [{"a": 1}]),
    ],
)
def test_remarks_beside_the_answer_cost_no_retry(answer, value):
    assert parse_as(type(value))(answer) == value


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ('{"name": "Jo"}, "tags": ["a"]}', "a bracket is missing or one too many"),
        ('{"name": "Jo"}, "tags": "a', "a bracket is missing or one too many"),
        ('{"name": "Jo"}, // more\n tags: 1}', "a bracket is missing or one too many"),
        ('"name": "Jo", "boss": {"name": "Al"}', "a bracket is missing or one too many"),
        ('[None, {"name": "Jo"}]', "a bracket is missing or one too many"),
        ('null, {"a": 1}', "a bracket is missing or one too many"),
        ('{"a": [1,\n]}', "a comma stands before a closing bracket"),
        ('```json\n{"a": {"b": 1}\n```', "brackets do not match"),
        ('{"size": "5" wide"}', "stray quote"),
        ('{"said": "a "big" one"}', "stray quote"),
        ('{"size": 5", "n": 1}', "not valid"),
        ("{“a”: 1}", "straight quotes"),
        (r'{"formula": "\frac{\beta}{4}"}', "backslash"),
        (r'{"formula": "2 \times 3"}', "backslash"),
        (r'{"formula": "$a \neq b$"}', "backslash"),
        (r'{"formula": "\alpha"}', "backslash"),
        (r'{"path": "C:\temp\new"}', "backslash"),
        (r'{"pattern": "\bcat"}', "backslash"),
    ],
)
def test_the_cause_is_named(answer, cause):
    feedback = feedback_of(parse_as(dict, repair=False), answer)
    assert cause in feedback and "cut off" not in feedback


@pytest.mark.parametrize(
    "text", ["\\frac{\\beta}{4}", "a\nnew\tto\r\nx", "eq = 1\neq = 2", "Plan C:\nfirst", "p\fPage"]
)
def test_escapes_that_were_meant_pass(text):
    assert as_dict(json.dumps({"a": text})) == {"a": text}


@pytest.mark.parametrize(
    "form",
    [
        "[note: @]",
        "@, as you asked.",
        "@ for x in (0, 1]",
        'The "result": @',
        "See [a]. @",
        "1. @,",
    ],
)
def test_prose_around_a_whole_value_is_no_fragment(form):
    assert as_dict(form.replace("@", '{"a": 1}')) == {"a": 1}


class Review(BaseModel):
    problems: list[str] = []
    is_done: bool = Field(False, validation_alias=AliasChoices("is_done", "finished"))


@dataclasses.dataclass
class Stamped:
    problems: tuple[str, ...] = ()
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class Unwrapping(Review):
    @model_validator(mode="before")
    def unwrap(cls, data):
        return data["output"]


class Ticket(BaseModel):
    title: str
    review: Review | None = None


@pytest.mark.parametrize(
    ("kind", "answer", "cause"),
    [
        (Review, {"output": {"problems": ["x"]}}, 'wrapped in "output"'),
        (Review, {"is_done": True, "data": {"problems": ["x"]}}, 'wrapped in "data"'),
        (Review, {"result": [{"problems": ["x"]}]}, "none of the fields wanted"),
        (Stamped, {"output": {"problems": ["x"]}}, 'wrapped in "output"'),
        (Review, {"issues": ["x"]}, "none of the fields wanted"),
        (Review, {"is_done": True, "Problems": ["x"]}, 'Spell it "problems"'),
        (Ticket, {"title": "a", "review": {"Review": {"problems": []}}}, "review: has its fields"),
        (Ticket, {"Ticket": {"title": "a"}}, 'wrapped in "Ticket"'),
        (Ticket, Ticket.model_json_schema(), "JSON Schema itself"),
        (Ticket, {"title": "Ticket", "type": "object", "properties": {"title": "a"}}, "Schema"),
    ],
)
def test_an_answer_that_would_be_ignored_is_named(kind, answer, cause):
    assert cause in feedback_of(parse_as(kind), json.dumps(answer))


def test_an_empty_answer_an_extra_key_and_an_alias_pass():
    assert parse_as(Review)("{}") == Review()
    assert parse_as(Review)('{"problems": ["x"], "note": {"a": 1}}').problems == ["x"]
    assert parse_as(Review)('{"finished": true}').is_done
    assert parse_as(Unwrapping)('{"output": {"problems": ["x"]}}').problems == ["x"]


class Pick(BaseModel):
    city: str

    @field_validator("city")
    def is_offered(cls, city, info):
        if city not in info.context["cities"]:
            raise ValueError(f"must be one of {info.context['cities']}")
        return city


@pytest.mark.parametrize("context", [{"cities": ["Oslo"]}, lambda call: call.arguments])
def test_a_models_validators_get_the_context(context):
    model = ScriptedModel('{"city": "Rome"}', '{"city": "Oslo"}')

    @with_feedback(extract=parse_as(Pick, context=context))
    def pick(prompt, cities):
        return model(prompt)

    assert pick("Pick.", ["Oslo"]).city == "Oslo" and "one of ['Oslo']" in model.requests[1]


@pytest.mark.parametrize(("kind", "context"), [(Pick, "Oslo"), ({"type": "object"}, {})])
def test_a_context_that_cannot_be_used_fails_at_once(kind, context):
    with pytest.raises(ConfigurationError, match="context"):
        parse_as(kind, context=context)
