"""This is the command line. Only the chosen command's module is imported, to keep start-up quick."""

import argparse
import gc
import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from spamicity import __version__
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import printable

COMMANDS = {
    "demo": "see it work, in a scratch folder",
    "init": "write the settings and print the lines for your MTA",
    "doctor": "check the whole set-up and name each fix",
    "serve": "run the daemon",
    "status": "show the model's stage, and what is held",
    "import": "learn from all the mail that a site has already",
    "train": "learn from ham and spam",
    "score": "score messages",
    "explain": "show what made a message's score",
    "why": "explain past verdicts, by id, sender or recipient",
    "resolve": "show who gets an address's mail, and who reviews it",
    "senders": "allow, block, list or remove senders",
    "taste": "list or remove the senders that people file in Junk or rescue",
    "filter": "add our headers, from standard input to standard output",
    "evaluate": "measure the mistakes it would make on your mail",
    "quarantine": "list, show, release, confirm, digest, delete or purge held mail",
    "report": "hand in a user's correction, for Dovecot's hook",
    "retrain": "learn from the quarantine and from mail folders, for cron",
    "lessons": "list, approve or discard waiting lessons; show who taught what",
    "undo": "take back the lessons of a person or a period",
    "forget": "erase the lessons of these messages",
    "erase": "erase all that is stored of a person who left",
    "rebuild": "make the model afresh from the ledger",
    "compare": "list where we and another filter disagree",
    "backup": "write everything stored to one file",
    "restore": "read a backup back in",
    "migrate": "move between SQLite and PostgreSQL",
    "completion": "print shell completion",
}
# Asking the terminal for its width would cost a slow import on every run.
_Formatter = partial(argparse.RawDescriptionHelpFormatter, width=100)


def build_parser(commands: list[str]) -> argparse.ArgumentParser:
    """Build a parser with the options of `commands`. If that is empty, it only lists all commands."""
    parser = argparse.ArgumentParser(
        prog="spamicity",
        description="A Naive Bayes mail filter that can be measured, explained and undone.",
        epilog="examples:\n  spamicity demo\n  spamicity train --ham ~/Maildir --spam ~/Maildir/.Junk\n"
        "  spamicity COMMAND --help",
        formatter_class=_Formatter,
    )
    parser.add_argument("--version", action="version", version=f"spamicity {__version__}")
    _add_settings_option(parser, None)
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, prog="spamicity")
    for name in commands or COMMANDS:
        command = choices.add_parser(name, help=COMMANDS[name], formatter_class=_Formatter)
        if commands:
            module = import_module(f"spamicity.cli.{name}")
            command.description, _, examples = (module.__doc__ or "").partition("\nexamples:")
            command.epilog = examples and f"examples:{examples}"
            _add_settings_option(command, argparse.SUPPRESS)
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def _add_settings_option(parser: argparse.ArgumentParser, default: object) -> None:
    help = "the settings (default: $SPAMICITY_CONFIG, then /etc/spamicity/spamicity.yaml)"
    parser.add_argument("-c", "--config", type=Path, default=default, metavar="FILE", help=help)


def _find_command(words: list[str]) -> list[str]:
    """Return a list of the one command among the arguments, or an empty list."""
    for before, word in zip(["", *words], words, strict=False):
        is_file = before == "-c" or (len(before) > 2 and "--config".startswith(before))
        if not (word.startswith("-") or is_file):
            return [word] if word in COMMANDS else []
    return []


def _import_msgspec_alone() -> None:
    """Keep msgspec from importing typing_extensions, which it can do without: a tenth of a short run."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        try:
            import_module("msgspec")
        finally:
            del sys.modules["typing_extensions"]


def main() -> NoReturn:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(20_000)  # Imports make many objects and no garbage.
    chosen = _find_command(sys.argv[1:])
    if chosen in (["score"], ["filter"]):
        _import_msgspec_alone()
    args = build_parser(chosen).parse_args()
    try:
        status = args.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        status = 141
    except KeyboardInterrupt:
        status = 130
    except (SpamicityError, OSError) as error:
        print(f"spamicity: {printable(describe(error), 2000)}", file=sys.stderr)
        status = 1
    gc.freeze()  # This spares the collections at exit.
    sys.exit(status)
