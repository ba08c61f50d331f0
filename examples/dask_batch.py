"""Extract many invoices on a Dask cluster. Kill it and run it again: finished ones are kept.

    python examples/dask_batch.py invoices/ results/

It reads each .txt file in the first folder, and writes a .json file to the second. The model is
that of OPENAI_BASE_URL and OPENAI_API_KEY. It needs `dask[distributed]`, `openai` and Pydantic.
"""

import os
import sys
from pathlib import Path

from distributed import Client, as_completed
from openai import OpenAI
from opentelemetry import propagate, trace
from pydantic import BaseModel

from feedback_middleware import configure_telemetry, transient, with_feedback
from feedback_middleware.validators import parse_as, quotes_from


class Invoice(BaseModel):
    number: str
    total: float


@with_feedback(
    extract=parse_as(Invoice),
    validators=[quotes_from("document", ["number", "total"])],
    retry_on=transient,
)
def read_invoice(document: str, feedback: str | None = None) -> object:
    prompt = f"Give this invoice's number and total as JSON.\n{document}\n{feedback or ''}"
    return OpenAI().chat.completions.create(
        model=os.environ.get("MODEL", "gpt-4o-mini"), messages=[{"role": "user", "content": prompt}]
    )


def extract(document: str, target: Path, trace_context: dict[str, str]) -> None:
    """On a worker. It saves the result itself, so that none is lost if the caller is killed."""
    if target.exists():  # Dask runs a task again if it loses the worker that ran it
        return
    caller = propagate.extract(trace_context)
    with trace.get_tracer(__name__).start_as_current_span(f"extract {target.stem}", caller):
        invoice = read_invoice(document)
    # Renamed into place, so that a file is either whole or not there.
    unfinished = target.with_suffix(f".{os.getpid()}.part")
    unfinished.write_text(invoice.model_dump_json(), "utf-8")
    unfinished.replace(target)


def flush_spans() -> None:
    """Dask ends its workers without running their exit hooks."""
    trace.get_tracer_provider().force_flush()


def main(documents: Path, results: Path) -> int:
    results.mkdir(exist_ok=True)
    targets = {path: results / f"{path.stem}.json" for path in sorted(documents.glob("*.txt"))}
    to_do = {path: target for path, target in targets.items() if not target.exists()}
    print(f"{len(targets) - len(to_do)} finished already, {len(to_do)} to do.", flush=True)
    configure_telemetry(service_name="invoices")
    client = Client(n_workers=2, threads_per_worker=2, dashboard_address="127.0.0.1:0")
    with client, trace.get_tracer(__name__).start_as_current_span("batch"):
        client.run(configure_telemetry, service_name="invoices")
        propagate.inject(context := {})
        futures = {
            client.submit(extract, path.read_text("utf-8"), target, context, pure=False): path
            for path, target in to_do.items()
        }
        failed = [future for future in as_completed(futures) if future.status != "finished"]
        for future in failed:
            print(f"{futures[future].name} is still to do: {future.exception()!r}")
        client.run(flush_spans)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
