"""This module learns as ham the mail that its recipient answered, from the token hashes in the sample."""

from collections import Counter

from spamicity.classifier.lessons import Trust
from spamicity.feedback.admission import admit
from spamicity.settings.schema import Settings
from spamicity.store.answers import Answers
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.held import HeldIndex
from spamicity.store.ledger import ANSWERED, answered_identity
from spamicity.store.sample import MailSample
from spamicity.store.waiting import WaitingLessons
from spamicity.training.tokenizing import as_content, token_format
from spamicity.training.trainer import LabelledMessage, Outcome, open_trainer


def learn_answered(settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> Counter[Outcome]:
    with MailSample(settings, lock_timeout) as sample, HeldIndex(settings, lock_timeout) as index:
        answers = Answers(index).find(sample.message_hashes())
        answerers: dict[int | None, set[str]] = {}
        for answer in answers:
            answerers.setdefault(answer.message_hash, set()).add(answer.person.lower())
        sampled = sample.find(list({answer.message_hash for answer in answers}))
        # Anyone can copy an id into a message of their own, but only after the real one was sent.
        first = {each.message_hash: each for each in sorted(sampled, key=lambda each: -each.seen_at)}
        answered = [
            (message, person)
            for message in sampled
            if message.identity == first[message.message_hash].identity
            for person in sorted(answerers[message.message_hash].intersection(message.people.split("\n")))
        ]
        if not answered:
            return Counter()
        with open_trainer(settings, lock_timeout) as trainer:
            identities = [message.identity for message, _ in answered]
            entries = trainer.ledger.entries_of(identities) + WaitingLessons(trainer.ledger).of(identities)
            labelled = {entry.identity for entry in entries}  # A label outranks an answer.
            current = token_format(trainer.model)
            messages = [
                LabelledMessage(
                    as_content(current, each.hashes),
                    False,
                    Trust.FILED,
                    ANSWERED,
                    person,
                    answered_identity(each.identity),
                )
                for each, person in answered
                if each.token_format == current and each.identity not in labelled
            ]
            outcomes = admit(trainer, settings, messages)
        sample.clear_message_hashes([each.message_hash for each, _ in answered if each.message_hash])
    return outcomes
