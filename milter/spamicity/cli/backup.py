"""Write the ledger, the verdicts and the quarantine to one owner-only file. The daemon may go on serving.

examples:
  spamicity backup /var/backups/spamicity.backup
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from spamicity.admin.backup.commands import backup, summary
from spamicity.settings.load import load_settings


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="an earlier backup there is replaced")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only problems, for cron")


def run(args: Namespace) -> None:
    counts = backup(load_settings(args.config), args.file)
    if not args.quiet:
        print(f"Wrote {summary(counts)} to {args.file}.")
