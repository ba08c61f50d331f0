"""How errors count, what the model is told of them, and what their text may hold."""

import asyncio
import functools
import sys
import traceback

import pydantic
import pytest

from feedback_middleware import (
    ConfigurationError,
    ExhaustedRetriesError,
    InputRejected,
    RetryableFailure,
    TerminalFailure,
    with_feedback,
)
from feedback_middleware.oversight import ActionRejected, ApprovalPending
from feedback_middleware.policies import pii
from feedback_middleware.testing import ScriptedModel, no_waits
from feedback_middleware.validators import one_of, parse_as
from tests.samples import is_good, rejects

needs_groups = pytest.mark.skipif(sys.version_info < (3, 11), reason="needs TaskGroup")


def raising_together(*errors):
    async def fail(error):
        raise error

    async def ask(prompt):
        requests.append(prompt)
        if len(requests) == 1:
            async with asyncio.TaskGroup() as group:
                for error in errors:
                    group.create_task(fail(error))
        return "answer"

    requests = []
    return ask, requests


@needs_groups
@pytest.mark.parametrize(
    ("errors", "outcome", "attempts"),
    [
        ([ApprovalPending("1")], "paused", 1),
        ([ApprovalPending("1"), ValueError(), ActionRejected("no")], "paused", 1),
        ([TerminalFailure("stop"), ActionRejected("no")], "terminal", 1),
        ([ConfigurationError("wrong")], "error", 1),
        ([ActionRejected("no"), ValueError(), OSError()], "passed", 2),
        ([OSError()], "passed", 2),
    ],
)
async def test_a_groups_members_count_as_they_would_alone(errors, outcome, attempts):
    (ask, requests), results = raising_together(*errors), []
    options = {"feedback_on": Exception, "retry_on": OSError, "on_finish": results.append}
    with no_waits():
        await asyncio.gather(with_feedback(**options)(ask)("task"), return_exceptions=True)
    assert (results[0].outcome, len(requests)) == (outcome, attempts)


@needs_groups
async def test_a_groups_rejections_all_reach_the_model_unless_a_sibling_crashed():
    ask, requests = raising_together(ActionRejected("Only $8."), RetryableFailure("Be brief."))
    await with_feedback()(ask)("task")
    assert "Only $8." in requests[1] and "Be brief." in requests[1]
    ask, requests = raising_together(ActionRejected("Only $8."), KeyError())
    with pytest.raises(Exception, match="TaskGroup"):
        await with_feedback()(ask)("task")
    assert len(requests) == 1


async def test_async_strategies_are_awaited():
    waited = []

    async def wait(state):
        await asyncio.sleep(0)
        waited.append(state.attempt_number)
        return 0

    async def stop(state):
        await asyncio.sleep(0)
        return state.attempt_number == 3

    async def ask(prompt):
        return "x"

    decorate = with_feedback(validators=[rejects], max_attempts=9, stop=stop, wait=wait)
    assert len((await decorate(ask).full("task")).history) == 3
    assert waited == [1, 2, 3]
    with pytest.raises(ConfigurationError, match="stop is async"):
        decorate(ScriptedModel())


def test_feedback_on_names_the_type_and_keeps_the_end(mode):
    errors = KeyError("total"), ValueError("Traceback\n" + "frame\n" * 5000 + "NameError: x")
    model, ask, _ = mode.decorated(*errors, "fine", feedback_on=Exception)
    ask()
    assert "KeyError: 'total'" in model.requests[1]
    assert "ValueError: Traceback" in model.requests[2] and "NameError: x" in model.requests[2]
    assert len(model.requests[2]) < 5000


