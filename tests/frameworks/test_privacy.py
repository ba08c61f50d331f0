"""With masking on, no real value leaves the process by way of a framework's usual companions.

Every model and every exporter of traces talks to a mock, which records what it is sent. A set-up
that cannot be made safe is refused before anything has left, and the line in its error mends it.
"""

import asyncio
import contextlib
import functools
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest

from feedback_middleware import (
    ConfigurationError,
    ExhaustedRetriesError,
    InputRejected,
    with_feedback,
)
from feedback_middleware.policies import Policy, keywords, pii, secrets
from tests.adapters.clients import LOCAL, openai_client
from tests.adapters.wire import Fault, Say
from tests.frameworks.agents import (
    LangChain,
    OpenAIAgents,
    PydanticAI,
    every_framework,
    plain_and_streamed,
)
from tests.frameworks.samples import ADDRESS, CHECKS, GOOD, Trace, calling
from tests.frameworks.test_manual import PAGE

MASKING = {"input_validators": [pii(action="mask")]}
CHECKED = {**MASKING, "validators": CHECKS}
SENSITIVE_DATA = "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA"
ORDERS = Policy("order", re.compile(r"A-\d+").finditer, action="mask")
PROMPT = f"I am {ADDRESS}."
SCRIPT = [calling("mail <EMAIL_1>"), Say("No, <EMAIL_1>."), Say("A refund for <EMAIL_1>.")]
#: What makes LangSmith's client send as it does to its own server: in parts, and compressed.
INFO = {
    "version": "0.99.0",
    "instance_flags": {"zstd_compression_enabled": True},
    "batch_ingest_config": {
        "use_multipart_endpoint": True,
        "size_limit": 100,
        "size_limit_bytes": 20_000_000,
        "scale_up_qsize_trigger": 1000,
        "scale_up_nthreads_limit": 1,
        "scale_down_nempty_trigger": 4,
    },
}


@pytest.fixture
def collector():
    """A server of traces on loopback. `received` is every byte of every request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if self.headers["Content-Encoding"] == "zstd":
                import zstandard

                body = (
                    zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read()
                )
            server.received += f"{self.path} {self.headers}".encode() + body
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(INFO).encode())

        do_GET = do_PATCH = do_POST

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = b"", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run_with_values(agent, how, **settings):
    """The user and the tool both give a private value, and both get the real ones."""
    agent.tool_result = "Sent, with a copy to bo@shop.example."
    assert agent.run(PROMPT, how, **settings).output == f"A refund for {ADDRESS}."
    assert agent.ran[-1] == f"mail {ADDRESS}"


def assert_nothing_left(*agents, traces=b""):
    sent = [(agent.server.bodies, list(map(dict, agent.server.headers))) for agent in agents]
    assert "shop.example" not in str([sent, traces])


# Escalating by name


@plain_and_streamed
@every_framework
@pytest.mark.parametrize("name", ["llama-70b", "gpt-4o", "llama3:70b", "meta/llama"])
def test_a_name_goes_to_the_agents_own_server(name, kind, how):
    agent = kind("chat", Say("No."), GOOD, validators=CHECKS, escalate={2: {"model": name}})
    assert agent.run(how=how).output == "A refund."
    assert [body["model"] for body in agent.server.bodies] == ["m", name]


@pytest.mark.parametrize("kind", [LangChain, PydanticAI])
def test_a_prefix_may_name_only_the_agents_own_provider(kind):
    agent = kind("chat", Say("No."), GOOD, validators=CHECKS, escalate={2: {"model": "openai:big"}})
    assert agent.run().output == "A refund." and agent.server.bodies[1]["model"] == "big"
    agent.server.bodies.clear()
    with pytest.raises(ConfigurationError, match="Give the model itself"):
        agent.build({"escalate": {2: {"model": "anthropic:big"}}})
        agent.run()
    assert agent.server.bodies == []


def test_a_name_is_refused_where_the_provider_cannot_be_known():
    escalating = {"escalate": {2: {"model": "big"}}}
    with pytest.raises(ConfigurationError, match="Give the model itself"):
        OpenAIAgents("messages", **escalating)
    agent = PydanticAI("chat")
    from pydantic_ai.models.fallback import FallbackModel

    agent.model = FallbackModel(agent.model, PydanticAI("chat").model)
    with pytest.raises(ConfigurationError, match="Give the model itself"):
        agent.build(escalating)


@plain_and_streamed
def test_names_in_the_agents_sdk_go_to_the_provider_of_the_run(how):
    agent = OpenAIAgents("responses", Say("No."), GOOD)
    import agents

    agent.model, agent.settings = "small", agents.ModelSettings(timeout=60)
    agent.build({"validators": CHECKS, "escalate": {2: {"model": "big"}}})
    provider = agents.OpenAIProvider(openai_client=openai_client(agent.server, True))
    agent.run(how=how, run_config=agents.RunConfig(model_provider=provider))
    assert [body["model"] for body in agent.server.bodies] == ["small", "big"]
    with pytest.raises(ConfigurationError, match="Give the model itself"):
        agent.build({"escalate": {2: {"model": "litellm/big"}}})


# Conversations that the server holds


def hold(agent, key, value):
    """Put a field into each request, in the framework's own way."""
    if isinstance(agent, LangChain):
        agent.model.model_kwargs = {key: value}
    elif isinstance(agent, PydanticAI):
        agent.agent.model_settings = {"extra_body": {key: value}}
    else:
        agent.settings.extra_body = {key: value}


@every_framework
def test_a_conversation_is_refused(kind):
    agent = kind("responses", validators=CHECKS)
    hold(agent, "conversation", "conv_1")
    with pytest.raises(ConfigurationError, match="each rejected answer"):
        agent.run()
    assert agent.server.bodies == []


@every_framework
@pytest.mark.parametrize("policy", [MASKING, {"validators": [keywords(["x"])]}], ids=["in", "out"])
def test_a_chain_of_responses_is_refused_beside_a_policy(policy, kind):
    agent, settings = kind("responses", **policy), {}
    if kind is LangChain:
        agent.model.use_previous_response_id = True
    elif kind is PydanticAI:
        settings = {"model_settings": {"openai_previous_response_id": "auto"}}
    else:
        settings = {"session": None, "previous_response_id": "resp_0"}
    with pytest.raises(ConfigurationError, match="server holds"):
        agent.run(**settings)
    assert agent.server.bodies == []


@plain_and_streamed
@pytest.mark.parametrize("policy", [MASKING, {"validators": [keywords(["x"])]}], ids=["in", "out"])
def test_and_one_that_the_agents_sdk_would_start_by_itself(policy, how):
    agent = OpenAIAgents("responses", GOOD, **policy)
    with pytest.raises(ConfigurationError, match="Leave out auto_previous_response_id"):
        agent.run(how=how, session=None, auto_previous_response_id=True)
    assert agent.server.bodies == []
    agent.build({"validators": CHECKS})
    assert agent.run(how=how, session=None, auto_previous_response_id=True).output == "A refund."


@every_framework
def test_so_is_a_chain_that_is_written_into_the_request(kind):
    agent = kind("responses", **MASKING)
    hold(agent, "previous_response_id", "resp_0")
    with pytest.raises(ConfigurationError, match="server holds"):
        agent.run()
    assert agent.server.bodies == []


