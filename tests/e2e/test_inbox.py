"""The inbox in real Chromium, at the width of a phone and of a desktop.

To keep the screenshots, name a folder in $INBOX_SCREENSHOTS.
"""

import contextlib
import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from feedback_middleware import with_feedback
from feedback_middleware.oversight import Decision, QueueApprover, with_oversight
from tests.e2e import servers
from tests.e2e.inbox_day import fill, served
from tests.inbox.browser import ask
from tests.oversight.samples import opened

BROWSER = Path(os.environ.get("INBOX_BROWSER", servers.ROOT / ".tools/browser"))
OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
]
SIZES = {"phone": {"width": 375, "height": 720}, "desktop": {"width": 1200, "height": 760}}
ONE_REFRESH_MS = 5000
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER / "chromium", args=OFFLINE)


@pytest.fixture
def inbox(url, store):
    with served(url) as (address, link):
        yield address, link


@pytest.fixture(params=SIZES)
def size(request):
    return request.param


@pytest.fixture
def page(chromium, inbox, size):
    """Signed in. Afterwards: it loaded nothing from elsewhere, and no script failed."""
    address, link = inbox
    options = {"viewport": SIZES[size], "locale": "en-GB", "timezone_id": "Asia/Tokyo"}
    with chromium.new_context(base_url=address, **options) as context:
        page, loaded, errors = context.new_page(), [], []
        page.on("request", lambda request: loaded.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        page.goto(link)
        yield page
    assert all(each.startswith(f"{address}/") for each in loaded) and errors == []


def test_every_page_fits_its_screen_and_passes_axe(page, size, store, url):
    axe, findings = (BROWSER / "node_modules/axe-core/axe.min.js").read_text("utf-8"), []

    def inspect(name, path=None):
        if path:
            page.goto(path)
        page.wait_for_load_state()
        page.evaluate(axe)
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            found = page.evaluate("axe.run().then((result) => result.violations)")
            findings.extend((name, scheme, v["id"], v["nodes"][0]["html"]) for v in found)
            if folder := os.environ.get("INBOX_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{size}-{name}-{scheme}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name

    inspect("empty")
    ids = fill(store)
    inspect("list", "/")
    inspect("history", "/history")
    inspect("search", "/history?q=tray&by=Ben+Adler&since=2020-01-01")
    inspect("confirmation", f"/approvals/{ids['tea']}?decided={ids['edited']}")
    for name in ("refund", "letter", "odd", "unknown", "edited", "revised", "reviewed"):
        inspect(name, f"/approvals/{ids[name]}")
    page.goto(f"/approvals/{ids['refund']}/edit")
    page.get_by_label("Amount").fill("eight")
    page.get_by_role("button", name="Approve with changes").click()
    expect(page.get_by_label("Amount")).to_be_focused()
    inspect("mistake")
    store.decide(ids["refund"], Decision.approve(by="Ben Adler"))
    page.get_by_role("button", name="Approve with changes").click()
    expect(page.get_by_role("alert")).to_contain_text("not recorded")
    inspect("too-late")
    Path(url).write_text("no longer a database")
    inspect("store-down", "/")
    page.context.clear_cookies()
    inspect("signed-out", "/")
    assert findings == []


def test_a_reviewer_works_through_the_list_by_keyboard(page, store):
    ids = [ask(store, amount=80 + n, note="\nSorry.\u202e\n") for n in range(4)]
    page.reload()

    def tab_to(role, name):
        target = page.get_by_role(role, name=name, exact=role == "button")
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                expect(target).to_have_css("outline-style", "solid")
                return
        pytest.fail(f"Tab never reaches {name}.")

    def press(role, name):
        tab_to(role, name)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    press("link", "Amount 80")
    press("button", "Approve")
    press("link", "Edit first")
    tab_to("textbox", "Amount")
    page.keyboard.type("8")
    press("button", "Approve with changes")
    tab_to("textbox", "Reason for rejecting")
    page.keyboard.type("Only the postage.\nIt arrived.")
    press("button", "Reject")
    press("button", "Abstain")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert [store.get(id).decision for id in ids] == [
        Decision.approve(by="Sam Lee"),
        Decision.edit({"amount": 8}, by="Sam Lee"),
        Decision.reject("Only the postage.\nIt arrived.", by="Sam Lee"),
        Decision.abstain(by="Sam Lee"),
    ]


def test_the_list_refreshes_without_losing_the_readers_place(page, store, url):
    ids = [ask(store, amount=n) for n in range(20)]
    page.clock.install()
    page.reload()
    page.get_by_label("Risk", exact=True).select_option("high")  # chosen, and not yet sent
    row = page.locator(f"#request-{ids[10]}")
    row.focus()
    row.evaluate("(row) => scrollBy(0, row.getBoundingClientRect().top - 100)")
    top = row.bounding_box()["y"]

    def after_a_refresh(locator, text):
        def says_it():
            page.clock.run_for(ONE_REFRESH_MS)
            return text in locator.text_content()

        servers.eventually(says_it, 30)

    for id in ids[:3]:
        store.decide(id, Decision.approve())
    ask(store, "send_email")
    after_a_refresh(page.locator("#count"), "18 requests")
    assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(row).to_be_focused()
    expect(page.get_by_label("Risk", exact=True)).to_have_value("high")
    expect(page.get_by_label("Action")).to_contain_text("Send email")

    store.decide(ids[10], Decision.approve())
    after_a_refresh(page.locator("#count"), "17 requests")
    expect(page.locator(f"#request-{ids[11]}")).to_be_focused()

    Path(url).write_text("no longer a database")
    after_a_refresh(page.locator("#stale"), "The store cannot be reached")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator(".rows li")).to_have_count(17)


@pytest.mark.parametrize("size", ["desktop"])
def test_a_double_click_does_not_approve_the_next_request_too(page, store):
    first, second = ask(store), ask(store)
    page.goto(f"/approvals/{first}")
    page.get_by_role("button", name="Approve").click()
    page.wait_for_url(f"**/{second}?*")
    is_under_the_pointer = """(button, time) => {
        const form = button.closest(".decision");
        form.style.animation = "none";  // start it again, however slow this machine was
        form.offsetWidth;
        form.style.animation = "";
        form.getAnimations()[0].currentTime = time;
        const { x, y } = button.getBoundingClientRect();
        return document.elementFromPoint(x + 20, y + 20) === button;
    }"""
    button = page.get_by_role("button", name="Approve")
    assert [button.evaluate(is_under_the_pointer, ms) for ms in (400, 1000)] == [False, True]


@pytest.mark.parametrize("size", ["desktop"])
def test_times_are_the_readers_own(page, store):
    id = ask(store)
    page.goto(f"/approvals/{id}")
    opened = store.get(id).opened_at
    expect(page.locator("time").first).to_contain_text(f"{(opened.hour + 9) % 24}:{opened:%M}")


@pytest.mark.parametrize("has_script", [True, False])
def test_the_back_button_keeps_a_search_and_survives_a_typo(chromium, inbox, store, has_script):
    ids = [ask(store, order=f"A-{n}", amount=80) for n in range(3)]
    options = {"java_script_enabled": has_script, "viewport": SIZES["phone"]}
    with chromium.new_context(**options) as context:
        page = context.new_page()
        page.goto(f"{inbox[0]}/approvals/{ids[0]}")
        page.goto(inbox[1])
        expect(page).to_have_url(re.compile(ids[0]))
        page.get_by_role("link", name="Back to the list").click()
        for words in ("A-1", "nowhere"):
            page.get_by_label("Search").fill(words)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        page.go_back()
        expect(page.get_by_label("Search")).to_have_value("A-1")
        page.locator(".rows a").click()
        page.get_by_role("link", name="Edit first").click()
        for amount in ("eight", "8"):
            page.get_by_label("Amount").fill(amount)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Amount from 80 to 8")
        page.go_back()
        expect(page.get_by_role("heading", name="Refund")).to_be_visible()


@pytest.mark.parametrize("size", ["phone"])
def test_a_reason_outlasts_a_look_at_the_edit_form(page, store):
    page.goto(f"/approvals/{ask(store, amount=80)}")
    page.get_by_label("Reason for rejecting").fill("Only the postage.")
    page.get_by_role("link", name="Edit first").click()
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_label("Reason for rejecting")).to_have_value("Only the postage.")


