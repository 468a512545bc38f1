"""This module reviews held mail: a released message is learned as ham, and a confirmed one as spam."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from spamicity.classifier.lessons import Trust
from spamicity.feedback.admission import admit
from spamicity.feedback.taste import record_reviewed_taste
from spamicity.mail.address import address_key
from spamicity.mail.canonical import canonical
from spamicity.people.names import resolve_names
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.quarantine.reconcile import FOLDER_REVIEWER, reconcile
from spamicity.quarantine.release import release
from spamicity.store.engine import Row, StoreError
from spamicity.store.held import CopyState
from spamicity.training.trainer import LabelledMessage, Outcome, open_trainer
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe

_LOCK_TIMEOUT = 1.0  # A person is waiting; what cannot be learned now is learned later.


class Result(StrEnum):
    """A result says how the review of one recipient's copy ended."""

    RELEASED = "released"
    CONFIRMED = "confirmed"
    ALREADY_RELEASED = "already released"
    FAILED = "failed"


class Review(NamedTuple):
    """This is the review of one recipient's copy of a held message."""

    id: str
    recipient: str
    result: Result
    problem: str = ""


def review(
    quarantine: Quarantine, id: str, recipients: Sequence[str], state: CopyState, reviewer: str
) -> list[Review]:
    """Release or confirm the copies of `recipients`; with none given, those that are still held.

    Call `try_learn_reviews` afterwards.
    """
    message = quarantine.message(id)
    names = {address_key(name): name for name in message.copies}
    recipients = [names.get(address_key(recipient.strip()), recipient) for recipient in recipients]
    if unknown := [recipient for recipient in recipients if recipient not in message.copies]:
        raise NotHeld(f"{message.id} was not sent to {unknown[0]}, but to {', '.join(message.copies)}")
    recipients = recipients or message.recipients(CopyState.HELD) or message.recipients(None)
    act = _release if state is CopyState.RELEASED else _confirm
    reviews = [act(quarantine, message.id, recipient, reviewer) for recipient in recipients]
    reviewed = [each.recipient for each in reviews if each.result in (Result.RELEASED, Result.CONFIRMED)]
    record_reviewed_taste(quarantine, message.id, reviewed, state, reviewer)
    return reviews


def review_filed(quarantine: Quarantine) -> list[Review]:
    """Act on what the postmaster moved into the ham and spam subfolders."""
    return [
        _release(quarantine, id, recipient, FOLDER_REVIEWER)
        for id in reconcile(quarantine)
        for recipient, state in quarantine.message(id).copies.items()
        if state is not CopyState.RELEASED
    ]


def try_learn_reviews(quarantine: Quarantine) -> Counter[Outcome]:
    """Learn the reviews that are not yet lessons. If the ledger is busy or failing, they wait."""
    try:
        return learn_reviews(quarantine, _LOCK_TIMEOUT)
    except StoreError as error:
        log.warning(f"the review is recorded, and will be learned later: {error}")
        return Counter()


def learn_reviews(quarantine: Quarantine, lock_timeout: float) -> Counter[Outcome]:
    if not (reviews := quarantine.index.untaught_reviews()):
        return Counter()
    # A link of format 1 named any address, and not always the one that its person goes by.
    people = resolve_names(quarantine.settings, (row[3] for row in reviews if _is_by_link(row)))
    names = {reviewer: person.name for reviewer, person in people.items()}
    with open_trainer(quarantine.settings, lock_timeout) as trainer:
        reviews = quarantine.index.untaught_reviews()  # Another host may have learned them meanwhile.
        outcomes = admit(trainer, quarantine.settings, _read_reviewed(quarantine, reviews, names))
    quarantine.index.mark_taught(reviews)
    return outcomes


def _read_reviewed(
    quarantine: Quarantine, reviews: Sequence[Row], names: Mapping[str, str]
) -> Iterator[LabelledMessage]:
    for row in reviews:
        id, _, state, reviewer = row
        try:
            is_spam = state == CopyState.CONFIRMED
            if is_spam and quarantine.message(id).recipients(CopyState.RELEASED):
                continue  # Somebody wanted it, and losing ham is the worse mistake.
            with quarantine.open(id) as (_, file):
                content = canonical(file, quarantine.settings.site)
        except (NotHeld, OSError) as error:
            log.warning(f"{id} was not learned: {describe(error)}")
            continue
        name, is_postmasters = names.get(reviewer, reviewer), not _is_by_link(row)
        yield LabelledMessage(content, is_spam, Trust.REPORTED, "quarantine", name, None, is_postmasters)


def _is_by_link(review: Row) -> bool:
    """Tell a person's review from the postmaster's, who goes by a login name and has no cap."""
    _, recipient, _, reviewer = review
    return bool(reviewer == recipient or "@" in reviewer)


def _release(quarantine: Quarantine, id: str, recipient: str, reviewer: str) -> Review:
    try:
        released = release(quarantine, id, recipient, reviewer)
    except (SpamicityError, OSError) as error:
        return Review(id, recipient, Result.FAILED, describe(error))
    return Review(id, recipient, Result.RELEASED if released else Result.ALREADY_RELEASED)


def _confirm(quarantine: Quarantine, id: str, recipient: str, reviewer: str) -> Review:
    with quarantine.index.writing():
        if quarantine.copy(id, recipient).state is CopyState.RELEASED:
            return Review(id, recipient, Result.ALREADY_RELEASED)
        quarantine.index.review(id, recipient, CopyState.CONFIRMED, reviewer)
    quarantine.move_to_subfolder(id)
    return Review(id, recipient, Result.CONFIRMED)
