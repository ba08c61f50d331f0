"""Rewrite the words in a request's schemas, such as those of its tools and its `response_format`.

A schema is a setting, in which no policy looks for values. But an application may build one from
its data, as with an `enum` of a person's addresses. Only what describes or lists values is changed,
since names, addresses and keys must reach the provider as they are.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from feedback_middleware._support.clients import is_client
from feedback_middleware._support.objects import field, fields_of, is_record
from feedback_middleware._support.text import MAX_DEPTH
from feedback_middleware.adapters._contents import rebuilt
from feedback_middleware.adapters._walk import Change
from feedback_middleware.exceptions import ConfigurationError

_WORDS = frozenset(
    "enum const default example examples input_examples description title pattern".split()
)


def rewritten_schemas(value: object, change: Change, depth: int = 0, is_words: bool = False) -> Any:
    """The setting, or a copy of it. Raises if a text that would change stands in code."""
    if isinstance(value, str):
        changed = change(value) if is_words else value
        return value if changed == value else changed
    is_a_tool = depth > 0 and inspect.isroutine(value)
    if isinstance(value, type) or is_a_tool:
        _refuse_changes_in(value, change)
        return value
    parts: dict[Any, Any]
    if depth >= MAX_DEPTH:
        return value
    if isinstance(value, (list, tuple)):
        parts = dict(enumerate(value))
    elif isinstance(value, Mapping) or (is_record(value) and not is_client(value)):
        parts = fields_of(value)
    else:
        return value
    changes = {}
    for key, part in parts.items():
        changes[key] = rewritten_schemas(part, change, depth + 1, is_words or key in _WORDS)
    return rebuilt(value, parts, changes)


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
