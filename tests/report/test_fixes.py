"""The report counts answers by the fix that they got."""

import json

from feedback_middleware.report import summarise
from feedback_middleware.validators import parse_as
from tests.report.samples import called

ROWS = [{"id": n, "count": n} for n in range(40)]
WHOLE, BAD = json.dumps(ROWS), json.dumps([{"id": 0, "count": "x"}, *ROWS[1:]])


def test_repaired_patched_and_asked_for_again(store):
    options = {"extract": parse_as(list[dict[str, int]]), "validators": []}
    for answers in (["[{'id': 1}]"], [BAD, json.dumps(ROWS[0])], [BAD, "No.", WHOLE], ["", WHOLE]):
        called(*answers, on_finish=store.record, **options)
    report = summarise(store)
    assert (
        "  FIX              ANSWERS  PASSED  TOKENS  EACH   COST\n"
        "  repaired               1  100.0%       0     0      -  python_literal 1\n"
        "  patched                2   50.0%     200   100  $0.02\n"
        "  asked for again        2  100.0%     200   100  $0.02\n"
    ) in str(report)
    figures = report.as_dict()["functions"]["ask"]
    assert figures["repairs"] == {"answers": 1, "passed": 1, "kinds": {"python_literal": 1}}
    assert figures["strategies"]["patch"]["used"]["tokens"] == 200
