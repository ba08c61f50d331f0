"""The spans, metrics and log lines of a call and of an action.

A `Step` is one span that cannot fail its caller, and that holds no text unless asked to.
`CheckTrace` records checks. `CallTrace` adds attempts and feedback to that, and `ActionTrace` adds
the steps of an action. `Log` writes one line for each rejection and for each call that fails.
"""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from feedback_middleware._context.budget import Ledger
from feedback_middleware._context.masking import Mask
from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.text import printable, shortened, with_middle_cut
from feedback_middleware._types.failures import Rejection
from feedback_middleware._types.records import NO_USAGE, Labels, Usage
from feedback_middleware.exceptions import RetryableFailure
from feedback_middleware.telemetry._backends import (
    FunctionTelemetry,
    Instruments,
    TelemetrySource,
    as_attribute,
    before_first_call,
    log_telemetry_error,
    logger,
    prepare_process,
)

CONTENT_LIMIT = 2000
REJECTED_BY = "rejected_by"

FAILED_OUTCOMES = ("exhausted", "terminal", "budget_exceeded", "error")

_SCORE = "gen_ai.evaluation.score.value"

# OpenInference's, by which back ends for LLM traces keep a span and choose how to draw it.
_KIND = "openinference.span.kind"
_INPUT, _OUTPUT = "input.value", "output.value"

#: Where each kind of text goes. Such back ends show only the last two as a span's input and output.
_CONTENT_KEYS = {
    "request": (_INPUT,),
    "answer": (_OUTPUT,),
    "output": ("feedback.content.output", _OUTPUT),
    "message": ("feedback.content.message", _OUTPUT),
    "feedback": ("feedback.content.feedback", _OUTPUT),
}

_VERDICTS = {
    "retry": "rejected",
    "shadow_fail": "would have rejected",
    "shadow_error": "crashed in shadow on",
}


class Step:
    """One span. `context` is what user code inside it should see as current."""

    __slots__ = ("context", "own", "shared", "span", "tracer")

    def __init__(
        self,
        tracer: trace.Tracer | None = None,
        span: trace.Span | None = None,
        context: otel_context.Context | None = None,
        shared: Mapping[str, Any] | None = None,
    ) -> None:
        self.tracer = tracer
        self.span = span
        self.context = context
        #: The attributes that every span under this one gets too.
        self.shared = shared or {}
        self.own: Mapping[str, Any] = {}

    def child(self, name: str, attributes: dict[str, Any] | None = None) -> Step:
        """Under a step that is not recorded, the child is that step: no span, same context."""
        if self.tracer is None:
            return self
        # Its own attributes wait for its end, as the SDK cleans those of a start twice.
        step = _start(self.tracer, name, self.shared, self.shared, self.context)
        step.own = attributes or {}
        return step

    def without_span(self) -> Step:
        """For a verdict that has no span of its own."""
        return Step(context=self.context)

    def end(
        self, attributes: dict[str, Any] | None = None, error: object = None, why: str | None = None
    ) -> None:
        """`error` is an exception; only its type is recorded. `why` describes the status."""
        if self.span is None:
            return
        try:
            self.span.set_attributes({**self.own, **(attributes or {})})
            if error is not None:
                self.span.set_attribute("error.type", error_type(error))
                self.span.set_status(trace.Status(trace.StatusCode.ERROR, why))
            self.span.end()
        except Exception as breakage:
            log_telemetry_error(breakage)

    def set(self, key: str, value: Any) -> None:
        if self.span is not None:
            self.span.set_attribute(key, value)

    def set_content(self, kind: str, text: str) -> None:
        for key in _CONTENT_KEYS[kind]:
            self.set(key, text)

    @property
    def trace_id(self) -> str | None:
        span_context = trace.get_current_span(self.context).get_span_context()
        return f"{span_context.trace_id:032x}" if span_context.is_valid else None


NO_STEP = Step()


def record_score(score: float) -> None:
    """On the span of the running check. Outside a call, the current span is the application's."""
    span = trace.get_current_span()
    if getattr(span, "name", "").startswith("validate "):
        span.set_attribute(_SCORE, score)


