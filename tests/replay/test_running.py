import dataclasses
import functools
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from feedback_middleware import Budget, ConfigurationError, RetryableFailure, with_feedback
from feedback_middleware.oversight import Decision, QueueApprover, with_oversight
from feedback_middleware.policies import pii
from feedback_middleware.replay import replay, save_cases
from feedback_middleware.testing import ScriptedModel, tool_call
from feedback_middleware.validators import contains
from tests.replay.samples import GOOD, cases_of, echoing, lines_in, outcomes_of
from tests.samples import TASK, completion


def test_each_case_ends_as_its_call_does(mode):
    def ask(prompt):
        return prompt.partition("\n")[0]

    cases = [*cases_of("good", "bad"), {"inputs": {"prompt": "good!"}, "expected": "good"}]
    result = replay(with_feedback(validators=[GOOD])(mode.function(ask)), cases)
    assert outcomes_of(result) == ["passed", "exhausted", "wrong"]
    assert (result.figures.passed, result.figures.failed) == (1, 2)
    assert "'good!', and \"good\" was expected" in str(result)


@pytest.mark.parametrize("answer", ["good, but wrong", "rejected"])
def test_a_missed_expected_value_fails_the_gate_until_a_baseline_has_it(tmp_path, answer):
    ask, baseline = echoing(), tmp_path / "baseline.jsonl"
    right = {"id": "right", "input": "good", "expected": "good"}
    wrong = {"id": "wrong", "input": answer, "expected": "good"}
    assert replay(ask, [right, {"input": "rejected, but expects nothing"}])
    result = replay(ask, [right, wrong])
    assert not result and "not given in 1 case" in str(result) and "--save" in str(result)

    assert replay(ask, [right], save=baseline)
    result = replay(ask, [right, wrong], baseline=baseline)
    assert not result and "Failed, and new, 1 case:\n    wrong" in str(result)

    assert replay(ask, [right, wrong], save=baseline)
    assert replay(ask, [right, wrong], baseline=baseline)
    assert replay(ask, [right, wrong], strategies=["blind", "append"])


def test_a_method_a_partial_and_a_generator_can_be_replayed():
    class Bot:
        @with_feedback(validators=[GOOD])
        def ask(self, model, prompt):
            yield from (model, "!")

    cases = [{"input": {"prompt": "hi", "model": "bad"}}]
    assert outcomes_of(replay(Bot().ask, cases)) == ["exhausted"]
    assert outcomes_of(replay(functools.partial(Bot().ask, model="good"), cases)) == ["passed"]
    assert outcomes_of(replay(functools.partial(Bot().ask, "good"), cases)) == ["passed"]


@dataclasses.dataclass
class Order:
    total: Decimal
    tags: tuple = ()


@pytest.mark.parametrize(
    ("output", "expected", "is_right"),
    [
        (" cafe\u0301\n", "café", True),
        ("5\xa0kg", "5 kg", True),
        (42, "42", True),
        ("Billing", "billing", False),
        (completion("42"), 42, True),
        ('{"a": 1, "b": 2}', {"a": 1}, True),
        ({"a": 1}, {"a": True}, False),
        ({"a": 1}, {"b": None}, False),
        ({"a": 1}, {}, False),
        ([1, 2], [1], False),
        (Order(Decimal("12.10"), ("x",)), {"total": 12.1, "tags": ["x"]}, True),
        (False, False, True),
        (1, 0, False),
        ("text", lambda output: output == "other", False),
    ],
)
def test_an_expected_value_is_compared(output, expected, is_right):
    result = replay(with_feedback()(lambda prompt: output), [{"input": "", "expected": expected}])
    assert outcomes_of(result) == ["passed" if is_right else "wrong"]


def test_an_async_function_as_the_expected_value_is_awaited():
    async def is_short(output):
        return len(output) < 5

    cases = [{"input": prompt, "expected": is_short} for prompt in ("good", "good, but long")]
    assert outcomes_of(replay(echoing(), cases)) == ["passed", "wrong"]


def test_a_regression_fails_and_names_its_cases(path):
    replay(echoing(), cases_of(*["good"] * 30, "bad"), save=path)
    result = replay(echoing(), cases_of(*["bad"] * 8, *["good"] * 23), baseline=path)
    assert not result and result.comparison.verdict == "regression"
    assert [case.id for case in result.broken()] == [f"c{n}" for n in range(8)]
    assert [case.id for case in result.fixed()] == ["c30"]
    tokens = result.comparison.changes["tokens"]
    assert tokens.after - tokens.before == pytest.approx(7 * 20 / 31) and tokens.low > 0


