"""A shop's support chat over server-sent events, which keeps personal data from the model.

    export OPENAI_BASE_URL=http://127.0.0.1:8080/v1 OPENAI_API_KEY=none   # any compatible server
    python -m examples.chat_service MODEL
    curl -N http://127.0.0.1:8000/chat --json \\
        '[{"role": "user", "content": "I am jo@example.com. Where is order 6175550142?"}]'

The model looks orders up with a tool, and may give out the shop's own address and phone. It sees a
placeholder for any other, whether the customer typed it or the order holds it.

The client shows each `text` event, and clears the answer at a `restart`. The last event is `done`,
or else `error`, after which the client clears the answer too.
"""

import argparse
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Body, FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState
from pydantic import BaseModel

from feedback_middleware import Budget, Restart, with_feedback
from feedback_middleware.policies import crypto, pii, secrets
from feedback_middleware.validators import tool_calls

SHOP_EMAIL, SHOP_PHONE = "help@shop.example", "+1 415 555 0100"
INSTRUCTIONS = (
    "You are a shop's support assistant. Answer briefly. "
    f"For anything that you cannot settle, give our address, {SHOP_EMAIL}, or {SHOP_PHONE}."
)
# A real shop would also check that the order is the signed-in customer's.
ORDERS = {6175550142: {"status": "shipped", "email": "jo@example.com", "phone": "212-555-0123"}}
LOOK_UP_ORDER: Any = {
    "type": "function",
    "function": {
        "name": "look_up_order",
        "description": "The status of an order, by its ten-digit id.",
        "parameters": {
            "type": "object",
            "properties": {"order_id": {"type": "integer"}},
            "required": ["order_id"],
            "additionalProperties": False,
        },
    },
}
MAX_STEPS = 4
logger = logging.getLogger("chat")


class Turn(BaseModel):
    role: Literal["user", "assistant"]
    content: str


def look_up_order(order_id: int) -> str:
    return json.dumps({"order_id": order_id, **ORDERS.get(order_id, {"status": "unknown"})})


def chat_app(client: AsyncOpenAI, model: str, max_tokens: int = 500) -> FastAPI:
    app = FastAPI()
    ours = [SHOP_EMAIL, SHOP_PHONE]

    @with_feedback(
        input_validators=[pii(action="mask", allow=ours), secrets(action="mask")],
        validators=[pii(allow=ours), secrets(), crypto(), tool_calls([LOOK_UP_ORDER])],
        stream="guarded",
        budget=Budget(max_seconds=120),
    )
    async def answer(messages: list[Any]) -> Any:
        return await client.chat.completions.create(
            model=model,
            messages=messages,
            tools=[LOOK_UP_ORDER],
            max_tokens=max_tokens,
            stream=True,
        )

    async def step(messages: list[Any]) -> AsyncGenerator[str, None]:
        """Stream one answer, and add it to the messages with the results of its tool calls."""
        state = ChatCompletionStreamState()
        # If the client hangs up, leaving this block closes the model's stream.
        async with await answer(messages) as stream:
            async for chunk in stream:
                if isinstance(chunk, Restart):
                    state = ChatCompletionStreamState()
                    yield event("restart")
                    continue
                state.handle_chunk(chunk)
                if chunk.choices and chunk.choices[0].delta.content:
                    yield event("text", chunk.choices[0].delta.content)
        # Tools run out here, where the calls have passed their checks and hold the real values.
        message = state.current_completion_snapshot.choices[0].message
        fields: Any = {"id": True, "type": True, "function": {"name", "arguments"}}
        calls = [call.model_dump(include=fields) for call in message.tool_calls or ()]
        if calls:
            messages.append({"role": "assistant", "content": message.content, "tool_calls": calls})
        for call in calls:
            result = look_up_order(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async def events(messages: list[Any]) -> AsyncIterator[str]:
        try:
            for _ in range(MAX_STEPS):
                count = len(messages)
                async with aclosing(step(messages)) as said:
                    async for line in said:
                        yield line
                if len(messages) == count:
                    break
            else:
                raise RuntimeError(f"The model still calls tools after {MAX_STEPS} steps.")
        except Exception:  # status 200 has been sent, so only an event can tell the client
            logger.exception("No answer")
            yield event("error", "Sorry, we have no answer. Please try again.")
        else:
            yield event("done")

    @app.post("/chat")
    async def chat(turns: Annotated[list[Turn], Body(min_length=1)]) -> StreamingResponse:
        messages = [{"role": "system", "content": INSTRUCTIONS}, *map(Turn.model_dump, turns)]
        return StreamingResponse(events(messages), media_type="text/event-stream")

    return app


def event(name: str, text: str = "") -> str:
    """As JSON, a line break in the text cannot end the event."""
    return f"event: {name}\ndata: {json.dumps(text)}\n\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.chat_service")
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    uvicorn.run(chat_app(AsyncOpenAI(), options.model), host="127.0.0.1", port=options.port)