@pytest.mark.parametrize("size", ["phone"])
def test_a_failure_shows_on_the_next_request_without_a_reload(page, store):
    refund = with_oversight(approver=QueueApprover(store, wait=False))(lambda amount: 1 / amount)
    first, _ = opened(refund, 0), opened(refund, 5)
    page.goto(f"/approvals/{first}")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("You approved")
    with pytest.raises(ZeroDivisionError):
        refund.resume(first)
    expect(page.get_by_text("1 approved action failed")).to_be_in_viewport()


@pytest.mark.parametrize("size", ["desktop"])
def test_each_paragraph_has_its_own_direction_and_a_day_is_the_readers_own(page, store):
    id = ask(store, text="Hello.\nمرحبا.")
    page.goto(f"/approvals/{id}")
    lefts = page.get_by_text("Hello.").evaluate("""(text) => [0, 7].map((at) => {
        const range = new Range();
        range.setStart(text.firstChild, at);
        range.setEnd(text.firstChild, at + 1);
        return range.getBoundingClientRect().left;
    })""")
    assert lefts[1] > lefts[0] + 300
    page.goto("/")
    page.get_by_label("Opened from").fill("2020-01-01")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(re.compile(r"/\?since=2020-01-01&zone=Asia%2FTokyo$"))


def keep_screenshot(page, name):
    if folder := os.environ.get("INBOX_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def search_for(page, words):
    page.get_by_label("Search").fill(words)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.parametrize("size", ["desktop"])
def test_what_is_copied_from_a_row_finds_it(page, store):
    id = ask(store, options={"about": {"customer": "Chloé"}}, order="A-17", amount=Decimal("58.50"))
    ask(store, order="B-2", amount=3)
    for path in ("/", "/history"):
        page.goto(path)
        row = page.locator(f"#request-{id}")
        copied = " ".join(row.inner_text().split())
        for words in ("Order A-17", "#A-17", "$58.50", "chloe", id, copied):
            search_for(page, words)
            assert page.locator(".rows a").count() == row.count() == 1, words
        search_for(page, id[:6])
        expect(row).to_have_count(0)
        if path == "/":
            store.decide(id, Decision.approve(by="Ben"))


def test_each_failure_is_named_as_it_happens(page, size, store):
    refund = with_oversight(approver=QueueApprover(store, wait=False), name="refund")(
        lambda order: 1 / 0
    )
    ids = [opened(refund, f"A-{number}") for number in range(5)]
    for id in ids:
        store.decide(id, Decision.approve())
    for id in ids[1:]:
        with pytest.raises(ZeroDivisionError):
            refund.resume(id)
    page.reload()
    expect(page.locator(".failures")).to_contain_text("Latest: Refund Order A-4")
    with pytest.raises(ZeroDivisionError):
        refund.resume(ids[0])  # it was approved first, and fails last
    expect(page.locator(".failures")).to_contain_text("Latest: Refund Order A-0")
    keep_screenshot(page, f"{size}-failures")


WORKER = """
import sys
from feedback_middleware.oversight import Decision, QueueApprover, Store, with_oversight
from tests.oversight.samples import opened

store = Store(sys.argv[1])

@with_oversight(approver=QueueApprover(store, wait=False))
def refund(amount):
    print("started", flush=True)
    sys.stdin.read()

store.decide(id := opened(refund, 8), Decision.approve())
refund.resume(id)
"""


@pytest.mark.parametrize("size", ["desktop"])
def test_an_action_is_running_until_its_process_dies(page, url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER, url], cwd=servers.ROOT, **pipes) as worker:
        assert worker.stdout.readline() == b"started\n"
        for path in ("/", "/history"):
            page.goto(path)
            expect(page.locator(".notice.bad, .unknown")).to_have_count(0)
        page.get_by_role("link", name="Running").click()
        expect(page.locator(".notice.info")).to_contain_text("has started")
        keep_screenshot(page, "running")
        worker.kill()
    page.goto("/")
    expect(page.locator(".notice.bad")).to_contain_text("unknown outcome")
    expect(page.locator(".notice.bad")).to_contain_text("Refund Amount 8")


