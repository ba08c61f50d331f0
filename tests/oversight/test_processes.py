"""Races and crashes, with real processes. The end-to-end tests run these on PostgreSQL too."""

import contextlib
import itertools
import os
import signal

import pytest
import sqlalchemy as sa

from feedback_middleware.exceptions import AlreadyDecided
from feedback_middleware.oversight import ActionBlocked, ApprovalPending, Decision, Risk, Store
from tests.oversight.samples import (
    Log,
    at_once,
    by_recipient,
    kinds,
    opened,
    patient,
    processes,
    queued,
)


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def test_sixteen_processes_race_for_one_approval(store, url, log):
    store.decide(id := opened(queued(store, print, timeout=3600), "jo"), Decision.approve())

    def resume(barrier, _):
        pay = queued(patient(url), lambda _: log.add("ran"))
        barrier.wait(60)
        try:
            pay.resume(id)
        except ActionBlocked as blocked:
            log.add("late" if blocked.outcome in ("outcome unknown", "succeeded") else blocked)

    at_once(resume, range(16))
    assert sorted(log.read()) == ["late"] * 15 + ["ran"]
    assert kinds(store) == ["requested", "approved", "started", "succeeded"]


@pytest.mark.parametrize("risk", [Risk.HIGH, Risk.LOW])
def test_sixteen_processes_with_one_key_open_one_request_and_run_once(url, log, risk):
    store = patient(url)
    pay = queued(store, lambda _: log.add("ran"), key=by_recipient, risk=risk)

    def call(barrier, number):
        barrier.wait(60)
        if risk is Risk.HIGH:
            log.add(id := opened(pay, "jo"))
            barrier.wait(60)
            if number == 0:
                store.decide(id, Decision.approve())
            barrier.wait(60)
        try:
            assert pay("jo") == "paid"
        except ActionBlocked as blocked:
            assert blocked.outcome == "outcome unknown"

    at_once(call, range(16))
    asked = [store.events()[0].action_id] * 16 if risk is Risk.HIGH else []
    assert log.read() == [*asked, "ran"] and pay("jo") == "paid"
    assert kinds(store) == ["requested", "approved"] * bool(asked) + ["started", "succeeded"]


def test_processes_that_start_together_make_one_schema(url):
    at_once(
        lambda barrier, to: (barrier.wait(60), opened(queued(patient(url), print), to)), range(8)
    )
    assert len(Store(url).pending()) == 8


def test_two_reviewers_at_once_give_one_decision(store, log):
    ids = [opened(queued(store, print), "jo") for _ in range(10)]

    def review(barrier, decision):
        for id in ids:
            barrier.wait(60)
            with contextlib.suppress(AlreadyDecided):
                store.decide(id, decision)
                log.add(f"{id} {decision.kind}")

    at_once(review, [Decision.approve(by="ana"), Decision.reject(by="ben")])
    assert sorted(log.read()) == sorted(f"{id} {store.get(id).status}" for id in ids)
    assert len(store.events()) == 2 * len(ids)


def doomed(step, url, log, events):
    """A store and an effect that kill their process at the given step."""
    steps = itertools.count()

    def maybe_die(*_):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def effect(_):
        maybe_die()
        log.add("ran")
        maybe_die()

    store = Store(url)
    for event in events:
        sa.event.listen(store._database._engine, event, maybe_die)
    return store, effect


def deaths(life, url, tmp_path, events):
    """Live it in one process after another, each dying a step later, until one survives."""
    for step in itertools.count():
        name, log = f"pay{step}", Log(tmp_path / "log")

        def live(step=step, name=name, log=log):
            life(*doomed(step, url, log, events), name, log)

        victim = processes.Process(target=live)
        victim.start()
        victim.join()
        assert victim.exitcode in (0, -signal.SIGKILL)
        yield name, log
        if victim.exitcode == 0:
            return


def open_approve_and_resume(store, effect, name, log):
    pay = queued(store, effect, name=name)
    id = opened(pay, "jo")
    log.add("requested")
    store.decide(id, Decision.approve(by="ana"))
    log.add("approved")
    pay.resume(id)
    log.add("succeeded")


def test_kill_9_at_each_step_loses_nothing_and_repeats_nothing(store, url, tmp_path):
    statuses = set()
    for name, log in deaths(open_approve_and_resume, url, tmp_path, ["after_execute", "commit"]):
        events, noted = store.events(action=name), set(log.read())
        recorded = [event.kind for event in events]
        assert recorded == ["requested", "approved", "started", "succeeded"][: len(events)]
        assert {"started" if line == "ran" else line for line in noted} <= set(recorded)
        if events:
            id = events[0].action_id
            statuses.add(status := store.get(id).status)
            assert (status == "outcome unknown") == (events[-1].outcome == "outcome unknown")
            with contextlib.suppress(AlreadyDecided):
                store.decide(id, Decision.approve())
            with contextlib.suppress(ActionBlocked):
                queued(store, lambda _, log=log: log.add("ran"), name=name).resume(id)
            is_lost = status == "outcome unknown" and "ran" not in noted
            assert log.read().count("ran") == (0 if is_lost else 1)
    assert statuses == {"pending", "approved", "outcome unknown", "succeeded"}


@pytest.mark.parametrize("risk", [Risk.HIGH, Risk.LOW])
def test_kill_9_at_each_step_never_repeats_a_keyed_action(store, url, tmp_path, risk):
    def job(store, effect, name, log):
        pay = queued(store, effect, name=name, key=by_recipient, risk=risk)
        try:
            return pay("jo")
        except ApprovalPending as pending:
            store.decide(pending.id, Decision.approve())
            return pay("jo")

    answers = set()
    for name, log in deaths(job, url, tmp_path, ["commit"]):
        has_run = log.read()
        try:
            answers.add(job(store, lambda _, log=log: log.add("ran"), name, log))
            assert log.read() == ["ran"]
        except ActionBlocked as blocked:
            answers.add(blocked.outcome)
            assert log.read() == has_run
        assert len({event.action_id for event in store.events(action=name)}) == 1
    assert answers == {"paid", "outcome unknown"}
