"""An action on a thread that an attempt started, and that did not inherit its context."""

import asyncio
import contextvars
import gc
import queue
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from feedback_middleware import (
    Budget,
    ConfigurationError,
    TerminalFailure,
    with_feedback,
    with_samples,
)
from feedback_middleware._context.scope import current_scope
from feedback_middleware.oversight import ActionBlocked, Decision, Risk, with_oversight
from feedback_middleware.policies import pii
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import contains

JO = "jo@example.com"
checked = with_feedback(validators=[contains("good")])
masked = with_feedback(input_validators=[pii(action="mask")])


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    return with_oversight(risk=Risk.LOW)(lambda to: paid.append(to) or f"Paid {to}")


def in_a_pool(work, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *args).result()


def in_a_thread(work, *args):
    thread = threading.Thread(target=work, args=args)
    thread.start()
    thread.join()


def in_a_timer(work, *args):
    timer = threading.Timer(0, work, args)
    timer.start()
    timer.join()


def in_a_thread_pool(work, *args):
    with ThreadPool(1) as pool:
        pool.starmap(work, [args])


def in_a_futures_callback(work, *args):
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(go.wait, 30).add_done_callback(fn=lambda _: work(*args))
        go.set()


def in_a_threads_pool(work, *args):
    in_a_thread(in_a_pool, work, *args)


def in_a_task(work, *args):
    async def request():
        return work(*args)

    return asyncio.run(request())


