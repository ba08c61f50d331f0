"""How a provider marks the fields that are not plain text.

A `Layout` lists field names by what they hold, such as ids, thinking or JSON. A `Walk`
reads every field that is not listed, so a field that a provider adds later is checked by
default.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Literal

from feedback_middleware._support.media import BASE64_URL
from feedback_middleware._support.objects import (
    computed_once,
    field,
    fields_of,
    getter_of,
    is_mapping,
)

Treatment = Literal["skip", "envelope", "data", "json", "thinking", "tokens"]
Names = frozenset[str]

_LABEL = re.compile(r"[\w.:/+=~-]*")
_LABEL_ENDINGS = ("_id", "Id", "_at")
_FOR_CONNECTING = re.compile(
    r"(?:\w+_)?api_key|auth_token|api_base|(?:base|server)_url|azure_endpoint"
)
_RESULT_KEYS = ("content", "output", "result")
_BASE64 = re.compile(r"[A-Za-z0-9+/=_\r\n-]{32,}")


def names(text: str) -> Names:
    return frozenset(text.split())


def marks(key: str, *values: str | bool) -> frozenset[tuple[str, str | bool]]:
    return frozenset((key, value) for value in values)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Names of fields, at any depth of a provider's messages, responses and chunks."""

    #: An id or a word from a fixed list. It is read after all if it holds more than that.
    labels: Names = frozenset()
    #: Never the model's words: counts, signatures, addresses of media.
    ignored: Names = frozenset()
    #: At the top of a response, what it repeats from its request.
    echoed: Names = frozenset()
    #: Names and addresses, which a request must keep. In an answer they are read.
    references: Names = frozenset()
    #: Not read if it is base64.
    media: Names = frozenset()
    #: A model's reasoning, which is no part of its answer.
    thinking: Names = frozenset()
    #: A field and its value, by which a whole block or event is known to be reasoning.
    thinking_marks: frozenset[tuple[str, str | bool]] = frozenset()
    #: Someone's own data, in which keys, numbers and fields called "id" count too.
    data: Names = frozenset()
    #: Such data, perhaps written as JSON text.
    json: Names = frozenset()
    #: The text once more, token by token. Dropped when the text changes.
    tokens: Names = frozenset()
    #: The same, under a name so common that only a list of numbers counts.
    token_ids: Names = frozenset()
    #: A call's arguments that hold the application's own prompt.
    instructions: Names = frozenset()
    #: A call's arguments that hold no prompt: keys, addresses and schemas.
    #: One that holds only fixed words is not listed, since reading it does no harm.
    settings: Names = frozenset()
    #: A call's arguments that hold further arguments.
    groups: Names = frozenset()

    def __or__(self, other: Layout) -> Layout:
        return Layout(**{k: ours | getattr(other, k) for k, ours in fields_of(self).items()})

    def is_thinking(self, part: object) -> bool:
        if type(part) is dict and self._marking_fields.isdisjoint(part):
            return False
        get = getter_of(part)
        for key in self._marking_fields:
            if (value := get(key)) is None:
                continue
            if isinstance(value, (str, bool)) and (key, value) in self.thinking_marks:
                return True
        return False

    @computed_once
    def _marking_fields(self) -> set[str]:
        return {key for key, _ in self.thinking_marks}

    @computed_once
    def values(self) -> Names:
        """The fields in which a number matters. In any other, it is an index or a time."""
        return self.data | self.json | self.tokens | self.thinking

    def is_label(self, key: str, part: object) -> bool:
        is_named = key in self.labels or key.endswith(_LABEL_ENDINGS)
        return is_named and isinstance(part, str) and _LABEL.fullmatch(part) is not None

    def is_setting(self, name: object, part: object) -> bool:
        """Whether no prompt is made from this argument. A text that is more than a name is read."""
        if name == "model":
            return self.is_label(name, part)
        if name == "tools":
            return not isinstance(part, str)
        if name == "response_format" and isinstance(part, type):
            return True
        if name in self.settings:
            return not isinstance(part, str) or _LABEL.fullmatch(part) is not None
        return is_for_connecting(name)

    def lists(self, key: object) -> bool:
        """Whether the field is passed over by its whole name, and not only by its ending."""
        return key in self.labels or key in self.ignored or key in self.media

    def treatment(
        self, key: object, part: object, parent: Mapping[Any, Any], by_tool: bool = False
    ) -> Treatment:
        if not isinstance(key, str):
            return "envelope"
        if key in self.json:
            return "json"
        if key in self.data:
            return "data"
        if isinstance(part, str):
            if self.is_label(key, part):
                return "skip"
        elif key in _RESULT_KEYS and _is_tool_data(part, by_tool):
            return "data"
        if key in self.ignored:
            return "skip"
        if key in self.tokens or (key in self.token_ids and type(field(part, 0)) is int):
            return "tokens"
        if key in self.thinking:
            return "thinking"
        if key in self.media and parent.get("type") != "text" and _is_base64(part):
            return "skip"
        return "envelope"


#: What plain role/content messages, and nearly every provider, have in common.
COMMON = Layout(
    labels=names("id type role object model status finish_reason mime_type media_type"),
    ignored=names("usage signature"),
    references=names("name url"),
    media=names("data url"),
    json=names("arguments"),
    tokens=names("logprobs"),
    instructions=names("system instructions system_prompt system_message"),
    settings=names("extra_headers"),
    groups=names("config settings"),
)


def is_for_connecting(name: object) -> bool:
    """Whether the SDKs take their key or their server's address by this name."""
    return isinstance(name, str) and _FOR_CONNECTING.fullmatch(name) is not None


def is_data_url(text: str) -> bool:
    start = BASE64_URL.match(text)
    return start is not None and _BASE64.fullmatch(text, start.end()) is not None


def _is_base64(part: object) -> bool:
    text = part.decode("latin-1") if isinstance(part, bytes) else part
    return isinstance(text, str) and bool(is_data_url(text) or _BASE64.fullmatch(text))


def _is_tool_data(part: object, by_tool: bool) -> bool:
    """A tool's result, where a provider's own structure could also stand."""
    return is_mapping(part) and (by_tool or not part.keys() & {"type", "parts", "role", "message"})
