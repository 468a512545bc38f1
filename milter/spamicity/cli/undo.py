"""Take back the lessons of a person or a period. The model becomes the one that never saw them.

`retrain` does not learn them from the same person again; `train` does.

examples:
  spamicity undo --since 3d --dry-run
  spamicity undo --by mallory@example.com --since 2027-01-31
"""

import sys
from argparse import ArgumentParser, Namespace

from spamicity.cli.options import parse_time
from spamicity.feedback.reporters import stored_names
from spamicity.feedback.reports import learn_reports
from spamicity.feedback.review import learn_reviews
from spamicity.feedback.taste import undo_taste
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT, exists
from spamicity.store.ledger import Ledger, Selection
from spamicity.store.schema import LEDGER
from spamicity.store.waiting import WaitingLessons
from spamicity.training.trainer import open_trainer
from spamicity.util.errors import SpamicityError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--by", metavar="WHO", help="any address or login of the reporter")
    parser.add_argument(
        "--since", type=parse_time, metavar="WHEN", help="a date, a time, or an age such as 3d"
    )
    parser.add_argument("--batch", type=int, metavar="N", help="the lessons of one `import`, which names N")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only count them, by reporter")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    if args.batch is not None and (args.by is not None or args.since is not None):
        raise SpamicityError("--batch goes with neither --by nor --since")
    if args.by is None and args.since is None and args.batch is None and not args.dry_run:
        raise SpamicityError(
            "say what to undo: --by WHO, --since WHEN, or both; --dry-run lists the reporters"
        )
    found = []
    if args.batch is not None and not args.dry_run:
        with open_trainer(settings) as trainer:
            found = trainer.undo(_selection(settings, args))
    elif not args.dry_run:
        learn_reports(settings)  # What is still on its way must be taken back too.
        with Quarantine(settings) as quarantine:
            learn_reviews(quarantine, LOCK_TIMEOUT)
            if count := undo_taste(quarantine.index, settings, args.by, args.since):
                print(f"Reports taken out of personal taste: {count}.", file=sys.stderr)
        selection = _selection(settings, args)
        with open_trainer(settings) as trainer:
            if count := len(WaitingLessons(trainer.ledger).find(selection)):
                print(f"Waiting lessons discarded: {count}.", file=sys.stderr)
            found = trainer.undo(selection)
    elif exists(settings, LEDGER):
        with Ledger(settings) as ledger:
            found = ledger.count_by_reporter(_selection(settings, args))
    for counts in found:
        print(f"{counts.ham:>7} ham {counts.spam:>7} spam  {counts.reporter}")
    total = sum(counts.ham + counts.spam for counts in found)
    if total:
        print(f"{total} would be undone." if args.dry_run else f"{total} undone.")
    else:
        print("No lessons match. `undo --dry-run` lists the reporters.")


def _selection(settings: Settings, args: Namespace) -> Selection:
    if args.by is None:
        return Selection(since=args.since, batch=args.batch)
    with Ledger(settings) as ledger:
        return Selection(stored_names(ledger, settings, args.by), args.since)
