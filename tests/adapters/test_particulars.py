"""What only one provider does."""

import functools
import json

import pydantic
import pytest
import tenacity

from feedback_middleware import Budget, ConfigurationError, record_usage, transient, with_feedback
from feedback_middleware.adapters import auto, text_of, usage_of
from feedback_middleware.policies import pii, secrets
from feedback_middleware.testing import no_waits
from feedback_middleware.validators import check, complete, contains, tool_calls
from tests.adapters import clients, wire
from tests.adapters.wire import Say
from tests.samples import TASK

GOOD = contains("good", feedback="Say good.")
checked = with_feedback(validators=[GOOD])
STRATEGIES = pytest.mark.parametrize("strategy", [auto, auto.keep_last(), auto.restate()])


class Person(pydantic.BaseModel):
    name: str


def test_the_mock_servers_do_refuse_the_naive_follow_up():
    def naive(feedback, messages, error, history):
        return [
            *messages,
            history[-1].raw_output.choices[0].message,
            {"role": "user", "content": feedback},
        ]

    client = clients.openai_chat(wire.Chat(Say("bad")), False)
    with pytest.raises(Exception, match="unknown key"):
        with_feedback(validators=[GOOD], apply_feedback=naive)(client.method)(**client.arguments)


def test_chat_keeps_reasoning_content_and_renews_the_idempotency_key():
    server = wire.Chat(Say("bad", thinks=True), (500, {}), Say("good"))
    client = clients.openai_chat(server, False)
    with no_waits():
        ask = with_feedback(validators=[GOOD], retry_on=transient)(client.method)
        ask(**client.arguments, extra_headers={"Idempotency-Key": "k"})
    assert server.bodies[1]["messages"][1]["reasoning_content"] == "hmm"
    assert [headers["idempotency-key"] for headers in server.headers] == ["k", "k-1", "k-1"]


def test_parse_helpers_errors_become_feedback():
    openai = pytest.importorskip("openai")
    server = wire.Chat(Say('{"na', is_cut_off=True), Say("{}"), Say('{"name": "Jo"}'))
    parse = clients.openai_client(server, False).chat.completions.parse
    ask = with_feedback(feedback_on=(pydantic.ValidationError, openai.LengthFinishReasonError))(
        parse
    )
    result = ask.full(model="m", messages=TASK, response_format=Person)
    assert result.output.choices[0].message.parsed == Person(name="Jo")
    assert server.bodies[1]["messages"][1]["content"] == '{"na'
    assert result.usage.total_tokens == 330


def test_a_stream_helper_is_refused_not_passed_unchecked():
    helper = clients.anthropic_client(wire.Anthropic(), False).messages.stream
    with pytest.raises(ConfigurationError, match="stream=True"):
        with_feedback()(helper)(model="m", max_tokens=9, messages=TASK)


def test_an_sdk_stream_is_closed_when_abandoned():
    responses = []
    create = clients.openai_client(wire.Chat(Say("text")), False).chat.completions.create

    @with_feedback(stream="live")
    def ask(messages):
        stream = create(model="m", messages=messages, stream=True)
        stream.close = lambda: responses.append("closed")
        return stream

    with ask(TASK) as stream:
        next(stream)
    assert responses == ["closed"]


@STRATEGIES
def test_a_responses_conversation_is_not_resent(mode, strategy):
    server = wire.Responses(Say("bad", thinks=True), Say(calls=(("look", {}),)), Say("good"))
    create = clients.openai_client(server, mode.is_async).responses.create
    ask = with_feedback(validators=[GOOD], apply_feedback=strategy)(create)
    mode.wait(ask(model="m", input="task", conversation="conv"))
    kinds = [[item["type"] for item in body["input"]] for body in server.bodies[1:]]
    assert kinds == [["message"], ["function_call_output"]]


@pytest.mark.parametrize("arguments", [{"store": False}, {"previous_response_id": "resp_0"}])
def test_responses_without_storage_or_on_a_chain(arguments):
    server = wire.Responses(Say("bad", thinks=True), Say("good"))
    checked(clients.openai_client(server, False).responses.create)(model="m", **arguments)
    assert server.bodies[1].items() >= arguments.items()
    assert server.bodies[1]["input"][-2]["phase"] == "final_answer"


