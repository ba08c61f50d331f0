"""`parse_as`, `conforms_to` and `has_fields`: checks on structured answers.

`_json` finds the value in the answer. A `TypeSchema` loads it through Pydantic, or a `JsonSchema`
checks it, and `_schema_feedback` words the problems.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._callables.maybe_async import is_async
from feedback_middleware._checks.check import Check
from feedback_middleware._loop.extract import Parser, Reading
from feedback_middleware._strategies.patches import NoPatch
from feedback_middleware._strategies.revision import Merge
from feedback_middleware._support.documents import levels, read_float, walk, with_numbers_quoted
from feedback_middleware._support.objects import field, is_from
from feedback_middleware._support.runtime import import_extra
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import AttemptHistory, Call
from feedback_middleware.adapters._api import identify, require_known, texts_in, written_arguments
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.validators._base import (
    as_list,
    is_written,
    listed,
    naming_on_final,
    quoted,
    read_answer,
    require_finished,
)
from feedback_middleware.validators._json import Found, find_json, parse
from feedback_middleware.validators._json_schema import JsonSchema
from feedback_middleware.validators._repairs import (
    HAS_DEFAULT,
    NULL,
    is_empty,
    repaired_text,
    without_optional_nulls,
)
from feedback_middleware.validators._schema_feedback import (
    MOST_PROBLEMS,
    UNKNOWN_KEY,
    Outline,
    Problem,
    bullets,
    dotted,
    echo_in,
    made_non_finite,
    maybe_non_finite,
    misplaced_in,
    non_finite,
    rejection,
    with_wanted,
    without,
)
from feedback_middleware.validators._shapes import json_type, shape_text

T = TypeVar("T")
Context = Mapping[str, Any] | Callable[[Call], Any] | None

# Pydantic's kinds of error that a shape speaks of. A model's own validators raise others.
_SHOWN_BY_SHAPE = re.compile(
    r"^(missing|enum|literal|greater|less|multiple|string)|too_|_type$|_parsing"
)
_MOST_MISPLACED = 3  # each costs one more validation
_IS_DECIMAL = "x-decimal"


@overload
def parse_as(
    kind: type[T], *, context: Context = None, repair: bool = True
) -> Callable[..., T]: ...
@overload
def parse_as(kind: Any, *, context: Context = None, repair: bool = True) -> Callable[..., Any]: ...
@factory
def parse_as(kind: object, *, context: Context = None, repair: bool = True) -> Callable[..., Any]:
    """For `extract=`: the answer's JSON, as a value of this type.

    Args:
        kind: A Pydantic model, dataclass, `TypedDict` or other type, or a JSON Schema.
        context: What the model's own validators get as `info.context`: a dict, or a function
            from the `Call` to one.
        repair: Fix, with no retry, what has only one reading: a trailing comma, a Python literal,
            an echoed template, or `null` in a field that takes none and is empty by default.
    """
    if not isinstance(repair, bool):
        raise ConfigurationError(f"repair must be True or False; got {repair!r}.")
    return _Parser(kind, context, repair)


@factory
def conforms_to(schema: object) -> Check:
    """The answer fits a schema. The output stays as it is.

    Args:
        schema: A type, as for `parse_as`, or a JSON Schema.
    """
    return _Conforms(schema)


@factory
def has_fields(*paths: object) -> Check:
    """These fields have values other than None, in a response, a dict or JSON text.

    Args:
        paths: Dotted paths such as "lines.0.price", one by one or as a list.
    """
    return _HasFields(as_list("has_fields", paths))


class _Parser(Parser):
    __name__ = "parse_as"
    alternative = "To check, use conforms_to()."
    rule: str

    def __init__(self, schema: object, context: Context = None, repair: bool = False) -> None:
        self._schema, self._context, self._repairs = schema_for(schema), context, repair
        if context is not None and not isinstance(self._schema, TypeSchema):
            raise ConfigurationError("context= is for Pydantic's validators, not a JSON Schema.")
        is_function = callable(context) and not is_async(context)
        if not (context is None or isinstance(context, Mapping) or is_function):
            raise ConfigurationError(
                f"context must be a dict, or a sync function from the Call to one; got {context!r}."
            )
        self._kind = json_type(self._schema.outline)
        noun = self._kind if self._kind in ("object", "array") else "value"
        self._shape = shape = shape_text(self._schema.outline)
        like_this = "." if shape == f"<{noun}>" else f", shaped like this: {shape}"
        self.rule = f"Answer with one JSON {noun} and nothing else{like_this}"

    def __call__(self, raw_output: object, *, call: Call | None = None) -> Any:
        reading = self.read(raw_output, call or Call({}), True, None)
        if reading.failure is not None:
            raise reading.failure
        return reading.value

    def read(
        self, raw_output: object, call: Call, may_repair: bool, merge: Merge | None
    ) -> Reading:
        may_repair = may_repair and self._repairs
        context = self._context(call) if callable(self._context) else self._context
        repairs: list[str] = []
        try:
            if merge and not is_written(raw_output):
                raise NoPatch  # a parsed reply shows defaults where the model said nothing
            if isinstance(raw_output, (str, bytes, type(None))) or identify(raw_output).adapter:
                text, kind = _json_text(raw_output, call), None if merge else self._kind
                found, repairs = self._find(text, kind, may_repair, context)
                given, source = parse(merge(found.source)) if merge else found
            else:
                given, source = self._data(raw_output, call), None
        except RetryableFailure as failure:
            raise with_wanted(failure, self.rule) from None
        value, problems = self._schema.load(given, source, context)
        if problems and may_repair and source and not merge:
            shorter = without_optional_nulls(source, problems, self._schema.outline)
            if shorter != source:
                (given, source), repairs = parse(shorter), [*repairs, NULL]
                value, problems = self._schema.load(given, source, context)
        if not problems:
            return Reading(value, source, tuple(repairs), None)
        faults = rejection("The JSON must be corrected in these places:", problems, self.rule)
        faults.source = source
        return Reading(None, source, (), faults)

    def _find(
        self, text: str, kind: str | None, may_repair: bool, context: object
    ) -> tuple[Found, list[str]]:
        """The JSON, and the repairs that it took to read it."""

        def fits(value: object) -> bool:
            return not self._schema.load(value, json.dumps(value), context)[1]

        is_type = isinstance(self._schema, TypeSchema)
        try:
            return find_json(text, kind, prefers_text=is_type), []
        except RetryableFailure:
            if may_repair:
                text, repairs = repaired_text(text, self._schema.outline, self._shape, fits)
                with contextlib.suppress(RetryableFailure):  # the model hears of what it wrote
                    if repairs:
                        return find_json(text, kind, prefers_text=is_type), repairs
            raise

    def _data(self, output: object, call: Call) -> Any:
        require_finished(output, call)
        texts_in(output)  # for its limits on size and depth
        fields = self._schema.outline.root.get("properties")
        if fields and all(field(output, name) is None for name in fields):
            require_known(output)  # or an unknown response would pass as a model of defaults
        return output


def json_in(
    output: object, call: Call, kind: str | None = None, prefers_text: bool = False
) -> Found:
    return find_json(_json_text(output, call), kind, prefers_text=prefers_text)


def _json_text(output: object, call: Call) -> str:
    require_finished(output, call)
    answer = read_answer(output, call)
    # A forced tool call is how several providers return structured output.
    parts = [written_arguments(tool_call) for tool_call in answer.tool_calls]
    return "\n".join(parts) or answer.text


class _Conforms(Check):
    name = "conforms_to"
    takes_objects = True

    def __init__(self, schema: object) -> None:
        self._parse = _Parser(schema)
        self.rule = self._parse.rule

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        try:
            self._parse(output, call=call)
        except RetryableFailure as failure:
            raise naming_on_final(failure, call) from None


class _HasFields(Check):
    name = "has_fields"
    takes_objects = True
    rule: str

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self.rule = f"Answer with JSON that has a value for each of these fields: {listed(paths)}."

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        if isinstance(output, str):
            try:
                output = json_in(output, call).value
            except RetryableFailure as failure:
                raise with_wanted(failure, self.rule) from None
        if missing := [path for path in self._paths if _follow(output, path) is None]:
            problems = [Problem(path, "is missing", path) for path in missing]
            feedback = bullets("The answer must have these fields:", problems)
            raise naming_on_final(Rejection(feedback, wanted=self.rule, fields=missing), call)


def _follow(value: Any, path: str) -> Any:
    for name in path.split("."):
        if isinstance(value, (list, tuple)) and name.isdecimal():
            value = value[int(name)] if int(name) < len(value) else None
        else:
            # Not by `field`, which passes over a table's columns.
            is_keyed = isinstance(value, Mapping) or is_from(value, "pandas.core.generic")
            value = value.get(name) if is_keyed else getattr(value, name, None)
            value = None if callable(value) else value  # a string's `title` is not a field
    return value


def schema_for(schema: object) -> TypeSchema | JsonSchema:
    return JsonSchema(schema) if isinstance(schema, (Mapping, bool)) else TypeSchema(schema)


@functools.cache
def _marking_defaults() -> Any:
    """Pydantic's schemas leave out a default that a factory makes, or that is not JSON."""
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def default_schema(self, schema: Any) -> dict[str, Any]:
            described = super().default_schema(schema)
            makes_nothing = schema.get("default_factory") in (None, str, list, tuple, set, dict)
            if makes_nothing and is_empty(schema.get("default")):
                return described
            return {**described, HAS_DEFAULT: True}

        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            described = super().decimal_schema(schema)
            for option in described.get("anyOf", [described]):
                option[_IS_DECIMAL] = True
            return described

    return Generator


