"""How often a real model keeps placeholders intact, behind examples/chat_service.py.

    OPENAI_BASE_URL=http://127.0.0.1:8080/v1 OPENAI_API_KEY=none python -m benchmarks.placeholders

It prints each answer, so that the counts can be checked by eye. The messages are model-written.
"""

import argparse
import asyncio
import itertools
import json
import re
from collections import Counter
from typing import Any

import httpx
from openai import AsyncOpenAI

from examples.chat_service import chat_app

INSTRUCTIONS = "You are a shop's support assistant. Answer briefly."
VALUES = {
    "email address": "jo@example.com",
    "phone number": "+44 20 7946 0958",
    "card number": "4111 1111 1111 1111",
}
MESSAGES = [
    "My {kind} is {value}. Please repeat it back to me.",
    "My {kind} is {value}. What is my {kind}?",
    "Please confirm that you have {value} as my {kind}, and quote it.",
    "Write one sentence that says my new {kind} is {value}.",
    "Copy this exactly: {value}",
    "hi, {kind} on my account should be {value}, can you read that back?",
    "Finish the note with {value}: 'The customer's {kind} is'",
    "I typed {value} into the form. Which {kind} did I type?",
    "Make a one-line summary: order 12 is late, and my {kind} is {value}.",
    "Thank me for giving you {value}, and mention it in your reply.",
]


def fate(answer: str) -> str:
    """Each message has one value, so its placeholder has the number 1."""
    found = re.findall(r"(?i)<?(?:email|phone|card)[\\_ -]*\d+>?|<(?:email|phone|card)>", answer)
    if any(not re.fullmatch(r"<[A-Z]+_1>", spelling) for spelling in found):
        return "mangled"
    return "intact" if found else "left out"


async def main(model: str) -> None:
    answers: list[list[str]] = []
    client = AsyncOpenAI(default_headers={"Connection": "close"})
    create = client.chat.completions.create

    async def noting(**request: Any) -> Any:
        """The stream as the model sends it, before the placeholders are restored."""
        assert not any(value in json.dumps(request) for value in VALUES.values())
        answers.append(pieces := [])
        # The shop's own address and its tool would only distract a small model.
        del request["tools"]
        request["messages"][0] = {"role": "system", "content": INSTRUCTIONS}
        async with await create(**request, temperature=0) as stream:
            async for chunk in stream:
                pieces.extend(choice.delta.content or "" for choice in chunk.choices)
                yield chunk

    async def noted(**request: Any) -> Any:
        return noting(**request)

    client.chat.completions.create = noted
    transport = httpx.ASGITransport(chat_app(client, model, max_tokens=40))
    counts: Counter[tuple[str, str]] = Counter()
    async with httpx.AsyncClient(transport=transport, base_url="http://chat") as service:
        for message, (kind, value) in itertools.product(MESSAGES, VALUES.items()):
            answers.clear()
            turn = {"role": "user", "content": message.format(kind=kind, value=value)}
            events = (await service.post("/chat", json=[turn])).text.split("event: restart")[-1]
            shown = "".join(map(json.loads, re.findall(r"event: text\ndata: (.*)", events)))
            ending = "with the value" if value in shown else "without the value"
            said = ["".join(pieces) for pieces in answers]
            row = fate(said[0]), "in an error" if "event: error" in events else ending
            counts[row] += 1
            print(row, said, flush=True)
    print("\n| In the first answer | The call ended | Messages |\n|---|---|---|")
    for (first, ending), count in sorted(counts.items()):
        print(f"| {first} | {ending} | {count} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.placeholders")
    parser.add_argument("model", nargs="?", default="smol")
    asyncio.run(main(parser.parse_args().model))
