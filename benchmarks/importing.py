"""CPU time to import the package, against importing what it is built on."""

import os
import subprocess
import sys
from statistics import median

BASE = "tenacity, wrapt, opentelemetry.trace, opentelemetry.metrics"
PROGRAM = "import time; t = time.process_time(); import {}; print(time.process_time() - t)"


def seconds(modules: str) -> float:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM.format(modules)], env=env))


if __name__ == "__main__":
    pairs = [(seconds("feedback_middleware"), seconds(BASE)) for _ in range(32)][1:]  # 1st compiles
    ours, base = (1000 * median(column) for column in zip(*pairs, strict=True))
    ratio = median(a / b for a, b in pairs)
    print(f"feedback_middleware: {ours:.0f} ms; {BASE}: {base:.0f} ms; {ratio:.2f}x")
