"""Find the one JSON value in a model's answer, without guessing.

`spans` finds the outermost bracketed stretches, in time linear in the text's length. `parse` reads
one, or says in a model's terms what is wrong with it. `find_json` accepts an answer only if exactly
one value is meant, and never a fragment of broken JSON or a draft that is then changed.
"""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.objects import canonical
from feedback_middleware._support.text import MAX_DEPTH, shortened, too_deep, within_size
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.validators._base import quoted, without_thinking

STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_STRINGS = re.compile(rf"({STRING})(\s*:)?", re.DOTALL)
# Escapes that JSON allows, but that were meant as a backslash and a word.
_MEANT_LITERALLY = re.compile(
    r"""
      \\b[A-Za-z]{2} | \\f[a-z]{2}                                # \beta, \frac, \bword\b
    | \\(?:times|theta|text(?:bf|it|rm|tt|sf)?(?=\{)|tilde|tfrac|triangle|therefore
        |rho|right(?:arrow)?|rangle|rceil|rfloor|nabla|notin)(?![a-z])
    | (?<![A-Za-z])[C-F]:\\(?:[frt][a-z]|new|n[a-z]+(?:\\[bfrt]|\.\w))      # C:\temp
    """,
    re.VERBOSE,
)
# Outside a formula, these are as likely a new line or a tab before a short word.
_MEANT_IN_A_FORMULA = re.compile(
    r"\$(?:[^$\\]{0,40}[ (={])?(\\(?:nu|ne|neq|neg|not|tau|tan|to|top))(?![a-z])[^$\\]{0,40}\$"
)
_BACKSLASHES = 'Write each backslash in a string twice, as in "\\\\frac"'
_PART_OF_A_TOKEN = re.compile(r"[\w.+\\-]{0,12}\s*\Z")

_STARTS_AS_JSON = re.compile(r'[\[{\s]*"')
_CITATION = re.compile(r"\[(?: |\d{0,3})\]|\{ ?\}|\[\{\}\]")
_FENCE = re.compile(r"(?:`{3,9}|~{3,9})(?:[\w-]{0,20}[ \t]*\r?\n)?(.*)", re.DOTALL)

_BESIDE_BRACKETS = re.compile(rf'{STRING}|[^"{{}}\[\]]+', re.DOTALL)
_DEPTH_CHANGES = {"{": 1, "[": 1, "}": -1, "]": -1}
_OPENER = re.compile(r"[{\[]")
# A string (its closing quote may be missing), a bracket, or a character that JSON never has.
_JSON_TOKEN = re.compile(rf"{STRING}?|[{{}}\[\]]|true|false|null|[^\s\d,:.eE+-]", re.DOTALL)
# In place of a key or a value, a string in single quotes hides its brackets too.
_LOOSE_TOKEN = re.compile(
    rf"(?<=[\[{{,:])\s{{0,99}}'[^'\\\n]*(?:\\.[^'\\\n]*)*(?:'|\\?\Z)|{_JSON_TOKEN.pattern}",
    re.DOTALL,
)
_ENDS_IN_PART_OF_A_WORD = re.compile(r"(?:t|tr|tru|f|fa|fal|fals|n|nu|nul)\Z")
# A stray "{" in prose costs one more pass over the text.
_STRAY_BRACE = re.compile(r"\{(?!\s{0,99}(?:[\"'{/]|\w{1,99}\s{0,9}:|\Z))")
_STRAY_BRACES_FORGIVEN = 3

_KEY = r"""(?:"[^"\n]{0,99}"|'[^'\n]{0,99}')\s{0,9}:"""
_FOLLOWS_A_KEY = re.compile(rf"(?:\A|[,\n`])\s{{0,99}}{_KEY}\s{{0,99}}\Z")
_SPACE = r"\s*(?:(?://|#)[^\n]{0,200}\n\s*)?"  # with a comment, as models write them
_MORE_MEMBERS = re.compile(
    rf"""{_SPACE},{_SPACE}(?:{_KEY}|\w+\s*:[^{{}}\n]{{0,200}}(?:[\[{{]|\s{{0,99}}\}})"""
    rf"""|(?:{STRING}|[\d.-]+|true|false|null)\s*(?:,|`|\Z))"""
)
_HOLDS_A_VALUE = re.compile(r'[]}[{"a-z]|\d(?!\.\s|\.\Z)')  # but not the number of a list's item

