"""The schemas that a LangChain runnable sends by itself, which may hold a masked value.

One that a call's keyword can overrule is masked as an argument is. Any other cannot be changed,
so masking refuses a value in it.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from feedback_middleware._callables.maybe_async import receiver_of
from feedback_middleware._support.objects import field, fields_of, is_from, items

_SCHEMAS = ("tools", "response_format", "output_config")
#: The parts of a runnable that are given a call's keywords.
_GIVEN_KEYWORDS = ("bound", "first", "runnable", "fallbacks")
#: LangChain binds a copy of the schema for its tracing.
_NOT_SENT = "ls_structured_output_format"
#: The calls, such as `bind_tools`, that a configurable model makes once it knows its provider.
_QUEUED = "_queued_declarative_operations"
_MODEL_NODE = ("langchain.agents.factory", "create_agent.<locals>.model_node")


def bound_schemas_of(function: object) -> dict[str, Any]:
    """Those that a keyword can overrule, by its name."""
    return _schemas_of(receiver_of(function))


def fixed_schemas_of(function: object) -> list[object]:
    """Those that are bound where no keyword can overrule them."""
    runnable = receiver_of(function)
    return list(_schemas_within(runnable, frozenset(_schemas_of(runnable)), set()))


def _schemas_of(runnable: object) -> dict[str, Any]:
    """A call's keywords go on to what a wrapper is bound to, and to the first step of a chain."""
    if not is_from(runnable, "langchain"):
        return {}
    parts = fields_of(runnable)  # for any other attribute, a configurable model builds a model
    if is_from(runnable, "langchain_core.runnables.fallbacks"):
        # All get the same keywords, so only a schema that they share will do.
        first = _schemas_of(parts.get("runnable"))
        others = [_schemas_of(fallback) for fallback in parts["fallbacks"]]
        shared = (name for name in first if all(o.get(name) == first[name] for o in others))
        return {name: first[name] for name in shared}
    own = {name: schema for name in _SCHEMAS if (schema := field(parts, "kwargs", name))}
    return _schemas_of(parts.get("bound") or parts.get("first")) | own


def _schemas_within(
    runnable: object, overruled: frozenset[str], seen: set[tuple[int, frozenset[str]]]
) -> Iterator[object]:
    is_runnable = is_from(runnable, ("langchain", "langgraph")) and hasattr(runnable, "invoke")
    if not is_runnable or (id(runnable), overruled) in seen:  # a chain may call itself
        return
    seen.add((id(runnable), overruled))
    yield from _own_schemas(fields_of(runnable), overruled)
    for name, step in _steps_of(runnable):
        yield from _schemas_within(
            step, overruled if name in _GIVEN_KEYWORDS else frozenset(), seen
        )


def _own_schemas(parts: Mapping[str, Any], overruled: Collection[str]) -> Iterator[object]:
    yield parts.get("extra_body")
    for settings in (_settings_bound_in(parts), parts.get("model_kwargs")):
        for name, setting in fields_of(settings).items():
            if name not in overruled and name != _NOT_SENT:
                yield setting
    agent = _agent_of(parts.get("func"))
    yield {"schema": field(agent, "initial_response_format", "schema")}
    yield [tool for tool in items(agent, "default_tools") if isinstance(tool, Mapping)]
    tools = list(fields_of(parts.get("_tools_by_name")).values())  # a ToolNode's
    for method, args, kwargs in parts.get(_QUEUED, ()):
        if method != "with_config":
            yield args, kwargs
        tools += [*items(args, 0), *items(kwargs, "tools")]
    for tool in tools:
        yield {"description": field(tool, "description"), "schema": _arguments_of(tool)}


def _agent_of(function: Any) -> Mapping[str, Any]:
    """What `create_agent` was given. Only the closure of its model's node keeps that."""
    if (field(function, "__module__"), field(function, "__qualname__")) != _MODEL_NODE:
        return {}
    return inspect.getclosurevars(function).nonlocals


def _arguments_of(tool: object) -> object:
    """Their JSON schema, which leaves out those that are injected."""
    try:
        schema = field(tool, "tool_call_schema")
        return schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema
    except Exception:  # it has none, so none is sent
        return None


def _settings_bound_in(parts: Mapping[str, Any]) -> dict[str, Any]:
    """A function or a retriever is given the application's data, but may pass a schema on."""
    keywords, bound = fields_of(parts.get("kwargs")), parts.get("bound")
    if _is_lambda(bound) or is_from(bound, "langchain_core.retrievers"):
        return {name: keywords[name] for name in _SCHEMAS if name in keywords}
    return keywords


def _is_lambda(runnable: object) -> bool:
    names = ((kind.__module__, kind.__name__) for kind in type(runnable).__mro__)
    return ("langchain_core.runnables.base", "RunnableLambda") in names


def _steps_of(runnable: Any) -> Iterator[tuple[str, object]]:
    """Whatever it holds that may be a runnable, with the name of the part that holds it."""
    yield from (("deps", step) for step in _dependencies_of(runnable))
    for name, part in fields_of(runnable).items():
        if isinstance(part, Mapping):
            steps = list(part.values())
        elif name == "branches":  # each is a condition and a step
            steps = [step for branch in items(part) for step in items(branch)]
        else:
            steps = items(part) or [part]
        yield from ((name, step) for step in steps)


def _dependencies_of(runnable: Any) -> list[object]:
    """The runnables that a RunnableLambda's function names."""
    if not _is_lambda(runnable):
        return []
    try:
        return items(runnable.deps)
    except Exception:  # LangChain hashes the function, and reads each property that it names
        return []
