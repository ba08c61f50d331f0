"""The inbox's routes and pages.

Every route passes `_security` first, and its view then gets a `Visit`: one request by someone who
is signed in. Pages only read. `decide` is the only view that writes, and it asks `may_decide` both
before and after an edit. Every failure becomes a page.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from feedback_middleware._support.text import printable
from feedback_middleware.exceptions import (
    AlreadyDecided,
    ConfigurationError,
    StoreError,
    UnknownApproval,
)
from feedback_middleware.inbox._app import Settings
from feedback_middleware.inbox._rendering import HEADERS, base_of, page, refusal, unmarked
from feedback_middleware.inbox._security import (
    FORM_COOKIE,
    form_token,
    is_allowed,
    log,
    own_form,
    signed_in_name,
)
from feedback_middleware.oversight import Approval, Decision, Store
from feedback_middleware.oversight._store import queries
from feedback_middleware.oversight._typed.edits import edit_text, typed_edit

# An unknown outcome stays unknown for good. Only the history goes on warning about it.
_RECENT_SECONDS = 7 * 86400

_LINE_LENGTH, _MOST_ROWS = 36, 18  # a line as long as a phone shows


@dataclass(frozen=True)
class Visit:
    settings: Settings
    request: Request
    name: str
    form: Mapping[str, str]

    @property
    def store(self) -> Store:
        return self.settings.store

    @property
    def filters(self) -> dict[str, str]:
        """The list's filters. Links carry them along, so that "next" means next in that list."""
        return {name: self.query(name) for name in ("action", "risk")}

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def may_decide(self, approval: Approval) -> bool:
        rule = self.settings.may_decide
        return rule is None or is_allowed(rule, self.name, approval)

    def has_decided(self, approval: Approval) -> bool:
        return approval.decision is not None and approval.decision.by == printable(self.name)

    def url(self, *path: str, **query: str) -> str:
        """With no scheme or host, which a proxy may have changed."""
        address = "/".join([base_of(self.request), *(quote(part, "") for part in path or [""])])
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{address}?{given}" if given else address

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        token = form_token(self.request)
        response = page(self.request, template, status, visit=self, token=token, **values)
        response.set_cookie(
            FORM_COOKIE,
            token,
            path=base_of(self.request) or "/",
            secure=self.request.scope["scheme"] == "https",
            httponly=True,
        )
        return response


View = Callable[[Visit], Response]


def application(settings: Settings) -> Starlette:
    def route(method: str, path: str, view: View) -> Route:
        async def endpoint(request: Request) -> Response:
            name = await run_in_threadpool(signed_in_name, settings.reviewer, request)
            form = await own_form(request) if method == "POST" else {}
            return await run_in_threadpool(_respond, view, Visit(settings, request, name, form))

        return Route(path, endpoint, methods=[method])

    routes = [
        route("GET", "/", _waiting_page),
        route("GET", "/history", _history_page),
        route("GET", "/approvals/{id}", _request_page),
        route("GET", "/approvals/{id}/edit", _edit_page),
        route("POST", "/approvals/{id}", decide),
        Mount("/static", StaticFiles(packages=[("feedback_middleware.inbox", "static")])),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _error_page, 500: _crashed})


def _respond(view: View, visit: Visit) -> Response:
    try:
        return view(visit)
    except UnknownApproval:
        raise HTTPException(
            404, "There is no such request. Check that the link is whole."
        ) from None
    except StoreError as error:
        log.error("The inbox cannot use its store. %s", error)  # not for reviewers' eyes
        return visit.page("store_down.html", 503, unsaved=unsaved(visit))


def _crashed(request: Request, error: Exception) -> Response:
    return refusal(request, 500, "Tell whoever runs the inbox. The cause is in its log.")


def _error_page(request: Request, error: Any) -> Response:
    response = refusal(request, error.status_code, str(error.detail))
    response.headers.update(error.headers or {})
    return response


# Pages


def _waiting_page(visit: Visit) -> Response:
    store, filters = visit.store, visit.filters
    return visit.page(
        "waiting.html",
        page=queries.waiting(store, visit.query("after"), **filters),
        total=queries.count_waiting(store, **filters),
        actions=sorted({*queries.waiting_actions(store), filters["action"]} - {""}),
        unknown=queries.count_unknown_outcomes(store, since=time.time() - _RECENT_SECONDS),
        decided=_just_decided(visit),
    )


def _history_page(visit: Visit) -> Response:
    page = queries.closed(visit.store, visit.query("after"), status=visit.query("status"))
    return visit.page(
        "history.html",
        page=page,
        arguments=queries.recorded_arguments(visit.store, [each.id for each in page.approvals]),
        unknown=queries.count_unknown_outcomes(visit.store),
    )


def _request_page(visit: Visit) -> Response:
    return render_request(visit, visit.store.get(visit.request.path_params["id"]))


def _edit_page(visit: Visit) -> Response:
    approval = visit.store.get(visit.request.path_params["id"])
    return render_request(visit, approval, fields=form_fields(approval, {}))


