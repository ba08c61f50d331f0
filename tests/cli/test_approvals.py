import json
import os

import pytest

from feedback_middleware.cli._main import main
from tests.oversight.samples import opened, queued


@pytest.fixture
def command(store, url, capsys, monkeypatch):
    monkeypatch.setenv("FEEDBACK_MIDDLEWARE_STORE", url)

    def run(*arguments, code=0):
        try:
            assert main(arguments) == code
        except SystemExit as exit:
            assert exit.code == code
        return capsys.readouterr()[code != 0]

    return run


def test_list_show_and_approve_with_a_change(store, command):
    ran = []
    pay = queued(store, ran.append)
    id = opened(pay, "\x1b[2J" + "x" * 200)
    listing = command("approvals", "list")
    assert id in listing and "characters in all" in listing and "\x1b" not in listing
    assert r"\u001b[2J" + "x" * 200 in command("approvals", "show", id)
    assert json.loads(command("approvals", "list", "--json"))["arguments"]["amount"] == 5
    assert "valid int" in command("approvals", "approve", id, "--set", "amount=x", code=2)
    assert "whole argument" in command("approvals", "approve", id, "--set", "to.x=1", code=2)
    command("approvals", "approve", id, "--by", "ana", "--set", "amount=3", "--set", "to=a=b")
    assert "Edited by ana" in command("approvals", "show", id)
    assert "edited by ana" in command("approvals", "reject", id, code=4)
    pay.resume(id)
    assert ran == [("a=b", 3)] and command("approvals", "list") == "Nothing is pending.\n"


def test_audit_filters(store, command):
    first, second = (opened(queued(store, print, name=name), "jo") for name in ("a", "b"))
    command("approvals", "reject", first, "--reason", "No.", "--by", "ana")

    def found(*filters):
        events = map(json.loads, command("audit", "--json", *filters).splitlines())
        return [(event["action_id"], event["kind"]) for event in events]

    assert found("--actor", "ana") == found("--last", "1") == [(first, "rejected")]
    assert found("--action", "b") == found("--action-id", second) == [(second, "requested")]
    assert len(found("--since", "1h")) == 3 and len(found("--kind", "requested")) == 2
    assert found("--until", "2020-01-01") == found("--unknown") == found("--last", "0") == []
    assert 'reason="No."' in command("audit")


def test_exit_codes(command, tmp_path):
    missing = str(tmp_path / "typo.db")
    assert "no store" in command("--store", missing, "audit", code=1)
    assert not os.path.exists(missing)
    assert "yesterday" in command("audit", "--since", "yesterday", code=2)
    assert "terminal" in command("approvals", "review", code=2)
    assert "no approval" in command("approvals", "show", "nope", code=3)
    assert "exit codes" in command("--help")
