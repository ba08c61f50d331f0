"""Read a call's rejected attempts, and put them into the words that the model gets.

It finds the answer that each attempt gave and the checks that it failed. It tells whether the model
repeats itself, and whether the feedback has to follow the rejected answer.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from feedback_middleware._support.runtime import frames_of
from feedback_middleware._types.failures import Rejection, failures_in
from feedback_middleware._types.records import Attempt, Call
from feedback_middleware.adapters._api import (
    Conversation,
    Correction,
    Reply,
    answer_in,
    as_text,
    encodable,
    fingerprint,
    hosted_calls_in,
    identify,
    is_server_held,
    tool_calls_of,
)
from feedback_middleware.exceptions import (
    ActionRejected,
    ActionRolledBack,
    ConfigurationError,
    RetryableFailure,
)

_NEAR_COPY = 0.7


def rejected_among(attempts: Iterable[Attempt] | None) -> list[Attempt]:
    return [a for a in attempts or () if isinstance(a.failure, RetryableFailure)]


def last_whole_answer(attempts: Iterable[Attempt]) -> Attempt:
    """The latest rejected attempt that was asked for all of the answer."""
    return next(a for a in reversed(rejected_among(attempts)) if a.strategy != "patch")


def answer_given(attempt: Attempt) -> Reply:
    """What to show the model as its answer. If no adapter owns that, it is what was extracted."""
    if attempt.raw_output is None:
        return identify(answer_in(attempt.failure and attempt.failure.__cause__))
    response = identify(attempt.raw_output)
    if _is_from_beneath_langchain(response, attempt):
        return identify(as_text(response))
    is_unknown = not isinstance(response.raw, str) and response.adapter is None
    return identify(attempt.output) if is_unknown and attempt.output is not None else response


def _is_from_beneath_langchain(response: Reply, attempt: Attempt) -> bool:
    """A parsing error holds the SDK's own response, which LangChain cannot be sent."""
    cause = attempt.failure and attempt.failure.__cause__
    is_of_an_sdk = response.adapter is not None and not response.adapter.is_framework
    return is_of_an_sdk and cause is not None and bool(frames_of(cause, "langchain"))


def rejecting_checks(attempt: Attempt) -> list[str]:
    return [name for name, verdict in attempt.verdicts.items() if verdict == "retry"]


def needs_rejected_answer(failure: BaseException | None) -> bool:
    """Whether it holds a person's reason or tells of a rollback, which mean nothing alone."""
    if isinstance(failure, Rejection):
        return any(map(needs_rejected_answer, failure.parts or failure.of_rules))
    return isinstance(failure, (ActionRejected, ActionRolledBack))


def hosted_calls_among(attempts: Iterable[Attempt] | None) -> list[str]:
    """The tools that the provider ran for the answers that were rejected."""
    names: list[str] = []
    for attempt in rejected_among(attempts):
        names += [*attempt._hosted, *hosted_calls_in(answer_given(attempt))]
    return list(dict.fromkeys(names))


def with_hosted_calls(feedback: object, names: Sequence[str]) -> Any:
    """The feedback and then these tools, as not every request can show the model its own calls."""
    if not names:
        return feedback
    ran = f"These tools have already run for this request: {', '.join(names)}."
    return f"{as_words(feedback)}\n{ran} Do not send, create or change anything a second time."


def must_append(
    error: RetryableFailure | None, request: object, history: Sequence[Attempt] | None, call: Call
) -> bool:
    """Whether the feedback has to follow the answer that it is about.

    A person's reason and news of a rollback do, for the rest of the call. So does all feedback in
    a conversation that the server holds, and after a tool that the provider ran, which a model
    that saw nothing of it would run again.
    """
    return bool(hosted_calls_among(history)) or needs_appending(error, request, history, call)


def needs_appending(
    error: RetryableFailure | None, request: object, history: Sequence[Attempt] | None, call: Call
) -> bool:
    """`must_append`, for whoever knows already that the provider ran no tool."""
    rejected = rejected_among(history)
    if any(map(needs_rejected_answer, [error, *(attempt.failure for attempt in rejected)])):
        return True
    response = answer_given(rejected[-1]) if rejected else Reply(None)
    if is_server_held(request, call, response):
        return True
    try:
        conversation = Conversation(request, call)
    except ConfigurationError:  # a shape that only the user's own apply_feedback knows
        conversation = Conversation(None, call)
    return conversation.continued(response, Correction("", {})) is not None


def as_words(feedback: object) -> str:
    if isinstance(feedback, str):
        return feedback
    if isinstance(feedback, list) and all(isinstance(line, str) for line in feedback):
        return "\n".join(feedback)
    return as_text(feedback)


def feedback_of(failure: BaseException | None) -> str:
    return as_words(getattr(failure, "feedback", ""))


def states_what_is_wanted(rejected: Attempt, rules: Mapping[str, str]) -> bool:
    """Whether its checks can say what they want in words that stand without the answer."""
    parts = failures_in(rejected.failure) if rejected.failure else []
    has_words = all(isinstance(part, Rejection) and part.wanted for part in parts)
    return has_words or all(check in rules for check in rejecting_checks(rejected))


def wanted_after(rejected: Attempt, rules: Mapping[str, str]) -> list[str]:
    """The feedback for a model that is not shown the rejected answer.

    Feedback that was written to stand beside the answer is led by the rules that were broken.
    """
    parts = failures_in(rejected.failure) if rejected.failure else []
    wanted = [part.wanted if isinstance(part, Rejection) else None for part in parts]
    texts = [text or feedback_of(part) for text, part in zip(wanted, parts, strict=True)]
    broken = [] if all(wanted) else [rules.get(check, "") for check in rejecting_checks(rejected)]
    return [*(rule for rule in broken if rule not in "\n".join(texts)), *texts]


def with_entries(feedback: object, entries: Mapping[str, str] | None) -> Any:
    """The feedback and then these entries, as a model cannot count to an index."""
    if not entries:
        return feedback
    text = as_words(feedback)
    lines = (f"{path} is this entry: {entry}" for path, entry in entries.items())
    return each_once([text, *lines])


def each_once(texts: Iterable[str | None]) -> str:
    return str(encodable("\n".join(dict.fromkeys(filter(None, texts)))))


def correction_for(
    response: Reply, feedback: object, error: RetryableFailure | None, conversation: Conversation
) -> Correction:
    """The feedback for a model that is shown the rejected answer."""
    by_call = {} if error is None else _by_call(error)
    by_call = by_call if by_call and tool_calls_of(response) else {}
    return Correction(
        conversation.escaped(as_words(feedback), response),
        {position: conversation.escaped(text, response) for position, text in by_call.items()},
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
    answers = ((answer_given(attempt), attempt) for attempt in rejected)
    said = [(fingerprint(answer), attempt) for answer, attempt in answers if answer.raw is not None]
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
