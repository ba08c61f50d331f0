"""The numbers and dates that a text holds, however it writes them.

Most notations have one reading. "1.234" and "03/04/2026" have two, and the text's other numbers or
dates decide between them. Where they cannot, the value is *doubtful*, and the text is not said to
hold it. Both functions take text in small letters, with plain hyphens, as `_quotes` prepares it.
"""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

#: Stands for the no-break and thin spaces, which join digits and never separate columns.
TIGHT_SPACE = "\x1f"

_CURRENCY = r"(?:[a-z]{0,2}[$\u00a2-\u00a5\u20a0-\u20bf]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud)"
_GAP = r"[ \x1f]?"
_RUN = re.compile(
    r"""(?: (?<![\w.,)]) \.\d+ | [1-9]\d{0,2} (?: [ \x1f] \d{3} (?!\d) )+ | \d+ )
        (?: [.,'] \d+ )*
        (?: e[+-]?\d{1,3} (?![a-z\d]) )?""",
    re.VERBOSE,
)
_WHOLE_PART = r"\d+|[1-9]\d{0,2}(?:G\d{3})+|[1-9]\d?(?:G\d\d)+G\d{3}"  # the last is India's
#: By decimal mark.
_FORMS = {
    mark: re.compile(
        rf"(?P<whole>{_WHOLE_PART.replace('G', f'[{groups}]')}|)(?:[{mark}](?P<part>\d+))?"
    )
    for mark, groups in ((".", ",' \x1f"), (",", ".' \x1f"))
}
_MINUS_BEFORE = re.compile(
    rf"(?:(?<![a-z\d%)-])-(?:{_CURRENCY}{_GAP})?|(?<![a-z\d]){_CURRENCY}{_GAP}-{_GAP})\Z"
)
_MINUS_AFTER = re.compile(r"-(?![\w$-])")
_BRACKET_BEFORE = re.compile(rf"\((?P<currency>{_CURRENCY}{_GAP})?\Z")
_BRACKET_AFTER = re.compile(rf"(?P<currency>{_GAP}{_CURRENCY})?\)")
# Currencies of countries that mostly write a decimal comma.
_EURO = re.compile(r"\u20ac|r\$|\b(?:eur|kr\b|dkk|nok|sek|brl)")
_NEXT_COLUMN = re.compile(r"[ \t]+\$?\d")
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}")

_MONTH_NAMES = (
    "january jan januar janvier enero gennaio januari janeiro",
    "february feb februar février febrero febbraio februari fevereiro",
    "march mar märz mars marzo maart março",
    "april apr avril abril aprile",
    "may mai mayo maggio mei maio",
    "june jun juni juin junio giugno junho",
    "july jul juli juillet julio luglio julho",
    "august aug août agosto augustus",
    "september sep sept septembre septiembre settembre setembro",
    "october oct oktober okt octobre octubre ottobre outubro",
    "november nov novembre noviembre novembro",
    "december dec dezember dez décembre diciembre dicembre dezembro",
)
_MONTHS = {name: n for n, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})"
_BETWEEN = r"[\s.,/-]{0,9}(?:(?:day\s)?(?:of|de)\s{1,9})?"
_YEAR = r"(?P<year>\d{4})(?!\d)"
_CLEAR_DATES = (
    rf"(?<!\d){_YEAR}[-/.\u5e74](?P<month>\d\d?)[-/.\u6708](?P<day>\d\d?)(?!\d)",
    rf"(?<!\w){_DAY}{_BETWEEN}{_MONTH}{_BETWEEN}{_YEAR}",
    rf"(?<!\w){_MONTH}{_BETWEEN}{_DAY}(?!\d){_BETWEEN}{_YEAR}",
)
_NUMERIC_DATE = re.compile(
    r"(?<![\d./-])(?=\d\d.\d\d.\d\d|\d\d?.\d\d?.\d{4})(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\2?\d)"
)


class Held(NamedTuple):
    values: set[Any]
    #: What the text may mean, or may not.
    doubtful: set[Any]


class _Number(NamedTuple):
    start: int
    end: int
    #: The value under each decimal mark that fits.
    readings: dict[str, Decimal]


