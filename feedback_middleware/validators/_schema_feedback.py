"""Feedback on a structured value: what is wrong where, and then the shape that is wanted.

`Outline` finds which part of a JSON Schema applies at a place. `_shapes` writes the shape.

Two faults are found here that schemas let through: keys that are ignored because they are
misplaced, and NaN, which slips past every bound.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

from feedback_middleware._support import objects
from feedback_middleware._support.documents import WHOLE_VALUE, Path, levels, walk
from feedback_middleware._support.text import FEEDBACK_LIMIT, MAX_DEPTH, shortened, too_deep
from feedback_middleware._types.failures import Rejection, bad_fields_of
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.validators._base import listed, quoted

MOST_PROBLEMS = 1000

Schema = Mapping[str, Any]
UNKNOWN_KEY = "(unknown key)"

_MAY_SPELL_ONE = (str, float, Decimal)
_PLAIN = frozenset([str, int, float, bool, type(None)])
# All the characters of which `float` can make a number.
_NUMBER_LIKE = re.compile(r"[\s\d_.+\-einfaty]+", re.IGNORECASE)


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
        # A patch cannot take a key away, and so cannot fix one that is unknown.
        places=() if UNKNOWN_KEY in (p.field for p in problems) else (p.path for p in problems),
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

    def __init__(self, root: object) -> None:
        self.root: Schema = root if isinstance(root, Mapping) else {}

    @objects.computed_once
    def of_root(self) -> list[Schema]:
        """The schemas that may describe the whole value."""
        return self.applying([self.root])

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

    def inside(self, schemas: list[Schema], step: object) -> list[Schema]:
        """What applies to one member of a value that these schemas describe."""
        return self.applying(list(_named(schemas, step)) or _members(schemas, step))

    def field_at(self, steps: Iterable[Any]) -> str:
        """The path in the schema's own words, with `*` for a position or a key of the model's."""
        names, schemas = [], self.of_root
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


def _named(schemas: list[Schema], step: object) -> Iterator[Any]:
    for schema in schemas:
        if step in schema.get("properties", ()) or step in required_in(schema):
            yield schema.get("properties", {}).get(step)


def _members(schemas: list[Schema], step: object) -> Iterator[Any]:
    for schema in schemas:
        if isinstance(step, int):
            fixed = schema.get("prefixItems", ())
            yield fixed[step] if step < len(fixed) else schema.get("items")
        yield schema.get("additionalProperties")
        yield from schema.get("patternProperties", {}).values()


# Misplaced keys


class Misplaced(NamedTuple):
    """Keys of the object at `steps` that hold what its own fields should."""

    steps: Path
    keys: list[str]
    text: str

    def problem(self) -> Problem:
        return Problem(dotted(self.steps), self.text, UNKNOWN_KEY)


def echo_in(value: object, outline: Outline) -> list[Problem]:
    if not (isinstance(value, dict) and isinstance(value.get("properties"), dict)):
        return []
    if not (known := _known_fields(outline.of_root)):
        return []
    is_schema = value.get("type") == "object" or "$schema" in value or "required" in value
    is_alike = is_schema and "properties" not in known and known & value["properties"].keys()
    if not (is_alike or value == outline.root):
        return []
    return [Problem(WHOLE_VALUE, "is the JSON Schema itself. Give data that fits it", WHOLE_VALUE)]


def misplaced_in(value: object, outline: Outline) -> Iterator[Misplaced]:
    root = outline.of_root
    waiting: list[tuple[Path, Any, list[Schema], set[str]]] = [
        ((), value, root, _known_fields(root))
    ]
    while waiting:
        steps, part, schemas, known = waiting.pop()
        if isinstance(part, dict) and (found := _in_object(steps, part, schemas, known)):
            yield found
        elif schemas and isinstance(part, list):
            inside = outline.inside(schemas, 0)  # the same for every item
            known = _known_fields(inside)
            for at, item in enumerate(part):
                is_flat = type(item) is dict and _PLAIN.issuperset(map(type, item.values()))
                if not (is_flat and known.issuperset(item)):  # as most items are
                    waiting.append(((*steps, at), item, inside, known))
        elif schemas and isinstance(part, dict):
            for key, member in part.items():
                if isinstance(member, (dict, list)):
                    inside = outline.inside(schemas, key)
                    waiting.append(((*steps, key), member, inside, _known_fields(inside)))


def without(value: object, steps: Path, keys: list[str]) -> Any:
    """A copy that lacks these keys at that place."""
    kept = {key: part for key, part in objects.field(value, *steps).items() if key not in keys}
    return objects.updated_at(value, steps, kept)


def _in_object(
    steps: Path, data: dict[str, Any], at: list[Schema], known: set[str]
) -> Misplaced | None:
    if not known or data.keys() <= known:
        return None
    if any(s.get("additionalProperties") or "patternProperties" in s for s in at):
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


def non_finite(data: object, outline: Outline | None = None) -> list[Problem]:
    places = itertools.islice(_places_of(data, _is_non_finite), MOST_PROBLEMS)
    return [_problem(steps, outline) for steps in places]


def maybe_non_finite(data: object) -> set[Path]:
    """Where such a number stands, or a string such as "NaN", of which Pydantic would make one."""
    for depth, level in enumerate(levels(data)):
        suspects = [part for part in level if isinstance(part, _MAY_SPELL_ONE)]
        if depth > MAX_DEPTH or any(map(_spells_one, suspects)):
            return set(_places_of(data, _spells_one))
    return set()


def made_non_finite(loaded: object, places: set[Path], outline: Outline) -> list[Problem]:
    """Only at those places, as a field's default may well be infinite."""
    return [_problem(at, outline) for at in _places_of(loaded, _is_non_finite) if at in places]


def _problem(steps: Path, outline: Outline | None) -> Problem:
    field = (outline or Outline({})).field_at(steps)
    return Problem(dotted(steps), "must be a finite number", field, is_in_shape=False)


def _is_non_finite(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return isinstance(value, Decimal) and not value.is_finite()


def _spells_one(value: object) -> bool:
    if not isinstance(value, str):
        return _is_non_finite(value)
    try:
        return _NUMBER_LIKE.fullmatch(value) is not None and not math.isfinite(float(value))
    except ValueError:
        return False


def _places_of(data: object, is_sought: Callable[[Any], bool]) -> Iterator[Path]:
    for path, part in walk(data):
        if len(path) > MAX_DEPTH:
            raise too_deep()
        if is_sought(part):
            yield path
