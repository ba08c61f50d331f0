"""Tell when digits that could be a phone or a card number are something else.

Two in five ten-digit numbers are a valid phone number in the US, and one in ten passes a card's
checksum. So what stands around them decides, unless a label says what they are:

- They are part of a longer identifier, or a key, a heading or the words before call them an id.
- Their peers, in the same column, row or list, fail the same test too often for it to mean much.
- The conversation has called the same digits an id before, which `KnownIds` remembers.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from feedback_middleware.policies._patterns import REACH, Scanned

#: Whether a string of digits is a valid number of the kind that is sought.
Test = Callable[[str], object]

#: Ends a candidate's pattern, to take in its later peers. Prose has none, so a stream hardly waits.
LATER_DATA = (
    r"""(?=(?P<later>(?<=[0-9]{10})(?:["']?[\t|;]|["'],|,[^ ]| \|)(?s:.{0,400})"""
    r"|[0-9\s.,;|-]{0,300}))"
)

_THINGS = (
    "order|invoice|ticket|tracking|serial|isbn|sku|upc|ean|asin|ref|reference|item|product|variant|"
    "transaction|txn|receipt|booking|reservation|confirmation|shipment|parcel|issue|comment|job|"
    "build|pid|uid|inode|checksum|seed|timestamp|ts|time|epoch|created|updated|duration|size|"
    "length|offset|count|bytes|total|amount|balance"
)
# These are ids only as in "account number".
_OWNERS = "account|acct|customer|member|case|policy|part|model|batch|request|claim|return|po"
_NUMBER = r"[ _-]?(?:numbers?|num|no\.?|nr\.?|codes?|#)"
_NAME = (
    r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
    rf"(?:(?P<thing>(?:{_THINGS}|{_OWNERS})(?:[ _-]?ids?|{_NUMBER}))|(?P<id>ids?(?:{_NUMBER})?)"
    rf"|(?P<noun>(?:{_THINGS})s?|ref\.))"
)
_LINK = r"""(?:[ \t:=#*_>"'`(\[/-]|(?<=[:\[])\s{1,40}|\(s\)|\b(?:is|are|was|be|would|will)\b)"""
_NAMED = re.compile(
    rf"{_NAME}(?:(?(noun)(?!)) (?:for|of) [^.!?\n]{{1,60}}?(?: is| are|:))?{_LINK}{{0,12}}\Z",
    re.IGNORECASE,
)
_IS_A_NAME = re.compile(rf"{_NAME}\W{{0,4}}\Z", re.IGNORECASE)
_IN_A_SERIES = re.compile(r"""[\s,;"'`*#()>→-]*(?:(?:and|or|to|for|with)\b[\s"'`*#]*)?""")
_SERIES = "0123456789 \t\r\n,;\"'`*#()>→-"
_JOINING_WORDS = (" and", " or", " to", " for", " with")
_SENTENCE_END = re.compile(r"[.!?\n]\s")
_LETTER = re.compile("[A-Za-z]")

_ATTACHED_BEFORE = re.compile(r"(?:[0-9A-Za-z](?:_-?|-|~+|/|#)|[$€£¥] ?|#)\Z")
_ATTACHED_AFTER = re.compile(r"[_~-][0-9A-Za-z]|\.[a-z]{2,4}(?![0-9A-Za-z ])")
_ENDS_A_KEY = re.compile(r"""["'] ?:""")

_SEPARATORS = ",\t|;"
_QUOTED = re.compile(r'"[^"]*"')
_TWO_WORDS = re.compile("[A-Za-z] [A-Za-z]")
_NUMBERS = "0123456789 \t.,;|-"
_WHOLE_NUMBER = re.compile("(?<![0-9.-])[0-9]+(?![0-9.-])")
_LONG_NUMBER = re.compile("[0-9]{7,}")
_DIGITS = re.compile("[0-9]+")
#: So many peers are read, so many of them may not fail, and so many numbers make a table.
_ROWS, _TOO_MANY, _MANY = 12, 3, 6


class Doubtful(str):
    """The label of a finding that is bare digits, with nothing to speak for it but its form."""


class KnownIds:
    """The long numbers that have been called ids, in the texts that it was given."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        self._places: dict[str, list[re.Match[str]]] = defaultdict(list)

    def add(self, text: str) -> None:
        self._unread.append(text)

    def __contains__(self, digits: str) -> bool:
        for text in self._unread:
            for number in _LONG_NUMBER.finditer(text):
                self._places[number[0]].append(number)
        self._unread.clear()
        return any(
            name_before(number.string, *number.span()) or _is_a_key(number.string, *number.span())
            for number in self._places[digits][:_ROWS]
        )


def is_an_id(
    text: str, start: int, end: int, ahead: str, passes: Test, hint: re.Pattern[str]
) -> bool:
    """For digits with no gaps. `hint` finds the words that speak for the kind that is sought."""
    if is_attached(text, start, end):
        return True
    column = _column_at(text, start, ahead)
    if column and (verdict := _holds_ids(column, passes, hint)) is not None:
        return verdict
    if _fail_too_often(_row_around(text, start, ahead), passes):
        return True
    if _is_a_key(text, start, end) and not hint.search(text[max(start - 20, 0) : start]):
        return True
    if name := name_before(text, start, end):
        # "The phone for this order is ..."
        sentence = _SENTENCE_END.split(name.string)[-1]
        return not (name["noun"] and hint.search(sentence.rpartition('",')[2]))
    return _fail_too_often(_written_alike(text, start, end, ahead), passes)


def has_invalid_peers(text: str, start: int, end: int, ahead: str, passes: Test) -> bool:
    """Whether the numbers of its column, its row or its key show that it passed by chance."""
    column = _column_at(text, start, ahead)
    return (
        (column is not None and _fail_too_often(column.numbers, passes))
        or _fail_too_often(_row_around(text, start, ahead), passes)
        or _fail_too_often(_written_alike(text, start, end, ahead), passes)
    )


def _is_a_key(text: str, start: int, end: int) -> bool:
    return text[start - 1 : start] in ("'", '"') and _ENDS_A_KEY.match(text, end) is not None


def is_attached(text: str, start: int, end: int) -> bool:
    lead = text[max(start - 4, 0) : start]
    is_in_a_list = lead[-2:-1].isdigit() and lead[-1] == "/"
    is_after = _ATTACHED_BEFORE.search(lead) and not is_in_a_list
    return bool(is_after or _ATTACHED_AFTER.match(text, end))


def name_before(text: str, start: int, end: int) -> re.Match[str] | None:
    """The words that call these digits an id, or the first of a series of as many digits."""
    lead = text[max(start - REACH, 0) : start]
    head = lead.rstrip(_SERIES)
    for _ in range(4):
        if head.endswith(_JOINING_WORDS):
            head = head.rpartition(" ")[0].rstrip(_SERIES)
    if earlier := list(_DIGITS.finditer(lead, len(head))):
        gaps = _DIGITS.split(lead[earlier[0].end() :])
        is_alike = all(len(number[0]) == end - start for number in earlier)
        if is_alike and all(map(_IN_A_SERIES.fullmatch, gaps)):
            lead = lead[: earlier[0].start()]
    return _NAMED.search(lead[-120:]) if _LETTER.search(lead, len(lead) - 60) else None


def is_among_numbers(text: str, start: int, end: int, ahead: str, passes: Test) -> bool:
    """For groups with spaces between: whether they are just neighbouring columns of a table.

    They are not if the numbers around them are mostly such groups too, which pass the test.
    """
    lead = text[max(start - 300, 0) : start]
    behind = lead[len(lead.rstrip(_NUMBERS + "\r\n")) :]
    around = f"{behind}\n{ahead[: len(ahead) - len(ahead.lstrip(_NUMBERS))]}"
    count, groups = len(around.split()), text[start:end].split()
    if count < _MANY:
        return False
    layout = " +".join(f"[0-9]{{{len(group)}}}" for group in groups)
    passed = failed = position = 0
    for peer in re.finditer(f"(?<![0-9])(?=({layout})(?![0-9]))", around):
        if peer.start() >= position and passes(peer[1].replace(" ", "")):
            passed, position = passed + 1, peer.end(1)
        elif peer.start() >= position:
            failed += 1
        if failed > 2 * passed + _TOO_MANY:
            break
    return failed > 2 * passed or 4 * passed * len(groups) < count


def _fail_too_often(peers: Iterable[str], passes: Test) -> bool:
    failed = itertools.filterfalse(passes, peers)
    return len(list(itertools.islice(failed, _TOO_MANY))) == _TOO_MANY


def is_in_a_column_of_ids(text: str, start: int) -> bool:
    column = _column_at(text, start, "")
    return column is not None and _IS_A_NAME.search(column.heading) is not None


class _Column(NamedTuple):
    heading: str
    #: Those above and then those below, as far as they are numbers.
    numbers: Iterator[str]


def _column_at(text: str, start: int, ahead: str) -> _Column | None:
    *rows, row = text[max(start - REACH, 0) : start].rsplit("\n", _ROWS + 1)
    if not (rows or "\n" in ahead):
        return None
    last = rows[-1] if rows else ""
    gaps = (gap for gap in _SEPARATORS if gap in (last or ahead))
    gap = row.rstrip(" \"'")[-1:] or next(gaps, " ")
    if gap not in _SEPARATORS:
        if _TWO_WORDS.search(row) or row[-1:] not in ("", " "):
            return None
        gap = ""
    column = len(_cells(row + "0", gap)) - 1
    line = text.heading_before(start) if isinstance(text, Scanned) else ""
    is_first_row = line[:-1] == last or not last.strip("|-: \r")
    fits = line and (is_first_row or len(_cells(line, gap)) == len(_cells(last, gap)))
    heading = _cell(line, gap, column) if fits else ""

    def numbers(lines: Iterable[str]) -> Iterator[str]:
        cells = (_cell(line, gap, column).lstrip("-") for line in lines)
        return itertools.takewhile(str.isdigit, cells)

    both = itertools.chain(numbers(reversed(rows[-_ROWS:])), numbers(ahead.split("\n")[1:-1]))
    return _Column(heading if len(heading) <= 40 else "", itertools.islice(both, _ROWS))


def _holds_ids(column: _Column, passes: Test, hint: re.Pattern[str]) -> bool | None:
    """By its heading, or else by its cells. None if neither tells."""
    if _IS_A_NAME.search(column.heading) or hint.search(column.heading):
        return _IS_A_NAME.search(column.heading) is not None
    count = failed = 0
    for number in column.numbers:
        count, failed = count + 1, failed + (not passes(number))
        if failed == _TOO_MANY:
            return True
    return False if count >= _TOO_MANY and not failed else None


def _cells(line: str, gap: str) -> list[str]:
    return (_QUOTED.sub(_without_gaps, line) if '"' in line else line).split(gap or None)


def _cell(line: str, gap: str, column: int) -> str:
    cells = _cells(line, gap)
    return cells[column].strip(" \"'\r\n") if column < len(cells) else ""


def _without_gaps(quoted: re.Match[str]) -> str:
    return re.sub(f"[ {_SEPARATORS}]", "", quoted[0])


def _row_around(text: str, start: int, ahead: str) -> list[str]:
    """The numbers beside this one. Dates, times and prices are not among them."""
    lead = text[max(start - 150, 0) : start]
    earlier = _WHOLE_NUMBER.findall(lead, len(lead.rstrip(_NUMBERS)))
    later = _WHOLE_NUMBER.findall(ahead, 0, len(ahead) - len(ahead.lstrip(_NUMBERS)))
    return [*reversed(earlier), *later][:_ROWS] if len(earlier + later) >= _MANY - 1 else []


def _written_alike(text: str, start: int, end: int, ahead: str) -> list[str]:
    """The numbers of this length under the same key, or else after the same marks."""
    lead = text[max(start - REACH, 0) : start]
    marks = lead[len(lead.rstrip(" \"':=(*`-")) :]
    key = re.search(r"\w{1,40}\Z", lead[-len(marks) - 40 : -len(marks)]) if marks.strip() else None
    if key is None:
        return []
    around = f"{lead}…{ahead}"
    found = list(re.finditer(f"{re.escape(marks)}([0-9]{{{end - start}}})(?=[^0-9])", around))
    alike = sorted(found, key=lambda peer: abs(peer.start() - len(lead)))[:_ROWS]
    same = [peer for peer in alike if around.endswith(key[0], 0, peer.start())]
    unnamed = (peer for peer in alike if not name_before(around, *peer.span(1)))
    return [peer[1] for peer in same or unnamed]
