"""The store's tests, on a real PostgreSQL."""

import asyncio
import contextlib
import os
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import httpx
import psycopg
import pytest

from feedback_middleware.oversight import (
    Decision,
    QueueApprover,
    Risk,
    Store,
    StoreError,
    with_oversight,
)
from tests.cli.test_approvals import *  # noqa: F403
from tests.e2e import servers
from tests.e2e.test_inbox import SIZES, chromium, expect  # noqa: F401
from tests.inbox.browser import Browser, ask
from tests.inbox.conftest import browser, days_pass  # noqa: F401
from tests.inbox.test_finding import *  # noqa: F403
from tests.inbox.test_lists import *  # noqa: F403
from tests.oversight.samples import opened, queued, until
from tests.oversight.test_cancellation import *  # noqa: F403
from tests.oversight.test_keys import *  # noqa: F403
from tests.oversight.test_migration import *  # noqa: F403
from tests.oversight.test_processes import *  # noqa: F403
from tests.oversight.test_store import *  # noqa: F403


@pytest.fixture(scope="module")
def programs():
    """Installed outside the checkout, which the server's own user may be unable to read."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", f"{folder}/postgres"]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*create, *channel, "postgresql"], check=True, umask=0o022)
        yield Path(folder, "postgres/bin")


class Server:
    def __init__(self, port, start):
        self.url = f"postgresql://tester:hunter2@127.0.0.1:{port}"
        self._start, self._running = start, contextlib.ExitStack()

    def start(self):
        self._running.enter_context(self._start())

    def close(self):
        self._running.close()


@contextlib.contextmanager
def postgres(programs, largest_file=None):
    port = servers.free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        initdb = [programs / "initdb", "-D", "data", "-U", "tester", "-A", "trust"]
        subprocess.run([*initdb, "--wal-segsize=1", "--no-sync"], check=True, **options)
        if largest_file:
            limits = (largest_file, largest_file)
            options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        ping = [programs / "pg_isready", "-q", "-U", "tester", "-d", "postgres", *address]
        command = [programs / "postgres", "-D", "data", "-F", "-k", "", *address]
        server = Server(
            port, lambda: servers.running(command, lambda: subprocess.call(ping) == 0, **options)
        )
        server.start()
        with contextlib.closing(server):
            yield server


@pytest.fixture(scope="module")
def server(programs):
    with postgres(programs) as server:
        yield server


@pytest.fixture
def url(server):
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(f"{server.url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server.url}/{name}"


def test_a_server_that_is_full_and_then_gone_runs_nothing(programs):
    ran = []
    with postgres(programs, largest_file=2_000_000) as server:
        store = Store(f"{server.url}/postgres")
        pay = with_oversight(risk=Risk.LOW, audit=store)(lambda to: ran.append(to))
        pay("jo")
        with pytest.raises(StoreError, match="could not extend file"):
            pay(secrets.token_hex(2_000_000))
        assert len(store.events(kind="started")) == 1
    with pytest.raises(StoreError, match="reachable") as caught:
        pay("al")
    assert ran == ["jo"] and "hunter2" not in str(caught.value)


async def test_waiting_calls_live_through_a_restart(server, store, url):
    @with_oversight(approver=QueueApprover(store))
    async def pay(to):
        return to

    in_thread = asyncio.to_thread(queued(store, str, wait=True), "jo")
    calls = asyncio.gather(in_thread, *(pay(number) for number in range(20)))
    await until(lambda: len(store.pending()) == 21)
    server.close()
    await asyncio.sleep(2)
    server.start()
    assert not calls.done()
    reviewers = Store(url)
    for approval in reviewers.pending():
        reviewers.decide(approval.id, Decision.approve())
    assert await calls == ["paid", *range(20)]


def test_a_restart_during_the_action_does_not_lose_its_end(server, url):
    store, restart = Store(url, timeout=60), threading.Timer(1, server.start)
    pay = queued(store, lambda _: (server.close(), restart.start()))
    store.decide(id := opened(pay, "jo"), Decision.approve())
    assert pay.resume(id) == "paid"
    restart.join()
    assert store.get(id).status == "succeeded"


@contextlib.contextmanager
def silenced(store):
    """Stop the process, of this test's own server, that serves the store's one connection."""
    with store._database.transaction() as connection:
        backend = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
    os.kill(backend, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(backend, signal.SIGCONT)


def test_a_backend_that_stops_answering_gives_an_error_and_is_replaced(url):
    store, ran = Store(url, timeout=2), []
    pay = queued(store, ran.append)
    store.decide(id := opened(pay, "jo"), Decision.approve())
    with silenced(store):
        with pytest.raises(StoreError, match=f"no answer within 2 seconds.*{id}"):
            pay.resume(id)
        assert ran == [] and pay.resume(id) == "paid"


@pytest.mark.parametrize("risk", [Risk.HIGH, Risk.LOW])
def test_a_claim_whose_answer_is_lost_still_runs_once(store, monkeypatch, risk):
    pay = queued(store, (ran := []).append, key=lambda call: 1, risk=risk)
    if risk is Risk.HIGH:
        store.decide(opened(pay, "jo"), Decision.approve())
    commit, lost = psycopg.Connection.commit, []

    def commit_and_hang_up(connection):
        count = connection.execute("SELECT count(*) FROM feedback_events WHERE kind = 'started'")
        commit(connection)
        if count.fetchone()[0] and not lost:
            lost.append(connection.close())
            raise psycopg.OperationalError("the connection is lost")

    monkeypatch.setattr(psycopg.Connection, "commit", commit_and_hang_up)
    assert pay("jo") == "paid" and len(ran) == len(lost) == 1


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE feedback_events",
        "INSERT INTO feedback_events SELECT * FROM feedback_events "
        "ON CONFLICT (number) DO UPDATE SET actor = ''",
    ],
)
def test_the_trail_cannot_be_rewritten_in_postgresqls_own_ways(store, change):
    opened(queued(store, print), "jo")
    with (
        pytest.raises(StoreError, match="append-only"),
        store._database.transaction() as connection,
    ):
        connection.exec_driver_sql(change)


def test_nothing_is_prepared_that_a_transaction_pooler_would_lose(store):
    for _ in range(10):
        store.pending()
    with store._database.transaction(writes=False) as connection:
        assert (
            connection.exec_driver_sql("SELECT count(*) FROM pg_prepared_statements").scalar() == 0
        )


def test_two_workers_serve_one_inbox(store, url, chromium):  # noqa: F811
    port = servers.free_port()
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "uvicorn", "tests.e2e.inbox_workers:app", "--factory"]
    command += ["--workers", 2, "--port", port]
    workers = set()

    def both_answer():
        with ThreadPoolExecutor(4) as pool:
            workers.update(pool.map(lambda _: httpx.get(f"{address}/worker").text, range(8)))
        return len(workers) > 1

    environment = {**os.environ, "FEEDBACK_MIDDLEWARE_STORE": url}
    with servers.running(command, both_answer, env=environment, cwd=servers.ROOT):
        ask(store, order="B-2", amount=Decimal(500))
        small = ask(store, order="A-1", amount=Decimal("84.00"), tags={"a", "b", "c", "d"})
        with chromium.new_context(viewport=SIZES["phone"], java_script_enabled=False) as context:
            context.add_cookies([{"name": "name", "value": "Ben", "url": address}])
            page = context.new_page()
            page.goto(f"{address}/inbox/")
            page.get_by_role("link", name="For someone else").click()
            expect(page.get_by_text("Your limit is $100.")).to_be_visible()
            page.get_by_role("link", name="See what you may decide").click()
            page.locator(".rows a").click()
            page.get_by_role("link", name="Edit first").click()
            page.get_by_label("Amount").fill("12.50")
            page.get_by_role("button", name="Approve with changes").click()
            expect(page.get_by_role("status")).to_contain_text("Amount from 84.00 to 12.50")
            page.goto(f"{address}/inbox/history?q=a-1&by=Ben")
            expect(page.locator(".rows a")).to_contain_text("12.50")
        assert store.get(small).decision.arguments == {"amount": Decimal("12.50")}

        # Each request is on a new connection, so either worker may get a form that the other made.
        id, barrier = ask(store, amount=5), threading.Barrier(8)

        def approve(name):
            options = {"cookies": {"name": name}, "headers": {"Connection": "close"}}
            with httpx.Client(base_url=address, timeout=60, **options) as client:
                reviewer = Browser(client)
                form = reviewer.open(f"/inbox/approvals/{id}")
                barrier.wait(60)
                return reviewer.press(form, "Approve").status

        with ThreadPoolExecutor(8) as pool:
            assert sorted(pool.map(approve, "abcdefgh")) == [303] + [409] * 7
        assert len(store.events(action_id=id, kind="approved")) == 1
