"""Erase the lessons of these messages, content and all. Only `train` can learn them again.

examples:
  spamicity forget private.eml
"""

from argparse import ArgumentParser, Namespace

from spamicity.cli.options import PATH_HELP, tally
from spamicity.mail.canonical import identity
from spamicity.mailboxes.content import EmptyMessage, read_canonical
from spamicity.mailboxes.sources import find_messages
from spamicity.settings.load import load_settings
from spamicity.training.trainer import open_trainer
from spamicity.util import log
from spamicity.util.errors import SpamicityError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    sources = [source for path in args.paths for source in find_messages(path)]
    identities, status = set(), 0
    for source in sources:
        if isinstance(content := read_canonical(source, settings.site), SpamicityError):
            log.warning(f"skipped {content}")
            status |= not isinstance(content, EmptyMessage)
        else:
            identities.add(identity(content))
    with open_trainer(settings) as trainer:
        outcomes = trainer.forget(list(identities))
    print(f"{tally(outcomes)}.")
    return status
