"""Search, filters and a reviewer's own work. The end-to-end tests run these on PostgreSQL too."""

import dataclasses
import datetime
import time
from decimal import Decimal

import pytest

from feedback_middleware.oversight import Decision, QueueApprover, Store, with_oversight
from feedback_middleware.oversight._store import pages
from tests.inbox.browser import ask, signed_in
from tests.oversight.samples import load, opened


def found(browser, path, **query):
    page = browser.open(path, params=query)
    assert page.status == 200
    return page.ids


def test_a_search_reads_what_a_request_shows_as_text(browser, store):
    about = {"about": {"customer": "Zoë O’Neil"}}
    refund = ask(store, options=about, order="A-17", amount=Decimal("12.50"), note="100% off")
    mail = ask(store, "send_email", to={"lines": ["Große Straße", "東京都"]}, note="a_b\0'; --")
    searches = {
        **dict.fromkeys(
            ["a-17", ' "A-17" ', "ZOE\u0308 o'neil", "12.50 refund", "%", refund], refund
        ),
        **dict.fromkeys(["GROSSE", "京都", "send email", "_", "'; --", "a_b\0"], mail),
        **dict.fromkeys(["A-17 email", "a_17", refund[:8], "\\", "' OR 1=1 --"]),
    }
    for path in ("/", "/history"):
        for words, id in searches.items():
            assert found(browser, path, q=words) == ([id] if id else []), words
        if path == "/":
            store.decide(refund, Decision.edit({"amount": Decimal("8.25")}, by="Ben"))
            store.decide(mail, Decision.reject("Wrong tone.", by="Cy"))
    assert [found(browser, "/history", q=q) for q in ("8.25 ben", "tone")] == [[refund], [mail]]


def test_what_is_copied_from_a_row_finds_it_and_an_accent_makes_no_difference(browser, store):
    about = {"about": {"customer": "Chloé Sørensen", "home_town": "İzmir"}}
    id = ask(store, options=about, order="A-17", amount=58.5, fee=1250, lines=[{"item": "Te[a]?"}])
    ask(store, "mail", to="Cleo", text="Café")
    searches = ["Order A-17", "#A-17", "$58.50", "$1,250.00", "chloe", "SORENSEN", "izmir", "Órder"]
    searches += ["Home town İzmir", "(item: Te[a]?)", "Té[a", "Chlo…", "A-17 High risk 59 min left"]
    for path in ("/", "/history"):
        for words in searches:
            assert found(browser, path, q=words) == [id], words
        assert found(browser, path, q="chl?e") == found(browser, path, q="c.l*") == []
        if path == "/":
            store.decide(id, Decision.approve(by="Ben"))
    copied = "A-17 Not run yet Approved by Ben, 2 Jan 2027, 11:13 UTC"
    assert found(browser, "/history", q=copied) == [id]


def test_a_search_cannot_confirm_what_the_trail_omits(browser, store):
    id = ask(store, options={"omit_from_audit": ["card"]}, card="4242-secret", amount=5)
    assert found(browser, "/", q="4242-secret") == [id]  # the list shows it while it waits
    store.decide(id, Decision.edit({"card": "5555-secret"}))
    for words in ("4242-secret", "5555-secret", "omitted"):
        assert found(browser, "/", q=words) == found(browser, "/history", q=words) == []


@pytest.mark.parametrize(("version", "waits", "closed"), [(1, "di", "cy"), (2, "pending", "8.50")])
def test_an_upgraded_store_can_be_searched(url, monkeypatch, version, waits, closed):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    load(url, f"store_v{version}")
    browser = signed_in(store := Store(url))
    assert found(browser, "/", q=waits) == [store.pending()[0].id]
    for words, kind in ((closed, "edited"), ("too much", "rejected")):
        assert found(browser, "/history", q=words) == [store.events(kind=kind)[0].action_id]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_request_of_an_older_store_opens_and_is_found_by_its_row(url, monkeypatch, version):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    load(url, f"store_v{version}")
    browser = signed_in(Store(url))
    for path in ("/", "/history"):
        rows = {
            text: link for text, link in browser.open(path).links.items() if "/approvals/" in link
        }
        assert rows
        for text, link in rows.items():
            assert browser.open(link).status == 200
            assert link.rpartition("/")[2] in found(browser, path, q=text[:200]), text


