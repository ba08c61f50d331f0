"""What a rejected attempt tells: its answer, its model and the checks that it missed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from feedback_middleware._types.failures import Rejection, failures_in
from feedback_middleware._types.records import Attempt, Call
from feedback_middleware.adapters._base import Correction
from feedback_middleware.adapters._conversation import escaped
from feedback_middleware.adapters._read import answer_in, as_text, fingerprint, tool_calls_of
from feedback_middleware.adapters._registry import all_adapters, owner_of
from feedback_middleware.exceptions import ActionRejected, ActionRolledBack, RetryableFailure

_NEAR_COPY = 0.7


def rejected_among(attempts: Iterable[Attempt] | None) -> list[Attempt]:
    return [a for a in attempts or () if isinstance(a.failure, RetryableFailure)]


def answer_given(attempt: Attempt) -> Any:
    raw = attempt.raw_output
    if raw is None:
        return answer_in(attempt.failure and attempt.failure.__cause__)
    is_unknown = not isinstance(raw, str) and owner_of(raw) is None
    return attempt.output if is_unknown and attempt.output is not None else raw


def model_of(attempt: Attempt, call: Call) -> str | None:
    answer = answer_given(attempt)
    owner = owner_of(answer)
    if owner and isinstance(name := owner.read(answer).model, str):
        return name
    return next(filter(None, (a.model_in(call.arguments) for a in all_adapters())), None)


def rejecting_checks(attempt: Attempt) -> list[str]:
    return [name for name, verdict in attempt.verdicts.items() if verdict == "retry"]


def needs_rejected_answer(failure: BaseException | None) -> bool:
    """Whether it holds a person's reason or tells of a rollback."""
    parts = failures_in(failure) if isinstance(failure, RetryableFailure) else ()
    of_rules = (inner for part in parts if isinstance(part, Rejection) for inner in part.of_rules)
    is_told = any(isinstance(part, (ActionRejected, ActionRolledBack)) for part in parts)
    return is_told or any(map(needs_rejected_answer, of_rules))


def as_words(feedback: Any) -> str:
    if isinstance(feedback, list) and all(isinstance(line, str) for line in feedback):
        return "\n".join(feedback)
    return as_text(feedback)


def feedback_of(failure: BaseException | None) -> str:
    return as_words(getattr(failure, "feedback", ""))


def wanted_after(rejected: Attempt, rules: Mapping[str, str]) -> list[str]:
    """The feedback for a model that is not shown the rejected answer.

    Feedback that was written to stand beside the answer is led by the rules that were broken.
    """
    parts = failures_in(rejected.failure) if rejected.failure else []
    wanted = [part.wanted if isinstance(part, Rejection) else None for part in parts]
    texts = [text or feedback_of(part) for text, part in zip(wanted, parts, strict=True)]
    broken = [] if all(wanted) else [rules.get(check, "") for check in rejecting_checks(rejected)]
    return [*(rule for rule in broken if rule not in "\n".join(texts)), *texts]


def each_once(texts: Iterable[str | None]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))


def correction_for(
    response: Any, feedback: Any, error: RetryableFailure | None, call: Call
) -> Correction:
    """The feedback for a model that is shown the rejected answer."""
    by_call = _by_call(error) if error is not None and tool_calls_of(response) else {}
    return Correction(
        escaped(as_words(feedback), response, call),
        {position: escaped(text, response, call) for position, text in by_call.items()},
    )


def _by_call(error: RetryableFailure) -> dict[int, str]:
    """The feedback for each faulty tool call. Empty if any of it concerns the whole answer."""
    by_call: dict[int, str] = {}
    for part in failures_in(error):
        if not (isinstance(part, Rejection) and part.by_call):
            return {}
        for position, text in part.by_call.items():
            by_call[position] = f"{by_call.get(position, '')}\n{text}".strip()
    return by_call


def has_repeats(rejected: list[Attempt]) -> bool:
    """The same answer again, or nearly the same with the same fault."""
    if len(rejected) < 2:
        return False
    said = [(fingerprint(answer), a) for a in rejected if (answer := answer_given(a)) is not None]
    if len({text for text, _ in said}) < len(said):
        return True
    return any(
        _fault_of(first) == _fault_of(second) and _is_near_copy(text, next_text)
        for (text, first), (next_text, second) in pairwise(said)
    )


def _fault_of(attempt: Attempt) -> str:
    """Its feedback, less the figures in "it had 31 words"."""
    return re.sub("[0-9]+", "", feedback_of(attempt.failure))


def _is_near_copy(one: str, other: str) -> bool:
    """By the share of word pairs in common, which takes linear time."""
    ours, theirs = set(pairwise(one.split())), set(pairwise(other.split()))
    return 2 * len(ours & theirs) > _NEAR_COPY * (len(ours) + len(theirs))
