"""An action in another process, which cannot tell the attempt that it has run."""

import asyncio
import contextlib
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

from feedback_middleware import (
    Budget,
    ConfigurationError,
    ExhaustedRetriesError,
    TerminalFailure,
    with_feedback,
)
from feedback_middleware.oversight import Risk, Store, with_oversight
from feedback_middleware.policies import pii
from feedback_middleware.validators import contains

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=multiprocessing.get_all_start_methods())
def context(request):
    return multiprocessing.get_context(request.param)


@pytest.fixture
def fork():
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    return multiprocessing.get_context("fork")


@pytest.fixture
def paid(tmp_path):
    (path := tmp_path / "paid").touch()
    return path


def pay(paid, kind="plain"):
    options = {"idempotent": kind == "idempotent"}
    if kind == "keyed":
        options = {"key": lambda call: "job-1", "audit": Store(paid.with_name("actions.db"))}

    @with_oversight(risk=Risk.LOW, name="pay", **options)
    def action():
        with paid.open("a") as file:
            file.write("$")

    action()


def in_a_failing_call(work, *args):
    @with_feedback(validators=[contains("good")])
    def ask(prompt):
        work(*args)
        return "bad"

    ask("Pay.")


def in_a_process(context, work, *args):
    process = context.Process(target=work, args=args)
    process.start()
    process.join()


def in_a_thread(work, *args):
    thread = threading.Thread(target=work, args=args)
    thread.start()
    thread.join()


def in_an_executor(context, work, *args):
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(work, *args).result()


def in_a_pool(context, work, *args):
    with context.Pool(1) as pool:
        pool.starmap(work, [args])


def test_a_process_that_an_attempt_starts_cannot_act(context, paid):
    with pytest.raises(ExhaustedRetriesError):
        in_a_failing_call(in_a_process, context, pay, paid)
    assert paid.read_text() == ""


@pytest.mark.parametrize("run", [in_an_executor, in_a_pool])
def test_a_job_in_a_process_pool_is_refused_and_told_of_keys(context, paid, run):
    with pytest.raises(ConfigurationError, match=r"pay did not run.*another process.*key="):
        in_a_failing_call(run, context, pay, paid)
    assert paid.read_text() == ""


@pytest.mark.parametrize("run", [in_a_process, in_an_executor])
def test_nor_can_its_threads_its_own_processes_or_its_own_calls(fork, paid, run):
    for inner in [(in_a_thread,), (in_a_process, fork), (in_a_failing_call,)]:
        with pytest.raises((ExhaustedRetriesError, ConfigurationError)):
            in_a_failing_call(run, fork, *inner, pay, paid)
    assert paid.read_text() == ""


def test_nor_can_a_bare_fork(fork, paid):
    def forking():
        if (child := os.fork()) == 0:
            try:
                pay(paid)
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    with pytest.raises(ExhaustedRetriesError):
        in_a_failing_call(forking)
    assert paid.read_text() == ""
    forking()
    assert paid.read_text() == "$"


@pytest.mark.parametrize(("kind", "payments"), [("keyed", "$"), ("idempotent", "$$$")])
def test_an_action_that_is_safe_to_call_again_runs(fork, paid, kind, payments):
    with pytest.raises(ExhaustedRetriesError):
        in_a_failing_call(in_an_executor, fork, pay, paid, kind)
    assert paid.read_text() == payments


def test_a_shared_pool_refuses_only_the_jobs_of_attempts(context, paid):
    with ProcessPoolExecutor(1, context) as pool:
        for _ in range(2):  # the first attempt starts its worker
            with pytest.raises(ConfigurationError):
                in_a_failing_call(lambda: pool.submit(pay, paid).result())
            pool.submit(pay, paid).result()
    assert paid.read_text() == "$$"


def serve(paid):
    with contextlib.suppress(TerminalFailure):
        in_a_failing_call(in_a_thread, pay, paid)


