"""The README's example, on a real model.

make demo                 # a local model, with no API key
make demo MODEL=name      # the endpoint of OPENAI_BASE_URL and OPENAI_API_KEY
"""

import os
import sys
from decimal import Decimal

from openai import OpenAI, OpenAIError
from pydantic import BaseModel

from feedback_middleware import (
    ExhaustedRetriesError,
    RetryableFailure,
    configure_telemetry,
    with_feedback,
)
from feedback_middleware.validators import parse_as, quotes_from

TEXT = "Subtotal 40.00, tax 8.00, cash 50.00, change 2.00"


class Receipt(BaseModel):
    subtotal: Decimal
    tax: Decimal
    total: Decimal


def adds_up(receipt: Receipt) -> None:
    expected = receipt.subtotal + receipt.tax
    if receipt.total != expected:
        raise RetryableFailure(f"The total must be subtotal plus tax: {expected}.")


@with_feedback(
    extract=parse_as(Receipt),
    validators=[quotes_from("text", fields=["subtotal", "tax"]), adds_up],
    capture_content=True,
)
def read_receipt(text: str, feedback: str | None = None):  # noqa: ANN201
    prompt = f'Receipt: {text}\nGive JSON with the keys "subtotal", "tax" and "total".'
    messages = [{"role": "user", "content": f"{prompt}\n{feedback or ''}"}]
    return client.chat.completions.create(model=model, messages=messages, temperature=0)


def connect(name: str | None) -> tuple[OpenAI, str]:
    """A client and its model's name. Without a name, this process serves the local model."""
    if name:
        return OpenAI(), name
    from examples.local_model import chat, server

    local_model = chat.LocalModel()
    address = server.start(local_model)
    os.environ["no_proxy"] = "127.0.0.1"  # a proxy could not reach it
    return OpenAI(base_url=address, api_key="none"), local_model.name


if __name__ == "__main__":
    try:
        client, model = connect(sys.argv[1] if len(sys.argv) > 1 else None)
        configure_telemetry()
        print(f"Reading with {model}: {TEXT}\n", flush=True)
        print(f"\n{read_receipt(TEXT)!r}")
    except ExhaustedRetriesError:
        sys.exit("\nNo answer passed, so none is returned.")
    except OpenAIError as error:
        sys.exit(f"Check MODEL, OPENAI_BASE_URL and OPENAI_API_KEY: {str(error)!r}")
