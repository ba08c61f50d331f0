"""What changed, what failed, and what a reviewer typed."""

import dataclasses
import enum
import json
import re
import runpy
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.exceptions import HTTPException
from starlette.testclient import TestClient

from feedback_middleware import with_feedback
from feedback_middleware.inbox import _changes, create_app
from feedback_middleware.inbox._rendering import marked
from feedback_middleware.inbox._security import TokenGate
from feedback_middleware.oversight import Decision, QueueApprover, human_review, with_oversight
from feedback_middleware.testing import ScriptedModel
from tests.inbox.browser import Browser, Page, ask
from tests.oversight.samples import engine_of, opened

SAVE = "Approve with changes"
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


def marks(page):
    return re.findall(r"<(del|ins)>(.*?)</\1>", page.response.text, re.DOTALL)


def test_the_confirmation_shows_the_edit_and_every_list_warns_when_it_fails(
    browser, store, days_pass
):
    @with_oversight(approver=QueueApprover(store, wait=False))
    def refund(amount: Decimal):
        raise OSError("The bank refuses.")

    id, _ = opened(refund, Decimal("129.00")), opened(refund, Decimal(1))
    landed = browser.press(browser.open(f"/approvals/{id}/edit"), SAVE, {"Amount": "1250"})
    assert "You changed Amount from 129.00 to 1250." in landed.text and "failed" not in landed.text
    with pytest.raises(OSError):
        refund.resume(id)
    again = browser.open(str(landed.response.url))
    assert "ended with an error" in again.text and "notice good" not in again.response.text
    for page in (again, browser.open(), browser.open("/history")):
        assert "1 approved action failed" in page.text
        assert browser.open(page.links["See it"]).ids == [id]
    days_pass(8)
    assert "approved action" not in browser.open().text


def test_an_approval_that_lapses_unused_is_warned_of_and_a_request_is_not(
    browser, store, days_pass
):
    approved, _ = ask(store), ask(store)
    store.decide(approved, Decision.approve())
    days_pass(1)
    failed = browser.open(browser.open().links["See it"])
    assert failed.ids == [approved] and "Approved, never ran" in failed.text


class Speed(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass
class Order:
    lines: list[str]
    speed: Speed
    total: int


def test_only_the_edited_parts_of_an_object_are_marked(browser, store):
    @with_oversight(approver=QueueApprover(store, wait=False))
    def ship(order: Order):
        pass

    id = opened(ship, Order(["tea", "<cup>", "pot"], Speed.FAST, 80))
    typed = json.dumps({"lines": ["tea", "pot"], "speed": "fast", "total": 8})
    landed = browser.press(browser.open(f"/approvals/{id}/edit"), SAVE, {"Order": typed})
    assert "Order lines 2 from “<cup>” to nothing; Order total from 80 to 8." in landed.text
    assert marks(browser.open(f"/approvals/{id}")) == [
        ("del", "&lt;cup&gt;"),
        ("del", "80"),
        ("ins", "8"),
    ]


def test_a_key_that_is_taken_from_around_a_value_is_a_change(browser, store):
    form = browser.open(f"/approvals/{ask(store, where={'not': {'id': 5}})}/edit")
    landed = browser.press(form, SAVE, {"Where": '{"id": 5}'})
    assert "Where not from id: 5 to nothing; Where id from nothing to 5." in landed.text


def test_an_amount_inside_an_argument_is_confirmed_as_a_number(browser, store):
    id = ask(store, lines=[{"price": Decimal(84)}, Decimal(2), Decimal("1E+3")])
    typed = {"Lines": '[{"price": "1e1"}, "1e-7", "1E+3"]'}
    landed = browser.press(browser.open(f"/approvals/{id}/edit"), SAVE, typed)
    assert "You changed Lines 1 price from 84 to 10; Lines 2 from 2 to 1E-7." in landed.text


def test_a_revised_request_shows_the_earlier_values_and_the_reason(browser, store):
    decisions = iter([Decision.reject("Only the <postage>.", by="Ben"), Decision.approve()])
    seen = []

    def review(approval):
        seen.append((browser.open(), browser.open(f"/approvals/{approval.id}")))
        store.decide(approval.id, next(decisions))

    queue = QueueApprover(store, notify=review)
    refund = with_oversight(approver=queue, omit_from_audit="card")(lambda amount, card: amount)
    model = ScriptedModel((80, "4242-first"), (8, "4242-second"))
    assert with_feedback()(lambda prompt: refund(*model(prompt)))("Refund?") == 8
    first, (listed, revised) = seen
    assert not any("Revised" in page.text for page in first) and "Revised" in listed.text
    for page in (revised, browser.open(revised.response.url.path)):
        assert "Ben rejected" in page.text and "Only the <postage>." in page.text
        assert marks(page) == [("del", "80"), ("ins", "8")] and "4242-first" not in page.text


def test_a_reviewed_text_is_shown_once_with_its_changes(browser, store):
    text = "Dear Jo, your teapot will come on Monday. Kind regards."
    edit = Decision.edit({"text": text.replace("Monday", "Friday")})
    review = human_review(QueueApprover(store, notify=lambda asked: store.decide(asked.id, edit)))
    with_feedback(validators=[review])(lambda prompt: text)("Write")
    page = browser.open(f"/approvals/{store.events()[0].action_id}")
    assert page.text.count("teapot") == 1 and marks(page) == [
        ("del", "Monday."),
        ("ins", "Friday."),
    ]


def test_two_changes_far_apart_in_a_long_text_are_marked_as_words():
    text = "".join(f"Line {n} of a long letter.\n" for n in range(1000))
    runs = _changes.word_runs(text, text.replace("Line 3 ", "Row 3 ").replace("997", "many"))
    assert [run for run in runs if run[0] != run[1]] == [("Line", "Row"), ("997", "many")]


texts = st.lists(
    st.sampled_from(["a", "b ", "\n", "東", "⟦U+202E⟧", "⟦", " c" * 1001]), max_size=6
).map("".join)


@settings(max_examples=30)
@given(texts, texts)
def test_a_marked_change_holds_both_texts_whole(before, after):
    assert tuple(map("".join, zip(*_changes.word_runs(before, after), strict=True))) == (
        before,
        after,
    )


@pytest.mark.parametrize(
    "text",
    [
        "1\ufe0f\u20e3",
        "\u2139\ufe0f",
        "\U0001fa77",
        SCOTLAND,
        "می\u200cخواهم",
        "क्\u200dष",
        "↔\ufe0f",
    ],
)
def test_what_cannot_disguise_is_not_marked(text):
    assert marked(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "1\ufe0f2",
        "pay\u200cpal",
        "ی\u200c\u200c",
        "۱\u200c۲",
        SCOTLAND.replace("\U000e0073", "\U000e0061"),
    ],
)
def test_its_look_alikes_are_marked(text):
    assert "⟦U+" in marked(text)


