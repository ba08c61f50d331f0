import pytest

from tests.adapters.conftest import only_mocks, provider  # noqa: F401


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases.jsonl"
