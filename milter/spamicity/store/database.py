"""This module opens an area's database, so that the rest of the store need not know which engine it is."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from xxhash import xxh3_64_intdigest

from spamicity.settings.schema import Settings
from spamicity.store.engine import Engine, Row, StoreError
from spamicity.store.migrations import Area, apply_migrations, check_version, is_current
from spamicity.util.text import printable

LOCK_TIMEOUT = 600.0  # A command waits this many seconds for another writer.
_MAX_PARAMETERS = 500


class Database:
    """A database is a connection to one area, with its transactions and locks. Opening it migrates it."""

    def __init__(self, settings: Settings, area: Area, lock_timeout: float = LOCK_TIMEOUT) -> None:
        self.area = area
        self.engine = _connect(settings, area, lock_timeout)
        self.run, self.run_many = self.engine.run, self.engine.run_many
        self._in_transaction = False
        try:
            if not is_current(self.engine, area):
                with self._transaction(lambda: self.engine.begin_writing(exclusive=True)):
                    apply_migrations(self.engine, area, area.version)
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
        """Return a transaction in which every query sees the same committed data."""
        return self._transaction(self.engine.begin_reading)

    def writing(self, exclusive: bool = True) -> AbstractContextManager[None]:
        """Return a transaction. An exclusive one takes the area's write lock, which all hosts share."""

        def begin() -> None:
            self.engine.begin_writing(exclusive)
            check_version(self.engine, self.area)  # A newer release may have migrated since we connected.

        return self._transaction(begin)

    @contextmanager
    def lock(self, name: str, timeout: float = 0) -> Iterator[bool]:
        """Try to take the lock `name`, which all hosts share, and yield whether we got it.

        It is advisory: it keeps no query or transaction waiting.
        """
        key, deadline = xxh3_64_intdigest(name.encode()) >> 2, time.monotonic() + timeout
        while not (is_locked := self.engine.try_lock(key)) and time.monotonic() < deadline:
            time.sleep(0.05)
        try:
            yield is_locked
        finally:
            if is_locked:
                with suppress(StoreError):
                    self.engine.unlock(key)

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


def placeholders(count: int) -> str:
    return ", ".join("?" * count)


def escape_like(text: str) -> str:
    """Return the pattern that matches `text` literally in `LIKE ? ESCAPE '!'`."""
    return printable(text).replace("!", "!!").replace("%", "!%").replace("_", "!_")


def exists(settings: Settings, area: Area) -> bool:
    """Tell whether the area may have data. A command that only reads asks first, so as to create no file."""
    try:
        return bool(settings.database or sqlite_path(settings, area).stat())
    except FileNotFoundError:
        return False


def sqlite_path(settings: Settings, area: Area) -> Path:
    return settings.state_dir / f"{area.name}.db"


def check_url(url: str) -> None:
    """Raise StoreError if the PostgreSQL driver is missing or the URL is malformed. It does not connect."""
    try:
        from spamicity.store.postgresql import parse_url
    except ImportError:
        raise StoreError(
            '`database` needs the driver: install Spamicity with the "postgresql" extra'
        ) from None
    parse_url(url)


def _connect(settings: Settings, area: Area, lock_timeout: float) -> Engine:
    if settings.database is None:
        from spamicity.store.sqlite import SQLite

        return SQLite(sqlite_path(settings, area), lock_timeout, area.is_durable)
    check_url(settings.database)
    from spamicity.store.postgresql import PostgreSQL

    return PostgreSQL(settings.database, area.name, lock_timeout)
