"""A masked value that also stands in a schema reaches the model as its placeholder."""

import json
import re
from typing import Literal

import pytest

from feedback_middleware import ConfigurationError
from feedback_middleware.policies import Policy, pii, secrets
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
    agent = LangChain("chat", Say("Hi."))
    tool = pytest.importorskip("langchain_core.tools").tool(extras=team)
    agent.shell = tool(agent.shell)
    agent.build(MASKING)
    assert agent.run(PROMPT).output == "Hi."


def test_a_class_in_a_tools_metadata_is_not_sent_so_it_is_not_refused():
    agent = PydanticAI("chat", Say("Hi."))
    tool = pytest.importorskip("pydantic_ai").Tool(agent.shell, metadata={"form": Receipt})
    agent.build(MASKING, tools=[tool])
    assert agent.run(PROMPT).output == "Hi."


def test_in_pydantic_ais_template_for_output():
    template = f"Answer {ADDRESS} with {{schema}}"
    output = pytest.importorskip("pydantic_ai").PromptedOutput(Receipt, template=template)
    agent = PydanticAI("chat", Say('{"to": "nobody"}'), output=output, instructions=None, **MASKING)
    agent.run(PROMPT)
    assert ADDRESS not in agent.sent and "Answer <EMAIL_1> with" in agent.sent


def test_in_pydantic_ais_list_of_capabilities():
    capabilities = pytest.importorskip("pydantic_ai.capabilities")
    from pydantic_ai.messages import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    def answer(messages, info):
        listed.extend(info.model_request_parameters.deferred_capabilities)
        return ModelResponse([TextPart("Hi.")])

    agent, listed = PydanticAI("chat"), []
    agent.model = FunctionModel(answer)
    mail = capabilities.Capability(id="mail", description=ADDRESS, defer_loading=True)
    agent.build(MASKING, capabilities=[mail])
    agent.run(PROMPT)
    assert [entry.description for entry in listed] == ["<EMAIL_1>"]


GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": f'start: "{ADDRESS}"'}


def test_in_the_agents_sdks_searches_skills_and_grammars():
    agent = OpenAIAgents("responses", Say("Hi."))
    import agents

    skill = {"name": "mail", "description": ADDRESS, "path": "skills/mail"}
    schema = {"type": "object", "properties": {"to": {"enum": [ADDRESS]}}}
    tools = [
        agents.function_tool(agent.shell, defer_loading=True),
        agents.ToolSearchTool(execution="client", parameters=schema),
        agents.ShellTool(executor=str, environment={"type": "local", "skills": [skill]}),
        agents.CustomTool("write", "Writes.", lambda context, text: "", format=GRAMMAR),
    ]
    agent.build({"input_validators": [pii(action="mask")]}, tools=tools)
    agent.run(PROMPT)
    assert ADDRESS not in agent.sent
    assert str(agent.server.bodies[0]["tools"]).count("<EMAIL_1>") == 3


def test_in_a_langchain_tools_grammar():
    agent = LangChain("responses", Say("Hi."))

    @pytest.importorskip("langchain_openai").custom_tool(format=GRAMMAR)
    def write(text: str) -> str:
        """Writes."""

    agent.build(MASKING, tools=[write])
    agent.run(PROMPT)
    assert ADDRESS not in agent.sent and 'start: "<EMAIL_1>"' in agent.sent


def test_langchains_output_is_read_beside_its_alternatives():
    strategies = pytest.importorskip("langchain.agents.structured_output")
    schema = {"title": "Receipt", "type": "object", "properties": {"to": {"const": ADDRESS}}}
    output = strategies.ProviderStrategy({**schema, "oneOf": [{"required": ["to"]}]})
    agent = LangChain("chat", Say("{}"), output=output, **MASKING)
    with pytest.raises(ConfigurationError, match="response_format"):
        agent.run(PROMPT)
    assert agent.server.bodies == []


@pytest.mark.filterwarnings("ignore:.*is in beta")
@pytest.mark.parametrize("loading", ["bind", "native"])
def test_tools_that_langchain_looks_up_must_pass_through_the_mask(loading):
    searching = [Say(calls=(("tool_search", {"query": "mail"}),))] if loading == "bind" else []
    agent = LangChain("responses", *searching, Say("Hi."))
    from langchain.agents.middleware import ToolSearchMiddleware
    from langchain_core.tools import tool

    @tool
    def mail(text: str) -> str:
        """Send mail to ana@shop.example."""

    search = ToolSearchMiddleware(searchable_tools=lambda *_: [mail], loading=loading)
    with pytest.raises(ConfigurationError, match=r"List it before ours"):
        agent.build(MASKING, after=[search])
    agent.build(MASKING, before=[search])
    agent.run(PROMPT)
    assert ADDRESS not in agent.sent and "Send mail to <EMAIL_1>." in agent.sent


