"""Read many requests at once: for `Store`, for the inbox, and for the calls that wait.

Each of the inbox's queries reads one page from an index, however large the store is. One thread and
one query poll for all the calls of a process that wait on a store.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from feedback_middleware._support.runtime import ForkSafeLock
from feedback_middleware._support.text import printable
from feedback_middleware.oversight._records import OUTCOME_UNKNOWN, Approval
from feedback_middleware.oversight._store.approvals import approval_of
from feedback_middleware.oversight._store.database import Database
from feedback_middleware.oversight._store.schema import approvals, events
from feedback_middleware.oversight._store.store import Store
from feedback_middleware.telemetry._backends import Instruments
from feedback_middleware.telemetry._spans import count_approval

_column = approvals.c

PAGE_SIZE = 25

_POLL_SECONDS = 0.25
_IDS_A_QUERY = 500
_STILL_PENDING = sa.select(approvals.c.id).where(
    approvals.c.id.in_(sa.bindparam("ids", expanding=True)), approvals.c.status == "pending"
)

_pollers: dict[sa.URL, _Poller] = {}
_lock = ForkSafeLock()


def pending(database: Database) -> list[Approval]:
    return _listed(database, _column.status == "pending", _column.opened_at)


def decided(database: Database) -> list[Approval]:
    is_decided = _column.status.in_(["approved", "rejected", "abstained", "expired"])
    return _listed(database, is_decided & (_column.callers > 0), _column.opened_at)


def _listed(database: Database, condition: Any, order: Any) -> list[Approval]:
    with database.transaction(writes=False) as connection:
        found = connection.execute(approvals.select().where(condition).order_by(order)).all()
    return [approval_of(row) for row in found]


def report(database: Database, instruments: Instruments | None, action: str | None = None) -> None:
    """Count decisions in the metrics, once each. The command that made them exports none."""
    if instruments is None:
        return
    is_new = (_column.is_in_metrics == sa.false()) & (_column.status != "pending")
    if action is not None:
        is_new &= _column.action == printable(action)
    with database.transaction() as connection:
        query = approvals.select().where(is_new).with_for_update(skip_locked=True)
        rows = connection.execute(query.limit(500)).all()
        taken = _column.id.in_([row.id for row in rows])
        connection.execute(approvals.update().where(taken).values(is_in_metrics=True))
    for row in rows:
        if row.decision or row.status == "expired":
            waited = (row.decided_at or row.expires_at) - row.opened_at
            count_approval(instruments, row.action, row.risk, row.decision or "expired", waited)


# The inbox's pages


class Page(NamedTuple):
    """`previous` and `next` are the `after` of those pages: "" for the first, None for no page."""

    approvals: list[Approval]
    previous: str | None
    next: str | None


class Arguments(NamedTuple):
    asked: dict[str, Any]
    edits: dict[str, Any]


def waiting(store: Store, after: str = "", **equal: str) -> Page:
    """Pending requests, oldest first, from the one after the request whose id is `after`."""
    store._approvals.expire()
    return _page(store, _matching(status="pending", **equal), _column.opened_at, after)


def closed(store: Store, after: str = "", **equal: str) -> Page:
    """Requests that no longer wait, newest first."""
    store._approvals.expire()
    conditions = [_column.settled_at.is_not(None), *_matching(**equal)]
    return _page(store, conditions, _column.settled_at, after, is_newest_first=True)


def count_waiting(store: Store, **equal: str) -> int:
    return _count(store, *_matching(status="pending", **equal))


def count_unknown_outcomes(store: Store, *, since: float = 0) -> int:
    return _count(store, _column.status == OUTCOME_UNKNOWN, _column.settled_at >= since)


def waiting_actions(store: Store) -> list[str]:
    """One step along the index for each name, where DISTINCT would read every request."""
    names: list[str] = []
    first = sa.select(sa.func.min(_column.action)).where(_column.status == "pending")
    with store._database.transaction(writes=False) as connection:
        name = connection.scalar(first)
        while name is not None:
            names.append(name)
            name = connection.scalar(first.where(_column.action > name))
    return names


def recorded_arguments(store: Store, ids: Collection[str]) -> dict[str, Arguments]:
    """By request, its arguments and their edits, from the trail. The request erases its own."""
    found = {id: Arguments({}, {}) for id in ids}
    # The kind is tested here, or SQLite might choose the index of kinds and read all of it.
    query = sa.select(events).where(events.c.action_id.in_(ids))
    with store._database.transaction(writes=False) as connection:
        for row in connection.execute(query):
            if row.kind in ("requested", "edited"):
                asked, edits = found[row.action_id]
                arguments = json.loads(row.details).get("arguments", {})
                (edits if row.kind == "edited" else asked).update(arguments)
    return found


def _count(store: Store, *conditions: Any) -> int:
    query = sa.select(sa.func.count()).select_from(approvals).where(*conditions)
    with store._database.transaction(writes=False) as connection:
        return connection.scalar(query) or 0


def _matching(**equal: str) -> list[Any]:
    return [_column[name] == printable(value) for name, value in equal.items() if value]


def _page(
    store: Store, conditions: list[Any], time: Any, after: str, *, is_newest_first: bool = False
) -> Page:
    """A page starts after a request, not at an offset, so decisions before it do not shift it."""
    order = (time, _column.id)
    forwards, backwards = list(order), [column.desc() for column in order]
    if is_newest_first:
        forwards, backwards = backwards, forwards
    matching = approvals.select().where(*conditions)
    query = matching.order_by(*forwards).limit(PAGE_SIZE + 1)
    rows: list[Any] = []
    previous = None
    with store._database.transaction(writes=False) as connection:
        start = connection.execute(sa.select(*order).where(_column.id == printable(after))).first()
        if start is not None:
            here, there = sa.tuple_(*order), sa.tuple_(*start)
            beyond = here < there if is_newest_first else here > there
            rows = list(connection.execute(query.where(beyond)))
            behind = matching.with_only_columns(_column.id).where(~beyond).order_by(*backwards)
            if rows and (earlier := connection.scalars(behind.limit(PAGE_SIZE + 1)).all()):
                previous = earlier[PAGE_SIZE] if len(earlier) > PAGE_SIZE else ""
        rows = rows or list(connection.execute(query))  # past the end, start again
    following = rows[PAGE_SIZE - 1].id if len(rows) > PAGE_SIZE else None
    return Page([approval_of(row) for row in rows[:PAGE_SIZE]], previous, following)


# Polling


class _Poller:
    """It ends when nobody waits."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.waiting: dict[Callable[[], None], str] = {}
        self.is_due = threading.Event()

    def run(self) -> None:
        while True:
            self.is_due.wait(_POLL_SECONDS)
            self.is_due.clear()
            with _lock:
                waiting = self.waiting.copy()
                if not waiting:
                    del _pollers[self.database.url]
                    return
            with contextlib.suppress(Exception):  # each call decides how long to bear an outage
                pending = self._pending(list(set(waiting.values())))
                for wake in (wake for wake, id in waiting.items() if id not in pending):
                    wake()

    def _pending(self, ids: list[str]) -> set[str]:
        chunks = (ids[start : start + _IDS_A_QUERY] for start in range(0, len(ids), _IDS_A_QUERY))
        with self.database.transaction(writes=False) as connection:
            return {id for ids in chunks for id in connection.scalars(_STILL_PENDING, {"ids": ids})}


@contextlib.contextmanager
def watching(database: Database, id: str, wake: Callable[[], None]) -> Iterator[None]:
    """Call `wake`, from another thread, once the request is no longer pending."""
    with _lock:
        poller = _pollers.get(database.url)
        if poller is None:
            poller = _Poller(database)
            threading.Thread(target=poller.run, name="feedback-polling", daemon=True).start()
            _pollers[database.url] = poller
        poller.waiting[wake] = id
    try:
        yield
    finally:
        del poller.waiting[wake]  # without the lock, as the garbage collector may run this


def poll_now(database: Database) -> None:
    if poller := _pollers.get(database.url):
        poller.is_due.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pollers.clear)
