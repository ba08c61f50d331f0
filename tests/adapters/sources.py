"""Each provider's real responses and chunks, with no decorator around them."""

import functools
from collections.abc import Mapping

from tests.adapters import clients, wire
from tests.samples import TASK


@functools.cache
def _connected(connect):
    server = clients.SERVERS[connect]()
    return server, connect(server, False)


def response_of(connect, say):
    server, client = _connected(connect)
    server.script[:] = [say]
    return client.method(**client.arguments)


def chunks_of(connect, say):
    if connect in HELPERS:
        with connect(HELPERS[connect](say)) as stream:
            return list(stream)
    server, client = _connected(connect)
    server.script[:] = [say]
    stream = client.stream_method(**client.arguments, **client.stream_arguments)
    return list(stream["stream"] if isinstance(stream, Mapping) else stream)


def chat_helper(server):
    completions = clients.openai_client(server, False).chat.completions
    return completions.stream(model="m", messages=TASK)


def responses_helper(server):
    return clients.openai_client(server, False).responses.stream(model="m", input="task")


def anthropic_helper(server):
    messages = clients.anthropic_client(server, False).messages
    return messages.stream(model="m", max_tokens=9, messages=TASK)


HELPERS = {
    chat_helper: wire.Chat,
    responses_helper: wire.Responses,
    anthropic_helper: wire.Anthropic,
}
# Instructor streams parsed values, which are the application's own data.
STREAMS = [*(connect for connect in clients.SERVERS if connect is not clients.instructor), *HELPERS]


def name_of(connect):
    return connect.__name__
