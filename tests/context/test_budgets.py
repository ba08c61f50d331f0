import asyncio

import pytest
import tenacity

from feedback_middleware import (
    Budget,
    BudgetExceeded,
    ConfigurationError,
    ExhaustedRetriesError,
    Usage,
    record_usage,
    with_feedback,
)
from feedback_middleware.adapters import text_of
from feedback_middleware.policies import keywords
from feedback_middleware.testing import ScriptedModel, no_waits
from feedback_middleware.validators import judge
from tests.samples import TASK, completion, is_good, rejects


def per_token(usage, model):
    return usage.total_tokens / 1000


@pytest.mark.parametrize("last", ["good", "bad"])
def test_usage_is_summed_over_attempts(mode, telemetry, last):
    script = [completion("a", 100), completion("b", 150), completion(last, 200)]
    finished = []
    options = {"validators": [is_good], "budget": Budget(price=per_token)}
    _, ask, _ = mode.decorated(*script, on_finish=finished.append, **options)
    if last == "good":
        ask(TASK)
    else:
        with pytest.raises(ExhaustedRetriesError) as caught:
            ask(TASK)
        assert caught.value.result is finished[0]
    assert finished[0].usage == Usage(450, 30, pytest.approx(0.48))
    assert telemetry.span("with_feedback ask").attributes["feedback.usage.input_tokens"] == 450
    for kind, tokens in (("first", 110), ("retry", 370)):
        labels = {"feedback.attempt.kind": kind}
        assert telemetry.metric("feedback.tokens", labels) == tokens
        assert telemetry.metric("feedback.cost", labels) == pytest.approx(tokens / 1000)


def test_an_unknown_cost_is_none(mode):
    assert mode.decorated(completion("x"))[2]().usage == Usage(100, 10, None)
    assert (Usage(1, 1, 0.5) + Usage(1, 1)).cost is None


def test_genai_prices_knows_public_models():
    prices = pytest.importorskip("genai_prices")
    expected = prices.calc_price(prices.Usage(input_tokens=100, output_tokens=10), "gpt-4o")
    for name in ("gpt-4o", "openai/gpt-4o"):
        result = with_feedback()(ScriptedModel(completion("x", model=name))).full(TASK)
        assert result.usage.cost == float(expected.total_price) > 0


@pytest.mark.parametrize("cap", [{"max_tokens": 200}, {"max_cost": 0.2, "price": per_token}])
def test_no_attempt_starts_once_a_cap_is_reached_and_each_call_counts_afresh(mode, cap):
    options = {"validators": [rejects], "budget": Budget(**cap), "max_attempts": 9}
    model, ask, full = mode.decorated(*[completion("x")] * 4, **options)
    with pytest.raises(BudgetExceeded, match=next(iter(cap))) as caught:
        ask()
    assert (model.calls, caught.value.result.usage.total_tokens) == (2, 220)
    assert (full().outcome, model.calls) == ("budget_exceeded", 4)


async def test_a_block_caps_every_call_inside_across_tasks():
    @with_feedback()
    async def ask(prompt):
        return completion("x")

    with Budget(max_tokens=1000) as outer, Budget(max_tokens=300) as inner:
        await asyncio.gather(*(ask("task") for _ in range(3)))
        result = await ask.full("task")
    assert (result.outcome, len(result.history)) == ("budget_exceeded", 0)
    assert outer.usage.total_tokens == inner.usage.total_tokens == 330
    assert (await ask.full("task")).outcome == "passed"


def test_each_response_counts_once_however_it_travels(telemetry):
    @with_feedback(validators=[keywords(["x"], action="redact")], name="inner")
    def inner(prompt):
        record_usage(response := completion("x"))
        return response

    @with_feedback(validators=[judge(lambda prompt: completion("PASS", 5, 1), "any")], name="outer")
    def outer(prompt):
        return inner(prompt)

    with Budget() as spent:
        result = outer.full("task")
    assert text_of(result.output) == "[REDACTED]"
    assert result.usage == spent.usage == Usage(105, 11)
    assert telemetry.metric("feedback.tokens") == 116
    assert telemetry.metric("feedback.tokens", {"feedback.function.name": "inner"}) == 110


def test_a_cap_that_cannot_measure_is_an_error(mode):
    with pytest.raises(ConfigurationError, match="record_usage"):
        mode.decorated("text", budget=Budget(max_tokens=10))[1]()
    with pytest.raises(ConfigurationError, match="price="):
        mode.decorated(completion("x"), budget=Budget(max_cost=1))[1]()
    silent_judge = judge(mode.model("PASS"), "any")
    with pytest.raises(ConfigurationError, match="record_usage"), Budget(max_tokens=999):
        mode.decorated(completion("x"), validators=[silent_judge])[1]()


def test_an_attempt_that_got_no_response_costs_nothing(mode):
    options = {"retry_on": OSError, "budget": Budget(max_cost=1, price=per_token)}
    with no_waits():
        assert mode.decorated(OSError(), completion("x"), **options)[2]().usage.cost == 0.11


def test_record_usage_takes_plain_counts_and_refuses_the_rest():
    with Budget() as spent:
        record_usage(Usage(3, 4, cost=0.5))
    assert spent.usage == Usage(3, 4, 0.5)
    with pytest.raises(ConfigurationError, match="whole response"):
        record_usage("text")


async def test_max_seconds_cancels_a_running_async_attempt():
    @with_feedback(budget=Budget(max_seconds=0.02), retry_on=Exception)
    async def ask(prompt):
        await asyncio.Event().wait()

    with pytest.raises(BudgetExceeded, match="max_seconds") as caught:
        await ask("task")
    assert len(caught.value.result.history) == 1
    await asyncio.sleep(0)  # this task is not left cancelled


def test_a_wait_past_max_seconds_is_not_sat_out(mode):
    options = {"budget": Budget(max_seconds=500), "wait": tenacity.wait_fixed(1000)}
    assert mode.decorated("x", validators=[rejects], **options)[2]().outcome == "budget_exceeded"


def test_escalation_overrides_arguments_then_function_in_one_trace_and_budget(mode, telemetry):
    big = mode.model(completion("good"))
    escalate = {2: {"model": "medium"}, 3: big}
    script = completion("a"), completion("b")
    small, _, full = mode.decorated(*script, validators=[is_good], escalate=escalate)
    result = full(TASK, model="small")
    assert [options["model"] for options in small.options] == ["small", "medium"]
    assert len(big.requests[0]) == 5 and "Say good." in big.requests[0][-1]["content"]
    assert result.usage.total_tokens == 330
    assert {f"{span.context.trace_id:032x}" for span in telemetry.spans} == {result.trace_id}


def test_a_method_escalates_to_a_method():
    class Client:
        def big(self, prompt):
            return f"good from {type(self).__name__}"

        @with_feedback(validators=[is_good], escalate={2: big})
        def ask(self, prompt):
            return "bad"

    assert Client().ask("task") == "good from Client"
