"""What a request must pass before a page sees it.

- Every page needs a reviewer's name. Only the style sheet, the script and the icon do not.
- A form counts only if it holds the token from our cookie, and the browser does not say that it
  came from elsewhere. The token needs no shared secret, so any worker can check it.
- No page can be framed, or can load or run anything but our own files.

`TokenGate` is the sign-in of `feedback-middleware inbox`: a token in a link, exchanged for a
cookie. It answers only to the host names `127.0.0.1` and `localhost`.
"""

from __future__ import annotations

import inspect
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import anyio.from_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.inbox._rendering import HEADERS, refusal, unmarked
from feedback_middleware.oversight import Approval

log = logging.getLogger("feedback_middleware.inbox")
MAX_BODY_BYTES = 1_000_000
FORM_COOKIE = "feedback_inbox_form"
SIGNED_OUT = "You are signed out, so nothing was decided."

# Any other name is another site's, pointed at this machine. Any port will do, for SSH tunnels.
_HOSTS = ("127.0.0.1", "localhost")
_OWN_PAGE = re.compile(r"/(history|approvals/[\w-]+(/edit)?)?", re.ASCII)


def _result_of(function: Callable[..., Any], *args: object) -> Any:
    """From a worker thread, call one of the host's functions, sync or async."""
    answer = function(*args)
    return anyio.from_thread.run(_awaited, answer) if inspect.isawaitable(answer) else answer


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer


def signed_in_name(reviewer: Callable[[Request], Any], request: Request) -> str:
    name = _result_of(reviewer, request)
    if not isinstance(name, str | None):
        raise ConfigurationError(
            f"reviewer returned a {type(name).__name__}. It must return a name, or None."
        )
    if name is None or not name.strip():
        raise HTTPException(401, "Only reviewers can open the inbox. Sign in, then try again.")
    return name


def why_not(
    may_decide: Callable[[str, Approval], Any], name: str, approval: Approval
) -> str | None:
    """None if this person may decide, and otherwise the rule's reason, which may be empty.

    A rule that fails says no. It may fail on one kind of request, and the rest must go on.
    """
    try:
        answer = _result_of(may_decide, name, approval)
        if not isinstance(answer, bool | str | None):
            raise ConfigurationError(
                f"It must return True or False, or a reason, not a {type(answer).__name__}."
            )
    except Exception:
        log.exception("may_decide failed on approval %s, which counts as a no.", approval.id)
        return "The rule that says who may decide it has failed. Tell whoever runs the inbox."
    return None if answer is True else answer or ""


def form_token(request: Request) -> str:
    """The token that this browser has, so that its other tabs stay valid, or else a new one."""
    token = request.cookies.get(FORM_COOKIE, "")
    return token if re.fullmatch("[0-9a-f]{32}", token) else secrets.token_hex(16)


def is_same_token(given: str, expected: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, expected)


async def own_form(request: Request, room: Callable[[], Awaitable[int]]) -> dict[str, str]:
    """The fields of a form that one of our pages sent. `room` is how large that page made it."""
    form = await _form(request, room)
    if not is_same_token(form.get("token", ""), form_token(request)):
        raise Unsaved(
            403,
            "This form is out of date, or cookies are blocked, so nothing was decided. Open the "
            "request again.",
            typed_in(form),
        )
    return form


class Unsaved(HTTPException):
    """A refusal of a form, which gives back what the reviewer typed."""

    def __init__(self, status: int, message: str, typed: list[str], headers: Any = None) -> None:
        super().__init__(status, message, headers)
        self.typed = typed


def typed_in(form: Mapping[str, str]) -> list[str]:
    typed = (text for name, text in form.items() if name not in ("token", "decision"))
    return [unmarked(text) for text in typed if text.strip()]


async def typed_while_signed_out(request: Request) -> list[str]:
    """Nothing, if the form came from another site, which must not put its words on our page."""
    try:
        return typed_in(await _form(request, None))
    except HTTPException:
        return []


async def _form(request: Request, room: Callable[[], Awaitable[int]] | None) -> dict[str, str]:
    if _is_from_elsewhere(request):
        raise HTTPException(403, "This form came from another site, so nothing was decided.")
    try:
        return dict(parse_qsl((await _body(request, room)).decode(), True, errors="strict"))
    except (ValueError, ClientDisconnect):
        raise HTTPException(400, "The form could not be read, so nothing was decided.") from None


def _is_from_elsewhere(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    # Browsers send that header only over HTTPS and to loopback.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def _body(request: Request, room: Callable[[], Awaitable[int]] | None) -> bytes:
    body, limit = bytearray(), MAX_BODY_BYTES
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit and room is not None:
            limit, room = limit + await room(), None
        if len(body) > limit:
            raise HTTPException(
                413,
                "You have added more than 1 MB to the form, so nothing was decided. Go back and "
                "shorten it.",
            )
    return bytes(body)


class TokenGate:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._cookie = f"feedback_inbox_{port}"  # browsers share cookies among a host's ports
        self._place_cookie = f"{self._cookie}_place"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._intercept(Request(scope, receive)) or self._app)(scope, receive, send)

    async def _intercept(self, request: Request) -> Response | None:
        host, _, port = request.headers.get("host", "").lower().partition(":")
        if host not in _HOSTS or not (port or "80").isdecimal():
            return refusal(request, 400, "This inbox answers only at 127.0.0.1 and localhost.")
        if is_same_token(request.query_params.get("token", ""), self._token):
            return self._sign_in(request)
        is_signed_in = is_same_token(request.cookies.get(self._cookie, ""), self._token)
        if is_signed_in or request.scope["path"].startswith("/static/"):
            return None
        advice = (
            "Open the link that the command printed in the terminal. It makes a new one each time "
            "it starts."
        )
        if request.method == "POST":
            typed = await typed_while_signed_out(request)
            response = refusal(request, 401, f"{SIGNED_OUT} {advice}", typed)
        else:
            response = refusal(request, 401, advice)
        # A list that refreshes itself in another tab is not where the reviewer is going.
        is_refresh = request.headers.get("sec-fetch-dest") == "empty"
        if _OWN_PAGE.fullmatch(request.scope["path"]) and not is_refresh:
            place = quote(_place_of(request), "")
            response.set_cookie(self._place_cookie, place, max_age=3600, httponly=True)
        return response

    def _sign_in(self, request: Request) -> Response:
        """On to the page that the link names, or else to the one that was refused."""
        place, refused = _place_of(request), unquote(request.cookies.get(self._place_cookie, ""))
        if place == "/" and _OWN_PAGE.fullmatch(refused.partition("?")[0]):
            place = refused
        response = RedirectResponse(place, 303, HEADERS)
        response.set_cookie(self._cookie, self._token, httponly=True)
        response.delete_cookie(self._place_cookie, httponly=True)
        return response


def _place_of(request: Request) -> str:
    path = str(request.scope["path"])
    if not _OWN_PAGE.fullmatch(path):
        return "/"
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return f"{path}?{query}" if query else path
