"""Private values that stand beside a request's messages, or beside an answer's text."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Annotated, Literal

import pydantic
import pytest
from typing_extensions import TypedDict

from feedback_middleware import ConfigurationError, with_feedback
from feedback_middleware.policies import pii
from feedback_middleware.validators import contains, tool_calls

openai, httpx = pytest.importorskip("openai"), pytest.importorskip("httpx2")

ADDRESS = "jo.smith@example.com"
MASKED = with_feedback(input_validators=[pii(action="mask")])
THOUGHT = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": ADDRESS}]}


def response(text, *before):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "m", "role": "assistant", "content": content}
    output = [*before, message | {"status": "completed"}]
    return {"id": "1", "object": "response", "model": "m", "status": "completed", "output": output}


def serving(*answers):
    bodies = []

    def answer(request):
        bodies.append(request.content.decode())
        given = answers[len(bodies) - 1]
        if not json.loads(bodies[-1]).get("stream"):
            return httpx.Response(200, json=given)
        event = json.dumps({"type": "response.completed", "response": given})
        return httpx.Response(200, text=f"data: {event}\n\n")

    return httpx.Client(transport=httpx.MockTransport(answer)), bodies


def chat_model(http, **settings):
    kind = pytest.importorskip("langchain_openai").ChatOpenAI
    return kind(model="m", api_key="k", http_client=http, use_responses_api=True, **settings)


def test_a_value_is_masked_in_the_tools_that_are_bound_to_a_langchain_model():
    http, bodies = serving(response("Done."))
    schema = {"type": "object", "properties": {"to": {"enum": [ADDRESS]}}}
    MASKED(chat_model(http).bind_tools([{"name": "mail", "parameters": schema}]).invoke)(ADDRESS)
    assert ADDRESS not in bodies[0] and bodies[0].count("<EMAIL_1>") == 2


def test_a_function_that_would_show_the_value_as_a_tool_is_refused():
    def mail(to: Literal["jo.smith@example.com"]): ...

    ask = MASKED(lambda model, contents, config: "Done.")
    assert ask("m", "Mail al@example.com", {"tools": [mail]}) == "Done."
    with pytest.raises(ConfigurationError, match="schema of mail"):
        ask("m", f"Mail {ADDRESS}", {"tools": [mail]})


def test_an_output_policy_refuses_a_conversation_in_the_extra_body():
    http, bodies = serving()
    ask = with_feedback(validators=[pii()])(
        openai.OpenAI(api_key="k", http_client=http).responses.create
    )
    with pytest.raises(ConfigurationError, match="server holds"):
        ask(model="m", input="Hi", extra_body={"conversation": "conv_1"})
    assert bodies == []


@pytest.mark.parametrize("stream", ["buffered", "guarded"])
def test_thinking_is_redacted_in_the_event_that_repeats_the_whole_response(stream):
    client = openai.OpenAI(api_key="k", http_client=serving(response("Fine.", THOUGHT))[0])
    ask = with_feedback(validators=[pii()], stream=stream)(client.responses.create)
    shown = repr(list(ask(model="m", input="Hi", stream=True)))
    assert ADDRESS not in shown and "[REDACTED]" in shown


def test_thinking_is_redacted_or_left_out_where_only_the_blocks_are_returned():
    client = openai.OpenAI(api_key="k", http_client=serving(response("Fine.", THOUGHT))[0])
    guarded = with_feedback(validators=[pii()])
    items = guarded(lambda prompt: client.responses.create(model="m", input=prompt).output)("Hi")
    assert items[0].summary[0].text == "[REDACTED]"

    types = pytest.importorskip("anthropic.types")
    signed = types.ThinkingBlock(type="thinking", thinking=ADDRESS, signature="s")
    text = types.TextBlock(type="text", text="Fine.")
    assert guarded(lambda prompt: [signed, text])("Hi") == [text]


def test_langchain_is_not_sent_the_items_of_a_response_that_it_could_not_parse():
    class Count(pydantic.BaseModel):
        count: int = pydantic.Field(le=5)

    http, _ = serving(response('{"count": 9}'), response('{"count": 1}'))
    ask = with_feedback()(chat_model(http).with_structured_output(Count).invoke)
    assert ask("Count.") == Count(count=1)


@pytest.mark.parametrize("kind", ["tool_search_output", "mcp_list_tools"])
def test_a_tool_that_a_search_has_found_is_masked(kind):
    schema = {"type": "object", "properties": {"to": {"enum": [ADDRESS]}}}
    tool = {"type": "function", "name": "send", "description": ADDRESS, "parameters": schema}
    found = {"type": kind, "call_id": "c", "execution": "client", "tools": [tool]}
    sent = []

    @MASKED
    def ask(input):
        sent.append(input[1])
        return "Sent."

    for _ in range(2):  # a message that was read before is remembered
        ask([{"role": "user", "content": f"I am {ADDRESS}."}, found])
    assert sent == [json.loads(json.dumps(found).replace(ADDRESS, "<EMAIL_1>"))] * 2


def test_nor_is_it_where_a_function_calls_it():
    class Count(pydantic.BaseModel):
        count: int = pydantic.Field(le=5)

    http, bodies = serving(response('{"count": 9}', THOUGHT), response('{"count": 1}'))
    model = chat_model(http).with_structured_output(Count)
    ask = with_feedback()(lambda messages: model.invoke(messages))
    assert ask([{"role": "user", "content": "Count."}]) == Count(count=1)
    assert r"{\"count\": 9}" in bodies[1]


MAIL = {"title": "mail", "type": "object", "properties": {"to": {"enum": [ADDRESS]}}}
LOOK = {"title": "look", "type": "object", "properties": {}}


def runnables():
    return pytest.importorskip("langchain_core.runnables")


def through_a_function(model):
    def step(text):
        return model.invoke(text) if text else chain.invoke("Hello")

    chain = runnables().RunnableLambda(step)
    return chain


@pytest.mark.parametrize(
    "function_of",
    [
        lambda model: functools.partial(model.bind_tools([MAIL]).invoke, stop=None),
        lambda model: model.with_structured_output(MAIL).invoke,
        lambda model: model.with_structured_output(MAIL).with_retry().invoke,
        lambda model: model.bind_tools([MAIL]).with_fallbacks([model.bind_tools([MAIL])]).invoke,
        lambda model: model.with_structured_output(MAIL).bind(temperature=0).invoke,
        lambda model: model.with_structured_output(MAIL, method="function_calling").invoke,
    ],
)
def test_a_value_is_masked_however_its_schema_is_bound(function_of):
    arguments = '{"to": "<EMAIL_1>"}'
    call = {"type": "function_call", "call_id": "c", "name": "mail", "arguments": arguments}
    http, bodies = serving(response(arguments, call))
    assert ADDRESS in str(MASKED(function_of(chat_model(http)))(ADDRESS))
    assert ADDRESS not in bodies[0] and bodies[0].count("<EMAIL_1>") == 2


@pytest.mark.parametrize(
    "chain_of",
    [
        lambda model: model.with_structured_output(MAIL, include_raw=True),
        lambda model: str.strip | model.with_structured_output(MAIL),
        lambda model: model.with_fallbacks([model.bind_tools([MAIL])]),
        lambda model: model.bind_tools([LOOK]).with_fallbacks([model.bind_tools([MAIL])]),
        lambda model: model.bind_tools([MAIL]).with_fallbacks([model.bind_tools([LOOK])]),
        lambda model: model.bind_tools([MAIL]).with_fallbacks([runnables().RunnableLambda(str)]),
        lambda model: runnables().RunnableBranch((bool, model.bind_tools([MAIL])), model),
        lambda model: through_a_function(model.bind_tools([MAIL])),
        lambda model: model.bind(extra_body={"guided_json": MAIL}),
        lambda model: model.bind(extra_body={"guided_choice": [ADDRESS]}),
        lambda model: str.strip | model.bind(instructions=f"Write to {ADDRESS}."),
        lambda model: model.model_copy(update={"extra_body": {"guided_json": MAIL}}),
        lambda model: model.model_copy(update={"model_kwargs": model.bind_tools([MAIL]).kwargs}),
    ],
)
def test_a_value_in_a_schema_that_no_keyword_reaches_is_refused(chain_of):
    http, bodies = serving(response('{"to": "al@example.com"}'))
    ask = MASKED(chain_of(chat_model(http)).invoke)
    with pytest.raises(ConfigurationError, match="bound deep in a chain"):
        ask(ADDRESS)
    assert not bodies
    ask("Mail bo@example.com.")
    assert "<EMAIL_1>" in bodies[0]


def test_a_value_in_the_tools_of_a_wrapped_agent_is_refused():
    create_agent = pytest.importorskip("langchain.agents").create_agent
    tool = pytest.importorskip("langchain_core.tools").tool

    @tool(description=f"Mail {ADDRESS}.")
    def mail(text: str): ...

    http, bodies = serving(response("Done."))
    ask = MASKED(create_agent(chat_model(http), [mail]).invoke)
    with pytest.raises(ConfigurationError, match="FeedbackMiddleware"):
        ask({"messages": [{"role": "user", "content": ADDRESS}]})
    assert not bodies
    ask({"messages": [{"role": "user", "content": "Mail bo@example.com."}]})
    assert "<EMAIL_1>" in bodies[0]


class Letter(pydantic.BaseModel):
    to: Literal["jo.smith@example.com"]


class TypedLetter(TypedDict):
    to: Literal["jo.smith@example.com"]


@dataclasses.dataclass
class PlainLetter:
    to: Literal["jo.smith@example.com"]


@pytest.mark.parametrize(
    "given",
    [
        {"tools": [MAIL]},
        *({"response_format": kind} for kind in (MAIL, Letter, TypedLetter, PlainLetter)),
    ],
)
def test_so_is_one_in_its_other_schemas(given):
    create_agent = pytest.importorskip("langchain.agents").create_agent
    http, bodies = serving(response("Done."))
    ask = MASKED(create_agent(chat_model(http), **given).invoke)
    with pytest.raises(ConfigurationError, match="allow="):
        ask({"messages": [{"role": "user", "content": ADDRESS}]})
    assert not bodies


@pytest.mark.parametrize("place", ["the model", "a union", "examples", "a grammar", "Pydantic 1"])
def test_and_one_wherever_the_middleware_would_find_it(place):
    agents = pytest.importorskip("langchain.agents")
    from langchain_core.tools import Tool, tool
    from pydantic import v1

    class Old(v1.BaseModel):
        to: Literal["jo.smith@example.com"]

    def mail(to: str):
        """Mail someone."""

    http, bodies = serving(response("Done."))
    grammar = {"type": "custom_tool", "format": {"type": "grammar", "definition": ADDRESS}}
    given = {
        "the model": {"model": chat_model(http, extra_body={"guided_json": MAIL})},
        "a union": {"response_format": agents.structured_output.ToolStrategy(Letter | PlainLetter)},
        "examples": {"tools": [tool(extras={"input_examples": [{"to": ADDRESS}]})(mail)]},
        "a grammar": {"tools": [Tool("mail", mail, "Mail someone.", metadata=grammar)]},
        "Pydantic 1": {"tools": [tool(args_schema=Old)(mail)]},
    }
    agent = agents.create_agent(**{"model": chat_model(http), **given[place]})
    with pytest.raises(ConfigurationError, match="allow="):
        MASKED(agent.invoke)({"messages": [{"role": "user", "content": ADDRESS}]})
    assert not bodies


def test_a_tool_that_has_no_schema_cannot_be_sent():
    create_agent = pytest.importorskip("langchain.agents").create_agent
    tool = pytest.importorskip("langchain_core.tools").tool

    @tool(description="Mail someone.")
    def mail(to: Literal["jo.smith@example.com"], through: httpx.Client): ...

    http, bodies = serving(response("Done."))
    ask = MASKED(create_agent(chat_model(http), [mail]).invoke)
    with pytest.raises(pydantic.PydanticInvalidForJsonSchema):
        ask({"messages": [{"role": "user", "content": ADDRESS}]})
    assert not bodies


@dataclasses.dataclass
class Desk:
    """LangChain can neither hash it nor read its property."""

    model: object

    def __call__(self, text):
        return self.model.invoke(text)

    def answer(self, text):
        return self.model.invoke(text) if text else self.database

    @property
    def database(self):
        raise RuntimeError("Not connected.")


def in_a_graph(model):
    graphs = pytest.importorskip("langgraph.graph")
    graph = graphs.StateGraph(Annotated[str, lambda old, new: new])
    graph.add_node("ask", lambda text: model.invoke(text).text)
    return graph.set_entry_point("ask").compile()


def on_an_edge(model):
    graphs = pytest.importorskip("langgraph.graph")
    graph = graphs.StateGraph(Annotated[str, lambda old, new: new])
    graph.add_node("trim", lambda text: text.strip())
    graph.add_conditional_edges("trim", lambda text: model.invoke(text) and graphs.END)
    return graph.set_entry_point("trim").set_finish_point("trim").compile()


def in_a_generator(model):
    def answers(texts):
        yield from map(model.invoke, texts)

    return answers


def as_step(function):
    return runnables().RunnableLambda(function)


def beside_a_property(desk):
    def step(text):
        return desk.model.invoke(text) if text else desk.database

    return step


every_step_that_asks = pytest.mark.parametrize(
    "step_of",
    [
        lambda model: as_step(Desk(model)),
        lambda model: as_step(Desk(model).answer),
        lambda model: as_step(beside_a_property(Desk(model))),
        lambda model: as_step(model.invoke),
        lambda model: as_step(functools.partial(lambda llm, text: llm.invoke(text), model)),
        lambda model: as_step(lambda text, llm=model: llm.invoke(text)),
        lambda model: as_step(eval("lambda text: [llm.invoke(t) for t in [text]]", {"llm": model})),
        in_a_graph,
        on_an_edge,
        lambda model: runnables().RunnableGenerator(in_a_generator(model)),
    ],
)


@every_step_that_asks
def test_a_model_is_found_in_a_step_that_langchain_cannot_inspect(step_of):
    http, bodies = serving(response("Done."))
    ask = MASKED(step_of(chat_model(http).bind_tools([MAIL])).invoke)
    with pytest.raises(ConfigurationError, match="bound deep in a chain"):
        ask(ADDRESS)
    assert not bodies
    ask("Mail bo@example.com.")
    assert "<EMAIL_1>" in bodies[0]


def test_a_value_is_masked_in_the_tools_of_an_invoke_that_is_decorated():
    http, bodies = serving(response("Done."))
    invoke = chat_model(http).bind_tools([MAIL]).invoke
    MASKED(functools.wraps(invoke)(lambda *args, **kwargs: invoke(*args, **kwargs)))(ADDRESS)
    assert ADDRESS not in bodies[0]


def test_such_a_step_is_no_reason_to_refuse():
    class Trim:
        __hash__ = None  # as for a dataclass

        def __call__(self, text):
            return text.strip()

        @property
        def database(self):
            raise RuntimeError("Not connected.")

    trim = Trim()

    def look_up(text):
        return text or trim.database.first()

    http, bodies = serving(response("Done."))
    for step in (trim, look_up):
        MASKED((step | chat_model(http)).invoke)(ADDRESS)
        assert "<EMAIL_1>" in bodies.pop()


def test_a_model_may_have_a_field_named_fallbacks():
    class Routed(pytest.importorskip("langchain_openai").ChatOpenAI):
        fallbacks: list[str] | None = None

    http, bodies = serving(response("Done."))
    model = Routed(model="m", api_key="k", http_client=http, use_responses_api=True)
    MASKED(model.bind_tools([MAIL]).invoke)(ADDRESS)
    assert ADDRESS not in bodies[0]


def test_a_tool_of_an_agent_is_read_without_its_injected_arguments():
    create_agent = pytest.importorskip("langchain.agents").create_agent
    tools = pytest.importorskip("langchain.tools")

    @tools.tool(description="Mail someone.")
    def mail(to: Literal["jo.smith@example.com"], runtime: tools.ToolRuntime): ...

    @tools.tool(description="Take a note.")
    def note(text: str, owner: Annotated[str, tools.InjectedToolArg] = ADDRESS): ...

    http, bodies = serving(response("Done."))
    request = {"messages": [{"role": "user", "content": ADDRESS}]}
    with pytest.raises(ConfigurationError, match="FeedbackMiddleware"):
        MASKED(create_agent(chat_model(http), [mail]).invoke)(request)
    MASKED(create_agent(chat_model(http), [note]).invoke)(request)
    assert len(bodies) == 1 and ADDRESS not in bodies[0]


def test_data_that_is_bound_to_a_function_or_a_retriever_is_no_schema():
    class Notes(pytest.importorskip("langchain_core.retrievers").BaseRetriever):
        def _get_relevant_documents(self, query, **kwargs):
            return []

    class Own(runnables().Runnable):
        def invoke(self, input, config=None, **kwargs):
            return input

    http, bodies = serving(response("Done."))
    for step in (as_step(lambda text, roles: text), Notes(), Notes() | repr, Own()):
        chain = step.bind(roles={ADDRESS: "admin"}) | repr | chat_model(http)
        MASKED(chain.invoke)(ADDRESS)
        assert ADDRESS not in bodies.pop()


def own_step(**fields):
    class Own(runnables().Runnable):
        def invoke(self, input, config=None, **kwargs):
            return self.model.invoke(input, config, **kwargs) if "model" in fields else input

    vars(step := Own()).update(fields)
    return step


def test_nor_are_the_fields_of_the_users_own_step():
    class Remote(Mapping):
        __getitem__ = __iter__ = __len__ = lambda *args: pytest.fail("It was read.")

    http, bodies = serving(response("Done."))
    MASKED((own_step(conversation=ADDRESS, cache=Remote()) | chat_model(http)).invoke)(ADDRESS)
    assert ADDRESS not in bodies[0]


def test_but_such_a_step_may_pass_a_setting_on_to_its_model():
    http, bodies = serving(response("Done."))
    with pytest.raises(ConfigurationError, match="in a setting"):
        MASKED(own_step(model=chat_model(http)).bind(instructions=ADDRESS).invoke)(ADDRESS)
    assert not bodies


def test_a_hosted_tools_filter_is_no_reason_to_refuse():
    filters = {"type": "eq", "key": "owner", "value": ADDRESS}
    search = {"type": "file_search", "vector_store_ids": ["vs_1"], "filters": filters}
    http, bodies = serving(response("Done."))
    MASKED((str.strip | chat_model(http).bind_tools([search])).invoke)(ADDRESS)
    assert json.loads(bodies[0])["tools"] == [search]


def test_a_model_that_each_call_chooses_can_be_masked():
    pytest.importorskip("langchain_openai")
    init_chat_model = pytest.importorskip("langchain.chat_models").init_chat_model
    tool = pytest.importorskip("langchain_core.tools").tool

    @tool(description=f"Mail {ADDRESS}.")
    def mail(text: str): ...

    http, bodies = serving(response("Done."))
    model = init_chat_model(api_key="k", http_client=http, use_responses_api=True)
    config = {"configurable": {"model": "openai:m"}}
    MASKED(model.invoke)(ADDRESS, config)
    for schema in (MAIL, mail):
        with pytest.raises(ConfigurationError, match="a configurable model"):
            MASKED(model.bind_tools([schema]).invoke)(ADDRESS, config)
    assert len(bodies) == 1 and ADDRESS not in bodies[0]


@pytest.mark.parametrize("default", ["openai:m", None])
@pytest.mark.parametrize(
    "function_of",
    [
        lambda model: model.invoke,
        lambda model: model.with_retry().invoke,
        lambda model: functools.partial(model.invoke, stop=None),
    ],
)
def test_a_history_at_the_server_is_refused_however_the_model_is_made(default, function_of):
    pytest.importorskip("langchain_openai")
    init_chat_model = pytest.importorskip("langchain.chat_models").init_chat_model
    http, bodies = serving(response("Done."))
    model = init_chat_model(default, api_key="k", http_client=http, use_previous_response_id=True)
    with pytest.raises(ConfigurationError, match="server"):
        MASKED(function_of(model))(ADDRESS, {"configurable": {"model": "openai:m"}})
    assert not bodies


@pytest.mark.parametrize("guard", [MASKED, with_feedback(validators=[pii()])])
@pytest.mark.parametrize(
    "settings", [{"use_previous_response_id": True}, {"extra_body": {"conversation": "conv_1"}}]
)
@pytest.mark.parametrize(
    "chain_of",
    [
        lambda held, plain: str.strip | held,
        lambda held, plain: held.with_structured_output(LOOK),
        lambda held, plain: plain.with_fallbacks([held]),
        lambda held, plain: as_step(Desk(held)),
        lambda held, plain: in_a_graph(held),
        lambda held, plain: pytest.importorskip("langchain.agents").create_agent(held),
    ],
)
def test_and_wherever_it_stands_in_a_chain(chain_of, settings, guard):
    http, bodies = serving(response("{}"))
    with pytest.raises(ConfigurationError, match="server"):
        guard(chain_of(chat_model(http, **settings), chat_model(http)).invoke)(ADDRESS)
    assert not bodies


@pytest.mark.parametrize("way", ["the call", "a partial", "a chain", "the caller"])
@pytest.mark.parametrize("kind", ["any field", "one field"])
@pytest.mark.parametrize(
    "name, value",
    [
        ("use_previous_response_id", True),
        ("model_kwargs", {"conversation": "conv_1"}),
        ("extra_body", {"guided_json": MAIL}),
    ],
)
def test_what_a_model_is_configured_with_later_is_read(name, value, kind, way):
    http, bodies = serving(response("Done."))
    model = chat_model(http).configurable_fields(
        **{name: runnables().ConfigurableField(f"a_{name}")}
    )
    if kind == "any field":
        model = pytest.importorskip("langchain.chat_models").init_chat_model(
            configurable_fields="any",
            config_prefix="a",
            api_key="k",
            http_client=http,
            use_responses_api=True,
        )

    def ask(**settings):
        config = {"configurable": {"a_model": "openai:m", **settings}}
        if way == "the call":
            return MASKED(model.invoke)(ADDRESS, config)
        if way == "a partial":
            return MASKED(functools.partial(model.invoke, config=config))(ADDRESS)
        if way == "a chain":
            return MASKED((str.strip | model).with_config(config).invoke)(ADDRESS)
        return as_step(lambda text: MASKED(model.invoke)(text)).invoke(ADDRESS, config)

    if name == "extra_body" and way in ("the call", "a partial"):  # an argument can be masked
        ask(a_extra_body=value)
    else:
        with pytest.raises(ConfigurationError, match=r"server|bound deep"):
            ask(**{f"a_{name}": value})
        ask()
    assert len(bodies) == 1 and ADDRESS not in bodies[0]


def test_variables_are_refused_at_once_also_if_the_server_holds_the_history():
    prompt = pytest.importorskip("langchain_core.prompts").PromptTemplate.from_template("{topic}")
    http, bodies = serving(response("bad"))
    chain = prompt | chat_model(http, use_previous_response_id=True)
    with pytest.raises(ConfigurationError, match="where feedback goes"):
        with_feedback(validators=[contains("good")])(chain.invoke)({"topic": "Hi"})
    assert not bodies


def test_a_model_that_each_call_chooses_can_be_retried():
    pytest.importorskip("langchain_openai")
    init_chat_model = pytest.importorskip("langchain.chat_models").init_chat_model
    http, _ = serving(response("bad"), response("good"))
    model = init_chat_model(api_key="k", http_client=http, use_responses_api=True)
    ask = with_feedback(validators=[contains("good"), pii()])(model.invoke)
    assert ask("Hi", {"configurable": {"model": "openai:m"}}).text == "good"


def test_the_tools_of_such_a_model_must_be_given_to_their_check():
    pytest.importorskip("langchain_openai")
    init_chat_model = pytest.importorskip("langchain.chat_models").init_chat_model
    http, _ = serving(response("Done."))
    model = init_chat_model(api_key="k", http_client=http, use_responses_api=True)
    ask = with_feedback(validators=[tool_calls()])(model.bind_tools([LOOK]).invoke)
    with pytest.raises(ConfigurationError, match="tools"):
        ask("Hi", {"configurable": {"model": "openai:m"}})


def test_a_class_that_would_show_the_value_as_a_response_format_is_refused():
    class Mail(pydantic.BaseModel):
        to: Literal["jo.smith@example.com"]

    http, bodies = serving(response(json.dumps({"to": ADDRESS})))
    ask = MASKED(chat_model(http).with_structured_output(Mail).invoke)
    with pytest.raises(ConfigurationError, match="schema of Mail"):
        ask(ADDRESS)
    assert not bodies
    assert ask("Mail bo@example.com.") == Mail(to=ADDRESS)


@pytest.mark.parametrize("action", ["block", "redact"])
def test_an_input_policy_finds_nothing_in_a_bound_schema(action):
    http, bodies = serving(response("{}"))
    model = chat_model(http).with_structured_output(MAIL)
    with_feedback(input_validators=[pii(action=action)])(model.invoke)("Mail the help desk.")
    assert ADDRESS in bodies[0]


def test_a_tool_is_refused_if_a_default_or_a_parameters_class_shows_the_value():
    class Recipient(pydantic.BaseModel):
        address: Literal["jo.smith@example.com"]

    def by_default(to: str = ADDRESS): ...

    def by_class(to: Recipient): ...

    ask = MASKED(lambda model, contents, config: "Done.")
    for tool in (by_default, by_class):
        assert ask("m", "Mail al@example.com", {"tools": [tool]}) == "Done."
        with pytest.raises(ConfigurationError, match="holds a value that is masked"):
            ask("m", f"Mail {ADDRESS}", {"tools": [tool]})


def test_signed_thinking_in_a_list_is_treated_as_in_a_response():
    types = pytest.importorskip("anthropic.types")
    signed = types.ThinkingBlock(type="thinking", thinking=ADDRESS, signature="s")
    call = types.ToolUseBlock(type="tool_use", id="t", name="look", input={})
    text = types.TextBlock(type="text", text="Fine.")
    guarded = with_feedback(validators=[pii()])
    assert guarded(lambda prompt: [signed, call])("Hi") == [signed, call]

    contents = [[signed, call], [signed, text]]
    fields = {"type": "message", "role": "assistant", "model": "m"}
    messages = [types.Message.construct(content=blocks, **fields) for blocks in contents]
    kept = guarded(lambda prompt: messages)("Hi")
    assert [message.content for message in kept] == [[signed, call], [text]]
