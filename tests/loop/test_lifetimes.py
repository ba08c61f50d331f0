"""What outlives a call, and what a call must not outlive."""

import asyncio
import contextlib
import gc
import itertools
import os
import weakref

import pytest

from feedback_middleware import (
    Budget,
    BudgetExceeded,
    ConfigurationError,
    Fixed,
    TerminalFailure,
    arun_batch,
    soft,
    with_feedback,
)
from feedback_middleware.oversight import ActionBlocked, Risk, with_oversight
from feedback_middleware.testing import no_waits
from tests.loop.test_streams import Streamer
from tests.samples import completion, is_good, rejects, run_python


@with_oversight(risk=Risk.LOW)
def act():
    return "acted"


async def test_a_worker_that_outlives_its_call_is_free_of_that_calls_caps():
    go, workers = asyncio.Event(), []

    async def work():
        await go.wait()
        return with_feedback()(lambda prompt: "done")("job"), act()

    @with_feedback(budget=Budget(max_tokens=10, max_seconds=60))
    async def ask(prompt):
        workers.append(asyncio.create_task(work()))
        return completion("answer")

    await ask("task")
    go.set()
    assert await workers[0] == ("done", "acted")


async def test_a_worker_of_a_failed_attempt_may_not_act_and_is_told_how_it_could():
    go, workers = asyncio.Event(), []

    async def work():
        await go.wait()
        return act()

    @with_feedback(validators=[rejects], max_attempts=2, on_exhausted_retries=lambda result: act())
    async def ask(prompt):
        workers.append(asyncio.create_task(work()))
        return "answer"

    assert await ask("task") == "acted"
    go.set()
    for worker in workers:
        with pytest.raises(ActionBlocked, match=r"contextvars\.Context"):
            await worker


async def test_a_request_that_awaits_a_cancelled_future_fails_alone():
    @with_feedback()
    async def ask(prompt):
        if prompt == "b":
            (future := asyncio.get_running_loop().create_future()).cancel()
            await future
        return prompt

    results = {index: result.outcome async for index, result in arun_batch(ask, list("abc"))}
    assert results == {0: "passed", 1: "cancelled", 2: "passed"}


class Image:
    pass


def crashes(answer):
    raise KeyError("total")


def rejects_while_handling(answer):
    try:
        crashes(answer)
    except KeyError:
        is_good(answer)


@pytest.mark.parametrize(
    "options",
    [
        {"validators": [is_good]},
        {"validators": [rejects_while_handling]},
        {"validators": [rejects]},
        {"validators": [soft(rejects)]},
        {"validators": [crashes]},
        {"validators": [crashes], "feedback_on": KeyError},
        {"validators": [crashes], "retry_on": KeyError},
    ],
)
@pytest.mark.parametrize("is_full", [False, True])
def test_a_request_is_freed_when_its_call_ends(options, is_full):
    answers, image = iter(["bad", "good", "good"]), Image()
    held = weakref.ref(image)
    ask = with_feedback(**options)(lambda messages: next(answers))
    gc.disable()
    try:
        with contextlib.suppress(Exception), no_waits():
            (ask.full if is_full else ask)([{"role": "user", "content": "x", "image": image}])
        del image
        assert held() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("error", [StopIteration, StopAsyncIteration])
def test_a_bare_next_in_a_validator_does_not_end_a_stream(mode, error):
    def check(answer):
        raise error

    with pytest.raises((RuntimeError, StopAsyncIteration)) as caught:
        Streamer(mode, "ab", validators=[check]).read()
    assert caught.type is RuntimeError or not mode.is_async


def test_a_stream_that_cannot_be_delivered_has_one_outcome(mode, telemetry):
    results = []
    options = {"validators": [lambda chunks: Fixed([3])], "on_finish": results.append}
    with pytest.raises(ConfigurationError):
        Streamer(mode, [1, 2], **options).read()
    assert results[0].outcome == "error"
    assert telemetry.span("with_feedback ask").attributes["feedback.outcome"] == "error"


@pytest.mark.parametrize(
    "chunk",
    [
        "x" * 100_000,
        {"object": "chat.completion.chunk", "choices": [{"delta": {"content": "x" * 100_000}}]},
    ],
    ids=["text", "chunks"],
)
def test_an_endless_stream_is_stopped_at_the_size_limit(mode, chunk):
    streamer = Streamer(mode, itertools.repeat(chunk))
    with pytest.raises(TerminalFailure, match="10 MB"):
        streamer.read()


def test_an_endless_stream_is_stopped_at_max_seconds(mode):
    with pytest.raises(BudgetExceeded, match="max_seconds"):
        Streamer(mode, itertools.repeat(""), budget=Budget(max_seconds=0.02)).read()


def test_a_stream_abandoned_in_a_cycle_ends_once_even_inside_a_lock_of_the_metric_sdk():
    code = """
        import gc, sys, threading
        from feedback_middleware import with_feedback
        from feedback_middleware.testing import capture_telemetry

        sys.unraisablehook = lambda unraisable: print("unraisable", unraisable.exc_value)
        lock, ended = threading.Lock(), threading.Event()

        def on_finish(result):
            with lock:  # as the SDK's instruments take theirs
                print(result.outcome)
            ended.set()

        class Chat:
            @with_feedback(stream="live", on_finish=on_finish)
            def ask(self, prompt):
                yield from "abc"

        with capture_telemetry() as telemetry:
            chat = Chat()
            chat.stream = chat.ask("task")
            next(chat.stream)
            del chat
            with lock:
                gc.collect()
            assert ended.wait(60)
            for thread in threading.enumerate()[1:]:
                thread.join(60)
            assert telemetry.metric("feedback.calls", {"feedback.outcome": "cancelled"}) == 1
            assert telemetry.span_names == ["with_feedback Chat.ask", "attempt 1"]
    """
    done = run_python(code)
    assert (done.stdout, done.stderr) == ("cancelled\n", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_inherits_none_of_our_locks():
    code = """
        import os, signal, sys, threading, warnings
        from feedback_middleware import Usage, record_usage, with_feedback

        warnings.simplefilter("ignore")
        ours = [module for name, module in sys.modules.items() if name.startswith("feedback_")]
        locks = [module._lock for module in ours if hasattr(module, "_lock")]
        are_held = threading.Event()

        def hold():
            for lock in locks:
                lock.__enter__()
            are_held.set()
            threading.Event().wait()

        threading.Thread(target=hold, daemon=True).start()
        assert are_held.wait(60) and len(locks) >= 3
        if os.fork() == 0:
            signal.alarm(60)
            with_feedback()(lambda prompt: record_usage(Usage(1, 1)))("task")
            os._exit(0)
        assert os.wait()[1] == 0
    """
    run_python(code)
