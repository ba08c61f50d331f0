"""A large case is written after its call has returned, and is whole however its process ends."""

import base64
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from feedback_middleware import with_feedback
from feedback_middleware.policies import Policy, pii
from feedback_middleware.replay import _appending, _redacting, _writers, replay, save_cases
from feedback_middleware.validators import contains
from tests.replay.samples import GOOD, echoing, lines_in

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs forks and signals")

#: Its writer is slowed down, so that every process is told to end while it is still writing.
APP = """
import os, time
from feedback_middleware import with_feedback
from feedback_middleware.replay import _appending, save_cases
from feedback_middleware.validators import contains

write = _appending.CaseFile.append
_appending.CaseFile.append = lambda *args: time.sleep(0.5) or write(*args)

@with_feedback(validators=[contains("good")], max_attempts=1, on_finish=save_cases("cases.jsonl"))
def ask(prompt, document):
    return "bad"

def call(prompt):
    "Whether the call left its case to be written later."
    ask.full(prompt, b"%PDF-" + bytes(7_000_000))
    return not os.path.exists("cases.jsonl") or f'"{prompt}"' not in open("cases.jsonl").read()

def serve(environ, start_response):
    start_response("200 OK", [])
    return [str(call("a") if environ["PATH_INFO"] == "/ask" else "").encode()]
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
def test_a_pools_worker_writes_after_the_call_and_loses_nothing(run, pool, method):
    program = f"""
import app, concurrent.futures, multiprocessing
context = multiprocessing.get_context("{method}")
with {pool} as pool:
    assert all(pool.map(app.call, "abc"))
assert len(open("cases.jsonl").readlines()) == 3
"""
    assert sorted(run(program)) == list("abc")


def test_a_worker_that_is_terminated_in_a_task_still_dies_of_the_signal(run):
    program = """
import app, multiprocessing, os, signal, time
context = multiprocessing.get_context("fork")
has_called = context.Event()
def work():
    assert app.call("a")
    if (child := os.fork()) == 0:
        os.kill(os.getpid(), signal.SIGTERM)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGTERM
    has_called.set()
    time.sleep(100)
worker = context.Process(target=work, daemon=True)
worker.start()
assert has_called.wait(60)
worker.terminate()
worker.join()
assert worker.exitcode == -signal.SIGTERM
"""
    assert run(program) == ["a"]


def test_a_worker_that_is_stuck_after_its_writer_has_finished_can_be_terminated(run):
    program = """
import app, ctypes, multiprocessing, os, threading, time
reading, writing = os.pipe()
def work():
    assert app.call("a")
    while threading.active_count() > 2:
        time.sleep(0.01)
    libc = ctypes.PyDLL(None)  # it keeps the interpreter's lock, as a runaway regex does
    libc.write(writing, b"!", 1)
    while True:
        libc.pthread_mutex_lock(mutex)
mutex = ctypes.create_string_buffer(128)
worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
worker.start()
os.read(reading, 1)
time.sleep(0.2)
worker.terminate()
worker.join(20)
has_ended = not worker.is_alive()
worker.kill()
assert has_ended
"""
    assert run(program) == ["a"]


def test_a_handler_that_came_and_went_loses_no_case(run):
    program = """
import app, multiprocessing, signal
def work(prompt):
    signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: None))
    return app.call(prompt)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert all(pool.map(work, "ab"))
"""
    assert sorted(run(program)) == list("ab")


def test_a_handler_that_is_set_beside_a_writer_outlasts_it(run):
    program = """
import app, multiprocessing, os, signal, threading, time
def work():
    assert app.call("a")
    signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    while threading.active_count() > 2:
        time.sleep(0.01)
    signal.raise_signal(signal.SIGTERM)
worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
worker.start()
worker.join()
assert worker.exitcode == 7
"""
    assert run(program) == ["a"]


@pytest.mark.parametrize(
    "task", ["time.sleep(100)", "hashlib.pbkdf2_hmac('sha1', b'', b'', 2**30)"]
)
def test_the_handler_of_our_telemetry_waits_for_the_writers(run, task):
    pytest.importorskip("opentelemetry.sdk")
    program = f"""
