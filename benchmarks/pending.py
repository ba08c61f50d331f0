"""Time to list 20 pending approvals in SQLite, after 100,000 and 1,000,000 past events."""

import contextlib
import sqlite3
import tempfile
import timeit
from pathlib import Path
from statistics import median

from feedback_middleware.oversight import (
    ApprovalPending,
    Decision,
    QueueApprover,
    Store,
    with_oversight,
)

EVENTS_AN_ACTION = 4


def store_with(events: int, path: Path) -> Store:
    store = Store(path)
    pay = with_oversight(approver=QueueApprover(store, wait=False), name="pay")(lambda to: to)
    for _ in range(21):
        with contextlib.suppress(ApprovalPending):
            pay("someone")
    store.decide(finished := store.pending()[0].id, Decision.approve())
    pay.resume(finished)
    # The past is copies of that one action's rows: its request and its events.
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table, key in (("feedback_approvals", "id"), ("feedback_events", "action_id")):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = [{"number": "NULL", key: "printf('%016x', n)"}.get(n, n) for n in names]
            database.execute(
                "WITH RECURSIVE copies(n) AS (SELECT 1 UNION SELECT n + 1 FROM copies WHERE n < ?) "
                f"INSERT INTO {table} SELECT {', '.join(values)} FROM copies, {table} "
                f"WHERE {key} = ?",
                (events // EVENTS_AN_ACTION, finished),
            )
    assert len(store.pending()) == 20 and store.events(last=1)[0].number > events
    return store


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        stores = [store_with(n, Path(folder) / f"{n}.db") for n in (100_000, 1_000_000)]
        rounds = [[timeit.timeit(store.pending, number=1) for store in stores] for _ in range(200)]
    small, large = (1000 * median(column) for column in zip(*rounds, strict=True))
    print(f"100,000 events: {small:.1f} ms; 1,000,000: {large:.1f} ms; {large / small:.2f}x")
