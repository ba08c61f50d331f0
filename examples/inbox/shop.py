"""A small shop, with its conversations on one page and the inbox beside it: `make inbox`.

python -m examples.inbox.shop [PORT [STORE]]

Its decisions are kept in shop.db, unless STORE names another file.
"""

import asyncio
import contextlib
import itertools
import secrets
import socket
import sys
from collections.abc import AsyncIterator
from decimal import Decimal
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.templating import Jinja2Templates

from examples.inbox.agent import Ticket, handle
from feedback_middleware.inbox import create_app
from feedback_middleware.oversight import Decision, Store

COMPLAINTS = [
    ("Maya Okafor", "teapot", Decimal("84.00"), "My teapot came a week late. Postage was $8."),
    ("Jonas Weber", "mugs", Decimal("32.50"), "Two of the four mugs arrived in pieces."),
    ("Priya Nair", "kettle", Decimal("129.00"), "The kettle stopped heating after three days."),
    ("Luis Romero", "green tea", Decimal("14.90"), "I ordered green tea and was sent black."),
]
templates = Jinja2Templates(Path(__file__).parent)


def shop(store: Store, token: str) -> Starlette:
    tickets: list[Ticket] = []
    conversations: list[asyncio.Task[None]] = []
    complaints = itertools.cycle(COMPLAINTS)
    numbers = itertools.count(4100 + len(store.events(kind="requested")))  # none is used twice
    for request in store.pending():  # the shop was killed, and no conversation waits for these
        store.decide(request.id, Decision.abstain(by="The shop, at its restart"))

    def is_current(given: str) -> bool:
        return secrets.compare_digest(given.encode(), token.encode())

    def reviewer(request: Request) -> str | None:
        if is_current(request.cookies.get("shop", "")):
            return "Sam Lee"
        return None

    def open_ticket() -> None:
        tickets.append(ticket := Ticket(next(numbers), *next(complaints)))
        conversations.append(asyncio.create_task(handle(ticket, store)))

    async def sign_in(request: Request) -> Response:
        response = RedirectResponse("/", 303)
        if is_current(request.path_params["token"]):  # an old link must not sign anyone out
            response.set_cookie("shop", token, httponly=True)
        return response

    async def home(request: Request) -> Response:
        if reviewer(request) is None:
            return PlainTextResponse("Open the link that is printed in the terminal.", 401)
        if request.method == "POST":
            open_ticket()
            return RedirectResponse("/", 303)
        return templates.TemplateResponse(request, "shop.html", {"tickets": tickets})

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        for _ in range(3):
            open_ticket()
        yield
        for conversation in conversations:
            conversation.cancel()  # which withdraws its request
        await asyncio.wait(conversations)

    routes = [
        Route("/", home, methods=["GET", "POST"]),
        Route("/sign-in/{token}", sign_in),
        Mount("/inbox", create_app(store, reviewer=reviewer)),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


if __name__ == "__main__":
    port, token = int(sys.argv[1]) if sys.argv[1:] else 0, secrets.token_urlsafe(16)
    path = sys.argv[2] if sys.argv[2:] else "shop.db"
    with (
        socket.create_server(("127.0.0.1", port)) as listener,
        contextlib.suppress(KeyboardInterrupt),
    ):
        app = shop(Store(path), token)
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/sign-in/{token}"
        print(f"The shop is open. Ctrl-C closes it. Go to:\n\n    {link}\n", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
