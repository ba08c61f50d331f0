"""Check data against a JSON Schema, with the jsonschema library. Nothing is ever fetched.

A few keywords are replaced, where the library strays from the specification or is slow. So are the
formats that it lets through unless further packages are installed. Python's `re` reads every
pattern if `regress` is missing, and always decides which keys `unevaluatedProperties` applies to.
"""

from __future__ import annotations

import contextlib
import copy
import datetime
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

from feedback_middleware._support.objects import plain_data
from feedback_middleware._support.runtime import import_extra
from feedback_middleware._support.text import too_deep
from feedback_middleware.exceptions import ConfigurationError, MissingExtraError
from feedback_middleware.validators._base import listed, quoted
from feedback_middleware.validators._schema_feedback import (
    MOST_PROBLEMS,
    UNKNOWN_KEY,
    Outline,
    Problem,
    dotted,
    echo_in,
    misplaced_in,
    non_finite,
    required_in,
)
from feedback_middleware.validators._shapes import SHOWN_KEYWORDS

_CHOICES = ("anyOf", "oneOf")

_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)"
_SCHEME = r"[A-Za-z][A-Za-z\d+.-]*:"
_URI = r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[\dA-Fa-f]{2})*"
_IRI = _URI.replace(r"[\w", "[\u00a1-\U0010ffff\\w", 1)
_LABEL = r"(?!-)[A-Za-z\d-]{1,63}(?<!-)"
_POINTER = r"(?:/(?:[^~/]|~[01])*)*"
_PATTERNS = {
    "date-time": rf"(?P<date>\d{{4}}-\d\d-\d\d)[Tt]{_TIME}",
    "time": _TIME,
    "duration": r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+S)?)?)",
    "uri": _SCHEME + _URI,
    "uri-reference": _URI,
    "iri": _SCHEME + _IRI,
    "iri-reference": _IRI,
    "hostname": rf"(?!.{{254}}){_LABEL}(?:\.{_LABEL})*",
    "email": r'(?:[^\s@"]+|"[^"]*")@[^\s@]+',
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*)(?:#|{_POINTER})",
}


class JsonSchema:
    def __init__(self, schema: Mapping[str, Any] | bool) -> None:
        jsonschema = import_extra("jsonschema", "jsonschema", "Checking against a JSON Schema")
        import referencing

        self._schema = schema if isinstance(schema, bool) else dict(schema)
        self.outline = Outline(self._schema)
        body = copy.deepcopy(self._schema)
        draft = jsonschema.validators.validator_for(body)
        try:
            draft.check_schema(body, format_checker=None)  # it takes patterns for Python's
        except jsonschema.SchemaError as error:
            raise ConfigurationError(f"The JSON Schema is not valid: {error.message}") from error
        parts = _subschemas(body)
        require_usable_patterns(parts)
        for part in parts:
            # With $schema in place, a $ref would switch back to the library's own keywords.
            if jsonschema.validators.validator_for(part, default=None) is draft:
                del part["$schema"]
        corrected = jsonschema.validators.extend(draft, corrected_keywords(draft))
        self._validator = corrected(
            body, registry=referencing.Registry(), format_checker=format_checker(draft)
        )

    def __reduce__(self) -> Any:
        return JsonSchema, (self._schema,)

    def load(
        self, value: object, source: str | None = None, context: object = None
    ) -> tuple[Any, list[Problem]]:
        try:
            data = value if source else json.loads(json.dumps(value, default=plain_data))
            if problems := non_finite(data, self.outline) or echo_in(data, self.outline):
                return value, problems
            errors = list(itertools.islice(self._validator.iter_errors(data), MOST_PROBLEMS))
        except RecursionError:
            raise too_deep() from None
        if not errors:
            return value, []
        # Misplaced keys are no fault under the specification, but are often the cause of one.
        causes = [
            found.problem() for found in itertools.islice(misplaced_in(data, self.outline), 1)
        ]
        faults = dict.fromkeys(problem for error in errors for problem in self._problems(error))
        return value, [*causes, *faults]

    def _problems(self, error: Any) -> Iterator[Problem]:
        steps, keyword = list(error.absolute_path), error.validator
        if keyword == "required" and isinstance(error.validator_value, list):
            for path in ([*steps, n] for n in error.validator_value if n not in error.instance):
                yield Problem(dotted(path), "is missing", self.outline.field_at(path))
            return
        if keyword in _CHOICES:
            yield from self._problems_of_choice(error)
            return
        # The message opens with the whole value, which would push out what is wanted.
        text = error.message.replace(repr(error.instance), quoted(error.instance), 1)
        is_unknown = keyword in ("additionalProperties", "unevaluatedProperties")
        field = UNKNOWN_KEY if is_unknown else self.outline.field_at(steps)
        yield Problem(dotted(steps), text, field, keyword in SHOWN_KEYWORDS)

    def _problems_of_choice(self, error: Any) -> list[Problem]:
        """The faults of the variant that was meant, or else what would select one."""
        steps = list(error.absolute_path)

        def problem(text: str, *more: object) -> list[Problem]:
            return [Problem(dotted([*steps, *more]), text, self.outline.field_at([*steps, *more]))]

        if not error.context:
            keys = (required_in(v) for v in error.validator_value if isinstance(v, Mapping))
            given = error.instance if isinstance(error.instance, dict) else ()
            clash = dict.fromkeys(key for names in keys for key in names if key in given)
            has = f", as it has {listed(clash)}" if len(clash) > 1 else ""
            return problem(f"fits several of the allowed forms{has}, but must fit exactly one")
        variants = _variants_in(error)
        fitting = [faults for faults in variants if not any(map(_rules_out_value, faults))]
        if not fitting:
            allowed = (f for faults in variants for f in faults if _rules_out_value(f))
            return problem(f"must be {_allowed_by(allowed)} (found {quoted(error.instance)})")
        tag = _tag_of(fitting)
        meant = [faults for faults in fitting if not _tag_faults(faults, tag)]
        if not meant:
            allowed = (fault for faults in fitting for fault in _tag_faults(faults, tag))
            found = quoted(error.instance[tag])
            return problem(f"must be {_allowed_by(allowed)} (found {found})", tag)
        readings = [
            list(dict.fromkeys(found for fault in faults for found in self._problems(fault)))
            for faults in meant
        ]
        if len(readings) == 1:
            return readings[0]
        if common := [found for found in readings[0] if all(found in other for other in readings)]:
            return common
        # A fault inside a field shows that the variant has that field.
        ranks = [
            (not any(f.path for f in faults), len(r))
            for faults, r in zip(meant, readings, strict=True)
        ]
        best = [r for r, rank in zip(readings, ranks, strict=True) if rank == min(ranks)]
        if len(best) == 1:
            return best[0]
        ways = dict.fromkeys(", ".join(f"{p.path} {p.text}" for p in way) for way in best)
        return problem(f"fits none of the allowed forms. Fix one of these: {'; or '.join(ways)}")


