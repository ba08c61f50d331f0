"""Render the templates. Whatever they print is escaped, and its hidden characters are marked.

Characters that cannot be seen, or that reorder text, are shown as marks such as ⟦U+202E⟧. A mark in
an edited field turns back into its character, so an edit changes only what was typed.
"""

from __future__ import annotations

import json
import re
import unicodedata
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from feedback_middleware._support.runtime import __version__
from feedback_middleware._support.text import printable
from feedback_middleware.inbox import _wording
from feedback_middleware.oversight._records import as_json_data

_MARK = re.compile(r"⟦U\+((?:10|[0-9A-F])?[0-9A-F]{4})⟧")
_UNUSUAL = re.compile(r"[^\t\n -~]")
_EMOJI_STYLE, _JOINER = "\ufe0f", "\u200d"

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def marked(text: str) -> str:
    return _UNUSUAL.sub(_marked_character, text.replace("\r\n", "\n"))


def unmarked(typed: str) -> str:
    """What a form's field holds. Browsers send each line break as CR LF."""
    return _MARK.sub(lambda mark: chr(int(mark[1], 16)), typed.replace("\r\n", "\n"))


def highlighted(text: str) -> Markup:
    """The text as HTML, with each mark standing out and naming its character."""
    return Markup(_MARK.sub(_highlighted_mark, str(escape(marked(text)))))


def _marked_character(match: re.Match[str]) -> str:
    text, at, character = match.string, match.start(), match[0]
    is_seen = (
        printable(character) == character
        or unicodedata.category(character) == "Zs"
        or _is_part_of_emoji(character, text[max(at - 2, 0) : at])
    )
    # Text that only looks like a mark must not turn into a character when it comes back.
    return character if is_seen and not _MARK.match(text, at) else f"⟦U+{ord(character):04X}⟧"


def _is_part_of_emoji(character: str, before: str) -> bool:
    base = (before.removesuffix(_EMOJI_STYLE) if character == _JOINER else before)[-1:]
    is_symbol = not base.isascii() and unicodedata.category(base) in ("So", "Sk")
    return is_symbol and character in (_EMOJI_STYLE, _JOINER)


def _highlighted_mark(mark: re.Match[str]) -> str:
    name = unicodedata.name(chr(int(mark[1], 16)), "control character").lower()
    return f'<mark title="Hidden character: {name}">{mark[0]}</mark>'


def _finalize(value: Any) -> Any:
    return marked(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("feedback_middleware.inbox"),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(version=__version__, words=_wording)
_templates.filters.update(
    highlighted=highlighted,
    label=_wording.label,
    data=lambda value: as_json_data(value, whole=True),
    json=lambda data: json.dumps(data, ensure_ascii=False),
)


def base_of(request: Request) -> str:
    """The path at which the inbox is mounted."""
    return quote(str(request.scope.get("root_path", ""))).rstrip("/")


def page(request: Request, template: str, status: int, **values: Any) -> Response:
    html = _templates.get_template(template).render(base=base_of(request), **values)
    return HTMLResponse(html, status, HEADERS)


def refusal(request: Request, status: int, message: str) -> Response:
    """A page that holds nothing from the store."""
    return page(request, "refusal.html", status, visit=None, code=status, message=message)
