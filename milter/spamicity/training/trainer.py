"""This module holds the trainer, the only writer of the ledger. Its changes are all or nothing."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from functools import cached_property, partial
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from spamicity.classifier.calibration import calibrate
from spamicity.classifier.lessons import Trust
from spamicity.classifier.model import Model
from spamicity.mail.canonical import identity
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import (
    Bookmark,
    Entry,
    Ledger,
    ReporterCounts,
    Selection,
    answered_identity,
    new_generation,
)
from spamicity.store.lesson_erasure import delete_entries
from spamicity.store.sample import MailSample
from spamicity.store.snapshot import Snapshot
from spamicity.store.waiting import WaitingLessons
from spamicity.tokenizer import tokens
from spamicity.training import replica
from spamicity.training.learner import Learner, Lessons, label_changes
from spamicity.training.tokenizing import as_content, token_format
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.progress import progress
from spamicity.util.text import printable

ROLLBACK_DAYS = 7
# Later weights depend on earlier lessons, so subtracting is accurate only for a few lessons among many.
_LESSONS_FOR_EACH_SUBTRACTED = 1000


class LabelledMessage(Struct, frozen=True, gc=False):
    """This is a message to learn, with its label and who gave it."""

    content: bytes  # The canonical form.
    is_spam: bool
    trust: Trust
    source: str
    reporter: str
    identity: bytes | None = None  # The content's identity, if a worker has computed it already.
    is_postmasters: bool = False  # The postmaster's own word has no quota and no trial.


class Outcome(StrEnum):
    """An outcome says what the trainer did with one message."""

    LEARNED = "learned"
    KNOWN = "known"
    RELABELLED = "relabelled"
    REFUSED = "refused"  # It was forgotten or undone, or someone more trusted says otherwise.
    WAITING = "waiting"
    FORGOTTEN = "forgotten"
    UNKNOWN = "unknown"


def reporter_key(reporter: str) -> str:
    """Return a reporter's name as the ledger stores it."""
    return printable(reporter).lower()


@contextmanager
def open_trainer(
    settings: Settings, lock_timeout: float = LOCK_TIMEOUT, adopt: bool = False
) -> Iterator["Trainer"]:
    """Take the ledger's write lock. The block's changes are published when it ends, or dropped if it raises.

    A model that has lessons keeps its own settings. With `adopt`, it is first rebuilt with `settings.model`.
    """
    with Ledger(settings, lock_timeout) as ledger:
        with ExitStack() as transaction:
            transaction.enter_context(ledger.writing())
            trainer = Trainer(ledger, settings, adopt)
            yield trainer
            snapshot = trainer.save_state()
            # Readers that see a new generation wait here for its snapshot, rather than work it out.
            with replica.model_lock(settings.state_dir):
                transaction.close()
                if snapshot:
                    replica.save_snapshot(settings.state_dir, snapshot)
        if trainer.erased:
            ledger.engine.scrub()


