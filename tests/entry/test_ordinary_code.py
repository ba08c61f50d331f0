"""What people write without reading the manual does what they expect."""

import asyncio
import logging
import sqlite3
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pydantic
import pytest

from feedback_middleware import (
    BatchHalted,
    Budget,
    BudgetExceeded,
    ConfigurationError,
    ExhaustedRetriesError,
    RetryableFailure,
    Usage,
    all_of,
    run_batch,
    soft,
    with_feedback,
)
from feedback_middleware.oversight import Store
from feedback_middleware.testing import AsyncScriptedModel, ScriptedModel, no_waits
from feedback_middleware.validators import contains, parse_as
from tests.samples import TASK, is_good


def test_the_decorator_works_without_parentheses():
    @with_feedback
    def ask(prompt):
        if "Be brief" not in prompt:
            raise RetryableFailure("Be brief.")
        return "Yes."

    assert ask.full("task").history[1].output == "Yes."


def named(parameter):
    scope = {}
    exec(f"def summarise({parameter}): return 'good'", {"Path": Path}, scope)
    return scope["summarise"]


@pytest.mark.parametrize(
    "parameter", ["ticket_id: str", "orderId", "key", "pdf_path", "URL", "address", "source: Path"]
)
def test_feedback_is_never_appended_to_an_id(parameter):
    with pytest.raises(ConfigurationError, match="`feedback: str"):
        with_feedback(validators=[is_good])(named(parameter))
    overruled = with_feedback(validators=[is_good], request_arg=parameter.partition(":")[0])
    assert overruled(named(parameter))("task") == "good"


@pytest.mark.parametrize("parameter", ["question", "ticket", "id_question", "video", "turkey"])
def test_other_names_hold_a_prompt(parameter):
    assert with_feedback(validators=[is_good])(named(parameter))("task") == "good"


def test_an_id_is_refused_when_the_function_itself_asks_for_a_retry():
    @with_feedback
    def summarise(ticket_id):
        raise RetryableFailure("Be brief.")

    with pytest.raises(ConfigurationError, match="cannot be added to `ticket_id`"):
        summarise("T-1")


def test_the_first_advice_for_several_parameters_is_a_feedback_parameter():
    with pytest.raises(ConfigurationError, match=r"`feedback: str.*request_arg="):
        with_feedback(validators=[is_good])(named("ticket_id, language"))


def test_return_last_returns_the_last_value_that_there_was(mode):
    options = {"extract": parse_as(int), "on_exhausted_retries": "return_last"}
    with pytest.raises(ExhaustedRetriesError):
        mode.decorated("a", "b", "c", **options)[1]()
    assert mode.decorated("1", "2", "c", validators=[is_good], **options)[1]() == 2


def test_feedback_on_takes_a_predicate_and_retry_on_wins_a_tie():
    def is_locked(error):
        return "locked" in str(error)

    def is_bad_sql(error):
        return isinstance(error, sqlite3.Error) and not is_locked(error)

    errors = sqlite3.OperationalError("no such table: x"), sqlite3.OperationalError("locked")
    model = ScriptedModel(*errors)
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        with_feedback(feedback_on=is_bad_sql)(model)("task")
    assert model.calls == 2 and "no such table" in model.requests[1]

    model = ScriptedModel(errors[1], "good")
    with no_waits():
        with_feedback(feedback_on=[lambda error: True], retry_on=is_locked)(model)("task")
    assert model.requests == ["task", "task"]


@pytest.mark.parametrize("wrap", [soft, lambda check: soft(all_of(check, contains("never")))])
def test_the_best_score_breaks_a_tie_between_soft_failures(mode, wrap):
    def scored(answer):
        raise RetryableFailure("low", score=Decimal(answer))

    assert mode.decorated("0.60", "0.79", "0.20", validators=[wrap(scored)])[1]() == "0.79"
    with pytest.raises(ConfigurationError, match="finite"):
        RetryableFailure("low", score=float("nan"))


