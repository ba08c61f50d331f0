"""`pii`: personal data.

Each kind has a pattern for candidates and a function that confirms one, by a checksum or by the
words before it. Every pattern is anchored or bounded, so no text is read more than a fixed number
of times. Names of people and places come from a Presidio analyzer, if one is given.
"""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._context.masking import PLACEHOLDER
from feedback_middleware._support.runtime import import_extra
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._allow import Allow, AllowList
from feedback_middleware.policies._findings import Finding, Span
from feedback_middleware.policies._normalise import ACCENTS, LETTERS, UNSPACED, Reading
from feedback_middleware.policies._patterns import FormRule, Shape, before, labelled
from feedback_middleware.policies._policy import BuiltInPolicy, Policy, PolicyOptions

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

_CARD_ISSUER = re.compile(r"(?:2[2-7]|3[04-9]|[456])[0-9]{11,}|(?:1800|2131)[0-9]{11}")
_CARD_LABEL = re.compile(
    r"(?:(?<![a-z])(?:(?:credit|debit)?cards?|cc|visa|mastercard|maestro|amex)|卡号)[^0-9]{0,25}\Z",
    re.IGNORECASE,
)
_SSN_LABEL = re.compile(r"(?:(?<![a-z])ssn|social[ _-]?security)[^0-9]{0,25}\Z", re.IGNORECASE)

_START = "(?<![0-9A-Za-z])"
_GROUPED_SSN = "|".join(f"[0-9]{{3}}[{gap}][0-9]{{2}}[{gap}][0-9]{{4}}" for gap in "- .")