@pytest.mark.parametrize("held", [{"conversation": "conv_1"}, {"previous_response_id": "resp_0"}])
@pytest.mark.parametrize("through", ["the SDK", "bind", "partial", "model_kwargs"])
def test_the_decorator_refuses_either_beside_an_output_policy(through, held):
    agent, checked = LangChain("responses"), with_feedback(validators=[pii()])
    with pytest.raises(ConfigurationError, match="server holds"):
        if through == "the SDK":
            checked(openai_client(agent.server, False).responses.create)(
                model="m", input="a", **held
            )
        elif through == "bind":
            checked(agent.model.bind(**held).invoke)("task")
        elif through == "partial":
            checked(functools.partial(agent.model.invoke, **held))("task")
        else:
            checked(agent.model.model_copy(update={"model_kwargs": held}).invoke)("task")
    assert agent.server.bodies == []


# LangChain


@pytest.fixture
def langsmith(collector, monkeypatch):
    """Turns tracing on as a user does, by the environment, with the collector as the server."""
    pytest.importorskip("langchain.agents")
    import langsmith as package
    from langsmith import run_trees, utils

    class LangSmith:
        def set(self, **values):
            for name, value in values.items():
                monkeypatch.setenv(f"LANGSMITH_{name}", value)
            utils.get_env_var.cache_clear()

        def client(self, **settings):
            clients.append(package.Client(**settings))
            return clients[-1]

        def safe_client(self):
            """By the line that the refusal gives."""
            with package.tracing_context(enabled=True), pytest.raises(ConfigurationError) as error:
                LangChain("chat", **MASKING)
            [line] = re.findall(r"client = (langsmith.Client\(.*?\))\. ", str(error.value))
            clients.append(eval(line, {"langsmith": package}))
            return clients[-1]

        def hide(self):
            """By the lines that the manual gives."""
            [lines] = re.findall(r"(?ms)^client = langsmith.*?(?=^```)", PAGE)
            exec(lines, {"langsmith": package})

        def flush(self):
            for client in filter(None, [*clients, run_trees._CLIENT]):
                client.flush()
            return collector.received

    monkeypatch.setattr(run_trees, "_CLIENT", None)
    clients, tracing = [], LangSmith()
    tracing.set(TRACING="true", ENDPOINT=collector.url, API_KEY="x")
    yield tracing
    tracing.flush()
    for client in filter(None, {*clients, run_trees._CLIENT}):
        client.cleanup()
    package.configure(client=None)
    monkeypatch.undo()
    utils.get_env_var.cache_clear()


@pytest.mark.parametrize("how", ["sync", "stream"])
def test_langchain_with_all_its_companions(how, langsmith, collector):
    from langchain.agents import middleware

    langsmith.hide()
    agent = LangChain("chat", GOOD, *[Fault(500)] * 3)
    spare = LangChain("chat", *SCRIPT)
    selector = LangChain("chat", *[Say('{"tools": ["shell"]}')] * 4)
    writer = LangChain("chat", *[Say("<EMAIL_1> wrote.")] * 2)

    @with_feedback(**MASKING)
    def summarise(messages):
        return writer.model.invoke(f"Summarise: {[message.text for message in messages]}").text

    summaries = middleware.SummarizationMiddleware(
        writer.model, summarizer=summarise, trigger=("messages", 3), keep=("messages", 2)
    )
    agent.server.check = spare.server.check = lambda body: None  # a summary is a second user turn
    agent.build(
        CHECKED,
        before=[summaries],
        after=[
            middleware.LLMToolSelectorMiddleware(model=selector.model),
            middleware.ModelFallbackMiddleware(spare.model),
        ],
    )
    agent.run(PROMPT, how)
    run_with_values(agent, how)
    assert b"FeedbackMiddleware" in langsmith.flush()
    assert all("<EMAIL_1>" in each.sent for each in (agent, spare, selector, writer))
    assert_nothing_left(agent, spare, selector, writer, traces=collector.received)


@pytest.mark.parametrize("action", ["mask", "redact", "block"])
@pytest.mark.parametrize(
    "name, line",
    [
        ("SummarizationMiddleware", "summarizer=with_feedback"),
        ("LLMToolSelectorMiddleware", "List it after ours"),
        ("LLMToolEmulator", "Leave it out"),
        ("ContextEditingMiddleware", "List it after ours"),
    ],
)
def test_a_middleware_that_would_send_the_values_is_refused(name, line, action):
    agent = LangChain("chat")
    from langchain.agents import middleware

    given = {"token_count_method": "model"} if "Context" in name else {"model": agent.model}
    other = getattr(middleware, name)(**given)
    agent.build({"validators": [pii()]}, before=[other])
    with pytest.raises(ConfigurationError, match=f"{name}.*{line}"):
        agent.build({"input_validators": [pii(action=action)]}, before=[other])


def test_a_dynamic_prompt_has_to_stand_where_it_is_masked():
    agent = LangChain("chat", GOOD)
    from langchain.agents.middleware import dynamic_prompt

    @dynamic_prompt
    def personal(request):
        return f"The customer is {ADDRESS}."

    with pytest.raises(ConfigurationError, match=r"\[personal, FeedbackMiddleware"):
        agent.build(MASKING, after=[personal])
    agent.build(MASKING, before=[personal])
    agent.run(PROMPT)
    assert "The customer is <EMAIL_1>." in agent.sent and ADDRESS not in agent.sent


def test_a_summariser_needs_each_of_the_agents_policies():
    agent = LangChain("chat")
    from langchain.agents.middleware import SummarizationMiddleware

    def build(*policies):
        summarise = with_feedback(input_validators=policies)(lambda messages: "A summary.")
        other = SummarizationMiddleware(agent.model, summarizer=summarise)
        agent.build({"input_validators": [pii(action="mask"), ORDERS]}, before=[other])

    build(ORDERS, pii(action="redact"))
    with pytest.raises(ConfigurationError, match=r"summarizer=.*It lacks order\."):
        build(pii(action="mask"))
    others = pii(kinds=["phone", "card", "iban", "ssn", "ip"], action="mask")
    build(ORDERS, others, pii(kinds=["email"], action="redact"))
    with pytest.raises(ConfigurationError, match=r"It lacks pii for email\."):
        build(ORDERS, others)


def masks(make=pii, *given, **settings):
    return make(*given, action="mask", **settings)


def own_address(call):
    return ADDRESS


def summarised(ours, theirs):
    agent = LangChain("chat")
    from langchain.agents.middleware import SummarizationMiddleware

    summarise = with_feedback(input_validators=[theirs])(lambda messages: "A summary.")
    other = SummarizationMiddleware(agent.model, summarizer=summarise)
    agent.build({"input_validators": [ours]}, before=[other])


@pytest.mark.parametrize(
    "strict, lax, lack",
    [
        (masks(), masks(allow="@shop.example"), "pii with no more in allow="),
        (masks(allow=ADDRESS), masks(allow=[ADDRESS, own_address]), "pii with no more in"),
        (masks(regions=["US", "DE"]), masks(), 'pii with "DE" in regions='),
        (masks(secrets), masks(secrets, allow="hunter2"), "secrets with no more in allow="),
        (
            masks(keywords, ["Apollo", "Gemini"]),
            masks(keywords, ["apollo"]),
            "keywords with the same words",
        ),
        (
            masks(keywords, ["Apollo"]),
            masks(keywords, ["Apollo"], allow=["Apollo 11"]),
            "keywords with no more in allow=",
        ),
        # One that blocks does not read the model's earlier turns, which hold the real values.
        (masks(), pii(), 'pii with action="mask" or "redact"'),
    ],
)
def test_its_policy_has_to_be_at_least_as_strict(strict, lax, lack):
    summarised(lax, strict)
    with pytest.raises(ConfigurationError, match=f"It lacks {lack}"):
        summarised(strict, lax)


