"""Which MTA a command is about."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from spamicity.mta.postfix import Postfix, postconf_path
from spamicity.mta.sendmail import USUAL_CF, Sendmail

_USUAL_FOLDER = object()


def add_mta_options(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--postfix",
        nargs="?",
        const=_USUAL_FOLDER,
        type=Path,
        metavar="DIR",
        help="for Postfix, with its main.cf in DIR (default: $MAIL_CONFIG, then its own default)",
    )
    choice.add_argument(
        "--sendmail",
        nargs="?",
        const=USUAL_CF,
        type=Path,
        metavar="FILE",
        help=f"for Sendmail, with this sendmail.cf (default: {USUAL_CF})",
    )


def chosen_mta(args: Namespace) -> Postfix | Sendmail | None:
    """Without an option, the one that is installed."""
    if args.sendmail:
        return Sendmail(args.sendmail)
    if args.postfix or postconf_path():
        return Postfix(args.postfix if isinstance(args.postfix, Path) else None)
    return Sendmail() if os.path.exists(USUAL_CF) else None
