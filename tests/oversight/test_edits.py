"""What a reviewer types, against what was stored of the parameter."""

import enum
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pydantic
import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.oversight import Action, Decision, QueueApprover, with_oversight
from feedback_middleware.oversight._records import restored, stored
from feedback_middleware.oversight._typed.edits import edit_text, packed, typed_edit
from tests.oversight.samples import opened


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Line(pydantic.BaseModel):
    sku: str = pydantic.Field(alias="SKU")
    price: Decimal = pydantic.Field(gt=0)


@dataclass
class Parcel:
    lines: list[Line]
    speed: Speed = Speed.SLOW
    tags: set[str] = field(default_factory=set)


PARCEL = Parcel([Line(SKU="a", price="1.50")], Speed.FAST, {"gift"})


def request(annotation, value):
    data, form = packed(value, annotation)
    return Action("act", restored(stored({"it": data})), _forms=restored(stored({"it": form})))


@pytest.mark.parametrize(
    ("annotation", "current", "text", "value"),
    [
        (int, 80, " 8\r\n", 8),
        (int, "80", "8", 8),
        (float, 8, "8.5", 8.5),
        (float, 8.5, "8", 8.0),
        (Decimal, Decimal(80), "8.50", Decimal("8.50")),
        (bool, False, "True", True),
        (str, "a", " 8 ", " 8 "),
        (str | None, "a", "null", "null"),
        (str | None, None, "8", "8"),
        (str | None, None, "null", None),
        (int | None, 8, "null", None),
        (date | None, None, "2026-03-14", date(2026, 3, 14)),
        (Speed, Speed.SLOW, "FAST ", "fast"),
        (Literal[1, 2], 1, "2", 2),
        (tuple[int, date], (1, date.min), '[2, "2026-03-14"]', (2, date(2026, 3, 14))),
        (dict[int, str], {1: "a"}, '{"2": "b"}', {2: "b"}),
        (Any, Decimal(1), "2.0", Decimal("2.0")),
        (Any, False, "True", True),
        (Any, 1.5, "2", 2.0),
    ],
)
def test_text_becomes_the_parameters_type(annotation, current, text, value):
    assert repr(typed_edit(request(annotation, current), "it", text)) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "current", "text", "words"),
    [
        *((int, 80, text, "a whole number") for text in ("8.5", "true", "1,000", "", '"8"')),
        *((float, 1.0, text, "a number") for text in ("NaN", "1e999")),
        (Decimal, Decimal(1), "Infinity", "a number"),
        (Decimal, Decimal(1), "$8", "a number"),
        (date, date.min, "14/03/2026", "such as 2026-03-14"),
        (Speed, Speed.SLOW, "warp", 'one of "slow", "fast"'),
        (Annotated[int, pydantic.Field(le=100)], 80, "101", "at most 100"),
        (list[int], [1], '[1, "2"]', "Item 2"),
        (list[int], [1], "[" * 5000, "a list|not valid JSON"),
        (Parcel, PARCEL, "{}", '"lines" is missing'),
        (Parcel, PARCEL, '{"lines": [], "sped": "slow"}', 'no field "sped"'),
        (Parcel, PARCEL, '{"lines": [{"SKU": "a", "price": 0}]}', '"price": 0 must be more than 0'),
        (Parcel, PARCEL, '{"lines": [],}', "not valid JSON.*line 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named(annotation, current, text, words):
    with pytest.raises(ValueError, match=words):
        typed_edit(request(annotation, current), "it", text)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(Parcel, PARCEL), (Speed, Speed.FAST), (Decimal, Decimal("1.10")), (Any, {"a": [1.5, None]})],
)
def test_the_text_that_is_offered_reads_back(annotation, value):
    action = request(annotation, value)
    text = edit_text(action, "it")
    assert edit_text(Action("act", {"it": typed_edit(action, "it", text)}), "it") == text


@pytest.mark.parametrize("is_annotated", [True, False])
@pytest.mark.parametrize(
    ("current", "called"),
    [(Decimal(1), "number"), (1.5, "number"), (1, "integer"), (True, "choice"), ((1,), "list")],
)
def test_a_mistake_is_told_without_pythons_names(current, called, is_annotated):
    with pytest.raises(ValueError, match=f'^"8,50" is not a valid {called}. Give '):
        typed_edit(request(type(current) if is_annotated else Any, current), "it", "8,50")


def even(number):
    if number % 2:
        raise ValueError("it must be even")
    return number


Sku = Annotated[str, pydantic.Field(pattern="^A")]


@pytest.mark.parametrize(
    ("annotation", "good", "bad", "words"),
    [
        (Sku, "A1", "B1", "pattern"),
        (list[Sku] | None, ["A1"], ["B1"], "pattern"),
        (Annotated[int, pydantic.AfterValidator(even)], 2, 3, "must be even"),
    ],
)
def test_a_parameters_own_rules_hold_for_an_edit(store, annotation, good, bad, words):
    @with_oversight(approver=QueueApprover(store, wait=False))
    def act(it: annotation):
        return it

    first, second = opened(act, good), opened(act, good)
    store.decide(first, Decision.edit({"it": good}))
    store.decide(second, Decision.edit({"it": bad}))
    assert act.resume(first) == good
    with pytest.raises(ConfigurationError, match=words):
        act.resume(second)
    assert store.get(second).status == "withdrawn"


@pytest.mark.parametrize(
    ("rule", "good", "bad", "words"),
    [
        (pydantic.Field(decimal_places=2), "12.500", "12.505", "at most 2 decimal places"),
        (pydantic.Field(multiple_of=Decimal("0.05")), "0.15", "0.16", "multiple of 0.05"),
        (pydantic.Field(), "12.50", "12,50", "Use a point, as in 12.50"),
    ],
)
def test_an_amount_is_checked_while_it_can_still_be_corrected(store, rule, good, bad, words):
    @with_oversight(approver=QueueApprover(store, wait=False))
    def act(it: Annotated[Decimal, rule]):
        return it

    id = opened(act, Decimal(1))
    with pytest.raises(ConfigurationError, match=words):
        store.decide(id, Decision.edit({"it": bad}))
    store.decide(id, Decision.edit({"it": good}))
    assert act.resume(id) == Decimal(good)


def test_a_limit_in_a_field_given_as_the_default_holds(store):
    @with_oversight(approver=QueueApprover(store, wait=False))
    def act(amount: int = pydantic.Field(le=100), parcel: Annotated[Parcel, "a note"] = PARCEL):
        return amount, parcel

    id = opened(act, 80)
    with pytest.raises(ConfigurationError, match="at most 100"):
        store.decide(id, Decision.edit({"amount": 800}))
    store.decide(id, Decision.edit({"amount": 8, "parcel": {"lines": []}}))
    assert act.resume(id) == (8, Parcel([]))
