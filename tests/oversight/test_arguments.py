"""Typed, edited and unreviewed arguments, with annotations that are strings."""

from __future__ import annotations

import enum
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Generic, Literal, TypeVar

import pydantic
import pytest
from pydantic.alias_generators import to_camel

from feedback_middleware import ConfigurationError
from feedback_middleware.oversight import (
    Decision,
    QueueApprover,
    Risk,
    Store,
    with_oversight,
)
from feedback_middleware.oversight._records import describe_action
from feedback_middleware.testing import ScriptedModel
from tests.oversight.samples import kinds, opened

if TYPE_CHECKING:
    from nowhere import Context

T = TypeVar("T")


class Reason(str, enum.Enum):
    LATE = "late"
    BROKEN = "broken"


class Order(pydantic.BaseModel, alias_generator=to_camel):
    order_id: str
    total: Decimal = pydantic.Field(gt=0)
    note: str | None = None
    token: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4, repr=False)

    @pydantic.field_validator("order_id")
    @classmethod
    def is_ours(cls, id):
        assert id.startswith("A")
        return id


@dataclass(frozen=True)
class Line:
    sku: str
    reason: Reason


@dataclass
class Claim:
    order: Order
    lines: frozenset[Line]
    wait: timedelta = timedelta(days=1)
    parent: Claim | None = None
    count: int = field(init=False, default=0)


class Card(pydantic.BaseModel):
    number: str


class Bank(pydantic.BaseModel):
    number: str = pydantic.Field(serialization_alias="iban")
    folder: Path
    opened: datetime


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr | None = None


class Cents(pydantic.BaseModel):
    amount: Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)]


Totals = pydantic.RootModel[dict[date, int]]
ORDER = Order(orderId="A1", total="80.00")
BANK = Bank(number="1", folder="letters", opened="2026-03-14T09:00:00+02:00")


def taking(annotation, approver, **options):
    def act(it):
        return it

    act.__annotations__ = {"it": annotation, "return": annotation}
    return with_oversight(approver=approver, **options)(act)


@pytest.fixture
def queue(store):
    return QueueApprover(store, wait=False)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("Order", ORDER),
        ("Reason", Reason.LATE),
        (Literal[Reason.LATE], Reason.LATE),
        ("Claim | None", Claim(ORDER, frozenset([Line("a", Reason.LATE)]), parent=None)),
        ("Claim", Claim(ORDER, frozenset(), parent=Claim(ORDER, frozenset()))),
        (Sequence[Card | Bank], (Card(number="1"), BANK)),
        ("dict[Reason, list[Line]]", {Reason.LATE: [Line("a", Reason.LATE)]}),
        ("Annotated[Page[Card], 'paged']", Page[Card](items=[Card(number="1")])),
        ("pydantic.RootModel[list[int]]", pydantic.RootModel[list[int]]([1])),
        ("Order", {"given": "as a dict"}),
        ("datetime", BANK.opened),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_objects_are_stored_as_data_and_come_back(store, queue, annotation, value):
    act = taking(annotation, queue, key=lambda call: "one")
    store.decide(id := opened(act, value), Decision.approve())
    for back in (act.resume(id), act(value)):
        assert back == value
        assert repr(back) == repr(value) or annotation == "datetime"


def test_a_field_that_was_not_given_stays_so(store, queue):
    act = taking("list[Order]", queue)
    store.decide(id := opened(act, [ORDER]), Decision.approve())
    assert "note" not in act.resume(id)[0].model_dump(exclude_unset=True)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("Login", Login(password="hunter2")),
        ("Cents", Cents(amount=8)),
        ("Card", type("Gold", (Card,), {})(number="1")),
        ("Context", ORDER),
        ("str", Reason.LATE),
        ("Path", Path("a")),
    ],
)
def test_what_would_come_back_changed_is_refused(store, queue, annotation, value):
    with pytest.raises(ConfigurationError, match=r"`it` cannot be stored.*unreviewed=\['it'\]"):
        taking(annotation, queue)(value)
    assert store.events() == []


def test_a_function_that_has_lost_the_annotation_runs_nothing(store, queue):
    store.decide(id := opened(taking("Order", queue), ORDER), Decision.approve())
    with pytest.raises(ConfigurationError, match="cannot be rebuilt"):
        taking("Context", queue).resume(id)
    assert taking("Order", queue).resume(id) == ORDER


EDITS = [
    ("int", 80, "8", None),
    ("int", 80, True, None),
    ("int", 80, None, None),
    ("int | None", 80, 8.5, None),
    ("str", "a", 8, None),
    ("list[int]", [1], ["1"], None),
    ("Annotated[int, pydantic.Field(le=100)]", 80, 101, None),
    ("Reason", Reason.LATE, "lost", None),
    ("Order", ORDER, {"orderId": "A1", "total": -1}, None),
    ("Order", ORDER, {"orderId": "A1"}, None),
    ("Order", ORDER, Line("a", Reason.LATE), None),
    ("float", 80.0, 8, 8.0),
    ("dict[str]", {}, {"a": 1}, {"a": 1}),
    ("Totals", Totals({}), {"2026-03-14": 8}, Totals({date(2026, 3, 14): 8})),
    ("Decimal", Decimal(80), "8.50", Decimal("8.50")),
    ("Reason", Reason.LATE, "broken", Reason.BROKEN),
    ("Card | None", None, {"number": "2"}, Card(number="2")),
    ("Card", Card(number="1"), Card(number="2"), Card(number="2")),
    ("Line", Line("a", Reason.LATE), {"sku": "b", "reason": Reason.LATE}, Line("b", Reason.LATE)),
]