def _variants_in(error: Any) -> list[list[Any]]:
    """The faults of each variant of a choice. A variant that is a choice itself gives its own."""
    by_variant: dict[int, list[Any]] = {}
    for fault in error.context:
        # A variant that is `false` leaves no path.
        by_variant.setdefault(next(iter(fault.relative_schema_path), -1), []).append(fault)
    variants = []
    for faults in by_variant.values():
        first = faults[0]
        is_choice = len(faults) == 1 and first.validator in _CHOICES and first.context
        variants += _variants_in(first) if is_choice and not first.path else [faults]
    return variants


def _rules_out_value(fault: Any) -> bool:
    return not fault.path and fault.validator in ("type", "const", "enum")


def _tag_faults(faults: list[Any], tag: object) -> list[Any]:
    return [f for f in faults if f.validator in ("const", "enum") and list(f.path) == [tag]]


def _tag_of(variants: list[list[Any]]) -> Any:
    """The key whose fixed values rule out the most variants, if there is a choice."""
    keys = Counter(
        key
        for faults in variants
        for key in {f.path[0]: 1 for f in faults if f.path and _tag_faults([f], f.path[0])}
    )
    return keys.most_common(1)[0][0] if keys and len(variants) > 1 else None


def _allowed_by(faults: Iterable[Any]) -> str:
    words = []
    for fault in faults:
        given = fault.validator_value
        values = given if isinstance(given, list) and fault.validator != "const" else [given]
        words += [f"of type {v}" if fault.validator == "type" else quoted(v) for v in values]
    return " or ".join(dict.fromkeys(words))


def _subschemas(schema: object) -> list[dict[str, Any]]:
    """The schema and all within it, once each `$ref` is known to lead somewhere."""
    import referencing.exceptions
    import referencing.jsonschema
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    root = referencing.Resource.from_contents(schema, referencing.jsonschema.DRAFT202012)
    resources = [(root, REGISTRY.resolver_with_root(root))]  # it holds the drafts' own schemas
    for resource, resolver in resources:
        resources += [(part, resolver.in_subresource(part)) for part in resource.subresources()]
        for key in ("$ref", "$dynamicRef"):
            reference = resource.contents.get(key) if isinstance(resource.contents, dict) else None
            try:
                if isinstance(reference, str):
                    resolver.lookup(reference)
            except referencing.exceptions.Unresolvable as error:
                raise ConfigurationError(
                    f"The JSON Schema's $ref {error.ref!r} is not in the schema, and is never "
                    f"fetched. Copy what it points to into $defs."
                ) from None
    return [resource.contents for resource, _ in resources if isinstance(resource.contents, dict)]