def test_a_policy_that_is_made_twice_is_the_same_if_its_parts_are():
    def analyzer():
        entities = {"get_supported_entities": lambda language: ["PERSON", "LOCATION"]}
        return Mock(supported_languages=["en"], **entities)

    for settings in ({"allow": [ADDRESS, own_address]}, {"analyzer": analyzer()}):
        summarised(masks(**settings), masks(**settings))
    summarised(masks(kinds=["email"], regions=["DE"]), masks())
    re.purge()
    summarised(ORDERS, masks(Policy, "order", re.compile(r"A-\d+").finditer))
    with pytest.raises(ConfigurationError, match="It lacks order with the same rule"):
        summarised(ORDERS, masks(Policy, "order", re.compile(r"B-\d+").finditer))
    with pytest.raises(ConfigurationError, match="pii for person with the same analyzer="):
        summarised(masks(analyzer=analyzer()), masks(analyzer=analyzer()))


@pytest.mark.parametrize(
    "make",
    [
        lambda text: masks(allow=lambda call: text),
        lambda text: masks(Policy, "order", lambda given: re.finditer(text, given)),
        lambda text: masks(Policy, "order", lambda given, sought=text: re.finditer(sought, given)),
        lambda text: masks(Policy, "order", functools.partial(re.finditer, text)),
    ],
)
def test_so_is_one_whose_function_is_made_twice_from_the_same_constants(make):
    summarised(make("A-1"), make("A-1"))
    for ours, theirs in [("A-1", "B-1"), ([], [])]:
        with pytest.raises(ConfigurationError, match="It lacks"):
            summarised(make(ours), make(theirs))


@pytest.mark.parametrize(
    "name, line", [("Summarization", "Leave out token_counter="), ("ContextEditing", "List it")]
)
def test_a_counter_that_asks_the_models_server_is_refused(name, line):
    def build(agent):
        from langchain.agents import middleware

        given = {"token_counter": agent.model.get_num_tokens_from_messages}
        if name == "Summarization":
            summarise = with_feedback(**MASKING)(lambda messages: "A summary.")
            given.update(model=agent.model, summarizer=summarise)
        agent.build(MASKING, before=[getattr(middleware, f"{name}Middleware")(**given)])

    build(LangChain("chat"))  # OpenAI's tokens are counted in this process
    with pytest.raises(ConfigurationError, match=line):
        build(LangChain("messages"))


@pytest.mark.filterwarnings("ignore:.*is in beta")
def test_a_search_for_tools_may_not_embed_its_query():
    agent = LangChain("chat", Say(calls=(("tool_search", {"query": "mail <EMAIL_1>"}),)), GOOD)
    from langchain.agents.middleware.tool_search import EmbeddingToolRetriever, ToolSearchMiddleware
    from langchain_core.embeddings import FakeEmbeddings
    from langchain_core.vectorstores import InMemoryVectorStore

    retriever = EmbeddingToolRetriever(vectorstore=InMemoryVectorStore(FakeEmbeddings(size=2)))
    search = ToolSearchMiddleware(retriever=retriever, searchable_tools=["shell"])
    agent.build({"input_validators": [pii(action="redact")]}, after=[search])
    with pytest.raises(ConfigurationError, match="Leave out retriever="):
        agent.build(MASKING, after=[search])
    agent.build(MASKING, after=[ToolSearchMiddleware(searchable_tools=["shell"])])
    assert agent.run(PROMPT).output == "A refund."
    assert_nothing_left(agent)


@pytest.mark.parametrize("name", ["Moderation", "AutoMode", "ModelRouter"])
def test_so_is_one_that_asks_openai(name):
    agent = LangChain("chat")
    from langchain_openai import middleware

    kind = getattr(middleware, f"OpenAI{name}Middleware")
    other = kind.__new__(kind)  # with no client, as it is never to run
    with pytest.raises(ConfigurationError, match=f"{name}.*Leave it out"):
        agent.build(MASKING, before=[other])


@plain_and_streamed
def test_a_middleware_that_never_saw_its_agent_is_refused(how):
    agent = LangChain("chat")
    from feedback_middleware.frameworks.langchain import FeedbackMiddleware

    class Renamed(FeedbackMiddleware):
        name = "renamed"

    agent.build(None, before=[Renamed(**MASKING)])
    with pytest.raises(ConfigurationError, match="cannot see how its agent is set up"):
        agent.run(PROMPT, how)
    assert agent.server.bodies == []


@pytest.mark.parametrize("hidden", ["false", "true"])
def test_langsmith_is_refused_while_it_records_content_or_errors(hidden, langsmith):
    langsmith.set(HIDE_INPUTS=hidden, HIDE_OUTPUTS=hidden)
    with pytest.raises(ConfigurationError, match="hides errors and interrupts"):
        LangChain("chat", **MASKING)
    assert langsmith.flush() == b""


@pytest.mark.parametrize("shown", ["inputs", "outputs", "errors", "all but secrets"])
def test_a_client_has_to_hide_all_three(shown, langsmith):
    from langsmith import anonymizer, configure

    anonymizers = {"errors": None, "all but secrets": anonymizer.create_secret_anonymizer()}
    client = langsmith.client(
        hide_inputs=shown != "inputs",
        hide_outputs=shown != "outputs",
        anonymizer=anonymizers.get(shown, lambda data: {**data, "error": "hidden"}),
    )
    configure(client=client)
    with pytest.raises(ConfigurationError, match="LangSmith would get them"):
        LangChain("chat", **MASKING)


@contextlib.contextmanager
def traced_for_one_run(agent, way, client, langsmith):
    from langchain_core.callbacks import CallbackManager
    from langchain_core.tracers import LangChainTracer
    from langchain_core.tracers.context import tracing_v2_enabled
    from langsmith import trace, tracing_context

    tracers = [LangChainTracer(client=client)]
    with contextlib.ExitStack() as stack:
        if way == "callbacks":
            agent.config["callbacks"] = tracers
        elif way == "a manager":
            agent.config["callbacks"] = CallbackManager(tracers, tracers)
        elif way == "only for children":
            agent.config["callbacks"] = CallbackManager([], tracers)
        elif way == "with_config":
            agent.agent = agent.agent.with_config(callbacks=tracers)
        elif way == "tracing_v2_enabled":
            stack.enter_context(tracing_v2_enabled(client=client))
        elif way == "tracing_context":
            stack.enter_context(tracing_context(enabled=True, client=client))
        elif way == "a parent":
            stack.enter_context(tracing_context(enabled=True))
            stack.enter_context(trace("request", client=client))
        else:
            replicas = [{"project_name": "copy", "client": client}]
            safe = langsmith.safe_client()
            stack.enter_context(tracing_context(enabled=True, client=safe, replicas=replicas))
        yield


every_way_to_trace = pytest.mark.parametrize(
    "way",
    [
        "callbacks",
        "a manager",
        "only for children",
        "with_config",
        "tracing_v2_enabled",
        "tracing_context",
        "a parent",
        "a replica",
    ],
)


@pytest.mark.parametrize("how", LangChain.ways)
@every_way_to_trace
def test_tracing_for_one_run_is_refused_before_its_input_leaves(way, how, langsmith):
    langsmith.set(TRACING="false")
    agent = LangChain("chat", **MASKING)
    traced = traced_for_one_run(agent, way, langsmith.client(), langsmith)
    with traced, pytest.raises(ConfigurationError, match="LangSmith would get them"):
        agent.run(PROMPT, how)
    assert agent.server.bodies == []
    assert_nothing_left(traces=langsmith.flush())


