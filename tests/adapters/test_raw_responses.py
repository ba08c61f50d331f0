"""`with_raw_response` and `with_streaming_response` give HTTP responses, and not answers."""

import gc

import httpx
import pytest

from feedback_middleware import ConfigurationError, with_feedback
from feedback_middleware.adapters import text_of
from feedback_middleware.policies import pii
from feedback_middleware.validators import complete, contains, tool_calls
from tests.adapters import wire
from tests.adapters.clients import LOCAL
from tests.adapters.provider import Provider
from tests.adapters.wire import Say
from tests.samples import TASK

EVERY_SDK = pytest.mark.parametrize(
    "name", ["openai_chat", "openai_responses", "anthropic", "groq", "gemini_interactions"]
)


def method_of(provider, prefix):
    method = provider.client.method
    return getattr(getattr(method.__self__, prefix), method.__name__)


@EVERY_SDK
def test_a_raw_response_is_refused_at_the_first_check(name, mode):
    checks = [contains("good"), pii(), complete(), tool_calls({"look": {}})]
    provider = Provider(name, mode.is_async).serve(*[Say("good")] * len(checks))
    for validator in checks:
        ask = with_feedback(validators=[validator])(method_of(provider, "with_raw_response"))
        with pytest.raises(ConfigurationError, match=r"with_raw_response.*\.parse\(\)"):
            mode.wait(ask(**provider.arguments))
    assert len(provider.server.bodies) == len(checks)


@pytest.mark.parametrize("name", ["openai_responses", "anthropic"])
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # the SDK's request
def test_a_streaming_response_is_refused_before_any_request(name, mode):
    provider = Provider(name, mode.is_async).serve()
    ask = with_feedback()(method_of(provider, "with_streaming_response"))
    with pytest.raises(ConfigurationError, match="with_streaming_response"):
        mode.wait(ask(**provider.arguments))
    if mode.is_async:
        gc.collect()  # while the warning is ignored
    assert provider.server.bodies == []


@EVERY_SDK
def test_what_the_message_advises_works(name):
    provider = Provider(name).serve(Say("bad"), Say("good"))

    @with_feedback(validators=[contains("good")])
    def ask(**arguments):
        return method_of(provider, "with_raw_response")(**arguments).parse()

    assert text_of(ask(**provider.arguments)) == "good"


def test_coheres_is_refused_too():
    http = wire.Cohere(Say("good")).client(False, httpx)
    client = pytest.importorskip("cohere").ClientV2("x", base_url=LOCAL, httpx_client=http)
    with pytest.raises(ConfigurationError, match="with_raw_response"):
        with_feedback(validators=[pii()])(client.with_raw_response.chat)(model="m", messages=TASK)