def start_root(
    tracer: trace.Tracer | None, kind: str, name: str, attributes: Mapping[str, Any]
) -> Step:
    """The outer span of a call or an action."""
    if tracer is None:
        return NO_STEP
    # Some backends, such as Langfuse, keep only the spans that start with a gen_ai attribute.
    shared: dict[str, Any] = {"gen_ai.workflow.name": name, _KIND: "CHAIN"}
    if current_scope().is_replay:
        shared["feedback.replay"] = True
    return _start(tracer, f"{kind} {name}", {**shared, **attributes}, shared, None)


def _instruments_of(function: FunctionTelemetry) -> Instruments | None:
    """A replay is traced, but it is no traffic."""
    return None if current_scope().is_replay else function.instruments()


def _start(
    tracer: trace.Tracer,
    name: str,
    attributes: Mapping[str, Any],
    shared: Mapping[str, Any],
    parent: otel_context.Context | None,
) -> Step:
    try:
        span = tracer.start_span(name, parent, attributes=attributes)
    except Exception as error:
        log_telemetry_error(error)
        return Step(context=parent)
    context = trace.set_span_in_context(span, parent)
    return Step(tracer, span, context, shared) if span.is_recording() else Step(context=context)


def _fitted(kind: str, text: str) -> str:
    cut = with_middle_cut if kind == "request" else shortened  # its end has the latest turn
    # A lone surrogate would make the exporter drop the whole batch.
    return cut(text, CONTENT_LIMIT).encode("utf-8", "replace").decode()


def error_type(error: object) -> str:
    kind = RetryableFailure if isinstance(error, Rejection) else type(error)
    if kind.__module__.partition(".")[0] in ("builtins", "feedback_middleware"):
        return kind.__qualname__
    return f"{kind.__module__}.{kind.__qualname__}"


class CheckTrace:
    root: Step
    _ledger: Ledger | None = None
    _mask: Mask | None = None
    _captures_content: bool | None = None

    def __init__(
        self, function: FunctionTelemetry, labels: Labels, instruments: Instruments | None
    ) -> None:
        if before_first_call:
            prepare_process()
        self.function = function
        self.instruments = instruments
        self._series: dict[str, Any] = {}
        if instruments is not None:
            try:
                self._series = function.series(instruments, labels)
            except Exception as error:
                log_telemetry_error(error)

    def use_mask(self, mask: Mask | None) -> None:
        self._mask = mask

    def captures_content(self) -> bool:
        if self._captures_content is None:  # the environment is read once a call, if at all
            is_recorded = self.root.span is not None
            self._captures_content = is_recorded and self.function.captures_content()
        return self._captures_content

    def capture(
        self, step: Step, kind: str, value: object, as_text: Callable[[Any], str]
    ) -> str | None:
        """Put the value's text on the step's span and return it, if content is captured."""
        if step.span is None or not self.captures_content():
            return None
        text = _fitted(kind, self.function.content_of(value, as_text, self._mask) or "")
        step.set_content(kind, text)
        return text

    def start_check(self, parent: Step, phase: str, severity: str, name: str) -> Step:
        kind = "shadow" if severity == "shadow" else "verify" if phase == "verify" else "validate"
        attributes = {"feedback.validator.name": name, "gen_ai.evaluation.name": name}
        return parent.child(f"{kind} {name}", {**attributes, _KIND: "GUARDRAIL"})

    def end_check(
        self, step: Step, name: str, verdict: str | None, error: BaseException | None
    ) -> None:
        """A check that was cancelled or paused has no verdict."""
        if verdict is None:
            step.end()
            return
        self.count_verdict(name, verdict, step)
        if self.root.span is None:
            return
        result: dict[str, Any] = {
            "gen_ai.evaluation.name": name,
            "gen_ai.evaluation.score.label": verdict,
        }
        # Only a rejection's: a crash may have an attribute of that name, and hold text in it.
        if isinstance(error, RetryableFailure) and error.score is not None:
            result[_SCORE] = error.score
        elif _SCORE in (noted := getattr(step.span, "attributes", None) or {}):
            result[_SCORE] = noted[_SCORE]  # a check that passes has put it there itself
        attributes = {**result, "feedback.verdict": verdict}
        if error is not None and (message := self.capture(step, "message", error, str)):
            result["gen_ai.evaluation.explanation"] = message
        # A verdict with no span of its own is an event of the attempt.
        span = step.span or trace.get_current_span(step.context)
        span.add_event("gen_ai.evaluation.result", result)
        if verdict == "shadow_error":  # it fails nothing, so its status is no error
            attributes["error.type"] = error_type(error)
        step.end(attributes, error if verdict == "error" else None)

    def count_verdict(self, name: str, verdict: str, step: Step) -> None:
        if self.instruments is not None:
            counted = {"feedback.validator.name": name, "feedback.verdict": verdict}
            self._record(self.instruments.verdicts.add, 1, counted, step)

    def count_shadow_usage(self, ledger: Ledger) -> None:
        self._count_usage(ledger.take_unreported(), "shadow")

    def _count_usage(self, usage: Usage, kind: str, **more: str) -> None:
        if self.instruments is not None and usage is not NO_USAGE:
            attributes = {"feedback.attempt.kind": kind, **more}
            self._record(self.instruments.tokens.add, usage.total_tokens, attributes, self.root)
            if usage.cost is not None:
                self._record(self.instruments.cost.add, usage.cost, attributes, self.root)

    def _record(
        self, record: Callable[..., None], amount: float, attributes: Mapping[str, Any], step: Step
    ) -> None:
        """The step's context lets an exemplar point at its trace."""
        if self._ledger is not None and self._ledger.batch_key and self._ledger.is_repeat:
            return
        try:
            record(amount, {**self._series, **attributes}, step.context)
        except Exception as error:
            log_telemetry_error(error)


