"""The built-in risk classifiers.

`keyword_risk` looks for whole words in an action's name and arguments. No list of words is
complete, so only an action whose name says that it reads has a low risk. `llm_risk` asks a model,
and takes an unreadable answer for a high risk.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from feedback_middleware._callables.maybe_async import is_async
from feedback_middleware._context.scope import current_scope
from feedback_middleware._context.threads import drive_in_place
from feedback_middleware._support.documents import walk
from feedback_middleware._support.text import shortened
from feedback_middleware._support.words import UNSPACED
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.oversight._records import Action, Risk, as_json_data, for_a_model
from feedback_middleware.policies._normalise import readings
from feedback_middleware.validators._base import with_tags_defused
from feedback_middleware.validators._llm import Llm, ask_verdict, fenced_as_data, require_llm

_HIGH = (
    "delete, remove, drop, destroy, erase, wipe, purge, truncate, terminate, kill, rm, sudo, "
    "execute, deploy, pay, payment, transfer, wire, refund, charge, purchase, buy, sell, withdraw, "
    "send, publish, grant, revoke, reboot, shutdown, shut down, poweroff, power off, overwrite, "
    "rmdir, rmtree, unlink, shred, mkfs, dd if, pkill, killall, teardown, tear down, deprovision, "
    "decommission, disburse, reimburse, liquidate, push force, force push, push f, reset hard, "
    "git clean, factory reset, format disk, format drive, flushall, flushdb, place order, "
    "place an order, submit order, place trade, place bid, place bet"
).split(", ")
_MEDIUM = (
    "add, create, insert, update, modify, edit, change, set, write, upload, move, rename, cancel, "
    "post, schedule, book, install, restart, uninstall, upsert, alter table, deactivate, "
    "unsubscribe, reschedule, chmod, chown, mv, git push, git commit, git merge, git rebase, "
    "git reset, git revert, git restore, kubectl apply, kubectl scale, kubectl drain, "
    "terraform apply, systemctl stop, systemctl disable, docker stop, system prune"
).split(", ")
# These are everyday words too. They count only in the name of an action that does not just read.
_VERBS = (
    "place submit push merge commit rebase revert rollback reset restore replace alter patch put "
    "save append clear flush evict prune archive migrate upgrade downgrade provision launch start "
    "stop halt disable enable activate suspend ban unban block unblock lock unlock rotate approve "
    "reject assign unassign invite share notify reply forward subscribe register reserve renew "
    "close apply scale drain exec eval force"
).split()
_READS = (
    "get list search find read fetch show view count check describe lookup is has retrieve "
    "inspect preview browse"
).split()
# "check_out" and "get_or_issue_card" begin like actions that only read.
_MORE_THAN_A_READ = re.compile(r"^check (in|out|off)\b|^get rid\b|\b(and|or|then)\b")
# A word ends at anything but a letter, and where the case turns: "sendHTTPRequest" has three.
# In a script without spaces it may end anywhere.
_WORD_BREAK = re.compile(
    r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])" f"|(?<=[{UNSPACED}])|(?=[{UNSPACED}])"
)


def keyword_risk(
    *, high: Iterable[str] = _HIGH, medium: Iterable[str] = _MEDIUM, default: Risk | None = None
) -> Callable[[Action], Any]:
    """Risk by whole words in the action's name and arguments, also in snake_case and camelCase.

    Args:
        high: The words and phrases that mean a high risk, such as "delete" and "reboot".
        medium: Those that mean a medium risk. The default also counts verbs such as "merge" and
            "stop", but only in an action's name.
        default: The risk of an action with no keyword, and the least that any action gets.
            Without it, such an action has a medium risk, and so needs approval, unless its name
            starts with a verb that only reads, such as "get" or "list".
    """
    if not isinstance(default, Risk | None):
        raise ConfigurationError(f"default must be a Risk, such as Risk.LOW; got {default!r}.")
    verbs = _VERBS if medium is _MEDIUM else []
    return _KeywordRisk({Risk.HIGH: high, Risk.MEDIUM: medium}, verbs, default)


def llm_risk(llm: Llm) -> Callable[[Action], Any]:
    """Risk as a model sees it. An unreadable answer means HIGH.

    Args:
        llm: The judge: a function, sync or async, from a prompt to a reply.
    """
    return _ModelRisk(require_llm(llm))


def _words(text: str) -> str:
    """Each word between spaces. "DeLeTe" is read both as one word and as three."""
    split = (_WORD_BREAK.split(text), _WORD_BREAK.split(text.lower()))
    return " | ".join(f" {' '.join(filter(None, words)).casefold()} " for words in split)


class _KeywordRisk:
    def __init__(
        self, keywords: dict[Risk, Iterable[str]], verbs: list[str], default: Risk | None
    ) -> None:
        self._verbs, self._default = verbs, default
        self._keywords: list[tuple[Risk, str, str]] = []
        for risk, given in keywords.items():
            for keyword in [given] if isinstance(given, str) else given:
                phrase = _words(next(readings(keyword))).partition("|")[0].strip()
                if not phrase:
                    raise ConfigurationError(f"A keyword must hold letters; got {keyword!r}.")
                self._keywords.append((risk, keyword, phrase))

    def __call__(self, action: Action) -> tuple[Risk, str]:
        places = walk(as_json_data(action.arguments, whole=True))
        parts = (each for path, value in places for each in (*path[-1:], value))
        texts = [action.name, *(part for part in parts if isinstance(part, str))]
        said = "|".join(_words(reading) for text in texts for reading in readings(text))
        least = self._default or Risk.LOW
        for risk, keyword, phrase in self._keywords:
            if risk >= least and any(f" {phrase}{s} " in said for s in ("", "s", "es")):
                return risk, f'It has the keyword "{keyword}".'
        name = _words(action.name.rpartition(".")[2]).split()
        for word in itertools.takewhile(lambda word: word not in _READS, name):
            if least <= Risk.MEDIUM and word in self._verbs:
                return Risk.MEDIUM, f'It has the keyword "{word}".'
        if self._default is None and not _only_reads(name):
            return Risk.MEDIUM, "It has no keyword, but its name does not say that it only reads."
        return least, "It has none of the keywords."


def _only_reads(name: list[str]) -> bool:
    said = " ".join(name).partition(" |")[0]
    has_verb = said.replace("look up", "lookup").partition(" ")[0] in _READS
    return has_verb and not _MORE_THAN_A_READ.search(said)


class _ModelRisk:
    def __init__(self, llm: Llm) -> None:
        self._llm = llm
        self.is_async = is_async(llm)

    def __call__(self, action: Action) -> Any:
        return drive_in_place(self._assess(action))

    async def _assess(self, action: Action) -> tuple[Risk, str]:
        data = {"action": action.name, "arguments": as_json_data(for_a_model(action.arguments))}
        # A mask would not know its value again behind escapes.
        call = json.dumps(data, ensure_ascii=current_scope().mask is None)
        shown = fenced_as_data("An action that a program is about to take", with_tags_defused(call))
        prompt = (
            f"{shown}\n\n"
            "Rate its risk: LOW (it only reads), MEDIUM (it changes something that can be undone) "
            "or HIGH (money, messages to people, or anything that cannot be undone).\n"
            'Reply in the form "RATING: one sentence of reason. Confidence: N%".'
        )
        verdict, reason = await ask_verdict(self._llm, prompt, ("LOW", "MEDIUM", "HIGH"))
        if verdict is None:
            return Risk.HIGH, "The model's rating was unreadable."
        return Risk[verdict], f"A model says: {shortened(reason, 500) or 'no reason given'}"
