"""The text of a request that the inbox searches.

Each row keeps it in two columns, in one case and one Unicode form. `search_text` has only what the
history shows for good. `search_while_open` has what `omit_from_audit` or a `repr` keeps out of the
trail, and is erased with the arguments, so a search cannot confirm a value that nobody may see.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from feedback_middleware.oversight._records import as_json_data

OMITTED = "[omitted]"
# PostgreSQL's text holds no NUL or lone surrogate, and nobody types the other hidden characters.
_UNSEEN = re.compile("[\0\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff]")


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", _UNSEEN.sub("", text)).casefold().replace("\u2019", "'")


def searchable(*values: Any) -> str:
    """Each value on a line. A search word holds no space, so none matches across two values."""
    return "".join(f"{folded(text)}\n" for text in dict.fromkeys(_texts(as_json_data(values))))


def of_event(details: Mapping[str, Any]) -> list[Any]:
    """Of an event's details as the trail has them, what a search reads."""
    return [details.get("arguments"), details.get("reason")]


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, (dict, list)):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _texts(part)
    elif data is not None and data != OMITTED:
        yield str(data)
