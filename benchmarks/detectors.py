"""What input checks cost in a long conversation, and whether a sync judge holds up other calls.

A step adds one message to 1,600 that the function has had before. Its time is CPU time.

In an agent, the framework's real Chat Completions model talks to a mock transport, and the messages
are those of 400 real runs. Runs with and without masking alternate, and the medians are compared.
"""

import asyncio
import gc
import json
import re
import time
import uuid
from collections.abc import Awaitable, Callable
from statistics import median
from typing import Any

import agents
import httpx2
from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai import messages as pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from feedback_middleware import with_feedback
from feedback_middleware.frameworks import langchain, openai_agents
from feedback_middleware.frameworks import pydantic_ai as our_pydantic_ai
from feedback_middleware.policies import flagged, pii, secrets
from feedback_middleware.validators import judge, on_tool_results

MESSAGES, STEPS, CALLS = 1600, 15, 20

#: From the earlier messages and a question to all the messages after the run.
AgentRun = Callable[[list[Any], str], Awaitable[list[Any]]]


def masks() -> list[Any]:
    return [pii(action="mask"), secrets(action="mask")]


def message(number: int) -> dict[str, Any]:
    """A question, a tool call, its result and the answer, in turn. One order in ten has a value."""
    order, turn = divmod(number, 4)
    email = f"customer{order}@example.com" if order % 10 == 0 else "not given"
    if turn == 0:
        return {"role": "user", "content": f"Where is order A{order}? My address is {email}."}
    if turn == 1:
        function = {"name": "look_up", "arguments": json.dumps({"order": f"A{order}"})}
        call = {"id": f"call_{order}", "type": "function", "function": function}
        return {"role": "assistant", "content": "", "tool_calls": [call]}
    if turn == 2:
        found = {"order": f"A{order}", "status": "It left the warehouse on Monday.", "email": email}
        return {"role": "tool", "tool_call_id": f"call_{order}", "content": json.dumps(found)}
    return {"role": "assistant", "content": f"Order A{order} has shipped, and will arrive soon."}


def for_pydantic_ai(plain: dict[str, Any]) -> Any:
    if plain["role"] == "user":
        return pydantic_ai.ModelRequest.user_text_prompt(plain["content"])
    if plain["role"] == "tool":
        result = pydantic_ai.ToolReturnPart("look_up", plain["content"], plain["tool_call_id"])
        return pydantic_ai.ModelRequest([result])
    calls = [
        pydantic_ai.ToolCallPart("look_up", call["function"]["arguments"], call["id"])
        for call in plain.get("tool_calls", ())
    ]
    return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart(plain["content"])])


def milliseconds(checks: list[Any], messages: list[Any]) -> tuple[float, float]:
    """Of the first call, and the median of the steps after it."""
    ask = with_feedback(input_validators=checks)(lambda messages: "Done.")
    ask(messages[:1])
    times = []
    for count in range(MESSAGES, len(messages)):
        started = time.process_time()
        ask(messages[:count])
        times.append(1e3 * (time.process_time() - started))
    return times[0], median(times[1:])


def steps() -> None:
    plain = [message(number) for number in range(MESSAGES + STEPS + 1)]
    formats = {"dicts": plain, "LangChain's messages": convert_to_messages(plain)}
    formats["Pydantic AI's messages"] = list(map(for_pydantic_ai, plain))
    checks: dict[str, Callable[[], list[Any]]] = {
        "Masking": masks,
        "`on_tool_results(flagged(...))`": lambda: [on_tool_results(flagged(lambda text: False))],
    }
    print("| 1,600 messages | The first call | Each further step |\n|---|---|---|")
    for name, make in checks.items():
        for kind, messages in formats.items():
            first, later = milliseconds(make(), messages)
            print(f"| {name}, on {kind} | {first:.0f} ms | {later:.0f} ms |", flush=True)


def look_up(order: str) -> str:
    """Look up an order."""
    return str(message(4 * int(order[1:]) + 2)["content"])


