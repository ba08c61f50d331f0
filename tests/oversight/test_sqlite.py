import os
import resource
import shutil
import sqlite3
import threading
import time
import traceback
from contextlib import closing

import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.oversight import Risk, Store, StoreError, with_oversight
from feedback_middleware.oversight._store.database import url_of
from tests.oversight.samples import load, opened, processes, queued


def test_only_its_owner_can_read_the_file(store, url):
    assert os.stat(url).st_mode & 0o777 == 0o600


def test_a_full_store_runs_nothing(store, url):
    ran = []
    pay = with_oversight(risk=Risk.LOW, audit=store)(lambda to: ran.append(to))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(url), limits[1]))
    try:
        with pytest.raises(StoreError, match="has space"):
            pay("x" * 100_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ran == [] and store.events() == []


def test_a_store_that_has_gone_runs_nothing(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    ran = []
    pay = with_oversight(risk=Risk.LOW, audit=Store(folder / "a.db"))(lambda: ran.append(1))
    shutil.rmtree(folder)
    with pytest.raises(StoreError, match="reachable"):
        pay()
    assert ran == []


def test_an_end_that_cannot_be_recorded_keeps_the_result(url):
    store = Store(url, timeout=0.05)
    with closing(sqlite3.connect(url)) as other:

        @with_oversight(risk=Risk.LOW, audit=store)
        def pay():
            other.execute("BEGIN EXCLUSIVE")
            return "receipt"

        with pytest.raises(StoreError, match="Do not run it again") as caught:
            pay()
    assert caught.value.result == "receipt"
    assert [event.outcome for event in store.events()] == ["outcome unknown"]


@pytest.mark.parametrize(
    "location",
    [
        ":memory:",
        "",
        "mysql://user:hunter2@127.0.0.1/db",
        "host=127.0.0.1 user=app password=hunter2",
        "dbname = shop password = 'hunter2'",
        "Server=127.0.0.1;Uid=app;Pwd=hunter2",
        "app:hunter2@127.0.0.1/shop",
        "postgresql:/app:hunter2@127.0.0.1/shop",
        "jdbc:postgresql://127.0.0.1/shop?password=hunter2",
        "sqlite://app:hunter2@/shop.db",
        "postgresql://app:hunter2/shop",
        "postgresql://app:p@hunter2@127.0.0.1/shop",
        "postgresql://app:p@127.0.0.1/hunter2@127.0.0.1/shop",
        "postgresql://app:p@127.0.0.1?hunter2@127.0.0.1/shop",
    ],
)
def test_other_locations_are_refused(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigurationError) as caught:
        Store(location)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("location", "password"),
    [
        ("postgres://app:p%40ss@127.0.0.1/shop\n", "p@ss"),
        ("postgresql://app@shop:p/ss@127.0.0.1/shop?application_name=a@b", "p/ss"),
    ],
)
def test_an_at_sign_in_its_place_is_understood(location, password):
    url = url_of(location)
    assert (url.password, url.host, url.database) == (password, "127.0.0.1", "shop")


@pytest.mark.parametrize("name", ["user=jo.db", "jo@example.com.db", "09:30.db"])
def test_an_odd_path_is_a_path(tmp_path, name):
    Store(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("verb", ["REPLACE", "INSERT OR REPLACE"])
@pytest.mark.parametrize("is_upgraded", [False, True])
def test_an_event_cannot_be_replaced(url, verb, is_upgraded):
    if is_upgraded:
        load(url, "store_v1")
    opened(queued(store := Store(url), print), "jo")
    before = store.events()
    with closing(sqlite3.connect(url)) as other, pytest.raises(sqlite3.Error, match="append-only"):
        other.execute(f"{verb} INTO feedback_events VALUES (1, 0, 'call', '', '', '', '', '{{}}')")
    assert store.events() == before


def test_a_child_forked_during_another_threads_query_can_write(url):
    store, reading = Store(url, timeout=1), threading.Event()

    def read():
        with store._database.transaction(writes=False) as connection:
            connection.exec_driver_sql("SELECT * FROM feedback_schema").all()
            reading.set()
            time.sleep(0.1)

    threading.Thread(target=read).start()
    reading.wait(60)
    child = processes.Process(target=opened, args=[queued(store, print), "jo"])
    child.start()
    child.join()
    assert len(store.pending()) == 1
