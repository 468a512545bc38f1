"""This module holds the rules of learning. `Trainer` runs them on the ledger, and `evaluate` in memory.

A lesson's weight depends on the lessons before it, so a long run of one class trains the model badly.
Each batch is therefore learned with its classes interleaved. Once the ratio of ham to spam has shifted far,
all lessons are replayed: they are interleaved together, and learned again by an empty model.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Protocol, TypeVar

from spamicity.classifier.model import Model
from spamicity.store.ledger import Entry


class _Labelled(Protocol):
    @property
    def is_spam(self) -> bool: ...


Labelled = TypeVar("Labelled", bound=_Labelled)
Lessons = dict[bytes, Entry]  # For each message's identity, the entry that the model counts.

_MAX_RATIO_SHIFT = 1.7
_SMOOTHING = 8  # This is added to each count, so that the first few lessons cause no replay.


class Learner:
    """A learner trains a model in memory, and notes on each entry the weight that it got."""

    def __init__(
        self,
        model: Model,
        hashes_of: Callable[[Model, Sequence[Entry]], Iterable[bytes]],
        at_last_replay: tuple[int, int] = (0, 0),
    ) -> None:
        """`hashes_of` yields the token hashes that a model sees in the given entries, in order."""
        self.model, self.at_last_replay = model, at_last_replay
        self._hashes_of = hashes_of

    def learn(
        self, batch: list[Entry], lessons: Lessons, history: Callable[[], list[Entry]]
    ) -> list[Entry] | None:
        """Learn a batch. `lessons` must hold the current lessons of its messages.

        If a replay is due, `history` is asked for all earlier entries, which are returned with new weights.
        """
        changes = label_changes(batch, lessons)
        if is_replay_due(_counts_after(self.model.lessons, changes, lessons), self.at_last_replay):
            self.rebuild((earlier := history()) + batch)
            return earlier
        self._learn_each(changes, lessons)
        return None

    def rebuild(self, entries: Sequence[Entry]) -> None:
        """Make the model that learning these entries batch by batch would have made."""
        lessons: Lessons = {}
        counts = self.at_last_replay = (0, 0)
        steps: list[Entry] = []
        replayed = 0  # Only the last replay matters, since each one starts from an empty model.
        for _, batch in groupby(entries, key=lambda entry: entry.batch):
            changes = label_changes(list(batch), lessons)
            counts = _counts_after(counts, changes, lessons)
            lessons.update((entry.identity, entry) for entry in changes)
            steps += changes
            if is_replay_due(counts, self.at_last_replay):
                self.at_last_replay, replayed = counts, len(steps)
        for entry in entries:
            entry.weight = entry.replaced_weight = entry.held_out = None
        self.model = Model(self.model.settings, self.model.key)
        lessons = {entry.identity: entry for entry in steps[:replayed]}
        self._learn_each(interleaved(sorted(lessons.values(), key=lambda entry: entry.seq)), {})
        self._learn_each(steps[replayed:], lessons)

    def _learn_each(self, changes: Sequence[Entry], lessons: Lessons) -> None:
        for entry, hashes in zip(changes, self._hashes_of(self.model, changes), strict=True):
            if replaced := lessons.get(entry.identity):
                entry.replaced_weight = replaced.weight
                self.model.subtract(hashes, replaced.is_spam, replaced.weight or 0)
            self.model.learn(entry, hashes)
            lessons[entry.identity] = entry


def is_replay_due(counts: Sequence[int], at_last_replay: Sequence[int]) -> bool:
    """Say whether one class has outgrown the other. That takes growth by a factor, so replays are rare."""
    ham, spam, old_ham, old_spam = (count + _SMOOTHING for count in (*counts, *at_last_replay))
    shift = spam / ham * old_ham / old_spam
    return max(shift, 1 / shift) >= _MAX_RATIO_SHIFT


def interleaved(messages: Sequence[Labelled]) -> list[Labelled]:
    """Return ham and spam spread evenly among each other. Each class keeps its order."""
    classes = [[each for each in messages if each.is_spam == is_spam] for is_spam in (False, True)]
    positions = [
        ((rank + 0.5) / len(members), each) for members in classes for rank, each in enumerate(members)
    ]
    return [each for _, each in sorted(positions, key=lambda pair: pair[0])]


def label_changes(batch: Sequence[Entry], lessons: Lessons) -> list[Entry]:
    """Return, interleaved, each message's last entry in the batch, unless the model has that label."""
    last = {entry.identity: entry for entry in batch}
    final = (entry for entry in batch if last[entry.identity] is entry)
    return interleaved(
        [e for e in final if e.identity not in lessons or lessons[e.identity].is_spam != e.is_spam]
    )


def _counts_after(counts: Sequence[int], changes: Sequence[Entry], lessons: Lessons) -> tuple[int, int]:
    after = list(counts)
    for entry in changes:
        after[entry.is_spam] += 1
        after[not entry.is_spam] -= entry.identity in lessons
    return after[0], after[1]
