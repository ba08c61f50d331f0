"""Ask for only the faulty entries of a long JSON answer, and merge the reply into that answer.

An *entry* is the object around a fault: the innermost one that is an item of a list, or else the
innermost of all. `patch_for` finds the entries from the paths of the faults, `Patch.question` asks
for them, and `Patch.merged` puts the reply in their place.

The rules that it keeps:

- Only the entries asked for can change, and no list gains, loses or reorders an item.
- A reply is never the whole answer. It is searched for an object that is recognisably the entry,
  and is more like that entry than like any of its neighbours.
- A field that the reply leaves out keeps its value, unless it was the one at fault.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from feedback_middleware._support.documents import Steps, dumps, loads, locate
from feedback_middleware._support.objects import field
from feedback_middleware._types.failures import Rejection, failures_in, places_of
from feedback_middleware.exceptions import RetryableFailure

_MOST_ENTRIES = 5
#: Of the answer's length. Beyond it, a patch saves too little to risk an attempt on.
_LARGEST_SHARE = 1 / 3
_LONGEST_QUOTE = 600


class Entry(NamedTuple):
    steps: Steps
    #: Its fields, less those that hold a list. A patch neither shows nor changes those.
    fields: dict[str, Any]
    #: The names of the fields at fault. Empty if the fault is of the entry as a whole.
    faulty: tuple[str, ...]

    @property
    def sound(self) -> dict[str, Any]:
        """The fields by which the entry is known."""
        return {name: value for name, value in self.fields.items() if name not in self.faulty}

    @property
    def shape(self) -> str:
        """With a blank for each wrong value, which a model would tend to copy."""
        values = {name: dumps(value) for name, value in self.fields.items()}
        values |= dict.fromkeys(self.faulty, "<value>")
        return "{" + ", ".join(f"{dumps(name)}: {value}" for name, value in values.items()) + "}"

    def likeness(self, other: Any) -> int:
        """How many of the sound fields the other object has too."""
        if not isinstance(other, dict):
            return 0
        return sum(name in other and other[name] == value for name, value in self.sound.items())


class Patch(NamedTuple):
    #: The JSON of the rejected answer.
    source: str
    entries: list[Entry]

    def question(self, faults: str) -> str:
        """It follows the task. Unless told that the task is done, a small model does it again."""
        count, shapes = len(self.entries), ", ".join(entry.shape for entry in self.entries)
        wrong = "one entry was" if count == 1 else f"{count} entries were"
        wanted = "this one entry" if count == 1 else f"these {count} entries"
        corrected = "" if all(entry.faulty for entry in self.entries) else ", corrected,"
        return (
            f"That is done, but {wrong} wrong:\n{faults}\n\n"
            f"Now answer with only {wanted}{corrected} and nothing else, shaped like this: "
            + (shapes if count == 1 else f"[{shapes}]")
        )

    def merged(self, reply: str) -> str:
        """The rejected answer's JSON with the entries of this reply, which is JSON too."""
        data, given = loads(self.source), loads(reply)
        objects = list(_objects_in(given))
        is_alone = len(self.entries) == 1 and isinstance(given, dict)
        is_bare = is_alone and given and given.keys() == set(self.entries[0].faulty)
        found = [given] if is_bare else [_match(e, objects, data) for e in self.entries]
        for entry, new in zip(self.entries, found, strict=True):
            _update(field(data, *entry.steps), new, entry.faulty)
        return dumps(data)


def patch_for(source: str, failure: BaseException) -> Patch | None:
    """None unless every fault lies in an entry that can be told from its neighbours."""
    paths = [places_of(part) for part in failures_in(failure)]
    if not all(paths):
        return None
    data = loads(source)
    entries: dict[Steps, Entry] = {}
    for path in (path for of_part in paths for path in of_part):
        if (entry := _entry_at(data, path)) is None:
            return None
        known = entries.get(entry.steps, entry)
        faulty = tuple(dict.fromkeys(known.faulty + entry.faulty))
        entries[entry.steps] = entry._replace(faulty=faulty)
        if len(entries) > _MOST_ENTRIES:
            return None
    asked = list(entries.values())
    is_small = sum(len(dumps(e.fields)) for e in asked) <= _LARGEST_SHARE * len(dumps(data))
    are_known = all(_is_that_entry(entry.sound, entry, data) for entry in asked)
    return Patch(source, asked) if is_small and are_known else None


