import inspect
import json
import pydoc
import re
import subprocess
import sys

import pytest

import feedback_middleware
from feedback_middleware import with_feedback
from feedback_middleware._entry.options import Options

TYPED = "tests/typing/decorated.py"
PUBLIC_MODULES = [
    "",
    ".adapters",
    ".inbox",
    ".oversight",
    ".policies",
    ".report",
    ".testing",
    ".validators",
]


def test_decorated_functions_keep_their_static_types_under_mypy():
    mypy = pytest.importorskip("mypy.api")
    report, _, status = mypy.run(["--follow-imports=silent", TYPED])
    assert status == 0, report


def test_decorated_functions_keep_their_static_types_under_pyright():
    pytest.importorskip("pyright")
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    report = json.loads(subprocess.run([*command, TYPED], capture_output=True).stdout)
    assert (report["summary"]["filesAnalyzed"], report["generalDiagnostics"]) == (1, [])


def public_functions():
    for suffix in PUBLIC_MODULES:
        module = pytest.importorskip(feedback_middleware.__name__ + suffix)
        found = (getattr(module, name) for name in module.__all__)
        yield from (value for value in found if inspect.isfunction(value))


@pytest.mark.parametrize("function", dict.fromkeys(public_functions()), ids=lambda f: f.__name__)
def test_a_public_functions_docstring_names_each_argument(function):
    names = list(inspect.signature(function).parameters)
    assert [name for name in names if not re.search(rf"\b{name}\b", function.__doc__)] == []


def test_the_decorators_signature_shows_every_option_with_its_type_and_default():
    shown = inspect.signature(with_feedback).parameters
    assert shown.keys() == {"function", "extract", "request_arg", *Options.__annotations__}
    assert all(p.empty not in (p.annotation, p.default) for p in shown.values())
    assert "max_attempts: int = 3" in pydoc.render_doc(with_feedback).replace("'", "")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_is_imported_only_for_type_checkers():
    def check(answer: Unknown) -> Unknown:  # noqa: F821
        pass

    @with_feedback(validators=[check])
    def ask(prompt: Unknown) -> Unknown:  # noqa: F821
        return "answer"

    assert ask("task") == "answer"
