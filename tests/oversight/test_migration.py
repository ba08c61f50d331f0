"""Stores that earlier releases wrote. The end-to-end tests run these on PostgreSQL too."""

import enum
import itertools
import os
import signal
import time
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest
import sqlalchemy as sa

from feedback_middleware import ConfigurationError
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRejected,
    Decision,
    QueueApprover,
    Risk,
    Store,
    with_oversight,
)
from tests.oversight import frozen_keys
from tests.oversight.samples import (
    at_once,
    engine_of,
    kinds,
    load,
    opened,
    patient,
    processes,
    queued,
)

HISTORY = [
    *("requested", "approved", "started", "succeeded"),
    *("requested", "rejected", "requested", "edited", "requested"),
]


@pytest.fixture
def before_the_requests_expire(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)


def layout(url):
    with engine_of(url).connect() as connection:
        inspector = sa.inspect(connection)
        indexes = inspector.get_multi_indexes()
        return {
            table[1]: (
                [(column["name"], str(column["type"]), column["nullable"]) for column in columns],
                sorted((i["name"], i["column_names"], bool(i["unique"])) for i in indexes[table]),
            )
            for table, columns in inspector.get_multi_columns().items()
        }


def laid_out_anew(url):
    tables = layout(url)
    with engine_of(url).begin() as connection:
        for table in tables:
            connection.exec_driver_sql(f"DROP TABLE {table}")
    Store(url).close()
    return layout(url)


def rows(url, query):
    with engine_of(url).connect() as connection:
        return connection.exec_driver_sql(query).all()


def test_a_store_of_version_1_opens_whole_and_its_requests_go_on(url, before_the_requests_expire):
    load(url, "store_v1")
    trail = rows(url, "SELECT * FROM feedback_events ORDER BY number")
    store, ran = Store(url), []
    assert rows(url, "SELECT * FROM feedback_events ORDER BY number") == trail
    assert kinds(store) == HISTORY
    assert store.get(store.events(kind="rejected")[0].action_id).decision.reason == "Too much."
    [pending], [approved] = store.pending(), store.decided()
    store.decide(pending.id, Decision.edit({"amount": 4}))
    for approval in (approved, pending):
        queued(store, ran.append, name="pay").resume(approval.id)
    assert ran == [("cy", Decimal("2.50")), ("di", 4)] and store.decided() == []
    assert rows(url, "SELECT id FROM feedback_approvals WHERE settled_at IS NULL") == []


@pytest.mark.parametrize("version", [1, 2])
def test_an_upgraded_store_is_laid_out_as_a_new_one(url, version):
    load(url, f"store_v{version}")
    Store(url).close()
    upgraded = layout(url)
    assert laid_out_anew(url) == upgraded


def test_processes_that_open_it_together_upgrade_it_once(url):
    load(url, "store_v1")
    at_once(lambda barrier, _: (barrier.wait(60), patient(url)), range(4))
    assert rows(url, "SELECT version FROM feedback_schema") == [(3,)]
    assert kinds(Store(url)) == HISTORY


