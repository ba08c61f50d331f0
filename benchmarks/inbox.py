"""CPU time of the inbox's pages on SQLite, with 10,000 waiting requests and 1,000,000 events,
and with a tenth of each. benchmarks/search.py has the searches."""

import contextlib
import sqlite3
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from starlette.testclient import TestClient

from feedback_middleware.inbox import create_app
from feedback_middleware.oversight import (
    ApprovalPending,
    Decision,
    QueueApprover,
    Risk,
    Store,
    with_oversight,
)

SIZES = ((1_000, 100_000), (10_000, 1_000_000))
EVENTS_OF_A_PAST_ACTION, ROUNDS, GOAL = 4, 30, 2.0
PAGES = {
    "the list": "/",
    "its last page": "/?after={late}",
    "filtered by action": "/?action=refund",
    "filtered by risk": "/?risk=high",
    "a filter that matches nothing": "/?action=refund&risk=medium",
    "a request": "/approvals/{late}",
    "the history": "/history",
    "its oldest page": "/history?after={early}",
    "filtered by a rare outcome": "/history?status=outcome+unknown",
    "filtered by a common outcome": "/history?status=succeeded",
    "a trail": "/approvals/{early}",
}


def request(store: Store, name: str, risk: Risk, *, is_run: bool = False) -> str:
    approver = QueueApprover(store, wait=False)
    action = with_oversight(approver=approver, name=name, risk=risk)(lambda order, amount: "done")
    try:
        action("A1", 80)
    except ApprovalPending as pending:
        id = pending.id
    if is_run:
        store.decide(id, Decision.approve())
        action.resume(id)
    return id


def copy(path: Path, id: str, times: int) -> None:
    """Copy a request and its events, each copy a millisecond later. Copy n has the id "{id}-n"."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table, key in (("feedback_approvals", "id"), ("feedback_events", "action_id")):
            changed = {"number": "NULL", key: f"{key} || '-' || n"}
            changed |= {name: f"{name} + n / 1000.0" for name in ("opened_at", "settled_at")}
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            database.execute(
                "WITH RECURSIVE copies(n) AS (SELECT 1 UNION SELECT n + 1 FROM copies WHERE n < ?) "
                f"INSERT INTO {table} SELECT {', '.join(changed.get(n, n) for n in names)} "
                f"FROM copies, {table} WHERE {key} = ?",
                (times, id),
            )


def inbox_with(waiting: int, events: int, path: Path) -> tuple[TestClient, dict[str, str]]:
    store = Store(path)
    done = request(store, "refund", Risk.HIGH, is_run=True)
    refund, mail = request(store, "refund", Risk.HIGH), request(store, "mail", Risk.MEDIUM)
    copy(path, done, (events - waiting) // EVENTS_OF_A_PAST_ACTION - 1)
    for id in (refund, mail):
        copy(path, id, waiting // 2 - 1)
    client = TestClient(create_app(store, reviewer=lambda request: "Ana"))
    assert f"{waiting:,} requests" in client.get("/").text
    assert store.events(last=1)[0].number == events
    return client, {"late": f"{mail}-{waiting // 2 - 25}", "early": f"{done}-25"}


def milliseconds(client: TestClient, path: str) -> float:
    started = time.process_time()
    client.get(path).raise_for_status()
    return 1000 * (time.process_time() - started)


if __name__ == "__main__":
    ratios = []
    print(f"{'Median CPU time':<32}{'a tenth':>10}{'full size':>11}")
    with tempfile.TemporaryDirectory() as folder:
        inboxes = [inbox_with(*size, Path(folder) / f"{size[0]}.db") for size in SIZES]
        for name, path in PAGES.items():
            rounds = [
                [milliseconds(client, path.format(**ids)) for client, ids in inboxes]
                for _ in range(ROUNDS)
            ]
            small, large = (median(column) for column in zip(*rounds, strict=True))
            ratios.append(large / small)
            print(f"{name:<32}{small:>7.1f} ms{large:>8.1f} ms{large / small:>7.2f}x")
    if max(ratios) > GOAL:
        sys.exit(f"A page takes more than {GOAL:g} times as long.")
