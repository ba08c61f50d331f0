"""Model text stays text, and hides nothing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedback_middleware.inbox._rendering import marked, unmarked
from feedback_middleware.oversight import Decision, Risk
from tests.inbox.browser import ask, signed_in

HIDDEN = "\u202e\u2066\u200b\x00\x1b\r\x85\u2028\ufe01\U000e0041"
HOSTILE = f"""'"></textarea></title><blink onclick=x>{{{{7*7}}}}&lt;{HIDDEN}"""


def test_text_from_anywhere_stays_text_on_every_page(store):
    options = {
        "risk": lambda action: (Risk.HIGH, HOSTILE),
        "about": lambda call: {HOSTILE: HOSTILE},
    }
    arguments = {HOSTILE: HOSTILE, "long": HOSTILE * 3, "deep": {HOSTILE: [[[[HOSTILE]]]]}, "n": 1}
    waits, rejected, edited = (ask(store, HOSTILE, options=options, **arguments) for _ in range(3))
    store.decide(rejected, Decision.reject(HOSTILE, by=HOSTILE))
    store.decide(edited, Decision.edit({"long": HOSTILE}, by=HOSTILE))
    browser = signed_in(store, HOSTILE)
    paths = [f"/?decided={edited}", "/history", *(f"/approvals/{id}" for id in (waits, rejected))]
    pages = [browser.open(path) for path in (*paths, f"/approvals/{edited}")]
    pages.append(browser.open(params={"action": HOSTILE, "risk": HOSTILE, "after": HOSTILE}))
    pages.append(form := browser.open(f"/approvals/{waits}/edit"))
    pages.append(browser.press(form, "Approve with changes", {"N": HOSTILE}))
    assert [page.status for page in pages] == [200] * 7 + [422]
    for page in pages:
        assert not any(tag == "blink" or "onclick" in attributes for tag, attributes in page.tags)
        assert not set(HIDDEN) & set(page.response.text)
        assert "<blink onclick=x>{{7*7}}&lt;⟦U+202E⟧⟦U+2066⟧⟦U+200B⟧⟦U+0000⟧" in page.text


@pytest.mark.parametrize(
    "text", ["Zoë paid 8\u00a0€\tto\n東京", "שלום مرحبا", "❤️ 👩🏽‍💻 🏳️‍🌈", "C:\\u202e ⟦x⟧"]
)
def test_ordinary_text_has_no_marks(text):
    assert marked(text) == text


def test_what_hides_behind_an_emoji_is_marked():
    assert marked("❤\ufe0f\ufe0f\ufe01a\u200d") == "❤\ufe0f⟦U+FE0F⟧⟦U+FE01⟧a⟦U+200D⟧"


@given(
    st.lists(st.sampled_from([*HIDDEN, "\ud800", "\n", "⟦", "U+0041⟧"]) | st.text()).map("".join)
)
def test_marked_text_comes_back_from_a_browser_as_it_was(text):
    sent = marked(text).encode().decode().replace("\n", "\r\n")
    assert unmarked(sent) == text.replace("\r\n", "\n")


def test_an_edit_keeps_the_hidden_characters_that_it_does_not_delete(browser, store):
    id = ask(store, text="a\u202eb\u200cc")
    form = browser.open(f"/approvals/{id}/edit")
    browser.press(
        form, "Approve with changes", {"Text": form.field("Text").replace("⟦U+202E⟧", "")}
    )
    assert store.get(id).decision.arguments == {"text": "ab\u200cc"}