@pytest.mark.parametrize("size", ["phone"])
def test_what_was_typed_is_kept_until_the_server_has_it(page, store):
    id = ask(store, amount=80, note="Sorry.")
    page.goto(f"/approvals/{id}/edit")
    page.get_by_label("Amount").fill("8")
    page.get_by_label("Note").fill("")
    page.reload()
    expect(page.get_by_label("Amount")).to_have_value("8")
    expect(page.get_by_label("Note")).to_have_value("")
    page.get_by_role("link", name="Cancel").click()
    page.get_by_role("link", name="Edit first").click()
    expect(page.get_by_label("Amount")).to_have_value("80")

    page.goto(f"/approvals/{id}")
    page.get_by_label("Reason for rejecting").fill("Only the postage.")
    page.context.set_offline(True)
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Reject").click()
    page.wait_for_url("chrome-error://**")
    page.context.set_offline(False)
    page.goto(f"/approvals/{id}")
    expect(page.get_by_label("Reason for rejecting")).to_have_value("Only the postage.")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_contain_text("You rejected")
    page.wait_for_load_state()
    assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize("size", ["desktop"])
def test_a_filter_that_came_along_to_the_history_is_shown(page, store):
    ask(store)
    page.get_by_label("Risk", exact=True).select_option("high")
    page.get_by_role("button", name="Filter").click()
    page.locator(".rows a").click()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("You approved")
    page.go_back()
    page.get_by_role("link", name="Back to the history").click()
    expect(page.get_by_label("Risk", exact=True)).to_have_value("high")
    keep_screenshot(page, "filters")


