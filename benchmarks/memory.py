"""Peak memory over 100,000 calls in one budget, with the SDK on and one trace in 100 sampled."""

import itertools
import resource
import sys
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from feedback_middleware import Budget, RetryableFailure, with_feedback

answers = itertools.cycle(["good"] * 8 + ["bad", "good"] + ["bad"] * 3)


def is_good(response: Any) -> None:
    if response["choices"][0]["message"]["content"] != "good":
        raise RetryableFailure("Say good.")


@with_feedback(
    validators=[is_good],
    on_exhausted_retries="return_last",
    tracer_provider=TracerProvider(ParentBasedTraceIdRatio(0.01)),
    meter_provider=MeterProvider([InMemoryMetricReader()]),
)
def ask(messages: list[Any]) -> Any:
    return {
        "object": "chat.completion",
        "choices": [{"message": {"role": "assistant", "content": next(answers)}}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 1},
    }


if __name__ == "__main__":
    unit = 2**20 if sys.platform == "darwin" else 2**10
    with Budget():
        for number in range(1, 100_001):
            ask([{"role": "user", "content": f"Question {number}"}])
            if number in (10_000, 100_000):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
                print(f"after {number:,} calls: {peak:.1f} MB", flush=True)
