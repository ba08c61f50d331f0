"""Needs the `openai-agents` extra. See shop.py."""

import asyncio
import sys
import uuid
from typing import Any

from agents import (
    Agent,
    ModelBehaviorError,
    OpenAIChatCompletionsModel,
    Runner,
    RunState,
    UserError,
    function_tool,
    set_tracing_disabled,
)
from agents.tool_context import ToolContext
from openai import AsyncOpenAI

from examples.frameworks import shop
from feedback_middleware.frameworks.openai_agents import FeedbackModel
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRejected,
    ApprovalPending,
    with_oversight,
)

set_tracing_disabled(True)  # or the SDK uploads each run to OpenAI


def tell_the_model(ctx: Any, error: Exception) -> str:
    if isinstance(error, (ActionRejected, ActionBlocked, ModelBehaviorError)):
        return str(error)
    raise error  # by default the model would hear that a paused refund has failed


@function_tool(needs_approval=True, failure_error_function=tell_the_model)
@with_oversight(
    approver=shop.queue,
    key=lambda call: (call.arguments["ctx"].context["id"], call.arguments["ctx"].tool_call_id),
    unreviewed=["ctx"],
    about=lambda call: {"conversation": call.arguments["ctx"].context["id"]},
)
def refund(ctx: ToolContext[dict[str, str]], order: shop.Order, amount: int) -> str:
    """Refund an order, in dollars."""
    return shop.pay(order, amount)


model = FeedbackModel(
    OpenAIChatCompletionsModel(sys.argv[1], AsyncOpenAI()), validators=shop.CHECKS
)
agent = Agent("support", instructions=shop.INSTRUCTIONS, tools=[refund], model=model)


async def run(conversation: str, message: str | None = None) -> str:
    saved = shop.file_of(conversation)
    state: Any = message or await RunState.from_string(agent, saved.read_text())
    try:
        while (step := await Runner.run(agent, state, context={"id": conversation})).interruptions:
            state = step.to_state()
            for interruption in step.interruptions:
                state.approve(interruption)  # this only lets the call reach with_oversight
            saved.write_text(state.to_string())
    except UserError as error:
        if isinstance(error.__cause__, ApprovalPending):
            return shop.PAUSED
        raise
    return step.final_output


async def main() -> None:
    if sys.argv[2:]:
        print(await run(uuid.uuid4().hex, sys.argv[2]))
    else:
        for conversation in shop.decided_conversations():
            print(await run(conversation))


asyncio.run(main())
