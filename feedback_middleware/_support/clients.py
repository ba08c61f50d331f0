"""What is no data: a client, which is known by its package, and a credential, by its name.

What a class can do says nothing, as an order may have an `execute` method too. A package that also
has messages, documents or rows is listed only by the part that holds its clients. So whatever is
missing from the list is taken for data, and is read.
"""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any

#: Packages, modules and classes. A subclass of a client is one too.
_CLIENTS = """
    openai._base_client openai._resource anthropic._base_client anthropic._resource
    groq._base_client groq._resource google.genai.client google.genai._api_module
    google.genai._api_client google.genai.chats google.auth botocore.client botocore.session
    botocore.signers.RequestSigner
    boto3.session cohere.base_client cohere.v2.client mistralai.basesdk mistralai.client.basesdk
    ollama._client litellm.router instructor.client instructor.core.client instructor.v2.core.client
    azure.core.credentials azure.identity huggingface_hub.inference._client llama_cpp.llama

    langchain_core.runnables.base.Runnable langchain_core.callbacks langchain_core.embeddings
    langchain_core.vectorstores langgraph.checkpoint.base.BaseCheckpointSaver
    langgraph.store.base.BaseStore llama_index.core.base.llms.base llama_index.core.base.embeddings
    llama_index.core.base.base_retriever llama_index.core.base.base_query_engine
    llama_index.core.indices.base pydantic_ai.agent.abstract pydantic_ai.models.Model
    pydantic_ai.providers agents.agent.AgentBase agents.models mcp.client dspy.clients
    dspy.primitives.module torch.nn transformers.pipelines.base
    transformers.tokenization_utils_base.PreTrainedTokenizerBase tiktoken

    httpx.Client httpx.AsyncClient httpx2.Client httpx2.AsyncClient requests.sessions
    aiohttp.client.ClientSession urllib3.poolmanager urllib3.connectionpool grpc
    http.client.HTTPConnection smtplib socket ssl

    sqlite3.Connection sqlite3.Cursor aiosqlite psycopg.Connection psycopg.AsyncConnection
    psycopg.Cursor psycopg.AsyncCursor psycopg_pool psycopg2.extensions.connection
    psycopg2.extensions.cursor asyncpg.connection asyncpg.pool pymysql.connections pymysql.cursors
    sqlalchemy.engine.base sqlalchemy.orm.session sqlalchemy.orm.scoping
    sqlalchemy.ext.asyncio.engine sqlalchemy.ext.asyncio.session django.db.backends pymongo.common
    motor.core redis.client redis.cluster redis.asyncio elasticsearch._sync elasticsearch._async
    qdrant_client.client_base chromadb.api.client chromadb.api.models

    starlette.requests starlette.background werkzeug.sansio.request django.http.request.HttpRequest
    rest_framework.request aiohttp.web_request.BaseRequest

    logging.Logger logging.LoggerAdapter loguru structlog opentelemetry threading _thread queue
    asyncio.locks asyncio.queues asyncio.events concurrent.futures._base.Executor
    multiprocessing.pool multiprocessing.synchronize functools.partial itertools.count unittest.mock

    feedback_middleware.testing._Script feedback_middleware._context
    feedback_middleware.oversight._store
"""
_PREFIXES = tuple(f"{name}." for name in _CLIENTS.split())

_CREDENTIAL = re.compile(
    r"""  (?:^|_) (?: password | passwd | passphrase | secret ) (?:_|$)
        | (?:^|_) (?: api | access | secret | private | subscription ) _?key (?:_id)? $
        | (?:^|_) (?: key | token | auth | authorization | cookies? | credentials? ) $""",
    re.VERBOSE,
)
_HOLDER = re.compile(r"(?:dsn|pwd|passwords|secrets|api[_ -]?keys)$", re.IGNORECASE)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[- ]")


def is_client(value: Any) -> bool:
    """Whether this is something to work with: a function, a module, or of a listed class."""
    kind: type = type(value)
    if is_client_class(kind) or inspect.isroutine(value) or inspect.ismodule(value):
        return True
    # A proxy, such as Flask's `request`, gives the class of what it stands for.
    return is_client_class(value.__class__)


@functools.lru_cache(maxsize=4096)
def is_client_class(kind: type) -> bool:
    paths = (f"{base.__module__}.{base.__name__}." for base in kind.__mro__)
    return any(path.startswith(_PREFIXES) for path in paths)


def is_credential(name: str) -> bool:
    """Whether the name is a credential's, as `db_password` and `X-Api-Key` are."""
    return _CREDENTIAL.search(_WORD_BREAK.sub("_", name).lower()) is not None


def may_hold_credential(name: str) -> bool:
    """For what is written down. It adds names such as `dsn` and `api_keys`.

    `is_credential` cannot take those in. Oversight leaves its names out when it tells two objects
    apart, so one tenant's approval would fit another's `dsn`, and stored stamps would not match.
    """
    return is_credential(name) or _HOLDER.search(name) is not None


def is_credential_in_data(name: str) -> bool:
    """Inside data, a plain "key" is one half of a pair."""
    return name != "key" and may_hold_credential(name)