@pytest.mark.parametrize("serve", [lambda work, to: work(to), in_a_pool, in_a_task])
@pytest.mark.parametrize(
    "start",
    [
        in_a_pool,
        in_a_thread,
        in_a_timer,
        in_a_thread_pool,
        in_a_futures_callback,
        in_a_threads_pool,
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_it_runs_once(pay, paid, serve, start, is_nested):
    action = with_feedback()(lambda prompt: pay(prompt)) if is_nested else pay
    with pytest.raises(TerminalFailure, match="already run"):
        serve(checked(lambda prompt: start(action, prompt) or "bad"), "jo")
    assert paid == ["jo"]


def test_in_a_servers_thread_or_task_it_runs_once(pay, paid):
    @checked
    async def agent(prompt):
        with ThreadPoolExecutor(1) as pool:
            return await asyncio.get_running_loop().run_in_executor(pool, pay, prompt)

    assert asyncio.run(agent.full("task")).outcome == "terminal"
    in_a_request = checked(lambda prompt: in_a_pool(pay, prompt)).full
    assert in_a_pool(in_a_request, "thread").outcome == "terminal"
    assert paid == ["task", "thread"]


def test_a_pool_that_the_attempts_share_runs_the_revised_action():
    reviewer = ScriptedModel(Decision.reject("Less."), Decision.approve())
    refund, model = with_oversight(approver=reviewer)(lambda amount: amount), ScriptedModel(80, 8)
    with ThreadPoolExecutor(1) as pool:
        assert with_feedback()(lambda prompt: pool.submit(refund, model(prompt)).result())("") == 8


def test_a_thread_that_a_failed_attempt_left_behind_starts_nothing(pay, paid):
    go, threads = threading.Event(), []

    def late():
        go.wait(30)
        with pytest.raises(ActionBlocked):
            pay("late")

    @checked
    def agent(prompt):
        if not threads:
            threads.append(threading.Thread(target=late))
            threads[0].start()
            return "bad"
        go.set()
        threads[0].join()
        return "good"

    assert agent("Go") == "good" and paid == []


@pytest.mark.parametrize("is_in_a_server", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_in_an_older_pool_it_runs_once(pay, paid, is_in_a_server, is_nested):
    action = with_feedback()(lambda prompt: in_a_pool(pay, prompt)) if is_nested else pay
    with ThreadPoolExecutor(1) as pool:
        pool.submit(str).result()
        agent = checked(lambda prompt: next(pool.map(action, [prompt]))).full
        result = in_a_pool(agent, "jo") if is_in_a_server else agent("jo")
        assert result.outcome == "terminal" and paid == ["jo"]
        assert pool.submit(pay, to="al").result() == "Paid al"


def test_another_requests_action_stops_no_retry(pay, paid):
    model = ScriptedModel("bad", "good")

    async def serve():
        has_begun, has_paid = asyncio.Event(), asyncio.Event()

        @checked
        async def agent(prompt):
            has_begun.set()
            await has_paid.wait()
            return model(prompt)

        async def other_request():
            await has_begun.wait()
            in_a_pool(pay, "in a new pool")
            in_a_thread(pay, "in a new thread")
            has_paid.set()

        return await asyncio.gather(agent("Go"), other_request())

    assert asyncio.run(serve())[0] == "good" and len(paid) == 2


def test_a_thread_that_outlives_the_call_is_free_of_it(pay, paid):
    with ThreadPoolExecutor(1) as pool:
        checked(lambda prompt: pool.submit(str, "bad").result()).full("Go")
        assert pool.submit(pay, "jo").result() == "Paid jo"


def test_in_a_script_it_gets_the_real_value(pay, paid):
    seen = []
    assert masked(lambda prompt: seen.append(in_a_pool(pay, prompt)) or seen[0])(JO) == f"Paid {JO}"
    assert paid == [JO] and seen == ["Paid <EMAIL_1>"]


def test_each_job_of_a_shared_pool_gets_its_own_callers_value(pay, paid):
    both, people = threading.Barrier(2, timeout=30), [JO, "al@example.org"]
    with ThreadPoolExecutor(1) as shared, ThreadPoolExecutor(2) as server:

        @masked
        def agent(prompt):
            both.wait()
            return shared.submit(pay, prompt).result()

        assert list(server.map(agent, people)) == [f"Paid {to}" for to in people]
    assert sorted(paid) == sorted(people)


def test_in_a_servers_plain_thread_nobody_guesses_whose_value_it_is(pay, paid):
    def refused(to):
        with pytest.raises(ConfigurationError, match="copy_context"):
            pay(to)

    in_a_pool(masked(lambda prompt: in_a_thread(refused, prompt) or ""), JO)
    assert paid == []
    agent = masked(lambda prompt: in_a_thread(contextvars.copy_context().run, pay, prompt) or "")
    in_a_pool(agent, JO)
    assert paid == [JO]


def test_in_a_script_a_plain_thread_gets_the_real_value(pay, paid):
    masked(lambda prompt: in_a_thread(pay, prompt) or "")(JO)
    assert paid == [JO]


def test_threads_that_act_after_the_call_has_ended_pay_once(pay, paid):
    go, threads, refusals = threading.Event(), [], []

    def late():
        go.wait(30)
        try:
            pay("jo")
        except ActionBlocked as refusal:
            refusals.append(str(refusal))

    @checked
    def agent(prompt):
        threads.append(threading.Thread(target=late))
        threads[-1].start()
        return "good" if len(threads) == 3 else "bad"

    in_a_pool(agent, "Go")
    go.set()
    for thread in threads:
        thread.join()
    assert paid == ["jo"] and len(refusals) == 2 and "run(thread.start)" in refusals[0]


def test_workers_that_a_failed_call_started_serve_others(pay, paid):
    anyio = pytest.importorskip("anyio")
    pools, loop = [], asyncio.new_event_loop()
    background = threading.Thread(target=loop.run_forever)

    @with_feedback(validators=[contains("good")], max_attempts=1)
    async def agent(prompt):
        pools.extend([ThreadPoolExecutor(1), ThreadPool(1)])
        pools[0].submit(str).result()
        background.start()
        return await anyio.to_thread.run_sync(str, "bad")

    async def on_the_loop():
        return pay("loop")

    async def serve():
        assert (await agent.full("Go")).outcome == "exhausted"
        await anyio.to_thread.run_sync(pay, "anyio")

    try:
        asyncio.run(serve())
        with pools[0], pools[1]:
            pools[0].submit(pay, "executor").result()
            pools[1].apply(pay, ["pool"])
        asyncio.run_coroutine_threadsafe(on_the_loop(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        background.join()
        loop.close()
    assert paid == ["anyio", "executor", "pool", "loop"]


def test_a_worker_of_ones_own_gives_nobody_the_value_of_the_call_that_started_it(pay, paid):
    jobs, errors = queue.Queue(), queue.Queue()

    def work():
        try:
            errors.put(pay(jobs.get()))
        except ConfigurationError as error:
            errors.put(error)

    @masked
    def jos(prompt):
        threading.Thread(target=work).start()
        contextvars.Context().run(
            in_a_pool, masked(lambda to: jobs.put(to) or ""), "al@example.org"
        )
        assert "whose value" in str(errors.get(timeout=30))
        return ""

    in_a_pool(jos, JO)
    assert paid == []


def test_a_thread_keeps_none_of_the_calls_data():
    class Data:
        def __deepcopy__(self, memo):
            return self

    stop, kept = threading.Event(), []
    thread = threading.Thread(target=stop.wait)
    refund = with_oversight(approver=lambda action: Decision.reject("No."))(lambda data: None)

    @masked
    def agent(prompt):
        if kept:
            return ""
        thread.start()
        kept.extend(map(weakref.ref, [data := Data(), *current_scope().masks_around]))
        return refund(data)

    with Budget():
        agent(JO)
    gc.collect()
    alive = [reference() for reference in kept]
    stop.set()
    thread.join()
    assert alive == [None, None]


def test_only_the_callback_of_the_attempt_that_passed_acts(pay, paid):
    future, model = Future(), ScriptedModel("bad", "good")

    @checked
    def agent(prompt):
        future.add_done_callback(lambda _: pay(JO))
        return model(prompt)

    agent("Go")
    future.set_result(None)
    assert paid == [JO]


def test_in_a_script_a_callback_gets_the_real_value(pay, paid):
    masked(lambda to: str(in_a_futures_callback(pay, to)))(JO)
    assert paid == [JO]


@pytest.mark.parametrize("of_a_future", [True, False])
def test_a_callback_that_takes_anothers_work_does_not_give_it_its_own_value(pay, paid, of_a_future):
    queued, go, refusals = [], threading.Event(), []

    def take_next(_):
        try:
            pay(queued.pop())
        except Exception as error:
            refusals.append(error)

    @masked
    def of_jo(prompt):
        if of_a_future:
            executor.submit(go.wait, 30).add_done_callback(take_next)
        else:
            pool.apply_async(go.wait, [30], callback=take_next)
        return ""

    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        of_jo(JO)
        masked(lambda to: str(queued.append(to)))("bob@example.org")
        go.set()
        pool.close()
        pool.join()
    assert paid == [] and "whose value <EMAIL_1>" in str(refusals[0])


def test_a_future_whose_callbacks_have_run_keeps_no_call():
    future, kept = Future(), []

    @masked
    def agent(prompt):
        future.add_done_callback(str)
        kept.extend(map(weakref.ref, [current_scope().guard, *current_scope().masks_around]))
        return ""

    agent(JO)
    future.set_result(None)
    gc.collect()
    assert [reference() for reference in kept] == [None, None]


def test_a_future_that_a_call_has_given_up_awaiting_keeps_no_call():
    future, kept = Future(), []

    @masked
    async def agent(prompt):
        kept.extend(map(weakref.ref, [current_scope().guard, *current_scope().masks_around]))
        asyncio.wrap_future(future).cancel()
        return await asyncio.to_thread(str, "ok")

    future.set_running_or_notify_cancel()
    assert asyncio.run(agent(JO)) == "ok"
    gc.collect()
    assert [reference() for reference in kept] == [None, None]


def test_the_callback_of_a_finished_future_runs_as_any_code_of_the_attempt():
    future, scopes = Future(), []
    future.set_result(None)

    @checked
    def agent(prompt):
        future.add_done_callback(lambda _: scopes.append(current_scope()))
        return "good" if scopes == [current_scope()] else "bad"

    assert agent("Go") == "good"


@pytest.mark.parametrize("start", [lambda work, to: work(to), in_a_pool, in_a_thread])
def test_a_thread_that_outlives_a_masked_call_pays_no_placeholder(pay, paid, start):
    go, threads, refusals = threading.Event(), [], []

    def try_to_pay(to):
        try:
            pay(to)
        except ConfigurationError as refusal:
            refusals.append(str(refusal))
        pay("the shop")

    @masked
    def agent(prompt):
        threads.append(threading.Thread(target=lambda: go.wait(30) and start(try_to_pay, prompt)))
        threads[0].start()
        return ""

    agent(JO)
    go.set()
    threads[0].join()
    assert paid == ["the shop"] and "whose value" in refusals[0]


def test_a_scripts_worker_lends_no_value_while_a_strangers_call_is_under_way(pay, paid):
    jobs, ends, has_begun = queue.Queue(), queue.Queue(), threading.Event()

    def work():
        try:
            ends.put(pay(jobs.get()))
        except ConfigurationError as error:
            ends.put(error)

    als = masked(lambda to: has_begun.wait(30) and (jobs.put(to) or str(ends.get(timeout=30))))
    with ThreadPoolExecutor(1) as server:
        answer = server.submit(als, "al@example.org")

        @masked
        def jos(prompt):
            threading.Thread(target=work).start()
            has_begun.set()
            answer.result()
            return ""

        jos(JO)
    assert paid == [] and "whose value" in answer.result()


def test_each_of_joblibs_jobs_gets_the_real_value(pay, paid):
    joblib = pytest.importorskip("joblib")
    parallel = joblib.Parallel(2, prefer="threads")
    masked(lambda to: str(parallel(joblib.delayed(pay)(to) for _ in range(20))))(JO)
    assert paid == [JO] * 20


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Threads take a context from Python 3.14.")
def test_a_thread_keeps_the_context_that_it_is_given(pay, paid):
    @masked
    def agent(prompt):
        thread = threading.Thread(target=pay, args=[prompt], context=contextvars.copy_context())
        thread.start()
        thread.join()
        return ""

    in_a_pool(agent, JO)
    assert paid == [JO]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Threads can inherit from Python 3.14.")
def test_where_threads_inherit_the_context_a_pools_worker_still_belongs_to_nobody():
    tests = "outlives_the_call or serve_others or keeps_none or in_an_older_pool"
    command = [sys.executable, "-X", "thread_inherit_context=1", "-m", "pytest", "-k", tests]
    subprocess.run([*command, __file__], check=True)


def test_a_samples_thread_cannot_act(pay, paid):
    def refused(to):
        with pytest.raises(ConfigurationError, match="sample"):
            pay(to)

    ask = with_feedback()(lambda prompt: in_a_thread(refused, prompt) or "ok")
    assert with_samples(2)(ask)("jo") == "ok" and paid == []


def test_an_older_worker_refuses_only_the_placeholders_of_a_call(pay, paid):
    def work(to):
        pay("<ITEM_1>")
        with pytest.raises(ConfigurationError, match="whose value <EMAIL_1>"):
            pay(to)

    masked(lambda prompt: contextvars.Context().run(in_a_pool, work, prompt) or "")(JO)
    assert paid == ["<ITEM_1>"]
