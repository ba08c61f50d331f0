"""Calls that give up. The end-to-end tests run these on PostgreSQL too."""

import asyncio
import contextlib
import itertools
import types

import anyio
import pytest

from feedback_middleware import ExhaustedRetriesError, RetryableFailure, with_feedback
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRolledBack,
    Decision,
    QueueApprover,
    Risk,
    _gate,
    with_oversight,
)
from feedback_middleware.oversight._store import queries
from tests.oversight.samples import by_recipient, kinds, opened, until


class Canceller:
    """Cancels at the given step: each time that the call suspends or goes on, and each `tick`."""

    def __init__(self, library, step):
        self._library, self._steps_left = library, step
        self.has_cancelled = False

    def tick(self):
        if self._steps_left == 0:
            self.has_cancelled = True
            self._cancel()
        self._steps_left -= 1

    async def pause(self):
        self.tick()
        await asyncio.sleep(0)

    async def run(self, call):
        async def in_task():
            with anyio.CancelScope() as scope:
                is_anyio = self._library == "anyio"
                self._cancel = scope.cancel if is_anyio else asyncio.current_task().cancel
                await self._stepping(call)

        await asyncio.wait([task := asyncio.create_task(in_task())])
        if not task.cancelled():
            with contextlib.suppress(ActionRolledBack):
                task.result()

    @types.coroutine
    def _stepping(self, call):
        go_on, value = call.send, None
        while True:
            try:
                awaited = go_on(value)
            except StopIteration:
                return
            self.tick()
            try:
                go_on, value = call.send, (yield awaited)
            except asyncio.CancelledError as error:
                go_on, value = call.throw, error
            self.tick()


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
@pytest.mark.parametrize(
    ("way", "is_sound"), [("queue", True), ("queue", False), ("function", True), ("low risk", True)]
)
async def test_a_cancellation_at_each_step_leaves_the_truth(
    store, telemetry, monkeypatch, library, way, is_sound
):
    monkeypatch.setattr(queries, "_POLL_SECONDS", 0.005)

    async def approve(asked):
        await canceller.pause()
        return store.decide(asked.id, Decision.approve()) if way == "queue" else Decision.approve()

    async def is_booked(result):
        await canceller.pause()
        if not is_sound:
            raise RetryableFailure("Not booked.")

    async def undo(result):
        await canceller.pause()
        happened.append("undone")

    async def pay(to):
        happened.append("begun")
        await canceller.pause()
        happened.append("paid")

    options = {"key": by_recipient, "audit": store, "verify": [is_booked], "rollback": undo}
    options["approver"] = QueueApprover(store, notify=approve) if way == "queue" else approve
    options["risk"] = Risk.LOW if way == "low risk" else Risk.HIGH
    end = "succeeded" if is_sound else "rolled_back"
    truths = {None: "withdrawn", "begun": "started", "paid": "succeeded", "undone": "rolled_back"}
    seen = set()
    for step in itertools.count():
        happened, canceller = [], Canceller(library, step)
        await canceller.run(with_oversight(name=f"pay{step}", **options)(pay)("jo"))
        if events := store.events(action=f"pay{step}"):
            last = events[-1]
            assert last.kind == truths[happened[-1] if happened else None], step
            if way == "queue" or store.events(action_id=last.action_id, kind="started"):
                assert store.get(last.action_id).status == (last.outcome or last.kind)
            seen.add(last.kind)
        assert events or not happened
        if not canceller.has_cancelled:
            break
    assert seen == {"withdrawn", "started", end}
    assert store.pending() == store.decided() == []
    assert len(store.events(outcome="outcome unknown")) <= 3  # only inside the action itself


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
async def test_a_cancelled_resume_is_withdrawn_or_can_be_repeated(store, library):
    @with_oversight(approver=QueueApprover(store, wait=False))
    async def pay(to):
        ran.append(to)

    for step in itertools.count():
        ran, canceller = [], Canceller(library, step)
        id = await asyncio.to_thread(opened, lambda: asyncio.run(pay("jo")))
        store.decide(id, Decision.approve())
        await canceller.run(pay.resume(id))
        if store.get(id).status == "approved":
            await pay.resume(id)
        assert store.get(id).status == ("succeeded" if ran == ["jo"] else "withdrawn")
        if not canceller.has_cancelled:
            break


async def test_twenty_callers_that_hang_up_are_all_withdrawn_and_recorded(store):
    @with_oversight(approver=QueueApprover(store))
    async def pay(to):
        raise AssertionError

    @with_feedback(on_finish=store.arecord)
    async def handle(prompt):
        await pay(prompt)

    async with anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(handle, "jo")
        await until(lambda: len(store.pending()) == 20)
        group.cancel_scope.cancel()
    assert store.pending() == [] and kinds(store).count("withdrawn") == 20
    assert [event.details["outcome"] for event in store.events(kind="call")] == ["cancelled"] * 20


@pytest.mark.parametrize("is_undone", [True, False])
async def test_a_verifier_that_outlasts_the_grace_counts_as_crashed(store, monkeypatch, is_undone):
    monkeypatch.setattr(_gate, "_GRACE_SECONDS", 0.01)
    verifying, undone = asyncio.Event(), []

    async def hangs(result):
        verifying.set()
        await asyncio.Event().wait()

    async def undo(result):
        await asyncio.sleep(0.05)
        undone.append(result)

    @with_oversight(
        risk=Risk.LOW, audit=store, verify=[hangs], rollback=undo if is_undone else None
    )
    async def pay():
        return "paid"

    call = asyncio.create_task(pay())
    await verifying.wait()
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled() and undone == ["paid"] * is_undone
    assert kinds(store) == ["started", "rolled_back" if is_undone else "verification_failed"]


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("attempts", [1, 2])
async def test_a_request_is_withdrawn_when_its_attempt_fails(store, attempts, idempotent):
    payments = []

    @with_oversight(approver=QueueApprover(store), idempotent=idempotent)
    async def pay(to):
        raise AssertionError

    async def other():
        await until(lambda: kinds(store).count("requested") == len(payments))
        raise RetryableFailure("Wrong.")

    @with_feedback(max_attempts=attempts)
    async def step(prompt):
        payments.append(asyncio.ensure_future(pay("jo")))
        await asyncio.gather(payments[-1], other())

    with pytest.raises(ExhaustedRetriesError):
        await step("task")
    errors = await asyncio.gather(*payments, return_exceptions=True)
    assert [(type(e), e.outcome) for e in errors] == [(ActionBlocked, "withdrawn")] * attempts
    assert store.pending() == [] and kinds(store).count("withdrawn") == attempts


async def test_a_request_whose_id_would_reach_nobody_is_withdrawn(store):
    failed, payments = asyncio.Event(), []

    async def notify(approval):
        await failed.wait()

    @with_oversight(approver=QueueApprover(store, wait=False, notify=notify))
    async def pay(to):
        raise AssertionError

    @with_feedback(max_attempts=1)
    async def step(prompt):
        payments.append(asyncio.ensure_future(pay("jo")))
        await until(store.pending)
        raise RetryableFailure("Wrong.")

    assert (await step.full("task")).exhausted
    failed.set()
    with pytest.raises(ActionBlocked):
        await payments[0]
    assert kinds(store) == ["requested", "withdrawn"]
