"""Write logic once as a coroutine, and run it for sync and async callers alike.

A coroutine that never waits finishes in one `send`, with no event loop. Before it awaits
anything real it signals GO_ASYNC, and its driver hands the rest to the caller to await.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any

from feedback_middleware._support.objects import is_from

Steps = Coroutine[Any, Any, Any]


class Signal:
    """A message from a coroutine to its driver. It never reaches the event loop."""

    __slots__ = ("value",)

    def __init__(self, value: object = None) -> None:
        self.value = value

    def __await__(self) -> Generator[Signal, None, None]:
        yield self


class Finished(Signal):
    """The coroutine returned `value`."""

    __slots__ = ()


GO_ASYNC = Signal()


def step(steps: Steps, throw: BaseException | None = None) -> Signal:
    """Run to the next signal, without an event loop."""
    try:
        signal: Signal = steps.send(None) if throw is None else steps.throw(throw)
    except StopIteration as end:
        return Finished(end.value)
    except RuntimeError as error:
        # Python turns a StopIteration that leaves a coroutine into this. Undo that.
        if not (isinstance(error.__cause__, StopIteration) and "coroutine raised" in str(error)):
            raise
        raise error.__cause__ from None
    return signal


@types.coroutine
def astep(
    steps: Steps, context: Context | None = None, throw: BaseException | None = None
) -> Generator[Any, Any, Signal]:
    """Run to the next signal, relaying whatever else the coroutine says to the event loop."""
    resume: Callable[[Any], Any] = steps.send if throw is None else steps.throw
    value = throw
    while True:
        try:
            message = resume(value) if context is None else context.run(resume, value)
        except StopIteration as end:
            return Finished(end.value)
        if message is GO_ASYNC:
            resume, value = steps.send, None
        elif isinstance(message, Signal):
            return message
        else:
            try:
                resume, value = steps.send, (yield message)
            except BaseException as error:
                resume, value = steps.throw, error


def drive(steps: Steps) -> Any:
    """The coroutine's result, or an awaitable of it if the coroutine has to wait."""
    signal = step(steps)
    return finish(steps) if signal is GO_ASYNC else signal.value


async def finish(steps: Steps) -> Any:
    return (await astep(steps)).value


def is_awaitable(value: object) -> bool:
    """`inspect.isawaitable`, without the cost of asking an abstract class about every answer."""
    if hasattr(value, "__await__"):
        return hasattr(type(value), "__await__")
    return type(value) is types.GeneratorType and inspect.isawaitable(value)


async def resolve(value: Any) -> Any:
    """Inside a driven coroutine: the value, awaited if it is awaitable."""
    if is_awaitable(value):
        await GO_ASYNC
        return await value
    return value


def layers_of(function: object) -> list[Any]:
    """The callable and everything it wraps. SDKs hide `async def` under sync wrappers."""
    layers: list[Any] = []
    while function is not None and len(layers) < 30:
        layers.append(function)
        if isinstance(function, functools.partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isroutine(function) or isinstance(function, type):
            break
        else:
            function = getattr(type(function), "__call__", None)  # noqa: B004
    return layers


def receivers_of(function: object) -> list[Any]:
    """The objects whose methods it calls, also under a partial or a decorator, outermost first."""
    receivers = (getattr(layer, "__self__", None) for layer in layers_of(function))
    return [receiver for receiver in receivers if receiver is not None]


def receiver_from(function: object, package: str) -> Any:
    """The first of those whose class is from this package, or None."""
    return next((each for each in receivers_of(function) if is_from(each, package)), None)


def is_async(function: object) -> bool:
    """Whether calling it is known to give an awaitable."""
    layers = layers_of(function)
    if inspect.iscoroutinefunction(next(filter(inspect.isroutine, layers), function)):
        return True
    # A sync wrapper may pass its coroutine on or run it. On a class named Async..., it passes.
    owners = (type(receiver).__name__ for receiver in receivers_of(function))
    return any(owner.startswith("Async") for owner in owners) and may_be_async(function)


def may_be_async(function: object) -> bool:
    """Whether only calling it can tell: a lambda, or a sync wrapper of an `async def`."""
    return any(
        inspect.iscoroutinefunction(layer) or getattr(layer, "__name__", "") == "<lambda>"
        for layer in layers_of(function)
    )


def discard(awaitable: object) -> None:
    """Drop an awaitable without the "never awaited" warning."""
    if inspect.iscoroutine(awaitable):
        awaitable.close()
