"""The model as a function of the ledger's entries, batch by batch.

Training and rebuilding both go by these rules, so a rebuild after an undo gives the very model
that never saw the undone lessons.
"""

from collections.abc import Sequence
from itertools import groupby

from spamicity.bayes.model import Model
from spamicity.bayes.replay import HashSource, interleaved, is_due, replay
from spamicity.store.ledger import Entry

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