@pytest.mark.parametrize("how", ["sync", "stream"])
@every_way_to_trace
def test_and_works_with_the_client_that_the_refusal_gives(way, how, langsmith):
    langsmith.set(TRACING="false")
    agent = LangChain("chat", *SCRIPT, **CHECKED)
    with traced_for_one_run(agent, way, langsmith.safe_client(), langsmith):
        run_with_values(agent, how)
    assert b"ChatOpenAI" in langsmith.flush()
    assert_nothing_left(agent, traces=langsmith.flush())


@pytest.mark.parametrize("is_async", [False, True])
@every_way_to_trace
def test_an_edit_of_the_state_is_traced_only_by_that_client(way, is_async, langsmith):
    def edit(client):
        agent = LangChain("chat", **MASKING)
        with traced_for_one_run(agent, way, client, langsmith):
            given = agent.config, agent.given(PROMPT), "tools"
            if is_async:
                asyncio.run(agent.agent.aupdate_state(*given))
            else:
                agent.agent.update_state(*given)
        return agent.saved

    langsmith.set(TRACING="false")
    with pytest.raises(ConfigurationError, match="LangSmith would get them"):
        edit(langsmith.client())
    assert ADDRESS in edit(langsmith.safe_client())
    assert_nothing_left(traces=langsmith.flush())


@pytest.mark.parametrize("how", ["sync", "stream"])
@pytest.mark.parametrize("place", ["configurable", "metadata", "tracing_context"])
def test_a_value_in_the_metadata_is_refused_until_the_client_hides_it(place, how, langsmith):
    from langsmith import configure, tracing_context

    langsmith.hide()
    agent, user = LangChain("chat", *SCRIPT, **CHECKED), {"user": ADDRESS}
    if place != "tracing_context":
        agent.config.setdefault(place, {}).update(user)
    with tracing_context(metadata=user if place == "tracing_context" else None):
        with pytest.raises(ConfigurationError, match=r"'user'.*hide_metadata=True"):
            agent.run(PROMPT, how)
        assert_nothing_left(traces=langsmith.flush())
        configure(client=hiding_all(langsmith))
        run_with_values(agent, how)
    assert b"ChatOpenAI" in langsmith.flush()
    assert_nothing_left(agent, traces=langsmith.flush())


def test_of_what_langgraphs_server_adds_only_the_users_identity_is_read(langsmith):
    langsmith.hide()
    agent = LangChain("chat", *SCRIPT, **CHECKED)
    configurable = agent.config["configurable"]
    configurable.update(langgraph_api_url="http://10.1.2.3", langgraph_auth_user_id=ADDRESS)
    with pytest.raises(ConfigurationError, match=r"'langgraph_auth_user_id'.*hide_metadata=True"):
        agent.run(PROMPT)
    configurable["langgraph_auth_user_id"] = "user-7"
    run_with_values(agent, "sync")
    assert b"user-7" in langsmith.flush()
    assert_nothing_left(agent, traces=langsmith.flush())


@pytest.mark.parametrize("place", ["configurable", "metadata"])
@pytest.mark.parametrize("key", ["ls_user", "lc_user", "checkpoint_owner", "langgraph_customer"])
def test_a_key_that_only_looks_like_the_frameworks_is_read(key, place, langsmith):
    langsmith.hide()
    agent = LangChain("chat", GOOD, **MASKING)
    agent.config.setdefault(place, {})[key] = ADDRESS
    with pytest.raises(ConfigurationError, match=f"'{key}'.*hide_metadata=True"):
        agent.run(PROMPT)
    assert_nothing_left(traces=langsmith.flush())


@pytest.mark.parametrize("place", ["a key", "a replica", "the model", "a tool"])
def test_so_is_metadata_in_other_places(place, langsmith):
    from langchain_core.tools import StructuredTool
    from langsmith import run_trees, tracing_context

    langsmith.hide()
    agent, user, context = LangChain("chat", *SCRIPT), {"user": ADDRESS}, {}
    if place == "the model":
        agent.model.metadata = user
    elif place == "a tool":
        agent.shell = StructuredTool.from_function(agent.shell, metadata=user)
    agent.build(CHECKED)
    if place == "a key":
        agent.config["metadata"] = {ADDRESS: "admin"}
    elif place == "a replica":
        replicas = [{"project_name": "copy", "client": run_trees.get_cached_client()}]
        context = {"client": hiding_all(langsmith), "replicas": replicas, "metadata": user}
    refused = pytest.raises(ConfigurationError, match="hide_metadata=True")
    with tracing_context(**context), refused as error:
        agent.run(PROMPT)
    assert_nothing_left(traces=[langsmith.flush(), error.value])


@pytest.mark.parametrize("place", ["escalate", "with_fallbacks", "a fallback"])
def test_and_that_of_each_other_model_that_a_step_may_ask(place, langsmith):
    langsmith.hide()
    agent, options = LangChain("chat", *SCRIPT), dict(CHECKED)
    other = agent.model.model_copy(update={"metadata": {"user": ADDRESS}})
    if place == "escalate":
        options["escalate"] = {2: {"model": other}}
    else:
        first, second = (agent.model, other) if place == "a fallback" else (other, agent.model)
        agent.model = first.with_fallbacks([second])
    agent.build(options)
    with pytest.raises(ConfigurationError, match=r"'user'.*hide_metadata=True"):
        agent.run(PROMPT)
    assert_nothing_left(traces=langsmith.flush())


def hiding_all(langsmith):
    hidden = dict.fromkeys(["hide_inputs", "hide_outputs", "hide_metadata"], True)
    return langsmith.client(**hidden, anonymizer=lambda data: {"error": "hidden"})


@pytest.mark.parametrize("how", ["sync", "stream"])
@pytest.mark.parametrize(
    "place",
    [
        "tags",
        "run_name",
        "with_config",
        "a manager",
        "a tracer",
        "a context",
        "a model",
        "a binding",
        "a tool",
    ],
)
def test_a_value_in_a_tag_or_the_runs_name_is_refused(place, how, langsmith):
    from langchain_core.callbacks import CallbackManager
    from langchain_core.tools import StructuredTool
    from langchain_core.tracers import LangChainTracer
    from langsmith import configure, tracing_context

    def run(label):
        agent = LangChain("chat", *SCRIPT)
        if place == "a model":
            agent.model.tags = [label]
        elif place == "a binding":
            agent.model = agent.model.with_config(tags=[label])
        elif place == "a tool":
            agent.shell = StructuredTool.from_function(agent.shell, tags=[label])
        agent.build(CHECKED)
        if place == "with_config":
            agent.agent = agent.agent.with_config(run_name=label)
        configs = {
            "tags": {"tags": [label]},
            "run_name": {"run_name": label},
            "a manager": {"callbacks": CallbackManager([tracer], [tracer], tags=[label])},
            "a tracer": {"callbacks": [LangChainTracer(tags=[label])]},
        }
        agent.config.update(configs.get(place, {}))
        with tracing_context(tags=[label] if place == "a context" else None):
            run_with_values(agent, how)

    configure(client=hiding_all(langsmith))
    tracer = LangChainTracer()
    with pytest.raises(ConfigurationError, match=r"through (a tag|run_name),.*metadata") as error:
        run(f"for {ADDRESS}")
    run("for user-7")
    if place != "a binding":  # LangChain keeps its config only in an agent with no tools
        assert b"for user-7" in langsmith.flush()
    assert_nothing_left(traces=[langsmith.flush(), error.value])


def test_an_untraced_run_may_have_any_tags():
    agent = LangChain("chat", *SCRIPT, **CHECKED)
    agent.config.update(tags=[ADDRESS], run_name=ADDRESS)
    run_with_values(agent, "sync")


