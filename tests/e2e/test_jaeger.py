"""To renew the README's picture, set SCREENSHOT=docs/jaeger.png."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from examples.local_model.to_gguf import gguf_file
from tests.e2e import servers

TO_ZIPKIN = """
from opentelemetry import trace
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(ZipkinExporter(), schedule_delay_millis=100))
"""
SERVICE = TO_ZIPKIN + "from examples import service; service.main()"
DEMO = TO_ZIPKIN + "import runpy; runpy.run_module('examples.demo', run_name='__main__')"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    port = servers.free_port()
    service = f"http://127.0.0.1:{port}"
    with servers.jaeger() as (api, zipkin):
        env = {
            **os.environ,
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": zipkin,
            "OTEL_SERVICE_NAME": "support",
        }
        command = [sys.executable, "-c", SERVICE, "--rate=0", f"--port={port}"]
        command += [f"--store={tmp_path_factory.mktemp('jaeger') / 'calls.db'}"]
        with servers.running(command, servers.answers(f"{service}/openapi.json"), env=env):
            httpx.post(f"{service}/degrade")
            for number in (0, 5, 9):
                httpx.post(f"{service}/tickets/{number}", timeout=60)
            servers.eventually(lambda: len(found(api, **{"http.route": "/tickets/{number}"})) == 3)
            yield api


def found(api, service="support", **tags):
    query = {"service": service, "tags": json.dumps(tags)}
    return httpx.get(f"{api}/api/traces", params=query).json()["data"]


def outline(trace, parent=None, depth=0):
    for span in sorted(trace["spans"], key=lambda span: span["startTime"]):
        if next((reference["spanID"] for reference in span["references"]), None) == parent:
            tags = {tag["key"]: tag["value"] for tag in span["tags"]}
            marks = [tags.get("feedback.verdict"), tags.get("error") and "ERROR"]
            yield "  " * depth + " ".join(filter(None, [span["operationName"], *marks]))
            yield from outline(trace, span["spanID"], depth + 1)


def test_the_whole_tree_hangs_under_the_request(api):
    [trace] = found(api, **{"feedback.outcome": "passed", "feedback.attempts": "3"})
    assert list(outline(trace)) == [
        "POST /tickets/{number}",
        "  with_feedback resolve_ticket",
        "    attempt 1",
        "      validate extract pass",
        "      shadow names_the_remedy shadow_fail",
        "      validate refund_within_limit retry",
        "      rejected_by refund_within_limit",
        "    apply_feedback refund_within_limit",
        "    attempt 2",
        "      validate extract pass",
        "      shadow names_the_remedy shadow_fail",
        "      validate refund_within_limit pass",
        "      validate pii retry",
        "      rejected_by pii",
        "    apply_feedback pii",
        "    attempt 3",
        "      validate extract pass",
        "      shadow names_the_remedy shadow_pass",
        "      validate refund_within_limit pass",
        "      validate pii pass",
        "  with_oversight pay_refund",
        "    assess_risk",
        "    approval",
        "    execute",
    ]
    assert "sam@example.com" not in json.dumps(trace)


def test_an_exhausted_call_is_found_by_its_outcome(api):
    [trace] = found(api, **{"feedback.outcome": "exhausted"})
    failed = [line.strip() for line in outline(trace) if line.endswith("ERROR")]
    assert failed == ["POST /tickets/{number} ERROR", "with_feedback resolve_ticket ERROR"]
    assert [line.strip() for line in outline(trace)].count("rejected_by extract") == 3


def test_a_call_that_a_shadow_check_would_reject_is_found_and_shows_no_error(api):
    [trace] = found(api, **{"feedback.verdict": "shadow_fail"})
    assert not [line for line in outline(trace) if line.endswith("ERROR")]


def test_the_readmes_example_on_a_real_model(tmp_path):
    with servers.jaeger() as (api, zipkin), servers.llama(gguf_file()) as address:
        env = {
            **os.environ,
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": zipkin,
            "OTEL_SERVICE_NAME": "receipts",
            "OPENAI_BASE_URL": f"{address}/v1",
            "OPENAI_API_KEY": "none",
        }
        subprocess.run([sys.executable, "-c", DEMO, "smol"], env=env, timeout=600)
        [trace] = servers.eventually(
            lambda: found(api, "receipts", **{"feedback.function.name": "read_receipt"})
        )
        # What the model answers may differ from one processor to another.
        assert list(outline(trace))[1] == "  attempt 1"
        if path := os.environ.get("SCREENSHOT"):
            screenshot(f"{api}/trace/{trace['traceID']}", os.path.abspath(path), tmp_path)


def screenshot(url, path, profile):
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars"]
    flags += ["--window-size=1300,600", "--virtual-time-budget=15000", f"--user-data-dir={profile}"]
    subprocess.run(
        [servers.ROOT / ".tools/browser/chromium", *flags, f"--screenshot={path}", url],
        check=True,
        timeout=120,
    )
