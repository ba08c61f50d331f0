"""Needs `langchain`, `langgraph-checkpoint-sqlite` and `langchain-openai`. See shop.py."""

import sys
import uuid
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

from examples.frameworks import shop
from feedback_middleware import Call
from feedback_middleware.frameworks.langchain import FeedbackMiddleware
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRejected,
    ApprovalPending,
    with_oversight,
)


def thread_of(call: Call) -> str:
    return call.arguments["runtime"].config["configurable"]["thread_id"]


@with_oversight(
    approver=shop.queue,
    key=lambda call: (thread_of(call), call.arguments["runtime"].tool_call_id),
    unreviewed=["runtime"],
    about=lambda call: {"conversation": thread_of(call)},
)
def refund(runtime: ToolRuntime, order: shop.Order, amount: int) -> str:
    return shop.pay(order, amount)


@tool("refund")
def refund_tool(runtime: ToolRuntime, order: shop.Order, amount: int) -> str:
    """Refund an order, in dollars."""
    while True:  # a run that is resumed before the decision pauses again
        try:
            return refund(runtime, order, amount)
        except ApprovalPending as pending:
            interrupt(pending.id)
        except (ActionRejected, ActionBlocked) as refusal:
            return refusal.message


def run(conversation: str, message: str | None = None) -> None:
    with SqliteSaver.from_conn_string("conversations.db") as saver:
        graph = create_agent(
            ChatOpenAI(model=sys.argv[1]),
            [refund_tool],
            system_prompt=shop.INSTRUCTIONS,
            middleware=[FeedbackMiddleware(validators=shop.CHECKS)],
            checkpointer=saver,
        )
        config: Any = {"configurable": {"thread_id": conversation}}
        start: Any = {"messages": [("user", message)]}
        resume = Command(resume={pause.id: True for pause in graph.get_state(config).interrupts})
        state = graph.invoke(start if message else resume, config)
    print(shop.PAUSED if "__interrupt__" in state else state["messages"][-1].text)


if sys.argv[2:]:
    run(uuid.uuid4().hex, sys.argv[2])
else:
    for conversation in shop.decided_conversations():
        run(conversation)
