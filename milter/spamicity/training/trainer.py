"""The one writer of the ledger: it teaches, forgets and rebuilds, all or nothing."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from spamicity.classifier.calibration import calibrate
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.model import Model
from spamicity.mail.canonical import identity
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import Entry, Ledger, new_generation
from spamicity.store.snapshot import Snapshot
from spamicity.tokenizer import tokens
from spamicity.training import replica
from spamicity.training.loading import warn_of_mismatch
from spamicity.training.replay import changes_among, interleaved, is_due, learn_in_turn, lessons_after, rerun
from spamicity.util import log
from spamicity.util.parallel import meanwhile
from spamicity.util.progress import progress
from spamicity.util.text import printable

# Later lessons leaned on earlier ones, so subtracting is right only for a few among many.
_LESSONS_FOR_EACH_SUBTRACTED = 1000


class LabelledMessage(Struct, frozen=True, gc=False):
    content: bytes  # In canonical form.
    is_spam: bool
    trust: Trust
    source: str
    reporter: str
    identity: bytes | None = None  # The content's, if a worker has found it already.


class Outcome(StrEnum):
    LEARNED = "learned"
    KNOWN = "known"
    RELABELLED = "relabelled"
    REFUSED = "refused"  # It was forgotten or undone, or someone more trusted says otherwise.
    FORGOTTEN = "forgotten"
    UNKNOWN = "unknown"


@contextmanager
def open_trainer(
    settings: Settings, lock_timeout: float = LOCK_TIMEOUT, adopt: bool = False
) -> Iterator["Trainer"]:
    """Wait for our turn. The block's changes are published when it ends, or dropped if it raises.

    A model that has lessons keeps its own settings. With `adopt`, it is first rebuilt with `settings.model`.
    """
    with Ledger(settings, lock_timeout) as ledger:
        with ExitStack() as transaction:
            transaction.enter_context(ledger.writing())
            trainer = Trainer(ledger, settings, adopt)
            yield trainer
            snapshot = trainer.conclude()
            # Readers that see a new generation wait here for its snapshot, rather than work it out.
            with replica.model_lock(settings.state_dir):
                with meanwhile(transaction.close):
                    if snapshot:
                        snapshot.model.token_counts = snapshot.model.token_counts.packed()
                if snapshot:
                    replica.save_snapshot(settings.state_dir, snapshot)
        if trainer.erased:
            ledger.engine.scrub()


class Trainer:
    def __init__(self, ledger: Ledger, settings: Settings, adopt: bool = False) -> None:
        self.ledger = ledger
        self.erased = False  # Set it after deleting content, to have the engine scrub its files.
        self._settings = settings
        self._model: Model | None = None
        self._state = self._state_before = ledger.state()
        self.batch = self._state.last_batch + 1  # Marks this training's entries.
        if adopt or (self._state.model_settings != settings.model and ledger.is_empty()):
            self._state = replace(self._state, model_settings=settings.model)
            self.rebuild()
        elif self._state.has_older_tokens:
            log.info("this release reads mail differently, so the model is being rebuilt from the ledger")
            self.rebuild()
        warn_of_mismatch(self._state.model_settings, settings.model)

    @property
    def model(self) -> Model:
        """With the changes so far."""
        if self._model is None:
            self._model = replica.load_current(self.ledger, self._settings.state_dir).model.fork()
        return self._model

    def learn(self, teachings: Iterable[LabelledMessage], explicit: bool = False) -> Counter[Outcome]:
        """An `explicit` teaching is the postmaster's: it overrides tombstones and any earlier label."""
        outcomes: Counter[Outcome] = Counter()
        offered: dict[tuple[bytes, str], Entry] = {}
        contents = self._take_down(teachings, offered, outcomes)
        while chunk := list(islice(contents, 64)):  # Between chunks, `teachings` may query the ledger.
            self.ledger.add_contents(chunk)
        identities = list({each for each, _ in offered})
        earlier = self.ledger.entries_of(identities)
        lessons = {entry.identity: entry for entry in earlier if entry.weight is not None}
        entries = self._admitted(list(offered.values()), earlier, explicit, outcomes)
        changes = interleaved(changes_among(entries, lessons))
        outcomes.update(
            Outcome.RELABELLED if entry.identity in lessons else Outcome.LEARNED for entry in changes
        )
        outcomes[Outcome.KNOWN] += len(entries) - len(changes)
        if entries:
            self._record(entries, changes, lessons)
        return +outcomes

    def forget(self, identities: Sequence[bytes]) -> Counter[Outcome]:
        entries = self.ledger.entries_of(identities)
        lessons = list({entry.identity: entry for entry in entries if entry.weight is not None}.values())
        model = self.model
        few = len(lessons) * _LESSONS_FOR_EACH_SUBTRACTED <= sum(model.lessons)
        if few and lessons:
            for lesson, hashes in zip(lessons, self._hashes_of(lessons), strict=True):
                model.subtract(hashes, lesson.is_spam, lesson.weight or 0)
        self.ledger.erase(identities)
        self.ledger.bury((each, "") for each in identities)
        self.erased = True
        if not few:
            self.rebuild()
        elif lessons:
            self._start_generation()
        return +Counter({Outcome.FORGOTTEN: len(lessons), Outcome.UNKNOWN: len(identities) - len(lessons)})

    def rebuild(self) -> None:
        """Make the model that the ledger's entries would have made, had there never been any others."""
        self._rebuild([])

    def _rebuild(self, unrecorded: list[Entry]) -> None:
        recorded = self.ledger.entries()
        self._model = Model(self._state.model_settings, self._state.key)
        at_last_replay = rerun(self._model, recorded + unrecorded, self._hashes_of)
        self.ledger.save_weights(recorded)
        self.ledger.append(unrecorded)
        self._state = replace(self._state, tokens_version=tokens.VERSION, at_last_replay=at_last_replay)
        self._start_generation()
        self._calibrate()

    def conclude(self) -> Snapshot | None:
        """Record the new state. Returns the model if readers need a new snapshot of it."""
        before = self._state_before
        if self._state == before:
            return None
        self._calibrate()
        self._state = replace(self._state, last_batch=self.batch)
        self.ledger.set_state(self._state)
        crossed = (
            self._state.last_seq // replica.MAX_TAIL_LENGTH != before.last_seq // replica.MAX_TAIL_LENGTH
        )
        return (
            Snapshot(self.model, self._state)
            if crossed or self._state.generation != before.generation
            else None
        )

    def _take_down(
        self,
        teachings: Iterable[LabelledMessage],
        offered: dict[tuple[bytes, str], Entry],
        outcomes: Counter[Outcome],
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yields the contents as they come, so that a batch of any size fits in memory."""
        now = time.time()
        for teaching in teachings:
            entry = Entry(
                teaching.identity or identity(teaching.content), teaching.is_spam, teaching.trust,
                batch=self.batch, learned_at=now,
                source=printable(teaching.source), reporter=printable(teaching.reporter).lower(),
            )  # fmt: skip
            outcomes[Outcome.KNOWN] += offered.pop((entry.identity, entry.reporter), None) is not None
            offered[entry.identity, entry.reporter] = entry  # A person's last word counts.
            yield entry.identity, teaching.content

    def _admitted(
        self, offered: list[Entry], earlier: list[Entry], explicit: bool, outcomes: Counter[Outcome]
    ) -> list[Entry]:
        """The entries to record. One that agrees with another's is kept, in case that is undone."""
        identities = [entry.identity for entry in offered]
        if explicit:
            self.ledger.unbury(identities)
        tombstones = set() if explicit else self.ledger.tombstones(identities)
        latest = {entry.identity: entry for entry in earlier}
        backers: dict[bytes, set[str]] = {}  # Who has given each message's label since it last changed.
        for entry in earlier:
            if entry.is_spam == latest[entry.identity].is_spam:
                backers.setdefault(entry.identity, set()).add(entry.reporter)
            else:
                backers.pop(entry.identity, None)
        certain = {(entry.identity, entry.is_spam) for entry in earlier if entry.trust == Trust.CERTAIN}
        admitted = []
        outcome: Outcome | None
        for entry in offered:
            last = latest.get(entry.identity)
            guessed = entry.trust == Trust.AUTO_LEARNED
            if tombstones & {(entry.identity, ""), (entry.identity, entry.reporter)}:
                outcome = Outcome.REFUSED
            elif last and last.is_spam == entry.is_spam:
                repeated = entry.reporter in backers.get(entry.identity, ())
                outcome = Outcome.KNOWN if repeated or guessed else None
            elif last and not explicit and entry.trust != Trust.CERTAIN:
                outcome = Outcome.REFUSED if guessed or (last.identity, last.is_spam) in certain else None
            else:
                outcome = None
            if outcome:
                outcomes[outcome] += 1
            else:
                admitted.append(entry)
                if last and last.is_spam != entry.is_spam:
                    backers.pop(entry.identity, None)
                latest[entry.identity] = entry
        self.ledger.drop_unused_contents([each for each in identities if each not in latest])
        return admitted

    def _record(self, entries: list[Entry], changes: list[Entry], lessons: dict[bytes, Entry]) -> None:
        # In the order given: an order that depended on other entries would outlast their undoing.
        for seq, entry in enumerate(entries, self._state.last_seq + 1):
            entry.seq = seq
        model = self.model
        self._state = replace(self._state, last_seq=entries[-1].seq)
        if is_due(lessons_after(model.lessons, changes, lessons), self._state.at_last_replay):
            self._rebuild(entries)
        else:
            unpruned = model.token_counts
            learn_in_turn(model, changes, lessons, self._hashes_of)
            self.ledger.append(entries)
            if model.token_counts is not unpruned:
                self._start_generation()

    def _start_generation(self) -> None:
        """For a change that readers cannot follow by adding the newest entries."""
        self._state = replace(self._state, generation=new_generation())
        # Other hosts add the entries by `seq`, and what pruning drops depends on the order.
        if self.model.pruned and self._settings.database:
            self._model = replica.sum_ledger(self.ledger, self._state).model

    def _calibrate(self) -> None:
        self.model.calibration = calibrate(self._state.model_settings, self.ledger.recent_filed())
        self._state = replace(self._state, calibration=self.model.calibration)

    def _hashes_of(self, lessons: Sequence[Lesson]) -> Iterable[bytes]:
        return progress(replica.hashes_of(self.ledger, self.model, lessons), len(lessons), "learning")
