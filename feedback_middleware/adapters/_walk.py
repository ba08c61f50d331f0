"""One pass over a value, which reads each of its texts and may change them in a copy.

A value is either someone's own data, in which everything counts, or an envelope: a provider's
message, response or chunk, whose `Layout` names the fields that are not text. `_contents` takes
data apart. `Walk` has what requests and answers share, and `AnswerWalk` is the walk for answers.
That for requests is in `_request_walk`.
"""

from __future__ import annotations

import enum
import json
import re
from abc import ABC, abstractmethod
from collections import UserString
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from feedback_middleware._support.documents import dumps, read_float
from feedback_middleware._support.objects import fields_of, is_mapping, is_model
from feedback_middleware._support.text import MAX_BYTES, MAX_DEPTH, too_deep, too_large
from feedback_middleware.adapters._contents import (
    CONTAINERS,
    SEQUENCES,
    Contents,
    contents_of,
    rebuilt,
)
from feedback_middleware.adapters._layout import Layout
from feedback_middleware.adapters._registry import (
    all_adapters,
    any_layout,
    is_from_an_sdk,
    owner_of,
)

Change = Callable[[str], str]

#: The name that a mapping's key stands under.
AS_KEY = "{"

_NO_TEXT = (int, float, enum.Enum, type(None))
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*"?)', re.DOTALL)


class Walk(ABC):
    """`change` is applied to each text that a copy can hold."""

    #: Whether to drop tokens even from parts whose text stays as it is.
    drops_tokens = False
    #: What it has passed over.
    has_summary = has_thinking = has_tokens = False
    _size = 0

    def __init__(self, change: Change | None = None) -> None:
        self._change = change
        self._objects: dict[tuple[int, bool], tuple[Any, Any]] = {}
        #: Each text, after the name of the key or field of someone's data that it stands under.
        self.named: list[tuple[str, str]] = []

    @property
    def texts(self) -> list[str]:
        return [text for _, text in self.named]

    @abstractmethod
    def envelope(self, value: object, layout: Layout, depth: int = 0) -> Any: ...

    @abstractmethod
    def _contents_of(self, value: object) -> Contents: ...

    @abstractmethod
    def _too_deep(self) -> Exception: ...

    def _skips(self, value: object) -> bool:
        """Whether this object holds nothing that a model sees or says."""
        return False

    def text(self, text: str, name: str = "") -> str:
        self._size += len(text) if text.isascii() else len(text.encode(errors="replace"))
        if not text:
            return text
        self.named.append((name, text))
        if self._size > MAX_BYTES:
            raise too_large()
        changed = text if self._change is None else self._change(text)
        return text if changed == text else changed

    def data(
        self, value: object, depth: int = 0, may_hold_envelopes: bool = True, name: str = ""
    ) -> Any:
        if type(value) is str and not value.startswith("data:"):
            return self.text(value, name)
        if value is None or isinstance(value, (bool, type)):
            return value
        if isinstance(value, enum.Enum):
            shown = value.value if isinstance(value, str) else [value.name, value.value]
            self._read(shown, depth, name)
            return value
        if isinstance(value, (int, float)):
            return self._number(value, name)
        if isinstance(value, (str, bytes, bytearray, memoryview)):
            return self._string(value, name)
        if isinstance(value, UserString):
            text = self.text(value.data, name)
            return value if text is value.data else UserString(text)
        if self._skips(value):
            return value
        if may_hold_envelopes and (layout := self._layout_of(value)):
            return self.envelope(value, layout, depth)
        if isinstance(value, CONTAINERS):
            return self._inside(value, depth, may_hold_envelopes, name)
        key = id(value), self._change is None
        if key not in self._objects:
            self._objects[key] = value, value  # it may lead back to itself
            self._objects[key] = value, self._inside(value, depth, may_hold_envelopes, name)
        return self._objects[key][1]

    def _inside(self, value: object, depth: int, may_hold_envelopes: bool, name: str) -> Any:
        if depth >= MAX_DEPTH:
            raise self._too_deep()
        parts, read_only = self._contents_of(value)
        changes, keys = {}, {}
        for key, part in parts.items():
            if is_mapping(value):
                keys[key] = self.data(key, depth + 1, False, AS_KEY)
            own_name = key if isinstance(key, str) else name
            changes[key] = self.data(part, depth + 1, may_hold_envelopes, own_name)
        settable = {id(part) for part in parts.values()} if read_only else set()
        for part in read_only:
            if id(part) not in settable:
                self._read(part, depth + 1, name)
        if any(new is not key for key, new in keys.items()):
            return _renamed(changes, keys)
        return rebuilt(value, parts, changes)

    def _read(self, value: object, depth: int, name: str = "") -> None:
        """For what would lose its type, or be refused by the provider, if it were changed."""
        change, self._change = self._change, None
        self.data(value, depth, name=name)
        self._change = change

    def _number(self, value: float, name: str) -> Any:
        """A long one may be a card or a phone number."""
        if digits := digits_of(value):
            self.text(digits, name)
        return value

    def _string(self, value: str | bytes | bytearray | memoryview, name: str = "") -> Any:
        if isinstance(value, str):
            return self.text(value, name)
        try:
            text = str(value, "utf-8")
        except UnicodeDecodeError:  # an image, a sound, an archive
            return value
        return value if (changed := self.text(text, name)) is text else changed.encode()

    def json(self, value: object, depth: int = 0) -> Any:
        """A tool's arguments. JSON text is read through its escapes, and stays JSON."""
        if not isinstance(value, str):
            return self.data(value, depth, False)
        try:
            parsed = json.loads(value, object_pairs_hook=_without_repeats, parse_float=read_float)
        except (ValueError, RecursionError):
            if "\\" not in value:
                return self.text(value)
            pieces = _JSON_STRING.split(value)
            text = "".join(
                self._literal(p) if i % 2 else self.text(p) for i, p in enumerate(pieces)
            )
            return value if text == value else text
        new = self.data(parsed, depth, False)
        return value if new is parsed else dumps(new)

    def _literal(self, literal: str) -> str:
        """One string of JSON that is broken. It may lack its closing quote."""
        for closing in ("", '"'):
            try:
                text = json.loads(literal + closing, strict=False)
            except ValueError:
                continue
            new = self.text(text)
            return literal if new is text else json.dumps(new).removesuffix(closing)
        return self.text(literal)

    def _passes_over(self, parts: Mapping[Any, Any]) -> bool:
        """Whether this whole block is thinking, or a summary that must go back as it came."""
        if isinstance(kind := parts.get("type"), str) and kind == "compaction":
            self.has_summary = True
        elif any_layout().is_thinking(parts):
            self.has_thinking = True
        else:
            return False
        return True

    def _rebuilt(
        self, value: object, parts: dict[Any, Any], changes: dict[Any, Any], tokens: list[str]
    ) -> Any:
        """`tokens` are the fields that spell the text again, and so go if that has changed."""
        self.has_tokens = self.has_tokens or bool(tokens)
        if self._change is None and not self.drops_tokens:
            return value
        if tokens and (self.drops_tokens or any(changes[k] is not parts[k] for k in changes)):
            changes.update((key, [] if isinstance(parts[key], list) else None) for key in tokens)
        return rebuilt(value, parts, changes)

    def _layout_of(self, value: object) -> Layout | None:
        if type(value) is list:
            return None
        if owner := owner_of(value):
            return owner.layout_of(value)
        if is_mapping(value):  # it may look like a chunk, but is one only in a stream
            return None
        return next(filter(None, (adapter.layout_of(value) for adapter in all_adapters())), None)


