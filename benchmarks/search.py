"""Time of the inbox's searches and filters, with 10,000 and with 100,000 requests.

    python -m benchmarks.search [URL of an empty PostgreSQL database]

A tenth of the requests wait, and the others were decided over a year. SQLite is timed by CPU time,
and PostgreSQL by the clock, as its server is another process.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from statistics import median

import sqlalchemy as sa
from starlette.testclient import TestClient

from feedback_middleware.inbox import create_app
from feedback_middleware.oversight import (
    ApprovalPending,
    Decision,
    QueueApprover,
    Store,
    with_oversight,
)
from feedback_middleware.oversight._store.database import url_of
from feedback_middleware.oversight._store.schema import approvals, events, metadata

SIZES, ROUNDS, GOAL_MS = (10_000, 100_000), 7, 200
MESSAGE = "I am sorry that the teapot came a week late, Maya. Here is your money back."
LAST_WEEK = f"since={date.today() - timedelta(14)}&until={date.today() - timedelta(7)}"
#: The address, and how many rows its page must have.
PAGES = {
    "history: one order": ("/history?q=order-777x", 1),
    "history: a word in none": ("/history?q=nowhere", 0),
    "history: a word in all": ("/history?q=teapot", 25),
    "history: three words": ("/history?q=maya+teapot+order-777x", 1),
    "history: action and person": ("/history?action=refund&by=Ben", 25),
    "history: filters that none match": ("/history?action=refund&by=Ben&status=failed", 0),
    "history: one week": (f"/history?{LAST_WEEK}", 25),
    "history: what went wrong": ("/history?status=went+wrong", 0),
    "waiting: a word in none": ("/?q=nowhere", 0),
    "waiting: a word in all": ("/?q=teapot", 25),
}
#: This asks `may_decide` about each request that waits, so it has no goal.
NONE_IS_MINE = {"waiting: mine, where none is": ("/?mine=1", 0)}


def fill(url: str, size: int) -> Store:
    """Make two real requests, and copy them under other ids, orders and times."""
    store = Store(url)

    @with_oversight(approver=QueueApprover(store, wait=False), about={"customer": "Maya Okafor"})
    def refund(order: str, amount: Decimal, message: str) -> str:
        return "Refunded"

    ids = []
    for _ in range(2):
        try:
            refund("order-0x", Decimal("84.00"), MESSAGE)
        except ApprovalPending as pending:
            ids.append(pending.id)
    store.decide(ids[0], Decision.approve(by="Ben"))
    refund.resume(ids[0])
    with sa.create_engine(url_of(url), poolclass=sa.NullPool).begin() as connection:
        for id, count, step in (
            (ids[0], size * 9 // 10, 365 * 86400 / size),
            (ids[1], size // 10, 1),
        ):
            first = sa.select(sa.literal(1).label("n")).cte("copies", recursive=True)
            copies = first.union_all(sa.select(first.c.n + 1).where(first.c.n < count - 1))
            number, age = sa.cast(copies.c.n, sa.Text), (count - copies.c.n) * step
            for table, key in ((approvals, "id"), (events, "action_id")):
                columns: dict[str, sa.ColumnElement[object]] = {}
                for name, column in table.c.items():
                    if name in ("arguments", "details", "search_text"):
                        columns[name] = sa.func.replace(column, "order-0x", "order-" + number + "x")
                    elif name in ("opened_at", "decided_at", "settled_at", "time"):
                        columns[name] = column - age
                    elif name != "number":
                        columns[name] = column + "-" + number if name == key else column
                rows = sa.select(*columns.values()).select_from(
                    copies.join(table, table.c[key] == id)
                )
                connection.execute(table.insert().from_select(list(columns), rows))
        if connection.dialect.name == "postgresql":  # as autovacuum would
            connection.exec_driver_sql("ANALYZE")
    return store


def milliseconds(client: TestClient, path: str, rows: int, clock: Callable[[], float]) -> float:
    started = clock()
    page = client.get(path).raise_for_status().text
    spent = clock() - started
    assert page.count('id="request-') == rows, path
    return 1000 * spent


def measure(url: str, size: int, clock: Callable[[], float]) -> dict[str, float]:
    store = fill(url, size)
    app = create_app(store, reviewer=lambda request: "Ana", may_decide=lambda name, approval: False)
    times = {
        name: median(milliseconds(TestClient(app), *page, clock) for _ in range(ROUNDS))
        for name, page in (PAGES | NONE_IS_MINE).items()
    }
    store.close()
    metadata.drop_all(sa.create_engine(url_of(url), poolclass=sa.NullPool))
    return times


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        url = sys.argv[1] if sys.argv[1:] else str(Path(folder) / "store.db")
        if sa.inspect(sa.create_engine(url_of(url))).has_table(approvals.name):
            sys.exit("That database holds a store, which this would drop. Name an empty one.")
        clock = time.perf_counter if sys.argv[1:] else time.process_time
        small, large = (measure(url, size, clock) for size in SIZES)
    print(f"{'Median time, by requests':<36}{SIZES[0]:>10,}{SIZES[1]:>10,}")
    for name in small:
        print(f"{name:<36}{small[name]:>7.0f} ms{large[name]:>7.0f} ms")
    if max(large[name] for name in PAGES) > GOAL_MS:
        sys.exit(f"A search takes more than {GOAL_MS} ms.")
