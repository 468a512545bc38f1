"""What all of a worker's connections have in common: back-pressure, an idle limit, and draining."""

import asyncio
import time

IDLE_LIMIT = 2 * 3600  # An MTA says nothing while its client uploads.


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, open_connections: set["Connection"]) -> None:
        self._open_connections = open_connections
        self.last_heard = time.monotonic()

    @property
    def is_busy(self) -> bool:
        """Whether closing it now would cut a message short."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]  # uvloop's are no subclasses.
        self._open_connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._open_connections.discard(self)

    def pause_writing(self) -> None:
        self.transport.pause_reading()  # A peer that does not read our replies must not make us pile them up.

    def resume_writing(self) -> None:
        self.transport.resume_reading()


def close_idle(connections: set[Connection]) -> None:
    deadline = time.monotonic() - IDLE_LIMIT
    for connection in [each for each in connections if each.last_heard < deadline]:
        connection.transport.abort()
