"""Feedback on a structured value: what is wrong where, and then the shape that is wanted.

`Outline` finds which part of a JSON Schema applies at a place. `shape_text` writes a schema as a
short template, such as `{"name": <string>}`.

Two faults are found here that schemas let through: keys that are ignored because they are
misplaced, and NaN, which slips past every bound.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

from feedback_middleware._support.text import FEEDBACK_LIMIT, MAX_DEPTH, shortened, too_deep
from feedback_middleware._types.failures import Rejection, bad_fields_of
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.validators._base import listed, quoted

MOST_PROBLEMS = 1000

Schema = Mapping[str, Any]
WHOLE_VALUE = "(the whole value)"
UNKNOWN_KEY = "(unknown key)"

SHAPE_LIMIT = 1200
_LIMITS = {
    "format": "format {}",
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}
_FORMATS = {"date": "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ", "time": "hh:mm:ssZ"}
#: What a shape says, so that it need not be said again beside one.
SHOWN_KEYWORDS = frozenset(
    [*_LIMITS, "type", "required", "enum", "const", "anyOf", "additionalProperties"]
)

_Steps = tuple[Any, ...]


class Problem(NamedTuple):
    #: Where it is in the answer, such as "lines.2.price".
    path: str
    text: str
    #: The same place in the schema's own words, such as "lines.*.price".
    field: str
    #: False for a requirement that a shape cannot show, such as a model's own validator.
    is_in_shape: bool = True


def dotted(steps: Iterable[Any]) -> str:
    return ".".join(map(str, steps)) or WHOLE_VALUE


def rejection(heading: str, problems: Sequence[Problem], wanted: str) -> Rejection:
    room = FEEDBACK_LIMIT - len(wanted) - 100
    unshown = [problem for problem in problems if not problem.is_in_shape]
    also = f"\n{bullets('Avoid these faults:', unshown, room)}" if unshown else ""
    faults = bullets(heading, problems, room)
    return Rejection(
        faults,
        feedback=f"{faults}\n{wanted}",
        wanted=wanted + also,
        fields=(problem.field for problem in problems),
    )


def with_wanted(failure: RetryableFailure, wanted: str) -> Rejection:
    """A fault of the whole answer, such as being cut off, followed by what is wanted."""
    fault = shortened(str(failure.feedback), FEEDBACK_LIMIT - len(wanted) - 1)
    return Rejection(
        failure.message, feedback=f"{fault}\n{wanted}", wanted=wanted, fields=bad_fields_of(failure)
    )


def bullets(heading: str, problems: Sequence[Problem], room: int = FEEDBACK_LIMIT) -> str:
    """Every problem by its path. If they do not all fit, the rest are named or counted."""
    lines, size = [heading], len(heading)
    for index, problem in enumerate(problems):
        line = f"- {shortened(problem.path, 120)}: {shortened(problem.text, 240)}"
        size += len(line) + 1
        if size > room * 0.7:
            rest = ", ".join(problem.path for problem in problems[index:])
            lines.append(f"- {len(problems) - index} more: {shortened(rest, room // 4)}")
            break
        lines.append(line)
    return "\n".join(lines)


# The schema's outline


class Outline:
    """Only for wording. What it cannot follow, such as a `$ref` to an anchor, it leaves vague."""

    def __init__(self, root: Any) -> None:
        self.root: Schema = root if isinstance(root, Mapping) else {}

    def target(self, schema: Schema) -> Any:
        """What the schema's `$ref` points to, if that is a path within the root."""
        reference = schema.get("$ref")
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            return None
        found: Any = self.root
        for step in unquote(reference).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, Mapping) else None
        return found

    def applying(self, schemas: Iterable[Any]) -> list[Schema]:
        """These schemas, and all others that may describe the same value."""
        found: dict[int, Schema] = {}
        waiting = list(schemas)
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, Mapping) and id(schema) not in found:
                found[id(schema)] = schema
                waiting += [self.target(schema), schema.get("then"), schema.get("else")]
                waiting += [*schema.get("allOf", ()), *alternatives(schema)]
        return list(found.values())

    def inside(self, schemas: list[Schema], step: Any) -> list[Schema]:
        """What applies to one member of a value that these schemas describe."""
        return self.applying(list(_named(schemas, step)) or _members(schemas, step))

    def field_at(self, steps: Iterable[Any]) -> str:
        """The path in the schema's own words, with `*` for a position or a key of the model's."""
        names, schemas = [], self.applying([self.root])
        for step in steps:
            if named := list(_named(schemas, step)):
                names.append(step)
                schemas = self.applying(named)
            elif isinstance(step, str) and any(map(_is_choice, schemas)):
                continue  # Pydantic puts the union member that it tried in the path
            elif members := self.applying(_members(schemas, step)):
                names.append("*")
                schemas = members
            else:
                break
        return ".".join(names) or WHOLE_VALUE


