"""The text of a request that the inbox searches.

Each row keeps it in two columns, in one case and one Unicode form. `search_text` has only what the
history shows for good. `search_while_open` has what `omit_from_audit` or a `repr` keeps out of the
trail, and is erased with the arguments, so a search cannot confirm a value that nobody may see.

The text holds values and their names, and starts with an empty line. One that an earlier release
wrote has neither the names nor that line.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from feedback_middleware._support.documents import walk
from feedback_middleware.oversight._records import OMITTED, as_json_data

HAS_NAMES = "\n"
#: What is left of a dotted capital I in lower case.
DOT_ABOVE = "\u0307"
_STROKED = {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i"}
_AROUND_A_WORD = re.compile(r"\A[\W_]+|[^\w\u0300-\u1dff]+\Z")
_AMOUNT = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
# PostgreSQL's text holds no NUL or lone surrogate, and nobody types the other hidden characters.
_UNSEEN = re.compile("[\0\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff]")


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", _UNSEEN.sub("", text)).casefold().replace("\u2019", "'")


def searchable(*values: object) -> str:
    """Each on a line. A search word holds no space, so none matches across two values."""
    texts: list[str] = []
    for _, part in walk(as_json_data(values)):
        if isinstance(part, dict):
            texts += part
        elif not isinstance(part, list) and part not in (None, OMITTED):
            texts.append(str(part))
    return HAS_NAMES + "".join(f"{folded(text)}\n" for text in dict.fromkeys(texts))


def of_event(details: Mapping[str, Any]) -> list[Any]:
    """Of an event's details as the trail has them, what a search reads."""
    return [details.get("arguments"), details.get("reason")]


def words_in(query: str) -> set[str]:
    """Without the punctuation around them, as in "#A-17". That counts only if there is no word."""
    pieces = folded(query).split()
    return {_AROUND_A_WORD.sub("", piece) for piece in pieces} - {""} or set(pieces)


def spellings_of(word: str) -> list[str]:
    """An amount may be stored without its commas or its last zeros."""
    if not _AMOUNT.fullmatch(word):
        return [word]
    plain = word.replace(",", "")
    spellings = [word, plain]
    if "." in plain:
        short = plain.rstrip("0").removesuffix(".")
        spellings += [f"\n{short}\n", f"\n{short}.0\n"]
    return list(dict.fromkeys(spellings))


def letters_of(word: str) -> list[str]:
    """For each character of the word, all that differ from it only by an accent."""
    alike = _alike_letters()
    return [alike.get(letter, letter) for letter in word.replace(DOT_ABOVE, "")]


@functools.cache
def _alike_letters() -> dict[str, str]:
    """Of the Latin and Greek scripts."""
    by_base: dict[str, str] = {}
    for code in [*range(0xE0, 0x250), *range(0x390, 0x3CF), *range(0x1E00, 0x1F00)]:
        letter = chr(code)
        base = _STROKED.get(letter, unicodedata.normalize("NFD", letter)[0])
        if base != letter and folded(letter) == letter:
            by_base[base] = by_base.get(base, base) + letter
    return {letter: letters for letters in by_base.values() for letter in letters}
