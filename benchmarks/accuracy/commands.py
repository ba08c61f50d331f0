"""`allowed_commands` on shell commands that people wrote. They are parsed, and never run.

    python -m benchmarks.accuracy.commands nl2bash/data/bash/all.cm

The file is NL2Bash's (Lin et al.; github.com/TellinaTool/nl2bash; MIT licence). Which programs a
command runs is read with tree-sitter's grammar of Bash, which shares no code with our parser.
"""

import argparse
import collections
import getopt
import itertools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import tree_sitter
import tree_sitter_bash

from feedback_middleware import RetryableFailure
from feedback_middleware.validators import allowed_commands

PARSER = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
COMMANDS = ("command", "declaration_command", "unset_command", "test_command")
# A grammar cannot know that one program starts another. These are their options, for getopt.
LAUNCHERS = {
    "command": "p",
    "env": "iu:",
    "exec": "a:cl",
    "nice": "n:",
    "nohup": "",
    "parallel": "0kmruvXj:n:N:P:",
    "ssh": "46ACKMNTVXYafgknqtvxyb:c:e:i:l:m:o:p:D:F:J:L:O:R:S:W:",
    "sshpass": "ef:p:",
    "stdbuf": "e:i:o:",
    "strace": "cfe:o:p:",
    "sudo": "bikEHSg:u:",
    "time": "apvf:o:",
    "timeout": "k:s:",
    "watch": "dgtn:",
    "xargs": "0oprtxa:d:n:s:E:I:J:L:P:",
}


class Unreadable(Exception):
    """The reference cannot say what the command runs."""


def programs_of(script: str) -> Iterator[str]:
    root = PARSER.parse(script.encode()).root_node
    if root.has_error:
        raise Unreadable
    nodes = [root]
    for node in nodes:
        nodes += node.children
        if node.type == "command":
            parts = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
            yield from launched([unquoted(part) for part in parts])
        elif node.type in COMMANDS:
            yield unquoted(node.children[0])


def unquoted(node: tree_sitter.Node | None) -> str:
    text = node.text.decode() if node and node.text else ""
    try:
        return " ".join(shlex.split(text))
    except ValueError:
        return text


def launched(words: list[str]) -> Iterator[str]:
    if not words:
        return
    yield words[0]
    name, rest = words[0].rpartition("/")[2], words[1:]
    if name == "find":
        for at, word in enumerate(rest):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                yield from launched([*itertools.takewhile(";".__ne__, rest[at + 1 :])])
    elif name in ("sh", "bash", "su") and "-c" in rest[:-1]:
        yield from programs_of(rest[rest.index("-c") + 1])
    elif name in LAUNCHERS and rest[:1] not in (["-v"], ["-V"]):
        rest = after_options(name, rest)
        if name in ("ssh", "timeout"):
            rest = after_options(name, rest[1:])
        if name in ("ssh", "watch", "parallel"):
            yield from programs_of(" ".join(rest).partition(":::")[0])
        else:
            yield from launched([*itertools.dropwhile(lambda word: "=" in word, rest)])


def after_options(name: str, words: list[str]) -> list[str]:
    # getopt can read neither options whose value is optional nor unlisted long ones.
    optional = r"--\w.*|-[0r]*[eil].*" if name == "xargs" else r"--\w.*"
    try:
        plain = ["-h" if re.fullmatch(optional, word) else word for word in words]
        return words[len(words) - len(getopt.getopt(plain, f"h{LAUNCHERS[name]}")[1]) :]
    except getopt.GetoptError:
        raise Unreadable from None


def writes_a_file(script: str) -> bool:
    """By a redirection or by `find -delete`."""
    nodes = [PARSER.parse(script.encode()).root_node]
    for node in nodes:
        nodes += node.children
        if node.type == "file_redirect":
            operator = next(child.type for child in node.children if not child.is_named)
            target = unquoted(node.child_by_field_name("destination"))
            is_descriptor = operator.startswith(">&") and re.fullmatch(r"\d*-?", target)
            is_device = target in ("/dev/null", "/dev/stdout", "/dev/stderr")
            if ">" in operator and not (is_descriptor or is_device):
                return True
        elif node.type == "command":
            words = [unquoted(child) for child in node.children]
            if "-delete" in words and any(word.rpartition("/")[2] == "find" for word in words):
                return True
    return False


def refusal(command: str, programs: set[str], writes: bool = True) -> str | None:
    try:
        allowed_commands(programs or {"true"}, writes=writes)(command)
    except RetryableFailure as failure:
        return re.sub(r'"(?:[^"\\]|\\.)*"', "_", failure.message).partition(". ")[0]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="one command on each line")
    commands = parser.parse_args().file.read_text(encoding="utf-8").splitlines()
    reasons: collections.Counter[str | None] = collections.Counter()
    wrong, writing, let_write, for_writing = [], 0, [], 0
    for command in commands:
        try:
            programs = set(programs_of(command)) - {""}
        except Unreadable:
            continue
        reasons[reason := refusal(command, programs)] += 1
        passes = refusal(command, programs, writes=False) is None
        for_writing += reason is None and not passes
        if writes_a_file(command):
            writing += 1
            let_write += [command] if passes else []
        wrong += [(p, command) for p in programs if refusal(command, programs - {p}) is None]
    read, refused = reasons.total(), reasons.total() - reasons.pop(None, 0)
    print(f"The reference read {read:,} of {len(commands):,} commands.")
    print(f"With their programs and writes=True, {refused:,} were refused ({refused / read:.1%}).")
    print(*(f"  {count:5} {reason}" for reason, count in reasons.most_common(12)), sep="\n")
    print(f"Without writes=True, {for_writing} more were ({(refused + for_writing) / read:.1%}).")
    print(f"Of {writing} that write a file, {len(let_write)} then passed.", *let_write, sep="\n  ")
    print(f"With one program left off the list, {len(wrong)} passed.")
    print(*(f"  without {program!r}: {command!r}" for program, command in wrong), sep="\n")


if __name__ == "__main__":
    main()
