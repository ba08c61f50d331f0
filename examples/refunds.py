"""A support agent's refunds: rejected, revised, approved, verified, rolled back and audited.

The models and the reviewer are scripted. To be the reviewer, pass approver=ConsoleApprover().
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedback_middleware import Budget, Call, RetryableFailure, Usage, record_usage, with_feedback
from feedback_middleware.oversight import Decision, Store, keyword_risk, with_oversight
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import judge, parse_as

HAND_OVER = "A person must handle this."
agent = ScriptedModel(
    '{"order": "A1", "amount": 80, "note": "Sorry that it was late."}',
    '{"order": "A1", "amount": 8, "note": "Sorry that it was late. Here is your postage."}',
    '{"order": "B2", "amount": 40, "note": "Sorry that it broke."}',
    HAND_OVER,
)
reviewer = ScriptedModel(
    Decision.reject("The parcel arrived. Refund only the $8 postage.", by="reviewer"),
    Decision.approve(by="reviewer"),
    Decision.approve(by="reviewer"),
)
folder = tempfile.TemporaryDirectory()
store = Store(Path(folder.name) / "audit.db")
ledger: dict[str, int] = {}


@dataclass
class Refund:
    order: str
    amount: int
    note: str


def grader(prompt: str) -> str:
    record_usage(Usage(input_tokens=80, output_tokens=1, cost=0.0001))
    return "PASS"


def is_booked(receipt: Refund, *, call: Call) -> None:
    if ledger[receipt.order] != call.arguments["amount"]:
        raise RetryableFailure(f"The ledger shows ${ledger[receipt.order]}.")


@with_oversight(
    risk=keyword_risk(),
    approver=reviewer,
    verify=[is_booked, judge(grader, "The note apologises to the customer.")],
    rollback=lambda receipt: ledger.pop(receipt.order),
    audit=store,
)
def refund(order: str, amount: int, note: str) -> Refund:
    ledger[order] = amount * 2 if order == "B2" else amount  # the payment system's fault
    return Refund(order, amount, note)


@with_feedback(on_finish=store.record)
def handle(messages: list[Any]) -> Refund | str:
    record_usage(Usage(input_tokens=300, output_tokens=40, cost=0.001))
    answer = agent(messages)
    if answer == HAND_OVER:
        return answer
    proposal = parse_as(Refund)(answer)
    return refund(proposal.order, proposal.amount, proposal.note)


with Budget(max_cost=1.00) as spent:
    for complaint in ("Order A1 came late.", "Order B2 broke."):
        outcome = handle([{"role": "user", "content": complaint}])
        print(f"{complaint}\nThe agent was told: {agent.requests[-1][-1]['content']}\n{outcome}\n")

print(f"Ledger: {ledger}\nTrail:")
for event in store.events():
    print(f"  {event.time:%X} {event.kind:<12} {event.action:<12} {dict(event.details)}")
print(f"Total cost: ${spent.usage.cost:.4f}")
folder.cleanup()
