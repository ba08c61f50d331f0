"""`pii`: personal data.

Each kind has a pattern for candidates and a function that confirms one, by a checksum or by the
words before it. Every pattern is anchored or bounded, so no text is read more than a fixed number
of times. Phone numbers are in `_phones`, and `_ids` tells when digits are something else. Names of
people and places come from a Presidio analyzer, if one is given.
"""

from __future__ import annotations

import functools
import ipaddress
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._callables.maybe_async import drive
from feedback_middleware._context.masking import PLACEHOLDER
from feedback_middleware._context.threads import off_the_loop
from feedback_middleware._support.runtime import import_extra
from feedback_middleware._support.words import ACCENTS, LETTERS, UNSPACED
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._allow import Allow, AllowList
from feedback_middleware.policies._findings import Finding, Span
from feedback_middleware.policies._ids import (
    LATER_DATA,
    has_invalid_peers,
    is_among_numbers,
    is_an_id,
    is_attached,
    name_before,
)
from feedback_middleware.policies._normalise import Reading
from feedback_middleware.policies._patterns import FormRule, Shape, before, harmless, labelled
from feedback_middleware.policies._phones import checked_regions, is_same_number, phone_form
from feedback_middleware.policies._policy import BuiltInPolicy, Policy, PolicyOptions
from feedback_middleware.policies._reach import Reach

_MAILBOX = f"[0-9{LETTERS}{ACCENTS}_.%+'-]"
_SPACED_DOMAIN = rf"(?:[0-9{LETTERS}{ACCENTS}_-]{{1,63}}\.){{1,8}}[{LETTERS}]{{2,24}}"
_UNSPACED_DOMAIN = (
    rf"(?:[0-9A-Za-z{UNSPACED}-]{{1,20}}\.){{1,3}}(?:[a-z]{{2,24}}|[{UNSPACED}]{{2}})"
)
_AT_DOMAIN = f"@(?:{_SPACED_DOMAIN}|{_UNSPACED_DOMAIN})"
# Nothing shows where a mailbox begins in a script without spaces, so a name's length is taken.
_EMAIL = (
    f"(?:(?<!{_MAILBOX}){_MAILBOX}+|[{UNSPACED}]{{1,8}}){_AT_DOMAIN}(?:{_MAILBOX}*{_AT_DOMAIN})*"
)
# None of these endings is a top-level domain.
_FILE_ENDING = re.compile(
    r"(?:\.min)?\.(?:png|jpe?g|gif|svg|webp|avif|ico|bmp|tiff?|heic|pdf|css|[cm]?js|[jt]sx|ts|json|"
    r"html?|txt|csv|ya?ml|xml|log|tgz|tar|tar\.gz|whl|jar|mp[34]|service|socket|timer)\Z",
    re.IGNORECASE,
)
_DOMAIN = re.compile(r"(?![0-9]+\.[0-9]+\.).+\.[^0-9.]{2,}")

#: By a card's length, the prefixes that are issued at it. An IMEI has 15 digits and begins with 35.
_ISSUERS = {
    13: re.compile("4|5[06-9]|6"),
    14: re.compile("3[0689]|5[06-9]|6"),
    15: re.compile("3[47]|1800|2131|5[06-9]|6"),
    16: re.compile("2[2-6]|27[01]|2720|3[05689]|[456]|8[12]|9792"),
    **dict.fromkeys([17, 18, 19], re.compile("220[0-4]|3[05689]|4|5[06-9]|6|81")),
}
# Or where the next word of "visaNumber" or "CCNumber" begins.
_WORD_END = "(?-i:(?![a-z]|(?<=[A-Z])[A-Z](?![a-z])))"
# A name that begins other words too, as in "visage" and "Cardiff", must be a whole word.
_CARD_LABEL = re.compile(
    r"(?:(?<![a-z])(?:(?:credit|debit|master|visa|maestro|amex)(?:card|kaa?rt|kort)"
    r"|(?:visa|maestro|amex|c?cards?|ccn?)"
    r"(?:(?:holder|number|nummer|num|no|nb?r|pan)s?|debit|details|data|info)?"
    rf"{_WORD_END})|卡号)"
    r"[^0-9]{0,25}\Z",
    re.IGNORECASE,
)
_CARD_LABEL_LENGTH = 40
# These have a card's length, and most have its checksum too.
_OTHER_STANDARD = re.compile(
    r"(?<![a-z])(?:siret|gtin|ean|barcode)(?:-?1[34])?[\W_]{1,6}\Z", re.IGNORECASE
)
_SPEAKS_OF_A_CARD = re.compile(r"card|(?<![a-z])(?:cc|pan|visa|amex)(?![a-z])", re.IGNORECASE)
# As on the card, or in longer groups that keep to its fours.
_AS_PRINTED = re.compile(
    r"[0-9]+|(?:(?:[0-9]{4}){1,3}(?P<gap>[ .-]{1,3}))(?:(?:[0-9]{4}){1,3}(?P=gap))*[0-9]+"
    r"|[0-9]{4}[ .-]{1,3}[0-9]{6}[ .-]{1,3}[0-9]{4,5}"
)
_OF_A_MAJOR_ISSUER = re.compile(
    r"(?:4[0-9]|5[1-5]|2[2-7]|35|6[02457]|81)[0-9]{14}|3[47][0-9]{13}|3[0689][0-9]{12}|62[0-9]{17}"
)
_DIGITS = re.compile("[0-9]+")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_SSN_LABEL = re.compile(
    r"(?:(?<![a-z])ssn|social[ _-]?security|(?<![a-z])tax[ _-]?id)[^0-9]{0,25}\Z", re.IGNORECASE
)

