import dataclasses
import datetime
import json
from decimal import Decimal
from functools import wraps
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, field_validator

from feedback_middleware import (
    Call,
    ConfigurationError,
    RetryableFailure,
    run,
    shadow,
    with_feedback,
)
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import parse_as, quotes_from
from feedback_middleware.validators._quotes import _Source
from tests.samples import completion

SOURCE = "ACME  GmbH owes\r\n1,200.50 euros. It’s “ﬁnal” in Stra\u00adße 7."


@dataclasses.dataclass
class Claim:
    quote: str | None


class Report(BaseModel):
    summary: str
    claims: list[Claim]


def faults(output, fields, source=SOURCE):
    try:
        quotes_from("text", fields=fields)(output, call=Call({"text": source}))
    except RetryableFailure as failure:
        return failure
    return None


@pytest.mark.parametrize(
    "value",
    ["acme gmbh", "owes 1,200.50", 'It\'s "final"', "STRASSE 7", 1200.5, 7, None, ["euros"]],
)
def test_a_copy_passes_whatever_its_spacing_case_and_typography(value):
    assert faults({"a": value, "b": "made up"}, ["a"]) is None


@pytest.mark.parametrize("value", ["ACME Ltd", "owes euros", 200, ["euros", "yen"], {"b": "yen"}])
def test_anything_else_is_named(value):
    assert "is not in the text" in faults({"a": value}, "a").feedback


@pytest.mark.parametrize("path", ["claims.quote", "claims.*.quote", "claims.1.quote"])
@pytest.mark.parametrize("form", [dict, json.dumps, lambda d: completion(json.dumps(d)), None])
def test_paths_go_through_lists_in_any_form_of_answer(form, path):
    data = {"summary": "Own words.", "claims": [{"quote": "euros"}, {"quote": "yen"}]}
    rejection = faults((form or Report.model_validate)(data), [path])
    assert 'claims.1.quote: "yen"' in rejection.feedback and "claims.0" not in rejection.feedback
    assert rejection.fields == (path,) and "yen" not in rejection.wanted


def test_a_path_that_leads_nowhere_does_not_pass():
    assert "qoute: is missing" in faults(Claim("euros"), ["qoute"]).feedback
    assert "is missing" in faults({"a": "euros"}, ["a.b"]).feedback


def test_without_fields_every_text_is_a_quotation():
    assert faults({"a": ["euros"], "n": 3}, None) is None and faults('"acme gmbh"', None) is None
    assert faults({"a": ["yen"]}, None) and faults("yen", None)
    assert faults('{"a": ["euros"]}', None) is None


def test_the_source_may_be_a_conversation():
    messages = [{"role": "system", "content": SOURCE}, {"role": "user", "content": "Who owes?"}]
    assert faults({"a": "ACME"}, "a", messages) is None


def test_feedback_that_repeats_an_invention_does_not_make_it_a_quotation():
    model = ScriptedModel('{"quote": "yen"}', '{"quote": "yen"}', '{"quote": "euros"}')

    @with_feedback(extract=parse_as(Claim), validators=[quotes_from("text", fields=["quote"])])
    def read(text):
        return model(text)

    assert read(SOURCE) == Claim("euros") and "yen" in model.requests[1]


def test_a_wrong_argument_names_the_right_ones():
    with pytest.raises(ConfigurationError, match='the call has "text"'):
        quotes_from("document", fields=["a"])({"a": "b"}, call=Call({"text": SOURCE}))


