"""This module gives a worker's connections back-pressure, an idle limit and a fair share of the loop."""

import asyncio

IDLE_MINUTES = 120  # An MTA says nothing while its client uploads.
_LARGE_READ_BYTES = 200_000
# A read costs far more than a header, and an MTA may write each header by itself. After this many reads
# of one message, we let its bytes gather for a millisecond before the next.
MAX_PROMPT_READS = 1000


class Connection(asyncio.Protocol):
    """This is the base of the milter's and spamd's connections."""

    transport: asyncio.Transport
    idle_minutes = 0
    reads = 0  # This counts the reads of the current message.
    _is_writing_paused = False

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
        """Call it for each read, before the data is handled."""
        self.idle_minutes = 0
        self.reads += 1
        is_large = len(data) >= _LARGE_READ_BYTES  # Without a pause, uvloop would stay with this peer.
        if is_large or self.reads > MAX_PROMPT_READS:
            self.transport.pause_reading()
            asyncio.get_running_loop().call_later(0 if is_large else 0.001, self.resume_reading)

    def resume_reading(self) -> None:
        if not (self._is_writing_paused or self.transport.is_closing()):
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        self._is_writing_paused = True  # Replies must not pile up for a peer that does not read them.
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self.resume_reading()


def close_idle(connections: set[Connection]) -> None:
    """Count another idle minute for each connection, and abort those past the limit."""
    for connection in list(connections):
        connection.idle_minutes += 1
        if connection.idle_minutes > IDLE_MINUTES:
            connection.transport.abort()
