"""Each real SDK, connected to a mock server."""

from collections.abc import Callable
from typing import NamedTuple

import httpx
import pytest

from tests.providers import wire
from tests.samples import TASK

LOCAL = "http://127.0.0.1:9"  # never connected to: the transport answers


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


def gemini_client(server, is_async):
    genai = pytest.importorskip("google.genai")
    clients = {"httpx_client": server.client(False), "httpx_async_client": server.client(True)}
    client = genai.Client(api_key="x", http_options={"base_url": LOCAL, **clients})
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


def ollama(server, is_async):
    sdk = pytest.importorskip("ollama")
    chat = (sdk.AsyncClient if is_async else sdk.Client)(LOCAL, transport=server.transport()).chat
    return Client(chat, {"model": "m", "messages": TASK}, chat, {"stream": True})


def litellm(server, is_async):
    sdk = pytest.importorskip("litellm")
    arguments = {"model": "openai/m", "messages": TASK, "client": openai_client(server, is_async)}
    method = sdk.acompletion if is_async else sdk.completion
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    return Client(method, {**arguments, "max_retries": 0}, method, streaming)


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
}
