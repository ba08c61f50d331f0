"""`tool_calls`: checks on the tool calls that a model asks for.

Tools are read as each provider and framework defines them. Calls come from the response, or from
JSON that a function without native tool calling returns. One rejection holds the feedback for each
faulty call, so that an adapter can answer every call.
"""

from __future__ import annotations

import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from feedback_middleware._callables.arguments import signature_of
from feedback_middleware._callables.callbacks import factory
from feedback_middleware._checks.check import Check, CheckSpec, Watcher, describe_child
from feedback_middleware._checks.runner import run_child
from feedback_middleware._support.objects import canonical, field, items
from feedback_middleware._support.runtime import import_extra
from feedback_middleware._support.text import FEEDBACK_LIMIT, shortened
from feedback_middleware._types.failures import Rejection, bad_fields_of, is_soft
from feedback_middleware._types.records import AttemptHistory, Call
from feedback_middleware.adapters._api import (
    ToolCall,
    alternatives_of,
    as_text,
    is_response,
    parsed_arguments,
    require_known,
    text_of,
    texts_in,
    tool_calls_of,
)
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.validators._base import (
    listed,
    quoted,
    read_answer,
    require_finished,
    without_thinking,
)
from feedback_middleware.validators._json import find_json
from feedback_middleware.validators._json_schema import JsonSchema
from feedback_middleware.validators._schema_feedback import (
    SHAPE_LIMIT,
    Problem,
    non_finite,
    rejection,
    shape_text,
    with_wanted,
)
from feedback_middleware.validators._structured import TypeSchema, schema_for

_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_NAMES_A_TOOL = re.compile(r"""["'](?:tool|name)["']\s{0,9}:""")
_GIVES_ARGUMENTS = re.compile(rf"""["'](?:tool|\w{{0,9}}(?:{"|".join(_ARGUMENT_KEYS)}))["']\s*:""")
# What chat templates put before a call. It stays in the text when a server fails to parse it.
_CALL_MARK = r"(?:<\|?(?:tool_call|function_call|python_tag)s?\|?>|\[TOOL_CALLS\])\s{0,99}"

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


@factory
def tool_calls(
    tools: Iterable[Any] | Mapping[str, Any],
    rules: Mapping[str, Callable[..., Any]] | None = None,
    *,
    required: bool = False,
) -> Check:
    """Each call names a known tool, fits its schema and passes that tool's rule.

    Args:
        tools: The list that the provider was given (definitions, Pydantic models or functions),
            or a dict from name to schema.
        rules: A dict from a tool's name to a validator of that tool's arguments.
        required: Whether an answer with no call is rejected.
    """
    return _ToolCalls(tools, rules or {}, required)


