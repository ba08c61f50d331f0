"""A list's search and filters, which live in the address.

Every link from a list carries them along, with the page, so that "next" means next in that list and
"back" leads to the same place.
"""

from __future__ import annotations

import contextlib
import datetime
import re
import zoneinfo
from collections.abc import Mapping

from starlette.exceptions import HTTPException

from feedback_middleware.inbox import _wording
from feedback_middleware.inbox._rendering import unmarked
from feedback_middleware.oversight._store.pages import Filter

NAMES = ("q", "action", "risk", "status", "by", "mine", "since", "until", "zone")
LONGEST_SEARCH = 200
# What a row shows that nothing stores: its times, and what stands for no value.
_PASSING = re.compile(
    r"(?:Under a minute|[\d,]+ (?:min|hours|days)) left|For someone else|Revised"
    r"|(?:Opened )?(?:\d\d? [A-Z][a-z]{2,3}|[A-Z][a-z]{2} \d\d?),?(?: \d{4},?)?"
    r" \d\d?:\d\d(?:\s(?:[AaPp][Mm]|UTC))?|\[omitted\]|\bnull\b"
)


def filter_of(given: Mapping[str, str]) -> Filter:
    if len(given["q"]) > LONGEST_SEARCH:
        raise HTTPException(400, f"A search may have {LONGEST_SEARCH} characters. Shorten it.")
    zone = zone_of(given["zone"])
    since, until = _midnight(given["since"], zone, 0), _midnight(given["until"], zone, 1)
    words = unmarked(given["q"]).replace('"', " ")  # people quote what they paste
    words = _PASSING.sub(" ", words).strip() or words
    chosen = given["action"], given["risk"], given["status"], given["by"]
    return Filter(words, *chosen, since, until, badges=_wording.badges_by_word())


def zone_of(name: str) -> datetime.tzinfo:
    """The script names the reader's zone, as it shows times in that. Without it, they are UTC."""
    with contextlib.suppress(KeyError, ValueError, OSError):  # the page says which zone it used
        return zoneinfo.ZoneInfo(name) if name else datetime.timezone.utc
    return datetime.timezone.utc


def _midnight(text: str, zone: datetime.tzinfo, days_later: int) -> float | None:
    if not text:
        return None
    try:
        day = datetime.datetime.strptime(text, "%Y-%m-%d").replace(tzinfo=zone)
        if day.date().isoformat() != text:  # a date field would stay empty, and hide the filter
            raise ValueError(text)
        return (day + datetime.timedelta(days_later)).timestamp()
    except (ValueError, OverflowError):
        raise HTTPException(400, "Write a date in the filter as in 2026-03-14.") from None