@pytest.mark.parametrize("caller", ["a tool", "a node", "a chain"])
def test_the_frameworks_own_tags_and_ids_are_never_taken_for_values(caller, langsmith):
    """An async policy cannot be asked, so any text that is read refuses the run."""
    from langchain.agents import create_agent
    from langchain_core.runnables import RunnableBranch, RunnableLambda, RunnableParallel
    from langgraph.graph import MessagesState, StateGraph
    from langsmith import traceable

    async def find(text):
        return []

    async def shell(command: str) -> str:
        """Run a command."""
        return str(await traceable(agent.ainvoke)(inner.given(command)))

    langsmith.hide()
    inner = LangChain("chat", *[GOOD] * 4, input_validators=[Policy("names", find, action="mask")])
    agent = inner.agent
    agent.checkpointer = None
    if caller == "a tool":
        outer = create_agent(LangChain("chat", calling("ls"), GOOD).model, [shell], name="desk")
    elif caller == "a node":
        outer = StateGraph(MessagesState).add_node("desk", agent).set_entry_point("desk").compile()
    else:
        branches = [RunnableBranch((lambda _, n=n: n, agent), agent) for n in (True, False)]
        steps = RunnableParallel(answer=agent), RunnableLambda(lambda _: inner.given("task"))
        outer = branches[0] | steps[1] | branches[1] | steps[1] | steps[0]
    asyncio.run(outer.ainvoke(inner.given("task"), {"tags": ["nostream"]}))
    assert inner.server.bodies


def test_an_async_policy_needs_all_metadata_hidden(langsmith):
    async def find(text):
        return []

    langsmith.hide()
    agent = LangChain("chat", input_validators=[Policy("names", find, action="mask")])
    with pytest.raises(ConfigurationError, match="hide_metadata=True"):
        agent.run(PROMPT)


def test_but_not_one_that_is_async_only_in_explaining(langsmith):
    async def explain(prompt):
        return "Leave it out."

    langsmith.hide()
    agent = LangChain("chat", *SCRIPT, input_validators=[masks(explain=explain)], validators=CHECKS)
    agent.config["tags"] = ["production"]
    run_with_values(agent, "async")
    assert_nothing_left(agent, traces=langsmith.flush())


def test_a_tracer_on_a_tool_is_refused(langsmith):
    from langchain_core.tools import StructuredTool
    from langchain_core.tracers import LangChainTracer

    langsmith.set(TRACING="false")
    agent, tracers = LangChain("chat", *SCRIPT), [LangChainTracer(client=langsmith.client())]
    agent.shell = StructuredTool.from_function(agent.shell, callbacks=tracers)
    agent.build(CHECKED)
    with pytest.raises(ConfigurationError, match="LangSmith would get them"):
        agent.run(PROMPT)
    assert agent.server.bodies == []
    assert_nothing_left(traces=langsmith.flush())


@pytest.mark.parametrize("how", ["sync", "stream"])
def test_traceable_functions_around_the_agent_and_in_a_tool_that_asks_another(how, langsmith):
    from langsmith import traceable

    langsmith.hide()
    agent, inner = LangChain("chat", *SCRIPT), LangChain("chat", *SCRIPT, **CHECKED)

    @traceable
    def delegate(command):
        return inner.agent.invoke(inner.given(command))["messages"][-1].text

    def shell(command: str) -> str:
        """Run a command."""
        return delegate(command)

    agent.shell = shell
    agent.build(CHECKED)
    assert traceable(agent.run)(PROMPT, how).output == f"A refund for {ADDRESS}."
    assert inner.ran == [f"mail {ADDRESS}"] and b"delegate" in langsmith.flush()
    assert_nothing_left(agent, inner, traces=langsmith.flush())


@pytest.mark.parametrize("how", ["sync", "async", "stream", "an async tool"])
@every_way_to_trace
def test_a_traceable_function_in_a_tool_gets_the_runs_client(way, how, langsmith):
    """The default client would hide nothing."""
    from langsmith import trace, traceable

    @traceable(run_type="llm")
    def words_of(command):
        yield from command.split()[::-1]

    @traceable
    def look_up(command):
        with contextlib.suppress(LookupError), trace("block", inputs={"command": command}):
            raise LookupError(command)
        return list(words_of(command))

    def shell(command: str) -> str:
        """Run a command."""
        return str(look_up(command))

    async def async_shell(command: str) -> str:
        """Run a command."""
        return await traceable(asyncio.to_thread)(shell, command)

    async_shell.__name__ = "shell"
    langsmith.set(TRACING="false")
    agent = LangChain("chat", *SCRIPT)
    agent.shell = async_shell if how == "an async tool" else shell
    agent.build(CHECKED)
    with traced_for_one_run(agent, way, langsmith.safe_client(), langsmith):
        agent.run(PROMPT, "async" if how == "an async tool" else how)
    assert all(name in langsmith.flush() for name in (b"look_up", b"block", b"words_of"))
    assert_nothing_left(agent, traces=langsmith.flush())


@pytest.mark.parametrize("way", ["tracing_v2_enabled", "tracing_context", "a parent"])
def test_on_a_thread_of_the_tools_own_it_gets_the_default_client(way, langsmith):
    from langsmith import traceable

    @traceable
    def look_up(command):
        return "done"

    def shell(command: str) -> str:
        """Run a command."""
        with ThreadPoolExecutor() as pool:
            return pool.submit(look_up, command).result()

    agent = LangChain("chat", *SCRIPT)
    agent.shell = shell
    with traced_for_one_run(agent, way, langsmith.safe_client(), langsmith):
        agent.build(CHECKED)
        with pytest.raises(ConfigurationError, match=r"langsmith.configure\(client=client\)"):
            agent.run(PROMPT)
        langsmith.hide()
        agent.run(PROMPT)
    assert b"look_up" in langsmith.flush()
    assert_nothing_left(agent, traces=langsmith.flush())


def test_only_an_agent_that_masks_is_refused_a_tracer(langsmith):
    langsmith.set(TRACING="false")
    masking, plain = LangChain("chat", **MASKING), LangChain("chat", GOOD, validators=CHECKS)
    with traced_for_one_run(plain, "tracing_context", langsmith.client(), langsmith):
        assert plain.run("In the open.").output == "A refund."
        with pytest.raises(ConfigurationError, match="LangSmith would get them"):
            masking.agent.batch([masking.given(PROMPT)], masking.config)
    assert b"In the open." in langsmith.flush()
    assert_nothing_left(traces=langsmith.flush())


# Pydantic AI


def instrumented(trace, **settings):
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings

    return Instrumentation(InstrumentationSettings(tracer_provider=trace.provider, **settings))


@pytest.mark.parametrize("how", PydanticAI.ways)
def test_pydantic_ai_with_all_its_companions(how):
    agent, trace = PydanticAI("chat", *[Fault(500)] * 3), Trace()
    spare, writer = PydanticAI("chat", *SCRIPT), PydanticAI("chat", *[GOOD] * 2, **MASKING)
    from pydantic_ai.capabilities import ProcessHistory, ToolSearch
    from pydantic_ai.models.fallback import FallbackModel

    async def summarise(messages):
        await writer.agent.run(f"Summarise: {[part.content for part in messages[-1].parts]}")
        return messages

    agent.model = FallbackModel(agent.model, spare.model)
    listed = [instrumented(trace, include_content=False), ProcessHistory(summarise), ToolSearch()]
    agent.build({**CHECKED, "tracer_provider": trace.provider}, capabilities=listed)
    run_with_values(agent, how)
    spans = [span.to_json() for span in trace.spans]
    assert "execute_tool" in str(spans)
    assert all("<EMAIL_1>" in each.sent for each in (agent, spare, writer))
    assert_nothing_left(agent, spare, writer, traces=spans)


