"""Serve a model as a minimal OpenAI-compatible endpoint, on loopback.

    python -m examples.local_model.server [PORT] [--size 1.7B]

It answers waiting requests of similar length in one batch, which on two cores is several times
faster than one at a time. It has no streaming and no tools.
"""

import argparse
import json
import os
import queue
import threading
import time
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from examples.local_model.chat import LocalModel
from examples.local_model.checkpoint import DOWNLOAD_SIZES

BATCH_SIZE = 32
Job = tuple[dict[str, Any], Future[Any]]
_jobs: queue.Queue[Job] = queue.Queue()
_waiting: list[Job] = []
_choosing = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        answer: Future[Any] = Future()
        _jobs.put((json.loads(self.rfile.read(int(self.headers["Content-Length"]))), answer))
        error = answer.exception()
        body = json.dumps({"error": {"message": repr(error)}} if error else answer.result())
        self.send_response(400 if error else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def _settings(job: Job) -> tuple[float, int]:
    return job[0].get("temperature", 0.7), job[0].get("max_tokens", 256)


def _next_batch(gather_seconds: float) -> list[Job]:
    with _choosing:
        if not _waiting:
            _waiting.append(_jobs.get())
        time.sleep(gather_seconds)  # let the requests that follow the last batch arrive
        _waiting.extend(_jobs.get() for _ in range(_jobs.qsize()))
        _waiting.sort(key=lambda job: len(str(job[0].get("messages"))))
        batch = [job for job in _waiting if _settings(job) == _settings(_waiting[0])][:BATCH_SIZE]
        _waiting[:] = [job for job in _waiting if job not in batch]
        return batch


def answer_forever(model: LocalModel, gather_seconds: float) -> None:
    while True:
        batch = _next_batch(gather_seconds)
        try:
            chats = [request["messages"] for request, _ in batch]
            answers = model.complete_all(chats, *_settings(batch[0]))
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)


def start(model: LocalModel, port: int = 0, workers: int = 1, gather_seconds: float = 0) -> str:
    """Serve in the background until the process ends, and return the base URL."""
    server = Server(("127.0.0.1", port), Handler)
    for _ in range(workers):
        threading.Thread(target=answer_forever, args=[model, gather_seconds], daemon=True).start()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.local_model.server")
    parser.add_argument("port", type=int, nargs="?", default=8080)
    parser.add_argument("--size", choices=DOWNLOAD_SIZES, default="360M")
    options = parser.parse_args()
    cores = os.cpu_count() or 1
    local_model = LocalModel(workers=cores, size=options.size)
    print(f"Serving on {start(local_model, options.port, cores, gather_seconds=0.5)}", flush=True)
    while True:
        time.sleep(3600)
