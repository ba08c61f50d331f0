"""`with_samples`: make a call several times, and return an answer on which enough of them agree.

Each sample is a whole call of the loop. `Vote` decides what to start and who has won, and two small
drivers run the samples, one with threads and one with tasks. The wrapper is `with_feedback`'s own,
so batches, replays, methods and pickling work as they do there.
"""

from __future__ import annotations

import functools
import inspect
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from feedback_middleware._callables.arguments import Args, Invocation, Kwargs
from feedback_middleware._callables.maybe_async import discard, is_async, layers_of
from feedback_middleware._context.budget import tick
from feedback_middleware._entry.decorator import (
    CheckedFunction,
    CheckedMethod,
    FeedbackCalls,
    with_calls,
)
from feedback_middleware._entry.vote import Rules, Vote
from feedback_middleware._loop.executor import Mode
from feedback_middleware._loop.loop import call_async, call_sync
from feedback_middleware._loop.run import ReturnMode
from feedback_middleware._types.records import Call, RunResult
from feedback_middleware.adapters import _api as adapters
from feedback_middleware.exceptions import ConfigurationError

F = TypeVar("F", bound=Callable[..., Any])


def with_samples(
    count: int, /, *, agree: int = 2, key: Callable[[Any], object] | None = None
) -> Callable[[F], F]:
    """Call a `@with_feedback` function several times, and return an answer that samples agree on.

    Only samples that pass vote. If too few of them agree, the call raises `NoAgreement`. A spent
    budget starts no more samples, and the call raises `BudgetExceeded` unless those that are
    running agree. If every sample ends in a transient error, that is raised.

    Args:
        count: The most samples of one call.
        agree: How many must give the same answer. So many start side by side, and more only while
            they could still agree. With 1, all start at once, and the first to pass wins.
        key: Maps an output to what is compared, with `==`. By default that is the output, or a
            response's text and tool calls.
    """
    if type(count) is not int or type(agree) is not int or not 1 <= agree <= count:
        raise ConfigurationError(
            f"with_samples takes a count, and an `agree` from 1 up to that, as in "
            f"@with_samples(5, agree=2); got {count!r} and agree={agree!r}."
        )
    if key is not None and (not callable(key) or is_async(key)):
        raise ConfigurationError("key must be a sync function, as in lambda answer: answer.total.")
    rules = Rules(count, agree, key)

    def decorate(function: Any) -> Any:
        is_checked = type(function) in (CheckedFunction, CheckedMethod)
        if not is_checked or isinstance(function._self_wrapper, SampledCalls):
            raise ConfigurationError(
                "Put @with_samples directly above @with_feedback, and only once. To sample an "
                "overseen action, sample the function that proposes it, and act on the winner."
            )
        calls: FeedbackCalls = function._self_wrapper
        return with_calls(function, SampledCalls(calls.target, calls.options, rules))

    return decorate


def _decorate_again(rules: Rules, options: Mapping[str, Any], target: Any) -> Any:
    return CheckedFunction(target, SampledCalls(target, options, rules))


