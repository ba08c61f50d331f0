"""The text of a file in a request, and how to put changed text back.

A file is decoded by the charset that it declares, or else as UTF-8. Failing that it is read as
cp1252, which is right for ASCII in any case, so only ASCII may then be replaced. Each function
gives back the same object if nothing changes.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from feedback_middleware._support import media
from feedback_middleware.adapters._walk import Change
from feedback_middleware.exceptions import ConfigurationError

#: Where a provider's block has the file itself.
_FILE_FIELDS = ("data", "base64", "blob", "file_data")
#: Such as that of a script, or Excel's, which a browser gives to a CSV too.
_TEXT_OR_NOT = re.compile(r"application/(?!pdf)", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^,]{1,250}?)(;base64)?,", re.IGNORECASE)
# Python has other codecs too, which are no charsets.
_CHARSET = re.compile(
    r'charset="?((?:utf|iso|latin|windows|cp|koi|gb|big5|shift|euc)[\w-]*)', re.IGNORECASE
)
# UTF-32's first, as one of its byte order marks begins like UTF-16's.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# An outline's coordinates, such as "l1.5.2.3", would pass for addresses and card numbers.
_OUTLINE = re.compile(r'(\s(?:d|points)="[-+.,\s0-9ACEHLMQSTVZacehlmqstvz]*")')
# In Shift JIS and GBK, a character's second byte may be a letter of ASCII.
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]+.?", re.DOTALL)
#: A placeholder or "[REDACTED]" with more of its line beside it.
_PART_REPLACED = re.compile(r"\S[<\[]|[>\]]\S")
#: No word or number decodes to so many bytes of UTF-8, nor to so many free of control characters.
_OF_UTF_8, _OF_ANY_TEXT = 16, 200
#: Ruby wraps base64 so, and MIME and PEM at 76 and 64.
_SHORTEST_LINE = 60
#: How much base64 shows what a file is.
_START = 256
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def changed_files(block: Mapping[Any, Any], change: Change) -> dict[str, Any]:
    """Each field of a block that holds a file of text, with `change` applied to that text."""
    if block.keys().isdisjoint(_FILE_FIELDS) or block.get("type") == "text":
        return {}  # the latter is Anthropic's plain text, which is not encoded
    media_type = media.media_type_of(block)
    is_llamas = block.get("block_type") == "document"
    is_openais = "filename" in block and isinstance(block.get("file_data"), str)
    is_untyped = not media_type and (is_llamas or is_openais)
    files: dict[str, Any] = {}
    for key in _FILE_FIELDS:
        file = block.get(key)
        if isinstance(file, str) and _DATA_URL.match(file):
            continue  # it has a type of its own
        if isinstance(file, (str, bytes)) and (is_untyped or _is_text(file, media_type)):
            files[key] = _changed_field(file, change, media_type)
    return files


def is_text_url(value: object) -> bool:
    if not (isinstance(value, str) and (start := _DATA_URL.match(value))):
        return False
    return _is_text(value[start.end() : start.end() + _START], start[1])


def _is_text(file: str | bytes, media_type: str) -> bool:
    """By its media type or, if that does not tell, by how its base64 begins."""
    if media.is_text_type(media_type) or not _TEXT_OR_NOT.match(media_type):
        return media.is_text_type(media_type)
    if (start := _from_base64(file[:_START])) is None or media.is_media_file(start):
        return False
    return media.may_be_text(start) or _charset_of(start, "") in _MARKED


def changed_url(url: str, change: Change) -> str:
    """For a `data:` URL of text."""
    head, _, written = url.partition(",")
    if head.lower().endswith(";base64") and (data := _from_base64(written)):
        changed = _changed_base64(written, data, change, head)
    elif "%" not in written:
        changed = change(written)
    else:
        data = unquote_to_bytes(written)
        changed = written if (new := _changed_file(data, change, head)) is data else quote(new)
    return url if changed is written else f"{head},{changed}"


def changed_bytes(data: bytes, change: Change) -> bytes:
    """Bytes of no declared type may be a digest or raw sound, which are left alone."""
    if media.is_media_file(data):
        return data
    try:
        text = data.decode(charset := _charset_of(data, ""))
    except UnicodeError:
        return _changed_undeclared(data, change) if media.may_be_text(data) else data
    if (changed := change(text)) is text:
        return data
    if changed.count("\0") != text.count("\0"):  # UTF-16 with no mark
        raise _unreadable()
    return changed.encode(charset)


def _changed_field(file: str | bytes, change: Change, media_type: str) -> Any:
    """It may hold base64 or the file itself, and a word or a number is valid base64 too."""
    if not media_type and media.is_media_file(_from_base64(file[:32]) or b""):  # it may be huge
        return file
    # A column of numbers decodes to what looks like text, but no encoder's lines are so short.
    has_short_lines = len(file[:_SHORTEST_LINE].split()) > 1
    if (data := _from_base64(file)) and not has_short_lines and _is_a_document(data, media_type):
        return _changed_base64(file, data, change, media_type)
    changed = change(file) if isinstance(file, str) else _changed_file(file, change, media_type)
    if not data or len(set(map(len, file.split()[:-1]))) > 1:  # an encoder's lines are alike
        return changed
    letters = data.replace(b"\0", b"")  # "AAPL" decodes to a NUL, and so does UTF-16 with no mark
    has_finding = _changed_file(letters, change, media_type) is not letters
    if changed is file:
        return _changed_base64(file, data, change, media_type) if has_finding else file
    written = changed if isinstance(changed, str) else changed.decode()
    if has_finding or _PART_REPLACED.search(written):
        raise ConfigurationError(
            "A file in the request may be text or base64, so replacing a finding could damage it. "
            'Give it as a URL that says which, such as "data:text/csv;base64,...".'
        )
    return changed


def _is_a_document(data: bytes, media_type: str) -> bool:
    """Media, or more text than chance gives. A field that decodes to less is read both ways."""
    if media.is_media_file(data) or _charset_of(data, media_type).startswith(("utf-16", "utf-32")):
        return True
    if data.decode(errors="replace").encode() == data:
        return len(data) >= _OF_UTF_8
    return len(data) >= _OF_ANY_TEXT and media.may_be_text(data)


def _changed_base64(file: str | bytes, data: bytes, change: Change, media_type: str) -> Any:
    """`data` is what the file decodes to."""
    if (changed := _changed_file(data, change, media_type)) is data:
        return file
    encoded = base64.b64encode(changed)
    return encoded.decode() if isinstance(file, str) else encoded


def _from_base64(file: str | bytes) -> bytes | None:
    written = file.encode(errors="replace") if isinstance(file, str) else file
    digits = written.translate(_FROM_URL_SAFE, b"\r\n").rstrip(b"=")
    if len(digits) % 4 == 1:  # a lone digit is less than a byte
        digits = digits[:-1]
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None


def _changed_file(data: bytes, change: Change, media_type: str) -> bytes:
    """An attachment of no declared type is text, unless it has the signature of a PDF or such."""
    if not media_type and media.is_media_file(data):
        return data
    try:
        text = data.decode(charset := _charset_of(data, media_type))
    except (UnicodeError, LookupError):
        if charset != "utf-8" or b"\0" in data or media.is_media_file(data):
            raise _unreadable() from None
        return _changed_undeclared(data, change)
    # If it is good UTF-8 too, and says something else there, a provider may read it either way.
    as_utf8 = data.decode(errors="replace")
    if "\0" in text or (as_utf8 != text and not re.search("[\0\x1b\ufffd]", as_utf8)):
        raise _unreadable()
    pieces = _OUTLINE.split(text) if "image/svg" in media_type else [text]
    pieces[::2] = map(change, pieces[::2])
    return data if (changed := "".join(pieces)) == text else changed.encode(charset)


def _changed_undeclared(data: bytes, change: Change) -> bytes:
    """For text that is not UTF-8, such as a CSV from Excel."""
    text = data.decode("cp1252", errors="replace")
    if (changed := change(text)) is text:
        return data
    encoded = changed.encode("cp1252", errors="replace")
    if _BEYOND_ASCII.findall(encoded) != _BEYOND_ASCII.findall(data):
        raise _unreadable()
    return encoded


def _charset_of(data: bytes, media_type: str) -> str:
    """What its byte order mark or its media type declares, or else UTF-8."""
    for charset in _MARKED:
        if data.startswith("\ufeff".encode(charset)):
            return charset
    return declared[1].lower() if (declared := _CHARSET.search(media_type)) else "utf-8"


def _unreadable() -> ConfigurationError:
    return ConfigurationError(
        "A file in the request cannot be checked or masked, as it is not text in the charset that "
        "it declares, which by default is UTF-8. Send it in UTF-8, or give its true media type, "
        'such as "text/csv;charset=cp1252".'
    )