@pytest.mark.parametrize(("annotation", "current", "edit", "runs"), EDITS)
def test_an_edit_is_checked_by_a_store_alone(store, url, queue, annotation, current, edit, runs):
    id = opened(act := taking(annotation, queue), current)
    if runs is None:
        with pytest.raises(ConfigurationError, match="edit of `it`"):
            Store(url).decide(id, Decision.edit({"it": edit}))
        assert store.get(id).status == "pending"
    else:
        Store(url).decide(id, Decision.edit({"it": edit}))
        assert repr(act.resume(id)) == repr(runs)


@pytest.mark.parametrize(
    ("annotation", "current", "edit", "runs"),
    [
        *EDITS,
        ("Path", Path("a"), "b", None),
        ("Path", Path("a"), Path("b"), Path("b")),
        ("Login | None", None, Login(password="hunter2"), Login(password="hunter2")),
    ],
)
def test_an_approvers_edit_is_checked(annotation, current, edit, runs):
    act = taking(annotation, lambda action: Decision.edit({"it": edit}))
    if runs is None:
        with pytest.raises(ConfigurationError, match="edit of `it`"):
            act(current)
    else:
        assert act(current) == runs and repr(act(current)) == repr(runs)


def test_a_secret_is_not_stored_as_asterisks(store, queue):
    id = opened(taking("Login", queue), Login())
    with pytest.raises(ConfigurationError, match="faithfully"):
        store.decide(id, Decision.edit({"it": Login(password="hunter2")}))


def test_an_edit_that_only_the_class_refuses_never_runs(store, queue):
    id = opened(act := taking("Order", queue), ORDER)
    store.decide(
        id, Decision.edit({"it": {**store.get(id).action.arguments["it"], "orderId": "B"}})
    )
    with pytest.raises(ConfigurationError, match="orderId"):
        act.resume(id)
    assert kinds(store) == ["requested", "edited", "withdrawn"] and store.decided() == []
    assert str(ORDER.token) not in repr(store.events())


def test_a_context_is_passed_through_and_never_seen(store, url, queue):
    classifier = ScriptedModel(Risk.HIGH)

    @with_oversight(
        risk=classifier,
        approver=queue,
        unreviewed=["ctx"],
        about=lambda call: {"ticket": call.arguments["ctx"]["ticket"]},
    )
    def refund(ctx: Context, /, amount: int, reason: Reason = Reason.LATE):
        return ctx, amount, reason

    context = {"ticket": 42, "lock": threading.Lock(), "token": "hunter2"}
    approval = store.get(opened(refund, context, 8))
    assert approval.action.arguments == {"amount": 8, "reason": "late"}
    assert '"ticket": 42' in describe_action(approval.action)
    with pytest.raises(ConfigurationError, match="Cannot edit"):
        store.decide(approval.id, Decision.edit({"ctx": 1}))
    store.decide(approval.id, Decision.approve())
    assert b"hunter2" not in Path(url).read_bytes() and "hunter2" not in repr(classifier.requests)
    with pytest.raises(ConfigurationError, match=r"resume\(id, ctx=...\)"):
        refund.resume(approval.id)
    with pytest.raises(ConfigurationError, match="`amount` is not one"):
        refund.resume(approval.id, ctx=context, amount=80)
    ctx, *others = refund.resume(approval.id, ctx=context)
    assert ctx is context and others == [8, Reason.LATE]
    assert store.get(approval.id).about == store.events()[0].details["about"] == {"ticket": 42}


@pytest.mark.parametrize(
    "options",
    [
        {"unreviewed": ["typo"]},
        {"key": "order"},
        {"about": "ticket 42"},
        {"about": lambda call: {"ticket": object()}},
        {"approver": print, "key": lambda call: 1},
    ],
)
def test_options_that_cannot_work_are_refused(store, queue, options):
    with pytest.raises(ConfigurationError, match=list(options)[-1]):
        taking("int", **{"approver": queue, **options})(1)
    assert store.events() == []


def test_models_that_all_refer_to_each_other_are_stored_at_a_bounded_size(store, url, queue):
    fields = {f"to{n}": (f"Node{n} | None", None) for n in range(10)}
    nodes = {f"Node{n}": pydantic.create_model(f"Node{n}", **fields) for n in range(10)}
    for node in nodes.values():
        node.model_rebuild(_types_namespace=nodes)
    act, value = taking(nodes["Node0"], queue), nodes["Node0"](to1={"to2": {}})
    store.decide(id := opened(act, value), Decision.approve())
    assert Path(url).stat().st_size < 500_000 and act.resume(id) == value
