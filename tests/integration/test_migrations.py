"""Databases and backups of an older format go through the migrations that they lack, exactly once."""

import os
import signal
import time
from multiprocessing import get_context

import pytest

from hosts import all_rows, rows
from installation import Installation
from spamicity.admin.backup.commands import backup, restore
from spamicity.store.database import Database
from spamicity.store.digests import Digests
from spamicity.store.engine import NewerFormat, StoreError
from spamicity.store.held import HeldIndex
from spamicity.store.ledger import Ledger
from spamicity.store.schema import AREAS, HELD
from spamicity.store.sender_rules import SenderRule, SenderRules

FORK = get_context("fork")
FRIENDS = "SELECT name, sender, rank FROM friends ORDER BY name"
MIGRATED = [("ann@example.com!", "x@example.org", 7), ("bo@example.com!", "y@example.org", 7)]


@pytest.fixture
def register(monkeypatch):
    """Add a migration to an area, as a later release would."""
    return lambda area, *steps: monkeypatch.setitem(area.migrations, area.version + 1, list(steps))


def fill(site):
    Ledger(site.settings).close()
    with HeldIndex(site.settings) as index:
        SenderRules(index).add(SenderRule("ann@example.com", "x@example.org", True))
        SenderRules(index).add(SenderRule("bo@example.com", "y@example.org", True))
    return site


def rekey(engine):
    """Running this twice would show, as a second exclamation mark."""
    names = engine.run("SELECT name FROM friends")
    engine.run_many("UPDATE friends SET name = ? WHERE name = ?", [(f"{name}!", name) for (name,) in names])


def register_two(register, *more_steps):
    register(
        HELD,
        "CREATE TABLE friends (name TEXT PRIMARY KEY, sender TEXT NOT NULL)",
        "INSERT INTO friends SELECT scope, pattern FROM sender_rules",
        "DROP TABLE sender_rules",
    )
    register(HELD, "ALTER TABLE friends ADD COLUMN rank INTEGER NOT NULL DEFAULT 7", rekey, *more_steps)


def schema(site):
    if not site.settings.database:
        return [rows(site, area, "SELECT sql FROM sqlite_master ORDER BY name") for area in AREAS]
    all_rows(site)  # Opening each area makes its tables.
    columns = """SELECT table_name::text, column_name::text, data_type::text FROM information_schema.columns
        WHERE table_schema = 'public' ORDER BY 1, ordinal_position"""
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    return [rows(site, HELD, query) for query in (columns, indexes)]


def second_site(site, postgresql=None):
    (site.folder / "second").mkdir()
    second = Installation(site.folder / "second")
    return second.configure(database=postgresql.create_database()) if postgresql else second


@pytest.mark.parametrize("area", AREAS, ids=lambda area: area.name)
def test_migrations_are_numbered_without_gaps(area):
    assert list(area.migrations) == list(range(1, area.version + 1))


def test_migrations_run_in_order_and_once_and_match_a_new_database(stored, register, request):
    before = schema(fill(stored))
    register_two(register)
    assert rows(stored, HELD, FRIENDS) == rows(stored, HELD, FRIENDS) == MIGRATED
    new = second_site(stored, stored.settings.database and request.getfixturevalue("postgresql"))
    assert schema(new) == schema(stored) != before


@pytest.mark.parametrize("is_new", [False, True])
def test_processes_that_open_at_once_migrate_once(stored, register, is_new):
    if not is_new:
        fill(stored)
    register_two(register, lambda engine: time.sleep(0.2))
    settings, barrier = stored.settings, FORK.Barrier(4)
    processes = [
        FORK.Process(target=lambda: (barrier.wait(), Database(settings, HELD).close())) for _ in range(4)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert rows(stored, HELD, FRIENDS) == ([] if is_new else MIGRATED)


@pytest.mark.parametrize(
    ("last_step", "exit_code"),
    [(lambda engine: os.kill(os.getpid(), signal.SIGKILL), -signal.SIGKILL), ("SELECT no_such_column", 1)],
    ids=["killed", "failing"],
)
def test_an_interrupted_migration_changes_nothing(stored, register, monkeypatch, last_step, exit_code):
    before = all_rows(fill(stored)), schema(stored)
    register_two(register, last_step)
    process = FORK.Process(target=Database, args=(stored.settings, HELD))
    process.start()
    process.join()
    assert process.exitcode == exit_code
    monkeypatch.undo()
    assert (all_rows(stored), schema(stored)) == before
    register_two(register)
    assert rows(stored, HELD, FRIENDS) == MIGRATED


def test_an_older_release_neither_opens_nor_goes_on_writing(stored, register, monkeypatch):
    with HeldIndex(stored.settings) as connected_before:
        register_two(register)
        HeldIndex(stored.settings).close()
        monkeypatch.undo()
        with pytest.raises(NewerFormat, match="newer Spamicity"):
            Digests(connected_before).set_frequency("ann@example.com", "never")
    with pytest.raises(NewerFormat, match="newer Spamicity"):
        HeldIndex(stored.settings)


@pytest.mark.parametrize("to_postgresql", [False, True])
def test_an_older_backup_restores_through_the_same_steps(stored, register, request, to_postgresql):
    file = stored.folder / "backup"
    backup(fill(stored).train_on_fixtures().settings, file)
    register_two(register)
    for area in AREAS:
        table = f"{area.name}_extra"
        register(area, f"CREATE TABLE {table} (id INTEGER PRIMARY KEY)", f"INSERT INTO {table} VALUES (1)")
    target = second_site(stored, to_postgresql and request.getfixturevalue("postgresql"))
    restore(target.settings, file, overwrite=True)
    assert rows(target, HELD, FRIENDS) == MIGRATED
    restored, migrated = all_rows(target), all_rows(stored)
    assert restored.pop("ledger_state") != migrated.pop("ledger_state")  # It has a new generation.
    assert restored == migrated and restored["lessons"] and restored["history_extra"] == [(1,)]

    backup(target.settings, file)  # The new tables are in a backup, and are not migrated again.
    restore(stored.settings, file, overwrite=True)
    assert rows(stored, HELD, FRIENDS) == MIGRATED


def test_a_backup_that_cannot_be_migrated_changes_nothing(stored, register):
    file = stored.folder / "backup"
    backup(fill(stored).settings, file)
    rows(stored, HELD, "DELETE FROM sender_rules WHERE pattern = 'x@example.org'")
    register(HELD, "CREATE TABLE one (id INTEGER PRIMARY KEY)", "INSERT INTO one SELECT 1 FROM sender_rules")
    before = all_rows(stored)
    with pytest.raises(StoreError, match="UNIQUE"):
        restore(stored.settings, file, overwrite=True)
    assert all_rows(stored) == before
