"""This is the server on the `reports` socket. It takes LMTP (RFC 2033) for spam@ and ham@.

Postfix delivers mail that users forwarded as attachments. Dovecot's hook says `XREPORTER name`, which
no mail can make an MTA say, and then sends the reported message itself.
"""

import asyncio
import logging
import os
import socket
import struct
from collections.abc import AsyncIterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO
from urllib.parse import unquote

from aiosmtpd.lmtp import LMTP
from aiosmtpd.smtp import Envelope, Session

from spamicity.feedback.forwarded import attached_messages, login_of
from spamicity.feedback.reports import MOVED, SpoolFull, spool_report
from spamicity.mail.received import is_within
from spamicity.settings.schema import Settings
from spamicity.settings.values import networks
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import printable
from spamicity.util.users import user_name

MAX_REPORT_BYTES = 64 * 1024 * 1024
MAX_ATTACHMENTS = 100
# Agents, such as the MTA and Dovecot, are counted apart, so that no other user can crowd them out.
MAX_AGENT_CONNECTIONS = 200
MAX_OTHER_CONNECTIONS = 100
MAX_CONNECTIONS_PER_USER = 10

_MAX_BYTES_IN_MEMORY = 64 * 1024  # The rest of a report arrives in a file.
_PARSER_THREADS = 2  # A forwarded report is parsed in memory.

_IS_SPAM = {"spam": True, "ham": False}
_CREDENTIALS = struct.Struct("iII")  # This is struct ucred: the process, user and group ids.


@asynccontextmanager
async def serve(settings: Settings, sock: socket.socket) -> AsyncIterator[None]:
    logging.getLogger("mail.log").setLevel(logging.CRITICAL)  # It would log a client's text as it is.
    loop = asyncio.get_running_loop()
    parsers = ThreadPoolExecutor(_PARSER_THREADS)
    clients: list[_Handler] = []
    # create_unix_server would remove the socket's file as it closes, and that is the supervisor's job.
    server = await loop.create_server(partial(_Connection, settings, loop, parsers, clients), sock=sock)
    with closing(server):
        yield


class _Connection(LMTP):
    line_length_limit = _MAX_BYTES_IN_MEMORY  # It sizes the read buffer. A report's lines may be longer.

    def __init__(
        self,
        settings: Settings,
        loop: asyncio.AbstractEventLoop,
        parsers: Executor,
        clients: list["_Handler"],
    ) -> None:
        self.handler = _Handler(settings)
        self._settings, self._parsers, self._clients = settings, parsers, clients
        super().__init__(
            self.handler,
            data_size_limit=MAX_REPORT_BYTES,
            enable_SMTPUTF8=True,
            hostname=socket.gethostname(),
            ident="Spamicity",
            loop=loop,
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.handler.identify(transport.get_extra_info("socket"))
        super().connection_made(transport)
        self._clients.append(self.handler)
        if self._is_over_limit():
            self._writer.write(b"421 4.3.2 Too many connections\r\n")
            transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.remove(self.handler)
        super().connection_lost(error)

    def _is_over_limit(self) -> bool:
        alike = [each.client for each in self._clients if each.is_agent == self.handler.is_agent]
        if self.handler.is_agent:
            return len(alike) > MAX_AGENT_CONNECTIONS
        return (
            len(alike) > MAX_OTHER_CONNECTIONS or alike.count(self.handler.client) > MAX_CONNECTIONS_PER_USER
        )

    async def smtp_DATA(self, arg: str) -> None:
        """This replaces aiosmtpd's, which keeps the message in memory at many times its size."""
        if not (self.envelope and self.envelope.rcpt_tos):
            await self.push("503 5.5.1 RCPT comes first")
            return
        is_spam = _IS_SPAM[_label(self.envelope.rcpt_tos[0])]
        self.envelope = Envelope()
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        with SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, dir=str(self._settings.state_dir)) as message:
            if await receive_data(self._reader, message, MAX_REPORT_BYTES) > MAX_REPORT_BYTES:
                reply = f"552 5.3.4 A report may have at most {MAX_REPORT_BYTES >> 20} MiB"
            else:
                message.seek(0)
                reply = await self.loop.run_in_executor(
                    self._parsers, self.handler.store_report, message, is_spam
                )
        await self.push(reply)

    async def smtp_XREPORTER(self, name: str | None) -> None:
        await self.push(self.handler.set_reporter(printable(unquote(name or "")).strip()))


