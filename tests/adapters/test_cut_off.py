"""An answer that the model did not finish is a rejection, unless `complete()` is told otherwise."""

import json

import pytest

from feedback_middleware import (
    Budget,
    ExhaustedRetriesError,
    record_usage,
    shadow,
    soft,
    with_feedback,
)
from feedback_middleware.adapters import text_of
from feedback_middleware.replay import replay, save_cases
from feedback_middleware.validators import complete, contains
from tests.adapters.provider import every_provider, with_provider
from tests.adapters.wire import Say
from tests.samples import TASK, completion

CUT, DROPPED = Say("Your refund is 1", is_cut_off=True), Say("Your refund is 1", drops=True)
GOOD = Say("Your refund is 120.")
STREAMING = every_provider(but=("instructor",), sync_only=True)


@every_provider(but=("instructor",), sync_only=True)
def test_a_cut_off_answer_is_asked_for_again(provider):
    result = provider.serve(CUT, GOOD).full(validators=[contains("refund")])
    assert text_of(result.output) == GOOD.text
    assert result.history[0].verdicts == {"complete": "retry"}
    assert "cut off" in provider.sent() and "shadow" not in provider.sent()


@STREAMING
def test_a_stream_with_no_ending_is_sent_again_as_it_was(provider):
    _, result = provider.serve(DROPPED, GOOD).stream()
    assert text_of(result.output) == GOOD.text and provider.sent(0) == provider.sent(1)
    assert result.history[0].verdicts == {"complete": "retry"}


@STREAMING
@pytest.mark.parametrize("say", [CUT, DROPPED], ids=["cut", "dropped"])
def test_complete_in_shadow_lets_it_through_to_the_other_checks(provider, say):
    chunks, result = provider.serve(say).stream(validators=[shadow(complete()), contains("Your")])
    assert result.history[0].verdicts == {"complete": "shadow_fail", "contains": "pass"}
    assert "Your ref" in repr(chunks)


@with_provider("openai_chat")
def test_a_soft_complete_returns_it_as_a_last_resort(provider):
    result = provider.serve(CUT, CUT).full(validators=[soft(complete())], max_attempts=2)
    assert (result.outcome, text_of(result.output)) == ("degraded", CUT.text)


@with_provider("openai_chat")
def test_a_cap_does_not_blame_the_function_for_a_stream_that_broke_off(provider):
    _, result = provider.serve(DROPPED, GOOD).stream(budget=Budget(max_tokens=1000))
    assert result.outcome == "passed"


def test_no_code_of_the_users_sees_half_an_answer():
    answers, seen = [completion('{"a": ', finish="length"), completion('{"a": 1}')], []
    ask = with_feedback(extract=lambda r: json.loads(text_of(r)), validators=[seen.append])(
        lambda messages: answers.pop(0)
    )
    assert ask(TASK) == {"a": 1} and seen == [{"a": 1}]


@pytest.mark.parametrize("finish", ["length", "model_context_window_exceeded"])
def test_the_error_says_how_to_accept_it_and_return_last_gives_it(finish):
    ask = with_feedback(extract=lambda r: text_of(r))(
        lambda messages: completion("Y", finish=finish)
    )
    with pytest.raises(ExhaustedRetriesError, match=r"shadow\(complete\(\)\)"):
        ask(TASK)
    assert ask.with_options(on_exhausted_retries="return_last")(TASK) == "Y"


@with_provider("langchain_openai")
def test_the_last_turn_of_a_returned_conversation_counts(provider):
    invoke = provider.serve(CUT, GOOD).client.method
    ask = with_feedback(apply_feedback=lambda feedback, messages: messages)(
        lambda messages: {"messages": [*messages, invoke(messages)]}
    )
    assert ask(TASK)["messages"][-1].text == GOOD.text


