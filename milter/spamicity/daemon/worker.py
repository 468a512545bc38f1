"""This is what all worker processes share: their configuration, their heartbeat and how they stop."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple

from spamicity.daemon.counters import Counters
from spamicity.daemon.listeners import Sockets
from spamicity.daemon.servers.retries import Retries
from spamicity.settings.schema import Settings
from spamicity.store.snapshot import Snapshot
from spamicity.util import log
from spamicity.util.errors import describe, panics_as_errors
from spamicity.util.threads import WatchedExecutor, longest_job

RETIRE = signal.SIGUSR1  # It tells a worker to take no new connections, and to wait for the open ones to end.
# A thread whose job has run for this many seconds fails the health check.
SLOW_JOB_SECONDS = 300
# A thread cannot be killed, so past this its worker is replaced. A replay of a large ledger must fit in it.
MAX_JOB_SECONDS = 900


# It serves the web page on a socket for as long as its context lasts.
WebServer = Callable[[Settings, socket.socket], AbstractAsyncContextManager[None]]


class WorkerConfig(NamedTuple):
    """This is all that the supervisor hands to a new worker."""

    settings: Settings
    sockets: Sockets
    counters: Counters
    retries: Retries
    serve_web: WebServer
    lifeline: socket.socket  # The worker writes to it once ready. It closes when the supervisor dies.
    unsaved: Snapshot | None  # This is the model, if the disk would not take its snapshot.


class WorkerLifecycle:
    """A lifecycle handles a worker's signals, sends its heartbeat and watches its threads."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self.stopping = asyncio.Event()
        self.is_terminating = False
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(RETIRE, self.stopping.set)
        loop.add_signal_handler(signal.SIGTERM, self._terminate)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        # With the supervisor killed, its successor needs our sockets at once.
        loop.add_reader(config.lifeline, os._exit, 1)
        loop.set_default_executor(WatchedExecutor(thread_name_prefix="handling mail"))
        self._gave_up = False
        threading.excepthook = self._on_thread_death
        self.every(2, self._check_threads_and_beat)

    def ready(self) -> None:
        with suppress(BrokenPipeError):  # The supervisor was killed, and we are about to follow.
            self._config.lifeline.send(b"!")

    def every(self, seconds: float, work: Callable[[], object]) -> None:
        """Run `work` on the event loop, now and at each interval, even after it has failed."""
        asyncio.get_running_loop().call_later(seconds, self.every, seconds, work)
        try:
            with panics_as_errors():
                work()
        except Exception as error:
            log.warning(f"a periodic task failed, and will be run again: {describe(error)}")

    def _check_threads_and_beat(self) -> None:
        seconds, name = longest_job()
        if seconds > MAX_JOB_SECONDS:
            self._give_up(f"the thread for {name} has been stuck for {seconds:.0f} seconds")
        elif seconds > SLOW_JOB_SECONDS:
            self._config.counters.report_thread_trouble()
        # A stuck thread may keep us from exiting. Without a heartbeat, the supervisor kills us.
        if not self._gave_up:
            self._config.counters.beat()

    def _on_thread_death(self, death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "unknown work"
        self._give_up(f"the thread for {name} died of {death.exc_type.__name__}")

    def _give_up(self, reason: str) -> None:
        if not self._gave_up:
            self._gave_up = True
            self._config.counters.report_thread_trouble()
            self._config.counters.give_up()
            log.warning(f"{reason}, so the worker {os.getpid()} is being replaced")

    def _terminate(self) -> None:
        self.is_terminating = True
        self.stopping.set()
