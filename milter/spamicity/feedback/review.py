"""Reviewing held mail: a release teaches ham, and a confirmation teaches spam."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from spamicity import log
from spamicity.bayes.lessons import Trust
from spamicity.errors import SpamicityError, describe
from spamicity.feedback.allowance import Allowance
from spamicity.learning.trainer import Outcome, Teaching, Trainer, training
from spamicity.message.address import address_key
from spamicity.message.canonical import canonical
from spamicity.quarantine.release import release
from spamicity.quarantine.survey import FILER, survey
from spamicity.quarantine.vault import NotHeld, Vault
from spamicity.store.database import Row, StoreError
from spamicity.store.held import State

_PATIENCE = 1.0  # A person is waiting; a lesson that cannot be taught now is taught later.


class Result(StrEnum):
    RELEASED = "released"
    CONFIRMED = "confirmed"
    ALREADY_RELEASED = "already released"
    FAILED = "failed"


class Review(NamedTuple):
    id: str
    recipient: str
    result: Result
    problem: str = ""


def review(vault: Vault, id: str, recipients: Sequence[str], state: State, reviewer: str) -> list[Review]:
    """Release or confirm the copies of `recipients`; with none given, those that are still held.

    Call `teach_reviews` afterwards.
    """
    message = vault.message(id)
    names = {address_key(name): name for name in message.copies}
    recipients = [names.get(address_key(recipient.strip()), recipient) for recipient in recipients]
    if strangers := [recipient for recipient in recipients if recipient not in message.copies]:
        raise NotHeld(f"{message.id} was not sent to {strangers[0]}, but to {', '.join(message.copies)}")
    recipients = recipients or message.recipients(State.HELD) or message.recipients(None)
    act = _release if state is State.RELEASED else _confirm
    return [act(vault, message.id, recipient, reviewer) for recipient in recipients]


def review_filed(vault: Vault) -> list[Review]:
    """Act on what the postmaster moved into the ham and spam subfolders."""
    return [
        _release(vault, id, recipient, FILER)
        for id in survey(vault)
        for recipient, state in vault.message(id).copies.items()
        if state is not State.RELEASED
    ]


def teach_reviews(vault: Vault) -> Counter[Outcome]:
    """Teach the reviews that are not yet lessons. If the ledger is busy or failing, they wait."""
    try:
        return deliver_reviews(vault, _PATIENCE)
    except StoreError as error:
        log.warning(f"the review is recorded, and will be learned later: {error}")
        return Counter()


def deliver_reviews(vault: Vault, patience: float) -> Counter[Outcome]:
    if not untaught_reviews(vault):
        return Counter()
    with training(vault.settings, patience) as trainer:
        reviews = untaught_reviews(vault)  # Another host may have taught them while we waited.
        outcomes = teach_from(vault, trainer, reviews)
    mark_taught(vault, reviews)
    return outcomes


def untaught_reviews(vault: Vault) -> list[Row]:
    """Releases come last, so that one outweighs any confirmation of the same message."""
    return vault.index.run(
        """SELECT id, recipient, state, reviewer FROM held_copies
        WHERE taught = 0 AND state IN ('confirmed', 'released') ORDER BY state, reviewed_at"""
    )


def teach_from(vault: Vault, trainer: Trainer, reviews: Sequence[Row]) -> Counter[Outcome]:
    allowance = Allowance(trainer, vault.settings)
    outcomes = trainer.teach(_teachings(vault, reviews, allowance))
    allowance.warn()
    return outcomes


def mark_taught(vault: Vault, reviews: Sequence[Row]) -> None:
    with vault.index.writing():
        query = "UPDATE held_copies SET taught = 1 WHERE id = ? AND recipient = ? AND state = ?"
        vault.index.run_many(query, [row[:3] for row in reviews])


def _teachings(vault: Vault, reviews: Sequence[Row], allowance: Allowance) -> Iterator[Teaching]:
    for id, recipient, state, reviewer in reviews:
        try:
            is_spam = state == State.CONFIRMED
            if is_spam and vault.message(id).recipients(State.RELEASED):
                continue  # Somebody wanted it, and losing ham is the worse mistake.
            with vault.open(id) as (_, file):
                content = canonical(file, vault.settings.site)
        except (NotHeld, OSError) as error:
            log.warning(f"{id} was not learned: {describe(error)}")
            continue
        teaching = Teaching(content, is_spam, Trust.REPORTED, "quarantine", reviewer)
        if reviewer != recipient or allowance.admits(teaching):  # Only the postmaster reviews others' mail.
            yield teaching


def _release(vault: Vault, id: str, recipient: str, reviewer: str) -> Review:
    try:
        released = release(vault, id, recipient, reviewer)
    except (SpamicityError, OSError) as error:
        return Review(id, recipient, Result.FAILED, describe(error))
    return Review(id, recipient, Result.RELEASED if released else Result.ALREADY_RELEASED)


def _confirm(vault: Vault, id: str, recipient: str, reviewer: str) -> Review:
    with vault.index.writing():
        if vault.message(id).copies[recipient] is State.RELEASED:
            return Review(id, recipient, Result.ALREADY_RELEASED)
        vault.index.review(id, recipient, State.CONFIRMED, reviewer)
    vault.shelve(id)
    return Review(id, recipient, Result.CONFIRMED)
