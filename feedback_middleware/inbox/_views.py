"""The inbox's routes and pages.

Every route passes `_security` first, and its view then gets a `Visit`: one request by someone who
is signed in. Pages only read. `decide` is the only view that writes, and it asks `may_decide` both
before and after an edit. Every failure becomes a page, which gives back what was typed.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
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
from feedback_middleware.inbox import _filters
from feedback_middleware.inbox._app import Settings
from feedback_middleware.inbox._changes import compared
from feedback_middleware.inbox._rendering import HEADERS, base_of, marked, page, refusal, unmarked
from feedback_middleware.inbox._security import (
    FORM_COOKIE,
    SIGNED_OUT,
    Unsaved,
    form_token,
    log,
    own_form,
    signed_in_name,
    typed_in,
    typed_while_signed_out,
    why_not,
)
from feedback_middleware.oversight import Approval, Decision, Store
from feedback_middleware.oversight._records import OUTCOME_UNKNOWN, is_too_deep
from feedback_middleware.oversight._store import pages
from feedback_middleware.oversight._typed.edits import edit_text, typed_edit
from feedback_middleware.oversight._typed.objects import is_same

# How long the list warns of an action that failed, or whose outcome is unknown.
_RECENT_SECONDS = 7 * 86400
_FAILURES_NAMED = 3

_LINE_LENGTH, _MOST_ROWS = 36, 18  # a line as long as a phone shows


@dataclass(frozen=True)
class Visit:
    settings: Settings
    request: Request
    name: str
    form: Mapping[str, str]
    longest_search = _filters.LONGEST_SEARCH

    @property
    def store(self) -> Store:
        return self.settings.store

    @property
    def filters(self) -> dict[str, str]:
        return {name: self.query(name) for name in _filters.NAMES}

    @property
    def is_filtered(self) -> bool:
        return any(value for name, value in self.filters.items() if name != "zone")

    @property
    def place(self) -> dict[str, str]:
        """The filters and the page of the list that the reviewer came from."""
        return {**self.filters, "after": self.query("after")}

    @property
    def wanted(self) -> pages.Filter:
        return _filters.filter_of(self.filters)

    @property
    def zone(self) -> str:
        return str(_filters.zone_of(self.query("zone")))

    @functools.cached_property
    def running(self) -> set[str]:
        return pages.running(self.store)

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def why_not(self, approval: Approval) -> str | None:
        rule = self.settings.may_decide
        return None if rule is None else why_not(rule, self.name, approval)

    def may_decide(self, approval: Approval) -> bool:
        return self.why_not(approval) is None

    def has_decided(self, approval: Approval) -> bool:
        return approval.decision is not None and approval.decision.by == printable(self.name)

    def url(self, *path: str, **query: str) -> str:
        """With no scheme or host, which a proxy may have changed."""
        address = "/".join([base_of(self.request), *(quote(part, "") for part in path or [""])])
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{address}?{given}" if given else address

    def page(self, template: str, status: int = 200, **values: object) -> Response:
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
            name = await _signed_in(settings, request)
            room = functools.partial(run_in_threadpool, _size_of_form, settings.store, request)
            form = await own_form(request, room) if method == "POST" else {}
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


async def _signed_in(settings: Settings, request: Request) -> str:
    try:
        return await run_in_threadpool(signed_in_name, settings.reviewer, request)
    except HTTPException as error:
        if request.method != "POST":
            raise
        message = SIGNED_OUT if error.status_code < 400 else f"{SIGNED_OUT} {error.detail}"
        typed = await typed_while_signed_out(request)
        raise Unsaved(error.status_code, message, typed, error.headers) from None


def _respond(view: View, visit: Visit) -> Response:
    try:
        return view(visit)
    except UnknownApproval:
        raise HTTPException(
            404, "There is no such request. Check that the link is whole."
        ) from None
    except StoreError as error:
        log.error("The inbox cannot use its store. %s", error)  # not for reviewers' eyes
        return visit.page("store_down.html", 503, unsaved=typed_in(visit.form))


def _crashed(request: Request, error: Exception) -> Response:
    return refusal(request, 500, "Tell whoever runs the inbox. The cause is in its log.")


def _error_page(request: Request, error: Any) -> Response:
    status, headers = error.status_code, MutableHeaders(error.headers or {})
    typed = error.typed if isinstance(error, Unsaved) else []
    sign_in = headers.get("location", "") if typed else ""
    if sign_in:  # following the redirect at once would lose the typing
        del headers["location"]
    response = refusal(request, 401 if sign_in else status, str(error.detail), typed, sign_in)
    response.headers.update(headers)
    return response


# Pages


def _waiting_page(visit: Visit) -> Response:
    store, wanted = visit.store, visit.wanted._replace(decided_by="")
    is_mine = bool(visit.query("mine") and visit.settings.may_decide)
    page = pages.waiting(
        store, wanted._replace(keep=visit.may_decide if is_mine else None), visit.query("after")
    )
    is_whole = page.previous is None and page.next is None
    # Counting someone's own would ask `may_decide` about every request.
    total = (
        len(page.approvals) if is_whole else None if is_mine else pages.count_waiting(store, wanted)
    )
    return visit.page(
        "waiting.html",
        page=page,
        total=total,
        is_mine=is_mine,
        refusals={} if is_mine else {each.id: visit.why_not(each) for each in page.approvals},
        revised=pages.revised(store, [each.id for each in page.approvals]),
        actions=pages.waiting_actions(store),
        unknown=_unknown_outcomes(store, since=time.time() - _RECENT_SECONDS),
        failed=_failures(store),
        decided=_just_decided(visit),
    )


def _history_page(visit: Visit) -> Response:
    store = visit.store
    page = pages.closed(store, visit.wanted, visit.query("after"))
    return visit.page(
        "history.html",
        page=page,
        arguments=pages.recorded_arguments(store, [each.id for each in page.approvals]),
        actions=pages.all_actions(store),
        reviewers=pages.reviewers(store),
        unknown=_unknown_outcomes(store, since=None),
        failed=_failures(store),
    )


class Failures(NamedTuple):
    """How many approved actions went wrong lately, and the last few with their arguments."""

    total: int
    latest: list[tuple[Approval, dict[str, Any]]]


def _failures(store: Store) -> Failures:
    since = time.time() - _RECENT_SECONDS
    if not (total := pages.count_closed(store, pages.Filter(status=pages.WENT_WRONG, since=since))):
        return Failures(0, [])
    return _with_arguments(store, total, pages.last_to_go_wrong(store, since, _FAILURES_NAMED))


def _unknown_outcomes(store: Store, since: float | None) -> Failures:
    wanted = pages.Filter(status=OUTCOME_UNKNOWN, since=since)
    if not (total := pages.count_closed(store, wanted)):
        return Failures(0, [])
    return _with_arguments(store, total, pages.closed(store, wanted).approvals[:_FAILURES_NAMED])


def _with_arguments(store: Store, total: int, latest: list[Approval]) -> Failures:
    recorded = pages.recorded_arguments(store, [each.id for each in latest])
    return Failures(
        total, [(each, recorded[each.id].asked | recorded[each.id].edits) for each in latest]
    )


def _request_page(visit: Visit) -> Response:
    return render_request(visit, visit.store.get(visit.request.path_params["id"]))


def _edit_page(visit: Visit) -> Response:
    approval = visit.store.get(visit.request.path_params["id"])
    fields = form_fields(approval, {}) if _can_be_shown(approval) else []
    return render_request(visit, approval, fields=fields)


def render_request(
    visit: Visit, approval: Approval, status: int = 200, **values: object
) -> Response:
    """The request as it stands: with its forms while it waits, and with its trail afterwards."""
    store, trace = visit.store, visit.settings.link_to_trace(approval.trace_id)
    values.update(approval=approval, trace=trace, revision=_revision(store, approval))
    if approval.status != "pending":
        trail = store.events(action_id=approval.id)
        arguments = pages.recorded_arguments(store, [approval.id])[approval.id]
        return visit.page("closed.html", status, trail=trail, arguments=arguments, **values)
    refused = visit.why_not(approval)
    response = visit.page(
        "edit.html" if refused is None and values.get("fields") else "request.html",
        status,
        refused=refused,
        can_be_shown=_can_be_shown(approval),
        decided=_just_decided(visit),
        failed=_failures(store),
        **values,
    )
    if visit.form:  # Back can show the answer to a POST only if the browser may keep it
        response.headers["Cache-Control"] = "private, no-cache"
    return response


def _can_be_shown(approval: Approval) -> bool:
    """An older release may have stored what is now refused. Nobody may approve that unseen."""
    return not any(map(is_too_deep, approval.action.arguments.values()))


class Revision(NamedTuple):
    """The request that was rejected earlier in the same call, and what has changed since."""

    earlier: Approval
    compared: dict[str, Any]


def _revision(store: Store, approval: Approval) -> Revision | None:
    earlier = pages.revised(store, [approval.id]).get(approval.id)
    if earlier is None:
        return None
    recorded = pages.recorded_arguments(store, [earlier, approval.id])
    try:
        return Revision(
            store.get(earlier), compared(recorded[earlier].asked, recorded[approval.id].asked)
        )
    except UnknownApproval:  # an approver outside this store rejected it
        return None


class Confirmation(NamedTuple):
    approval: Approval
    arguments: pages.Arguments


def _just_decided(visit: Visit) -> Confirmation | None:
    """It is read from the store, so a made-up link cannot fake one."""
    if not (id := visit.query("decided")):
        return None
    try:
        approval = visit.store.get(id)
    except UnknownApproval:
        return None
    if not visit.has_decided(approval):
        return None
    return Confirmation(approval, pages.recorded_arguments(visit.store, [approval.id])[approval.id])


# Deciding


def decide(visit: Visit) -> Response:
    button = visit.form.get("decision", "")
    if button not in ("approve", "edit", "reject", "abstain"):
        raise HTTPException(400, "The form holds no decision, so nothing was decided.")
    approval = visit.store.get(visit.request.path_params["id"])
    if approval.status != "pending":
        return _too_late(visit, approval)
    if not visit.may_decide(approval) or (
        button in ("approve", "edit") and not _can_be_shown(approval)
    ):
        return render_request(visit, approval, 403, unsaved=typed_in(visit.form))
    if button == "edit":
        return _edit(visit, approval)
    if button == "reject":
        return _reject(visit, approval)
    make = Decision.approve if button == "approve" else Decision.abstain
    return _record(visit, approval, make(by=visit.name))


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
    if (reason := visit.why_not(replace(approval, action=edited))) is not None:
        problem = f"You are not allowed to approve the request with these values. {reason}"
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
    return render_request(visit, approval, 409, is_too_late=True, unsaved=typed_in(visit.form))


def _to_next(visit: Visit, decided: Approval) -> Response:
    """On to the next request of the list that this person may decide, or else to the list."""
    following = None
    with contextlib.suppress(HTTPException):  # the decision stands, whatever the filters are
        wanted = visit.wanted._replace(decided_by="", keep=visit.may_decide)
        following = pages.next_waiting(visit.store, wanted, decided.id)
    path = ("approvals", following.id) if following else ()
    return RedirectResponse(visit.url(*path, decided=decided.id, **visit.place), 303, HEADERS)


# The form for an edit


class Field(NamedTuple):
    """An argument in the form. `value` counts only if it `is_changed` and has no `mistake`."""

    key: str
    name: str
    text: str
    rows: int
    is_changed: bool = False
    value: Any = None
    mistake: str | None = None


def _rows_for(text: str) -> int:
    lines = sum(1 + len(line) // _LINE_LENGTH for line in text.split("\n"))
    return 1 if lines == 1 else min(lines + 1, _MOST_ROWS)


def form_fields(approval: Approval, form: Mapping[str, str]) -> list[Field]:
    """Each argument, with what the form holds for it. One that was left alone stays exact."""
    # By position, since a name need not survive the trip through a browser.
    return [
        _field(approval, f"argument-{position}", name, form)
        for position, name in enumerate(approval.action.arguments)
    ]


def _size_of_form(store: Store, request: Request) -> int:
    """The bytes that a browser sends for this request's form, if nothing in it is changed."""
    try:
        approval = store.get(request.path_params["id"])
    except StoreError:
        return 0
    fields = form_fields(approval, {}) if _can_be_shown(approval) else []
    return sum(len(quote(marked(field.text).replace("\n", "\r\n"), "")) for field in fields)


def _field(approval: Approval, key: str, name: str, form: Mapping[str, str]) -> Field:
    original = edit_text(approval.action, name)
    rows = _rows_for(original)  # a field that shrank to one line would drop a draft's line breaks
    if key not in form or (text := unmarked(form[key])) == original.replace("\r\n", "\n"):
        return Field(key, name, original, rows)
    has_windows_lines = original.count("\r\n") == original.count("\n") > 0
    typed = text.replace("\n", "\r\n") if has_windows_lines else text
    try:
        value = typed_edit(approval.action, name, typed)
    except ValueError as error:
        return Field(key, name, text, rows, mistake=str(error))
    value = _in_digits(value, original)
    is_changed = not is_same(value, approval.action.arguments[name])
    return Field(key, name, text, rows, is_changed, value)


def _in_digits(value: Any, original: str) -> Any:
    """An amount typed as "1e1" is 10, not 1E+1. One that the original text has stays exact."""
    if type(value) is dict:
        return {key: _in_digits(part, original) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_in_digits(part, original) for part in value)
    if isinstance(value, Decimal) and "E+" in str(value) and str(value) not in original:
        return Decimal(f"{value:f}")
    return value
