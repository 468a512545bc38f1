"""Learn from the quarantine, people's reports and the configured folders, and age out old lessons.

Lessons that fail their trial wait; see `lessons`. Away from a terminal, only problems are printed.

examples:
  spamicity retrain
  spamicity retrain --dry-run
  spamicity retrain --rollback
"""

import sys
from argparse import ArgumentParser, Namespace

from spamicity.cli.options import local_time, tally
from spamicity.feedback.folders.reader import open_folder_access
from spamicity.feedback.retrain import retrain
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings
from spamicity.training.trainer import open_trainer
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.users import drop_privileges

_MAX_PROBLEMS = 50


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--dry-run", action="store_true", help="show what folders and ageing would do")
    parser.add_argument(
        "--force", action="store_true", help="skip the quotas, the trial and the check of ageing"
    )
    parser.add_argument("--rollback", action="store_true", help="reverse the latest retraining")
    talk = parser.add_mutually_exclusive_group()
    talk.add_argument("-v", "--verbose", action="store_true", help="print a summary, as on a terminal")
    talk.add_argument("-q", "--quiet", action="store_true", help="print only problems, as for cron")


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    if args.rollback:
        if args.dry_run or args.force:
            raise SpamicityError("--rollback goes with neither --dry-run nor --force")
        drop_privileges(settings.state_dir)
        _roll_back(settings)
        return 0
    with open_folder_access(settings.retrain) as access:
        drop_privileges(settings.state_dir)
        done = retrain(settings, access, args.dry_run, args.force)
    for problem in done.problems[:_MAX_PROBLEMS]:
        log.warning(problem)
    if len(done.problems) > _MAX_PROBLEMS:
        log.warning(f"and {len(done.problems) - _MAX_PROBLEMS} more problems")
    if args.verbose or (not args.quiet and (args.dry_run or sys.stdout.isatty())):
        corrections = f"Corrections: {tally(done.corrections)}."
        print("A dry run, so nothing is changed." if args.dry_run else corrections)
        print(f"Folders and unreviewed mail: {tally(done.lessons)}. Aged out: {done.expired}.")
    return int(bool(done.problems))


def _roll_back(settings: Settings) -> None:
    with open_trainer(settings) as trainer:
        retrained_at, unlearned, restored = trainer.roll_back()
    lessons = sum(counts.ham + counts.spam for counts in unlearned)
    print(
        f"Rolled back the retraining of {local_time(retrained_at)}: "
        f"{lessons} taken back, {restored} brought back."
    )
    if restored:
        print("The next retraining ages those out again, unless you raise retrain.keep_days.")
