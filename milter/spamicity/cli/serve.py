"""Run the daemon in the foreground. SIGHUP reloads the settings; SIGTERM finishes open messages, then stops.

examples:
  spamicity -c /etc/spamicity/spamicity.yaml serve
"""

from argparse import ArgumentParser, Namespace
from functools import partial

from spamicity.daemon.supervisor import Supervisor
from spamicity.settings.load import load_settings


def configure(parser: ArgumentParser) -> None:
    """It has no options."""


def run(args: Namespace) -> None:
    Supervisor(partial(load_settings, args.config)).run()
