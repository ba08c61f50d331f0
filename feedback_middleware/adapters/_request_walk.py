"""The walk over a call's arguments, which input policies and masking share.

They differ only in `whose` words they reach. Clients and settings are passed over, and each turn of
a conversation is known by its author. A conversation is the request, what is named as one, or a
list of nothing but turns. Any other argument is read whole, and so is an ORM's row, except for a
relationship that has not been loaded.
"""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from feedback_middleware._callables.arguments import CONVERSATION_NAMES, NAMES_OF_TURNS
from feedback_middleware._support.clients import is_client
from feedback_middleware._support.objects import field, fields_of, is_mapping, is_model, is_record
from feedback_middleware._support.text import MAX_DEPTH
from feedback_middleware._support.untrusted import Untrusted, untrusted
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._base import Author, author_by_role
from feedback_middleware.adapters._contents import (
    CONTAINERS,
    SEQUENCES,
    Contents,
    contents_of,
    rebuilt,
    shown_of_private,
)
from feedback_middleware.adapters._definitions import rewritten_schemas
from feedback_middleware.adapters._layout import (
    COMMON,
    Layout,
    Treatment,
    is_data_url,
    is_for_connecting,
)
from feedback_middleware.adapters._registry import (
    all_adapters,
    any_layout,
    is_from_an_sdk,
    model_in,
    sdk_packages,
)
from feedback_middleware.adapters._text_files import (
    changed_bytes,
    changed_files,
    changed_url,
    is_text_url,
)
from feedback_middleware.adapters._thinking import is_sealed
from feedback_middleware.adapters._walk import (
    Change,
    Walk,
    digits_of,
    has_fields,
    is_echoed,
    name_of_data,
)
from feedback_middleware.exceptions import ConfigurationError, InputRejected

#: Whose words to reach. "outside" is the person and the tools, and "turns" adds the model.
Whose = Literal["outside", "person", "turns", "all"]

_ONLY_DIGITS = re.compile(r"\+?[0-9][0-9.-]{7,}")
#: As providers name their fields. Any other key is someone's data.
_FIELD_NAME = re.compile(r"[A-Za-z_]+(?:[0-9]{1,2}[A-Za-z_]*)?")

_OUT_OF_REACH: dict[Whose, tuple[Author, ...]] = {
    "person": ("system", "inside", "tool"),
    "outside": ("system", "inside"),
    "turns": ("system",),
    "all": (),
}


