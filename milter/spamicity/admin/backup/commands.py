"""Backup, restore and migration."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from spamicity.admin.backup.archive import read_archive, write_archive
from spamicity.admin.backup.items import Item, files_of
from spamicity.admin.backup.loading import load
from spamicity.quarantine.quarantine import Quarantine
from spamicity.quarantine.reconcile import reconcile
from spamicity.settings.schema import Settings
from spamicity.store import bulk
from spamicity.store.database import Database, exists, sqlite_path
from spamicity.store.ledger import Ledger
from spamicity.store.migrations import Area
from spamicity.store.schema import AREAS, LEDGER
from spamicity.training import replica
from spamicity.util import files, log
from spamicity.util.errors import SpamicityError

MIGRATED = ".migrated"


def backup(settings: Settings, path: Path) -> Counter[str]:
    """Returns the rows by table, as the others do."""
    _require_ledger(settings)
    counts: Counter[str] = Counter()
    # Files come last, so that each message in the index has one.
    write_archive(path, _counted(chain(bulk.dump(settings), files_of(settings)), counts))
    return counts


def restore(settings: Settings, path: Path, overwrite: bool) -> Counter[str]:
    deque(read_archive(path, upgrade=False), maxlen=0)  # A damaged one must not get as far as our files.
    if not settings.database:
        for area in AREAS:
            _clear_if_unreadable(settings, area, overwrite)
    counts = load(settings, read_archive(path), overwrite)
    _make_ready(settings)
    return counts


def migrate(settings: Settings, to_shared: bool, overwrite: bool) -> Counter[str]:
    """Between `settings.database` and SQLite. This host's held mail stays where it is."""
    if not settings.database:
        raise SpamicityError("set `database` to the PostgreSQL URL first, whichever way you migrate")
    local = replace(settings, database=None)
    source, target = (local, settings) if to_shared else (settings, local)
    _require_ledger(source)
    with files.lock_folder(files.make_folder(settings.state_dir), exclusive=True):
        # With the turn, a training that is under way ends first, and comes along.
        with Database(source, LEDGER) as ledger, ledger.writing():
            counts = load(target, bulk.dump(source), overwrite)
        if to_shared:  # Left in place, they would look current to anyone who drops `database`.
            for area in AREAS:
                _set_aside(sqlite_path(local, area), MIGRATED)
        _make_ready(target)
    return counts


def summary(counts: Counter[str]) -> str:
    lessons, held, verdicts = (counts[table] for table in ("lessons", "held", "verdicts"))
    return f"{lessons} lessons, {held} quarantined messages and {verdicts} verdicts"


def _require_ledger(settings: Settings) -> None:
    """An empty copy, made with the wrong settings, could replace a good one."""
    if not exists(settings, LEDGER):
        raise SpamicityError(f"{settings.state_dir} has no ledger, so there is nothing to copy")


def _clear_if_unreadable(settings: Settings, area: Area, overwrite: bool) -> None:
    """Such an SQLite file cannot even be emptied, so a new one takes its place."""
    path = sqlite_path(settings, area)
    if bulk.is_readable(settings, area):
        return
    if not overwrite:
        raise SpamicityError(f"{path} is damaged or of a newer release; --force sets it aside")
    with files.lock_folder(settings.state_dir, exclusive=True):  # A daemon would go on with the old file.
        _set_aside(path, ".unreadable")
    log.warning(f"{path} could not be read, and is kept as {path}.unreadable")


def _set_aside(database: Path, suffix: str) -> None:
    for side_file in "-wal", "-shm", "":
        with suppress(FileNotFoundError):
            Path(f"{database}{side_file}").rename(f"{database}{suffix}{side_file}")


def _make_ready(settings: Settings) -> None:
    with Quarantine(settings) as quarantine:
        reconcile(quarantine)
    with Ledger(settings) as ledger, replica.model_lock(settings.state_dir), ledger.reading():
        replica.save_snapshot(settings.state_dir, replica.sum_ledger(ledger, ledger.state()))


def _counted(items: Iterable[Item], counts: Counter[str]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, bulk.Rows):
            counts[item.table] += len(item.rows)
        yield item
