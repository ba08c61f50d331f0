"""Policies on words and phrases."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.policies._folding import find_folded, fold
from feedback_middleware.policies._policy import Finding, Policy, PolicyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Thai, Chinese and Japanese put no space between words, so their letters bound any word.
_LETTER = r"[^\W_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
_CRYPTO = [
    "crypto",
    "cryptocurrency",
    "crypto currency",
    "cryptoasset",
    "bitcoin",
    "btc",
    "ethereum",
    "altcoin",
    "stablecoin",
    "memecoin",
    "meme coin",
    "dogecoin",
    "litecoin",
    "solana",
    "cardano",
    "monero",
    "xrp",
    "usdt",
    "usdc",
    "binance",
    "coinbase",
    "blockchain",
    "nft",
    "non-fungible token",
    "defi",
    "decentralized finance",
    "decentralised finance",
    "initial coin offering",
    "digital currency",
    "virtual currency",
]
_NOT_CRYPTO = ("crypto library", "crypto module", "crypto api", "node:crypto", "solana beach")


def keywords(
    words: Iterable[str],
    *,
    allow: Iterable[str] = (),
    name: str = "keywords",
    **options: Unpack[PolicyOptions],
) -> Policy:
    """These words and phrases and their plurals, except inside a phrase of `allow`."""
    return Policy(name, _KeywordRule(words, allow), **options)


def crypto(*, allow: Iterable[str] = (), **options: Unpack[PolicyOptions]) -> Policy:
    """Cryptocurrencies, by their common names."""
    options.setdefault(
        "guidance",
        "Cryptocurrency is off limits here. Stocks, bonds, funds, property and savings are fine.",
    )
    return keywords(_CRYPTO, allow=[*_NOT_CRYPTO, *_phrases(allow)], name="crypto", **options)


class _KeywordRule:
    def __init__(self, words: Iterable[str], allow: Iterable[str]) -> None:
        self._forbidden = _pattern(_phrases(words))
        self._allowed = _pattern(_phrases(allow))
        if self._forbidden is None:
            raise ConfigurationError("keywords() needs at least one word.")

    def __call__(self, text: str) -> list[Finding]:
        return find_folded(text, self._find, ignore_case=True)

    def _find(self, text: str) -> Iterator[Finding]:
        assert self._forbidden is not None
        allowed = self._allowed.finditer(text) if self._allowed else iter(())
        harmless = next(allowed, None)
        for match in self._forbidden.finditer(text):
            while harmless and harmless.end() < match.end():
                harmless = next(allowed, None)
            if not (harmless and harmless.start() <= match.start()):
                yield Finding(f'"{" ".join(match[0].split())}"', *match.span())


def _phrases(given: Iterable[str]) -> list[str]:
    phrases = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(phrase, str) and fold(phrase).strip(" _-") for phrase in phrases):
        raise ConfigurationError(f"Keywords must be non-empty strings; got {phrases!r}.")
    return phrases


def _pattern(phrases: list[str]) -> re.Pattern[str] | None:
    folded = sorted({fold(phrase).strip(" _-") for phrase in phrases}, key=len, reverse=True)
    bounded = [_forms(phrase) for phrase in folded if re.match(_LETTER, phrase)]
    choices = [f"(?<!{_LETTER})(?:{'|'.join(bounded)})"] if bounded else []
    choices += [_forms(phrase) for phrase in folded if not re.match(_LETTER, phrase)]
    return re.compile("|".join(choices)) if choices else None


def _forms(phrase: str) -> str:
    pattern = r"[\s_-]+".join(map(re.escape, re.split(r"[\s_-]+", phrase)))
    if re.search("[^aeiou]y$", phrase):
        pattern = pattern[:-1] + "(?:ys?|ies)"
    elif re.search("(?:[sxzo]|ch|sh)$", phrase):
        pattern += "(?:e?s)?"
    elif ending := re.search("fe?$", phrase):
        pattern = f"{pattern[: -len(ending[0])]}(?:{ending[0]}s?|ves)"
    elif re.search("[a-z]$", phrase):
        pattern += "s?"
    return f"{pattern}(?!{_LETTER})" if re.match(_LETTER, phrase[-1]) else pattern