class RequestWalk(Walk):
    #: What is applied to the words in the schemas of tools and of answers.
    change_in_schemas: Change | None = None
    _is_in_message = _is_untrusted = _may_hold_turns = False

    def __init__(self, whose: Whose, change: Change | None = None) -> None:
        super().__init__(change)
        self.whose = whose
        #: The texts that are the model's earlier thinking.
        self.thinking: set[str] = set()

    def request(self, value: object) -> Any:
        if isinstance(value, Untrusted):
            self._is_untrusted = True
            return untrusted(self.data(value.value))
        if not isinstance(value, Request):
            return _argument("", value, self)
        given: dict[Any, Any] = dict(enumerate(value.args))
        parts = _arguments(given | value.kwargs, self)
        args = [parts[position] for position in range(len(value.args))]
        return Request(*args, **{name: parts[name] for name in value.kwargs})

    def named_argument(self, value: object, name: str) -> Any:
        """Unless it or a field of it is a conversation, it is a document."""
        if not name or self.whose in ("person", "all") or _is_conversation(name, value):
            return self.data(value, name=name)
        self._is_untrusted = self._may_hold_turns = True
        changed = self.data(value, name=name)
        self._is_untrusted = self._may_hold_turns = False
        return changed

    def _inside(self, value: object, depth: int, may_hold_envelopes: bool, name: str) -> Any:
        if self._may_hold_turns and depth == 1 and _is_conversation(name, value):
            self._is_untrusted = False
            changed = super()._inside(value, depth, may_hold_envelopes, name)
            self._is_untrusted = True
            return changed
        if type(value) is not dict or not (files := changed_files(value, self.text)):
            return super()._inside(value, depth, may_hold_envelopes, name)
        rest = {key: part for key, part in value.items() if key not in files}
        if (changed := super()._inside(rest, depth, may_hold_envelopes, name)) is rest:
            return rebuilt(value, value, files)
        return changed | files

    def envelope(
        self, value: object, layout: Layout, depth: int = 0, by: Author | None = None
    ) -> Any:
        """`by` is the author of the turn that the value stands in."""
        if value is None or isinstance(value, (int, float, enum.Enum)):
            return value
        if isinstance(value, (str, bytes)):
            return self._string(value)
        if depth >= MAX_DEPTH:
            raise self._too_deep()
        if self._skips(value):
            return value
        author = author_of(value)
        # What a person or a tool wrote cannot make itself the application's.
        by = author if by is None or author == "tool" else by
        if self._is_untrusted:
            by = "tool"
        if by in _OUT_OF_REACH[self.whose]:
            return value
        if isinstance(value, tuple) and author:
            return (value[0], self.envelope(value[1], layout, depth + 1, by))
        if by == "tool" and is_model(value) and not is_from_an_sdk(value):
            return self._in_message(self.data, value, depth, False)
        if has_fields(value):
            parts = fields_of(value)
            is_passed_over = by in (None, "inside", "system") and self._passes_over(parts)
            if is_passed_over and not (any_layout().is_thinking(parts) and self._redacts(value)):
                return value
        elif isinstance(value, SEQUENCES):
            parts = dict(enumerate(value))
        else:
            return self.data(value, depth)
        is_tools_own = by == "tool" and type(value) is dict and not value.keys() & {"type", "role"}
        return self._fields(value, parts, layout, depth + 1, _Place(author, by, is_tools_own))

    def _fields(
        self, value: object, parts: dict[Any, Any], layout: Layout, depth: int, place: _Place
    ) -> Any:
        changes, tokens = changed_files(parts, self.text), []
        is_plain_turn = place.author and is_mapping(value)  # an SDK sends all of that
        for key, part in parts.items():
            if part is None or key in changes:
                continue
            if key in layout.echoed and not is_plain_turn and is_echoed(key, value):
                continue
            if place.by is None and self.whose != "all" and key in layout.instructions:
                continue
            treatment = _treatment(key, part, parts, layout, place)
            if (treatment == "skip" or key == "url") and _holds_a_text_url(part):
                changes[key] = self.data(part, depth, False)
            elif treatment == "skip" and key == "tools" and self.whose == "all":
                changes[key] = rewritten_schemas(part, self.text)  # those that a search has found
            elif treatment == "json":
                changes[key] = self._in_message(self.json, part, depth)
            elif treatment == "data":
                name = name_of_data(key, part, layout)
                changes[key] = self._in_message(self.data, part, depth, False, name)
            elif treatment == "tokens":
                tokens.append(key)
            elif treatment == "thinking" and self.whose == "all" and isinstance(part, str):
                self.thinking.add(part)  # a bare string is not signed, so it can be changed
                changes[key] = self.text(part)
            elif treatment == "thinking" and self._redacts(part):
                changes[key] = self.envelope(part, layout, depth, place.by)
            elif treatment != "envelope":
                continue
            elif place.is_tools_own and isinstance(part, str) and key not in ("text", "content"):
                changes[key] = self._string(part, str(key))
            elif place.is_tools_own or key not in layout.references:
                changes[key] = self.envelope(part, layout, depth, place.by)
            elif key == "name" and place.author in ("person", "inside", "system"):
                self._read(part, depth)  # providers refuse a placeholder there
        if self._is_untrusted:
            self._read_the_rest(value, parts, changes, layout, depth)
        for text in shown_of_private(value, sdk_packages()):
            self._read(text, depth)
        changed = self._rebuilt(value, parts, changes, tokens)
        return changed if isinstance(value, SEQUENCES) else self._with_keys(changed, parts, depth)

    def _with_keys(self, value: Any, parts: dict[Any, Any], depth: int) -> Any:
        """An SDK sends the keys that it does not know too. Only a mapping's can be changed."""
        keys = {key: None for key in parts if not _FIELD_NAME.fullmatch(str(key))}
        if not keys or (new := self.data(keys, depth, False)) is keys or not is_mapping(value):
            return value
        renamed = dict(zip(keys, new, strict=True))
        return {renamed.get(key, key): part for key, part in value.items()}

    def _read_the_rest(
        self,
        value: object,
        parts: dict[Any, Any],
        walked: dict[Any, Any],
        layout: Layout,
        depth: int,
    ) -> None:
        """A document may put words where a message has ids. They stay, in case it is a message."""
        own_fields = {"role", "type", "content", "text", *getattr(type(value), "model_fields", ())}
        for key, part in parts.items():
            if isinstance(key, str) and key not in own_fields:
                self._read(key, depth)
            is_media = key in layout.media and layout.treatment(key, part, parts) == "skip"
            if key not in walked and not is_media:
                self._read(part, depth)

    def _redacts(self, thinking: object) -> bool:
        """What a provider has signed came from that provider, and must go back as it is."""
        return self.whose == "turns" and not is_sealed(thinking)

    def _in_message(self, walk: Callable[..., Any], *args: object) -> Any:
        was, self._is_in_message = self._is_in_message, self.whose in ("turns", "all")
        changed = walk(*args)
        self._is_in_message = was
        return changed

    def _skips(self, value: object) -> bool:
        return type(value) not in (dict, list) and is_client(value)

    def _contents_of(self, value: object) -> Contents:
        contents = contents_of(value, on_input=True)
        if isinstance(value, CONTAINERS):
            return contents
        parts = dict(contents.settable)
        for name, part in contents.settable.items():
            if is_for_connecting(name) and isinstance(part, str):
                self._read_if_printed(value, name, parts.pop(name))
        kept = {id(part) for part in contents.settable.values()}
        read_only = [part for part in contents.read_only if id(part) not in kept]
        return Contents(parts, read_only + shown_of_private(value, sdk_packages()))

    def _read_if_printed(self, holder: object, name: str, setting: str) -> None:
        """A client of one's own needs its key as it is, but a prompt may print the client."""
        is_printed = setting in repr(holder) or setting in str(holder)
        if is_printed and self.text(setting, name) != setting:
            raise ConfigurationError(
                f"{type(holder).__name__} prints its `{name}`, so that could reach the prompt, and "
                f"it would not work if it were replaced. Leave it out of the repr, as with "
                f"`{name}: str = field(repr=False)`, or pass the data without it."
            )

    def _too_deep(self) -> Exception:
        return InputRejected(
            f"An argument is nested too deeply to check or mask; the limit is {MAX_DEPTH} "
            f"levels at most. Use a flatter structure."
        )

    def _number(self, value: float, name: str) -> Any:
        """In a message it is only JSON, so it can change."""
        if not (digits := digits_of(value)):
            return value
        changed = self.text(digits, name)
        return changed if changed is not digits and self._is_in_message else value

    def _string(self, value: str | bytes | bytearray | memoryview, name: str = "") -> Any:
        if isinstance(value, str) and not value.startswith("data:"):
            return self.text(value, name)
        read = functools.partial(self.text, name=name)
        if not isinstance(value, str):
            data = bytes(value)
            return value if (changed := changed_bytes(data, read)) is data else changed
        if is_text_url(value):
            return changed_url(value, read)
        return value if is_data_url(value) else read(value)

    def _layout_of(self, value: object) -> Layout | None:
        return any_layout() if author_of(value) else super()._layout_of(value)


