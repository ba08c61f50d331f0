import asyncio
import multiprocessing
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from feedback_middleware.oversight import ApprovalPending, QueueApprover, Store, with_oversight
from feedback_middleware.oversight._store.database import url_of

processes = multiprocessing.get_context("fork")


class Log:
    """Lines that outlive the process that wrote them."""

    def __init__(self, path):
        self._path = path
        path.write_text("")

    def add(self, line):
        with self._path.open("a") as file:
            file.write(f"{line}\n")

    def read(self):
        return self._path.read_text().splitlines()


def patient(url):
    """For a race: on a busy machine, the last of many writers can wait long for its turn."""
    return Store(url, timeout=55)


def at_once(work, arguments):
    barrier = processes.Barrier(len(arguments))
    racers = [processes.Process(target=work, args=[barrier, given]) for given in arguments]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0] * len(racers)


def queued(store, effect, timeout=60, wait=False, **options):
    """An action that needs approval through the store. `effect` gets its arguments."""

    def pay(to, amount=5):
        effect((to, amount))
        return "paid"

    return with_oversight(approver=QueueApprover(store, timeout=timeout, wait=wait), **options)(pay)


def opened(action, *args):
    with pytest.raises(ApprovalPending) as pending:
        action(*args)
    return pending.value.id


def kinds(store):
    return [event.kind for event in store.events()]


def engine_of(url):
    """A way in that neither creates nor upgrades a store."""
    return sa.create_engine(url_of(url), poolclass=sa.NullPool)


def load(url, fixture):
    folder = Path(__file__).parent
    if url.startswith("postgresql"):
        with engine_of(url).begin() as connection:
            connection.exec_driver_sql((folder / f"{fixture}.postgres.sql").read_text())
    else:
        with closing(sqlite3.connect(url)) as connection:
            connection.executescript((folder / f"{fixture}.sql").read_text())


def by_recipient(call):
    return call.arguments["to"]


async def until(probe):
    """The probe's first true value."""
    for _ in range(3000):
        if value := probe():
            return value
        await asyncio.sleep(0.02)
    raise TimeoutError