_DIGIT = r"(?:[ ()./-]{0,3}[0-9])"
# A long row of digits is taken in stretches. Each looks into the next, which a number may reach.
_PHONE_STRETCH = (
    rf"(?<![0-9])[+(]{{0,2}}[0-9]{_DIGIT}{{6,39}}(?![0-9])"
    rf"(?=(?P<ahead>{_DIGIT}{{0,16}}.{{0,16}}))"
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
_NAMED_OTHERWISE = re.compile(
    r"(?:(?<![a-z])(?:order|invoice|ticket|tracking|serial|isbn|sku|id|ref|reference|timestamp|"
    rf"epoch|size|total|seed){_PHONE_LINK}{{0,9}}|[$€£¥] ?)\Z",
    re.IGNORECASE,
)

_LINK = r"""(?:[\s:=."'(>*`]|is|was|number)"""
_NAMED_A_VERSION = re.compile(
    rf"(?:(?:version|firmware){_LINK}{{0,9}}|(?:chrome|edg|opr|safari|firefox)/)\Z", re.IGNORECASE
)
# An address can follow these as well, so they count only before small numbers.
_SUGGESTS_A_VERSION = re.compile(
    r"(?:(?:(?<![a-z])(?:v|ver|versions?|firmware|released?|build|rev|revision|patch|sdk|driver|"
    r"windows|(?:up|down)graded?|updated?|section|chapter|clause|paragraph|oid)|§)"
    rf"(?:{_LINK}|from|to|and|or|(?<= )[0-9]+(?:\.[0-9]+){{3}},?){{0,12}}"
    r"|\w(?<!ip)(?<!addr)(?<!host)(?<!src)(?<!dst)(?:[=~<>]=|-))\Z",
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
    digits = ""
    # An expiry date or a security code may follow, so each group may be the last.
    for group in re.finditer("[0-9]+", match[0] + match["groups"]):
        digits += group[0]
        if not 12 <= len(digits) <= 19:
            continue
        is_issued = len(digits) >= 13 and _CARD_ISSUER.fullmatch(digits)
        is_card = is_issued or _CARD_LABEL.search(before(match.string, match.start()))
        if is_card and stdnum("luhn").is_valid(digits):
            yield match.start(), match.start() + group.end()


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
    is_meant = not match[0].isdigit() or _SSN_LABEL.search(before(match.string, match.start()))
    if is_meant and stdnum("us.ssn").is_valid(re.sub("[^0-9]", "", match[0])):
        yield match.span()


SHAPES: dict[str, list[Shape]] = {
    "email": [(_EMAIL, _emails)],
    "card": [
        (
            rf"{_START}(?<![0-9]\.)[0-9]{{3,19}}(?![0-9A-Za-z])"
            r"(?=(?P<groups>(?:[ .-]{1,3}[0-9]{2,7}(?![0-9])){0,8}))",
            _cards,
        )
    ],
    "iban": [
        (rf"{_START}[A-Za-z]{{2}}[0-9]{{2}}(?=(?P<rest>(?:[ -]?[0-9A-Za-z]){{11,31}}))", _ibans)
    ],
    "ssn": [
        (rf"(?<![0-9-])(?:{_GROUPED_SSN})(?!-?[0-9])|(?<![0-9])[0-9]{{9}}(?![0-9])", _ssns),
    ],
}


@functools.cache
def phonenumbers() -> Any:
    return import_extra("phonenumbers", "pii", "pii()")


def phone_shape(regions: list[str]) -> Shape:
    return _PHONE_STRETCH, functools.partial(_phones, regions)


def _phones(regions: list[str], match: re.Match[str]) -> Iterator[Span]:
    lead = before(match.string, match.start())
    text = _DATE_OR_TIME.sub(lambda date: ";" * len(date[0]), lead + match[0] + match["ahead"])
    shift = match.start() - len(lead)
    for start, end in sorted({*_by_label(text, len(lead)), *_by_form(text, len(lead), regions)}):
        if match.start() <= start + shift < match.end():
            extension = _EXTENSION.match(text, end)
            yield start + shift, (extension.end() if extension else end) + shift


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


def _by_form(text: str, start: int, regions: list[str]) -> Iterator[Span]:
    yield from (match.span() for match in _NORTH_AMERICAN.finditer(text, start))
    start = max(start - 1, 0)  # the library wants to see what a number is attached to
    for region in regions or ["ZZ"]:  # the library's "no region"
        for match in phonenumbers().PhoneNumberMatcher(text[start:], region):
            if _is_written_as_phone(match, text[: start + match.start]):
                yield start + match.start, start + match.end


def _is_written_as_phone(match: Any, lead: str) -> bool:
    """So many rows of ten digits are a valid number somewhere that the writing has to agree."""
    written = match.raw_string
    if "+" in written:
        return True
    if _DECIMAL_OR_IP.fullmatch(written) or written in _LIMITS_OF_INTEGERS:
        return False
    if written.isdigit() and _NAMED_OTHERWISE.search(lead):
        return False
    return match.number.country_code != 1 or bool(_IN_THREE_GROUPS.fullmatch(written))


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
    analyzer: Any = None,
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
    shapes = {**SHAPES, "ip": IP_SHAPES, "phone": [phone_shape(regions := _regions(regions))]}
    rule: Callable[[str], list[Finding]] = FormRule(
        [labelled(_LABELS[kind], shape) for kind in chosen for shape in shapes.get(kind, ())]
    )
    if analyzer is not None:
        names = Analyzer(analyzer, {kind: _LABELS[kind] for kind in chosen if kind in ENTITIES})
        rule = _Both(rule, names) if names.labels else rule
    *others, last = [_LABELS[kind] for kind in chosen]
    return BuiltInPolicy(
        "pii",
        rule,
        wanted=f"Do not write out {', '.join(others)}{' or ' if others else ''}{last}.",
        fix_hint="Refer to it in general words, without the value, and keep the rest.",
        stems={_LABELS[kind]: kind.upper() for kind in chosen},
        allow=AllowList(allow, functools.partial(_Allowed, regions)),
        private=True,
        reads_names=True,
        **options,
    )


class _Allowed:
    """Tells whether a finding is one of these values, however either is written."""

    def __init__(self, regions: list[str], values: Sequence[str]) -> None:
        # A number with a country code is also written as it is dialled at home.
        homes = {phonenumbers().region_code_for_country_code(code) for code, _ in _dialled(values)}
        self._regions = sorted({*regions, *homes})
        self._plain = set(map(_comparable, values))
        self._numbers = _dialled(values, self._regions)

    def __call__(self, written: str) -> bool:
        plain = _comparable(written)
        domain = "@" + plain.partition("@")[2]
        if plain in self._plain or ("@" in plain and domain in self._plain):
            return True
        return bool(self._numbers and self._numbers & _dialled([written], self._regions))


def _comparable(written: str) -> str:
    plain = Reading(written, is_literal=False).text.casefold()
    if "@" in plain or "%40" in plain:
        return urllib.parse.unquote(plain)
    is_ip = ":" in plain or re.fullmatch(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}", plain)
    return plain if is_ip else re.sub(r"[\s().-]", "", plain)


def _dialled(values: Iterable[str], regions: Sequence[str] = ()) -> set[tuple[int, int]]:
    """Each country code and number that one of the values can stand for."""
    numbers = set()
    for value in values:
        written = re.sub(r"\A\(?00", "+", Reading(value, is_literal=False).text)
        if re.fullmatch(r"[+(]*[0-9][0-9A-Za-z ()./-]*", written):
            for region in regions or [None]:
                with contextlib.suppress(phonenumbers().NumberParseException):
                    number = phonenumbers().parse(written, region)
                    numbers.add((number.country_code, number.national_number))
    return numbers


def _kinds(given: Iterable[str] | None, *, has_analyzer: bool) -> list[str]:
    known = [kind for kind in _LABELS if has_analyzer or kind not in ENTITIES]
    kinds = known if given is None else [given] if isinstance(given, str) else list(given)
    if not kinds or not set(kinds) <= set(known):
        hint = "" if has_analyzer else ' For "person" and "location", give analyzer= too.'
        raise ConfigurationError(f"kinds must be some of {known}; got {kinds}.{hint}")
    return [kind for kind in known if kind in kinds]


def _regions(given: Iterable[str]) -> list[str]:
    regions = [given] if isinstance(given, str) else list(given)
    if not set(regions) <= phonenumbers().SUPPORTED_REGIONS:
        raise ConfigurationError(f'regions must be codes like "US" or "DE"; got {regions}.')
    return regions


class _Both:
    def __init__(self, *rules: Callable[[str], list[Finding]]) -> None:
        self._rules = rules

    def __call__(self, text: str) -> list[Finding]:
        return [finding for rule in self._rules for finding in rule(text)]