class _Place(NamedTuple):
    #: Of this very part, and of the turn that it stands in.
    author: Author | None
    by: Author | None
    #: Whether it is a tool's own data, and no provider's block.
    is_tools_own: bool


def _treatment(
    key: object, part: object, parts: Mapping[Any, Any], layout: Layout, place: _Place
) -> Treatment:
    """What a provider's layout would pass over is read after all, if it came from outside."""
    treatment = layout.treatment(key, part, parts, place.by == "tool")
    is_from_outside = place.by in ("person", "tool")
    if treatment == "thinking" and is_from_outside:
        treatment = "envelope"
    if _is_personal_field(key, part, treatment, layout):
        return "data"
    may_be_words = is_from_outside or isinstance(part, str)
    if may_be_words and (place.author or place.is_tools_own) and _is_words(key, part, layout):
        return "data"
    if place.author == "person" and treatment == "skip" and not layout.lists(key):
        return "data"  # no provider puts an id of its own there
    return treatment


def _is_personal_field(key: object, part: object, treatment: str, layout: Layout) -> bool:
    """One that an application added to a message, and that only looks like an id or a count."""
    if treatment == "skip" and key not in layout.ignored:
        return isinstance(part, str) and _ONLY_DIGITS.fullmatch(part) is not None
    return treatment == "envelope" and isinstance(key, str) and type(part) is int