@pytest.mark.parametrize(
    ("source", "held", "not_held"),
    [
        ("1.234,56 EUR and 89,90", [1234.56, 89.9, "89,90", "1234.56"], [1.234, 89, 90, "89", 56]),
        ("89,90 and 1.234", [1234], [1.234]),
        ("9.50 and 1.234 and 5,678", [1.234, 5678], [1234, 5.678]),
        ("We sold 1,200.", [1200], [1.2, 200, 1]),
        ("Balance: -50.00", [-50, "-50.00"], [50, "50.00", "50"]),
        ("\u2212$50, EUR-60, 70.00- and (80.00)", [-50, -60, -70, -80], [50, 60, 70, 80, "$50"]),
        ("10-20 days\n- 30 more\u201440 (50)", [10, 20, 30, 40, 50], [-20, -30, -40, -50]),
        ("Total 1 234,56", [1234.56, "1 234,56"], [1, 234.56, "234,56"]),
        ("Widget 2 150.00 300.00", [2, 150, 300], [2150]),
        ("Widget,2,150.00\n1,2,3", [2, 150, 3], [2150, 1.2, 123]),
        ("1,23,456 or .5 or 2e3 or \u0664\u0662", [123456, 0.5, 2000, 42], [23456, 5, 2, 3]),
        ("v1.2.3, 10\u00b2, 4\u00bd, id a7f", [10], [1.2, 2.3, 102, 4, 41, 7, "1.2"]),
        ("\u4ef7\u683c100\u5143, 12kg", [100, 12, "kg", "12 kg", "\u683c100"], [10, "10"]),
        ("INV-10492.", ["INV-10492", "inv\u201110492", 10492], ["INV-104", "NV-10492", -10492]),
        ("A-INV-104-B", ["A-INV-104-B"], ["INV-104-B", "A-INV-104"]),
        ("$50/month, 10:00-12:00", ["$50", "10:00", "12:00"], ["$5"]),
        ("rooms 1 2, DE89 3704 0044 0532", ["DE89370400440532"], ["12", "rooms 12"]),
        ("It is illegal to re-sign.", ["illegal", "re-sign"], ["legal", "resign", "is ill"]),
        ("a well-\r\nknown inter-\n national firm", ["well-known international firm"], ["wel"]),
        ("inter\u00ad\nnational", ["international"], ["national"]),
        ("1.234,- EUR", [1234], [1.234]),
        ("Ask jo.b@x.co.uk.", ["jo.b@x.co.uk", "@x.co.uk"], ["b@x.co.uk", "jo.b@x.co"]),
        ("1", [1], [float("nan"), float("inf"), Decimal("sNaN"), 10**30]),
    ],
)
def test_a_number_or_code_matches_whole_in_the_sources_notation(source, held, not_held):
    assert [value for value in held if faults({"a": value}, "a", source)] == []
    assert [value for value in not_held if not faults({"a": value}, "a", source)] == []


@pytest.mark.parametrize(
    "form", [str, datetime.date.fromisoformat, datetime.datetime.fromisoformat]
)
@pytest.mark.parametrize(
    "written",
    [
        "4 March 2026",
        "the 4th of March, 2026",
        "Mar. 4, 2026",
        "4. März 2026",
        "04-MAR-2026",
        "04.03.2026",
        "04/03/26 (sent 28/02/26)",
        "3/4/2026 (sent 2/28/2026)",
        "2026-03-04T10:00:00Z",
        "2026年3月4日",
    ],
)
def test_a_date_matches_by_its_value(written, form):
    assert faults({"a": form("2026-03-04")}, "a", f"Due on {written}.") is None
    for other in ("2026-04-03", "2026-03-14", "2025-03-04"):
        assert faults({"a": form(other)}, "a", f"Due on {written}.")


@pytest.mark.parametrize(
    ("source", "value"),
    [("03/04/2026", "2026-03-04"), ("1.234 EUR", 1234), ("1,50 or 2.50 or 1,234", 1234)],
)
def test_what_has_two_readings_is_named(source, value):
    assert "only one way to read" in faults({"a": value}, "a", source).feedback


NOTATIONS = [",.", ".,", " ,", " .", "\u00a0,", "\u202f,", "'.", "\u2019.", ("", "."), ("", ",")]
AMOUNTS = st.integers(-(10**10), 10**10).map(lambda cents: Decimal(cents) / 100)
NEGATIVES = ["-{}", "\u2212{}", "-${}", "{}-", "({})"]


@given(
    st.lists(AMOUNTS, min_size=1, max_size=3),
    st.sampled_from(NOTATIONS),
    st.sampled_from(NEGATIVES),
)
def test_no_number_passes_that_the_source_does_not_hold(amounts, notation, negative):
    def written(amount):
        digits = f"{abs(amount):,.2f}".translate({44: notation[0], 46: notation[1]})
        return negative.format(digits) if amount < 0 else digits

    source = "Paid " + " and ".join(map(written, amounts)) + " in all."
    digits = f"{abs(amounts[0]):.2f}".replace(".", "")
    parts = {digits[i:j] for i in range(len(digits)) for j in range(i + 1, len(digits) + 1)}
    near = {s * Decimal(part) / 10**e for part in parts for e in (0, 2, 3) for s in (1, -1)}
    held = _Source(source)
    assert {value for value in {*amounts, *near} if not held.fault_in(value)} == set(amounts)


