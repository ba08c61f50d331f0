"""A `with Budget(...)` block binds the threads and the jobs that the code in it starts."""

import asyncio
import contextlib
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from feedback_middleware import Budget, BudgetExceeded, Usage, record_usage, with_feedback
from feedback_middleware._context.scope import current_scope


@with_feedback()
def ask(prompt):
    record_usage(Usage(100))
    return "ok"


def try_to_ask(prompt):
    with contextlib.suppress(BudgetExceeded):
        return ask(prompt)


def in_an_executor(work, prompts):
    with ThreadPoolExecutor(1) as pool:
        return list(pool.map(work, prompts))


def in_a_thread_pool(work, prompts):
    with ThreadPool(1) as pool:
        return list(pool.imap(func=work, iterable=prompts))


def in_a_thread(work, prompts):
    results = []
    thread = threading.Thread(target=lambda: results.extend(map(work, prompts)))
    thread.start()
    thread.join()
    return results


@pytest.mark.parametrize("start", [in_an_executor, in_a_thread_pool, in_a_thread])
def test_in_a_script_a_servers_thread_and_a_task(start):
    def endpoint(prompts):
        with Budget(max_tokens=150) as spent:
            return start(try_to_ask, prompts), spent.usage.total_tokens

    async def in_a_task():
        return endpoint("abcd")

    ends = [endpoint("abcd"), *in_a_thread(endpoint, ["abcd"]), asyncio.run(in_a_task())]
    assert ends == [(["ok", "ok", None, None], 200)] * 3


def test_each_job_of_a_shared_pool_counts_for_its_own_block():
    both = threading.Barrier(2, timeout=30)

    def endpoint(prompts):
        with Budget() as spent:
            both.wait()
            list(shared.map(ask, prompts))
            both.wait()
        return spent.usage.total_tokens

    with ThreadPoolExecutor(1) as shared, ThreadPoolExecutor(2) as server:
        assert list(server.map(endpoint, ["a", "abc"])) == [100, 300]


def test_a_job_whose_turn_comes_after_the_block_keeps_the_caps():
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with Budget(max_tokens=100) as spent:
            pool.submit(go.wait, 30)
            answers = pool.map(try_to_ask, "ab")
        go.set()
        assert list(answers) == ["ok", None] and pool.submit(ask, "c").result() == "ok"
    assert spent.usage.total_tokens == 100


@pytest.mark.parametrize("is_from_a_job", [False, True])
def test_a_thread_that_outlives_the_block_is_free_of_it(is_from_a_job):
    go, answers = threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait(30) and answers.append(ask("a")))
    with Budget(max_tokens=0) as spent:
        if is_from_a_job:
            in_an_executor(threading.Thread.start, [thread])
        else:
            thread.start()
    go.set()
    thread.join()
    assert answers == ["ok"] and spent.usage.total_tokens == 0


def test_the_decorator_alone_wraps_nothing():
    program = """
import concurrent.futures, threading
methods = lambda: (threading.Thread.start, concurrent.futures.ThreadPoolExecutor.submit)
before = methods()
from feedback_middleware import Budget, with_feedback
with_feedback(budget=Budget(max_seconds=60))(lambda prompt: "ok")("Go")
assert methods() == before
with Budget():
    assert methods() != before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def completion(text, finish_reason="stop"):
    chat = pytest.importorskip("openai.types.chat")
    message = {"role": "assistant", "content": text}
    return chat.ChatCompletion(
        id="1",
        created=0,
        model="m",
        object="chat.completion",
        choices=[{"index": 0, "finish_reason": finish_reason, "message": message}],
        usage={"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    )


@pytest.mark.parametrize("is_in_a_server", [False, True])
def test_joblib_submits_most_jobs_from_a_callback(is_in_a_server):
    joblib = pytest.importorskip("joblib")

    def endpoint(prompts):
        with Budget() as spent:
            joblib.Parallel(2, prefer="threads")(map(joblib.delayed(ask), prompts))
        return spent.usage.total_tokens

    total = in_a_thread(endpoint, ["a" * 50])[0] if is_in_a_server else endpoint("a" * 50)
    assert total == 5000


def test_in_a_script_what_a_new_pools_threads_do_besides_jobs_is_counted():
    go = threading.Event()
    with Budget() as spent:
        with ThreadPoolExecutor(1, initializer=ask, initargs=["a"]) as executor:
            executor.submit(go.wait, 30).add_done_callback(ask)
            go.set()
        with ThreadPool(1) as pool:
            list(pool.imap(str, map(ask, "ab")))
    assert spent.usage.total_tokens == 400


def test_a_response_counts_once_on_a_thread():
    response, inner = completion("ok"), with_feedback()(lambda prompt: response)
    with Budget() as spent:
        in_a_thread(lambda prompt: record_usage(inner(prompt)), "a")
    assert spent.usage.total_tokens == 100
    outer = with_feedback()(lambda prompt: in_a_thread(inner, [prompt])[0])
    with Budget() as spent:
        outer("a")
    assert spent.usage.total_tokens == 100
    with Budget() as spent:
        in_an_executor(lambda prompt: record_usage(*in_an_executor(inner, prompt)), "a")
    assert spent.usage.total_tokens == 100


def test_a_workers_response_does_not_say_how_its_starters_answer_ended():
    cut_off, strangers = completion("Half an", "length"), completion("Hello, Bob")

    @with_feedback(max_attempts=1)
    def alices(prompt):
        record_usage(cut_off)
        in_a_thread(with_feedback()(lambda prompt: strangers), ["Bob's"])
        return "Half an"

    with Budget():
        assert alices.full("Go").outcome == "exhausted"


@pytest.mark.parametrize("is_of_jobs", [False, True])
def test_a_timer_or_a_job_that_starts_the_next_keeps_none_of_those_before(is_of_jobs):
    ledgers, alive, done = [], [], threading.Event()

    def step():
        ledgers.append(weakref.ref(current_scope().ledger))
        if len(ledgers) < 50:
            pool.submit(step) if is_of_jobs else threading.Timer(0, step).start()
        else:
            gc.collect()
            alive.extend({ledger() for ledger in ledgers[:25]} - {None})
            done.set()

    with ThreadPoolExecutor(1) as pool, Budget():
        step()
        assert done.wait(30)
    assert len(alive) <= 2


def test_a_thread_that_a_job_started_keeps_none_of_its_responses():
    stop, kept = threading.Event(), []
    exporter = threading.Thread(target=stop.wait)

    def job(prompt):
        exporter.start()
        kept.append(weakref.ref(response := completion("Private")))
        record_usage(response)

    with Budget():
        in_an_executor(job, "a")
    gc.collect()
    alive = kept[0]()
    stop.set()
    exporter.join()
    assert alive is None
