import pytest


def test_decorated_functions_keep_their_static_types():
    mypy = pytest.importorskip("mypy.api")
    report, _, status = mypy.run(["--follow-imports=silent", "tests/typing/decorated.py"])
    assert status == 0, report