def test_prose_after_json_is_not_passed_unread():
    validator, call = quotes_from("document"), Call({"document": "She said hello."})
    assert validator('```json\n{"quote": "hello"}\n```', call=call) is None
    with pytest.raises(RetryableFailure, match="not in the text"):
        validator('{"quote": "hello"} She also said goodbye.', call=call)


_SAID = "Refunds take 90 days."


def _quoting(messages):
    @with_feedback(validators=[quotes_from("messages")], max_attempts=1)
    def answer(messages):
        return _SAID

    return answer.full([{"role": "user", "content": "How long?"}, *messages]).outcome


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "assistant", "content": _SAID},
        {"role": "assistant", "content": [{"type": "text", "text": _SAID}]},
        {"role": "model", "parts": [{"text": _SAID}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": f'{{"a": "{_SAID}"}}'},
        ("ai", _SAID),
    ],
)
def test_the_models_own_words_are_no_source(turn):
    assert _quoting([turn]) == "exhausted"


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "system", "content": _SAID},
        ("system", _SAID),
        {"role": "tool", "tool_call_id": "1", "content": _SAID},
        {"role": "assistant", "content": [{"type": "mcp_tool_result", "content": _SAID}]},
        {"type": "mcp_call", "call_id": "1", "output": _SAID},
    ],
)
def test_instructions_and_what_tools_found_are_sources(turn):
    assert _quoting([turn]) == "passed"


def decorated(kind, check):
    return with_feedback(extract=parse_as(kind), validators=[check])(lambda text: "{}")


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        (Report, {"fields": ["vat"]}, 'Report has only "summary", "claims"'),
        (list[Report] | None, {"fields": ["claims.*.qoute"]}, 'Claim has only "quote"'),
        (Report, {"fields": ["claims.quote"], "source": "claims.chunk"}, "'claims.chunk', but"),
        (Report, {"fields": ["claims[].quote"]}, "Write 'claims.quote'"),
        (Report, {"fields": ["claims[*].quote"]}, "Write 'claims.quote'"),
        (Report, {"fields": ["claims[0].quote"]}, "Write 'claims.0.quote'"),
    ],
)
def test_a_path_that_no_answer_can_have_is_refused_at_once(kind, options, said):
    with pytest.raises(ConfigurationError, match=said):
        decorated(kind, quotes_from("text", **options))


def test_a_path_that_an_answer_may_have_is_not_refused():
    class Open(BaseModel, extra="allow"):
        total: str = Field("", alias="Total")

    for kind, path in [(Open, "vat"), (Open, "total"), (dict, "vat"), (Claim | Report, "summary")]:
        assert decorated(kind, quotes_from("text", [path]))
    assert decorated(Open, shadow(quotes_from("txt")))("a") == Open()


def test_a_misspelt_argument_is_refused_before_the_model_is_called():
    with pytest.raises(ConfigurationError, match='the call has "text"'):
        decorated(Report, quotes_from("txt"))
    with pytest.raises(ConfigurationError, match='the call has "text"'):
        run(request="a", invoke=lambda text: pytest.fail(), validators=[quotes_from("txt")])
    ask = with_feedback(validators=[quotes_from("txt")])(lambda prompt, **others: "a")
    assert ask("task", txt="a b") == "a"


@pytest.mark.parametrize("path", ["first.text", "second.text"])
def test_a_validator_may_give_a_field_another_type(path):
    class Converted(BaseModel):
        first: Annotated[Claim, AfterValidator(lambda claim: {"text": claim.quote})]
        second: Claim

        @field_validator("second")
        @classmethod
        def convert(cls, claim):
            return {"text": claim.quote}

    answer = '{"first": {"quote": "a"}, "second": {"quote": "a"}}'
    checked = with_feedback(extract=parse_as(Converted), validators=[quotes_from("text", [path])])
    assert checked(lambda text: answer)("a").second == {"text": "a"}


def test_a_wrapper_may_take_the_argument():
    @with_feedback(validators=[quotes_from("text")])
    @wraps(lambda prompt: None)
    def ask(prompt, *, text):
        return "a"

    assert ask("task", text="a b") == "a"
