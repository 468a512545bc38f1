"""Sending the digests that are due. A copy counts as listed only once the MTA has accepted its digest."""

import socket
import time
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

_UNLISTED = "state = 'held' AND digested_at IS NULL"
# Another host's digest within so many seconds was this same cron job's, whatever has been held since.
_SAME_ROUND = 15 * 60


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
        with quarantine.index.claim(f"digest {recipient}") as is_ours:
            if not (is_ours and (letter := _letter(quarantine, recipient))):
                continue
            try:
                _send(quarantine.settings, _deliverable(quarantine, letter), _message(quarantine, letter))
            except Refused as error:
                yield Digested(recipient, 0, f"no digest went to {recipient}: {error}")
                continue
            with quarantine.index.writing():
                _record(quarantine, letter)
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
    rows = quarantine.index.run(
        f"SELECT DISTINCT recipient FROM held_copies WHERE {_UNLISTED} ORDER BY recipient"
    )
    return [recipient for (recipient,) in rows if address_key(recipient).endswith(endings or "")]


def _letter(quarantine: Quarantine, recipient: str) -> Digest | None:
    index = quarantine.index
    if index.run(
        "SELECT 1 FROM digests WHERE recipient = ? AND host <> ? AND sent_at > ?",
        [recipient, _this_host(quarantine.settings), time.time() - _SAME_ROUND],
    ):
        return None
    query = f"SELECT id FROM held_copies JOIN held USING (id) WHERE recipient = ? AND {_UNLISTED}"
    ids = [id for (id,) in index.run(f"{query} ORDER BY score, id", [recipient])]
    messages = index.get_many(ids[: quarantine.settings.digest.most_listed])
    return Digest(recipient, messages, len(ids) - len(messages)) if messages else None


def _record(quarantine: Quarantine, letter: Digest) -> None:
    now = time.time()
    quarantine.index.run_many(
        "UPDATE held_copies SET digested_at = ? WHERE id = ? AND recipient = ?",
        [(now, message.id, letter.recipient) for message in letter.messages],
    )
    quarantine.index.run(
        "DELETE FROM digests WHERE recipient = ? OR sent_at < ?", [letter.recipient, now - _SAME_ROUND]
    )
    quarantine.index.run(
        "INSERT INTO digests VALUES (?, ?, ?)", [letter.recipient, now, _this_host(quarantine.settings)]
    )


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
