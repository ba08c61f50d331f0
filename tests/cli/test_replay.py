import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from feedback_middleware.cli._main import main
from tests.replay.samples import cases_of, lines_in

APP = """
import sys, time
from feedback_middleware import with_feedback
from feedback_middleware.validators import contains

print("Loading.")

@with_feedback(validators=[contains("good")], max_attempts=1)
def echo(prompt):
    if prompt == "hang":
        print("Hanging.", flush=True)
        time.sleep(600)
    return prompt

stricter = echo.with_options(validators=[contains("very good")])
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "replayed.py").write_text(APP)

    def run(function, prompts, *flags, code=0):
        (tmp_path / "cases").write_text("\n".join(map(json.dumps, cases_of(*prompts))))
        assert main(["replay", function, "cases", *flags]) == code
        return capsys.readouterr()[code == 2]

    yield run
    sys.modules.pop("replayed", None)


def test_a_regression_exits_with_1_and_shows_in_json_and_junit(run):
    prompts = [*["good"] * 6, "very good", "bad \x1b[2J"]
    assert "7 passed and 1 failed" in run("replayed.py:echo", prompts, "--save", "base")
    sys.modules.pop("replayed")
    flags = "--baseline", "base", "--json", "--junit", "out/junit.xml"
    data = json.loads(run("replayed:stricter", prompts, *flags, code=1))
    assert data["comparison"]["broken"] == [f"c{n}" for n in range(6)]
    suite = ElementTree.parse("out/junit.xml").getroot()
    marks = [[mark.tag for mark in test] for test in suite]
    assert marks == [*[["failure"]] * 6, [], ["skipped"], ["failure"]]
    assert (suite.get("tests"), suite.get("failures")) == ("9", "7")


def test_wrong_answers_exit_with_1_though_there_is_no_baseline(run, tmp_path):
    (tmp_path / "wrong").write_text('{"input": "good", "expected": "better"}\n{"input": "bad"}')
    assert main(["replay", "replayed:echo", "wrong", "--junit", "junit.xml"]) == 1
    marks = [[mark.tag for mark in test] for test in ElementTree.parse("junit.xml").getroot()]
    assert marks == [["failure"], ["skipped"], ["failure"]]


def test_with_too_few_cases_it_says_so(run):
    run("replayed:echo", ["good"], "--save", "base")
    assert "Too few cases to tell" in run("replayed:stricter", ["good"], "--baseline", "base")


@pytest.mark.parametrize(
    ("function", "flags", "said"),
    [
        ("replayed", [], "as in app:triage"),
        ("absent:echo", [], "No module named 'absent'"),
        ("replayed:absent", [], "no attribute 'absent'"),
        ("replayed:echo", ["--junit", "cases"], "would overwrite cases"),
        ("replayed:echo", ["--strategies", "auto"], "two or more"),
    ],
)
def test_a_mistake_is_named(run, function, flags, said):
    assert said in run(function, ["good"], *flags, code=2)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_keeps_what_has_finished_and_waits_for_no_model(run, tmp_path):
    (tmp_path / "cases").write_text(json.dumps(cases_of("good", "bad", "hang", "good")))
    # A shell's background job, as CI may be, starts with Ctrl-C ignored.
    code = "import signal; signal.signal(2, signal.default_int_handler); "
    code += "from feedback_middleware.cli._main import main; exit(main())"
    command = [sys.executable, "-c", code, "replay", "replayed:echo", "cases"]
    command += ["--save=kept", "--concurrency=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert "Hanging.\n" in process.stdout
        process.send_signal(signal.SIGINT)
        assert "2 cases are missing" in process.stdout.read() and process.wait() == 130
    assert [line["id"] for line in lines_in(tmp_path / "kept")[1:]] == ["c0", "c1"]
