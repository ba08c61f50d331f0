"""The credentials in a call, which are known by the names that they stand under.

A name counts in a mapping, a record, a list of pairs, a URL's query, a printed dict and JSON text,
be that whole or broken. So does an alias of such a name. A schema describes a credential and is
none, unless it gives its value.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from types import NoneType, SimpleNamespace
from typing import Any, Literal
from uuid import UUID

from feedback_middleware._context.masking import NamedText
from feedback_middleware._support.clients import (
    is_client_class,
    is_credential_in_data,
    may_hold_credential,
)
from feedback_middleware._support.objects import (
    COLLECTIONS,
    SCALARS,
    class_of,
    fields_of,
    is_mapping,
    is_record,
)
from feedback_middleware._support.text import MAX_DEPTH
from feedback_middleware.adapters._api import changed_files, changed_url, is_text_url
from feedback_middleware.replay._aliases import Aliases, aliases_of
from feedback_middleware.replay._media import is_media_field, media_in

#: A shorter value is too likely to stand elsewhere by chance, unless it is called a password.
_SHORTEST = 8
_NAME = re.compile(r"[\w-]{1,80}")
_PASSWORD = re.compile("passw|passphrase", re.IGNORECASE)
_IN_QUOTES = r'[^"\\]*(?:\\.[^"\\]*)*'
JSON_STRING = re.compile(rf'"({_IN_QUOTES})("?)', re.DOTALL)
_JSON_ENTRY = re.compile(rf'"([\w -]{{1,80}})"\s*:\s*(?="({_IN_QUOTES}))', re.DOTALL)
_PRINTED_ENTRY = re.compile(r"'([\w -]{1,80})': b?'([^']*)")
_QUERY_ENTRY = re.compile(r"[?&]([\w-]{1,80})=([^\s?&#\"'<>\\]+)")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')

_TOKENS = re.compile("logprobs|token_ids")

_Shape = Literal["nothing", "scalar", "secret", "fields", "items", "other"]

_JSON_TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}
#: In lower case and without underscores, as the SDKs spell them in several ways.
_SCHEMA_KEYWORDS = set(
    """$comment $defs $ref $schema additionalproperties allof anyof const contentencoding
    contentmediatype default definitions deprecated description discriminator enum example examples
    exclusivemaximum exclusiveminimum format items maximum maxitems maxlength maxproperties minimum
    minitems minlength minproperties multipleof not nullable oneof pattern patternproperties
    prefixitems properties propertynames propertyordering readonly ref required title type
    uniqueitems writeonly""".split()
)


def holds_credential(name: object, value: object) -> bool:
    """It is one by its name, or has one inside, as HTTP's headers and a database's address do."""
    if not (isinstance(name, str) and _is_telling(name)) or isinstance(value, (bool, NoneType)):
        return False
    if _is_headers(name):
        is_of_a_table = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return not (is_of_a_table or _is_schema(value))
    return not _is_schema(value)


@functools.lru_cache(maxsize=1024)
def _is_telling(name: str) -> bool:
    return _is_headers(name) or may_hold_credential(name)


def _is_headers(name: str) -> bool:
    return name.lower().endswith("headers")


def spells_tokens(name: str, value: object) -> bool:
    """Whether this field of a response has its text, or its prompt, token by token."""
    if name == "context":  # Ollama's
        return isinstance(value, list) and any(type(item) is int for item in value)
    return not isinstance(value, SCALARS) and _TOKENS.search(name) is not None


def is_logprob(fields: Mapping[Any, object]) -> bool:
    """Wherever it stands, its `token` is a piece of a text, which its `bytes` spell again."""
    return "token" in fields and isinstance(fields.get("logprob"), (int, float))


def _is_schema(value: object) -> bool:
    """Every key is one of JSON Schema's, and its type is one of JSON's."""
    if type(value) is str or not (is_mapping(value) or is_record(value)):
        return False
    fields = {str(key): part for key, part in fields_of(value).items() if part is not None}
    keys = {key.replace("_", "").lower() for key in fields if not key.startswith(("x-", "_"))}
    if not keys <= _SCHEMA_KEYWORDS or (fields and keys <= {"default", "items"}):
        return False
    kinds = fields.get("type", [])
    kinds = kinds if isinstance(kinds, list) else [kinds]
    return all(str(getattr(kind, "value", kind)).lower() in _JSON_TYPES for kind in kinds)


class Search:
    """Goes through any value, whether or not it could be saved.

    `read` only sets aside what cannot change, so `finish` may run after the value has been edited.
    """

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        #: The credential's name, if a key in data is one or stands for one. Most keys recur.
        self._credential_under = functools.cache(functools.partial(_credential_under, aliases))
        self.credentials: list[str] = []
        #: Every text but media, with its name.
        self.texts: list[NamedText] = []
        self._unread: deque[tuple[Any, str, str, int]] = deque()
        self._seen: dict[tuple[int, str], object] = {}
        self._is_in_response = False

    def read(self, value: object, name: str = "") -> None:
        self._read(value, name, name if may_hold_credential(name) else "", 0)

    def read_responses(self, responses: object) -> None:
        """In a provider's response, the `token` of a logprob is a piece of the text."""
        self._is_in_response = True
        self.read(responses)
        self._is_in_response = False

    def finish(self) -> None:
        while self._unread:
            value, name, credential, depth = self._unread.popleft()
            if isinstance(value, dict):
                changed_files(strings_of(value), functools.partial(self._read_file, depth))
                for key, part in _scalars_of(value):
                    self._read_under(key, part, credential, depth)
            elif credential or not media_in(value):
                self._read_text(value, name, credential, depth)

    def unread(self) -> list[str | bytes]:
        """The texts and the media that have been set aside."""
        values = [value for value, _, _, _ in self._unread]
        values += [part for each in values if type(each) is dict for _, part in _scalars_of(each)]
        return [value for value in values if isinstance(value, (str, bytes))]

    def _read(self, value: Any, name: str, credential: str, depth: int) -> None:
        """`credential` is the name of the credential that the value is part of, if any."""
        shape = _shape_of(class_of(value), value.__class__)
        if shape == "nothing" or depth > MAX_DEPTH:
            return
        if shape == "scalar":
            value = str(value) if isinstance(value, UUID) else value
            if credential or not isinstance(value, int):
                self._unread.append((value, name, credential, depth))
            return
        if (place := (id(value), credential)) in self._seen:
            return
        self._seen[place] = value
        if shape == "fields":
            self._read_fields(value, credential, depth)
        elif shape == "secret":
            self._read(value.get_secret_value(), name, "secret", depth + 1)
        elif shape == "items":
            credential = self._credential_under(name) or credential
            for item in value:
                if credential or type(item) is not int:
                    self._read(item, name, credential, depth + 1)
                    if isinstance(item, (tuple, list)) and len(item) == 2:
                        self._read_pair(item[0], item[1], credential, depth)
        else:  # a client leads to the whole program, so only its own keys are read
            for key, part in getattr(value, "__dict__", {}).items():
                if may_hold_credential(str(key)):
                    self._read_under(key, part, credential, depth)

    def _read_fields(self, value: object, credential: str, depth: int) -> None:
        """Texts and numbers wait in a copy of the fields, as most of a call's values are those."""
        fields, aliases = fields_of(value), aliases_of(class_of(value))
        if is_logprob(fields) and not credential:
            fields = {key: part for key, part in fields.items() if key != "token"}
        if credential and _is_schema(value):
            for key in ("default", "const"):
                self._read_under(key, fields.get(key), credential, depth)
            credential = ""
        self._unread.append((fields, "", credential, depth))
        for key, part in fields.items():
            if self._is_in_response and type(key) is str and spells_tokens(key, part):
                continue
            if key in aliases or type(key) is not str or not issubclass(type(part), SCALARS):
                self._read_under(aliases.get(key, key), part, credential, depth)
        if "value" in fields:  # as a form's field has
            label = fields.get("name", fields.get("key"))
            self._read_pair(label, fields["value"], credential, depth)

    def _read_pair(self, label: object, part: object, credential: str, depth: int) -> None:
        if _names_a_credential(label):
            self._read_under(label, part, credential, depth)

    def _read_under(self, key: object, part: object, credential: str, depth: int) -> None:
        name = _as_name(key)
        self._read(part, name, self._credential_under(name) or credential, depth + 1)

    def _read_file(self, depth: int, text: str) -> str:
        self._read(text, "", "", depth + 1)
        return text

    def _read_text(self, value: str | bytes | int, name: str, credential: str, depth: int) -> None:
        if isinstance(value, str) and not credential and is_text_url(value):
            self._read_file(depth, value.partition(",")[0])  # it may name the file
            changed_url(value, functools.partial(self._read_file, depth))
            return
        text = value.decode(errors="replace") if isinstance(value, bytes) else f"{value}"
        if credential and (len(text) >= _SHORTEST or (text and _PASSWORD.search(credential))):
            self.credentials.append(text)
        if media_in(text):
            return
        self.texts.append((name, text))
        for key, literal in _JSON_ENTRY.findall(text):
            if "\\" in literal or self._credential_under(key):
                self._read({key: unescaped(literal)}, "", "", depth + 1)
        for key, part in _PRINTED_ENTRY.findall(text):
            if self._credential_under(key):
                self._read({key: part}, "", "", depth + 1)
        for key, part in _QUERY_ENTRY.findall(text):
            if may_hold_credential(key):
                self._read(part, key, key, depth + 1)
        if text.lstrip().startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                inner = Search(self._aliases)
                inner._read(json.loads(text), "", credential, depth + 1)
                inner.finish()
                self.credentials += inner.credentials


