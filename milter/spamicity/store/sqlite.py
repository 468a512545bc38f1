"""This module is the default engine, SQLite, which has one file for each area."""

import os
import sqlite3
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from spamicity.store.engine import Damaged, Row, StoreError, Unavailable
from spamicity.util import files

_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
_MIN_FREE_BLOCKS = 16  # A disk with fewer free blocks counts as full.


class SQLite:
    """This `Engine` is a connection to one SQLite file, in WAL mode."""

    def __init__(self, path: Path, lock_timeout: float, is_durable: bool) -> None:
        self.name, self._path = str(path), path
        self._require_same_file()
        self._locks: dict[int, BinaryIO] = {}
        files.make_folder(path.parent)
        files.touch(path)  # SQLite gives its -wal and -shm files this one's owner and mode.
        try:
            self._connection = sqlite3.connect(
                path, timeout=lock_timeout, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._store_error(error) from None
        self.run("PRAGMA secure_delete = ON")
        if self.run("PRAGMA journal_mode") != [("wal",)]:
            # Of two processes that switch at once, SQLite fails one without waiting.
            with files.lock_file(path.with_name("create.lock")):
                self.run("PRAGMA page_size = 16384")
                self.run("PRAGMA journal_mode = WAL")
        if not is_durable:
            self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA journal_size_limit = 16777216")

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        self._require_same_file()
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._store_error(error) from None

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._require_same_file()
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._store_error(error) from None

    def stream(self, sql: str) -> Generator[Row, None, None]:
        try:
            yield from iter(self._connection.execute(sql).fetchone, None)
        except sqlite3.Error as error:
            raise self._store_error(error) from None

    def begin_reading(self) -> None:
        self.run("BEGIN")

    def begin_writing(self, exclusive: bool) -> None:
        self.run("BEGIN IMMEDIATE")

    def try_lock(self, key: int) -> bool:
        file = files.try_lock_byte(self._path.with_name("claims.lock"), key)
        if file:
            self._locks[key] = file
        return file is not None

    def unlock(self, key: int) -> None:
        self._locks.pop(key).close()

    def has_table(self, table: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", [table]))

    def scrub(self) -> None:
        if self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise Unavailable(f"{self.name}: a reader keeps erased text in its log; run this again")

    def close(self) -> None:
        self._connection.close()

    def _require_same_file(self) -> None:
        """Raise if the file was replaced. SQLite would go on with the deleted one, and lose our writes."""
        if files.is_replaced(self._path):
            raise Unavailable(f"{self.name}: {files.REPLACED}")

    def _store_error(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return Unavailable(f"{self.name}: locked by another process")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return Damaged(f"{self.name}: damaged ({error}); restore a backup")
        if code in _DISK_FAULTS:  # SQLite's own words for these do not name the cause.
            disk = os.statvfs(os.path.dirname(self.name))
            if disk.f_flag & os.ST_RDONLY:
                return Unavailable(f"{self.name}: its disk is read-only")
            if code == sqlite3.SQLITE_FULL or (disk.f_blocks and disk.f_bavail < _MIN_FREE_BLOCKS):
                return Unavailable(f"{self.name}: its disk is full")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return StoreError(f"{self.name}: cannot be opened; run as the state folder's owner")
        return StoreError(f"{self.name}: {error}")


class TemporarySQLite(SQLite):
    """This is a private, empty database. Its file has no name, so even a killed process leaves none of it."""

    def __init__(self) -> None:
        self.name = os.path.join(os.environ.get("TMPDIR") or "/var/tmp", "(temporary database)")
        self._connection = sqlite3.connect("", isolation_level=None)

    def list_tables(self) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        return [name for (name,) in self.run(query)]

    def _require_same_file(self) -> None:
        """Do nothing, as nobody can replace a file that has no name."""
