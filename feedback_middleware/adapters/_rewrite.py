"""Read every text in a request, a response or a parsed value, or rewrite them in a copy.

`Walk` makes one pass over a value. A value is either someone's own data, in which everything
counts, or an envelope: a provider's message, response or chunk, whose `Layout` names the fields
that are not text. What could be read only by running it or using it up is refused.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
import json
import re
import sys
import types
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from typing import Any, Literal, NamedTuple

from feedback_middleware._callables.arguments import CONVERSATION_NAMES
from feedback_middleware._support.objects import (
    COLLECTIONS,
    field,
    fields_of,
    has_own_text,
    is_from,
    is_model,
    parts_of,
    with_parts,
)
from feedback_middleware._support.text import MAX_BYTES, MAX_DEPTH, too_deep, too_large
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._base import Author, author_by_role
from feedback_middleware.adapters._layout import COMMON, Layout, is_data_url
from feedback_middleware.adapters._registry import all_adapters, any_layout, owner_of
from feedback_middleware.exceptions import ConfigurationError

Change = Callable[[str], str]
#: Whose words to reach in a request. "outside" is the person and the tools.
Whose = Literal["outside", "person", "all"]

_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*"?)', re.DOTALL)

_OUT_OF_REACH = {("inside", "outside"), ("inside", "person"), ("tool", "person")}

_PLAIN = (str, bytes, dict, *COLLECTIONS)
_ATTRIBUTES = (property, functools.cached_property, types.MemberDescriptorType)


class Chunks(list[Any]):
    """A stream's chunks, where no adapter knows how to join them."""


def texts_in(value: Any, *, on_input: bool = False, whose: Whose = "outside") -> list[str]:
    """Each text, in order. Raises `ConfigurationError` if a part of the value cannot be read.

    In a request, `whose` is "outside" for what the person and the tools wrote, "person" for the
    person's own turns, and "all" for everything that leaves for the model.
    """
    found: list[str] = []
    if not on_input:
        refuse_unusable(value)
    reach = whose if on_input else None
    _walked(value, Walk(None, found.append, reach), reach)
    return found


def named_texts_in(
    value: Any, *, on_input: bool = False, whose: Whose = "outside"
) -> list[tuple[str, str]]:
    """Each text of someone's data that stands under a key or field, after that name."""
    reach = whose if on_input else None
    walk = Walk(None, len, reach)
    _walked(value, walk, reach)
    return walk.named


def rewritten(
    value: Any, change: Change, *, on_input: bool = False, whose: Whose = "outside"
) -> Any:
    """The value with `change` applied to each text. Only the parts that change are copied.

    Numbers, enums and properties stay as they are, so read the result again for what is left.
    """
    reach = whose if on_input else None
    return _walked(value, Walk(change, len, reach), reach)


def texts_across(value: Any) -> list[str]:
    """For `Chunks`, each field's text run together, as a word may be split between two."""
    columns: dict[tuple[type, int, int], list[str]] = {}
    for chunk in value if isinstance(value, Chunks) else ():
        texts = texts_in([chunk])
        for position, text in enumerate(texts):
            columns.setdefault((type(chunk), len(texts), position), []).append(text)
    return ["".join(column) for column in columns.values()]


def refuse_unusable(answer: Any) -> None:
    """Raise if this stands where an answer should, and is none."""
    if isinstance(answer, (bytes, bytearray)):
        decoded(answer)
    elif adapter := owner_of(answer):
        adapter.refuse_unusable(answer)


def decoded(answer: bytes | bytearray) -> str:
    try:
        return answer.decode()
    except UnicodeDecodeError as error:
        raise ConfigurationError(
            "The answer is bytes that are not UTF-8, so it cannot be read as text. Decode it in "
            "the function, or with extract=."
        ) from error


def _walked(value: Any, walk: Walk, whose: Whose | None) -> Any:
    if isinstance(value, Request):
        args = [arg if _is_client(arg) else walk.data(arg) for arg in value.args]
        return Request(*args, **_arguments(value.kwargs, walk, whose))
    if whose == "all" and isinstance(value, Mapping) and isinstance(value.get("messages"), list):
        return _arguments(value, walk, whose)  # a request's body
    return walk.data(value)


