"""Every choice that the caller gets has passed."""

import pydantic
import pytest

from feedback_middleware import ExhaustedRetriesError, Restart, soft, with_feedback
from feedback_middleware.adapters import text_of
from feedback_middleware.adapters._api import alternatives_of, assemble
from feedback_middleware.policies import crypto, pii
from feedback_middleware.validators import complete, contains, length, parse_as
from tests.adapters import wire
from tests.adapters.provider import with_provider
from tests.adapters.wire import Say
from tests.samples import TASK

REFUND = [contains("refund")]
WITH_CHOICES = with_provider("openai_chat", "gemini", "mistral", "groq", "litellm")
OPENAI = with_provider("openai_chat")


def several(*says):
    first, *others = (Say(say) if isinstance(say, str) else say for say in says)
    return first._replace(others=tuple(others))


def texts(response):
    return [text_of(each) for each in (response, *alternatives_of(response))]


def standing(chunks):
    restarts = [at for at, chunk in enumerate(chunks) if isinstance(chunk, Restart)]
    return assemble(chunks[restarts[-1] + 1 :] if restarts else chunks)


@WITH_CHOICES
def test_those_that_fail_are_left_out_and_all_are_paid_for(provider):
    result = provider.serve(several("No.", "A refund.", "Never.", "My refund.")).full(
        validators=REFUND
    )
    assert texts(result.output) == texts(result.raw_output) == ["A refund.", "My refund."]
    assert result.history[0].verdicts == {"contains": "pass"}
    assert result.usage.total_tokens == 110
    listed = getattr(result.output, "choices", None) or result.output.candidates
    assert [choice.index for choice in listed] == [0, 1]


@OPENAI
def test_a_response_in_which_all_pass_is_returned_as_it_is(provider):
    response = provider.serve(several("A refund.", "My refund.")).client.method(
        **provider.arguments
    )
    assert with_feedback(validators=REFUND)(lambda messages: response)(TASK) is response


@with_provider("openai_chat", "gemini", "mistral", "groq")
@pytest.mark.parametrize("stream", ["buffered", "guarded"])
def test_a_stream_holds_only_those_that_pass(provider, stream):
    said = several("Buy bitcoin and a refund.", "A refund.", "No.", "Refund jo@example.com now.")
    checks = [crypto(), pii(action="redact"), *REFUND]
    asked = {"config": {"candidate_count": 4}} if provider.name == "gemini" else {"n": 4}
    provider.serve(said).arguments.update(asked)
    chunks, result = provider.stream(validators=checks, stream=stream)
    assert texts(standing(chunks)) == texts(result.output)
    assert texts(result.output)[0] == "A refund." and len(texts(result.output)) == 2
    assert "jo@" not in repr(chunks) + repr(result.output) and "coin" not in repr(chunks)


@OPENAI
def test_the_sdk_can_add_up_what_is_left_of_a_stream(provider):
    state = pytest.importorskip("openai.lib.streaming.chat").ChatCompletionStreamState()
    for chunk in provider.serve(several("No.", "A refund.")).stream(validators=REFUND)[0]:
        state.handle_chunk(chunk)
    whole = state.get_final_completion()
    assert texts(whole) == ["A refund."] and whole.usage.total_tokens == 110


@OPENAI
def test_a_streamed_choice_that_broke_off_is_left_out(provider):
    chunks, _ = provider.serve(several("Yes.", Say("Ye", drops=True))).stream()
    assert texts(assemble(chunks)) == ["Yes."]


@OPENAI
def test_a_built_in_extract_gives_the_first_that_passes(provider):
    provider.serve(several("No.", "[1]", "[1, 2]", "[1, 2, 3]"))
    assert provider.full(extract=parse_as(list[int]), validators=[length(min=2)]).output == [1, 2]


@OPENAI
def test_a_users_extract_gets_all_that_are_finished(provider):
    provider.serve(several(Say("4", is_cut_off=True), "42", "41"))
    assert provider.full(extract=lambda response: texts(response)).output == ["42", "41"]


@OPENAI
def test_an_extract_that_gives_the_response_back_hides_no_choice(provider):
    provider.serve(several("A refund.", "No."))
    result = provider.full(extract=lambda response: response, validators=REFUND)
    assert texts(result.output) == ["A refund."]


@OPENAI
def test_feedback_is_about_the_choice_that_the_model_is_shown(provider):
    provider.serve(several("No.", "A long refund."), Say("No."))
    result = provider.full(validators=[*REFUND, soft(length(max=9))], max_attempts=2)
    assert (result.outcome, texts(result.output)) == ("degraded", ["A long refund."])
    assert "A long refund." in provider.sent() and "at most 9" in provider.sent()


@with_provider("openai_completions")
def test_no_answer_to_one_of_several_prompts_is_left_out(provider):
    answer = wire.Completions().completion("A refund.", "stop")
    answer["choices"].append({**answer["choices"][0], "index": 1, "text": "No."})
    ask = with_feedback(validators=REFUND, max_attempts=1)(
        provider.serve((200, answer), (200, answer)).client.method
    )
    assert texts(ask(model="m", prompt="one", n=2)) == ["A refund."]
    with pytest.raises(ExhaustedRetriesError):
        ask(model="m", prompt=["one", "two"])


@OPENAI
def test_events_that_name_no_choice_pass_only_together(provider):
    provider.serve(several("A refund.", "No."), several("A refund.", "My refund."))
    completions = provider.client.method.__self__

    @with_feedback(validators=REFUND)
    def events(messages):
        with completions.stream(model="m", messages=messages) as stream:
            yield from stream

    assert "No." not in repr(list(events(TASK))) and "No." in provider.sent()


class Reply(pydantic.BaseModel):
    text: str


@with_provider("gemini")
@pytest.mark.parametrize("first", ['{"text": "No."}', "a refund"])
def test_what_gemini_has_parsed_is_of_a_choice_that_passed(provider, first):
    provider.serve(several(first, '{"text": "A refund."}'))
    config = {"response_mime_type": "application/json", "response_schema": Reply}
    provider.arguments["config"] = config
    assert provider.full(validators=REFUND).output.parsed == Reply(text="A refund.")


@OPENAI
def test_choices_are_checked_as_an_extract_has_edited_them(provider):
    def first_sentences(response):
        for choice in response.choices:
            choice.message.content = choice.message.content.partition(".")[0]
        return response

    provider.serve(several("No. A refund.", "My refund. Bye."))
    assert texts(provider.full(extract=first_sentences, validators=REFUND).output) == ["My refund"]


@OPENAI
def test_an_extract_that_copies_the_response_hides_no_choice(provider):
    provider.serve(several("A refund.", "No.", "My refund."))
    result = provider.full(extract=lambda response: response.model_copy(), validators=REFUND)
    assert texts(result.output) == ["A refund.", "My refund."]


@OPENAI
@pytest.mark.parametrize("listed", [complete(), soft(complete())])
@pytest.mark.parametrize("bad", [Say("4", is_cut_off=True), Say("4", is_filtered=True)])
def test_listing_complete_lets_no_unfinished_choice_reach_an_extract(provider, listed, bad):
    provider.serve(several("42", bad), several(bad, "42"))
    for _ in range(2):
        assert provider.full(extract=texts, validators=[listed], max_attempts=1).output == ["42"]
