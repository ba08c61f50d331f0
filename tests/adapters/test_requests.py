"""Whose words are reached in a request."""

import json

import pytest

from feedback_middleware import Call, Request, with_feedback
from feedback_middleware.adapters._conversation import is_server_held
from feedback_middleware.adapters._rewrite import rewritten, texts_in
from feedback_middleware.policies import pii
from feedback_middleware.validators import contains
from tests.adapters import clients, wire
from tests.adapters.sources import name_of
from tests.adapters.wire import Say


def words(request, whose):
    return " ".join(texts_in(request, on_input=True, whose=whose))


@pytest.mark.parametrize("connect", clients.SERVERS, ids=name_of)
def test_a_conversation_in_each_providers_format(connect):
    call = Say("MODEL", calls=(("look", {"city": "ARGUMENT"}),))
    server = clients.SERVERS[connect](call, Say("good"), Say("good"))
    client = connect(server, False)
    ask = with_feedback(validators=[contains("good", feedback="RESULT")], request_arg="*")
    request = ask(client.method).full(**client.arguments).last_request
    if "ARGUMENT" not in json.dumps(server.bodies[1]):
        pytest.skip("this API has neither turns nor tools")
    for whose, reached in (("person", 1), ("outside", 2), ("all", 4)):
        expected = ["task", "RESULT", "MODEL", "ARGUMENT"]
        assert [word for word in expected if word in words(request, whose)] == expected[:reached]

    # Were an id, a role or the model's name changed, the SDK or the server would refuse it.
    client.method(**rewritten(request, str.swapcase, on_input=True, whose="all").kwargs)
    sent = json.dumps(server.bodies[-1])
    assert "TASK" in sent and "argument" in sent and "ARGUMENT" not in sent
    assert server.bodies[-1].get("model") == server.bodies[0].get("model")


def test_all_reaches_instructions_and_leaves_settings():
    settings = {"model": "m", "tools": [{"description": "tool"}], "previous_response_id": "resp_a"}
    request = Request(
        input=[("system", "a"), ("user", "b")],
        instructions="c",
        system=[{"type": "text", "text": "d", "cache_control": {"type": "ephemeral"}}],
        config={"system_instruction": "e", "response_mime_type": "text/plain"},
        notes="f",
        **settings,
    )
    assert [words(request, whose) for whose in ("all", "outside")] == ["c d e f a b", "f b"]
    assert (
        rewritten(request, str.upper, on_input=True, whose="all").kwargs.items() >= settings.items()
    )


@pytest.mark.parametrize("whose", ["outside", "all"])
def test_ones_own_arguments_are_read_though_an_sdk_has_settings_of_their_names(whose):
    assert words(Request(thread="a", options=["b"], client="c", model="m"), whose) == "c a b"


def test_a_tool_result_cannot_pass_itself_off_as_the_system_prompt():
    inner = [{"role": "system", "content": "a"}, {"type": "thinking", "thinking": "b"}]
    assert words([{"role": "tool", "content": inner}], "outside") == "a b"


@pytest.mark.parametrize("result", [{"type": "person", "name": "Jo"}, [{"name": "Jo"}]])
def test_a_tools_own_fields_are_read_whatever_they_are_called(result):
    assert "Jo" in words([{"role": "tool", "name": "look", "content": result}], "outside")


def test_images_are_not_text():
    image = b"\x89PNG jo@example.com \xff"
    url = {"type": "image_url", "image_url": {"url": "https://example.com/jo@example.com"}}
    source = {"type": "image", "source": {"type": "base64", "data": "4111111111111111" * 4}}

    @with_feedback(input_validators=[pii(action="redact")], request_arg="*")
    def describe(image, turns):
        return image, turns

    turns = [{"role": "user", "content": [url, source]}]
    assert describe(image, turns) == (image, turns)


@pytest.mark.parametrize(
    ("arguments", "is_held"),
    [
        ({"conversation": "conv_1"}, True),
        ({"conversation": {"id": "conv_1"}}, True),
        ({"previous_response_id": "resp_1"}, True),
        ({"thread": {"type": "create"}}, True),
        ({"conversation": [{"role": "user", "content": "a"}], "previous_response_id": None}, False),
    ],
)
def test_conversations_that_the_server_holds(arguments, is_held):
    assert is_server_held("task", Call(arguments)) == is_held
    assert is_server_held(Request(**arguments), Call({})) == is_held


def test_a_gemini_chat_holds_its_conversation():
    chat = clients.gemini_client(wire.Gemini(), False).chats.create(model="m")
    assert is_server_held("task", Call({}, function=chat.send_message))
