"""What all of a worker's connections have in common: back-pressure, an idle limit, and draining."""

import asyncio

IDLE_MINUTES = 120  # An MTA says nothing while its client uploads.
_LARGE_READ = 200_000


class Connection(asyncio.Protocol):
    transport: asyncio.Transport
    idle_minutes = 0
    _is_backed_up = False

    def __init__(self, open_connections: set["Connection"]) -> None:
        self._open_connections = open_connections

    @property
    def is_busy(self) -> bool:
        """Whether closing it now would cut a message short."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]  # uvloop's are no subclasses.
        self._open_connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._open_connections.discard(self)

    def note_input(self, data: bytes) -> None:
        """Call it for all data. The loop would read megabytes from one peer before it turned to the next."""
        self.idle_minutes = 0
        if len(data) >= _LARGE_READ:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self.resume_reading)

    def resume_reading(self) -> None:
        if not (self._is_backed_up or self.transport.is_closing()):
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self._is_backed_up = True  # A peer that does not read our replies must not make us pile them up.
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self._is_backed_up = False
        self.resume_reading()


def close_idle(connections: set[Connection]) -> None:
    """Call it once a minute."""
    for connection in list(connections):
        connection.idle_minutes += 1
        if connection.idle_minutes > IDLE_MINUTES:
            connection.transport.abort()
