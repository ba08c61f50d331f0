"""`action="mask"`: no value reaches a model, span, log or store, and each comes back exactly."""

import copy
import json
import logging
import re

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedback_middleware import (
    ConfigurationError,
    Restart,
    RetryableFailure,
    all_of,
    run,
    with_feedback,
)
from feedback_middleware.adapters import text_of, tool_calls_of
from feedback_middleware.oversight import Decision, human_review
from feedback_middleware.policies import Policy, pii, secrets, topic
from feedback_middleware.testing import ScriptedModel, capture_telemetry
from feedback_middleware.validators import explained, judge, one_of, parse_as
from tests.loop.test_guarded import text_in
from tests.loop.test_streams import Streamer
from tests.samples import chunks_of, completion

JO, AL = "jo@example.com", "al@example.org"
AWKWARD = 'ACME\\1 "x"\\n\n\\g<0>'
MASKS = [pii(action="mask"), Policy("code", lambda text: [AWKWARD] * (AWKWARD in text), "mask")]
VALUES = [JO, AL, "4111 1111 1111 1111", AWKWARD]
OTHERS = ["word", "<EMAIL_1>", "<EMAIL_", "EMAIL_2", '"', '{"a": "', '"}', "\\", "<", "é"]
texts = st.lists(st.sampled_from(VALUES + OTHERS), max_size=8).map(" ".join)
roles = st.sampled_from(["system", "user", "assistant", "tool"])
conversations = st.lists(st.fixed_dictionaries({"role": roles, "content": texts}), max_size=4)


def user(text):
    return {"role": "user", "content": text}


def masked(function, **options):
    return with_feedback(input_validators=MASKS, **options)(function)


def holds_a_value(seen):
    return re.search(r"example\.(com|org)|[14]111 1|ACME", str(seen))


@settings(max_examples=80)
@given(conversation=conversations, last=texts)
def test_no_value_leaves_and_an_echo_comes_back_exactly(conversation, last, caplog, store):
    messages, seen = [*conversation, user(last)], []
    before = copy.deepcopy(messages)

    def model(messages):
        seen.append(messages)
        return messages[len(conversation)]["content"]

    def helper(prompt):
        seen.append(prompt)
        return "PASS"

    def quotes_it_once(answer, history):
        if not history:
            raise RetryableFailure(f"Not {answer}")

    caplog.set_level(logging.INFO, "feedback_middleware")
    checks = [judge(helper, "Any."), explained(quotes_it_once, helper)]
    options = {"validators": checks, "capture_content": True, "on_finish": store.record}
    with capture_telemetry() as telemetry:
        assert masked(model, **options)(messages) == last
    assert messages == before and len(seen) == 5
    spans = [dict(span.attributes) for span in telemetry.spans]
    assert not holds_a_value([seen, spans, caplog.text, store.events(last=1)])


@settings(max_examples=80)
@given(texts, st.integers(1, 9), st.sampled_from(["buffered", "live", "guarded"]))
def test_a_stream_of_any_mode_is_restored_however_it_is_cut(text, size, stream):
    def echo(prompt):
        yield from (prompt[start : start + size] for start in range(0, len(prompt), size))

    assert "".join(masked(echo, stream=stream)(text)) == text


@pytest.mark.parametrize("stream", ["buffered", "live", "guarded"])
def test_a_providers_chunks_are_restored(mode, stream):
    chunks = chunks_of("To <EMAIL_1>", arguments='{"to": "<EMAIL_1>", "code": "<CODE_1>"}')
    streamer = Streamer(mode, chunks, input_validators=MASKS, stream=stream)
    shown = streamer.read(f"{JO} {AWKWARD}")
    assert "".join(map(text_in, shown)) == f"To {JO}"
    calls = [call for c in shown for d in c["choices"] for call in d["delta"].get("tool_calls", ())]
    arguments = "".join(call["function"]["arguments"] for call in calls)
    assert json.loads(arguments) == {"to": JO, "code": AWKWARD}


def test_values_are_numbered_as_they_first_appear_so_a_conversation_keeps_its_numbers():
    model = ScriptedModel("Hi.", "Done.")
    masked(model)([user(f"I am {AL}.")])
    masked(model)([user(f"I am {AL}."), user(f"Change {AL} to {JO}.")])
    assert model.requests[1] == [*model.requests[0], user("Change <EMAIL_1> to <EMAIL_2>.")]


