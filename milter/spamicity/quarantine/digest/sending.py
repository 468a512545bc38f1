"""Sending the digests that are due. A copy counts as listed only once the MTA has accepted its digest."""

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


class Digested(NamedTuple):
    recipient: str
    listed: int
    problem: str = ""


def due_digests(quarantine: Quarantine) -> Iterator[Digested]:
    """What `send_digests` would send."""
    for recipient in _recipients(quarantine):
        if letter := _letter(quarantine, recipient):
            yield Digested(recipient, len(letter.messages))


def send_digests(quarantine: Quarantine) -> Iterator[Digested]:
    """Goes on after a refusal, but not if the MTA cannot be reached."""
    for recipient in _recipients(quarantine):
        with quarantine.index.lock(f"digest {recipient}") as is_locked:
            if not (is_locked and (letter := _letter(quarantine, recipient))):
                continue
            try:
                _send(quarantine.settings, _deliverable(quarantine, letter), _message(quarantine, letter))
            except Refused as error:
                yield Digested(recipient, 0, f"no digest went to {recipient}: {error}")
                continue
            ids = [message.id for message in letter.messages]
            quarantine.index.record_digest(recipient, ids, _this_host(quarantine.settings))
        yield Digested(recipient, len(letter.messages))


def send_envelope(smtp: SmtpClient, settings: Settings, recipient: str) -> None:
    """An MTA may refuse a sender that has no mailbox, but it must take the null sender (RFC 5321, 4.5.5)."""
    options, to = [] if recipient.isascii() else [b"SMTPUTF8"], [Recipient(recipient.encode())]
    try:
        smtp.send_envelope(sender_for(settings, recipient).encode(), options, to)
    except Refused:
        smtp.reset()
        smtp.send_envelope(b"", options, to)


def _recipients(quarantine: Quarantine) -> list[str]:
    endings = tuple(f"@{normal_domain(domain.lstrip('@'))}" for domain in quarantine.settings.digest.domains)
    recipients = quarantine.index.undigested_recipients()
    return [recipient for recipient in recipients if address_key(recipient).endswith(endings or "")]


def _letter(quarantine: Quarantine, recipient: str) -> Digest | None:
    index = quarantine.index
    if index.other_host_sent_digest(recipient, _this_host(quarantine.settings)):
        return None
    ids = index.undigested_ids(recipient)
    messages = index.get_many(ids[: quarantine.settings.digest.most_listed])
    return Digest(recipient, messages, len(ids) - len(messages)) if messages else None


def _this_host(settings: Settings) -> str:
    return f"{socket.gethostname()}:{settings.state_dir}" if settings.database else ""


def _message(quarantine: Quarantine, letter: Digest) -> bytes:
    settings = quarantine.settings
    message = compose(settings, letter, link_for(quarantine.index, settings.web, letter.recipient))
    # It quotes spam, and may yet meet our filter, on the primary MX or after a content filter.
    with Ledger(settings) as ledger:
        proof = release_signature(ledger.state().key, canonical(message, settings.site), letter.recipient)
    return b"%b: %b\r\n%b" % (RELEASE_HEADER, proof, message)


def _deliverable(quarantine: Quarantine, letter: Digest) -> str:
    """Postfix knows an international domain only in the spelling that its tables have."""
    if "xn--" in letter.recipient:
        with suppress(NotHeld), quarantine.open(letter.messages[0].id) as (envelope, _):
            recipient = envelope.recipient(letter.recipient)
            return readable(recipient.resolved or recipient.path)
    return letter.recipient


def _send(settings: Settings, recipient: str, message: bytes) -> None:
    route = settings.release.smtp
    with ExitStack() as session:
        try:
            smtp = session.enter_context(smtp_session(route, HELO_NAME))
        except OSError as error:
            raise SpamicityError(
                f"digests cannot be sent: {route.host_port}: {describe(error)}; check release.smtp"
            ) from None
        try:
            send_envelope(smtp, settings, recipient)
            smtp.send_message([message])
        except OSError as error:
            raise Refused(describe(error)) from None
