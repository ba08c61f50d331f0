"""What a reviewer did not touch reaches the action exactly, or nobody is asked."""

import copy
import dataclasses
import datetime
import json
import os
import pickle
import subprocess
import sys
import zoneinfo
from decimal import Decimal
from pathlib import Path
from typing import Any

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedback_middleware import ConfigurationError
from feedback_middleware.oversight import ApprovalPending, Decision, QueueApprover, with_oversight
from feedback_middleware.oversight._typed.edits import edit_text, typed_edit
from tests.oversight.exact import Booking, Parcel, Speed, action_in
from tests.oversight.samples import opened

BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
SPRING = datetime.datetime(2026, 3, 25, 9, tzinfo=BERLIN)
OFFSETS = st.sampled_from([None, datetime.timezone(datetime.timedelta(hours=5, minutes=30))])

floats = st.floats(allow_nan=False, allow_infinity=False)
decimals = st.decimals(allow_nan=False, allow_infinity=False, places=2)
leaves = st.one_of(
    *(st.none(), st.booleans(), st.integers(), floats, decimals, st.uuids(), st.dates()),
    *(st.text(max_size=5), st.binary(max_size=3), st.timedeltas()),
    *(st.datetimes(timezones=OFFSETS), st.times(timezones=OFFSETS)),
    st.sampled_from([1, 1.0, True, "1", Decimal(1), "$type", -0.0]),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.sets(leaves, max_size=3),
        st.frozensets(leaves, max_size=3),
        st.dictionaries(leaves, inner, max_size=3),
    ),
    max_leaves=6,
)
# Each "old" is a place that the reviewer may edit, at any depth and beside any value.
noted = st.recursive(
    st.fixed_dictionaries({"note": st.just("old"), "it": values}),
    lambda inner: st.one_of(
        st.tuples(values, inner),
        st.tuples(inner, values, inner).map(list),
        st.builds(lambda key, it, rest: {key: it, "rest": rest}, leaves, values, inner),
    ),
    max_leaves=2,
)
rarely_inexact = st.sampled_from([None, 5, "x", [1.5], {"a": None}] * 3 + [Decimal(1), (1,)])
times = st.datetimes(timezones=st.sampled_from([datetime.timezone.utc] * 7 + [None, BERLIN]))
arguments = st.fixed_dictionaries(
    {
        "bare": noted,
        "data": st.fixed_dictionaries({"note": st.just("old"), "it": values, "more": noted}),
        "lines": st.lists(noted.map(lambda it: {"line": it}), min_size=1, max_size=3),
        "booking": st.builds(
            Booking,
            note=st.just("old"),
            price=decimals,
            at=times,
            seats=st.sets(st.integers(), max_size=3),
            extra=rarely_inexact,
        ),
        "parcel": st.builds(
            Parcel,
            st.just("old"),
            st.integers(0, 9) | floats,
            st.lists(st.integers(0, 9) | floats, max_size=3),
            st.just(Speed.FAST),
            values,
        ),
    }
)


