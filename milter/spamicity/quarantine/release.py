"""This module delivers a held message to one recipient, through the MTA's listener that has no milter."""

from contextlib import suppress

from spamicity.mail.address import address_key
from spamicity.mail.canonical import canonical
from spamicity.mail.received import client_of
from spamicity.mail.rewrite import rewrite_message
from spamicity.protocols.smtp_client import Refused, submit
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.quarantine.release_signature import RELEASE_HEADER, release_signature
from spamicity.store.engine import StoreError
from spamicity.store.held import CopyState
from spamicity.store.ledger import Ledger
from spamicity.util.errors import SpamicityError, describe

_LOCK_TIMEOUT = 10.0  # We wait this many seconds for another release of the same copy.


class ReleaseFailed(SpamicityError):
    """A release failed or could not be recorded. The message says whether the mail went out."""


def release(quarantine: Quarantine, id: str, recipient: str, reviewer: str) -> bool:
    """Release one copy, or return False if it was released before. After any failure it is still held."""
    with quarantine.index.lock(f"release {id} {recipient}", _LOCK_TIMEOUT) as is_locked:
        if not is_locked:
            raise ReleaseFailed(f"{id} is being released to {recipient} by another process")
        if quarantine.message(id).copies[recipient] is CopyState.RELEASED:
            return False
        with quarantine.index.writing():
            pass  # A database that cannot record the release must show that before the mail goes out.
        _deliver(quarantine, id, recipient)
        try:
            with quarantine.index.writing():
                quarantine.index.review(id, recipient, CopyState.RELEASED, reviewer)
        except StoreError as error:
            raise ReleaseFailed(
                f"{id} was delivered to {recipient}, but is still listed as held: {error}"
            ) from None
    with suppress(NotHeld):  # It was purged meanwhile.
        quarantine.move_to_subfolder(id)
    return True


def _deliver(quarantine: Quarantine, id: str, name: str) -> None:
    server = quarantine.settings.release.smtp
    with Ledger(quarantine.settings) as ledger:
        key = ledger.state().key
    with quarantine.open(id) as (envelope, file):
        recipient = envelope.recipient(name)
        start = file.tell()
        client = client_of(file.readline())
        file.seek(start)
        signature = release_signature(key, canonical(file, quarantine.settings.site), address_key(name))
        file.seek(start)
        # A sender's own `X-Spam-Flag` would file the released message as junk.
        blocks = rewrite_message(file, [(RELEASE_HEADER, signature)], remove_forged=True)
        try:
            submit(server, client, envelope.sender, envelope.options, [recipient], blocks)
        except (OSError, Refused) as error:
            raise ReleaseFailed(
                f"{id} is still held for {name}: {server.host_port}: {describe(error)}"
            ) from None