import app, hashlib, multiprocessing, os, signal, time
os.environ["OTEL_TRACES_EXPORTER"] = "console"
from feedback_middleware import configure_telemetry
context = multiprocessing.get_context("fork")
has_called, is_left = context.Event(), context.Value("b")
def work():
    configure_telemetry()
    app._appending.CaseFile.append = lambda *args: time.sleep(1.5) or app.write(*args)
    is_left.value = app.call("a") and callable(signal.getsignal(signal.SIGTERM))
    has_called.set()
    {task}
worker = context.Process(target=work, daemon=True)
worker.start()
assert has_called.wait(60)
time.sleep(0.1)
worker.terminate()
worker.join()
assert is_left.value and worker.exitcode < 0
"""
    assert run(program) == ["a"]


def test_but_not_for_one_that_needs_a_lock_of_the_interrupted_task(run):
    pytest.importorskip("opentelemetry.sdk")
    program = """
import app, logging, multiprocessing, os, signal
os.environ["OTEL_TRACES_EXPORTER"] = "console"
from feedback_middleware import configure_telemetry
def work():
    configure_telemetry()
    logging.basicConfig()
    app._appending.CaseFile.append = lambda *args: app.write(*args) or logging.error("Full.")
    with logging.root.handlers[0].lock:
        app.call("a")
        signal.raise_signal(signal.SIGTERM)
worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
worker.start()
worker.join(60)
has_ended = not worker.is_alive()
worker.kill()
assert has_ended and worker.exitcode < 0
"""
    assert run(program) == ["a"]


def test_a_workers_own_handler_is_left_alone(run):
    program = """
import app, multiprocessing, os, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert not pool.apply(app.call, "a")
"""
    assert run(program) == ["a"]


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_a_replay_waits_for_the_writers_of_joblibs_workers(run, backend):
    pytest.importorskip("joblib")
    program = f"""
import app, joblib
from feedback_middleware.replay import replay
assert all(joblib.Parallel(2, "{backend}")(map(joblib.delayed(app.call), "abc")))
assert replay(app.ask, "cases.jsonl", recorded=True).cases == 3
"""
    assert sorted(run(program)) == list("abc")


def test_a_replay_says_so_if_another_process_is_still_writing(run):
    program = """
import app, logging.handlers, subprocess, sys
from feedback_middleware.replay import _writers, replay
service = '''
import app, sys
app.ask.full("a", None)
app._appending.CaseFile.append = lambda *args: sys.stdin.read() or app.write(*args)
print(app.call("b"), flush=True)
'''
logging.root.addHandler(log := logging.handlers.BufferingHandler(100))
_writers._PATIENCE_SECONDS = 0.05
with subprocess.Popen([sys.executable, "-c", service], stdin=-1, stdout=-1) as other:
    other.stdout.readline()
    early = replay(app.ask, "cases.jsonl", recorded=True)
assert early and early.cases == 1 and "the newest cases may be missing" in str(early)
assert early.notes[0] in [record.getMessage() for record in log.buffer]
late = replay(app.ask, "cases.jsonl", recorded=True)
assert late.cases == 2 and not late.notes
"""
    assert sorted(run(program)) == list("ab")


def test_a_replay_ends_though_its_own_process_keeps_a_writer_busy(path, monkeypatch):
    monkeypatch.setattr(_writers, "_PATIENCE_SECONDS", 0.05)
    has_ended = threading.Event()

    def another_call():
        if not has_ended.wait(0.01):
            _writers.leave_to_writer(_writers.Job(lambda: another_call(), 0, 1), str(path))

    asking(path)(PROSE)
    another_call()
    try:
        result = replay(echoing(), path, recorded=True)
    finally:
        has_ended.set()
    assert result.cases == 1 and "still busy" in str(result)


def test_a_replay_reads_the_rest_of_a_line_that_is_being_written(path, monkeypatch):
    set_lock = _appending._set_lock

    def finish_the_line(*args, **options):
        monkeypatch.undo()
        writing.write(b'"good"}\n')
        set_lock(writing, is_held=False)
        set_lock(*args, **options)

    with path.open("ab", buffering=0) as writing:
        set_lock(writing, is_held=True)
        writing.write(b'{"input": ')
        monkeypatch.setattr(_appending, "_set_lock", finish_the_line)
        assert replay(echoing(), path).figures.passed == 1


@pytest.mark.parametrize("flags", [[], ["--preload"]])
def test_gunicorns_worker_writes_after_the_call_and_loses_nothing(run, tmp_path, path, flags):
    pytest.importorskip("gunicorn")
    httpx = pytest.importorskip("httpx")
    from tests.e2e import servers

    address = f"127.0.0.1:{servers.free_port()}"
    command = [sys.executable, "-m", "gunicorn", f"--bind={address}", "--no-control-socket"]
    command += [*flags, "app:serve"]
    is_ready = servers.answers(f"http://{address}")
    with servers.running(command, is_ready, cwd=tmp_path, env=ENV) as gunicorn:
        assert httpx.get(f"http://{address}/ask", timeout=60).text == "True"
        gunicorn.terminate()
        gunicorn.wait(60)
    assert len(lines_in(path)) == 1


def test_a_call_writes_its_own_case_where_no_thread_would_be_waited_for(run):
    program = """
