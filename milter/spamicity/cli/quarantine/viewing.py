"""`quarantine list` and `show` print held mail."""

import shutil
import sys
from argparse import Namespace

from msgspec.structs import asdict

from spamicity.cli.options import local_time, print_json
from spamicity.cli.quarantine.selection import Actions, add_filters, chosen_filter
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.copies import Copy
from spamicity.store.held import REVIEWERS, CopyState
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

_DEFAULT_LIMIT = 100
_MAX_LINE_LENGTH = 2000


def add_actions(actions: Actions) -> None:
    listing = actions.add_parser("list", help="list held mail, newest first")
    listing.set_defaults(handler=_list)
    add_filters(listing)
    listing.add_argument(
        "--state", choices=[*map(str, CopyState), "any"], default="held", help="default: held"
    )
    listing.add_argument(
        "--limit", type=int, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )
    listing.add_argument("--json", action="store_true", help="print one JSON object a line")

    show = actions.add_parser("show", help="show a message's envelope, headers and text")
    show.set_defaults(handler=_show)
    show.add_argument("id", metavar="ID")
    show.add_argument("--raw", action="store_true", help="write its exact bytes")


def _list(quarantine: Quarantine, args: Namespace) -> None:
    state = None if args.state == "any" else CopyState(args.state)
    wanted = chosen_filter(quarantine, args, state)
    limit = max(0, args.limit) if args.limit is not None else None if args.json else _DEFAULT_LIMIT
    messages = quarantine.index.find(wanted, limit)
    if args.json:
        for message in messages:
            print_json({**asdict(message), "recipients": message.recipients(state)})
        return
    for message in messages:
        to = ", ".join(message.recipients(state))
        route = f"{message.sender or '<>':.40} -> {to:.60}"
        held_at = local_time(message.held_at)
        print(f"{message.id}  {held_at} {message.score:6.1f}  {route}  {message.subject:.80}")
    if len(messages) == limit:
        print(f"These are the newest {limit}; --limit shows more.", file=sys.stderr)
    elif not messages:
        print("No such mail is in the quarantine.", file=sys.stderr)


def _show(quarantine: Quarantine, args: Namespace) -> None:
    from spamicity.quarantine.preview import read_preview

    message = quarantine.message(args.id)
    if args.raw:
        with quarantine.open(message.id) as (_, file):
            if sys.stdout.isatty():
                raise SpamicityError(
                    "a message's bytes could take over your terminal; send them to a file or pager"
                )
            shutil.copyfileobj(file, sys.stdout.buffer)
        return
    preview = read_preview(quarantine, message.id)
    print(f"{message.id}, held {local_time(message.held_at)} with score {message.score:.3f}")
    print(f"queue id {message.queue_id}")
    print(f"from <{message.sender}>")
    for copy in quarantine.copies(message.id):
        print(printable(f"to <{copy.recipient}>: {copy.state}{_describe_route(copy)}", _MAX_LINE_LENGTH))
    print("", *(f"{name}: {value}" for name, value in preview.headers), "", preview.text, sep="\n")
    print(
        *(f"attachment: {name}" for name in preview.attachments),
        *(f"link: {link}" for link in preview.links),
        sep="\n",
    )


def _describe_route(copy: Copy) -> str:
    addresses = [route.address for route in copy.routes]
    text = "" if addresses == [copy.recipient] else f"; it came to {', '.join(addresses)}"
    if copy.owner == REVIEWERS:
        members = ", ".join(member for route in copy.routes for member in route.members or ())
        return f"{text}; the reviewers decide{members and ' for '}{members}"
    return text if copy.owner else f"{text}; its owner is not known yet"
