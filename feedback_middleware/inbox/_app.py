"""`create_app`, which checks its arguments and only then imports Starlette and the views."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from feedback_middleware._support.runtime import import_extra
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.oversight import Approval, Store

if TYPE_CHECKING:
    from starlette.applications import Starlette

TRACE_ID = "{trace_id}"


def create_app(
    store: Store,
    *,
    reviewer: Callable[[Any], str | Awaitable[str | None] | None],
    may_decide: Callable[[str, Approval], bool | str | Awaitable[bool | str]] | None = None,
    trace_url: str | None = None,
) -> Starlette:
    """The inbox as an ASGI application, to serve or to mount at any path.

    Args:
        store: The store that `QueueApprover` opens its requests in.
        reviewer: A function, sync or async, from Starlette's `Request` to the name of the person
            who is signed in, or None. Decisions are recorded under that name. It may raise an
            `HTTPException`, such as a redirect to your sign-in page. Pass that page
            `request.url`, so that it can send people back.
        may_decide: A function, sync or async, of that name and an `Approval`, which says whether
            this person may decide it. Only True allows. A text refuses, and is shown as the reason.
            An edit must be allowed both before and after the change. By default every reviewer
            may decide everything.
        trace_url: The address of a trace in your tracing system, with `{trace_id}` in the place
            of its id, such as "http://localhost:16686/trace/{trace_id}".
    """
    if not isinstance(store, Store):
        raise ConfigurationError(f"create_app takes a Store; got a {type(store).__name__}.")
    if not callable(reviewer):
        raise ConfigurationError(
            "reviewer must be a function from the request to the signed-in person's name, or None."
        )
    if not (may_decide is None or callable(may_decide)):
        raise ConfigurationError("may_decide must be a function of a name and an Approval.")
    if not (trace_url is None or _is_trace_url(trace_url)):
        raise ConfigurationError(
            f"The trace URL must be a web address with {TRACE_ID} in it, such as "
            f"http://localhost:16686/trace/{TRACE_ID}; got {trace_url!r}."
        )
    for module in ("starlette", "jinja2"):
        import_extra(module, "inbox", "The inbox")
    from feedback_middleware.inbox._views import application

    return application(Settings(store, reviewer, may_decide, trace_url))


def _is_trace_url(url: object) -> bool:
    return isinstance(url, str) and url.startswith(("http://", "https://", "/")) and TRACE_ID in url


class Settings(NamedTuple):
    """The arguments of `create_app`."""

    store: Store
    reviewer: Callable[[Any], Any]
    may_decide: Callable[[str, Approval], Any] | None
    trace_url: str | None

    def link_to_trace(self, trace_id: str | None) -> str | None:
        return self.trace_url.replace(TRACE_ID, trace_id) if self.trace_url and trace_id else None
