"""The end-to-end tests run these on PostgreSQL too."""

import asyncio
import time
from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import uuid4

import pytest
import sqlalchemy as sa

from feedback_middleware import ConfigurationError, with_feedback
from feedback_middleware.exceptions import AlreadyDecided, UnknownApproval
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRejected,
    ApprovalPending,
    Decision,
    QueueApprover,
    Risk,
    Store,
    StoreError,
    with_oversight,
)
from feedback_middleware.testing import ScriptedModel
from tests.oversight.samples import kinds, opened, queued
from tests.samples import completion


def execute(store, statement):
    with store._database.transaction() as connection:
        connection.execute(sa.text(statement))


def test_a_request_resumed_twice_runs_once(store, url, telemetry):
    ran, before = [], datetime.now(timezone.utc)
    id = opened(queued(store, ran.append), "jo")
    pay = queued(Store(url), ran.append)
    with pytest.raises(ApprovalPending):
        pay.resume(id)
    assert [approval.action.arguments for approval in store.pending()] == [
        {"to": "jo", "amount": 5}
    ]
    store.decide(id, Decision.edit({"amount": 3}, by="ana"))
    assert pay.resume(id) == "paid"
    with pytest.raises(ActionBlocked) as blocked:
        pay.resume(id)
    assert (blocked.value.outcome, ran, store.pending()) == ("succeeded", [("jo", 3)], [])
    assert kinds(store) == ["requested", "edited", "started", "succeeded"]
    [decision] = store.events(actor="ana")
    assert before <= decision.time <= datetime.now(timezone.utc)
    roots = [span for span in telemetry.spans if span.parent is None]
    assert [span.attributes["feedback.approval.id"] for span in roots] == [id] * 4
    assert telemetry.metric("feedback.approvals") == 1


def test_a_pending_approval_pauses_the_loop(store):
    model, pay = ScriptedModel("jo"), queued(store, print)
    with pytest.raises(ApprovalPending):
        with_feedback(retry_on=Exception)(lambda prompt: pay(model(prompt)))("task")
    assert model.calls == 1


def test_a_rejection_carries_its_reason(store):
    pay = queued(store, print)
    id = opened(pay, "jo")
    store.decide(id, Decision.reject("Too much.\0", by="ana"))
    with pytest.raises(AlreadyDecided, match="rejected by ana"):
        store.decide(id, Decision.approve())
    with pytest.raises(ActionRejected, match="Too much"):
        pay.resume(id)


def test_an_approval_is_for_one_function(store):
    id = opened(queued(store, print), "jo")
    store.decide(id, Decision.approve())
    with pytest.raises(ConfigurationError, match="not other"):
        queued(store, print, name="other").resume(id)
    with pytest.raises(UnknownApproval):
        queued(store, print).resume("' or 1=1 --")


@pytest.mark.parametrize("is_approved", [False, True])
def test_nothing_runs_on_an_expired_request(store, telemetry, monkeypatch, is_approved):
    ran = []
    pay = queued(store, ran.append)
    id = opened(pay, "jo")
    if is_approved:
        store.decide(id, Decision.approve())
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert store.pending() == [] and kinds(store)[-1] == "expired"
    with pytest.raises(AlreadyDecided):
        store.decide(id, Decision.approve())
    with pytest.raises(ActionBlocked, match="expired"):
        pay.resume(id)
    assert ran == []
    assert telemetry.metric("feedback.approvals", {"feedback.decision": "expired"}) != is_approved


def test_a_waiting_call_times_out(store):
    with pytest.raises(ActionBlocked, match="expired"):
        queued(store, print, timeout=0.05, wait=True)("jo")


async def test_a_waiting_call_goes_on_when_approved_and_withdraws_when_cancelled(store):
    @with_oversight(approver=QueueApprover(store))
    async def pay(to):
        return to

    tasks = {to: asyncio.create_task(pay(to)) for to in ("jo", "al")}
    while len(pending := store.pending()) < 2:
        await asyncio.sleep(0.01)
    ids = {approval.action.arguments["to"]: approval.id for approval in pending}
    store.decide(ids["jo"], Decision.approve())
    assert await tasks["jo"] == "jo"
    tasks["al"].cancel()
    await asyncio.wait([tasks["al"]])
    assert store.get(ids["al"]).status == "withdrawn"


def test_arguments_come_back_exactly(store):
    ran, now = [], datetime.now(timezone.utc)
    value = [Decimal("1.10"), uuid4(), date.today(), now, b"\0", (1, 1.0), {1: {"\0\ud800"}}]
    value += [{"$type": "set", "value": []}, 2**80, True]
    pay = queued(store, ran.append)
    store.decide(id := opened(pay, value), Decision.approve())
    pay.resume(id)
    assert repr(ran) == repr([(value, 5)])


@pytest.mark.parametrize("value", [object(), Risk.LOW, float("nan"), [Decision.approve()]])
def test_what_cannot_be_stored_is_refused_at_once(store, value):
    with pytest.raises(ConfigurationError, match="`to` cannot be stored faithfully"):
        queued(store, print)(value)
    assert store.events() == []


def test_named_arguments_stay_out_of_the_trail(store):
    pay = queued(store, print, omit_from_audit=["to"], audit=store)
    id = opened(pay, "secret")
    assert store.get(id).action.arguments["to"] == "secret"
    store.decide(id, Decision.edit({"to": "secret too"}))
    pay.resume(id)
    assert len(store.events()) == 4 and "secret" not in repr([store.events(), store.get(id)])


def test_record_fits_on_finish(mode, store):
    mode.decorated(
        completion("secret"), on_finish=store.arecord if mode.is_async else store.record
    )[1]()
    [event] = store.events(kind="call", action="ask")
    assert event.details["usage"]["input_tokens"] == 100 and "secret" not in repr(event)


@pytest.mark.parametrize(
    "change", ["UPDATE feedback_events SET actor = ''", "DELETE FROM feedback_events"]
)
def test_the_trail_is_append_only(store, change):
    opened(queued(store, print), "jo")
    with pytest.raises(StoreError, match="append-only"):
        execute(store, change)


def test_a_newer_schema_is_refused(store, url):
    execute(store, "UPDATE feedback_schema SET version = 4")
    with pytest.raises(StoreError, match=r"version 4.*Upgrade"):
        Store(url)


def test_a_locked_store_runs_nothing(store, url):
    ran = []
    pay = with_oversight(risk=Risk.LOW, audit=Store(url, timeout=0.1))(lambda to: ran.append(to))
    with store._database.transaction() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.text("LOCK feedback_events"))
        with pytest.raises(StoreError, match=r"is locked|lock timeout"):
            pay("jo")
    assert ran == [] and store.events() == []
