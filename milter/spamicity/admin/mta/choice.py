"""This module chooses the MTA: by an option, by the settings, or by what is installed."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from spamicity.admin.mta.postfix import Postfix
from spamicity.admin.mta.sendmail import Sendmail
from spamicity.mta.find import open_mta
from spamicity.mta.sendmail_cf import DEFAULT_CF
from spamicity.settings.mta import MtaSettings

_NO_DIR_GIVEN = object()


def add_mta_options(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--postfix",
        nargs="?",
        const=_NO_DIR_GIVEN,
        type=Path,
        metavar="DIR",
        help="for Postfix, with its main.cf in DIR (default: $MAIL_CONFIG, then its own default)",
    )
    choice.add_argument(
        "--sendmail",
        nargs="?",
        const=DEFAULT_CF,
        type=Path,
        metavar="FILE",
        help=f"for Sendmail, with this sendmail.cf (default: {DEFAULT_CF})",
    )


def choose_mta(args: Namespace, settings: MtaSettings) -> Postfix | Sendmail | None:
    """Return the MTA that an option names, or else the one from `find_mta`."""
    if args.sendmail:
        return Sendmail(args.sendmail)
    if args.postfix:
        return Postfix(args.postfix if isinstance(args.postfix, Path) else settings.postfix)
    return find_mta(settings)


def find_mta(settings: MtaSettings) -> Postfix | Sendmail | None:
    return open_mta(settings, Postfix, Sendmail)
