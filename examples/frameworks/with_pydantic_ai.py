"""Needs the `pydantic-ai` extra and `openai`. See shop.py."""

import sys
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import (
    Agent,
    AgentRunResult,
    ApprovalRequired,
    DeferredToolRequests,
    ModelMessage,
    RunContext,
)
from pydantic_ai.capabilities import Hooks
from pydantic_ai.models.openai import OpenAIChatModel

from examples.frameworks import shop
from feedback_middleware.frameworks.pydantic_ai import FeedbackModel
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRejected,
    ApprovalPending,
    with_oversight,
)

PAUSED_RUN = TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests])


def pause_or_tell(ctx: RunContext, *, error: Exception, **_: Any) -> str:
    if isinstance(error, (ActionRejected, ActionBlocked)):
        return error.message
    raise ApprovalRequired() if isinstance(error, ApprovalPending) else error


agent = Agent(
    FeedbackModel(OpenAIChatModel(sys.argv[1]), validators=shop.CHECKS),
    instructions=shop.INSTRUCTIONS,
    output_type=[str, DeferredToolRequests],
    capabilities=[Hooks(tool_execute_error=pause_or_tell)],
)


@agent.tool
@with_oversight(
    approver=shop.queue,
    key=lambda call: (call.arguments["ctx"].conversation_id, call.arguments["ctx"].tool_call_id),
    unreviewed=["ctx"],
    about=lambda call: {"conversation": call.arguments["ctx"].conversation_id},
)
def refund(ctx: RunContext, order: shop.Order, amount: int) -> str:
    """Refund an order, in dollars."""
    return shop.pay(order, amount)


def answer_of(result: AgentRunResult[Any]) -> str:
    if isinstance(result.output, DeferredToolRequests):
        paused = PAUSED_RUN.dump_json((result.all_messages(), result.output))
        shop.file_of(result.conversation_id).write_bytes(paused)
        return shop.PAUSED
    return result.output


def resume(conversation: str) -> AgentRunResult[Any]:
    history, paused = PAUSED_RUN.validate_json(shop.file_of(conversation).read_bytes())
    again = paused.build_results(approve_all=True)  # this only lets them reach with_oversight
    return agent.run_sync(message_history=history, deferred_tool_results=again)


if sys.argv[2:]:
    print(answer_of(agent.run_sync(sys.argv[2])))
else:
    for conversation in shop.decided_conversations():
        print(answer_of(resume(conversation)))