_NEARBY = 300
_SCALAR = rf"(?:{STRING}|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?(?!\d)|true|false|null)"
_TOKEN = rf"(?:{_SCALAR}|[\[\]{{}}])[ \t,:]*"
_JSON_LINE = re.compile(rf"[ \t,]*(?:{_TOKEN})+")
_OPENS_A_NOTE = re.compile(r"\[[A-Za-z][^][]*\Z")
_ENDS_IN_A_VALUE = re.compile(rf"(?:[\]}}]|[:,`]\s*{_SCALAR})\Z")
_MORE_JSON = re.compile(
    rf"{_SPACE}(?:,{_SPACE}(?:[\[{{]|\.\.\.|\u2026|{STRING}|{_SCALAR}\s*(?:[,.]|$))"
    rf"|(?:,\s*)?(?:(?:{_TOKEN}){{1,5}}(?:[\r`]|$)|(?:{_TOKEN}){{6}}))",
    re.MULTILINE,
)
_ONE_MORE_ITEM = re.compile(
    rf"\s*(?:,\s*{_SCALAR}(?!\w)|(?:,\s*)?(?:and|plus|[;+&])\s{{0,9}}(?:[\[{{]|{_SCALAR}\s*(?:[,.]|$)))",
    re.MULTILINE,
)
_CODE_BLOCK = re.compile(
    r"^```(?!js|ya?ml|te?xt)\w+\r?\n(?:(?!```).)*```", re.MULTILINE | re.DOTALL
)
_STARTS_AGAIN = re.compile(rf"```json|\n[ \t]{{0,99}}{_KEY}\s{{0,9}}{_SCALAR}\s{{0,9}}[,}}]")
_TAKES_IT_BACK = re.compile(
    r"""(?: (?<=[\]}]) | [\n.!] ) [ \t*_(\#]{0,9}
        (?: correction | corrected\b[^\n.:]{0,30}: | oops | (?:no,[ ])?wait[,.!:] | actually[,:]
          | (?:sorry,[ ])?I[ ]meant?\b | scratch[ ]that )""",
    re.VERBOSE | re.IGNORECASE,
)
_LOOSE_LIST = re.compile(
    r"[:\n][ \t`]{0,9}\[[^\]\n,]{0,200},[^\]\n]{0,999}\]?[ \t`.]{0,9}(?:[\r\n]|\Z)"
)


class Found(NamedTuple):
    value: Any
    source: str


class NotJson(ValueError):
    def failure(self) -> RetryableFailure:
        return RetryableFailure(f"The JSON is not valid: {self}.")


class _Other(NamedTuple):
    """A bracketed stretch that is broken, or is not of the wanted type."""

    start: int
    end: int
    read: Found | NotJson


def cut_off() -> RetryableFailure:
    return RetryableFailure(
        "The answer was cut off before its JSON was complete. "
        "Give a shorter, complete answer, and close every bracket."
    )


def parse(source: str) -> Found:
    try:
        value = _DECODER.decode(source)
    except json.JSONDecodeError as error:
        raise NotJson(_cause(error)) from None
    except ValueError as error:
        raise NotJson(error) from None
    return Found(value, source)


def why_unclosed(source: str) -> RetryableFailure:
    """JSON whose brackets never close was cut off, unless it went wrong before its end."""
    try:
        json.loads(source, strict=False, parse_int=str)
    except json.JSONDecodeError as error:
        if not (error.msg.startswith("Unterminated") or _PART_OF_A_TOKEN.match(source, error.pos)):
            return NotJson(_cause(error)).failure()
    return cut_off()


def refuse_lone_backslashes(source: str) -> None:
    for string, is_key in _STRINGS.findall(source) if "\\" in source else ():
        lone = string.replace("\\\\", "__")
        found = _MEANT_LITERALLY.search(lone) or _MEANT_IN_A_FORMULA.search(lone)
        if found and not is_key:
            near = string[found.start() : found.end() + 10].removesuffix('"')
            raise RetryableFailure(
                f"JSON reads a single backslash, as in {near}, as a control character. "
                f"{_BACKSLASHES}."
            )