def test_a_failed_run_never_replaces_its_baseline(path):
    replay(echoing(), cases_of(*["good"] * 9), save=path)
    before = path.read_bytes()
    assert not replay(echoing(), cases_of(*["bad"] * 9), baseline=path, save=path)
    assert path.read_bytes() == before and len(lines_in(path.with_suffix(".jsonl.new"))) == 10


def test_a_result_holds_no_text_and_overwrites_no_cases(path, tmp_path):
    path.write_text('{"input": "private words", "expected": "more words"}')
    replay(echoing(validators=[]), path, save=tmp_path / "result")
    assert "words" not in (tmp_path / "result").read_text()
    with pytest.raises(ConfigurationError, match="not overwritten"):
        replay(echoing(), path, save=path)
    with pytest.raises(ConfigurationError, match="Line 1 of the baseline"):
        replay(echoing(), path, baseline=path)


def test_a_crash_an_error_and_a_missing_case_each_fail(path):
    def crashes(answer):
        raise KeyError("oops")

    replay(echoing(), cases_of("good", "good"), save=path)
    assert replay(echoing(), cases_of("good"), baseline=path).problems == ["1 case is missing."]
    crashed = replay(echoing(validators=[crashes]), cases_of("good"))
    assert crashed.problems == ["A check crashed in 1 case."] and "KeyError" in str(crashed)
    down = replay(with_feedback()(lambda prompt: 1 / 0), cases_of(*"a" * 50), concurrency=1)
    assert not down and down.figures.errors == 10 and len(list(down.missing())) == 40


def test_cases_run_at_once_and_each_is_repeated():
    together = threading.Barrier(3, timeout=60)
    ask = with_feedback()(lambda prompt: str(together.wait()))
    result = replay(ask, cases_of(*"abc"), concurrency=3, repeat=2)
    assert result and result.figures.outcomes == {"passed": 6}


def test_budgets_hold():
    result = replay(echoing(budget=Budget(max_tokens=15)), cases_of("bad"))
    assert outcomes_of(result) == ["budget_exceeded"] and result.figures.means["attempts"] == 2
    with Budget(max_cost=0.025) as spent:
        result = replay(echoing(), cases_of(*["good"] * 9), concurrency=1)
    assert spent.usage.total_tokens == 30 and result.problems == ["6 cases are missing."]


@pytest.mark.parametrize("in_own_thread", [False, True])
def test_no_action_runs_and_no_approval_opens(mode, store, in_own_thread):
    done = []
    queued = with_oversight(approver=QueueApprover(store, wait=False))(lambda: done.append(1))
    approved = with_oversight(approver=lambda a: Decision.approve(), audit=store)(done.clear)

    def agent(prompt):
        action = queued if prompt == "queued" else approved
        with ThreadPoolExecutor(1) as pool:
            return str(pool.submit(action).result() if in_own_thread else action())

    done.append("untouched")
    result = replay(with_feedback()(mode.function(agent)), cases_of("queued", "approved"))
    assert (
        result.figures.errors == 2
        and done == ["untouched"]
        and store.events() == store.pending() == []
    )
    approved()
    assert done == []


def test_nothing_is_added_to_metrics_stores_files_or_learning(store, path, telemetry):
    inner = echoing(on_finish=[store.record, save_cases(path)], remind=True)
    outer = with_feedback(on_finish=store.record)(lambda prompt: inner.full(prompt).outcome)
    for function in (inner, outer):
        replay(function, cases_of(*["bad"] * 9))
    assert store.events() == [] and not path.exists()
    assert telemetry.metric("feedback.calls") == telemetry.metric("feedback.tokens") == 0
    assert all(span.attributes["feedback.replay"] for span in telemetry.spans)
    assert inner.full("good").last_request == "good"


