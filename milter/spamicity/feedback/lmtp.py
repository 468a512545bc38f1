"""The `reports` socket: LMTP for spam@ and ham@.

Postfix delivers mail that users forwarded as attachments. Dovecot's hook says `XREPORTER name`, which
no mail can make an MTA say, and then sends the reported message itself.
"""

import asyncio
import logging
import os
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import unquote

from aiosmtpd.lmtp import LMTP
from aiosmtpd.smtp import Envelope, Session

from spamicity import log
from spamicity.errors import SpamicityError, describe
from spamicity.feedback.forwarded import attached_messages, login_of
from spamicity.feedback.inbox import MOVED, InboxFull, spool_report
from spamicity.layout import user_name
from spamicity.message.hops import is_within
from spamicity.settings.schema import Settings
from spamicity.settings.values import networks
from spamicity.text import printable

SIZE_LIMIT = 64 * 1024 * 1024
MOST_ATTACHMENTS = 100

_IS_SPAM = {"spam": True, "ham": False}
_CREDENTIALS = struct.Struct("iII")  # Process, user, group.


@asynccontextmanager
async def serve(settings: Settings, sock: socket.socket) -> AsyncIterator[None]:
    logging.getLogger("mail.log").setLevel(logging.CRITICAL)  # It would log a client's text as it is.
    loop = asyncio.get_running_loop()
    # Not a unix server, which would remove the socket's file as it closes; that is the supervisor's.
    server = await loop.create_server(partial(_Connection, settings, loop), sock=sock)
    try:
        yield
    finally:
        server.close()


class _Connection(LMTP):
    line_length_limit = SIZE_LIMIT  # Spam keeps to no standard.

    def __init__(self, settings: Settings, loop: asyncio.AbstractEventLoop) -> None:
        self.desk = _Desk(settings)
        super().__init__(
            self.desk,
            data_size_limit=SIZE_LIMIT,
            enable_SMTPUTF8=True,
            hostname=socket.gethostname(),
            ident="Spamicity",
            loop=loop,
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.desk.meet(transport.get_extra_info("socket"))
        super().connection_made(transport)

    async def smtp_XREPORTER(self, name: str | None) -> None:
        await self.push(self.desk.name_reporter(printable(unquote(name or "")).strip()))


class _Desk:
    """One client's reports, and whose name they go by."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = ""
        self._is_agent = False
        self._own_name: str | None = None
        self._reporter: str | None = None

    def meet(self, client: socket.socket) -> None:
        reports = self._settings.reports
        if client.family != socket.AF_UNIX:
            self._client = client.getpeername()[0]
            self._is_agent = is_within(self._client.encode(), networks(reports.agent_networks))
            return
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, uid, _ = _CREDENTIALS.unpack(credentials)
        self._client = user_name(uid)
        self._is_agent = uid in (0, os.geteuid()) or self._client in reports.agents
        self._own_name = self._client if reports.system_users else None

    def name_reporter(self, name: str) -> str:
        if not name:
            return "501 5.5.4 XREPORTER needs a name"
        self._reporter = name if self._is_agent else self._own_name
        return "250 2.0.0 OK" if self._reporter else self._turn_away()

    async def handle_RCPT(
        self, server: LMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if not (self._is_agent or self._reporter):
            return self._turn_away()
        if _label(address) not in _IS_SPAM:
            return "550 5.1.1 Reports go to spam@ or ham@"
        if envelope.rcpt_tos:
            return "550 5.5.3 Send a report to one address only"
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def handle_DATA(self, server: LMTP, session: Session, envelope: Envelope) -> str:
        is_spam = _IS_SPAM[_label(envelope.rcpt_tos[0])]
        return await asyncio.to_thread(self._take, envelope.original_content or b"", is_spam)

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, SpamicityError) and not isinstance(error, InboxFull):
            return f"550 5.6.0 {error}"
        log.warning(f"a report was not stored: {describe(error)}")
        return "451 4.3.0 The report cannot be stored now"

    def _take(self, message: bytes, is_spam: bool) -> str:
        if self._reporter:
            spool_report(self._settings, message, is_spam, self._reporter, MOVED)
            return "250 2.0.0 Reported"
        if not (login := login_of(message)):
            # A refusal would bounce to a sender that may be forged.
            log.warning("a report is ignored, as its sender did not log in (smtpd_sasl_authenticated_header)")
            return "250 2.0.0 Ignored, as its sender did not log in"
        attached = attached_messages(message)
        if not attached:
            return "550 5.6.0 Forward the message as an attachment, not inline"
        if len(attached) > MOST_ATTACHMENTS:
            return f"550 5.3.4 Attach at most {MOST_ATTACHMENTS} messages"
        for each in attached:
            spool_report(self._settings, each, is_spam, login, "forwarded")
        return f"250 2.0.0 Reported {len(attached)}"

    def _turn_away(self) -> str:
        problem = f"{self._client} may not report; see reports.agents, agent_networks and system_users"
        log.warning(problem)
        return f"450 4.7.1 {problem}"  # Postfix keeps the mail while the settings are put right.


def _label(address: str) -> str:
    return address.partition("@")[0].lower()
