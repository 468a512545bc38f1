"""`import` learns a fair sample from a tree of mail, a mail client's profile or an export."""

import os
import re
import time

import pytest

from installation import numbered, unseen
from servers.process import output_of, require
from spamicity.filtering.correspondents import address_hash
from spamicity.store.correspondents import Correspondents
from spamicity.store.held import HeldIndex
from spamicity.store.ledger import Ledger

SENT = b"From: alice@example.com\nTo: Pat <pat@example.org>\nSubject: Lunch\n\nAt noon?\n"
ALL_TIME = "--since", "1990-01-01"


def mail(label, numbers):
    return [numbered(unseen(label), number) for number in numbers]


def maildir(path, messages):
    """The first message is the newest."""
    (path / "cur").mkdir(parents=True)
    for age, raw in enumerate(messages):
        (file := path / f"cur/{age}:2,S").write_bytes(raw)
        os.utime(file, (time.time() - 3600 * age,) * 2)


def mbox(path, messages):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(b"From - Mon Jan  4 10:00:00 2027\n" + raw + b"\n" for raw in messages))


def rows(output):
    return {" ".join(line.split()) for line in output.splitlines()}


@pytest.fixture
def vmail(tmp_path):
    alice, bob = tmp_path / "vmail/example.com/alice/Maildir", tmp_path / "vmail/example.com/bob"
    maildir(alice, [*mail("ham", range(9)), b"\0 The oldest is no message."])
    maildir(alice / ".Junk", mail("spam", range(3)))
    maildir(alice / ".Sent", [SENT])
    maildir(alice / ".Entw&APw-rfe", mail("ham", [30]))
    maildir(bob, mail("ham", [10, 11]))
    maildir(bob / ".Trash.Old", mail("spam", [20]))
    (bob / "cur/link").symlink_to(alice / ".Junk/cur/0:2,S")
    return tmp_path / "vmail"


def test_a_tree_gives_each_persons_newest_mail_and_reads_no_other(site, vmail):
    output = site.run("import", vmail, "--max", 6, "--yes")
    assert rows(output) >= {
        "alice@example.com INBOX ham 10 4",
        "alice@example.com Junk spam 3 3",
        "alice@example.com Entwürfe unused 1 0",
        "bob@example.com INBOX ham 2 2",
        "bob@example.com Trash/Old unused 1 0",
        "9 learned. The model has 6 ham and 3 spam.",
    }
    with Ledger(site.settings) as ledger, HeldIndex(site.settings) as index:
        [(_, hash, _)] = Correspondents(index).of("alice@example.com")
        assert hash == address_hash(ledger.state().key, "pat@example.org")
    assert site.run("train", "--ham", "-", input=mail("ham", [3])[0]).startswith("1 known")


def test_nothing_is_learned_without_consent(site, vmail):
    assert "Nothing is changed" in site.run("import", vmail, "--dry-run")
    assert "--yes" in site.fails("import", vmail)
    assert site.status()["ham"] == 0


def test_corrections_outlast_an_import_and_its_undoing(site, vmail):
    site.run("train", "--spam", "-", input=mail("ham", [0])[0])
    done = site.attempt("import", vmail, "--yes")
    assert done.returncode == 1
    assert "not a message" in done.err
    assert "13 learned, 1 refused" in done.out
    assert "13 undone" in site.run(*re.search(r"undo --batch \d+", done.out)[0].split())
    assert site.status()["spam"] == 1
    assert "13 learned" in site.attempt("import", vmail, "--yes").out


def test_labels_give_the_roles_in_a_takeout(site, tmp_path):
    labels = [b"Inbox,Opened", b"Spam", b"Sent", b"Trash,Inbox", b"Drafts"]
    messages = zip(labels, mail("ham", range(5)), strict=True)
    mbox(path := tmp_path / "All mail.mbox", [b"X-Gmail-Labels: %b\n%b" % each for each in messages])
    output = site.run("import", path, "--person", "ann", "--yes", *ALL_TIME)
    assert rows(output) >= {"ann All mail unused 2 0", "2 learned. The model has 1 ham and 1 spam."}


def test_the_folders_of_thunderbird_and_apple_mail_are_found(site, tmp_path):
    account = tmp_path / "mail/profile/ImapMail/server"
    for number, name in enumerate(["INBOX", "Junk", "Trash.sbd/Old"]):
        mbox(account / name, mail("ham", [number]))
    (account / "INBOX.msf").write_text("index")
    for name, raw in zip(["INBOX", "Junk"], mail("spam", [0, 1]), strict=True):
        (folder := tmp_path / f"mail/V10/A1/{name}.mbox/B2/Data/Messages").mkdir(parents=True)
        (folder / "1.emlx").write_bytes(b"%d\n%b<plist/>" % (len(raw), raw))
    assert rows(site.run("import", tmp_path / "mail", "--yes", *ALL_TIME)) >= {
        "server Junk spam 1 1",
        "server Trash/Old unused 1 0",
        "A1 Junk spam 1 1",
        "4 learned. The model has 2 ham and 2 spam.",
    }


def test_a_sender_cannot_become_a_correspondent_by_forging_a_label(site, tmp_path):
    mbox(path := tmp_path / "Inbox", [b"Return-Path: <>\nX-Gmail-Labels: Sent\n" + SENT])
    assert "ann Inbox ham 1 1" in rows(site.run("import", path, "--person", "ann", "--dry-run"))


def test_root_leaves_its_files_to_the_state_folders_owner(site, vmail):
    site.state_dir.mkdir(exist_ok=True)
    output_of(require("chown", root=True), "nobody:nogroup", site.state_dir)
    site.run("import", vmail, "--max", 6, "--yes")
    assert {path.owner() for path in site.state_dir.rglob("*")} == {"nobody"}
