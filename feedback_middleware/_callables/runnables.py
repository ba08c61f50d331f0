"""What a LangChain runnable sends beside its input: its schemas and its settings.

They are read from each runnable that it holds, or that the function of one of its steps names. A
schema that a call's keyword can overrule is masked as an argument is. Nothing else can be changed,
so masking refuses a value in it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType, MethodType
from typing import Any, NamedTuple

from feedback_middleware._callables.maybe_async import layers_of, receivers_of
from feedback_middleware._support.objects import SCALARS, field, fields_of, is_from, items

_MODELS = ("langchain_core.language_models", "langchain.chat_models")
#: The parts of a runnable that hold its function.
_FUNCTIONS = ("func", "afunc", "_transform", "_atransform")
_SCHEMAS = ("tools", "response_format", "output_config")
_SETTINGS = ("extra_body", "conversation", "previous_response_id", "use_previous_response_id")
#: The parts of a runnable that are given a call's keywords.
_GIVEN_KEYWORDS = ("bound", "first", "runnable", "default", "fallbacks")
#: LangChain binds a copy of the schema for its tracing.
_NOT_SENT = "ls_structured_output_format"
#: The calls, such as `bind_tools`, that a configurable model makes once it knows its provider.
_QUEUED = "_queued_declarative_operations"
_MODEL_NODE = ("langchain.agents.factory", "create_agent.<locals>.model_node")


class _Found(NamedTuple):
    runnable: Any
    #: Its fields. For any other attribute, a configurable model builds a model.
    parts: dict[str, Any]
    #: The names of the schemas that the call's keywords replace here.
    overruled: frozenset[str]


def runnable_of(function: object) -> Any:
    """The one whose method this is, also under a partial or a decorator. Or None."""
    return next(filter(_is_runnable, receivers_of(function)), None)


def bound_schemas_of(runnable: object) -> dict[str, Any]:
    """Those that a keyword can overrule, as it goes on to what is bound and to a first step."""
    if not is_from(runnable, "langchain"):
        return {}
    parts = fields_of(runnable)
    if is_from(runnable, "langchain_core.runnables.fallbacks"):
        # All get the same keywords, so only a schema that they share will do.
        first = bound_schemas_of(parts.get("runnable"))
        others = [bound_schemas_of(fallback) for fallback in parts["fallbacks"]]
        shared = (name for name in first if all(o.get(name) == first[name] for o in others))
        return {name: first[name] for name in shared}
    own = {name: schema for name in _SCHEMAS if (schema := field(parts, "kwargs", name))}
    return bound_schemas_of(parts.get("bound") or parts.get("first")) | own


def settings_in(
    runnable: object, config: object = None, overruled: frozenset[str] = frozenset()
) -> Iterator[dict[str, Any]]:
    """The mappings that go into the requests of its models, if it is called with this config."""
    found = list(_within(runnable, overruled, set()))
    bound_configs = (each.parts.get("config") for each in found)
    configs = [*(items(config) or [config]), *(c for c in bound_configs if isinstance(c, dict))]
    for each in found:
        given = [_keywords_bound_in(each.parts)]
        for name, _, kwargs in each.parts.get(_QUEUED, ()):
            if name != "with_config":
                given.append(kwargs)
        for model in _fields_with(each, configs):
            given.append(model.get("model_kwargs"))
            given.append({name: model[name] for name in _SETTINGS if name in model})
        left_out = {*each.overruled, _NOT_SENT}
        for settings in filter(None, given):
            yield {name: part for name, part in fields_of(settings).items() if name not in left_out}


def unbound_schemas_in(runnable: object) -> Iterator[object]:
    """Those of an agent or a configurable model, which are bound only once it runs."""
    for _, parts, _ in _within(runnable, frozenset(), set()):
        agent = _agent_of(parts.get("func"))
        if (wanted := agent.get("initial_response_format")) is not None:
            yield output_schemas_of(wanted.schema)
        tools = [*items(agent, "default_tools"), *fields_of(parts.get("_tools_by_name")).values()]
        for name, args, kwargs in parts.get(_QUEUED, ()):
            if name == "bind_tools":
                tools += items(args, 0) or items(kwargs, "tools")
            elif name == "with_structured_output":
                tools.append(field(args, 0) or kwargs.get("schema"))
        for tool in tools:
            try:
                yield tool if isinstance(tool, Mapping) else definition_of(tool)
            except Exception:  # binding it raises the same error, so it is never sent
                continue


def definition_of(tool: object) -> list[Any]:
    """All that a model is told of it: its schema without injected arguments, and its extras."""
    from langchain_core.utils.function_calling import convert_to_openai_tool

    return [convert_to_openai_tool(tool), field(tool, "extras")]


def output_schemas_of(schema: object) -> list[dict[str, Any]]:
    if isinstance(schema, dict):
        return [{"schema": schema}]
    from langchain.agents.structured_output import ToolStrategy

    return [{"schema": spec.json_schema} for spec in ToolStrategy(schema).schema_specs]


def _agent_of(function: Any) -> Mapping[str, Any]:
    """What `create_agent` was given. Only the closure of its model's node keeps that."""
    if (field(function, "__module__"), field(function, "__qualname__")) != _MODEL_NODE:
        return {}
    return inspect.getclosurevars(function).nonlocals


