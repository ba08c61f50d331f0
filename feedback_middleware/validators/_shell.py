"""`allowed_commands`: a shell command runs only listed programs.

`simple_commands` splits a POSIX command into words, and notes which of them the shell could still
expand. `programs_in` then follows launchers such as `sudo` and `xargs` to the programs that they
run. Anything that could hide a program is refused, with a ValueError that gives the reason.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._checks.check import Check
from feedback_middleware._support.objects import field
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import AttemptHistory, Call
from feedback_middleware.adapters._api import ToolCall
from feedback_middleware.validators._base import (
    as_list,
    listed,
    quoted,
    read_answer,
    require_finished,
)
from feedback_middleware.validators._tools import calls_in, calls_in_other_choices, reject_calls

_COMMAND_ARGUMENTS = ("command", "commands", "cmd", "script")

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

# A command follows each of these, if anything does.
_JOINING_KEYWORDS = frozenset("if then elif else fi while until do done { } !".split())
KEYWORDS = _JOINING_KEYWORDS | {"for", "case", "select", "function", "coproc", "[["}
# Names in capitals, and zsh's `path`, steer which program a name stands for.
_LOOP_VARIABLE = re.compile(r"[A-Z]|(?!f?path\Z)[a-z_][a-z\d_]*")

_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_DEEPEST_LAUNCH = 12

#: They run commands from a text, a file or their input.
INTERPRETERS = frozenset(
    ". source eval trap fc sh ash bash csh dash fish ksh mksh pwsh tcsh zsh su runuser sg newgrp "
    "pkexec nsenter unshare systemd-run chrt script at batch sem".split()
)
#: They run commands too, except with these arguments.
HARMLESS_USES = {
    "screen": re.compile(r"-(?:ls|list|wipe|[dD]?r|[dDx])(?: -r)?(?: [\w.][\w.-]*)?"),
    "tmux": re.compile(
        r"(?:ls|a|attach(?:-session)?|has-session|(?:list|kill|show|capture|select)-\w+)"
        r"(?: [\w.:=%-]+)*"
    ),
}


@factory
def allowed_commands(*names: Any, tool: str | None = None, argument: str | None = None) -> Check:
    """The command runs only these programs. What cannot be parsed is rejected.

    Args:
        names: The programs, one by one or as a list. Shell keywords need not be listed.
        tool: The name of the shell's tool. Other tools' calls are then let through. Without it,
            every call is checked, or the answer's text if it has none.
        argument: The call's argument that holds the command. By default it is `command`,
            `commands`, `cmd` or `script`.
    """
    return _AllowedCommands(as_list("allowed_commands", names), tool, argument)


class _AllowedCommands(Check):
    name = "allowed_commands"

    def __init__(self, names: list[str], tool: str | None, argument: str | None) -> None:
        self._names = names
        self.rule = f"A shell command must be plain, and use only {listed(names)}."
        self._tool = tool
        self._arguments = (argument,) if argument else _COMMAND_ARGUMENTS

    async def check(self, output: Any, history: AttemptHistory, call: Call) -> None:
        require_finished(output, call)  # "rm -r /tmp/x" cut short is another command
        # Text is run as it stands, so JSON inside it must not be mistaken for the command.
        is_text = isinstance(output, str) and self._tool is None
        calls = [] if is_text else calls_in(output, call)
        self._check_calls(calls, is_first_choice=True)
        self._check_calls(calls_in_other_choices(output), is_first_choice=False)
        if not calls and self._tool is None:
            given = self._commands_in(output) or [read_answer(output, call).text]
            if problem := next(filter(None, map(self._in_command, given)), None):
                raise Rejection(problem, wanted=self.rule)

    def _check_calls(self, calls: list[ToolCall], is_first_choice: bool) -> None:
        problems = enumerate(map(self._in_call, calls))
        failures = {at: Rejection(text, wanted=self.rule) for at, text in problems if text}
        reject_calls(calls, failures, is_first_choice)

    def _commands_in(self, arguments: Any) -> list[Any]:
        found = []
        for name in self._arguments:
            value = field(arguments, name)
            if value is not None:
                found += value if name == "commands" and isinstance(value, list) else [value]
        return found

    def _in_call(self, call: ToolCall) -> str | None:
        if self._tool not in (None, call.name):
            return None
        is_free_text = isinstance(call.arguments, str)
        commands = [call.arguments] if is_free_text else self._commands_in(call.arguments)
        if not commands:
            return f"Give the command in the argument {quoted(self._arguments[0])}."
        return next(filter(None, map(self._in_command, commands)), None)

    def _in_command(self, command: Any) -> str | None:
        try:
            is_words = isinstance(command, list) and all(isinstance(w, str) for w in command)
            if not (is_words or isinstance(command, str)):
                raise ValueError("it is not a string")
            programs = programs_in(command)
            if not programs:
                raise ValueError("it runs no program")
        except ValueError as error:
            return (
                f"The command cannot be checked, because {error}. Write one plain command, with "
                f"no code fence, that uses only {listed(self._names)}."
            )
        if banned := [name for name in dict.fromkeys(programs) if name not in self._names]:
            return (
                f"These programs are not allowed: {listed(banned)}. Use only {listed(self._names)}."
            )
        return None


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
    """Each command's words, without keywords and redirections. A ValueError has the reason."""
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
    is_target = False

    def end_word() -> None:
        nonlocal is_target
        if pieces:
            commands[-1].append(None if is_target else word_of(pieces))
            is_target = False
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
            if kind == "redirect" and is_digit and not is_target:
                pieces.clear()
            end_word()
            if is_target and kind != "space":
                raise ValueError("a redirection has no target")
            is_target = is_target or kind == "redirect"
            if kind == "separator":
                commands.append([])
        elif kind == "double":
            pieces += _in_quotes(text[1:-1])
        elif kind != "continuation":
            unquoted = text[1:-1] if kind == "single" else text[1] if kind == "escaped" else text
            pieces.append(_WordPart(kind, unquoted))
    end_word()
    if is_target:
        raise ValueError("a redirection has no target")
    return commands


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


