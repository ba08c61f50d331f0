"""A large case is written after its call only where its process will wait for that."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import pytest

from feedback_middleware import with_feedback
from feedback_middleware.replay import save_cases
from feedback_middleware.validators import contains
from tests.replay.samples import lines_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the call writes")

#: Its writer is slowed down, so that every process is told to end while it is still writing.
APP = """
import os, time
from feedback_middleware import with_feedback
from feedback_middleware.replay import _appending, save_cases
from feedback_middleware.validators import contains

write = _appending.CaseFile._write
_appending.CaseFile._write = lambda *args: time.sleep(0.5) or write(*args)

@with_feedback(validators=[contains("good")], max_attempts=1, on_finish=save_cases("cases.jsonl"))
def ask(prompt, document):
    return "bad"

def call(prompt):
    "Whether the call left its case to be written later."
    ask.full(prompt, b"%PDF-" + bytes(7_000_000))
    return not os.path.exists("cases.jsonl") or f'"{prompt}"' not in open("cases.jsonl").read()
"""
ENV = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}


@pytest.fixture
def run(tmp_path, path):
    """Runs a program beside the app, and gives the prompts of the cases that it leaves."""
    (tmp_path / "app.py").write_text(APP)

    def run(program):
        command = [sys.executable, "-c", program]
        subprocess.run(command, check=True, cwd=tmp_path, env=ENV, timeout=120)
        return [case["input"]["prompt"] for case in lines_in(path)]

    return run


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    "pool", ["context.Pool(2)", "concurrent.futures.ProcessPoolExecutor(2, context)"]
)
def test_a_pools_worker_writes_in_the_call(run, pool, method):
    program = f"""
import app, concurrent.futures, multiprocessing
context = multiprocessing.get_context("{method}")
with {pool} as pool:
    assert not any(pool.map(app.call, "abc"))
assert len(open("cases.jsonl").readlines()) == 3
"""
    assert sorted(run(program)) == list("abc")


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_joblibs_workers_write_in_the_call(run, backend):
    pytest.importorskip("joblib")
    program = f"""
import app, joblib
assert not any(joblib.Parallel(2, "{backend}")(map(joblib.delayed(app.call), "abc")))
"""
    assert sorted(run(program)) == list("abc")


def test_a_replay_waits_for_the_writers(run):
    program = """
import app
from feedback_middleware.replay import replay
assert all(map(app.call, "abc"))
assert replay(app.ask, "cases.jsonl", recorded=True).cases == 3
"""
    assert sorted(run(program)) == list("abc")


def test_more_media_than_one_system_call_takes_is_written_whole(path):
    files = [b"%PDF-" + bytes(number) for number in range(600)]
    ask = with_feedback(validators=[contains("good")], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt, files: "bad").full("Read these.", files)
    [case] = lines_in(path)
    assert [base64.b64decode(each["$value"]) for each in case["input"]["files"]] == files


def test_a_call_writes_its_own_case_where_no_thread_would_be_waited_for(run):
    program = """
import atexit, os
def in_a_fork(prompt):
    if os.fork() == 0:
        import app
        app.call(prompt)
        os._exit(0)
    os.wait()
in_a_fork("imported in a fork")
import app
in_a_fork("in a fork")
atexit.register(app.call, "at exit")
assert app.call("last of all")
"""
    assert run(program) == ["imported in a fork", "in a fork", "last of all", "at exit"]


def test_so_does_a_fork_in_a_sandbox_that_gives_no_flags(run):
    program = """
import app, os, pathlib
pathlib.Path.read_bytes = lambda path: b"2 (python) R 1 1 1 0 0 0 0 0 0 0"
if os.fork() == 0:
    app.call("in a fork")
    os._exit(0)
os.wait()
"""
    assert run(program) == ["in a fork"]