def respond(request: httpx2.Request) -> httpx2.Response:
    """Calls the tool after a question, and answers after the tool's result."""
    last = json.loads(request.content)["messages"][-1]
    order = int(re.findall("A([0-9]+)", last["content"])[0])
    has_result = last["role"] == "tool"
    choice = {
        "index": 0,
        "message": message(4 * order + (3 if has_result else 1)),
        "finish_reason": "stop" if has_result else "tool_calls",
    }
    usage = {"prompt_tokens": 90, "completion_tokens": 9, "total_tokens": 99}
    envelope = {"id": uuid.uuid4().hex, "object": "chat.completion", "created": 1}
    return httpx2.Response(
        200, json={**envelope, "model": "gpt-4o", "choices": [choice], "usage": usage}
    )


HTTP = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
SETTINGS: dict[str, Any] = {"api_key": "none", "base_url": "http://127.0.0.1:9"}
CLIENT = AsyncOpenAI(**SETTINGS, http_client=HTTP)


def in_langchain(checks: list[Any]) -> AgentRun:
    model = ChatOpenAI(model="gpt-4o", **SETTINGS, http_async_client=HTTP)
    middleware = [langchain.FeedbackMiddleware(input_validators=checks)] if checks else []
    agent = create_agent(model, [look_up], middleware=middleware)

    async def run(history: list[Any], question: str) -> list[Any]:
        asked = {"role": "user", "content": question}
        return list((await agent.ainvoke({"messages": [*history, asked]}))["messages"])

    return run


def in_pydantic_ai(checks: list[Any]) -> AgentRun:
    model: Any = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=CLIENT))
    model = our_pydantic_ai.FeedbackModel(model, input_validators=checks) if checks else model
    agent = Agent(model, tools=[look_up])

    async def run(history: list[Any], question: str) -> list[Any]:
        return (await agent.run(question, message_history=history)).all_messages()

    return run


def in_agents_sdk(checks: list[Any]) -> AgentRun:
    agents.set_tracing_disabled(True)
    model: Any = agents.OpenAIChatCompletionsModel("gpt-4o", CLIENT)
    model = openai_agents.FeedbackModel(model, input_validators=checks) if checks else model
    agent = agents.Agent("shop", model=model, tools=[agents.function_tool(look_up)])

    async def run(history: list[Any], question: str) -> list[Any]:
        asked = {"role": "user", "content": question}
        return (await agents.Runner.run(agent, [*history, asked])).to_input_list()

    return run


async def milliseconds_in(make: Callable[[list[Any]], AgentRun]) -> tuple[float, float]:
    """Of a step in the bare agent, and what masking adds. A run has two steps."""
    bare, masked = make([]), make(masks())
    questions = [message(4 * order)["content"] for order in range(MESSAGES // 4 + STEPS + 1)]
    history = [each for question in questions[: MESSAGES // 4] for each in await bare([], question)]
    times: dict[AgentRun, list[float]] = {bare: [], masked: []}
    for question in questions[MESSAGES // 4 :]:
        for run, taken in times.items():
            gc.collect()  # or a full collection would fall to either at random
            started = time.process_time()
            longer = await run(history, question)
            taken.append(1e3 * (time.process_time() - started) / 2)
        history = longer
    without, with_mask = (median(taken[1:]) for taken in times.values())
    return without, with_mask - without


async def agent_steps() -> None:
    frameworks = {
        "LangChain": in_langchain,
        "Pydantic AI": in_pydantic_ai,
        "OpenAI Agents SDK": in_agents_sdk,
    }
    print("\n| An agent with 1,600 messages | A bare step | Masking adds |\n|---|---|---|")
    for name, make in frameworks.items():
        bare, added = await milliseconds_in(make)
        print(f"| {name} | {bare:.0f} ms | {added:.0f} ms |", flush=True)


async def side_by_side() -> None:
    def slow_judge(prompt: str) -> str:
        time.sleep(1)
        return "PASS"

    @with_feedback(validators=[judge(slow_judge, "It is polite.")])
    async def ask(prompt: str) -> str:
        return "Hello."

    started = time.perf_counter()
    await asyncio.gather(*(ask("Greet me.") for _ in range(CALLS)))
    taken = time.perf_counter() - started
    print(f"\n{CALLS} async calls with a sync judge of one second take {taken:.2f} s.")


if __name__ == "__main__":
    steps()
    asyncio.run(agent_steps())
    asyncio.run(side_by_side())