def test_every_argument_that_could_reach_the_prompt_is_masked_but_no_setting():
    seen, client, key = [], object(), "sk-" + "a1B2" * 8

    def ask(client, document, prompt, *more, system=f"Support is {AL}.", api_key=None):
        seen.extend([client, document, prompt, more, system, api_key])
        return "ok"

    masks = [pii(action="mask"), secrets(action="mask")]
    with_feedback(input_validators=masks)(ask)(client, {"by": JO}, f"Use {key}", JO, api_key=key)
    assert seen[0] is client and seen[-1] == key
    assert not holds_a_value(seen) and seen[2] == "Use <SECRET_1>"


def test_a_value_is_masked_where_no_rule_would_find_it():
    model = ScriptedModel("<SECRET_1>", "ok")
    checks = {"input_validators": [secrets(action="mask")], "validators": [one_of("ok")]}
    with_feedback(**checks)(model)("password=hunter2222 is mine")
    assert "hunter" not in str(model.requests)


class Change(pydantic.BaseModel):
    code: str


def test_parsed_values_and_tool_arguments_are_restored_before_they_are_checked():
    answer = '{"code": "<CODE_1>"}'
    assert masked(ScriptedModel(answer), extract=parse_as(Change))(AWKWARD).code == AWKWARD
    assert masked(ScriptedModel(Change(code="<CODE_1>")))(AWKWARD).code == AWKWARD
    response = masked(ScriptedModel(completion("<CODE_1>", calls=[("f", answer)])))(AWKWARD)
    assert (text_of(response), tool_calls_of(response)[0].arguments) == (AWKWARD, {"code": AWKWARD})
    assert run(request=JO, invoke=lambda prompt: [prompt], input_validators=MASKS) == [JO]


@pytest.mark.parametrize(
    "stray",
    [
        *("<EMAIL_2>", "<PHONE_1>", "[EMAIL_1]", "<email 1>", "EMAIL_1", "<EMAIL\\_1>", "<EMAIL>"),
        *("<E-MAIL_1>", "<EMAIL_\u200b1>", '"\\u003cEMAIL_1\\u003e"', "mailto:%3CEMAIL_1%3E"),
    ],
)
def test_an_invented_or_mangled_placeholder_gets_feedback(mode, stray):
    model, ask, _ = mode.decorated(stray, stray, "<EMAIL_1>", input_validators=MASKS)
    assert ask(JO) == JO
    assert "stand for nothing" in model.requests[1] and not holds_a_value(model.requests)


def test_a_name_in_the_request_excuses_only_itself():
    assert masked(ScriptedModel("EMAIL_1", "EMAIL_10"))(f"Set EMAIL_10 to {JO}") == "EMAIL_10"


def test_every_choice_is_read_for_invented_placeholders():
    two = completion("<EMAIL_1>")
    two["choices"] += completion("<EMAIL_2>")["choices"]
    assert masked(ScriptedModel(two, "<EMAIL_1>"))(JO) == JO


def test_a_value_that_only_its_key_gives_away_is_masked():
    model = ScriptedModel("<SECRET_1>")
    ask = with_feedback(input_validators=[secrets(action="mask")])(model)
    assert ask({"password": "hunter2hunter2", "note": "Is hunter2hunter2 ok?"}) == "hunter2hunter2"
    assert model.requests == [{"password": "<SECRET_1>", "note": "Is <SECRET_1> ok?"}]


def test_a_value_given_in_json_is_the_persons_own_outside_it_too():
    ask = masked(ScriptedModel("<EMAIL_1>"), validators=[pii()])
    assert ask(json.dumps({"from": "jö@example.com"})) == "jö@example.com"


def test_restoring_a_stream_of_text_leaves_no_empty_chunks(mode):
    assert Streamer(mode, ["<EM", "AIL", "_1>"], input_validators=MASKS).read(JO) == [JO]


def test_an_output_policy_lets_through_only_the_persons_own_values():
    messages = [user(f"I am {JO}."), {"role": "tool", "tool_call_id": "1", "content": AL}]
    model = ScriptedModel("<EMAIL_1>, <EMAIL_2>, ed@example.net")
    answer = masked(model, validators=[pii(action="redact")])(messages)
    assert answer == f"{JO}, [REDACTED], [REDACTED]"


def test_a_guarded_stream_shows_the_persons_own_value_and_no_other(mode):
    options = {"input_validators": MASKS, "validators": [pii()], "stream": "guarded"}
    streamer = Streamer(mode, f"Dear <EMAIL_1>, please ask {AL} now.", "Dear <EMAIL_1>.", **options)
    shown = streamer.read(JO)
    assert "al@" not in "".join(shown[: shown.index(Restart())])
    assert "".join(shown[shown.index(Restart()) + 1 :]) == f"Dear {JO}."


