"""`scored`: someone else's metric, such as one of autoevals or DeepEval, as a check."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from feedback_middleware._callables.callbacks import Callback, Role, factory, name_of
from feedback_middleware._checks.check import Check
from feedback_middleware._context.masking import restore_text
from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.objects import field, is_from, items
from feedback_middleware._support.text import FEEDBACK_LIMIT, shortened
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import AttemptHistory, Call, Request
from feedback_middleware.adapters._api import named_texts_in, rewritten
from feedback_middleware.exceptions import ConfigurationError, FeedbackError
from feedback_middleware.telemetry._spans import record_score
from feedback_middleware.validators._base import (
    answer_text,
    is_written,
    models_turn,
    naming_on_final,
)
from feedback_middleware.validators._outside import Outsider

_METRIC = Role("metric", ("answer",), 1)
#: Where its metrics keep the things that each need a verdict.
_JUDGED_BY_DEEPEVAL = (
    "claims statements opinions advices misuses role_violations extracted_pii prompt_instructions"
).split()


@factory
def scored(metric: Callable[..., Any], *, at_least: float, feedback: str | None = None) -> Check:
    """A metric gives the answer at least this score. If it gives none, the call fails.

    Args:
        metric: A sync or async function of the answer's text, or of its parsed value. It may
            declare `*, call`. It returns a number, or an object with a `score`, whose `reason` or
            `metadata["rationale"]` becomes the feedback.
        at_least: The lowest score that passes.
        feedback: What to tell the model, in place of the metric's reason.
    """
    if not (_is_number(at_least) and math.isfinite(at_least)):
        raise ConfigurationError(f"at_least must be a number; got {at_least!r}.")
    if hasattr(metric, "measure") and not callable(metric):
        raise ConfigurationError(
            "scored() takes a function. Write one that makes the metric and its test case, calls "
            "metric.measure(case), and returns the metric."
        )
    return _Scored(Callback(metric, _METRIC), at_least, feedback)


class _Scored(Check):
    name = "scored"
    takes_objects = True

    def __init__(self, metric: Callback, at_least: float, feedback: str | None) -> None:
        self._metric, self._at_least = metric, at_least
        self.rule, self.is_async = feedback or None, metric.is_async

    async def check(self, output: object, history: AttemptHistory, call: Call) -> None:
        output = models_turn(output, call)
        answer = answer_text(output, call) if is_written(output) else output
        shown = await _masked_call(call) if self._metric.signature.wants_call else call
        current_scope().replies.expire()
        result = await Outsider(self._metric).ask((await _masked(answer),), lambda: shown)
        score = self._score_in(result)
        record_score(score)
        if score >= self._at_least:
            return
        subject = "request" if call.phase == "input" else "answer"
        message = f"The {subject} scored {score:g}, and must score at least {self._at_least:g}."
        feedback = self.rule or _reason_in(result) or message
        rejection = Rejection(message, feedback=feedback, wanted=self.rule, score=score)
        raise naming_on_final(rejection, call)

    def _score_in(self, result: Any) -> float:
        name = name_of(self._metric.function)
        if not (result is None or _is_number(result) or hasattr(result, "score")):
            raise ConfigurationError(
                f"The metric {name} returned a {type(result).__name__}, but must return a number "
                f"or an object with a score. For True or False, use validators.check()."
            )
        score = getattr(result, "score", result)
        # A metric that has failed may still hold a score of 0, or that of an earlier answer.
        has_failed = getattr(result, "error", None) or getattr(result, "skipped", False)
        if has_failed or not (_is_number(score) and math.isfinite(score)):
            raise FeedbackError(
                f"The metric {name} failed or gave no score, so the text is unchecked. Call it by "
                f"itself, and look at its result's `score` and `error`."
            )
        if _lacks_verdicts(result):
            raise FeedbackError(
                f"The model of the metric {name} gave no readable verdict on a part of the text, "
                f"so that is unchecked. Use a model with structured output."
            )
        return float(score)


def _lacks_verdicts(result: object) -> bool:
    """DeepEval drops each verdict that it cannot read, and gives a score of 1 if none is left."""
    verdicts = field(result, "verdicts")
    if not (is_from(result, "deepeval.") and isinstance(verdicts, list)):
        return False
    given = sum(verdict is not None for verdict in verdicts)
    return any(given < len(items(result, name)) for name in _JUDGED_BY_DEEPEVAL)


def _is_number(value: object) -> bool:
    return isinstance(value, (numbers.Real, Decimal)) and not isinstance(value, bool)


def _reason_in(result: object) -> str | None:
    reason = getattr(result, "reason", None) or field(result, "metadata", "rationale")
    return shortened(restore_text(reason), FEEDBACK_LIMIT) if isinstance(reason, str) else None


async def _masked(value: object) -> Any:
    """A metric may ask a model, so it sees the placeholders that the call's own model sees."""
    if (mask := current_scope().mask) is None:
        return value
    await mask.read(named_texts_in(value, on_input=True, whose="all"))
    return rewritten(value, mask.hide, on_input=True, whose="all")


async def _masked_call(call: Call) -> Call:
    if current_scope().mask is None:
        return call
    arguments: Mapping[str, Any] = (await _masked(Request(**call.arguments))).kwargs
    return dataclasses.replace(call, arguments=arguments, raw_output=await _masked(call.raw_output))
