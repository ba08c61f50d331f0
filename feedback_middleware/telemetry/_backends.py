"""Which tracer, instruments and logger a function reports to.

Providers are looked up afresh for each call, so one that is installed after decoration is used.
Each alerting series is started at 0 as soon as there is a meter provider. Labels are checked here,
and the number of their sets is bounded.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, get_args
from weakref import WeakKeyDictionary, WeakSet

from opentelemetry import metrics, trace

from feedback_middleware._context.masking import Mask
from feedback_middleware._context.scope import current_scope
from feedback_middleware._support.runtime import __version__, fork_safe_lock
from feedback_middleware._support.text import printable, shortened
from feedback_middleware._types.records import Labels, Outcome
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.telemetry._forks import after_fork, forget_measurements

logger = logging.getLogger("feedback_middleware")
logger.addHandler(logging.NullHandler())


SCOPE = "feedback_middleware"
_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ATTEMPT_BUCKETS = (1, 2, 3, 4, 5, 7, 10, 20)
_CALL_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320)
_APPROVAL_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 14400, 86400)

#: Set by `testing.capture_telemetry`, in place of the global providers.
override: tuple[trace.TracerProvider, metrics.MeterProvider] | None = None

_reported: set[type] = set()
_sources: WeakSet[TelemetrySource] = WeakSet()
_instruments: WeakKeyDictionary[metrics.MeterProvider, Instruments] = WeakKeyDictionary()
_lock = fork_safe_lock()

_watching = False

#: What must be done in this process before it records a call or an action.
before_first_call: list[Callable[[], None]] = []

#: Past this many sets of labels for one function, its metrics get OVERFLOW in their place.
MOST_LABEL_SETS = 100
OVERFLOW: Labels = {"otel.metric.overflow": True}
#: Likewise, past this many models.
MOST_MODELS = 20
OTHER_MODELS = "(others)"
_PROMETHEUS_OWN = ("le", "job", "instance")
_LONGEST_VALUE = 200


def log_telemetry_error(error: Exception) -> None:
    """Telemetry never fails a call. Each kind of fault is logged once."""
    if type(error) not in _reported:
        _reported.add(type(error))
        logger.warning("Telemetry failed and was skipped.", exc_info=error)


def prepare_process() -> None:
    with _lock:
        while before_first_call:
            try:
                before_first_call.pop()()
            except Exception as error:
                log_telemetry_error(error)


class Instruments:
    """Those of one provider, which all functions share."""

    def __init__(self, provider: metrics.MeterProvider) -> None:
        meter = provider.get_meter(SCOPE, __version__)

        def histogram(
            name: str, unit: str, what: str, buckets: tuple[float, ...]
        ) -> metrics.Histogram:
            return meter.create_histogram(
                name, unit, what, explicit_bucket_boundaries_advisory=buckets
            )

        counter = meter.create_counter
        self.calls = counter("feedback.calls", "{call}", "Finished calls")
        self.verdicts = counter("feedback.verdicts", "{verdict}", "Validators' verdicts")
        self.retries = counter("feedback.retries", "{attempt}", "Attempts after a rejection")
        self.throttled = counter("feedback.throttled", "{call}", "Calls that were denied a retry")
        self.tokens = counter("feedback.tokens", "{token}", "Input and output tokens")
        self.cost = counter("feedback.cost", "{usd}", "Cost, where it is known")
        self.approvals = counter("feedback.approvals", "{approval}", "Ended approval requests")
        self.attempts = histogram(
            "feedback.call.attempts", "{attempt}", "Attempts per call", _ATTEMPT_BUCKETS
        )
        self.duration = histogram(
            "feedback.call.duration", "s", "Length of a call, with its retries", _CALL_BUCKETS
        )
        self.approval_duration = histogram(
            "feedback.approval.duration", "s", "Time to a decision", _APPROVAL_BUCKETS
        )
        self._label_sets: dict[str, set[Hashable]] = {}
        self._models: dict[str, set[str]] = {}
        self._seeded: set[Hashable] = set()

    def admitted(self, function: str, labels: Labels) -> Labels:
        """These labels, unless the function has had too many others."""
        if not labels:
            return labels
        key = frozenset(labels.items())
        with _lock:
            known = self._label_sets.setdefault(function, set())
            if len(known) < MOST_LABEL_SETS:
                known.add(key)
            return labels if key in known else OVERFLOW

    def admitted_model(self, function: str, model: str) -> str:
        with _lock:
            known = self._models.setdefault(function, set())
            if len(known) < MOST_MODELS:
                known.add(model)
            return model if model in known else OTHER_MODELS

    def forget_series(self) -> None:
        self._seeded.clear()

    def is_new(self, series: Hashable) -> bool:
        """True the first time that it is asked about this series."""
        is_new = series not in self._seeded
        self._seeded.add(series)
        return is_new


def _count_from_zero() -> None:
    """A forked child would otherwise report its parent's calls as its own."""
    for provider, instruments in list(_instruments.items()):
        instruments.forget_series()
        try:
            forget_measurements(provider, SCOPE)
            for source in list(_sources):
                source.seed_again(instruments)
        except Exception as error:
            log_telemetry_error(error)


