"""This module brings a database to the current format by applying the migrations that it lacks, in order."""

from collections.abc import Callable
from typing import NamedTuple

from spamicity.store.engine import Engine, NewerFormat

# A migration is a list of SQL statements and of functions, which get the open connection.
Migration = list[str | Callable[[Engine], None]]


class Area(NamedTuple):
    """An area is a group of tables with its own format version and write lock, and its own SQLite file."""

    name: str
    migrations: dict[int, Migration]  # The key is the format version that the migration leads to.
    is_durable: bool = True  # If it is not, a power cut may lose the latest rows.

    @property
    def version(self) -> int:
        return max(self.migrations)


def is_current(engine: Engine, area: Area) -> bool:
    return engine.has_table(f"{area.name}_format") and check_version(engine, area) == area.version


def check_version(engine: Engine, area: Area) -> int:
    """Return the stored format version, or raise NewerFormat if this release does not know it."""
    [(version,)] = engine.run(f"SELECT COALESCE(MAX(version), 0) FROM {area.name}_format")
    if version > area.version:
        raise NewerFormat(
            f"{engine.name}: written by a newer Spamicity (format {version}, "
            f"and this one reads {area.version}); upgrade, or restore a backup"
        )
    return int(version)


def apply_migrations(engine: Engine, area: Area, target: int) -> None:
    """Migrate up to the version `target`. The caller has begun a transaction with the area's write lock.

    The version is read again under that lock, because another process may have migrated meanwhile.
    """
    engine.run(f"CREATE TABLE IF NOT EXISTS {area.name}_format (version INTEGER PRIMARY KEY)")
    for version in range(check_version(engine, area) + 1, target + 1):
        for step in area.migrations[version]:
            if isinstance(step, str):
                engine.run(step)
            else:
                step(engine)
        engine.run(f"INSERT INTO {area.name}_format VALUES (?)", [version])