def alternatives(schema: Schema) -> list[Any]:
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ())]


def required_in(schema: Schema) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def _is_choice(schema: Schema) -> bool:
    return sum(option != {"type": "null"} for option in alternatives(schema)) > 1


def _named(schemas: list[Schema], step: Any) -> Iterator[Any]:
    for schema in schemas:
        if step in schema.get("properties", ()) or step in required_in(schema):
            yield schema.get("properties", {}).get(step)


def _members(schemas: list[Schema], step: Any) -> Iterator[Any]:
    for schema in schemas:
        if isinstance(step, int):
            yield from (schema.get("items"), *schema.get("prefixItems", ()))
        yield schema.get("additionalProperties")
        yield from schema.get("patternProperties", {}).values()


# Shapes


class _Detail(NamedTuple):
    depth: int
    choices: int
    fields: int


# The first that fits is used.
_DETAILS = (
    *(_Detail(8, choices, 200) for choices in (200, 12)),
    *(_Detail(depth, 12, 200) for depth in (4, 3, 2, 1)),
    *(_Detail(1, 4, fields) for fields in (40, 30, 20, 10, 3)),
)


class _TooLong(Exception):
    pass


def shape_text(outline: Outline, limit: int = SHAPE_LIMIT) -> str:
    """At most `limit` characters. A large schema loses its deepest parts first."""
    for detail in _DETAILS:
        with contextlib.suppress(_TooLong):
            return _Sketch(outline, detail, limit).value(outline.root, 0, ())
    return "<value>"


def json_type(outline: Outline) -> str | None:
    """The JSON type that the schema asks for, if it asks for just one."""
    schema = _flattened(outline, outline.root)
    options = [_flattened(outline, option) for option in alternatives(schema)]
    types = _types(schema) or {kind for option in options for kind in _types(option) or [""]}
    return next(iter(types)) or None if len(types) == 1 else None