def test_an_edit_works_beside_a_long_text_that_is_left_alone(browser, store):
    id = ask(store, text="漢字" * 60_000, amount=80)
    browser.press(browser.open(f"/approvals/{id}/edit"), SAVE, {"Amount": "8"})
    assert store.get(id).decision.arguments == {"amount": 8}


def test_a_request_too_deep_to_show_can_only_be_rejected(browser, store, url):
    id, deep = ask(store, it=1), "[" * 250 + "]" * 250
    with engine_of(url).begin() as connection:  # as an older release stored it
        connection.exec_driver_sql(
            f"""UPDATE feedback_approvals SET arguments = '[["it", {deep}]]'"""
        )
    page = browser.open(f"/approvals/{id}/edit")
    assert browser.open().ids == [id] and "cannot be approved" in page.text
    address, fields = page.form("Reject")
    assert browser.client.post(address, data={**fields, "decision": "approve"}).status_code == 403
    browser.press(page, "Reject", {"Reason for rejecting": "Too deep."})
    assert store.get(id).status == "rejected"


@pytest.mark.parametrize("how", ["restart", "signed out", "redirect", "no cookie"])
def test_typing_is_given_back_when_the_sign_in_has_lapsed(store, how):
    id, names = ask(store, note="old"), ["Ana"]

    def reviewer(request):
        if how == "redirect" and not names:
            raise HTTPException(303, headers={"Location": "/login"})
        return next(iter(names), None)

    app = create_app(store, reviewer=reviewer)
    address, fields = Browser(app).open(f"/approvals/{id}/edit").form(SAVE, {"Note": "<An hour>"})
    client = TestClient(TokenGate(app, "new", 1) if how == "restart" else app, "http://localhost")
    names[:] = ["Ana"] if how == "no cookie" else []
    page = Page(client.post(address, data=fields))
    assert (
        page.status in (401, 403)
        and "nothing was decided" in page.text
        and "<An hour>" in page.text
    )
    assert page.links.get("Sign in") == ("/login" if how == "redirect" else None)
    elsewhere = client.post(
        address, data=fields, headers={"Sec-Fetch-Site": "cross-site"}, follow_redirects=False
    )
    assert "An hour" not in elsewhere.text and store.get(id).status == "pending"


def test_signing_in_leads_to_the_page_that_was_asked_for(store):
    path = f"/approvals/{ask(store)}"
    gate = TokenGate(create_app(store, reviewer=lambda request: "Ana"), "secret", 1)

    def lands_on(*steps, cookies=None):
        client = TestClient(gate, "http://localhost", cookies=cookies)
        return str([client.get(step) for step in steps][-1].url).removeprefix("http://localhost")

    assert lands_on(f"{path}?q=a+b", "/favicon.ico", "/?token=secret") == f"{path}?q=a+b"
    assert lands_on(f"{path}?token=secret") == path
    assert lands_on("/?token=secret", cookies={"feedback_inbox_1_place": "//localhost:1/x"}) == "/"


def test_in_the_mounted_example_amounts_are_bounded_and_someone_can_reject_any(url, monkeypatch):
    monkeypatch.setenv("FEEDBACK_MIDDLEWARE_STORE", url)
    monkeypatch.setenv("STAFF_PASSWORD", "right")
    example = Path(__file__).parents[2] / "examples/inbox/mounted.py"
    browser = Browser(runpy.run_path(str(example))["app"])
    browser.client.auth = ("ben", "right")
    path = browser.client.post("/refunds?order=A1&amount=20000").json()["review_at"]
    assert "up to $100" in browser.open(path).text
    browser.client.auth = ("ana", "right")
    form = browser.open(f"{path}/edit")
    for amount in ("0", "-5", "12.505", "1e9"):
        assert browser.press(form, SAVE, {"Amount": amount}).status == 422
    assert (
        "You rejected"
        in browser.press(browser.open(path), "Reject", {"Reason for rejecting": "No."}).text
    )