Commands = Iterator[list[Word]]


# Programs


def programs_in(command: str | list[str]) -> list[str]:
    """A string is a shell's script, and a list is one program with its arguments."""
    commands = _script(command) if isinstance(command, str) else [list(map(Word, command))]
    return [program for words in commands for program in _programs(words, _DEEPEST_LAUNCH)]


def _script(text: str) -> list[list[Word]]:
    commands = simple_commands(text)
    if "\n" in text.strip() and any("alias" in (w.text for w in words) for words in commands[:-1]):
        raise ValueError("an alias may change what a later line runs")
    return commands


def _programs(words: list[Word], levels: int) -> Iterator[str]:
    if not words:
        return
    program = words[0].text
    if not words[0].is_literal:
        raise ValueError(f"the program {quoted(program)} depends on an expansion")
    if "=" in program or program.startswith("-") or program in KEYWORDS:
        raise ValueError(f"{quoted(program)} stands before the program's name")
    if not levels:
        raise ValueError("too many programs launch one another")
    yield program.removesuffix("\r")  # with it, the shell finds no program at all
    for launched in _launched(program.rpartition("/")[2], words[1:]):
        yield from _programs(launched, levels - 1)


def _launched(program: str, arguments: list[Word]) -> Commands:
    harmless = HARMLESS_USES.get(program)
    if program in INTERPRETERS or (harmless and not harmless.fullmatch(_joined(arguments))):
        raise ValueError(f"{quoted(program)} runs commands that are not shown")
    if program == "find":
        yield from _by_find(arguments)
    if program not in LAUNCHERS:
        return
    launcher = LAUNCHERS[program]
    options, at = _options_of(program, arguments, launcher)
    operands, rest = arguments[at : at + launcher.operands], arguments[at + launcher.operands :]
    for word in operands:
        starts_plainly = word.fixed_parts and word.text[0].isalnum()
        if not word.is_single or not (word.is_literal or starts_plainly):
            raise ValueError(f"{quoted(word.text)} may be an option of {program}")
    if program == "xargs":
        yield from _by_xargs(options, rest)
    elif program == "parallel":
        yield from _by_parallel(rest)
    elif program == "ssh":
        yield from _by_ssh(arguments, options, rest)
    elif program == "watch":
        yield from _script(_joined(rest))
    elif program == "chroot" and not rest:
        raise ValueError("chroot with no command starts a shell")
    elif not (program == "command" and options.keys() & {"v", "V"}):  # those only look a name up
        yield rest