class TypeSchema:
    def __init__(self, kind: object) -> None:
        self._pydantic = import_extra("pydantic", "pydantic", "Checking against a Python type")
        self.kind = kind
        try:
            self._adapter = self._pydantic.TypeAdapter(kind)
        except (self._pydantic.PydanticUserError, TypeError) as error:
            raise ConfigurationError(f"Pydantic cannot check against {kind!r}: {error}") from error
        self.outline = Outline({})
        with contextlib.suppress(self._pydantic.PydanticUserError):
            self.outline = Outline(self._adapter.json_schema(schema_generator=_marking_defaults()))
        self._has_decimals = any(_IS_DECIMAL in path for path, _ in walk(self.outline.root))

    def __reduce__(self) -> Any:
        return TypeSchema, (self.kind,)

    def load(
        self, value: object, source: str | None = None, context: object = None
    ) -> tuple[Any, list[Problem]]:
        """From JSON text where there is some, as strict types and decimals need."""
        places = maybe_non_finite(value)
        problems = non_finite(value, self.outline) if places else []
        if problems := problems or echo_in(value, self.outline) or self._rounded(value, source):
            return None, problems
        loaded, problems = self._validate(value, source, context)
        if places and not problems:
            problems = made_non_finite(self._dump(loaded), places, self.outline)
        for found in itertools.islice(misplaced_in(value, self.outline), _MOST_MISPLACED):
            rest = without(value, found.steps, found.keys)
            retry = functools.partial(self._validate, rest, source and json.dumps(rest), context)
            if self._gives_the_same(retry, loaded, problems):  # or else an alias read those keys
                return None, [found.problem(), *problems]
        return loaded, problems

    def _rounded(self, value: object, source: str | None) -> list[Problem]:
        """Decimals that have the look of a full float, as when an SDK has parsed them already."""
        if not self._has_decimals:
            return []
        if not any(self._fills_a_float(part) for level in levels(value) for part in level):
            return []
        if source is not None:  # a number that no float spells so has come straight from the model
            value = json.loads(source, strict=False, parse_float=read_float)
        text = "has too many digits for a JSON number. Write it as a string, with all of its digits"
        return [
            Problem(dotted(path), text, self.outline.field_at(path), False)
            for path, part in walk(value)
            if type(part) is float and self._fills_a_float(part) and self._is_decimal(path)
        ]

    @staticmethod
    def _fills_a_float(number: object) -> bool:
        """A float is sure to keep only 15 digits."""
        return isinstance(number, float) and (
            abs(number) >= 1e14 or float(f"{number:.15g}") != number
        )

    def _gives_the_same(self, retry: Callable[[], Any], loaded: object, problems: object) -> bool:
        try:
            again, faults = retry()
            if faults or problems:
                return bool(faults == problems)
            dumped = self._dump(again)
            # A default that differs each time, such as the time, proves no difference.
            return bool(dumped == self._dump(loaded) or dumped != self._dump(retry()[0]))
        except Exception:  # one of the model's own validators needs those keys
            return False

    def _validate(
        self, value: object, source: str | None, context: object
    ) -> tuple[Any, list[Problem]]:
        adapter = self._adapter
        try:
            if source is None:
                return adapter.validate_python(value, from_attributes=True, context=context), []
            # Pydantic reads a number as a float first, and only a string exactly.
            exact = with_numbers_quoted(source, self._is_decimal) if self._has_decimals else source
            return adapter.validate_json(exact, context=context), []
        except self._pydantic.ValidationError as error:
            details = error.errors(include_url=False, include_context=False)
        if details[0]["type"] == "json_invalid" and source and source != json.dumps(value):
            return self._validate(value, json.dumps(value), context)
        return None, [self._problem(detail) for detail in details[:MOST_PROBLEMS]]

    def _is_decimal(self, path: tuple[Any, ...]) -> bool:
        """Whether only a `Decimal` could take a fraction here, be it a number or a string."""
        schemas = self.outline.of_root
        for step in path:
            schemas = self.outline.inside(schemas, step)
        takers = [schema for schema in schemas if schema.get("type") in ("number", "string")]
        is_open = {} in schemas
        return bool(takers) and not is_open and all(_IS_DECIMAL in schema for schema in takers)

    def _dump(self, loaded: object) -> Any:
        return self._adapter.dump_python(loaded, by_alias=True, exclude_unset=True, warnings=False)

    def _problem(self, detail: Mapping[str, Any]) -> Problem:
        kind, steps, text = detail["type"], detail["loc"], detail["msg"]
        if kind == "missing":
            text = "is missing"
        elif isinstance(detail["input"], (str, int, float, type(None))):
            text += f" (found {quoted(detail['input'])})"
        is_unknown = kind in ("extra_forbidden", "unexpected_keyword_argument")
        field = UNKNOWN_KEY if is_unknown else self.outline.field_at(steps)
        return Problem(dotted(steps), text, field, is_unknown or bool(_SHOWN_BY_SHAPE.search(kind)))
