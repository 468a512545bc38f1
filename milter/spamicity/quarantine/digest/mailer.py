"""This module hands digests to the MTA, many in one SMTP session."""

from contextlib import ExitStack, suppress
from typing import Self

from spamicity.mail.address import normal_domain
from spamicity.mail.canonical import canonical
from spamicity.protocols.smtp_client import Refused, SmtpClient, smtp_session
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.digest import HELO_NAME
from spamicity.quarantine.digest.bounces import return_path
from spamicity.quarantine.digest.message import Digest, compose, sender_for
from spamicity.quarantine.links import link_for
from spamicity.quarantine.quarantine import Quarantine
from spamicity.quarantine.release_signature import RELEASE_HEADER, release_signature
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.util.errors import SpamicityError, describe


class Mailer:
    """A mailer connects when it first sends, and again after each failure."""

    def __init__(self, quarantine: Quarantine) -> None:
        self._quarantine, self._settings = quarantine, quarantine.settings
        with Ledger(self._settings) as ledger:
            self.key = ledger.state().key
        self._session = ExitStack()
        self._smtp: SmtpClient | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def send(self, digest: Digest, token: str | None) -> None:
        """Raise Refused if this digest fails, or another SpamicityError if the MTA cannot be reached."""
        address, message = self._quarantine.directory.spell(digest.recipient), self._compose(digest)
        try:
            self._begin(address, token).send_message([message])
        except (Refused, OSError) as error:
            self._disconnect()  # MTAs slow down a session that has had errors.
            raise (error if isinstance(error, Refused) else Refused(describe(error))) from None

    def _begin(self, address: str, token: str | None) -> SmtpClient:
        if self._smtp:
            with suppress(Refused, OSError):  # The MTA may limit the messages of one session.
                send_envelope(self._smtp, self._settings, address, token)
                return self._smtp
            self._disconnect()
        server = self._settings.release.smtp
        try:
            self._smtp = self._session.enter_context(smtp_session(server, HELO_NAME))
        except OSError as error:
            raise SpamicityError(
                f"digests cannot be sent: {server.host_port}: {describe(error)}; check release.smtp"
            ) from None
        send_envelope(self._smtp, self._settings, address, token)
        return self._smtp

    def _disconnect(self) -> None:
        self._smtp = None
        self._session.close()

    def _compose(self, digest: Digest) -> bytes:
        settings = self._settings
        message = compose(settings, digest, link_for(self._quarantine.index, settings.web, digest.recipient))
        # It quotes spam, and may yet meet our filter, on the primary MX or after a content filter.
        signature = release_signature(self.key, canonical(message, settings.site), digest.recipient)
        return b"%b: %b\r\n%b" % (RELEASE_HEADER, signature, message)


def send_envelope(smtp: SmtpClient, settings: Settings, recipient: str, token: str | None = None) -> None:
    """Send MAIL and RCPT. With a token, a bounce comes to the daemon. Without, it goes to `digest.sender`."""
    options = [] if recipient.isascii() else [b"SMTPUTF8"]
    to = [Recipient(recipient.encode())]
    sender = sender_for(settings, recipient)
    if token:
        # The domain is spelt as in the MTA's tables, unless the settings name the sender.
        domain, own_domain = sender.rpartition("@")[2], recipient.rpartition("@")[2]
        sender = return_path(token, own_domain if normal_domain(own_domain) == domain else domain)
        smtp.send_envelope(sender.encode(), [*options, b"RET=HDRS"], to)  # RFC 3461, 4.3.
        return
    try:
        smtp.send_envelope(sender.encode(), options, to)
    except Refused:  # The null sender needs no mailbox (RFC 5321, 4.5.5).
        smtp.reset()
        smtp.send_envelope(b"", options, to)