def _joined(words: list[Word]) -> str:
    """As a program joins them that hands them to a shell."""
    for word in words:
        if not word.is_literal:
            raise ValueError(f"the expansion of {quoted(word.text)} could be run as a command")
    return " ".join(word.text for word in words)


def _replaced(words: list[Word], *placeholders: str, is_single: bool = True) -> list[Word]:
    """With the words made unknown in which a program puts its input."""
    return [
        Word(word.text, is_literal=False, is_single=is_single and word.is_single)
        if not word.is_literal or any(placeholder in word.text for placeholder in placeholders)
        else word
        for word in words
    ]


def _by_find(arguments: list[Word]) -> Commands:
    command: list[Word] | None = None
    for at, word in enumerate(arguments):
        if not word.is_literal and word.could_be(*_FIND_ACTIONS):
            # One unknown word is harmless if what follows it is no program's name.
            following = arguments[at + 1] if at + 1 < len(arguments) else Word(";")
            is_operator = following.text[:1] == "-" or following.text in ("(", ")", "!", ";", "+")
            is_harmless = following.is_literal and is_operator and "/" not in following.text
            if not (word.is_single and is_harmless):
                raise ValueError(f"find's argument {quoted(word.text)} could expand to -exec")
        is_action = word.is_literal and word.text in _FIND_ACTIONS
        is_batch = word.text == "+" and arguments[at - 1].text == "{}"
        if command is not None and (is_action or is_batch or word.text == ";"):
            more = [ANY_WORDS] if is_action else []  # the command may go on
            yield [*_replaced(command, "{}", is_single=not is_batch), *more]
            command = None
        if is_action:
            command = []
        elif command is not None:
            command.append(word)
    yield _replaced(command or [], "{}")


def _by_xargs(options: dict[str, Word], command: list[Word]) -> Commands:
    given = [options[name] for name in ("I", "i", "J", "replace") if name in options]
    placeholders = [_joined([word]) or "{}" for word in given]
    # These switch replacing off again, or put several words in one place.
    only_replaces = given and not options.keys() & {"J", "L", "l", "n", "max-args", "max-lines"}
    if command and only_replaces:
        yield _replaced(command, *placeholders)
    elif command:
        yield [*_replaced(command, *placeholders, is_single=False), ANY_WORDS]


def _by_parallel(arguments: list[Word]) -> Commands:
    end = next((at for at, word in enumerate(arguments) if word.text.startswith(":::")), None)
    script = _joined(arguments[:end])
    # Its input is quoted for the shell, which quotes around it would undo. {= =} holds Perl.
    is_unsafe = "{=" in script or ("{" in script and any(quote in script for quote in "'\"\\"))
    if is_unsafe or script.rstrip(" \t")[-1:] in ";&|\n#" or not (commands := _script(script)):
        raise ValueError("parallel could run its input as a command")
    for words in commands:
        yield [*_replaced(words, "{", is_single=False), ANY_WORDS]


