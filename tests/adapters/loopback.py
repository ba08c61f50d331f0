"""A mock provider on a real port, for code that builds its own client."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

from tests.adapters.clients import AWS

ADDRESSES = (
    *("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
    *("OLLAMA_HOST", "AWS_ENDPOINT_URL", "CO_API_URL", "GROQ_BASE_URL", "MISTRAL_SERVER_URL"),
)
KEYS = ("OPENAI", "ANTHROPIC", "GEMINI", "CO", "GROQ", "MISTRAL")


@contextlib.contextmanager
def on_loopback(provider):
    """Gives the environment variables that point every SDK at the provider."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = httpx.Request("POST", self.path, content=body)
            response = provider.handle(request, httpx.Response)
            self.send_response(response.status_code)
            self.send_header("Content-Type", response.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(response.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        addresses = dict.fromkeys(ADDRESSES, f"http://127.0.0.1:{server.server_port}")
        try:
            yield {**addresses, **AWS, **{f"{name}_API_KEY": "none" for name in KEYS}}
        finally:
            server.shutdown()
