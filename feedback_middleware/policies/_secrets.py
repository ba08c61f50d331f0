"""Credentials that have a recognisable form."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from feedback_middleware.policies._folding import find_folded
from feedback_middleware.policies._policy import Finding, Policy, PolicyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Group 1, where there is one, is the secret. Each form starts only at the start of a word.
_FORMS = {
    "a private key": (
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----"
        r"(?s:.*?)(?:-----END [A-Z ]{1,50}-----|\Z)"
    ),
    "an AWS access key": r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    "a GitHub token": r"gh[pousr]_[0-9A-Za-z]{30,}|github_pat_\w{30,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "an API key": r"sk-(?=[\w-]{0,99}[0-9A-Z])[\w-]{20,}|AIza[\w-]{35}|hf_[0-9A-Za-z]{30,}",
    "a Stripe key": r"[sr]k_(?:live|test)_[0-9A-Za-z]{16,}",
    "a Slack token": r"xox[abeprs]-[0-9A-Za-z-]{10,}",
    "a JSON web token": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
    "a bearer token": r"Bearer (?=[\w.~+/-]{0,99}[0-9])([\w.~+/-]{20,}=*)",
    "a password in a URL": r"[a-z][a-z0-9+]{1,20}://[^\s:/@]{0,99}:([^\s/@<${]{1,99})@",
    "a password or key": (
        r"(?i:[\w-]{0,40}(?:password|passwd|secret|token|(?:api|access|secret)[_-]?key))"
        r"""["']?[ \t]{0,9}[:=][ \t]{0,9}["']?(?=[^\s"']{0,99}[0-9])"""
        r"""([^\s"'<${(\[,;]{8,200})(?![^\s"',;])"""
    ),
}
_PATTERNS = {
    label: re.compile(rf"(?<![\w-])(?:{form})", re.ASCII) for label, form in _FORMS.items()
}


def secrets(**options: Unpack[PolicyOptions]) -> Policy:
    """API keys, tokens, private keys and passwords in their usual forms."""
    return Policy("secrets", _rule, private=True, **options)


def _rule(text: str) -> list[Finding]:
    return find_folded(text, _find)


def _find(text: str) -> Iterator[Finding]:
    for label, pattern in _PATTERNS.items():
        for match in pattern.finditer(text):
            yield Finding(label, *match.span(match.lastindex or 0))
