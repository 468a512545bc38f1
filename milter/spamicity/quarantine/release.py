"""Giving a held message to one of its recipients, through the MTA's listener that has no milter."""

from contextlib import suppress

from spamicity.errors import SpamicityError, describe
from spamicity.message.address import address_key
from spamicity.message.canonical import canonical
from spamicity.message.hops import client_of
from spamicity.protocols.smtp_client import Refused, submit
from spamicity.quarantine.vault import NotHeld, Vault
from spamicity.quarantine.voucher import VOUCHER_HEADER, voucher
from spamicity.rewrite import marked
from spamicity.store.database import StoreError
from spamicity.store.held import State
from spamicity.store.ledger import Ledger

_WAIT_FOR_OTHER_RELEASE = 10.0


class ReleaseFailed(SpamicityError):
    pass


def release(vault: Vault, id: str, recipient: str, reviewer: str) -> bool:
    """False if it had been released to them before. Whatever goes wrong, the message stays held."""
    with vault.index.claim(f"release {id} {recipient}", _WAIT_FOR_OTHER_RELEASE) as is_ours:
        if not is_ours:
            raise ReleaseFailed(f"{id} is being released to {recipient} by another process")
        if vault.message(id).copies[recipient] is State.RELEASED:
            return False
        with vault.index.writing():
            pass  # A database that cannot record the release must show that before the mail goes out.
        _deliver(vault, id, recipient)
        try:
            with vault.index.writing():
                vault.index.review(id, recipient, State.RELEASED, reviewer)
        except StoreError as error:
            raise ReleaseFailed(
                f"{id} was delivered to {recipient}, but is still listed as held: {error}"
            ) from None
    with suppress(NotHeld):  # It was purged meanwhile.
        vault.shelve(id)
    return True


def _deliver(vault: Vault, id: str, name: str) -> None:
    route = vault.settings.release.smtp
    with Ledger(vault.settings) as ledger:
        key = ledger.state().key
    with vault.open(id) as (envelope, file):
        recipient = envelope.recipient(name)
        start = file.tell()
        client = client_of(file.readline())
        file.seek(start)
        proof = voucher(key, canonical(file, vault.settings.site), address_key(name))
        file.seek(start)
        # A sender's own `X-Spam-Flag` would file the released message as junk.
        blocks = marked(file, [(VOUCHER_HEADER, proof)], remove_forged=True)
        try:
            submit(route, client, envelope.sender, envelope.options, [recipient], blocks)
        except (OSError, Refused) as error:
            raise ReleaseFailed(
                f"{id} is still held for {name}: {route.host_port}: {describe(error)}"
            ) from None
