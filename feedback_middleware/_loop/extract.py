"""The step from a reply to the value that the validators check.

Any `extract=` is called and gives a value. A `Parser`, which is what `parse_as` makes, also tells
which JSON it read and what it repaired. The attempt keeps that JSON, so that a revision can ask for
a part of it. The parser then reads the reply merged into it.

Where the caller gets the model's own words, nothing is repaired or merged, as those words would
not hold the change.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from feedback_middleware._checks.check import CheckSpec, Extractor
from feedback_middleware._checks.runner import failed_check_for
from feedback_middleware._loop.checking import CheckRunner
from feedback_middleware._loop.state import CallState, Draft
from feedback_middleware._strategies.revision import Merge
from feedback_middleware._types.records import Call
from feedback_middleware.adapters._api import is_response
from feedback_middleware.exceptions import RetryableFailure

_EXTRACT = CheckSpec("extract", None)


class Reading(NamedTuple):
    """`value` counts only if there is no `failure`."""

    value: Any
    #: The JSON that was loaded, after any repair. None if the function returned data.
    source: str | None
    repairs: tuple[str, ...]
    failure: RetryableFailure | None


class Parser(Extractor):
    def read(
        self, raw_output: object, call: Call, may_repair: bool, merge: Merge | None
    ) -> Reading:
        """It raises if it finds no JSON. With `merge`, the output is only a part of an answer."""
        raise NotImplementedError


async def extract(state: CallState, runner: CheckRunner, draft: Draft) -> None:
    callback, step = state.plan.extract, runner.start(_EXTRACT)
    assert callback is not None
    try:
        if isinstance(callback.function, Parser):
            runner.run(step, _parse, (callback.function, state, draft))
        else:
            offered = (state.reply.raw, state.request, state.history)
            draft.output = await runner.executor.run(step, callback, offered, runner.call)
    except BaseException as error:
        if (failed := failed_check_for(_EXTRACT, error, runner, step)) is None:
            raise
        draft.failed = [failed]
        return
    if draft.repairs:
        step.set("feedback.repairs", draft.repairs)
    runner.end(step, _EXTRACT, "fixed" if draft.repairs else "pass")


def _parse(parser: Parser, state: CallState, draft: Draft) -> None:
    reply, merge = state.reply, state.revision.merge
    if reply.is_verbatim and merge is not None:  # `escalate` has changed the function
        raise RetryableFailure("A stream cannot stand for a patched answer.")
    reading = parser.read(reply.raw, state.call(), not reply.is_verbatim, merge)
    # A function that parses the answer by itself would fail on a reply that is only a part.
    if not reply.is_verbatim and (isinstance(reply.raw, str) or is_response(reply.raw)):
        draft.source = reading.source
    if reading.failure is not None:
        raise reading.failure
    draft.output, draft.repairs = reading.value, reading.repairs