class _Handler:
    """This aiosmtpd handler stores one client's reports, and knows in whose name it may report."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.client = ""
        self.is_agent = False
        self._own_name: str | None = None
        self._reporter: str | None = None

    def identify(self, client: socket.socket) -> None:
        reports = self._settings.reports
        if client.family != socket.AF_UNIX:
            self.client = client.getpeername()[0]
            self.is_agent = is_within(self.client.encode(), networks(reports.agent_networks))
            return
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, uid, _ = _CREDENTIALS.unpack(credentials)
        self.client = user_name(uid)
        self.is_agent = uid in (0, os.geteuid()) or self.client in reports.agents
        self._own_name = self.client if reports.system_users else None

    def set_reporter(self, name: str) -> str:
        if not name:
            return "501 5.5.4 XREPORTER needs a name"
        self._reporter = name if self.is_agent else self._own_name
        return "250 2.0.0 OK" if self._reporter else self._refuse_client()

    async def handle_RCPT(
        self, server: LMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if not (self.is_agent or self._reporter):
            return self._refuse_client()
        if _label(address) not in _IS_SPAM:
            return "550 5.1.1 Reports go to spam@ or ham@"
        if envelope.rcpt_tos:
            return "550 5.5.3 Send a report to one address only"
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, SpamicityError) and not isinstance(error, SpoolFull):
            return f"550 5.6.0 {error}"
        log.warning(f"a report was not stored: {describe(error)}")
        return "451 4.3.0 The report cannot be stored now"

    def store_report(self, file: IO[bytes], is_spam: bool) -> str:
        if self._reporter:
            spool_report(self._settings, file, is_spam, self._reporter, MOVED)
            return "250 2.0.0 Reported"
        message = file.read()
        if not (login := login_of(message)):
            # A refusal would bounce to a sender that may be forged.
            log.warning("a report is ignored, as its sender did not log in (smtpd_sasl_authenticated_header)")
            return "250 2.0.0 Ignored, as its sender did not log in"
        attached = attached_messages(message)
        if not attached:
            return "550 5.6.0 Forward the message as an attachment, not inline"
        if len(attached) > MAX_ATTACHMENTS:
            return f"550 5.3.4 Attach at most {MAX_ATTACHMENTS} messages"
        for each in attached:
            spool_report(self._settings, each, is_spam, login, "forwarded")
        return f"250 2.0.0 Reported {len(attached)}"

    def _refuse_client(self) -> str:
        problem = f"{self.client} may not report; see reports.agents, agent_networks and system_users"
        log.warning(problem)
        return f"450 4.7.1 {problem}"  # Postfix keeps the mail while the settings are put right.


async def receive_data(reader: asyncio.StreamReader, file: IO[bytes], max_bytes: int) -> int:
    """Copy DATA (RFC 5321, 4.5.2) to `file`, up to `max_bytes`, and return its whole size.

    It reads to the end even if the disk is full, or the rest of the message would be taken for commands.
    """
    size, at_line_start = 0, True
    failure: OSError | None = None
    while True:
        try:
            piece = await reader.readuntil(b"\r\n")
        except asyncio.LimitOverrunError as long_line:
            piece = await reader.read(long_line.consumed)
        if at_line_start:
            if piece == b".\r\n":
                break
            piece = piece.removeprefix(b".")
        at_line_start = piece.endswith(b"\r\n")
        size += len(piece)
        if size <= max_bytes and not failure:
            try:
                file.write(piece)
            except OSError as error:
                failure = error
    if failure:
        raise failure
    return size


def _label(address: str) -> str:
    return address.partition("@")[0].lower()