def _fields_with(found: _Found, configs: list[Any]) -> Iterator[Mapping[str, Any]]:
    """Its own, or those that a configurable model gets from each config."""
    runnable, parts, _ = found
    if _QUEUED in parts:
        yield parts["_default_config"]
        yield from map(runnable._model_params, configs)
    elif is_from(runnable, "langchain_core.runnables.configurable") and "fields" in parts:
        yield from (fields_of(runnable.prepare(config)[0]) for config in configs)
    elif is_from(runnable, _MODELS):
        yield parts
    else:  # a step of the user's own may keep a `conversation`, and never send it
        yield parts | {"conversation": None}


def _keywords_bound_in(parts: Mapping[str, Any]) -> Any:
    """Any step but a model is given the application's data, and may pass only some on."""
    keywords = parts.get("kwargs")
    if not isinstance(keywords, dict) or _reaches_a_model(parts.get("bound")):
        return keywords
    return {name: keywords[name] for name in (*_SCHEMAS, *_SETTINGS) if name in keywords}


def _reaches_a_model(runnable: object) -> bool:
    if is_from(runnable, _MODELS):
        return True
    if not _is_runnable(runnable) or is_from(runnable, "langchain_core.retrievers"):
        return False
    if not type(runnable).__module__.startswith(("langchain", "langgraph")):
        # The user's own class may pass its keywords on to any model that it holds.
        return any(is_from(f.runnable, _MODELS) for f in _within(runnable, frozenset(), set()))
    parts = fields_of(runnable)
    return any(_reaches_a_model(parts[name]) for name in _GIVEN_KEYWORDS if name in parts)


def _is_runnable(value: object) -> bool:
    return is_from(value, ("langchain", "langgraph")) and hasattr(type(value), "invoke")


def _within(
    runnable: Any, overruled: frozenset[str], seen: set[tuple[int, frozenset[str]]]
) -> Iterator[_Found]:
    if not _is_runnable(runnable) or (id(runnable), overruled) in seen:  # a chain may call itself
        return
    seen.add((id(runnable), overruled))
    parts = fields_of(runnable)
    yield _Found(runnable, parts, overruled)
    for name, part in parts.items():
        if isinstance(part, SCALARS):  # as most of a model's fields are
            continue
        steps = [part]
        if isinstance(part, dict):  # reading another kind of mapping could be a request
            steps = list(part.values())
        elif name == "branches":  # each is a condition and a step
            steps = [step for branch in items(part) for step in items(branch)]
        elif isinstance(part, (list, tuple)):
            steps = list(part)
        elif name in _FUNCTIONS and not is_from(runnable, "langchain_core.tools"):
            steps = _named_by(part)
            with contextlib.suppress(Exception):  # LangChain also reads properties, which may raise
                steps += runnable.deps
        for step in filter(_is_runnable, steps):
            yield from _within(step, overruled if name in _GIVEN_KEYWORDS else frozenset(), seen)


def _named_by(function: object) -> list[object]:
    """What it is bound to, its globals, and those attributes of these that its code names."""
    values: list[Any] = []
    names: set[str] = set()
    for layer in layers_of(function):
        values.append(layer)
        if isinstance(layer, functools.partial):
            values += [*layer.args, *layer.keywords.values()]
        elif hasattr(layer, "__globals__"):
            names.update(own := _names_in(layer.__code__))
            values += map(layer.__globals__.get, own)
            values += [*(layer.__defaults__ or ()), *(layer.__kwdefaults__ or {}).values()]
            for cell in layer.__closure__ or ():
                with contextlib.suppress(ValueError):  # it is assigned later
                    values.append(cell.cell_contents)
    named: dict[int, object] = {}
    while values:
        value = values.pop()
        if value is not None and id(value) not in named:
            named[id(value)] = value
            if type(value) is MethodType:
                values.append(value.__self__)
            elif not _is_runnable(value):
                with contextlib.suppress(Exception):  # it has no attributes of its own
                    # LangGraph keeps a conditional edge in a named tuple.
                    held = value._asdict() if hasattr(type(value), "_asdict") else vars(value)
                    values += [type(value), *map(held.get, names)]
    return list(named.values())


def _names_in(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
