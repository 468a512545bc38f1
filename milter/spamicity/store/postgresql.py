"""This module is the engine for several hosts, PostgreSQL. The server does all the locking."""

import os
import re
import ssl
import time
from collections.abc import Generator, Iterable, Sequence
from functools import lru_cache
from itertools import cycle
from typing import Any, TypeVar
from zlib import crc32

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from spamicity.store.engine import Row, StoreError, Unavailable

Result = TypeVar("Result")

_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA"}
# Without these, a server that vanished would be waited for until TCP gives up.
_DEFAULT_OPTIONS = {
    "application_name": "spamicity",
    "connect_timeout": "3",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
}
# Without these, a host that vanished with the write lock would block all the others for two hours.
_SERVER_KEEPALIVES = (
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5"
)
_MAX_QUERY_SECONDS = 10.0  # This is on top of the wait for a lock.


class PostgreSQL:
    """This `Engine` is a connection to a PostgreSQL database, which has the tables of all areas."""

    def __init__(self, url: str, area: str, lock_timeout: float) -> None:
        options = parse_url(url)
        hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
        servers = ",".join(f"{host}:{port or 5432}" for host, port in zip(hosts, cycle(ports)))
        self.name = f"postgresql://{servers}/{options.get('dbname', '')}"
        self._write_lock = crc32(f"spamicity {area}".encode())
        conninfo = make_conninfo(
            "", **_DEFAULT_OPTIONS | _with_implied_options(options) | {"client_encoding": "UTF8"}
        )
        try:
            self._connection = _Connection.connect(conninfo, autocommit=True)
            self._connection.reply_timeout = lock_timeout + _MAX_QUERY_SECONDS
            self._connection.execute(
                f"{_SERVER_KEEPALIVES}; SET lock_timeout = {max(1, round(lock_timeout * 1000))}"
            )
        except psycopg.Error as error:
            raise self._store_error(error) from None
        # In another encoding, one subject that it cannot store would block all the rows behind it.
        if (encoding := self._connection.info.parameter_status("server_encoding")) != "UTF8":
            self.close()
            raise StoreError(f"{self.name}: its encoding is {encoding}; create it with ENCODING 'UTF8'")

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            cursor = self._connection.execute(_translate(sql), parameters, binary=True)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise self._store_error(error) from None

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._connection.cursor().executemany(_translate(sql), rows)
        except psycopg.Error as error:
            raise self._store_error(error) from None

    def stream(self, sql: str) -> Generator[Row, None, None]:
        try:
            yield from self._connection.cursor().stream(_translate(sql), binary=True)
        except psycopg.Error as error:
            raise self._store_error(error) from None

    def begin_reading(self) -> None:
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_writing(self, exclusive: bool) -> None:
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        if exclusive:
            self.run("SELECT pg_advisory_xact_lock(?)", [self._write_lock])

    def try_lock(self, key: int) -> bool:
        return bool(self.run("SELECT pg_try_advisory_lock(?)", [key])[0][0])

    def unlock(self, key: int) -> None:
        self.run("SELECT pg_advisory_unlock(?)", [key])

    def has_table(self, table: str) -> bool:
        return bool(self.run("SELECT to_regclass(?) IS NOT NULL", [table])[0][0])

    def scrub(self) -> None:
        self.run("VACUUM lesson_contents")

    def close(self) -> None:
        self._connection.close()

    def _store_error(self, error: psycopg.Error) -> StoreError:
        cause = str(error).partition("\n")[0].rpartition("failed: ")[2].replace("FATAL:  ", "")
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return Unavailable(f"{self.name}: locked by another process")
        # A server that is being failed over to is read-only for a while.
        if isinstance(error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction):
            return Unavailable(f"{self.name}: unavailable ({cause})")
        return StoreError(f"{self.name}: {cause}")


def parse_url(url: str) -> dict[str, str]:
    """Return libpq's connection options. The error never quotes the URL, which may have a password."""
    try:
        options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        # An unescaped "@" or "/" moves part of the password into fields that errors quote.
        is_misparsed = any(
            "@" in value for name, value in options.items() if name not in ("user", "password")
        )
        if not is_misparsed and re.fullmatch(r"[\d,]*", options.get("port", "")):
            return options
    except (psycopg.Error, UnicodeError):
        pass
    raise StoreError(
        "`database` is not a valid URL; write postgresql://USER:PASSWORD@HOST/NAME, "
        "and percent-encode any @ / % or space in the password"
    )


def _with_implied_options(options: dict[str, str]) -> dict[str, str]:
    """Add what the URL implies, where neither it nor libpq's environment says otherwise."""
    variables = {
        "host": "PGHOST",
        "service": "PGSERVICE",
        "sslmode": "PGSSLMODE",
        "sslrootcert": "PGSSLROOTCERT",
        "target_session_attrs": "PGTARGETSESSIONATTRS",
    }
    given = {name: os.environ[each] for name, each in variables.items() if each in os.environ} | options
    added = {}
    if "service" in given:  # Its file may set any option, and ours would override it.
        return options
    if "," in given.get("host", "") + given.get("hostaddr", "") and "target_session_attrs" not in given:
        added["target_session_attrs"] = "read-write"  # libpq would stay on the first, even a standby.
    # Anyone can get a certificate from a public authority, so they are trusted only if the name is checked.
    mode, roots = given.get("sslmode"), given.get("sslrootcert")
    has_own_roots = os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    asks_for_system = roots == "system" and mode in (None, "verify-full")
    lacks_roots = mode == "verify-full" and not roots and not has_own_roots
    # The driver brings its own OpenSSL, which does not know where this system keeps its authorities.
    if (asks_for_system or lacks_roots) and (system_roots := ssl.get_default_verify_paths().cafile):
        added |= {"sslmode": "verify-full", "sslrootcert": system_roots}
    return options | added


class _Connection(psycopg.Connection[Row]):
    """This connection times out on a frozen server, whose kernel would still answer TCP keepalives."""

    reply_timeout = _MAX_QUERY_SECONDS

    def wait(self, gen: PQGen[Result], *arguments: Any, **options: Any) -> Result:
        return super().wait(self._with_timeout(gen), *arguments, **options)

    def _with_timeout(self, steps: PQGen[Result]) -> PQGen[Result]:
        try:
            wanted = next(steps)
            last_heard = time.monotonic()
            while (ready := (yield wanted)) or time.monotonic() - last_heard < self.reply_timeout:
                wanted = steps.send(ready)
                if ready:
                    last_heard = time.monotonic()
        except StopIteration as end:
            result: Result = end.value
            return result
        self.pgconn.finish()
        raise psycopg.OperationalError(f"no answer in {self.reply_timeout:.0f} seconds")


@lru_cache(maxsize=512)
def _translate(sql: str) -> bytes:
    """Turn SQLite's type names and placeholders into PostgreSQL's."""
    sql = re.sub(r"\b(INTEGER|REAL|BLOB)\b", lambda name: _TYPES[name[0]], sql)
    return sql.replace("%", "%%").replace("?", "%s").encode()
