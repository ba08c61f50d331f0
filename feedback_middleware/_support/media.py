"""Tell a file of text from an image, a sound or a PDF, by its media type or its signature."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

BASE64_URL = re.compile(r"data:[\w.+/=;-]{0,200};base64,")
_TYPE_FIELDS = ("media_type", "mime_type", "mimeType", "document_mimetype")
_SIGNATURE = re.compile(
    rb"""  (?:\xef\xbb\xbf)?\s{0,8}%PDF-
         | PK\x03\x04 | \xd0\xcf\x11\xe0                              # Office's files
         | \x89PNG | \xff\xd8\xff | GIF8[79]a | II\*\0 | MM\0\* | BM.{4}\0{4}
         | RIFF.{4}(?:WEBP|WAVE|AVI) | \0\0..ftyp | \x1a\x45\xdf\xa3  # with MP4, HEIC and WebM
         | ID3[\2-\4] | \xff[\xf1-\xf3\xf9-\xfb] | OggS\0 | fLaC      # with bare MP3 and AAC
    """,
    re.VERBOSE | re.DOTALL,
)
_TEXT_TYPE = re.compile(
    r"text/|message/rfc822|image/svg\+xml|application/(?:[\w.-]+\+|x-)?"
    r"(?:json|jsonl|ndjson|xml|yaml|toml|csv|sql|javascript)\b",
    re.IGNORECASE,
)
# Quiet sound of 8 bits has none of the low ones, but passes through 0x7f.
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x7f]")


def media_type_of(block: Mapping[Any, object]) -> str:
    """What a provider's block declares, or else an empty string."""
    return next((kind for kind in map(block.get, _TYPE_FIELDS) if isinstance(kind, str)), "")


def is_text_type(media_type: str) -> bool:
    return _TEXT_TYPE.match(media_type) is not None


def may_be_text(data: bytes) -> bool:
    """Whether it has no control character. Raw sound has no signature to be known by."""
    return _CONTROL.search(data) is None


def is_media_file(data: bytes) -> bool:
    return _SIGNATURE.match(data) is not None
