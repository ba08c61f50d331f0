"""Split a POSIX shell command into simple commands and their words.

Each `Word` notes whether the shell could still expand it. A redirection that writes a file comes
out as a command of its own, which starts with `WRITES`. Anything that could hide a program is
refused, with a ValueError that gives the reason.
"""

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
    | (?P<variable>\$(?:\w+|[?$]|\{\w+\}|(?=[\s/|;]|\Z)))
    | (?P<plain>[^ \t\n<>;&|'"\\$`()\0]+)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_QUOTES = re.compile(
    r"""
      \\(?P<escaped>[$`"\\]) | (?P<continuation>\\\n)
    | (?P<quoted_variable>\$(?:\w+|\?|\{\w+\}))
    | (?P<single>[^$`\\]+|\\|\$(?=[\s/|).,:]|\Z))
    | (?P<substitution>.)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
# Interactive shells do not honour comments, so one must be harmless as arguments too.
_HARMLESS_COMMENT = re.compile(r"#[\w \t.,:/#-]*(?=\r?\n|\Z)")
_AFTER_DIGIT = re.compile(r"(?<=^[0-9])|(?<=[ \t\n;&|][0-9])")

_NO_FILES = ("/dev/null", "/dev/stdout", "/dev/stderr")
_DESCRIPTOR = re.compile(r"[0-9]+-?|-")

# A command follows each of these, if anything does.
_JOINING_KEYWORDS = frozenset("if then elif else fi while until do done { } !".split())
KEYWORDS = _JOINING_KEYWORDS | {"for", "case", "select", "function", "coproc", "[["}
# Names in capitals, and zsh's `path`, steer which program a name stands for.
_LOOP_VARIABLE = re.compile(r"[A-Z]|(?!f?path\Z)[a-z_][a-z\d_]*")


# Words


class _WordPart(NamedTuple):
    #: How it was written: "plain", "variable", "quoted_variable", or in some way quoted.
    kind: str
    text: str


class Word(NamedTuple):
    text: str
    #: False if it could turn into something else.
    is_literal: bool = True
    #: False if it could turn into several words, or none.
    is_single: bool = True
    #: Texts that stand in whatever it turns into.
    fixed_parts: tuple[str, ...] = ()
    #: Written with no quote or backslash, as a keyword is.
    is_bare: bool = False

    def could_be(self, *texts: str) -> bool:
        if self.is_literal:
            return self.text in texts
        return any(all(part.lower() in text for part in self.fixed_parts) for text in texts)


#: The arguments that a program such as xargs adds from its input.
ANY_WORDS = Word("(its input)", is_literal=False, is_single=False)
#: Stands in a program's place, before the file that a redirection writes.
WRITES = Word(">")


def word_of(pieces: list[_WordPart]) -> Word:
    text = "".join(piece.text for piece in pieces)
    kinds = {piece.kind for piece in pieces}
    if "variable" in kinds:
        return Word(text, is_literal=False, is_single=False)
    # The same text, with "$" over each variable and "_" over whatever else is quoted.
    shadow = "".join(
        part if kind == "plain" else ("$" if kind == "quoted_variable" else "_") * len(part)
        for kind, part in pieces
    )
    shadow = _with_stars_between(shadow, "[", "]")
    if "," in shadow or ".." in shadow:
        shadow = _with_stars_between(shadow, "{", "}")
    if not re.search(r"[*?$]|\A~", shadow):
        return Word(text, is_bare=kinds == {"plain"})
    home, slash, _ = shadow.partition("/") if shadow[0] == "~" else ("", "", "")
    runs = re.compile(r"[^*?$]+").finditer(shadow, len(home))
    parts = (text[run.start() : run.end()] for run in runs)
    is_single = not re.search("[*?]", shadow)
    return Word(text, False, is_single, ("/", *parts) if home and not slash else tuple(parts))


def _with_stars_between(shadow: str, opener: str, closer: str) -> str:
    start, end = shadow.find(opener), shadow.rfind(closer) + 1
    return shadow[:start] + "*" * (end - start) + shadow[end:] if 0 <= start < end else shadow


# Simple commands


def simple_commands(script: str) -> list[list[Word]]:
    """Each command's words without keywords, and then the redirections that write."""
    commands = (_without_keywords(words) for words in _split(script))
    return [words for words in commands if words]


def _without_keywords(words: list[Word | None]) -> list[Word]:
    """None stands for a redirection, after which no word is a keyword."""
    bare = [word.text if word and word.is_bare else None for word in words]
    at = next((at for at, text in enumerate(bare) if text not in _JOINING_KEYWORDS), len(words))
    if bare[at : at + 1] != ["for"]:
        return list(filter(None, words[at:]))
    name, then = [*bare[at + 1 : at + 3], None, None][:2]
    if not _LOOP_VARIABLE.fullmatch(name or "") or (then != "in" and len(words) > at + 2):
        raise ValueError('a loop does not start as in "for file in ..."')
    return []


def _split(script: str) -> list[list[Word | None]]:
    commands: list[list[Word | None]] = [[]]
    pieces: list[_WordPart] = []
    writes: list[list[Word | None]] = []
    redirect = ""  # the operator whose target comes next

    def end_word() -> None:
        nonlocal redirect
        if pieces:
            word = word_of(pieces)
            commands[-1].append(None if redirect else word)
            if _writes_a_file(redirect, word):
                writes.append([WRITES, word])
            redirect = ""
        pieces.clear()

    position = 0
    while position < len(script):
        token = _TOKEN.match(script, position)
        if token is None:
            raise ValueError(_why_not(script[position]))
        kind, text = token.lastgroup or "", token[0]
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
            if kind == "redirect" and is_digit and not redirect:
                pieces.clear()
            end_word()
            if redirect and kind != "space":
                raise ValueError("a redirection has no target")
            redirect = text if kind == "redirect" else redirect
            if kind == "separator":
                commands.append([])
        elif kind == "double":
            pieces += _in_quotes(text[1:-1])
        elif kind != "continuation":
            unquoted = text[1:-1] if kind == "single" else text[1] if kind == "escaped" else text
            pieces.append(_WordPart(kind, unquoted))
    end_word()
    if redirect:
        raise ValueError("a redirection has no target")
    return commands + writes


def _writes_a_file(redirect: str, target: Word) -> bool:
    name = target.text.removesuffix("\r") if target.is_literal else ""
    is_descriptor = redirect == ">&" and _DESCRIPTOR.fullmatch(name)
    return ">" in redirect and not is_descriptor and name not in _NO_FILES


def _in_quotes(text: str) -> list[_WordPart]:
    pieces = [_WordPart("single", "")]  # "" is a word too
    for token in _IN_QUOTES.finditer(text):
        kind = token.lastgroup or ""
        if kind == "substitution":
            raise ValueError("it has a substitution")
        if kind != "continuation":
            pieces.append(_WordPart(kind, token[kind]))
    return pieces


def _why_not(character: str) -> str:
    if character in "'\"\\":
        return "a quote is not closed"
    if character in "$`":
        return "it has a substitution or a code fence"
    return "it has parentheses or a null character"
