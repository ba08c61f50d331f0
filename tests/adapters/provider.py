"""One way to call any provider's real client through the decorator."""

import asyncio
import inspect
import json

import pytest

from feedback_middleware import with_feedback
from feedback_middleware.adapters import text_of, tool_calls_of
from tests.adapters import clients

NAMES = [connect.__name__ for connect in clients.SERVERS]
# boto3 has no async client, and the dialects share OpenAI's.
SYNC_ONLY = ("bedrock", "azure", "openrouter", "xai", "deepseek", "vllm")


class Provider:
    def __init__(self, name, is_async=False):
        self.name, self.is_async = name, is_async

    def serve(self, *script):
        connect = getattr(clients, self.name)
        self.server = clients.SERVERS[connect](*script)
        self.client = connect(self.server, self.is_async)
        self.arguments = dict(self.client.arguments)
        [self.request_arg] = self.arguments.keys() & {"messages", "input", "contents", "prompt"}
        return self

    def wait(self, value):
        assert inspect.isawaitable(value) == self.is_async
        return asyncio.run(value) if self.is_async else value

    def full(self, **options):
        return self.wait(with_feedback(**options)(self.client.method).full(**self.arguments))

    def stream(self, **options):
        """The chunks and the result. `self.chunks` keeps what came before an error too."""
        finished, self.chunks = [], []
        ask = with_feedback(on_finish=finished.append, **options)(self.client.stream_method)

        async def read():
            stream = ask(**self.arguments, **self.client.stream_arguments)
            stream = await stream if inspect.isawaitable(stream) else stream
            if self.is_async:
                async for chunk in stream:
                    self.chunks.append(chunk)
            else:
                self.chunks.extend(stream["stream"] if self.name == "bedrock" else stream)

        asyncio.run(read())
        return self.chunks, finished[0]

    def go_on_from_a_retry(self, **options):
        """Go on from what a retry sent, which is a conversation in the provider's format."""
        self.arguments[self.request_arg] = conversation = self._conversation_in(
            self.full(max_attempts=2, **options).last_request
        )
        return conversation

    def _conversation_in(self, request):
        return request.kwargs[self.request_arg] if hasattr(request, "kwargs") else request

    def text(self, output):
        return output.text if self.name == "instructor" else text_of(output)

    def sent(self, index=-1):
        return json.dumps(self.server.bodies[index])


def every_provider(*, but=(), sync_only=False):
    """`but` has the beginnings of the ids of those to which the case cannot apply."""
    cases = [
        pytest.param((name, is_async), id=f"{name}-{'async' if is_async else 'sync'}")
        for name in NAMES
        for is_async in (False, True)
        if not f"{name}-".startswith(but) and not (is_async and (sync_only or name in SYNC_ONLY))
    ]
    return pytest.mark.parametrize("provider", cases, indirect=True)


def with_provider(*names):
    cases = [pytest.param((name,), id=name) for name in names]
    return pytest.mark.parametrize("provider", cases, indirect=True)


def calls_in(response):
    return [call[:2] for call in tool_calls_of(response)]