class AnswerWalk(Walk):
    #: Whether a tool's name and the like stay as they are.
    keeps_references = False

    def envelope(self, value: object, layout: Layout, depth: int = 0) -> Any:
        if type(value) is str:
            return self.text(value)
        if isinstance(value, _NO_TEXT):
            return value
        if isinstance(value, (str, bytes)):
            return self._string(value)
        if depth >= MAX_DEPTH:
            raise self._too_deep()
        if has_fields(value):
            parts = fields_of(value)
            if self._passes_over(parts):
                return value
        elif isinstance(value, SEQUENCES):
            parts = dict(enumerate(value))
        else:
            return self.data(value, depth)
        changes, tokens = {}, []
        for key, part in parts.items():
            if part is None or (key in layout.echoed and is_echoed(key, value)):
                continue
            if type(part) is int and key not in layout.values:
                continue
            treatment = layout.treatment(key, part, parts)
            if treatment == "skip":
                continue
            if treatment == "envelope" and not (self.keeps_references and key in layout.references):
                changes[key] = self.envelope(part, layout, depth + 1)
            elif treatment == "json":
                changes[key] = self.json(part, depth + 1)
            elif treatment == "data":
                changes[key] = self.data(part, depth + 1, False, name_of_data(key, part, layout))
            elif treatment == "tokens":
                tokens.append(key)
            elif treatment == "thinking" and part:
                self.has_thinking = True
        return self._rebuilt(value, parts, changes, tokens)

    def _contents_of(self, value: object) -> Contents:
        return contents_of(value, on_input=False)

    def _too_deep(self) -> Exception:
        return too_deep()


def digits_of(number: float) -> str | None:
    is_long = 10**6 < abs(number) < 10**20 and number == int(number)
    return str(int(number)) if is_long else None


def name_of_data(key: str, part: object, layout: Layout) -> str:
    """What a field of an envelope says its value is. A provider's own names say nothing."""
    return key if isinstance(part, (str, int)) and key not in layout.data else ""


def is_echoed(key: str, value: object) -> bool:
    owner = owner_of(value)
    return owner is not None and key in owner.layout.echoed


def has_fields(value: object) -> bool:
    """Whether a part of an envelope is a provider's, and no list or object of the application's."""
    if type(value) is list:
        return False
    if is_model(value) or is_mapping(value) or type(value) is SimpleNamespace:
        return True
    return is_from_an_sdk(value) and not isinstance(value, SEQUENCES)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise ValueError("parsing would hide the first of two values for one key")
    return entries


def _renamed(entries: dict[Any, Any], names: dict[Any, Any]) -> dict[Any, Any]:
    """Keys that became alike are numbered, so that no entry is lost."""
    result: dict[Any, Any] = {}
    for number, (key, entry) in enumerate(entries.items(), start=1):
        result[f"{names[key]} {number}" if names[key] in result else names[key]] = entry
    return result
