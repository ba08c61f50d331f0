import asyncio
import inspect
import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from feedback_middleware import with_feedback
from feedback_middleware.oversight import Store
from feedback_middleware.testing import AsyncScriptedModel, ScriptedModel, capture_telemetry

# These libraries would otherwise download a price list and send telemetry of their own.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LANGSMITH_TRACING"] = "false"
for name in [name for name in os.environ if name.startswith(("OTEL_", "OPENAI_", "ANTHROPIC_"))]:
    del os.environ[name]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules are loaded, so a test's examples
# would depend on the tests that its worker ran before. It has no setting for that.
providers.is_local_module_file = lambda path: False


@pytest.fixture
def telemetry():
    with capture_telemetry() as captured:
        yield captured


class Mode:
    """Lets one test body cover sync and async."""

    def __init__(self, is_async):
        self.is_async = is_async

    def model(self, *answers):
        return (AsyncScriptedModel if self.is_async else ScriptedModel)(*answers)

    def function(self, function):
        if not self.is_async:
            return function

        async def twin(*args, **kwargs):
            await asyncio.sleep(0)
            return function(*args, **kwargs)

        twin.__signature__ = inspect.signature(function)
        twin.__name__ = twin.__qualname__ = function.__name__
        return twin

    def wait(self, value):
        assert inspect.isawaitable(value) == self.is_async
        return asyncio.run(value) if self.is_async else value

    def decorated(self, *answers, **options):
        """The model, and its plain and full calls as sync functions."""
        model = self.model(*answers)
        ask = with_feedback(**{"name": "ask", **options})(model)
        return (
            model,
            lambda request="task", **kwargs: self.wait(ask(request, **kwargs)),
            lambda request="task", **kwargs: self.wait(ask.full(request, **kwargs)),
        )


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return Mode(request.param == "async")


@pytest.fixture
def url(tmp_path):
    """The end-to-end tests put PostgreSQL in its place."""
    return str(tmp_path / "store.db")


@pytest.fixture
def store(url):
    store = Store(url)
    yield store
    store.close()