@pytest.mark.parametrize("run", [in_a_process, in_an_executor, in_a_pool])
def test_a_worker_that_no_attempt_started_guards_its_own_calls(fork, paid, run):
    run(fork, serve, paid)
    assert paid.read_text() == "$"


def test_a_process_pools_callback_ends_the_retries(fork, paid):
    with fork.Pool(1) as pool, pytest.raises(TerminalFailure):
        in_a_failing_call(lambda: pool.apply_async(int, callback=lambda _: pay(paid)).get())
    assert paid.read_text() == "$"


def write_to(paid, address):
    with_oversight(risk=Risk.LOW, idempotent=True)(lambda to: paid.write_text(to))(address)


def test_a_job_never_gets_the_value_of_the_call_that_started_its_worker(context, paid):
    with ProcessPoolExecutor(1, context) as pool:

        @with_feedback(input_validators=[pii(action="mask")])
        def ask(prompt):
            return str(pool.submit(write_to, paid, prompt).result())

        for address in ("jo@example.com", "bob@example.org"):
            with pytest.raises(ConfigurationError, match="whose value <EMAIL_1>"):
                ask(address)
    assert paid.read_text() == ""


def write_each(paid, addresses, run):
    while address := addresses.get():
        with contextlib.suppress(ConfigurationError):
            run(write_to, paid, address)


def at_once(work, *args):
    work(*args)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("run", [at_once, in_a_thread])
def test_nor_does_a_worker_with_its_own_queue(context, paid, run):
    addresses = context.SimpleQueue()
    worker = context.Process(target=write_each, args=(paid, addresses, run))

    @with_feedback(input_validators=[pii(action="mask")])
    def ask(prompt):
        if worker.pid is None:
            worker.start()
        else:
            addresses.put(prompt)
        return "Done."

    ask("jo@example.com")
    ask("bob@example.org")
    addresses.put(None)
    worker.join()
    assert (worker.exitcode, paid.read_text()) == (0, "")


def write_masked(paid):
    @with_feedback(input_validators=[pii(action="mask")])
    def ask(prompt):
        return str(write_to(paid, prompt))

    ask("bob@example.org")


def test_a_masked_call_in_such_a_process_has_its_own_values(context, paid):
    @with_feedback(input_validators=[pii(action="mask")])
    def ask(prompt):
        return str(in_a_process(context, write_masked, paid))

    ask("jo@example.com")
    assert paid.read_text() == "bob@example.org"


def test_a_worker_that_an_attempt_forked_starts_processes_for_no_attempt(fork, paid):
    with ProcessPoolExecutor(1, fork) as pool:
        with_feedback()(lambda prompt: pool.submit(str, prompt).result())("Hi.")
        pool.submit(in_a_process, fork, pay, paid).result()
    assert paid.read_text() == "$"


@with_feedback()
def echo(prompt):
    return prompt


@pytest.mark.parametrize("run", [in_an_executor, in_a_pool])
def test_a_servers_budget_is_not_escaped_through_a_process_pool(context, run):
    async def serve():
        with Budget(max_tokens=10):
            run(context, echo, "Hi.")

    with pytest.raises(ConfigurationError, match="one process only"):
        asyncio.run(serve())


def test_joblibs_workers_refuse_only_the_jobs_of_attempts(paid):
    joblib = pytest.importorskip("joblib")
    from joblib.externals.loky import get_reusable_executor

    def in_joblib(workers, work, *args):
        backend = joblib.parallel.LokyBackend(inner_max_num_threads=1)
        parallel = joblib.Parallel(workers, backend)
        return str(parallel(joblib.delayed(work)(*args) for _ in range(10)))

    try:
        for workers in (2, 3):  # an attempt starts the pool, and another enlarges it
            with_feedback()(lambda prompt, n: in_joblib(n, int))("Count.", workers)
            in_joblib(workers, pay, paid)
        with pytest.raises(ConfigurationError, match="another process"):
            in_a_failing_call(in_joblib, 3, pay, paid)
    finally:
        get_reusable_executor(reuse=True).shutdown()
    assert paid.read_text() == "$" * 20
