"""`feedback-middleware inbox`: serve the inbox on loopback, behind a token in its link."""

from __future__ import annotations

import argparse
import os
import secrets
import socket
from typing import Any

from feedback_middleware._support.runtime import import_extra
from feedback_middleware._support.text import printable
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.inbox import create_app
from feedback_middleware.oversight import Store
from feedback_middleware.oversight._records import local_user

_HOST, _PORT = "127.0.0.1", 8765


def add_inbox_command(commands: Any, common: argparse.ArgumentParser) -> None:
    summary = "decide approval requests in a browser on this machine"
    parser = commands.add_parser("inbox", help=summary, description=summary, parents=[common])
    parser.set_defaults(run=_serve)
    add = parser.add_argument
    add("--port", type=_port, default=_PORT, help=f"default: {_PORT}; 0 picks a free one")
    add("--by", metavar="NAME", help="who decides (default: your login name)")
    add("--trace-url", metavar="URL", help="such as http://localhost:16686/trace/{trace_id}")


def _serve(store: Store, options: argparse.Namespace) -> None:
    uvicorn = import_extra("uvicorn", "inbox", "The inbox")
    name = (options.by or "").strip() or local_user()
    app = create_app(store, reviewer=lambda request: name, trace_url=options.trace_url)
    from feedback_middleware.inbox._security import TokenGate

    with _listen(options.port) as listener:
        token, port = secrets.token_urlsafe(32), listener.getsockname()[1]
        config = uvicorn.Config(
            TokenGate(app, token, port),
            log_level="warning",
            access_log=False,  # it would hold the token
            lifespan="off",
            ws="none",
        )
        print(f"Open this link to decide as {printable(name)}. Keep it to yourself. Ctrl-C stops.")
        print(f"http://{_HOST}:{port}/?token={token}", flush=True)
        uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise ConfigurationError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with "
            f"--port, or a free one with --port 0."
        ) from error


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