def test_the_history_is_filtered_by_action_person_and_day(browser, store, monkeypatch):
    def decided(name, by, at):
        monkeypatch.setattr(time, "time", datetime.datetime.fromisoformat(f"{at}+00:00").timestamp)
        store.decide(id := ask(store, name), Decision.reject("No.", by=by))
        return id

    early, late = (
        decided("refund", "Ben", "2026-03-14T00:00"),
        decided("mail", "Cy", "2026-03-14T23:59"),
    )
    next_day, waits = decided("refund", "Cy", "2026-03-15T00:00"), ask(store)
    day = {"since": "2026-03-14", "until": "2026-03-14"}
    assert found(browser, "/history", action="refund") == [next_day, early]
    assert found(browser, "/history", by="Cy") == [next_day, late]
    assert found(browser, "/history", **day) == [late, early]
    assert found(browser, "/history", **day, by="Cy", action="mail") == [late]
    assert found(browser, "/history", **day, zone="Asia/Tokyo") == [early]
    assert found(browser, "/history", **day, zone="../nowhere") == [late, early]
    assert [found(browser, "/", **day), found(browser, "/", since="2026-03-15")] == [[], [waits]]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"since": "14/03/2026"}, "2026-03-14"),
        ({"since": "2026-3-9"}, "2026-03-14"),
        ({"since": " 2026-03-09"}, "2026-03-14"),
        ({"until": "9999-12-31"}, "2026-03-14"),
        ({"q": "x" * 201}, "200"),
    ],
)
def test_a_filter_that_cannot_be_read_says_so(browser, query, words):
    page = browser.open("/history", params=query)
    assert page.status == 400 and words in page.text


@pytest.mark.parametrize(
    ("path", "back"), [("/", "Back to the list"), ("/history", "Back to the history")]
)
def test_going_back_keeps_the_search_and_the_page(browser, store, monkeypatch, path, back):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    for id in [ask(store, item=item) for item in ["tea & cake", "cup"] * 4]:
        if path == "/history":
            store.decide(id, Decision.reject("No."))
    second = browser.open(browser.open(path, params={"q": "tea &"}).links["Next page"])
    request = browser.open(next(link for link in second.links.values() if "/approvals/" in link))
    again = browser.open(request.links[back])
    assert len(second.ids) == 2 and again.ids == second.ids and again.field("Search") == "tea &"


def test_a_person_with_a_limit_hears_why_and_finds_their_own_work(store, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    monkeypatch.setattr(pages, "_ROWS_AT_ONCE", 3)
    ids = [ask(store, amount=amount) for amount in (1, *[500] * 9, 2, 500, 3, 4)]
    mine = [ids[at] for at in (0, 10, 12, 13)]
    reason = "Your limit is <b>$100</b>."
    browser = signed_in(
        store, may_decide=lambda name, it: it.action.arguments["amount"] < 100 or reason
    )
    large = browser.open(f"/approvals/{ids[1]}")
    assert reason in large.text and large.forms == []
    assert browser.open().text.count("For someone else") == 1
    first = browser.open(large.links["See what you may decide"])
    second = browser.open(first.links["Next page"])
    assert (
        first.ids + second.ids
        == mine
        == browser.open(second.links["Previous page"]).ids + second.ids
    )

    form = browser.open(f"/approvals/{ids[0]}/edit")
    assert reason in browser.press(form, "Approve with changes", {"Amount": "5000"}).text
    assert browser.press(form, "Approve with changes").response.url.path.endswith(mine[1])
    last = browser.open(f"/approvals/{mine[-1]}")
    assert browser.press(last, "Approve").response.url.path.endswith(mine[1])


def test_a_request_shows_whose_object_it_is_on_and_is_found_by_that(browser, store):
    @dataclasses.dataclass
    class Account:
        owner: str

        @with_oversight(approver=QueueApprover(store, wait=False))
        def close(self):
            pass

    id, _ = (opened(Account(owner).close) for owner in ("alice", "bob"))
    assert found(browser, "/", q="Account owner: alice") == [id]
    landed = browser.press(browser.open(f"/approvals/{id}"), "Approve")
    assert "(owner: alice)" in landed.text and "Account owner: bob" in landed.text
