import asyncio
import dataclasses
import pickle
import threading
from decimal import Decimal

import httpx
import pydantic
import pytest
from opentelemetry.trace import StatusCode

from feedback_middleware import Budget, ConfigurationError, TerminalFailure, with_feedback
from feedback_middleware.oversight import (
    Action,
    ActionBlocked,
    ActionRolledBack,
    Decision,
    Risk,
    VerificationFailed,
    human_review,
    keyword_risk,
    llm_risk,
    with_oversight,
)
from feedback_middleware.oversight._records import describe_action
from feedback_middleware.testing import ScriptedModel, no_waits
from tests.oversight.samples import kinds
from tests.samples import TASK, is_good, rejects


@pytest.fixture
def ran():
    return []


@pytest.fixture
def overseen(mode, ran):
    def decorate(*decisions, **options):
        def send(body, urgent=False):
            ran.append(body)
            return body

        options.setdefault("approver", ScriptedModel(*decisions))
        return with_oversight(name="send", **options)(mode.function(send))

    return decorate


def test_the_steps_in_order(mode, overseen, store, telemetry):
    send = overseen(Decision.approve(by="ana"), verify=[is_good], audit=store)
    assert mode.wait(send("good secret")) == "good secret"
    steps = ["assess_risk", "approval", "execute", "verify is_good"]
    assert telemetry.span_names == ["with_oversight send", *steps]
    root = telemetry.spans[0]
    assert {span.parent.span_id for span in telemetry.spans[1:]} == {root.context.span_id}
    labels = {"feedback.action.name": "send", "feedback.risk": "high"}
    labels["feedback.decision"] = "approved"
    assert labels.items() <= root.attributes.items()
    assert telemetry.metric("feedback.approvals", labels) == 1
    assert telemetry.points("feedback.approval.duration", labels)[0].count == 1
    assert not any("secret" in span.to_json() for span in telemetry.spans)
    events = store.events()
    assert kinds(store) == ["requested", "approved", "started", "succeeded"]
    assert events[1].actor == "ana" and events[2].outcome == "succeeded"
    assert {event.trace_id for event in events} == {f"{root.context.trace_id:032x}"}
    assert {event.action_id for event in events} == {root.attributes["feedback.approval.id"]}


@pytest.mark.parametrize(
    ("risk", "approve_from", "asks"),
    [
        (Risk.LOW, Risk.MEDIUM, 0),
        (Risk.MEDIUM, Risk.MEDIUM, 1),
        (Risk.MEDIUM, Risk.HIGH, 0),
        (lambda action: 1 / 0, Risk.HIGH, 1),
        (lambda action: "low", Risk.HIGH, 1),
        (llm_risk(lambda prompt: "Probably fine"), Risk.HIGH, 1),
        (llm_risk(lambda prompt: "LOW: it reads. Confidence: 90%"), Risk.MEDIUM, 0),
    ],
)
def test_who_is_asked(mode, overseen, risk, approve_from, asks):
    approver = ScriptedModel(Decision.approve())
    mode.wait(overseen(risk=risk, approve_from=approve_from, approver=approver)("hi"))
    assert approver.calls == asks


@pytest.mark.parametrize(
    ("name", "arguments", "risk"),
    [
        ("get_address", {"dropdown": "sender"}, Risk.LOW),
        ("Orders.listOpen", {}, Risk.LOW),
        ("look_up_order", {}, Risk.LOW),
        ("issue_credit", {}, Risk.MEDIUM),
        ("mark_as_read", {}, Risk.MEDIUM),
        ("check_out_cart", {}, Risk.MEDIUM),
        ("get_or_issue_card", {}, Risk.MEDIUM),
        ("<lambda>", {}, Risk.MEDIUM),
        ("addItem", {}, Risk.MEDIUM),
        ("Mailer.sendHTTPRequest", {}, Risk.HIGH),
        ("issue_refunds", {}, Risk.HIGH),
        ("bulk_delete_rows", {}, Risk.HIGH),
        ("query", {"sql": ["select 1;\nDROP table x"]}, Risk.HIGH),
        ("query", {"sql": "ｄｅ\u200bｌｅｔｅ"}, Risk.HIGH),
    ],
)
def test_keywords_match_whole_words(name, arguments, risk):
    assert keyword_risk()(Action(name, arguments))[0] is risk


def test_a_default_is_the_risk_of_an_unknown_action():
    assert keyword_risk(default=Risk.LOW)(Action("issue_credit", {}))[0] is Risk.LOW
    assert keyword_risk(default=Risk.HIGH)(Action("get_order", {}))[0] is Risk.HIGH


def test_an_edit_runs_what_the_reviewer_typed(mode, overseen):
    assert mode.wait(overseen(Decision.edit({"body": "typed"}))("asked")) == "typed"


