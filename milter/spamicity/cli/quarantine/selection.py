"""The actions of `quarantine` share these options for selecting held mail."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from typing import TypeAlias

from msgspec.structs import replace

from spamicity.cli.options import parse_time
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState, Filter
from spamicity.util.errors import SpamicityError

Actions: TypeAlias = "_SubParsersAction[ArgumentParser]"


def add_filters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--to", metavar="ADDRESS", help="only this person's copy, or those of an alias or @DOMAIN"
    )
    parser.add_argument("--from", dest="sender", metavar="TEXT", help="part of the sender")
    parser.add_argument("--search", metavar="TEXT", help="part of the sender, subject or queue id")
    parser.add_argument(
        "--since", type=parse_time, metavar="WHEN", help="a date, or an age such as 12h or 3d"
    )
    parser.add_argument("--until", type=parse_time, metavar="WHEN")


def chosen_filter(quarantine: Quarantine, args: Namespace, state: CopyState | None) -> Filter:
    wanted = quarantine.filter_for(args.to)
    return replace(
        wanted, state=state, sender=args.sender, search=args.search, since=args.since, until=args.until
    )


def check_choice(args: Namespace) -> None:
    """Refuse options that would act on other mail than was meant."""
    if bool(args.ids) == args.all:
        raise SpamicityError("give either ids or --all")
    if args.ids and any(each is not None for each in (args.sender, args.search, args.since, args.until)):
        raise SpamicityError("--from, --search, --since and --until go with --all")
    if "" in (args.to, args.sender, args.search):  # A script's unset variable must not select everything.
        raise SpamicityError("--to, --from and --search cannot be empty")