_NO_EXEMPLAR = Step(context=Context())


def start_call(
    function: FunctionTelemetry, max_attempts: int, labels: Labels, ledger: Ledger
) -> CallTrace:
    tracer, instruments = function.tracer(), _instruments_of(function)
    if tracer is None and instruments is None:
        return _NO_TRACE
    return CallTrace(function, labels, instruments, tracer, max_attempts, ledger)


class CallTrace(CheckTrace):
    """The spans and metrics of one call of the loop."""

    _attempts = 0
    _open_attempt: Step | None = None
    #: How the current attempt came about, if it follows a rejection.
    _strategy: str | None = None
    _rejected_by = ""
    #: The checks that have rejected the input or the latest attempt, and one that has crashed.
    _rejecting: tuple[str, ...] = ()
    _crashed: str | None = None
    _is_throttled = False

    def __init__(
        self,
        function: FunctionTelemetry,
        labels: Labels,
        instruments: Instruments | None,
        tracer: trace.Tracer | None,
        max_attempts: int,
        ledger: Ledger,
    ) -> None:
        super().__init__(function, labels, instruments)
        self._ledger = ledger
        #: Counted once, at the end. No alert waits for them, and most checks pass every attempt.
        self._passes: dict[str, int] = {}
        self._started = time.monotonic()
        #: For the metrics. A call counts under the first model that answered, and a retry under
        #: its own, so that escalating does not flatter the model that needed it.
        self._first_model: dict[str, str] = {}
        self._model: dict[str, str] = {}
        own = {
            "feedback.function.name": function.name,
            "feedback.max_attempts": max_attempts,
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.agent.name": function.name,
        }
        self.root = start_root(tracer, "with_feedback", function.name, {**labels, **own})

    def count_verdict(self, name: str, verdict: str, step: Step) -> None:
        if verdict == "pass":
            self._passes[name] = self._passes.get(name, 0) + 1
            return
        super().count_verdict(name, verdict, step)
        if verdict == "error":
            self._crashed = name
        elif verdict in ("retry", "terminal") and name not in self._rejecting:
            self._rejecting += (name,)

    def start_attempt(self, number: int, strategy: str | None, rejected_by: str) -> Step:
        self._attempts, self._strategy, self._rejected_by = number, strategy, rejected_by
        self._rejecting, self._crashed = (), None
        self._open_attempt = self.root.child(
            f"attempt {number}", {"feedback.attempt.number": number}
        )
        return self._open_attempt

    def mark_cut_short(self) -> None:
        if self._open_attempt is not None:
            self._open_attempt.set("feedback.attempt.cut_short", True)

    def mark_throttled(self, check: str | None) -> None:
        """Retries after this check's rejections, or else after transient errors, are withheld."""
        self._is_throttled = True
        self.root.set("feedback.throttled", True)
        if self.instruments is not None:
            cause = {**self._model, "feedback.validator.name": check or "(transient)"}
            self._record(self.instruments.throttled.add, 1, cause, self.root)

    def mark_lost_record(self) -> None:
        """An `on_finish` recorder could not write this call."""
        self.root.set("feedback.record.lost", True)

    def end_attempt(
        self,
        outcome: str | None,
        error: BaseException | None,
        ledger: Ledger,
        model: str | None = None,
    ) -> None:
        if outcome is None:  # this may be a finaliser, so the end of the call sees to it
            return
        step, self._open_attempt = self._open_attempt, None
        assert step is not None
        attributes: dict[str, Any] = {"feedback.attempt.outcome": outcome}
        if model:
            attributes["feedback.model"] = name = str(as_attribute(model))
            self._note_model(name)
        if self._strategy is not None and self.instruments is not None:
            retry = {
                **self._model,
                "feedback.validator.name": self._rejected_by,
                "feedback.strategy": self._strategy,
                "feedback.attempt.number": self._attempts,
                "feedback.attempt.outcome": outcome,
            }
            self._record(self.instruments.retries.add, 1, retry, step)
        if outcome == "transient":
            attributes["error.type"] = error_type(error)
        elif outcome in ("rejected", "terminal"):
            self._show_rejection(step)
        elif outcome == "passed":
            self._rejecting = ()  # of several choices, some may have failed
        step.end(attributes, error if outcome == "error" else None)
        self._count_attempt_usage(ledger)

    def _show_rejection(self, parent: Step) -> None:
        """A back end's tree shows only names and errors, and a rejection is no error."""
        if self._rejecting and parent.span is not None:
            parent.child(f"{REJECTED_BY} {','.join(self._rejecting)}").end()

    def _note_model(self, model: str) -> None:
        try:
            if self.instruments is not None:
                self._model = self.function.model_attribute(self.instruments, self._series, model)
                self._first_model = self._first_model or self._model
        except Exception as error:
            log_telemetry_error(error)

    def start_feedback(self, number: int, rejected_by: str) -> Step:
        attributes = {"feedback.attempt.number": number, "feedback.validator.name": rejected_by}
        return self.root.child(f"apply_feedback {rejected_by}", attributes)

    def end(self, outcome: str, error: BaseException | None, ledger: Ledger) -> None:
        if self._open_attempt is not None:
            self._open_attempt.end()
        self._count_attempt_usage(ledger)
        attributes: dict[str, Any] = {"feedback.outcome": outcome}
        if (instruments := self.instruments) is not None:
            for name, count in self._passes.items():
                counted = {"feedback.validator.name": name, "feedback.verdict": "pass"}
                self._record(instruments.verdicts.add, count, counted, _NO_EXEMPLAR)
            seconds = time.monotonic() - self._started
            ended = attributes | self._first_model
            self._record(instruments.calls.add, 1, ended, self.root)
            self._record(instruments.duration.record, seconds, ended, self.root)
            if self._attempts:
                self._record(instruments.attempts.record, self._attempts, ended, self.root)
        if self.root.span is not None:
            usage = NO_USAGE if ledger.is_repeat else ledger.usage
            self._end_span(outcome, error, {**attributes, **_usage_attributes(usage)})

    def _end_span(
        self, outcome: str, error: BaseException | None, attributes: dict[str, Any]
    ) -> None:
        attributes["feedback.attempts"] = self._attempts
        is_failed = outcome in FAILED_OUTCOMES
        is_refused = outcome == "input_rejected"
        checks = self._crashed or ",".join(self._rejecting)
        if checks and (is_failed or is_refused):
            attributes["feedback.validator.name"] = checks
        if is_refused and not self._attempts:
            self._show_rejection(self.root)
        if is_failed:
            self.root.end(attributes, error, self._why(outcome, error))
        else:
            self.root.end(attributes)

    def _why(self, outcome: str, error: BaseException | None) -> str:
        """In names only, as an error's message may quote the answer."""
        if self._crashed:
            cause = f"{self._crashed} crashed with {error_type(error)}"
        elif self._rejecting:
            cause = f"rejected by {','.join(self._rejecting)}"
        else:
            cause = error_type(error)
        return f"{outcome}: {cause}, and throttled" if self._is_throttled else f"{outcome}: {cause}"

    def _count_attempt_usage(self, ledger: Ledger) -> None:
        if ledger.charges and self.instruments is not None:
            kind = "retry" if self._attempts > 1 else "first"
            check = {"feedback.validator.name": self._rejected_by} if self._rejected_by else {}
            self._count_usage(ledger.take_unreported(), kind, **check, **self._model)


