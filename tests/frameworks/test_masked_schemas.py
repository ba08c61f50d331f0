"""A masked value that also stands in a schema reaches the model as its placeholder."""

import json
import re
from typing import Literal

import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.policies import Policy, pii
from feedback_middleware.validators import tool_calls
from tests.adapters.wire import Say
from tests.frameworks.agents import (
    LangChain,
    OpenAIAgents,
    PydanticAI,
    every_api,
    every_framework,
    every_way,
    plain_and_streamed,
)
from tests.frameworks.samples import ADDRESS, calling, pydantic

MASKING = {"input_validators": [pii(action="mask")], "validators": [tool_calls()]}
PROMPT = f"I am {ADDRESS}."


class Receipt(pydantic.BaseModel):
    to: Literal["ana@shop.example", "nobody"]


def with_address_in_its_tool(agent):
    def shell(command: Literal["ana@shop.example", "ls"], cc: str = ADDRESS) -> str:
        """Write to ana@shop.example."""
        agent.ran.append(command)
        return "done"

    agent.shell = shell
    agent.build(MASKING)
    return agent


@every_way
def test_in_a_tools_enum_default_and_description(kind, api, how):
    script = [Say(calls=(("shell", {"command": c, "cc": ""}),)) for c in ("rm", "<EMAIL_1>")]
    agent = with_address_in_its_tool(kind(api, *script, Say("Sent to <EMAIL_1>.")))
    assert agent.run(PROMPT, how).output == f"Sent to {ADDRESS}."
    assert agent.ran == [ADDRESS] and ADDRESS not in agent.sent
    assert all("'<EMAIL_1>', 'ls'" in str(body["tools"]) for body in agent.server.bodies)


@every_api
def test_the_rest_of_the_tool_is_sent_as_it_was(kind, api):
    agent = with_address_in_its_tool(kind(api, Say("Hi."), Say("Hi.")))
    agent.run("Hello.")
    agent.run(PROMPT)
    plain, masked = (body["tools"] for body in agent.server.bodies)
    assert masked == json.loads(json.dumps(plain).replace(ADDRESS, "<EMAIL_1>"))


@every_framework
def test_the_agents_own_tool_keeps_its_schema(kind):
    agent = with_address_in_its_tool(kind("chat", Say("Hi."), Say("Hi.")))
    agent.run(PROMPT)
    if kind is LangChain:
        agent.config = {"configurable": {"thread_id": "2"}}
    agent.history, agent.session = [], None
    agent.run("Hello.")
    assert "<EMAIL_1>" not in str(agent.server.bodies[1])


@plain_and_streamed
@pytest.mark.parametrize("mode", ["ToolOutput", "NativeOutput", "PromptedOutput"])
def test_in_pydantic_ais_output(mode, how):
    output = getattr(pytest.importorskip("pydantic_ai"), mode)(Receipt)
    call = Say(calls=(("final_result", {"to": "<EMAIL_1>"}),))
    answer = call if mode == "ToolOutput" else Say('{"to": "<EMAIL_1>"}')
    agent = PydanticAI("chat", answer, output=output, instructions=None)
    agent.model.profile["supports_json_schema_output"] = True
    agent.build(MASKING)
    assert agent.run(PROMPT, how).output == Receipt(to=ADDRESS)
    assert ADDRESS not in agent.sent and "nobody" in agent.sent


@plain_and_streamed
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_in_the_agents_sdks_output_and_handoffs(api, how):
    billing = OpenAIAgents(api, **MASKING)
    billing.agent.name, billing.agent.handoff_description = "billing", f"It serves {ADDRESS}."
    agent = OpenAIAgents(api, Say('{"to": "<EMAIL_1>"}'), output=Receipt)
    agent.build(MASKING, handoffs=[billing.agent])
    assert agent.run(PROMPT, how).output == Receipt(to=ADDRESS)
    assert ADDRESS not in agent.sent and "It serves <EMAIL_1>." in agent.sent


@plain_and_streamed
@pytest.mark.parametrize("strategy", [None, "ToolStrategy", "ProviderStrategy"])
def test_langchains_output_cannot_be_changed_so_it_is_refused(strategy, how):
    strategies = pytest.importorskip("langchain.agents.structured_output")
    output = getattr(strategies, strategy)(Receipt) if strategy else Receipt
    agent = LangChain("chat", calling("ls"), output=output, **MASKING)
    with pytest.raises(ConfigurationError, match=r"response_format.*allow="):
        agent.run(PROMPT, how)
    assert agent.server.bodies == []


def with_schema(properties, *script, options=MASKING):
    agent = LangChain("chat", *script)
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    tool = {"type": "function", "function": {"name": "send", "parameters": schema}}
    agent.build(options, tools=[tool])
    return agent


@pytest.mark.parametrize("notes", [{"$comment": ADDRESS}, {"x-choices": [ADDRESS]}])
def test_under_any_keyword_of_a_schema(notes):
    agent = with_schema({"to": {"type": "string", **notes}}, Say("Hi."))
    agent.run(PROMPT)
    assert ADDRESS not in agent.sent and "<EMAIL_1>" in str(agent.server.bodies[0]["tools"])


@pytest.mark.parametrize(
    "properties, place",
    [
        ({ADDRESS: {"type": "string"}}, "a key"),
        ({"shares": {"default": {ADDRESS: 1}}}, "a key"),
        ({"to": {"pattern": re.escape(ADDRESS)}}, "an escaped pattern"),
        ({"card": {"enum": [4111111111111111]}}, "a number"),
    ],
)
def test_where_no_placeholder_fits_it_is_refused(properties, place):
    agent = with_schema(properties)
    with pytest.raises(ConfigurationError, match=f"in {place}.*allow="):
        agent.run(f"{PROMPT} My card is 4111111111111111.")
    assert agent.server.bodies == []


def test_a_schemas_structure_stays_even_if_a_value_is_spelled_like_it():
    properties = {"description": {"type": "string"}, "string": {"default": 100}}
    words = Policy("word", re.compile(r"string|100").finditer, action="mask")
    agent = with_schema(properties, Say("Hi."), options={"input_validators": [words]})
    agent.run("Say string 100 times.")
    sent = {tool["function"]["name"]: tool["function"] for tool in agent.server.bodies[0]["tools"]}
    assert sent["send"]["parameters"]["properties"] == properties
    assert sent["send"]["parameters"]["required"] == list(properties)


def test_a_tools_data_may_refer_to_itself():
    team = {}
    team.update(lead={"team": team}, deputy={"team": team})
    agent = PydanticAI("chat", Say("Hi."))
    tool = pytest.importorskip("pydantic_ai").Tool(agent.shell, metadata=team)
    agent.build(MASKING, tools=[tool])
    assert agent.run(PROMPT).output == "Hi."
