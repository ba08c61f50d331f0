"""What can be decorated, and what survives it."""

import asyncio
import copy
import functools
import inspect
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import MagicMock

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from feedback_middleware import ConfigurationError, Request, exceptions, with_feedback
from tests.samples import TASK, is_good, rejects

checked = with_feedback(validators=[is_good])


def learner(prompt: str, temperature: float = 0.7) -> str:
    """Answers well once it has been told."""
    return "good" if "Say good." in prompt else "bad"


async def async_learner(prompt):
    await asyncio.sleep(0)
    return learner(prompt)


@checked
def decorated(prompt):
    return learner(prompt)


renamed = checked(learner)


def passes_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Client:
    @checked
    def method(self, question):
        assert isinstance(self, Client)
        return learner(question)

    @checked
    def odd_receiver(this, prompt):
        return learner(prompt)

    @checked
    @classmethod
    def class_inside(cls, question):
        assert cls is Client
        return learner(question)

    @classmethod
    @checked
    def class_outside(cls, question):
        assert cls is Client
        return learner(question)

    @checked
    @staticmethod
    def static_inside(question):
        return learner(question)

    @staticmethod
    @checked
    def static_outside(question):
        return learner(question)

    @checked
    @checked
    def twice(self, question):
        return learner(question)

    @passes_through
    @checked
    def under_another(self, question):
        return learner(question)

    def plain(self, question):
        return learner(question)

    __call__ = plain
    held = checked(functools.partial(learner, temperature=0))


@pytest.mark.parametrize(
    "function",
    [
        decorated,
        Client().method,
        Client().odd_receiver,
        Client.class_inside,
        Client().class_inside,
        Client.static_inside,
        Client().static_inside,
        Client().static_outside,
        pytest.param(
            Client().held,
            marks=pytest.mark.skipif(sys.version_info >= (3, 14), reason="it binds as a method"),
        ),
        checked(Client().plain),
        checked(Client()),
        checked(functools.partial(learner, temperature=0)),
        checked(lambda text: learner(text)),
    ],
)
def test_every_kind_of_callable_retries_and_has_full(function):
    assert function("task") == "good"
    assert [attempt.output for attempt in function.full("task").history] == ["bad", "good"]


def test_methods_reached_in_other_ways():
    client = Client()
    assert Client.method(client, "task") == Client.method.full(client, "task").output == "good"
    assert Client.class_outside("task") == client.under_another("task") == "good"
    assert client.twice("task") == client.twice.full("task").output == "good"
    assert client.method(question="task") == "good"


def test_name_docstring_and_signature_survive():
    assert (renamed.__name__, renamed.__doc__) == ("learner", learner.__doc__)
    assert inspect.signature(renamed) == inspect.signature(learner)
    assert inspect.iscoroutinefunction(checked(async_learner))
    assert not hasattr(learner, "full")


@pytest.mark.parametrize(
    "function",
    [
        passes_through(async_learner),
        functools.partial(passes_through(async_learner)),
        lambda prompt: async_learner(prompt),
    ],
)
async def test_hidden_async_functions_are_awaited_validated_and_retried(function):
    async def is_good_later(answer):
        await asyncio.sleep(0)
        is_good(answer)

    ask = with_feedback(validators=[is_good_later])(function)
    assert await asyncio.create_task(ask("task")) == "good"
    assert len((await ask.full("task")).history) == 2


def test_a_sync_wrapper_that_runs_its_coroutine_stays_sync():
    @functools.wraps(async_learner)
    def blocking(prompt):
        return asyncio.run(async_learner(prompt))

    assert checked(blocking)("task") == "good"


def test_a_hidden_async_validator_of_a_sync_function_is_an_error_not_a_pass():
    with pytest.raises(ConfigurationError, match="is async"):
        with_feedback(validators=[lambda answer: async_learner(answer)])(learner)("task")


def test_a_mock_response_is_not_taken_for_a_stream():
    response = MagicMock()
    assert with_feedback()(lambda prompt: response)("task") is response


def test_fastapi_endpoints():
    app = FastAPI()
    app.get("/sync")(renamed)
    app.get("/async")(checked(async_learner))
    client = TestClient(app)
    for path in ("/sync", "/async"):
        assert client.get(path, params={"prompt": "task"}).json() == "good"
        assert client.get(path).status_code == 422


@pytest.mark.parametrize(
    "function", [decorated, decorated.full, renamed, Client().method, Client.class_inside]
)
def test_pickling_and_copying(function):
    for twin in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
        answer = twin("task")
        assert getattr(answer, "output", answer) == "good"


@with_feedback(validators=[rejects], apply_feedback=lambda feedback, request: request)
def holds_a_lock(prompt):
    return {"lock": threading.Lock(), "text": "kept"}


def test_a_process_pool_carries_functions_and_errors():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(decorated, "task").result() == "good"
        error = pool.submit(holds_a_lock, "task").exception()
    assert (error.attempts, error.last_failure.feedback) == (3, "Try again.")
    assert error.result.output["text"] == "kept"
    assert "lock object" in error.result.history[0].output["lock"]


@pytest.mark.parametrize("name", exceptions.__all__)
def test_every_exception_pickles(name):
    kind = getattr(exceptions, name)
    if issubclass(kind, exceptions.BatchHalted):
        error = kind("text", next_index=3)
    elif kind is exceptions.ExhaustedRetriesError:
        error = kind(attempts=2, last_failure=exceptions.RetryableFailure("text"))
    else:
        error = kind("text")
    twin = pickle.loads(pickle.dumps(error))
    assert (type(twin), str(twin), repr(vars(twin))) == (kind, str(error), repr(vars(error)))


def test_the_whole_call_is_the_request_of_a_bare_function():
    seen = []

    def apply(feedback, request):
        seen.append(request)
        return request.replace(hint="good")

    ask = with_feedback(validators=[is_good], apply_feedback=apply)(lambda *a, **k: k.get("hint"))
    assert ask(1, self=2) == "good"
    assert seen == [Request(1, self=2)]


def test_auto_finds_the_conversation_in_a_whole_call():
    @checked
    def ask(*args, **kwargs):
        messages = kwargs.get("messages") or args[1]
        return learner(messages[-1]["content"])

    assert ask(model="m", messages=TASK) == ask("m", TASK) == "good"


def test_a_feedback_parameter_gets_all_feedback_and_the_other_texts_are_screened():
    given, screened = [], []

    def echoes(answer):
        raise exceptions.RetryableFailure(f"not {answer}")

    @with_feedback(validators=[echoes], input_validators=[screened.append])
    def ask(topic, words, notes, feedback=None):
        given.append(feedback)
        return len(given)

    ask.full("cats", 5, notes=["a"])
    assert given == [None, "not 1", "not 1\nnot 2"]
    assert screened == ["cats", ["a"]]


def test_a_defaulted_or_positional_only_request():
    @checked
    def ask(model="m", prompt="task", /):
        assert model == "m"
        return learner(prompt)

    assert ask() == "good"


def test_a_missing_request_is_pythons_own_error():
    with pytest.raises(TypeError, match="prompt"):
        decorated()


def test_an_iterator_of_messages_can_be_sent_twice():
    ask = checked(lambda messages: "good" if len(list(messages)) == 3 else "bad")
    assert ask(iter(TASK)) == "good"
