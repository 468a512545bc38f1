"""List or remove personal taste: the senders that people's own reports file in Junk, or rescue.

examples:
  spamicity taste list
  spamicity taste list --for ann@example.com
  spamicity taste remove list:deals.example.org --for ann@example.com
  spamicity taste clear --for ann@example.com
"""

import sys
from argparse import ArgumentParser, Namespace

from spamicity.cli.options import local_time, print_json
from spamicity.mail.senders import PROVEN, plain_address
from spamicity.people.directory import Directory
from spamicity.settings.load import load_settings
from spamicity.store.held import HeldIndex
from spamicity.store.taste import Taste, Tastes
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="list the senders, newest first")
    listing.add_argument("--json", action="store_true", help="print one JSON object an entry")
    listing.add_argument("--for", dest="person", metavar="WHO", help="one person (default: everyone)")
    remove = actions.add_parser("remove", help="take back a person's reports of these senders")
    remove.add_argument("senders", nargs="+", metavar="SENDER", help="an address, or list:LIST-ID")
    for action in remove, actions.add_parser("clear", help="take back all of a person's taste"):
        action.add_argument("--for", dest="person", metavar="WHO", required=True, help="the person")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    person = None if args.person is None else Directory(settings).name_of(args.person)
    with HeldIndex(settings) as index:
        tastes = Tastes(index)
        if person is None or args.action == "list":
            _list(tastes.find(person), args.json)
            return
        with index.writing():
            known = tastes.senders(person)
            senders = known if args.action == "clear" else list(map(_sender, args.senders))
            for sender in senders:
                if sender not in known:
                    raise SpamicityError(
                        f"nothing was removed, as {printable(person)} has no entry for {printable(sender)}; "
                        "see `taste list`"
                    )
                tastes.remove(person, sender)
    for sender in senders:
        print(f"{printable(sender)}: removed for {printable(person)}")


def _sender(text: str) -> str:
    return plain_address(text.strip().encode(errors="replace")) or text.strip().lower()


def _list(entries: list[Taste], as_json: bool) -> None:
    for person, sender, source, is_spam, reported_at in entries:
        action = "junk" if is_spam else "rescue"
        if as_json:
            print_json(
                {"action": action, "sender": sender, "source": source, "for": person, "time": reported_at}
            )
        else:
            proof = source if source == PROVEN else f"unproven, {source}"
            entry = f"{action:6}  {printable(sender)} ({proof})  for {printable(person)}"
            print(f"{local_time(reported_at)}  {entry}")
    if not (entries or as_json):
        print("No sender is filed in Junk or rescued.", file=sys.stderr)
