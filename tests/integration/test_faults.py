"""Whatever fails, no mail is lost and the postmaster gets one clear line."""

import ctypes
import gzip
import os
import pwd
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path

import pytest

from hosts import (
    all_rows,
    ham,
    held_files,
    hold,
    novel,
    own_tallies,
    served_score,
    spam,
    teach,
    true_tallies,
)
from installation import FIXTURES, HOLD_SURE_SPAM, ROOT
from reporting import share_python
from servers.process import output_of, require, wait_for
from spamicity.quarantine.quarantine import Quarantine
from spamicity.quarantine.release import ReleaseFailed, release
from spamicity.store.snapshot import snapshot_path
from spamicity.training.replica import model_lock

CLONE_NEWNS = 0x20000


@pytest.fixture
def holding(site):
    return site.configure(costs=HOLD_SURE_SPAM).train_on_fixtures()


def filters(site):
    assert "verdict=ham" in site.send(ham(1)).headers["X-Spam-Status"]
    hold(site, spam(1))


def tags_instead_of_holding(site, raw):
    answer = site.send(raw)
    assert answer.reply in ("continue", "accept") and answer.headers["X-Spam-Flag"] == "YES"


# A full or read-only disk.


class Disk:
    """A small tmpfs as the state folder, seen only by a private mount namespace."""

    def __init__(self, site):
        self.folder = site.state_dir
        self.folder.mkdir()
        output_of("mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "small", self.folder)

    def fill(self):
        with suppress(OSError), (self.folder / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    def protect(self):
        output_of("mount", "-o", "remount,ro", self.folder)

    def mend(self):
        output_of("mount", "-o", "remount,rw", self.folder)
        (self.folder / "filler").unlink(missing_ok=True)


@pytest.fixture
def disk(site):
    require("mount")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/mnt") as outside:
        home = os.getcwd()
        if libc.unshare(CLONE_NEWNS):
            pytest.skip(f"no mount namespace: {os.strerror(ctypes.get_errno())}")
        try:
            output_of("mount", "--make-rprivate", "/")
            small = Disk(site)
            site.configure(costs=HOLD_SURE_SPAM).train_on_fixtures()
            yield small
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNS) == 0
            os.chdir(home)


def test_a_disk_that_fills_while_serving_loses_no_mail(disk, site):
    with site.serving():
        filters(site)
        before, files = true_tallies(site), held_files(site)
        disk.fill()
        tags_instead_of_holding(site, spam(2))
        tags_instead_of_holding(site, spam(3) + b"winner\n" * 1_000_000)
        assert "could not be held: No space left" in site.log
        assert "disk is full" in site.fails("train", "--spam", "-", input=novel(1, words=20_000))
        assert "No space left" in site.fails("backup", site.state_dir / "backup")
        assert held_files(site) == files and not list(site.state_dir.glob("quarantine/tmp/*"))
        disk.mend()
        assert true_tallies(site) == before
        hold(site, spam(4))
        assert len(site.held()) == 2
        wait_for(lambda: len(all_rows(site)["verdicts"]) == 5)


@pytest.mark.parametrize(("fault", "words"), [(Disk.fill, "full"), (Disk.protect, "read-only")])
def test_it_starts_and_scores_on_a_disk_that_takes_nothing(disk, site, fault, words):
    score, before = site.score(ham(1)), true_tallies(site)
    fault(disk)
    assert site.score(ham(1)) == score
    assert words in site.fails("train", "--spam", "-", input=novel(1))
    with site.serving():
        assert served_score(site, ham(1)) == pytest.approx(score, abs=0.001)
        tags_instead_of_holding(site, spam(1))
        disk.mend()
        hold(site, spam(2))
    assert len(site.held()) == 1 and true_tallies(site) == before


def test_a_restore_that_fills_the_disk_leaves_things_as_they_were(disk, site):
    file = site.folder / "backup"
    with site.serving():
        hold(site, spam(1) + b"winner\n" * 400_000)
    site.run("backup", file)
    site.run("quarantine", "purge", "--unseen", "--days", "0")
    teach(site, [novel(1)])
    before = all_rows(site)
    (site.state_dir / "spare").write_bytes(bytes(2 << 20))
    disk.fill()
    (site.state_dir / "spare").unlink()
    assert "No space left" in site.fails("restore", "--force", file)
    assert (all_rows(site), held_files(site)) == (before, {})


# A damaged snapshot or database.


def scribble(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xff" * 5000)


DAMAGE = [scribble, lambda path: os.truncate(path, 5000), lambda path: os.truncate(path, 0), Path.unlink]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_snapshot_is_rebuilt_at_the_start_and_while_serving(holding, damage):
    path, score, truth = snapshot_path(holding.state_dir), holding.score(ham(1)), true_tallies(holding)
    damage(path)
    with holding.serving():
        assert served_score(holding, ham(1)) == pytest.approx(score, abs=0.001)
        damage(path)
        wait_for(lambda: own_tallies(holding) == truth)
        wait_for(lambda: served_score(holding, ham(1)) == pytest.approx(score, abs=0.001))
        filters(holding)


def test_a_snapshot_that_decayed_untouched_is_rebuilt_at_the_start(holding):
    path, truth = snapshot_path(holding.state_dir), true_tallies(holding)
    times = path.stat()
    scribble(path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    with holding.serving():
        assert own_tallies(holding) == truth


def test_systemd_hears_from_us_during_a_long_rebuild(holding):
    snapshot_path(holding.state_dir).unlink()
    address = str(holding.folder / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, model_lock(holding.state_dir):
        systemd.bind(address)
        systemd.settimeout(60)
        variables = os.environ | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000"}
        with subprocess.Popen(holding.command("serve"), env=variables) as daemon:
            try:
                heard = [systemd.recv(1000) for _ in range(3)]
            finally:
                daemon.kill()
    assert all(b"WATCHDOG=1" in each and b"EXTEND_TIMEOUT_USEC" in each for each in heard)


@pytest.mark.parametrize("area", ["ledger", "held", "history"])
def test_with_a_damaged_database_mail_is_still_filtered(holding, area):
    path = holding.state_dir / f"{area}.db"
    path.write_bytes(rubbish := b"rubbish" * 5000)
    with holding.serving():
        filters(holding)
    assert f"{path}: damaged" in holding.log
    command = {"ledger": ["rebuild"], "held": ["quarantine", "list"], "history": ["why", "1"]}[area]
    assert f"{path}: damaged" in holding.fails(*command)
    assert path.read_bytes() == rubbish and len(held_files(holding)) == 1


def test_a_lost_index_is_made_again_from_the_folder(holding):
    with holding.serving():
        filters(holding)
    before = holding.held()
    for path in holding.state_dir.glob("held.db*"):
        path.unlink()
    holding.run("quarantine", "reindex")
    assert holding.held() == before != []


def test_with_neither_snapshot_nor_ledger_it_refuses_to_start(holding):
    (holding.state_dir / "ledger.db").write_bytes(b"rubbish" * 5000)
    snapshot_path(holding.state_dir).unlink()
    assert "damaged" in holding.fails("serve")


@pytest.mark.parametrize("mode", ["NORMAL", "EXCLUSIVE"])
def test_locked_databases_hold_up_no_mail(holding, mode):
    with holding.serving():
        pass
    lockers = [sqlite3.connect(path, isolation_level=None) for path in holding.state_dir.glob("*.db")]
    for locker in lockers:
        locker.executescript(f"PRAGMA locking_mode = {mode}; BEGIN EXCLUSIVE")
    assert len(lockers) == 3
    with holding.serving():
        filters(holding)
        for locker in lockers:
            locker.close()
        wait_for(lambda: [len(all_rows(holding)[table]) for table in ("held", "verdicts")] == [1, 2])


@pytest.mark.parametrize("area", ["ledger", "held", "history"])
def test_a_state_folder_of_a_newer_release_is_left_alone(holding, area):
    with holding.serving():
        filters(holding)
    path = holding.state_dir / f"{area}.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"INSERT INTO {area}_format VALUES (999)")
    before = path.read_bytes()
    for command in ["serve"], ["backup", holding.folder / "backup"]:
        assert "newer Spamicity" in holding.fails(*command)
    assert path.read_bytes() == before


# Processes that are killed.

KILLED_AT = """
import os, signal, sys
from importlib import import_module
from spamicity.cli.main import main

path, when = sys.argv.pop(1), sys.argv.pop(1)
module, _, names = path.partition(":")
*owners, name = names.split(".")
owner = import_module(module)
for each in owners:
    owner = getattr(owner, each)
original = getattr(owner, name)

def fatal(*arguments, **options):
    if when == "after":
        original(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, fatal)
main()
"""


def killed(site, when, function, *arguments):
    """Run a command, which gets SIGKILL before or after its first call of `function`."""
    command = [sys.executable, "-c", KILLED_AT, function, when, *site.command(*arguments)[1:]]
    assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("when", "function", "is_committed"),
    [
        ("after", "spamicity.store.ledger:Ledger.add_contents", False),
        ("after", "spamicity.store.ledger:Ledger.append", False),
        ("after", "spamicity.store.ledger:Ledger.set_state", False),
        ("before", "spamicity.training.replica:save_snapshot", True),
        ("before", "os:utime", True),  # The snapshot's draft is written, but has not taken its place.
    ],
)
def test_a_killed_trainer_teaches_all_or_nothing(stored, when, function, is_committed):
    stored.run("train", "--ham", FIXTURES / "ham.mbox")
    before, tables = true_tallies(stored), all_rows(stored)
    command = "train", "--spam", FIXTURES / "spam.mbox"
    killed(stored, when, function, *command)
    if not is_committed:
        assert (own_tallies(stored), all_rows(stored)) == (before, tables)
    taught = stored.status()["spam"]
    assert own_tallies(stored) == true_tallies(stored)
    stored.run(*command)
    assert stored.status()["spam"] > 0 and taught == (stored.status()["spam"] if is_committed else 0)


@pytest.fixture
def held_one(stored, sink):
    stored.configure(costs=HOLD_SURE_SPAM, release={"smtp": f"127.0.0.1:{sink.port}"}).train_on_fixtures()
    with stored.serving():
        hold(stored, spam(1))
    return stored, stored.held()[0]["id"]


@pytest.mark.parametrize(
    ("when", "function", "copies"),
    [
        ("after", "spamicity.store.held:HeldIndex.review", 2),
        ("before", "spamicity.protocols.smtp_client:dot_stuff", 1),  # Within DATA.
        ("after", "spamicity.quarantine.release:submit", 2),  # The MTA has it, and we have yet to note that.
        ("before", "spamicity.quarantine.quarantine:Quarantine.move_to_subfolder", 1),
        ("after", "spamicity.quarantine.quarantine:Quarantine.move_to_subfolder", 1),
        ("after", "spamicity.store.ledger:Ledger.append", 1),
        ("before", "spamicity.store.held:HeldIndex.mark_taught", 1),
    ],
)
def test_a_killed_release_can_be_run_again(held_one, sink, when, function, copies):
    site, id = held_one
    lessons = len(all_rows(site)["lessons"])
    killed(site, when, function, "quarantine", "release", id)
    assert sink.messages or site.held()
    site.run("quarantine", "release", id)
    site.run("quarantine", "reindex")
    assert len(sink.messages) == copies
    assert len(all_rows(site)["lessons"]) == lessons + 1
    assert [path.parent.parent.name for path in site.state_dir.rglob(f"{id}*")] == [".Released"]


# A release that the MTA cuts off.

SMTP_STEPS = [b"greeting", b"EHLO", b"MAIL", b"RCPT", b"DATA", b"content", b"."]
GOOD_REPLIES = {b"greeting": b"220 hello\r\n", b"DATA": b"354 go\r\n", b"content": b""}


@contextmanager
def failing_mta(step, reply):
    """For one connection. At `step` it gives `reply`, which may be empty, and hangs up."""

    def converse():
        with listener.accept()[0] as line, line.makefile("rb") as incoming:
            for each in *SMTP_STEPS, b"QUIT":
                if each != b"greeting":
                    while incoming.readline() not in (b".\r\n", b"") and each == b".":
                        pass
                if each == step:
                    return line.sendall(reply)
                line.sendall(GOOD_REPLIES.get(each, b"250 fine\r\n"))
        return None

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        thread = threading.Thread(target=converse)
        thread.start()
        yield {"smtp": f"127.0.0.1:{listener.getsockname()[1]}"}
        thread.join()


def test_a_release_cut_off_at_any_step_leaves_the_message_held(held_one):
    site, id = held_one
    before = all_rows(site), held_files(site)
    for step in SMTP_STEPS:
        for reply in b"", b"451 not now\r\n":
            with (
                failing_mta(step, reply) as route,
                Quarantine(site.configure(release=route).settings) as quarantine,
                pytest.raises(ReleaseFailed, match="is still held") as failure,
            ):
                release(quarantine, id, "reader@example.com", "tester")
            line = str(failure.value)
            if reply and step not in (b"EHLO", b"content"):
                assert "refused with 451 not now" in line
            if step == b".":
                assert ("may have been delivered" in line) == (not reply)
            assert (all_rows(site), held_files(site)) == before
    with failing_mta(b"QUIT", b"") as route:
        assert ": released" in site.configure(release=route).run("quarantine", "release", id)


# Cron as root, on the daemon's own state folder.


def test_root_leaves_every_file_to_the_folders_owner(site, sink):
    require("chown")
    owner = pwd.getpwnam("nobody")
    site.state_dir.mkdir(0o700)
    os.chown(site.state_dir, owner.pw_uid, owner.pw_gid)
    site.configure(costs=HOLD_SURE_SPAM, release={"smtp": f"127.0.0.1:{sink.port}"}).train_on_fixtures()
    with site.serving():
        for number in range(3):
            hold(site, spam(number))
        first, second, _ = site.held()
        file = site.folder / "backup"
        for command in (
            ["quarantine", "release", first["id"]],
            ["quarantine", "confirm", second["id"]],
            ["quarantine", "digest"],
            ["backup", file],
            ["quarantine", "purge", "--days", "0"],
            ["restore", "--force", file],
            ["rebuild"],
            ["retrain"],
        ):
            site.run(*command, preexec_fn=share_python)
            assert owners(site) == {owner.pw_uid}, command
        before = served_score(site, novel(1))
        teach(site, [novel(1)], is_spam=False)
        wait_for(lambda: served_score(site, novel(1)) != before)
        filters(site)
    assert file.stat().st_uid == 0
    assert "warning" not in site.log


def test_links_in_the_state_folder_are_not_followed(holding):
    private = holding.folder / "private"
    private.write_bytes(b"not for the daemon's user")
    (holding.state_dir / "quarantine/new").mkdir(parents=True)
    (holding.state_dir / "quarantine/new/1.0123456789ab").symlink_to(private)
    holding.run("backup", holding.folder / "backup")
    assert private.read_bytes() not in gzip.decompress((holding.folder / "backup").read_bytes())
    (holding.state_dir / "history.db").unlink()
    (holding.state_dir / "history.db").symlink_to(private)
    assert "not followed" in holding.fails("why", "1")


def owners(site):
    found = set()
    for path in site.state_dir.rglob("*"):
        with suppress(FileNotFoundError):
            found.add(path.lstat().st_uid)
    return found


def test_a_short_soak_loses_nothing(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    soak = import_module("soak")
    figures = soak.soak(messages=1000, seed=1, messages_a_fault=30)
    assert [name for name in soak.MUST_BE_ZERO if figures[name]] == []
    assert (figures["accepted"], figures["delivered unscanned"]) == (1000, 0)
    # Training may set the young model back a stage, and then it tags spam for a while.
    assert figures["held"] > 0 and figures["delivered"] >= 500
    assert all(figures[fault] for fault in soak.FAULTS)
