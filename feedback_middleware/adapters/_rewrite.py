"""Read every text in a request, a response or a parsed value, or rewrite them in a copy."""

from __future__ import annotations

from typing import Any, NamedTuple

from feedback_middleware._support.clients import is_client
from feedback_middleware._support.objects import field, items
from feedback_middleware._types.records import Request
from feedback_middleware.adapters._base import Author
from feedback_middleware.adapters._contents import Contents
from feedback_middleware.adapters._known_messages import KnownMessagesWalk
from feedback_middleware.adapters._layout import Layout
from feedback_middleware.adapters._registry import (
    identify,
)
from feedback_middleware.adapters._request_walk import (
    RequestWalk,
    Whose,
    author_of,
    prompt_arguments,
)
from feedback_middleware.adapters._walk import AS_KEY, AnswerWalk, Change
from feedback_middleware.exceptions import ConfigurationError


class Chunks(list[Any]):
    """A stream's chunks, where no adapter knows how to join them."""


def texts_in(value: object, *, on_input: bool = False, whose: Whose = "outside") -> list[str]:
    """Each text, in order. Raises `ConfigurationError` if a part of the value cannot be read.

    In a request, `whose` is "outside" for what the person and the tools wrote, "person" for the
    person's own turns, "turns" for all but the application's own prompt, and "all" for
    everything that leaves for the model.
    """
    return [text for _, text in named_texts_in(value, on_input=on_input, whose=whose)]


def named_texts_in(
    value: object, *, on_input: bool = False, whose: Whose = "outside"
) -> list[tuple[str, str]]:
    """Each text, after the name of the key, field or argument that it stands under, or ""."""
    if on_input:
        request_walk = RequestWalk(whose)
        request_walk.request(value)
        return request_walk.named
    refuse_unusable(value)
    walk = AnswerWalk()
    walk.data(value)
    return walk.named


def sources_in(value: object, *, for_names: str | None = None) -> list[str]:
    """Each text of an argument that an answer may quote. The model's own words are none.

    With `for_names`, neither are the names of its fields: that text stands for each key.
    """
    if for_names is None:
        walk = _SourceWalk("all")
        walk.request(value)
        return walk.texts
    walk = _ValuesWalk("all")
    walk.request(value)
    return [for_names if name == AS_KEY else text for name, text in walk.named]


class _SourceWalk(RequestWalk):
    def envelope(
        self, value: object, layout: Layout, depth: int = 0, by: Author | None = None
    ) -> Any:
        if by is not None or isinstance(value, (str, bytes)) or author_of(value) != "inside":
            return super().envelope(value, layout, depth, by)
        # What a tool on the provider's server found stands in the model's turn too.
        found = [field(value, "results"), field(value, "output")]
        for block in (*items(value, "content"), *items(value, "parts")):
            kind = str(field(block, "type") or field(block, "part_kind"))
            if kind.endswith(("_result", "-return")):
                found.append(block)
        super().envelope(found, layout, depth, "tool")
        return value


class _ValuesWalk(_SourceWalk):
    def _contents_of(self, value: object) -> Contents:
        """Without an object's `repr`, which spells out the names of its fields."""
        settable, read_only = super()._contents_of(value)
        others = list(read_only)
        if others and (settable or len(others) > 1):
            printed = repr(value)
            others = [part for part in others if not (isinstance(part, str) and part == printed)]
        return Contents(settable, others)


class Outgoing(NamedTuple):
    """Everything in a request that leaves for the model."""

    #: With their names. What a conversation gains from turn to turn comes last.
    texts: list[tuple[str, str]]
    #: Those that are the model's earlier thinking.
    thinking: set[str]
    #: Whether the provider replaces earlier turns by a summary, or has done so.
    is_compacted: bool
    #: Those of the person's own turns.
    own_texts: set[str]


def outgoing_in(request: Request, messages_read: dict[bytes, Any]) -> Outgoing:
    """`messages_read` is empty at first, and spares the later walks of the same call some work."""
    walk = KnownMessagesWalk("all", messages_read)
    walk.request(request)
    edits = repr(request.kwargs.get("context_management"))
    is_compacted = walk.has_summary or "compact" in edits
    return Outgoing(walk.named, walk.thinking, is_compacted, walk.texts_again(request, "person"))


def without_settings(request: Request) -> Request:
    """Only the arguments that a prompt could be made from."""
    kept = {name: request.kwargs[name] for name in prompt_arguments(request.kwargs)}
    return Request(*(None if is_client(arg) else arg for arg in request.args), **kept)


def rewritten(
    value: object, change: Change, *, on_input: bool = False, whose: Whose = "outside"
) -> Any:
    """The value with `change` applied to each text. Only the parts that change are copied.

    Numbers, enums and properties stay as they are, so read the result again for what is left.
    """
    return RequestWalk(whose, change).request(value) if on_input else AnswerWalk(change).data(value)


class Masked(NamedTuple):
    request: Request
    #: Its texts as they were, with their names, and as they are now.
    before: list[tuple[str, str]]
    after: set[str]


def masked(
    request: Request, messages_read: dict[bytes, Any], hide: Change, hide_in_schemas: Change
) -> Masked:
    """As `rewritten`, for everything that leaves for the model, its tools' schemas too."""
    walk = KnownMessagesWalk("all", messages_read, hide)
    walk.change_in_schemas = hide_in_schemas
    hidden = walk.request(request)
    return Masked(hidden, walk.named, walk.texts_again(hidden, "all"))


def restored(answer: object, restore: Change) -> Any:
    """As `rewritten`, but for a tool's name and the like, which go back unmasked."""
    walk = AnswerWalk(restore)
    walk.keeps_references = True
    return walk.data(answer)


def texts_across(value: object) -> list[str]:
    """For `Chunks`, each field's text run together, as a word may be split between two."""
    columns: dict[tuple[type, int, int], list[str]] = {}
    for chunk in value if isinstance(value, Chunks) else ():
        texts = texts_in([chunk])
        for position, text in enumerate(texts):
            columns.setdefault((type(chunk), len(texts), position), []).append(text)
    return ["".join(column) for column in columns.values()]


def refuse_unusable(answer: object) -> None:
    """Raise if this stands where an answer should, and is none."""
    if isinstance(answer, (bytes, bytearray)):
        decoded(answer)
    else:
        identify(answer).refuse_unusable()


def decoded(answer: bytes | bytearray) -> str:
    try:
        return answer.decode()
    except UnicodeDecodeError as error:
        raise ConfigurationError(
            "The answer is bytes that are not UTF-8, so it cannot be read as text. Decode it in "
            "the function, or with extract=."
        ) from error
