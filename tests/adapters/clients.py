"""Each real SDK, connected to a mock server."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import httpx
import pydantic
import pytest

from tests.adapters import wire
from tests.samples import TASK

LOCAL = "http://127.0.0.1:9"  # never connected to: the transport answers
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
# With these, boto3 reads no file of credentials and asks no metadata address for any.
AWS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
for name in [name for name in os.environ if name.startswith(("AWS_", "MISTRAL_"))]:
    del os.environ[name]
os.environ.update(AWS)
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"  # or it downloads a list of them


class Client(NamedTuple):
    method: Callable
    arguments: dict
    stream_method: Callable | None = None
    stream_arguments: dict | None = None


def openai_client(server, is_async):
    openai = pytest.importorskip("openai")
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(api_key="x", base_url=LOCAL, max_retries=0, http_client=server.client(is_async))


def anthropic_client(server, is_async):
    anthropic = pytest.importorskip("anthropic")
    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    return kind(api_key="x", base_url=LOCAL, max_retries=0, http_client=server.client(is_async))


def gemini_client(server, is_async, **options):
    genai = pytest.importorskip("google.genai")
    clients = {"httpx_client": server.client(False), "httpx_async_client": server.client(True)}
    client = genai.Client(api_key="x", http_options={"base_url": LOCAL, **clients, **options})
    server.owner = client  # it closes its connections when collected
    return client.aio if is_async else client


def openai_chat(server, is_async):
    create = openai_client(server, is_async).chat.completions.create
    return Client(create, {"model": "m", "messages": TASK}, create, {"stream": True})


def openai_responses(server, is_async):
    create = openai_client(server, is_async).responses.create
    return Client(create, {"model": "m", "input": "task"}, create, {"stream": True})


def anthropic(server, is_async):
    create = anthropic_client(server, is_async).messages.create
    arguments = {"model": "m", "max_tokens": 9, "messages": TASK}
    return Client(create, arguments, create, {"stream": True})


def gemini(server, is_async):
    models = gemini_client(server, is_async).models
    arguments = {"model": "m", "contents": "task"}
    return Client(models.generate_content, arguments, models.generate_content_stream, {})


def gemini_interactions(server, is_async):
    create = gemini_client(server, is_async, retry_options={"attempts": 1}).interactions.create
    return Client(create, {"model": "m", "input": "task"}, create, {"stream": True})


def openai_completions(server, is_async):
    create = openai_client(server, is_async).completions.create
    return Client(create, {"model": "m", "prompt": "task"}, create, WITH_USAGE)


@functools.cache
def _aws_session():
    return pytest.importorskip("boto3").Session("dummy", "dummy", region_name="us-east-1")


def bedrock(server, is_async=False):
    config = pytest.importorskip("botocore.config").Config(retries={"total_max_attempts": 1})
    client = _aws_session().client("bedrock-runtime", endpoint_url=LOCAL, config=config)
    client.meta.events.register("before-send", server.send)
    arguments = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "task"}]}]}
    return Client(client.converse, arguments, client.converse_stream, {})


def mistral_client(server):
    clients = {"client": server.client(False), "async_client": server.client(True)}
    server.owner = pytest.importorskip("mistralai.client").Mistral("x", server_url=LOCAL, **clients)
    return server.owner


def mistral(server, is_async):
    chat = mistral_client(server).chat
    methods = (chat.complete_async, chat.stream_async) if is_async else (chat.complete, chat.stream)
    return Client(methods[0], {"model": "m", "messages": TASK}, methods[1], {})


def cohere(server, is_async):
    sdk = pytest.importorskip("cohere")
    client = (sdk.AsyncClientV2 if is_async else sdk.ClientV2)(
        "x", base_url=LOCAL, max_retries=0, httpx_client=server.client(is_async, httpx)
    )
    return Client(client.chat, {"model": "m", "messages": TASK}, client.chat_stream, {})


def groq(server, is_async):
    sdk = pytest.importorskip("groq")
    client = (sdk.AsyncGroq if is_async else sdk.Groq)(
        api_key="x", base_url=LOCAL, max_retries=0, http_client=server.client(is_async, httpx)
    )
    create = client.chat.completions.create
    return Client(create, {"model": "m", "messages": TASK}, create, {"stream": True})


def azure(server, is_async):
    openai = pytest.importorskip("openai")
    settings = {"api_key": "x", "api_version": "2024-10-21", "azure_endpoint": LOCAL}
    client = (openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI)(
        **settings, max_retries=0, http_client=server.client(is_async)
    )
    create = client.chat.completions.create
    return Client(create, {"model": "m", "messages": TASK}, create, WITH_USAGE)


def openrouter(server, is_async):
    return openai_chat(server, is_async)


def xai(server, is_async):
    return openai_chat(server, is_async)._replace(stream_arguments=WITH_USAGE)


def deepseek(server, is_async):
    return openai_chat(server, is_async)


def vllm(server, is_async):
    return openai_chat(server, is_async)._replace(stream_arguments=WITH_USAGE)


class Said(pydantic.BaseModel):
    text: str


def instructor(server, is_async):
    sdk = pytest.importorskip("instructor")
    create = sdk.from_openai(openai_client(server, is_async), sdk.Mode.JSON).create
    arguments = {"model": "m", "messages": TASK, "response_model": Said, "max_retries": 0}
    return Client(create, arguments)


def ollama(server, is_async):
    sdk = pytest.importorskip("ollama")
    chat = (sdk.AsyncClient if is_async else sdk.Client)(LOCAL, transport=server.transport()).chat
    return Client(chat, {"model": "m", "messages": TASK}, chat, {"stream": True})


def litellm(server, is_async):
    sdk = pytest.importorskip("litellm")
    arguments = {"model": "openai/m", "messages": TASK, "client": openai_client(server, is_async)}
    method = sdk.acompletion if is_async else sdk.completion
    return Client(method, {**arguments, "max_retries": 0}, method, WITH_USAGE)


def litellm_anthropic(server, is_async):
    sdk = pytest.importorskip("litellm")
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler

    handler = AsyncHTTPHandler() if is_async else HTTPHandler()
    handler.client = server.client(is_async, httpx)
    arguments = {"model": "anthropic/claude-sonnet-4-5", "messages": TASK, "client": handler}
    method = sdk.acompletion if is_async else sdk.completion
    return Client(
        method, {**arguments, "api_key": "x", "api_base": LOCAL}, method, {"stream": True}
    )


def _langchain(model, is_async):
    methods = (model.ainvoke, model.astream) if is_async else (model.invoke, model.stream)
    return Client(methods[0], {"input": "task"}, methods[1], {})


def _openai_settings(server):
    clients = {"http_client": server.client(False)}
    return {"api_key": "x", "model": "gpt-4o", "max_retries": 0, **clients}


def langchain_openai(server, is_async):
    model = pytest.importorskip("langchain_openai").ChatOpenAI(
        **_openai_settings(server), base_url=LOCAL, http_async_client=server.client(True)
    )
    return _langchain(model, is_async)


def langchain_anthropic(server, is_async):
    model = pytest.importorskip("langchain_anthropic").ChatAnthropic(model="m", api_key="x")
    vars(model).update(
        _client=anthropic_client(server, False), _async_client=anthropic_client(server, True)
    )
    return _langchain(model, is_async)


def llama_index(server, is_async):
    model = pytest.importorskip("llama_index.llms.openai").OpenAI(
        **_openai_settings(server), api_base=LOCAL, async_http_client=server.client(True)
    )
    from llama_index.core.llms import ChatMessage

    methods = (model.achat, model.astream_chat) if is_async else (model.chat, model.stream_chat)
    return Client(methods[0], {"messages": [ChatMessage(content="task")]}, methods[1], {})


SERVERS = {
    openai_chat: wire.Chat,
    openai_responses: wire.Responses,
    anthropic: wire.Anthropic,
    gemini: wire.Gemini,
    ollama: wire.Ollama,
    litellm: wire.Chat,
    litellm_anthropic: wire.Anthropic,
    langchain_openai: wire.Chat,
    langchain_anthropic: wire.Anthropic,
    llama_index: wire.Chat,
    instructor: wire.Instructed,
    openai_completions: wire.Completions,
    gemini_interactions: wire.Interactions,
    bedrock: wire.Bedrock,
    mistral: wire.Mistral,
    cohere: wire.Cohere,
    groq: wire.Groq,
    azure: wire.Azure,
    openrouter: wire.OpenRouter,
    xai: wire.XAI,
    deepseek: wire.DeepSeek,
    vllm: wire.VLLM,
}
