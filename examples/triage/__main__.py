"""A model changes, its failures become cases, and a new prompt is proved on them.

    python -m examples.triage            # both models are simulated
    python -m examples.triage --local    # the new model is SmolLM2-360M

The second needs `pip install ".[store]" --group demo`. It works in a temporary folder, and prints
each command before its output. In one run with `--local`, the new prompt raised "passed first" from
2% to 48% of 65 cases.
"""

import functools
import os
import sys
import tempfile

from feedback_middleware.cli._main import main as command_line

GOODS = "kettle lamp blender radio fan drill heater clock toaster printer".split()
OLD, NEW = "examples.triage.app:triage", "examples.triage.app:triage_v2"


def run(story: str, command: str) -> None:
    print(f"\n# {story}\n$ feedback-middleware {command}")
    print(f"(exit code {command_line(command.split())})", flush=True)


def tell_the_story(is_local: bool) -> None:
    from examples.triage import app  # it opens its files in the current folder

    new_model = functools.partial(app.simulated, "autumn")
    if is_local:
        from examples.local_model.chat import LocalModel

        new_model = functools.partial(LocalModel().complete, max_tokens=6)
    for model in (app.model, new_model):
        app.model = model
        for text in (text for texts in app.TEAMS.values() for text in texts):
            for good in GOODS:
                app.triage.full(text.format(good))

    def replay(story: str, function: str, flags: str) -> None:
        run(story, f"replay {function} cases.jsonl {flags} --concurrency 1")

    run("Rejections have risen. What changed?", "report --by model")
    replay("The saved cases still fail.", OLD, "--save before.jsonl")
    replay("Is a new prompt better?", NEW, "--baseline before.jsonl --save baseline.jsonl")
    replay("From now on, CI fails on the old prompt.", OLD, "--baseline baseline.jsonl")
    replay("It passes on the new one.", NEW, "--baseline baseline.jsonl")


if __name__ == "__main__":
    os.environ.pop("FEEDBACK_MIDDLEWARE_STORE", None)  # these calls belong in no real store
    start = os.getcwd()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        try:
            tell_the_story("--local" in sys.argv)
        finally:
            os.chdir(start)