class Trainer:
    """A trainer runs a `Learner` on the ledger, within one transaction. `open_trainer` makes one."""

    def __init__(self, ledger: Ledger, settings: Settings, adopt: bool = False) -> None:
        self.ledger = ledger
        self.erased = False  # Once content is deleted, the database must scrub its files.
        self._settings = settings
        self._state = self._state_before = ledger.state()
        self.batch = self._state.last_batch + 1  # All entries of this transaction get this number.
        if adopt or (self._state.model_settings != settings.model and ledger.is_empty()):
            self._state = replace(self._state, model_settings=settings.model)
            self.rebuild()
        elif self._state.has_older_tokens:
            log.info("this release reads mail differently, so the model is being rebuilt from the ledger")
            self.rebuild()
        replica.warn_of_mismatch(self._state.model_settings, settings.model)

    @property
    def model(self) -> Model:
        """This is the model with the changes so far."""
        return self._learner.model

    @cached_property
    def _learner(self) -> Learner:
        model = replica.load_current(self.ledger, self._settings.state_dir).model
        return Learner(model.fork(), partial(_hashes_of, self.ledger), self._state.at_last_replay)

    def learn(self, messages: Iterable[LabelledMessage], explicit: bool = False) -> Counter[Outcome]:
        """An `explicit` label is the postmaster's: it overrides tombstones and any earlier label."""
        outcomes: Counter[Outcome] = Counter()
        offered = self.store_contents(messages, outcomes)
        return outcomes + self.learn_stored(offered, explicit)

    def learn_stored(self, offered: list[Entry], explicit: bool = False) -> Counter[Outcome]:
        """Learn entries whose contents are stored. A transaction is one batch, so call this only once."""
        outcomes: Counter[Outcome] = Counter()
        earlier = self.ledger.entries_of(list({entry.identity for entry in offered}))
        lessons = {entry.identity: entry for entry in earlier if entry.weight is not None}
        entries = self._admit(offered, earlier, explicit, outcomes)
        changes = label_changes(entries, lessons)
        outcomes.update(
            Outcome.RELABELLED if each.identity in lessons else Outcome.LEARNED for each in changes
        )
        outcomes[Outcome.KNOWN] += len(entries) - len(changes)
        if entries:
            self._record(entries, lessons)
        return +outcomes

    def forget(self, identities: Sequence[bytes]) -> Counter[Outcome]:
        """Unlearn these messages, and erase their content."""
        both = [*identities, *map(answered_identity, identities)]
        lessons = self.ledger.lessons_of(both)
        known = {*lessons, *(entry.identity for entry in WaitingLessons(self.ledger).of(both))}
        self._unlearn(list(lessons.values()), partial(self.ledger.erase, both))
        self.ledger.add_tombstones((each, "") for each in both)
        with MailSample(self._settings) as sample:
            sample.forget(identities)
        self.erased = True
        found = sum(each in known or answered_identity(each) in known for each in identities)
        return +Counter({Outcome.FORGOTTEN: found, Outcome.UNKNOWN: len(identities) - found})

    def withdraw(self, labels: Collection[tuple[bytes, str]]) -> None:
        """Take back what these reporters said of these messages, given as pairs of identity and reporter."""
        entries = self.ledger.entries_of(list({identity for identity, _ in labels}))
        own = [entry for entry in entries if (entry.identity, entry.reporter) in labels]
        lessons = [entry for entry in own if entry.weight is not None]
        counts = Counter(entry.identity for entry in entries)
        if not own:
            return
        if all(counts[lesson.identity] == 1 for lesson in lessons):
            self._unlearn(lessons, partial(self.ledger.delete_entries, own))
        else:  # Another entry takes the place of a lesson, and needs a weight.
            self.ledger.delete_entries(own)
            self.rebuild()

    def discard(self, entries: Sequence[Entry]) -> None:
        """Erase waiting lessons. Their reporters cannot offer them again."""
        WaitingLessons(self.ledger).remove(entries)
        self.ledger.add_tombstones((entry.identity, entry.reporter) for entry in entries)
        self._erase_contents([entry.identity for entry in entries])

    def undo(self, selection: Selection) -> list[ReporterCounts]:
        """Unlearn the selected entries. The model becomes the one that never saw them."""
        self.discard([each.entry for each in WaitingLessons(self.ledger).find(selection)])
        if unlearned := self._delete(selection):
            self.rebuild()
        return unlearned

    def erase(self, seqs: Sequence[int], reporters: Sequence[str]) -> None:
        """Unlearn these entries like `undo`, but keep no record of their reporters."""
        if identities := delete_entries(self.ledger, seqs, reporters):
            self._erase_contents(identities)
            self.rebuild()

    def expire(self, identities: Sequence[bytes]) -> None:
        self.ledger.expire(identities, self.batch)
        self.rebuild()

    def repair_future(self) -> None:
        """Reverse what a run with its clock ahead did too early, and give its other lessons today's date."""
        now = time.time()
        restored = sum(map(self.ledger.restore_expired, self.ledger.retrainings_after(now + DAY)))
        early = [each for each in self.ledger.entries_after(now + DAY) if each.trust == Trust.AUTO_LEARNED]
        self.ledger.delete_entries(early)
        self._erase_contents([entry.identity for entry in early])
        self.ledger.redate(now + DAY, now)
        if restored or early:
            self.rebuild()

    def purge_expired(self) -> None:
        """Erase the expired lessons that no rollback can restore any more."""
        self._erase_contents(self.ledger.purge_retrainings(before=time.time() - ROLLBACK_DAYS * DAY))

    def record_retraining(self) -> None:
        """Make this transaction one that `roll_back` can reverse."""
        self.ledger.add_retraining(self.batch, time.time())

    def roll_back(self) -> tuple[float, list[ReporterCounts], int]:
        """Reverse the latest retraining that changed the model. What was learned since then stays.

        Return its time, the entries that are unlearned, and the number of expired messages restored.
        """
        if not (latest := self.ledger.pop_retraining()):
            raise SpamicityError(
                f"no retraining of the last {ROLLBACK_DAYS} days is left; see `undo --since`"
            )
        batch, retrained_at = latest
        unlearned, restored = self._delete(Selection(batch=batch)), self.ledger.restore_expired(batch)
        self.rebuild()
        return retrained_at, unlearned, restored

    def save_bookmark(self, folder: str, bookmark: Bookmark) -> None:
        self.ledger.save_bookmark(folder, bookmark)

    def rebuild(self) -> None:
        """Make the model that the ledger's entries would have made, had there never been any others."""
        empty = Model(self._state.model_settings, self._state.key)
        if self._state.tokens_version <= tokens.VERSION:  # A newer release's hashes are not ours to drop.
            self.ledger.erase(self.ledger.lapsed_identities(as_content(token_format(empty), b"")))
        self._learner = Learner(empty, partial(_hashes_of, self.ledger))
        self._learner.rebuild(entries := self.ledger.entries())
        self._save_rebuild(entries)

    def save_state(self) -> Snapshot | None:
        """Calibrate the model and store the new state. Return a snapshot if readers need a new one."""
        before, tail = self._state_before, replica.MAX_TAIL_LENGTH
        if self._state == before:
            return None
        self._calibrate()
        state = self._state = replace(self._state, last_batch=self.batch)
        self.ledger.set_state(state)
        is_due = state.generation != before.generation or state.last_seq // tail != before.last_seq // tail
        return Snapshot(self.model, state) if is_due else None

    def store_contents(self, messages: Iterable[LabelledMessage], outcomes: Counter[Outcome]) -> list[Entry]:
        """Return the messages' entries. Contents are stored as they come, so any batch fits in memory."""
        now, remaining = time.time(), iter(messages)
        offered: dict[tuple[bytes, str], Entry] = {}
        while chunk := list(islice(remaining, 64)):  # Between chunks, `messages` may query the ledger.
            contents = [(each.identity or identity(each.content), each.content) for each in chunk]
            self.ledger.add_contents(contents)
            for message, (key, _) in zip(chunk, contents, strict=True):
                reporter = reporter_key(message.reporter)
                outcomes[Outcome.KNOWN] += offered.pop((key, reporter), None) is not None
                offered[key, reporter] = Entry(  # A reporter's last label counts.
                    key, message.is_spam, message.trust,
                    batch=self.batch, learned_at=now, source=printable(message.source), reporter=reporter,
                )  # fmt: skip
        return list(offered.values())

    def _admit(
        self, offered: list[Entry], earlier: list[Entry], explicit: bool, outcomes: Counter[Outcome]
    ) -> list[Entry]:
        """Return the entries to record. One that agrees with another's is kept, in case that is undone."""
        identities = [entry.identity for entry in offered]
        if explicit:
            self.ledger.remove_tombstones(identities)
        tombstones = set() if explicit else self.ledger.tombstones(identities)
        latest = {entry.identity: entry for entry in earlier}
        reporters: dict[bytes, set[str]] = {}  # Who has given each message's label since it last changed.
        for entry in earlier:
            if entry.is_spam == latest[entry.identity].is_spam:
                reporters.setdefault(entry.identity, set()).add(entry.reporter)
            else:
                reporters.pop(entry.identity, None)
        certain = {(entry.identity, entry.is_spam) for entry in earlier if entry.trust == Trust.CERTAIN}
        admitted = []
        for entry in offered:
            last = latest.get(entry.identity)
            agrees = last is not None and last.is_spam == entry.is_spam
            contradicts = last is not None and not agrees
            is_auto_learned = entry.trust == Trust.AUTO_LEARNED
            is_outranked = is_auto_learned or (entry.identity, not entry.is_spam) in certain
            if tombstones & {(entry.identity, ""), (entry.identity, entry.reporter)}:
                outcomes[Outcome.REFUSED] += 1
            elif agrees and (is_auto_learned or entry.reporter in reporters.get(entry.identity, ())):
                outcomes[Outcome.KNOWN] += 1
            elif contradicts and is_outranked and not explicit and entry.trust != Trust.CERTAIN:
                outcomes[Outcome.REFUSED] += 1
            else:
                admitted.append(entry)
                if contradicts:
                    reporters.pop(entry.identity, None)
                latest[entry.identity] = entry
        self.ledger.drop_unused_contents([each for each in identities if each not in latest])
        return admitted

    def _record(self, entries: list[Entry], lessons: Lessons) -> None:
        # They keep the given order, since one that depended on other entries would outlast their undoing.
        for seq, entry in enumerate(entries, self._state.last_seq + 1):
            entry.seq = seq
        unpruned = self.model.token_counts
        self._state = replace(self._state, last_seq=entries[-1].seq)
        replayed = self._learner.learn(entries, lessons, self.ledger.entries)
        self.ledger.append(entries)
        if replayed is not None:
            self._save_rebuild(replayed)
        elif self.model.token_counts is not unpruned:
            self._start_generation()

    def _unlearn(self, lessons: list[Entry], delete: Callable[[], None]) -> None:
        """Take lessons out of the model. `delete` takes them out of the ledger."""
        few = len(lessons) * _LESSONS_FOR_EACH_SUBTRACTED <= sum(self.model.lessons)
        if few:
            for lesson, hashes in zip(lessons, _hashes_of(self.ledger, self.model, lessons), strict=True):
                self.model.subtract(hashes, lesson.is_spam, lesson.weight or 0)
        delete()
        if not few:
            self.rebuild()
        elif lessons:
            self._start_generation()

    def _delete(self, selection: Selection) -> list[ReporterCounts]:
        counts = self.ledger.count_by_reporter(selection)
        deleted = self.ledger.delete(selection)
        self.ledger.add_tombstones(deleted)  # Otherwise the next retraining would learn them again.
        self._erase_contents([identity for identity, _ in deleted])
        return counts

    def _erase_contents(self, identities: Sequence[bytes]) -> None:
        self.ledger.drop_unused_contents(identities)
        self.erased |= bool(identities)

    def _save_rebuild(self, entries: list[Entry]) -> None:
        self.ledger.save_weights(entries)
        at_last_replay = self._learner.at_last_replay
        self._state = replace(self._state, tokens_version=tokens.VERSION, at_last_replay=at_last_replay)
        self._start_generation()
        self._calibrate()

    def _start_generation(self) -> None:
        """Tell readers that adding the newest entries will not bring their models up to date."""
        self._state = replace(self._state, generation=new_generation())
        # Other hosts add the entries by `seq`, and what pruning drops depends on the order.
        if self.model.pruned and self._settings.database:
            self._learner.model = replica.sum_ledger(self.ledger, self._state).model

    def _calibrate(self) -> None:
        self.model.calibration = calibrate(self._state.model_settings, self.ledger.recent_filed())
        self._state = replace(self._state, calibration=self.model.calibration)


def _hashes_of(ledger: Ledger, model: Model, lessons: Sequence[Entry]) -> Iterable[bytes]:
    return progress(replica.hashes_of(ledger, model, lessons), len(lessons), "learning")