import atexit, os, sys
def in_a_fork(prompt):
    if os.fork() == 0:
        import app
        app.call(prompt)
        os._exit(0)
    os.wait()
if sys.platform == "linux":
    in_a_fork("imported in a fork")
import app
in_a_fork("in a fork")
atexit.register(app.call, "at exit")
assert app.call("last of all")
"""
    first = ["imported in a fork"] if sys.platform == "linux" else []
    assert run(program) == [*first, "in a fork", "last of all", "at exit"]


def test_so_does_a_fork_in_a_sandbox_that_gives_no_flags(run):
    program = """
import os, pathlib
read = pathlib.Path.read_bytes
no_flags = b"2 (python) R 1 1 1 0 0 0 0 0 0 0"
pathlib.Path.read_bytes = lambda path: no_flags if path.name == "stat" else read(path)
if os.fork() == 0:
    import app
    app.call("in a fork")
    os._exit(0)
os.wait()
"""
    assert run(program) == ["in a fork"]


def test_more_media_than_one_system_call_takes_is_written_whole(path):
    files = [b"%PDF-" + bytes(number) for number in range(600)]
    ask = with_feedback(validators=[contains("good")], max_attempts=1, on_finish=save_cases(path))
    ask(lambda prompt, files: "bad").full("Read these.", files)
    [case] = lines_in(path)
    assert [base64.b64decode(each["$value"]) for each in case["input"]["files"]] == files


CARD, PROSE = "4111 1111 1111 1111", "The parcel came late, and wet. " * 1000


@pytest.fixture
def scan(monkeypatch, path):
    """No thread but the test's own can scan a case until this is set."""
    may_scan, find, own = threading.Event(), _redacting.Redaction.find, threading.current_thread()

    def held(redaction):
        assert threading.current_thread() is own or may_scan.wait(60)
        return find(redaction)

    monkeypatch.setattr(_redacting.Redaction, "find", held)
    yield may_scan
    may_scan.set()
    _writers.wait_for_writers(path)


def asking(path, *checks, answer="bad", system=""):
    @with_feedback(validators=[GOOD, *checks], max_attempts=1, on_finish=save_cases(path))
    def ask(prompt, system=system, **others):
        return answer

    return ask.full


@pytest.mark.parametrize("rows", [100, 1000])
def test_an_attached_text_is_scanned_after_the_call_as_it_was_in_the_call(path, scan, rows):
    text = f"jo,{CARD},plumqzvorkatwix\n" * rows
    file = {"type": "file", "mime_type": "text/csv", "base64": base64.b64encode(text.encode())}
    file["base64"] = file["base64"].decode()
    login, answer = {"password": "plumqzvorkatwix"}, {"said": "It is qzvorkatw"}
    result = asking(path, pii(), answer=answer, system=login)("Read it.", file=file)
    assert not path.exists()
    for edited in (file, login, answer):
        edited.clear()
    scan.set()
    [case] = lines_in(path)
    saved = base64.b64decode(case["input"]["file"]["base64"]).decode()
    assert saved == "jo,<CARD_1>,<SECRET_1>\n" * rows and "qzvorkat" not in path.read_text()
    assert case["answers"][0]["response"]["said"].startswith("It is <") and result.history


def test_so_is_one_that_is_a_field_of_a_record(path, scan):
    data = base64.b64encode(f"jo,{CARD}\n".encode() * 100).decode()
    file = SimpleNamespace(mime_type="text/csv", data=data)
    asking(path)(PROSE, file=file)
    vars(file).clear()
    scan.set()
    [case] = lines_in(path)
    assert base64.b64decode(case["input"]["file"]["data"]) == b"jo,<CARD_1>\n" * 100


