"""`save_cases`, which appends a finished call to a file of cases.

The call copies its case as JSON data, which later edits cannot reach. All of that then goes through
one `Redaction`, so a value that is found in one place is replaced in all, by the same placeholder.
If that and the writing would take long, they are left to a thread.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import random
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple

from feedback_middleware._callables.arguments import Parameters
from feedback_middleware._callables.callbacks import BuiltInCallback, factory
from feedback_middleware._callables.maybe_async import drive
from feedback_middleware._context.scope import current_scope
from feedback_middleware._context.threads import drive_in_place
from feedback_middleware._support.documents import walk
from feedback_middleware._support.text import shortened
from feedback_middleware._types.records import Attempt, Call, RunResult, Usage
from feedback_middleware.adapters._api import as_text, identify, load_prices
from feedback_middleware.exceptions import ConfigurationError, RetryableFailure, StoreError
from feedback_middleware.replay._appending import CaseFile, require_within_limit
from feedback_middleware.replay._cases import FORMAT_VERSION, faulting_checks
from feedback_middleware.replay._credentials import holds_credential, spells_tokens
from feedback_middleware.replay._media import Media, media_in
from feedback_middleware.replay._redacting import Redaction, prepare_policies
from feedback_middleware.replay._values import CLASS, NotData, from_json, to_json
from feedback_middleware.replay._writers import MOST_SECONDS_IN_CALL, Job, leave_to_writer
from feedback_middleware.telemetry._backends import logger

#: The usual seconds that it takes to save a byte of media, a byte of text, and any one value. By
#: the worst, an everyday case would be left to the thread, and so lost if the process is killed.
_PER_BYTE, _PER_CHARACTER, _PER_VALUE = 1.5e-9, 1.2e-6, 1e-5
#: A digit may be of a phone number or a card, and so may all the base64 of an attached file.
_PER_DIGIT, _DIGITS = 3e-5, re.compile(rb"[\w+/]{60,}|[0-9]")

# Its own generator, so that the draw neither follows nor moves the application's seed.
_chance = random.SystemRandom()


@factory
def save_cases(
    path: str | os.PathLike[str],
    *,
    sample: float = 0.0,
    max_bytes: int = 100_000_000,
    redact: bool = True,
) -> Callable[..., Any]:
    """For `on_finish=`: keep each call that had a rejection, with its text, for `replay`.

    Personal data, secrets and the findings of the function's private policies are replaced, and
    clients, keys and headers are left out. If the file cannot be written, that is logged and the
    call goes on. A large case is written by a thread, after its call has returned.

    Args:
        path: A file of JSON Lines, which only its owner may read. Processes can share it.
        sample: The share of the other answered calls to keep too, from 0 to 1. With them, a replay
            can show what a fix breaks.
        max_bytes: Once the file would grow past this size, no more is saved.
        redact: Whether to replace what `pii()` finds, which needs the extra `pii`. With False,
            personal data is saved unless one of the function's own policies finds it.
    """
    if not isinstance(path, (str, os.PathLike)) or os.path.isdir(path or "."):
        raise ConfigurationError(
            'save_cases takes a file\'s path, as in save_cases("cases.jsonl").'
        )
    if type(sample) not in (int, float) or not 0 <= sample <= 1:
        raise ConfigurationError(f"sample must be a share from 0 to 1; got {sample!r}.")
    if type(max_bytes) is not int or max_bytes < 1:
        raise ConfigurationError(f"max_bytes must be at least 1, as an int; got {max_bytes!r}.")
    if type(redact) is not bool:
        raise ConfigurationError(f"redact must be True or False; got {redact!r}.")
    prepare_policies(finds_personal_data=redact)
    load_prices()
    return CaseSaver(CaseFile(os.path.abspath(os.path.expanduser(path)), max_bytes), sample, redact)


class CaseSaver(BuiltInCallback):
    def __init__(self, file: CaseFile, sample: float, redacts: bool) -> None:
        self._file, self._sample, self._redacts = file, sample, redacts

    def __call__(self, result: RunResult[Any], *, call: Call) -> Any:
        """It gives something to await only if one of the function's policies is async."""
        if current_scope().is_replay or not self._wants(result) or self._file.is_full():
            return None
        return drive_in_place(self._save(result, call))

    def _wants(self, result: RunResult[Any]) -> bool:
        if any(faulting_checks(attempt) for attempt in result.history):
            return True
        return result.outcome == "passed" and _chance.random() < self._sample

    async def _save(self, result: RunResult[Any], call: Call) -> None:
        with self._naming_the_cause():
            case = _Snapshot(result, call, self._redacts)
            await case.redaction.ask_users_rules()
            job = Job(functools.partial(self._write_or_log, case), case.size, case.seconds)
            if not leave_to_writer(job, self._file.path):
                self._file.append(case.redacted())

    def _write_or_log(self, case: _Snapshot) -> None:
        try:
            with self._naming_the_cause():
                if not self._file.is_full():
                    self._file.append(case.redacted())
        except StoreError as error:
            logger.error("%s", error)

    @contextlib.contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # A policy's own error may quote the text that it failed on.
            is_plain = isinstance(error, (OSError, StoreError))
            cause = error if is_plain else f"replacing its findings raised {type(error).__name__}"
            raise StoreError(f"A case was not saved to {self._file.path}: {cause}.") from None


