"""Validators as people really write them either work, or are refused with the line to write."""

import functools
import pickle
import re
import types
from collections import deque
from dataclasses import dataclass

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedback_middleware import (
    ConfigurationError,
    ExhaustedRetriesError,
    Fixed,
    RetryableFailure,
    with_feedback,
)
from feedback_middleware.adapters import text_of
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import check, contains
from tests.samples import TASK, completion

PATTERN = re.compile("refund")


def sdk_response(text):
    chat = pytest.importorskip("openai.types.chat")
    return chat.ChatCompletion.construct(**completion(text))


def reject_if(is_bad):
    if is_bad:
        raise RetryableFailure("bad")


def direct(answer):
    reject_if("guarantee" in answer)


def negated(answer):
    reject_if("guarantee" not in answer)


def in_a_generator(answer):
    reject_if(any(word in answer for word in ("promise", "guarantee")))


def two_variables(answer):
    for word in ("guarantee",):
        reject_if(word in answer)


def has(word, text):
    return word in text


def through_a_helper(answer):
    reject_if(has("guarantee", answer))


class Banned:
    def __call__(self, answer):
        reject_if(self.is_in(answer))

    def is_in(self, text):
        return "guarantee" in text


def with_a_word(word, answer):
    reject_if(word in answer)


BLIND = [direct, negated, in_a_generator, two_variables, through_a_helper, Banned()]
BLIND += [Banned().__call__, functools.partial(with_a_word, "guarantee")]


@pytest.mark.parametrize("validator", BLIND)
@pytest.mark.parametrize("respond", [sdk_response, completion])
def test_in_on_a_response_never_passes_in_silence(mode, validator, respond):
    ask = mode.decorated(respond("We guarantee it."), validators=[validator])[1]
    with pytest.raises(ConfigurationError, match=r"text_of.*extract="):
        ask(TASK)


@pytest.mark.parametrize("validator", BLIND)
@pytest.mark.parametrize("kind", [list, tuple, deque])
def test_in_on_messages_never_passes_in_silence(validator, kind):
    model = ScriptedModel("fine")
    with pytest.raises(ConfigurationError, match="text_of"):
        with_feedback(input_validators=[validator])(model)(
            kind([{"role": "user", "content": "guarantee"}])
        )
    assert model.calls == 0


@dataclass(frozen=True)
class Slot:
    day: str
    hour: int


class Turn(pydantic.BaseModel):
    role: str
    content: str


class Tags(pydantic.RootModel[list[str]]):
    def __iter__(self):
        return iter(self.root)


words = st.sampled_from(["user", "mon", "tue"])
own_values = st.recursive(
    st.builds(Slot, words, st.integers(8, 9))
    | st.builds(Turn, role=words, content=words)
    | st.fixed_dictionaries({"title": words, "content": words})
    | st.builds(Tags, st.lists(words, max_size=2))
    | st.dictionaries(st.sampled_from(["usage", "finish_reason", "day"]), words),
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner),
    max_leaves=3,
)
TESTS = [
    lambda value, taken: value in taken,
    lambda value, taken: "mon" in value,
    lambda value, taken: type(value) is type(taken[0]),
    lambda value, taken: pickle.loads(pickle.dumps(value)) == value,
    lambda value, taken: any(value is other for other in taken),
]


@settings(max_examples=200)
@given(own_values, own_values, st.booleans(), st.sampled_from(TESTS))
def test_a_validator_of_ones_own_types_judges_in_the_loop_as_by_itself(
    value, other, is_taken, test
):
    def validator(given):
        reject_if(test(given, [other, value] if is_taken else [other]))

    def verdict_of(call):
        try:
            call(value)
        except (RetryableFailure, ExhaustedRetriesError):
            return "rejected"
        except TypeError as error:
            return str(error)
        return "passed"

    ask = with_feedback(validators=[validator], max_attempts=1)(lambda prompt: value)
    assert verdict_of(lambda _: ask("task")) == verdict_of(validator)


@pytest.mark.parametrize("respond", [sdk_response, completion])
def test_a_view_of_a_response_compares_pickles_and_is_edited_as_the_response(respond):
    response = respond("Fine.")

    def edits(answer):
        assert answer == response == answer and answer in [response]
        assert pickle.loads(pickle.dumps(answer)) == response
        answer.update(model="new") if isinstance(answer, dict) else setattr(answer, "model", "new")

    assert with_feedback(validators=[edits])(ScriptedModel(response))(TASK) is response
    assert dict(response)["model"] == "new"


def test_validators_that_read_a_responses_fields_keep_working():
    response, seen = sdk_response("Fine."), []

    def by_field(answer):
        seen.append(answer)
        reject_if("guarantee" in answer.choices[0].message.content)

    def by_text(answer):
        assert isinstance(answer, type(response))
        answer = text_of(answer)
        reject_if("guarantee" in answer)

    ask = with_feedback(validators=[by_field, by_text])(ScriptedModel(response))
    assert ask(TASK) is response and seen == [response]


def test_keys_and_items_can_still_be_tested():
    def has_keys(answer):
        reject_if("choices" not in answer or "error" in answer)

    assert with_feedback(validators=[has_keys])(ScriptedModel(completion("Fine.")))(TASK)
    assert with_feedback(validators=[direct])(ScriptedModel(["a", "b"]))(TASK) == ["a", "b"]