@pytest.mark.parametrize("system", [PROSE, "+44 20 7946 0958, " * 40], ids=["long", "digits"])
def test_so_is_a_default_which_is_not_saved(path, scan, system):
    asking(path, system=system)("Hi")
    assert not path.exists()


@pytest.mark.parametrize(
    "data",
    [
        {f"{PROSE[:600]}{letter}": True for letter in "abcdefghijklmnopqrst"},
        list(range(4158675309, 4158675409)),
        "包裹迟到了" * 800,
        "data:text/csv;base64," + base64.b64encode(b"+44 20 7946 0958, " * 25).decode(),
    ],
    ids=["keys", "numbers", "chinese", "attached"],
)
def test_so_is_whatever_else_is_slow_to_scan(path, scan, data):
    asking(path)("Hi", data=data)
    assert not path.exists()


def test_an_everyday_case_is_written_when_its_call_returns(path, scan):
    message = {"role": "assistant", "content": "That is bad. " * 20}
    response = pytest.importorskip("openai.types.chat").ChatCompletion(
        id="chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT",
        created=1741569952,
        model="gpt-4.1-2025-04-14",
        object="chat.completion",
        choices=[{"index": 0, "finish_reason": "stop", "message": message}],
        usage={"prompt_tokens": 519, "completion_tokens": 80, "total_tokens": 599},
    )
    ask = with_feedback(validators=[GOOD], on_finish=save_cases(path))(lambda prompt: response)
    assert len(ask.full("The parcel came late, and wet. " * 70).history) == 3
    assert path.exists()


def test_a_burst_of_calls_waits_for_no_scan_and_keeps_its_order(path, scan):
    ask = asking(path)
    for number in range(40):
        ask("Hi" if number % 2 else PROSE, number=number)
    assert not path.exists()
    scan.set()
    assert [case["input"]["number"] for case in lines_in(path)] == list(range(40))


@pytest.mark.parametrize("limit", ["_MOST_BYTES_WAITING", "_MOST_JOBS_WAITING"])
def test_a_call_writes_its_own_case_once_too_much_is_waiting(path, scan, monkeypatch, limit):
    monkeypatch.setattr(_writers, limit, 1)
    asking(path)(PROSE, number=1)
    asking(path)(PROSE, number=2)
    scan.set()
    assert [case["input"]["number"] for case in lines_in(path)] == [2, 1]


def test_so_it_does_if_a_reader_could_not_see_its_writer(path, scan):
    with _writers._folder_lock(path, is_shared=False):
        asking(path)(PROSE)
    assert path.exists()


def test_a_users_rule_and_allow_list_are_asked_in_the_call(path, scan):
    names, allowed = ["Mira"], ["help@shop.example"]
    rule = Policy("names", lambda text: [name for name in names if name in text], private=True)
    asking(path, rule, pii(allow=lambda call: allowed))(f"{PROSE}Mira help@shop.example jo@a.org")
    assert not path.exists()
    names[:], allowed[:] = [], ["jo@a.org"]
    scan.set()
    assert lines_in(path)[0]["input"]["prompt"] == f"{PROSE}<NAMES_1> help@shop.example <EMAIL_1>"


def test_a_case_that_cannot_be_written_is_logged_and_spoils_no_other(path, scan, caplog):
    run = "A1b2" * 400
    asking(path)(PROSE, photo=f"data:image/png;base64,{run}<jo@a.org>{run}")
    asking(path)("Hi")
    scan.set()
    assert len(lines_in(path)) == 1 and "A case was not saved" in caplog.text


def test_a_fork_begins_once_the_writer_has_finished(run):
    program = """
import app, os
assert app.call("a")
if os.fork() == 0:
    os._exit(not os.path.exists("cases.jsonl"))
assert os.wait()[1] == 0
"""
    assert run(program) == ["a"]


def test_a_fork_can_scan_though_another_thread_was_loading_a_phone_region(run):
    program = """
import app, os, phonenumbers, signal
phonenumbers.PhoneMetadata._metadata_lock.acquire()
if os.fork() == 0:
    signal.alarm(30)
    app.ask.full("Ring +49 30 9018 2024", None)
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert run(program) == ["Ring <PHONE_1>"]


def test_no_call_waits_for_the_price_list_to_load(run):
    pytest.importorskip("genai_prices")
    program = """
import app, sys
assert "genai_prices.data" in sys.modules
app.ask.full("a", None)
"""
    assert run(program) == ["a"]
