"""The tools that a model may call, as each provider and framework defines them.

A `Toolbox` holds each tool's name and the schema of its arguments. It is made from a list that the
user gives, or by `tools_in` from the request. That happens on every call, so a schema is compiled
only when it is needed, and compiled schemas are cached.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from feedback_middleware._callables.arguments import signature_of
from feedback_middleware._callables.maybe_async import layers_of
from feedback_middleware._support.objects import field, items, plain_data
from feedback_middleware._support.runtime import import_extra
from feedback_middleware._types.records import Call
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.validators._json_schema import JsonSchema
from feedback_middleware.validators._shapes import shape_text
from feedback_middleware.validators._structured import TypeSchema, schema_for

_PLACES = (("tools",), ("functions",), ("config", "tools"), ("toolConfig", "tools"))
_SCHEMA_PATHS = (
    ("tool_call_schema",),
    ("parameters",),
    ("input_schema",),
    ("inputSchema", "json"),
    ("inputSchema",),
    ("parameters_json_schema",),
    ("parametersJsonSchema",),
    ("params_json_schema",),
)
_OF_THE_RESULT = (
    "response",
    "response_json_schema",
    "responseJsonSchema",
    "output_schema",
    "outputSchema",
)
_CACHED_SCHEMAS = 512

#: A namespace, if any, and a name. Two of OpenAI's namespaces may have tools of one name.
_Key = tuple[str | None, str]


class Arguments(NamedTuple):
    """What one tool takes."""

    schema: TypeSchema | JsonSchema
    shape: str


class Toolbox:
    def __init__(self, tools: Any) -> None:
        self._definitions: dict[_Key, Any]
        if isinstance(tools, Mapping):
            self._definitions = {(None, name): schema for name, schema in tools.items()}
        else:
            self._definitions = dict(_named(tools))
        #: For a call that names no namespace, or one that lacks its tool.
        self._keys = {key[1]: key for key in self._definitions}
        self._compiled: dict[_Key, Arguments | None] = {}
        self.names = list(self._keys)

    def arguments_of(self, name: str, namespace: str | None = None) -> Arguments | None:
        """None for a tool that has no schema."""
        key = (namespace, name) if (namespace, name) in self._definitions else self._keys[name]
        if key not in self._compiled:
            self._compiled[key] = _compile(self._definitions[key])
        return self._compiled[key]


def tools_in(call: Call) -> Toolbox | None:
    """The tools that the request offers. None if it has no list of them, not even an empty one."""
    for settings in _settings_of(call):
        lists = [field(settings, *place) for place in _PLACES]
        if given := [tools for tools in lists if isinstance(tools, (list, tuple))]:
            return Toolbox([tool for tools in given for tool in tools])
    return None


def _settings_of(call: Call) -> Iterator[Any]:
    """The call's arguments, a request that is a whole body, and what the function is bound to."""
    yield call.arguments
    if isinstance(request := call.arguments.get(call.request_arg or ""), Mapping):
        yield request
    for layer in layers_of(call.function):
        if isinstance(layer, functools.partial):
            yield layer.keywords
        with contextlib.suppress(TypeError):  # from a configurable model with no default
            yield field(layer, "__self__", "kwargs")  # LangChain's bind_tools


def _named(tools: Iterable[Any], namespace: str | None = None) -> Iterator[tuple[_Key, Any]]:
    for tool in tools:
        if isinstance(tool, type) or inspect.isroutine(tool):
            yield (namespace, tool.__name__), tool
        elif group := _members_of(tool):
            yield from _named(group, field(tool, "name"))
        else:
            inner = field(tool, "function") or field(tool, "custom") or field(tool, "toolSpec")
            tool = inner or tool
            name = field(tool, "name") or field(tool, "type")  # a built-in tool has only a type
            if isinstance(name, str):
                yield (namespace, name), _schema_of(name, tool)
            elif not _is_providers_own(tool):
                raise ConfigurationError(
                    f"tool_calls() cannot read {tool!r}. Pass a dict from tool name to schema."
                )