@pytest.mark.parametrize("how", PydanticAI.ways)
def test_its_spans_are_refused_while_they_record_content(how):
    agent, trace = PydanticAI("chat"), Trace()
    agent.build(MASKING, capabilities=[instrumented(trace)])
    with pytest.raises(ConfigurationError, match="include_content=False"):
        agent.run(PROMPT, how)
    assert (agent.server.bodies, trace.spans) == ([], ())


@plain_and_streamed
def test_so_is_an_instrumented_model_around_the_wrapper(how):
    agent, trace = PydanticAI("chat", **MASKING), Trace()
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.instrumented import InstrumentationSettings, InstrumentedModel

    ours, settings = agent.agent.model, InstrumentationSettings(tracer_provider=trace.provider)
    agent.agent.model = FallbackModel(InstrumentedModel(ours, settings), ours)
    with pytest.raises(ConfigurationError, match="include_content=False"):
        agent.run(PROMPT, how)
    assert (agent.server.bodies, trace.spans) == ([], ())


@pytest.mark.parametrize("place", ["first", "second", "capability"])
def test_a_fallback_outside_the_wrapper_is_refused(place):
    agent, spare = PydanticAI("chat", **MASKING), PydanticAI("chat")
    from pydantic_ai.capabilities import ModelFallback
    from pydantic_ai.models.fallback import FallbackModel

    if place == "capability":
        agent.build(MASKING, capabilities=[ModelFallback(spare.model)])
    else:
        models = [spare.model, agent.agent.model]
        agent.agent.model = FallbackModel(*(models if place == "first" else models[::-1]))
    with pytest.raises(ConfigurationError, match=r"FeedbackModel\(FallbackModel"):
        agent.run(PROMPT)
    assert agent.server.bodies == spare.server.bodies == []


# The OpenAI Agents SDK


@contextlib.contextmanager
def default_traces(collector):
    """The SDK's own processor and exporter, with the collector in OpenAI's place."""
    import agents
    from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor

    processor = BatchTraceProcessor(BackendSpanExporter(api_key="x", endpoint=collector.url))
    agents.set_trace_processors([processor])
    try:
        yield
    finally:
        agents.set_trace_processors([])
        processor.shutdown()


@plain_and_streamed
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_agents_sdk_with_all_its_companions(api, how, collector):
    billing = OpenAIAgents(api, *SCRIPT[1:], **CHECKED)
    import agents

    billing.agent.name = "billing"
    agent = OpenAIAgents(api, Fault(503), SCRIPT[0], Say(calls=(("transfer_to_billing", {}),)))
    agent.settings.retry = agents.ModelRetrySettings(
        max_retries=1, backoff={"initial_delay": 0}, policy=agents.retry_policies.http_status([503])
    )
    agent.build(CHECKED, handoffs=[billing.agent])
    with default_traces(collector):
        run_with_values(agent, how, run_config=agents.RunConfig(trace_include_sensitive_data=False))
    assert b'"function"' in collector.received and "<EMAIL_2>" in billing.sent
    assert_nothing_left(agent, billing, traces=collector.received)


@plain_and_streamed
def test_its_default_traces_are_refused(how, collector):
    agent = OpenAIAgents("chat", *SCRIPT, **CHECKED)
    import agents

    with default_traces(collector):
        with pytest.raises(ConfigurationError, match="trace_include_sensitive_data=False"):
            agent.run(PROMPT, how, session=None)
        assert agent.server.bodies == []
        run_with_values(agent, how, run_config=agents.RunConfig(tracing_disabled=True))
    assert collector.received
    assert_nothing_left(agent, traces=collector.received)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "config", [{"trace_include_sensitive_data": False}, {"tracing_disabled": True}]
)
def test_an_agent_that_can_pause_needs_safe_traces_by_default(config, is_nested, collector):
    agent = OpenAIAgents("chat", SCRIPT[0])
    import agents

    tool = agents.function_tool(agent.shell, needs_approval=True)
    if is_nested:
        tool = agents.Agent("inner", tools=[tool]).as_tool("shell", "Run a command.")
    agent.build(MASKING, [tool])
    with default_traces(collector), pytest.raises(ConfigurationError, match=SENSITIVE_DATA):
        agent.run(PROMPT, session=None, run_config=agents.RunConfig(**config))
    assert agent.server.bodies == []
    assert_nothing_left(agent, traces=collector.received)


@pytest.mark.parametrize("is_tracing_off", [False, True])
async def test_a_run_resumed_with_no_config(is_tracing_off, collector, monkeypatch, request):
    agent = OpenAIAgents("chat", SCRIPT[0], GOOD)
    import agents

    agent.build(MASKING, [agents.function_tool(agent.shell, needs_approval=True)])
    if is_tracing_off:
        agents.set_tracing_disabled(True)
        request.addfinalizer(lambda: agents.set_tracing_disabled(False))
    else:
        monkeypatch.setenv(SENSITIVE_DATA, "false")
    with default_traces(collector):
        paused = await agents.Runner.run(agent.agent, PROMPT)
        state = paused.to_state()
        state.approve(*paused.interruptions)
        await agents.Runner.run(agent.agent, state)
    assert agent.ran == [f"mail {ADDRESS}"]
    assert (b"shell" in collector.received) != is_tracing_off
    assert_nothing_left(agent, traces=collector.received)


@contextlib.contextmanager
def traced_safely(agent, options, collector, request, *, pauses=False):
    """Build the agent with its framework's own tracing. It gives the settings for the run."""
    trace = Trace()
    if isinstance(agent, LangChain):
        from langchain.agents.middleware import HumanInTheLoopMiddleware

        langsmith = request.getfixturevalue("langsmith")
        langsmith.hide()
        agent.build(options, before=[HumanInTheLoopMiddleware({"shell": pauses})])
        yield {}
        langsmith.flush()
    elif isinstance(agent, PydanticAI):
        from pydantic_ai import DeferredToolRequests, Tool

        agent.output = [str, DeferredToolRequests]
        tools = [Tool(agent.shell, requires_approval=pauses)]
        agent.build(options, tools, capabilities=[instrumented(trace, include_content=False)])
        yield {}
    else:
        import agents

        agent.build(options, [agents.function_tool(agent.shell, needs_approval=pauses)])
        if pauses:
            request.getfixturevalue("monkeypatch").setenv(SENSITIVE_DATA, "false")
        with default_traces(collector):
            yield {"run_config": agents.RunConfig(trace_include_sensitive_data=False)}
    spans = [span.to_json() for span in trace.spans]
    assert "shell" in str([spans, collector.received])
    assert_nothing_left(agent, traces=[spans, collector.received])


@every_framework
def test_traces_of_a_failed_run_hold_no_value_either(kind, collector, request):
    """The checks read the real values, and their messages quote them."""
    agent = kind("chat", *[calling("<EMAIL_1> now")] * 3)
    traced = traced_safely(agent, CHECKED, collector, request)
    with traced as settings, pytest.raises(ExhaustedRetriesError):
        agent.run(PROMPT, **settings)


@every_framework
def test_nor_does_the_error_of_a_tool(kind, collector, request):
    def shell(command: str) -> str:
        """Run a command."""
        agent.ran.append(command)
        raise LookupError(f"Cannot {command}.")

    agent = kind("chat", SCRIPT[0], GOOD)
    agent.shell = shell
    traced = traced_safely(agent, MASKING, collector, request)
    with traced as settings, contextlib.suppress(LookupError):  # the Agents SDK tells the model
        agent.run(PROMPT, **settings)
    assert agent.ran == [f"mail {ADDRESS}"]


