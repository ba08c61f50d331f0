"""What someone on call can read from a trace."""

import contextlib
import dataclasses
import functools
import json
from types import SimpleNamespace

import pydantic
import pytest

from feedback_middleware import (
    Fixed,
    RetryableFailure,
    TerminalFailure,
    all_of,
    run,
    shadow,
    soft,
    with_feedback,
)
from feedback_middleware.policies import pii
from feedback_middleware.testing import ScriptedModel, no_waits, streamed
from feedback_middleware.validators import scored
from tests.samples import completion, is_good, rejects

CALL = "with_feedback ask"


def crashes(answer):
    raise KeyError(answer)


def blocks(answer):
    raise TerminalFailure(answer)


@pytest.mark.parametrize(
    ("script", "options", "marks", "status"),
    [
        (
            ["bad"] * 2,
            {"validators": [shadow(rejects), is_good]},
            ["is_good"] * 2,
            "exhausted: rejected by is_good",
        ),
        (
            ["bad", "good"],
            {"validators": [all_of(is_good, rejects)]},
            ["is_good,rejects", "rejects"],
            "exhausted: rejected by rejects",
        ),
        ([RetryableFailure("x")] * 2, {}, ["invoke"] * 2, "exhausted: rejected by invoke"),
        (["x"], {"validators": [blocks]}, ["blocks"], "terminal: rejected by blocks"),
        (["x"], {"validators": [crashes]}, [], "error: crashes crashed with KeyError"),
        (["bad", OSError()], {"validators": [is_good]}, ["is_good"], "error: OSError"),
        (["bad", "good"], {"validators": [is_good]}, ["is_good"], None),
        ([], {"input_validators": [rejects]}, ["rejects"], None),
    ],
)
def test_the_tree_and_the_status_name_the_check(mode, telemetry, script, options, marks, status):
    with no_waits(), contextlib.suppress(Exception):
        mode.decorated(*script, max_attempts=2, retry_on=OSError, **options)[1]()
    shown = [name for name in telemetry.span_names if name.startswith("rejected_by")]
    assert shown == [f"rejected_by {checks}" for checks in marks]
    assert telemetry.span(CALL).status.description == status


def test_only_a_call_that_failed_has_the_check_as_an_attribute(telemetry):
    ask = with_feedback(validators=[is_good])(ScriptedModel(*["bad"] * 4, "good"))
    ask.full("task")
    ask.full("task")
    calls = [span for span in telemetry.spans if span.parent is None]
    assert [span.attributes.get("feedback.validator.name") for span in calls] == ["is_good", None]


@pytest.mark.parametrize("is_captured", [False, True])
def test_each_verdict_is_an_event(mode, telemetry, is_captured):
    script = RetryableFailure("Dull.", score=0.4), "good"
    mode.decorated(*script, validators=[is_good], capture_content=is_captured)[1]()
    events = [(span.name, event) for span in telemetry.spans for event in span.events]
    assert {event.name for _, event in events} == {"gen_ai.evaluation.result"}
    assert [(name, *event.attributes.values()) for name, event in events] == [
        ("attempt 1", "invoke", "retry", 0.4),
        ("validate is_good", "is_good", "pass"),
    ]


def test_a_passing_score_is_in_the_event(mode, telemetry):
    mode.decorated("good", validators=[scored(lambda answer: 0.9, at_least=0.5)])[1]()
    [event] = telemetry.spans[-1].events
    assert event.attributes["gen_ai.evaluation.score.value"] == 0.9


def shown(span):
    return span.attributes.get("input.value"), span.attributes.get("output.value")


def test_the_request_the_answer_and_the_feedback_are_input_and_output(mode, telemetry):
    _, ask, _ = mode.decorated("bad", "good", validators=[is_good], capture_content=True)
    ask([{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}])
    request = "system: Be kind.\n\nuser: Hi"
    assert shown(telemetry.span(CALL)) == (request, "good")
    assert shown(telemetry.span("attempt 1")) == (request, "bad")
    assert shown(telemetry.span("apply_feedback is_good")) == (None, "Say good.")
    retry, _ = shown(telemetry.span("attempt 2"))
    assert retry.startswith(f"{request}\n\nassistant: bad") and "Say good." in retry


