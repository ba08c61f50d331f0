"""The SDKs' `.parse()` and `.stream()` helpers."""

import json

import pydantic
import pytest

from feedback_middleware import Budget, ExhaustedRetriesError, record_usage, with_feedback
from feedback_middleware.adapters import text_of, tool_calls_of
from feedback_middleware.validators import complete, contains
from tests.adapters import clients, wire
from tests.adapters.wire import Say
from tests.samples import TASK

BAD, GOOD = '{"name": "jo", "age": "old"}', '{"name": "Jo", "age": 3}'


class Person(pydantic.BaseModel):
    name: str
    age: int

    @pydantic.field_validator("name")
    @classmethod
    def is_capitalised(cls, name):
        if not name.istitle():
            raise ValueError("must begin with a capital")
        return name


def chat(*script, is_async=False):
    server = wire.Chat(*script)
    api = clients.openai_client(server, is_async).chat.completions
    return server, api, {"model": "m", "messages": TASK}, {"response_format": Person}


def responses(*script, is_async=False):
    server = wire.Responses(*script)
    api = clients.openai_client(server, is_async).responses
    return server, api, {"model": "m", "input": TASK}, {"text_format": Person}


def anthropic(*script, is_async=False):
    server = wire.Anthropic(*script)
    api = clients.anthropic_client(server, is_async).messages
    return server, api, {"model": "m", "max_tokens": 9, "messages": TASK}, {"output_format": Person}


EVERY_API = pytest.mark.parametrize("connect", [chat, responses, anthropic])


def conversation(server):
    return json.dumps(server.bodies[-1].get("messages") or server.bodies[-1]["input"])


@EVERY_API
@pytest.mark.parametrize("is_inside", [False, True], ids=["wrapped", "inside"])
def test_a_models_own_validation_is_feedback(connect, is_inside, mode):
    server, api, arguments, schema = connect(Say(BAD), Say(GOOD), is_async=mode.is_async)

    def inside(**kwargs):
        return api.parse(**kwargs)

    ask = with_feedback(budget=Budget(max_tokens=999))(inside if is_inside else api.parse)
    result = mode.wait(ask.full(**arguments, **schema))
    assert text_of(result.output) == GOOD and result.usage.total_tokens == 220
    assert result.history[0].bad_fields == {"invoke": ("name", "age")}
    for said in (json.dumps(BAD), "- name: must begin with a capital", "- age: Input should be"):
        assert said in conversation(server)


@EVERY_API
def test_a_cut_off_answer_is_called_that(connect):
    _, api, arguments, schema = connect(Say(BAD[:9], is_cut_off=True), Say(GOOD))
    result = with_feedback()(api.parse).full(**arguments, **schema)
    assert result.usage.total_tokens == 220 and "cut off" in result.history[0].failure.feedback


@EVERY_API
def test_the_last_error_is_the_cause_when_attempts_run_out(connect):
    _, api, arguments, schema = connect(Say("Sorry."))
    with pytest.raises(ExhaustedRetriesError, match="the answer: Invalid JSON") as caught:
        with_feedback(max_attempts=1)(api.parse)(**arguments, **schema)
    assert isinstance(caught.value.last_failure.__cause__, pydantic.ValidationError)


REFUSAL = Say("I cannot help.", refuses=True)


@pytest.mark.parametrize(
    ("connect", "first", "said"),
    [
        (chat, REFUSAL, "a refusal"),
        (responses, REFUSAL, "a refusal"),
        (anthropic, Say(is_filtered=True), "a refusal"),
        (chat, Say(), "required format"),
        (responses, Say(thinks=True, is_cut_off=True), "cut off"),
        (anthropic, Say(thinks=True, is_cut_off=True), "cut off"),
    ],
)
def test_an_answer_with_nothing_to_parse_is_a_rejection(connect, first, said, mode):
    _, api, arguments, schema = connect(*[first, Say(GOOD)] * 3, is_async=mode.is_async)

    def inside(**kwargs):
        return api.parse(**kwargs, **schema)

    for result in (
        mode.wait(with_feedback()(api.parse).full(**arguments, **schema)),
        mode.wait(with_feedback()(inside).full(**arguments)),
        streamed(api, {**arguments, **schema}, mode)[1],
    ):
        assert text_of(result.output) == GOOD and result.history[0].verdicts == {"invoke": "retry"}
        assert said in result.history[0].failure.feedback


def test_a_refusal_is_seen_through_record_usage():
    _, api, _, schema = chat(REFUSAL, Say(GOOD))

    @with_feedback()
    def ask(messages):
        response = api.parse(model="m", messages=messages, **schema)
        record_usage(response)
        return response.choices[0].message.parsed

    assert ask(TASK) == Person(name="Jo", age=3)


