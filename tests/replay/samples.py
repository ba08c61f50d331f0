"""A function to replay, and files for it."""

import json

from feedback_middleware import Usage, named, record_usage, with_feedback
from feedback_middleware.replay._writers import wait_for_writers
from feedback_middleware.validators import contains

GOOD = named(contains("good"), "good")


def echoing(**options):
    """Its answer is the first line of its prompt, so feedback changes nothing."""

    @with_feedback(**{"validators": [GOOD], "name": "ask", **options})
    def ask(prompt: str) -> str:
        record_usage(Usage(8, 2, cost=0.01))
        return prompt.partition("\n")[0]

    return ask


def cases_of(*prompts):
    return [{"id": f"c{number}", "input": prompt} for number, prompt in enumerate(prompts)]


def lines_in(path):
    wait_for_writers(path)
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def outcomes_of(result):
    return [case.worst.outcome for case in result.results()]
