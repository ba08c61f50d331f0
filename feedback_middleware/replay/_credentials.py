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
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from feedback_middleware._context.masking import NamedText
from feedback_middleware._support.clients import (
    is_client_class,
    is_credential_in_data,
    may_hold_credential,
)
from feedback_middleware._support.objects import (
    COLLECTIONS,
    class_of,
    fields_of,
    is_mapping,
    is_model,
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

#: Those of the providers' blocks, which recur so often that testing them would slow a call.
_USUAL_NAMES = frozenset(
    "type role content text data url source image_url inline_data media_type mime_type".split()
)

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
    if not isinstance(name, str) or value is None or isinstance(value, bool):
        return False
    if name in _USUAL_NAMES:
        return False
    if _is_headers(name):
        is_of_a_table = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return not (is_of_a_table or _is_schema(value))
    return may_hold_credential(name) and not _is_schema(value)


def _is_headers(name: str) -> bool:
    return name.lower().endswith("headers")


def _is_schema(value: object) -> bool:
    """Every key is one of JSON Schema's, and its type is one of JSON's."""
    if not (isinstance(value, Mapping) or is_record(value)):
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

    `read` only sets the texts aside, so `finish` may run after the value has changed.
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

    def read(self, value: object, name: str = "") -> None:
        self._read(value, name, name if may_hold_credential(name) else "", 0)

    def finish(self) -> None:
        while self._unread:
            value, name, credential, depth = self._unread.popleft()
            if isinstance(value, dict):
                changed_files(strings_of(value), functools.partial(self._read_file, depth))
            elif credential or not media_in(value):
                self._read_text(value, name, credential, depth)

    def unread(self) -> list[str | bytes]:
        """The texts and the media that have been set aside."""
        return [value for value, _, _, _ in self._unread if isinstance(value, (str, bytes))]

    def _read(self, value: object, name: str, credential: str, depth: int) -> None:
        """`credential` is the name of the credential that the value is part of, if any."""
        if value is None or isinstance(value, (bool, float, type)) or depth > MAX_DEPTH:
            return
        if isinstance(value, UUID):
            value = str(value)
        if isinstance(value, (str, bytes, int)):
            if credential or not isinstance(value, int):
                self._unread.append((value, name, credential, depth))
            return
        if (id(value), credential) in self._seen:
            return
        self._seen[id(value), credential] = value
        if hasattr(type(value), "get_secret_value"):  # Pydantic's SecretStr
            self._read(value.get_secret_value(), name, "secret", depth + 1)  # type: ignore[attr-defined]
            return
        if is_mapping(value):
            self._unread.append((dict(value), name, credential, depth))
        is_schema = bool(credential) and _is_schema(value)
        for key, part in _parts_of(value, name):
            inner = credential
            if is_schema and key not in ("default", "const"):
                inner = ""
            self._read(part, key, self._credential_under(key) or inner, depth + 1)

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


def _parts_of(value: object, name: str) -> Iterator[tuple[str, object]]:
    if _has_fields(value):
        fields, aliases = fields_of(value), aliases_of(class_of(value))
        for key, part in fields.items():
            if part is None:  # as most fields of an SDK's model are
                continue
            if not (is_media_field(key, fields) and media_in(part, in_media_field=True)):
                yield _as_name(aliases.get(key, key)), part
        label = fields.get("name", fields.get("key"))
        if "value" in fields and _names_a_credential(label):  # a pair, as a form's field is
            yield _as_name(label), fields["value"]
    elif isinstance(value, (*COLLECTIONS, deque)):
        for item in value:
            yield name, item
            if isinstance(item, (tuple, list)) and len(item) == 2 and _names_a_credential(item[0]):
                yield _as_name(item[0]), item[1]
    else:  # a client leads to the whole program, so only its own keys are read
        for key, part in getattr(value, "__dict__", {}).items():
            if may_hold_credential(str(key)):
                yield key, part


def _has_fields(value: object) -> bool:
    if is_mapping(value) or isinstance(value, SimpleNamespace):
        return True
    return (is_model(value) or is_record(value)) and not is_client_class(class_of(value))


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