after_fork(_count_from_zero)


class TelemetrySource:
    """One function or action that emits telemetry."""

    def __init__(
        self,
        capture_content: bool | None,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
    ) -> None:
        if not isinstance(capture_content, bool | None):
            raise ConfigurationError("capture_content must be True, False or None.")
        if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
            raise ConfigurationError("tracer_provider must be an OpenTelemetry TracerProvider.")
        if meter_provider is not None and not hasattr(meter_provider, "get_meter"):
            raise ConfigurationError("meter_provider must be an OpenTelemetry MeterProvider.")
        self._capture_content = capture_content
        self._own_tracing, self._own_metering = tracer_provider, meter_provider
        self._tracing: tuple[object, trace.Tracer | None] = (None, None)
        self._metering: tuple[object, Instruments | None] = (None, None)
        with _lock:
            _sources.add(self)
            _seed_when_a_provider_arrives()
        self.instruments()

    def seed(self, instruments: Instruments) -> None:
        """Start each alerting series at 0, since `increase()` misses a series' first event."""

    def seed_again(self, emptied: Instruments) -> None:
        if self._metering[1] is emptied:
            self.seed(emptied)

    def captures_content(self) -> bool:
        if self._capture_content is not None:
            return self._capture_content
        return os.environ.get(_CONTENT_VARIABLE, "").upper() in ("SPAN_ONLY", "SPAN_AND_EVENT")

    def tracer(self) -> trace.Tracer | None:
        provider = self._own_tracing or (override[0] if override else trace.get_tracer_provider())
        known, tracer = self._tracing
        if provider is not known:
            tracer = None
            if not isinstance(provider, (trace.ProxyTracerProvider, trace.NoOpTracerProvider)):
                try:
                    tracer = provider.get_tracer(SCOPE, __version__)
                except Exception as error:
                    log_telemetry_error(error)
            self._tracing = provider, tracer
        return tracer

    def instruments(self) -> Instruments | None:
        provider = self._own_metering or (override[1] if override else metrics.get_meter_provider())
        known, instruments = self._metering
        if provider is not known:
            instruments = None
            if not is_placeholder(provider) and not isinstance(provider, metrics.NoOpMeterProvider):
                try:
                    instruments = _instruments.get(provider)
                    instruments = instruments or _instruments.setdefault(
                        provider, Instruments(provider)
                    )
                    self.seed(instruments)
                except Exception as error:
                    log_telemetry_error(error)
            self._metering = provider, instruments
        return instruments


def is_placeholder(provider: metrics.MeterProvider) -> bool:
    """The API does not export the class of its stand-in provider."""
    return type(provider).__name__ == "_ProxyMeterProvider"


def seed_all(_: object = None) -> Iterable[metrics.Observation]:
    with _lock:
        sources = list(_sources)
    for source in sources:
        source.instruments()
    return ()


