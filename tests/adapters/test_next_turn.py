"""The answer that passes belongs to the caller's own request, whatever we added to that."""

import pytest

from feedback_middleware import Budget, ConfigurationError, ExhaustedRetriesError, with_feedback
from feedback_middleware.adapters import text_of
from feedback_middleware.policies import pii
from feedback_middleware.validators import contains
from tests.adapters import clients, wire
from tests.adapters.provider import with_provider
from tests.adapters.wire import Say
from tests.samples import TASK, completion

GOOD = contains("good")
BAD, THINKS = Say("bad", thinks=True), Say("good", thinks=True)
CLAUDES = with_provider("anthropic", "bedrock", "litellm_anthropic", "langchain_anthropic")


@CLAUDES
def test_signed_thinking_is_returned_only_if_it_fits_the_callers_request(provider):
    provider.serve(THINKS, BAD, THINKS)
    assert "signature" in repr(provider.full(validators=[GOOD]).output)
    result = provider.full(validators=[GOOD])
    assert "'sig" not in repr(result.output) and "'sig" in repr(result.raw_output)


@CLAUDES
@pytest.mark.parametrize("stream", ["buffered", "guarded", "live"])
def test_so_it_is_in_a_stream(provider, stream):
    chunks, _ = provider.serve(BAD, THINKS).stream(validators=[GOOD], stream=stream)
    assert wire.Anthropic.signature(provider.server.bodies[1]["messages"]) not in repr(chunks)
    chunks, _ = provider.serve(THINKS).stream(validators=[GOOD], stream=stream)
    assert wire.Anthropic.signature(provider.server.bodies[0]["messages"]) in repr(chunks)


@with_provider("anthropic")
def test_the_blocks_of_such_a_stream_are_numbered_from_zero(provider):
    chunks, _ = provider.serve(BAD, THINKS._replace(calls=(("look", {}),))).stream(
        validators=[GOOD]
    )
    starts = [(c.index, c.content_block.type) for c in chunks if c.type == "content_block_start"]
    assert starts == [(0, "text"), (1, "tool_use")]
    assert {c.index for c in chunks if hasattr(c, "index")} == {0, 1}


def test_the_events_of_the_stream_helper():
    api = clients.anthropic_client(wire.Anthropic(BAD, THINKS), False).messages

    @with_feedback(validators=[GOOD])
    def events(messages):
        with api.stream(model="m", max_tokens=9, messages=messages) as stream:
            yield from stream

    seen = list(events(TASK))
    assert "hmm" not in repr(seen) and text_of(seen[-1].message) == "good"


@with_provider("anthropic")
@pytest.mark.parametrize("take", [lambda r: r.content, lambda r: r.to_param(), lambda r: (r, 1)])
def test_a_part_of_the_response_loses_its_thinking_too(provider, take):
    def is_good(output):
        GOOD(repr(output))

    result = provider.serve(BAD, THINKS).full(extract=take, validators=[is_good])
    assert "good" in repr(result.output) and "hmm" not in repr(result.output)


@with_provider("anthropic")
def test_the_copy_is_counted_once_and_keeps_its_request_id(provider):
    answer = wire.Anthropic().answer(THINKS, {"messages": []})
    provider.serve(BAD, (200, answer, {"request-id": "req_1"}))
    inner = with_feedback(validators=[GOOD])(provider.client.method)
    with Budget() as spent:
        response = with_feedback()(inner)(**provider.arguments)
    assert response._request_id == "req_1" and spent.usage.total_tokens == 220


@with_provider("anthropic")
def test_a_model_that_needs_its_thinking_back_keeps_it(provider):
    provider.serve(BAD, THINKS).server.model = "deepseek-v4"
    assert provider.full(validators=[GOOD]).output.content[0].type == "thinking"


@pytest.mark.parametrize(("kind", "kept"), [("anthropic-claude-v1", 0), ("google-gemini-v1", 1)])
def test_claude_at_openrouter(kind, kept):
    answers = [completion("bad"), completion("good")]
    detail = {"type": "reasoning.text", "text": "hmm", "signature": "s", "format": kind}
    answers[1]["choices"][0]["message"]["reasoning_details"] = [detail]
    response = with_feedback(validators=[GOOD])(lambda messages: answers.pop(0))(TASK)
    assert len(response["choices"][0]["message"]["reasoning_details"]) == kept


def test_the_applications_own_data_is_left_alone():
    answers = [[], [{"type": "thinking", "text": "good"}]]
    assert with_feedback(validators=[GOOD])(lambda prompt: answers.pop(0))("task")[0]["text"]


# Legacy Completions, which can repeat the prompt

COMPLETIONS = with_provider("openai_completions")


@COMPLETIONS
@pytest.mark.parametrize("is_inside", [False, True])
def test_an_echoed_prompt_is_not_the_models_words(provider, is_inside):
    create = provider.serve(*map(Say, (" No.", " Never.", " good"))).client.method

    def inside(prompt):
        return create(model="m", prompt=prompt, echo=True)

    ask = with_feedback(validators=[GOOD])(inside if is_inside else create)
    result = ask.full(prompt="Say good.", **({} if is_inside else {"model": "m", "echo": True}))
    assert len(result.history) == 3 and result.usage.total_tokens == 330
    assert result.output.choices[0].text == "Say good. good"
    assert provider.sent().count("Say good.") == 1


@COMPLETIONS
def test_nor_is_our_feedback_where_the_function_returns_only_the_text(provider):
    create = provider.serve(*map(Say, (" No.", "", " good"))).client.method

    @with_feedback(validators=[GOOD])
    def ask(prompt):
        return create(model="m", prompt=prompt, echo=True).choices[0].text

    assert ask("task") == "task good"


@COMPLETIONS
def test_an_echo_does_not_bring_back_a_rejected_answer(provider):
    provider.serve(Say(" jo@example.com"), Say(" done")).arguments["echo"] = True
    assert text_of(provider.full(validators=[pii()]).output) == "task done"


@COMPLETIONS
def test_each_of_several_prompts_is_taken_from_its_own_choice(provider):
    answer = wire.Completions().completion("good one", "stop")
    answer["choices"].append({**answer["choices"][0], "index": 1, "text": "Be good: no"})
    create = provider.serve((200, answer), (200, answer)).client.method
    arguments = {"model": "m", "prompt": ["good", "Be good:"], "echo": True}
    response = with_feedback()(create)(**arguments)
    assert [choice.text for choice in response.choices] == ["good one", "Be good: no"]
    with pytest.raises(ExhaustedRetriesError):
        with_feedback(validators=[GOOD], max_attempts=1)(create)(**arguments)


@COMPLETIONS
def test_an_echo_that_cannot_be_found_is_refused(provider):
    provider.serve((200, wire.Completions().completion("good", "stop")), Say("good"))
    provider.arguments["echo"] = True
    for ask in (provider.full, provider.stream):
        with pytest.raises(ConfigurationError, match="Leave out echo=True"):
            ask(validators=[GOOD])
