"""This module holds the trial, which a lesson must pass before it reaches the site's model.

The trial scores other people's recent mail twice: with the new lesson, and with none of its reporter's
lessons of that class. So it measures all that one reporter has done, however small the steps were.
benchmarks/site.py measures a change to any constant here.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from spamicity.classifier.costs import Action
from spamicity.classifier.lessons import Trust
from spamicity.classifier.model import Model
from spamicity.classifier.thresholds import Judge, Stage, probability
from spamicity.feedback.trial_mail import TrialMessage, cached_hashes, read_lessons, read_sample
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.ledger import Entry, Selection
from spamicity.store.waiting import Reason, WaitingLessons
from spamicity.training.trainer import Trainer

QUORUM = 3  # So many people who report the same mail outweigh the model, and those who said nothing of it.

# Each pair is for ham lessons, then for spam lessons.
_MAX_HARM = 0.005, 0.003  # One person may turn this part of the others' spam, or of their good mail.
_MAX_HARM_OF_AUTO_LEARNING = 0.001  # It is less, as any sender can supply those lessons.
_MIN_SAMPLE = 100, 300  # With fewer of the others' messages the sample is thin, and the ledger adds its own.
_LEDGER_MESSAGES = 300
# The model flatly contradicts a spam lesson that scores this low: with no sample, and with a full one.
_CONTRADICTED_BELOW = -1.0, -4.0
# It contradicts a ham lesson that is familiar spam with this score. While the sample is thin, only a few
# such corrections go on to the trial, as a false positive is the worse mistake.
_CONTRADICTED_ABOVE = 4.5
_TOLERATED_RESCUES = 3

# A quorum may turn more, as much of that is like what they reported. But it must spare each regular sender.
_MAX_HARM_OF_QUORUM = 0.02
_MAX_HARM_TO_SENDER = 0.02
_TOLERATED_OF_SENDER = 6  # In messages. Spam also comes from the domains of good mail.

_MARGIN = 0.5  # A message that comes this close to the threshold counts in part.
_LEDGER_MARGIN = 1.5  # It is wider, as the model is surer of the mail of its lessons' time than of new mail.
_NEGLIGIBLE = 0.02  # In messages.
_HARM_OF_HOLDING = 6  # In messages. So holding one message that is surely good is over a person's limit.
_HISTORY_LENGTH = 100  # A reporter's record is so many of their latest lessons, and as many of the heaviest.
_MAX_COMPARED = 200  # Agreement is sought among so many waiting lessons, and as many learned ones.
_MAX_COMPARED_PER_PERSON = 20
_MIN_SHARED_TEXT = 1 / 3  # Two messages are alike if they share this part of their text's tokens.
_CAMPAIGN_DAYS = 7  # Like mail that came longer before the first report is taken to be wanted.


class _Offer(NamedTuple):
    entry: Entry
    hashes: bytes


class _Harm(NamedTuple):
    """This is how far all of a reporter's lessons turn a message, and the new ones alone."""

    message: TrialMessage
    total: float
    added: float


