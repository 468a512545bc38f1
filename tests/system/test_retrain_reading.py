"""How `retrain` reads folders: without a lock, without privileges, and in bounded memory."""

import gzip
import os
import pwd
import select
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from msgspec import msgpack

from installation import unseen
from lessons import entries, file_into, more, sql
from reporting import share_python
from servers.dovecot import MAIL_GROUP, MAIL_USER, Dovecot
from servers.process import children_of, require, wait_for
from spamicity.feedback.folders import spool
from spamicity.feedback.folders.reader import open_folder_access
from spamicity.feedback.reports import learn_reports, spool_report
from spamicity.feedback.retrain import retrain
from spamicity.mailboxes import mailbox
from spamicity.mailboxes.opener import OpenerLost, start_opener
from spamicity.store.ledger import Ledger
from spamicity.util.errors import SpamicityError

ALICE = "alice@example.com"
# These are the user and the capability that the shipped unit gives.
AS_THE_UNIT = """--reuid=daemon --regid=daemon --init-groups --no-new-privs
    --inh-caps=-all,+dac_read_search --ambient-caps=+dac_read_search"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it acts as other users")


@pytest.fixture
def dovecot():
    with Dovecot({ALICE: "secret"}) as server:
        yield server


def with_imap(site, port, **folders):
    (password := site.folder / "password").write_text("secret")
    password.chmod(0o600)
    account = {"host": "127.0.0.1", "port": port, "tls": "none", "user": ALICE}
    return site.configure(retrain={"imap": [account | {"password_file": str(password), **folders}]})


@contextmanager
def relay(dovecot, edit):
    """Yields a port for one connection to Dovecot. All that either side says goes through `edit`."""

    def serve():
        with (
            suppress(OSError),
            listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", dovecot.imap_port)) as server,
        ):
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                (server if ready is client else client).sendall(edit(data))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def test_a_stalled_imap_server_holds_up_nobody_and_what_is_said_meanwhile_stands(stored, dovecot):
    site = stored.train_on_fixtures()
    stalled, go_on = threading.Event(), threading.Event()

    def stall(data):
        if b"LOGOUT" in data:
            stalled.set()
            go_on.wait(60)
        return data

    with dovecot.imap(ALICE) as client:
        for raw in unseen("ham"), unseen("spam"):
            client.append("Junk", None, None, raw)
    with relay(dovecot, stall) as port:
        slow = subprocess.Popen(with_imap(site, port, spam=["Junk"]).command("retrain"))
        try:
            assert stalled.wait(30)
            with dovecot.imap(ALICE, "Junk") as client:  # Alice changes her mind, and files one more.
                client.store("1", "+FLAGS", r"\Deleted")
                client.append("Junk", None, None, unseen("spam-ru"))
            spool_report(site.settings, unseen("ham"), False, ALICE, "test")
            assert learn_reports(site.settings, lock_timeout=1) == {"learned": 1}
            assert "mail: 2 learned." in with_imap(site, dovecot.imap_port, spam=["Junk"]).run(
                "retrain", "-v"
            )
        finally:
            go_on.set()
            assert slow.wait(60) == 0
    assert [entry.is_spam for entry in entries(site)] == [False, True, True]
    assert "known" not in site.run("retrain", "-v")  # The slow run has kept the other's bookmarks.


def test_a_full_spool_is_taught_and_reading_goes_on(trained, monkeypatch):
    monkeypatch.setattr(spool, "MAX_SPOOL_SIZE", 3000)
    file_into(trained.folder / "Archive", *more("ham", 20))
    settings = trained.configure(retrain={"ham": [f"{trained.folder}/Archive"]}).settings
    for expected in {"learned": 20}, {}:
        with open_folder_access(settings.retrain) as access:
            done = retrain(settings, access)
        assert (done.lessons, done.problems) == (expected, [])
    assert len(sql(trained, "SELECT * FROM retrainings")) > 2


def rights_of(pid):
    """Its user ids, whether it is in root's group, and whether it has any capability."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    capable = any(int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb"))
    return set(map(int, status["Uid"].split())), "0" in (status["Gid"] + status["Groups"]).split(), capable


@needs_root
@pytest.mark.parametrize("listed", ["nothing", "imap", "maildir", "mbox"])
@pytest.mark.parametrize("starter", ["cron", "unit"])
def test_only_the_opener_keeps_privileges_and_only_for_local_folders(site, starter, listed, request):
    site.state_dir.mkdir(0o700)
    shutil.chown(site.state_dir, "daemon", "daemon")
    site.train_on_fixtures()
    home = site.folder / "home"
    [path] = file_into(home / "Junk", unseen("spam"))
    path.chmod(0o600)
    home.chmod(0o700)
    if listed == "imap":
        dovecot = request.getfixturevalue("dovecot")
        with dovecot.imap(ALICE) as client:
            client.append("Junk", None, None, unseen("spam"))
        with_imap(site, dovecot.imap_port, spam=["Junk"])  # Only root can read the password.
    elif listed != "nothing":
        site.configure(retrain={"spam": [str(path if listed == "mbox" else home / "Junk")]})

    prefix = [require("setpriv"), *AS_THE_UNIT.split()] if starter == "unit" else []
    with Ledger(site.settings) as ledger, ledger.writing():  # The run waits here, before it reads any mail.
        run = subprocess.Popen([*prefix, *site.command("retrain")], preexec_fn=share_python)
        files = Path(f"/proc/{run.pid}/fd")
        wait_for(lambda: b"ledger.db" in subprocess.run(["ls", "-l", files], capture_output=True).stdout)
        parser, others = rights_of(run.pid), [rights_of(pid) for pid in children_of(run.pid)]
    assert run.wait(60) == 0
    assert parser == ({pwd.getpwnam("daemon").pw_uid}, False, False)
    assert [capable for *_, capable in others] == [True] * (listed in ("maildir", "mbox"))
    assert len(entries(site)) == (listed != "nothing")


