"""`code_block`: take the code out of an answer.

It reads fences as models write them, and refuses an answer with two different blocks or one that is
never closed. With no fence, an answer in Python must parse, and each of its statements must have
syntax that prose lacks.
"""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from feedback_middleware._callables.callbacks import factory
from feedback_middleware._checks.check import Extractor
from feedback_middleware._types.records import Call
from feedback_middleware.adapters._api import require_known
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure
from feedback_middleware.validators._base import (
    is_written,
    listed,
    read_answer,
    require_finished,
    without_leading_thinking,
)
from feedback_middleware.validators._schema_feedback import with_wanted

# Models also open a fence after a list's bullet or a sentence, and close one on a line of code.
_OPENING = re.compile(
    r"(?P<lead>[ \t]*(?:(?:[-*]|\d{1,3}\.) +)?|[^`\"'#=]{1,200}[:.!] *)"
    r"(?P<fence>`{3,}(?!`)|~{3,}(?!~))[ \t]*(?P<label>[\w+#-]*)(?P<rest>[^\w+#`-][^`]*)?"
)
_ONE_LINE = re.compile(r"(`{1,3})([^`\n]+)\1")
#: Prose has none of these. It does have "/", "-", "is", "in", "and", "if" and "for".
_ONLY_IN_CODE = (
    *(ast.Await, ast.Lambda, ast.Subscript, ast.Dict, ast.JoinedStr),
    *(ast.ListComp, ast.SetComp, ast.DictComp),
    *(ast.Add, ast.Mult, ast.Pow, ast.FloorDiv, ast.Mod),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_ESCAPE = re.compile(r"\\(?:N\{[\w -]*\}|(?=[{}])|.)")
_SAME_LANGUAGE = (
    "python py python3 py3",
    "javascript js jsx node",
    "typescript ts tsx",
    "bash sh shell zsh",
    "yaml yml",
    "markdown md",
    "cpp c++ cxx",
    "csharp c# cs",
    "go golang",
    "rust rs",
    "ruby rb",
    "kotlin kt",
    "powershell pwsh ps1",
    "sql postgresql postgres mysql sqlite tsql",
)


@factory
def code_block(language: str | None = None) -> Callable[..., str]:
    """For `extract=`: the code in the answer's one fenced block, or the answer if it is bare code.

    Args:
        language: The label of the block to take, such as "python". Blocks in other languages are
            then ignored, and one with no label serves if there is no better. For Python, an answer
            with no fence must parse, and a lone value such as `N/A` does not count.
    """
    if not (
        language is None or (isinstance(language, str) and re.fullmatch(r"[\w+#-]+", language))
    ):
        raise ConfigurationError(f'language must be one word, such as "python"; got {language!r}.')
    return _CodeBlock(language)


class _Block(NamedTuple):
    label: str
    code: str


class _CodeBlock(Extractor):
    __name__ = "code_block"
    alternative = "Validators then get the code."
    rule: str

    def __init__(self, language: str | None) -> None:
        name = (language or "").lower()
        groups = (names for names in map(str.split, _SAME_LANGUAGE) if name in names)
        self._labels = next(groups, [name]) if name else None
        self.rule = f"Answer with all of the code in one block, between ```{name} and ```."

    def __call__(self, raw_output: object, *, call: Call | None = None) -> str:
        call = call or Call({})
        require_known(raw_output)
        if not is_written(raw_output):
            raise ConfigurationError(
                f"code_block() reads text or a provider's response, not a "
                f"{type(raw_output).__name__}. Return the text from the function."
            )
        try:
            require_finished(raw_output, call)
            return self._code_in(read_answer(raw_output, call).text.replace("\r\n", "\n"))
        except RetryableFailure as failure:
            raise with_wanted(failure, self.rule) from None

    def _code_in(self, text: str) -> str:
        text = without_leading_thinking(text)
        if blocks := list(_blocks(text)):
            code = self._chosen(blocks)
        elif in_backticks := _ONE_LINE.fullmatch(text.strip()):
            label, _, rest = in_backticks[2].partition(" ")
            code = rest if label.lower() in (self._labels or ()) else in_backticks[2]
        else:
            code = text
            if "python" in (self._labels or ()) and code.strip():
                _require_python(code)
        if not code.strip():
            raise RetryableFailure("The answer holds no code.")
        lines = code.rstrip().split("\n")
        return "\n".join(lines[next(at for at, line in enumerate(lines) if line.strip()) :])

    def _chosen(self, blocks: list[_Block]) -> str:
        fitting = blocks
        if self._labels:
            fitting = [block for block in blocks if block.label in self._labels]
            fitting = fitting or [block for block in blocks if not block.label]
        if not fitting:
            labels = listed(dict.fromkeys(block.label for block in blocks))
            raise RetryableFailure(f"The answer's code is in the wrong language: {labels}.")
        if len(different := {block.code.strip() for block in fitting}) > 1:
            raise RetryableFailure(f"The answer holds {len(different)} code blocks.")
        return fitting[0].code


def _require_python(text: str) -> None:
    said = "The answer has no code block, and is not Python"
    # Without its escapes, of which Python would print warnings. Only a string may hold "$".
    source = textwrap.dedent(_ESCAPE.sub("$", text))
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise RetryableFailure(f"{said}: {error.msg} in line {error.lineno}.") from None
    except (ValueError, RecursionError, MemoryError):  # a NUL, or too much nesting
        raise RetryableFailure(f"{said}.") from None
    statements = [statement for statement in tree.body if not _is_a_comment(statement)]
    lines = source.encode().splitlines()
    if not (statements and all(_is_code(statement, lines) for statement in statements)):
        raise RetryableFailure("The answer has no code block, and may be prose.")


def _is_a_comment(statement: ast.stmt) -> bool:
    """A string that stands alone, as a docstring does."""
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def _is_code(statement: ast.stmt, lines: list[bytes]) -> bool:
    """Prose parses as a value or an annotation: "This is impossible", "Error: timeout"."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    if not isinstance(statement, ast.Expr):
        return True
    nodes = ast.walk(statement)
    return any(isinstance(node, _ONLY_IN_CODE) or _is_a_call(node, lines) for node in nodes)


def _is_a_call(node: ast.AST, lines: list[bytes]) -> bool:
    """A space before the bracket makes it an aside, as in "Failed (timeout)"."""
    if not isinstance(node, ast.Call):
        return False
    assert node.func.end_lineno is not None
    return not lines[node.func.end_lineno - 1].startswith(b" ", node.func.end_col_offset)


def _blocks(text: str) -> Iterator[_Block]:
    lines = iter(text.split("\n"))
    is_in_docstring = False  # of bare code, whose examples are not the answer
    for line in lines:
        if opening := None if is_in_docstring else _OPENING.fullmatch(line):
            code = "\n".join(_until_closed(lines, opening["fence"], len(opening["lead"])))
            is_indented = line[0] in " \t-*" or line[0].isdigit()
            yield _Block(opening["label"].lower(), textwrap.dedent(code) if is_indented else code)
        elif (line.count('"""') + line.count("'''") + line.count("/**") + line.count(" */")) % 2:
            is_in_docstring = not is_in_docstring


def _until_closed(lines: Iterator[str], fence: str, indent: int) -> Iterator[str]:
    inner_blocks = 0  # a README holds fences of its own
    for line in lines:
        bare = line.strip()
        is_fence = bare.startswith(fence) and len(line) - len(line.lstrip()) < indent + 4
        if is_fence and re.match(r"\w", bare.lstrip(fence[0])):
            inner_blocks += 1
        elif is_fence and inner_blocks:
            inner_blocks -= 1
        elif is_fence:
            return
        elif _ends_the_code(bare, fence) and not inner_blocks:
            yield line.rstrip().removesuffix(fence)
            return
        yield line
    raise RetryableFailure("The answer's code block is never closed, so it may be cut off.")


def _ends_the_code(line: str, fence: str) -> bool:
    """As in `print(1)```, but not a comment's or a nested fence."""
    code = line.removesuffix(fence)
    return code != line and fence[0] == "`" and code[-1:] not in " /#*`" and fence not in code
