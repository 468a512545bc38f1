"""These are the options and the output that several commands share."""

import os
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import json

from spamicity.mailboxes.sources import Source, find_messages, read_index
from spamicity.util.errors import SpamicityError
from spamicity.util.users import user_name

PATH_HELP = "a message, folder, Maildir or mbox, or - for standard input"
_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def add_labelled_mail(parser: ArgumentParser) -> None:
    for label in "ham", "spam":
        parser.add_argument(
            f"--{label}", action="extend", nargs="+", default=[], metavar="PATH", help=PATH_HELP
        )
    parser.add_argument(
        "--index", type=Path, metavar="FILE", help="lines of `ham PATH` or `spam PATH`, oldest first"
    )


def add_recipient(parser: ArgumentParser) -> None:
    help = "apply this person's policy and allowed senders, not only the default policy"
    parser.add_argument("--recipient", default="", metavar="ADDRESS", help=help)


def find_labelled_mail(args: Namespace) -> list[tuple[bool, Source]]:
    """Return each message that --ham, --spam and --index name, with whether it is spam."""
    if (args.ham + args.spam).count("-") > 1:
        raise SpamicityError("standard input can be read only once")
    mail = read_index(args.index) if args.index else []
    for label, paths in ("ham", args.ham), ("spam", args.spam):
        mail += [(label == "spam", source) for path in paths for source in find_messages(path, label)]
    return mail


def parse_time(text: str) -> float:
    """Parse an argument that is a local date or time, or an age, into seconds since the epoch."""
    from datetime import datetime

    try:
        if unit := _UNITS.get(text.strip()[-1:].lower()):
            return time.time() - abs(int(text.strip()[:-1])) * unit
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise ArgumentTypeError(
            f"{text!r} is no time; write 2027-01-31, '2027-01-31 14:00', 12h, 3d or 2w"
        ) from None


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def login_name() -> str:
    """Return the name of the user who runs this command, even through sudo, for the ledger."""
    return os.environ.get("SUDO_USER") or user_name(os.getuid())


def print_json(value: object) -> None:
    sys.stdout.buffer.write(json.encode(value) + b"\n")


def tally(outcomes: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "no messages"
