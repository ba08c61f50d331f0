"""A `with Budget(...)` block binds the threads and the jobs that the code in it starts."""

import asyncio
import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from feedback_middleware import Budget, BudgetExceeded, Usage, record_usage, with_feedback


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
