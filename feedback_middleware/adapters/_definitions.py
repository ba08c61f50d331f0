"""Rewrite the words in a request's schemas, such as those of its tools and its `response_format`.

A schema is a setting, in which no policy looks for values. But an application may build one from
its data, as with an `enum` of a person's addresses. A schema's structure is never changed. Around a
schema only descriptions, examples and grammars are, since names, addresses and keys must reach the
provider as they are.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any, Literal

from feedback_middleware._support.clients import is_client
from feedback_middleware._support.objects import field, fields_of, is_record
from feedback_middleware._support.text import MAX_DEPTH
from feedback_middleware.adapters._contents import rebuilt
from feedback_middleware.adapters._walk import Change
from feedback_middleware.exceptions import ConfigurationError

#: Where a part stands: outside any schema, in one, among its properties, or in its words.
_Place = Literal["setting", "schema", "names", "words"]

_WORDS = frozenset(
    "enum const default example examples input_examples description title pattern "
    "definition".split()
)
_NAMES = frozenset("properties $defs defs definitions".split())
_STRUCTURE = frozenset(
    "type format name required $ref ref discriminator propertyOrdering property_ordering".split()
)
#: A shorter number may equal a value by chance.
_LONG_NUMBER = 10_000_000


def rewritten_schemas(value: object, change: Change, is_words: bool = False) -> Any:
    """The setting, or a copy of it. Raises if a value stands where no placeholder fits."""
    return _SchemaWalk(change).part(value, "words" if is_words else "setting", 0)


class _SchemaWalk:
    def __init__(self, change: Change) -> None:
        self._change = change
        #: Each container is read once. It is kept beside its result, so that its id stays its own.
        self._seen: dict[tuple[int, _Place], tuple[object, object]] = {}

    def part(self, value: object, place: _Place, depth: int) -> Any:
        if isinstance(value, str):
            return value if place == "setting" else self._text(value)
        if isinstance(value, int):
            if place == "words" and abs(value) >= _LONG_NUMBER:
                self._refuse_in(str(value), "a number")
            return value
        is_a_tool = depth > 0 and inspect.isroutine(value)
        if isinstance(value, type) or is_a_tool:
            _refuse_changes_in(value, self._change)
            return value
        parts: dict[Any, Any]
        if depth >= MAX_DEPTH:
            return value
        if (seen := (id(value), place)) in self._seen:
            return self._seen[seen][1]
        if isinstance(value, (list, tuple)):
            parts = dict(enumerate(value))
        elif isinstance(value, Mapping) or (is_record(value) and not is_client(value)):
            parts = fields_of(value)
        else:
            return value
        self._seen[seen] = value, value
        changes = {}
        for key, part in parts.items():
            if key == "metadata" and place == "setting":  # no model reads it
                continue
            if isinstance(key, str) and not key.isidentifier():  # else it is a name in code
                self._refuse_in(key, "a key")
            changes[key] = self.part(part, _place_under(key, place), depth + 1)
        self._seen[seen] = value, rebuilt(value, parts, changes)
        return self._seen[seen][1]

    def _text(self, text: str) -> str:
        changed = self._change(text)
        if "\\" in changed:
            self._refuse_in(changed.replace("\\", ""), "an escaped pattern")
        return text if changed == text else changed

    def _refuse_in(self, text: str, what: str) -> None:
        if self._change(text) != text:
            raise ConfigurationError(
                f"A schema holds a masked value in {what}, where no placeholder fits. List it as "
                f"a string in an enum, or if it is public, name it in the policy's allow=."
            )


def _place_under(key: object, place: _Place) -> _Place:
    if place == "words" or not isinstance(key, str):
        return place
    if place == "names":
        return "schema"
    if key in _WORDS or key.endswith("_description"):
        return "words"
    if key in _NAMES:
        return "names"
    if key in _STRUCTURE:
        return "setting"
    if key == "parameters" or key.endswith(("schema", "Schema")):
        return "schema"
    return place


def _refuse_changes_in(kind: Any, change: Change) -> None:
    if inspect.isroutine(kind):  # Gemini and Ollama make a schema of these
        types = field(kind, "__annotations__") or {}
        defaults = [field(kind, "__defaults__"), field(kind, "__kwdefaults__")]
        schema: object = {"description": [kind.__doc__, repr(types), repr(defaults)], "of": types}
    elif hasattr(kind, "model_json_schema"):
        schema = _schema_of(kind)
    else:
        return
    if rewritten_schemas(schema, change) is not schema:
        raise ConfigurationError(
            f"The schema of {kind.__name__} holds a value that is masked, and code cannot be "
            f"given a placeholder. Pass the schema as a dict, or if the value is public, name it "
            f"in the policy's allow=."
        )


@functools.lru_cache(maxsize=128)
def _schema_of(kind: Any) -> object:
    try:
        return kind.model_json_schema()
    except Exception:  # it has none, so none is sent
        return None