def _arguments(arguments: Any, walk: Walk, whose: Whose | None, is_group: bool = False) -> Any:
    layout, parts, changes = any_layout(), fields_of(arguments), {}
    has_conversation = any(name in parts for name in CONVERSATION_NAMES)
    # In a function of one's own, `thread` or `options` may be what the prompt is made from.
    is_sdk_call = is_group or (has_conversation and any(a.model_in(parts) for a in all_adapters()))
    settings = layout.settings if is_sdk_call else COMMON.settings
    for name, part in parts.items():
        if name in CONVERSATION_NAMES:
            changes[name] = walk.data(part)
        elif name in settings or _is_client(part):
            continue
        elif whose != "all":
            if not (has_conversation or name in layout.instructions | layout.groups):
                changes[name] = walk.data(part)
        elif name in layout.groups and (isinstance(part, Mapping) or is_model(part)):
            changes[name] = _arguments(part, walk, whose, is_group=True)
        elif name in layout.instructions:
            changes[name] = walk.envelope(part, layout)
        elif not (has_conversation and layout.is_label(name, part)):
            changes[name] = walk.data(part)
    return with_parts(arguments, parts, changes)


def _is_client(value: Any) -> bool:
    """An SDK's object that is no message: a client, or its mark for an absent argument."""
    return not is_model(value) and any(is_from(value, a.packages) for a in all_adapters())


# The walk