class _Answer(NamedTuple):
    """Data has no `text` of its own, and a text has no `response`."""

    text: str | Media | None
    response: Any
    is_text: bool
    model: str | None
    rejected_by: list[str]
    usage: Usage


class _Snapshot:
    """A case as it was when its call ended, with the private values still in it."""

    def __init__(self, result: RunResult[Any], call: Call, redacts: bool) -> None:
        self._given, self._left_out = _arguments_of(call)
        attempts, self._labels = list(_answered(result)), to_json(result.labels)
        self._answers = [_read(attempt) for attempt in attempts]
        self._trace_id = result.trace_id
        self._metadata = {
            "function": result.name,
            "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "outcome": result.outcome,
        }
        rest = [*([each.text, each.response] for each in self._answers), self._labels]
        media, text, values = _amounts_in([self._given, rest])
        self.size = media + text
        require_within_limit(self.size)  # before any time goes into scanning it

        raw = [result.labels, *(v for each in attempts for v in (each.raw_output, each.output))]
        self.redaction = Redaction(call, self._given, rest, raw, finds_personal_data=redacts)
        self.seconds = media * _PER_BYTE + text * _PER_CHARACTER + values * _PER_VALUE
        if self.seconds <= MOST_SECONDS_IN_CALL:  # few enough values to take a closer look at
            saved = json.dumps([self._given, rest], ensure_ascii=False, default=lambda _: "")
            others = [each for each in self.redaction.search.unread() if not media_in(each)]
            scan = max(_seconds_to_scan([saved]), _seconds_to_scan(others))
            self.seconds = media * _PER_BYTE + scan + values * _PER_VALUE

    def redacted(self) -> dict[str, Any]:
        redaction, given = self.redaction, self._given
        drive(redaction.find())
        hidden = {name: redaction.hidden(value) for name, value in given.items()}
        altered = [name for name in given if hidden[name] != given[name]]
        return {
            "version": FORMAT_VERSION,
            "id": uuid.uuid4().hex[:16],
            "input": {redaction.name(name): value for name, value in hidden.items()},
            "metadata": {
                **self._metadata,
                "labels": redaction.hidden(self._labels),
                "left_out": [redaction.name(name) for name in self._left_out],
                "altered": [redaction.name(name) for name in altered],
                "redacted": bool(altered),
            },
            "answers": [_saved(answer, redaction) for answer in self._answers],
            "trace_id": self._trace_id,
        }


