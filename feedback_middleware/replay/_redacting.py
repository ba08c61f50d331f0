"""Replace the private values in one case.

Private is what the call has masked, what is named like a credential, and what a policy finds:
`secrets()`, `pii()` and the function's own. Each is replaced wherever it stands. Of a masked value
or a credential, so are any eight characters in a row. Binary data of no known format could hold any
of them, so it is kept only in a case that has none.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from feedback_middleware._callables.arguments import Parameters
from feedback_middleware._callables.maybe_async import drive
from feedback_middleware._checks.check import built_ins_in
from feedback_middleware._context.masking import ContentPolicy, Locator, Mask, NamedText, Place
from feedback_middleware._context.scope import current_scope
from feedback_middleware._types.records import Call
from feedback_middleware.adapters._api import changed_files, changed_url, is_response, is_text_url
from feedback_middleware.exceptions import MissingExtraError
from feedback_middleware.policies import Policy, pii, secrets
from feedback_middleware.policies._patterns import FormRule
from feedback_middleware.policies._phones import phonenumbers
from feedback_middleware.replay._aliases import aliases_within
from feedback_middleware.replay._calling import annotations_of
from feedback_middleware.replay._credentials import (
    JSON_STRING,
    Search,
    is_logprob,
    strings_of,
    unescaped,
)
from feedback_middleware.replay._media import Media
from feedback_middleware.replay._values import CLASS, HIDDEN, VALUE, Emptied
from feedback_middleware.validators._structured import TypeSchema, _Conforms, _Parser

_SECRET = "SECRET"
_SHORTEST_NUMBER = 10**6  # of those that may be a card or a phone number

_secrets = functools.cache(secrets)
_pii = functools.cache(pii)


def prepare_policies(*, finds_personal_data: bool) -> None:
    """Their first scan compiles their patterns, which no call should wait for."""
    drive(_secrets().locate("a"))
    with contextlib.suppress(MissingExtraError):
        # It would load a region under a lock, which a fork of a scanning process finds held.
        phonenumbers().PhoneMetadata.load_all()
    try:
        if finds_personal_data:
            drive(_pii().locate("a@b.org, (415) 867-5309 or +44 20 7946 0958"))
    except MissingExtraError as error:
        raise MissingExtraError(
            "save_cases replaces personal data, which needs an extra. Install it: pip install "
            "'feedback-middleware[pii]'. To save personal data as it is, write "
            "save_cases(..., redact=False)."
        ) from error


class Redaction:
    """Make it in the call's `on_finish`, where the call's own mask is in scope.

    `given` and `rest` are all that will be saved, and `raw` is what `rest` was made from. Once
    `ask_users_rules` has run, it needs nothing more of the call, so any thread can go on with it.
    """

    def __init__(
        self, call: Call, given: object, rest: object, raw: list[Any], *, finds_personal_data: bool
    ) -> None:
        assert call.function is not None
        self._given, self._rest = given, rest
        self._parameters = Parameters(call.function).named
        self._masked = _masked_values()
        #: The first spares a part of a value that the request shows anyway. The second does not.
        self._mask, self._strict = Mask(), Mask()
        self._texts: list[NamedText] | None = None

        self.search = Search(aliases_within(_types_named_by(call)))
        for name, value in call.arguments.items():  # an answer may repeat a default too
            self.search.read(value, name)
        self.search.read_responses([each for each in raw if is_response(each)])
        self.search.read(raw)

        own = [each for each in built_ins_in(call._checks) if isinstance(each, ContentPolicy)]
        private: list[ContentPolicy] = [policy for policy in own if policy.is_private]
        self._users_rules = [each.locator(call) for each in private if not _is_patterns(each)]
        self._patterns = [
            each.locator(call) for each in [*private, _secrets()] if _is_patterns(each)
        ]
        if finds_personal_data:
            self._patterns.append(_unless_allowed(_pii().locator(call), own, call))

    async def ask_users_rules(self) -> None:
        """Such a rule may need the call's thread, its event loop, or what is true only now."""
        for locate in self._users_rules:
            await self._mask.add_locator(locate, await self._all_texts())

    async def find(self) -> None:
        """It never has to wait."""
        for locate in self._patterns:
            await self._mask.add_locator(locate, await self._all_texts())
        self._mask.start(list(_texts_in(self._given)), (), ())
        found = {value: kind for value, kind in self._mask.spellings.items() if kind == _SECRET}
        await _teach(self._strict, found | self._known())

    async def _all_texts(self) -> list[NamedText]:
        if self._texts is None:
            self.search.finish()
            await _teach(self._mask, self._known())
            self._texts = [*_texts_in([self._given, self._rest]), *self.search.texts]
        return self._texts

    def _known(self) -> dict[str, str]:
        return dict.fromkeys(self.search.credentials, _SECRET) | self._masked

    @property
    def has_found(self) -> bool:
        return bool(self._mask.given.kinds)

    def name(self, name: str) -> str:
        """A parameter's name is the program's own, and a replay needs it."""
        return name if name in self._parameters else self._text(name)

    def hidden(self, data: object) -> Any:
        """JSON data, from what `to_json` gave."""
        if isinstance(data, Emptied):
            return data.stand_in
        if isinstance(data, dict):
            media = data.get(VALUE)
            if isinstance(media, Media) and media.is_unknown and self.has_found:
                return None
            if self.has_found and is_logprob(data):
                data = {key: None if key == "bytes" else part for key, part in data.items()}
            files = changed_files(strings_of(data), self._text) if self.has_found else {}
            return {
                self._text(key): part if key == CLASS else self.hidden(files.get(key, part))
                for key, part in data.items()
            }
        if isinstance(data, list):
            return [self.hidden(item) for item in data]
        if isinstance(data, Media):
            return data if self._text(data.tail) == data.tail else HIDDEN
        if isinstance(data, str) and is_text_url(data):
            head, _, file = changed_url(data, self._text).partition(",")
            return f"{self._text(head)},{file}"
        if isinstance(data, str):
            return self._text(data)
        digits = _digits_of(data)
        return data if self._text(digits) == digits else self._text(digits)

    def _text(self, text: str) -> str:
        if not self.has_found:
            return text
        if "\\" in text:
            text = JSON_STRING.sub(self._json_string, text)
        text = self._strict.hide(self._mask.hide(text))
        plain = unescaped(text)  # where quotes do not pair up, an escape may lie outside them
        if plain != text and (hidden := self._strict.hide(self._mask.hide(plain))) != plain:
            return hidden
        return text

    def _json_string(self, match: re.Match[str]) -> str:
        plain = unescaped(match[1])
        if plain == match[1] or (hidden := self._text(plain)) == plain:
            return match[0]
        return json.dumps(hidden, ensure_ascii=False).removesuffix('"') + match[2]


