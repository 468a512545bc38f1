"""This module delivers a held message to one recipient, through the MTA's listener that has no milter."""

from collections.abc import Iterator
from contextlib import suppress

from spamicity.mail.canonical import canonical
from spamicity.mail.received import client_of
from spamicity.mail.rewrite import rewrite_message
from spamicity.protocols.smtp_client import Refused, submit
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.envelope import Envelope
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.quarantine.release_signature import RELEASE_HEADER, release_signature
from spamicity.store.copies import Copy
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
        copy = quarantine.copy(id, recipient)
        if copy.state is CopyState.RELEASED:
            return False
        with quarantine.index.writing():
            pass  # A database that cannot record the release must show that before the mail goes out.
        _deliver(quarantine, copy)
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


def _deliver(quarantine: Quarantine, copy: Copy) -> None:
    server = quarantine.settings.release.smtp
    with Ledger(quarantine.settings) as ledger:
        key = ledger.state().key
    with quarantine.open(copy.id) as (envelope, file):
        start = file.tell()
        client = client_of(file.readline())
        file.seek(start)
        content = canonical(file, quarantine.settings.site)
        for recipient in _destinations(quarantine, envelope, copy):
            file.seek(start)
            signature = release_signature(key, content, recipient.key)
            # A sender's own `X-Spam-Flag` would file the released message as junk.
            blocks = rewrite_message(file, [(RELEASE_HEADER, signature)], remove_forged=True)
            try:
                submit(server, client, envelope.sender, envelope.options, [recipient], blocks)
            except (OSError, Refused) as error:
                raise ReleaseFailed(
                    f"{copy.id} is still held for {copy.recipient}: {server.host_port}: {describe(error)}"
                ) from None


def _destinations(quarantine: Quarantine, envelope: Envelope, copy: Copy) -> Iterator[Recipient]:
    for route in copy.routes:
        if route.members is None:
            yield envelope.recipient(route.address)
        for member in route.members or ():
            yield Recipient(quarantine.directory.spell(member).encode())
