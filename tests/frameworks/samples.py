"""The answers and checks that the tests of all frameworks share."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from feedback_middleware.validators import allowed_commands, contains, on_final, tool_calls
from tests.adapters.wire import Say

pydantic = pytest.importorskip("pydantic")

ADDRESS = "ana@shop.example"
CHECKS = [
    tool_calls(rules={"shell": allowed_commands("ls", "pwd", "mail")}),
    on_final(contains("refund")),
]
GOOD = Say("A refund.")


class Reply(pydantic.BaseModel):
    text: str
    to: str | None = pydantic.Field(None, pattern="@")  # which a placeholder does not fit


def calling(*commands):
    return Say(calls=tuple(("shell", {"command": command}) for command in commands))


class Trace:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = self.provider.get_tracer("test")

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def around_our_call(self):
        """The names of the spans that enclose the loop's, innermost first."""
        by_id = {span.context.span_id: span for span in self.spans}
        [span] = (span for span in self.spans if "feedback.attempts" in span.attributes)
        names = []
        while span.parent is not None:
            span = by_id[span.parent.span_id]
            names.append(span.name)
        return names
