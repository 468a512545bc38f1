"""Listing, releasing, confirming and purging, on both engines."""

import mailbox
import random
import re
import shutil

import pytest

from installation import numbered, unseen
from servers.dovecot import Dovecot
from servers.sink import Sink
from spamicity.protocols.smtp_client import dot_stuff
from spamicity.store.held import HeldIndex

SPAM = b"X-Spam-Flag: YES\nCc: outsider@example.net\n" + unseen("sure-spam")
PEOPLE = ["one@example.com", "Hidden@example.com"]


@pytest.fixture
def holding(stored):
    """Two held messages: the newer for one person, the older for two."""
    with stored.train_on_fixtures().serving():
        stored.send(SPAM, recipients=PEOPLE, queue_id="OLDER")
        subject = b"Subject: =?utf-8?q?100=25_Gr=C3=BCn?= "
        stored.send(
            numbered(SPAM, 2).replace(b"Subject: ", subject).replace(b"From: ", "From: Иван ".encode(), 1),
            sender="other@offers.example",
            recipients=["two@example.org"],
        )
    stored.newer, stored.older = (message["id"] for message in stored.held())
    return stored


@pytest.fixture
def route(stored):
    with Sink(stored.release_port) as sink:
        yield sink


def ids(site, *filters):
    return [message["id"] for message in site.held(*filters)]


def test_filters_and_search(holding):
    for filters, expected in {
        ("--to", "HIDDEN@example.com"): [holding.older],
        ("--to", "@example.org"): [holding.newer],
        ("--from", "Offers"): [holding.newer],
        ("--from", "Иван", "--search", "grün"): [holding.newer],
        ("--from", "Grün"): [],
        ("--search", "100% GRÜN"): [holding.newer],
        ("--search", "older"): [holding.older],
        ("--search", "%_'"): [],
        ("--since", "1h", "--limit", "1"): [holding.newer],
        ("--until", "2020-01-01"): [],
        ("--state", "released"): [],
    }.items():
        assert ids(holding, *filters) == expected, filters


def test_show_gives_the_envelope_and_the_text(holding):
    shown = holding.run("quarantine", "show", holding.older)
    assert "to <hidden@example.com>: held" in shown
    assert "Subject: Congratulations" in shown
    assert "no held message has the id ../ledger.db" in holding.fails("quarantine", "show", "../ledger.db")


def test_a_release_goes_to_the_envelope_only_and_to_each_on_their_own(holding, route):
    holding.run("quarantine", "release", holding.older)
    assert sorted(message.recipients for message in route.messages) == [[PEOPLE[1]], [PEOPLE[0]]]
    for message in route.messages:
        assert b"hidden@" not in message.raw.lower()
        assert b"X-Spam-Flag" not in message.raw
    assert ids(holding) == [holding.newer]
    assert holding.status()["ham"] == 46


def test_a_release_sends_the_same_lines_wherever_its_blocks_end():
    chance = random.Random(1)
    for _ in range(2000):
        blocks = [bytes(chance.choices(b"\r\n.a", k=chance.randrange(4))) for _ in range(5)]
        whole = b"".join(blocks)
        lines = re.split(rb"\r?\n", whole if whole[-1:] in b"\n" else whole + b"\n")[:-1]
        expected = b"".join(b"." * (line[:1] == b".") + line.replace(b"\r", b" ") + b"\r\n" for line in lines)
        assert b"".join(dot_stuff(blocks)) == expected, blocks


def test_each_recipient_reviews_their_own_copy(holding, route):
    holding.run("quarantine", "confirm", holding.older, "--to", PEOPLE[0])
    assert holding.held()[1]["recipients"] == ["hidden@example.com"]
    assert (holding.status()["spam"], route.messages) == (46, [])
    holding.run("quarantine", "release", holding.older)
    assert [message.recipients for message in route.messages] == [[PEOPLE[1]]]
    assert (holding.status()["ham"], holding.status()["spam"]) == (46, 45)
    assert "was not sent to outsider@" in holding.fails(
        "quarantine", "release", holding.older, "--to", "outsider@example.net"
    )


