"""This module keeps a host's copy of the model in step with the ledger.

Every host adds up the weights that the trainer recorded, so all of them get the same counts.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from math import inf
from pathlib import Path

from spamicity.classifier.lessons import Lesson
from spamicity.classifier.model import Model
from spamicity.classifier.model_settings import ModelSettings
from spamicity.store.ledger import Ledger, State
from spamicity.store.snapshot import Snapshot, read_snapshot, write_snapshot
from spamicity.training.tokenizing import hash_tokens
from spamicity.util import files, log
from spamicity.util.errors import describe
from spamicity.util.parallel import ordered_map

# Every reader must tokenize the entries that are newer than the snapshot, so past this many it is renewed.
MAX_TAIL_LENGTH = 32
_CONTENTS_PER_QUERY = 250
_MAX_CHUNK_BYTES = 64 * 1024 * 1024


def model_lock(state_dir: Path) -> AbstractContextManager[None]:
    """Return the lock that one process of this host holds while it writes the snapshot."""
    return files.lock_file(files.make_folder(state_dir) / "model.lock")


def load_current(
    ledger: Ledger, state_dir: Path, thorough: bool = True, max_tail: int = MAX_TAIL_LENGTH
) -> Snapshot:
    """Return the ledger's model. A snapshot file that is lost, damaged or far behind is written anew."""
    saved = read_snapshot(state_dir, thorough)
    if saved and (fresh := catch_up(ledger, saved, max_tail)):
        return fresh
    with model_lock(state_dir), ledger.reading():
        saved = read_snapshot(state_dir)  # Whoever had the lock may have renewed it.
        if saved and (fresh := catch_up(ledger, saved, max_tail)):
            return fresh
        if not saved and ledger.state().last_seq:
            log.info("the model's snapshot is missing or damaged, so it is being made from the ledger")
        fresh = compute_current(ledger, saved)
        save_snapshot(state_dir, fresh)
        return fresh


def compute_current(ledger: Ledger, saved: Snapshot | None = None) -> Snapshot:
    """Return the ledger's model, however long that takes, and write nothing. `saved` may shorten the work."""
    with ledger.reading():
        return (saved and catch_up(ledger, saved)) or sum_ledger(ledger, ledger.state())


def save_snapshot(state_dir: Path, snapshot: Snapshot) -> None:
    """A snapshot only saves time, so failing to write one is no failure of the command."""
    try:
        write_snapshot(state_dir, snapshot)
    except OSError as error:
        log.warning(f"the model's snapshot was not saved: {describe(error)}")


def catch_up(ledger: Ledger, snapshot: Snapshot, max_tail: float = inf) -> Snapshot | None:
    """Return an up-to-date copy, or None if it is of another generation or over `max_tail` entries behind."""
    if ledger.state() == snapshot.state:  # The usual case needs no transaction.
        return snapshot
    with ledger.reading():
        state = ledger.state()
        behind = state.last_seq - snapshot.state.last_seq
        if state.generation != snapshot.state.generation or not 0 <= behind <= max_tail:
            return None
        return _add_entries(ledger, snapshot.model.fork(), snapshot.state.last_seq, state)


def sum_ledger(ledger: Ledger, state: State) -> Snapshot:
    """Make the model from nothing, by adding the recorded weight of every entry."""
    return _add_entries(ledger, Model(state.model_settings, state.key), 0, state)


def describe_mismatch(stored: ModelSettings, wanted: ModelSettings) -> str | None:
    """Say which settings the stored model does not follow, and how to apply them."""
    fields = ModelSettings.__struct_fields__
    names = [name for name in fields if getattr(stored, name) != getattr(wanted, name)]
    if not names:
        return None
    return (
        f"the stored {stored.kind} model stays in use, though it was made with other settings "
        f"({', '.join(f'model.{name}' for name in names)}); "
        "to apply these, run `spamicity rebuild` or reload the daemon"
    )


@cache  # Once is enough for a process that loads or trains the model many times.
def warn_of_mismatch(stored: ModelSettings, wanted: ModelSettings) -> None:
    if mismatch := describe_mismatch(stored, wanted):
        log.warning(mismatch)


def hashes_of(ledger: Ledger, model: Model, lessons: Sequence[Lesson]) -> Iterator[bytes]:
    """Yield the token hashes of the lessons' stored contents, in order."""
    for contents in read_contents(ledger, lessons):
        yield from ordered_map(partial(hash_tokens, model), contents)


def read_contents(ledger: Ledger, lessons: Sequence[Lesson]) -> Iterator[list[bytes]]:
    """Yield chunks as large as memory allows, since each fork of the workers copies the counts again."""
    chunk: list[bytes] = []
    size = 0
    for start in range(0, len(lessons), _CONTENTS_PER_QUERY):
        contents = ledger.contents(
            [lesson.identity for lesson in lessons[start : start + _CONTENTS_PER_QUERY]]
        )
        chunk += contents
        size += sum(map(len, contents))
        if size > _MAX_CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _add_entries(ledger: Ledger, model: Model, after_seq: int, state: State) -> Snapshot:
    entries = [entry for entry in ledger.entries(after_seq) if entry.weight is not None]
    for entry, hashes in zip(entries, hashes_of(ledger, model, entries), strict=True):
        if entry.replaced_weight is not None:
            model.subtract(hashes, not entry.is_spam, entry.replaced_weight)
        model.add(hashes, entry.is_spam, entry.weight or 0)
    model.calibration = state.calibration
    return Snapshot(model, state)
