"""A check means the same wherever it stands: in the loop, in another check, or called by itself."""

import asyncio
import functools
import json
import pickle
from typing import Annotated, NewType

import pytest

from feedback_middleware import (
    ConfigurationError,
    RetryableFailure,
    all_of,
    named,
    run,
    shadow,
    soft,
    with_feedback,
)
from feedback_middleware.oversight import Risk, VerificationFailed, with_oversight
from feedback_middleware.policies import crypto
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import contains, explained, tool_calls
from tests.samples import completion, feedback_of, is_good, rejects


def explain(validator):
    return explained(validator, lambda prompt: "Explained.")


def as_rule(validator):
    return tool_calls({"send": None}, rules={"send": validator})


WRAPPERS = [all_of, explain, lambda v: named(v, "n"), lambda v: named(all_of(explain(v)), "n")]


def no_promise(answer: str):
    if "promise" in answer:
        raise RetryableFailure("promise")


def test_combinators_can_be_called_like_any_validator():
    assert all_of(is_good, contains("x"))("good x") is None
    assert feedback_of(all_of(is_good, rejects), "bad") == "Say good.\nTry again."
    assert feedback_of(soft(is_good), "bad") == "Say good."
    assert shadow(rejects)("bad") is None


def test_a_combinator_with_an_async_member_is_awaited():
    async def later(answer):
        await asyncio.sleep(0)
        rejects(answer)

    with pytest.raises(RetryableFailure, match="not good; never"):
        asyncio.run(all_of(is_good, later)("bad"))


def test_a_group_of_sync_checks_needs_no_await_inside_an_async_call(mode):
    def mine(answer):
        all_of(is_good, contains("a"))(answer)

    assert mode.decorated("bad", "a good one", validators=[mine])[1]() == "a good one"


@pytest.mark.parametrize("wrap", [*WRAPPERS, soft])
def test_a_validator_of_text_is_refused_a_response_wherever_it_stands(wrap):
    response, validators = completion("I promise"), [wrap(no_promise)]
    with pytest.raises(ConfigurationError, match="takes a str"):
        with_feedback(validators=validators)(lambda prompt: response)("task")
    with pytest.raises(ConfigurationError, match="takes a str"):
        run(request="task", invoke=lambda prompt: response, validators=validators)
    assert run(request="task", invoke=lambda prompt: {"a": 1}, validators=validators) == {"a": 1}


def test_a_validator_of_text_is_refused_as_a_tools_rule_and_as_a_verifier():
    with pytest.raises(ConfigurationError, match="takes a str"):
        as_rule(no_promise)(completion(None, calls=[("send", '{"text": "I promise"}')]))
    with pytest.raises(VerificationFailed, match="takes a str"):
        with_oversight(risk=Risk.LOW, verify=[no_promise])(lambda: completion("promise"))()


@pytest.mark.parametrize(
    "annotation",
    [str | None, Annotated[str, "x"], "t.Optional[Text]", str | list[str], NewType("N", str)],
)
def test_other_spellings_of_str_are_refused_a_response_too(annotation):
    def check(answer):
        pass

    check.__annotations__["answer"] = annotation
    with pytest.raises(ConfigurationError, match="takes a str"):
        all_of(check)(completion("text"))


@pytest.mark.parametrize("wrap", [*WRAPPERS, as_rule, lambda v: explain(as_rule(all_of(v)))])
def test_a_check_that_holds_a_mandatory_one_is_mandatory(wrap):
    with pytest.raises(ConfigurationError, match="without soft"):
        soft(wrap(crypto()))
    for option in ({"on_exhausted_retries": "return_last"}, {"stream": "live"}):
        with pytest.raises(ConfigurationError, match=r"rejected|before"):
            with_feedback(validators=[wrap(crypto())], **option)(ScriptedModel())


@pytest.mark.parametrize("wrap", [*WRAPPERS, as_rule])
def test_a_preference_stays_one_inside_another_check(mode, wrap):
    answer = completion(None, calls=[("send", json.dumps({"text": "x"}))])
    options = {"validators": [wrap(soft(rejects))], "max_attempts": 1}
    assert mode.decorated(answer, **options)[2]().outcome == "degraded"


def test_a_partial_of_a_policy_is_mandatory():
    with pytest.raises(ConfigurationError, match="without soft"):
        soft(functools.partial(crypto()))


@pytest.mark.parametrize("wrap", [lambda v: v, *WRAPPERS])
def test_calling_a_soft_check_does_not_make_the_caller_soft(mode, wrap):
    def house_rules(answer):
        soft(rejects)(answer)
        crypto()(answer)

    assert mode.decorated("Bitcoin", validators=[wrap(house_rules)], max_attempts=1)[2]().exhausted
    assert mode.decorated("Bitcoin", extract=house_rules, max_attempts=1)[2]().exhausted


def test_named_gives_a_name_and_a_rule(mode, telemetry):
    checks = [named(lambda a: None, "tone", rule="Be polite."), named(all_of(is_good), "both")]
    result = mode.decorated("good", validators=checks)[2]()
    assert telemetry.span_names[2:] == ["validate tone", "validate both"]
    assert result.rules == {"tone": "Be polite."}
    assert named(contains("x"), "x").rule == contains("x").rule


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: named(is_good, "a,b"), "no comma"),
        (lambda: named(is_good, "a", rule=""), "what is wanted"),
        (lambda: shadow(is_good, sample=2), "from 0 to 1"),
        (lambda: as_rule(shadow(is_good)), "outermost"),
        (lambda: all_of(named(crypto(action="redact"), "n")), "outside all_of"),
    ],
)
def test_a_wrong_combination_names_its_mend(make, said):
    with pytest.raises(ConfigurationError, match=said):
        make()


def test_combinators_pickle():
    check = pickle.loads(pickle.dumps(named(all_of(soft(is_good), contains("x")), "n")))
    assert "Say good." in feedback_of(check, "x")