def render_request(visit: Visit, approval: Approval, status: int = 200, **values: Any) -> Response:
    """The request as it stands: with its forms while it waits, and with its trail afterwards."""
    values.update(approval=approval, trace=visit.settings.link_to_trace(approval.trace_id))
    if approval.status != "pending":
        trail = visit.store.events(action_id=approval.id)
        arguments = queries.recorded_arguments(visit.store, [approval.id])[approval.id]
        return visit.page("closed.html", status, trail=trail, arguments=arguments, **values)
    may_decide = visit.may_decide(approval)
    template = "edit.html" if may_decide and values.get("fields") else "request.html"
    decided = _just_decided(visit)
    return visit.page(template, status, may_decide=may_decide, decided=decided, **values)


def _just_decided(visit: Visit) -> Approval | None:
    """For the confirmation. It is read from the store, so a made-up link cannot fake one."""
    if not visit.query("decided"):
        return None
    try:
        approval = visit.store.get(visit.query("decided"))
    except UnknownApproval:
        return None
    return approval if visit.has_decided(approval) else None


# Deciding


def decide(visit: Visit) -> Response:
    button = visit.form.get("decision", "")
    if button not in ("approve", "edit", "reject", "abstain"):
        raise HTTPException(400, "The form holds no decision, so nothing was decided.")
    approval = visit.store.get(visit.request.path_params["id"])
    if approval.status != "pending":
        return _too_late(visit, approval)
    if not visit.may_decide(approval):
        return render_request(visit, approval, 403, unsaved=unsaved(visit))
    if button == "edit":
        return _edit(visit, approval)
    if button == "reject":
        return _reject(visit, approval)
    make = Decision.approve if button == "approve" else Decision.abstain
    return _record(visit, approval, make(by=visit.name))


def unsaved(visit: Visit) -> list[str]:
    """What the reviewer typed, to show again when it could not be used."""
    typed = (text for name, text in visit.form.items() if name not in ("token", "decision"))
    return [unmarked(text) for text in typed if text.strip()]


def _reject(visit: Visit, approval: Approval) -> Response:
    decision = Decision.reject(unmarked(visit.form.get("reason", "")), by=visit.name)
    if decision.reason is None:
        return render_request(visit, approval, 422, lacks_reason=True)
    return _record(visit, approval, decision)


def _edit(visit: Visit, approval: Approval) -> Response:
    fields = form_fields(approval, visit.form)
    if any(field.mistake for field in fields):
        return render_request(visit, approval, 422, fields=fields)
    edits = {field.name: field.value for field in fields if field.is_changed}
    if not edits:
        return _record(visit, approval, Decision.approve(by=visit.name))
    decision = Decision.edit(edits, by=visit.name)
    # Or someone who may approve up to $100 could turn a $5 refund into one of $5,000.
    edited = replace(approval.action, arguments=decision.applied_to(approval.action.arguments))
    if not visit.may_decide(replace(approval, action=edited)):
        problem = "You are not allowed to approve the request with these values."
        return render_request(visit, approval, 403, fields=fields, problem=problem)
    try:
        return _record(visit, approval, decision)
    except ConfigurationError as error:
        return render_request(visit, approval, 422, fields=fields, problem=str(error))


def _record(visit: Visit, approval: Approval, decision: Decision) -> Response:
    try:
        visit.store.decide(approval.id, decision)
    except AlreadyDecided:
        return _too_late(visit, visit.store.get(approval.id))
    return _to_next(visit, approval)


def _too_late(visit: Visit, approval: Approval) -> Response:
    return render_request(visit, approval, 409, is_too_late=True, unsaved=unsaved(visit))


def _to_next(visit: Visit, decided: Approval) -> Response:
    """On to the next request of the list that this person may decide, or else to the list."""
    path: tuple[str, ...] = ()
    for after in (decided.id, ""):
        candidates = queries.waiting(visit.store, after, **visit.filters).approvals
        if following := next(filter(visit.may_decide, candidates), None):
            path = ("approvals", following.id)
            break
    return RedirectResponse(visit.url(*path, decided=decided.id, **visit.filters), 303, HEADERS)


# The form for an edit


class Field(NamedTuple):
    """An argument in the form. `value` counts only if it `is_changed` and has no `mistake`."""

    key: str
    name: str
    text: str
    is_changed: bool = False
    value: Any = None
    mistake: str | None = None

    @property
    def rows(self) -> int:
        lines = sum(1 + len(line) // _LINE_LENGTH for line in self.text.split("\n"))
        return 1 if lines == 1 else min(lines + 1, _MOST_ROWS)


def form_fields(approval: Approval, form: Mapping[str, str]) -> list[Field]:
    """Each argument, with what the form holds for it. One that was left alone stays exact."""
    # By position, since a name need not survive the trip through a browser.
    return [
        _field(approval, f"argument-{position}", name, form)
        for position, name in enumerate(approval.action.arguments)
    ]


def _field(approval: Approval, key: str, name: str, form: Mapping[str, str]) -> Field:
    original = edit_text(approval.action, name)
    if key not in form or (text := unmarked(form[key])) == original.replace("\r\n", "\n"):
        return Field(key, name, original)
    has_windows_lines = original.count("\r\n") == original.count("\n") > 0
    typed = text.replace("\n", "\r\n") if has_windows_lines else text
    try:
        value = typed_edit(approval.action, name, typed)
    except ValueError as error:
        return Field(key, name, text, mistake=str(error))
    return Field(key, name, text, is_changed=True, value=value)