@pytest.mark.parametrize("size", ["desktop"])
def test_the_arrow_of_a_revision_points_at_the_new_value_in_an_arabic_sentence(page, store):
    send, amounts = with_oversight(approver=QueueApprover(store, wait=False))(lambda text: None), []

    @with_feedback()
    def agent(prompt):
        amounts.append("8.00" if amounts else "84.00")
        id = opened(send, f"سنعيد إليك {amounts[-1]} دولار اليوم.")
        if len(amounts) == 1:
            store.decide(id, Decision.reject("Too much."))
            send.resume(id)
        return id

    page.goto(f"/approvals/{agent('Refund me.')}")
    old, arrow, new = (page.locator(f".revision .text {part}") for part in ("del", ".quiet", "ins"))
    assert old.bounding_box()["x"] < arrow.bounding_box()["x"] < new.bounding_box()["x"]
    keep_screenshot(page, "arabic")


def test_a_confirmation_says_what_was_approved(page, size, store):
    first = ask(store, order="A-17", amount=Decimal("58.50"))
    second, _ = ask(store, amount=Decimal("84.00"), note="Sorry to hear"), ask(store)
    page.goto(f"/approvals/{first}")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Order A-17 Amount 58.50")
    page.goto(f"/approvals/{second}/edit")
    page.get_by_label("Amount").fill("1e1")
    page.get_by_label("Note").fill("Sorry")
    page.get_by_role("button", name="Approve with changes").click()
    said = "You changed Amount from 84.00 to 10; Note from “Sorry to hear” to “Sorry”."
    expect(page.get_by_role("status")).to_contain_text(said)
    keep_screenshot(page, f"{size}-approved")


@pytest.mark.parametrize("locale", ["en-US", "de-DE"])
def test_a_pasted_row_is_found_in_any_language_and_at_any_length(chromium, inbox, store, locale):
    ids = [ask(store, note="Late. " * 14, text="x" * length) for length in (1, 50, 65, 80)]
    for id in ids:
        store.decide(id, Decision.reject("No.", by="Ben Adler"))
    with chromium.new_context(locale=locale) as context:
        page = context.new_page()
        page.goto(inbox[1])
        for id in ids:
            page.goto(f"{inbox[0]}/history")
            row = page.locator(f"#request-{id}")
            row.evaluate("(row) => getSelection().selectAllChildren(row)")
            page.keyboard.press("ControlOrMeta+C")
            page.get_by_label("Search").press("ControlOrMeta+V")
            with page.expect_navigation():
                page.keyboard.press("Enter")
            assert "Late." in page.url and row.count() == 1


@pytest.mark.parametrize("size", ["desktop"])
def test_a_field_keeps_its_kind_so_a_draft_keeps_its_line_breaks(page, store):
    page.goto(f"/approvals/{ask(store, amount=80, note='Sorry.', letter='Sorry. ' * 9)}/edit")
    for label, text in (("Amount", "eight"), ("Note", "Sorry. " * 9), ("Letter", "Sorry.")):
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Approve with changes").click()
    expect(page.locator(".mistake")).to_be_visible()
    expect(page.get_by_label("Note")).to_have_js_property("tagName", "INPUT")
    page.get_by_label("Letter").fill("Item 1\n2 cups")
    page.reload()
    expect(page.get_by_label("Letter")).to_have_value("Item 1\n2 cups")


