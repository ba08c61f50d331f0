"""Edit a JSON document without changing the parts that are not edited.

`loads` and `dumps` keep every number as it was written, where a float would round it. `locate`
follows a dotted path such as "items.17.amount" into such a document.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

Steps = tuple[Any, ...]


@dataclass(frozen=True, slots=True, eq=False)
class _Number:
    written: str

    def __eq__(self, other: object) -> bool:
        theirs = float(other.written) if isinstance(other, _Number) else other
        return float(self.written) == theirs


def loads(source: str) -> Any:
    return json.loads(source, strict=False, parse_float=_Number)


def dumps(data: Any) -> str:
    if isinstance(data, dict):
        return "{" + ", ".join([f"{dumps(key)}: {dumps(part)}" for key, part in data.items()]) + "}"
    if isinstance(data, list):
        return "[" + ", ".join([dumps(item) for item in data]) + "]"
    return data.written if isinstance(data, _Number) else json.dumps(data, ensure_ascii=False)


class Place(NamedTuple):
    """`steps` lead as far as the path could be followed, and `unknown` are its other names."""

    steps: Steps
    unknown: tuple[str, ...]


def locate(data: Any, path: str) -> Place:
    """A name that leads nowhere is passed over. It may be a missing key, or a union's tag."""
    names, steps, unknown, at = path.split("."), [], [], 0
    while at < len(names):
        step: Any = None
        if isinstance(data, dict):  # a key may have dots of its own
            keys = (".".join(names[at:end]) for end in range(at + 1, min(len(names), at + 9) + 1))
            step = next((key for key in keys if key in data), None)
        elif isinstance(data, list) and names[at].isdecimal() and len(names[at]) < 10:
            step = int(names[at]) if int(names[at]) < len(data) else None
        if step is None:
            unknown.append(names[at])
        else:
            steps.append(step)
            data = data[step]
        at += str(step).count(".") + 1
    return Place(tuple(steps), tuple(unknown))
