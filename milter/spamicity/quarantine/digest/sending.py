"""Sending the digests that are due. A copy counts as listed only once the MTA has accepted its digest."""

import socket
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from spamicity.errors import SpamicityError, describe
from spamicity.message.canonical import canonical
from spamicity.quarantine.digest import HELO_NAME
from spamicity.quarantine.digest.letter import Letter, compose, sender_for
from spamicity.quarantine.links import link_for
from spamicity.quarantine.release import connect
from spamicity.quarantine.vault import Vault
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


class _Refused(SpamicityError):
    pass


def due_digests(vault: Vault) -> Iterator[Digested]:
    """What `send_digests` would send."""
    for recipient in _recipients(vault):
        if letter := _letter(vault, recipient):
            yield Digested(recipient, len(letter.messages))


def send_digests(vault: Vault) -> Iterator[Digested]:
    """Goes on after a refusal, but not if the MTA cannot be reached."""
    for recipient in _recipients(vault):
        try:
            # The turn lasts until the MTA has the digest, so two who run at once send it once.
            with vault.index.writing():
                if not (letter := _letter(vault, recipient)):
                    continue
                _record(vault, letter)
                _send(vault.settings, recipient, _message(vault, letter))
        except _Refused as error:
            yield Digested(recipient, 0, f"no digest went to {recipient}: {error}")
        else:
            yield Digested(recipient, len(letter.messages))


def _recipients(vault: Vault) -> list[str]:
    endings = tuple(f"@{domain.lstrip('@').lower()}" for domain in vault.settings.digest.domains)
    rows = vault.index.run(f"SELECT DISTINCT recipient FROM held_copies WHERE {_UNLISTED} ORDER BY recipient")
    return [recipient for (recipient,) in rows if recipient.endswith(endings or "")]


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
    if not settings.database:
        return message
    # It quotes spam, and from a backup MX it has yet to pass the primary's filter.
    with Ledger(settings) as ledger:
        proof = voucher(ledger.state().key, canonical(message, settings.site), letter.recipient)
    return b"%b: %b\r\n%b" % (VOUCHER_HEADER, proof, message)


def _send(settings: Settings, recipient: str, message: bytes) -> None:
    route = settings.release.smtp
    try:
        smtp = connect(route)
    except OSError as error:
        raise SpamicityError(
            f"digests cannot be sent: {route.host_port}: {describe(error)}; check release.smtp"
        ) from None
    with closing(smtp):
        try:
            _expect(smtp.ehlo(HELO_NAME))
            _expect(smtp.mail(sender_for(settings, recipient), [] if recipient.isascii() else ["SMTPUTF8"]))
            # smtplib's own `rcpt` would parse an odd address, and might find another in it.
            _expect(smtp.docmd("RCPT", f"TO:<{recipient}>"))
            _expect(smtp.data(message))
        except OSError as error:
            raise _Refused(describe(error)) from None
        with suppress(OSError):
            smtp.quit()


def _expect(reply: tuple[int, bytes]) -> None:
    code, text = reply
    if code // 100 != 2:
        raise _Refused(f"refused with {code} {readable(text)}")
