import email.utils
import pickle
import time

import httpx
import httpx2
import pytest

from feedback_middleware import TerminalFailure, transient, with_feedback
from feedback_middleware.testing import no_waits
from tests.adapters import clients
from tests.adapters.wire import Say, events
from tests.samples import TASK, completion

BUSY = {"error": {"message": "busy", "type": "rate_limit_error"}}


def call(connect, *script, stream=False, **options):
    server = clients.SERVERS[connect](*script, Say("good"))
    client = connect(server, False)
    ask = with_feedback(**options)(client.method)
    try:
        return server, ask.full(**client.arguments, **({"stream": True} if stream else {}))
    except Exception as error:
        return server, error


def google(*details):
    return {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": list(details)}}


def test_without_retry_on_the_sdks_error_comes_out_after_one_call():
    server, error = call(clients.openai_chat, (429, BUSY))
    assert (type(error).__name__, len(server.bodies)) == ("RateLimitError", 1)
    holder = TerminalFailure("holds it")
    holder.error = error
    assert "busy" in repr(pickle.loads(pickle.dumps(holder)).error)


@pytest.mark.parametrize(
    ("connect", "body"),
    [
        (clients.openai_chat, {"error": {"message": "x", "type": "insufficient_quota"}}),
        (clients.openai_chat, {"error": {"message": "x", "code": "project_spend_limit_exceeded"}}),
        (clients.litellm, {"error": {"message": "x", "code": "credit_balance_exhausted"}}),
        (clients.langchain_openai, {"error": {"message": "x", "type": "billing_not_active"}}),
        (
            clients.anthropic,
            {"error": {**BUSY["error"], "error_code": "enforced_spend_limit_reached"}},
        ),
        (clients.gemini, google({"violations": [{"quotaId": "RequestsPerDayPerProject"}]})),
    ],
)
def test_a_billing_stop_is_never_retried(connect, body):
    server, error = call(connect, (429, body), retry_on=transient)
    assert isinstance(error, Exception) and len(server.bodies) == 1


@pytest.mark.parametrize(
    "connect", [clients.openai_chat, clients.anthropic, clients.gemini, clients.ollama]
)
@pytest.mark.parametrize("name", ["ConnectError", "ReadTimeout", "RemoteProtocolError"])
def test_network_faults_are_transient(connect, name):
    fault = getattr(httpx if connect is clients.ollama else httpx2, name)("dropped")
    with no_waits():
        assert len(call(connect, fault, retry_on=transient)[1].history) == 2


@pytest.mark.parametrize(
    ("connect", "answer", "seconds"),
    [
        (clients.openai_chat, (429, BUSY, {"retry-after": "7"}), 7),
        (clients.openai_chat, (429, BUSY, {"retry-after": "7", "retry-after-ms": "250"}), 0.25),
        (clients.anthropic, (529, BUSY, {"retry-after": "9999"}), 60),
        (clients.litellm, (429, BUSY, {"retry-after": "7"}), 7),
        (clients.gemini, (429, google({"retryDelay": "53s"})), 53),
        (clients.anthropic, (429, BUSY, {"retry-after": email.utils.formatdate(2**32)}), 60),
    ],
)
def test_the_servers_delay_is_honoured_up_to_a_cap(monkeypatch, connect, answer, seconds):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    assert call(connect, answer, retry_on=transient)[1].outcome == "passed"
    assert slept == [seconds]


@pytest.mark.parametrize("delay", ["soon", "-1", "nan"])
def test_an_unreadable_delay_means_jittered_backoff(monkeypatch, delay):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    call(clients.openai_chat, (503, BUSY, {"retry-after": delay}), retry_on=transient)
    assert len(slept) == 1 and 0 < slept[0] <= 1


def test_failures_after_status_200():
    def in_stream(*sent, named=True):
        return 200, events(sent, named), {"content-type": "text/event-stream"}

    failed = {"object": "response", "status": "failed", "error": {"code": "server_error"}}
    opened = {"type": "response.created"}
    cases = [
        (clients.anthropic, in_stream({"type": "error", "error": {"type": "overloaded_error"}})),
        (clients.openai_chat, in_stream({"error": {"type": "server_error"}}, named=False)),
        (clients.openai_responses, in_stream({"type": "response.failed", "response": failed})),
        (clients.openai_responses, in_stream(opened, {"type": "error", "code": "server_error"})),
    ]
    with no_waits():
        for connect, answer in cases:
            assert len(call(connect, answer, stream=True, retry_on=transient)[1].history) == 2
    refused = {**failed, "error": {"code": "invalid_prompt"}}
    _, error = call(clients.openai_responses, (200, refused), retry_on=transient)
    assert "invalid_prompt" in str(error)


def test_ordinary_errors_are_not_transient():
    assert not any(map(transient, [ValueError("429"), FileNotFoundError(), KeyboardInterrupt()]))


@pytest.mark.parametrize(("code", "calls"), [("502", 2), (502, 2), ("429", 2), ("400", 1)])
def test_a_mid_stream_error_goes_by_its_code(code, calls):
    answer = 200, events([{"error": {"code": code}}]), {"content-type": "text/event-stream"}
    with no_waits():
        assert (
            len(call(clients.openai_chat, answer, stream=True, retry_on=transient)[0].bodies)
            == calls
        )


@pytest.mark.parametrize("model", ["openai/m", "anthropic/m"])
def test_a_missing_key_is_not_transient(model):
    litellm = pytest.importorskip("litellm")
    with pytest.raises(Exception, match=r"(?i)api.key") as caught:
        litellm.completion(model=model, messages=TASK, api_base=clients.LOCAL, max_retries=0)
    assert not transient(caught.value)


@pytest.mark.parametrize(("status", "own_word"), [(400, True), (None, True), (500, False)])
def test_an_errors_own_word_is_honoured(status, own_word):
    error = Exception()
    error.status_code, error.is_retryable = status, own_word
    assert transient(error) is own_word
    if status:
        answer = status, BUSY, {"x-should-retry": str(own_word).lower()}
        assert transient(call(clients.anthropic, answer)[1]) is own_word


@pytest.mark.parametrize("connect", [clients.litellm, clients.langchain_openai])
@pytest.mark.parametrize("body", [{"error": {"code": 502}}, completion("Half a", finish="error")])
def test_a_framework_does_not_hide_a_servers_failure(connect, body):
    with no_waits():
        assert len(call(connect, (200, body), retry_on=transient)[0].bodies) == 2


@pytest.mark.parametrize("connect", [clients.anthropic, clients.openrouter])
def test_a_stream_that_fails_keeps_the_tokens_that_it_reported(connect):
    failing = Say("Half a", drops=True)
    if connect is clients.openrouter:
        chunk = {**completion("", finish="error"), "object": "chat.completion.chunk"}
        failing = 200, events([chunk]), {"content-type": "text/event-stream"}
    with no_waits():
        result = call(connect, failing, stream=True, retry_on=transient)[1]
    assert result.usage.input_tokens == 200
