"""Take back the lessons of a person or a period. The model becomes the one that never saw them.

`retrain` does not learn them from the same person again; `train` does.

examples:
  spamicity undo --since 3d --dry-run
  spamicity undo --by mallory@example.com --since 2027-01-31
"""

import sys
from argparse import ArgumentParser, Namespace

from spamicity.cli.options import parse_time
from spamicity.feedback.reports import learn_reports
from spamicity.feedback.review import learn_reviews
from spamicity.feedback.taste import undo_taste
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.load import load_settings
from spamicity.store.database import LOCK_TIMEOUT, exists
from spamicity.store.ledger import Ledger, Selection
from spamicity.store.schema import LEDGER
from spamicity.training.trainer import open_trainer, reporter_key
from spamicity.util.errors import SpamicityError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--by", metavar="WHO", help="the reporter, as a dry run lists them")
    parser.add_argument(
        "--since", type=parse_time, metavar="WHEN", help="a date, a time, or an age such as 3d"
    )
    parser.add_argument("-n", "--dry-run", action="store_true", help="only count them, by reporter")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    if args.by is None and args.since is None and not args.dry_run:
        raise SpamicityError(
            "say what to undo: --by WHO, --since WHEN, or both; --dry-run lists the reporters"
        )
    selection = Selection(args.by and reporter_key(args.by).strip(), args.since)
    found = []
    if not args.dry_run:
        learn_reports(settings)  # What is still on its way must be taken back too.
        with Quarantine(settings) as quarantine:
            learn_reviews(quarantine, LOCK_TIMEOUT)
            if count := undo_taste(quarantine.index, settings, args.by, args.since):
                print(f"Reports taken out of personal taste: {count}.", file=sys.stderr)
        with open_trainer(settings) as trainer:
            found = trainer.undo(selection)
    elif exists(settings, LEDGER):
        with Ledger(settings) as ledger:
            found = ledger.count_by_reporter(selection)
    for counts in found:
        print(f"{counts.ham:>7} ham {counts.spam:>7} spam  {counts.reporter}")
    total = sum(counts.ham + counts.spam for counts in found)
    if total:
        print(f"{total} would be undone." if args.dry_run else f"{total} undone.")
    else:
        print("No lessons match. `undo --dry-run` lists the reporters.")