def test_a_calls_output_is_the_answer_that_it_returns(telemetry):
    model = ScriptedModel(streamed("go", "od"), streamed("ba", "d"))
    options = {"validators": [soft(rejects), is_good], "max_attempts": 2, "capture_content": True}
    assert "".join(with_feedback(name="ask", **options)(model)("task")) == "good"
    assert shown(telemetry.span(CALL))[1] == "good"


def test_a_long_request_keeps_its_end(telemetry):
    with_feedback(name="ask", capture_content=True)(ScriptedModel("hi"))("x" * 9999 + "end")
    request, _ = shown(telemetry.span(CALL))
    assert len(request) == 2000 and request.endswith("end")


def test_no_credential_or_setting_is_recorded(telemetry):
    @with_feedback(name="ask", capture_content=True)
    def ask(letter, account, api_key, extra_headers, feedback=None):
        return completion("Paid.")

    ask("Pay me.", {"name": "Jo", "password": "HIDDEN"}, "HIDDEN", {"X-Team": "HIDDEN"})
    assert shown(telemetry.span(CALL)) == ("letter: Pay me.\n\nname: Jo", "Paid.")


def test_run_records_the_request_and_nothing_that_its_function_binds(telemetry):
    invoke = functools.partial(lambda db, prompt: "Paid.", "postgresql://app:HIDDEN@db")
    run(request="Pay me.", invoke=invoke, name="ask", capture_content=True)
    assert shown(telemetry.span(CALL)) == ("Pay me.", "Paid.")


@pytest.mark.parametrize(
    ("action", "is_of_input"),
    [("mask", True), ("redact", True), ("block", True), ("redact", False)],
)
def test_what_a_policy_took_out_is_not_recorded(telemetry, action, is_of_input):
    pytest.importorskip("stdnum")
    option = "input_validators" if is_of_input else "validators"
    ask = with_feedback(capture_content=True, **{option: [pii(action=action)]})
    address = "jo@example.com"
    ask(lambda prompt: prompt if is_of_input else address).full(address if is_of_input else "Hi")
    assert address not in json.dumps([span.to_json() for span in telemetry.spans])


def test_a_fixed_answer_is_shown_as_fixed(telemetry):
    ask = with_feedback(name="ask", validators=[lambda answer: Fixed("HI")], capture_content=True)
    ask(ScriptedModel("hi"))("task")
    assert shown(telemetry.span("attempt 1"))[1] == "HI"


@dataclasses.dataclass
class Customer:
    name: str
    born: str = dataclasses.field(repr=False)


class Patient(pydantic.BaseModel):
    name: str
    born: str = pydantic.Field(repr=False)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (Customer("Jo", "HIDDEN"), "name: Jo"),
        ([Patient(name="Jo", born="HIDDEN")], "name: Jo"),
        ({"name": "Jo", "credentials": {"value": "HIDDEN"}}, "name: Jo"),
        ({"name": "Jo", "dsn": "HIDDEN", "api_keys": ["HIDDEN"]}, "name: Jo"),
        ([{"role": "user", "auth": {"code": "HIDDEN"}}], "role: user"),
        (SimpleNamespace(api_key="HIDDEN", database="HIDDEN"), "about: (SimpleNamespace)"),
    ],
)
def test_only_an_arguments_public_data_is_recorded(telemetry, given, expected):
    with_feedback(name="ask", capture_content=True)(lambda prompt, about: "Hello.")("Hi", given)
    assert shown(telemetry.span(CALL))[0] == f"prompt: Hi\n\n{expected}"


def test_a_call_made_by_a_masked_calls_check_records_placeholders(telemetry):
    pytest.importorskip("stdnum")
    grade = with_feedback(name="grade", capture_content=True)(lambda prompt: prompt)

    def is_graded(answer):
        assert grade(answer) == "jo@example.com"

    ask = with_feedback(input_validators=[pii(action="mask")], validators=[is_graded])
    ask(lambda prompt: prompt)("jo@example.com")
    assert shown(telemetry.span("with_feedback grade")) == ("prompt: <EMAIL_1>", "<EMAIL_1>")
