"""How many recorded answers of 34 models `parse_as` takes with no retry, and whether any changes.

    python -m benchmarks.rescue.repairs answers.jsonl

Each line has a `schema`, and `answers` by model: a parsed value, or text where it did not parse.
docs/rescue.md says where they come from.
"""

import argparse
import contextlib
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from feedback_middleware import with_feedback
from feedback_middleware.validators import parse_as


def is_same_but_for_nulls(given: Any, taken: Any) -> bool:
    if isinstance(given, dict) and isinstance(taken, dict):
        kept = {key: part for key, part in given.items() if key in taken or part is not None}
        return [*kept] == [*taken] and all(is_same_but_for_nulls(kept[k], taken[k]) for k in kept)
    if isinstance(given, list) and isinstance(taken, list):
        return len(given) == len(taken) and all(map(is_same_but_for_nulls, given, taken))
    return type(given) is type(taken) and given == taken


def as_written(answer: Any) -> Any:
    """Read without the library: the whole object that opens or ends a text, or else None."""
    if not isinstance(answer, str):
        return answer
    text = re.sub(r",(\s*[]}])", r"\1", answer).removeprefix("```json").strip("`\n")
    for opener in re.finditer("{", text):
        is_a_part = text[: opener.start()].rstrip().endswith(("[", ",", '":'))
        with contextlib.suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, opener.start())
            if not is_a_part and (opener.start() == 0 or end == len(text)):
                return value
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    counts, kinds = Counter[str](), Counter[str]()
    for line in parser.parse_args().file.read_bytes().splitlines():
        document = json.loads(line)
        read = with_feedback(extract=parse_as(document["schema"]), max_attempts=1)(lambda a: a)
        for answer in document["answers"].values():
            [attempt] = read.full(answer if isinstance(answer, str) else json.dumps(answer)).history
            counts["answers"] += 1
            if attempt.failure is None:
                counts["passed as written" if not attempt.repairs else "repaired"] += 1
                counts["needed no retry"] += 1
                kinds.update(attempt.repairs)
                is_same = is_same_but_for_nulls(as_written(answer), attempt.output)
                counts["passed, but changed or cut off"] += not is_same
    for name, count in counts.items():
        print(f"{name:32}{count:6,}  {count / counts['answers']:6.1%}")
    print("Repairs:", ", ".join(f"{kind} {count}" for kind, count in kinds.most_common()))


if __name__ == "__main__":
    main()