@pytest.mark.parametrize("respond", [sdk_response, completion])
def test_a_repair_made_from_the_view_has_the_responses_own_class(respond):
    def repairs(answer):
        return None if isinstance(answer, str) and "x" in answer else Fixed(answer)

    response = respond("Fine.")
    output = with_feedback(validators=[repairs])(ScriptedModel(response))(TASK)
    assert type(output) is type(response) and pickle.loads(pickle.dumps(output)) == response


def searches(text):
    return re.fullmatch(r"\d+", text.strip(), flags=re.ASCII)


def is_polite(text: str) -> bool:
    return text.startswith("Dear")


@pytest.mark.parametrize(
    "validator",
    [
        lambda text: re.search("refund", text),
        lambda text: PATTERN.match(text.lower()),
        lambda text: re.compile("refund").search(text),
        lambda text: "refund" in text,
        lambda text: len(text) < 9,
        PATTERN.search,
        functools.partial(re.search, "refund"),
        searches,
        is_polite,
    ],
)
def test_a_validator_that_returns_its_verdict_is_refused_at_decoration(validator):
    with pytest.raises(ConfigurationError, match=r"matches\(.*check\("):
        with_feedback(validators=[validator])(ScriptedModel())


@pytest.mark.parametrize(
    "validator",
    [
        lambda text: reject_if(re.search("bad", text)),
        lambda text: reject_if(PATTERN.search(text)),
        lambda text: reject_if(text == "bad"),
    ],
)
def test_a_lambda_that_only_uses_a_test_is_accepted(validator):
    assert with_feedback(validators=[validator])(ScriptedModel("good"))(TASK) == "good"


def test_a_function_that_returns_its_argument_only_in_another_role_is_accepted():
    def make(is_extractor):
        return lambda answer: answer if is_extractor else None

    assert with_feedback(validators=[make(False)])(ScriptedModel("fine"))(TASK) == "fine"
    with pytest.raises(ConfigurationError, match="must return None"):
        with_feedback(validators=[make(True)])(ScriptedModel("fine"))(TASK)


def test_a_type_among_the_validators_is_sent_to_parse_as():
    @dataclass
    class Invoice:
        total: int

    with pytest.raises(ConfigurationError, match=r"extract=validators\.parse_as\(Invoice\)"):
        with_feedback(validators=[Invoice])(ScriptedModel())


def asserts(answer):
    assert answer == "good"


@pytest.mark.parametrize(
    ("validator", "answer", "kind", "hint"),
    [
        (asserts, "bad", AssertionError, "feedback_on=AssertionError"),
        (lambda answer: reject_if(int(answer)), "bad", ValueError, "feedback_on=ValueError"),
        (lambda answer: reject_if(answer.lower()), completion("a"), AttributeError, "text_of"),
        (lambda answer: reject_if(answer.total), completion("{}"), AttributeError, "parse_as("),
        (lambda answer: reject_if(answer.total), '{"total": 1}', AttributeError, "parse_as("),
        (lambda answer: reject_if(answer["total"]), '{"total": 1}', TypeError, "parse_as("),
    ],
)
def test_a_crash_comes_out_unchanged_with_a_note_on_what_to_write(validator, answer, kind, hint):
    with pytest.raises(kind) as caught:
        with_feedback(validators=[validator])(ScriptedModel(answer))(TASK)
    assert hint in caught.value.__notes__[0]


def test_a_crash_that_parsing_would_not_mend_gets_no_note():
    with pytest.raises(AttributeError) as caught:
        with_feedback(validators=[lambda answer: reject_if(PATTERN.total)])(ScriptedModel("a"))(
            TASK
        )
    assert not hasattr(caught.value, "__notes__")


def calls_a_check(answer):
    contains("good")(answer)


def test_a_validator_may_call_a_check_or_a_method_of_the_same_name():
    speller = types.SimpleNamespace(check=calls_a_check)

    def is_spelled(answer):
        speller.check(answer)

    is_short = check(lambda text: len(text) < 9, "Be brief.")
    assert (
        with_feedback(validators=[is_spelled, is_short])(ScriptedModel("bad", "good"))(TASK)
        == "good"
    )


def test_a_validator_given_by_position_is_named():
    with pytest.raises(ConfigurationError, match=r"validators=\[direct\]"):
        with_feedback(direct)(calls_a_check)


def test_a_test_that_may_mean_a_field_or_the_text_is_refused_where_they_differ():
    def has_no_error(answer):
        reject_if("error" in answer)

    with pytest.raises(ConfigurationError, match=r"\.get\(\)"):
        with_feedback(validators=[has_no_error])(ScriptedModel(completion("An error.")))(TASK)


def test_a_validator_that_only_reads_undoes_no_change_to_the_list():
    chat = [{"role": "assistant", "content": "Hello."}]

    def logs(messages):
        chat.append({"role": "user", "content": "Thanks."})

    with_feedback(validators=[logs])(lambda prompt: chat)(TASK)
    assert len(chat) == 2


def test_an_edit_is_kept_though_the_validator_rejects():
    chat = [{"role": "assistant", "content": "Hello."}]

    def takes_back(messages):
        reject_if(messages.pop())

    with pytest.raises(ExhaustedRetriesError):
        with_feedback(validators=[takes_back], max_attempts=1)(lambda prompt: chat)(TASK)
    assert chat == []


def test_a_read_only_response_has_a_view_too():
    response = types.MappingProxyType(completion("We guarantee it."))
    with pytest.raises(ConfigurationError, match="text_of"):
        with_feedback(validators=[direct])(lambda prompt: response)(TASK)
