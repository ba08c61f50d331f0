"""How much of the package one retry runs through. A reader has to follow the same path."""

import sys
from collections import Counter
from pathlib import Path

import pytest

import feedback_middleware
from feedback_middleware import with_feedback
from feedback_middleware.adapters import text_of
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import complete, contains

chat = pytest.importorskip("openai.types.chat")
PACKAGE = str(Path(feedback_middleware.__file__).parent)
MESSAGES = [{"role": "user", "content": "Say sorry."}]


def completion(text):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
    return chat.ChatCompletion(
        id="1", created=1, model="gpt-4o", object="chat.completion", choices=[choice], usage=usage
    )


def one_retry(**options):
    """The calls of each function of the package, by file and name."""
    answers = [completion(text) for text in ["Sorry.", "A refund."] * 2]
    model = ScriptedModel(*answers)
    ask = with_feedback(validators=[complete(), contains("refund")], **options)(model)
    ask(MESSAGES)  # the adapters are imported on first use
    calls = Counter()

    def count(frame, event, _):
        file = frame.f_code.co_filename
        if event == "call" and file.startswith(PACKAGE) and not file.endswith("testing.py"):
            calls[file, frame.f_code.co_name] += 1

    sys.setprofile(count)
    try:
        ask(MESSAGES)
    finally:
        sys.setprofile(None)
    assert model.calls == 4
    return calls


def test_a_retry_on_an_sdks_response_runs_in_at_most_40_files():
    assert len({file for file, _ in one_retry()}) <= 40


@pytest.mark.parametrize("options", [{}, {"extract": text_of}, {"holdout": 1}])
def test_each_answers_owner_is_found_once(options):
    calls = one_retry(**options)
    assert sum(count for (_, name), count in calls.items() if name == "owns") == 2
