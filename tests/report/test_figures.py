import dataclasses
import json
import tracemalloc
from datetime import datetime

import pytest

from feedback_middleware import (
    ConfigurationError,
    RetryableFailure,
    TerminalFailure,
    Usage,
    all_of,
    named,
    shadow,
    soft,
)
from feedback_middleware.oversight._records import Entry
from feedback_middleware.report import summarise
from feedback_middleware.testing import no_waits
from feedback_middleware.validators import excludes, parse_as
from tests.report.samples import BRIEF, LONG, POLITE, called


def figures_of(*results):
    return summarise(results).functions["ask"]


def test_each_call_has_one_ending():
    with no_waits():
        after_an_outage = called(TimeoutError(), "ok", retry_on=TimeoutError)
    figures = figures_of(
        called("ok"),
        after_an_outage,
        called(LONG, "ok"),
        called(LONG, LONG, LONG),
        called(TerminalFailure("no")),
        called(LONG, validators=[soft(BRIEF)], max_attempts=1),
        called(request=LONG, input_validators=[BRIEF], validators=[]),
    )
    assert (figures.calls, figures.passed_first, figures.rescued, figures.failed) == (7, 2, 1, 3)
    assert figures.outcomes["degraded"] == 1 and figures.input_rejections == {"brief": 1}


def test_a_retry_is_charged_to_the_checks_that_asked_for_it():
    both = [all_of(BRIEF, POLITE)]
    with no_waits():
        figures = figures_of(
            called("a long rude answer", "rude", "please", validators=both),
            called("rude", TimeoutError(), "please", validators=both, retry_on=TimeoutError),
            called(LONG, validators=both, max_attempts=1),
        )
    polite, brief = figures.checks.values()
    assert (polite.rejections, polite.first_rejections, polite.retries.tokens) == (3, 2, 250)
    assert (brief.rejections, brief.first_rejections, brief.retries.tokens) == (2, 2, 50)
    assert figures.retries.tokens == 300 and figures.total.tokens == 600
    assert polite.retries.cost + brief.retries.cost == pytest.approx(0.03)
    assert figures.for_the_prompt == ["polite", "brief"] and polite.rule == "Say please."


def test_a_rare_rejection_is_no_reason_for_a_rule():
    assert figures_of(*[called("ok")] * 99, called(LONG, "ok")).for_the_prompt == []


def test_the_shape_is_advised_only_where_the_shape_was_wrong():
    pydantic = pytest.importorskip("pydantic")

    class Invoice(pydantic.BaseModel):
        total: int

        @pydantic.model_validator(mode="after")
        def adds_up(self):
            assert self.total == 3, "the lines add up to 3"
            return self

    def advice(first):
        result = called(first, '{"total": 3}', extract=parse_as(Invoice), validators=[])
        return figures_of(result).for_the_prompt

    assert advice('{"total": 4}') == []
    assert advice('{"sum": 3}') == advice("It is three.") == ["extract"]


def test_an_unknown_cost_is_not_counted_as_free():
    unpriced = called(LONG, "ok", usage=Usage(80, 20))
    assert "$" not in str(summarise([unpriced]))
    assert "200 tokens ($0.01+)" in str(summarise([unpriced, called(LONG, "ok")]))


def test_shadow_checks_count_calls_and_cost_nothing():
    def crashes(answer):
        raise KeyError(answer)

    validators = [shadow(POLITE), shadow(crashes), BRIEF]
    on_input = [shadow(named(excludes("task"), "polite_input"))]
    figures = figures_of(
        called("please", validators=validators),
        called("a long rude answer", "rude", validators=validators, input_validators=on_input),
    )
    counts = {n: (s.checked, s.would_reject, s.crashed) for n, s in figures.shadows.items()}
    assert counts == {"polite": (2, 1, 0), "crashes": (0, 0, 2)}
    assert figures.input_shadows["polite_input"].would_reject == 1
    assert list(figures.checks) == figures.for_the_prompt == ["brief"]


def test_a_shadow_rejection_points_at_its_trace(telemetry):
    result = called("rude", validators=[shadow(POLITE)])
    assert result.trace_id and result.trace_id in str(summarise([result]))


def test_the_store_gives_the_same_figures_and_holds_no_text(store):
    pydantic = pytest.importorskip("pydantic")
    Order = pydantic.create_model(
        "Order", count=(int, ...), tags=(dict[str, int], {}), __config__={"extra": "forbid"}
    )

    def quotes(order):
        if order.count == 7:
            raise RetryableFailure("secret message", feedback="secret feedback")

    result = called(
        '{"count": "secret value", "secret key": 1, "tags": {"secret tag": "x"}}',
        '{"count": 7}',
        '{"count": 1}',
        request="secret request",
        extract=parse_as(Order),
        validators=[quotes],
        on_finish=store.record,
    )
    [event] = store.events()
    assert "secret" not in repr(event) and event.details["attempts"] == 3
    assert summarise(store) == summarise([result])
    assert summarise(store).functions["ask"].checks["extract"].fields["count"] == 1
    json.dumps(summarise(store).as_dict())


def test_results_are_filtered_by_function_and_by_every_label():
    results = [
        called("ok", labels={"tenant": "7", "plan": "pro"}),
        called("ok", labels={"tenant": "7"}, name="other"),
        called("ok"),
    ]

    def calls(**filters):
        return {n: f.calls for n, f in summarise(iter(results), **filters).functions.items()}

    assert calls() == {"ask": 2, "other": 1} and calls(function="other") == {"other": 1}
    assert calls(labels={"tenant": 7}) == {"ask": 1, "other": 1}
    assert calls(labels={"tenant": "7", "plan": "pro"}) == {"ask": 1}


def test_memory_does_not_follow_the_number_of_calls_or_of_field_paths():
    result = called(LONG, "ok")

    def with_path(number):
        first = dataclasses.replace(result.history[0], bad_fields={"brief": (f"f{number}",)})
        history = type(result.history)([first, result.history[1]], max_attempts=3)
        return dataclasses.replace(result, history=history)

    def peak(calls):
        tracemalloc.start()
        try:
            summarise(map(with_path, range(calls)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1500) < 2 * peak(300)


@pytest.mark.parametrize(
    ("source", "filters", "said"),
    [
        ("calls.db", {}, r"Store\(path\)"),
        (None, {}, "NoneType"),
        (["an answer"], {}, r"\.full\(\)"),
        ([], {"since": datetime(2026, 1, 1)}, "needs a Store"),
        ([], {"since": "7d"}, "datetime"),
        ([], {"function": print}, "name"),
        ([], {"labels": "tenant=acme"}, "dict"),
    ],
)
def test_a_mistake_is_named(source, filters, said):
    with pytest.raises(ConfigurationError, match=said):
        summarise(source, **filters)


@pytest.mark.parametrize(
    "damage",
    [
        {"usage": {"input_tokens": 1, "output_tokens": 1, "cost": "0.01"}},
        {"usage": {"input_tokens": 1, "output_tokens": 1, "cost": float("nan")}},
        {"usage": {"input_tokens": None, "output_tokens": 1}},
        {"usage": None},
        {"history": [{"outcome": "passed"}]},
        {"labels": ["acme"]},
        {"outcome": ["passed"]},
    ],
)
def test_a_damaged_record_is_counted_and_left_out_whole(store, damage):
    good = called(LONG, "ok", on_finish=store.record)
    store._approvals.append(Entry("call", "ask", None, None, store.events()[0].details | damage))
    report = summarise(store)
    assert report.unreadable == 1 and report.functions == summarise([good]).functions
    assert "1 call whose record cannot be read" in str(report)