def test_what_was_shown_runs_though_the_objects_change(mode, overseen, ran):
    body = ["shown"]

    def approver(action):
        body.append("by the caller")
        action.arguments["body"].append("by the approver")
        return Decision.approve()

    mode.wait(overseen(approver=approver)(body))
    assert ran == [["shown"]]


@pytest.mark.parametrize(
    ("decision", "error"),
    [
        (Decision.reject(), ActionBlocked),
        (Decision.reject("  "), ActionBlocked),
        (Decision.abstain(), ActionBlocked),
        (Decision.edit({"other": 1}), ConfigurationError),
        (True, ConfigurationError),
        (OSError(), OSError),
    ],
)
def test_nothing_but_an_approval_runs_it(mode, overseen, ran, decision, error):
    with pytest.raises(error):
        mode.wait(overseen(decision)("hi"))
    assert ran == []


def agent(mode, send, *answers, **options):
    model = ScriptedModel(*answers)
    function = (lambda messages: send(model(messages))) if mode.is_async else None

    def step(messages):
        return send(model(messages))

    decorated = with_feedback(**options)(function or step)
    return model, lambda: mode.wait(decorated.full(TASK))


def test_a_reviewers_reason_goes_back_to_the_model(mode, overseen, ran, telemetry):
    send = overseen(Decision.reject("Too rude."), Decision.approve())
    model, full = agent(mode, send, "rude", "kind")
    assert full().output == "kind" and ran == ["kind"]
    assert "Too rude." in model.requests[1][-1]["content"]
    assert {span.status.status_code for span in telemetry.spans} == {StatusCode.UNSET}


def test_a_rolled_back_action_may_be_tried_again(mode, overseen, ran, store):
    undone = []
    send = overseen(risk=Risk.LOW, verify=[is_good], rollback=undone.append, audit=store)
    model, full = agent(mode, send, "bad", "good")
    result = full()
    assert isinstance(result.history[0].failure, ActionRolledBack)
    assert (result.output, ran, undone) == ("good", ["bad", "good"], ["bad"])
    assert "Say good." in model.requests[1][-1]["content"]
    assert kinds(store) == ["started", "rolled_back", "started", "succeeded"]


@pytest.mark.parametrize("rollback", [None, lambda result: 1 / 0])
def test_an_action_that_is_not_undone_is_terminal(mode, overseen, ran, rollback):
    send = overseen(risk=Risk.LOW, verify=[is_good], rollback=rollback)
    failure = agent(mode, send, "bad", "good")[1]().final_failure
    assert isinstance(failure, VerificationFailed) and failure.result == "bad" and ran == ["bad"]


def test_a_crashing_verifier_rolls_back(mode, overseen):
    undone = []
    send = overseen(risk=Risk.LOW, verify=[lambda result: 1 / 0], rollback=undone.append)
    with pytest.raises(ZeroDivisionError):
        mode.wait(send("hi"))
    assert undone == ["hi"]


def rate_limited(answer):
    raise TimeoutError("429")


@pytest.mark.parametrize("validator", [rejects, rate_limited])
@pytest.mark.parametrize(("idempotent", "runs"), [(False, 1), (True, 2)])
def test_a_retry_never_repeats_an_action(mode, overseen, ran, validator, idempotent, runs):
    send = overseen(risk=Risk.LOW, idempotent=idempotent)
    options = {"validators": [validator], "retry_on": TimeoutError, "max_attempts": 2}
    with no_waits():
        try:
            failure = agent(mode, send, "a", "b", **options)[1]().final_failure
        except TimeoutError as error:
            failure = error
    assert len(ran) == runs
    assert isinstance(failure, TerminalFailure) != idempotent
    assert ("already run" in str(failure)) != idempotent


def test_every_enclosing_loop_ends_also_when_the_action_raised():
    action = ScriptedModel(TimeoutError(), "again")
    inner = with_feedback(feedback_on=TimeoutError)(with_oversight(risk=Risk.LOW)(action.__call__))
    outer = with_feedback(validators=[rejects])(lambda prompt: inner.full(prompt).outcome)
    result = outer.full("task")
    assert (result.output, result.outcome, action.calls) == ("terminal", "terminal", 1)


@pytest.mark.parametrize("failing_attempts", [1, 2])
async def test_a_task_that_a_failed_attempt_left_behind_cannot_act(ran, failing_attempts):
    retried, tasks = asyncio.Event(), []

    @with_oversight(risk=Risk.LOW)
    async def send():
        ran.append("sent")

    async def send_later():
        await retried.wait()
        await send()

    @with_feedback(retry_on=TimeoutError)
    async def step(prompt):
        tasks.append(asyncio.create_task(send_later()))
        if len(tasks) <= failing_attempts:
            raise TimeoutError
        retried.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    with no_waits():
        *earlier, last = await step("task")
    assert [type(error) for error in earlier] == [ActionBlocked] * failing_attempts
    assert (last, ran) == (None, ["sent"])


