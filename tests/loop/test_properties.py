"""Random scripts of passes, failures and exceptions."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import SpanProcessor

from feedback_middleware import Paused, RetryableFailure, TerminalFailure, soft
from feedback_middleware.testing import capture_telemetry, no_waits
from tests.conftest import Mode


class Interrupt(BaseException):
    pass


ERRORS = {
    "rejected": RetryableFailure,
    "terminal": TerminalFailure,
    "paused": Paused,
    "transient": OSError,
    "feedback": KeyError,
    "crash": ValueError,
    "interrupt": Interrupt,
}
STEPS = st.one_of(
    st.sampled_from(["pass", "hard:rejected", "soft:rejected"]),
    st.tuples(
        st.sampled_from(["invoke", "extract", "soft", "hard"]), st.sampled_from(list(ERRORS))
    ).map(":".join),
)


def raising_at(place):
    def check(step):
        if step.startswith(place):
            raise ERRORS[step.split(":")[1]]("text")
        return step if place == "extract" else None

    check.__name__ = place
    return check


class SpanCounter(SpanProcessor):
    def __init__(self):
        self.started, self.ended = Counter(), Counter()

    def on_start(self, span, parent_context=None):
        self.started[span.context.span_id] += 1

    def on_end(self, span):
        self.ended[span.context.span_id] += 1


def play(is_async, script, max_attempts, on_exhausted):
    answers = [ERRORS[s.split(":")[1]]("text") if s.startswith("invoke") else s for s in script]
    finished, spans = [], SpanCounter()
    with capture_telemetry() as telemetry, no_waits():
        telemetry.tracer_provider.add_span_processor(spans)
        model, ask, _ = Mode(is_async).decorated(
            *answers,
            extract=raising_at("extract"),
            validators=[soft(raising_at("soft")), raising_at("hard")],
            max_attempts=max_attempts,
            on_exhausted_retries=on_exhausted,
            retry_on=OSError,
            feedback_on=KeyError,
            on_finish=finished.append,
        )
        try:
            ending = ask()
        except BaseException as error:
            ending = type(error)
    assert 1 <= model.calls <= max_attempts
    assert spans.started == spans.ended and set(spans.ended.values()) == {1}
    [result] = finished
    assert telemetry.metric("feedback.calls", {"feedback.outcome": result.outcome}) == 1
    assert telemetry.metric("feedback.call.attempts") == model.calls == len(result.history)
    shape = [
        (span.name, dict(span.attributes), span.status.status_code) for span in telemetry.spans
    ]
    return ending, model.requests, shape


@settings(max_examples=300)
@given(
    st.lists(STEPS, min_size=5, max_size=5),
    st.integers(1, 5),
    st.sampled_from(["raise", "return_last"]),
)
def test_the_loop_keeps_its_rules(script, max_attempts, on_exhausted):
    observed = play(False, script, max_attempts, on_exhausted)
    assert observed == play(True, script, max_attempts, on_exhausted)
    ending = observed[0]
    if not isinstance(ending, type):
        allowed = {"pass", "soft:rejected", "soft:feedback"}
        if on_exhausted == "return_last":
            allowed |= {"hard:rejected", "hard:feedback", None}
        assert ending in allowed
