"""The spamd server runs the protocol's state machine on an asyncio transport."""

import asyncio
from collections.abc import Generator
from contextlib import closing

from spamicity.daemon.counters import Counters
from spamicity.daemon.servers.connections import Connection
from spamicity.daemon.servers.spamd_filter import SpamdFilter
from spamicity.protocols.spamd import ProtocolError, Session
from spamicity.util import log
from spamicity.util.errors import describe

_LINGER = 30  # Seconds for which a client may go on sending after our reply.


class SpamdConnection(Connection):
    """One connection from a spamd client, which carries one request."""

    def __init__(
        self, open_connections: set[Connection], spamd_filter: SpamdFilter, counters: Counters
    ) -> None:
        super().__init__(open_connections)
        self._filter = spamd_filter
        self._counters = counters
        self._session = Session(spamd_filter.open_spool)
        self._wants_input = True
        self._has_input_ended = self._has_replied = False
        self._replying: asyncio.Task[None] | None = None
        self._lingering: asyncio.TimerHandle | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def is_busy(self) -> bool:
        return self._session.is_started and not self._has_replied

    def data_received(self, data: bytes) -> None:
        if self._wants_input:
            self.note_input(data)
            self._advance(data)

    def eof_received(self) -> bool:
        """Clients close their side once they have sent all, and then wait for the reply."""
        self._has_input_ended = True
        if not self.is_busy:
            return False
        if self._wants_input:
            self._advance(b"")
        return True

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._writable.set()
        if self._lingering:
            self._lingering.cancel()
        if self._replying is None:
            self._session.close()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _advance(self, data: bytes) -> None:
        try:
            if (request := self._session.receive(data)) is None:
                return
            self._wants_input = False
            reply = self._filter.reply(request)
            if self._filter.is_slow(request):
                self._replying = asyncio.create_task(self._reply_later(reply))
                return
            self.transport.write(b"".join(reply))
        except Exception as error:
            self._refuse(error)
        self._finish()

    async def _reply_later(self, reply: Generator[bytes, None, None]) -> None:
        with closing(reply):
            try:
                while (block := await asyncio.to_thread(next, reply, None)) is not None:
                    if self.transport.is_closing():
                        break
                    self.transport.write(block)
                    await self._writable.wait()
            except Exception as error:
                self._refuse(error)
        self._finish()

    def _refuse(self, error: Exception) -> None:
        """Every client delivers its own copy when the reply is an error, or is cut short."""
        log.warning(
            f"refused a spamd request: {error if isinstance(error, ProtocolError) else describe(error)}"
        )
        self._counters.add("bad_connections")
        if not isinstance(error, ProtocolError):
            self.transport.abort()
        elif not self.transport.is_closing():
            self.transport.write(error.reply)

    def _finish(self) -> None:
        self._wants_input, self._has_replied = False, True
        self._session.close()
        if self._has_input_ended or self.transport.is_closing():
            self.transport.close()
        else:  # Closing with input unread would reset the connection, and take the reply with it.
            self.transport.write_eof()
            self._lingering = asyncio.get_running_loop().call_later(_LINGER, self.transport.close)