def open_and_die(step, url):
    steps = itertools.count()

    def maybe_die(connection, cursor, statement, *_):
        if statement.startswith(("ALTER", "CREATE", "DROP", "UPDATE")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sa.event.listen(sa.Engine, "after_cursor_execute", maybe_die)
    Store(url)


@pytest.mark.parametrize(("version", "least_steps"), [(1, 20), (2, 8)])
def test_kill_9_at_each_step_leaves_the_old_version(url, version, least_steps):
    load(url, f"store_v{version}")
    trail = rows(url, "SELECT * FROM feedback_events ORDER BY number")
    before = layout(url), rows(url, "SELECT * FROM feedback_approvals ORDER BY id")
    for step in itertools.count():
        victim = processes.Process(target=open_and_die, args=[step, url])
        victim.start()
        victim.join()
        if victim.exitcode != -signal.SIGKILL:
            break
        assert rows(url, "SELECT version FROM feedback_schema") == [(version,)]
        assert (layout(url), rows(url, "SELECT * FROM feedback_approvals ORDER BY id")) == before
    assert victim.exitcode == 0 and step > least_steps
    assert rows(url, "SELECT * FROM feedback_events ORDER BY number") == trail


class Reason(enum.Enum):
    LATE = "late"


class Order(pydantic.BaseModel):
    total: Decimal = pydantic.Field(gt=0)
    note: str | None = None


@dataclass
class Receipt:
    total: Decimal
    reason: Reason


ORDER = Order(total="80.00")


def refund_in(store, ran):
    """As it was when the fixtures of versions 2 and 3 were written."""

    @with_oversight(
        approver=QueueApprover(store, wait=False, timeout=10 * 365 * 86400),
        key=lambda call: ("thread", call.arguments["job"]),
        unreviewed=["job"],
        about=lambda call: {"job": call.arguments["job"]},
        name="refund",
    )
    def refund(job, order: Order, tags=frozenset("ab"), reason: Reason = Reason.LATE) -> Receipt:
        ran.append(order.model_dump(exclude_unset=True))
        if job == "failed":
            raise OSError("declined")
        return Receipt(order.total, reason)

    return refund


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_opens_whole_and_its_keys_hold(url, version, before_the_requests_expire):
    load(url, f"store_v{version}")
    refund = refund_in(store := Store(url), ran := [])
    assert len(store.events()) == 13
    assert [approval.about["job"] for approval in store.decided()] == ["rejected", "edited"]
    assert refund("done", ORDER) == Receipt(Decimal("80.00"), Reason.LATE)
    with pytest.raises(ActionBlocked, match="other arguments"):
        refund("done", Order(total=1))
    with pytest.raises(ActionBlocked, match="declined"):
        refund("failed", ORDER)
    with pytest.raises(ActionRejected, match="Too much"):
        refund("rejected", ORDER)
    assert refund("edited", ORDER).total == Decimal("8.50")
    [pending] = store.pending()
    assert opened(refund, "pending", ORDER) == pending.id
    with pytest.raises(ConfigurationError, match="more than 0"):
        store.decide(pending.id, Decision.edit({"order": {"total": 0}}))
    store.decide(pending.id, Decision.approve())
    refund.resume(pending.id, job="pending")
    assert ran == [{"total": Decimal("8.50")}, {"total": Decimal("80.00")}]


def test_version_3_is_laid_out_as_its_fixture(url):
    load(url, "store_v3")
    frozen = layout(url)
    assert laid_out_anew(url) == frozen


@pytest.mark.parametrize("fixture", ["keys_v2", "keys_v3"])
def test_the_keys_of_a_frozen_store_protect_their_actions(url, fixture):
    load(url, fixture)
    actions = frozen_keys.actions_in(store := Store(url), ran := [])
    trail = store.events()
    assert frozen_keys.call_each(*actions) == [f"done {n}" for n in range(1, len(trail) // 2 + 1)]
    # The store has these as 43.0, Decimal("44.50") and 42.
    assert [actions[0](key) for key in (43, 44.5, 42.0)] == ["done 3", "done 4", "done 2"]
    assert ran == [] and store.events() == trail


def test_an_old_key_that_two_functions_could_own_is_refused_until_one_claims_it(url):
    load(url, "keys_v2")
    store, ran = Store(url), []
    billing = frozen_keys.actions_in(store, ran)[0]
    options = {"risk": Risk.LOW, "audit": store, "key": lambda call: call.arguments["job"]}

    def cancel(job):
        ran.append(job)

    with_oversight(**options)(lambda job: None)  # another name is no rival
    shipping = with_oversight(**options, unreviewed="job")(cancel)
    for action in (billing, shipping):
        with pytest.raises(ActionBlocked, match="its own name="):
            action("A1")
    assert with_oversight(**options, unreviewed="job", name="cancel")(cancel)("A1") == "done 1"
    assert ran == []