@every_framework
def test_nor_does_the_error_over_a_tools_arguments(kind, collector, request):
    agent = kind("chat", Say(calls=(("shell", {"command": ["<EMAIL_1>"]}),)), GOOD)
    with traced_safely(agent, MASKING, collector, request) as settings:
        assert agent.run(PROMPT, **settings).output == "A refund."
    assert agent.ran == []


@every_framework
def test_nor_does_a_pause_for_approval(kind, collector, request):
    agent = kind("chat", SCRIPT[0])
    with traced_safely(agent, MASKING, collector, request, pauses=True) as settings:
        agent.run(PROMPT, **settings)
    assert agent.ran == [] and len(agent.server.bodies) == 1


@every_framework
def test_a_stronger_model_gets_the_placeholders(kind, collector, request):
    agent, stronger = kind("chat", *SCRIPT[:2]), kind("chat", SCRIPT[2])
    options = {**CHECKED, "escalate": {2: {"model": stronger.model}}}
    with traced_safely(agent, options, collector, request) as settings:
        run_with_values(agent, "async", **settings)
    assert "<EMAIL_2>" in stronger.sent
    assert_nothing_left(stronger)


@plain_and_streamed
@pytest.mark.parametrize("target", ["bare", "only checked", "another policy", "a laxer one"])
def test_a_handoff_to_a_model_with_no_policy_is_refused(target, how):
    billing = OpenAIAgents("chat", validators=CHECKS)
    agent = OpenAIAgents("chat", Say(calls=(("transfer_to_billing", {}),)), SCRIPT[2])
    import agents

    if target == "bare":
        billing.bare()
    elif target == "another policy":
        billing.build({"input_validators": [ORDERS]})
    elif target == "a laxer one":
        billing.build({"input_validators": [masks(allow=ADDRESS)]})
    billing.agent.name = "billing"
    agent.build(MASKING, handoffs=[billing.agent])
    with pytest.raises(ConfigurationError, match=r"'billing'.*model=FeedbackModel"):
        agent.run(PROMPT, how, session=None)
    assert agent.server.bodies == []
    done = agent.run(PROMPT, how, run_config=agents.RunConfig(model=agent.agent.model))
    assert done.output == f"A refund for {ADDRESS}." and billing.server.bodies == []
    assert_nothing_left(agent)


@plain_and_streamed
@pytest.mark.parametrize("place", ["its own model", "its own run's model"])
def test_so_is_such_an_agent_as_a_tool(place, how):
    asking = Say(calls=(("billing", {"input": "Pay <EMAIL_1>."}),))
    billing, agent = OpenAIAgents("chat", Say("Paid.")), OpenAIAgents("chat", asking, SCRIPT[2])
    import agents

    def build(options):
        billing.build(options)
        config = agents.RunConfig(model=billing.agent.model) if "run" in place else None
        asked = billing.agent.clone(model=agent.model) if config else billing.agent
        agent.build(MASKING, tools=[asked.as_tool("billing", "Pays.", run_config=config)])

    build(None)
    with pytest.raises(ConfigurationError, match=r"which is a tool.*model=FeedbackModel"):
        agent.run(PROMPT, how, session=None)
    assert agent.server.bodies == []
    build(MASKING)
    assert agent.run(PROMPT, how).output == f"A refund for {ADDRESS}."
    assert "Pay <EMAIL_1>." in billing.sent
    assert_nothing_left(agent, billing)


def test_and_a_value_among_the_variables_of_a_stored_prompt():
    agent = OpenAIAgents("responses", GOOD)
    agent.build(MASKING, prompt={"id": "pmpt_1", "variables": {"who": ADDRESS}})
    with pytest.raises(ConfigurationError, match=r"variable 'who'.*instructions="):
        agent.run(PROMPT)
    assert agent.server.bodies == []
    agent.build(MASKING, prompt={"id": "pmpt_1", "variables": {"who": "a customer"}})
    assert agent.run(PROMPT).output == "A refund."


class Conversations:
    """A real client on a mock transport, and every request that it makes."""

    def __init__(self):
        openai = pytest.importorskip("openai")
        self.requests = []
        http = httpx.AsyncClient(transport=httpx.MockTransport(self.answer))
        self.client = openai.AsyncOpenAI(api_key="x", base_url=LOCAL, http_client=http)

    def answer(self, request):
        self.requests.append(f"{request.method} {request.url} {request.content.decode()}")
        return httpx.Response(200, json={"id": "conv_1", "data": [], "has_more": False})

    def session(self, kind="stored", **settings):
        import agents

        if kind == "compacted":
            return agents.OpenAIResponsesCompactionSession(
                "1",
                agents.SQLiteSession("1"),
                client=self.client,
                should_trigger_compaction=lambda context: True,
            )
        stored = agents.OpenAIConversationsSession(openai_client=self.client, **settings)
        return stored if kind == "stored" else Delegating(stored)


class Delegating:
    """A session of the user's own, which writes through to another."""

    session_id, session_settings = "1", None

    def __init__(self, inner):
        self.inner = inner

    async def get_items(self, limit=None):
        return []

    async def add_items(self, items):
        await self.inner.add_items(items)


every_remote_session = pytest.mark.parametrize("kind", ["stored", "compacted", "delegating"])


@every_remote_session
@pytest.mark.parametrize("how", OpenAIAgents.ways)
@pytest.mark.parametrize("action", ["mask", "redact", "block"])
def test_a_session_at_openai_is_refused_before_any_request(action, how, kind):
    agent, remote = OpenAIAgents("chat", input_validators=[pii(action=action)]), Conversations()
    agent.session = remote.session(kind)
    with pytest.raises(ConfigurationError, match=r"OpenAI, through .*SQLiteSession"):
        agent.run(PROMPT, how)
    assert remote.requests == agent.server.bodies == []


@plain_and_streamed
@pytest.mark.parametrize("place", ["the config", "a dict", "a target", "a handoff"])
def test_wherever_the_run_has_its_masking_model(place, how):
    masking, first = OpenAIAgents("chat", **MASKING), OpenAIAgents("chat").bare()
    import agents

    remote, model = Conversations(), masking.agent.model
    config = {"the config": agents.RunConfig(model=model), "a dict": {"model": model}}.get(place)
    if config is None:
        target = masking.agent if place == "a target" else agents.handoff(masking.agent)
        first.agent.handoffs = [agents.Agent("between", handoffs=[target, first.agent])]
    with pytest.raises(ConfigurationError, match="SQLiteSession"):
        first.run(PROMPT, how, session=remote.session(), run_config=config)
    assert remote.requests == first.server.bodies == masking.server.bodies == []


def hidden_in(place, inner, first):
    """Put the inner agent's model into the first one's run, and give that run's config."""
    import agents

    from feedback_middleware.frameworks.openai_agents import FeedbackModel

    model = inner.agent.model

    class Fallback(agents.Model):
        def get_response(self, *args, **kwargs):
            return model.get_response(*args, **kwargs)

        def stream_response(self, *args, **kwargs):
            return model.stream_response(*args, **kwargs)

    class Provider(agents.ModelProvider):
        def get_model(self, name):
            return model

    async def choose(context, arguments):
        return inner.agent

    config = agents.RunConfig(model_provider=Provider())
    if place == "a provider's map":
        providers = agents.models.multi_provider.MultiProviderMap()
        providers.add_provider("own", Provider())
        config = agents.RunConfig(model_provider=agents.MultiProvider(provider_map=providers))
    elif place == "a handoff's function":
        first.agent.handoffs = [agents.Handoff("transfer", "Transfer.", {}, choose, "shop")]
    elif place == "a changed handoff":
        first.agent.handoffs = [agents.handoff(first.agent, tool_name_override="transfer")]
        first.agent.handoffs[0].on_invoke_handoff = choose
    models = {
        "a model": Fallback(),
        "a provider": None,
        "a provider's map": "own/m",
        "a name in ours": FeedbackModel("m"),
        "another of ours": FeedbackModel(model),
        "an escalation": FeedbackModel(first.model, escalate={2: {"model": Fallback()}}),
    }
    first.agent.model = models.get(place, first.model)
    return config