@pytest.mark.parametrize("bad", [CUT, DROPPED], ids=["cut", "dropped"])
def test_langchain_on_responses_shows_its_ending_too(bad):
    from tests.adapters.clients import LOCAL
    from tests.frameworks.agents import Responses

    server = Responses(bad, GOOD)
    model = pytest.importorskip("langchain_openai").ChatOpenAI(
        api_key="x", base_url=LOCAL, use_responses_api=True, http_client=server.client(False)
    )
    assert "".join(chunk.text for chunk in with_feedback()(model.stream)("task")) == GOOD.text


def text_only(*answers, ending="", **options):
    waiting = list(answers)

    @with_feedback(**options)
    def ask(messages):
        record_usage(response := waiting.pop(0))
        return text_of(response).strip() + ending

    return ask


HALF, WHOLE = completion("Your refund is 1 ", finish="length"), completion(GOOD.text)


def test_a_recorded_response_with_no_usage_still_shows_its_ending():
    assert text_only(HALF | {"usage": None}, WHOLE)(TASK) == GOOD.text


def recorded_text(text, finish):
    """As OpenAI streams it: the usage comes in a chunk of its own, after the ending."""
    ending = {"index": 0, "delta": {}, "finish_reason": finish}
    yield text
    record_usage({"object": "chat.completion.chunk", "choices": [ending]})
    record_usage({"object": "chat.completion.chunk", "choices": [], "usage": WHOLE["usage"]})


def test_a_generator_of_text_ends_as_the_chunk_that_it_recorded():
    streams = [recorded_text(CUT.text, "length"), recorded_text(GOOD.text, "stop")]

    @with_feedback(validators=[contains("refund")])
    def ask(messages):
        yield from streams.pop(0)

    assert "".join(ask(TASK)) == GOOD.text


@pytest.mark.parametrize("footer", ["", "\nSource: the shop."])
@with_provider("gemini", "ollama")
def test_so_it_does_where_chunks_are_shaped_as_responses(provider, footer):
    client = provider.serve(CUT, GOOD).client

    @with_feedback(validators=[contains("refund")])
    def ask(messages):
        for chunk in client.stream_method(**client.arguments, **client.stream_arguments):
            yield text_of(chunk)
        record_usage(chunk)
        yield footer

    assert "".join(ask(TASK)) == GOOD.text + footer


def test_a_generator_may_ask_someone_else_after_a_response_with_no_text():
    @with_feedback(max_attempts=1)
    def ask(messages):
        record_usage(completion("", finish="length"))
        yield GOOD.text

    assert "".join(ask(TASK)) == GOOD.text


def test_a_generator_may_go_on_from_a_stream_that_was_cut_off():
    @with_feedback(max_attempts=1)
    def ask(messages):
        yield from recorded_text("Your refund is 1", "length")
        yield from recorded_text("20.", "stop")

    assert "".join(ask(TASK)) == GOOD.text


@pytest.mark.parametrize("listed", [[], [complete()], [soft(complete())]])
def test_the_text_of_a_recorded_response_ends_as_that_did(listed):
    result = text_only(HALF, WHOLE, validators=listed).full(TASK)
    assert result.output == GOOD.text and result.history[0].verdicts == {"complete": "retry"}


def test_such_text_passes_in_shadow_or_once_the_function_has_gone_on():
    result = text_only(HALF, validators=[shadow(complete())]).full(TASK)
    assert result.history[0].verdicts == {"complete": "shadow_fail"}
    assert text_only(HALF, ending="20.")(TASK) == GOOD.text


def test_a_replay_knows_that_saved_text_was_cut_off(tmp_path):
    path = tmp_path / "cases.jsonl"
    ask = text_only(HALF, max_attempts=1, on_finish=save_cases(path))
    ask.full(TASK)
    assert replay(ask, path, recorded=True).figures.passed == 0
    lenient = ask.with_options(validators=[shadow(complete())])
    assert replay(lenient, path, recorded=True).figures.passed == 1


def test_each_strategy_in_a_replay_retries_cut_off_text():
    ask = text_only(HALF, HALF, HALF, WHOLE, max_attempts=2)
    replay(ask, [{"input": {"messages": TASK}}], strategies=["append", "restate"])
    assert ask.full(TASK).history[0].output == GOOD.text  # the three others are used up
