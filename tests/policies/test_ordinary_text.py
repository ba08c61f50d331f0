"""In each marked text, «this» is what must be found, and nothing else is."""

import json
import re
import tracemalloc

import pytest

from feedback_middleware.oversight import Action, Risk, keyword_risk
from feedback_middleware.policies import Policy, crypto, keywords, pii, secrets
from tests.policies.marked import COINS, CREDENTIALS, PERSONAL, plain


def assert_marks(policy, marked):
    repair = policy(plain(marked))
    assert (repair.value if repair else plain(marked)) == re.sub("«[^»]*»", "[REDACTED]", marked)


@pytest.mark.parametrize("marked", PERSONAL)
def test_personal_data(marked):
    assert_marks(pii(action="redact"), marked)


@pytest.mark.parametrize("marked", CREDENTIALS)
def test_credentials(marked):
    assert_marks(secrets(action="redact"), marked)


@pytest.mark.parametrize("marked", COINS)
def test_coins(marked):
    assert_marks(crypto(action="redact"), marked)


@pytest.mark.parametrize(
    ("words", "marked"),
    [
        (["refund"], "我要«refund»了, «refund»을, ขอ«refund»ด้วย, ຂໍ«Refunds»ແດ່, សុំ«refund»ផង"),
        (["退款", "환불"], "我要«退款»了, «환불»을"),
        (["가", "か"], "각 が «가» «か»"),
        (["कम"], "कमी «कम»"),
        (["cafe", "nft"], "cafétéria, Künft, «café», ´«NFT»´"),
        (["straße", "ПРИВЕТ"], "«STRASSE» «Straße» «привет» приветствие"),
        (["c", "c++", ".net"], "«C++»17, «C», ASP«.NET», abc"),
    ],
)
def test_words_have_edges_in_every_script(words, marked):
    assert_marks(keywords(words, action="redact"), marked)


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_redacted_json_is_still_json(ensure_ascii):
    said = {"note": 'To:\njo@example.com 寄到mei@example.org "token=abcd1234efgh" 𝐁itcoin'}
    text = json.dumps(said, ensure_ascii=ensure_ascii)
    for policy in (pii, secrets, crypto):
        text = policy(action="redact")(text).value
    assert json.loads(text) == {
        "note": 'To:\n[REDACTED] 寄到[REDACTED] "token=[REDACTED]" [REDACTED]'
    }


def test_a_password_in_data_is_found_whole():
    for password in ["plum 7 orchards", 'hunter22", x', "it's a plum"]:
        assert secrets(action="redact")({"password": password}).value == {"password": "[REDACTED]"}


def test_a_number_of_another_region_needs_no_label():
    assert_marks(
        pii(regions=["GB", "DE"], action="redact"), "Try «020 7946 0958» or «030 12 34 56»."
    )


def test_places_are_right_far_into_a_text_that_folding_changes():
    assert_marks(pii(action="redact"), "ﬁ\u200b\\u00e9’ «jo@example.com» " * 200)


def test_one_curly_apostrophe_does_not_multiply_the_memory():
    text, policy = "It’s " + "a plain text. " * 20_000 + "Bitcoin", crypto(action="redact")
    policy("Bitcoin")
    tracemalloc.start()
    redacted = policy(text).value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert redacted.endswith("text. [REDACTED]") and peak < 10 * len(text)


def test_a_rule_may_return_thousands_of_strings():
    names = [f"Name{number}x" for number in range(3000)] + ["İ" * 300, "ΟΔΟΣ"]
    text = " and ".join(name.upper() for name in names) + "Α"
    repair = Policy("names", lambda text: names, "redact")(text)
    assert repair.value == " and ".join(["[REDACTED]"] * len(names)) + "Α"


@pytest.mark.parametrize(
    ("name", "argument", "risk"),
    [
        ("reboot_server", "", Risk.HIGH),
        ("place_order", "", Risk.HIGH),
        ("shutDownHost", "", Risk.HIGH),
        ("shell", "git push --force", Risk.HIGH),
        ("shell", "git reset --hard HEAD~1", Risk.HIGH),
        ("shell", "git push origin main", Risk.MEDIUM),
        ("shell", "chmod 777 /srv", Risk.MEDIUM),
        ("shell", "请delete文件", Risk.HIGH),
        ("merge_pull_request", "", Risk.MEDIUM),
        ("Cloud.ec2_stop_instance", "", Risk.MEDIUM),
        ("reset_password", "", Risk.MEDIUM),
        ("get_order", "", Risk.LOW),
        ("get_share_price", "", Risk.LOW),
        ("search", "the best place near a bus stop", Risk.LOW),
        ("shell", "git log --oneline", Risk.LOW),
    ],
)
def test_actions_that_change_something_ask_for_approval(name, argument, risk):
    assert keyword_risk(default=Risk.LOW)(Action(name, {"text": argument}))[0] is risk


def test_your_own_risk_words_replace_the_defaults():
    classify = keyword_risk(high=["删除"], medium=[], default=Risk.LOW)
    assert classify(Action("run", {"text": "请删除文件"}))[0] is Risk.HIGH
    assert classify(Action("merge_branch", {}))[0] is Risk.LOW
    assert keyword_risk(default=Risk.HIGH)(Action("merge_branch", {}))[0] is Risk.HIGH


@pytest.mark.parametrize(
    "marked",
    [
        "My account number is «4111111111111111», customer id «378282246310005»",
        '{"«4111111111111111»": "Jo", "order_id": "«3530111333300000»"}',
        "account_number,name\n«4111111111111111»,Jo\n«5555555555554444»,Al\n",
        "order_id,n\n4111111111111112,1\n4111111111111113,1\n4111111111111114,1\n4111111111111111,1",
    ],
)
def test_only_other_numbers_can_clear_a_major_issuers_card(marked):
    assert_marks(pii(action="redact"), marked)
