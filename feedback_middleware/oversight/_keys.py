"""An action's key. The same key is the same action, and never another.

`look_up` finds the request that a key belongs to, and `replay` gives again what that request gave.
A key that belongs to another function, or to other arguments, is refused.

A key is stored as two digests, and either one finds it. One is of the key as text, since an id that
has been through a queue or a URL comes back as text. The other is of its value, so that 42 and 42.0
are one key. How the digests are made is part of the store's format.
"""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import hmac
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from feedback_middleware._callables.callbacks import Callback
from feedback_middleware._callables.maybe_async import may_be_async
from feedback_middleware._context.masking import PLACEHOLDER
from feedback_middleware._context.scope import StartedAction
from feedback_middleware._support.text import MAX_BYTES
from feedback_middleware.exceptions import (
    ActionBlocked,
    ActionRolledBack,
    ConfigurationError,
    VerificationFailed,
)
from feedback_middleware.oversight._masked import with_texts
from feedback_middleware.oversight._records import (
    ENDS,
    OUTCOME_UNKNOWN,
    Action,
    Approval,
    Key,
    canonical_json,
    is_storable,
    stored,
)
from feedback_middleware.oversight._state import ActionRun
from feedback_middleware.oversight._typed.edits import packed, packed_action, unpacked
from feedback_middleware.oversight._typed.objects import flattened

_PLACEHOLDER = re.compile(PLACEHOLDER.pattern, re.IGNORECASE)
_LARGEST_EXPONENT = 400


async def look_up(run: ActionRun, rule: Callback, named: Mapping[str, Any]) -> Approval | None:
    if run.key is None:
        call = run.call()
        given = await run.executor.run(run.trace.root, rule, (call,), lambda: call)
        if run.masks is not None:
            given = with_texts(given, run.masks.restore)
        run.use_key(_key(run, given, named))
    found = await run.retry_during_outage(run.journal.join, run.key, run.other_owner_of_key)
    if found is None:
        return None
    approval = found.approval
    run.label("approval.id", approval.id)
    run.label("risk", approval.action.risk)
    taken = f"{run.plan.name} did not run: its key belongs to request {approval.id}"
    if found.other_owner:
        raise ActionBlocked(
            f"{taken} ({approval.status}), which was made by {found.other_owner}. Give each action "
            f"its own name=, or put what tells them apart in the key. If this is the same action, "
            f"say so with name={run.plan.name!r}.",
            outcome="other_function",
        )
    if not found.has_same_arguments:
        raise ActionBlocked(
            f"{taken} ({approval.status}), which had other arguments. Another action needs "
            f"another key.",
            outcome="other_arguments",
        )
    is_open = approval.status in ("pending", "approved")
    stamp = await run.in_store(run.journal.stamp) if is_open and run.receiver is not None else None
    if await run.is_of_another_object(stamp):
        raise ActionBlocked(
            f"{taken} ({approval.status}), which is for another {type(run.receiver).__name__}. Put "
            f'what tells them apart in the key, or if any may run it, add unreviewed=["self"].',
            outcome="other_function",
        )
    return approval


def _key(run: ActionRun, given: Any, named: Mapping[str, Any]) -> Key:
    name = run.plan.name
    parts = [flattened(part) for part in (given if type(given) in (tuple, list) else [given])]
    if not (parts and all(map(_can_name_an_action, parts))):
        raise ConfigurationError(
            f"key= of {name} must give a text, a number or a UUID, or a tuple of them, "
            f"with no part empty or None. It gave a {type(given).__name__} that is not such a key."
        )
    for placeholder in filter(None, (_PLACEHOLDER.search(str(part)) for part in parts)):
        raise ConfigurationError(
            f"The key of {name} holds the placeholder {placeholder[0]}, which other people's keys "
            f"would share, so it did not run. Key it by an id. If it runs in a thread of your own, "
            f"start that with contextvars.copy_context().run."
        )
    spellings = [
        canonical_json([name, *map(spell, parts)]).encode()
        for spell in (str, _by_value, lambda p: _by_value(p, 1), lambda p: _by_value(p, 2))
    ]
    # Before version 3, the fingerprint was of the arguments as they are stored.
    as_stored = packed_action(Action(name, named), run.annotations).arguments
    real = flattened(dict(named), sorts_sets=True)
    forms = [real, as_stored]
    if run.masks is not None:  # earlier releases took the placeholders in too
        forms.append([flattened(run.given, sorts_sets=True), real])
    # Keyed, so that the row alone does not confirm a guess at arguments that were erased.
    fingerprints = [
        hmac.new(key, data.encode(), "sha256").hexdigest()
        for data in map(canonical_json, forms)
        for key in (spellings[1], *spellings)
    ]
    digests = [hashlib.sha256(spelling).hexdigest() for spelling in spellings]
    return Key(digests[0], digests[1], fingerprints[0], frozenset(digests), frozenset(fingerprints))