class Walk:
    """`note` sees each text, and `change` those that a copy can hold. On output, no `whose`."""

    def __init__(
        self, change: Change | None, note: Callable[[str], Any], whose: Whose | None
    ) -> None:
        self._change, self._note, self._whose = change, note, whose
        self._size = 0
        self._objects: dict[tuple[int, bool], tuple[Any, Any]] = {}
        #: Whether to drop tokens even from parts whose text stays as it is.
        self.drops_tokens = False
        #: Each text of someone's data that stands under a key or field, with that name.
        self.named: list[tuple[str, str]] = []

    def text(self, text: str) -> str:
        self._size += len(text) if text.isascii() else len(text.encode(errors="replace"))
        if not text:
            return text
        self._note(text)
        if self._size > MAX_BYTES:
            raise too_large()
        changed = text if self._change is None else self._change(text)
        return text if changed == text else changed

    def data(self, value: Any, depth: int = 0, may_hold_envelopes: bool = True) -> Any:
        if value is None or isinstance(value, (bool, type)):
            return value
        if isinstance(value, enum.Enum):
            self._read(value.value if isinstance(value, str) else [value.name, value.value], depth)
            return value
        if isinstance(value, (int, float)):
            if 10**6 < abs(value) < 10**20 and value == int(value):  # a card or a phone number
                self._read(str(int(value)), depth)
            return value
        if isinstance(value, (str, bytes, bytearray, memoryview)):
            return self._string(value)
        if may_hold_envelopes and (layout := self._layout_of(value)):
            return self.envelope(value, layout, depth)
        if isinstance(value, (Mapping, *COLLECTIONS)):
            return self._inside(value, depth, may_hold_envelopes)
        key = id(value), self._change is None
        if key not in self._objects:
            self._objects[key] = value, value  # it may lead back to itself
            self._objects[key] = value, self._inside(value, depth, may_hold_envelopes)
        return self._objects[key][1]

    def _inside(self, value: Any, depth: int, may_hold_envelopes: bool) -> Any:
        if depth >= MAX_DEPTH:
            raise too_deep()
        parts, fixed = _contents_of(value, on_input=self._whose is not None)
        changes = {k: self.data(part, depth + 1, may_hold_envelopes) for k, part in parts.items()}
        for key, part in parts.items():
            if isinstance(key, str):
                listed = part if isinstance(part, (list, tuple)) else [part]
                self.named += [(key, text) for text in listed if type(text) is str and text]
        for part in fixed:
            if not any(part is known for known in parts.values()):
                self._read(part, depth + 1)
        if isinstance(value, Mapping):
            keys = {key: self.data(key, depth + 1, False) for key in parts}
            if any(new is not key for key, new in keys.items()):
                return _renamed(changes, keys)
        return with_parts(value, parts, changes)

    def _read(self, value: Any, depth: int) -> None:
        """For what would lose its type if it were changed."""
        change, self._change = self._change, None
        self.data(value, depth)
        self._change = change

    def _string(self, value: str | bytes | bytearray | memoryview) -> Any:
        if isinstance(value, str):
            return value if self._whose and is_data_url(value) else self.text(value)
        try:
            text = str(value, "utf-8")
        except UnicodeDecodeError:  # an image, a sound, an archive
            return value
        return value if (changed := self.text(text)) is text else changed.encode()

    def json(self, value: Any, depth: int = 0) -> Any:
        """A tool's arguments. JSON text is read through its escapes, and stays JSON."""
        if not isinstance(value, str):
            return self.data(value, depth, False)
        try:
            parsed = json.loads(value, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError):
            if "\\" not in value:
                return self.text(value)
            pieces = _JSON_STRING.split(value)
            text = "".join(
                self._literal(p) if i % 2 else self.text(p) for i, p in enumerate(pieces)
            )
            return value if text == value else text
        new = self.data(parsed, depth, False)
        return value if new is parsed else json.dumps(new, ensure_ascii=False)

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

    def envelope(self, value: Any, layout: Layout, depth: int = 0, by: Author | None = None) -> Any:
        if value is None or isinstance(value, (int, float, enum.Enum)):
            return value
        if isinstance(value, (str, bytes)):
            return self._string(value)
        if depth >= MAX_DEPTH:
            raise too_deep()
        if self._whose is not None:
            author = _author_of(value)
            # What a person or a tool wrote cannot make itself the application's.
            by = author if by is None or author == "tool" else by
            if (by, self._whose) in _OUT_OF_REACH:
                return value
        if isinstance(value, (list, tuple)):
            parts: dict[Any, Any] = dict(enumerate(value))
            if isinstance(value, tuple) and self._whose is not None and _author_of(value):
                return (value[0], self.envelope(value[1], layout, depth + 1, by))
        elif isinstance(value, Mapping) or _is_sdk_object(value):
            parts = fields_of(value)
            if by in (None, "inside") and any_layout().is_thinking(parts):
                return value
        else:
            return self.data(value, depth)
        changes, tokens = {}, []
        is_tools_own = by == "tool" and type(value) is dict and not value.keys() & {"type", "role"}
        keeps_references = self._whose is not None and not is_tools_own
        for key, part in parts.items():
            if part is None or (key in layout.echoed and _is_echoed(key, value)):
                continue
            treatment = layout.treatment(key, part, parts, by == "tool")
            if treatment == "thinking" and (by in ("person", "tool") or self._is_sent(part)):
                treatment = "envelope"
            if treatment == "json":
                changes[key] = self.json(part, depth + 1)
            elif treatment == "data":
                changes[key] = self.data(part, depth + 1, False)
            elif treatment == "tokens":
                tokens.append(key)
            elif treatment == "envelope" and not (keeps_references and key in layout.references):
                changes[key] = self.envelope(part, layout, depth + 1, by)
        if self.drops_tokens or any(changes[key] is not parts[key] for key in changes):
            changes.update((key, [] if isinstance(parts[key], list) else None) for key in tokens)
        return with_parts(value, parts, changes)

    def _is_sent(self, thinking: Any) -> bool:
        """Thinking that is a bare string is not signed, so it can be changed on its way out."""
        return self._whose == "all" and isinstance(thinking, str)

    def _layout_of(self, value: Any) -> Layout | None:
        if type(value) is list:
            return None
        if self._whose is not None and _author_of(value):
            return any_layout()
        if owner := owner_of(value):
            return owner.layout_of(value)
        if isinstance(value, Mapping):  # it may look like a chunk, but is one only in a stream
            return None
        return next(filter(None, (adapter.layout_of(value) for adapter in all_adapters())), None)


def _author_of(part: Any) -> Author | None:
    if type(part) is list:
        return None
    for adapter in all_adapters():
        if author := adapter.author_of(part):
            return author
    author = author_by_role(field(part, "role"))
    return author if author and fields_of(part).keys() & {"content", "tool_calls"} else None


def _is_echoed(key: str, value: Any) -> bool:
    owner = owner_of(value)
    return owner is not None and key in owner.layout.echoed


def _is_sdk_object(value: Any) -> bool:
    """Inside an envelope, as opposed to an object of the application's that was put there."""
    if is_model(value) or type(value).__name__ == "SimpleNamespace":
        return True
    return any(is_from(value, adapter.packages) for adapter in all_adapters())


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise ValueError("parsing would hide the first of two values for one key")
    return entries


# What a value holds


