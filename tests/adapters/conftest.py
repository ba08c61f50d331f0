import socket

import pytest

from feedback_middleware.testing import no_waits
from tests.adapters.provider import Provider


@pytest.fixture(autouse=True)
def only_mocks(monkeypatch):
    """Keep every SDK from other hosts, and fail even if it swallows the error."""
    asked, resolve = [], socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            asked.append(host)
            raise socket.gaierror(f"The tests may not reach {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert asked == []


@pytest.fixture
def provider(request):
    with no_waits():
        yield Provider(*request.param)
