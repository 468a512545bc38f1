"""The engine for several hosts. PostgreSQL does all the locking."""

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

from spamicity.store.database import Row, StoreError, Unavailable

Result = TypeVar("Result")

_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "BLOB": "BYTEA"}
# Without these, a server that vanished would be waited for until TCP gives up.
_DEFAULTS = {
    "application_name": "spamicity",
    "connect_timeout": "3",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
}
# Likewise, a host that vanished during its turn would keep all the others waiting for two hours.
_SESSION = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5"
_SLOWEST_QUERY = 10.0  # Seconds, beyond the wait for a lock.


class PostgreSQL:
    def __init__(self, url: str, area: str, lock_timeout: float) -> None:
        options = options_of(url)
        hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
        servers = ",".join(f"{host}:{port or 5432}" for host, port in zip(hosts, cycle(ports)))
        self.name = f"postgresql://{servers}/{options.get('dbname', '')}"
        self._turn = crc32(f"spamicity {area}".encode())
        conninfo = make_conninfo("", **_DEFAULTS | _completed(options) | {"client_encoding": "UTF8"})
        try:
            self._connection = _Connection.connect(conninfo, autocommit=True)
            self._connection.longest_silence = lock_timeout + _SLOWEST_QUERY
            self._connection.execute(f"{_SESSION}; SET lock_timeout = {max(1, round(lock_timeout * 1000))}")
        except psycopg.Error as error:
            raise self._explained(error) from None
        # In another encoding, one foreign subject would hold up all the rows behind it.
        if (encoding := self._connection.info.parameter_status("server_encoding")) != "UTF8":
            self.close()
            raise StoreError(f"{self.name}: its encoding is {encoding}; create it with ENCODING 'UTF8'")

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

    def stream(self, sql: str) -> Generator[Row, None, None]:
        try:
            yield from self._connection.cursor().stream(_translated(sql), binary=True)
        except psycopg.Error as error:
            raise self._explained(error) from None

    def begin_reading(self) -> None:
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_writing(self, take_turns: bool) -> None:
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        if take_turns:
            self.run("SELECT pg_advisory_xact_lock(?)", [self._turn])

    def try_claim(self, number: int) -> bool:
        return bool(self.run("SELECT pg_try_advisory_lock(?)", [number])[0][0])

    def end_claim(self, number: int) -> None:
        self.run("SELECT pg_advisory_unlock(?)", [number])

    def has_table(self, table: str) -> bool:
        return bool(self.run("SELECT to_regclass(?) IS NOT NULL", [table])[0][0])

    def scrub(self) -> None:
        self.run("VACUUM lesson_contents")

    def close(self) -> None:
        self._connection.close()

    def _explained(self, error: psycopg.Error) -> StoreError:
        cause = str(error).partition("\n")[0].rpartition("failed: ")[2].replace("FATAL:  ", "")
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return Unavailable(f"{self.name}: locked by another process")
        # A server that is being failed over to is read-only for a while.
        if isinstance(error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction):
            return Unavailable(f"{self.name}: unavailable ({cause})")
        return StoreError(f"{self.name}: {cause}")


def options_of(url: str) -> dict[str, str]:
    try:
        options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        # An unescaped "@" or "/" moves part of the password into fields that errors quote.
        is_astray = any("@" in value for name, value in options.items() if name not in ("user", "password"))
        if not is_astray and re.fullmatch(r"[\d,]*", options.get("port", "")):
            return options
    except (psycopg.Error, UnicodeError):
        pass
    raise StoreError(
        "`database` is not a valid URL; write postgresql://USER:PASSWORD@HOST/NAME, "
        "and percent-encode any @ / % or space in the password"
    )


def _completed(options: dict[str, str]) -> dict[str, str]:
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
    """A frozen server's kernel still answers TCP's keepalives, so only its silence gives it away."""

    longest_silence = _SLOWEST_QUERY

    def wait(self, gen: PQGen[Result], *arguments: Any, **options: Any) -> Result:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: PQGen[Result]) -> PQGen[Result]:
        try:
            wanted = next(steps)
            last_heard = time.monotonic()
            while (ready := (yield wanted)) or time.monotonic() - last_heard < self.longest_silence:
                wanted = steps.send(ready)
                if ready:
                    last_heard = time.monotonic()
        except StopIteration as end:
            result: Result = end.value
            return result
        self.pgconn.finish()
        raise psycopg.OperationalError(f"no answer in {self.longest_silence:.0f} seconds")


@lru_cache(maxsize=512)
def _translated(sql: str) -> bytes:
    sql = re.sub(r"\b(INTEGER|REAL|BLOB)\b", lambda name: _TYPES[name[0]], sql)
    return sql.replace("%", "%%").replace("?", "%s").encode()
