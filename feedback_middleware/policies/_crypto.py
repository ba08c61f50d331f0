"""`crypto`: cryptocurrencies, as distinct from cryptography and from ordinary words.

Names that can mean only a coin always count. An ambiguous word counts only where the words around
it speak of trading.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._support.words import WORD_END, WORD_START
from feedback_middleware.policies._findings import Finding
from feedback_middleware.policies._keywords import allowed, any_of, named_as_written, phrases
from feedback_middleware.policies._patterns import Form, FormRule, before, harmless
from feedback_middleware.policies._policy import BuiltInPolicy, Policy, PolicyOptions
from feedback_middleware.policies._reach import Reach

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NAMES = (
    "crypto, cryptocurrency, crypto currency, cryptoasset, bitcoin, btc, ethereum, altcoin, "
    "stablecoin, memecoin, meme coin, dogecoin, litecoin, solana, cardano, monero, xrp, usdt, "
    "usdc, usd coin, toncoin, zcash, filecoin, tezos, algorand, shiba inu coin, binance, coinbase, "
    "uniswap, metamask, blockchain, nft, non-fungible token, defi, decentralized finance, "
    "decentralised finance, initial coin offering, digital currency, virtual currency"
).split(", ")
_OTHER_MEANINGS = (
    "crypto library, crypto module, crypto package, crypto api, node:crypto, crypto-js, "
    "web crypto, solana beach, eth zurich, eth zürich, eth zuerich, eth lausanne"
).split(", ")

# "crypto" is also the cryptography package of many languages.
_PACKAGES = (
    "aes|cipher|des|dsa|ecdh|ecdsa|ed25519|elliptic|hkdf|hmac|md5|mlkem|pbkdf2|rand|rc4|rsa|"
    "sha[0-9]+|subtle|tls|x509|bcrypt|scrypt|argon2|ssh|secretbox|pwhash|hash|spec|util|publickey"
)
_IN_CODE = [
    rf"\b(?i:crypto[/._](?:{_PACKAGES}))\b",
    r"\bcrypto(?:\.[A-Za-z][A-Za-z0-9]{2,40}\(|\.[a-z]{2,20}[A-Z]|\.h\b|::)|(?<=\w)\[crypto\]",
    r"\b(?:x/|javax\.|window\.|globalThis\.|System\.Security\.|OpenSSL\.)crypto\b",
    r"""\b(?:from |import |require ?\(|import ?\(\s{0,9})["']crypto["']""",
    r"\bimport (?:\* as )?[cC]rypto(?= from |;|\r?\n|\Z)",
    r"\b(?:const|let|var) crypto =",
    r"\bfrom Crypto import\b",
]

# These are coins only as a ticker or a name is written, or where something is traded.
_CERTAIN = (
    r"ETH|Tether(?! (?:an?|the|your|my|his|her|its|our|their|it|them|yourself|to)\b)|"
    r"Polkadot|Chainlink(?! fenc)"
)
_DOUBTFUL = r"[Ee]th|[Tt]ether|Ether|Ripple|Avalanche|Polygon|Tron|SOL|ADA|DOT|DOGE|BNB|AVAX|LTC"
_TRADED = re.compile(
    r"(?:\b(?:buy|buying|bought|sell|selling|sold|stake|staking|swap|trade|trading|hodl|mine|"
    r"mining|invest(?:ed|ing)? in|price of|pay (?:in|with))(?: some| more| your| my)?"
    r"|\b(?:bitcoin|btc|ethereum|eth|solana|dogecoin|tether)(?:,|,? or|,? and)"
    r"|\b[0-9]+\.[0-9]+|\$) ?(?:\w+(?:,|,? or|,? and) ){0,3}\Z",
    re.IGNORECASE,
)


def _traded(match: re.Match[str]) -> Iterator[Finding]:
    if match["as_coin"] or _TRADED.search(before(match.string, match.start())):
        yield Finding(f'"{match["name"].lower()}"', *match.span("name"))


_FORMS = [
    Form(f"{any_of(_NAMES)}|{WORD_START}(?:{_CERTAIN}){WORD_END}", named_as_written),
    Form(
        rf"{WORD_START}(?P<name>{_DOUBTFUL}){WORD_END}"
        r"(?!-| (?:an?|the|your|compliant|approved)\b)(?P<as_coin> (?:coin|token|wallet)s?\b)?",
        _traded,
    ),
]


@factory
def crypto(*, allow: Iterable[str] = (), **options: Unpack[PolicyOptions]) -> Policy:
    """Forbid cryptocurrencies, by their common English names and tickers.

    Args:
        allow: Phrases inside which such a name is harmless, such as "blockchain research".
        **options: `action`, `explain` and `guidance`, as for `Policy`.
    """
    options.setdefault(
        "guidance",
        "Cryptocurrency is off limits here. Stocks, bonds, funds, property and savings are fine.",
    )
    spared = phrases(allow)
    exceptions = [
        *allowed([*_OTHER_MEANINGS, *spared]),
        harmless("|".join(_IN_CODE), re.ASCII),
    ]
    return BuiltInPolicy(
        "crypto",
        FormRule(_FORMS, exceptions, "caseless"),
        wanted="Do not mention cryptocurrencies, or their coins, tokens or exchanges.",
        reach=Reach([("from crypto()", None)], spared),
        **options,
    )
