import contextlib
import json
import runpy
import sqlite3

import pytest

from feedback_middleware import RetryableFailure, named, shadow
from feedback_middleware.cli._main import main
from feedback_middleware.validators import length
from tests.report.samples import BRIEF, LONG, POLITE, called
from tests.samples import TASK, completion

# As the first release wrote it.
OLD_DETAILS = (
    '{"outcome": "passed", "attempts": 2, "usage": {"input_tokens": 200, "output_tokens": 20, '
    '"cost": null, "cache_read_tokens": 0, "cache_write_tokens": 0, "reasoning_tokens": 0}}'
)


@pytest.fixture
def report(store, url, capsys):
    def run(*arguments, code=0):
        try:
            assert main(["report", "--store", url, *arguments]) == code
        except SystemExit as exit:
            assert exit.code == code
        return capsys.readouterr()[code != 0]

    return run


def add_old_record(url):
    with contextlib.closing(sqlite3.connect(url)) as database, database:
        database.execute(
            "INSERT INTO feedback_events (time, kind, action, actor, details) "
            "VALUES (1e9, 'call', 'ask', 'app', ?)",
            [OLD_DETAILS],
        )


def test_the_whole_report(store, report):
    for answers in (["please"], ["ok"], [LONG, "please"], [LONG] * 3):
        called(*answers, validators=[shadow(POLITE), BRIEF], on_finish=store.record)
    assert report().splitlines() == [
        "ask: 4 calls",
        "  passed first  50.0%  2",
        "  rescued       25.0%  1",
        "  failed        25.0%  1  exhausted 1",
        "  Used 700 tokens ($0.07); retries took 300 tokens ($0.03).",
        "",
        "  CHECK  REJECTED  OF FIRST ANSWERS  RETRY TOKENS   COST",
        "  brief         4             50.0%           300  $0.03",
        "",
        "  SHADOW CHECK  WOULD REJECT  SHARE  CRASHED",
        "  polite        1 of 4 calls  25.0%        0",
        "",
        "  To measure what feedback gains over a plain retry, give with_feedback holdout=0.1.",
        "",
        "  Put in the prompt:",
        "    brief: Use ten characters at most.",
    ]
    figures = json.loads(report("--json"))["functions"]["ask"]
    assert figures["checks"]["brief"]["retries"]["tokens"] == 300
    assert figures["outcomes"] == {"passed": 3, "exhausted": 1}
    assert figures["for_the_prompt"] == ["brief"] and figures["holdout"]["gain"] is None


def test_a_check_without_a_rule_is_left_to_the_readers_words(store, report):
    def adds_up(answer):
        raise RetryableFailure("The total must be 48.")

    called("a", "b", "c", validators=[adds_up], on_finish=store.record)
    assert report().splitlines()[-2:] == [
        "  Put in the prompt:",
        "    adds_up: (Say in your own words what this check wants.)",
    ]


def test_filters(store, url, report):
    add_old_record(url)
    called("ok", labels={"tenant": "a=b", "plan": "pro"}, on_finish=store.record)
    called("ok", labels={"tenant": "c"}, name="other", on_finish=store.record)

    def calls(*filters):
        functions = json.loads(report("--json", *filters))["functions"]
        return {name: figures["calls"] for name, figures in functions.items()}

    assert calls() == {"ask": 2, "other": 1} and calls("--since", "1h") == {"ask": 1, "other": 1}
    assert calls("--function", "other") == {"other": 1}
    assert calls("--label", "tenant=a=b", "--label", "plan=pro") == {"ask": 1}
    assert "No recorded call matches" in report("--function", "typo")
    assert "tenant=acme" in report("--label", "tenant", code=2)
    assert "once" in report("--label", "tenant=a", "--label", "tenant=b", code=2)


def test_an_earlier_releases_records_count_and_say_what_they_lack(store, url, report):
    add_old_record(url)
    called(LONG, "ok", on_finish=store.record)
    text = " ".join(report().split())
    assert "rescued 100.0% 2" in text and "Used 420 tokens" in text and "brief 1 100.0%" in text
    assert "An earlier release recorded 1 call, with no verdicts" in text
    assert "Left out: 1 call" in report("--label", "tenant=acme")


def test_an_empty_store_says_how_to_fill_it(report):
    assert "on_finish=store.record" in report()
    assert json.loads(report("--json"))["functions"] == {}


def test_names_and_rules_cannot_steer_the_terminal(store, report):
    check = named(length(max=10), "brief", rule="Be\x1b[31m brief.\u202e")
    called(LONG, "ok", validators=[check], name="x\x1b[0m", on_finish=store.record)
    text = report()
    assert r"Be\x1b[31m" in text and "\x1b" not in text and "\u202e" not in text


def test_the_example_records_what_its_page_shows(store, url, report, monkeypatch):
    pytest.importorskip("phonenumbers")
    monkeypatch.setenv("FEEDBACK_MIDDLEWARE_STORE", url)
    runpy.run_module("examples.rollout")["send_traffic"](calls=40)
    text = report()
    assert text.startswith("resolve_ticket: 40 calls") and "\n  pii " in text
    assert "refund_limit: Refund 50 dollars at most." in text


def test_models_and_labels_stand_side_by_side(store, report):
    def call(model, *texts):
        answers = (completion(text, model=model) for text in texts)
        labels = {"prompt": "v2"} if model == "new" else {}
        called(*answers, request=TASK, usage=None, labels=labels, on_finish=store.record)

    for _ in range(3):
        call("old", "ok")
    call("new", LONG, "ok")
    call("new", "ok")
    assert report("--by", "model").split("\n\n")[1].splitlines() == [
        "  MODEL  CALLS  PASSED FIRST  RESCUED  FAILED  TOKENS A CALL  COST  REJECTED FIRST",
        "  old        3        100.0%     0.0%    0.0%            110     -",
        "  new        2         50.0%    50.0%    0.0%            165     -  brief 50.0%",
    ]
    groups = json.loads(report("--by", "prompt", "--json"))["groups"]["ask"]
    assert {name: group["rescued"] for name, group in groups.items()} == {"(none)": 0, "v2": 1}
