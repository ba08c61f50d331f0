"""The inbox inside a FastAPI application, under /staff/inbox and behind its sign-in.

    STAFF_PASSWORD=choose-one uvicorn examples.inbox.mounted:app

Ask for a refund at /docs, then sign in as ana or ben. Only ana may decide on more than $100.
"""

import os
import secrets
from decimal import Decimal
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from pydantic import Field

from feedback_middleware.inbox import create_app
from feedback_middleware.oversight import (
    ActionBlocked,
    ActionRejected,
    Approval,
    ApprovalPending,
    QueueApprover,
    Store,
    UnknownApproval,
    with_oversight,
)

PASSWORD = os.environ["STAFF_PASSWORD"]
#: Someone must have no limit, or a large request could not even be rejected.
LIMITS = {"ana": None, "ben": 100}
Amount = Annotated[Decimal, Field(gt=0, le=100_000, decimal_places=2)]
app, store, basic = FastAPI(), Store(), HTTPBasic()


def staff_member(credentials: Annotated[HTTPBasicCredentials, Depends(basic)]) -> str:
    """The application's own sign-in. Yours may read a session or a proxy's header instead."""
    is_right = secrets.compare_digest(credentials.password.encode(), PASSWORD.encode())
    if not (is_right and credentials.username in LIMITS):
        raise HTTPException(401, "Wrong name or password.", {"WWW-Authenticate": "Basic"})
    return credentials.username


async def reviewer(request: Request) -> str | None:
    # FastAPI runs no dependencies for a mounted application, so the inbox calls this itself.
    credentials = await basic(request)
    return staff_member(credentials) if credentials else None


def may_decide(name: str, approval: Approval) -> bool | str:
    limit, action = LIMITS[name], approval.action
    if limit is None or (action.name == "refund" and action.arguments["amount"] <= limit):
        return True
    return f"You may decide refunds of up to ${limit}. Ask ana."


app.mount("/staff/inbox", create_app(store, reviewer=reviewer, may_decide=may_decide))


@with_oversight(name="refund", approver=QueueApprover(store, wait=False))
def refund(order: str, amount: Amount) -> str:
    return f"Refunded ${amount} for order {order}."


@app.post("/refunds", dependencies=[Depends(staff_member)])
def ask_for_refund(order: str, amount: Amount) -> dict[str, str]:
    try:
        return {"result": refund(order, amount)}
    except ApprovalPending as pending:
        return {"id": pending.id, "review_at": f"/staff/inbox/approvals/{pending.id}"}


@app.post("/refunds/{id}/pay", dependencies=[Depends(staff_member)])
def pay_refund(id: str) -> dict[str, str]:
    try:
        return {"result": refund.resume(id)}
    except UnknownApproval:
        raise HTTPException(404, "There is no such refund.") from None
    except (ApprovalPending, ActionRejected, ActionBlocked) as error:
        raise HTTPException(409, str(error)) from None
