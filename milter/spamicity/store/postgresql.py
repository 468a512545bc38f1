"""The engine for several hosts. PostgreSQL does all the locking."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from zlib import crc32

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from spamicity.store.database import Row, StoreError, Unavailable

_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA"}
# Without these, a server that vanished would be waited for until TCP gives up.
_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
}


class PostgreSQL:
    def __init__(self, url: str, area: str, patience: float) -> None:
        try:
            options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except psycopg.Error:
            options = {"host": "@"}
        # An unescaped "@" or "/" moves part of the password into fields that errors quote.
        if any("@" in options.get(part, "") for part in ("host", "port", "dbname")):
            raise StoreError(
                "`database` is not a valid URL; percent-encode any @ / % or space in its password"
            )
        self.name = (
            f"postgresql://{options.get('host', '')}:{options.get('port', 5432)}/{options.get('dbname', '')}"
        )
        self._turn = crc32(f"spamicity {area}".encode())
        try:
            self._connection = psycopg.connect(make_conninfo("", **_DEFAULTS | options), autocommit=True)
        except psycopg.Error as error:
            raise self._explained(error) from None
        self.run(f"SET lock_timeout = {max(1, round(patience * 1000))}")

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            cursor = self._connection.execute(_translated(sql), parameters, binary=True)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise self._explained(error) from None

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._connection.cursor().executemany(_translated(sql), rows)
        except psycopg.Error as error:
            raise self._explained(error) from None

    def begin_reading(self) -> None:
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_writing(self, take_turns: bool) -> None:
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        if take_turns:
            self.run("SELECT pg_advisory_xact_lock(?)", [self._turn])

    def has_table(self, table: str) -> bool:
        return bool(self.run("SELECT to_regclass(?) IS NOT NULL", [table])[0][0])

    def scrub(self) -> None:
        self.run("VACUUM lesson_contents")

    def close(self) -> None:
        self._connection.close()

    def _explained(self, error: psycopg.Error) -> StoreError:
        kind = Unavailable if isinstance(error, psycopg.OperationalError) else StoreError
        return kind(f"{self.name}: {str(error).partition(chr(10))[0]}")


@lru_cache(maxsize=512)
def _translated(sql: str) -> bytes:
    sql = re.sub(r"\b(INTEGER|REAL|BLOB)\b", lambda name: _TYPES[name[0]], sql)
    return sql.replace("%", "%%").replace("?", "%s").encode()
