"""Take back the lessons of a person or a period. The model becomes the one that never saw them.

`retrain` does not learn them from the same person again; `train` does.

examples:
  spamicity undo --since 3d --dry-run
  spamicity undo --by mallory@example.com --since 2027-01-31
"""

from argparse import ArgumentParser, Namespace

from spamicity.cli.options import parse_time
from spamicity.feedback.reports import learn_reports
from spamicity.feedback.review import learn_reviews
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.load import load_settings
from spamicity.store.database import LOCK_TIMEOUT, exists
from spamicity.store.ledger import Ledger
from spamicity.store.schema import LEDGER
from spamicity.training.undo import selection, shares, undo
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
    chosen = selection(args.by, args.since)
    found = []
    if not args.dry_run:
        learn_reports(settings)  # What is still on its way must be taken back too.
        with Quarantine(settings) as quarantine:
            learn_reviews(quarantine, LOCK_TIMEOUT)
        found = undo(settings, chosen)
    elif exists(settings, LEDGER):
        with Ledger(settings) as ledger:
            found = shares(ledger, chosen)
    for share in found:
        print(f"{share.ham:>7} ham {share.spam:>7} spam  {share.reporter}")
    total = sum(share.ham + share.spam for share in found)
    if total:
        print(f"{total} would be undone." if args.dry_run else f"{total} undone.")
    else:
        print("No lessons match. `undo --dry-run` lists the reporters.")
