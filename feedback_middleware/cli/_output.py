"""Print tables for people, and JSON Lines for programs."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Any

from feedback_middleware._support.text import printable

_ROWS_MEASURED = 1000


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """No cell is cut. A long table is sized by its first rows, so that it can stream."""
    cells = ([printable(cell) for cell in row] for row in chain([heading], rows))
    first = list(islice(cells, _ROWS_MEASURED))
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, cells):
        print("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]).rstrip())


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, default=datetime.isoformat))


@contextlib.contextmanager
def quiet_if_unread() -> Iterator[None]:
    """As in `audit | head`."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def when(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"
