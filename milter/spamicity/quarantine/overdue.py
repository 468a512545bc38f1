"""This module delivers, tagged as spam, the copies that reach the age limit with nobody told of them."""

from collections.abc import Collection
from contextlib import suppress

from spamicity.mail.rewrite import FLAG_HEADER
from spamicity.quarantine.limits import Problem, overdue_copies
from spamicity.quarantine.purge import tidy_files
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.quarantine.release import deliver
from spamicity.store.held import CopyState
from spamicity.store.held_limits import delete_copies
from spamicity.util.errors import SpamicityError, describe


def deliver_overdue(quarantine: Quarantine, keep: Collection[str]) -> tuple[Problem | None, Problem | None]:
    """Deliver and delete each overdue copy. Return reports of those that went and of those that stay."""
    settings = quarantine.settings.quarantine
    delivered, failures = 0, []
    overdue = overdue_copies(quarantine.index, settings)
    for id, recipient in overdue:
        try:
            delivered += id not in keep and _deliver_copy(quarantine, id, recipient)
        except (SpamicityError, OSError) as error:
            failures.append(describe(error))
    tidy_files(quarantine, {id for id, _ in overdue})
    untold = f"copies held for over {settings.max_days:g} days that nobody was told of"
    went = Problem(
        f"{untold} were delivered tagged as spam: {delivered:,}",
        "see that `spamicity quarantine digest` runs daily, and that its digests arrive",
    )
    stay = Problem(
        f"{untold} could not be delivered, and stay: {len(failures):,} ({''.join(failures[:1])})",
        "release them, or remove them with `spamicity quarantine delete`",
    )
    return went if delivered else None, stay if failures else None


def _deliver_copy(quarantine: Quarantine, id: str, recipient: str) -> bool:
    """Return False if somebody else has dealt with it meanwhile."""
    # A release takes the same lock, so the copy goes out only once.
    with quarantine.index.lock(f"release {id} {recipient}") as is_locked:
        copy = None
        with suppress(NotHeld):
            copy, score = quarantine.copy(id, recipient), quarantine.message(id).score
        if not (is_locked and copy) or copy.state is not CopyState.HELD or copy.digested_at:
            return False
        if copy.owner is None:  # It could be split among its people while we deliver it.
            raise SpamicityError(quarantine.problem or f"the owner of {id} is not known yet")
        with quarantine.index.writing():
            pass  # A database that cannot record the delivery must show that before the mail goes out.
        headers = [(FLAG_HEADER, b"YES"), (b"X-Spam-Status", b"Yes, score=%.3f note=held-too-long" % score)]
        deliver(quarantine, copy, headers, quarantine.settings.subject_tag)
        delete_copies(quarantine.index, [(id, recipient)])
    return True