def _holds_a_text_url(part: object) -> bool:
    """A field for media may hold a file of text, by itself or beside the file's name."""
    return any(map(is_text_url, part.values())) if type(part) is dict else is_text_url(part)


def _is_words(key: object, part: object, layout: Layout) -> bool:
    """An e-mail has `headers` and a `signature` too. A provider's holds no space or address."""
    if key not in layout.ignored and key != "url":
        return False
    return isinstance(part, Mapping) or (isinstance(part, str) and (" " in part or "@" in part))


def author_of(part: object) -> Author | None:
    if type(part) is list:
        return None
    for adapter in all_adapters():
        if author := adapter.author_of(part):
            return author
    author = author_by_role(field(part, "role"))
    return author if author and fields_of(part).keys() & {"content", "tool_calls"} else None


def _is_conversation(name: str, value: object) -> bool:
    """It is named as one, or holds nothing but turns, with one of the person's among them."""
    if name in NAMES_OF_TURNS:
        return True
    authors = set(map(author_of, value)) if isinstance(value, SEQUENCES) else set()
    return "person" in authors and None not in authors


# A call's arguments


def _argument(name: str, part: object, walk: RequestWalk) -> Any:
    if isinstance(part, Mapping) and isinstance(part.get("messages"), SEQUENCES):
        return _arguments(part, walk, is_nested=True)  # a request's body
    return walk.named_argument(part, name)


def _arguments(
    arguments: object, walk: RequestWalk, is_group: bool = False, is_nested: bool = False
) -> Any:
    layout, parts, changes = any_layout(), fields_of(arguments), {}
    has_conversation = any(name in parts for name in CONVERSATION_NAMES)
    for name in sorted(prompt_arguments(parts, is_group), key=lambda n: _turn_of(n, parts[n])):
        part, label = parts[name], name if isinstance(name, str) else ""
        if name in CONVERSATION_NAMES or not label:
            changes[name] = walk.data(part) if is_nested else _argument("", part, walk)
        elif name in layout.instructions:
            changes[name] = walk.envelope(part, layout) if walk.whose == "all" else part
        elif walk.whose == "person" and (has_conversation or name in layout.groups):
            continue
        elif is_nested:
            changes[name] = walk.named_argument(part, label)
        elif name in layout.groups and (isinstance(part, Mapping) or is_record(part)):
            changes[name] = _arguments(part, walk, is_group=True, is_nested=True)
        else:
            changes[name] = _argument(label, part, walk)
    if walk.change_in_schemas is not None:
        for name in parts.keys() - changes.keys():
            changes[name] = rewritten_schemas(parts[name], walk.change_in_schemas)
    return rebuilt(arguments, parts, changes)


def prompt_arguments(parts: Mapping[Any, Any], is_group: bool = False) -> list[Any]:
    """The names of all but the clients and the settings."""
    has_conversation = any(name in parts for name in CONVERSATION_NAMES)
    # In a function of one's own, `format` or `functions` may be what the prompt is made from.
    is_sdk_call = is_group or (has_conversation and bool(model_in(parts.get)))
    layout = any_layout() if is_sdk_call else COMMON

    return [
        name
        for name, part in parts.items()
        if name in CONVERSATION_NAMES or not (layout.is_setting(name, part) or is_client(part))
    ]


def _turn_of(name: object, part: object) -> tuple[int, str]:
    """What stays the same from turn to turn comes first, then the history, then the new turn."""
    if name in any_layout().instructions:
        return 0, name
    is_request = name in CONVERSATION_NAMES or not isinstance(name, str)
    if isinstance(part, SEQUENCES) and part:
        return (3 if is_request or author_of(part[0]) else 2), str(name)
    return (4 if is_request else 1), str(name)
