"""A decorated function keeps its options in another process, or cannot be sent there."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import pytest

from feedback_middleware import (
    Budget,
    ConfigurationError,
    Runner,
    Usage,
    record_usage,
    with_feedback,
)
from feedback_middleware.validators import contains

SCRIPT = """
    import inspect
    from concurrent.futures import ProcessPoolExecutor
    from joblib import Parallel, delayed
    from feedback_middleware import with_feedback
    from feedback_middleware.oversight import ActionBlocked, Decision, with_oversight
    from feedback_middleware.policies import pii
    from feedback_middleware.validators import contains

    @with_feedback(validators=[contains("good")])
    def ask(prompt):
        return "good" if "rejected" in prompt else "bad"

    @with_feedback(input_validators=[pii(action="mask")])
    def is_masked(prompt):
        return "@" not in prompt

    def refuse(action):
        return Decision.reject()

    @with_oversight(approver=refuse)
    def wire(amount):
        return "sent"

    class Bot:
        @with_feedback(validators=[contains("good")])
        def ask(self, prompt):
            return ask.__wrapped__(prompt)

    def outcome(function, argument):
        try:
            return function(argument)
        except ActionBlocked:
            return "blocked"

    def passed_at(function, prompt):
        return len(function.full(prompt).history)

    if __name__ == "__main__":
        assert inspect.isfunction(ask)
        jobs = [
            (outcome, ask, "task", "good"),
            (passed_at, ask, "task", 2),
            (outcome, ask.with_options(validators=[contains("bad")]), "task", "bad"),
            (outcome, Bot().ask, "task", "good"),
            (outcome, is_masked, "jo@example.org", True),
            (outcome, wire, 5, "blocked"),
        ]
        with ProcessPoolExecutor(1) as pool:
            assert [pool.submit(*job[:3]).result() for job in jobs] == [job[3] for job in jobs]
        a_lambda = with_feedback(validators=[contains("rejected")])(lambda prompt: prompt)
        jobs.append((passed_at, a_lambda, "task", 2))
        results = Parallel(2)(delayed(job[0])(*job[1:3]) for job in jobs)
        assert results == [job[3] for job in jobs], results
        assert Parallel(2)([delayed(ask)("task")]) == ["good"]
"""


def test_what_a_script_defines_keeps_its_options_in_a_pool_and_under_joblib(tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    ran = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr


@with_feedback(validators=[contains("good")])
def ask(prompt):
    record_usage(Usage(5, 5))
    return "good" if "rejected" in prompt else "bad"


def test_cloudpickle_keeps_the_options_of_a_local_function_and_of_a_copy():
    local = with_feedback(validators=[contains("rejected")])(lambda prompt: prompt)
    twin = pickle.loads(cloudpickle.dumps(local))
    assert len(twin.full("task").history) == 2
    once = pickle.loads(cloudpickle.dumps(ask.with_options(max_attempts=1)))
    assert once.full("task").outcome == "exhausted"


@pytest.mark.parametrize("function", [ask, Runner(invoke=str)])
def test_a_function_is_not_sent_out_of_a_budget_block(function):
    with Budget(max_tokens=99), pytest.raises(ConfigurationError, match="one process only"):
        cloudpickle.dumps(function)
    assert pickle.loads(pickle.dumps(function)) == function


def test_a_pools_own_thread_does_not_send_it_either():
    spawning = multiprocessing.get_context("spawn")
    with Budget(max_cost=1), ProcessPoolExecutor(1, spawning) as pool:
        assert "one process only" in str(pool.submit(ask, "task").exception())


def work(prompt):
    return ask(prompt)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_spend_a_blocks_total_again():
    forking = multiprocessing.get_context("fork")
    with Budget(max_tokens=99), ProcessPoolExecutor(1, forking) as pool:
        assert "spend all of it again" in str(pool.submit(work, "task").exception())
