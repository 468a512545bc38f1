"""Which MTA a command is about."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from spamicity.admin.mta.postfix import Postfix, postconf_path
from spamicity.admin.mta.sendmail import USUAL_CF, Sendmail
from spamicity.settings.mta import MtaSettings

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


def choose_mta(args: Namespace, settings: MtaSettings) -> Postfix | Sendmail | None:
    """An option goes before the settings."""
    if args.sendmail:
        return Sendmail(args.sendmail)
    if args.postfix:
        return Postfix(args.postfix if isinstance(args.postfix, Path) else settings.postfix)
    return find_mta(settings)


def find_mta(settings: MtaSettings) -> Postfix | Sendmail | None:
    """Return the MTA that the settings name, or else the one that is installed."""
    if settings.sendmail:
        return Sendmail(settings.sendmail)
    if settings.postfix or postconf_path():
        return Postfix(settings.postfix)
    return Sendmail() if os.path.exists(USUAL_CF) else None