def _cause(error: json.JSONDecodeError) -> str:
    source, at = error.doc, error.pos
    place = f"on line {error.lineno}"
    if current_scope().mask is None:  # a few characters of a masked value would not be known again
        place += f", near {quoted(source[max(at - 15, 0) : at + 15])}"
    found, before = source[at : at + 1], source[:at].rstrip(" ")[-1:]
    if "escape" in error.msg:
        return f"there is a single backslash {place}. {_BACKSLASHES}"
    if found in ("\u201c", "\u201d", "\u2018", "\u2019", "'", "\uff02"):
        return f'the quote {found} stands {place}. Put keys and strings in straight quotes (")'
    if found and not (found.isprintable() or found in "\t\r\n"):
        return f"the invisible character U+{ord(found):04X} stands {place}"
    if "trailing" in error.msg or (found in ("}", "]") and source[:at].rstrip().endswith(",")):
        return f"a comma stands before a closing bracket {place}"
    if "delimiter" in error.msg and before == '"' and found not in "{}[]`\r\n":
        return (
            f"a stray quote ends a string early, or a {error.msg.split()[1]} is missing, {place}. "
            f'Write a quote inside a string as \\"'
        )
    if "delimiter" in error.msg and found in "}]`":
        return f"the brackets do not match {place}"
    return f"{error.msg.lower()} {place}"


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) == len(pairs):
        return value
    value = {}
    for key, item in pairs:
        known = value.setdefault(key, item)
        if known is not item and (known != item or type(known) is not type(item)):
            raise ValueError(f"the key {quoted(key)} has two different values")
    return value


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{quoted(number)} is not a finite number")
    return value


# Models put raw line breaks in strings, which can mean only one thing.
_DECODER = json.JSONDecoder(
    strict=False, object_pairs_hook=_without_conflicts, parse_float=_finite, parse_constant=_finite
)


def find_json(text: str, wanted: str | None = None, *, prefers_text: bool = False) -> Found:
    """`wanted` is the JSON type that the schema asks for, if it asks for just one.

    A wanted string needs no quotes. With `prefers_text`, even a bare 42 is then that string.
    """
    whole = within_size(text).lstrip("\ufeff").strip()
    text = without_thinking(whole).strip()
    if whole and not text:
        raise RetryableFailure("The answer was cut off while thinking. Think less, then answer.")
    bare = _unfenced(text)
    if (found := _scalar(bare, wanted, prefers_text)) is None:
        found = _whole(text) or _structure(text, bare, wanted)
        refuse_leftovers(bare, found.source)
    _refuse_changed_values(bare, found.source)
    refuse_lone_backslashes(found.source)
    return found


def _refuse_changed_values(text: str, source: str) -> None:
    """A masked value that was restored into a string without escapes would be read as another."""
    mask = current_scope().mask
    if mask is None or source not in text:
        return
    # A quote in the value may have ended the JSON early, so what follows is read too.
    for start in mask.unescaped_in(text[text.index(source) :]):
        if any(string.start(1) < start < string.end(1) for string in _STRINGS.finditer(source)):
            raise RetryableFailure(
                "A placeholder in the JSON cannot be filled in. Answer with the JSON alone, with "
                "no text before it. If the answer is one string, write it without quotes."
            )


def _scalar(bare: str, wanted: str | None, prefers_text: bool) -> Found | None:
    if not bare or bare.startswith(("{", "[")):
        return None
    as_text = Found(bare, json.dumps(bare)) if wanted == "string" and bare[0] != '"' else None
    try:
        scalar = parse(bare)
    except NotJson as error:
        if bare in ("NaN", "Infinity", "-Infinity") and not as_text:
            raise error.failure() from None
        return as_text
    return as_text if as_text and prefers_text and scalar.value is not None else scalar


def _whole(text: str) -> Found | None:
    """Text that is one object or list from end to end needs no search."""
    try:
        found = parse(text) if text.endswith(("}", "]")) else None
    except (NotJson, RecursionError):
        return None
    if found and text.count("{") + text.count("[") > MAX_DEPTH:
        brackets = _BESIDE_BRACKETS.sub("", text)
        if max(itertools.accumulate(map(_DEPTH_CHANGES.__getitem__, brackets))) > MAX_DEPTH:
            raise too_deep()
    return found


