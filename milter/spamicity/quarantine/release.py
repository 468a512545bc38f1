"""Giving a held message to one of its recipients, through the MTA's listener that has no milter of ours."""

import re
import smtplib
import socket
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import IO

from spamicity.errors import SpamicityError, describe
from spamicity.message.canonical import canonical
from spamicity.quarantine.envelope import Envelope, recipient_key
from spamicity.quarantine.vault import Vault
from spamicity.quarantine.voucher import VOUCHER_HEADER, voucher
from spamicity.rewrite import marked
from spamicity.settings.values import Address
from spamicity.store.database import StoreError
from spamicity.store.held import State
from spamicity.store.ledger import Ledger
from spamicity.text import readable

_TIMEOUT = 60
_BLOCK = 1 << 20
_KEPT_OPTIONS = (b"BODY=8BITMIME", b"SMTPUTF8")


class ReleaseFailed(SpamicityError):
    pass


def release(vault: Vault, id: str, recipient: str, reviewer: str) -> bool:
    """False if it had been released to them before. Whatever goes wrong, the message stays held."""
    is_delivered = False
    try:
        # The turn lasts until the MTA has the message, so two who release it at once deliver it once.
        with vault.index.writing():
            if vault.message(id).copies[recipient] is State.RELEASED:
                return False
            vault.index.review(id, recipient, State.RELEASED, reviewer)
            _deliver(vault, id, recipient)
            is_delivered = True
    except StoreError as error:
        if not is_delivered:
            raise
        raise ReleaseFailed(
            f"{id} was delivered to {recipient}, but is still listed as held: {error}"
        ) from None
    vault.shelve(id)
    return True


def connect(route: Address) -> smtplib.SMTP:
    try:
        smtp = smtplib.SMTP(route.host, route.port, socket.gethostname(), _TIMEOUT)
    except smtplib.SMTPConnectError as error:  # Its own text is a Python tuple.
        text = error.smtp_error if isinstance(error.smtp_error, bytes) else error.smtp_error.encode()
        raise ConnectionError(f"refused with {error.smtp_code} {readable(text)}") from None
    smtp.ehlo()
    return smtp


def _deliver(vault: Vault, id: str, recipient: str) -> None:
    route = vault.settings.release.smtp
    with vault.open(id) as (envelope, file):
        # A sender's own `X-Spam-Flag` would file the released message as junk.
        blocks = marked(file, [(VOUCHER_HEADER, _proof(vault, file, recipient))], remove_forged=True)
        address = next(each for each in envelope.recipients if recipient_key(each) == recipient)
        try:
            _send(route, envelope, address, blocks)
        except (OSError, ReleaseFailed) as error:
            raise ReleaseFailed(
                f"{id} is still held for {recipient}: {route.host_port}: {describe(error)}"
            ) from None


def _proof(vault: Vault, file: IO[bytes], recipient: str) -> bytes:
    if not vault.settings.database:
        return b"yes"
    start = file.tell()
    content = canonical(file, vault.settings.site)
    file.seek(start)
    with Ledger(vault.settings) as ledger:
        return voucher(ledger.state().key, content, recipient)


def _send(route: Address, envelope: Envelope, recipient: bytes, blocks: Iterable[bytes]) -> None:
    """smtplib's own `sendmail` takes neither raw addresses nor a file."""
    if re.search(rb"[\0\r\n]", envelope.sender + recipient):
        raise ReleaseFailed("an address in its envelope has a line break")
    options = b"".join(
        b" " + option for option in map(bytes.upper, envelope.options) if option in _KEPT_OPTIONS
    )
    with closing(connect(route)) as smtp:
        _ask(smtp, b"MAIL FROM:<%b>%b" % (envelope.sender, options), 2)
        _ask(smtp, b"RCPT TO:<%b>" % recipient, 2)
        _ask(smtp, b"DATA", 3)
        pending = b""
        for block in _stuffed(blocks):
            pending += block
            if len(pending) > _BLOCK:
                smtp.send(pending)
                pending = b""
        try:
            _ask(smtp, pending + b".", 2)
        except OSError as error:
            raise ReleaseFailed(
                f"{describe(error)} at the message's end, so it may have been delivered"
            ) from None
        with suppress(OSError):
            smtp.quit()


def _ask(smtp: smtplib.SMTP, line: bytes, wanted_class: int) -> None:
    smtp.send(line + b"\r\n")
    code, text = smtp.getreply()
    if code // 100 != wanted_class:
        raise ReleaseFailed(f"refused with {code} {readable(text)}")


def _stuffed(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """As SMTP's DATA, but for the final dot. A block may end anywhere."""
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