# A UUID, or a digest. By chance, many hold digits that would pass for a phone or a card number.
_HEX_ID = harmless(
    "[0-9A-Fa-f]{8}(?:(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}(?![0-9A-Fa-f])|[0-9A-Fa-f]{24,})"
)

_START = "(?<![0-9A-Za-z])"
# No label stands right before a number that follows another.
_NOT_IN_A_ROW = r"(?<![0-9][\s.,;|-])"
# "%B" begins the data on a magnetic stripe.
_AFTER_A_CARDS_MARK = "(?<=%B)|(?<=[Vv]isa|VISA|[Aa]mex|AMEX|[Cc]ard|CARD)"
_CARDS_DETAILS = "[.-]?(?:[Ee]xp|EXP|cv[cv]|CV[CV])|-[01][0-9]/[0-9]{2}|\\^"
_GAP = r"[ .+/_·,\t\r\n-]"
_GROUPED_SSN = "|".join(f"[0-9]{{3}}[{gap}][0-9]{{2}}[{gap}][0-9]{{4}}" for gap in "- .")

_LINK = r"""(?:[\s:=."'(>*`]|is|was|number)"""
_NAMED_A_VERSION = re.compile(
    rf"(?:(?:version|firmware){_LINK}{{0,9}}|(?:chrome|edg|opr|safari|firefox)/|~~)\Z",
    re.IGNORECASE,
)
# An address can follow these as well, so they count only before small numbers.
_SUGGESTS_A_VERSION = re.compile(
    r"(?:(?:(?<![a-z])(?:v|ver|versions?|firmware|released?|build|rev|revision|patch|sdk|driver|"
    r"windows|(?:up|down)graded?|updated?|section|chapter|clause|paragraph|oid)|§)"
    rf"(?:{_LINK}|from|to|and|or|(?<= )[0-9]+(?:\.[0-9]+){{3}},?){{0,12}}"
    r"|\w(?<!ip)(?<!addr)(?<!host)(?<!src)(?<!dst)(?:[=~<>]=|[_~-]))\Z",
    re.IGNORECASE,
)

ENTITIES = {"person": "PERSON", "location": "LOCATION"}
# spaCy refuses a text of a million characters, and needs a gigabyte for a tenth of that.
_STRETCH, _OVERLAP = 20_000, 200

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Where two kinds claim the same characters, the earlier is the surer.
_LABELS = {
    "email": "an e-mail address",
    "card": "a card number",
    "iban": "an IBAN",
    "ssn": "a US social security number",
    "ip": "an IP address",
    "phone": "a phone number",
    "person": "a person's name",
    "location": "the name of a place",
}


@functools.cache
def stdnum(module: str) -> Any:
    return import_extra(f"stdnum.{module}", "pii", "pii()")


def _emails(match: re.Match[str]) -> Iterator[Span]:
    address = match[0].lstrip("'._-")
    mailbox, _, domain = address.partition("@")
    # "logo@2x.png" is a file, "vue@3.5.0-beta.rc" a release, and "git@github.com" nobody's address.
    is_someones = mailbox not in ("", "git") and _DOMAIN.fullmatch(_FILE_ENDING.sub("", domain))
    if is_someones or "@" in domain:
        yield match.end() - len(address), match.end()


