"""Compare two versions of a request's arguments, so that a page can mark what changed.

Both versions are JSON data from the trail. `compared` gives the later one, with a `Change` in each
place where they differ. A change of running text is marked word by word.
"""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

#: The side of a `Change` on which there was no value.
ABSENT: Any = object()
#: The pages show deeper levels as JSON.
MOST_LEVELS = 3

# A mark such as ⟦U+202E⟧ stays whole, and so does a number. Chinese and Japanese have no spaces.
_WORD = re.compile(r"⟦U\+\w{4,6}⟧|\s+|[\u3000-\u9fff]|[^\s⟦\u3000-\u9fff]+|⟦")
_ENUM = re.compile(r"<\w+\.\w+: (.*)>")
# difflib can take quadratic time or worse, so a longer stretch is compared by lines, or as a whole.
_MOST_PIECES = 2000


class Change(NamedTuple):
    before: Any
    after: Any


def compared(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _compared(before.get(name, ABSENT), after.get(name, ABSENT), 0)
        for name in {**before, **after}
    }


def _compared(before: object, after: object, level: int) -> Any:
    before = _as_edited(before, after)
    if before is ABSENT or after is ABSENT:
        return Change(before, after)
    if json.dumps(before) == json.dumps(after):
        return after
    if level < MOST_LEVELS and isinstance(before, dict) and isinstance(after, dict):
        return {
            key: _compared(before.get(key, ABSENT), after.get(key, ABSENT), level + 1)
            for key in {**before, **after}
        }
    if level < MOST_LEVELS and isinstance(before, list) and isinstance(after, list):
        items = []
        for old, new in _runs(
            before, after, list(map(json.dumps, before)), list(map(json.dumps, after))
        ):
            if len(old) == len(new):
                items += [_compared(*pair, level + 1) for pair in zip(old, new, strict=True)]
            else:
                items += [Change(item, ABSENT) for item in old] + [
                    Change(ABSENT, item) for item in new
                ]
        return items
    return Change(before, after)


def _as_edited(asked: object, edit: object) -> Any:
    """The trail has an object under its class's name, and an enum as its repr. An edit has data."""
    if isinstance(asked, dict) and len(asked) == 1 and isinstance(edit, dict):
        [(name, fields)] = asked.items()
        is_object = name.lstrip("_")[:1].isupper() and isinstance(fields, dict)
        if is_object and name not in edit and fields.keys() & edit.keys():
            return fields
        return asked
    member = _ENUM.fullmatch(asked) if isinstance(asked, str) else None
    return edit if member and member[1] == repr(edit) else asked


def only_changed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: data for name, data in arguments.items() if any(changes_in(data))}


def changes_in(
    data: object, path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Change]]:
    if isinstance(data, Change):
        yield path, data
    elif isinstance(data, (dict, list)):
        for key, part in data.items() if isinstance(data, dict) else enumerate(data, 1):
            yield from changes_in(part, (*path, key))


def word_runs(before: str, after: str) -> Iterator[tuple[str, str]]:
    """Both texts, cut into stretches that are either equal or changed."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    for removed, added in _runs(old, new, old, new):
        was, now = "".join(removed), "".join(added)
        if was == now or max(len(removed), len(added)) <= _MOST_PIECES:
            yield was, now
            continue
        old_lines, new_lines = was.splitlines(keepends=True), now.splitlines(keepends=True)
        for gone, come in _runs(old_lines, new_lines, old_lines, new_lines):
            if len(gone) == len(come) and len(old_lines) > 1:
                for line, other in zip(gone, come, strict=True):
                    yield from word_runs(line, other)
            else:
                yield "".join(gone), "".join(come)


def _runs(
    old: list[Any], new: list[Any], old_keys: list[str], new_keys: list[str]
) -> Iterator[tuple[list[Any], list[Any]]]:
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old_keys[n] != new_keys[n]), shortest)
    tail = next(
        (n for n in range(shortest - head) if old_keys[~n] != new_keys[~n]), shortest - head
    )
    one, other = slice(head, len(old) - tail), slice(head, len(new) - tail)
    yield old[:head], new[:head]
    if max(len(old), len(new)) - head - tail > _MOST_PIECES:
        yield old[one], new[other]
    else:
        matcher = difflib.SequenceMatcher(None, old_keys[one], new_keys[other])
        for _, a, b, c, d in matcher.get_opcodes():
            yield old[head + a : head + b], new[head + c : head + d]
    yield old[one.stop :], new[other.stop :]
