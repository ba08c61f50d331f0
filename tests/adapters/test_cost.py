"""Tokens and cost, from the whole response."""

import pytest

from feedback_middleware import Budget, record_usage
from feedback_middleware.adapters import usage_of
from tests.adapters import clients, wire
from tests.adapters.provider import Provider
from tests.adapters.sources import response_of
from tests.adapters.wire import Say
from tests.samples import completion

prices = pytest.importorskip("genai_prices")


def spent(response):
    with Budget() as budget:
        record_usage(response)
    return budget.usage


def listed(model, context=None, **tokens):
    price = prices.calc_price(prices.Usage(**tokens), model, price_context=context)
    return pytest.approx(float(price.total_price))


def chat(model, usage=(), **fields):
    body = completion("a", model=model)
    body = {**body, "usage": {**body["usage"], **dict(usage)}, **fields}
    return response_of(clients.openai_chat, (200, body))


def claude(**usage):
    body = wire.Anthropic().answer(Say("a"), {"messages": []})
    return response_of(
        clients.anthropic, (200, {**body, "model": "claude-sonnet-4-5", "usage": usage})
    )


def test_reasoning_that_is_counted_outside_the_completion():
    details = {"completion_tokens_details": {"reasoning_tokens": 2000}, "total_tokens": 2110}
    usage = spent(chat("grok-3-mini", details))
    assert (usage.output_tokens, usage.reasoning_tokens) == (2010, 2000)
    assert usage.cost == listed("grok-3-mini", input_tokens=100, output_tokens=2010)


def test_the_service_tier_sets_the_price():
    expected = listed("gpt-5", {"service_tier": "priority"}, input_tokens=100, output_tokens=10)
    assert spent(chat("gpt-5")).cost != expected
    assert spent(chat("gpt-5", service_tier="priority")).cost == expected
    last_chunk = chat("gpt-5", service_tier="priority", object="chat.completion.chunk", choices=[])
    body = {**wire.Responses().answer(Say("a"), {}), "model": "gpt-5", "service_tier": "priority"}
    body["usage"] = {"input_tokens": 100, "output_tokens": 10}
    assert spent(last_chunk).cost == expected and spent(body).cost == expected


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
    ],
)
def test_a_cost_that_the_response_states(stated, cost):
    response = chat("gpt-5", stated)
    assert spent(response).cost == usage_of(response).cost == cost


def test_audio_has_its_own_price():
    response = chat("gpt-audio", {"prompt_tokens_details": {"audio_tokens": 90}})
    tokens = {"input_tokens": 100, "output_tokens": 10}
    assert spent(response).cost == listed("gpt-audio", input_audio_tokens=90, **tokens)
    assert spent(response).cost != listed("gpt-audio", **tokens)


def test_every_iteration_counts_at_its_own_models_price():
    last = {"input_tokens": 23_000, "output_tokens": 1_000}
    first = {"input_tokens": 180_000, "output_tokens": 3_500}
    iterations = [
        {"type": "advisor_message", "model": "claude-opus-4-5", **first},
        {"type": "message", **last},
    ]
    usage = spent(claude(**last, iterations=iterations))
    assert usage.total_tokens == 207_500
    assert usage.cost - spent(claude(**last)).cost == listed("claude-opus-4-5", **first)


def test_searches_and_long_caching_have_their_own_prices():
    tokens = {"input_tokens": 10, "output_tokens": 10, "cache_creation_input_tokens": 1000}
    plain = spent(claude(**tokens)).cost
    searched = spent(claude(**tokens, server_tool_use={"web_search_requests": 2})).cost
    assert searched - plain == pytest.approx(0.02)
    assert spent(claude(**tokens, cache_creation={"ephemeral_1h_input_tokens": 1000})).cost > plain


def test_gemini_is_priced_with_its_thoughts_and_its_cache():
    body = {**wire.Gemini().answer(Say("a"), {}), "modelVersion": "gemini-2.5-flash"}
    tokens = {"input_tokens": 100, "cache_read_tokens": 40, "output_tokens": 10}
    assert spent(response_of(clients.gemini, (200, body))).cost == listed(
        "gemini-2.5-flash", **tokens
    )


def test_groq_has_its_own_prices_for_open_models():
    tokens = prices.Usage(input_tokens=100, output_tokens=10)
    expected = prices.calc_price(tokens, "openai/gpt-oss-120b", provider_id="groq").total_price
    assert spent(chat("openai/gpt-oss-120b", x_groq={"id": "a"})).cost == float(expected)


def test_an_unknown_model_has_no_cost():
    assert spent(chat("my-own-model")).cost is None


@pytest.mark.parametrize("lifetime", ["ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"])
def test_anthropics_cache_writes_cost_the_same_through_langchain(lifetime):
    answer = wire.Anthropic().answer(Say("text"), {"messages": []})
    written = {"cache_creation_input_tokens": 10_000, "cache_creation": {lifetime: 10_000}}
    answer |= {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 0, "output_tokens": 0}}
    answer["usage"] |= written
    for name in ("anthropic", "langchain_anthropic"):
        usage = Provider(name).serve((200, answer)).full().usage
        assert usage.cache_write_tokens == usage.input_tokens == 10_000
        assert usage.cost == pytest.approx(0.0375 if "5m" in lifetime else 0.06)


def test_a_service_tier_costs_the_same_through_langchain():
    answer = wire.Chat().answer(Say("text"), {}) | {"model": "gpt-5", "service_tier": "flex"}
    direct, framed = (
        Provider(name).serve((200, answer)).full().usage
        for name in ("openai_chat", "langchain_openai")
    )
    assert framed == direct and (direct.cache_read_tokens, direct.reasoning_tokens) == (40, 4)
