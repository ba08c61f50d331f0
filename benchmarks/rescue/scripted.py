"""What it costs to rescue an invoice of 40 items with one bad field, here and in Instructor.

    python -m benchmarks.rescue.scripted

Both call OpenAI's client with their defaults, on a mock transport. The scripted model answers a
retry rightly. It is held to the tool's schema, so it sends one entry as an invoice of one item.
Tokens are those of SmolLM2's tokenizer, which is downloaded, less the few that mark each turn.
"""

import json
from statistics import mean
from typing import Any

import httpx
import instructor
import openai
from tokenizers import Tokenizer

from benchmarks.rescue.invoices import Case, Invoice, case
from feedback_middleware import with_feedback
from feedback_middleware.validators import parse_as

CASES, LENGTH = 30, 40
#: US dollars for a million tokens.
INPUT_PRICE, OUTPUT_PRICE = 2.5, 10
TOOLS = [
    {"type": "function", "function": {"name": "Invoice", "parameters": Invoice.model_json_schema()}}
]
tokenizer = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-360M-Instruct")


class Model:
    def __init__(self, invoice: Case) -> None:
        self._invoice = invoice
        #: The input and output tokens of each request.
        self.used: list[tuple[int, int]] = []
        transport = httpx.MockTransport(self._respond)
        self.client = openai.OpenAI(
            api_key="none",
            base_url="http://127.0.0.1/v1",
            http_client=httpx.Client(transport=transport),
        )

    def _respond(self, request: httpx.Request) -> httpx.Response:
        body, truth = json.loads(request.content), self._invoice.truth
        read = [json.dumps(body["tools"]) if "tools" in body else ""]
        for message in body["messages"]:
            read.append(message.get("content") or "")
            read += [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
        if not self.used:
            text = self._invoice.first_answer
        elif "only this one entry" in "".join(read):
            text = json.dumps({**truth, "items": [truth["items"][self._invoice.at]]})
        else:
            text = json.dumps(truth)
        self.used.append((len(tokenizer.encode("\n".join(read))), len(tokenizer.encode(text))))
        call = {"id": "1", "type": "function", "function": {"name": "Invoice", "arguments": text}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        return httpx.Response(
            200, json={"id": "1", "object": "chat.completion", "model": "m", "choices": [choice]}
        )


def with_instructor(invoice: Case, **request: Any) -> tuple[Invoice, Model]:
    model = Model(invoice)
    create = instructor.from_openai(model.client).chat.completions.create
    return create(response_model=Invoice, **request), model


def with_decorator(invoice: Case, **request: Any) -> tuple[Invoice, Model]:
    model = Model(invoice)
    create = with_feedback(extract=parse_as(Invoice))(model.client.chat.completions.create)
    return create(tools=TOOLS, tool_choice="required", **request), model


def main() -> None:
    print(f"{'':20}{'RETRY IN':>9}{'RETRY OUT':>11}{'RETRY COST':>12}{'WHOLE CALL':>12}")
    for name, read in (("Instructor", with_instructor), ("with_feedback", with_decorator)):
        calls = []
        for invoice in (case(seed, LENGTH) for seed in range(CASES)):
            messages = [{"role": "user", "content": invoice.prompt}]
            value, model = read(invoice, model="m", messages=messages)
            if value.model_dump() != invoice.truth or len(model.used) != 2:
                raise SystemExit(f"{name} did not rescue an invoice at the second attempt.")
            calls.append(model.used)
        first, retry = ([mean(call[n][side] for call in calls) for side in (0, 1)] for n in (0, 1))
        costs = [(n[0] * INPUT_PRICE + n[1] * OUTPUT_PRICE) / 1e6 for n in (first, retry)]
        print(f"{name:20}{retry[0]:9,.0f}{retry[1]:11,.0f}{costs[1]:12.4f}{sum(costs):12.4f}")


if __name__ == "__main__":
    main()
