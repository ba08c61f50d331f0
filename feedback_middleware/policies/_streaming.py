"""A policy's side of a guarded stream: hold back what could still become a finding.

A `Scanner` says how much of the text is settled, and `PolicyWatcher` releases that much. For a
user's rule, only the length of its longest finding is known. Built-in rules use `partial`.

`re` cannot say that a match ran into the end of the text. So `partial` rewrites a pattern such that
every step of it succeeds at the end. A match that stops short of the end is then the one that the
original finds, whatever follows. A match that reaches the end starts where the text is undecided.
The rewriting knows the syntax that the built-in rules use: no back-references, no `^` or `$`, and
no capturing group without a name.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Protocol

from feedback_middleware._context.masking import Spellings
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._findings import Finding, outside, span_of

_SHORT_HOLD = 256

_TOKEN = re.compile(
    r"""
    (?P<open> \(\? (?: P<\w+> | <?[=!] | [a-z-]*: ) )
    | (?P<step> \\u[0-9a-f]{4} | \\. | \[ (?: \\. | [^]\\] )+ \] | . )
      (?P<count> (?: [?*+] | \{ (?P<least>[0-9]+) (?:,[0-9]*)? \} ) \?? )?
    """,
    re.VERBOSE | re.DOTALL,
)
_NAMED_GROUP = re.compile(r"\(\?P<\w+>")


class Scanner(Protocol):
    async def settle(self, text: str, *, is_last: bool) -> tuple[int, list[Finding]]:
        """How much of the text nothing that follows can change, and the findings in that much.

        The next call's text begins where the settled part ended.
        """


class PolicyWatcher:
    """`clear` turns settled text and its findings into what may be released, or raises."""

    def __init__(
        self,
        scanner: Scanner,
        clear: Callable[[str, list[Finding]], Awaitable[str]],
        usual_hold: int = 0,
    ) -> None:
        self._scanner, self._clear = scanner, clear
        self._short_hold = usual_hold + _SHORT_HOLD
        self._held: list[str] = []
        self._awaited = 0

    async def feed(self, text: str, *, is_last: bool) -> str:
        self._held.append(text)
        self._awaited -= len(text)
        if self._awaited >= 0 and not is_last:
            return ""
        held = "".join(self._held)
        cut, findings = await self._scanner.settle(held, is_last=is_last)
        # If this raises, the text stays held.
        cleared = await self._clear(held[:cut], findings)
        self._held = [rest := held[cut:]]
        # Reading a long hold again for every chunk would take quadratic time.
        self._awaited = len(rest) // 4 if len(rest) > self._short_hold else 0
        return cleared


class Watchers:
    """The second reads what the first has cleared."""

    def __init__(self, first: PolicyWatcher, second: PolicyWatcher) -> None:
        self._first, self._second = first, second

    async def feed(self, text: str, *, is_last: bool) -> str:
        cleared = await self._first.feed(text, is_last=is_last)
        return await self._second.feed(cleared, is_last=is_last)


class KnownScanner:
    """Finds nothing, and cuts none of these strings in two, nor a word that one could end."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._known = Spellings()
        for string in strings:
            self._known.add(string, "known")
        self._sorted = sorted(self._known.kinds)
        self._longest = max(map(len, self._sorted))
        self._has_short = any(len(string) < 8 for string in self._sorted)

    async def settle(self, text: str, *, is_last: bool) -> tuple[int, list[Finding]]:
        if is_last:
            return len(text), []
        starts = range(max(len(text) - self._longest, 0), len(text))
        cut = next((start for start in starts if self._could_go_on(text[start:])), len(text))
        spans = [(start, end) for _, start, end in self._known.places_in(text)]
        if self._has_short:
            spans += [(word.start(), word.end() + 1) for word in re.finditer("[0-9A-Za-z]+", text)]
        return outside(spans, cut), []

    def _could_go_on(self, begun: str) -> bool:
        at = bisect.bisect_left(self._sorted, begun)
        return at < len(self._sorted) and self._sorted[at].startswith(begun)


class WindowScanner:
    """For a rule of which only the length of its longest finding is known."""

    def __init__(
        self, name: str, find: Callable[[str], Awaitable[list[Finding]]], window: int
    ) -> None:
        self._name, self._find, self._window = name, find, window
        self._context = ""

    async def settle(self, text: str, *, is_last: bool) -> tuple[int, list[Finding]]:
        known, offset = self._context + text, len(self._context)
        found = await self._find(known) if known else []
        if placeless := [finding for finding in found if finding.start is None]:
            return len(text), placeless
        spans = [span_of(finding, known) for finding in found]
        if any(end - start > self._window for start, end in spans):
            raise ConfigurationError(
                f"The rule of policy {self._name} found something longer than its window of "
                f"{self._window} characters. Raise window= to the length of its longest finding."
            )
        cut = len(known) if is_last else max(outside(spans, len(known) - self._window), offset)
        # The rule sees a window of settled text again, to tell where a word begins.
        self._context = known[outside(spans, max(cut - self._window - 1, 0)) : cut]
        return cut - offset, [
            Finding(finding.label, max(start - offset, 0), end - offset)
            for finding, (start, end) in zip(found, spans, strict=True)
            if offset < end <= cut
        ]


def partial(pattern: re.Pattern[str]) -> re.Pattern[str]:
    rewritten, _ = _up_to_bracket(_TOKEN.finditer(pattern.pattern))
    return re.compile(rewritten, pattern.flags)


def _up_to_bracket(tokens: Iterator[re.Match[str]]) -> tuple[str, re.Match[str] | None]:
    """The rest of the current group, rewritten, and the token that closes it."""
    parts: list[str] = []
    for token in tokens:
        if token["step"] == ")":
            return "".join(parts), token
        parts.append(_group(token, tokens) if token["open"] else _step(token))
    return "".join(parts), None


def _group(opening: re.Match[str], tokens: Iterator[re.Match[str]]) -> str:
    inside, closing = _up_to_bracket(tokens)
    assert closing is not None
    original = opening.string[opening.start() : closing.end()]
    only_step = _TOKEN.fullmatch(opening.string, opening.end(), closing.start())
    looks_ahead = opening[0] in ("(?=", "(?!")
    if opening[0] in ("(?<=", "(?<!") or (looks_ahead and only_step and not only_step["count"]):
        return rf"(?:\Z|{original})"
    if looks_ahead:
        return rf"(?:(?:{_NAMED_GROUP.sub('(?:', inside)})\Z|{original})"
    return f"{opening[0]}{inside}{closing[0]}"


def _step(token: re.Match[str]) -> str:
    step, count = token["step"], token["count"] or ""
    least = int(token["least"] or not count.startswith(("?", "*")))
    if step == "|" or least == 0:
        return token[0]
    too_few = f"{step}{{0,{least - 1}}}" if least > 1 else ""
    return rf"(?:{too_few}\Z|{token[0]})"