async def test_max_seconds_waits_for_a_running_action(ran):
    @with_oversight(risk=Risk.LOW)
    async def transfer():
        await asyncio.sleep(0.5)
        ran.append("finished")

    @with_feedback(budget=Budget(max_seconds=0.3))
    async def step(prompt):
        await transfer()
        await asyncio.Event().wait()

    assert (await step.full("task")).outcome == "terminal" and ran == ["finished"]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr
    role: str = pydantic.Field(repr=False)


def test_what_an_objects_repr_hides_stays_out_of_the_trail(store):
    request = httpx.Request("POST", "http://127.0.0.1", headers={"Authorization": "hunter2"})
    login, reviewer = Login(password="hunter2", role="admin"), ScriptedModel(Decision.approve())
    with_oversight(approver=reviewer, audit=store)(lambda _: httpx.Response(200, request=request))(
        login
    )
    trail, shown = repr(store.events()), describe_action(reviewer.requests[0])
    assert "200 OK" in trail and "admin" not in trail and "admin" in shown
    assert "hunter2" not in trail + shown


async def test_a_sync_approver_does_not_block_the_event_loop():
    released = threading.Event()

    @with_oversight(approver=lambda action: released.wait(10) and Decision.approve())
    async def send():
        return "sent"

    asyncio.get_running_loop().call_later(0.05, released.set)
    assert await send() == "sent"


def test_human_review_rejects_then_edits(mode):
    reviewer = ScriptedModel(Decision.reject("Shorter."), Decision.edit({"text": "Hi."}))
    model, ask, _ = mode.decorated("long", "hi", validators=[human_review(reviewer)])
    assert ask(TASK) == "Hi."
    assert "Shorter." in model.requests[1][-1]["content"]
    assert [action.arguments["text"] for action in reviewer.requests] == ["long", "hi"]
    with pytest.raises(ConfigurationError, match="human_review"):
        mode.decorated(validators=[human_review(reviewer)], on_exhausted_retries="return_last")


class Bank:
    @with_oversight(approver=lambda action: Decision.edit({"amount": len(action.arguments)}))
    def pay(self, to, /, amount, *notes, **tags):
        return type(self), to, amount, notes, tags


def test_a_method_with_every_kind_of_parameter():
    pay = pickle.loads(pickle.dumps(Bank().pay))
    assert pay("jo", 9, "note", tag=1) == (Bank, "jo", 4, ("note",), {"tag": 1})


def generator(body):
    yield body


@pytest.mark.parametrize(
    "decorate",
    [
        lambda: with_oversight(),
        lambda: with_oversight(risk="low"),
        lambda: with_oversight(risk=Risk.LOW, rollback=print),
        lambda: with_oversight(risk=Risk.LOW, omit_from_audit=["typo"])(is_good),
        lambda: with_oversight(risk=Risk.LOW)(generator),
        lambda: with_oversight(approver=asyncio.sleep)(is_good),
        lambda: with_oversight(risk=Risk.LOW)(with_feedback()(is_good)),
        lambda: with_oversight(risk=Risk.LOW)(ScriptedModel()),
    ],
)
def test_what_cannot_work_is_refused(decorate):
    with pytest.raises(ConfigurationError):
        decorate()


def test_no_model_is_told_a_credential_among_the_arguments(mode):
    @dataclasses.dataclass
    class ResetPassword:
        user: str
        password: str

    rater, model = ScriptedModel("HIGH: it resets.", "LOW: it does not."), ScriptedModel("a", "b")
    reviewer = ScriptedModel(Decision.reject("Not that one."))

    def reset(key, fee, order, requests, api_key="hunter2-default"):
        return key

    reset = with_oversight(risk=llm_risk(rater), approver=reviewer)(mode.function(reset))
    order, requests = ResetPassword("jo", "hunter2"), [{"Authorization": "Bearer hunter2"}]
    requests.append({"dsn": "postgresql://app:hunter2@db/shop", "api_keys": ["hunter2"]})

    def step(prompt):
        return mode.wait(reset(model(prompt), Decimal("8.50"), order, requests))

    assert with_feedback()(step)("Go") == "b"
    assert 'reset(key="a", fee=8.50, order={"ResetPassword": {"user": "jo"' in model.requests[1]
    assert '"fee": "8.50"' in rater.requests[0] and '"user": "jo"' in rater.requests[0]
    assert "hunter2" not in repr(model.requests + rater.requests)
    assert reviewer.requests[0].arguments["api_key"] == "hunter2-default"