class _ToolCalls(Check):
    name = "tool_calls"

    def __init__(self, tools: Any, rules: Mapping[str, Any], required: bool) -> None:
        self._schemas = schemas_of(tools)
        if not self._schemas:
            raise ConfigurationError("tool_calls() needs the tools that the model may call.")
        for unknown in rules.keys() - self._schemas.keys():
            raise ConfigurationError(
                f"There is a rule for {unknown!r}, but the tools are {listed(self._schemas)}."
            )
        self._rules = {name: describe_child(rule, "tool_calls") for name, rule in rules.items()}
        self.children = tuple(self._rules.values())
        self._required = required
        self._shapes = {
            name: shape_text(schema.outline) for name, schema in self._schemas.items() if schema
        }
        opening = "Call one of these tools" if required else "Call only these tools"
        self._wanted = f"{opening}: {self._menu()}."
        own = (f"For {quoted(n)}: {rule.rule}" for n, rule in self._rules.items() if rule.rule)
        self.rule = "\n".join([self._wanted, *own])

    def describe(self) -> CheckSpec:
        return super().describe()._replace(repairs=False)  # a repair of arguments is refused

    def watch(self, call: Call) -> Watcher | None:
        return _WrittenCallHolder() if any(rule.mandatory for rule in self.children) else None

    def _menu(self) -> str:
        """Every tool with the shape of its arguments or, if that is too long, only the names."""
        entries = (
            f"{quoted(name)} with {self._shapes[name]}" if name in self._shapes else quoted(name)
            for name in self._schemas
        )
        menu = "; ".join(entries)
        return menu if len(menu) <= SHAPE_LIMIT + 200 else listed(self._schemas)

    async def check(self, output: Any, history: AttemptHistory, call: Call) -> None:
        try:
            calls = self._calls_in(output, call)
        except RetryableFailure as failure:
            raise with_wanted(failure, self._wanted) from None
        failures = await self._failures(calls, history, call)
        others = calls_in_other_choices(output)
        in_others = await self._failures(others, history, call)
        if not all(map(is_soft, in_others.values())) or not failures:
            reject_calls(others, in_others, is_first_choice=False)
        reject_calls(calls, failures)

    async def _failures(
        self, calls: list[ToolCall], history: AttemptHistory, call: Call
    ) -> dict[int, RetryableFailure]:
        failures = {}
        for position, tool_call in enumerate(calls):
            try:
                self._check_arguments(tool_call)
                await self._check_rule(tool_call, history, call)
            except RetryableFailure as failure:
                failures[position] = failure
        return failures

    def _calls_in(self, output: Any, call: Call) -> list[ToolCall]:
        if calls := calls_in(output, call):
            require_finished(output, call)  # cut-off arguments can look whole
        elif is_response(output) and is_written_call(read_answer(output, call).text, self._schemas):
            raise RetryableFailure(
                "The answer wrote a tool call as text, so nothing was run. Make a real tool call."
            )
        elif self._required:
            raise RetryableFailure("The answer calls no tool.")
        return calls

    def _check_arguments(self, tool_call: ToolCall) -> None:
        name, arguments, _ = tool_call
        if name not in self._schemas:
            wanted = f"Use one of {self._menu()}."
            raise Rejection(f"There is no such tool. {wanted}", wanted=self._wanted)
        schema = self._schemas[name]
        shape = f"shaped like this: {self._shapes[name]}" if schema else "that are valid JSON."
        wanted = f"Call {quoted(name)} with arguments {shape}"
        if schema is None:
            problems = non_finite(arguments)
        elif isinstance(arguments, Mapping):
            problems = schema.load(dict(arguments), canonical(arguments))[1]
        else:
            fault = f"The arguments must be one valid JSON object; they were {quoted(arguments)}."
            raise with_wanted(RetryableFailure(fault), wanted)
        if problems:
            named = [_of_tool(name, problem) for problem in problems]
            raise rejection("The arguments must be corrected:", named, wanted)

    async def _check_rule(self, tool_call: ToolCall, history: AttemptHistory, call: Call) -> None:
        name, arguments, _ = tool_call
        rule = self._rules.get(name)
        if rule and await run_child(rule, arguments, history, call) is not None:
            raise ConfigurationError(
                f"The rule for {name!r} returned Fixed, but a tool call's arguments cannot be "
                f"replaced. Raise RetryableFailure instead, or list a redacting policy by itself."
            )


class _WrittenCallHolder:
    """The loop holds native calls until they are checked. This holds one written as text."""

    def __init__(self) -> None:
        self._held: list[str] = []

    async def feed(self, text: str, *, is_last: bool) -> str:
        if self._held:
            self._held.append(text)
            text = ""
        elif opening := re.search(r"[{\[<]", text):
            self._held.append(text[opening.start() :])
            text = text[: opening.start()]
        return text + "".join(self._held) if is_last else text


def _of_tool(name: str, problem: Problem) -> Problem:
    # The model had the tool's shape all along, so a restatement also says what it left out.
    is_in_shape = problem.is_in_shape and problem.text != "is missing"
    return problem._replace(field=f"{name}.{problem.field}", is_in_shape=is_in_shape)


# The calls in an answer


def calls_in(output: Any, call: Call) -> list[ToolCall]:
    """The calls in a response, or in what a function without native tool calling returns."""
    require_known(output)
    texts_in(output)  # for its limits on size and depth
    if is_response(output):
        return tool_calls_of(output)
    if native := tool_calls_of(call.raw_output):
        return native
    if isinstance(output, str):
        try:
            output = find_json(output).value
        except RetryableFailure:
            if _NAMES_A_TOOL.search(output):  # a call that cannot be read must not pass as prose
                raise
            return []
    found = (_as_call(item) for item in (output if type(output) in (list, tuple) else [output]))
    return [tool_call for tool_call in found if tool_call]


def calls_in_other_choices(output: Any) -> list[ToolCall]:
    return [found for choice in alternatives_of(output) for found in tool_calls_of(choice)]


