"""Backup, restore and migration, on both engines."""

import gzip
import os
import random
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from hosts import (
    all_rows,
    held_files,
    hold,
    novel,
    own_tallies,
    rows,
    served_score,
    spam,
    teach,
    true_tallies,
)
from installation import HOLD_SURE_SPAM, Installation
from servers.process import scratch_folder, wait_for
from spamicity.admin.backup import archive, drafts
from spamicity.admin.backup import commands as moves
from spamicity.admin.backup.archive import File, Piece
from spamicity.feedback.reports import list_spooled_reports, spool_report
from spamicity.store.schema import HELD, HISTORY, LEDGER
from spamicity.util.errors import SpamicityError

LARGE = spam(0) + (b"=" * 70 + b"\n") * 40_000


@pytest.fixture(params=["sqlite", "postgresql"])
def blank(request):
    with scratch_folder() as folder:
        site = Installation(folder, costs=HOLD_SURE_SPAM)
        if request.param == "postgresql":
            site.configure(database=request.getfixturevalue("postgresql").create_database())
        yield site


def lived_in(site, sink):
    site.configure(costs=HOLD_SURE_SPAM, release={"smtp": f"127.0.0.1:{sink.port}"}).train_on_fixtures()
    with site.serving():
        for raw in LARGE, spam(1), spam(2) + b"\xff\xfe not UTF-8\n":
            hold(site, raw, recipients=["ann@example.com", "bo@example.com"])
    newest, middle, _ = site.held()
    site.run("quarantine", "release", newest["id"], "--to", "ann@example.com")
    site.run("quarantine", "confirm", middle["id"])
    site.run("forget", "-", input=novel(9))
    return site


def essence(site):
    """All that must be the same on either engine."""
    tables = all_rows(site)
    assert all(tables[name] for name in ("lessons", "tombstones", "held", "held_copies", "verdicts"))
    del tables["ledger_state"], tables["held_contents"]
    return tables, true_tallies(site)


def contents(site):
    ids = [message["id"] for message in site.held("--state", "any")]
    return {id: site.attempt("quarantine", "show", "--raw", id).stdout for id in ids}


def test_a_backup_of_either_engine_restores_whole_on_either(stored, blank, sink):
    site, file = lived_in(stored, sink), stored.folder / "backup"
    spool_report(site.settings, novel(1), True, "ann@example.com", "lmtp")
    assert "3 quarantined messages and 3 verdicts" in site.run("backup", file)
    assert file.stat().st_mode & 0o777 == 0o600
    blank.run("restore", file)
    assert essence(blank) == essence(site)
    assert own_tallies(blank) == true_tallies(site)
    assert held_files(blank) == held_files(site)
    assert len(list_spooled_reports(blank.settings)) == 1
    copies = {id for (id,) in rows(blank, HELD, "SELECT id FROM held_contents")}
    assert copies == (set(held_files(site)) if blank.settings.database else set())
    assert not any(path.stat().st_mode & 0o077 for path in blank.state_dir.rglob("*"))


def test_a_backup_under_load_is_consistent(stored, blank):
    site = stored.configure(costs=HOLD_SURE_SPAM).train_on_fixtures()
    stop, numbers = threading.Event(), count()

    def repeat(work):
        while not stop.is_set():
            work(next(numbers))

    with site.serving(), ThreadPoolExecutor(2) as pool:
        hold(site, spam(next(numbers)))
        jobs = [
            pool.submit(repeat, lambda number: hold(site, spam(number))),
            pool.submit(repeat, lambda number: teach(site, [novel(number)], number % 2 == 0)),
        ]
        before = held_files(site)
        try:
            site.run("backup", site.folder / "backup")
        finally:
            stop.set()
        assert [job.exception() for job in jobs] == [None, None]
    blank.run("restore", site.folder / "backup")
    assert before.items() <= held_files(blank).items() <= held_files(site).items()
    assert {message["id"] for message in blank.held()} == held_files(blank).keys()
    assert own_tallies(blank) == true_tallies(blank)


def test_restore_overwrites_only_when_forced_and_a_serving_daemon_follows(stored):
    site, file = stored.configure(costs=HOLD_SURE_SPAM).train_on_fixtures(), stored.folder / "backup"
    with site.serving():
        then = served_score(site, novel(1))
        site.run("backup", file)
        teach(site, [novel(1)], is_spam=False)
        wait_for(lambda: served_score(site, novel(1)) != then)
        hold(site, spam(1))
        now = true_tallies(site)
        assert "--force" in site.fails("restore", file)
        assert true_tallies(site) == now
        site.run("restore", "--force", file)
        wait_for(lambda: served_score(site, novel(1)) == then)
    assert len(site.held()) == 1  # Mail that was held since the backup is not lost.


def test_any_damage_is_noticed_before_anything_changes(trained):
    file = trained.folder / "backup"
    trained.run("backup", file)
    sound, before, dice = file.read_bytes(), all_rows(trained), random.Random(1)
    places = [*(dice.randrange(10, len(sound)) for _ in range(40)), *range(len(sound) - 8, len(sound))]
    flipped = [sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :] for at in places]
    for damaged in *flipped, *(sound[:at] for at in places), sound + sound, b"":
        file.write_bytes(damaged)
        with pytest.raises(SpamicityError, match=r"damaged|not a file that"):
            moves.restore(trained.settings, file, overwrite=True)
    file.write_bytes(sound[:-100])
    assert "nothing was restored" in trained.fails("restore", "--force", file)
    assert all_rows(trained) == before


