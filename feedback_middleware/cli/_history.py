"""`feedback-middleware audit` and `report`, which read past events between given times."""

from __future__ import annotations

import argparse
import dataclasses
import re
from datetime import datetime, timedelta, timezone
from typing import Any

from feedback_middleware.cli._output import print_json, print_table, when
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.oversight import Event, Store
from feedback_middleware.oversight._records import ENDS, OUTCOME_UNKNOWN, shown
from feedback_middleware.report import summarise

_KINDS = (
    *("requested", "approved", "edited", "rejected", "abstained", "expired", "withdrawn"),
    *("notify_failed", "started", *ENDS, "call"),
)
_ONLY_IN_JSON = ("history", "rules")  # of a call, which would make a line of 1,000 characters

TIME_HELP = "an ISO time (UTC unless it says), or 30m, 2h, 7d"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def add_audit_command(commands: Any, common: argparse.ArgumentParser) -> None:
    summary = "print the audit trail, oldest first"
    parser = commands.add_parser("audit", help=summary, description=summary, parents=[common])
    parser.set_defaults(run=_audit)
    add = parser.add_argument
    add("--action", metavar="NAME", help="only this function's events")
    add("--action-id", metavar="ID", help="only the events of one call of it")
    add("--kind", choices=_KINDS, metavar="KIND", help=f"one of: {', '.join(_KINDS)}")
    add("--actor", metavar="NAME", help="only what this person or process did")
    add("--trace-id", metavar="ID", help="only this trace's events")
    add("--unknown", action="store_true", help="only actions that started and have no recorded end")
    add("--since", type=typed_time, metavar="TIME", help=TIME_HELP)
    add("--until", type=typed_time, metavar="TIME", help="likewise")
    add("--last", type=_count, metavar="N", help="only the newest N that match")
    add("--json", action="store_true", help="print JSON Lines")


def _audit(store: Store, options: argparse.Namespace) -> None:
    equal = {n: getattr(options, n) for n in ("action", "action_id", "kind", "actor", "trace_id")}
    equal["outcome"] = OUTCOME_UNKNOWN if options.unknown else None
    events = store._read(options.since, options.until, options.last, **equal)
    if options.json:
        for event in events:
            print_json(dataclasses.asdict(event))
    else:
        print_table(("TIME", "EVENT", "ACTION", "ID", "ACTOR", "DETAILS"), map(_event_row, events))


def _event_row(event: Event) -> list[str]:
    kind = f"started, {OUTCOME_UNKNOWN}" if event.outcome == OUTCOME_UNKNOWN else event.kind
    details = " ".join(
        f"{k}={shown(v)}" for k, v in event.details.items() if k not in _ONLY_IN_JSON
    )
    return [when(event.time), kind, event.action, event.action_id or "-", event.actor, details]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def add_report_command(commands: Any, common: argparse.ArgumentParser) -> None:
    summary = "show what each check rejects and costs, and what feedback gains"
    parser = commands.add_parser("report", help=summary, description=summary, parents=[common])
    parser.set_defaults(run=_report)
    add = parser.add_argument
    add("--since", type=typed_time, metavar="TIME", help=TIME_HELP)
    add("--function", metavar="NAME", help="only this function's calls")
    add(
        "--label",
        type=_label,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="only calls with this label; repeat it to ask for several at once",
    )
    add("--by", metavar="NAME", help='"model", or a label: set its groups side by side')
    add("--json", action="store_true", help="print the figures as one JSON object")


def _report(store: Store, options: argparse.Namespace) -> None:
    labels = dict(options.label)
    if len(labels) < len(set(options.label)):
        raise ConfigurationError("A call has one value for a label, so give each --label key once.")
    report = summarise(
        store, since=options.since, function=options.function, labels=labels, by=options.by
    )
    is_filtered = options.since or options.function is not None or labels
    if options.json:
        print_json(report.as_dict())
    elif is_filtered and not (report.functions or report.unlabelled or report.unreadable):
        print("No recorded call matches. Without the filters, the report shows what there is.")
    else:
        print(report)


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not like tenant=acme")
    return key, value


def typed_time(text: str) -> datetime:
    if ago := re.fullmatch(r"([0-9]{1,5})([smhd])", text):
        return datetime.now(timezone.utc) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    try:
        time = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 2026-03-01T09:00 or 2h") from None
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)