def test_a_judge_of_the_input_and_a_reviewer_see_placeholders(store):
    helper = ScriptedModel("NO")
    review = human_review(lambda action: Decision.edit({"text": "Hi <EMAIL_1>"}), audit=store)
    checks = {"input_validators": [topic("law", helper), *MASKS], "validators": [review]}
    assert with_feedback(**checks)(ScriptedModel("<EMAIL_1>"))(JO) == f"Hi {JO}"
    assert "<EMAIL_1>" in helper.requests[0] and not holds_a_value(
        [helper.requests, store.events()]
    )


def test_a_loop_inside_the_function_never_gets_the_values_back():
    model = ScriptedModel("a", "b")
    grader = ScriptedModel("FAIL: Greet <EMAIL_1>.", "PASS")
    masked(with_feedback(validators=[judge(grader, "Greets.")])(model))(JO)
    assert not holds_a_value([model.requests, grader.requests])


def test_what_cannot_be_masked_is_refused():
    model = ScriptedModel()
    with pytest.raises(ConfigurationError, match="server holds"):
        masked(lambda input, conversation: model(input))(JO, conversation="conv_1")
    with pytest.raises(ConfigurationError, match="Pass it as a string"):
        masked(model)({"card": 4111111111111111})
    with pytest.raises(ConfigurationError, match="input_validators"):
        with_feedback(validators=MASKS)(model)
    with pytest.raises(ConfigurationError, match="outside all_of"):
        all_of(*MASKS)
    assert model.calls == 0


def test_return_last_gives_the_answer_that_has_an_invented_placeholder():
    options = {"max_attempts": 1, "on_exhausted_retries": "return_last"}
    assert masked(ScriptedModel("<EMAIL_1> <EMAIL_2>"), **options)(JO) == f"{JO} <EMAIL_2>"


def code_from(answer, value):
    """What is parsed from this answer, or else from a second one in plain JSON."""
    model = ScriptedModel(answer, '{"code": "<CODE_1>"}')
    mask = Policy("code", lambda text: [value] * (value in text), "mask")
    ask = with_feedback(input_validators=[mask], extract=parse_as(Change))(model)
    code = ask(f"It is {value} now.").code
    assert "ACME" not in str(model.requests)
    return code, model.calls


WRITTEN = [
    "{'code': '<CODE_1>'}",
    """{'code': "<CODE_1>"}""",
    """{"code": '<CODE_1>'}""",
    """{'size': '5, "', 'code': "<CODE_1>"}""",
    '{"code": "<CODE_1>",}',
    '<think>It opens with {"code</think>{"code": "<CODE_1>"}',
    '<think>It opens with {"code</think>{"code": "<CODE_1>",}',
]
SYNTAX = [
    "\\",
    "\\n",
    "\\\\",
    "\\x41",
    "\\/",
    "'",
    "\\'",
    '"',
    "\n",
    "é",
    "', 'b': '",
    '", "b": "',
    '"}',
]


@pytest.mark.parametrize("written", WRITTEN)
@settings(max_examples=40, derandomize=True)
@given(st.lists(st.sampled_from(SYNTAX), max_size=3), st.sampled_from(["", "1"]), st.booleans())
def test_a_value_is_parsed_exactly_or_the_answer_is_rejected(written, pieces, end, is_in_a_call):
    value = f"ACME-key{''.join(pieces)}{end}"
    answer = completion(None, calls=[("f", written)]) if is_in_a_call else written
    assert code_from(answer, value)[0] == value


@pytest.mark.parametrize(
    ("written", "value", "calls"),
    [
        ("{'code': '<CODE_1>'}", "ACME-key\\n1", 2),
        ("{'code': '<CODE_1>'}", "ACME-key", 1),
        ("""{'code': "<CODE_1>"}""", 'ACME-key\\n"', 1),
        ('{"code": "<CODE_1>",}', "ACME-key\\n'", 1),
        ('For <CODE_1>: {"code": "<CODE_1>"} That is <CODE_1>.', "ACME-key\\n", 1),
    ],
)
def test_only_a_value_that_would_change_costs_a_retry(written, value, calls):
    assert code_from(written, value) == (value, calls)


@pytest.mark.parametrize("value", ["abcdefgh", "abcdefghijklm"])
def test_a_value_that_was_found_elsewhere_is_masked_at_every_offset(value):
    labelled = Policy("code", lambda text: [value] if "Code" in text else [], "mask")
    model, texts = ScriptedModel("ok"), [f"Code {value}"]
    texts += ["-" * before + value + "-" * after for before in range(11) for after in (0, 1)]
    with_feedback(input_validators=[labelled])(model)([user(text) for text in texts])
    assert model.requests[0] == [user(text.replace(value, "<CODE_1>")) for text in texts]
