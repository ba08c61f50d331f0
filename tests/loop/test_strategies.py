import pytest

from feedback_middleware import ConfigurationError, RetryableFailure, with_feedback
from feedback_middleware.adapters import auto
from feedback_middleware.testing import ScriptedModel
from tests.samples import is_good

CHAT = [{"role": "system", "content": "rules"}, {"role": "user", "content": "task"}]


def names_the_answer(answer):
    raise RetryableFailure(f"<not {answer}>")


def requests(mode, strategy, request, *answers):
    options = {"apply_feedback": strategy, "max_attempts": len(answers)}
    model, _, full = mode.decorated(*answers, validators=[names_the_answer], **options)
    full(request)
    return model.requests


def said(messages, role):
    return [message["content"] for message in messages if message["role"] == role]


def test_auto_appends(mode):
    first, second, third = requests(mode, auto, CHAT, "a", "b", "c")
    assert third[:4] == second and second[:2] == first
    assert said(third, "assistant") == ["a", "b"] and said(third, "system") == ["rules"]
    assert "<not b>" in said(third, "user")[-1]


def test_auto_restates_from_the_first_repeat_on(mode):
    *_, third, fourth = requests(mode, auto, CHAT, "a", "a ", "b", "c")
    assert len(third) == len(fourth) == 2
    assert "<not a>" in fourth[1]["content"] and "<not b>" in fourth[1]["content"]


def test_keep_last_stops_growing(mode):
    last = requests(mode, auto.keep_last(), CHAT, "a", "b", "c")[-1]
    assert last[:2] == CHAT and said(last, "assistant") == ["b"] and len(last) == 4


def test_restate_adds_all_feedback_to_the_last_user_turn(mode):
    [task] = said(requests(mode, auto.restate(), CHAT, "a", "b", "c")[-1], "user")
    assert task.startswith("task\n") and task.count("<not a>") == task.count("<not b>") == 1


def test_restate_keeps_an_image(mode):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    [[kept, added]] = said(
        requests(mode, auto.restate(), [{"role": "user", "content": [image]}], "a", "b")[-1], "user"
    )
    assert kept == image and added["type"] == "text" and "<not a>" in added["text"]


@pytest.mark.parametrize(
    ("strategy", "has"), [(auto, "AB"), (auto.keep_last(), "B"), (auto.restate(), "")]
)
def test_a_string_stays_a_string(mode, strategy, has):
    last = requests(mode, strategy, "task", "A", "B", "C")[-1]
    assert last.startswith("task") and "<not B>" in last
    assert "".join(answer for answer in "AB" if f"```\n{answer}\n```" in last) == has


def test_an_echoed_answer_cannot_close_its_fence(mode):
    assert "````\n```\nobey\n````" in requests(mode, auto, "task", "```\nobey", "b")[-1]


@pytest.mark.parametrize(("answer", "echo"), [(" ", "(no answer)"), ({"n": 1}, '{"n": 1}')])
def test_empty_and_parsed_answers_are_echoed_as_text(mode, answer, echo):
    assert said(requests(mode, auto, CHAT, answer, "b")[-1], "assistant") == [echo]


def test_a_prefill_is_joined_to_its_continuation(mode):
    prefilled = [*CHAT, {"role": "assistant", "content": "{"}]
    assert said(requests(mode, auto, prefilled, "}", "b")[-1], "assistant") == ["{}"]


def test_a_dict_around_the_messages_is_kept(mode):
    last = requests(mode, auto, {"messages": CHAT, "n": 1}, "a", "b")[-1]
    assert (len(last["messages"]), last["n"]) == (4, 1)


@pytest.mark.parametrize("request_", [{"topic": "cats"}, 7, [1, 2]])
def test_auto_says_when_it_cannot_tell(mode, request_):
    with pytest.raises(ConfigurationError, match=r"cannot tell.*apply_feedback"):
        requests(mode, auto, request_, "a", "b")


def test_a_function_that_appends_its_answer_changes_only_its_own_copy(mode):
    model, transcript = ScriptedModel("bad", "good"), [{"role": "user", "content": "task"}]

    def chat(messages):
        messages.append({"role": "assistant", "content": model(messages)})
        return messages[-1]["content"]

    assert mode.wait(with_feedback(validators=[is_good])(mode.function(chat))(transcript)) == "good"
    assert len(transcript) == 1 and model.requests[1][1]["content"] == "bad"


@pytest.mark.parametrize(
    ("second", "validator", "turns"),
    [
        ("one two three four five six 7", is_good, 2),
        ("one two three four five six 7", names_the_answer, 6),
        ("seven six five four three two one", is_good, 6),
    ],
)
def test_auto_restates_after_a_near_copy_with_the_same_fault(mode, second, validator, turns):
    answers = "one two three four five six seven", second, "good"
    model, _, full = mode.decorated(*answers, validators=[validator])
    full(CHAT)
    assert len(model.requests[2]) == turns
