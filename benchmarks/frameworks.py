"""The CPU time of an agent's passing step, with our wrapper and without.

Each framework's real Chat Completions model talks to a mock transport. A run has two steps: a tool
call, and the answer. Runs with and without the wrapper alternate, and the medians are compared.
"""

import asyncio
import json
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

import agents
import httpx2
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from feedback_middleware.frameworks import langchain, openai_agents
from feedback_middleware.frameworks import pydantic_ai as our_pydantic_ai
from feedback_middleware.validators import contains, on_final, tool_calls

RUNS, WARM_UP, STEPS = 100, 10, 2
CHECKS = [tool_calls(), on_final(contains("refund"))]


def look_up(order: str) -> str:
    """Look up an order."""
    return "It came late."


def answer(request: httpx2.Request) -> httpx2.Response:
    function = {"name": "look_up", "arguments": '{"order": "A1"}'}
    message: dict[str, Any] = {
        "tool_calls": [{"id": "c", "type": "function", "function": function}]
    }
    if json.loads(request.content)["messages"][-1]["role"] == "tool":
        message = {"content": "You get a refund."}
    ending = "stop" if "content" in message else "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": ending}
    usage = {"prompt_tokens": 90, "completion_tokens": 9, "total_tokens": 99}
    envelope = {"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
    return httpx2.Response(200, json={**envelope, "choices": [choice], "usage": usage})


HTTP = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
SETTINGS: dict[str, Any] = {"api_key": "none", "base_url": "http://127.0.0.1:9"}
CLIENT = AsyncOpenAI(**SETTINGS, http_client=HTTP)


def in_langchain(is_checked: bool, history: list[dict[str, str]]) -> Callable[[], Awaitable[Any]]:
    middleware = [langchain.FeedbackMiddleware(validators=CHECKS)] if is_checked else []
    return _langchain_run(middleware, history)


class DoesNothing(AgentMiddleware):
    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return await handler(request)


def with_any_middleware(is_on: bool, history: list[dict[str, str]]) -> Callable[[], Awaitable[Any]]:
    """What LangChain itself adds for a middleware."""
    return _langchain_run([DoesNothing()] if is_on else [], history)


def _langchain_run(
    middleware: list[Any], history: list[dict[str, str]]
) -> Callable[[], Awaitable[Any]]:
    model = ChatOpenAI(model="gpt-4o", **SETTINGS, http_async_client=HTTP)
    agent = create_agent(model, [look_up], middleware=middleware)
    return lambda: agent.ainvoke({"messages": [*history, {"role": "user", "content": "Help."}]})


def in_pydantic_ai(is_checked: bool, history: list[dict[str, str]]) -> Callable[[], Awaitable[Any]]:
    model: Any = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=CLIENT))
    model = our_pydantic_ai.FeedbackModel(model, validators=CHECKS) if is_checked else model
    agent = pydantic_ai.Agent(model, tools=[look_up])
    messages = [
        pydantic_ai.ModelRequest.user_text_prompt(turn["content"])
        if turn["role"] == "user"
        else pydantic_ai.ModelResponse([pydantic_ai.TextPart(turn["content"])])
        for turn in history
    ]
    return lambda: agent.run("Help.", message_history=messages)


def in_agents_sdk(is_checked: bool, history: list[dict[str, str]]) -> Callable[[], Awaitable[Any]]:
    model: Any = agents.OpenAIChatCompletionsModel("gpt-4o", CLIENT)
    model = openai_agents.FeedbackModel(model, validators=CHECKS) if is_checked else model
    agent = agents.Agent("shop", model=model, tools=[agents.function_tool(look_up)])
    return lambda: agents.Runner.run(agent, [*history, {"role": "user", "content": "Help."}])


async def milliseconds_a_step(runs: list[Callable[[], Awaitable[Any]]]) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(WARM_UP + RUNS):
        for run, taken in zip(runs, times, strict=True):
            start = time.process_time()
            await run()
            taken.append(time.process_time() - start)
    return [statistics.median(taken[WARM_UP:]) * 1000 / STEPS for taken in times]


async def main() -> None:
    agents.set_tracing_disabled(True)
    frameworks = {
        "LangChain": in_langchain,
        "LangChain, with a middleware that does nothing": with_any_middleware,
        "Pydantic AI": in_pydantic_ai,
        "OpenAI Agents SDK": in_agents_sdk,
    }
    print("| Framework | Earlier messages | Bare | Checked | Ratio |")
    print("|---|---|---|---|---|")
    for name, make in frameworks.items():
        for turns in (0, 20):
            roles = ["user", "assistant"] * turns
            history = [{"role": role, "content": "Some words. " * 20} for role in roles]
            bare, checked = await milliseconds_a_step([make(False, history), make(True, history)])
            figures = f"{bare:.2f} ms | {checked:.2f} ms | {checked / bare:.2f}"
            print(f"| {name} | {len(history)} | {figures} |")


if __name__ == "__main__":
    asyncio.run(main())
