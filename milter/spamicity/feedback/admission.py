"""This module is the one way by which people's lessons and auto-learned ones reach the site's model.

Each counts against its reporter's quota, and is then tried. One that does not get through waits.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from spamicity.classifier.lessons import Trust
from spamicity.feedback.trial import Trial
from spamicity.mail.canonical import identity
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import Entry, Ledger, answered_identity
from spamicity.store.waiting import Reason, WaitingLesson, WaitingLessons
from spamicity.training.trainer import LabelledMessage, Outcome, Trainer, open_trainer, reporter_key
from spamicity.util import log

MAX_WAITING_PER_REPORTER = 10_000
_RETRIES_PER_TRANSACTION = 25  # Reports wait for the ledger meanwhile.
_RETRY_AFTER = {Reason.QUOTA: DAY, Reason.HARM: 7 * DAY, Reason.CONTRADICTED: DAY}
_LONGEST_WAIT = max(_RETRY_AFTER.values()) + DAY


def admit(trainer: Trainer, settings: Settings, messages: Iterable[LabelledMessage]) -> Counter[Outcome]:
    """Learn the messages that may be learned now, and let the others wait."""
    postmasters: set[tuple[bytes, str]] = set()

    def noting_postmasters() -> Iterator[LabelledMessage]:
        for message in messages:
            if message.is_postmasters:
                postmasters.add((identity(message.content), reporter_key(message.reporter)))
            yield message

    outcomes: Counter[Outcome] = Counter()
    offered = trainer.store_contents(noting_postmasters(), outcomes)
    waiting = _screen(trainer, settings, [e for e in offered if (e.identity, e.reporter) not in postmasters])
    return outcomes + _learn_the_rest(trainer, offered, waiting)


def retry_waiting(settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> Counter[Outcome]:
    """Try again the waiting lessons whose time has come, or with which other people have agreed."""
    now = time.time()
    outcomes: Counter[Outcome] = Counter()
    with Ledger(settings, lock_timeout) as ledger:
        while WaitingLessons(ledger).due(now, time.time() + _LONGEST_WAIT, 1):
            with open_trainer(settings, lock_timeout) as trainer:
                table = WaitingLessons(trainer.ledger)
                due = table.due(now, time.time() + _LONGEST_WAIT, _RETRIES_PER_TRANSACTION)
                offered = [each.entry for each in due]
                outcomes += _learn_the_rest(trainer, offered, _screen(trainer, settings, offered))
    return outcomes


def approve(trainer: Trainer, entries: list[Entry]) -> Counter[Outcome]:
    """Learn waiting lessons on the postmaster's word. They stay their reporters', so `undo` finds them."""
    return _learn_the_rest(trainer, entries, [])


def _screen(trainer: Trainer, settings: Settings, offered: list[Entry]) -> list[WaitingLesson]:
    """Return the lessons that must wait."""
    ledger, now = trainer.ledger, time.time()
    identities = [entry.identity for entry in offered]
    earlier, tombstones = ledger.entries_of(identities), ledger.tombstones(identities)
    labels = {entry.identity: entry.is_spam for entry in earlier if entry.weight is not None}
    own_labels = {(entry.identity, entry.reporter): entry.is_spam for entry in earlier}
    # Each label and trust has its own quota: a busy Archive must not use up its owner's corrections.
    used = Counter({row[:3]: row[3] for row in ledger.count_feedback(now - DAY, now + DAY)})
    failed: list[tuple[Entry, Reason]] = []
    groups: defaultdict[tuple[str, bool], list[Entry]] = defaultdict(list)
    for entry in offered:
        key, kind = (entry.identity, entry.reporter), (entry.reporter, entry.is_spam, entry.trust)
        if own_labels.get(key) == entry.is_spam == labels.get(entry.identity):
            continue
        if tombstones & {key, (entry.identity, "")}:  # The trainer refuses it.
            continue
        if entry.trust != Trust.AUTO_LEARNED and used[kind] >= settings.reports.per_day:
            failed.append((entry, Reason.QUOTA))
            continue
        used[kind] += 1
        if labels.get(entry.identity) != entry.is_spam:
            groups[entry.reporter, entry.is_spam].append(entry)
    if groups:
        trial = Trial(trainer, settings)
        for entries in groups.values():
            trial.try_lessons(entries)
        failed += trial.failed
        WaitingLessons(ledger).make_due(trial.supported)
    _take_back(trainer, offered, [entry for entry, _ in failed], own_labels)
    return [WaitingLesson(entry, reason, now + _RETRY_AFTER[reason]) for entry, reason in failed]


def _take_back(
    trainer: Trainer, offered: list[Entry], failed: list[Entry], own_labels: dict[tuple[bytes, str], bool]
) -> None:
    """Withdraw what people no longer say, even if their new label must wait. That needs no trial."""
    labels = {
        (each.identity, each.reporter)
        for each in failed
        if own_labels.get((each.identity, each.reporter)) == (not each.is_spam)
    }
    answered = [replace(each, identity=answered_identity(each.identity)) for each in offered if each.is_spam]
    WaitingLessons(trainer.ledger).remove(answered)
    trainer.withdraw(labels | {(each.identity, each.reporter) for each in answered})
    trainer.ledger.drop_unused_contents([each.identity for each in answered])


def _learn_the_rest(trainer: Trainer, offered: list[Entry], waiting: list[WaitingLesson]) -> Counter[Outcome]:
    table, now = WaitingLessons(trainer.ledger), time.time()
    table.remove(offered)
    kept = _within_limit(table, waiting)
    table.add(kept)
    if refused := len(waiting) - len(kept):
        trainer.ledger.drop_unused_contents([each.entry.identity for each in waiting])
    held_back = {(each.entry.identity, each.entry.reporter) for each in waiting}
    rest = [
        replace(entry, batch=trainer.batch, learned_at=now)
        for entry in offered
        if (entry.identity, entry.reporter) not in held_back
    ]
    return trainer.learn_stored(rest) + Counter({Outcome.WAITING: len(kept), Outcome.REFUSED: refused})


def _within_limit(table: WaitingLessons, waiting: list[WaitingLesson]) -> list[WaitingLesson]:
    """Refuse further lessons of a reporter who has too many waiting, as they could fill the disk."""
    counts = table.count_by_reporter() if waiting else Counter()
    kept, full = [], set()
    for lesson in waiting:
        counts[lesson.entry.reporter] += 1
        if counts[lesson.entry.reporter] <= MAX_WAITING_PER_REPORTER:
            kept.append(lesson)
        else:
            full.add(lesson.entry.reporter)
    for reporter in sorted(full):
        log.warning(f"lessons of {reporter} are refused, as {MAX_WAITING_PER_REPORTER:,} are waiting already")
    return kept
