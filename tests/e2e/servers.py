"""Start the programs that scripts/install-servers unpacked, on loopback."""

import contextlib
import os
import socket
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools/servers"
CONDA, DEBIAN = TOOLS / "conda/bin", TOOLS / "debian/usr/bin"
PHOENIX = Path(os.environ.get("PHOENIX_VENV", ROOT / ".tools/phoenix"))
_given_out = set()


def free_port():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _given_out:
            _given_out.add(port)
            return port


def eventually(probe, seconds=120):
    """The probe's first true value."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if value := probe():
                return value
        time.sleep(0.2)
    raise TimeoutError(f"Nothing from {probe} in {seconds} s.")


def answers(url):
    return lambda: httpx.get(url).is_success


@contextlib.contextmanager
def running(command, is_ready, **options):
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        try:
            eventually(lambda: process.poll() is not None or is_ready())
            assert process.poll() is None, f"{command[0]} ended at once"
            yield process
        finally:
            process.send_signal(2)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
            process.wait()
            log.seek(0)
            print(log.read()[-3000:])  # pytest shows it after a failure


@contextlib.contextmanager
def receiver(status_for=lambda path: 200):
    """An HTTP server's address, and the (path, body) of each POST that it gets."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # so that clients keep their connections, as in real use

        def do_POST(self):
            received.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status_for(self.path))
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


@contextlib.contextmanager
def jaeger():
    """The addresses of its API and of its Zipkin collector: this Jaeger predates OTLP."""
    listeners = [
        *("query.http-server.host-port", "collector.zipkin.host-port", "admin.http.host-port"),
        *("collector.grpc-server.host-port", "collector.http-server.host-port"),
        *("http-server.host-port", "query.grpc-server.host-port"),
        *(f"processor.jaeger-{kind}.server-host-port" for kind in ("binary", "compact")),
        "processor.zipkin-compact.server-host-port",
    ]
    addresses = [f"127.0.0.1:{free_port()}" for _ in listeners]
    flags = [f"--{name}={address}" for name, address in zip(listeners, addresses, strict=True)]
    api, zipkin = f"http://{addresses[0]}", f"http://{addresses[1]}/api/v2/spans"
    command = [CONDA / "jaeger-all-in-one", *flags]
    with running(command, answers(f"{api}/api/services"), env={"JAEGER_DISABLED": "true"}):
        yield api, zipkin


@contextlib.contextmanager
def llama(model_file):
    """The address of llama-server. It has one thread, as two that share a core nearly stop."""
    port = free_port()
    command = [CONDA / "llama-server", "-m", model_file, "--host", "127.0.0.1", "--port", port]
    command += ["-t", 1, "-c", 2048, "--device", "none", "--no-op-offload", "--no-webui"]
    with running(command, answers(f"http://127.0.0.1:{port}/health")):
        yield f"http://127.0.0.1:{port}"


# Its gRPC collector listens on every interface, and no setting changes that. So it is not started.
_PHOENIX_WITHOUT_GRPC = """
import asyncio
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main

GrpcServer.__aenter__ = lambda self: asyncio.sleep(0)
main()
"""


@contextlib.contextmanager
def phoenix(folder):
    """Its address, for OTLP, its API and its pages. It makes no request of its own."""
    port = free_port()
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        "PHOENIX_ENABLE_MCP_SERVER": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    }
    address = f"http://127.0.0.1:{port}"
    command = [PHOENIX / "bin/python", "-c", _PHOENIX_WITHOUT_GRPC, "serve"]
    with running(command, answers(f"{address}/healthz"), env=settings):
        yield address
