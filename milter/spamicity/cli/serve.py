"""Run the daemon in the foreground. SIGHUP reloads the settings; SIGTERM finishes open messages, then stops.

examples:
  spamicity -c /etc/spamicity/spamicity.yaml serve
"""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractAsyncContextManager
from functools import partial
from socket import socket

from spamicity.daemon.supervisor import Supervisor
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings


def configure(parser: ArgumentParser) -> None:
    """It has no options."""


def run(args: Namespace) -> None:
    Supervisor(partial(load_settings, args.config), _serve_web).run()


def _serve_web(settings: Settings, listener: socket) -> AbstractAsyncContextManager[None]:
    from spamicity.web.server import serve  # It is slow to import, and most workers never need it.

    return serve(settings, listener)
