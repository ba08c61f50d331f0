"""What a case is, and how a file of cases is read.

A file is JSON Lines, or one JSON list. `save_cases` writes format version 1, and a case that a
person writes needs only its `input`. `Cases` reads all of them once before any is run, so that a
bad line costs no call of a model. After that it reads a private copy again, one case at a time, so
the file may go on growing and its size does not matter.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from feedback_middleware._context.masking import PLACEHOLDER
from feedback_middleware._support.objects import canonical
from feedback_middleware._support.text import printable, shortened
from feedback_middleware._types.records import Attempt, Usage
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.replay._appending import in_turn
from feedback_middleware.replay._values import HIDDEN
from feedback_middleware.replay._writers import wait_for_writers
from feedback_middleware.telemetry._backends import logger

FORMAT_VERSION = 1

#: Each key that is read, with the names that other tools have for it.
_NAMES = {
    "input": ("input", "inputs"),
    "expected": ("expected", "expected_output"),
    "id": ("id", "name"),
}
_KNOWN = {"version", "metadata", "trace_id", *(name for names in _NAMES.values() for name in names)}
_CSV_HEADING = re.compile(r'"?[\w .-]*"?(?:[,;\t]"?[\w .-]*"?)+')
_MOST_FAULTS = 10
_STILL_BUSY = "A writer was still busy in the folder of {}, so the newest cases may be missing."


class BadCase(Exception):
    """Its text continues a sentence that starts with the case's place, as in "Line 3"."""


class BadCases(ConfigurationError):
    @property
    def lines(self) -> list[str]:
        """One for each case."""
        return str(self).split("\n")


class SavedAnswer(NamedTuple):
    #: As JSON data. It is the text, unless the function returned a response that could be saved.
    value: Any
    #: Whether `value` is only the text of such a response.
    is_incomplete: bool
    rejected_by: tuple[str, ...]
    is_redacted: bool
    usage: Usage


@dataclass(frozen=True)
class Case:
    id: str | None
    input: Any
    #: A value, or a function from the output to whether it is right. None expects nothing.
    expected: Any = None
    answers: tuple[SavedAnswer, ...] = ()
    #: The name of the function whose call was saved, and the arguments that were not.
    function: str | None = None
    left_out: tuple[str, ...] = ()
    #: The arguments in which something was replaced.
    altered: tuple[str, ...] = ()
    #: Options of `with_feedback` for this case alone. No file can set them.
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def default_id(self) -> str:
        """It follows the input, so that it outlasts a reordering of the file."""
        return hashlib.sha256(canonical(self.input).encode(errors="replace")).hexdigest()[:12]


def faulting_checks(attempt: Attempt) -> list[str]:
    """The checks that rejected this attempt's answer, or crashed on it."""
    return [name for name, v in attempt.verdicts.items() if v in ("retry", "terminal", "error")]