def _is_patterns(policy: object) -> bool:
    return isinstance(policy, Policy) and isinstance(policy._find, FormRule)


def _types_named_by(call: Call) -> Iterator[object]:
    """In its annotations, as arguments such as `response_format`, and in what parses."""
    assert call.function is not None
    yield from annotations_of(call.function).values()
    for value in call.arguments.values():
        yield from value if isinstance(value, (list, tuple)) else [value]
    conforming = [each for each in built_ins_in(call._checks) if isinstance(each, _Conforms)]
    for parser in [call._extract, *(check._parse for check in conforming)]:
        if isinstance(parser, _Parser) and isinstance(parser._schema, TypeSchema):
            yield parser._schema.kind


def _masked_values() -> dict[str, str]:
    """What this call, and those around it, keep from their models. Each with its kind."""
    scope = current_scope()
    values: dict[str, str] = {}
    for mask in filter(None, [scope.mask, *scope.masks_around]):
        values |= mask.spellings
    return values


async def _teach(mask: Mask, kinds: Mapping[str, str]) -> None:
    async def locate(value: str, name: str) -> list[Place]:
        return [(kinds[value], 0, len(value))]

    await mask.add_locator(locate, [("", value) for value in kinds])


def _unless_allowed(locate: Locator, policies: Iterable[object], call: Call) -> Locator:
    """What the function's own `pii(allow=...)` names is not private."""
    tests = [
        policy._allow.for_call(call)
        for policy in policies
        if isinstance(policy, Policy) and policy.name == _pii().name and policy._allow
    ]

    async def locate_others(text: str, name: str) -> list[Place]:
        places = await locate(text, name)
        return [
            (kind, start, end)
            for kind, start, end in places
            if not any(is_allowed(text[start:end]) for is_allowed in tests)
        ]

    return locate_others


def _texts_in(data: object, name: str = "") -> Iterator[NamedText]:
    """Every text, key and long number, with the key that it stands under."""
    if isinstance(data, dict):
        for key, part in data.items():
            if key != CLASS:
                yield "", key
                yield from _texts_in(part, name if key == VALUE else key)
    elif isinstance(data, list):
        for item in data:
            yield from _texts_in(item, name)
    elif isinstance(data, str) and not is_text_url(data):  # `Search` has the file's text
        yield name, data
        # JSON text, as a tool's arguments are, may spell a finding with escapes.
        if (plain := unescaped(data)) != data:
            yield from _texts_in(plain, name)
    elif digits := _digits_of(data):
        yield name, digits


def _digits_of(value: object) -> str:
    if not isinstance(value, (int, float)) or abs(value) <= _SHORTEST_NUMBER:
        return ""
    return str(int(value)) if value == int(value) else str(value)
