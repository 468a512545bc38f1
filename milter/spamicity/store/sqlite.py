"""The default engine: one file for each area."""

import os
import sqlite3
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from spamicity.store.database import Damaged, Row, StoreError, Unavailable
from spamicity.util import files

_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
_FEW_BLOCKS = 16


class SQLite:
    def __init__(self, path: Path, lock_timeout: float, is_precious: bool) -> None:
        self.name, self._path = str(path), path
        self._require_same_file()
        self._claims: dict[int, BinaryIO] = {}
        files.make_folder(path.parent)
        files.touch(path)  # SQLite gives its side files this one's owner and mode.
        try:
            self._connection = sqlite3.connect(
                path, timeout=lock_timeout, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._explained(error) from None
        self.run("PRAGMA secure_delete = ON")
        if self.run("PRAGMA journal_mode") != [("wal",)]:
            # Of two processes that switch at once, SQLite fails one without waiting.
            with files.lock_file(path.with_name("create.lock")):
                self.run("PRAGMA page_size = 16384")
                self.run("PRAGMA journal_mode = WAL")
        if not is_precious:
            self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA journal_size_limit = 16777216")

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        self._require_same_file()
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._require_same_file()
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def stream(self, sql: str) -> Generator[Row, None, None]:
        try:
            yield from iter(self._connection.execute(sql).fetchone, None)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def begin_reading(self) -> None:
        self.run("BEGIN")

    def begin_writing(self, take_turns: bool) -> None:
        self.run("BEGIN IMMEDIATE")

    def try_claim(self, number: int) -> bool:
        file = files.try_lock_byte(Path(self.name).with_name("claims.lock"), number)
        if file:
            self._claims[number] = file
        return file is not None

    def end_claim(self, number: int) -> None:
        self._claims.pop(number).close()

    def has_table(self, table: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", [table]))

    def scrub(self) -> None:
        if self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise Unavailable(f"{self.name}: a reader keeps erased text in its log; run this again")

    def close(self) -> None:
        self._connection.close()

    def _require_same_file(self) -> None:
        """SQLite would go on with a deleted file, and all that we wrote to it would be lost."""
        if files.is_replaced(self._path):
            raise Unavailable(f"{self.name}: {files.REPLACED}")

    def _explained(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return Unavailable(f"{self.name}: locked by another process")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return Damaged(f"{self.name}: damaged ({error}); restore a backup")
        if code in _DISK_FAULTS:  # SQLite's own words for these do not name the cause.
            disk = os.statvfs(os.path.dirname(self.name))
            if disk.f_flag & os.ST_RDONLY:
                return Unavailable(f"{self.name}: its disk is read-only")
            if code == sqlite3.SQLITE_FULL or (disk.f_blocks and disk.f_bavail < _FEW_BLOCKS):
                return Unavailable(f"{self.name}: its disk is full")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return StoreError(f"{self.name}: cannot be opened; run as the state folder's owner")
        return StoreError(f"{self.name}: {error}")
