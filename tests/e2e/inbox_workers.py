"""The application that the end-to-end tests serve with two workers. A cookie says who is there."""

import os

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from feedback_middleware.inbox import create_app
from feedback_middleware.oversight import Store


def may_decide(name, approval):
    is_small = approval.action.arguments.get("amount", 0) <= 100
    return name == "Ana" or is_small or "Your limit is $100."


def app():
    inbox = create_app(Store(), reviewer=lambda it: it.cookies.get("name"), may_decide=may_decide)
    worker = Route("/worker", lambda request: PlainTextResponse(str(os.getpid())))
    return Starlette(routes=[worker, Mount("/inbox", inbox)])