class Cases:
    """The cases of one function, from a file or from Python. Close it after use."""

    def __init__(self, source: object, function: str) -> None:
        self._copy: IO[str] | None = None
        self._given: list[Any] = []
        self.notes: list[str] = []
        if isinstance(source, (str, os.PathLike)):
            if not wait_for_writers(os.path.expanduser(source)):
                self.notes.append(_STILL_BUSY.format(os.fspath(source)))
                logger.warning("%s", *self.notes)  # a test that asserts the result prints no note
            self.name, self._copy = os.fspath(source), _copy_of(source)
        elif isinstance(source, Iterable) and not isinstance(source, (Mapping, bytes)):
            self.name, self._given = "the cases", list(source)
        else:
            raise ConfigurationError("cases must be a file's path, or a list of dicts.")
        self._function = function
        self._by_function: Counter[str | None] = Counter()

    def check(self, accept: Callable[[str, Case], None]) -> None:
        """Hand each case to `accept` with its place. Either may find it bad, which raises."""
        self._each(lambda place, case: self._by_function.update([case.function]))
        if not self._by_function:
            raise ConfigurationError(f"There is no case in {self.name}.")
        if self.of_others == self._by_function.total():
            raise ConfigurationError(
                f"No case in {self.name} is of {self._function}. They were saved from "
                f"{shortened(', '.join(map(printable, filter(None, self._by_function))), 200)}."
            )
        self._each(
            lambda place, case: accept(place, case) if self._is_ours(case.function) else None
        )

    @property
    def of_others(self) -> int:
        """How many cases are left out, because other functions saved them to the same file."""
        return sum(count for name, count in self._by_function.items() if not self._is_ours(name))

    def __iter__(self) -> Iterator[Case]:
        cases = (_case_from(read()) for _, read in self._entries())
        return (case for case in cases if self._is_ours(case.function))

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()

    def _is_ours(self, function: str | None) -> bool:
        """The cases of a single function may be run through any other, such as its successor."""
        names = len(self._by_function) - (None in self._by_function)
        return function in (None, self._function) or names == 1

    def _each(self, visit: Callable[[str, Case], None]) -> None:
        faults, count = [], 0
        for place, read in self._entries():
            try:
                visit(place, _case_from(read()))
            except BadCase as fault:
                count += 1
                if count <= _MOST_FAULTS:
                    faults.append(f"{place} of {self.name} {fault}")
        if count > _MOST_FAULTS:
            faults.append(f"{count - _MOST_FAULTS:,} more are bad too.")
        if faults:
            raise BadCases("\n".join(map(printable, faults)))

    def _entries(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Each entry's place, and a function that gives it."""
        if self._copy is None:
            return _numbered(self._given)
        self._copy.seek(0)
        start = self._copy.read(4096).lstrip()
        self._copy.seek(0)
        _refuse_csv(self.name, start)
        is_list = start.startswith("[")
        return _numbered(self._read_list(self._copy)) if is_list else lines_of(self._copy)

    def _read_list(self, file: IO[str]) -> list[Any]:
        try:
            entries: list[Any] = _parsed(file.read())
        except BadCase as fault:
            line = getattr(fault.__cause__, "lineno", None)
            place = f"Line {line} of {self.name}" if line else self.name
            raise ConfigurationError(f"{place} {fault}") from None
        return entries


def _refuse_csv(name: str, start: str) -> None:
    is_named_so = name.lower().endswith((".csv", ".tsv")) and not start.startswith(("{", "["))
    if is_named_so or _CSV_HEADING.fullmatch(start.partition("\n")[0]):
        raise ConfigurationError(
            f"{name} is CSV, and a file of cases is JSON Lines. Write each row as a line such as "
            f'{{"input": "...", "expected": "..."}}, or in Python pass csv.DictReader(file) as '
            f"the cases."
        )


def _numbered(entries: list[Any]) -> Iterator[tuple[str, Callable[[], Any]]]:
    for number, entry in enumerate(entries, start=1):
        yield f"Case {number}", lambda entry=entry: entry  # type: ignore[misc]


def lines_of(file: IO[str]) -> Iterator[tuple[str, Callable[[], Any]]]:
    for number, line in enumerate(file, start=1):
        if line.strip():
            yield f"Line {number}", lambda line=line: _parsed(line)  # type: ignore[misc]


def _copy_of(path: str | os.PathLike[str]) -> IO[str]:
    with contextlib.ExitStack() as on_failure:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        try:
            with open(os.path.expanduser(path), "rb") as file:
                shutil.copyfileobj(file, copy)
                # The last line may have been half written. A pipe has no more to give.
                with contextlib.suppress(OSError), in_turn(file):
                    file.seek(copy.tell())
                    shutil.copyfileobj(file, copy)
        except OSError as error:
            raise ConfigurationError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from None
        on_failure.pop_all()
    # Bad bytes are kept, so that the line which holds them can be named.
    return io.TextIOWrapper(copy, "utf-8-sig", "surrogateescape")


def _parsed(text: str) -> Any:
    try:
        text.encode()
        # Files that were joined may each have begun with a byte order mark.
        return json.loads(text.lstrip("\ufeff"), object_pairs_hook=_without_repeats)
    except UnicodeEncodeError:
        raise BadCase("is not UTF-8. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise BadCase(
            f"is not JSON ({error.msg}, column {error.colno}). Write one whole object on each "
            f"line. If the line was cut short, delete it."
        ) from error
    except (RecursionError, ValueError):
        raise BadCase("is nested too deeply, or has a number too long to read.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadCase(f"has the key {shortened(key, 60)!r} twice. Keep one.")
    return entries


def _case_from(entry: object) -> Case:
    if isinstance(entry, Case):
        return entry
    if not isinstance(entry, Mapping):
        raise BadCase('is not an object such as {"input": "Where is my parcel?"}.')
    if entry.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise BadCase(
            f"has format version {entry['version']!r}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade feedback-middleware."
        )
    given, expected, name = (_one_of(entry, key) for key in _NAMES)
    _refuse_unread_keys(entry, has_input=given is not None)
    if given is None:
        raise BadCase('has no "input".')
    if not isinstance(name, str | int | None):
        raise BadCase('has an "id" that is neither text nor a whole number.')
    # Without a version, `metadata` is the writer's own.
    saved = entry if "version" in entry else {}
    try:
        metadata = saved.get("metadata") or {}
        return Case(
            None if name in (None, "") else str(name),
            given,
            expected,
            tuple(map(_answer_from, saved.get("answers") or ())),
            metadata.get("function") and str(metadata["function"]),
            tuple(metadata.get("left_out") or ()),
            _altered_in(given, metadata),
        )
    except (AttributeError, KeyError, TypeError, ValueError, ConfigurationError):
        raise BadCase('has "metadata" or "answers" that are not as they were saved.') from None


def _refuse_unread_keys(entry: Mapping[str, Any], *, has_input: bool) -> None:
    """One may hold the right answer, without which every wrong answer would pass."""
    known = _KNOWN | {"answers"} if "version" in entry else _KNOWN
    unread = [shortened(repr(key), 60) for key in entry if key not in known]
    if not unread:
        return
    keys = f"the key {unread[0]}, which is"
    if len(unread) > 1:
        keys = f"the keys {shortened(', '.join(unread), 200)}, which are"
    if not has_input:
        raise BadCase(
            f'has no "input", and has {keys} not read. Put the arguments under "input", and the '
            f'right answer under "expected".'
        )
    raise BadCase(
        f'has {keys} not read. Call it "expected" if it holds the right answer, and put anything '
        f'else under "metadata".'
    )


def _altered_in(given: object, metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """Earlier releases did not list them, and there the stand-ins tell."""
    if "altered" in metadata:
        return tuple(map(str, metadata["altered"]))
    if not (metadata and isinstance(given, Mapping)):
        return ()
    texts = {name: canonical(value) for name, value in given.items()}
    return tuple(
        name
        for name, text in texts.items()
        if HIDDEN in text or (metadata.get("redacted") and PLACEHOLDER.search(text))
    )


def _one_of(entry: Mapping[str, Any], key: str) -> Any:
    names = [name for name in _NAMES[key] if entry.get(name) is not None]
    if len(names) > 1 and key != "id":
        raise BadCase(f"has both {names[0]!r} and {names[1]!r}. Keep one.")
    return entry[names[0]] if names else None


def _answer_from(answer: Mapping[str, Any]) -> SavedAnswer:
    usage, response = answer.get("usage") or {}, answer.get("response")
    tokens = int(usage.get("input_tokens", 0)), int(usage.get("output_tokens", 0))
    return SavedAnswer(
        answer["text"] if response is None else response,
        response is None and "response" in answer,
        tuple(map(str, answer.get("rejected_by") or ())),
        bool(answer.get("redacted")),
        Usage(*tokens, None if usage.get("cost") is None else float(usage["cost"])),
    )
