"""Phone numbers, for `pii`.

A number counts if it has a label, a country code, or the form of a valid number in one of the
regions. The last is for the `phonenumbers` library to say. That is slow, and so is looking for a
label, so a quick test comes before each.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from feedback_middleware._support.runtime import import_extra
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._findings import Finding, Span
from feedback_middleware.policies._ids import (
    LATER_DATA,
    Doubtful,
    is_among_numbers,
    is_an_id,
    is_in_a_column_of_ids,
)
from feedback_middleware.policies._normalise import Reading
from feedback_middleware.policies._patterns import Form, before

_DIGIT = r"(?:[ ()./-]{0,3}[0-9])"
# A long row of digits is taken in stretches. Each looks into the next, which a number may reach.
_PHONE_STRETCH = (
    rf"(?<![0-9])[+(]{{0,2}}[0-9]{_DIGIT}{{6,39}}(?![0-9])"
    rf"(?=(?P<ahead>{_DIGIT}{{0,16}}.{{0,16}})){LATER_DATA}"
)
_NUMBER = re.compile(rf"(?<![0-9A-Za-z])[+(]{{0,2}}[0-9](?:(?!\. ){_DIGIT}){{6,29}}(?![0-9])")
_EXTENSION = re.compile(r" ?(?:x|ext\.?) ?[0-9]{1,6}(?![0-9])", re.IGNORECASE)
_NORTH_AMERICAN = re.compile(
    r"(?<![0-9A-Za-z_-])(?:(?:\+|00)?1[ .-])?"
    r"(?:\([0-9]{3}\) ?|[0-9]{3}[.-])[0-9]{3}[.-][0-9]{4}(?!-?[0-9])"
)
_IN_THREE_GROUPS = re.compile(r"\D*(?:[01]\D*){0,4}[0-9]{3}\D*[0-9]{3}\D*[0-9]{4}(?:\D.*)?")
_DECIMAL_OR_IP = re.compile(r"[+(]?[0-9]+\.[0-9]+|[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_LIMITS_OF_INTEGERS = (str(2**31 - 1), str(2**31))

_YEAR, _MONTH, _DAY = "(?:19|20)[0-9]{2}", "(?:0?[1-9]|1[0-2])", "(?:0?[1-9]|[12][0-9]|3[01])"
_DATE_OR_TIME = re.compile(
    rf"(?<![0-9+])(?<![0-9][./-])(?:{_YEAR}([./-]){_MONTH}\1{_DAY}|{_DAY}([./-]){_DAY}\2{_YEAR}"
    r"|[0-2]?[0-9](?::[0-5][0-9]){1,2})(?![0-9])"
)
_YEARS = re.compile(rf"{_YEAR} ?[/-] ?{_YEAR}")

_PERSON = "(?:me|us|him|her|them|you)"
_OWN = r"(?:my|our|his|her|their|your|this)(?: \w+){1,2}"
_PHONE_LABELS = [
    r"(?:tele|cell)?phones?|tel|mobile|mob|cell|(?:tele)?fax|landline|hotline|helpline|whatsapp",
    r"caller[ _]?id|wa[._](?:id|me)",
    r"te\u0301?le\u0301?(?:phone|fono?|foon|fone)(?:nummer)?|te\u0301l|handy(?=:)|тел|телефон",
    r"(?:desk|office|home|work|direct|contact|ph)(?=\W{0,3}:| number| no\b)",
    r"(?:call|dial|ring|text|sms)(?= )|(?:my|his|her|our) (?:new )?number",
    rf"(?:call(?:ed|ing)?|ring|rang|phoned?|text(?:ed)?|reach|contact) {_PERSON}(?: back)?",
    r"(?:call|ring|contact)(?: \w+){1,3} (?:at|on)|(?:reached|contacted|reachable) (?:at|on)",
    r"answer(?:s|ing)? (?:at|on)",
    rf"(?:calls?|texts?|sms|messages?) (?:on|to|at|from) {_OWN}",
]
_UNSPACED_LABELS = "电话|電話|手机|手機|传真|傳真|携帯"
_PHONE_LINK = (
    r"(?:[\s:=#.*_|>\"'(\[/-]|numbers?|num|no|nr|is|'s|are|was|at|on|\(\w{1,9}\)|[1-9]\"?:|"
    r"号码|號碼|番号|号|是|为|は)"
)
_EARLIER_NUMBER = r"(?:\+?[0-9][0-9 ().-]{5,20}[0-9]\"?(?:,|,? or|,? and) \"?)"
_LABEL_BEFORE = re.compile(
    rf"(?:(?:(?<![a-z])|(?-i:(?<=[a-z]{{2}})(?=[A-Z])))(?:{'|'.join(_PHONE_LABELS)})|{_UNSPACED_LABELS})"
    rf"{_PHONE_LINK}{{0,16}}{_EARLIER_NUMBER}{{0,2}}\Z",
    re.IGNORECASE,
)
# A trunk prefix or an area code in brackets needs only a hint, anywhere in the sentence so far.
_DIALLED = re.compile(r"(?=(?:\D*[0-9]){8,14}\Z)(?:0[0-9]{1,5}[ ./-]|\([0-9]{2,5}\)).*")
_HINT = re.compile(
    r"\b(?:(?:tele)?phon|mobile|cell|fax|call|dial|ring|text|sms|messag|contact|reach|[tmf]:)"
    r"[^.!?0-9]*\Z",
    re.IGNORECASE,
)
_LABEL_AFTER = re.compile(
    r" ?[(-]? ?(?:phone|tel|mobile|cell|fax|office|desk|home|work)(?![ -]?[a-z:])", re.IGNORECASE
)
_COUNTS_SOMETHING = re.compile(
    r" ?(?:%|(?:times|users|people|customers|units|bytes|tokens|calls|dollars|euros|usd|eur)\b)",
    re.IGNORECASE,
)
# Every label and hint above holds one of these.
_MAY_BE_A_LABEL = re.compile(
    "ph|tel|te\u0301l|mob|cell|fax|line|whatsapp|wa[._]|handy|тел|desk|office|home|work|direct|contact|"
    f"call|dial|ring|rang|text|sms|number|reach|answer|messag|[tmf]:|{_UNSPACED_LABELS}"
)
_SPEAKS_OF_A_PHONE = re.compile(
    r"(?<![a-z])(?:(?:tele|cell)?phone|tel\b|mobile|cell\b|fax|call\b|text me|sms|contact|reach)",
    re.IGNORECASE,
)
_FROM_ABROAD = re.compile(r"\+(?![0-9]+\.[0-9]+(?![0-9.]))|(?<![0-9])011[ .-]?[2-9]")
_TEN_DIGITS = re.compile(
    r"(?<![0-9])(?:1[ (.-]{0,2})?[2-9][0-9]{2}[ )./-]{0,3}[2-9][0-9]{2}[ ./-]{0,3}[0-9]{4}(?![0-9])"
)
_STANDS_ALONE = re.compile(r"(?<![A-Za-z%])[0-9]+(?:x[0-9]|(?![0-9A-Za-z%$€£¥]))")
_KINDS_OF_NUMBER = "fixed_line mobile toll_free premium_rate shared_cost personal_number voip uan"


@functools.cache
def phonenumbers() -> Any:
    return import_extra("phonenumbers", "pii", "pii()")


def phone_form(label: str, regions: list[str]) -> Form:
    return Form(_PHONE_STRETCH, functools.partial(_phones, label, tuple(regions)))


def _phones(label: str, regions: tuple[str, ...], match: re.Match[str]) -> Iterator[Finding]:
    lead, rest = before(match.string, match.start()), match[0] + match["ahead"]
    has_gaps, is_from_abroad = not match[0].isdigit(), _FROM_ABROAD.search(match[0])
    words = f"{lead}{rest}".lower()
    has_words = words.islower() or not words.isascii()
    may_have_label = is_from_abroad or (has_words and _MAY_BE_A_LABEL.search(words))
    may_be_valid = is_from_abroad or _may_hold_a_valid_number(regions, match)
    if not (may_have_label or may_be_valid or (has_gaps and _NORTH_AMERICAN.search(rest))):
        return
    text = _DATE_OR_TIME.sub(lambda date: ";" * len(date[0]), lead + rest)
    shift = match.start() - len(lead)
    places = {number.span() for number in _NORTH_AMERICAN.finditer(text, len(lead))}
    if may_have_label:
        for start, end in _by_label(text, len(lead)):
            # The last heading of a table is no label of its first cell.
            if not (
                text[start - 1 : start] == "\n"
                and is_in_a_column_of_ids(match.string, start + shift)
            ):
                places.add((start, end))
    certain = set(places)
    if may_be_valid and not has_gaps and not is_from_abroad and _is_north_american(regions):
        # The quick test has read the whole number, so the library has nothing to add.
        if _STANDS_ALONE.match(text, len(lead)) and match[0] not in _LIMITS_OF_INTEGERS:
            places.add((len(lead), match.end() - shift))
    elif may_be_valid:
        found = _by_form(text, len(lead), regions)
        places.update(
            (a, b) for a, b in found if not _is_something_else(regions, match, a + shift, b + shift)
        )
    for start, end in sorted(places):
        if match.start() <= start + shift < match.end():
            extension = _EXTENSION.match(text, end)
            is_bare = (start, end) not in certain and text[start:end].isdigit() and not extension
            end = extension.end() if extension else end
            yield Finding(Doubtful(label) if is_bare else label, start + shift, end + shift)


def _may_hold_a_valid_number(regions: tuple[str, ...], match: re.Match[str]) -> bool:
    if not _is_north_american(regions):
        return bool(regions)
    valid, position = _valid_numbers(regions), match.start()
    while number := _TEN_DIGITS.search(match.string, position, match.end("ahead")):
        if number.start() >= match.end():
            break
        is_valid = valid.fullmatch(
            number[0] if number[0].isdigit() else re.sub(r"\D", "", number[0])
        )
        if is_valid and not _is_something_else(regions, match, *number.span()):
            return True
        if number.span() == match.span():
            break
        position = number.start() + 1
    return False


def _is_something_else(
    regions: tuple[str, ...], match: re.Match[str], start: int, end: int
) -> bool:
    text, passes = match.string, _valid_numbers(regions).fullmatch
    written = text[start:end].lstrip("(")
    start, ahead = end - len(written), text[end : match.end("later")]
    if written.isdigit():
        return is_an_id(text, start, end, ahead, passes, _SPEAKS_OF_A_PHONE)
    return written.replace(" ", "").isdigit() and is_among_numbers(text, start, end, ahead, passes)


@functools.cache
def _is_north_american(regions: tuple[str, ...]) -> bool:
    return {phonenumbers().country_code_for_region(region) for region in regions} == {1}


@functools.cache
def _valid_numbers(regions: tuple[str, ...]) -> re.Pattern[str]:
    """The library's own patterns, for the digits of a number with these regions' codes."""
    library, choices = phonenumbers(), []
    for code in sorted({library.country_code_for_region(region) for region in regions}):
        plans = [
            *map(
                library.PhoneMetadata.metadata_for_region,
                library.region_codes_for_country_code(code),
            )
        ]
        kinds = (getattr(plan, kind) for plan in plans for kind in _KINDS_OF_NUMBER.split())
        patterns = dict.fromkeys(kind.national_number_pattern for kind in kinds if kind)
        prefixes = "|".join(filter(None, [plans[0].national_prefix, str(code)]))
        choices.append(f"(?:{prefixes})?(?:{'|'.join(filter(None, patterns))})")
    return re.compile("(?=[0-9]{6})(?:" + "|".join(choices) + ")")


def _by_label(text: str, start: int) -> Iterator[Span]:
    for number in _NUMBER.finditer(text, start):
        if _YEARS.fullmatch(number[0]) or _COUNTS_SOMETHING.match(text, number.end()):
            continue
        is_labelled = _LABEL_AFTER.match(text, number.end()) or _LABEL_BEFORE.search(
            text, 0, number.start()
        )
        is_hinted = _DIALLED.fullmatch(number[0]) and _HINT.search(text, 0, number.start())
        if is_labelled or is_hinted or _is_international(number[0]):
            is_in_brackets = number[0].startswith("(") and ")" not in number[0]
            yield number.start() + is_in_brackets, number.end()


def _is_international(written: str) -> bool:
    """A country code and the right length are enough, as lists of numbers in use go stale."""
    if not written.lstrip("(").startswith("+") or _DECIMAL_OR_IP.fullmatch(written):
        return False
    try:
        number = phonenumbers().parse(written)
    except phonenumbers().NumberParseException:
        return False
    reason = phonenumbers().is_possible_number_with_reason(number)
    has_whole_code = f"+{number.country_code}" in written
    is_long = len(str(number.national_number)) >= 8
    return reason == phonenumbers().ValidationResult.IS_POSSIBLE and has_whole_code and is_long


def _by_form(text: str, start: int, regions: Sequence[str]) -> Iterator[Span]:
    start = max(start - 1, 0)  # the library wants to see what a number is attached to
    for region in regions or ["ZZ"]:  # the library's "no region"
        for match in phonenumbers().PhoneNumberMatcher(text[start:], region):
            if _is_written_as_phone(match):
                is_in_brackets = match.raw_string.startswith("(") and ")" not in match.raw_string
                yield start + match.start + is_in_brackets, start + match.end


def _is_written_as_phone(match: Any) -> bool:
    """So many rows of ten digits are a valid number somewhere that the writing has to agree."""
    written = match.raw_string
    if "+" in written:
        return True
    if _DECIMAL_OR_IP.fullmatch(written) or written in _LIMITS_OF_INTEGERS:
        return False
    return match.number.country_code != 1 or bool(_IN_THREE_GROUPS.fullmatch(written))


def is_same_number(one: str, other: str, regions: Sequence[str]) -> bool:
    """A number with a country code is also written as it is dialled in that country."""
    pair = [Reading(written, is_literal=False).text for written in (one, other)]
    pair = [re.sub(r"\A\(?00", "+", written) for written in pair]
    if not all(
        re.fullmatch(r"[+(]*[0-9][0-9 ()./-]*(?:(?:x|ext)[. 0-9]*)?", w, re.I) for w in pair
    ):
        return False
    library = phonenumbers()
    numbers = [number for written in pair if (number := _parsed(written, None))]
    homes = [library.region_code_for_number(n) for n in numbers if library.is_valid_number(n)]
    for home in [*regions, *homes] or [None]:
        parsed = filter(None, (_parsed(written, home) for written in pair))
        dialled = [(number.country_code, number.national_number) for number in parsed]
        if len(dialled) == 2 and dialled[0] == dialled[1]:
            return True
    return False


def _parsed(written: str, region: str | None) -> Any:
    try:
        return phonenumbers().parse(written, region)
    except phonenumbers().NumberParseException:
        return None


def checked_regions(given: Iterable[str]) -> list[str]:
    regions = [given] if isinstance(given, str) else list(given)
    if not set(regions) <= phonenumbers().SUPPORTED_REGIONS:
        raise ConfigurationError(f'regions must be codes like "US" or "DE"; got {regions}.')
    return regions