def _amounts_in(data: object) -> tuple[int, int, int]:
    """The bytes of media, the characters of text and the values in what `to_json` gave."""
    media, text, parts = 0, 0, [data]
    for part in parts:
        if type(part) is dict:
            parts += part.values()
        elif type(part) is list:
            parts += part
        elif type(part) is Media:
            media += part.size
        elif isinstance(part, str):
            text += len(part)
    return media, text, len(parts)


def _seconds_to_scan(texts: Sequence[str | bytes]) -> float:
    if (seconds := sum(map(len, texts)) * _PER_CHARACTER) > MOST_SECONDS_IN_CALL:
        return seconds
    data = b"".join(t.encode(errors="replace") if isinstance(t, str) else t for t in texts)
    return len(data) * _PER_CHARACTER + sum(map(len, _DIGITS.findall(data))) * _PER_DIGIT


def _answered(result: RunResult[Any]) -> Iterator[Attempt]:
    """The reply to a patch is no whole answer, so the value that it was merged into is saved."""
    for attempt in result.history:
        if attempt.strategy != "patch":
            if attempt.raw_output is not None or faulting_checks(attempt):
                yield attempt
        elif attempt.output is not None:
            yield dataclasses.replace(attempt, raw_output=as_text(attempt.output))


def _arguments_of(call: Call) -> tuple[dict[str, Any], list[str]]:
    """By name, with any others under "*". Defaults are not saved, so a replay takes today's."""
    assert call._given is not None and call.function is not None
    args, parameters = call._given.args, Parameters(call.function)
    named = parameters.given(args, call._given.kwargs)
    if rest := args[len(parameters.positions) :]:
        named["*"] = list(rest)
    saved = {}
    for name, value in named.items():
        with contextlib.suppress(NotData):
            if not holds_credential(name, value):
                saved[name] = to_json(value)
    return saved, [name for name in named if name not in saved]


def _read(attempt: Attempt) -> _Answer:
    answer, text, response = attempt.raw_output, None, None
    if isinstance(answer, str):
        text = to_json(as_text(answer))
    else:
        with contextlib.suppress(NotData):
            response = to_json(answer)
        if identify(answer).adapter:
            text = as_text(answer)
    checks = faulting_checks(attempt) if _is_rejected(attempt) else []
    return _Answer(text, response, isinstance(answer, str), attempt.model, checks, attempt.usage)


def _saved(answer: _Answer, redaction: Redaction) -> dict[str, Any]:
    text, response = redaction.hidden(answer.text), redaction.hidden(answer.response)
    is_redacted = text != answer.text
    if redaction.has_found:
        _drop_tokens(response)
    if answer.text is None or (is_redacted and response is not None):
        joined = _text_of(response)
        if answer.text is None:
            text, is_redacted = redaction.hidden(joined), response != answer.response
        if redaction.hidden(joined) != joined:  # a finding is split over two blocks
            response, is_redacted = None, True
    usage = answer.usage
    return {
        "text": text,
        **({} if answer.is_text else {"response": response}),
        "model": answer.model and shortened(redaction.hidden(answer.model), 200),
        "rejected_by": answer.rejected_by,
        "redacted": is_redacted,
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost": usage.cost,
        },
    }


def _text_of(response: object) -> str:
    return as_text(from_json(_without_media(response), "__main__"))


def _without_media(data: object) -> Any:
    if isinstance(data, list):
        return [_without_media(item) for item in data]
    if isinstance(data, dict) and data.get(CLASS) != "base64":
        return {key: _without_media(part) for key, part in data.items()}
    return "[media]" if isinstance(data, (Media, dict)) else data


def _is_rejected(attempt: Attempt) -> bool:
    return isinstance(attempt.failure, RetryableFailure) or "terminal" in attempt.verdicts.values()


def _drop_tokens(data: object) -> None:
    """A response may spell its text, or its prompt, in tokens, which no policy can read."""
    for _, part in walk(data):
        if isinstance(part, dict):
            part.update({key: None for key in part if spells_tokens(key, part[key])})
