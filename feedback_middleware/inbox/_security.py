"""What a request must pass before a page sees it.

- Every page needs a reviewer's name. Only the style sheet, the script and the icon do not.
- A form counts only if it holds the token from our cookie, and the browser does not say that it
  came from elsewhere. The token needs no shared secret, so any worker can check it.
- No page can be framed, or can load or run anything but our own files.

`TokenGate` is the sign-in of `feedback-middleware inbox`: a token in a link, exchanged for a
cookie.
"""

from __future__ import annotations

import inspect
import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl

import anyio.from_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.inbox._rendering import HEADERS, refusal
from feedback_middleware.oversight import Approval

log = logging.getLogger("feedback_middleware.inbox")
MAX_BODY_BYTES = 1_000_000
FORM_COOKIE = "feedback_inbox_form"

# Any other name is another site's, pointed at this machine. Any port will do, for SSH tunnels.
_HOSTS = ("127.0.0.1", "localhost")


def _result_of(function: Callable[..., Any], *args: Any) -> Any:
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


def is_allowed(may_decide: Callable[[str, Approval], Any], name: str, approval: Approval) -> bool:
    """A rule that fails says no. It may fail on one kind of request, and the rest must go on."""
    try:
        answer = _result_of(may_decide, name, approval)
        if not isinstance(answer, bool | None):
            raise ConfigurationError(
                f"It must return True or False, not a {type(answer).__name__}."
            )
    except Exception:
        log.exception("may_decide failed on approval %s, which counts as a no.", approval.id)
        return False
    return answer is True


def form_token(request: Request) -> str:
    """The token that this browser has, so that its other tabs stay valid, or else a new one."""
    token = request.cookies.get(FORM_COOKIE, "")
    return token if re.fullmatch("[0-9a-f]{32}", token) else secrets.token_hex(16)


def is_same_token(given: str, expected: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, expected)


async def own_form(request: Request) -> dict[str, str]:
    """The fields of a form that one of our pages sent."""
    if _is_from_elsewhere(request):
        raise HTTPException(403, "This form came from another site, so nothing was decided.")
    try:
        form = dict(parse_qsl((await _body(request)).decode(), True, errors="strict"))
    except (ValueError, ClientDisconnect):
        raise HTTPException(400, "The form could not be read, so nothing was decided.") from None
    if not is_same_token(form.get("token", ""), form_token(request)):
        raise HTTPException(
            403,
            "This form is out of date, or cookies are blocked, so nothing was decided. Open the "
            "request again.",
        )
    return form


def _is_from_elsewhere(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    # Browsers send that header only over HTTPS and to loopback.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(
                413, "The form is larger than 1 MB, so nothing was decided. Go back and shorten it."
            )
    return bytes(body)


class TokenGate:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._cookie = f"feedback_inbox_{port}"  # browsers share cookies among a host's ports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._intercept(Request(scope)) or self._app)(scope, receive, send)

    def _intercept(self, request: Request) -> Response | None:
        host, _, port = request.headers.get("host", "").lower().partition(":")
        if host not in _HOSTS or not (port or "80").isdecimal():
            return refusal(request, 400, "This inbox answers only at 127.0.0.1 and localhost.")
        if is_same_token(request.query_params.get("token", ""), self._token):
            response = RedirectResponse("/", 303, HEADERS)
            response.set_cookie(self._cookie, self._token, httponly=True)
            return response
        is_signed_in = is_same_token(request.cookies.get(self._cookie, ""), self._token)
        if is_signed_in or request.scope["path"].startswith("/static/"):
            return None
        return refusal(
            request,
            401,
            "Open the link that the command printed in the terminal. It makes a new one each time "
            "it starts.",
        )
