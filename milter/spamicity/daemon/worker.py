"""What every worker process does: tell the supervisor that it lives, and stop when told."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from spamicity.daemon.counters import Counters
from spamicity.daemon.listeners import Sockets
from spamicity.settings.schema import Settings
from spamicity.store.snapshot import Snapshot

RETIRE = signal.SIGUSR1  # Take no new connections, and finish the open ones at leisure.


class Assignment(NamedTuple):
    settings: Settings
    sockets: Sockets
    counters: Counters
    lifeline: socket.socket  # We write once ready; it ends when the supervisor does.
    unsaved: Snapshot | None  # The model, if the disk would not take its snapshot.


class Life:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.leaving = asyncio.Event()
        self.in_a_hurry = False
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(RETIRE, self.leaving.set)
        loop.add_signal_handler(signal.SIGTERM, self._hurry)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        # With the supervisor killed, its successor needs our sockets at once.
        loop.add_reader(assignment.lifeline, os._exit, 1)
        self.every(2, assignment.counters.beat)

    def ready(self) -> None:
        with suppress(BrokenPipeError):  # The supervisor was killed, and we are about to follow.
            self._assignment.lifeline.send(b"!")

    def every(self, seconds: float, work: Callable[[], object]) -> None:
        work()
        asyncio.get_running_loop().call_later(seconds, self.every, seconds, work)

    def _hurry(self) -> None:
        self.in_a_hurry = True
        self.leaving.set()
