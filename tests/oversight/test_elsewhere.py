"""An overseen action in a replay, and after it has been pickled."""

import pickle

import pytest

from feedback_middleware import with_feedback
from feedback_middleware._context.scope import Scope, entered_scope
from feedback_middleware.oversight import (
    ActionBlocked,
    ConsoleApprover,
    Decision,
    QueueApprover,
    Risk,
    human_review,
    keyword_risk,
    llm_risk,
    with_oversight,
)
from tests.oversight.samples import by_recipient, kinds, opened, queued


def test_a_replay_runs_nothing_asks_nobody_and_writes_nothing(store):
    pay = queued(store, (ran := []).append)
    store.decide(id := opened(pay, "jo"), Decision.approve())
    harmless = with_oversight(risk=Risk.LOW, audit=store)(lambda to: ran.append(to))
    reviewed = with_feedback(validators=[human_review(ran.append, audit=store)])(lambda p: "Hi")
    nested = with_feedback(on_finish=store.record)(lambda prompt: pay(prompt))
    with entered_scope(Scope(is_replay=True)):
        for call in (pay, harmless, reviewed, nested, lambda _: pay.resume(id)):
            with pytest.raises(ActionBlocked, match="a replay runs no overseen action"):
                call("al")
    assert ran == [] and kinds(store) == ["requested", "approved"]


async def test_a_replay_is_not_recorded_from_async_code(store):
    @with_feedback(on_finish=store.arecord)
    async def answer(prompt, model):
        return "Hi"

    with entered_scope(Scope(is_replay=True)):
        await answer("Hello", model="small")
    await answer("Hello", model="large")
    assert [event.details["history"][0]["model"] for event in store.events()] == ["large"]


def issue_credit(to):
    return "issued"


def rating(prompt):
    return "HIGH: it is money. Confidence: 90%"


@pytest.mark.parametrize("risk", [Risk.HIGH, keyword_risk(), llm_risk(rating)], ids=type)
def test_a_pickled_action_keeps_its_options(store, risk):
    approver = QueueApprover(store, wait=False, notify=id)
    options = {"key": by_recipient, "about": {"shop": 1}, "audit": store}
    action = with_oversight(risk=risk, approver=approver, **options)(issue_credit)
    copy = pickle.loads(pickle.dumps(action))
    assert opened(copy, "jo") == opened(action, "jo")
    assert [approval.about for approval in store.pending()] == [{"shop": 1}]


def test_a_pickled_review_still_asks():
    review = pickle.loads(pickle.dumps(human_review(ConsoleApprover())))
    with pytest.raises(ActionBlocked, match="no terminal"):
        with_feedback(validators=[review])(lambda prompt: "Hi")("Hello")