def _by_value(part: object, least_places: int = 0) -> str:
    """One spelling for equal values. Older stores have a number only as it was written."""
    if isinstance(part, datetime.datetime) and part.tzinfo is not None:
        return str(part.astimezone(datetime.timezone.utc))
    if type(part) not in (int, float, Decimal):
        return unicodedata.normalize("NFC", str(part))
    number = Decimal(str(part or 0))
    if abs(number.adjusted()) > _LARGEST_EXPONENT:
        return str(part)
    whole, _, fraction = f"{number:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(least_places, '0')}".removesuffix(".")


def _can_name_an_action(part: object) -> bool:
    if isinstance(part, Decimal) and not part.is_finite():
        return False
    is_single = not isinstance(part, (bool, type(None), dict, list, tuple, set, frozenset))
    return is_single and is_storable(part) and part != b"" and bool(str(part).strip())


def has_started(approval: Approval) -> bool:
    return approval.status in (OUTCOME_UNKNOWN, *ENDS)


def is_out_of_date(approval: Approval) -> bool:
    """Whether another call has moved the request on, so that the key must be looked up again."""
    return approval.status == "withdrawn" or has_started(approval)


def ending_of(run: ActionRun, ending: Mapping[str, Any]) -> str | None:
    """What is kept for the calls that repeat this one: a "result", an "error", a "feedback"."""
    if run.rules.key is None:
        return None
    if run.rules.omitted:  # a result or an error's text could quote an omitted argument
        return stored({"error": ending.get("error")})
    kept = {name: value for name, value in ending.items() if name != "result"}
    with contextlib.suppress(Exception):  # it has none, or it cannot be kept
        data, form = packed(ending["result"], run.annotations.of_result())
        form = {"unset": form["unset"]} if "unset" in form else {}
        kept |= {"was_awaited": True} if run.executor.is_async else {}
        if len(whole := stored({**kept, "result": data, "form": form})) <= MAX_BYTES:
            return whole
    return stored(kept)


async def replay(run: ActionRun, approval: Approval) -> Any:
    name, status = run.plan.name, approval.status
    run.label("decision", approval.decision.kind if approval.decision else status)
    ending = {} if status == OUTCOME_UNKNOWN else await run.in_store(run.journal.ending)
    before = f"{name} did not run again. Its key belongs to request {approval.id}, which"
    results = []
    with contextlib.suppress(KeyError, ValueError):
        results.append(unpacked(ending["result"], ending["form"], run.annotations.of_result()))

    if status == "succeeded" and results:
        run.tell_attempts(StartedAction(name, is_running=False))  # a retry could take a new key
        function = run.invocation.function
        if ending.get("was_awaited") and not run.executor.is_async and may_be_async(function):
            await run.executor.go_async(function, may_decide=True)  # only running it would show
        return results[0]
    if status == "rolled_back" and "feedback" in ending:
        raise ActionRolledBack(f"{before} was rolled back.", feedback=ending["feedback"])
    if status == "verification_failed":
        message = f"{before} ran and failed verification, and was not undone."
        raise VerificationFailed(message, result=next(iter(results), None))
    error = ": ".join(filter(None, (ending.get("error"), ending.get("message"))))
    then = {
        "succeeded": "has succeeded, but its result could not be kept.",
        "failed": f"has failed. {error}",
        "rolled_back": "was rolled back.",
        OUTCOME_UNKNOWN: "is running, or its process died. Check by hand whether it took effect.",
    }
    raise ActionBlocked(f"{before} {then[status]}", outcome=status)
