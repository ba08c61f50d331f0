"""examples/dask_batch.py on a real cluster of two worker processes."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.adapters import wire
from tests.adapters.loopback import on_loopback
from tests.e2e import servers

EXAMPLE = Path(__file__).parents[2] / "examples/dask_batch.py"
NUMBERS = range(100, 112)

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


class Reader(wire.Chat):
    """It gets each total wrong at first. It stops answering once it has given `limit` right."""

    def __init__(self, limit):
        super().__init__()
        self.limit, self.asked, self.goes_on = limit, [], threading.Event()

    def handle(self, request, response):
        if self.limit <= 0:
            self.goes_on.wait(60)
        prompt = request.content.decode()
        number, is_retry = int(re.search(r"INV-(\d+)", prompt)[1]), "word for word" in prompt
        self.asked.append(number)
        self.limit -= is_retry
        answer = {"number": f"INV-{number}", "total": number + 0.5 if is_retry else 7}
        self.script = [wire.Say(json.dumps(answer))]
        return super().handle(request, response)


def finished_in(folder):
    return {int(path.stem): json.loads(path.read_text()) for path in folder.glob("*.json")}


def test_a_killed_batch_resumes_in_one_trace_and_pays_for_nothing_twice(tmp_path):
    results = tmp_path / "results"
    for number in NUMBERS:
        (tmp_path / f"{number}.txt").write_text(f"Invoice INV-{number}. Total: {number}.50 USD")
    command = [sys.executable, EXAMPLE, tmp_path, results]

    with on_loopback(reader := Reader(limit=4)) as addresses:
        first = subprocess.Popen(command, env={**os.environ, **addresses}, start_new_session=True)
        deadline = time.monotonic() + 120
        while len(finished_in(results)) < 4 and time.monotonic() < deadline and not first.poll():
            time.sleep(0.1)
        os.killpg(first.pid, signal.SIGKILL)
        first.wait()
        reader.goes_on.set()
    before = finished_in(results)
    assert len(before) == 4

    with (
        on_loopback(reader := Reader(limit=99)) as addresses,
        servers.receiver() as (url, received),
    ):
        settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_METRICS_EXPORTER": "none"}
        subprocess.run(
            command, env={**os.environ, **addresses, **settings}, check=True, timeout=180
        )
    assert sorted(reader.asked) == sorted([*set(NUMBERS) - before.keys()] * 2)
    assert finished_in(results) == {n: {"number": f"INV-{n}", "total": n + 0.5} for n in NUMBERS}

    batches = [
        batch
        for _, body in received
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    spans = [(str(b.resource), span) for b in batches for s in b.scope_spans for span in s.spans]
    [(caller, root)] = [(process, span) for process, span in spans if span.name == "batch"]
    workers = [process for process, span in spans if span.name == "with_feedback read_invoice"]
    assert len(workers) == 8 and len(set(workers) - {caller}) == 2
    assert {span.trace_id for _, span in spans} == {root.trace_id}