def _by_ssh(arguments: list[Word], options: dict[str, Word], rest: list[Word]) -> Commands:
    more, at = _options_of("ssh", rest, LAUNCHERS["ssh"]._replace(operands=0))
    for word in arguments[: len(arguments) - len(rest) + at]:
        if "command" in word.text.lower() or ("o" in {**options, **more} and not word.is_literal):
            raise ValueError(f"the option {quoted(word.text)} of ssh may hide what it runs")
    commands = _script(_joined(rest[at:]))
    if not commands and not {*options, *more} & {"N", "O", "V"}:
        raise ValueError("ssh with no command starts a shell")
    yield from commands


# Launchers


class Launcher(NamedTuple):
    """Its options, as getopt spells them: ":" takes a value, and "::" only an attached one.

    An option that is left out is refused: it is unknown, or hides what runs.
    """

    short: str = ""
    long: str = ""
    #: How many arguments stand between the options and the command.
    operands: int = 0


LAUNCHERS = {
    "builtin": Launcher(),
    "busybox": Launcher(),
    "caffeinate": Launcher("dimsut:w:"),
    "chroot": Launcher(operands=1),
    "command": Launcher("pvV"),
    "doas": Launcher("nu:"),
    "env": Launcher("0iu:C:", "ignore-environment null unset: chdir:"),
    "exec": Launcher("cl"),
    "fakeroot": Launcher(),
    "flock": Launcher("snxow:E:", "shared exclusive nonblock timeout:", operands=1),
    "ionice": Launcher("tc:n:", "class: classdata:"),
    "ltrace": Launcher("cfe:p:"),
    "nice": Launcher("0123456789n:", "adjustment:"),
    "nohup": Launcher(),
    "parallel": Launcher("0kmruvXj:n:L:N:P:", "bar eta gnu keep-order null pipe progress jobs:"),
    "setsid": Launcher("cfw", "fork wait"),
    "ssh": Launcher("46ACKMNTVXYafgknqtvxyb:c:i:l:m:o:p:D:J:L:O:R:S:", operands=1),
    "sshpass": Launcher("ed:f:p:"),
    "stdbuf": Launcher("e:i:o:", "error: input: output:"),
    "strace": Launcher("cftTe:p:s:"),
    "sudo": Launcher("bknEHPSg:p:u:", "non-interactive preserve-env:: set-home group: user:"),
    "taskset": Launcher("ac", "cpu-list", operands=1),
    "time": Launcher("alpqvf:o:", "append portability verbose format: output:"),
    "timeout": Launcher("vk:s:", "foreground preserve-status kill-after: signal:", operands=1),
    "unbuffer": Launcher("p"),
    "watch": Launcher("bcegptd::n:", "color no-title differences:: interval:"),
    "xargs": Launcher(
        "0oprtxe::i::l::a:d:n:s:E:I:J:L:P:",
        "exit interactive no-run-if-empty null verbose eof:: max-lines:: replace:: "
        "arg-file: delimiter: max-args: max-chars: max-procs:",
    ),
}


def _options_of(program: str, words: list[Word], launcher: Launcher) -> tuple[dict[str, Word], int]:
    """The options that open these arguments, with their values, and where the rest starts."""
    short = dict(re.findall(r"(\w)(:*)", launcher.short))
    long = dict(re.findall(r"([\w-]+)(:*)", launcher.long))
    options, at = {}, 0
    while at < len(words) and words[at].text.startswith("-"):
        word, at = words[at], at + 1
        if word.text == "--":
            break
        name, value, takes = "", "", None
        if word.text.startswith("--"):
            name, equals, value = word.text[2:].partition("=")
            takes = "::" if equals and name in long else long.get(name)
        else:
            for position, name in enumerate(word.text[1:], start=2):
                options[name], value = Word(""), word.text[position:]
                if (takes := short.get(name)) != "":
                    break
        if takes is None or not word.is_literal:
            raise ValueError(f"the option {quoted(word.text)} of {program} may hide what it runs")
        options[name] = Word(value)
        if takes == ":" and not value:
            if at == len(words) or not words[at].is_single:
                raise ValueError(f"the option {quoted(word.text)} of {program} needs one value")
            options[name], at = words[at], at + 1
    return options, at