class _Sketch:
    def __init__(self, outline: Outline, detail: _Detail, limit: int) -> None:
        self._outline, self._detail, self._limit = outline, detail, limit
        self._steps_left = limit  # references can make a small schema describe a vast value

    def value(
        self, given: Any, depth: int, within: tuple[int, ...], is_optional: bool = False
    ) -> str:
        """`within` identifies the schemas around this one, which it may refer back to."""
        forms = list(dict.fromkeys(self._forms(given, depth, within))) or ["any value"]
        text = " or ".join(forms)
        is_literal = len(forms) == 1 and text[0] in '{["' and text[-1] in '}]"'
        if is_optional:
            text = f"<{text}, optional>"
        elif not is_literal:
            text = f"<{text}>"
        if len(text) > self._limit:
            raise _TooLong
        return text

    def _forms(self, given: Any, depth: int, within: tuple[int, ...]) -> Iterator[str]:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _TooLong
        if not isinstance(given, Mapping):
            return
        schema = _flattened(self._outline, given)
        identity = id(self._outline.target(given) or given)
        if identity in within:
            yield f"another such {next(iter(_types(schema)), 'value')}"
        elif "const" in schema or "enum" in schema:
            yield self._choices([schema["const"]] if "const" in schema else schema["enum"])
        elif alternatives(schema) and "properties" not in schema:
            for option in alternatives(schema):
                typed = {"type": schema.get("type"), **option} if _is_untyped(option) else option
                yield from self._forms(typed, depth, (*within, identity))
        else:
            for kind in _types(schema):
                yield self._form(kind, schema, depth, (*within, identity))

    def _form(self, kind: str, schema: Schema, depth: int, within: tuple[int, ...]) -> str:
        text = kind
        if kind == "object" and depth < self._detail.depth:
            text = self._object(schema, depth + 1, within)
        elif kind == "array" and depth < self._detail.depth + 1:
            text = self._array(schema, depth + 1, within)
        limits = (
            words.format(_FORMATS.get(bound, bound) if keyword == "format" else _whole(bound))
            for keyword, words in _LIMITS.items()
            if kind != "null" and not isinstance(bound := schema.get(keyword, False), bool)
        )
        return ", ".join([text, *limits])

    def _object(self, schema: Schema, depth: int, within: tuple[int, ...]) -> str:
        required = dict.fromkeys(required_in(schema), True)
        fields = {**schema.get("properties", {})}
        fields |= {name: True for name in required if name not in fields}
        names = [name for name in fields if fields[name] is not False]
        is_cut = len(names) > self._detail.fields
        if is_cut:
            names = sorted(names, key=lambda name: name not in required)[: self._detail.fields]
        parts = [
            f"{_json(name)}: {self.value(fields[name], depth, within, name not in required)}"
            for name in names
        ]
        others = schema.get("additionalProperties")
        if not parts and others and isinstance(others, Mapping):
            parts, is_cut = [f"<key>: {self.value(others, depth, within)}"], True
        if not parts and others is not False:
            return "object"
        return "{" + ", ".join([*parts, "..."] if is_cut else parts) + "}"

    def _array(self, schema: Schema, depth: int, within: tuple[int, ...]) -> str:
        items = schema.get("items")
        fixed = items if isinstance(items, list) else schema.get("prefixItems", [])
        parts = [self.value(item, depth, within) for item in fixed]
        if items and isinstance(items, Mapping):
            parts += [self.value(items, depth, within), "..."]
        return f"[{', '.join(parts)}]" if parts else "array"

    def _choices(self, values: list[Any]) -> str:
        shown = ", ".join(map(_json, values[: self._detail.choices]))
        if len(values) > self._detail.choices:
            return f"one of {len(values)} values, such as {shown}"
        return shown if len(values) == 1 else f"one of {shown}"


def _flattened(outline: Outline, schema: Any) -> dict[str, Any]:
    """One schema with what its `$ref` and `allOf` add."""
    merged: dict[str, Any] = {}
    waiting, seen = [schema], set()
    for part in waiting:
        if isinstance(part, Mapping) and id(part) not in seen:
            seen.add(id(part))
            waiting += [outline.target(part), *part.get("allOf", ())]
            fields = {**part.get("properties", {}), **merged.get("properties", {})}
            required = [*required_in(merged), *required_in(part)]
            merged = {**part, **merged, "required": required}
            merged |= {"properties": fields} if fields else {}
    return merged


def _types(schema: Schema) -> list[str]:
    if kind := schema.get("type"):
        return [kind] if isinstance(kind, str) else [k for k in kind if isinstance(k, str)]
    if schema.get("properties") or schema.get("required"):
        return ["object"]
    return ["array"] if "items" in schema or "prefixItems" in schema else []


def _is_untyped(option: Any) -> bool:
    return isinstance(option, Mapping) and not option.keys() & {"type", "$ref"}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _whole(bound: Any) -> Any:
    """Some versions of Pydantic write a bound of 0 as 0.0."""
    return int(bound) if isinstance(bound, float) and bound.is_integer() else bound


# Misplaced keys


class Misplaced(NamedTuple):
    """Keys of the object at `steps` that hold what its own fields should."""

    steps: tuple[Any, ...]
    keys: list[str]
    text: str

    def problem(self) -> Problem:
        return Problem(dotted(self.steps), self.text, UNKNOWN_KEY)


def echo_in(value: Any, outline: Outline) -> list[Problem]:
    known = _known_fields(outline.applying([outline.root]))
    if not (known and isinstance(value, dict) and isinstance(value.get("properties"), dict)):
        return []
    is_schema = value.get("type") == "object" or "$schema" in value or "required" in value
    is_alike = is_schema and "properties" not in known and known & value["properties"].keys()
    if not (is_alike or value == outline.root):
        return []
    return [Problem(WHOLE_VALUE, "is the JSON Schema itself. Give data that fits it", WHOLE_VALUE)]


