"""The example of the whole story, and the benchmark that is built on `replay`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.replay.samples import GOOD
from tests.samples import completion


def test_the_example_goes_from_a_changed_model_to_a_gate():
    command = [sys.executable, "-m", "examples.triage"]
    told = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert re.findall(r"exit code (\d)", told.stdout) == list("00010"), told.stderr
    story = (
        r"spring +60 +9\d\.\d%.*autumn +60 +[23]\d\.\d%.*Clearly better.*Clearly worse.*No clear"
    )
    assert re.search(story, told.stdout, re.DOTALL)


def test_the_benchmark_of_strategies_tells_valid_from_right():
    pytest.importorskip("openai")
    from benchmarks.strategies import report
    from benchmarks.strategies.arms import run_arms
    from benchmarks.strategies.tasks import Task

    asked = set()

    class HeedsFeedback:
        async def complete(self, messages, attempt, sample):
            asked.add((len(messages), attempt, sample))
            return completion("good" if len(messages) > 1 else "bad")

    messages = [{"role": "user", "content": "task"}]
    tasks = [Task(n, messages, [GOOD], is_right=lambda answer, n=n: n == 0) for n in range(2)]
    results = run_arms(["blind", "bare"], tasks, HeedsFeedback(), rounds=2, concurrency=2)
    assert report.pass_rates(results["blind"]) == [0, 0]
    assert report.pass_rates(results["bare"]) == [100, 100]
    assert report.right_rates(results["bare"], tasks) == [100, 0]
    sent = [(1, 1), (1, 2), (1, 3), (3, 2)]
    assert asked == {(*request, sample) for request in sent for sample in (1, 2)}
