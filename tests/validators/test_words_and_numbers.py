"""Words in any script, the answer without its reasoning, and every digit of a number."""

from decimal import Decimal
from typing import Annotated, Any

import pydantic
import pytest

from feedback_middleware import Restart, RetryableFailure, with_feedback
from feedback_middleware.policies import pii
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import (
    check,
    contains,
    excludes,
    length,
    matches,
    parse_as,
    tool_calls,
)
from tests.samples import completion, feedback_of


def passes(validator, text):
    try:
        validator(text)
    except RetryableFailure:
        return False
    return True


def guarded(validator, text):
    """The outcome, and all that was shown of a stream of single characters."""
    results, shown = [], []

    @with_feedback(
        validators=[validator],
        stream="guarded",
        max_attempts=1,
        on_finish=results.append,
        on_exhausted_retries=lambda result: "",
    )
    def say(prompt):
        yield from text

    shown += [chunk for chunk in say("task") if not isinstance(chunk, Restart)]
    return results[0].outcome, "".join(shown)


@pytest.mark.parametrize(
    "word, text, is_there",
    [
        ("割引", "今なら割引をご利用いただけます。", True),
        ("折扣", "现在有折扣。", True),
        ("ส่วนลด", "รับส่วนลดวันนี้", True),
        ("할인", "지금 할인을 받으세요", True),
        ("SALE", "今ならSALE中です", True),
        ("cat", "a category", False),
        ("cat", "a bobcat", False),
        ("кот", "который", False),
        ("cat", "e\u0301cat", False),
    ],
)
def test_whole_words_in_any_script(word, text, is_there):
    assert passes(contains(word, whole_words=True), text) is is_there
    assert passes(excludes(word, whole_words=True), text) is not is_there
    outcome, shown = guarded(excludes(word, whole_words=True), text)
    assert (outcome == "exhausted" and word not in shown) if is_there else shown == text


@pytest.mark.parametrize(
    "text, words",
    [("今なら割引です。", 7), ("iPhone 15を買う", 5), ("지금 할인을 받으세요", 3), ("déjà vu", 2)],
)
def test_words_are_counted_in_any_script(text, words):
    assert passes(length(min=words, max=words, unit="words"), text)
    assert guarded(length(max=words, unit="words"), text) == ("passed", text)
    assert guarded(length(max=words - 1, unit="words"), text)[0] == "exhausted"


THOUGHT = "<think>Perhaps a refund, or else nothing at all.</think>\n\n42"


def test_checks_of_the_answer_skip_reasoning_and_those_that_forbid_read_it():
    for validator in (matches("refund"), check(lambda text: "refund" in text, "Say refund.")):
        assert not passes(validator, THOUGHT)
    assert passes(matches(r"^\d+$"), THOUGHT) and passes(matches("^<think>"), THOUGHT)
    assert "it had 2" in feedback_of(length(min=9), THOUGHT)
    assert guarded(length(max=9), THOUGHT) == ("passed", THOUGHT)
    assert not passes(excludes("refund"), THOUGHT)


LARGE = "12345678901234567.89"


class Line(pydantic.BaseModel):
    price: Decimal = pydantic.Field(decimal_places=2)


class Invoice(pydantic.BaseModel, strict=True):
    total: Decimal | None
    lines: list[Line] = []
    by_name: dict[str, Decimal] = {}
    rate: float = 0
    either: float | str = 0
    note: Any = None


@pytest.mark.parametrize(
    "answer", [str, lambda text: completion(None, calls=[("Invoice", text)])], ids=["text", "call"]
)
def test_a_decimal_has_every_digit_and_other_numbers_stay_numbers(answer):
    text = (
        f'{{"total": {LARGE}, "lines": [{{"price": -{LARGE}}}], "by_name": {{"a": {LARGE}}}, '
        f'"rate": 0.5, "either": 0.5, "note": 0.5}}'
    )
    invoice = parse_as(Invoice)(answer(text))
    assert invoice.total == -invoice.lines[0].price == invoice.by_name["a"] == Decimal(LARGE)
    assert invoice.rate == invoice.either == invoice.note == 0.5


def test_a_decimal_by_itself_and_after_a_repair():
    assert parse_as(Decimal)(LARGE) == Decimal(LARGE)
    for text in (f'{{"total": {LARGE},}}', f"{{'total': {LARGE}}}"):
        assert parse_as(Invoice)(text).total == Decimal(LARGE)


def test_a_decimal_in_a_tuple_and_with_an_exponent():
    assert parse_as(tuple[Decimal, float])(f"[{LARGE}, 0.5]") == (Decimal(LARGE), 0.5)
    called = completion(None, calls=[("Line", '{"price": 1234567890123456789e-2}')])
    assert parse_as(Line)(called).price == Decimal(LARGE)


def test_a_tools_bounds_are_held_against_every_digit():
    def pay(amount: Annotated[Decimal, pydantic.Field(le=Decimal(LARGE))]): ...

    for amount, is_allowed in [(LARGE, True), (f"{LARGE}1", False)]:
        called = completion(None, calls=[("pay", f'{{"amount": {amount}}}')])
        assert passes(tool_calls([pay]), called) is is_allowed


def test_redacting_one_argument_rounds_no_other():
    called = completion(None, calls=[("pay", f'{{"amount": {LARGE}, "to": "jo@example.com"}}')])
    ask = with_feedback(validators=[pii(action="redact")])(lambda prompt: called)
    assert f'{{"amount": {LARGE}, "to": "[REDACTED]"}}' in str(ask("task"))


@pytest.mark.parametrize("amount", [LARGE, "10000000000000000.01", "0.123456789012345678"])
def test_a_decimal_that_the_sdk_has_rounded_is_asked_for_as_a_string(amount):
    types = pytest.importorskip("anthropic.types")

    def called(price):
        block = types.ToolUseBlock(type="tool_use", id="t", name="Invoice", input={"total": price})
        usage = types.Usage(input_tokens=1, output_tokens=1)
        fields = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
        return types.Message(content=[block], stop_reason="tool_use", usage=usage, **fields)

    model = ScriptedModel(called(float(amount)), called(amount))
    read = with_feedback(extract=parse_as(Invoice))(model)
    assert read([{"role": "user", "content": "task"}]).total == Decimal(amount)
    assert "Write it as a string" in str(model.requests[1])
    assert parse_as(Invoice)(called(9999999999999.99)).total == Decimal("9999999999999.99")
    with pytest.raises(RetryableFailure, match="price: has too many digits"):
        parse_as(Line)({"price": float(amount)})


def test_a_float_field_takes_any_float():
    assert parse_as(Invoice)('{"total": 1, "rate": 0.30000000000000004}').rate == 0.1 + 0.2