def _structure(text: str, bare: str, wanted: str | None) -> Found:
    found: list[Found] = []
    places: list[tuple[int, int]] = []
    others: list[_Other] = []
    for start, end in spans(text):
        span = text[start:end]
        if _CITATION.fullmatch(span) and span != bare and not _is_set_apart(text, start, end):
            continue
        is_wanted = wanted != ("array" if span[0] == "{" else "object")
        try:
            candidate = parse(span)
        except NotJson as error:
            if _STARTS_AS_JSON.match(span) and is_wanted:
                raise error.failure() from None
            if ":" in span or span == bare or _is_set_apart(text, start, end):
                others.append(_Other(start, end, error))
            continue
        if is_wanted:
            found.append(candidate)
            places.append((start, end))
        else:
            others.append(_Other(start, end, candidate))
    if len(found) > 1 and (count := len({canonical(each.value) for each in found})) > 1:
        raise _several(count)
    if found:
        answer = found[0]
        _refuse_rivals(text, answer, places[-1][1], others)
        for start, end in places:
            _refuse_neighbours(text, start, end)
        return answer
    for other in others:
        if isinstance(other.read, NotJson):
            raise other.read.failure()
    for other in others:
        if isinstance(other.read, Found):  # the schema will say that it is of the wrong type
            return other.read
    raise RetryableFailure("The answer holds no JSON.")


def _several(count: int) -> RetryableFailure:
    return RetryableFailure(
        f"The answer holds {count} different JSON values. Answer with exactly one."
    )


def _refuse_rivals(text: str, answer: Found, end: int, others: list[_Other]) -> None:
    """The value may be a draft that what follows replaces, or a list with items outside it."""
    is_list = isinstance(answer.value, list)
    entries = set(map(canonical, answer.value)) if is_list and others else ()
    # Code after the value shows how to use it. It is blanked, so that places stay the same.
    text = text[:end] + _CODE_BLOCK.sub(lambda block: " " * len(block[0]), text[end:])
    for start, stop, read in others:
        if text[start] == " ":
            continue
        if isinstance(read, NotJson):
            if start >= end or (is_list and _STARTS_AS_JSON.match(text, start)):
                raise read.failure()
        elif is_list:
            if canonical(read.value) not in entries or _is_set_apart(text, start, stop):
                raise RetryableFailure(
                    f"An object stands outside the list: {quoted(read.value)}. Answer with one "
                    f"list that holds every item."
                )
        elif start >= end and ("{" in read.source or _is_set_apart(text, start, stop)):
            raise _several(2)
    starts_again = _STARTS_AGAIN.search(text, end) or (is_list and _LOOSE_LIST.search(text, end))
    if starts_again or _TAKES_IT_BACK.search(text, end):
        raise RetryableFailure(
            "The answer goes on to change its JSON. Answer with the final JSON value alone."
        )


def _refuse_neighbours(text: str, start: int, end: int) -> None:
    """Prose may stand beside the value, but more JSON means that its brackets are wrong."""
    span, before = text[start:end], text[max(start - _NEARBY, 0) : start]
    if span[0] == "{":  # it may be said twice, where a list said twice may be two lists
        after = text[end : end + _NEARBY]
        if text.endswith(span, 0, start - len(before) + len(before.rstrip())):
            before = ""
        if text.startswith(span, end + len(after) - len(after.lstrip())):
            end = len(text)
    before = before.rstrip()
    line = before.rstrip(", \t\r\n").rpartition("\n")[2]
    if text[end : end + 1] == "]" and _OPENS_A_NOTE.search(line):
        end += 1
    if (
        _JSON_LINE.fullmatch(line)
        or (before.endswith(",") and _ENDS_IN_A_VALUE.search(line))
        or _MORE_JSON.match(text, end)
        or (span[0] == "[" and _ONE_MORE_ITEM.match(text, end))
    ):
        raise _wrong_bracket(f"{before[-15:]}{shortened(span, 20)}{text[end : end + 15]}")