def _credential_under(aliases: Aliases, key: str) -> str:
    return key if is_credential_in_data(key) else aliases.get(key, "")


def strings_of(block: Mapping[Any, object]) -> dict[Any, str]:
    """Its fields that may hold or describe an attached file of text."""
    return {
        key: part
        for key, part in block.items()
        if isinstance(part, str) and not media_in(part, in_media_field=is_media_field(key, block))
    }


def _scalars_of(fields: Mapping[Any, object]) -> Iterator[tuple[object, object]]:
    """But for what stands in a media field."""
    for key, part in fields.items():
        is_media = is_media_field(key, fields) and media_in(part, in_media_field=True)
        if type(key) is str and isinstance(part, SCALARS) and not is_media:
            yield key, part


@functools.lru_cache(maxsize=4096)
def _shape_of(kind: type, shown: type) -> _Shape:
    """A proxy shows the class of what it stands for."""
    if issubclass(shown, (NoneType, bool, float, type)):
        return "nothing"
    if issubclass(shown, (str, bytes, int, UUID)):
        return "scalar"
    if hasattr(kind, "get_secret_value"):  # Pydantic's SecretStr
        return "secret"
    is_data = any(hasattr(kind, n) for n in ("model_copy", "model_dump", "__dataclass_fields__"))
    if issubclass(shown, (Mapping, SimpleNamespace)) or (is_data and not is_client_class(kind)):
        return "fields"
    return "items" if issubclass(shown, (*COLLECTIONS, deque)) else "other"


def _names_a_credential(value: object) -> bool:
    """A sentence does not, such as a question that is paired with its answer."""
    name = _as_name(value[:81]) if isinstance(value, (str, bytes)) else ""
    return _NAME.fullmatch(name) is not None and may_hold_credential(name)


def _as_name(key: object) -> str:
    if isinstance(key, bytes):
        return key.decode(errors="replace")
    return key if isinstance(key, str) else str(key)


def unescaped(literal: str) -> str:
    """What stands between the quotes of a JSON string. A bad escape stays as it is."""
    return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), literal)
