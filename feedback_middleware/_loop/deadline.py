"""`asyncio.timeout` for Python 3.10, with an error that user code cannot be confused with."""

from __future__ import annotations

import time
from collections.abc import Awaitable
from typing import Any

from feedback_middleware.exceptions import BudgetExceeded


async def before(deadline: float, awaitable: Awaitable[Any]) -> Any:
    """Await in this task, and cancel at `deadline` on the monotonic clock."""
    import asyncio

    task = asyncio.current_task()
    assert task is not None
    expired = False

    def expire() -> None:
        nonlocal expired
        expired = True
        task.cancel()

    timer = asyncio.get_running_loop().call_later(deadline - time.monotonic(), expire)
    cancellations = getattr(task, "cancelling", int)
    earlier = cancellations()
    try:
        return await awaitable
    except asyncio.CancelledError:
        if expired and cancellations() <= earlier + 1:
            raise OutOfTime("max_seconds ran out during an attempt") from None
        raise
    finally:
        timer.cancel()
        if expired and hasattr(task, "uncancel"):
            task.uncancel()


class OutOfTime(BudgetExceeded):
    """Never leaves the loop, which ends the call with a plain BudgetExceeded."""
