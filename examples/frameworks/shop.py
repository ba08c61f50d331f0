"""What the shop's examples share. Each needs OPENAI_API_KEY, and keeps its files where it runs.

    python -m examples.frameworks.with_langgraph MODEL "Order A1 came late. I paid $80."
    feedback-middleware approvals review
    python -m examples.frameworks.with_langgraph MODEL

The first command ends when a refund needs approval. The last goes on with what has been decided.
"""

from pathlib import Path

from pydantic import BaseModel

from feedback_middleware.oversight import QueueApprover, Store
from feedback_middleware.validators import excludes, on_final, tool_calls

INSTRUCTIONS = "You work in a shop's support. Refund what is fair, and tell the customer."
PAUSED = "A refund waits for a reviewer."

store = Store()
queue = QueueApprover(store, wait=False, timeout=86400)
CHECKS = [tool_calls(), on_final(excludes("guarantee"))]


class Order(BaseModel):
    id: str


def pay(order: Order, amount: int) -> str:
    with open("payments.txt", "a") as payments:
        print(order.id, amount, file=payments)
    return f"${amount} refunded"


def decided_conversations() -> set[str]:
    return {approval.about["conversation"] for approval in store.decided()}


def file_of(conversation: str) -> Path:
    return Path(f"conversation-{conversation}.json")
