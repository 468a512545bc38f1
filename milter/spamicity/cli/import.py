"""Learn from the mail that a site has already: a fair, recent sample of everyone's folders.

Without a PATH, it reads every mailbox through doveadm. It first shows what it would learn.

examples:
  spamicity import
  spamicity import /var/vmail --dry-run
  spamicity import takeout.mbox --person alice@example.com --yes
"""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from spamicity.admin.status import read_status
from spamicity.cli.options import parse_time, tally
from spamicity.evaluation.figures import rates
from spamicity.evaluation.samples import from_ledger
from spamicity.evaluation.simulation import Simulator, by_date, split
from spamicity.feedback.importing import Importer
from spamicity.mailboxes.doveadm import Doveadm
from spamicity.mailboxes.roles import Role
from spamicity.mailboxes.survey import SurveyedFolder, choose_sample
from spamicity.mailboxes.tree import survey_tree
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.training.trainer import Outcome
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.files import make_folder
from spamicity.util.progress import progress
from spamicity.util.text import printable

_MAX_SENT = 30_000
_MAX_PROBLEMS = 20
_LEARNED_SHARE = 0.8  # The estimate of mistakes learns so much of the mail, and scores the rest.


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="a tree of mail, a profile or an export")
    add("--dovecot-config", type=Path, metavar="FILE", help="Dovecot's settings, if not the usual ones")
    add("--imap", action="store_true", help="read all folders of the accounts in the setting retrain.imap")
    add("--person", metavar="WHO", help="the only Dovecot user to read, or whose mail PATH is")
    add("--since", type=parse_time, default="730d", metavar="WHEN", help="the oldest mail (default: 730d)")
    add("--max", type=int, default=5000, metavar="N", help="the most ham, and spam, to take (default: 5000)")
    add("-y", "--yes", action="store_true", help="learn without asking")
    add("-n", "--dry-run", action="store_true", help="only show what it would learn")


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    if args.max < 1:
        raise SpamicityError("--max must be at least 1")
    if sum(map(bool, (args.paths, args.dovecot_config, args.imap))) > 1:
        raise SpamicityError("give only one of PATH, --dovecot-config and --imap")
    if args.imap and not settings.retrain.imap:
        raise SpamicityError("--imap reads the accounts in the setting retrain.imap, which has none")
    with ExitStack() as connections:
        return _import(args, settings, connections)


def _import(args: Namespace, settings: Settings, connections: ExitStack) -> int:
    problems: list[str] = []
    folders = _survey(args, settings, connections, problems)
    for role in Role.HAM, Role.SPAM:
        choose_sample(folders, role, args.max, args.since)
    if days := settings.correspondents.keep_days:
        choose_sample(folders, Role.SENT, _MAX_SENT, max(args.since, time.time() - days * DAY))
    _print_table(folders)
    has_failed = _report(problems)
    if not any(folder.sample for folder in folders if folder.role is not Role.SENT):
        raise SpamicityError("found no ham or spam to learn; for older mail, give --since")
    if args.dry_run or not (args.yes or _confirm()):
        print("Nothing is changed.")
        return int(has_failed)
    importer = Importer(settings, folders, problems)
    outcomes, batch = importer.learn()
    sent = importer.note_correspondents()
    has_failed |= _report(problems)
    status = read_status(settings)
    print(f"{tally(outcomes)}. The model has {status.ham} ham and {status.spam} spam.")
    print(f"Its stage is `{status.stage}`: {status.stage_reason}.")
    print(f"Sent messages that gave correspondents: {sent}.")
    if outcomes[Outcome.LEARNED] or outcomes[Outcome.RELABELLED]:
        print(f"To take these lessons back: spamicity undo --batch {batch}")
    if status.ham and status.spam:
        _print_mistakes(settings)
    else:
        print("It takes both ham and spam to filter mail. Add what is missing with `spamicity train`.")
    return int(has_failed)


def _survey(
    args: Namespace, settings: Settings, connections: ExitStack, problems: list[str]
) -> list[SurveyedFolder]:
    accounts: Iterable[list[SurveyedFolder]]
    if args.paths:
        accounts = (account for path in args.paths for account in survey_tree(path, problems))
    elif args.imap:
        from spamicity.mailboxes.imap import survey_imap

        scratch = make_folder(settings.state_dir)
        accounts = (
            connections.enter_context(survey_imap(account, account.read_password(), scratch))
            for account in settings.retrain.imap
        )
    else:
        doveadm = Doveadm(args.dovecot_config)
        users = [args.person] if args.person else doveadm.users()
        accounts = progress(doveadm.survey(users, problems), len(users), "listing", "mailboxes")
    folders = [folder for account in accounts for folder in account if folder.messages]
    for folder in folders:
        folder.person = args.person or folder.person
    return folders


def _print_table(folders: list[SurveyedFolder]) -> None:
    def print_row(person: str, name: str, role: str, found: object, taken: object) -> None:
        print(f"{printable(person):32} {printable(name):28} {role:6} {found:>9} {taken:>7}")

    print_row("person", "folder", "role", "messages", "taken")
    for each in folders:
        print_row(each.person, each.name, each.role, len(each.messages), len(each.sample))
    for role in Role.HAM, Role.SPAM, Role.SENT:
        own = [each for each in folders if each.role is role]
        print_row("in all", "", role, sum(len(f.messages) for f in own), sum(len(f.sample) for f in own))


def _report(problems: list[str]) -> bool:
    """Print and clear the problems, and return whether there were any."""
    count = len(problems)
    for problem in problems[:_MAX_PROBLEMS]:
        log.warning(f"skipped {problem}")
    if count > _MAX_PROBLEMS:
        log.warning(f"and {count - _MAX_PROBLEMS} more problems")
    problems.clear()
    return count > 0


def _confirm() -> bool:
    if not sys.stdin.isatty():
        raise SpamicityError("there is no terminal to ask on; give --yes to learn this, or --dry-run")
    print("Learn this? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _print_mistakes(settings: Settings) -> None:
    results = split(Simulator(settings), by_date(from_ledger(settings)), _LEARNED_SHARE)
    print("Mistakes to expect, from the newest fifth of the lessons under a model of the rest:")
    for action in settings.costs.thresholds():
        for mistake, rate in zip(("ham flagged", "spam missed"), rates(results, action), strict=True):
            if rate.of:
                low, high = rate.interval
                count = f"{rate.wrong} of {rate.of}"
                print(f"  {action!s:12}{mistake:12}{count:>14}  (95% interval: {low:.1%} to {high:.1%})")
