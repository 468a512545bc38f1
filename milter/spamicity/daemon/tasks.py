"""Periodic tasks do recurring work with the database or the disk, off the event loop."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.util.threads import watch_job

LOCK_TIMEOUT = 5.0  # A task waits this many seconds for a lock. It is tried again soon anyway.
_MAX_RETRY_SECONDS = 30.0


class Closable(Protocol):
    """This is anything with a `close` method."""

    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=Closable)


class LazyConnection(Generic[Connection]):
    """This connection is opened when first needed, and opened anew after a failure."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._connection: Connection | None = None

    def __enter__(self) -> Connection:
        self._connection = self._connection or self._connect()
        return self._connection

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure and self._connection:
            connection, self._connection = self._connection, None
            connection.close()


class PeriodicTask(threading.Thread):
    """This thread runs `work` at once, and then at each interval. It logs a failure once, and its end."""

    def __init__(self, name: str, work: Callable[[], object], every: float) -> None:
        super().__init__(name=name, daemon=True)
        self._work, self._every = work, every
        self._stopping = threading.Event()
        self.problem = ""

    def run(self) -> None:
        self._attempt()
        while not self._stopping.wait(min(self._every, _MAX_RETRY_SECONDS) if self.problem else self._every):
            self._attempt()

    def stop(self, run_once_more: bool = False) -> None:
        self._stopping.set()
        self.join(LOCK_TIMEOUT)
        if run_once_more and not self.is_alive():
            self._attempt()

    def _attempt(self) -> None:
        try:
            with watch_job():
                self._work()
        except Exception as error:
            if not self.problem:
                log.warning(f"{self.name} is failing, and will be tried again: {describe(error)}")
            self.problem = describe(error)
        else:
            if self.problem:
                log.info(f"{self.name} works again")
            self.problem = ""