def _cards(match: re.Match[str]) -> Iterator[Span]:
    text, start, written = match.string, match.start(), match[0] + match["groups"]
    # An expiry date or a security code may follow, so each group may be the last.
    for count, digits in enumerate(itertools.accumulate(_DIGITS.findall(written))):
        if len(digits) > 19:
            break
        if len(digits) >= 12 and _has_checksum(digits):
            size = list(_DIGITS.finditer(written))[count].end()
            end = start + size
            has_details = match["details"] and end == match.end() and _is_issued(digits)
            if has_details or _is_a_card(text, start, end, digits, text[end : match.end("later")]):
                yield start, end


def _cards_in_fours(match: re.Match[str]) -> Iterator[Span]:
    """With other gaps than a card's own. Tabs, commas and lines also part a table's cells."""
    text, gaps = match.string, _DIGITS.split(match[0])[1:-1]
    odd = [gap for gap in gaps if gap.strip(" .-")]
    if not (odd and _is_issued("".join(_DIGITS.findall(match[0])))):
        return
    is_wrapped = len(odd) == 1 and "\n" in odd[0]
    is_joined = len(set(gaps)) == 1 and gaps[0] in "+/_·"
    if is_wrapped or is_joined or _has_card_label(text, match.start()):
        yield match.span()


def _has_card_label(text: str, start: int) -> bool:
    return _CARD_LABEL.search(text, max(start - _CARD_LABEL_LENGTH, 0), start) is not None


def _is_a_card(text: str, start: int, end: int, digits: str, ahead: str) -> bool:
    name = name_before(text, start, end) if end - start == len(digits) else None
    if _has_card_label(text, start) and not (name and name["thing"]):
        return True
    if not (_is_issued(digits) and _AS_PRINTED.fullmatch(re.sub(" +", " ", text[start:end]))):
        return False
    if len(digits) <= 14 and _OTHER_STANDARD.search(before(text, start)):
        return False
    if end - start > len(digits):
        is_spaced = text[start:end].replace(" ", "") == digits
        return not (is_spaced and is_among_numbers(text, start, end, ahead, _is_issued))
    # With a major issuer's prefix and length, no name clears it. Only other numbers can.
    if _OF_A_MAJOR_ISSUER.fullmatch(digits) and not is_attached(text, start, end):
        # An id of nothing in particular may be a card's, and a noun may be what it paid for.
        is_vague = name and not name["thing"]
        if is_vague or not has_invalid_peers(text, start, end, ahead, _fits_beside_a_card):
            return True
    return not is_an_id(text, start, end, ahead, _is_issued, _SPEAKS_OF_A_CARD)


def _is_issued(digits: str) -> bool:
    issuers = _ISSUERS.get(len(digits))
    return issuers is not None and issuers.match(digits) is not None and _has_checksum(digits)


def _fits_beside_a_card(digits: str) -> bool:
    """A short number, such as an expiry date or a postcode, says nothing against one."""
    return len(digits) < 12 or _is_issued(digits)


def _has_checksum(digits: str) -> bool:
    """Luhn's. That of `stdnum` takes ten times as long, which a table of numbers would feel."""
    codes = digits.encode()
    return (sum(codes[::-2]) + sum(codes[-2::-2].translate(_DOUBLED)) - 48 * len(codes)) % 10 == 0


def _ibans(match: re.Match[str]) -> Iterator[Span]:
    # The next word may look like more of it, so the country says where it ends.
    whole = _iban_shape(match[0][:2].upper()).match(match[0] + match["rest"])
    if whole and stdnum("iban").is_valid(whole[0], check_country=False):
        yield match.start(), match.start() + whole.end()


@functools.cache
def _iban_shape(country: str) -> re.Pattern[str]:
    [(_, entry)] = stdnum("numdb").get("iban").info(country)
    length = sum(map(int, re.findall("[0-9]+", entry.get("bban", ""))))
    return re.compile(rf".{{4}}(?:[ -]?[0-9A-Za-z]){{{length}}}(?![0-9A-Za-z])")


def _ssns(match: re.Match[str]) -> Iterator[Span]:
    text, written = match.string, match[0]
    is_doubtful = written.isdigit() or (
        " " in written and is_among_numbers(text, *match.span(), "", stdnum("us.ssn").is_valid)
    )
    is_meant = not is_doubtful or _SSN_LABEL.search(before(text, match.start()))
    if is_meant and stdnum("us.ssn").is_valid(re.sub("[^0-9]", "", written)):
        yield match.span()


