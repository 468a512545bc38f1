"""Explain past verdicts as they were made, whatever the model has learned since.

WHAT is a queue id, a held message's id, a Message-ID, or the address of a sender or a recipient.

examples:
  spamicity why 4Hx3bK0YzVz9sPq
  spamicity why 1798885563.4f2a9c01b7de
  spamicity why 20270104.1234@shop.example
  spamicity why --to ann@example.com --from shop.example
"""

import sys
from argparse import ArgumentParser, Namespace

from spamicity.admin.verdicts import VerdictSearch
from spamicity.cli.explain import print_clues
from spamicity.cli.options import local_time
from spamicity.settings.load import load_settings
from spamicity.store.database import exists
from spamicity.store.history import History, Record
from spamicity.store.schema import HISTORY
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

_DEFAULT_LIMIT = 5
_MAX_LIMIT = 100_000


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("what", nargs="?", metavar="WHAT", help="an id or an address")
    parser.add_argument("--from", dest="sender", metavar="SENDER", help="the envelope's, or its domain")
    parser.add_argument("--to", metavar="ADDRESS", help="mail to any address of this person")
    parser.add_argument(
        "--limit", type=int, default=_DEFAULT_LIMIT, metavar="N", help=f"default: {_DEFAULT_LIMIT}"
    )


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    what, sender, to = (printable(each or "").strip() or None for each in (args.what, args.sender, args.to))
    if bool(what) == bool(sender or to):
        raise SpamicityError("give either an id or an address, or else --from, --to or both")
    if not 1 <= args.limit <= _MAX_LIMIT:
        raise SpamicityError(f"--limit must be from 1 to {_MAX_LIMIT:,}")
    records = []
    if exists(settings, HISTORY):
        with History(settings) as history:
            search = VerdictSearch(settings, history, args.limit + 1)
            records = search.by_anything(what.rstrip(":")) if what else search.by_envelope(sender, to)
    if not records:
        wanted = what or "mail" + (f" from {sender}" if sender else "") + (f" to {to}" if to else "")
        raise SpamicityError(
            f"no verdict on {wanted.rstrip(':')} in the last {settings.history.keep_days:g} days"
        )
    for number, record in enumerate(records[: args.limit]):
        if number:
            print()
        _print_verdict(record)
    if len(records) > args.limit:
        print(f"These are the newest {args.limit}; --limit shows more.", file=sys.stderr)


def _print_verdict(record: Record) -> None:
    print(f"{record.queue_id}  {local_time(record.time)}  client {record.client}")
    if record.message_id:
        print(f"message id: {record.message_id}")
    if record.held_id:
        print(f"held as {record.held_id}")
    print(f"from <{record.sender}> to {record.recipients}")
    print(f"subject: {record.subject}")
    outcome = f"{record.label}, so {record.action}" + (f" ({record.note})" if record.note else "")
    if record.score is None:
        print(outcome)
    else:
        print(f"{outcome}: score {record.score:.3f}, spam from {record.required:.3f}, stage {record.stage}")
        print_clues(record.shares, record.score)
