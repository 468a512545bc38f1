"""This is the server on the `bounces` socket. The MTA delivers digests' bounces to it by LMTP (RFC 2033).

Any client may connect, because only the token of a real digest has an effect.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial
from io import BytesIO

from aiosmtpd.lmtp import LMTP
from aiosmtpd.smtp import Envelope, Session

from spamicity.daemon.servers.lmtp import receive_data
from spamicity.daemon.tasks import LOCK_TIMEOUT
from spamicity.quarantine.digest.bounces import is_bounce
from spamicity.settings.schema import Settings
from spamicity.store.digests import Digests
from spamicity.store.held import HeldIndex
from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.util.text import printable

MAX_READ_BYTES = 256 * 1024  # A bounce gives its status before it quotes the digest.
MAX_CONNECTIONS = 100


@asynccontextmanager
async def serve(settings: Settings, sock: socket.socket) -> AsyncIterator[None]:
    logging.getLogger("mail.log").setLevel(logging.CRITICAL)  # It would log a client's text as it is.
    connect = partial(_Connection, settings, ThreadPoolExecutor(1), set())
    with closing(await asyncio.get_running_loop().create_server(connect, sock=sock)):
        yield


class _Connection(LMTP):
    def __init__(self, settings: Settings, writer: Executor, connections: set["_Connection"]) -> None:
        self._settings, self._database_writer, self._connections = settings, writer, connections
        super().__init__(
            _Handler(),
            data_size_limit=0,
            enable_SMTPUTF8=True,
            hostname=socket.gethostname(),
            ident="Spamicity",
            loop=asyncio.get_running_loop(),
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connections.add(self)
        if len(self._connections) > MAX_CONNECTIONS:
            self._writer.write(b"421 4.3.2 Too many connections\r\n")
            transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)
        super().connection_lost(error)

    async def smtp_DATA(self, arg: str) -> None:
        """This replaces aiosmtpd's, which keeps the whole message in memory."""
        if not (self.envelope and self.envelope.rcpt_tos):
            await self.push("503 5.5.1 RCPT comes first")
            return
        token = printable(self.envelope.rcpt_tos[0]).partition("@")[0].lower()
        self.envelope, message = Envelope(), BytesIO()
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        await receive_data(self._reader, message, MAX_READ_BYTES)
        # What is no bounce is dropped, as a refusal would go to a sender that may be forged.
        outcome = await self.loop.run_in_executor(self._database_writer, self._record, token, message)
        await self.push(f"250 2.0.0 {outcome}")

    def _record(self, token: str, message: BytesIO) -> str:
        if not is_bounce(message.getvalue()):
            return "Ignored, as it reports no failure"
        with HeldIndex(self._settings, LOCK_TIMEOUT) as index:
            recipients = Digests(index).record_bounce(token)
        if not recipients:
            return "Ignored, as no such digest is known"
        log.warning(f"a digest of mail held for {', '.join(recipients):.200} bounced")
        return "Recorded"


class _Handler:
    async def handle_RCPT(
        self, server: LMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if envelope.rcpt_tos:
            return "452 4.5.3 Send it to one address at a time"
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def handle_exception(self, error: Exception) -> str:
        log.warning(f"a bounce was not recorded, so the MTA will try again: {describe(error)}")
        return "451 4.3.0 The bounce cannot be recorded now"
