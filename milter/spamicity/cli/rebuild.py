"""Make the model afresh from the ledger. The old one serves until the new one is whole.

examples:
  spamicity rebuild
"""

from argparse import ArgumentParser, Namespace

from spamicity.learning.trainer import training
from spamicity.settings.load import load_settings


def configure(parser: ArgumentParser) -> None:
    """It has no options."""


def run(args: Namespace) -> None:
    with training(load_settings(args.config)) as trainer:
        trainer.rebuild()
        ham, spam = trainer.model.lessons
    print(f"Rebuilt from {ham} ham and {spam} spam.")