every_hiding_place = [
    "a model",
    "a provider",
    "a provider's map",
    "a name in ours",
    "another of ours",
    "an escalation",
    "a handoff's function",
    "a changed handoff",
]


@every_remote_session
@plain_and_streamed
@pytest.mark.parametrize("place", every_hiding_place)
def test_and_wherever_it_may_be_hidden(place, how, kind):
    inner, remote = OpenAIAgents("chat", GOOD, **MASKING), Conversations()
    first = OpenAIAgents("chat", Say(calls=(("transfer", {}),)))
    config = hidden_in(place, inner, first)
    with pytest.raises(ConfigurationError, match=r"OpenAI, through .*SQLiteSession"):
        first.run(PROMPT, how, session=remote.session(kind), run_config=config)
    assert remote.requests == first.server.bodies == inner.server.bodies == []
    if place != "an escalation":
        assert first.run(PROMPT, how, run_config=config).output == "A refund."
        assert_nothing_left(inner)


def run_each_with_no_policy():
    for place in every_hiding_place:
        inner, remote = OpenAIAgents("chat", GOOD, validators=CHECKS), Conversations()
        first = OpenAIAgents("chat", GOOD)
        first.run(session=remote.session(), run_config=hidden_in(place, inner, first))
        assert "A refund." in str(remote.requests)


def test_but_not_in_a_process_with_no_private_policy():
    pytest.importorskip("agents")
    code = f"import {__name__} as tests; tests.run_each_with_no_policy()"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("model", ["a name", "a name in ours", "an object"])
def test_nor_in_a_run_that_asks_only_the_sdks_own_models(model):
    OpenAIAgents("responses", **MASKING)
    agent, remote = OpenAIAgents("responses", GOOD).bare(), Conversations()
    import agents

    class Unasked(agents.ModelProvider):
        get_model = None

    providers = agents.models.multi_provider.MultiProviderMap()
    providers.add_provider("own", Unasked())
    client = openai_client(agent.server, True)
    provider = agents.MultiProvider(provider_map=providers, openai_client=client)
    if model == "an object":
        provider = Unasked()
    else:
        agent.model = "openai/m"
        agent.build(None if model == "a name" else {})
    agent.agent.handoffs = [agents.handoff(agent.agent.clone(name="billing"))]
    agent.run(session=remote.session(), run_config=agents.RunConfig(model_provider=provider))
    assert "A refund." in str(remote.requests)


@every_remote_session
@plain_and_streamed
def test_and_when_a_run_is_resumed_with_it(how, kind):
    agent, remote = OpenAIAgents("responses", SCRIPT[0]), Conversations()
    import agents

    agent.build(MASKING, [agents.function_tool(agent.shell, needs_approval=True)])
    agent.tool_result = f"Sent to {ADDRESS}."
    agent.run(PROMPT, how, session=None)
    state = agent.done.to_state()
    state.approve(*agent.done.interruptions)
    with pytest.raises(ConfigurationError, match="SQLiteSession"):
        agent.run(state, how, session=remote.session(kind, conversation_id="conv_1"))
    assert remote.requests == []


@plain_and_streamed
@pytest.mark.parametrize("model", ["bare", "only checked", "replaced for the run"])
def test_a_run_with_no_private_policy_keeps_its_session_at_openai(model, how):
    masking, agent = OpenAIAgents("chat", **MASKING), OpenAIAgents("chat", GOOD, validators=CHECKS)
    import agents

    remote, config = Conversations(), None
    if model == "bare":
        agent.bare()
    elif model == "replaced for the run":
        agent.agent, config = masking.agent, agents.RunConfig(model=agent.model)
    session = remote.session()
    assert agent.run("In the open.", how, session=session, run_config=config).output == "A refund."
    asyncio.run(session.add_items([{"role": "user", "content": "In no run."}]))
    assert all(text in str(remote.requests) for text in ("In the open.", "A refund.", "In no run."))


def test_a_guarded_session_still_drops_a_result_whose_call_its_limit_cut_off():
    OpenAIAgents("responses", **MASKING)
    agent = OpenAIAgents("responses", calling("ls"), GOOD, GOOD).bare()
    import agents

    store = agents.SQLiteSession("1", session_settings=agents.SessionSettings(limit=2))
    session = agents.OpenAIResponsesCompactionSession("1", store, client=Conversations().client)
    agent.run(session=session)
    assert agent.run(session=session).output == "A refund."
    assert "function_call_output" not in str(agent.server.bodies[-1]["input"])


@plain_and_streamed
def test_the_session_that_the_refusal_gives_works(how, collector):
    agent = OpenAIAgents("responses", *SCRIPT, **CHECKED)
    import agents

    safe = agents.RunConfig(trace_include_sensitive_data=False)
    with default_traces(collector):
        run_with_values(agent, how, session=agents.SQLiteSession("1"), run_config=safe)
    assert collector.received
    assert_nothing_left(agent, traces=collector.received)


@plain_and_streamed
@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_session_that_openai_summarises_is_refused(is_encrypted, timeout, how):
    agent = OpenAIAgents("responses", **MASKING)
    import agents

    agent.settings.timeout = timeout  # the runner then asks the model in another task
    client = openai_client(agent.server, True)
    session = agents.OpenAIResponsesCompactionSession("1", agent.session, client=client)
    if is_encrypted:
        pytest.importorskip("cryptography")
        from agents.extensions.memory import EncryptedSession

        session = EncryptedSession("1", session, encryption_key="a key for this test")
    with pytest.raises(ConfigurationError, match="SQLiteSession"):
        agent.run(PROMPT, how, session=session)
    assert agent.server.bodies == []


@plain_and_streamed
def test_masking_works_in_a_task_of_the_runners(how):
    agent = OpenAIAgents("chat", *SCRIPT, **CHECKED)
    agent.settings.timeout = 60
    run_with_values(agent, how)
    assert_nothing_left(agent)


@pytest.mark.parametrize("needs", ["the session", "the provider"])
def test_a_model_that_cannot_see_its_run_is_refused(needs):
    agent = OpenAIAgents("responses", **MASKING)
    import agents

    if needs == "the provider":
        agent.model = "small"
        agent.build({})
    ours = agent.agent.model

    class InATask(agents.Model):
        stream_response = None

        async def get_response(self, **request):
            async def ask():
                return await ours.get_response(**request)

            return await asyncio.create_task(ask())

    agent.agent.model = InATask()
    provider = agents.OpenAIProvider(openai_client=openai_client(agent.server, True))
    with pytest.raises(ConfigurationError, match="cannot see how its agent is set up"):
        agent.run(PROMPT, run_config=agents.RunConfig(model_provider=provider))
    assert agent.server.bodies == []


@plain_and_streamed
def test_an_agent_that_only_blocks_may_hand_off_what_has_passed(how):
    billing = OpenAIAgents("chat", Say("Done."), validators=[])
    agent = OpenAIAgents("chat", Say(calls=(("transfer_to_billing", {}),)))
    billing.agent.name = "billing"
    agent.build({"input_validators": [pii()]}, handoffs=[billing.agent])
    with pytest.raises(InputRejected):
        agent.run(PROMPT, how, session=None)
    assert billing.server.bodies == []
    assert agent.run("A refund, please.", how, session=None).output == "Done."
