"""Read a backup back in, on either engine. A running daemon takes it up by itself.

examples:
  spamicity restore /var/backups/spamicity.backup
  spamicity restore --force /var/backups/spamicity.backup
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from spamicity.admin.backup.commands import restore, summary
from spamicity.settings.load import load_settings


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="as `backup` wrote it")
    parser.add_argument(
        "--force", action="store_true", help="replace the lessons and verdicts there are; held mail stays"
    )


def run(args: Namespace) -> None:
    print(f"Restored {summary(restore(load_settings(args.config), args.file, args.force))}.")
