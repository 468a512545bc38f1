"""Sending the digests that are due. A copy counts as listed only once the MTA has accepted its digest."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from spamicity.errors import SpamicityError, describe
from spamicity.message.address import address_key, normal_domain
from spamicity.message.canonical import canonical
from spamicity.protocols.mail import Recipient
from spamicity.protocols.smtp_client import Refused, SmtpClient, smtp_session
from spamicity.quarantine.digest import HELO_NAME
from spamicity.quarantine.digest.letter import Letter, compose, sender_for
from spamicity.quarantine.links import link_for
from spamicity.quarantine.vault import NotHeld, Vault
from spamicity.quarantine.voucher import VOUCHER_HEADER, voucher
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.text import readable

_UNLISTED = "state = 'held' AND digested_at IS NULL"
# Another host's digest within so many seconds was this same cron job's, whatever has been held since.
_SAME_ROUND = 15 * 60


class Digested(NamedTuple):
    recipient: str
    listed: int
    problem: str = ""


def due_digests(vault: Vault) -> Iterator[Digested]:
    """What `send_digests` would send."""
    for recipient in _recipients(vault):
        if letter := _letter(vault, recipient):
            yield Digested(recipient, len(letter.messages))


def send_digests(vault: Vault) -> Iterator[Digested]:
    """Goes on after a refusal, but not if the MTA cannot be reached."""
    for recipient in _recipients(vault):
        with vault.index.claim(f"digest {recipient}") as is_ours:
            if not (is_ours and (letter := _letter(vault, recipient))):
                continue
            try:
                _send(vault.settings, _deliverable(vault, letter), _message(vault, letter))
            except Refused as error:
                yield Digested(recipient, 0, f"no digest went to {recipient}: {error}")
                continue
            with vault.index.writing():
                _record(vault, letter)
        yield Digested(recipient, len(letter.messages))


def send_envelope(smtp: SmtpClient, settings: Settings, recipient: str) -> None:
    """An MTA may refuse a sender that has no mailbox, but it must take the null sender (RFC 5321, 4.5.5)."""
    options, to = [] if recipient.isascii() else [b"SMTPUTF8"], [Recipient(recipient.encode())]
    try:
        smtp.send_envelope(sender_for(settings, recipient).encode(), options, to)
    except Refused:
        smtp.reset()
        smtp.send_envelope(b"", options, to)


def _recipients(vault: Vault) -> list[str]:
    endings = tuple(f"@{normal_domain(domain.lstrip('@'))}" for domain in vault.settings.digest.domains)
    rows = vault.index.run(f"SELECT DISTINCT recipient FROM held_copies WHERE {_UNLISTED} ORDER BY recipient")
    return [recipient for (recipient,) in rows if address_key(recipient).endswith(endings or "")]


def _letter(vault: Vault, recipient: str) -> Letter | None:
    index = vault.index
    if index.run(
        "SELECT 1 FROM digests WHERE recipient = ? AND host <> ? AND sent_at > ?",
        [recipient, _this_host(vault.settings), time.time() - _SAME_ROUND],
    ):
        return None
    query = f"SELECT id FROM held_copies JOIN held USING (id) WHERE recipient = ? AND {_UNLISTED}"
    ids = [id for (id,) in index.run(f"{query} ORDER BY score, id", [recipient])]
    messages = index.get_many(ids[: vault.settings.digest.most_listed])
    return Letter(recipient, messages, len(ids) - len(messages)) if messages else None


def _record(vault: Vault, letter: Letter) -> None:
    now = time.time()
    vault.index.run_many(
        "UPDATE held_copies SET digested_at = ? WHERE id = ? AND recipient = ?",
        [(now, message.id, letter.recipient) for message in letter.messages],
    )
    vault.index.run(
        "DELETE FROM digests WHERE recipient = ? OR sent_at < ?", [letter.recipient, now - _SAME_ROUND]
    )
    vault.index.run(
        "INSERT INTO digests VALUES (?, ?, ?)", [letter.recipient, now, _this_host(vault.settings)]
    )


def _this_host(settings: Settings) -> str:
    return f"{socket.gethostname()}:{settings.state_dir}" if settings.database else ""


def _message(vault: Vault, letter: Letter) -> bytes:
    settings = vault.settings
    message = compose(settings, letter, link_for(vault.index, settings.web, letter.recipient))
    # It quotes spam, and may yet meet our filter, on the primary MX or after a content filter.
    with Ledger(settings) as ledger:
        proof = voucher(ledger.state().key, canonical(message, settings.site), letter.recipient)
    return b"%b: %b\r\n%b" % (VOUCHER_HEADER, proof, message)


def _deliverable(vault: Vault, letter: Letter) -> str:
    """Postfix knows an international domain only in the spelling that its tables have."""
    if "xn--" in letter.recipient:
        with suppress(NotHeld), vault.open(letter.messages[0].id) as (envelope, _):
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
