"""`run`, `arun` and `Runner`: the same loop without a decorator, as agent-feedback offers it.

Each call compiles its own plan. The defaults are agent-feedback's, so there is no `apply_feedback`
unless one is given.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from feedback_middleware._callables.arguments import WHOLE_CALL, Binding, Invocation
from feedback_middleware._context.budget import refuse_sending_under_a_budget
from feedback_middleware._entry.options import (
    Options,
    make_plan,
    refuse_async_parts,
    refuse_unknown_names,
    with_lists_kept,
)
from feedback_middleware._entry.strategies import DEFAULT_ATTEMPTS
from feedback_middleware._loop.loop import call_async, call_sync
from feedback_middleware._loop.plan import Plan
from feedback_middleware._loop.run import ReturnMode
from feedback_middleware._strategies.learning import StrategyStats
from feedback_middleware._types.records import Request, RunResult

if TYPE_CHECKING:
    from typing_extensions import Unpack

    class RunOptions(Options, total=False):
        extract: Callable[..., Any] | None


def _unchanged(raw_output: Any) -> Any:
    return raw_output


_RUNNER_DEFAULTS = {
    "extract": _unchanged,
    "validators": (),
    "apply_feedback": None,
    "max_attempts": DEFAULT_ATTEMPTS,
    "on_exhausted_retries": "raise",
}


def prepare(
    invoke: Callable[..., Any],
    request: Any,
    options: Mapping[str, Any],
    stats: StrategyStats | None = None,
) -> tuple[Plan, Invocation]:
    if options.get("extract") is _unchanged:
        options = {**options, "extract": None}
    plan = make_plan(invoke, options, stats)
    refuse_unknown_names(plan, invoke)
    # agent-feedback's programs read streams in `extract`, and may annotate anything as `str`.
    stream = None if plan.extract is not None and "stream" not in options else plan.stream
    plan = plan._replace(stream=stream, trusts_annotations=False, may_return_none=True)
    if isinstance(request, Request):
        return plan, Invocation(Binding(invoke, WHOLE_CALL), invoke, request.args, request.kwargs)
    return plan, Invocation(Binding(invoke, None), invoke, (request,), {})


def _run_sync(plan: Plan, invocation: Invocation, returns: ReturnMode) -> Any:
    refuse_async_parts(plan, "Use arun.")
    return call_sync(plan, invocation, returns)


def run(*, request: Any, invoke: Callable[..., Any], **options: Unpack[RunOptions]) -> Any:
    """Run the loop once, without a decorator, and return the answer that passes.

    Args:
        request: The one argument of `invoke`, or a `Request`, which is spread into its arguments.
        invoke: The function that calls the model.
        options: Those of `with_feedback`, but for `request_arg` and `remind`. There is no
            `apply_feedback` by default, so pass `adapters.auto` or your own.
    """
    return _run_sync(*prepare(invoke, request, options), "output")


def run_full(
    *, request: Any, invoke: Callable[..., Any], **options: Unpack[RunOptions]
) -> RunResult[Any]:
    """Like `run`, with the same `request`, `invoke` and `options`, but return the `RunResult`."""
    result: RunResult[Any] = _run_sync(*prepare(invoke, request, options), "result")
    return result


async def arun(*, request: Any, invoke: Callable[..., Any], **options: Unpack[RunOptions]) -> Any:
    """Like `run`, for the same `request`. `invoke` and the callbacks in `options` may be async."""
    return await call_async(*prepare(invoke, request, options), "output")


async def arun_full(
    *, request: Any, invoke: Callable[..., Any], **options: Unpack[RunOptions]
) -> RunResult[Any]:
    """Like `arun`, with the same `request`, `invoke` and `options`, but return the `RunResult`."""
    result: RunResult[Any] = await call_async(*prepare(invoke, request, options), "result")
    return result


class Runner:
    """A function and its options, kept for many calls, with what `adapters.auto` learns in them.

    Args:
        invoke: The function that calls the model.
        options: As for `run`, and `remind`. Each call may override any of them.
    """

    invoke: Callable[..., Any]
    extract: Callable[..., Any] | None
    validators: tuple[Any, ...]
    apply_feedback: Callable[..., Any] | None
    max_attempts: int
    on_exhausted_retries: Any
    _options: dict[str, Any]
    _stats: StrategyStats

    def __init__(self, *, invoke: Callable[..., Any], **options: Unpack[RunOptions]) -> None:
        given = with_lists_kept({**_RUNNER_DEFAULTS, **options})
        self.__dict__.update(given, invoke=invoke, _options=given, _stats=StrategyStats())
        self._prepare(None, {})  # a wrong option fails now

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Runner is immutable. Pass {name}= to the call instead.")

    def __eq__(self, other: object) -> bool:
        mine = self.invoke, self._options
        return isinstance(other, Runner) and mine == (other.invoke, other._options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        refuse_sending_under_a_budget()
        return super().__reduce_ex__(protocol)

    def __hash__(self) -> int:
        return hash((self.invoke, self.max_attempts))

    def _prepare(self, request: Any, overrides: Mapping[str, Any]) -> tuple[Plan, Invocation]:
        return prepare(self.invoke, request, {**self._options, **overrides}, self._stats)

    def run(self, *, request: Any, **overrides: Unpack[RunOptions]) -> Any:
        """Return the answer to `request` that passes. `overrides` are options for this call."""
        return _run_sync(*self._prepare(request, overrides), "output")

    def run_full(self, *, request: Any, **overrides: Unpack[RunOptions]) -> RunResult[Any]:
        """Like `run`, with the same `request` and `overrides`, but return the `RunResult`."""
        result: RunResult[Any] = _run_sync(*self._prepare(request, overrides), "result")
        return result

    async def arun(self, *, request: Any, **overrides: Unpack[RunOptions]) -> Any:
        """Like `run`, with the same `request` and `overrides`, for async code."""
        return await call_async(*self._prepare(request, overrides), "output")

    async def arun_full(self, *, request: Any, **overrides: Unpack[RunOptions]) -> RunResult[Any]:
        """Like `arun`, with the same `request` and `overrides`, but return the `RunResult`."""
        result: RunResult[Any] = await call_async(*self._prepare(request, overrides), "result")
        return result
