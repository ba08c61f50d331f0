"""The text of a file in a request, given as bytes or in base64, and how to put changed text back.

Where no charset is declared and the bytes are not UTF-8, each byte is read as one character. That
is right for ASCII, so a change is refused if it touches what may be a part of another character.
"""

from __future__ import annotations

import base64
import codecs
import contextlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from feedback_middleware._support.media import is_media_file
from feedback_middleware.adapters._walk import Change
from feedback_middleware.exceptions import ConfigurationError

#: Where a provider's block has the file itself, and where its media type.
FILE_FIELDS = ("data", "base64", "blob", "file_data")
_TYPE_FIELDS = ("media_type", "mime_type", "mimeType", "document_mimetype")

_TEXT_TYPE = re.compile(
    r"text/|message/rfc822|application/(?:[\w.-]+\+|x-)?"
    r"(?:json|jsonl|ndjson|xml|yaml|toml|csv|sql|javascript)\b",
    re.IGNORECASE,
)
_TEXT_URL = re.compile(rf"data:((?:{_TEXT_TYPE.pattern})[^,]{{0,200}}?)(;base64)?,", re.IGNORECASE)
_TEXT_NAME = re.compile(r"\.(?:txt|md|[ct]sv|jsonl?|xml|html?|ya?ml|log|eml)$", re.IGNORECASE)
# Python has other codecs too, which are no charsets.
_CHARSET = re.compile(
    r'charset="?((?:utf|iso|latin|windows|cp|koi|gb|big5|shift|euc)[\w-]*)', re.IGNORECASE
)
# UTF-32's first, as one of them begins like UTF-16's.
_BY_MARK = {
    "\ufeff".encode(charset): charset
    for charset in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
}
# Quiet sound of 8 bits has none of the low ones, but passes through 0x7f.
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x7f]")
# In Shift JIS and GBK, a character's second byte may be a letter of ASCII.
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]+.?", re.DOTALL)
_UNDECLARED = "latin-1"  # `codecs` calls a declared one "iso8859-1"
_UNBROKEN = re.compile(r"\S{32,}")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def text_type_in(block: Mapping[Any, Any]) -> str | None:
    """The media type of a block that holds a file, if that is a type of text."""
    if block.get("type") == "text":  # Anthropic's source of plain text, which is not encoded
        return None
    name, file = block.get("filename"), block.get("file_data")
    if isinstance(name, str) and isinstance(file, str):  # OpenAI's, which has no field for a type
        return "text/plain" if _TEXT_NAME.search(name) and not file.startswith("data:") else None
    kinds = map(block.get, _TYPE_FIELDS)
    return next((kind for kind in kinds if isinstance(kind, str) and _TEXT_TYPE.match(kind)), None)


def is_text_url(value: object) -> bool:
    return isinstance(value, str) and _TEXT_URL.match(value) is not None


def changed_url(url: str, change: Change) -> str:
    """A `data:` URL of text. Like the others here, it gives the same object if nothing changes."""
    start = _TEXT_URL.match(url)
    if not start:
        return change(url)
    written, is_base64 = url[start.end() :], bool(start[2])
    if not is_base64 and "%" not in written:
        return url if (text := change(written)) is written else start[0] + text
    if not (data := _from_base64(written) if is_base64 else unquote_to_bytes(written)):
        return change(url)
    if (changed := changed_bytes(data, change, start[1])) is data:
        return url
    return start[0] + (base64.b64encode(changed).decode() if is_base64 else quote(changed))


def changed_file(file: str | bytes, change: Change, media_type: str) -> str | bytes:
    """The same field holds base64 in one SDK, and the file itself in another."""
    if isinstance(file, str) and is_text_url(file):
        return changed_url(file, change)
    data = _from_base64(file)
    if not (data and _is_plain_text(data)):
        # A word or a number is valid base64 too, so it is read in both ways.
        changed = change(file) if isinstance(file, str) else changed_bytes(file, change, media_type)
        if changed is not file or not data:
            return changed
        if isinstance(file, bytes) or not _UNBROKEN.fullmatch(file):
            media_type = ""  # it is hardly base64, so nonsense is no reason to refuse it
    if (decoded := changed_bytes(data, change, media_type)) is data:
        return file
    encoded = base64.b64encode(decoded)
    return encoded.decode() if isinstance(file, str) else encoded


def changed_bytes(data: bytes, change: Change, media_type: str = "") -> bytes:
    """The same bytes if their text stays as it is, or if they are an image or the like."""
    if not media_type and is_media_file(data):  # a PDF may be all ASCII
        return data
    for charset in _charsets_of(data, media_type):
        try:
            text = data.decode(charset)
        except UnicodeError:
            continue
        if (changed := change(text)) is text:
            return data
        encoded = changed.encode(charset)
        if _may_cut_a_character(data, encoded, charset):
            raise ConfigurationError(
                "A file in the request is not in UTF-8 and declares no charset, so replacing a "
                "value in it could damage the text around that. Send it in UTF-8."
            )
        return encoded
    if media_type:
        raise ConfigurationError(
            "A file in the request has a media type of text, but its bytes cannot be read as "
            "text, so it cannot be checked or masked. Send it in UTF-8, or correct its type."
        )
    return data


def _may_cut_a_character(old: bytes, new: bytes, charset: str) -> bool:
    if charset == _UNDECLARED:
        return _BEYOND_ASCII.findall(old) != _BEYOND_ASCII.findall(new)
    return charset == "utf-8" and old.count(0) != new.count(0)  # it is UTF-16 with no mark


def _charsets_of(data: bytes, media_type: str) -> list[str]:
    # UTF-16 of plain letters is valid UTF-8 too, with a NUL after each.
    charsets = [] if media_type and b"\0" in data else ["utf-8"]
    charsets += [charset for mark, charset in _BY_MARK.items() if data.startswith(mark)]
    if declared := _CHARSET.search(media_type):
        with contextlib.suppress(LookupError):
            name = codecs.lookup(declared[1]).name
            # ISO 2022 has only 7 bits, so it would always pass for UTF-8.
            charsets.insert(0 if name.startswith("iso2022") else len(charsets), name)
    if not (_CONTROL.search(data) or is_media_file(data)):
        charsets.append(_UNDECLARED)
    return charsets


def _is_plain_text(data: bytes) -> bool:
    return not _CONTROL.search(data) and "\ufffd" not in data.decode(errors="replace")


def _from_base64(file: str | bytes) -> bytes | None:
    written = file.encode(errors="replace") if isinstance(file, str) else file
    digits = written.translate(_FROM_URL_SAFE, b"\r\n").rstrip(b"=")
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None