class Trial:
    """A trial tries one batch of lessons on a copy of the model. Make it while the trainer is open."""

    def __init__(self, trainer: Trainer, settings: Settings) -> None:
        self._ledger, self._settings = trainer.ledger, settings
        self._waiting = WaitingLessons(trainer.ledger)
        self._model = trainer.model.fork()  # It learns each lesson that passes.
        self._judge = Judge(self._model, settings.costs, settings.stages)
        self._lessons: dict[bytes, Entry] = {}  # What `_model` has learned in this trial.
        self._ledger_mail: dict[bool, list[TrialMessage]] = {}
        self.failed: list[tuple[Entry, Reason]] = []
        self.supported: list[Entry] = []  # Other people's lessons that agree with one that passed.

    def try_lessons(self, entries: Sequence[Entry]) -> None:
        """Try lessons that have one reporter and one label. Those that fail are added to `failed`."""
        if self._judge.stage_status.stage is Stage.LEARNING:  # Such a model can judge nothing.
            return
        self._is_spam, self._reporter = entries[0].is_spam, entries[0].reporter
        is_auto_learned = entries[0].trust == Trust.AUTO_LEARNED
        self._max_harm = _MAX_HARM_OF_AUTO_LEARNING if is_auto_learned else _MAX_HARM[self._is_spam]
        record = self._ledger.record_of(self._reporter, self._is_spam, _HISTORY_LENGTH)
        lessons = self._ledger.lessons_of([entry.identity for entry in entries]).values()
        taken_back = [each for each in lessons if each.reporter == self._reporter and each not in record]
        self._base = self._without(
            [entry for entry in record + taken_back if entry.identity not in self._lessons]
        )
        offers = list(map(_Offer, entries, cached_hashes(self._ledger, self._model, entries)))
        doubtful = self._contradicted(offers, record)
        mail = self._mail_of_others(frozenset([self._reporter]))
        if self._is_spam and self._fullness() < 1:
            mail += self._stand_ins(doubtful)
        failed = self._try_in_halves([each for each in offers if each not in doubtful], mail)
        for reason, group in (Reason.HARM, failed), (Reason.CONTRADICTED, doubtful):
            for offer in group:
                if not self._try_with_others(offer, reason):
                    self.failed.append((offer.entry, reason))

    def _try_in_halves(self, offers: list[_Offer], mail: list[TrialMessage]) -> list[_Offer]:
        """Return the offers that fail. Most batches pass whole, which takes one trial."""
        if not offers or self._try(offers, mail, self._is_harmless):
            return []
        if not (half := len(offers) // 2):
            return offers
        return self._try_in_halves(offers[:half], mail) + self._try_in_halves(offers[half:], mail)

    def _try_with_others(self, offer: _Offer, reason: Reason) -> bool:
        """Try a lesson again in the name of all the people who reported like mail."""
        if offer.entry.trust == Trust.AUTO_LEARNED:
            return False
        text = _text_tokens(offer.hashes)
        agreeing = [entry for entry, other in self._others_lessons() if _are_alike(text, other)]
        people = frozenset(entry.reporter for entry in [offer.entry, *agreeing])
        if len(people) < (QUORUM if reason is Reason.CONTRADICTED else 2):
            return False
        start = min(entry.learned_at for entry in [offer.entry, *agreeing]) - _CAMPAIGN_DAYS * DAY

        def is_of_campaign(message: TrialMessage) -> bool:
            is_recent = not message.lesson and message.seen_at > start
            return is_recent and _are_alike(text, _text_tokens(message.hashes))

        def suits_quorum(harms: list[_Harm], mail: list[TrialMessage]) -> bool:
            harms = _one_of_each_text([harm for harm in harms if not is_of_campaign(harm.message)])
            return self._is_harmless(harms, mail, _MAX_HARM_OF_QUORUM) and self._spares_senders(harms, mail)

        mail = self._mail_of_others(people)
        if not self._try([offer], mail, suits_quorum if len(people) >= QUORUM else self._is_harmless):
            return False
        self.supported += agreeing
        return True

    def _try(
        self,
        offers: list[_Offer],
        mail: list[TrialMessage],
        is_acceptable: Callable[[list[_Harm], list[TrialMessage]], bool],
    ) -> bool:
        """Learn the offers if what they do to the mail is acceptable."""
        candidate = self._model.fork()
        learned = {entry.identity: replace(entry) for entry, _ in offers}
        for entry, hashes in offers:
            if old := self._lesson_of(entry.identity):
                candidate.subtract(hashes, old.is_spam, old.weight or 0)
            candidate.learn(learned[entry.identity], hashes)
        if not is_acceptable(list(self._find_harms(candidate, learned, mail)), mail):
            return False
        self._model = candidate
        self._lessons |= learned
        return True

    def _find_harms(
        self, candidate: Model, learned: dict[bytes, Entry], mail: list[TrialMessage]
    ) -> Iterator[_Harm]:
        for message in mail:
            # A message does not come twice. But in a batch, each is evidence against the others.
            if message.identity in self._lessons or (message.identity in learned and len(learned) == 1):
                continue
            turned = partial(self._turned, _LEDGER_MARGIN if message.lesson else _MARGIN)
            own = learned.get(message.identity, message.lesson)
            if not (after := turned(message.score(candidate, own))):
                continue
            score = message.score(self._base, message.lesson)
            if after <= (base := turned(score)) or self._is_reported(message):
                continue
            now = max(base, turned(message.score(self._model, message.lesson)))
            # The sample has no labels, so a message counts as far as it seemed to be of the other class.
            chance = 1 if message.lesson else probability(-score if self._is_spam else score)
            yield _Harm(message, chance * (after - base), chance * max(0, after - now))

    def _is_harmless(self, harms: list[_Harm], mail: list[TrialMessage], limit: float = 0) -> bool:
        size = sum(message.is_spam != self._is_spam for message in mail)
        # However little spam is known, a false positive is worth one missed message.
        return _is_within(harms, max((limit or self._max_harm) * size, 0 if self._is_spam else 1))

    def _spares_senders(self, harms: list[_Harm], mail: list[TrialMessage]) -> bool:
        sizes = Counter(message.sender for message in mail if message.is_spam != self._is_spam)
        return all(
            _is_within(
                [harm for harm in harms if harm.message.sender == sender],
                max(_TOLERATED_OF_SENDER, _MAX_HARM_TO_SENDER * size),
            )
            for sender, size in sizes.items()
            if size > _TOLERATED_OF_SENDER
        )

    def _turned(self, margin: float, score: float) -> float:
        """Return how far, from 0 to 1, this score is on the lessons' side of the threshold; more if held."""
        if self._is_spam and self._judge.verdict(score, "").action > Action.TAG:
            return _HARM_OF_HOLDING
        past = score - self._judge.required
        return min(1.0, max(0.0, 1 + (past if self._is_spam else -past) / margin))

    def _contradicted(self, offers: list[_Offer], record: list[Entry]) -> list[_Offer]:
        fullness = self._fullness()
        weighed = [(offer, self._base.weigh(offer.hashes, exact=False)) for offer in offers]
        if self._is_spam:
            limit = (1 - fullness) * _CONTRADICTED_BELOW[0] + fullness * _CONTRADICTED_BELOW[1]
            return [offer for offer, evidence in weighed if evidence.score < limit]
        if fullness == 1:
            return []
        sure = [offer for offer, each in weighed if each.score >= _CONTRADICTED_ABOVE and not each.doubt]
        rescues = sum(
            self._model.calibration.apply(each.held_out or 0) >= _CONTRADICTED_ABOVE for each in record
        )
        tolerated = [offer for offer in sure if offer.entry.trust >= Trust.REPORTED]
        return [offer for offer in sure if offer not in tolerated[: max(0, _TOLERATED_RESCUES - rescues)]]

    def _fullness(self) -> float:
        """Say, from 0 to 1, how well the sample shows the site's mail of the other class."""
        return min(
            1, sum(each.is_spam != self._is_spam for each in self._sample) / _MIN_SAMPLE[self._is_spam]
        )

    def _stand_ins(self, doubtful: list[_Offer]) -> list[TrialMessage]:
        """Return what the reporter calls spam against the model's word. Others may get such mail too."""
        waiting = self._waiting.find(Selection(self._reporter))
        entries = [each.entry for each in waiting if each.reason is Reason.CONTRADICTED][-_MAX_COMPARED:]
        earlier = map(_Offer, entries, cached_hashes(self._ledger, self._model, entries))
        hashes = {offer.entry.identity: offer.hashes for offer in chain(earlier, doubtful)}
        return [TrialMessage(key, each, False, frozenset([""]), 0) for key, each in hashes.items()]

    def _without(self, record: list[Entry]) -> Model:
        """Return the model without these lessons."""
        model = self._model.fork()
        for entry, hashes in zip(record, cached_hashes(self._ledger, model, record), strict=True):
            model.subtract(hashes, entry.is_spam, entry.weight or 0)
            if entry.replaced_weight is not None:
                model.add(hashes, not entry.is_spam, entry.replaced_weight)
        return model

    def _mail_of_others(self, people: frozenset[str]) -> list[TrialMessage]:
        """Return the mail to try the lessons on. Where the sample is thin, the ledger adds its own."""
        mail = [message for message in self._sample if not message.people <= people]
        if sum(message.is_spam != self._is_spam for message in mail) >= _MIN_SAMPLE[self._is_spam]:
            return mail
        label = not self._is_spam
        if label not in self._ledger_mail:
            self._ledger_mail[label] = read_lessons(self._ledger, self._model, label, _LEDGER_MESSAGES)
        return mail + [each for each in self._ledger_mail[label] if not each.people <= people]

    @cached_property
    def _sample(self) -> list[TrialMessage]:
        return read_sample(self._settings, self._model)

    def _lesson_of(self, identity: bytes) -> Entry | None:
        return self._lessons.get(identity) or self._ledger.lessons_of([identity]).get(identity)

    def _is_reported(self, message: TrialMessage) -> bool:
        """Say whether the model has it under the lessons' label, or all who got it have given it that."""
        lesson = self._lesson_of(message.identity)
        if lesson and lesson.is_spam == self._is_spam:
            return True
        waiting = self._waiting.of([message.identity])
        reporters = {entry.reporter for entry in waiting if entry.is_spam == self._is_spam}
        return bool(reporters) and message.people <= reporters | {self._reporter}

    def _others_lessons(self) -> list[tuple[Entry, set[int]]]:
        """Return other people's recent lessons with this label, each with its text's tokens."""
        entries = [
            *self._waiting.latest_reported(self._is_spam, _MAX_COMPARED_PER_PERSON)[:_MAX_COMPARED],
            *self._ledger.latest_feedback(self._is_spam, _MAX_COMPARED),
            *list(self._lessons.values())[-_MAX_COMPARED:],
            *(entry for entry, _ in self.failed[-_MAX_COMPARED:]),
        ]
        entries = [
            each
            for each in entries
            if each.reporter != self._reporter
            and each.is_spam == self._is_spam
            and each.trust != Trust.AUTO_LEARNED
        ]
        return list(
            zip(entries, map(_text_tokens, cached_hashes(self._ledger, self._model, entries)), strict=True)
        )


def _is_within(harms: list[_Harm], limit: float) -> bool:
    """A reporter who is over the limit, as the mail has changed, can still teach what adds nothing to it."""
    return sum(harm.total for harm in harms) <= limit or sum(harm.added for harm in harms) <= _NEGLIGIBLE


def _one_of_each_text(harms: list[_Harm]) -> list[_Harm]:
    """Count like messages once. Many copies of one text are more often another campaign than wanted mail."""
    kept: list[_Harm] = []
    texts: deque[set[int]] = deque(maxlen=_MAX_COMPARED_PER_PERSON)
    for harm in sorted(harms, key=lambda harm: harm.message.seen_at):
        text = _text_tokens(harm.message.hashes)
        if harm.message.lesson or not any(_are_alike(text, other) for other in texts):
            kept.append(harm)
            texts.append(text)
    return kept


def _text_tokens(hashes: bytes) -> set[int]:
    return {token for token in memoryview(hashes).cast("Q") if token & 3 == 1}


def _are_alike(one: set[int], other: set[int]) -> bool:
    shared = len(one & other)
    return shared > _MIN_SHARED_TEXT * (len(one) + len(other) - shared)
