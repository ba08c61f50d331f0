"""First programs, as people write them from the README alone.

Each works, or fails with a message that shows the line to write: before any model call, where that
is knowable. None passes a bad answer in silence.
"""

import asyncio
import json
import re
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import tenacity

from feedback_middleware import (
    ConfigurationError,
    ExhaustedRetriesError,
    RetryableFailure,
    with_feedback,
)
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import contains, parse_as, quotes_from

ASK = [{"role": "user", "content": "Say sorry for a late parcel."}]
BAD, GOOD = "Sorry.", "Sorry, here is a refund."
RULE = contains("refund")


class Server:
    """Gives a real OpenAI client BAD, and then GOOD."""

    def __init__(self):
        openai = pytest.importorskip("openai")
        self.http = pytest.importorskip("httpx2")
        self.calls = 0
        transport = self.http.MockTransport(self.respond)
        self.client = openai.OpenAI(api_key="x", http_client=self.http.Client(transport=transport))
        self.async_client = openai.AsyncOpenAI(
            api_key="x", http_client=self.http.AsyncClient(transport=transport)
        )

    def respond(self, request):
        message = {"role": "assistant", "content": GOOD if self.calls else BAD}
        self.calls += 1
        body = {"id": "c", "created": 1, "model": "m", "object": "chat.completion"}
        choice = {"index": 0, "finish_reason": "stop"}
        if not json.loads(request.content).get("stream"):
            return self.http.Response(200, json=body | {"choices": [choice | {"message": message}]})
        body |= {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return self.http.Response(200, text=f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n")

    def ask(self, messages, **options):
        return self.client.chat.completions.create(model="m", messages=messages, **options)


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def model():
    return ScriptedModel(BAD, GOOD)


@pytest.fixture
def user():
    return pytest.importorskip("pydantic").create_model("User", name=(str, ...))


@contextmanager
def refused(model, *words, error=ConfigurationError):
    with pytest.raises(error) as caught:
        yield
    assert model.calls == 0
    for word in words:
        assert word in str(caught.value)


def test_the_bare_decorator_has_no_rule_to_break(server):
    @with_feedback
    def ask(messages):
        return server.ask(messages)

    assert ask(ASK).choices[0].message.content == BAD
    assert server.calls == 1


def test_instructors_max_retries(model):
    with refused(model, "max_attempts"):
        with_feedback(validators=[RULE], max_retries=3)(model)(ASK)


def test_instructors_response_model(model, user):
    with refused(model, "extract=", "parse_as("):
        with_feedback(response_model=user)(model)(ASK)


def test_a_pydantic_model_as_a_validator(model, user):
    with refused(model, "extract=validators.parse_as(User)"):
        with_feedback(validators=[user])(model)(ASK)


def test_a_guessed_import():
    with pytest.raises(ImportError, match="regex_match"):
        from feedback_middleware.validators import regex_match  # noqa: F401


def test_a_validator_that_was_not_called(model):
    with refused(model, "contains(...)"):
        with_feedback(validators=[contains])(model)(ASK)


def test_a_predicate_that_takes_the_response_for_text(server):
    with refused(server, "validators.check("):
        with_feedback(validators=[lambda answer: "Sorry" not in answer])(server.ask)(ASK)


def test_a_validator_that_returns_a_verdict_and_a_reason(model):
    def offers_refund(answer):
        return "refund" in answer, "Offer a refund."

    with refused(model, "RetryableFailure", "validators.check("):
        with_feedback(validators=[offers_refund])(model)(ASK)


def test_a_validator_that_returns_a_match(model):
    with refused(model, "validators.matches("):
        with_feedback(validators=[lambda answer: re.search("refund", answer)])(model)(ASK)


def test_a_validator_in_pydantics_style(model):
    def offers_refund(value):
        if "refund" not in value:
            raise ValueError("Offer a refund.")
        return value

    # Ending in `return value`, it can pass no text, so there is no need to ask the model.
    with refused(model, "RetryableFailure", "None"):
        with_feedback(validators=[offers_refund])(model)(ASK)


def test_an_async_predicate_on_a_sync_function(model):
    async def offers_refund(answer):
        return "refund" in answer

    with refused(model, "validators.check(offers_refund"):
        with_feedback(validators=[offers_refund])(model)(ASK)


def test_a_forgotten_await(server, request):
    @with_feedback(validators=[RULE])
    async def ask(messages):
        response = server.async_client.chat.completions.create(model="m", messages=messages)
        request.addfinalizer(response.close)  # or Python's warning fails some later test
        return response

    with refused(server, "await"):
        asyncio.run(ask(ASK))


def test_a_function_with_several_parameters(model):
    with refused(model, "feedback: str | None = None", "request_arg="):

        @with_feedback(validators=[RULE])
        def apologise(customer, complaint, temperature=0):
            return model(f"Apologise to {customer} for {complaint}.")

        apologise("Ann", "a late parcel")


def test_a_method(server):
    class Bot:
        @with_feedback(validators=[RULE])
        def reply(self, messages):
            return server.ask(messages)

    assert Bot().reply(ASK).choices[0].message.content == GOOD
    assert server.calls == 2


def test_a_stream(server):
    @with_feedback(validators=[RULE])
    def ask(messages):
        return server.ask(messages, stream=True)

    assert "".join(chunk.choices[0].delta.content or "" for chunk in ask(ASK)) == GOOD
    assert server.calls == 2


def test_wrapping_the_client_as_instructor_does(server):
    with refused(server, "@with_feedback", "def "):
        with_feedback(validators=[RULE])(server.client)


def test_tenacitys_stop():
    model = ScriptedModel(BAD, BAD, GOOD)
    with pytest.raises(ExhaustedRetriesError, match="refund"):
        with_feedback(validators=[RULE], stop=tenacity.stop_after_attempt(2))(model)(ASK)
    assert model.calls == 2


def test_a_rule_in_plain_english(model):
    with refused(model, "contains(", "judge("):
        with_feedback(validators=["must mention a refund"])(model)(ASK)


def test_guardrails_on_fail(model):
    with refused(model, "on_fail", "feedback=", error=(TypeError, ConfigurationError)):
        with_feedback(validators=[contains("refund", on_fail="reask")])(model)(ASK)


def test_a_function_with_no_parameters(model):
    with refused(model, "feedback: str | None = None"):

        @with_feedback(validators=[RULE])
        def apologise():
            return model(ASK)

        apologise()


@dataclass
class Receipt:
    subtotal: int
    tax: int
    total: int


def adds_up(receipt):
    if receipt.total != receipt.subtotal + receipt.tax:
        raise RetryableFailure("The total must be subtotal plus tax.")


@pytest.fixture
def reader():
    pytest.importorskip("pydantic")
    return ScriptedModel(*(json.dumps({"subtotal": 40, "tax": 8, "total": n}) for n in (50, 48)))


def test_a_pydantic_model_as_extract(model, user):
    with refused(model, "extract=validators.parse_as(User)"):
        with_feedback(extract=user)(model)(ASK)


def test_the_receipt_reader_without_its_feedback_parameter(reader):
    @with_feedback(extract=parse_as(Receipt), validators=[adds_up])
    def read_receipt(text):
        return reader(f"Receipt: {text}")

    assert read_receipt("Subtotal 40, tax 8") == Receipt(40, 8, 48)
    assert "subtotal plus tax" in reader.requests[1]


def test_the_receipt_reader_with_a_renamed_parameter(reader):
    def read_receipt(scan, feedback=None):
        return reader(f"Receipt: {scan} {feedback or ''}")

    quoted = quotes_from("text", fields=["tax"])
    with pytest.raises(ConfigurationError, match=r"quotes_from\('text'\).*scan"):
        with_feedback(extract=parse_as(Receipt), validators=[quoted])(read_receipt)
