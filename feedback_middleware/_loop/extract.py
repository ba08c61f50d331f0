"""The step from an answer to the value that the validators check.

Any `extract=` is called and gives a value. A `Parser`, which is what `parse_as` makes, also tells
which JSON it read and what it repaired. The loop keeps that JSON, so that the next attempt can ask
for a part of it, and then has the parser read the reply merged into it.

Where the caller gets the model's own chunks, nothing is repaired or patched, as the chunks would
not hold the change.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from feedback_middleware._checks.check import CheckSpec, Extractor
from feedback_middleware._checks.runner import FailedCheck, failed_check_for
from feedback_middleware._loop.executor import CheckRunner
from feedback_middleware._loop.state import Run
from feedback_middleware._strategies.patches import Patch
from feedback_middleware._types.records import Call
from feedback_middleware.adapters._api import is_response
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.telemetry._spans import Step

_EXTRACT = CheckSpec("extract", None)


class Reading(NamedTuple):
    """`value` counts only if there is no `failure`."""

    value: Any
    #: The JSON that was loaded, after any repair. None if the function returned data.
    source: str | None
    repairs: tuple[str, ...]
    failure: RetryableFailure | None


class Parser(Extractor):
    def read(self, raw_output: Any, call: Call, may_repair: bool, patch: Patch | None) -> Reading:
        """It raises if it finds no JSON. With a `patch`, the output is the reply to that."""
        raise NotImplementedError


async def extract(run: Run, runner: CheckRunner) -> tuple[Any, list[FailedCheck]]:
    state, callback, step = run.state, run.plan.extract, runner.start(_EXTRACT)
    assert callback is not None
    try:
        if isinstance(callback.function, Parser):
            output = run.executor.call(step, _parse, (run, callback.function, step))
        else:
            offered = (state.response.raw, state.request, state.history())
            output = await run.executor.run(step, callback, offered, runner.call)
    except BaseException as error:
        if failed_check := failed_check_for(_EXTRACT, error, runner, step):
            return None, [failed_check]
        raise
    runner.end(step, _EXTRACT, "fixed" if state.repairs else "pass")
    return output, []


def _parse(run: Run, parser: Parser, step: Step) -> Any:
    state, raw = run.state, run.state.response.raw
    is_streamed = run.buffer.is_open or run.buffer.chunks_of(state.number) is not None
    if is_streamed and state.patch is not None:  # `escalate` has changed the function
        raise RetryableFailure("A stream cannot stand for a patched answer.")
    reading = parser.read(raw, state.call(), not is_streamed, state.patch)
    # A function that parses the answer by itself would fail on a reply that is only a part.
    can_patch = not is_streamed and (isinstance(raw, str) or is_response(raw))
    state.keep_reading(reading.source if can_patch else None, reading.repairs)
    if reading.failure is not None:
        raise reading.failure
    if reading.repairs:
        step.set("feedback.repairs", reading.repairs)
    return reading.value
