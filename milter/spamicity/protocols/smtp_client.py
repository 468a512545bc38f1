"""This client submits released mail, recipients' own copies and digests to the MTA, and reports to us.

smtplib's `sendmail` takes neither raw addresses nor a stream, so the commands are written here.
"""

from __future__ import annotations

import re
import smtplib
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from typing import IO, TYPE_CHECKING

from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import readable

if TYPE_CHECKING:  # They would slow the start of `report`, which a Dovecot user waits for.
    from spamicity.mail.received import Client
    from spamicity.protocols.transaction import Recipient
    from spamicity.settings.values import SocketAddress

_TIMEOUT = 60
_BLOCK_BYTES = 1 << 20
_MAIL_OPTIONS = (b"BODY=8BITMIME", b"SMTPUTF8")  # They are from RFC 6152 and RFC 6531.
_DSN_OPTIONS = (b"RET=", b"ENVID=", b"NOTIFY=", b"ORCPT=")  # They are from RFC 3461, section 4.


class Refused(SpamicityError):
    """The server did not take the message."""


class RefusedPermanently(Refused):
    """The server answered with a 5xx code, so trying again will not help."""


class SmtpClient:
    """This is one SMTP or LMTP session. Its methods raise Refused, or OSError if the connection fails."""

    def __init__(self, smtp: smtplib.SMTP) -> None:
        self._smtp = smtp

    @property
    def server_name(self) -> bytes:
        return next(iter((self._smtp.ehlo_resp or b"").split()), b"localhost")

    def forward(self, client: Client) -> None:
        """Name the original client, so that Postfix and its content filter do not take the mail for ours."""
        if not self._smtp.has_extn("xforward"):
            return
        helo, name, address = client
        self.send_command(
            b"XFORWARD SOURCE=REMOTE ADDR=%b" % (b"IPV6:" + address if b":" in address else address)
        )
        for attribute in b"NAME=" + name, b"HELO=" + helo:
            with suppress(Refused):  # Postfix checks their syntax, and they serve only its log.
                self.send_command(b"XFORWARD " + attribute)

    def send_envelope(self, sender: bytes, options: Sequence[bytes], recipients: Sequence[Recipient]) -> None:
        """If one recipient is refused, the message goes to none."""
        self._send_path(b"MAIL FROM", sender, options)
        for recipient in recipients:
            self._send_path(b"RCPT TO", recipient.path, recipient.options)

    def send_message(self, blocks: Iterable[bytes]) -> None:
        self.send_command(b"DATA", 3)
        pending = b""
        for block in dot_stuff(blocks):
            pending += block
            if len(pending) > _BLOCK_BYTES:
                self._smtp.send(pending)
                pending = b""
        try:
            self.send_command(pending + b".")
        except OSError as error:
            raise Refused(f"{describe(error)} at the message's end, so it may have been delivered") from None

    def reset(self) -> None:
        self.send_command(b"RSET")

    def _send_path(self, verb: bytes, path: bytes, options: Sequence[bytes]) -> None:
        dsn_options = _DSN_OPTIONS if self._smtp.has_extn("dsn") else ()
        kept = [
            each for each in options if each.upper() in _MAIL_OPTIONS or each.upper().startswith(dsn_options)
        ]
        line = b" ".join([b"%b:<%b>" % (verb, path), *kept])
        if re.search(rb"[\0\r\n]", line):
            raise Refused("an address in its envelope has a line break")
        self.send_command(line)

    def send_command(self, line: bytes, wanted_class: int = 2) -> None:
        """Send a line, and check the first digit of its reply (RFC 5321, 4.2.1)."""
        self._smtp.send(line + b"\r\n")
        code, text = self._smtp.getreply()
        if code // 100 != wanted_class:
            raise (RefusedPermanently if code >= 500 else Refused)(f"refused with {code} {readable(text)}")


@contextmanager
def smtp_session(server: SocketAddress, helo_name: str | None = None) -> Iterator[SmtpClient]:
    try:
        smtp = smtplib.SMTP(server.host, server.port, helo_name or socket.gethostname(), _TIMEOUT)
    except smtplib.SMTPConnectError as error:  # Its own text is a Python tuple.
        text = error.smtp_error if isinstance(error.smtp_error, bytes) else error.smtp_error.encode()
        raise ConnectionError(f"refused with {error.smtp_code} {readable(text)}") from None
    with closing(smtp):
        smtp.ehlo()
        yield SmtpClient(smtp)
        with suppress(OSError):
            smtp.quit()


def submit(
    server: SocketAddress,
    client: Client | None,
    sender: bytes,
    options: Sequence[bytes],
    recipients: Sequence[Recipient],
    blocks: Iterable[bytes],
) -> None:
    """Submit a message that `client` once sent us, with its own envelope."""
    with smtp_session(server) as smtp:
        if client:
            smtp.forward(client)
        smtp.send_envelope(sender, options, recipients)
        smtp.send_message(blocks)


def received_field(content: IO[bytes], server_name: bytes, id: bytes) -> bytes:
    """Read the from-clause that the milter's copy starts with, and complete it (RFC 5321, 4.4)."""
    date = formatdate(localtime=True).encode()
    return content.readline() + b"\tby %b (Spamicity) id %b;\r\n\t%b\r\n" % (server_name, id, date)


def dot_stuff(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Encode a message for DATA, but for the final dot (RFC 5321, 4.5.2). A block may end anywhere."""
    last = b"\n"
    pending_cr = b""  # Only the next block shows whether it ends a line.
    for block in blocks:
        block = pending_cr + block
        pending_cr = b"\r" if block.endswith(b"\r") else b""
        # Older MTAs pass on a stray CR or LF, which must not end a line, or the message, at the next hop.
        plain = last + block.removesuffix(b"\r").replace(b"\r\n", b"\n").replace(b"\r", b" ")
        last = plain[-1:]
        yield plain.replace(b"\n.", b"\n..")[1:].replace(b"\n", b"\r\n")
    if pending_cr or last != b"\n":
        yield b"\r\n"