def test_responses_commentary_is_not_the_answer_and_other_calls_get_their_own_replies():
    first = wire.Responses().answer(Say("good"), {})
    first["output"][0]["phase"] = "commentary"
    first["output"] += [
        {"type": "web_search_call", "id": "ws", "status": "completed"},
        {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select"},
        {"type": "shell_call", "call_id": "b", "action": {"commands": ["ls"]}},
        {"type": "mcp_approval_request", "id": "c", "name": "pay", "arguments": "{}"},
    ]
    server = wire.Responses((200, first), Say("good"))
    checked(clients.openai_client(server, False).responses.create)(model="m", input="task")
    replies = [item["type"] for item in server.bodies[1]["input"][-3:]]
    assert replies == ["custom_tool_call_output", "shell_call_output", "mcp_approval_response"]


@pytest.mark.parametrize(
    ("stop_reason", "roles", "is_echoed"),
    [
        ("pause_turn", ["user", "assistant"], True),
        ("refusal", ["user", "assistant", "user"], False),
    ],
)
def test_anthropics_special_endings(stop_reason, roles, is_echoed):
    first = {**wire.Anthropic().answer(Say("said"), {"messages": []}), "stop_reason": stop_reason}
    server = wire.Anthropic((200, first), Say("good"))
    client = clients.anthropic(server, False)
    with_feedback(validators=[complete()])(client.method)(**client.arguments)
    assert [message["role"] for message in server.bodies[1]["messages"]] == roles
    assert ("said" in str(server.bodies[1])) == is_echoed


@STRATEGIES
def test_an_anthropic_thread_is_continued_from_the_rejected_answer(strategy):
    server = wire.Anthropic(Say("a"), Say("b"), Say("good"))
    create = clients.anthropic_client(server, False).beta.messages.create
    thread = {"type": "continue", "previous_message_id": "msg_0"}
    ask = with_feedback(validators=[GOOD], apply_feedback=strategy)(create)
    ask(model="m", max_tokens=9, messages=TASK, thread=thread)
    assert [b["thread"]["previous_message_id"] for b in server.bodies] == [
        "msg_0",
        "msg_1",
        "msg_2",
    ]
    assert [len(body["messages"]) for body in server.bodies] == [1, 1, 1]


@STRATEGIES
def test_gemini_does_not_run_automatic_functions_again(strategy):
    ran = []

    def look(city: str) -> str:
        ran.append(city)
        return "sunny"

    server = wire.Gemini(Say(calls=(("look", {"city": "Oslo"}),)), Say("bad"), Say("good"))
    generate = clients.gemini_client(server, False).models.generate_content
    ask = with_feedback(validators=[GOOD], apply_feedback=strategy)(generate)
    ask(model="m", contents="task", config={"tools": [look]})
    assert ran == ["Oslo"] and "sunny" in json.dumps(server.bodies[-1]["contents"])


def test_a_gemini_chat_gets_only_the_feedback(mode):
    server = wire.Gemini(Say("bad"), Say("good"))
    chat = clients.gemini_client(server, mode.is_async).chats.create(model="m")
    mode.wait(with_feedback(validators=[GOOD], request_arg="message")(chat.send_message)("task"))
    assert (
        json.dumps(server.bodies[1]).count("task") == 1 and len(server.bodies[1]["contents"]) == 3
    )


@pytest.mark.parametrize(
    "around",
    [
        lambda method: functools.partial(method, config={"temperature": 1}),
        tenacity.retry(stop=tenacity.stop_after_attempt(2)),
    ],
)
def test_so_does_one_whose_method_is_in_a_partial_or_under_a_decorator(around):
    server = wire.Gemini(Say("bad"), Say("good"))
    chat = clients.gemini_client(server, False).chats.create(model="m")
    send = around(chat.send_message)
    with_feedback(validators=[GOOD], request_arg="message")(send)("task")
    assert json.dumps(server.bodies[1]).count("task") == 1
    with pytest.raises(ConfigurationError, match="server holds"):
        with_feedback(validators=[secrets()], request_arg="message")(send)("task")


def test_ollama_generate_keeps_a_string_prompt():
    server = wire.Ollama(Say("bad"), Say("good"))
    generate = clients.ollama(server, False).method.__self__.generate
    assert text_of(checked(generate)("m", "task")) == "good"
    assert "Say good." in server.bodies[1]["prompt"]


def test_langchain_answers_invalid_calls_and_takes_a_prompt_value():
    first = wire.Chat().answer(Say(calls=(("look", {}),)), {})
    first["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = "{oops"
    server = wire.Chat((200, first), Say("good"))
    invoke = clients.langchain_openai(server, False).method
    from langchain_core.prompts import ChatPromptTemplate

    prompt = ChatPromptTemplate([("system", "rules"), ("user", "{x}")]).invoke({"x": "task"})
    with_feedback(validators=[tool_calls({"look": {}})])(invoke)(prompt)
    assert "valid JSON object" in server.bodies[1]["messages"][-1]["content"]


def instructor_client(server, is_async):
    instructor = pytest.importorskip("instructor")
    return instructor.from_openai(clients.openai_client(server, is_async), instructor.Mode.JSON)


@STRATEGIES
def test_instructor_values_are_echoed_as_text_and_never_run_as_templates(mode, strategy):
    attack = "{{ secret }} {% bad {# {{{"
    server = wire.Chat(Say("{}"), Say(json.dumps({"name": attack})), Say('{"name": "good"}'))
    named_well = check(lambda p: p.name == "good", lambda p: f"Not {p.name}")
    create = instructor_client(server, mode.is_async).create
    ask = with_feedback(validators=[named_well], apply_feedback=strategy)(create)
    result = mode.wait(ask.full(Person, TASK, model="m", context={"secret": "hunter2"}))
    sent = json.dumps(server.bodies[-1])
    assert result.output.name == "good"
    assert "hunter2" not in sent and f"Not {attack}" in sent
    assert result.usage.total_tokens == 330  # with Instructor's own re-ask


def test_instructor_inside_ones_own_function():
    server = wire.Chat((429, {}), Say('{"name": "{{ secret }}"}'), Say('{"name": "good jo@x.org"}'))
    client = instructor_client(server, False)

    @with_feedback(validators=[GOOD, pii(action="redact")], retry_on=transient)
    def ask(messages):
        person = client.create(Person, messages, model="m", context={"secret": "hunter2"})
        record_usage(person)
        return person

    with no_waits(), Budget() as spent:
        person = ask(TASK)
    assert person.name == "good [REDACTED]" and "jo@" not in repr(person._raw_response)
    assert "hunter2" not in json.dumps(server.bodies)
    assert spent.usage.total_tokens == 220 == 2 * usage_of(person).total_tokens


def test_instructors_partial_objects_are_validated_when_whole():
    server = wire.Chat(Say('{"name": "bad"}'), Say('{"name": "good"}'))
    partial = instructor_client(server, False).create_partial
    ask = with_feedback(validators=[check(lambda p: p.name == "good", "Say good.")])(partial)
    assert list(ask(Person, TASK, model="m"))[-1].name == "good"
