"""Find the tools that a provider ran by itself while it answered, such as those of an MCP server.

They have had their effect before any check sees the answer. Frameworks pass the providers' blocks
on in several places, so all formats are read here, whoever owns the response. The application's
own functions count too where Gemini's SDK has called them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from feedback_middleware._support.objects import field, getter_of, items
from feedback_middleware._support.runtime import frames_of
from feedback_middleware.adapters._base import Adapter
from feedback_middleware.adapters._registry import identify, owner_of

Paths = tuple[tuple[Any, ...], ...]

#: Where a response or a message has its blocks.
_PATHS: Paths = (
    ("output",),
    ("outputs",),
    ("steps",),
    ("content",),
    ("parts",),
    ("output", "message", "content"),
    ("additional_kwargs", "tool_outputs"),
)
#: Where Groq lists them.
_LISTS: Paths = (
    ("executed_tools",),
    ("choices", 0, "message", "executed_tools"),
    ("additional_kwargs", "executed_tools"),
)
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call", "program")
#: A field of Gemini's response, and a variable of its SDK's loop.
_HISTORY = "automatic_function_calling_history"
#: The application runs these, unless the response has their results too.
_CLIENT_CALLS = frozenset(
    "function_call custom_tool_call computer_call local_shell_call shell_call apply_patch_call "
    "tool_search_call tool_call invalid_tool_call".split()
)


def hosted_calls_in(response: object) -> list[str]:
    """The tools' names, in order."""
    reply = identify(response)
    if reply.hosted is None:
        reply.hosted = _hosted_calls_in(reply.raw, reply.adapter) if reply.adapter else []
    return reply.hosted


def has_run_tools(response: object) -> bool:
    """Of a part of a stream. Gemini's SDK may run a call before it hands over the chunk."""
    parts = items(response, "candidates", 0, "content", "parts")
    return bool(hosted_calls_in(response)) or any(field(part, "function_call") for part in parts)


def calls_run_before(error: BaseException) -> list[str]:
    """Those that Gemini's SDK ran before a request failed. Only its frames show them."""
    for frame in frames_of(error, "google.genai"):
        variables = frame.f_locals
        # A stream runs each call as it arrives, and adds the results to its history at the end.
        latest = {"role": "model", "parts": variables.get("func_response_parts")}
        if "func_response_content" in variables:  # it has finished a round
            history = variables.get(_HISTORY) or variables.get("contents_to_model", [])
            return _answered_in([*history, latest])
        if latest["parts"]:
            return _answered_in([latest])
    return []


def _answered_in(history: list[Any]) -> list[str]:
    """The functions that have run since the person's last turn."""
    names: list[str] = []
    for turn in history:
        results = [field(part, "function_response", "name") for part in items(turn, "parts")]
        if any(results):
            names += filter(None, results)
        elif field(turn, "role") != "model":
            names.clear()
    return names


def _hosted_calls_in(response: object, adapter: Adapter) -> list[str]:
    message = field(response, "candidates", 0, "content") or response
    names: list[str] = []
    for blocks in _lists_at(_PATHS, message):
        names += _among(blocks)
    for tools in _lists_at(_LISTS, response):
        names += map(_name_of, tools)
    if history := field(response, _HISTORY):
        names += _answered_in(items(history))
    if names or (inner := adapter.inner(response)) is None:
        return names
    return hosted_calls_in(inner)


def _lists_at(paths: Paths, value: object) -> list[list[Any]]:
    get = getter_of(value)
    return [items(part, *path[1:]) for path in paths if (part := get(path[0])) is not None]


def has_mcp_server(value: object) -> bool:
    """Whether these settings give the provider an MCP server, or this response shows one."""
    for settings in (value, field(value, "config"), field(value, "extra_body")):
        for part in (settings, *items(settings, "tools")):
            if field(part, "mcp_servers") or _is_of_mcp(part):
                return True
    if (adapter := owner_of(value)) is None:
        return False
    blocks = [block for found in _lists_at((*_PATHS, *_LISTS), value) for block in found]
    return any(map(_is_of_mcp, blocks)) or has_mcp_server(adapter.inner(value))


def _is_of_mcp(part: object) -> bool:
    return str(field(part, "type")).partition("_")[0] == "mcp"


def _among(blocks: list[Any]) -> Iterator[str]:
    results = [block for block in blocks if str(field(block, "type")).endswith("_output")]
    answered = [field(result, "call_id") for result in results]
    answered += [field(block, "toolResult", "toolUseId") for block in blocks]
    for block in blocks:
        block = field(block, "toolUse") or block
        kind = str(field(block, "type"))
        if kind in _CLIENT_CALLS or field(block, "toolUseId"):
            call_id = field(block, "call_id") or field(block, "toolUseId")
            if (call_id and call_id in answered) or kind in _SERVER_CALLS:
                yield _name_of(block)
        elif kind in _SERVER_CALLS or kind.endswith("_call"):
            yield _name_of(block)
        elif field(block, "part_kind") == "builtin-tool-call":
            yield str(field(block, "args", "tool_name") or field(block, "tool_name"))
        elif field(block, "executable_code"):
            yield "code_execution"
        elif tool := field(block, "tool_call", "tool_type"):
            yield str(getattr(tool, "value", tool)).lower()


def _name_of(block: object) -> str:
    return str(field(block, "name") or field(block, "type")).removesuffix("_call")
