"""`keywords`: a policy on words and phrases, and the pattern helpers that `crypto` shares."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._support.text import shortened
from feedback_middleware._support.words import WORD_END, WORD_START
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._findings import Finding
from feedback_middleware.policies._normalise import fold
from feedback_middleware.policies._patterns import Form, FormRule, harmless
from feedback_middleware.policies._policy import BuiltInPolicy, Policy, PolicyOptions
from feedback_middleware.policies._reach import Reach

if TYPE_CHECKING:
    from typing_extensions import Unpack

_GAP = r"[\s_-]+"


@factory
def keywords(
    words: Iterable[str],
    *,
    allow: Iterable[str] = (),
    name: str = "keywords",
    **options: Unpack[PolicyOptions],
) -> Policy:
    """Forbid whole words and phrases, in any letter case, and their English plurals.

    Args:
        words: The forbidden words and phrases.
        allow: Phrases inside which a forbidden word is harmless, such as "butter knife".
        name: The policy's name in feedback and telemetry.
        **options: `action`, `explain` and `guidance`, as for `Policy`.
    """
    forbidden, spared = phrases(words), phrases(allow)
    if not forbidden:
        raise ConfigurationError("keywords() needs at least one word.")
    rule = FormRule([Form(any_of(forbidden), named_as_written)], allowed(spared), "caseless")
    listed = shortened(", ".join(f'"{phrase}"' for phrase in forbidden), 400)
    return BuiltInPolicy(
        name,
        rule,
        wanted=f"Do not use these words or their plurals: {listed}.",
        fix_hint="Say it in other words or leave it out, and keep the rest.",
        reach=Reach([("with the same words", fold(word)) for word in forbidden], spared),
        **options,
    )


def phrases(given: Iterable[str]) -> list[str]:
    listed = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(phrase, str) and fold(phrase).strip(" _-") for phrase in listed):
        raise ConfigurationError(f"Keywords must be non-empty strings; got {listed!r}.")
    return listed


def allowed(given: Iterable[str]) -> list[Form]:
    listed = phrases(given)
    return [harmless(any_of(listed))] if listed else []


def named_as_written(match: re.Match[str]) -> Iterator[Finding]:
    label = sys.intern(f'"{" ".join(match[0].lower().split())}"')
    yield Finding(label, *match.span())


def any_of(listed: list[str]) -> str:
    """A pattern for the longest of the phrases that stands as whole words."""
    folded = {fold(phrase).strip(" _-") for phrase in listed}
    ordered = sorted(folded, key=lambda phrase: (phrase[0], -len(phrase), phrase))
    # With the first letter tested once for all that share it, a long list stays quick.
    choices = [
        f"(?={re.escape(initial)})(?:{'|'.join(map(_with_plurals, group))})"
        for initial, group in itertools.groupby(ordered, key=lambda phrase: phrase[0])
    ]
    return f"{WORD_START}(?i:{'|'.join(choices)}){WORD_END}"


def _with_plurals(phrase: str) -> str:
    pattern = _GAP.join(map(re.escape, re.split(_GAP, phrase)))
    if re.search("[^aeiou]y$", phrase):
        return pattern[:-1] + "(?:ys?|ies)"
    if re.search("(?:[sxzo]|ch|sh)$", phrase):
        return pattern + "(?:e?s)?"
    if ending := re.search("fe?$", phrase):
        return f"{pattern[: -len(ending[0])]}(?:{ending[0]}s?|ves)"
    return pattern + "s?" if re.search("[a-z]$", phrase) else pattern
