"""`secrets`: credentials.

A credential is known by its form, as a vendor's token is, or only by its name, as in
`DB_PASSWORD=...`. In the second case the value must not look like code or like an ordinary word.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._support.words import UNSPACED
from feedback_middleware.policies._allow import Allow, AllowList, exactly
from feedback_middleware.policies._findings import Finding
from feedback_middleware.policies._patterns import Form, FormRule, always, before
from feedback_middleware.policies._policy import BuiltInPolicy, Policy, PolicyOptions
from feedback_middleware.policies._reach import Reach

_NAME = (
    r"(?P<word>(?i:pass(?:word|wd|phrase)?|pwd|secret|token|key|credentials?|auth))"
    r"(?i:[_-]?(?:base|value|prod|production|live|staging|dev|test|[0-9]{1,2}))?"
)
_TYPE = r"(?:: ?[&A-Za-z][\w.]{0,30}(?:\[[^=\n]{1,40}\])?\??(?: ?\| ?\w{1,20})?| string)"
_OPERATOR = rf"""["']?\]?(?:{_TYPE} ?=|[ \t]{{0,9}}(?::=|=>|[:=])(?:\*\*)?)[ \t]{{0,9}}"""
_IN_WORDS = r"(?P<is> is:? )|(?P<flag> )"
_OPENING = r"""(?P<quote>(?:SecretStr\(|[br])?["'`]|\*\*)?"""
_ENDS_A_VALUE = rf"""\s"'`\u3000-\u303f{UNSPACED}"""
# A short value is only looked at, since another assignment may stand inside it.
_VALUE = (
    rf"(?:(?P<long>[^{_ENDS_A_VALUE},;&<{{(\[]{{200,}})"
    rf"|(?=(?P<short>[^{_ENDS_A_VALUE}]{{8,200}})))"
)

# Escapes have been read by now, so a quote ends the value only before a space or punctuation.
_QUOTED_PASSWORD = (
    rf"(?i:pass(?:word|wd|phrase)|pwd|secret)(?:{_OPERATOR}| is:? )"
    r"""(?:"(?P<double>[^"\n][^\n]{0,200}?)(?<!\\)"|'(?P<single>[^'\n][^\n]{0,200}?)')"""
    r"""(?:[,;.)}\]\r\n]| (?![^"=:\n]{0,40}"[,}])|\Z)"""
)

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SAYS_SOMETHING = re.compile(
    r"\b(?:passwords?|characters?|chars|must|should|required|least|enter|invalid|string)\b",
    re.IGNORECASE,
)
_NAME_SO_FAR = re.compile(r"[A-Za-z0-9_-]*\Z")
_MAKES_A_KEY_SECRET = re.compile(r"(?:api|access|secret)[_-]?\Z", re.IGNORECASE)
_OWNED = re.compile(r"\b(?:my|our|your|his|her)(?: \w+){0,2} \Z", re.IGNORECASE)
_FLAG = re.compile(r"--[a-z-]*\Z")
_DESCRIPTION = re.compile(r"--.*|\w+-(?:bit|byte|digit|character|[a-z]+ed)s?")
_NOT_A_CREDENTIAL = {
    "token": "page next prev previous continuation cursor pagination sync delta resume idempotency "
    "cancel cancellation bos eos pad unk sep mask".split(),
    "key": "public pub publishable site cache primary foreign partition sort range row hash object "
    "bucket file idempotency dedup dedupe lookup routing message record item issue project "
    "translation unique next start last evaluated".split(),
}
_CREDENTIAL_AT_END = re.compile(r"(?:password|passwd|secret|token|key)\Z", re.IGNORECASE)
_NAME_IN_CODE = re.compile(r"(?:[A-Z]?[a-z]{1,20}|[A-Z]{1,20}|[0-9]{1,3}|[_.]|\?\.|->|::)")
_OWNERS = ("self.", "this.", "process.env.", "os.", "config.", "settings.", "args.", "var.")

if TYPE_CHECKING:
    from typing_extensions import Unpack

_START = r"(?<![\w-])"
_REST_OF_KEY = r"(?s:.*?)(?:-----END [A-Z ]{1,50}-----|\Z)"
# Vendors give their tokens a prefix so that they can be recognised. Lengths are lower bounds.
_TOKENS = {
    "a private key": (
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----"
        + _REST_OF_KEY
        + "|AGE-SECRET-KEY-1[0-9A-Z]{50,}"
    ),
    "an AWS access key": r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    "a GitHub token": r"gh[pousr]_[0-9A-Za-z]{30,}|github_pat_\w{30,}",
    "a GitLab token": r"gl(?:pat|dt|rt|ptt)-[\w-]{20,}",
    "a Stripe key": r"(?:[sr]k_(?:live|test)|whsec)_[0-9A-Za-z]{16,}",
    "a Slack token": (
        r"(?:xox[abeprs]|xapp-[0-9])-[0-9A-Za-z-]{10,}"
        r"|hooks\.slack\.com/services/T\w{6,20}/B\w{6,20}/\w{20,}"
    ),
    "an npm token": r"npm_[0-9A-Za-z]{36,}",
    "a PyPI token": r"pypi-(?:AgE[\w-]{30,}|[\w-]{85,})",
    "a SendGrid key": r"SG\.[\w-]{16,40}\.[\w-]{30,}",
    "a JSON web token": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
    "an API key": "|".join(
        [
            r"sk-(?=[\w-]{0,99}[0-9A-Z])[\w-]{20,}",  # OpenAI, Anthropic, OpenRouter, DeepSeek
            r"AIza[\w-]{35}|GOCSPX-[\w-]{24,}|ya29\.[\w-]{30,}",  # Google
            r"(?:hf_|gsk_|xai-|pplx-|r8_)[0-9A-Za-z]{30,}",  # Hugging Face to Replicate
            r"(?:nvapi-|pcsk_|lsv2_(?:pt|sk)_)[\w-]{40,}",  # NVIDIA, Pinecone, LangSmith
            r"(?:dckr_pat_|hvs\.|ATATT3|glsa_)[\w=-]{24,}",  # Docker, Vault, Atlassian, Grafana
            r"(?:lin_api_|ntn_)[0-9A-Za-z]{40,}",  # Linear, Notion
            # DigitalOcean, Shopify, Databricks, Supabase, RubyGems, Twilio
            r"(?:do[opr]_v1_|shp(?:at|ca|pa|ss)_|dapi|sbp_|rubygems_|SK)[0-9a-f]{32,}",
        ]
    ),
}
_AFTER_A_LABEL = {
    "a bearer token": (
        r"(?:[Bb]earer|BEARER|(?i:authorization[\"']?: ?[\"']?(?:token|api-?key|bot))) "
        r"(?=[\w.~+/-]{0,99}[0-9])(?P<value>[\w.~+/-]{19,}[\w~+/-]=*)"
    ),
    "a password in a URL": (
        r"[a-z][a-z0-9+]{1,20}://[^\s:/@]{0,99}:(?!\[REDACTED\]@)(?P<value>[^\s/@<${]{1,99})@"
    ),
}
_AUTHORIZATION = re.compile(r"authorization\W{1,9}\Z", re.IGNORECASE)

_ANY_TOKEN = "|".join(f"(?P<kind{n}>{form})" for n, form in enumerate(_TOKENS.values()))


def _assigned(match: re.Match[str]) -> Iterator[Finding]:
    value = _trimmed(match["long"] or match["short"], match["quote"])
    is_literal = match["quote"] and re.fullmatch("[a-z]{20,}", value)
    if len(value) < 8 or not (re.search("[0-9]", value) or is_literal or _is_random(value)):
        return
    lead = before(match.string, match.start())
    if (match["is"] and not _OWNED.search(lead)) or (match["flag"] and not _FLAG.search(lead)):
        return
    if (match["is"] or match["flag"]) and _DESCRIPTION.fullmatch(value):
        return
    if not match["quote"] and _is_code(value, match):
        return
    if _names_a_credential(match["word"], lead, value):
        start = match.start("long" if match["long"] else "short")
        yield Finding("a password or key", start, start + len(value))


def _quoted_password(match: re.Match[str]) -> Iterator[Finding]:
    """People put spaces and quotes in a password, so it runs to the quote that ends the value."""
    value = match["double"] or match["single"]
    is_plain = re.fullmatch(r"""[^\s"'`]*""", value)
    is_placeholder = re.match(r"[<\[\s]|\$[A-Z_{(]|%\(|[^{]*\{.*\}|(?i:your)[ _-]", value)
    is_a_message = _SAYS_SOMETHING.search(value) and " " in value
    is_chosen = re.search(r"""[0-9"']|\A[a-z]+(?: [a-z]+){3,}\Z""", value)
    if len(value) >= 8 and is_chosen and not (is_plain or is_placeholder or is_a_message):
        yield Finding("a password or key", *match.span("double" if match["double"] else "single"))


def _trimmed(value: str, quote: str | None) -> str:
    """Without the punctuation around it. Nothing, if it is a placeholder, a call or a lookup."""
    if quote == "**":
        value = value.partition(quote)[0]
    if quote:
        is_placeholder = re.match(r"[<\[]|\$[A-Z_{(]|%\(|[^{]*\{.*\}|(?i:your)[_-]", value)
        return "" if is_placeholder else value.rstrip("\\")
    value = re.split("[,;]", value)[0]
    is_expression = re.search(r"[<{(\[]|\A(?:\$|(?i:your)[_-])", value)
    return "" if is_expression else value.rstrip(".)]}\\")


def _names_a_credential(written: str, lead: str, value: str) -> bool:
    word = written.lower()
    name = _NAME_SO_FAR.search(lead)
    prefix = name[0] if name else ""
    qualifier = [each.lower() for each in _WORDS.findall(prefix)][-1:]
    is_azures = qualifier == ["primary"] and value.endswith("=")  # elsewhere, a row's identity
    if qualifier and qualifier[0] in _NOT_A_CREDENTIAL.get(word, ()) and not is_azures:
        return False
    if word.startswith(("passw", "passp", "secret", "token")):
        return True
    if word == "key" and _MAKES_A_KEY_SECRET.search(prefix):
        return True
    # The other words have everyday meanings, and end words such as "monkey" and "bypass".
    if prefix[-1:].isalpha() and not (prefix[-1].islower() and written[0].isupper()):
        return False
    if word in ("pass", "pwd"):
        return not value.startswith(("/", "~")) and bool(prefix or word == "pwd")
    return _is_random(value) and bool(prefix or written != "key" or _OWNED.search(lead))


def _is_random(value: str) -> bool:
    """Long, and hexadecimal or changing between digits and letter cases more than words do."""
    if re.fullmatch("[0-9a-fA-F]{32,}", value):
        return True
    is_token = len(value) >= 16 and re.fullmatch(r"[\w+/=.-]+", value)
    turns = re.findall("[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z]", value)
    return bool(is_token) and len(turns) >= max(4, len(value) // 8) and not _is_wordy(value)


def _is_wordy(value: str) -> bool:
    """Made of words and small numbers, as a name in a program is."""
    parts = _NAME_IN_CODE.findall(value)
    words = [part for part in parts if part.isalpha()]
    is_made_of_names = "".join(parts) == value and not re.search(r"\A[0-9]|[0-9]{4}", value)
    return is_made_of_names and sum(map(len, words)) >= 3.5 * len(words) > 0


def _is_code(value: str, match: re.Match[str]) -> bool:
    """Whether an unquoted value names a variable, such as `oauth2_response.token`."""
    if value.startswith(_OWNERS):
        return True
    if not _is_wordy(value):
        return False
    # A password that a person chose, such as Top1Secret, looks just like a variable.
    is_password = match["word"].lower().startswith("p")
    is_variable = not is_password and re.search("_|[a-z0-9][A-Z]", value)
    is_attribute = re.search(r"\.|->|::", value)
    is_in_a_program = "= " in match[0] or _CREDENTIAL_AT_END.search(value)
    return bool(is_in_a_program and (is_variable or is_attribute))


ASSIGNMENT = Form(f"{_NAME}(?:{_OPERATOR}|{_IN_WORDS}){_OPENING}{_VALUE}", _assigned, re.ASCII)


@factory
def secrets(*, allow: Allow = None, **options: Unpack[PolicyOptions]) -> Policy:
    """Forbid API keys, tokens, private keys and passwords in their usual forms.

    The known prefixes include those of AWS, GitHub, GitLab, Google, OpenAI, Anthropic, Groq, xAI,
    Hugging Face, Stripe, Slack, SendGrid, npm and PyPI.

    Args:
        allow: Values that are neither findings nor masked, such as a public test key, or a function
            from the `Call` to those.
        **options: `action`, `explain` and `guidance`, as for `Policy`.
    """
    allowed = AllowList(allow, exactly)
    return BuiltInPolicy(
        "secrets",
        FormRule(_FORMS),
        wanted="Do not write out passwords, API keys, tokens or private keys.",
        fix_hint="Name an environment variable in its place, and keep the rest.",
        stems="SECRET",
        allow=allowed,
        reach=Reach([("from secrets()", None)], allowed.entries),
        first_signs=FormRule(_FIRST_SIGNS),
        private=True,
        reads_names=True,
        **options,
    )


def _token(match: re.Match[str]) -> Iterator[Finding]:
    yield Finding(list(_TOKENS)[(match.lastindex or 1) - 1], *match.span())


def _basic_credentials(match: re.Match[str]) -> Iterator[Finding]:
    """Without the header's name, only the decoded "user:password" tells it from "Basic skills"."""
    encoded = match["value"].rstrip("=")
    decoded = base64.b64decode(encoded[: len(encoded) // 4 * 4])
    is_header = _AUTHORIZATION.search(before(match.string, match.start()))
    is_word = re.fullmatch("[A-Z]?[a-z]+|[A-Z]+", match["value"])
    if not is_word and (is_header or re.fullmatch(b"[!-~]+:[ -~]*", decoded[:200])):
        yield Finding("a password in a header", *match.span("value"))


_LABELLED = [
    *(always(label, _START + form, re.ASCII) for label, form in _AFTER_A_LABEL.items()),
    Form(
        rf"{_START}(?i:basic) (?P<value>[0-9A-Za-z+/]{{6,}}={{0,2}})(?![\w-])",
        _basic_credentials,
        re.ASCII,
    ),
    ASSIGNMENT,
    Form(_QUOTED_PASSWORD, _quoted_password, re.ASCII),
]
_FORMS = [Form(f"{_START}(?:{_ANY_TOKEN})", _token, re.ASCII), *_LABELLED]
_FIRST_SIGNS = [
    Form(f"{_START}(?:{_ANY_TOKEN.replace(_REST_OF_KEY, '')})", _token, re.ASCII),
    *_LABELLED,
]
