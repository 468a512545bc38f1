"""Review held mail. A release delivers it and teaches ham; a confirmation teaches spam.

examples:
  spamicity quarantine list --to sales@example.com --since 2d
  spamicity quarantine release 1798885563.4f2a9c01b7de
  spamicity quarantine confirm --all --from offers.example
  spamicity quarantine delete --all --to sales@example.com
  spamicity quarantine digest
  spamicity quarantine frequency weekly --for ann@example.com
  spamicity quarantine link ann@example.com
"""

from argparse import ArgumentParser, Namespace

from spamicity.cli.quarantine import cleaning, digests, reviewing, viewing
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.load import load_settings
from spamicity.util import log


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for module in viewing, reviewing, digests, cleaning:
        module.add_actions(actions)


def run(args: Namespace) -> int:
    with Quarantine(load_settings(args.config)) as quarantine:
        if quarantine.problem:
            log.warning(quarantine.problem)
        return int(args.handler(quarantine, args) or 0)
