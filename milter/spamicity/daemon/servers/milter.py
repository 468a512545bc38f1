"""The milter server runs the protocol's state machine on an asyncio transport."""

import asyncio
import socket
from contextlib import suppress

from spamicity.daemon.counters import Counters
from spamicity.daemon.servers.connections import Connection
from spamicity.daemon.servers.delivery import Deferred
from spamicity.daemon.servers.milter_filter import MailFilter
from spamicity.protocols.milter import Session
from spamicity.protocols.milter_replies import ProtocolError
from spamicity.protocols.transaction import Answer
from spamicity.util import log
from spamicity.util.errors import describe

_PROGRESS_EVERY = 4  # Sendmail waits only 10 seconds for a reply.


class MilterConnection(Connection):
    """One connection from the MTA."""

    def __init__(
        self, open_connections: set[Connection], mail_filter: MailFilter, counters: Counters, is_tcp: bool
    ) -> None:
        super().__init__(open_connections)
        self._filter = mail_filter
        self._counters = counters
        self._is_tcp = is_tcp
        self._session = Session(mail_filter.open_spool, mail_filter.recipient_check)
        self._waiting: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._session.in_message

    def data_received(self, data: bytes) -> None:
        self.note_input(data)
        self._session.receive(data)
        if self._waiting is None:
            self._advance()
        else:
            self.transport.pause_reading()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        if self._waiting is None:
            self._session.reset()

    def _advance(self) -> None:
        session = self._session
        try:
            while (mail := session.next_mail()) is not None:
                answer = self._filter.handle(mail)
                if not isinstance(answer, Answer):
                    self._waiting = asyncio.create_task(self._answer_later(answer))
                    break
                session.answer(answer)
        except ProtocolError as error:
            log.warning(f"closed a milter connection: {error}")
            self._counters.add("bad_connections")
            self.transport.abort()
            return
        if not session.in_message:
            self.reads = 0
        if reply := session.output():
            self.transport.write(reply)
        elif self._is_tcp and not (session.closed or self._waiting):
            self._acknowledge()
        if session.closed:
            self.transport.close()

    def _acknowledge(self) -> None:
        """With no reply to carry our ACK, Postfix would hold back its next packet for 40 ms."""
        borrowed = socket.SocketType(
            socket.AF_INET, socket.SOCK_STREAM, 0, self.transport.get_extra_info("socket").fileno()
        )
        try:
            with suppress(OSError):
                borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        finally:
            borrowed.detach()

    async def _answer_later(self, step: Answer | Deferred) -> None:
        while isinstance(step, Deferred):
            result = asyncio.get_running_loop().run_in_executor(step.executor, step.work)
            while (await asyncio.wait([result], timeout=_PROGRESS_EVERY))[1]:
                if not self.transport.is_closing():
                    self._session.progress()
                    self.transport.write(self._session.output())
            if error := result.exception():
                log.warning(f"a message was passed as it came: {describe(error)}")
            step = Answer() if error else result.result()
        self._waiting = None
        self._session.answer(step)
        if not self.transport.is_closing():
            self.resume_reading()
            self._advance()