def _unfenced(text: str) -> str:
    fence = _FENCE.match(text)
    return fence[1].rstrip(text[0]).strip() if fence else text.strip("`")


def _is_set_apart(text: str, start: int, end: int) -> bool:
    """On its own line or after a colon, "[1]" or "`{}`" is an answer, and not a mention."""
    is_quoted = text[start - 1 : start] == "`" and not text.endswith("``", 0, start)
    if is_quoted and start > 1 and text[end : end + 20].strip("`").strip():
        return False
    before = text[max(start - 20, 0) : start].rstrip(" \t`")[-1:]
    after = text[end : end + 20].lstrip(" \t`")[:1]
    return before in ("", "\n", ":") and after in ("", "\r", "\n")


def spans(text: str) -> Iterator[tuple[int, int]]:
    """The outermost ones. Nothing inside a broken one is a candidate."""
    position, strays = 0, 0
    in_prose = 0  # how many brackets are open that began no JSON, as in "[see below]"
    while opener := _OPENER.search(text, position):
        start = opener.start()
        gap = text[position:start]
        in_prose = 0 if ")" in gap or "\n" in gap else max(in_prose - gap.count("]"), 0)
        position, depth = _scan(text, start)
        if depth == 0:
            _refuse_fragment(text, start, position, gap, in_prose > 0)
            yield start, position
        elif depth is not None:
            in_prose += depth
        else:
            strays += 1
            if not _STRAY_BRACE.match(text, start) or strays > _STRAY_BRACES_FORGIVEN:
                raise why_unclosed(text[start:])
            position = start + 1


def _scan(text: str, start: int) -> tuple[int, int | None]:
    """Where the stretch stops, and how many brackets are open there. None if it never does."""
    depth, is_structured = 0, False
    for token in _LOOSE_TOKEN.finditer(text, start):
        first = token[0].lstrip()[0]
        if first in "{[":
            depth += 1
            if depth > MAX_DEPTH:
                raise too_deep()
        elif first in "}]":
            depth -= 1
        elif not is_structured and first != '"' and len(token[0]) == 1:
            if _is_loose_array(text, start, first):
                is_structured = True
            elif _ENDS_IN_PART_OF_A_WORD.match(text, token.start()):
                raise cut_off()
            else:  # prose, such as "[see below]" or "[0, 1)"
                return token.start(), depth
        is_structured = is_structured or first in "{\"'"
        if depth == 0:
            return token.end(), 0
    return len(text), None


def _is_loose_array(text: str, start: int, odd: str) -> bool:
    """Whether a list that stops being JSON is still meant as data, like ['a', ["b"]]."""
    return odd in "'/" or text[start + 1] in "\r\n"


def _refuse_fragment(text: str, start: int, end: int, gap: str, is_in_prose: bool) -> None:
    """A lost or spare bracket leaves a part that parses, with the rest of the JSON around it."""
    if is_in_prose:
        is_fragment = gap.rstrip().endswith(",")
    else:
        is_fragment = _is_closed_again(text, end) or bool(_MORE_MEMBERS.match(text, end))
    if is_fragment or _FOLLOWS_A_KEY.search(text, max(start - len(gap), start - 300), start):
        raise _wrong_bracket(text[max(end - 15, 0) : end + 15])


def refuse_leftovers(bare: str, source: str) -> None:
    """An answer with no prose at all is JSON throughout, so no part of it is the answer."""
    leftover = bare.replace(source, "").strip()
    if _HOLDS_A_VALUE.search(leftover):
        tokens = (token[0] for token in _JSON_TOKEN.finditer(bare))
        if all(len(token) > 1 or token in "{}[]" for token in tokens):
            raise _wrong_bracket(leftover[:30])


def _wrong_bracket(near: str) -> RetryableFailure:
    return RetryableFailure(
        f"The JSON is not valid: a bracket is missing or one too many, near {quoted(near)}."
    )


def _is_closed_again(text: str, position: int) -> bool:
    """Whether nothing but JSON stands between here and a closing bracket."""
    for token in _JSON_TOKEN.finditer(text, position):
        if len(token[0]) == 1:
            return token[0] in "}]"
    return False
