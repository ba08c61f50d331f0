"""Parse the command line, and turn errors into exit codes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from feedback_middleware import __version__
from feedback_middleware._support.text import printable
from feedback_middleware.cli._approvals import add_approvals_command
from feedback_middleware.cli._history import add_audit_command, add_report_command
from feedback_middleware.cli._inbox import add_inbox_command
from feedback_middleware.cli._output import quiet_if_unread
from feedback_middleware.cli._replay import add_replay_command
from feedback_middleware.exceptions import (
    AlreadyDecided,
    ConfigurationError,
    StoreError,
    UnknownApproval,
)
from feedback_middleware.oversight._store.store import DEFAULT_FILE, STORE_VARIABLE, Store
from feedback_middleware.replay._cases import BadCases

_EXIT_CODES = {UnknownApproval: 3, AlreadyDecided: 4, StoreError: 1, ConfigurationError: 2}
_EPILOG = """\
exit codes:
  0  done
  1  the store cannot be used; or a replay found a clear regression, a crash or a missing case
  2  wrong usage
  3  no such approval
  4  already decided, or expired"""


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if "run_alone" in options:  # it needs no store
            return int(options.run_alone(options))
        with quiet_if_unread():
            options.run(Store(getattr(options, "store", None), create=False), options)
    except (StoreError, ConfigurationError) as error:
        for line in error.lines if isinstance(error, BadCases) else [str(error)]:
            print(f"feedback-middleware: {printable(line)}", file=sys.stderr)
        return next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind))
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--store",
        metavar="URL",
        default=argparse.SUPPRESS,  # so that it can stand before or after the command
        help=f"a file's path or a database URL (default: ${STORE_VARIABLE}, or ./{DEFAULT_FILE})",
    )
    parser = argparse.ArgumentParser(
        "feedback-middleware",
        description="Decide on actions that await approval, read the audit trail, see what "
        "each check costs, and replay saved cases.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[common],
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_approvals_command(commands, common)
    add_audit_command(commands, common)
    add_report_command(commands, common)
    add_inbox_command(commands, common)
    add_replay_command(commands)
    return parser