def _seed_when_a_provider_arrives() -> None:
    """The API announces no new provider, but it does call observers at its first collection."""
    global _watching
    if not _watching and is_placeholder(metrics.get_meter_provider()):
        _watching = True
        with contextlib.suppress(Exception):
            metrics.get_meter(SCOPE, __version__).create_observable_gauge(
                "feedback.seeding", [seed_all], description="Never has a value"
            )


class FunctionTelemetry(TelemetrySource):
    def __init__(
        self,
        name: str,
        validator_names: Sequence[str],
        capture_content: bool | None,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        labels: Labels,
    ) -> None:
        """`labels` are those that are known before any call."""
        self.name = name
        self._validator_names = tuple(validator_names)
        self._labels = labels
        super().__init__(capture_content, tracer_provider, meter_provider)

    def content_of(
        self, value: object, as_text: Callable[[Any], str], mask: Mask | None
    ) -> str | None:
        """The text for a span or a log, or None if content is not captured."""
        try:
            if not self.captures_content():
                return None
            text, around = as_text(value), current_scope()
            # A call that a masked call's check or action makes has been given the real values.
            for each in dict.fromkeys([mask, around.mask, *around.masks_around]):
                text = text if each is None else each.hide(text)
            return text
        except Exception as error:
            log_telemetry_error(error)
            return None

    def seed(self, instruments: Instruments) -> None:
        self.series(instruments, self._labels)

    def series(self, instruments: Instruments, labels: Labels) -> dict[str, Any]:
        """The attributes of this function's metrics under these labels, seeded if they are new."""
        series = {**instruments.admitted(self.name, labels), "feedback.function.name": self.name}
        if instruments.is_new((*series.items(), self._validator_names)):
            self.seed_series(instruments, series)
        return series

    def model_attribute(
        self, instruments: Instruments, series: Mapping[str, Any], model: str
    ) -> dict[str, str]:
        """What the metrics of this model's answers add to `series`, seeded if it is new."""
        attribute = {"feedback.model": instruments.admitted_model(self.name, model)}
        if instruments.is_new((*series.items(), *attribute.items())):
            self.seed_outcomes(instruments, {**series, **attribute})
        return attribute

    def seed_series(self, instruments: Instruments, series: Mapping[str, Any]) -> None:
        self.seed_outcomes(instruments, series)
        self.seed_verdicts(instruments, series)

    def seed_outcomes(self, instruments: Instruments, series: Mapping[str, Any]) -> None:
        for outcome in get_args(Outcome):
            instruments.calls.add(0, {**series, "feedback.outcome": outcome})

    def seed_verdicts(self, instruments: Instruments, series: Mapping[str, Any]) -> None:
        for name in self._validator_names:
            for verdict in ("retry", "error"):
                verdicts = {"feedback.validator.name": name, "feedback.verdict": verdict}
                instruments.verdicts.add(0, {**series, **verdicts})


def checked_labels(given: object) -> Labels:
    """Values become text, unless they are numbers or booleans. None leaves a label out."""
    if not isinstance(given, Mapping):
        raise ConfigurationError(
            f'labels must be a dict such as {{"tenant": "acme"}}, or a sync function from the '
            f"Call to one; got a {type(given).__name__}."
        )
    for key in given:
        if not (isinstance(key, str) and _is_label_name(key)):
            raise ConfigurationError(
                f"A label cannot be called {key!r}. Use a name in ASCII letters and digits that "
                f'does not start with "feedback." or "__", and is none of '
                f"{', '.join(_PROMETHEUS_OWN)}, which Prometheus uses."
            )
    return {key: as_attribute(value) for key, value in given.items() if value is not None}


@functools.lru_cache(maxsize=256)
def _is_label_name(name: str) -> bool:
    """Judged as Prometheus will spell it, since one bad name makes it drop the whole export."""
    spelled = re.sub("[^A-Za-z0-9]", "_", name)
    is_reserved = spelled.startswith(("__", "feedback_")) or spelled in _PROMETHEUS_OWN
    return name.isprintable() and bool(spelled.strip("_")) and not is_reserved


def as_attribute(value: Any) -> str | int | float | bool:
    if type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63):
        return value  # type: ignore[no-any-return]
    return shortened(printable(str(getattr(value, "value", value))), _LONGEST_VALUE)
