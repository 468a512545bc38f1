"""This module says what the store needs of a database engine, and which errors an engine raises."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, Protocol

from spamicity.util.errors import SpamicityError

Row = tuple[Any, ...]


class StoreError(SpamicityError):
    """A database could not do what was asked. The message names the database and the cause."""


class Unavailable(StoreError):
    """The database is down or locked, or its disk is full or read-only. A retry may succeed."""


class Damaged(StoreError):
    """An SQLite file is corrupt."""


class NewerFormat(StoreError):
    """A newer release wrote the database, so this one must leave it alone."""


class Engine(Protocol):
    """An engine is one connection to SQLite or PostgreSQL. It takes SQLite's SQL, and raises StoreError."""

    name: str  # This goes into error messages, so it never has a password in it.

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...
    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...
    def stream(self, sql: str) -> Generator[Row, None, None]:
        """Yield rows without keeping them all in memory. No other query may run until the last is read."""

    def begin_reading(self) -> None: ...
    def begin_writing(self, exclusive: bool) -> None: ...
    def try_lock(self, key: int) -> bool:
        """Take an advisory lock unless another connection has it. Closing the connection releases it."""

    def unlock(self, key: int) -> None: ...
    def has_table(self, table: str) -> bool: ...
    def scrub(self) -> None:
        """Remove what deleted rows left on the disk, as far as the engine allows."""

    def close(self) -> None: ...
