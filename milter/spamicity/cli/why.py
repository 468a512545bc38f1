"""Explain a past verdict as it was made, whatever the model has learned since.

examples:
  spamicity why 4Hx3bK0YzVz9sPq
"""

from argparse import ArgumentParser, Namespace

from spamicity.cli.explain import print_clues
from spamicity.cli.options import local_time
from spamicity.settings.load import load_settings
from spamicity.store.database import exists
from spamicity.store.history import History
from spamicity.store.schema import HISTORY
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

_MAX_VERDICTS = 5  # MTAs reuse short queue ids, so one id may have several.


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("queue_id", metavar="QUEUE_ID", help="from the MTA's log, or from ours")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    queue_id = printable(args.queue_id).strip().rstrip(":")
    records = []
    if exists(settings, HISTORY):
        with History(settings) as history:
            records = history.find(_MAX_VERDICTS, queue_id=queue_id)
    if not records:
        raise SpamicityError(f"no verdict on {queue_id} in the last {settings.history.keep_days:g} days")
    for record in records:
        print(f"{record.queue_id}  {local_time(record.time)}  client {record.client}")
        print(f"from <{record.sender}> to {record.recipients}")
        print(f"subject: {record.subject}")
        outcome = f"{record.label}, so {record.action}" + (f" ({record.note})" if record.note else "")
        if record.score is None:
            print(outcome)
        else:
            print(
                f"{outcome}: score {record.score:.3f}, spam from {record.required:.3f}, stage {record.stage}"
            )
            print_clues(record.clues, record.score)
