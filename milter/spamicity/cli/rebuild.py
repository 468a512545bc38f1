"""Make the model afresh from the ledger, with the settings under `model`. The old one serves meanwhile.

examples:
  spamicity rebuild
"""

from argparse import ArgumentParser, Namespace

from spamicity.settings.load import load_settings
from spamicity.training.trainer import open_trainer


def configure(parser: ArgumentParser) -> None:
    """It has no options."""


def run(args: Namespace) -> None:
    with open_trainer(load_settings(args.config), adopt=True) as trainer:
        ham, spam = trainer.model.lessons
    print(f"Rebuilt from {ham} ham and {spam} spam.")
