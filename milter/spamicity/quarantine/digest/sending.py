"""This module sends the digests that are due. A copy counts as listed once the MTA accepts its digest."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from spamicity.mail.address import address_key, normal_domain
from spamicity.mail.canonical import canonical
from spamicity.protocols.smtp_client import Refused, SmtpClient, smtp_session
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.digest import HELO_NAME
from spamicity.quarantine.digest.message import Digest, compose, sender_for
from spamicity.quarantine.links import link_for
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.quarantine.release_signature import RELEASE_HEADER, release_signature
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import readable


class DigestResult(NamedTuple):
    """This says how many messages a recipient's digest listed, or why it could not be sent."""

    recipient: str
    listed: int
    problem: str = ""


def due_digests(quarantine: Quarantine) -> Iterator[DigestResult]:
    """Yield what `send_digests` would send."""
    for recipient in _find_recipients(quarantine):
        if digest := _next_digest(quarantine, recipient):
            yield DigestResult(recipient, len(digest.messages))


def send_digests(quarantine: Quarantine) -> Iterator[DigestResult]:
    """Send each digest that is due. A refusal affects only its own, but an unreachable MTA ends the run."""
    for recipient in _find_recipients(quarantine):
        with quarantine.index.lock(f"digest {recipient}") as is_locked:
            if not (is_locked and (digest := _next_digest(quarantine, recipient))):
                continue
            try:
                _send(quarantine, digest)
            except Refused as error:
                yield DigestResult(recipient, 0, f"no digest went to {recipient}: {error}")
                continue
            ids = [message.id for message in digest.messages]
            quarantine.index.record_digest(recipient, ids, _this_host(quarantine.settings))
        yield DigestResult(recipient, len(digest.messages))


def send_envelope(smtp: SmtpClient, settings: Settings, recipient: str) -> None:
    """Send MAIL and RCPT. If our sender is refused, use the null sender (RFC 5321, 4.5.5)."""
    options, to = [] if recipient.isascii() else [b"SMTPUTF8"], [Recipient(recipient.encode())]
    try:
        smtp.send_envelope(sender_for(settings, recipient).encode(), options, to)
    except Refused:
        smtp.reset()
        smtp.send_envelope(b"", options, to)


def _find_recipients(quarantine: Quarantine) -> list[str]:
    domains = tuple(f"@{normal_domain(domain.lstrip('@'))}" for domain in quarantine.settings.digest.domains)
    recipients = quarantine.index.undigested_recipients()
    return [recipient for recipient in recipients if address_key(recipient).endswith(domains or "")]


def _next_digest(quarantine: Quarantine, recipient: str) -> Digest | None:
    index = quarantine.index
    if index.other_host_sent_digest(recipient, _this_host(quarantine.settings)):
        return None
    ids = index.undigested_ids(recipient)
    messages = index.get_many(ids[: quarantine.settings.digest.most_listed])
    return Digest(recipient, messages, len(ids) - len(messages)) if messages else None


def _this_host(settings: Settings) -> str:
    return f"{socket.gethostname()}:{settings.state_dir}" if settings.database else ""


def _compose_signed(quarantine: Quarantine, digest: Digest) -> bytes:
    settings = quarantine.settings
    message = compose(settings, digest, link_for(quarantine.index, settings.web, digest.recipient))
    # It quotes spam, and may yet meet our filter, on the primary MX or after a content filter.
    with Ledger(settings) as ledger:
        signature = release_signature(ledger.state().key, canonical(message, settings.site), digest.recipient)
    return b"%b: %b\r\n%b" % (RELEASE_HEADER, signature, message)


def _delivery_address(quarantine: Quarantine, digest: Digest) -> str:
    """Return the recipient as the MTA spelt it. Postfix knows an IDN only in the spelling of its tables."""
    if "xn--" in digest.recipient:
        with suppress(NotHeld), quarantine.open(digest.messages[0].id) as (envelope, _):
            recipient = envelope.recipient(digest.recipient)
            return readable(recipient.resolved or recipient.path)
    return digest.recipient


def _send(quarantine: Quarantine, digest: Digest) -> None:
    recipient, message = _delivery_address(quarantine, digest), _compose_signed(quarantine, digest)
    server = quarantine.settings.release.smtp
    with ExitStack() as session:
        try:
            smtp = session.enter_context(smtp_session(server, HELO_NAME))
        except OSError as error:
            raise SpamicityError(
                f"digests cannot be sent: {server.host_port}: {describe(error)}; check release.smtp"
            ) from None
        try:
            send_envelope(smtp, quarantine.settings, recipient)
            smtp.send_message([message])
        except OSError as error:
            raise Refused(describe(error)) from None
