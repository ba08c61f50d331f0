"""What a failure says, and what an exception means for the call that it ends.

`Rejection` is the `RetryableFailure` that built-in checks raise. It also names the faulty tool
calls and fields, and what is wanted. `outcome_for` and `verdict_for` classify any exception, and
count the members of a group as they would count alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from feedback_middleware._types.records import Outcome
from feedback_middleware.exceptions import (
    BudgetExceeded,
    InputRejected,
    Paused,
    RetryableFailure,
    TerminalFailure,
)

#: Of a group's members, the first of these that applies is the group's outcome.
_PRECEDENCE: tuple[Outcome, ...] = ("cancelled", "paused", "error", "terminal", "input_rejected")


class Rejection(RetryableFailure):
    """What the built-in checks raise. Users know it as a `RetryableFailure`.

    `by_call` is the feedback for each faulty tool call, by position. `fields` are the schema's
    own paths of the bad fields, and `places` are their paths in the answer. `wanted` is feedback
    that stands without the rejected answer.
    `parts` are the failures that this one merges. With `is_soft`, only preferences were missed.
    `of_rules` are the failures of single tool calls, which `by_call` puts into words.
    """

    #: The JSON that the `places` are in, if the check read it from text.
    source: str | None = None

    def __init__(
        self,
        message: str,
        *,
        feedback: Any = None,
        apply_feedback: Callable[..., Any] | None = None,
        by_call: Mapping[int, str] | None = None,
        fields: Iterable[str] = (),
        places: Iterable[str] = (),
        wanted: str | None = None,
        parts: Sequence[RetryableFailure] = (),
        is_soft: bool = False,
        of_rules: Iterable[RetryableFailure] = (),
        score: float | None = None,
    ) -> None:
        self.by_call = dict(by_call or {})
        self.fields = tuple(dict.fromkeys(fields))
        self._places = tuple(places)
        self.wanted = wanted
        self.parts = list(parts)
        self.is_soft = is_soft
        self.of_rules = list(of_rules)
        super().__init__(
            message,
            feedback=message if feedback is None else feedback,
            apply_feedback=apply_feedback,
            score=score,
        )


def failures_in(failure: BaseException) -> list[BaseException]:
    """The single failures that make this one up."""
    if isinstance(failure, Rejection) and failure.parts:
        return [single for part in failure.parts for single in failures_in(part)]
    return [failure]


def bad_fields_of(failure: BaseException) -> tuple[str, ...]:
    """The paths with `*` for each position, so that they can be counted."""
    paths: list[str] = []
    for part in failures_in(failure):
        paths += part.fields if isinstance(part, Rejection) else map(_starred, places_of(part))
    return tuple(dict.fromkeys(paths))


def places_of(failure: BaseException) -> tuple[str, ...]:
    """Where in the answer a single failure's faults are, if it says."""
    return failure._places if isinstance(failure, RetryableFailure) else ()


def _starred(path: str) -> str:
    return ".".join("*" if name.isdecimal() else name for name in path.split("."))


def merge_failures(
    failures: Sequence[RetryableFailure], *, is_soft: bool = False
) -> RetryableFailure:
    """One failure with the feedback of them all."""
    if len(failures) == 1 and not is_soft:
        return failures[0]
    feedback = [failure.feedback for failure in failures]
    scores = [failure.score for failure in failures if failure.score is not None]
    return Rejection(
        "; ".join(str(failure.message) for failure in failures),
        feedback="\n".join(feedback) if all(isinstance(f, str) for f in feedback) else feedback,
        apply_feedback=next((f.apply_feedback for f in failures if f.apply_feedback), None),
        parts=failures,
        is_soft=is_soft,
        score=sum(scores) / len(scores) if scores else None,
    )


def is_soft(failure: BaseException) -> bool:
    return isinstance(failure, Rejection) and failure.is_soft


def errors_in(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, or else the exception itself."""
    # By name, as on Python 3.10 the class comes from a backport.
    inner = getattr(error, "exceptions", None)
    if inner and any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return [member for each in inner for member in errors_in(each)]
    return [error]


def outcome_for(error: BaseException) -> Outcome:
    stops = [member for member in errors_in(error) if not isinstance(member, RetryableFailure)]
    return min(map(_outcome_alone, stops), key=_PRECEDENCE.index, default="error")


def _outcome_alone(error: BaseException) -> Outcome:
    if not isinstance(error, Exception):
        return "cancelled"
    if isinstance(error, Paused):
        return "paused"
    if isinstance(error, TerminalFailure):
        return "input_rejected" if isinstance(error, InputRejected) else "terminal"
    return "error"


def verdict_for(error: BaseException) -> str | None:
    """The verdict of a step that raised something other than a rejection, if it has one."""
    outcome = outcome_for(error)
    if outcome in ("terminal", "input_rejected"):
        return "terminal"
    return "error" if outcome == "error" and not isinstance(error, BudgetExceeded) else None


def chain_of(
    error: BaseException | None, up_to: BaseException | None = None
) -> list[BaseException]:
    """The error, and every error that it holds or came from, short of `up_to`."""
    found, known = [] if error is None else [error], {id(error), id(up_to)}
    for link in found:  # it grows as it is read
        held = [*link.parts, *link.of_rules] if isinstance(link, Rejection) else errors_in(link)
        for inner in (link.__cause__, link.__context__, *held):
            if inner is not None and id(inner) not in known:
                known.add(id(inner))
                found.append(inner)
    return found


def mark_as_a_judges(error: BaseException) -> None:
    """A second model raised this error, so neither feedback nor a new answer would help."""
    vars(error)["_is_a_judges"] = True


def is_a_judges(error: BaseException) -> bool:
    return "_is_a_judges" in vars(error)