SHAPES: dict[str, list[Shape]] = {
    "email": [(_EMAIL, _emails)],
    "card": [
        (
            rf"(?=[0-9])(?:{_START}|{_AFTER_A_CARDS_MARK})(?<![0-9]\.)"
            rf"(?:{_NOT_IN_A_ROW}|(?=[2-689][0-9]{{3}}|1800))(?=(?:[ .-]{{0,3}}[0-9]){{12}})"
            rf"[0-9]{{3,19}}(?:(?=(?P<details>{_CARDS_DETAILS}))|(?![0-9A-Za-z]))"
            r"(?=(?P<groups>(?:[ .-]{1,3}[0-9]{2,7}(?![0-9])){0,8}))" + LATER_DATA,
            _cards,
        ),
        (
            rf"(?=[0-9]{{4}}){_START}(?<![0-9]{_GAP})[0-9]{{4}}(?:{_GAP}{{1,3}}[0-9]{{4}}){{3}}"
            rf"(?![0-9]|{_GAP}{{1,3}}[0-9]{{4}})",
            _cards_in_fours,
        ),
    ],
    "iban": [
        (rf"{_START}[A-Za-z]{{2}}[0-9]{{2}}(?=(?P<rest>(?:[ -]?[0-9A-Za-z]){{11,31}}))", _ibans)
    ],
    "ssn": [
        (
            rf"(?<![0-9-])(?:{_GROUPED_SSN})(?!-?[0-9])|(?<![0-9]){_NOT_IN_A_ROW}[0-9]{{9}}(?![0-9])",
            _ssns,
        ),
    ],
}


def _ipv4s(match: re.Match[str]) -> Iterator[Span]:
    lead = before(match.string, match.start())
    if not _is_someones(match[0]) or _NAMED_A_VERSION.search(lead):
        return
    major, minor, *_ = map(int, match[0].split("."))
    is_small = major != 10 and major < 32 and minor < 32
    if not (is_small and (match["suffix"] or _SUGGESTS_A_VERSION.search(lead))):
        yield match.span()


def _ipv6s(match: re.Match[str]) -> Iterator[Span]:
    address = match[0] if match[0].endswith("::") else match[0].rstrip(":")
    if re.fullmatch("(?:..:){7}..", address):  # a device's serial number, byte by byte
        return
    # "x[1::2]" and "Face::add" are code.
    if len(address) >= 7 and any(map(str.isdigit, address)) and _is_someones(address):
        yield match.start(), match.start() + len(address)


def _is_someones(written: str) -> bool:
    """A netmask, a whole network and this machine's name for itself point to nobody."""
    try:
        address = ipaddress.ip_address(written)
    except ValueError:
        return False
    return not (address.is_loopback or written.startswith("255.") or written.endswith(".0.0"))


IP_SHAPES: list[Shape] = [
    (
        r"(?<![0-9A-Za-z])(?<![0-9]\.)(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?!\.?[0-9])"
        r"(?=(?P<suffix>[.-](?:alpha|beta|rc|dev|pre|zip|tar|jar|exe|msi))?)",
        _ipv4s,
    ),
    (r"(?<![0-9A-Za-z])(?:[0-9A-Fa-f]{0,4}:){2,7}[0-9A-Fa-f]{0,4}(?![0-9A-Za-z])", _ipv6s),
]


class Analyzer:
    """A rule. `labels` has the label of each kind that is wanted."""

    def __init__(self, engine: Any, labels: dict[str, str]) -> None:
        if isinstance(engine, type) or not callable(getattr(engine, "analyze", None)):
            raise ConfigurationError(
                f"analyzer must be an instance of Presidio's AnalyzerEngine; got {engine!r}."
            )
        self._engine = engine
        self._language = engine.supported_languages[0]
        self.labels = {ENTITIES[kind]: label for kind, label in labels.items()}
        if missing := self.labels.keys() - set(engine.get_supported_entities(self._language)):
            raise ConfigurationError(
                f"The analyzer has no recogniser for {' or '.join(sorted(missing))} in the "
                f"language {self._language!r}. Add one, or leave that out of kinds=."
            )

    def __call__(self, text: str) -> list[Finding]:
        reading = Reading(text, is_literal=False, letters="composed")
        # The model would take what stands in for a value for a name.
        plain = PLACEHOLDER.sub(lambda match: " " * len(match[0]), reading.text)
        plain = plain.replace("[REDACTED]", " " * len("[REDACTED]"))
        return [Finding(label, *reading.place(*span)) for label, span in self._entities(plain)]

    def _entities(self, text: str) -> Iterator[tuple[str, Span]]:
        for offset in range(0, len(text), _STRETCH):
            stretch = text[offset : offset + _STRETCH + _OVERLAP]
            for found in self._engine.analyze(stretch, self._language, list(self.labels)):
                name = stretch[found.start : found.end]
                start = offset + found.end - len(name.lstrip())
                if name.strip():
                    yield self.labels[found.entity_type], (start, start + len(name.strip()))


