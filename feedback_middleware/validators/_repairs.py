"""What `parse_as` repairs with no model call: faults that leave only one reading.

Each function rewrites the answer's text, which is then read as strictly as any other. So a repair
cannot let through what the reader refuses, such as a fragment, two values or a cut-off answer. No
string or number changes, and nothing is dropped but a template or a `null`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.documents import Path, dumps, loads, locate, walk
from feedback_middleware._support.objects import COLLECTIONS, field
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.validators._base import has_thinking_tag, without_leading_thinking
from feedback_middleware.validators._json import STRING, NotJson, parse, spans
from feedback_middleware.validators._schema_feedback import (
    Outline,
    Problem,
    Schema,
    echo_in,
    required_in,
)

NULL, COMMA, LITERAL, TEMPLATE = "optional_null", "trailing_comma", "python_literal", "template"

_OPENER = re.compile(r"[{\[]")
_TOKEN = re.compile(
    rf"""\s*(?P<token>{STRING}|'[^'\\\n]*(?:\\.[^'\\\n]*)*'|[\[\]{{}}:,]|-?\d[\d.eE+-]*
        |(?:true|false|null|True|False|None)\b)""",
    re.VERBOSE | re.DOTALL,
)
_WORDS = {"True": "true", "False": "false", "None": "null"}
_ESCAPE = re.compile(r'\\x[0-9a-fA-F]{2}|\\.|"', re.DOTALL)
# JSON drops the backslash before a slash, and Python keeps it.
_IN_JSON = {'"': '\\"', "\\'": "'", "\\/": "\\?"}

_TYPE = r"(?:str(?:ing)?|int(?:eger)?|number|float|bool(?:ean)?|array|object|\.\.\.|…)"
_KEY = re.compile(rf"{STRING}\s*:")
_BLANK = re.compile(rf'"<[^<>"]*>"|<[^<>]*>|"{_TYPE}"|{_TYPE}')
_ONLY_PUNCTUATION = re.compile(r"[\s\[\]{},]*")


def repaired_text(
    text: str, outline: Outline, shape: str, fits: Callable[[Any], bool]
) -> tuple[str, list[str]]:
    """The text as strict JSON, and the kinds of repair that this took. There may be none."""
    text = without_leading_thinking(text)
    if has_thinking_tag(text):  # it may stand in a string that only Python would see as one
        return text, []
    rest = _after_template(text, outline, shape, fits)
    strict, kinds = _as_strict_json(rest or text)
    # A masked value is never escaped for single quotes, so a repair would read it as syntax.
    mask = current_scope().mask
    if mask and kinds and mask.unescaped_in(text):
        return text, []
    if mask and LITERAL in kinds and mask.has_apostrophe_in(text):
        return text, []
    return strict, [TEMPLATE, *kinds] if rest else kinds


def _after_template(
    text: str, outline: Outline, shape: str, fits: Callable[[Any], bool]
) -> str | None:
    """What follows a template at the start. It holds no data, and is no answer by itself."""
    try:
        start, end = next(spans(text), (0, 0))
    except RetryableFailure:
        return None
    span = text[start:end]
    values = _KEY.sub("", span)
    is_blank = _BLANK.search(values) and _ONLY_PUNCTUATION.fullmatch(_BLANK.sub("", values))
    try:
        value = parse(span).value
    except NotJson:
        is_template = bool(is_blank) or "".join(span.split()) == "".join(shape.split())
    else:
        is_template = bool(echo_in(value, outline) or (is_blank and not fits(value)))
    return text[end:] if is_template and span and _OPENER.search(text, end) else None


def _as_strict_json(text: str) -> tuple[str, list[str]]:
    """Rewrite each bracketed stretch. If one that holds data has any other fault, rewrite none."""
    kinds: set[str] = set()
    parts, position = [], 0
    while opener := _OPENER.search(text, position):
        parts.append(text[position : opener.start()])
        tokens, position, is_closed = _tokens_from(text, opener.start())
        if is_closed:
            strict, own = _strict_text(tokens)
            parts.append(strict if own else text[opener.start() : position])
            kinds |= own
        elif len(tokens) > 1 or text[position : position + 99].lstrip()[:1] in ("", "'", '"'):
            return text, []
        else:  # prose, such as "[see below]"
            parts.append(tokens[0])
    return "".join([*parts, text[position:]]), sorted(kinds)


def _tokens_from(text: str, position: int) -> tuple[list[str], int, bool]:
    """The tokens up to the bracket that closes the first, where they end, and whether one did."""
    tokens, depth = [], 0
    while found := _TOKEN.match(text, position):
        tokens.append(token := found["token"])
        position, depth = found.end(), depth + (token in "{[") - (token in "}]")
        if depth == 0:
            break
    return tokens, position, depth == 0


def _strict_text(tokens: list[str]) -> tuple[str, set[str]]:
    strict, kinds = [], set()
    if is_python := any(token in _WORDS or token[0] == "'" for token in tokens):
        kinds.add(LITERAL)
    for before, token, after in zip(["[", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token == "," and after in ("}", "]") and before not in "{[,:":
            kinds.add(COMMA)
        elif is_python and (token in _WORDS or token[0] in "'\""):
            strict.append(_WORDS.get(token) or f'"{_ESCAPE.sub(_json_escape, token[1:-1])}"')
        else:
            strict.append(token)
    # Without a space, "1 2" would become a number.
    return "".join(f"{token} " if token[-1].isalnum() else token for token in strict), kinds


def _json_escape(found: re.Match[str]) -> str:
    escape = found[0]
    return f"\\u00{escape[2:]}" if len(escape) == 4 else _IN_JSON.get(escape, escape)


#: In a type's schema, it marks a field whose default is not empty.
HAS_DEFAULT = "x-has-default"


def without_optional_nulls(source: str, problems: Sequence[Problem], outline: Outline) -> str:
    """The JSON less each faulted `null` of a field that may be absent, but takes no `null`.

    It goes from every item of a list at once, as a long list has more faults than are reported.
    """
    if "null" not in source:
        return source
    data = loads(source)
    places = (locate(data, problem.path).steps for problem in problems)
    nulls = (at for at in places if at and isinstance(at[-1], str) and field(data, *at) is None)
    optional = {at for at in set(map(_field_at, nulls)) if _may_only_be_absent(at, outline)}
    for at, part in list(walk(data)):
        if part is None and _field_at(at) in optional:
            del field(data, *at[:-1])[at[-1]]
    return dumps(data) if optional else source


def _field_at(path: Path) -> Path:
    """The same for every item of a list."""
    return tuple(0 if isinstance(step, int) else step for step in path)


def _may_only_be_absent(steps: Path, outline: Outline) -> bool:
    *above, key = steps
    schemas = outline.of_root
    for step in above:
        schemas = outline.inside(schemas, step)
    is_declared = any(key in schema.get("properties", ()) for schema in schemas)
    if not is_declared or any(key in required_in(schema) for schema in schemas):
        return False
    inside = outline.inside(schemas, key)
    if any(HAS_DEFAULT in schema or not is_empty(schema.get("default")) for schema in inside):
        return False  # the default would state what the model did not
    own = [schema for schema in inside if schema.keys() & {"type", "enum", "const"}]
    # Where the type takes null, the fault is from the user's own rule, which a default would skip.
    return bool(own) and not any(map(_takes_null, own))


def is_empty(default: object) -> bool:
    """Zero and False are not: they state a fact."""
    return default is None or (isinstance(default, (str, dict, *COLLECTIONS)) and not default)


def _takes_null(schema: Schema) -> bool:
    if "const" in schema or "enum" in schema:
        return None in schema.get("enum", [schema.get("const")])
    return "null" in schema["type"]