def test_what_is_no_backup_gets_one_line(site, monkeypatch):
    file = site.folder / "backup"
    assert "No such file" in site.fails("restore", file)
    assert "not a file that" in site.fails("restore", site.folder)
    file.write_bytes(gzip.compress(b"some other archive"))
    assert "not a file that" in site.fails("restore", file)
    file.unlink()
    with monkeypatch.context() as newer:
        newer.setitem(LEDGER.migrations, 999, [])
        archive.write_archive(file, [])
    assert "newer Spamicity" in site.fails("restore", file)
    assert not site.state_dir.exists()


@pytest.mark.parametrize(
    "path", [b"../escaped", b"quarantine/../new/x", b"/x", b"ledger.db", b"reports/../x"]
)
def test_a_file_out_of_place_fails_the_restore_and_leaves_nothing(trained, path):
    file, before = trained.folder / "backup", all_rows(trained)
    archive.write_archive(file, [File(b"quarantine/new/a"), Piece(b"a"), File(path), Piece(b"b")])
    assert "no place for a file" in trained.fails("restore", "--force", file)
    assert (all_rows(trained), held_files(trained)) == (before, {})


def test_backup_replaces_only_a_backup(site):
    file = site.folder / "backup"
    assert "no ledger" in site.fails("backup", file)
    site.train_on_fixtures()
    for _ in range(2):
        site.run("backup", file)
    os.mkfifo(site.folder / "pipe")
    for taken in site.config, site.state_dir, site.folder / "pipe":
        assert "left alone" in site.fails("backup", taken)
    assert "no such folder" in site.fails("backup", site.folder / "missing/backup")


def test_restore_mends_a_damaged_ledger(trained):
    file, before = trained.folder / "backup", true_tallies(trained)
    trained.run("backup", file)
    (trained.state_dir / "ledger.db").write_bytes(b"rubbish" * 1000)
    assert "--force" in trained.fails("restore", file)
    trained.run("restore", "--force", file)
    assert true_tallies(trained) == before
    assert (trained.state_dir / "ledger.db.unreadable").read_bytes() == b"rubbish" * 1000


def test_memory_does_not_grow_with_the_mail(stored, blank):
    site, file = stored.configure(costs=HOLD_SURE_SPAM).train_on_fixtures(), stored.folder / "backup"
    with site.serving():
        hold(site, spam(1) + (b"=" * 70 + b"\n") * 450_000)
    site.held()
    source, target = site.settings, blank.settings
    tracemalloc.start()
    try:
        moves.backup(source, file)
        moves.restore(target, file, overwrite=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_files(blank) == held_files(site)
    assert peak < 16 << 20  # Half of that one message.


def test_migration_there_and_back_is_whole(site, sink, postgresql):
    lived_in(site, sink)
    before, mail = essence(site), contents(site)
    assert "set `database`" in site.fails("migrate", "--to", "postgresql")
    url = postgresql.create_database()
    with site.serving():
        assert "stop that first" in site.configure(database=url).fails("migrate", "--to", "postgresql")
    assert "3 quarantined messages" in site.run("migrate", "--to", "PostgreSQL")
    assert not list(site.state_dir.glob("*.db"))
    assert "no ledger" in site.fails("migrate", "--to", "postgresql", "--force")

    with scratch_folder() as folder:
        other = Installation(folder, database=url, costs=HOLD_SURE_SPAM)
        assert (essence(other), contents(other)) == (before, mail)
        with other.serving():
            hold(other, LARGE)
        mail, files = contents(other), held_files(site) | held_files(other)
        before = essence(other)

    site.run("migrate", "--to", "sqlite")
    assert "--force" in site.fails("migrate", "--to", "sqlite")
    site.configure(database=None)
    assert (essence(site), contents(site), held_files(site)) == (before, mail, files)
    assert own_tallies(site) == true_tallies(site)
    assert len(rows(site, HISTORY, "SELECT id FROM verdicts")) == 4


KILLED_BACKUP = """
import os, signal, sys
from pathlib import Path
from spamicity.admin.backup import archive
from spamicity.admin.backup import drafts

if sys.argv[2] == "named":
    drafts._create_unnamed = lambda folder: None  # NFS has no unnamed files.
archive._encode_frame = lambda item: os.kill(os.getpid(), signal.SIGKILL)
archive.write_archive(Path(sys.argv[1]), [])
"""


def test_a_killed_backup_leaves_the_earlier_one_and_no_partial_file(trained, tmp_path):
    def kill_one(draft):
        done = subprocess.run([sys.executable, "-c", KILLED_BACKUP, path, draft], check=False)
        assert done.returncode == -signal.SIGKILL

    trained.run("backup", path := tmp_path / "monday")
    earlier = path.read_bytes()
    kill_one("unnamed")
    assert (os.listdir(tmp_path), path.read_bytes()) == (["monday"], earlier)
    kill_one("named")
    assert len(os.listdir(tmp_path)) == 2
    trained.run("backup", tmp_path / "tuesday")
    assert sorted(os.listdir(tmp_path)) == ["monday", "tuesday"]


def test_the_draft_of_a_running_backup_is_left_alone(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "_create_unnamed", lambda folder: None)
    path = tmp_path / "slow"
    with drafts.write_atomically(path, drafts.new_draft_path(path)) as file:
        file.write(b"whole")
        trained.run("backup", tmp_path / "quick")
    assert (sorted(os.listdir(tmp_path)), path.read_bytes()) == (["quick", "slow"], b"whole")