@factory
def pii(
    *,
    kinds: Iterable[str] | None = None,
    regions: Iterable[str] = ("US",),
    analyzer: object = None,
    allow: Allow = None,
    **options: Unpack[PolicyOptions],
) -> Policy:
    """Forbid personal data. It needs the extra `pii`.

    Args:
        kinds: Which of `"email"`, `"phone"`, `"card"`, `"iban"`, `"ssn"` and `"ip"` to find and,
            with an analyzer, `"person"` and `"location"`. The default is all of them.
        regions: The countries, such as `"US"` or `"DE"`, whose phone numbers are recognised with
            neither a country code nor a label.
        analyzer: A Presidio `AnalyzerEngine`, which finds the names of people and places. It needs
            the whole text, so the policy cannot then guard a stream.
        allow: Values that are neither findings nor masked, a domain such as `"@shop.example"`, or
            a function from the `Call` to those. A phone number is allowed in any spelling.
        **options: `action`, `explain` and `guidance`, as for `Policy`.
    """
    chosen = _kinds(kinds, has_analyzer=analyzer is not None)
    stdnum("luhn")  # a missing extra is told now, not in the first call
    shapes, regions = {**SHAPES, "ip": IP_SHAPES}, checked_regions(regions)
    forms = [labelled(_LABELS[kind], shape) for kind in chosen for shape in shapes.get(kind, ())]
    forms += [phone_form(_LABELS["phone"], regions)] if "phone" in chosen else []
    by_form = FormRule(forms, opaque=_HEX_ID)
    rule: Callable[[str], object] = by_form
    if analyzer is not None:
        names = Analyzer(analyzer, {kind: _LABELS[kind] for kind in chosen if kind in ENTITIES})
        rule = _WithNames(by_form, names) if names.labels else rule
    allowed = AllowList(allow, functools.partial(_Allowed, regions))
    *others, last = [_LABELS[kind] for kind in chosen]
    return BuiltInPolicy(
        "pii",
        rule,
        wanted=f"Do not write out {', '.join(others)}{' or ' if others else ''}{last}.",
        fix_hint="Refer to it in general words, without the value, and keep the rest.",
        stems={_LABELS[kind]: kind.upper() for kind in chosen},
        allow=allowed,
        reach=Reach(_sought(chosen, regions, analyzer), allowed.entries),
        private=True,
        reads_names=True,
        **options,
    )


def _sought(kinds: list[str], regions: list[str], analyzer: object) -> list[tuple[str, object]]:
    sought: list[tuple[str, object]] = []
    for kind in kinds:
        if kind in ENTITIES:
            sought.append((f"for {kind} with the same analyzer=", analyzer))
        else:
            sought.append((f"for {kind}", None))
    if "phone" in kinds:
        sought += [(f'with "{region}" in regions=', None) for region in regions]
    return sought


class _Allowed:
    """Tells whether a finding is one of these values, however either is written."""

    def __init__(self, regions: list[str], values: Sequence[str]) -> None:
        self._regions, self._plain = regions, set(map(_comparable, values))
        self._numbers = [value for value in values if "@" not in value]

    def __call__(self, written: str) -> bool:
        plain = _comparable(written)
        domain = "@" + plain.partition("@")[2]
        if plain in self._plain or ("@" in plain and domain in self._plain):
            return True
        return any(is_same_number(written, number, self._regions) for number in self._numbers)


def _comparable(written: str) -> str:
    plain = Reading(written, is_literal=False).text.casefold()
    is_an_address = re.search(r"[@:]|\A[0-9]{1,3}(?:\.[0-9]{1,3}){3}\Z", plain)
    return plain if is_an_address else re.sub(r"[\s().-]", "", plain)


def _kinds(given: Iterable[str] | None, *, has_analyzer: bool) -> list[str]:
    known = [kind for kind in _LABELS if has_analyzer or kind not in ENTITIES]
    kinds = known if given is None else [given] if isinstance(given, str) else list(given)
    if not kinds or not set(kinds) <= set(known):
        hint = "" if has_analyzer else ' For "person" and "location", give analyzer= too.'
        raise ConfigurationError(f"kinds must be some of {known}; got {kinds}.{hint}")
    return [kind for kind in known if kind in kinds]


class _WithNames:
    """A rule. The analyzer runs a model, which must not hold up an event loop."""

    def __init__(self, forms: FormRule, names: Analyzer) -> None:
        self._forms, self._names = forms, names

    def __call__(self, text: str) -> Any:
        return drive(self._find(text))

    async def _find(self, text: str) -> list[Finding]:
        return [*self._forms(text), *await off_the_loop(self._names, text)]
