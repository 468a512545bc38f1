"""This module does the work of the commands `backup`, `restore` and `migrate`."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from spamicity.admin.backup.archive import Item, read_archive, write_archive
from spamicity.admin.backup.transfer import load, read_files
from spamicity.quarantine.quarantine import Quarantine
from spamicity.quarantine.reconcile import reconcile
from spamicity.settings.schema import Settings
from spamicity.store import bulk
from spamicity.store.database import Database, exists, sqlite_path
from spamicity.store.ledger import Ledger
from spamicity.store.migrations import Area
from spamicity.store.schema import AREAS, HELD, LEDGER
from spamicity.training import replica
from spamicity.util import files, log
from spamicity.util.errors import SpamicityError

MIGRATED = ".migrated"  # SQLite files get this suffix once PostgreSQL has their data.


def backup(settings: Settings, path: Path) -> Counter[str]:
    """Write a backup, and return the number of rows by table."""
    _require_ledger(settings)
    counts: Counter[str] = Counter()
    # Files come last, so that each message in the index has one.
    write_archive(path, _count_rows(chain(bulk.dump(settings), read_files(settings)), counts))
    return counts


def restore(settings: Settings, path: Path, overwrite: bool) -> Counter[str]:
    """Restore a backup, and return the number of rows by table."""
    deque(read_archive(path, upgrade=False), maxlen=0)  # A damaged backup must change nothing.
    if not settings.database:
        for area in AREAS:
            _set_aside_if_unreadable(settings, area, overwrite)
    counts = _load(settings, read_archive(path), overwrite)
    _sync_state_folder(settings)
    return counts


def migrate(settings: Settings, to_shared: bool, overwrite: bool) -> Counter[str]:
    """Copy all tables between SQLite and `settings.database`. This host's held files stay in place."""
    if not settings.database:
        raise SpamicityError("set `database` to the PostgreSQL URL first, whichever way you migrate")
    local = replace(settings, database=None)
    source, target = (local, settings) if to_shared else (settings, local)
    _require_ledger(source)
    with files.lock_folder(files.make_folder(settings.state_dir), exclusive=True):
        # The write lock waits for a training that is under way, so that its lessons are copied too.
        with Database(source, LEDGER) as ledger, ledger.writing():
            counts = _load(target, bulk.dump(source), overwrite)
        if to_shared:  # Left in place, they would look current to anyone who drops `database`.
            for area in AREAS:
                _set_aside(sqlite_path(local, area), MIGRATED)
        _sync_state_folder(target)
    return counts


def summary(counts: Counter[str]) -> str:
    lessons, held, verdicts = (counts[table] for table in ("lessons", "held", "verdicts"))
    return f"{lessons} lessons, {held} quarantined messages and {verdicts} verdicts"


def _load(settings: Settings, items: Iterable[Item], overwrite: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    load(settings, _count_rows(items, counts), overwrite)
    if not settings.database and counts["held_contents"]:  # These rows have become files.
        bulk.vacuum(settings, HELD)
    return counts


def _require_ledger(settings: Settings) -> None:
    """Refuse to copy nothing. An empty backup, made with the wrong settings, could replace a good one."""
    if not exists(settings, LEDGER):
        raise SpamicityError(f"{settings.state_dir} has no ledger, so there is nothing to copy")


def _set_aside_if_unreadable(settings: Settings, area: Area, overwrite: bool) -> None:
    """Rename an SQLite file that cannot be read, and so not emptied, so that a new one takes its place."""
    path = sqlite_path(settings, area)
    if bulk.is_readable(settings, area):
        return
    if not overwrite:
        raise SpamicityError(f"{path} is damaged or of a newer release; --force sets it aside")
    with files.lock_folder(settings.state_dir, exclusive=True):  # A daemon would go on with the old file.
        _set_aside(path, ".unreadable")
    log.warning(f"{path} could not be read, and is kept as {path}.unreadable")


def _set_aside(database: Path, suffix: str) -> None:
    for ending in "-wal", "-shm", "":
        with suppress(FileNotFoundError):
            Path(f"{database}{ending}").rename(f"{database}{suffix}{ending}")


def _sync_state_folder(settings: Settings) -> None:
    """Make the quarantine's files and the model's snapshot agree with the new tables."""
    with Quarantine(settings) as quarantine:
        reconcile(quarantine)
    with Ledger(settings) as ledger, replica.model_lock(settings.state_dir), ledger.reading():
        replica.save_snapshot(settings.state_dir, replica.sum_ledger(ledger, ledger.state()))


def _count_rows(items: Iterable[Item], counts: Counter[str]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, bulk.Rows):
            counts[item.table] += len(item.rows)
        yield item
