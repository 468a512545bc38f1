"""This module reads and replaces whole tables, for `backup`, `restore` and `migrate`."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from spamicity.settings.schema import Settings
from spamicity.store.database import Database, placeholders
from spamicity.store.engine import Damaged, Engine, NewerFormat, StoreError
from spamicity.store.held import HeldIndex
from spamicity.store.history import History
from spamicity.store.ledger import Ledger, new_generation
from spamicity.store.migrations import Area, apply_migrations, check_version
from spamicity.store.schema import AREAS, HELD, HISTORY, LEDGER
from spamicity.store.sqlite import TemporarySQLite

_BATCH_BYTES = 1 << 20
_FILLED_ON_FIRST_USE = {"ledger_state", "secrets"}  # An installation with no other rows counts as empty.

Other = TypeVar("Other")


class Rows(Struct, tag=True, array_like=True):
    """This is a batch of one table's rows, the same for both engines. Backups store this class's name."""

    table: str
    rows: list[tuple[Any, ...]]


class Loader(NamedTuple):
    """A loader fills the emptied tables. `held` is in the same transaction."""

    engines: dict[str, Engine]  # The key is a table's name.
    held: HeldIndex

    def insert(self, batch: Rows) -> None:
        if batch.table not in self.engines:
            raise NewerFormat(f"the table {batch.table} is of a newer Spamicity; upgrade")
        _insert(self.engines[batch.table], batch)


def dump(settings: Settings) -> Iterator[Rows]:
    """Yield every table of every area. Writers carry on meanwhile."""
    with ExitStack() as stack:
        # The ledger is read as of the latest time, so a review that is marked as taught has its lesson.
        databases = [stack.enter_context(Database(settings, area)) for area in (HELD, HISTORY, LEDGER)]
        for database in databases:
            stack.enter_context(database.reading())
            check_version(database.engine, database.area)  # The first query fixes what a transaction sees.
        for database in databases:
            for table in list_tables(database.area):
                yield from _read_table(database.engine, table)


@contextmanager
def load(settings: Settings, overwrite: bool) -> Iterator[Loader]:
    """Empty every table and yield a loader. If the block fails, the old rows stay."""
    with Ledger(settings) as ledger, HeldIndex(settings) as held, History(settings) as history:
        engines = {table: each.engine for each in (ledger, held, history) for table in list_tables(each.area)}
        with ledger.writing(), held.writing(), history.writing():
            for table, engine in engines.items():
                may_go = overwrite or table in _FILLED_ON_FIRST_USE
                if not may_go and engine.run(f"SELECT 1 FROM {table} LIMIT 1"):
                    raise StoreError(f"{engine.name} has data already ({table}); --force replaces it")
            for table, engine in engines.items():
                engine.run(f"DELETE FROM {table}")
            yield Loader(engines, held)
            # With the same generation, a host would add these lessons to a snapshot of other ones.
            ledger.set_state(replace(ledger.state(), generation=new_generation()))


def is_readable(settings: Settings, area: Area) -> bool:
    """Tell whether the area's SQLite file is intact, and of a format that this release knows."""
    with suppress(Damaged, NewerFormat), Database(settings, area) as database:
        return database.run("PRAGMA quick_check(1)") == [("ok",)]
    return False


def vacuum(settings: Settings, area: Area) -> None:
    """Give the free space in the area's SQLite file back to the file system."""
    with Database(settings, area) as database:
        database.run("VACUUM")


def upgrade(items: Iterable[Rows | Other], versions: Mapping[str, int]) -> Iterator[Rows | Other]:
    """Yield a backup's items with all rows in the current format, given its areas' format versions.

    The rows of an older area go through a temporary database, which is migrated like any other.
    """
    with ExitStack() as stack:
        older = [area for area in AREAS if versions.get(area.name, 0) < area.version]
        temporaries = [stack.enter_context(closing(TemporarySQLite())) for _ in older]
        engines: dict[str, Engine] = {}
        for area, engine in zip(older, temporaries, strict=True):
            engine.begin_writing(exclusive=True)
            apply_migrations(engine, area, versions.get(area.name, 0))
            for table in _data_tables(engine, area):
                engine.run(f"DELETE FROM {table}")  # The backup has any rows that a migration inserts.
                engines[table] = engine
        for item in items:
            if isinstance(item, Rows) and item.table in engines:
                _insert(engines[item.table], item)
            else:
                yield item
        for area, engine in zip(older, temporaries, strict=True):
            apply_migrations(engine, area, area.version)
            for table in _data_tables(engine, area):
                yield from _read_table(engine, table)


def list_tables(area: Area) -> list[str]:
    """Return the tables that the area's migrations make, so that no backup can miss a new one."""
    with closing(TemporarySQLite()) as engine:
        apply_migrations(engine, area, area.version)
        return _data_tables(engine, area)


def _data_tables(engine: TemporarySQLite, area: Area) -> list[str]:
    return [table for table in engine.list_tables() if table != f"{area.name}_format"]


def _insert(engine: Engine, batch: Rows) -> None:
    if batch.rows:
        engine.run_many(f"INSERT INTO {batch.table} VALUES ({placeholders(len(batch.rows[0]))})", batch.rows)


def _read_table(engine: Engine, table: str) -> Iterator[Rows]:
    batch, size = [], 0
    with closing(engine.stream(f"SELECT * FROM {table}")) as rows:
        for row in rows:
            batch.append(row)
            size += sum(map(sys.getsizeof, row))
            if size >= _BATCH_BYTES:
                yield Rows(table, batch)
                batch, size = [], 0
    if batch:
        yield Rows(table, batch)
