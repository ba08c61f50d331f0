"""Photos, PDFs and sounds in a case, which are saved as they are and never scanned.

Media says what it is. It is base64 in a `data:` URL, what stands in a provider's media field, or a
file that begins with the signature of a known format, as bytes or in base64. Any other string is
text, however it looks, and so is an attached file of text, such as a CSV. Other binary data is
`unknown`: it can be neither read nor trusted.

Only a value's ends, and a quick search for separators, decide that. The rest is checked as it is
written.
"""

from __future__ import annotations

import base64
import re
import string
from collections.abc import Iterator, Mapping
from typing import Any

from feedback_middleware._support.media import BASE64_URL, is_media_file, may_be_text, media_type_of
from feedback_middleware.adapters._api import is_text_url
from feedback_middleware.exceptions import StoreError

#: A shorter string could be a key, and takes no time to scan.
SHORTEST_TEXT = 256
_SHORTEST_UNKNOWN = 1024
_ALPHABET = (string.ascii_letters + string.digits + "+/_-").encode()
_START = re.compile(r"[\w+/-]{64}", re.ASCII)
_LONG_START = re.compile(r"[\w+/-]{256}", re.ASCII)
_FINISH = re.compile(r"[\w+/\r\n-]+={0,2}[\r\n]{0,2}", re.ASCII)
#: As MIME and PEM do it.
_WRAPPED = re.compile(r"(?:.{64}|.{76})\r?\n")
_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")
#: OpenAI's, which hold base64. Bytes under such a name are a program's own, and may be text.
_FILE_FIELDS = ("b64_json", "file_data")
#: The sealed thinking of Gemini and Bedrock, which a replay has to send back.
_SEALED_FIELDS = ("thought_signature", "thoughtSignature", "redactedContent")
#: So far in, a string is searched for the place where a second file is joined to it.
_FIRST_FILE = 4_000_000
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
#: Fewer than `may_be_text` rules out, as a text that is taken for binary data is not scanned.
_BINARY = re.compile(rb"[\0-\x08]")
#: A multiple of 3, so that the pieces join. Other threads can run between two pieces.
_PIECE = 3 * 2**16


class Media:
    def __init__(self, content: str | bytes, prefix: str = "", *, is_unknown: bool = False) -> None:
        self._content, self._prefix, self.is_unknown = content, prefix, is_unknown

    @property
    def size(self) -> int:
        """About how many bytes it takes in the file."""
        size = len(self._content)
        return size * 4 // 3 if isinstance(self._content, bytes) else size

    @property
    def tail(self) -> str:
        """A key that is joined to a file's base64 looks like more of it."""
        return self._content[-SHORTEST_TEXT:] if isinstance(self._content, str) else ""

    def pieces(self) -> Iterator[bytes]:
        """As it stands between the quotes of a JSON string."""
        content, first = self._content, len(self._prefix)
        if isinstance(content, bytes):
            for start in range(0, len(content), _PIECE):
                yield base64.b64encode(content[start : start + _PIECE])
            return
        yield self._prefix.encode()
        alphabet = _ALPHABET + b"\r\n" if _WRAPPED.match(content, first) else _ALPHABET
        padding = content[-4:].lstrip(_ALPHABET.decode())
        end = len(content) - len(padding)
        for start in range(first, end, _PIECE):
            piece = content[start : min(start + _PIECE, end)].encode()
            if piece.translate(None, alphabet):
                raise StoreError("a text in it is base64 only at its ends, so it was not scanned")
            yield _escaped(piece)
        yield _escaped(padding.encode())


def _escaped(piece: bytes) -> bytes:
    return piece.replace(b"\r", rb"\r").replace(b"\n", rb"\n")


def is_media_field(name: object, fields: Mapping[Any, object]) -> bool:
    """Whether a provider keeps binary data there. A raw sound has no signature to be known by."""
    if name in _FILE_FIELDS:
        return isinstance(file := fields[name], str) and not _is_text_in_base64(file)
    if name not in ("data", "base64"):
        return name in _SEALED_FIELDS
    if media_type_of(fields).startswith(_MEDIA_TYPES):
        return True
    kind = fields["format"] if fields.keys() == {"data", "format"} else None
    is_sound_sent = isinstance(kind, str) and kind in ("wav", "mp3")
    return is_sound_sent or {"transcript", "expires_at"} <= fields.keys()  # both are OpenAI's


def _is_text_in_base64(file: str) -> bool:
    if not (start := _LONG_START.match("".join(file[:300].split()))):  # its lines may be wrapped
        return False
    return may_be_text(base64.urlsafe_b64decode(start[0]))


def media_in(value: object, *, in_media_field: bool = False) -> Media | None:
    if isinstance(value, str):
        return _media_in_text(value, in_media_field)
    if not isinstance(value, bytes):
        return None
    if in_media_field or is_media_file(value):
        return Media(value)
    if len(value) < _SHORTEST_UNKNOWN or value.startswith(_UTF_16):
        return None
    return Media(value, is_unknown=True) if _BINARY.search(value, 0, _SHORTEST_UNKNOWN) else None


def _media_in_text(text: str, in_media_field: bool) -> Media | None:
    if len(text) < SHORTEST_TEXT or not text.isascii() or is_text_url(text):
        return None
    url = BASE64_URL.match(text)
    prefix = url[0] if url else ""
    start = _START.match(text, len(prefix))
    if not start:
        return None
    if not (url or in_media_field or is_media_file(base64.urlsafe_b64decode(start[0]))):
        return None
    finish = text[max(len(prefix), len(text) - SHORTEST_TEXT) :]
    if not _FINISH.fullmatch(finish) or " " in text:
        return None
    last = finish.rstrip("=\r\n")
    end = min(len(text) - len(finish) + len(last), _FIRST_FILE)
    for separator in "=," if _WRAPPED.match(text, len(prefix)) else "=,\n":
        if separator in last or text.find(separator, len(prefix), end) >= 0:
            return None
    return Media(text, prefix)