def spelled(value):
    """A value with all of its types, and without the product's own comparison."""
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        return type(value), spelled(vars(value))
    if isinstance(value, dict):
        return dict, [(spelled(key), spelled(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple, set, frozenset)):
        items = [spelled(item) for item in value]
        return type(value), items if isinstance(value, (list, tuple)) else sorted(items, key=repr)
    if isinstance(value, (datetime.datetime, datetime.time)):
        fold = value.fold if value.tzinfo is None else 0
        return type(value), value.isoformat(), getattr(value.tzinfo, "key", None), fold
    return type(value), repr(value)


def with_notes(value, notes):
    """A copy in which each "old" is the next of the notes."""
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        twin = copy.copy(value)
        twin.note = next(notes)
        return twin
    if isinstance(value, dict):
        return {key: with_notes(item, notes) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(with_notes(item, notes) for item in value)
    return next(notes) if type(value) is str and value == "old" else value


def test_for_any_arguments_and_any_edit_the_rest_arrives_exactly(store, url, tmp_path):
    act, expected = action_in(store), {}

    @settings(max_examples=40)
    @given(arguments, st.data())
    def ask_and_edit(given, data):
        trail = store.events(last=1)
        try:
            act(**given)
        except ConfigurationError:
            assert store.events(last=1) == trail
            booking = given["booking"]
            assert booking.at.fold or booking.at.tzinfo is BERLIN or booking.extra in (1, (1,))
            return
        except ApprovalPending as pending:
            approval = store.get(pending.id)
        wanted, edits = dict(given), {}
        for name in data.draw(st.sets(st.sampled_from(sorted(given))).map(sorted)):
            text = edit_text(approval.action, name)
            notes = [data.draw(st.sampled_from(["old", "new", "7"])) for _ in text.split('"old"')]
            typed = with_notes(json.loads(text), iter(notes))
            wanted[name] = with_notes(given[name], iter(notes))
            if name == "lines" and set(notes) == {"old"}:  # then move and remove whole lines
                order = data.draw(st.permutations(range(len(typed))))[
                    data.draw(st.integers(0, 1)) :
                ]
                if len({json.dumps(line) for line in typed}) == len(typed):
                    typed, wanted[name] = ([it[at] for at in order] for it in (typed, given[name]))
            edits[name] = typed_edit(approval.action, name, json.dumps(typed))
        store.decide(approval.id, Decision.edit(edits))
        expected[approval.id] = wanted

    ask_and_edit()
    assert len(expected) > 20
    here, there = list(expected)[::2], list(expected)[1::2]
    command = [
        "-c",
        "from tests.oversight.exact import main; main()",
        url,
        tmp_path / "ran",
        *there,
    ]
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    subprocess.run(
        [sys.executable, *command], cwd=Path(__file__).parents[2], env=environment, check=True
    )
    arrived = [*map(act.resume, here), *pickle.loads((tmp_path / "ran").read_bytes())]
    for id, got in zip([*here, *there], arrived, strict=True):
        for name, value in expected[id].items():
            assert spelled(got[name]) == spelled(value)


def edited(store, value, change, annotation=Any):
    @with_oversight(approver=QueueApprover(store, wait=False))
    def act(it: annotation):
        return it

    action = store.get(id := opened(act, value)).action
    text = json.dumps(change(json.loads(edit_text(action, "it"))))
    store.decide(id, Decision.edit({"it": typed_edit(action, "it", text)}))
    return act.resume(id)


DAY = datetime.date(2026, 3, 14)
TEA, CUP = {"sku": "tea", "price": Decimal("4.50")}, {"sku": "cup", "price": 9.5, "on": DAY}


@pytest.mark.parametrize(
    ("value", "change", "wanted"),
    [
        (TEA, lambda it: it | {"price": "5.10"}, TEA | {"price": Decimal("5.10")}),
        (TEA, lambda it: it | {"price": 5}, TEA | {"price": Decimal(5)}),
        (TEA, lambda it: {"cost": it["price"]}, {"cost": Decimal("4.50")}),
        ([TEA, CUP], lambda it: [it[1] | {"sku": "mug"}], [CUP | {"sku": "mug"}]),
        (
            [TEA, CUP],
            lambda it: [it[1] | {"n": 1}, it[0] | {"n": 2}],
            [CUP | {"n": 1}, TEA | {"n": 2}],
        ),
        ([TEA], lambda it: [it[0] | {"sku": "mug"}, *it], [TEA | {"sku": "mug"}, TEA]),
        ({1: DAY}, lambda it: it | {"2": "x"}, {1: DAY, 2: "x"}),
        ({"days": {DAY}}, lambda it: {"days": [*it["days"], 1]}, {"days": {DAY, 1}}),
    ],
)
def test_a_part_keeps_its_type_when_it_is_changed_moved_or_copied(store, value, change, wanted):
    assert spelled(edited(store, value, change)) == spelled(wanted)


@pytest.mark.parametrize(
    ("value", "change", "words"),
    [
        (TEA, lambda it: it | {"price": "4,50"}, "Use a point"),
        ([Decimal(1), "1"], lambda it: it[1:], "not clear which one"),
        ({"file": b"a"}, lambda it: {"file": "b'b'"}, "only a program"),
    ],
)
@pytest.mark.parametrize("is_annotated", [False, True])
def test_an_edit_that_cannot_be_exact_is_refused(store, value, change, words, is_annotated):
    with pytest.raises(ValueError, match=words):
        edited(store, value, change, type(value) if is_annotated else Any)


def test_a_time_zone_is_refused_by_the_store_and_kept_by_an_edit_in_the_process(store):
    booking = Booking(note="old", price=1, at=SPRING, seats=set())

    def book(booking: Booking):
        return booking

    with pytest.raises(ConfigurationError, match="fixed offset"):
        with_oversight(approver=QueueApprover(store))(book)(booking)
    assert store.events() == []

    def reviewer(action):
        text = edit_text(action, "booking").replace("old", "new")
        return Decision.edit({"booking": typed_edit(action, "booking", text)})

    booked = with_oversight(approver=reviewer)(book)(booking)
    assert (booked.note, booked.at.tzinfo) == ("new", BERLIN)


def nested(levels):
    return json.loads("[" * levels + "1" + "]" * levels)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: "x" * 10_000_001, "10 MB"),
        (lambda: nested(51), "50 levels"),
        (lambda: nested(250), "50 levels"),
        (lambda: nested(700), "50 levels"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"key": lambda call: 1}], ids=["plain", "keyed"])
def test_a_request_that_nobody_could_open_is_refused(store, make, words, options):
    act = with_oversight(approver=QueueApprover(store, wait=False), **options)(lambda it: it)
    with pytest.raises(ConfigurationError, match=f"`it`.*{words}"):
        act(make())
    assert store.events() == []
    with pytest.raises(ConfigurationError, match=words):
        store.decide(opened(act, nested(50)), Decision.edit({"it": make()}))
