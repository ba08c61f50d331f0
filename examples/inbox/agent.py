"""The shop's support agent. Its refunds wait for a person in the inbox.

The model is a stand-in made of a few rules, so the example needs no key and no download.
"""

import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any

from feedback_middleware import ExhaustedRetriesError, with_feedback
from feedback_middleware.oversight import (
    Action,
    ActionBlocked,
    ActionRejected,
    QueueApprover,
    Risk,
    Store,
    with_oversight,
)

LARGE_REFUND = 50
SUM = r"(\d+(?:,\d{3})*)(?:[.,](\d\d?))?"


@dataclass
class Ticket:
    number: int
    customer: str
    item: str
    paid: Decimal
    complaint: str
    #: The conversation: who spoke ("customer", "agent" or "note"), and what they said.
    lines: list[tuple[str, str]] = field(default_factory=list)
    #: "Waiting", "Refunded" or "Handed over".
    status: str = "Waiting"

    def say(self, speaker: str, text: str) -> None:
        self.lines.append((speaker, text))
        print(f"Ticket {self.number}, {speaker}: {text!r}", flush=True)


@dataclass(frozen=True)
class Bounds:
    """The inbox refuses an edit outside them. With Pydantic, `Field` takes the same names."""

    gt: int
    le: Decimal
    decimal_places: int


class BankRefusal(Exception):
    pass


def model(ticket: Ticket, messages: list[Any]) -> str:
    """Offers everything back. After a rejection, it offers a sum in the reason, or else half."""
    feedback, was_rejected, reason = messages[-1]["content"].partition("The reason:")
    amount = ticket.paid
    if was_rejected:
        last = Decimal(re.findall(r"amount=([\d.]+)", feedback)[-1])
        named = re.findall(rf"\$ ?{SUM}", reason) or re.findall(SUM, reason)
        sums = [Decimal(f"{whole.replace(',', '')}.{cents or 0}") for whole, cents in named]
        fitting = [each for each in sums if 0 < each <= ticket.paid and each != last]
        amount = fitting[0] if fitting else max(last / 2, Decimal("0.01"))
    message = f"I am sorry about the {ticket.item}, {ticket.customer.split()[0]}."
    return json.dumps({"amount": f"{amount:.2f}", "message": message})


async def handle(ticket: Ticket, store: Store) -> None:
    def assess(action: Action) -> tuple[Risk, str]:
        amount = action.arguments["amount"]
        share = f"It gives back ${amount} of an order of ${ticket.paid}"
        if amount > LARGE_REFUND:
            return Risk.HIGH, f"{share}, which is over the limit of ${LARGE_REFUND}."
        return Risk.MEDIUM, f"{share}, and a refund cannot be taken back."

    bounds = Bounds(gt=0, le=ticket.paid, decimal_places=2)

    @with_oversight(
        name="refund",
        risk=assess,
        approver=QueueApprover(store),
        about=lambda call: {
            "customer": ticket.customer,
            "ticket": ticket.number,
            "complaint": ticket.complaint,
        },
    )
    async def refund(item: str, amount: Annotated[Decimal, bounds], message: str) -> str:
        if not 0 < amount <= ticket.paid:
            raise BankRefusal(f"The bank refuses ${amount} on an order of ${ticket.paid}.")
        return f"{message} We have refunded ${amount:.2f} to your card."

    rejected: set[str] = set()

    @with_feedback(name="settle", max_attempts=5)
    async def settle(messages: list[Any]) -> str:
        proposal = json.loads(model(ticket, messages))
        amount = proposal["amount"]
        if amount in rejected:  # the model hears the same reason again, and nobody is asked
            ticket.say("note", f"The agent thought of ${amount} again, which is ruled out already.")
        else:
            ticket.say("note", f"A refund of ${amount} waits in the inbox.")
        try:
            return await refund(ticket.item, Decimal(amount), proposal["message"])
        except ActionRejected as rejection:
            if amount not in rejected:
                ticket.say("note", f"The {rejection}")
            rejected.add(amount)
            raise  # with_feedback tells the model, which tries again

    ticket.say("customer", ticket.complaint)
    ticket.say("agent", "Thank you for telling us. Let me ask my team lead about a refund.")
    try:
        ticket.say("agent", await settle([{"role": "user", "content": ticket.complaint}]))
        ticket.say("customer", "Thank you!")
        ticket.status = "Refunded"
    except (ActionBlocked, ExhaustedRetriesError, BankRefusal):
        ticket.say("note", "No refund was made. Handed over to a person.")
        ticket.say("agent", "I cannot settle this myself. A colleague will write to you today.")
        ticket.status = "Handed over"