def test_the_opener_hands_over_only_what_it_has_listed(site):
    file_into(site.folder / "Junk", unseen("spam"))
    with start_opener(site.configure(retrain={"spam": [f"{site.folder}/Junk"]}).settings.retrain) as opener:
        opener.next_folder()
        assert len(opener.list_files()) == 1
        with opener.open(0) as (_, descriptor):
            assert os.read(descriptor, 1 << 20) == unseen("spam")
        with pytest.raises(OpenerLost), opener.open(1):
            pass


def test_a_folder_of_too_many_messages_is_refused(site, monkeypatch):
    monkeypatch.setattr(mailbox, "MAX_MESSAGES", 2)
    file_into(site.folder / "Junk", *more("spam", 3))
    with start_opener(site.configure(retrain={"spam": [f"{site.folder}/Junk"]}).settings.retrain) as opener:
        opener.next_folder()
        with pytest.raises(SpamicityError, match="at most 2 messages"):
            opener.list_files()


def peak_megabytes(site):
    """A small process starts the run, as a child's peak begins at its parent's size."""
    script = (
        "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1)[2])"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *site.command("retrain")])) >> 10


def huge():
    return unseen("spam") + (b"QUJD" * 19 + b"\n") * 1_300_000 + b"The end.\n"  # It has 100 MB.


def junk_of(dovecot):
    """Returns the folder, for files that are quicker written than appended."""
    with dovecot.imap(ALICE, "Junk"):
        return dovecot.maildir(ALICE) / ".Junk"


@pytest.mark.parametrize("kind", ["mbox", "imap"])
def test_a_huge_message_is_learned_whole_in_little_memory(trained, kind, request):
    before = peak_megabytes(trained)
    if kind == "mbox":
        separator = b"From a@example.com Mon Jan  1 00:00:00 2024\n"
        (path := trained.folder / "mbox").write_bytes(
            separator + huge() + b"\n" + separator + unseen("spam-ru")
        )
        trained.configure(retrain={"spam": [str(path)]})
    else:
        dovecot = request.getfixturevalue("dovecot")
        file_into(junk_of(dovecot), huge(), unseen("spam-ru"))
        with_imap(trained, dovecot.imap_port, spam=["Junk"])
    assert peak_megabytes(trained) - before < 60
    assert len(entries(trained)) == 2
    assert "1 known" in trained.run("train", "--spam", "-", input=huge())


def test_a_message_over_the_limit_is_named_once(trained):
    path, _ = file_into(trained.folder / "Junk", unseen("spam"), unseen("spam-ru"))
    os.truncate(path, 1 << 40)
    trained.configure(retrain={"spam": [f"{trained.folder}/Junk"]})
    assert f"{path}: a message may have at most 256 MiB" in trained.fails("retrain")
    trained.run("retrain")
    assert len(entries(trained)) == 1


def test_a_packed_mbox_is_read_without_its_deleted_or_labelled_mail(trained):
    marks = {"ham": b"", "spam": b"X-Gmail-Labels: Spam\n", "spam-ru": b"X-Mozilla-Status: 0009\n"}
    data = b"".join(b"From - \n" + mark + unseen(name) + b"\n" for name, mark in marks.items())
    (trained.folder / "export").write_bytes(gzip.compress(data))
    done = trained.configure(retrain={"ham": [f"{trained.folder}/export"]}).attempt("retrain")
    assert (done.returncode, len(entries(trained))) == (0, 1)
    assert "passed over 1 message that is labelled Spam or Trash" in done.err


def test_an_imap_folder_whose_uids_fill_over_a_megabyte_is_read(trained, dovecot):
    junk = junk_of(dovecot)
    for index in junk.glob("dovecot*"):
        index.unlink()
    (junk / "dovecot-uidlist").write_text(
        "3 V1 N1000000000\n"
    )  # Long UIDs fill the line with fewer messages.
    shutil.chown(junk / "dovecot-uidlist", MAIL_USER, MAIL_GROUP)
    originals = file_into(trained.folder / "originals", unseen("spam"), unseen("spam-ru"))
    for number in range(95_000):
        os.link(originals[number % 2], f"{junk}/cur/{number}.host:2,")
    with_imap(trained, dovecot.imap_port, spam=["Junk"]).configure(reports={"per_day": 2}).run("retrain")
    assert len(entries(trained)) == 2
    [(marks,)] = sql(trained, "SELECT marks FROM bookmarks")
    assert len(msgpack.decode(marks)["marks"]) == 95_000


@pytest.mark.parametrize("spelling", [rb"\Noselect", rb"\NoSelect", rb"\NonExistent"])
def test_a_name_that_only_holds_other_folders_is_passed_over(trained, dovecot, spelling):
    with dovecot.imap(ALICE) as client:
        client.create("Old.2020")
        client.append("Old.2020", None, None, unseen("ham"))
        assert rb"\Noselect" in client.list(pattern="Old")[1][0]
    with relay(dovecot, lambda data: data.replace(rb"\Noselect", spelling)) as port:
        with_imap(trained, port, ham=["Old*"]).run("retrain")
    assert len(entries(trained)) == 1
