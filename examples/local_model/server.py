"""Serve the model as a minimal OpenAI-compatible endpoint, on loopback.

    python -m examples.local_model.server [PORT]

It answers waiting requests of similar length in one batch, which on two cores is several times
faster than one at a time. It has no streaming and no tools.
"""

import json
import queue
import sys
import threading
import time
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from examples.local_model.chat import LocalModel

BATCH_SIZE = 32
Job = tuple[dict[str, Any], Future[Any]]
_jobs: queue.Queue[Job] = queue.Queue()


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


def answer_forever(model: LocalModel) -> None:
    waiting: list[Job] = []
    while True:
        waiting = waiting or [_jobs.get()]
        time.sleep(0.5)  # let the requests that follow the last batch arrive
        waiting += [_jobs.get() for _ in range(_jobs.qsize())]
        waiting.sort(key=lambda job: len(str(job[0].get("messages"))))
        batch = [job for job in waiting if _settings(job) == _settings(waiting[0])][:BATCH_SIZE]
        waiting = [job for job in waiting if job not in batch]
        try:
            answers = model.complete_all(
                [job[0]["messages"] for job in batch], *_settings(batch[0])
            )
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)


if __name__ == "__main__":
    local_model = LocalModel()
    server = Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8080), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"Serving on http://127.0.0.1:{server.server_port}/v1", flush=True)
    answer_forever(local_model)
