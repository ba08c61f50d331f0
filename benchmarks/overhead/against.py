"""The job on an OpenAI response, here and at another commit: `python -m` this, with the commit."""

import asyncio
import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from statistics import median

ROUNDS, CALLS = 25, 20


def serve(package_folder: str, requests: Connection) -> None:
    sys.path.insert(0, package_folder)
    from benchmarks.overhead import contenders
    from benchmarks.overhead.__main__ import microseconds

    assert contenders.feedback_middleware.__file__.startswith(package_folder)
    jobs = {passes_at: contenders.on_a_response(passes_at) for passes_at in (1, 3)}
    with contextlib.suppress(EOFError):
        while True:
            requests.send(asyncio.run(microseconds(jobs[requests.recv()], CALLS)))


def started(commit: str | None, folder: str) -> Connection:
    """A process for each version, as both have the same name."""
    export = ["git", "archive", commit] if commit else ["tar", "-c"]
    archive = subprocess.run([*export, "feedback_middleware"], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    ours, theirs = multiprocessing.Pipe()
    spawning = multiprocessing.get_context("spawn")
    spawning.Process(target=serve, args=(folder, theirs), daemon=True).start()
    return ours


def turn(worker: Connection, passes_at: int) -> float:
    worker.send(passes_at)
    return worker.recv()


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        workers = started(commit, old), started(None, new)
        for passes_at in (1, 3):
            rounds = [[turn(w, passes_at) for w in workers] for _ in range(ROUNDS + 1)][1:]
            before, now = map(median, zip(*rounds, strict=True))
            ratio = median(now / before for before, now in rounds)
            print(f"Attempt {passes_at}: {now:,.0f} µs, {before:,.0f} at {commit}, {ratio:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1])
