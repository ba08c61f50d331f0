"""`feedback-middleware replay`, which loads a function by its name and runs cases through it."""

from __future__ import annotations

import argparse
import contextlib
import os
import pkgutil
import sys
from typing import Any

from feedback_middleware.cli._output import print_json, quiet_if_unread
from feedback_middleware.exceptions import ConfigurationError
from feedback_middleware.replay._running import STRATEGIES, Interrupted, replay
from feedback_middleware.replay._text import write_junit


def add_replay_command(commands: Any) -> None:
    summary = "run saved cases through today's function, and compare with a baseline"
    parser = commands.add_parser("replay", help=summary, description=summary)
    parser.set_defaults(run_alone=_replay)
    add = parser.add_argument
    add("function", metavar="MODULE:FUNCTION", help="a function with @with_feedback, as app:triage")
    add("cases", metavar="CASES", help="a file of JSON Lines, each with an input")
    add("--recorded", action="store_true", help="check the saved answers, and call no model")
    add("--save", metavar="FILE", help="keep how each case ended")
    add("--baseline", metavar="FILE", help="compare with a result that --save kept")
    add("--repeat", type=int, default=1, metavar="N", help="run each case N times")
    add(
        "--strategies",
        default=(),
        metavar="A,B",
        help=f"compare ways to retry with the first, of: {', '.join(STRATEGIES)}",
    )
    add("--concurrency", type=int, default=4, metavar="N", help="cases in flight (default: 4)")
    add("--json", action="store_true", help="print the figures as one JSON object")
    add("--junit", metavar="FILE", help="write JUnit XML too")


def _replay(options: argparse.Namespace) -> int:
    _require_own_file(options)
    names = ("recorded", "baseline", "save", "repeat", "strategies", "concurrency")
    # What the application prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
        try:
            function = _function_named(options.function)
            result = replay(function, options.cases, **{n: getattr(options, n) for n in names})
            code = 0 if result else 1
        except Interrupted as interrupted:
            result, code = interrupted.replay, 130
    if options.junit:
        with open(options.junit, "w", encoding="utf-8") as file:
            write_junit(result, file)
    with quiet_if_unread():
        print_json(result.as_dict()) if options.json else print(result)
    return code


def _require_own_file(options: argparse.Namespace) -> None:
    if not options.junit:
        return
    path, others = os.path.realpath(options.junit), (options.cases, options.baseline, options.save)
    if path in map(os.path.realpath, filter(None, others)):
        raise ConfigurationError(f"--junit would overwrite {options.junit}. Name another file.")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        open(path, "a").close()
    except OSError as error:
        raise ConfigurationError(f"Cannot write {options.junit}: {error.strerror}.") from None


def _function_named(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    if not (module and attribute):
        raise ConfigurationError(f"Name the function as in app:triage; got {name!r}.")
    sys.path.insert(0, os.getcwd())
    if module.endswith(".py"):  # as Python runs a script, with its folder on the path
        folder, module = os.path.split(module.removesuffix(".py"))
        sys.path.insert(0, os.path.abspath(folder))
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except (Exception, SystemExit) as error:
        raise ConfigurationError(f"Cannot load {name}: {error!r}") from error
