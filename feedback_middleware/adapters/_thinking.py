"""Find and rewrite a model's thinking, in a response or in the chunks of a stream.

Thinking is no part of the answer, so a walk passes over it. A provider refuses a signed block that
comes back different, so each thought says whether it is signed. In a stream, the pieces that stand
at the same path of each chunk make one text.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from feedback_middleware._support.objects import fields_of, is_record, updated_at
from feedback_middleware._support.text import MAX_DEPTH
from feedback_middleware.adapters._base import Path
from feedback_middleware.adapters._registry import all_adapters, any_layout, is_from_an_sdk
from feedback_middleware.adapters._walk import AnswerWalk

_SEALS = ("signature", "encrypted_content")


class Thought(NamedTuple):
    """One whole text, and for each of its pieces the number of the value and the path in it."""

    text: str
    places: list[tuple[int, Path]]
    is_signed: bool


class _Piece(NamedTuple):
    path: Path
    text: str
    #: The path of the block that it is in. A bare string, such as `reasoning_content`, has none.
    block: Path | None


def thinking_in(values: Sequence[Any]) -> list[Thought]:
    """`values` are one response, or chunks in their order."""
    found = [(n, piece) for n, value in enumerate(values) for piece in _pieces_of(value)]
    signed = {piece.block for _, piece in found if _is_seal(piece)}
    # A stream signs a block in a later chunk, which has a shape of its own.
    is_all_signed = len(values) > 1 and any(piece.path[-1] in _SEALS for _, piece in found)
    runs: dict[tuple[Path, bool], list[tuple[int, _Piece]]] = defaultdict(list)
    for number, piece in found:
        is_signed = piece.block is not None and (is_all_signed or piece.block in signed)
        if not _is_seal(piece):
            runs[piece.path, is_signed].append((number, piece))
    thoughts = []
    for (path, is_signed), run in runs.items():
        text = _whole_text([piece.text for _, piece in run])
        thoughts.append(Thought(text, [(number, path) for number, _ in run], is_signed))
    return thoughts


def is_sealed(thinking: object) -> bool:
    """Whether this block, or any in this list, has a signature."""
    return any(map(_is_seal, _pieces_in(thinking, (), None)))


def with_thinking(values: Sequence[Any], changes: Sequence[Thought]) -> list[Any]:
    """Copies in which the last piece of each of these thoughts holds its whole text."""
    copies, walk = list(values), AnswerWalk()
    for text, places, _ in changes:
        for place in places:
            number, path = place
            copies[number] = updated_at(copies[number], path, text if place == places[-1] else "")
    walk.drops_tokens = True
    return [walk.envelope(copy, any_layout()) for copy in copies] if changes else copies


def _whole_text(texts: list[str]) -> str:
    is_snapshots = all(new.startswith(old) for old, new in itertools.pairwise(texts))
    return texts[-1] if is_snapshots and len(texts) > 2 else "".join(texts)


def _is_seal(piece: _Piece) -> bool:
    return str(piece.path[-1]).endswith(_SEALS)


def _pieces_of(value: object) -> Iterator[_Piece]:
    if type(value) is list:
        return _pieces_in(value, (), None) if any(map(is_from_an_sdk, value)) else iter(())
    is_providers = not isinstance(value, str) and any(a.layout_of(value) for a in all_adapters())
    return _pieces_in(value, (), None) if is_providers else iter(())


def _pieces_in(value: object, path: Path, block: Path | None) -> Iterator[_Piece]:
    layout = any_layout()
    if isinstance(value, list):
        parts: dict[Any, Any] = dict(enumerate(value))
    elif len(path) < MAX_DEPTH and (isinstance(value, Mapping) or is_record(value)):
        parts = fields_of(value)
        block = path if block is None and layout.is_thinking(parts) else block
    else:
        return
    for key, part in parts.items():
        if not part or isinstance(part, (int, float)):
            continue
        treatment, at = layout.treatment(key, part, parts), (*path, key)
        if isinstance(part, (str, bytes)) and str(key).endswith(_SEALS):
            yield _Piece(at, "", block)
        elif isinstance(part, str):
            if treatment == "thinking" or (treatment == "envelope" and block is not None):
                yield _Piece(at, part, block)
        elif treatment == "thinking":
            yield from _pieces_in(part, at, block or at)
        elif treatment == "envelope" or (key == "response" and is_from_an_sdk(part)):
            # Gemini's `response` is a tool's data, and that of OpenAI's events the whole answer.
            yield from _pieces_in(part, at, block)