def misplaced_in(value: Any, outline: Outline) -> Iterator[Misplaced]:
    waiting: list[tuple[tuple[Any, ...], Any, list[Schema]]]
    waiting = [((), value, outline.applying([outline.root]))]
    while waiting:
        steps, part, schemas = waiting.pop()
        if isinstance(part, dict) and (found := _in_object(steps, part, schemas)):
            yield found
        elif schemas and isinstance(part, (dict, list)):
            members = part.items() if isinstance(part, dict) else enumerate(part)
            waiting += [
                ((*steps, key), member, outline.inside(schemas, key))
                for key, member in members
                if isinstance(member, (dict, list))
            ]


def without(value: Any, steps: tuple[Any, ...], keys: list[str]) -> Any:
    """A copy that lacks these keys at that place."""
    if not steps:
        return {key: part for key, part in value.items() if key not in keys}
    copy = value.copy()
    copy[steps[0]] = without(value[steps[0]], steps[1:], keys)
    return copy


def _in_object(steps: tuple[Any, ...], data: dict[str, Any], at: list[Schema]) -> Misplaced | None:
    known = _known_fields(at)
    if not known or any(s.get("additionalProperties") or "patternProperties" in s for s in at):
        return None
    unknown, absent = [key for key in data if key not in known], known - data.keys()
    by_spelling = {_spelling(name): name for name in absent}
    for key in unknown:
        if name := by_spelling.get(_spelling(str(key))):
            return Misplaced(steps, [key], f"has the key {quoted(key)}. Spell it {quoted(name)}")
        inner = data[key].keys() if isinstance(data[key], Mapping) else set()
        # Beside some real fields, an extra object that shares one name is no wrapper.
        if inner & absent and (inner <= known or len(unknown) == len(data)):
            text = f"has its fields wrapped in {quoted(key)}. Give them without that wrapper"
            return Misplaced(steps, [key], text)
    if data and len(unknown) == len(data):
        return Misplaced(steps, unknown, f"has none of the fields wanted, only {listed(unknown)}")
    return None


def _known_fields(schemas: list[Schema]) -> set[str]:
    return {name for schema in schemas for name in schema.get("properties", ())}


def _spelling(key: str) -> str:
    return "".join(filter(str.isalnum, key)).casefold()


# Numbers that are not finite


def non_finite(data: Any, outline: Outline | None = None) -> list[Problem]:
    places = itertools.islice(_places_of(data, _is_non_finite), MOST_PROBLEMS)
    return [_problem(steps, outline) for steps in places]


def spelled_non_finite(data: Any) -> set[_Steps]:
    """Where a string such as "NaN" stands, which Pydantic would make a number of."""
    return set(_places_of(data, _spells_one))


def made_non_finite(loaded: Any, places: set[_Steps], outline: Outline) -> list[Problem]:
    """Only at those places, as a field's default may well be infinite."""
    return [_problem(at, outline) for at in _places_of(loaded, _is_non_finite) if at in places]


def _problem(steps: _Steps, outline: Outline | None) -> Problem:
    field = (outline or Outline({})).field_at(steps)
    return Problem(dotted(steps), "must be a finite number", field, is_in_shape=False)


def _is_non_finite(value: Any) -> bool:
    if isinstance(value, Decimal):
        return not value.is_finite()
    return isinstance(value, float) and not math.isfinite(value)


def _spells_one(value: Any) -> bool:
    try:
        return isinstance(value, str) and not math.isfinite(float(value))
    except ValueError:
        return False


def _places_of(data: Any, is_sought: Callable[[Any], bool], steps: _Steps = ()) -> Iterator[_Steps]:
    if isinstance(data, (Mapping, list, tuple)):
        if len(steps) >= MAX_DEPTH:
            raise too_deep()
        for key, part in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _places_of(part, is_sought, (*steps, key))
    elif is_sought(data):
        yield steps