@pytest.mark.parametrize("size", ["desktop"])
def test_a_confirmation_shows_changed_spaces_and_that_it_leaves_values_out(page, store):
    page.goto(f"/approvals/{ask(store, note='a b', b=2, c=3, d=4, amount=9000)}/edit")
    page.get_by_label("Note").fill("a  b")
    page.get_by_role("button", name="Approve with changes").click()
    expect(page.get_by_role("status")).to_contain_text("D 4 …")
    assert "from “a b” to “a  b”" in page.get_by_role("status").inner_text()
    keep_screenshot(page, "more")


class Shop:
    """`make inbox`, with its conversations in one tab and its inbox in another."""

    def __init__(self, context, process):
        self.process, self.page, self.inbox = process, context.new_page(), context.new_page()
        self.link = next(line.strip() for line in process.stdout if "http://" in line)
        self.page.goto(self.link)

    def open_request_of(self, customer):
        def is_listed():
            self.inbox.goto(f"{self.page.url}inbox/?q={customer}")
            return self.inbox.locator(".rows a").count()

        servers.eventually(is_listed, 30)
        self.inbox.locator(".rows a").click()

    def reject(self, customer, reason):
        self.open_request_of(customer)
        self.inbox.get_by_label("Reason for rejecting").fill(reason)
        self.inbox.get_by_role("button", name="Reject").click()
        expect(self.inbox.get_by_role("status")).to_contain_text("You rejected")


@pytest.fixture
def start_shop(chromium, tmp_path):
    def start():
        command = [sys.executable, "-m", "examples.inbox.shop", "0", tmp_path / "shop.db"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=servers.ROOT)
        stack.enter_context(process)
        stack.callback(process.terminate)
        return Shop(context, process)

    with contextlib.ExitStack() as stack, chromium.new_context() as context:
        yield start


def test_the_shop_follows_a_reason_hands_over_and_says_when_it_is_offline(start_shop):
    shop = start_shop()
    page, inbox = shop.page, shop.inbox
    shop.reject("Priya", "Refund only 12.50")
    shop.open_request_of("Priya")
    inbox.get_by_role("link", name="Edit first").click()
    for amount, words in (
        ("1250", "at most 129.00"),
        ("0", "more than 0"),
        ("12,50", "Use a point"),
    ):
        inbox.get_by_label("Amount").fill(amount)
        inbox.get_by_role("button", name="Approve with changes").click()
        expect(inbox.locator(".mistake")).to_contain_text(words)
    inbox.get_by_role("link", name="Cancel").click()
    inbox.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("refunded $12.50")).to_be_visible()
    for _ in range(5):
        shop.reject("Maya", "Too much.")
    expect(page.get_by_role("heading", name="Maya")).to_contain_text("Handed over")
    shop.process.terminate()
    expect(page.get_by_role("alert")).to_contain_text("offline")
    expect(page.get_by_text("Waiting", exact=True)).to_be_hidden()


def test_the_shop_tells_each_rejection_once_and_keeps_it_after_a_restart(start_shop):
    shop = start_shop()
    shop.reject("Maya", "Too much. See ticket 4100.")
    expect(shop.page.get_by_text("$42.00 waits")).to_be_visible()
    shop.reject("Maya", "No, give all $84.")
    expect(shop.page.get_by_text("$84.00 again").first).to_be_visible()
    expect(shop.page.get_by_text("was rejected by")).to_have_count(2)
    keep_screenshot(shop.page, "shop")
    shop.process.kill()

    shop = start_shop()
    shop.page.context.clear_cookies()
    shop.inbox.goto(f"{shop.page.url}inbox/approvals/gone")  # as an old tab would
    shop.page.goto(shop.link)
    expect(shop.page.get_by_role("heading", name="Maya")).to_be_visible()
    shop.open_request_of("Jonas")  # only the new conversation's is waiting
    shop.inbox.goto(f"{shop.page.url}inbox/history?by=Sam+Lee")
    expect(shop.inbox.locator(".rows a")).to_have_count(2)


def test_the_shop_outlasts_an_old_link_and_a_reason_that_quotes_its_prompt(start_shop):
    shop = start_shop()
    shop.page.goto(f"{shop.page.url}sign-in/from-an-earlier-start")
    expect(shop.page.get_by_role("heading", name="Maya")).to_be_visible()
    shop.reject("Maya", "Give $8, not amount=. The reason: it came 3 days late.")
    expect(shop.page.get_by_text("$8.00 waits")).to_be_visible()
