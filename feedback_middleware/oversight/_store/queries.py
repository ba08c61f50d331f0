"""Read many requests at once: for `Store`, and for the calls that wait.

One thread and one query poll for all the calls of a process that wait on a store.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

from feedback_middleware._support.runtime import fork_safe_lock
from feedback_middleware._support.text import printable
from feedback_middleware.oversight._records import Approval
from feedback_middleware.oversight._store.approvals import approval_of
from feedback_middleware.oversight._store.database import Database
from feedback_middleware.oversight._store.schema import approvals
from feedback_middleware.telemetry._backends import Instruments
from feedback_middleware.telemetry._spans import count_approval

_column = approvals.c

_POLL_SECONDS = 0.25
_IDS_A_QUERY = 500
_STILL_PENDING = sa.select(approvals.c.id).where(
    approvals.c.id.in_(sa.bindparam("ids", expanding=True)), approvals.c.status == "pending"
)

_pollers: dict[sa.URL, _Poller] = {}
_lock = fork_safe_lock()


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