def test_a_locked_store_costs_the_record_and_not_the_answer(tmp_path, telemetry, caplog):
    store, finished = Store(tmp_path / "store.db", timeout=0), []
    other = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    other.execute("BEGIN EXCLUSIVE")
    ask = with_feedback(on_finish=[store.record, finished.append], name="ask")(
        ScriptedModel("good")
    )
    assert ask("task") == finished[0].output == "good"
    other.close()
    assert [r.levelno for r in caplog.records if "is lost" in r.message] == [logging.ERROR]
    assert telemetry.span("with_feedback ask").attributes["feedback.record.lost"] is True


def test_every_on_finish_runs_and_the_first_error_is_the_calls():
    finished = []
    ask = with_feedback(on_finish=[lambda result: 1 / 0, finished.append])(ScriptedModel("good"))
    with pytest.raises(ZeroDivisionError):
        ask("task")
    assert len(finished) == 1


class Model(pydantic.BaseModel):
    role: str
    content: str


@dataclass
class Record:
    role: str
    content: str


@pytest.mark.parametrize("kind", [Model, Record, SimpleNamespace, dict])
@pytest.mark.parametrize("takes_feedback", [False, True])
def test_an_edit_in_place_reaches_neither_the_retry_nor_the_caller(kind, takes_feedback):
    seen, messages = [], [kind(role="user", content="task")]

    def ask(messages):
        fields = messages[0] if kind is dict else vars(messages[0])
        seen.append(fields["content"])
        fields["content"] += " edited"
        return "good" if seen[1:] else "bad"

    function = (lambda messages, feedback=None: ask(messages)) if takes_feedback else ask
    with_feedback(validators=[is_good])(function)(messages)
    assert seen == ["task", "task"] and messages == [kind(role="user", content="task")]


def test_a_halted_batch_lists_all_that_is_still_to_do():
    def ask(number):
        if number == 3 or number >= 10:
            raise OSError

    with pytest.raises(
        BatchHalted, match=r"failed \(3, 10 to 14\), and all from request 15"
    ) as halt:
        list(run_batch(ask, range(99), concurrency=1))
    assert (halt.value.failed, halt.value.next_index) == ([3, 10, 11, 12, 13, 14], 15)


async def test_an_ended_block_binds_no_new_call_and_keeps_those_that_started_in_it():
    ask = with_feedback(AsyncScriptedModel("a", "b", usage=Usage(5, 5)))
    jobs = asyncio.Queue()

    async def worker():
        return await ask(await jobs.get())

    with Budget(max_tokens=5) as spent:
        await ask(TASK)
        later, started = asyncio.create_task(worker()), asyncio.create_task(ask(TASK))
    jobs.put_nowait(TASK)
    assert await later == "b" and spent.usage.total_tokens == 10
    with pytest.raises(BudgetExceeded):
        await started


def test_a_cost_is_checked_when_it_is_given():
    assert (Usage(cost=Decimal("0.01")) + Usage(1, 1, 0.01)).cost == 0.02
    for cost in (float("nan"), Decimal("Infinity"), -1, "0.01"):
        with pytest.raises(ConfigurationError, match="US dollars"):
            Usage(cost=cost)
    with pytest.raises(ConfigurationError, match="input_tokens"):
        Usage(None, 1)


def test_a_wrapped_objects_other_methods_do_not_go_round_the_checks():
    class Chain:
        name = "chain"

        def __call__(self, prompt):
            return "good"

        def invoke(self, prompt):
            return "bad"

        stream_chat = invoke

    chain = with_feedback(validators=[is_good])(Chain())
    assert (chain("task"), chain.name) == ("good", "chain")
    with pytest.raises(ConfigurationError, match=r"the_object\.invoke"):
        chain.invoke("task")
    with pytest.raises(ConfigurationError, match=r"the_object\.stream_chat"):
        chain.stream_chat("task")
