"""Bringing a host's model up to the ledger. Adding the recorded weights gives all hosts the same tallies."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from spamicity.classifier.lessons import Lesson
from spamicity.classifier.model import Model
from spamicity.store.ledger import Ledger, State
from spamicity.store.snapshot import Snapshot, read_snapshot, write_snapshot
from spamicity.training.tokenizing import hash_tokens
from spamicity.util import files, log
from spamicity.util.errors import describe
from spamicity.util.parallel import ordered_map

MAX_TAIL_LENGTH = 32  # Entries past the snapshot, which every reader must tokenize, before a new one is due.
_CONTENTS_A_QUERY = 250
_LOT_BYTES = 64 * 1024 * 1024


def model_lock(state_dir: Path) -> AbstractContextManager[None]:
    return files.lock_file(files.make_folder(state_dir) / "model.lock")


def load_current(
    ledger: Ledger, state_dir: Path, thorough: bool = True, longest_tail: int = MAX_TAIL_LENGTH
) -> Snapshot:
    """The ledger's model as of now. A snapshot file that is lost, damaged or far behind is renewed."""
    saved = read_snapshot(state_dir, thorough)
    if saved and (fresh := catch_up(ledger, saved, longest_tail)):
        return fresh
    with model_lock(state_dir), ledger.reading():
        saved = read_snapshot(state_dir)  # Whoever had the lock may have renewed it.
        if saved and (fresh := catch_up(ledger, saved, longest_tail)):
            return fresh
        if not saved and ledger.state().last_seq:
            log.info("the model's snapshot is missing or damaged, so it is being made from the ledger")
        fresh = (saved and catch_up(ledger, saved)) or sum_ledger(ledger, ledger.state())
        save_snapshot(state_dir, fresh)
        return fresh


def save_snapshot(state_dir: Path, snapshot: Snapshot) -> None:
    """A snapshot only saves time, so failing to write one is no failure of the command."""
    try:
        write_snapshot(state_dir, snapshot)
    except OSError as error:
        log.warning(f"the model's snapshot was not saved: {describe(error)}")


def catch_up(ledger: Ledger, snapshot: Snapshot, most: int | None = None) -> Snapshot | None:
    """None if it is of another generation, or more than `most` entries behind. `snapshot` is not changed."""
    if ledger.state() == snapshot.state:  # The usual case needs no transaction.
        return snapshot
    with ledger.reading():
        state = ledger.state()
        behind = state.last_seq - snapshot.state.last_seq
        if (
            state.generation != snapshot.state.generation
            or behind < 0
            or (most is not None and behind > most)
        ):
            return None
        return _add_entries(ledger, snapshot.model.fork(), snapshot.state.last_seq, state)


def sum_ledger(ledger: Ledger, state: State) -> Snapshot:
    return _add_entries(ledger, Model(state.model_settings, state.key), 0, state)


def hashes_of(ledger: Ledger, model: Model, lessons: Sequence[Lesson]) -> Iterator[bytes]:
    for contents in _contents_of(ledger, lessons):
        yield from ordered_map(partial(hash_tokens, model), contents)


def _contents_of(ledger: Ledger, lessons: Sequence[Lesson]) -> Iterator[list[bytes]]:
    """In lots as large as memory allows, since each fork has the tallies copied once more."""
    lot: list[bytes] = []
    size = 0
    for start in range(0, len(lessons), _CONTENTS_A_QUERY):
        contents = ledger.contents([lesson.identity for lesson in lessons[start : start + _CONTENTS_A_QUERY]])
        lot += contents
        size += sum(map(len, contents))
        if size > _LOT_BYTES:
            yield lot
            lot, size = [], 0
    yield lot


def _add_entries(ledger: Ledger, model: Model, after_seq: int, state: State) -> Snapshot:
    entries = ledger.entries("seq > ? AND weight IS NOT NULL", [after_seq])
    for entry, hashes in zip(entries, hashes_of(ledger, model, entries), strict=True):
        if entry.replaced_weight is not None:
            model.subtract(hashes, not entry.is_spam, entry.replaced_weight)
        model.add(hashes, entry.is_spam, entry.weight or 0)
    model.calibration = state.calibration
    return Snapshot(model, state)