@EVERY_API
def test_a_tool_call_needs_no_parsed_value_and_neither_does_create(connect):
    _, api, arguments, schema = connect(Say(calls=(("look", {}),)), Say())
    assert tool_calls_of(with_feedback(max_attempts=1)(api.parse)(**arguments, **schema))
    assert text_of(with_feedback(max_attempts=1)(api.create)(**arguments)) == ""


def test_mistrals_helper_with_nothing_to_parse():
    server = wire.Mistral(Say(thinks=True, is_cut_off=True), Say(GOOD))
    parse = with_feedback()(clients.mistral_client(server).chat.parse)
    response = parse(model="m", messages=TASK, response_format=Person)
    assert response.choices[0].message.parsed.age == 3 and "cut off" in conversation(server)


@pytest.mark.parametrize(
    ("first", "said"), [(Say(BAD), "- age: Input should be"), (Say(is_filtered=True), "filter")]
)
def test_geminis_response_schema(first, said):
    server = wire.Gemini(first, Say(GOOD), Say(GOOD))
    client = clients.gemini(server, False)
    config = {"response_mime_type": "application/json", "response_schema": Person}
    assert with_feedback()(client.method)(**client.arguments, config=config).parsed.age == 3
    assert said in json.dumps(server.bodies[1])
    stream = with_feedback(max_attempts=1)(client.stream_method)(**client.arguments, config=config)
    assert "".join(chunk.text for chunk in stream) == GOOD


def calls_person(arguments):
    return Say(calls=(("Person", json.loads(arguments)),))


@pytest.mark.parametrize(
    ("connect", "first", "said", "include_raw"),
    [
        (clients.langchain_openai, REFUSAL, "a refusal", True),
        (clients.langchain_openai, REFUSAL, "a refusal", False),
        (clients.langchain_anthropic, Say(is_filtered=True), "a refusal", True),
        (clients.langchain_anthropic, Say(is_filtered=True), "a refusal", False),
        (clients.langchain_anthropic, Say("Jo is 3."), "required format", True),
        (clients.langchain_anthropic, Say("Jo is 3."), "required format", False),
        (clients.langchain_anthropic, calls_person(BAD), "- age: Input should be", True),
    ],
)
def test_langchains_structured_output(connect, first, said, include_raw):
    good = Say(GOOD) if connect is clients.langchain_openai else calls_person(GOOD)
    server = clients.SERVERS[connect](first, good)
    model = connect(server, False).method.__self__
    output = with_feedback()(model.with_structured_output(Person, include_raw=include_raw).invoke)(
        "task"
    )
    assert (output["parsed"] if include_raw else output).age == 3 and said in conversation(server)


def test_the_applications_own_validation_error_is_no_rejection():
    server, api, arguments, _ = chat(Say(BAD))

    @with_feedback()
    def ask(messages):
        response = api.create(**arguments)
        return Person.model_validate_json(text_of(response))

    with pytest.raises(pydantic.ValidationError):
        ask(TASK)
    assert len(server.bodies) == 1


def streamed(api, arguments, mode, **options):
    finished = []

    def events(**kwargs):
        with api.stream(**kwargs) as stream:
            yield from stream

    async def later_events(**kwargs):
        async with api.stream(**kwargs) as stream:
            async for event in stream:
                yield event

    ask = with_feedback(on_finish=finished.append, **options)

    async def read():
        return [event async for event in ask(later_events)(**arguments)]

    return mode.wait(read()) if mode.is_async else list(ask(events)(**arguments)), finished[0]


@EVERY_API
def test_a_generator_that_yields_from_a_stream_helper(connect, mode):
    first = Say("wrong!", calls=(("look", {"city": "Oslo"}),), thinks=True)
    server, api, arguments, _ = connect(first, Say("so good"), is_async=mode.is_async)
    events, result = streamed(api, arguments, mode, validators=[contains("good")])
    assert "wro" not in repr(events) and text_of(result.output) == "so good"
    assert tool_calls_of(result.history[0].raw_output)[0].arguments == {"city": "Oslo"}
    assert result.usage.total_tokens == 220 and "wrong!" in conversation(server)


@EVERY_API
@pytest.mark.parametrize(
    ("first", "said"), [(Say(BAD), "a capital"), (Say(BAD[:9], is_cut_off=True), "JSON|cut off")]
)
def test_a_stream_helper_that_parses(connect, first, said, mode):
    server, api, arguments, schema = connect(first, Say(GOOD), is_async=mode.is_async)
    _, result = streamed(api, {**arguments, **schema}, mode, validators=[complete()])
    assert text_of(result.output) == GOOD
    assert any(words in conversation(server) for words in said.split("|"))
    assert json.dumps(first.text) in conversation(server)
