"""What `save_cases` adds to a rejected call, by the media and the text that the call holds."""

import base64
import itertools
import logging
import multiprocessing
import os
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path

from openai.types.chat import ChatCompletion

from feedback_middleware import with_feedback
from feedback_middleware.replay import save_cases
from feedback_middleware.replay._writers import wait_for_writers
from feedback_middleware.validators import contains

ROUNDS = 9


def file_of(size: int) -> bytes:
    return b"%PDF-1.7\n" + random.Random(size).randbytes(size)


def as_url(size: int) -> object:
    url = f"data:image/jpeg;base64,{base64.b64encode(file_of(size)).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def as_block(size: int) -> object:
    data = base64.b64encode(file_of(size)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def words(count: int) -> list[str]:
    return ["".join(letters) for letters in itertools.product("abcdefgh", repeat=3)][:count]


def orders(rows: int) -> str:
    return "".join(
        f"{n},Widget {n % 37},{n * 7 % 1000}.50,sent to the depot\n" for n in range(rows)
    )


def contacts(rows: int) -> str:
    """Each row has three findings."""
    row = "user{0}@example.org,+1 415 867 {0:04},4111 1111 1111 1111\n"
    return "".join(map(row.format, range(rows)))


def attached(text: str) -> object:
    url = f"data:text/csv;base64,{base64.b64encode(text.encode()).decode()}"
    return {"type": "input_file", "filename": "a.csv", "file_data": url}


def with_logprobs(count: int, alternatives: int = 0) -> ChatCompletion:
    def token(n: int) -> dict[str, object]:
        return {"token": f" w{n}", "logprob": -n / 1000, "bytes": list(f" w{n}".encode())}

    others = [token(n) for n in range(alternatives)]
    tokens = [{**token(n), "top_logprobs": others} for n in range(count)]
    message = {"role": "assistant", "content": "".join(f" w{n}" for n in range(count))}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    choices = [{**choice, "logprobs": {"content": tokens}}]
    return ChatCompletion(id="a", created=1, model="a", object="chat.completion", choices=choices)


DOCUMENTS = {
    "No media": lambda: None,
    "A 900 kB PDF, as bytes": lambda: file_of(900_000),
    "A 3 MB photo, as a data URL": lambda: as_url(3_000_000),
    "A 3 MB photo, as bytes": lambda: file_of(3_000_000),
    "20 photos of 100 kB": lambda: [as_url(100_000 + n) for n in range(20)],
    "100 thumbnails of 5 kB": lambda: [as_url(5000 + n) for n in range(100)],
    "500 thumbnails of 5 kB": lambda: [as_url(5000 + n) for n in range(500)],
    "500 thumbnails, in Anthropic's blocks": lambda: [as_block(5000 + n) for n in range(500)],
    "1,500 thumbnails of 5 kB": lambda: [as_url(5000 + n) for n in range(1500)],
    "A response with 900 logprobs": lambda: with_logprobs(900),
    "The same, with 5 alternatives each": lambda: with_logprobs(900, 5),
    "A 4 MB PDF, as bytes": lambda: file_of(4_000_000),
    "A 10 MB PDF, as bytes": lambda: file_of(10_000_000),
    "A 14 MB PDF, in base64": lambda: base64.b64encode(file_of(14_000_000)).decode(),
    "A 14 MB PDF, in lines of base64": lambda: base64.encodebytes(file_of(14_000_000)).decode(),
    "A 14 MB PDF, as a data URL": lambda: as_url(14_000_000),
    "A 14 MB PDF, as bytes": lambda: file_of(14_000_000),
    "A 50 MB video, which is not saved": lambda: as_url(50_000_000),
    "10 kB of base64 that is no media": lambda: base64.b64encode(file_of(7500)[9:]).decode(),
    "1.2 kB of text": lambda: "The parcel of 3 March came late, and wet. " * 28,
    "200 words in a list": lambda: ["jo@a.org", *words(200)],
    "13 phone numbers": lambda: ", ".join(f"+44 20 7946 {n:04}" for n in range(13)),
    "A prompt of 420 kB": lambda: "The parcel of 3 March came late, and wet. " * 10_000,
    "A CSV of 10 contacts, attached": lambda: attached(contacts(10)),
    "A CSV of 1,000 contacts, attached": lambda: attached(contacts(1000)),
    "A CSV of 1.2 MB, as bytes": lambda: orders(30_000).encode(),
}


def model(prompt: str, document: object) -> str:
    return "I cannot read this."


def milliseconds(path: Path, document: object, *, saves: bool, pauses: bool) -> list[float]:
    """Of each call, by the clock. Without `pauses`, it runs beside the writer of the last ones."""
    on_finish = save_cases(path, max_bytes=10**9) if saves else None
    ask = with_feedback(validators=[contains("total")], max_attempts=1, on_finish=on_finish)(model)
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        ask.full("What is the total of this invoice?", document)
        times.append(1000 * (time.perf_counter() - start))
        if pauses:
            wait_for_writers(path)
    wait_for_writers(path)
    return times


def added(name: str, pauses: bool = True) -> str:
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        document, path = DOCUMENTS[name](), Path(folder, "cases.jsonl")
        bare = statistics.median(milliseconds(path, document, saves=False, pauses=pauses))
        saving = milliseconds(path, document, saves=True, pauses=pauses)
    return f"{statistics.median(saving) - bare:.1f} ms ({max(saving) - bare:.1f})"


def stall(name: str) -> str:
    """How long the writer takes, and the longest that it keeps another thread waiting."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases.jsonl")
        ask = with_feedback(validators=[contains("total")], on_finish=save_cases(path))(model)
        ask.with_options(max_attempts=1).full("What is the total?", DOCUMENTS[name]())
        moments = [time.perf_counter()]
        while threading.active_count() > 1:
            time.sleep(0.001)
            moments.append(time.perf_counter())
    longest = max(after - before for before, after in itertools.pairwise(moments))
    return f"{moments[-1] - moments[0]:.2f} s, and others wait up to {1000 * longest:.0f} ms"


if __name__ == "__main__":
    print("The median of the calls, and the slowest in brackets.\n")
    print("| The call holds | One at a time | In a row | In a pool's worker |")
    print("|---|---|---|---|")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for name in DOCUMENTS:
            figures = [added(name), added(name, pauses=False), pool.apply(added, [name])]
            print(f"| {name} | {' | '.join(figures)} |", flush=True)
    for name in ("A 14 MB PDF, as bytes", "A CSV of 1.2 MB, as bytes"):
        print(f"\n{name}. Its writer takes {stall(name)}.", flush=True)
        if os.fork() == 0:
            print(f"In a plain fork, the call takes {added(name)}.", flush=True)
            os._exit(0)
        os.wait()
