"""An agent's four kinds of bad step, each caught and corrected. The model is scripted."""

import json
from typing import Any

from feedback_middleware import RetryableFailure, with_feedback
from feedback_middleware.adapters import text_of, tool_calls_of
from feedback_middleware.testing import ScriptedModel
from feedback_middleware.validators import allowed_commands, not_repeated, tool_calls

TASKS = {1: "finished", 2: "running"}


def shell(command: str) -> str:
    return "tasks.log"  # a stand-in: nothing is run


def read_file(path: str) -> str:
    return "task 2 is stuck" if path == "tasks.log" else f"Error: there is no {path}"


def cancel_task(task_id: int, reason: str) -> str:
    TASKS[task_id] = "cancelled"
    return "cancelled"


def is_running(arguments: dict[str, Any]) -> None:
    if (state := TASKS.get(arguments["task_id"], "unknown")) != "running":
        raise RetryableFailure(
            f"Task {arguments['task_id']} is {state}, so it cannot be cancelled."
        )


def says(text: str | None = None, tool: str | None = None, **arguments: Any) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool, "arguments": json.dumps(arguments)}
        message["tool_calls"] = [{"id": f"call_{tool}", "type": "function", "function": function}]
    return {"object": "chat.completion", "choices": [{"message": message}]}


model = ScriptedModel(
    says(tool="read_file", path="task.log"),
    says(tool="read_file", path="task.log"),  # the same failing call again
    says(tool="shell", command="ls && rm -r cache"),  # a program that is not allowed
    says(tool="shell", command="ls"),
    says(tool="read_file", path="tasks.log"),
    says(tool="cancel_task", task_id=1),  # a missing field
    says(tool="cancel_task", task_id=1, reason="stuck"),  # well formed, but makes no sense
    says(tool="cancel_task", task_id=2, reason="stuck"),
    says("I cancelled task 2."),
)
TOOLS = {tool.__name__: tool for tool in (shell, read_file, cancel_task)}


def print_rejections(result: Any) -> None:
    for attempt in result.history[:-1]:
        print(f"  rejected: {attempt.failure.feedback}")


@with_feedback(
    validators=[
        not_repeated(),
        tool_calls(TOOLS.values(), rules={"cancel_task": is_running}),
        allowed_commands("ls", "cat", tool="shell"),
    ],
    on_finish=print_rejections,
)
def next_step(messages: list[Any]) -> Any:
    return model(messages)


messages = [{"role": "user", "content": "Cancel the task that is stuck."}]
while calls := tool_calls_of(step := next_step(messages)):
    messages.append(step["choices"][0]["message"])
    for call in calls:
        result = TOOLS[call.name](**call.arguments)
        print(f"{call.name}({call.arguments}) -> {result}")
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
print(text_of(step))