def test_recorded_checks_the_saved_answers_and_calls_no_model(mode, path, tmp_path):
    def never(messages, client):
        raise AssertionError

    for answers in (["bad", "good"], ["bad", "a good refund"], [RetryableFailure("no"), "bad"]):
        options = {"validators": [GOOD], "max_attempts": 2, "on_finish": save_cases(path)}
        mode.decorated(*answers, **options)[2](client=object())
    ask = with_feedback(validators=[GOOD], escalate={2: never})(mode.function(never))
    saved = tmp_path / "result"
    assert outcomes_of(replay(ask, path, recorded=True, save=saved)) == ["passed"] * 2 + [
        "exhausted"
    ]
    stricter = ask.with_options(validators=[contains("refund")])
    result = replay(stricter, path, recorded=True, baseline=saved)
    assert not result and outcomes_of(result) == ["exhausted", "passed", "exhausted"]
    with pytest.raises(ConfigurationError, match=r"partial\(.*never, client=\.\.\.\)"):
        replay(ask, path)
    with pytest.raises(ConfigurationError, match="saved with --recorded"):
        replay(ask, path, baseline=saved)


def test_an_answer_does_not_pass_because_its_finding_was_replaced(path):
    ask = echoing(validators=[pii()], on_finish=save_cases(path))
    ask.full("Ask mira@example.org")
    result = replay(ask, path, recorded=True)
    assert outcomes_of(result) == ["exhausted"] and result.figures.rejected_by == {"pii": 1}


def test_strategies_go_on_from_the_same_first_answers(mode):
    firsts = []

    def copies_what_it_is_shown(messages):
        if messages == TASK:
            firsts.append(1)
        is_told = len(messages) == 1 and "good" in messages[0]["content"]
        return completion("good" if is_told else "bad")

    ask = with_feedback(validators=[GOOD])(mode.function(copies_what_it_is_shown))
    ways = ["append", "restate", "auto"]
    result = replay(ask, cases_of(*[TASK] * 20), strategies=ways, concurrency=1)
    attempts = {name: each.means["attempts"] for name, each in result.strategies.items()}
    assert len(firsts) == 20 and 2 == attempts["restate"] < attempts["auto"] < attempts["append"]
    assert result.strategies["restate"].means["tokens"] == 220
    assert result.leads["restate"].verdict == "improvement"
    assert len(mode.wait(ask.full(TASK)).history) == 3  # what auto learned stayed in the replay
    assert replay(ask, cases_of(TASK), strategies=["auto", "blind"]).figures.failed == 1


def test_a_feedback_parameter_stays_empty_in_a_blind_retry(path):
    given = []

    @with_feedback(validators=[GOOD], on_finish=save_cases(path))
    def ask(topic, feedback=None):
        given.append(feedback)
        return "bad" if feedback is None else "good"

    ask("cats")
    assert outcomes_of(replay(ask, path, recorded=True)) == ["passed"]
    result = replay(ask, path, strategies=["blind", "auto"])
    assert [each.passed for each in result.strategies.values()] == [0, 1]
    assert given[2:5] == [None] * 3


def test_a_saved_answer_keeps_its_attributes(path):
    checks = [lambda answer: GOOD(answer.choices[0].message.tool_calls[0].function.name)]
    model = ScriptedModel(tool_call("bad"), tool_call("good"))
    ask = with_feedback(validators=checks, on_finish=save_cases(path))(model)
    ask(TASK)
    assert outcomes_of(replay(ask, path, recorded=True)) == ["passed"]


def test_memory_does_not_follow_the_number_of_cases(path, tmp_path):
    def peak(count):
        path.write_text("".join(f'{{"input": "good {n} {"x" * 2000}"}}\n' for n in range(count)))
        tracemalloc.start()
        try:
            assert replay(echoing(), path, save=tmp_path / "result").figures.passed == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The lesser of two, as one of the interpreter's own tables may grow during either.
    assert peak(50) * 1.5 > min(peak(300), peak(300))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"function": print}, "@with_feedback"),
        ({"cases": {"input": "a"}}, "list of dicts"),
        ({"cases": []}, "no case"),
        ({"cases": "absent.jsonl"}, "Cannot read absent.jsonl"),
        ({"baseline": "absent.json"}, "Make one with --save"),
        ({"save": "absent/result"}, "folder that exists"),
        ({"repeat": 0}, "at least 1"),
        ({"recorded": True}, "Case 1 .* no saved answer"),
        ({"strategies": ["blind", "louder"]}, "two or more of blind"),
        ({"strategies": ["blind", "auto"], "recorded": True}, "Leave out"),
    ],
)
def test_a_mistake_is_named_before_any_call(arguments, said):
    ask = with_feedback()(lambda prompt: pytest.fail("It was called."))
    with pytest.raises(ConfigurationError, match=said):
        replay(**{"function": ask, "cases": cases_of("a"), **arguments})
