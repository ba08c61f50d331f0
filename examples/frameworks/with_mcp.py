"""A host for mcp_server.py. Needs `mcp` and `openai`.

See shop.py. It holds one conversation at a time.
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import InputRequiredResult
from openai import OpenAI

from examples.frameworks import shop
from feedback_middleware import with_feedback

SERVER = StdioServerParameters(
    command=sys.executable, args=["-m", "examples.frameworks.mcp_server"], env=dict(os.environ)
)
create = with_feedback(validators=shop.CHECKS)(OpenAI().chat.completions.create)


async def converse(client: Client, messages: list[Any], unanswered: dict[str, Any]) -> str:
    tools = [
        {"type": "function", "function": {"name": tool.name, "parameters": tool.input_schema}}
        for tool in (await client.list_tools()).tools
    ]
    while True:
        if not unanswered:
            answer = create(model=sys.argv[1], messages=messages, tools=tools).choices[0].message
            if not answer.tool_calls:
                return answer.content
            messages.append(answer.to_dict())
            unanswered.update(
                {call["id"]: [call["function"], None] for call in messages[-1]["tool_calls"]}
            )
        for id, (function, state) in list(unanswered.items()):
            name, arguments = function["name"], json.loads(function["arguments"])
            result = await client.session.call_tool(
                name, arguments, request_state=state, allow_input_required=True
            )
            if isinstance(result, InputRequiredResult):
                unanswered[id] = [function, result.request_state]
                return shop.PAUSED
            del unanswered[id]
            messages.append({"role": "tool", "tool_call_id": id, "content": result.content[0].text})


async def main() -> None:
    saved = shop.file_of("mcp")
    if sys.argv[2:]:
        system = {"role": "system", "content": shop.INSTRUCTIONS}
        messages, unanswered = [system, {"role": "user", "content": sys.argv[2]}], {}
    else:
        messages, unanswered = json.loads(saved.read_text())
    async with Client(SERVER) as client:
        print(await converse(client, messages, unanswered))
    saved.write_text(json.dumps([messages, unanswered]))


asyncio.run(main())
