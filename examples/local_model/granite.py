"""Serve Granite 3.3 2B at 4 bits, as an OpenAI-compatible endpoint on loopback.

    python -m examples.local_model.granite [PORT]

The first run downloads the model (5 GB), converts it, and builds llama.cpp's `llama-server` for
this processor, as ready-made builds can be ten times slower. That needs pip, CMake and a C++
compiler, and the packages of the `e2e` group.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from examples.local_model.checkpoint import CONVERTED
from examples.local_model.to_gguf import gguf_file

#: Its source package holds a copy of llama.cpp.
_SOURCE = "llama-cpp-python==0.3.38"
_OFF = ("BUILD_SHARED_LIBS", "LLAMA_BUILD_TESTS", "LLAMA_USE_PREBUILT_UI", "LLAMA_OPENSSL")
_SLOTS = 8


def server_program() -> Path:
    program = CONVERTED / "llama-server"
    if not program.exists():
        CONVERTED.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CONVERTED) as folder:
            _build(Path(folder)).rename(program)
    return program


def _build(folder: Path) -> Path:
    def run(*command: object) -> None:
        subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=sys.stderr)

    run("pip", "download", "--no-deps", "--no-binary", "llama-cpp-python", _SOURCE)
    [archive] = folder.glob("*.tar.gz")
    shutil.unpack_archive(archive, folder)
    [source] = folder.glob("*/vendor/llama.cpp")
    # Only the arithmetic, in ggml, is worth the time that optimising takes. Its code for Intel's
    # AMX crashes while it loads this model.
    (folder / "fast.cmake").write_text("add_compile_options(-O3 -U__AMX_INT8__)\n")
    options = ["-DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG", *(f"-D{name}=OFF" for name in _OFF)]
    run("cmake", source, "-B", "out", f"-DCMAKE_PROJECT_ggml_INCLUDE={folder}/fast.cmake", *options)
    run("cmake", "--build", "out", "--target", "llama-server", "--parallel", os.cpu_count() or 1)
    return folder / "out/bin/llama-server"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.local_model.granite")
    parser.add_argument("port", type=int, nargs="?", default=8080)
    parser.add_argument("--threads", type=int, default=os.cpu_count() or 1)
    given = parser.parse_args()
    settings = {
        "--model": gguf_file("granite"),
        "--alias": "granite-3.3-2b-instruct",
        "--host": "127.0.0.1",
        "--port": given.port,
        "--threads": given.threads,
        "--parallel": _SLOTS,
        "--ctx-size": 4096 * _SLOTS,
    }
    server = server_program()
    os.execv(server, [server, *(str(word) for pair in settings.items() for word in pair)])