def test_a_refused_release_stays_held_and_teaches_nothing(holding):
    assert "still held for two@example.org" in holding.fails("quarantine", "release", holding.newer)
    with Sink(holding.release_port) as route:
        route.data_refusal = "554 5.7.1 No"
        assert "refused with 554" in holding.fails("quarantine", "release", holding.newer)
        assert (len(ids(holding)), holding.status()["ham"]) == (2, 45)
        route.data_refusal, route.refused_recipients = None, {PEOPLE[0]: "550 Unknown"}
        assert "refused with 550" in holding.fails("quarantine", "release", holding.older)
    assert [message.recipients for message in route.messages] == [[PEOPLE[1]]]
    assert holding.held()[1]["recipients"] == [PEOPLE[0]]


def test_bulk_review_by_filter(holding):
    assert "either ids or --all" in holding.fails("quarantine", "confirm")
    holding.run("quarantine", "confirm", "--all", "--from", "offers.example")
    assert (ids(holding), ids(holding, "--state", "confirmed")) == ([holding.older], [holding.newer])


def test_purge_takes_only_what_was_seen_and_is_old_enough(holding):
    holding.run("quarantine", "confirm", "--all", "--to", "two@example.org")
    holding.run("quarantine", "confirm", holding.older, "--to", PEOPLE[0])
    assert holding.run("quarantine", "purge") == "Purged 0 messages.\n"
    assert holding.configure(quarantine={"keep_days": 0}).run("quarantine", "purge") == "Purged 1 messages.\n"
    holding.run("quarantine", "reindex")
    assert ids(holding, "--state", "any") == [holding.older]
    assert [path.name for path in (holding.state_dir / "quarantine").rglob("1*")] == [holding.older]
    assert holding.run("quarantine", "purge", "--unseen") == "Purged 1 messages.\n"


def test_the_index_is_rebuilt_from_the_folder(holding, route):
    holding.run("quarantine", "release", holding.newer)
    before = holding.held("--state", "any")
    with HeldIndex(holding.settings) as index:
        index.remove([holding.newer, holding.older])
    (holding.state_dir / "quarantine/cur/stray").write_bytes(unseen("ham"))
    assert "stray is left alone" in holding.attempt("quarantine", "reindex").err
    assert holding.held("--state", "any") == before
    assert len(route.messages) == 1


def test_moving_mail_in_a_client_that_renames_it_is_a_review(holding, route):
    box = mailbox.Maildir(holding.state_dir / "quarantine")
    for key, folder in (holding.newer, "ham"), (holding.older, "Spam"):
        box.add_folder(folder).add(box.get_bytes(key))
        box.remove(key)
    for _ in range(2):
        holding.run("quarantine", "reindex")
    assert [message.recipients for message in route.messages] == [["two@example.org"]]
    assert (ids(holding), holding.status()["ham"], holding.status()["spam"]) == ([], 46, 46)


def test_dovecot_opens_the_quarantine_and_a_move_there_is_a_review(trained):
    with Dovecot({"postmaster@example.com": "secret"}) as dovecot, Sink(trained.release_port) as route:
        home = dovecot.maildir("postmaster@example.com").parent
        with dovecot.imap("postmaster@example.com") as imap:
            imap.select("INBOX")
        owner = home.stat()
        shutil.rmtree(dovecot.maildir("postmaster@example.com"))
        dovecot.maildir("postmaster@example.com").symlink_to(trained.state_dir / "quarantine")
        for path in trained.state_dir, *trained.state_dir.iterdir():
            shutil.chown(path, owner.st_uid, owner.st_gid)
        with trained.serving():
            trained.send(SPAM)
        with dovecot.imap("postmaster@example.com") as imap:
            assert imap.select("INBOX")[1] == [b"1"]
            assert b"Congratulations" in imap.fetch("1", "(BODY[HEADER])")[1][0][1]
            assert imap.copy("1", "Ham")[0] == "OK"
        trained.run("quarantine", "reindex")
    assert (len(route.messages), trained.held()) == (1, [])
