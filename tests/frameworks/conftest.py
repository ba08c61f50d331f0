from tests.adapters.conftest import only_mocks  # noqa: F401