def corrected_keywords(draft: Any) -> dict[str, Callable[..., Any]]:
    from jsonschema import ValidationError

    def unique_items(
        validator: Callable[..., Any], is_on: bool, items: object, _: object
    ) -> Iterator[Any]:
        # The library's own compares every pair.
        if is_on and isinstance(items, list) and len(set(map(_as_hashable, items))) < len(items):
            yield ValidationError("must not hold the same item twice")

    def multiple_of(validator: Any, step: Any, number: Any, _: object) -> Iterator[Any]:
        # As decimals: in binary, 19.99 is no multiple of 0.01.
        if validator.is_type(number, "number") and Fraction(str(number)) % Fraction(str(step)):
            yield ValidationError(f"{number!r} is not a multiple of {step}")

    def pattern(
        validator: Callable[..., Any], source: str, text: object, _: object
    ) -> Iterator[Any]:
        if isinstance(text, str) and not searcher(source)(text):
            yield ValidationError(f"{text!r} does not match {source!r}")

    def pattern_properties(validator: Any, schemas: Any, data: Any, _: object) -> Iterator[Any]:
        for source, schema in schemas.items() if isinstance(data, dict) else ():
            for key in filter(searcher(source), data):
                yield from validator.descend(data[key], schema, path=key, schema_path=source)

    def additional_properties(validator: object, others: Any, data: Any, schema: Any) -> Any:
        if isinstance(data, dict) and "patternProperties" in schema:
            searches = [searcher(source) for source in schema["patternProperties"]]
            data = {k: part for k, part in data.items() if not any(s(k) for s in searches)}
            schema = {"properties": schema.get("properties", {})}
        return draft.VALIDATORS["additionalProperties"](validator, others, data, schema)

    return {
        "uniqueItems": unique_items,
        "multipleOf": multiple_of,
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
    }


def require_usable_patterns(schemas: list[dict[str, Any]]) -> None:
    for_keys = [source for schema in schemas for source in schema.get("patternProperties", ())]
    for source in (*for_keys, *(schema["pattern"] for schema in schemas if "pattern" in schema)):
        searcher(source)
    if any("unevaluatedProperties" in schema for schema in schemas):
        for source in for_keys:
            try:
                re.compile(source)
            except re.error as error:
                raise ConfigurationError(
                    f"Beside unevaluatedProperties, Python must be able to read the pattern "
                    f"{source!r}: {error}. Use additionalProperties instead."
                ) from None


@functools.lru_cache(maxsize=512)
def searcher(source: str) -> Callable[[str], Any]:
    """ECMAScript's reading of a pattern, as specified. Python's serves where that has none."""
    missing = None
    try:
        regress = import_extra("regress", "jsonschema", f"The pattern {source!r}")
        with contextlib.suppress(regress.RegressError):
            find = regress.Regex(source, "u").find
            return lambda text: find(text.encode(errors="replace").decode())  # lone surrogates
    except MissingExtraError as error:
        missing = error
    try:
        return re.compile(source).search
    except re.error as error:
        invalid = f"The JSON Schema is not valid: {source!r} is no regular expression ({error})."
        raise missing or ConfigurationError(invalid) from error


def _as_hashable(value: object) -> Any:
    if isinstance(value, dict):
        return frozenset(zip(value, map(_as_hashable, value.values()), strict=True))
    if isinstance(value, list):
        return tuple(map(_as_hashable, value))
    return (bool, value) if isinstance(value, bool) else value  # true is not 1


def format_checker(draft: Any) -> Any:
    import jsonschema

    checker = jsonschema.FormatChecker(formats=())
    # Earlier drafts do not define some formats, such as "date", that their schemas use anyway.
    checker.checkers.update(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
    checker.checkers.update(draft.FORMAT_CHECKER.checkers)
    for name, pattern in _PATTERNS.items():
        checker.checks(name, raises=ValueError)(functools.partial(_fits, pattern))
    return checker


def _fits(pattern: str, value: object) -> bool:
    if not isinstance(value, str):
        return True
    found = re.fullmatch(pattern, value, re.ASCII)
    if found and "date" in found.groupdict():
        datetime.date.fromisoformat(found["date"])
    return found is not None
