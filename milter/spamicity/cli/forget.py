"""Erase the lessons of these messages, content and all. Only `train` can learn them again.

examples:
  spamicity forget private.eml
"""

from argparse import ArgumentParser, Namespace

from spamicity.cli.options import PATH_HELP, tally
from spamicity.mail.canonical import canonical, identity
from spamicity.mailboxes.sources import find_messages
from spamicity.settings.load import load_settings
from spamicity.training.trainer import open_trainer


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    sources = [source for path in args.paths for source in find_messages(path)]
    identities = {
        identity(source.use(lambda message: canonical(message, settings.site))) for source in sources
    }
    with open_trainer(settings) as trainer:
        outcomes = trainer.forget(list(identities))
    print(f"{tally(outcomes)}.")
