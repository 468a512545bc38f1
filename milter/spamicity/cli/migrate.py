"""Move everything between SQLite and the PostgreSQL database that `database` names. Stop the daemon first.

examples:
  spamicity migrate --to postgresql
  spamicity migrate --to sqlite
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from spamicity.admin.backup.commands import MIGRATED, migrate, summary
from spamicity.settings.load import load_settings

_ENGINES = ("postgresql", "sqlite")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--to", required=True, type=_engine, choices=_ENGINES, help="the engine to move to")
    parser.add_argument("--force", action="store_true", help="replace the data that it has")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    to_shared = args.to == "postgresql"
    print(f"Moved {summary(migrate(settings, to_shared, args.force))}.")
    if to_shared:
        print(f"Start the daemon. Once it works, delete {settings.state_dir}/*{MIGRATED}*, which hold mail.")
    else:
        print("Remove `database` from the settings, and start the daemon. PostgreSQL's copy is unchanged.")


def _engine(text: str) -> str:
    if "://" in text:  # argparse would echo it, password and all.
        raise ArgumentTypeError("put the URL in the settings, as `database`, and write --to postgresql")
    return text.lower()