def _as_call(value: Any) -> ToolCall | None:
    value = field(value, "function") or value
    name = field(value, "tool") or field(value, "name")
    if not isinstance(name, str):
        return None
    if given := [field(value, key) for key in _ARGUMENT_KEYS if field(value, key) is not None]:
        return ToolCall(name, parsed_arguments(given[0]))
    fields = json.loads(text_of(value))
    if field(value, "tool"):  # its arguments stand beside it
        return ToolCall(
            name, {k: v for k, v in fields.items() if k not in ("tool", *_ARGUMENT_KEYS)}
        )
    return ToolCall(name, {}) if fields.keys() <= {"name", "id", "type"} else None


def is_written_call(text: str, tools: Iterable[str]) -> bool:
    """Whether a response's text is an attempt to call a tool, well formed or not."""
    text = without_thinking(text).strip()
    known = f"(?:{'|'.join(map(re.escape, tools))})"
    marked = rf"""{_CALL_MARK}(?:[{{\[<]|{known})|<(?:function=|invoke name=)["']?{known}\b"""
    named = rf"""["'](?:tool|tool_name|name|function|action)["']\s*:\s*["']{known}["']"""
    whole = rf"""(?:```\w*\s*)?(?:\[?{known}\(.*\)\]?|\{{\s*{named}\s*\}})(?:\s?```)?"""
    return bool(
        re.search(marked, text)
        or (re.search(named, text) and _GIVES_ARGUMENTS.search(text))
        or re.fullmatch(whole, text, re.DOTALL)
    )


def reject_calls(
    calls: list[ToolCall], failures: Mapping[int, RetryableFailure], is_first_choice: bool = True
) -> None:
    """Raise one failure, from which an adapter can answer each call of the first choice."""
    if not failures:
        return
    by_call = {position: as_text(failure.feedback) for position, failure in failures.items()}
    lines = (f"Call {i + 1}, {quoted(calls[i].name)}: {text}" for i, text in by_call.items())
    wanted = dict.fromkeys(_wanted(calls[i], failure) for i, failure in failures.items())
    raise Rejection(
        shortened("\n".join(lines), FEEDBACK_LIMIT),
        by_call=by_call if is_first_choice else None,
        fields=(path for failure in failures.values() for path in bad_fields_of(failure)),
        wanted=shortened("\n".join(wanted), FEEDBACK_LIMIT),
        is_soft=all(map(is_soft, failures.values())),
        of_rules=failures.values(),
    )


def _wanted(call: ToolCall, failure: RetryableFailure) -> str:
    if isinstance(failure, Rejection) and failure.wanted:
        return failure.wanted
    return f"For {quoted(call.name)}: {as_text(failure.feedback)}"


# Tool definitions


def schemas_of(tools: Any) -> dict[str, TypeSchema | JsonSchema | None]:
    """Each tool's name, with the schema of its arguments if it has one."""
    pairs = tools.items() if isinstance(tools, Mapping) else _definitions(tools)
    return {name: _schema(definition) for name, definition in pairs}


def _definitions(tools: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for tool in tools:
        if declarations := items(tool, "function_declarations"):
            yield from _definitions(declarations)
        elif isinstance(tool, type) or inspect.isroutine(tool):
            yield tool.__name__, tool
        else:
            tool = field(tool, "function") or field(tool, "custom") or tool
            name = field(tool, "name") or field(tool, "type")  # a built-in tool has only a type
            if not isinstance(name, str):
                raise ConfigurationError(
                    f"tool_calls() cannot read {tool!r}. Pass a dict from tool name to schema."
                )
            schemas = (field(tool, key) for key in ("tool_call_schema", *_SCHEMA_KEYS))
            yield name, next((schema for schema in schemas if schema is not None), None)


def _schema(definition: Any) -> TypeSchema | JsonSchema | None:
    if definition is None:
        return None
    if inspect.isroutine(definition):
        return schema_for(_model_of(definition))
    if not isinstance(definition, type) and hasattr(definition, "model_dump"):
        definition = definition.model_dump(mode="json", by_alias=True, exclude_none=True)
    return schema_for(_from_openapi(definition))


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
    except TypeError:
        return {}
    except NameError as error:
        raise ConfigurationError(
            f"tool_calls() cannot check the arguments of {function.__name__}: {error}. Import "
            f"that type at run time, or pass the tool's schema."
        ) from error


def _from_openapi(schema: Any) -> Any:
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