class SampledCalls(FeedbackCalls):
    def __init__(self, target: object, options: Mapping[str, Any], rules: Rules) -> None:
        self._rules = rules
        super().__init__(target, options)

    def _compile(self, options: Mapping[str, Any]) -> None:
        super()._compile(options)
        for layer in layers_of(self.function):
            if inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer):
                _refuse_stream(self.plan.name)
        if self.plan.stream != "buffered":
            _refuse_stream(self.plan.name)

    def one_sample(self) -> FeedbackCalls:
        """For a replay that looks at one call's attempts."""
        return FeedbackCalls(self.target, self.options)

    def decorate_again(self) -> Callable[[Any], Any]:
        return functools.partial(_decorate_again, self._rules, self.options)

    def call(
        self,
        function: Callable[..., Any],
        receiver: Any,
        args: Args,
        kwargs: Kwargs,
        returns: ReturnMode = "output",
    ) -> Any:
        invocation = self._invocation_of(function, receiver, args, kwargs)
        _refuse_settings(self.plan.name, invocation, self._rules)
        if self._is_async:
            return self._in_tasks(invocation, returns, tick())
        return self._in_threads(invocation, returns)

    def _in_threads(self, invocation: Invocation, returns: ReturnMode) -> Any:
        from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

        def sample() -> RunResult[Any]:
            result = call_sync(vote.plan, invocation, "always", Mode.UNDECIDED)
            if not isinstance(result, RunResult):
                discard(result)
                raise ConfigurationError(
                    f"{self.plan.name} turned out to be async, and with_samples must know that "
                    f"beforehand. Declare it with `async def`."
                )
            return self._admitted(result)

        def close_after_the_last(_: object) -> None:
            if all(future.done() for future in started):
                vote.close()

        started: list[Future[RunResult[Any]]] = []
        counted: set[Future[RunResult[Any]]] = set()
        pool = ThreadPoolExecutor(self._rules.samples, "feedback sample")
        vote = Vote(self._rules, self.plan, tick())
        try:
            with vote:
                while not vote.is_settled:
                    for context in vote.to_start():
                        started.append(pool.submit(context.run, sample))
                    running = [future for future in started if future not in counted]
                    wait(running, return_when=FIRST_COMPLETED)
                    for future in filter(Future.done, running):
                        counted.add(future)
                        vote.count(future.result)
                return vote.for_caller(returns)
        finally:
            pool.shutdown(wait=False)  # a thread cannot be stopped, so it is left to finish
            for future in started:
                future.add_done_callback(close_after_the_last)

    async def _in_tasks(self, invocation: Invocation, returns: ReturnMode, called_at: int) -> Any:
        import asyncio

        async def sample() -> RunResult[Any]:
            return self._admitted(await call_async(vote.plan, invocation, "always"))

        running: list[asyncio.Task[RunResult[Any]]] = []
        with Vote(self._rules, self.plan, called_at) as vote:
            try:
                while not vote.is_settled:
                    for context in vote.to_start():
                        running.append(context.run(asyncio.create_task, sample()))
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    for task in [task for task in running if task.done()]:
                        vote.count(task.result)
                        running.remove(task)
            finally:
                vote.stop()
                for task in running:
                    task.cancel()
                try:
                    await asyncio.gather(*running, return_exceptions=True)
                finally:
                    vote.close()
            return vote.for_caller(returns)

    def _admitted(self, result: RunResult[Any]) -> RunResult[Any]:
        """Refuse what only an answer shows."""
        for attempt in result.history:
            raw = attempt.raw_output
            if adapters.stream_in(raw) is not None:
                _refuse_stream(self.plan.name)
            if adapters.is_response(raw) and adapters.has_mcp_server(raw):
                _refuse_mcp(self.plan.name)
            may_show_settings = self._rules.agree > 1 and adapters.is_response(raw)
            if may_show_settings and adapters.is_deterministic(Call({}), raw):
                _refuse_same_answers(self.plan.name, "temperature=0")
        return result


def _refuse_settings(name: str, invocation: Invocation, rules: Rules) -> None:
    """Only those among the arguments can be seen."""
    function, request = invocation.function, invocation.request
    bound = function.keywords if isinstance(function, functools.partial) else {}
    arguments = {**bound, **invocation.arguments}
    call = Call(arguments, None, "input", invocation.binding.request_arg, function)
    settings = {**arguments, **request} if isinstance(request, dict) else arguments
    if settings.get("stream") is True:
        _refuse_stream(name)
    if adapters.is_server_held(request, call):
        raise ConfigurationError(
            f"{name} adds to a conversation that the provider keeps, and each sample would add to "
            f"it again. Send the messages themselves, or leave out with_samples."
        )
    if adapters.has_mcp_server(settings):
        _refuse_mcp(name)
    for argument, value in arguments.items():
        if _is_read_once(value):
            raise ConfigurationError(
                f"{name}'s argument {argument} can be read only once, so only one sample would get "
                f"it. Pass a list, text or bytes, or leave out with_samples."
            )
    if rules.agree == 1:
        return
    if adapters.is_deterministic(call, None):
        _refuse_same_answers(name, "temperature=0 or a seed")
    renewed = adapters.with_fresh_idempotency_key(settings, 1)
    if renewed.get("extra_headers") not in (None, settings.get("extra_headers")):
        _refuse_same_answers(name, "an idempotency key")


def _is_read_once(value: object) -> bool:
    """A file or one of Python's own iterators. Another, such as a cursor, may serve many times."""
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable()
    is_pythons_own = type(value).__module__ in ("builtins", "itertools")
    return inspect.isasyncgen(value) or (is_pythons_own and isinstance(value, Iterator))


def _refuse_same_answers(name: str, setting: str) -> NoReturn:
    raise ConfigurationError(
        f"With {setting}, every sample of {name} gets the same answer, so their agreement would "
        f"mean nothing. Leave that setting out, or with_samples."
    )


def _refuse_mcp(name: str) -> NoReturn:
    raise ConfigurationError(
        f"{name} lets the provider run an MCP server's tools, and under with_samples each sample "
        f"runs them again. Sample a function without that server, and act on the winner."
    )


def _refuse_stream(name: str) -> NoReturn:
    raise ConfigurationError(
        f"{name} streams, and with_samples compares whole answers. Return the whole answer, or "
        f"leave out with_samples."
    )
