"""Split a POSIX shell command into simple commands. Anything that could hide one is refused."""

from __future__ import annotations

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<space>[ \t]+)
    | (?P<continuation>\\\n)
    | (?P<redirect><<|>>|>&|<&|>\||<>|[<>])
    | (?P<separator>&&|\|\||[;&|\n])
    | (?P<single>'[^']*')
    | (?P<double>"[^"\\]*(?:\\.[^"\\]*)*")
    | (?P<escaped>\\.)
    | (?P<variable>\$(?:\w+|[?$]|\{\w+\}|(?=\s|\Z)))
    | (?P<plain>[^ \t\n<>;&|'"\\$`()\0]+)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_QUOTES = re.compile(r"\\.|`|\$(?:\w|[?\s]|\{\w+\}|\Z)?", re.DOTALL | re.ASCII)
# Interactive shells do not honour comments, so one must be harmless as arguments too.
_HARMLESS_COMMENT = re.compile(r"#[\w \t.,:/#-]*(?=\r?\n|\Z)")
_AFTER_DIGIT = re.compile(r"(?<=^[0-9])|(?<=[ \t\n;&|][0-9])")
_EXPANDS = re.compile(r"[*?\[{~]")


class Word(NamedTuple):
    text: str
    #: False if the shell could turn it into something else.
    is_literal: bool


def simple_commands(script: str) -> list[list[Word]]:
    """Each command's words, without its redirections. Raises ValueError with the reason."""
    commands: list[list[Word]] = [[]]
    pieces: list[Word] = []
    is_target = False

    def end_word() -> None:
        nonlocal is_target
        if pieces and not is_target:
            text = "".join(piece.text for piece in pieces)
            commands[-1].append(Word(text, all(piece.is_literal for piece in pieces)))
        is_target = is_target and not pieces
        pieces.clear()

    position = 0
    while position < len(script):
        token = _TOKEN.match(script, position)
        if token is None:
            raise ValueError(_why_not(script[position : position + 2]))
        kind, text = token.lastgroup, token[0]
        if text[0] == "#" and not pieces and not _HARMLESS_COMMENT.match(script, position):
            raise ValueError("it has a comment with special characters")
        position = token.end()
        if text[0] == "#" and not pieces:
            position = end if (end := script.find("\n", position)) >= 0 else len(script)
        elif kind in ("space", "redirect", "separator"):
            if text == "<<":
                raise ValueError("it has a here-document")
            # One digit names a descriptor in every shell; more are a program's name in some.
            is_digit = len(pieces) == 1 and _AFTER_DIGIT.match(script, token.start())
            if kind == "redirect" and is_digit and not is_target:
                pieces.clear()
            end_word()
            if is_target and kind != "space":
                raise ValueError("a redirection has no target")
            is_target = is_target or kind == "redirect"
            if kind == "separator":
                commands.append([])
        elif kind != "continuation":
            pieces.append(_piece(kind, text))
    end_word()
    if is_target:
        raise ValueError("a redirection has no target")
    return [command for command in commands if command]


def _piece(kind: str | None, text: str) -> Word:
    if kind == "double":
        specials = _IN_QUOTES.findall(text[1:-1])
        if "`" in specials or ("$" in specials and not _has_only_final_dollar(text, specials)):
            raise ValueError("it has a substitution")
        return Word(text[1:-1], not specials)
    if kind in ("single", "escaped"):
        return Word(text[1:-1] if kind == "single" else text[1], True)
    return Word(text, kind == "plain" and (text == "{}" or not _EXPANDS.search(text)))


def _has_only_final_dollar(text: str, specials: list[str]) -> bool:
    return specials.count("$") == 1 and specials[-1] == "$" and text.endswith('$"')


def _why_not(rest: str) -> str:
    if rest[0] in "'\"\\":
        return "a quote is not closed"
    if rest[0] in "$`":
        return "it has a substitution or a code fence"
    return "it has parentheses or a null character"
