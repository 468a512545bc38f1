"""The order in which lessons are learned, and when all of them are learned afresh.

A lesson's weight depends on the lessons before it, so a long run of one class teaches badly.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Protocol, TypeVar

from spamicity.classifier.lessons import Lesson
from spamicity.classifier.model import Model
from spamicity.store.ledger import Entry


class _Labelled(Protocol):
    @property
    def is_spam(self) -> bool: ...


AnyLesson = TypeVar("AnyLesson", bound=_Labelled)
# Yields the token hashes of the given lessons, in order.
HashSource = Callable[[Sequence[Lesson]], Iterable[bytes]]

_SHIFT = 1.7
_FEW = 8


def is_due(lessons: Sequence[int], at_last_replay: Sequence[int]) -> bool:
    """Whether one class has outgrown the other since. It takes growth by a factor, so replays are rare."""
    shift = (
        (lessons[1] + _FEW) / (lessons[0] + _FEW) * (at_last_replay[0] + _FEW) / (at_last_replay[1] + _FEW)
    )
    return max(shift, 1 / shift) >= _SHIFT


def interleaved(lessons: Sequence[AnyLesson]) -> list[AnyLesson]:
    """Each class keeps its order, spread evenly among the other."""
    classes = [[lesson for lesson in lessons if lesson.is_spam == is_spam] for is_spam in (False, True)]
    places = [
        ((rank + 0.5) / len(members), lesson) for members in classes for rank, lesson in enumerate(members)
    ]
    return [lesson for _, lesson in sorted(places, key=lambda place: place[0])]


def replay(model: Model, lessons: Sequence[Lesson], hashes_of: HashSource) -> None:
    """Teach an empty model. The lessons are of distinct messages, oldest first."""
    order = interleaved(lessons)
    for lesson, hashes in zip(order, hashes_of(order), strict=True):
        model.learn(lesson, hashes)


# For each message, the entry that is in the tallies.
Lessons = dict[bytes, Entry]


def changes_among(batch: Sequence[Entry], lessons: Lessons) -> list[Entry]:
    """Each message's last entry in the batch, unless the model has that label for it already."""
    last = {entry.identity: entry for entry in batch}
    final = (entry for entry in batch if last[entry.identity] is entry)
    return [e for e in final if e.identity not in lessons or lessons[e.identity].is_spam != e.is_spam]


def lessons_after(counts: Sequence[int], changes: Sequence[Entry], lessons: Lessons) -> tuple[int, int]:
    after = list(counts)
    for entry in changes:
        after[entry.is_spam] += 1
        after[not entry.is_spam] -= entry.identity in lessons
    return after[0], after[1]


def learn_in_turn(model: Model, changes: Sequence[Entry], lessons: Lessons, hashes_of: HashSource) -> None:
    for entry, hashes in zip(changes, hashes_of(changes), strict=True):
        if replaced := lessons.get(entry.identity):
            entry.replaced_weight = replaced.weight
            model.subtract(hashes, replaced.is_spam, replaced.weight or 0)
        model.learn(entry, hashes)
        lessons[entry.identity] = entry


def rerun(model: Model, entries: Sequence[Entry], hashes_of: HashSource) -> tuple[int, int]:
    """Teach an empty model, noting new weights on the entries. Returns the counts at its last replay."""
    lessons: Lessons = {}
    counts = at_last_replay = (0, 0)
    steps: list[Entry] = []
    replayed = 0
    for _, batch in groupby(entries, key=lambda entry: entry.batch):
        changes = interleaved(changes_among(list(batch), lessons))
        counts = lessons_after(counts, changes, lessons)
        lessons.update((entry.identity, entry) for entry in changes)
        steps += changes
        if is_due(counts, at_last_replay):
            at_last_replay, replayed = counts, len(steps)
    for entry in entries:
        entry.weight = entry.replaced_weight = entry.held_out = None
    lessons = {entry.identity: entry for entry in steps[:replayed]}
    replay(model, sorted(lessons.values(), key=lambda entry: entry.seq), hashes_of)
    learn_in_turn(model, steps[replayed:], lessons, hashes_of)
    return at_last_replay
