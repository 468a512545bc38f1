"""This module delivers one copy of a held message, through the MTA's listener that has no milter."""

from collections.abc import Sequence
from contextlib import suppress

from spamicity.mail.canonical import canonical
from spamicity.mail.received import client_of
from spamicity.mail.rewrite import Header, rewrite_message
from spamicity.protocols.smtp_client import Refused, submit
from spamicity.quarantine.destinations import find_destinations, routes_after
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.quarantine.release_signature import RELEASE_HEADER, release_signature
from spamicity.store.copies import Copy, save_routes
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
        deliver(quarantine, copy)
        try:
            _record(quarantine, copy, reviewer)
        except StoreError as error:
            raise ReleaseFailed(
                f"{id} was delivered to {recipient}, but is still listed as held: {error}"
            ) from None
    with suppress(NotHeld):  # It was purged meanwhile.
        quarantine.move_to_subfolder(id)
    return True


def _record(quarantine: Quarantine, copy: Copy, reviewer: str) -> None:
    with quarantine.index.writing():
        names = [copy.recipient]
        if (
            copy.owner is None
        ):  # It went to everyone behind the address, who may have their own copies by now.
            now = quarantine.copies(copy.id)
            names = [c.recipient for c in now if any(route.address == copy.recipient for route in c.routes)]
        for name in names:
            quarantine.index.review(copy.id, name, CopyState.RELEASED, reviewer)


def deliver(
    quarantine: Quarantine, copy: Copy, headers: Sequence[Header] = (), subject_tag: str | None = None
) -> None:
    """Submit the copy to each destination apart, as the release signature names one recipient.

    The caller has the copy's lock, and records what became of it.
    """
    server, routes, problems = quarantine.settings.release.smtp, copy.routes, []
    with Ledger(quarantine.settings) as ledger:
        key = ledger.state().key
    with quarantine.open(copy.id) as (envelope, file):
        start = file.tell()
        client = client_of(file.readline())
        file.seek(start)
        content = canonical(file, quarantine.settings.site)
        destinations = list(find_destinations(quarantine.directory, envelope, copy))
        for destination in destinations:
            recipient, options = destination.recipient, envelope.options
            if destination.member and not recipient.path.isascii() and b"SMTPUTF8" not in options:
                options = [*options, b"SMTPUTF8"]
            file.seek(start)
            signature = release_signature(key, content, recipient.key)
            # A sender's own `X-Spam-Flag` would file the released message as junk.
            blocks = rewrite_message(file, [(RELEASE_HEADER, signature), *headers], True, subject_tag)
            try:
                submit(server, client, envelope.sender, options, [recipient], blocks)
            except (OSError, Refused) as error:
                problems.append(f"{recipient.key}: {server.host_port}: {describe(error)}")
                if isinstance(error, OSError):
                    break
            else:
                if len(destinations) > 1:
                    routes = routes_after(routes, destination)
                    save_routes(quarantine.index, copy, routes)
    if problems:
        raise ReleaseFailed(f"{copy.id} is still held for {problems[0]}")
