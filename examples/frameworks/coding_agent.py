"""A coding agent that runs only a few programs, and asks you before each edit.

    python -m examples.frameworks.coding_agent openai:gpt-5 "Make the tests pass."

It works in the current folder, and needs the `pydantic-ai` extra and the provider's SDK. A list of
programs is no sandbox: pytest runs code, and has options that write files. Use it in a container.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from pydantic_ai import Agent

from feedback_middleware import RetryableFailure
from feedback_middleware.frameworks.pydantic_ai import FeedbackModel
from feedback_middleware.oversight import ActionRejected, ConsoleApprover, with_oversight
from feedback_middleware.validators import allowed_commands, not_repeated, tool_calls

INSTRUCTIONS = "You fix code. Run the tests with pytest, edit a file, and run the tests again."


def in_project(arguments: dict[str, Any]) -> None:
    path = Path(arguments["path"]).resolve()
    if not (path.is_relative_to(Path.cwd()) and path.is_file()):
        raise RetryableFailure("Name a file of this project. `ls` lists them.")


CHECKS = [
    tool_calls(rules={"read_file": in_project, "write_file": in_project}),
    allowed_commands("ls", "pytest", "git status", "git diff", tool="shell"),
    not_repeated(),
]


def shell(command: str) -> dict[str, Any]:
    """Run a command in the project."""
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=300)
    return {"exit_code": done.returncode, "output": (done.stdout + done.stderr)[-2000:]}


def read_file(path: str) -> str:
    """Read a file of the project."""
    return Path(path).read_text("utf-8")


def coding_agent(model: Any, approver: Any) -> Agent:
    @with_oversight(approver=approver)
    def edit(path: str, content: str) -> None:
        Path(path).write_text(content, "utf-8")

    def write_file(path: str, content: str) -> str:
        """Replace the content of a file of the project."""
        try:
            edit(path, content)
        except ActionRejected as refusal:
            return refusal.message
        return f"{path} is written."

    tools = [shell, read_file, write_file]
    return Agent(FeedbackModel(model, validators=CHECKS), instructions=INSTRUCTIONS, tools=tools)


if __name__ == "__main__":
    print(coding_agent(sys.argv[1], ConsoleApprover()).run_sync(sys.argv[2]).output)
