import os
import socket

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.e2e import servers
from tests.samples import run_python

SCRIPT = """
import atexit, threading
from feedback_middleware import configure_telemetry, with_feedback

@atexit.register  # so it runs after the library's own hook
def report():
    print("left behind:", any("shut_down" in thread.name for thread in threading.enumerate()))

configure_telemetry(service_name="script")
ask = with_feedback(name="ask")(lambda prompt: "hi")
"""


def run(endpoint, ending):
    return run_python(SCRIPT + ending, env={**os.environ, "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})


def test_a_script_that_exits_at_once_delivers_traces_and_metrics():
    with servers.receiver() as (endpoint, received):
        assert run(endpoint, "ask('task')").stdout == "left behind: False\n"
    bodies = dict(received)
    [traces] = ExportTraceServiceRequest.FromString(bodies["/v1/traces"]).resource_spans
    assert "script" in str(traces.resource)
    assert [span.name for span in traces.scope_spans[0].spans] == ["attempt 1", "with_feedback ask"]
    [metrics] = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"]).resource_metrics
    by_name = {metric.name: metric for scope in metrics.scope_metrics for metric in scope.metrics}
    assert sum(point.as_int for point in by_name["feedback.calls"].sum.data_points) == 1
    assert by_name["feedback.call.attempts"].histogram.data_points[0].explicit_bounds[:2] == [1, 2]


@pytest.mark.parametrize("is_listening", [False, True])
def test_an_endpoint_that_is_down_or_silent_holds_up_neither_calls_nor_exit(is_listening):
    """More calls than the exporter's queue holds: if one waited for it, this would time out."""
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = run(endpoint, "print(sum(ask('task') == 'hi' for _ in range(10_000)))")
    assert done.stdout == "10000\nleft behind: True\n"