def faulty_entries(source: str | None, parts: Sequence[BaseException]) -> dict[str, str]:
    """The JSON of each faulty item of a list, by its path. A schema's check brings its source."""
    own = (part.source for part in parts if isinstance(part, Rejection))
    if not (source := source or next(filter(None, own), None)):
        return {}
    paths = [path for part in parts for path in places_of(part)]
    data, lines = loads(source), {}
    for path in paths:
        steps, unknown = locate(data, path)
        item = _item_around(data, steps)
        if item and item not in lines and not any(map(str.isdecimal, unknown)):
            lines[item] = dumps(_without_lists(field(data, *item)))
        if len(lines) == _MOST_ENTRIES:
            break
    return {
        ".".join(map(str, at)): text for at, text in lines.items() if len(text) <= _LONGEST_QUOTE
    }


def _entry_at(data: Any, path: str) -> Entry | None:
    steps, unknown = locate(data, path)
    item, last = _item_around(data, steps), path.rpartition(".")[2]
    target = field(data, *steps)
    is_missing = unknown[-1:] == (last,) and isinstance(target, dict)
    # Inside an item, another unknown name is a union's tag. Elsewhere it is some other path.
    if any(name == "*" or name.isdecimal() for name in unknown) or (
        item is None and len(unknown) > is_missing
    ):
        return None
    if is_missing:
        steps = (*steps, last)
    elif _holds_a_list(target):
        return None
    at = steps[:-1] if item is None else item
    entry = field(data, *at)
    if not (steps and isinstance(entry, dict)):
        return None
    faulty = steps[len(at) : len(at) + 1]
    if any(_holds_a_list(entry.get(name)) for name in faulty):
        return None
    return Entry(at, _without_lists(entry), faulty)


def _item_around(data: Any, steps: Steps) -> Steps | None:
    """The steps to the innermost object on this path that is an item of a list."""
    ends = (end for end in range(len(steps), 0, -1) if isinstance(steps[end - 1], int))
    return next((steps[:n] for n in ends if isinstance(field(data, *steps[:n]), dict)), None)


def _holds_a_list(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_a_list, value.values()))
    return isinstance(value, list) and bool(value)


def _without_lists(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if not _holds_a_list(value)}


def _objects_in(data: Any) -> Iterator[dict[str, Any]]:
    waiting = [data]
    for part in waiting:  # it grows as it is read
        if isinstance(part, dict):
            yield part
        if isinstance(part, (dict, list)):
            waiting += part.values() if isinstance(part, dict) else part


def _match(entry: Entry, objects: Sequence[dict[str, Any]], data: Any) -> dict[str, Any]:
    likenesses = list(map(entry.likeness, objects))
    most = max(likenesses, default=0)
    best = [each for each, likeness in zip(objects, likenesses, strict=True) if likeness == most]
    if not (best and _is_that_entry(best[0], entry, data) and best.count(best[0]) == len(best)):
        raise RetryableFailure("The reply does not hold the entries that were asked for.")
    return best[0]


def _is_that_entry(candidate: dict[str, Any], entry: Entry, data: Any) -> bool:
    likeness = entry.likeness(candidate)
    if not likeness or 2 * likeness < len(entry.sound):
        return False
    own = field(data, *entry.steps)
    theirs = entry._replace(fields={k: candidate[k] for k in entry.sound if k in candidate})
    return all(theirs.likeness(o) < likeness for o in _objects_in(data) if o is not own)


def _update(entry: dict[str, Any], new: dict[str, Any], faulty: Iterable[str] = ()) -> None:
    for name in faulty:
        if name not in new and new.keys() >= _without_lists(entry).keys() - set(faulty):
            entry.pop(name, None)  # the reply has all the rest, so it means to leave this out
    for name, value in new.items():
        old = entry.get(name)
        if isinstance(old, dict) and isinstance(value, dict):
            _update(old, value)
        elif not _holds_a_list(old) and (name in entry or name in faulty or not faulty):
            entry[name] = value
