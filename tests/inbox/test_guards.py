"""Nobody gets in who should not."""

import re

import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount

from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.inbox import create_app
from tests.inbox.browser import Browser, ask, signed_in
from tests.samples import run_python


def paths(id):
    return ["/", "/history", f"/approvals/{id}", f"/approvals/{id}/edit", "/approvals/unknown"]


@pytest.mark.parametrize("nobody", [None, "", " "])
def test_without_a_reviewer_nothing_is_shown_or_decided(store, mode, nobody):
    id, names = ask(store, card="4242-secret"), ["Ana"]
    browser = Browser(create_app(store, reviewer=mode.function(lambda request: names[-1])))
    form = browser.open(f"/approvals/{id}")
    names.append(nobody)
    for page in [*map(browser.open, paths(id)), browser.press(form, "Approve")]:
        assert page.status == 401
        assert id not in page.response.text and "4242-secret" not in page.response.text
    assert store.get(id).status == "pending"


@pytest.mark.parametrize("answer", [True, False, object(), b"Ana"], ids=type)
def test_a_reviewer_function_that_gives_no_name_lets_nobody_in(store, answer):
    with pytest.raises(ConfigurationError, match="must return a name"):
        signed_in(store, answer).open()
    app = create_app(store, reviewer=lambda request: answer)
    page = Browser(app, raise_server_exceptions=False).open()
    assert page.status == 500 and "The cause is in its log" in page.text


def test_the_reviewer_function_can_redirect_to_a_sign_in(store):
    def reviewer(request):
        raise HTTPException(303, headers={"Location": "/login"})

    page = Browser(create_app(store, reviewer=reviewer), follow_redirects=False).open()
    assert (page.status, page.response.headers["Location"]) == (303, "/login")


def test_the_recorded_name_is_the_signed_in_one(browser, store):
    id = ask(store)
    address, fields = browser.open(f"/approvals/{id}").form("Approve")
    browser.client.post(f"{address}?by=Ben", data={**fields, "by": "Ben", "name": "Ben"})
    assert store.get(id).decision.by == store.events()[-1].actor == "Ana"


@pytest.fixture
def junior(store, mode):
    small = mode.function(lambda name, approval: approval.action.arguments["amount"] <= 100)
    return signed_in(store, may_decide=small)


@pytest.mark.parametrize("decision", ["approve", "edit", "reject", "abstain"])
def test_may_decide_limits_every_decision(junior, store, decision):
    small, large = ask(store, amount=5), ask(store, amount=500)
    _, fields = junior.open(f"/approvals/{small}").form("Approve")
    for path in (f"/approvals/{large}", f"/approvals/{large}/edit"):
        page = junior.open(path)
        assert page.forms == [] and "not allowed to decide" in page.text
    fields.update({"decision": decision, "reason": "No.", "argument-0": "5"})
    assert junior.client.post(f"/approvals/{large}", data=fields).status_code == 403
    assert store.get(large).status == "pending"


def test_an_edit_cannot_go_beyond_what_its_reviewer_may_decide(junior, store):
    small, _, following = ask(store, amount=5), ask(store, amount=500), ask(store, amount=6)
    form = junior.open(f"/approvals/{small}/edit")
    page = junior.press(form, "Approve with changes", {"Amount": "5000"})
    assert (page.status, page.field("Amount"), store.get(small).status) == (403, "5000", "pending")
    landed = junior.press(page, "Approve with changes", {"Amount": "50"})
    assert landed.response.url.path == f"/approvals/{following}"


def test_may_decide_must_say_yes_or_no(store, caplog):
    browser = signed_in(store, may_decide=lambda name, approval: 1)
    assert browser.open(f"/approvals/{ask(store)}").forms == []
    assert "True or False" in caplog.text


def test_a_may_decide_that_fails_on_one_request_refuses_only_that(junior, store, caplog):
    refund, mail = ask(store, amount=5), ask(store, "mail", to="Jo")
    assert "You approved" in junior.press(junior.open(f"/approvals/{refund}"), "Approve").text
    assert junior.open(f"/approvals/{mail}").forms == []
    assert "KeyError: 'amount'" in caplog.text


@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT", "DELETE"])
def test_only_a_post_decides(browser, store, method):
    id = ask(store)
    _, fields = browser.open(f"/approvals/{id}").form("Approve")
    for path in paths(id):
        browser.client.request(method, path, params=fields, data=fields)
    assert store.get(id).status == "pending"