@pytest.mark.parametrize(
    ("answers", "options", "distinct"),
    [
        (["bad", "good"], {"apply_feedback": lambda feedback, request: request}, 2),
        (["bad", "good"], {"holdout": 1}, 2),
        ([OSError(), "good"], {"escalate": {2: {"model": "large"}}}, 2),
        ([OSError(), "good"], {}, 1),
        (["bad", OSError(), "good"], {}, 2),
    ],
)
@pytest.mark.parametrize("is_in_a_partial", [False, True])
def test_a_new_answer_gets_a_new_idempotency_key(answers, options, distinct, is_in_a_partial):
    keys, script = [], ScriptedModel(*answers)

    def create(prompt, model="small", extra_headers=None):
        keys.append(extra_headers["Idempotency-Key"])
        return script(prompt)

    headers = {"extra_headers": {"Idempotency-Key": "k"}}
    function = functools.partial(create, **headers) if is_in_a_partial else create
    ask = with_feedback(validators=[is_good], retry_on=OSError, **options)(function)
    with no_waits():
        ask("task", **({} if is_in_a_partial else headers))
    assert (keys[0], len(set(keys))) == ("k", distinct)


def test_an_escalations_function_renews_its_own_key_and_gets_no_other():
    keys, first, second = [], {"Idempotency-Key": "a"}, {"Idempotency-Key": "b"}

    def with_a_key(prompt, extra_headers=first):
        keys.append(extra_headers["Idempotency-Key"])
        raise RetryableFailure("Not yet.")

    escalate = {
        2: functools.partial(with_a_key, extra_headers=second),
        4: lambda prompt, **settings: with_a_key(prompt, **settings),
        5: lambda prompt: "good",
    }
    assert with_feedback(escalate=escalate, max_attempts=5)(with_a_key)("Hi") == "good"
    assert [key[0] for key in keys] == ["a", "b", "b", "a"] and len(set(keys)) == 4


@pytest.mark.parametrize("is_by_name", [False, True])
def test_what_the_function_appends_to_a_whole_call_stays_there(is_by_name):
    def ask(messages, log):
        messages.append({"role": "assistant", "content": "rejected"})
        log.append("called")
        return "x"

    mine, log = [], [("earlier", 1)]
    ask = with_feedback(request_arg="*")(ask)
    ask(messages=mine, log=log) if is_by_name else ask(mine, log)
    assert (mine, log) == ([], [("earlier", 1), "called"])


def test_a_dict_request_gets_its_own_list_and_a_new_key():
    def create(request):
        request["input"].append("rejected")
        keys.append(request["extra_headers"]["Idempotency-Key"])
        return "bad"

    keys, mine = [], {"input": [], "extra_headers": {"Idempotency-Key": "k"}}
    with_feedback(validators=[is_good], apply_feedback=lambda f, request: request)(create).full(
        mine
    )
    assert (mine["input"], len(set(keys))) == ([], 3)


CARD = "4111 1111 1111 1111"


class Order(pydantic.BaseModel):
    total: int


@pytest.mark.parametrize(
    "options",
    [
        {"extract": parse_as(Order), "validators": [pii()]},
        {"extract": Order.model_validate_json, "feedback_on": ValueError, "validators": [pii()]},
        {"validators": [one_of("yes"), pii()]},
        {"input_validators": [one_of("yes"), pii()]},
        {"validators": [one_of("yes")], "input_validators": [pii(action="mask")]},
    ],
)
@pytest.mark.parametrize(
    "value", [CARD, f"{'x' * 40} {CARD} {'y' * 300}", f"{'x' * 8} {CARD} {'y' * 99}"]
)
def test_beside_a_private_policy_no_errors_text_holds_a_finding(mode, options, value):
    _, ask, _ = mode.decorated(f'{{"total": "{value}"}}', max_attempts=1, **options)
    with pytest.raises((ExhaustedRetriesError, InputRejected)) as caught:
        ask(CARD)
    printed = "".join(traceback.format_exception(caught.value))
    assert "111 1" not in printed + repr(caught.value)
    assert "total" in printed or "yes" in printed


def test_an_error_that_holds_no_finding_is_left_as_it_is(mode):
    stop = TerminalFailure({"code": 7})
    stop.__cause__ = cause = KeyError("total")
    assert mode.decorated(stop, validators=[pii()])[2]().final_failure is stop
    assert (stop.message, stop.__cause__) == ({"code": 7}, cause)