class _Contents(NamedTuple):
    """`fixed` is what the value also shows, and a copy cannot be given."""

    settable: dict[Any, Any]
    fixed: Iterable[Any] = ()


def _contents_of(value: Any, *, on_input: bool) -> _Contents:
    """All that a value holds. Raises if some of it could only be read by using it up or running it.

    A request may also hold clients, callbacks and the like. No model sees those.
    """
    if isinstance(value, (Mapping, *COLLECTIONS)):
        return _Contents(parts_of(value))
    if is_model(value) or dataclasses.is_dataclass(value):
        # It may also have been given attributes that it does not declare.
        parts = {**parts_of(value), **getattr(value, "__dict__", {})}
        return _Contents(parts, _attributes(value, on_input))
    if isinstance(value, (Iterator, AsyncIterable, Awaitable)):
        raise _unreadable(value, "Read it to its end first, and pass on its text or a list")
    if hasattr(value, "status_code") and hasattr(value, "headers") and not hasattr(value, "body"):
        raise ConfigurationError(
            f"A {type(value).__name__} is an HTTP response, whose body would go unread. Take the "
            f"answer out with extract=, such as extract=lambda response: response.json()."
        )
    if hasattr(type(value), "__array__"):  # printing it would leave rows out
        array = value.__array__()
        return _Contents({}, [] if array.dtype.kind in "bcf" else [array.tolist(), str(value)])
    if hasattr(type(value), "__array_interface__"):  # an image
        return _Contents({})
    return _contents_of_object(value, on_input)


def _contents_of_object(value: Any, on_input: bool) -> _Contents:
    fixed: list[Any] = [str(value)] if has_own_text(value) else []
    if isinstance(value, Collection):
        fixed += value
    elif fixed and _is_standard(type(value)) and not isinstance(value, BaseException):
        return _Contents({}, fixed)  # a date, a path, a decimal
    own = {} if inspect.ismodule(value) else fields_of(value)
    public = {name: part for name, part in own.items() if not name.startswith("_")}
    if on_input:
        public = {name: part for name, part in public.items() if not isinstance(part, Iterator)}
        return (
            _Contents({})
            if callable(value)
            else _Contents(public, fixed + _attributes(value, True))
        )
    fixed += _attributes(value, False)
    is_lazy = isinstance(value, Iterable) and not isinstance(value, Collection)
    shows_nothing = not (public or fixed or isinstance(value, (Collection, types.SimpleNamespace)))
    if callable(value) or shows_nothing or (is_lazy and not hasattr(value, "__fields__")):
        raise _unreadable(value, "Return a string, plain data or a supported provider's response")
    # A method may hand these out.
    return _Contents(
        {name: p for name, p in own.items() if name in public or type(p) in _PLAIN}, fixed
    )


def _attributes(value: Any, on_input: bool) -> list[Any]:
    """The values of its public properties and slots."""
    kind: type = type(value)
    found = []
    for name in _attribute_names(kind):
        with contextlib.suppress(Exception):  # then it gives the caller nothing either
            found.append(getattr(value, name))
    if on_input:
        return [part for part in found if isinstance(part, _PLAIN)]
    # An address's `parent` has a parent, and so on for ever.
    return [part for part in found if type(part) is not type(value) or not has_own_text(part)]


@functools.lru_cache(maxsize=1024)
def _attribute_names(kind: type) -> tuple[str, ...]:
    bases = (base for base in kind.__mro__ if not _is_standard(base))
    declared = {field.name for field in getattr(kind, "__dataclass_fields__", {}).values()}
    return tuple(
        name
        for base in bases
        if base.__name__ != "BaseModel"
        for name, member in vars(base).items()
        if isinstance(member, _ATTRIBUTES) and not name.startswith("_") and name not in declared
    )


def _is_standard(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


def _unreadable(value: Any, fix: str) -> ConfigurationError:
    return ConfigurationError(
        f"Cannot read text from a {type(value).__name__}, so it cannot be checked. {fix}, or take "
        f"the answer out with extract=."
    )


def _renamed(entries: dict[Any, Any], names: dict[Any, Any]) -> dict[Any, Any]:
    """Keys that became alike are numbered, so that no entry is lost."""
    result: dict[Any, Any] = {}
    for number, (key, entry) in enumerate(entries.items(), start=1):
        result[f"{names[key]} {number}" if names[key] in result else names[key]] = entry
    return result
