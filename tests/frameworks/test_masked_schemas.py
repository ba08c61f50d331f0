"""A masked value that also stands in a schema reaches the model as its placeholder."""

import json
from typing import Literal

import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.policies import pii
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