@pytest.mark.parametrize(
    ("headers", "counts"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "http://elsewhere.test"}, False),
        ({"Origin": "http://testserver.elsewhere.test"}, False),
        ({"Origin": "http://testserver:81"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "https://testserver"}, True),
        ({"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"}, True),
    ],
    ids=str,
)
def test_another_sites_form_decides_nothing_even_with_the_token(browser, store, headers, counts):
    id = ask(store)
    page = browser.press(browser.open(f"/approvals/{id}"), "Approve", headers=headers)
    assert (page.status, store.get(id).status) == (
        (200, "approved") if counts else (403, "pending")
    )


@pytest.mark.parametrize("token", ["", "0" * 32, "é"])
@pytest.mark.parametrize("has_cookie", [True, False])
def test_a_form_without_this_browsers_token_decides_nothing(browser, store, token, has_cookie):
    id = ask(store)
    if has_cookie:
        browser.open()
    sent = browser.client.post(f"/approvals/{id}", data={"decision": "approve", "token": token})
    assert (sent.status_code, store.get(id).status) == (403, "pending")


def test_a_form_counts_after_other_pages_were_opened_and_on_another_worker(browser, store):
    id, other = ask(store), signed_in(store)
    form = browser.open(f"/approvals/{id}")
    browser.open("/history")
    other.client.cookies = browser.client.cookies
    other.press(form, "Approve")
    assert store.get(id).status == "approved"


@pytest.mark.parametrize(
    ("rest", "status"),
    [(b"", 400), (b"&decision=run", 400), (b"&decision=reject&reason=%ff", 400), (b"\xff", 400)],
)
def test_a_broken_form_decides_nothing(browser, store, rest, status):
    id = ask(store)
    address, fields = browser.open(f"/approvals/{id}").form("Approve")
    sent = browser.client.post(address, content=f"token={fields['token']}".encode() + rest)
    assert (sent.status_code, store.get(id).status) == (status, "pending")


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_over_a_megabyte_is_refused(browser, store, is_chunked):
    id = ask(store)
    address, fields = browser.open(f"/approvals/{id}").form("Approve")
    start = f"token={fields['token']}&decision=reject&reason=".encode()
    for size, status, state in ((1_000_001, 413, "pending"), (1_000_000, 200, "rejected")):
        body = start.ljust(size, b"x")
        sent = browser.client.post(address, content=iter([body]) if is_chunked else body)
        assert (sent.status_code, store.get(id).status) == (status, state)


def test_no_page_can_be_framed_or_cached(browser, store):
    pages = [*map(browser.open, [*paths(ask(store)), "/nowhere"]), signed_in(store, None).open()]
    for headers in (page.response.headers for page in pages):
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert (headers["X-Frame-Options"], headers["Cache-Control"]) == ("DENY", "no-store")


@pytest.mark.parametrize("prefix", ["/staff/inbox", "/approvals", "/caf%C3%A9%20one/inbox"])
def test_under_a_prefix_every_address_stays_inside_it(store, prefix):
    id, inbox = ask(store, amount=1), create_app(store, reviewer=lambda request: "Ana")
    mounts = [Mount("/approvals", inbox), Mount("/{team}", routes=[Mount("/inbox", inbox)])]
    browser = Browser(Starlette(routes=mounts))
    pages = [browser.open(prefix + path) for path in paths(id)]
    named = (a.get(key) for p in pages for _, a in p.tags for key in ("href", "src", "action"))
    for address in {address for address in named if address and address != "#main"}:
        assert address.startswith(f"{prefix}/") and browser.client.get(address).is_success
    assert "You approved" in browser.press(pages[2], "Approve").text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": "store.db"}, "takes a Store"),
        ({"reviewer": None}, "reviewer must be a function"),
        ({"reviewer": "Ana"}, "reviewer must be a function"),
        ({"may_decide": ["Ana"]}, "may_decide must be a function"),
        ({"trace_url": "http://localhost:16686"}, "with {trace_id} in it"),
        ({"trace_url": "javascript:{trace_id}"}, "must be a web address"),
    ],
)
def test_a_wrong_option_is_refused_at_once(store, options, message):
    with pytest.raises(ConfigurationError, match=re.escape(message)):
        create_app(**{"store": store, "reviewer": lambda request: None, **options})


def test_without_the_extra_the_error_names_it(url):
    printed = run_python(f"""
        import sys
        sys.modules["starlette"] = None
        from feedback_middleware.inbox import create_app
        from feedback_middleware.oversight import Store
        try:
            create_app(Store({url!r}), reviewer=print)
        except ImportError as error:
            print(error)
    """).stdout
    assert "feedback-middleware[inbox]" in printed