class _NoTrace(CallTrace):
    """The trace of every call while OpenTelemetry has no provider. It records nothing."""

    root = NO_STEP
    _captures_content = False

    def __init__(self) -> None:
        self.instruments = None

    def _skip(self, *args: object, **kwargs: object) -> Any:
        return NO_STEP

    use_mask = capture = count_shadow_usage = mark_cut_short = mark_lost_record = _skip
    mark_throttled = _skip
    start_check = end_check = start_attempt = end_attempt = start_feedback = end = _skip


_NO_TRACE = _NoTrace()


def _usage_attributes(usage: Usage) -> dict[str, float]:
    if usage == NO_USAGE:
        return {}
    cost = {} if usage.cost is None else {"feedback.usage.cost": usage.cost}
    return {
        "feedback.usage.input_tokens": usage.input_tokens,
        "feedback.usage.output_tokens": usage.output_tokens,
        "feedback.usage.total_tokens": usage.total_tokens,
        **cost,
    }


class ActionTelemetry(FunctionTelemetry):
    def seed_series(self, instruments: Instruments, series: Mapping[str, Any]) -> None:
        self.seed_verdicts(instruments, series)
        for risk in ("low", "medium", "high"):
            instruments.approvals.add(0, _labels(self.name, risk, "expired"))