def with_extra_body(kind, body):
    agent = kind("chat", Say("Hi."), **MASKING)
    if kind is PydanticAI:
        agent.agent.model_settings = {"extra_body": body}
    else:
        (agent.model if kind is LangChain else agent.settings).extra_body = body
    return agent


@every_framework
@pytest.mark.parametrize(
    "name, value",
    [
        ("prediction", {"type": "content", "content": f"Dear {ADDRESS}"}),
        ("guided_json", {"properties": {"to": {"enum": [ADDRESS]}}}),
        ("guided_choice", [ADDRESS, "nobody"]),
    ],
)
def test_a_value_in_a_setting_for_the_model_is_refused(kind, name, value):
    agent = with_extra_body(kind, {name: value})
    with pytest.raises(ConfigurationError, match=f"setting '{name}'.*allow="):
        agent.run(PROMPT)
    assert agent.server.bodies == []


@pytest.mark.parametrize("place", ["a fallback", "the run's config"])
@pytest.mark.parametrize("body", [{"guided_choice": [ADDRESS]}, {"conversation": "conv_1"}])
def test_langchains_settings_are_read_in_each_model_that_may_be_asked(body, place):
    agent = LangChain("chat", Say("Hi."))
    from langchain_core.runnables import ConfigurableField

    if place == "a fallback":
        other = agent.model.model_copy(update={"extra_body": body})
        agent.model = agent.model.with_fallbacks([other])
    else:
        agent.model = agent.model.configurable_fields(extra_body=ConfigurableField("body"))
    agent.build(MASKING)
    agent.config["configurable"]["body"] = body
    with pytest.raises(ConfigurationError, match=next(iter(body))):
        agent.run(PROMPT)
    assert agent.server.bodies == []


@pytest.mark.parametrize("place", ["model", "run", "fallback"])
def test_so_is_pydantic_ais_prediction(place):
    agent, settings = PydanticAI("chat", Say("Hi.")), {"openai_prediction": {"content": ADDRESS}}
    from pydantic_ai.models.fallback import FallbackModel

    if place != "run":
        agent.model = type(agent.model)("m", provider=agent.model.provider, settings=settings)
    if place == "fallback":
        agent.model = FallbackModel(agent.model)
    agent.build(MASKING, model_settings=settings if place == "run" else None)
    with pytest.raises(ConfigurationError, match="setting 'prediction'"):
        agent.run(PROMPT)
    assert agent.server.bodies == []


@every_framework
def test_what_names_the_caller_to_the_provider_is_sent_as_it_is(kind):
    body = {"user": ADDRESS, "metadata": {"customer": ADDRESS}, "top_k": 5}
    agent = with_extra_body(kind, body)
    agent.run(PROMPT)
    assert agent.server.bodies[0].items() >= body.items()


def test_a_stored_prompts_variable_may_not_hold_a_value_that_only_its_label_gave_away():
    agent = OpenAIAgents("responses", Say("Hi."))
    prompt = {"id": "pmpt_1", "variables": {"note": "hunter2hunter2"}}
    agent.build({"input_validators": [secrets(action="mask")]}, prompt=prompt)
    with pytest.raises(ConfigurationError, match="variable 'note'"):
        agent.run("password=hunter2hunter2")
    assert agent.server.bodies == []


@pytest.mark.parametrize("name", ["XSearch", "ImageGeneration"])
def test_the_sub_agent_of_a_pydantic_ai_capability_needs_the_policy(name):
    capability = getattr(pytest.importorskip("pydantic_ai.capabilities"), name)
    helper, agent = PydanticAI("responses", Say("Found.")), PydanticAI("chat", Say("Hi."))
    agent.build(MASKING, capabilities=[capability(fallback_subagent_model=helper.model)])
    with pytest.raises(ConfigurationError, match=f"{name}.*fallback_subagent_model=FeedbackModel"):
        agent.run(PROMPT)
    assert agent.server.bodies == []
    helper.build(MASKING)
    agent.build(MASKING, capabilities=[capability(fallback_subagent_model=helper.agent.model)])
    assert agent.run(PROMPT).output == "Hi."


def test_an_image_model_cannot_have_it_so_it_is_refused():
    capabilities = pytest.importorskip("pydantic_ai.capabilities")
    agent = PydanticAI("chat", Say("Hi."))
    drawing = capabilities.ImageGeneration(fallback_image_model="openai:gpt-image-1")
    agent.build(MASKING, capabilities=[drawing])
    with pytest.raises(ConfigurationError, match=r"fallback_image_model.*fallback_subagent_model="):
        agent.run(PROMPT)
    assert agent.server.bodies == []
