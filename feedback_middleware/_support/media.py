"""Tell a file that is no text, such as an image or a PDF, by the signature that it begins with."""

from __future__ import annotations

import re

_SIGNATURE = re.compile(
    rb"""  %PDF- | PK\x03\x04 | \xd0\xcf\x11\xe0                      # PDF, and Office's files
         | \x89PNG | \xff\xd8\xff | GIF8[79]a | II\*\0 | MM\0\* | BM.{4}\0{4}
         | RIFF.{4}(?:WEBP|WAVE|AVI) | \0\0..ftyp | \x1a\x45\xdf\xa3  # with MP4, HEIC and WebM
         | ID3[\2-\4] | \xff[\xf1-\xf3\xf9-\xfb] | OggS\0 | fLaC      # with bare MP3 and AAC
    """,
    re.VERBOSE | re.DOTALL,
)


def is_media_file(data: bytes) -> bool:
    return _SIGNATURE.match(data) is not None
