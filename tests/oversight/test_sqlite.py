import os
import resource
import shutil
import sqlite3
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.oversight import Risk, Store, StoreError, with_oversight
from tests.oversight.samples import kinds, queued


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


@pytest.mark.parametrize("location", [":memory:", "", "mysql://user:hunter2@127.0.0.1/db"])
def test_other_locations_are_refused(location):
    with pytest.raises(ConfigurationError) as caught:
        Store(location)
    assert "hunter2" not in str(caught.value)


def test_a_store_of_version_1_opens_whole(url, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)  # before its requests expire
    with closing(sqlite3.connect(url)) as connection:
        connection.executescript(Path(__file__).with_name("store_v1.sql").read_text())
    store, ran = Store(url), []
    assert kinds(store) == [
        *("requested", "approved", "started", "succeeded"),
        *("requested", "rejected", "requested", "edited", "requested"),
    ]
    assert [approval.action.arguments["to"] for approval in store.pending()] == ["di"]
    assert store.get(store.events(kind="rejected")[0].action_id).decision.reason == "Too much."
    queued(store, ran.append, name="pay").resume(store.events(kind="edited")[0].action_id)
    assert ran == [("cy", Decimal("2.50"))]