def _schema_of(name: str, tool: object) -> Any:
    """None for a tool that has none. One under an unknown key must not be taken for that."""
    for path in _SCHEMA_PATHS:
        if (schema := field(tool, *path)) is not None:
            return schema
    for key, part in tool.items() if isinstance(tool, Mapping) else ():
        if key not in _OF_THE_RESULT and (isinstance(part, type) or field(part, "properties")):
            raise ConfigurationError(
                f"tool_calls() does not read the key {key!r} of the tool {name!r}. Call it "
                f'"parameters", or pass a dict from tool name to schema.'
            )
    return None


def _members_of(tool: object) -> list[Any]:
    if field(tool, "type") == "namespace":
        return items(tool, "tools")
    return items(tool, "function_declarations") or items(tool, "functionDeclarations")


def _is_providers_own(tool: object) -> bool:
    """Such as Gemini's `{"google_search": {}}` or Bedrock's `cachePoint`, which no call names."""
    if isinstance(tool, Mapping):
        is_schema = any(path[0] in tool for path in _SCHEMA_PATHS)
        return len(tool) == 1 and not is_schema and not isinstance(next(iter(tool.values())), str)
    return hasattr(tool, "function_declarations")


def _compile(definition: object) -> Arguments | None:
    if definition is None:
        return None
    if inspect.isroutine(definition) or isinstance(definition, type):
        return _compile_python(definition)
    if hasattr(definition, "model_dump"):
        definition = definition.model_dump(mode="json", by_alias=True, exclude_none=True)
    if isinstance(definition, Mapping):
        return _compile_json(json.dumps(dict(definition), default=plain_data))
    return _with_shape(schema_for(definition))


@functools.lru_cache(maxsize=_CACHED_SCHEMAS)
def _compile_python(definition: object) -> Arguments:
    kind = _model_of(definition) if inspect.isroutine(definition) else definition
    return _with_shape(TypeSchema(kind))


@functools.lru_cache(maxsize=_CACHED_SCHEMAS)
def _compile_json(schema: str) -> Arguments:
    return _with_shape(JsonSchema(_from_openapi(json.loads(schema))))


def _with_shape(schema: TypeSchema | JsonSchema) -> Arguments:
    shape = shape_text(schema.outline)
    takes_none = shape == "<object>" and schema.outline.root.get("properties") == {}
    return Arguments(schema, "{}" if takes_none else shape)


def _model_of(function: Callable[..., Any]) -> Any:
    """A model of the parameters, as validating the function itself would call it."""
    pydantic = import_extra("pydantic", "pydantic", "Checking against a function's parameters")
    parameters = signature_of(function).parameters.values()
    hints = _hints_of(function, parameters)
    fields = {
        p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    extra = "allow" if any(p.kind is p.VAR_KEYWORD for p in parameters) else "forbid"
    # Strict, as the function gets the arguments as they are: "7" must not pass for an int.
    config = pydantic.ConfigDict(extra=extra, strict=True)
    return pydantic.create_model("Arguments", __config__=config, **fields)


def _hints_of(function: Callable[..., Any], parameters: Iterable[inspect.Parameter]) -> Any:
    """Of the parameters alone: the return type may be imported only for type checkers."""
    declared = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    names = getattr(inspect.unwrap(function), "__globals__", {})
    holder = types.SimpleNamespace(__annotations__=declared)
    try:
        return typing.get_type_hints(holder, names, include_extras=True)
    except (NameError, TypeError) as error:
        raise ConfigurationError(
            f"tool_calls() cannot check the arguments of {function.__name__}: {error}. Import "
            f"that type at run time, or pass the tool's schema."
        ) from error


def _from_openapi(schema: object) -> Any:
    """Gemini writes its types in capitals, and `nullable` for a union with null."""
    if isinstance(schema, list):
        return [_from_openapi(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    literal = ("const", "enum", "default", "examples")
    converted = {k: v if k in literal else _from_openapi(v) for k, v in schema.items()}
    if isinstance(kind := schema.get("type"), str):
        converted["type"] = [kind.lower(), "null"] if schema.get("nullable") else kind.lower()
    return converted