class ActionTrace(CheckTrace):
    """Verifiers are traced and counted as a loop's validators are."""

    def __init__(self, action: FunctionTelemetry) -> None:
        super().__init__(action, {}, _instruments_of(action))
        self.attributes = {"feedback.action.name": action.name}
        tool = {
            _KIND: "TOOL",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": action.name,
        }
        self.root = start_root(
            action.tracer(), "with_oversight", action.name, self.attributes | tool
        )


def count_approval(
    instruments: Instruments | None, action: str, risk: str, decision: str, seconds: float
) -> None:
    if instruments is not None:
        labels = _labels(action, risk, decision)
        try:
            instruments.approvals.add(1, labels)
            instruments.approval_duration.record(max(seconds, 0.0), labels)
        except Exception as error:
            log_telemetry_error(error)


@functools.cache
def global_source() -> TelemetrySource:
    return TelemetrySource(None, None, None)


def _labels(action: str, risk: str, decision: str) -> dict[str, str]:
    return {"feedback.action.name": action, "feedback.risk": risk, "feedback.decision": decision}


class Log(NamedTuple):
    function: FunctionTelemetry
    step: Step
    mask: Mask | None

    def verdict(self, check: str, verdict: str | None, subject: str, error: object) -> None:
        if verdict in _VERDICTS:
            self._write(logging.INFO, f"{check} {_VERDICTS[verdict]} {subject}", error)

    def failure(self, outcome: str, attempts: int, error: object) -> None:
        if outcome not in ("passed", "degraded", "paused", "cancelled"):
            what = f"ended as {outcome} after {attempts} attempt(s), with {error_type(error)}"
            self._write(logging.WARNING, what, error)

    def _write(self, level: int, what: str, error: object) -> None:
        name, trace_id = self.function.name, self.step.trace_id
        content = None if error is None else self.function.content_of(error, str, self.mask)
        line = f"{name}: {what}"
        line += f" (trace {trace_id})" if trace_id else ""
        line += f": {shortened(content, CONTENT_LIMIT)}" if content else ""
        extra = {"feedback_function": name, "feedback_trace_id": trace_id}
        logger.log(level, "%s", printable(line), extra=extra)