def numbers_in(text: str) -> tuple[Held, bytearray]:
    """The numbers, and a flag for each place in the text that is inside one or its sign."""
    numbers = [number for run in _RUN.finditer(text) for number in _numbers_of(text, run)]
    marks = _decimal_marks(text, numbers)
    held, inside = Held(set(), set()), bytearray(len(text) + 1)
    for start, end, readings in numbers:
        values = set(readings.values())
        if len(values) > 1 and text.startswith(",-", end):  # "1.234,-" has no cents
            values = {readings[","]}
        elif len(values) > 1:
            # With nothing to go by, English. But "1.234 EUR" is as likely a thousand.
            is_euros = "." in text[start:end] and _EURO.search(text, max(start - 4, 0), end + 4)
            values = {readings[mark] for mark in marks or (".," if is_euros else ".")}
        signs, start, end = _signs(text, start, end)
        signed = {value if sign > 0 else value.copy_negate() for value in values for sign in signs}
        (held.doubtful if len(values) > 1 else held.values).update(signed)
        inside[start + 1 : end] = b"\1" * (end - start - 1)
    return held, inside


def _numbers_of(text: str, run: re.Match[str]) -> Iterator[_Number]:
    """A run of digits and marks is one number, or a row of several."""
    start, end = run.span()
    before, after = text[start - 1 : start], text[end : end + 1]
    is_in_code = "a" <= before <= "z" and "a" <= after <= "z" and "x" not in (before, after)
    if is_in_code or before in ("^", "\u2044") or after == "\u2044":  # or a power, or a fraction
        yield _Number(start, end, {})
        return
    readings = _readings(run[0])
    if " " in run[0] and (not readings or ("." in run[0] and _NEXT_COLUMN.match(text, end))):
        separator = " "  # as in "Widget 2 150.00 300.00"
    elif "," in run[0] and (before == "," or not readings):
        separator = ","
    elif _DOTTED_DATE.fullmatch(run[0]):
        separator = "."
    else:
        yield _Number(start, end, readings)
        return
    for cell in run[0].split(separator):
        yield _Number(start, start + len(cell), _readings(cell))
        start += len(cell) + 1


def _readings(written: str) -> dict[str, Decimal]:
    digits, _, exponent = written.partition("e")
    readings = {}
    for mark, form in _FORMS.items():
        found = form.fullmatch(digits)
        if found and len(set(re.findall(r"\D", found["whole"]))) <= 1:
            whole = re.sub(r"\D", "", found["whole"])
            readings[mark] = Decimal(f"{whole or 0}.{found['part'] or 0}e{exponent or 0}")
    return readings


def _decimal_marks(text: str, numbers: list[_Number]) -> set[str]:
    """Those of the most telling numbers: "1.234,56", or else "89,90", or else "2,5"."""
    by_weight: dict[int, set[str]] = {}
    for start, end, readings in numbers:
        if len(readings) == 1:
            is_grouped = len(re.findall(r"\D", text[start:end])) > 1
            has_cents = text[end - 3 : end - 2] in readings
            by_weight.setdefault(2 if is_grouped else has_cents, set()).update(readings)
    return by_weight[max(by_weight)] if by_weight else set()


def _signs(text: str, start: int, end: int) -> tuple[tuple[int, ...], int, int]:
    """The signs that a number is read with, and its extent with what makes it negative."""
    near = max(start - 8, 0)
    if minus := _MINUS_BEFORE.search(text, near, start):
        return (-1,), minus.start(), end
    if not text[start:end].isdecimal():  # an amount, which accounts have two more ways to negate
        if _MINUS_AFTER.match(text, end):
            return (-1,), start, end + 1
        opening = _BRACKET_BEFORE.search(text, near, start)
        if opening and (closing := _BRACKET_AFTER.match(text, end)):
            if opening["currency"] or closing["currency"]:  # "the fee ($5.00)" is prose too
                return (1, -1), start, end
            return (-1,), opening.start(), closing.end()
    return (1,), start, end


def dates_in(text: str) -> Held:
    held = Held(set(), set())
    for pattern in _CLEAR_DATES:
        for found in re.finditer(pattern, text):
            month = _MONTHS.get(found["month"], found["month"])
            held.values.update(_date(found["year"], month, found["day"]))
    numeric = []
    for first, separator, second, year in _NUMERIC_DATE.findall(text):
        year = year if len(year) == 4 else f"{20 if int(year) < 69 else 19}{year}"  # as POSIX does
        day_first, month_first = _date(year, second, first), _date(year, first, second)
        if separator == ".":
            held.values.update(day_first or month_first)
        else:
            numeric.append((day_first, month_first))
    orders = {int(not day_first) for day_first, other in numeric if len(day_first + other) == 1}
    for readings in numeric:
        dates = {*readings[0], *readings[1]}
        if len(dates) > 1 and len(orders) == 1:
            dates = set(readings[min(orders)])
        (held.doubtful if len(dates) > 1 else held.values).update(dates)
    return held


def _date(year: str, month: int | str, day: str) -> list[datetime.date]:
    """The date, if there is such a day."""
    with contextlib.suppress(ValueError):
        return [datetime.date(int(year), int(month), int(day))]
    return []
