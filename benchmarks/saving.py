"""What `save_cases` adds to a rejected call, by the media and the text that the call holds."""

import base64
import logging
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from feedback_middleware import with_feedback
from feedback_middleware.replay import save_cases
from feedback_middleware.replay._writers import wait_for_writers
from feedback_middleware.validators import contains

ROUNDS = 15


def file_of(size: int) -> bytes:
    return b"%PDF-1.7\n" + random.Random(size).randbytes(size)


def as_url(size: int) -> object:
    url = f"data:image/jpeg;base64,{base64.b64encode(file_of(size)).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


DOCUMENTS = {
    "No media": lambda: None,
    "A 900 kB PDF, as bytes": lambda: file_of(900_000),
    "A 3 MB photo, as a data URL": lambda: as_url(3_000_000),
    "A 3 MB photo, as bytes": lambda: file_of(3_000_000),
    "20 photos of 100 kB": lambda: [as_url(100_000 + n) for n in range(20)],
    "100 thumbnails of 5 kB": lambda: [as_url(5000 + n) for n in range(100)],
    "A 5.9 MB PDF, as bytes": lambda: file_of(5_900_000),
    "A 10 MB PDF, as bytes": lambda: file_of(10_000_000),
    "A 14 MB PDF, in base64": lambda: base64.b64encode(file_of(14_000_000)).decode(),
    "A 14 MB PDF, in lines of base64": lambda: base64.encodebytes(file_of(14_000_000)).decode(),
    "A 14 MB PDF, as a data URL": lambda: as_url(14_000_000),
    "A 14 MB PDF, as bytes": lambda: file_of(14_000_000),
    "A 50 MB video, which is not saved": lambda: as_url(50_000_000),
    "10 kB of base64 that is no media": lambda: base64.b64encode(file_of(7500)[9:]).decode(),
    "No media, and 10 kB of text": lambda: "The parcel of 3 March came late, and wet. " * 240,
}


def model(prompt: str, document: object) -> str:
    return "I cannot read this."


def milliseconds(path: Path, document: object, saves: bool) -> tuple[float, float]:
    """The medians by the clock, and by the CPU time of the calling thread."""
    on_finish = save_cases(path) if saves else None
    ask = with_feedback(validators=[contains("total")], max_attempts=1, on_finish=on_finish)(model)
    by_clock, by_cpu = [], []
    for _ in range(ROUNDS):
        clock, cpu = time.perf_counter(), time.thread_time()
        ask.full("What is the total of this invoice?", document)
        by_cpu.append(time.thread_time() - cpu)
        by_clock.append(time.perf_counter() - clock)
        wait_for_writers(path)
        path.unlink(missing_ok=True)
    return 1000 * statistics.median(by_clock), 1000 * statistics.median(by_cpu)


def added(name: str) -> str:
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        document, path = DOCUMENTS[name](), Path(folder, "cases.jsonl")
        bare, saving = (milliseconds(path, document, saves) for saves in (False, True))
    return f"{saving[0] - bare[0]:.1f} ms | {saving[1] - bare[1]:.1f} ms"


if __name__ == "__main__":
    print("| The call holds | By the clock | By CPU time | In a pool's worker | By CPU time |")
    print("|---|---|---|---|---|")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for name in DOCUMENTS:
            print(f"| {name} | {added(name)} | {pool.apply(added, [name])} |", flush=True)
    if os.fork() == 0:
        largest = "A 14 MB PDF, as bytes"
        print(f"\n{largest}, in a plain fork: {added(largest)}", flush=True)
        os._exit(0)
    os.wait()
