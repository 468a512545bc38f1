"""One connection to SQLite or PostgreSQL. The rest of the store does not know which."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, Self

from xxhash import xxh3_64_intdigest

from spamicity.settings.schema import Settings
from spamicity.store.schema import Area
from spamicity.util.errors import SpamicityError

LOCK_TIMEOUT = 600.0  # Seconds that a command waits for another writer.
_MAX_PARAMETERS = 500

Row = tuple[Any, ...]


class StoreError(SpamicityError):
    pass


class Unavailable(StoreError):
    """The database is down or locked, or its disk is full or read-only; later may do."""


class Damaged(StoreError):
    pass


class NewerFormat(StoreError):
    pass


class Engine(Protocol):
    """Takes SQLite's SQL, and raises only StoreError."""

    name: str  # For messages; it never has a password in it.

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...
    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...
    def stream(self, sql: str) -> Generator[Row, None, None]:
        """Row by row, for any number of them. No other query may run until the last."""

    def begin_reading(self) -> None: ...
    def begin_writing(self, take_turns: bool) -> None: ...
    def try_claim(self, number: int) -> bool:
        """Take the claim unless another connection has it. It ends with the connection, at the latest."""

    def end_claim(self, number: int) -> None: ...
    def has_table(self, table: str) -> bool: ...
    def scrub(self) -> None:
        """Leave no trace of deleted rows, as far as the engine lets us."""

    def close(self) -> None: ...


class Database:
    def __init__(self, settings: Settings, area: Area, lock_timeout: float = LOCK_TIMEOUT) -> None:
        """Makes the area's tables on first use."""
        self.engine = _engine(settings, area, lock_timeout)
        self.run, self.run_many = self.engine.run, self.engine.run_many
        self._in_transaction = False
        try:
            self._prepare(area)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.close()

    def column(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Return the first value of each row."""
        return [row[0] for row in self.run(sql, parameters)]

    def run_for(self, sql: str, keys: Sequence[object]) -> list[Row]:
        """Run `sql`, which has `IN ({})`, over any number of keys."""
        chunks = (keys[at : at + _MAX_PARAMETERS] for at in range(0, len(keys), _MAX_PARAMETERS))
        return [row for chunk in chunks for row in self.run(sql.format(placeholders(len(chunk))), chunk)]

    def reading(self) -> AbstractContextManager[None]:
        """Every query in the block sees the same moment."""
        return self._transaction(self.engine.begin_reading)

    def writing(self, take_turns: bool = True) -> AbstractContextManager[None]:
        """All or nothing. With `take_turns`, no other such block runs in this area on any host."""
        return self._transaction(lambda: self.engine.begin_writing(take_turns))

    @contextmanager
    def claim(self, name: str, timeout: float = 0) -> Iterator[bool]:
        """Yield whether the job called `name` is ours alone, on all hosts. No other work waits for it."""
        number, deadline = xxh3_64_intdigest(name.encode()) >> 2, time.monotonic() + timeout
        while not (is_ours := self.engine.try_claim(number)) and time.monotonic() < deadline:
            time.sleep(0.05)
        try:
            yield is_ours
        finally:
            if is_ours:
                with suppress(StoreError):
                    self.engine.end_claim(number)

    @contextmanager
    def _transaction(self, begin: Callable[[], None]) -> Iterator[None]:
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            begin()
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(StoreError):
                self.run("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def _prepare(self, area: Area) -> None:
        formats = f"{area.name}_format"
        if not self.engine.has_table(formats):
            with self.writing():
                for table, columns in {**area.tables, formats: "version INTEGER PRIMARY KEY"}.items():
                    self.run(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
                for index, columns in area.indexes.items():
                    self.run(f"CREATE INDEX IF NOT EXISTS {index} ON {columns}")
                self.run(f"INSERT INTO {formats} VALUES (?) ON CONFLICT DO NOTHING", [area.version])
        [(version,)] = self.run(f"SELECT MAX(version) FROM {formats}")
        if version != area.version:
            raise NewerFormat(
                f"{self.engine.name}: written by a newer Spamicity (format {version}, "
                f"and this one reads {area.version}); upgrade, or restore a backup"
            )


def placeholders(count: int) -> str:
    return ", ".join("?" * count)


def exists(settings: Settings, area: Area) -> bool:
    """Commands that only read ask first, so that they create nothing."""
    try:
        return bool(settings.database or sqlite_path(settings, area).stat())
    except FileNotFoundError:
        return False


def sqlite_path(settings: Settings, area: Area) -> Path:
    return settings.state_dir / f"{area.name}.db"


def check_url(url: str) -> None:
    """Raises what would keep us from any server, without calling one."""
    try:
        from spamicity.store.postgresql import options_of
    except ImportError:
        raise StoreError(
            '`database` needs the driver: install Spamicity with the "postgresql" extra'
        ) from None
    options_of(url)


def _engine(settings: Settings, area: Area, lock_timeout: float) -> Engine:
    if settings.database is None:
        from spamicity.store.sqlite import SQLite

        return SQLite(sqlite_path(settings, area), lock_timeout, area.is_precious)
    check_url(settings.database)
    from spamicity.store.postgresql import PostgreSQL

    return PostgreSQL(settings.database, area.name, lock_timeout)
