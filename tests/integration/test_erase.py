"""`erase`."""

import re

import pytest
from msgspec import msgpack

from browser import hold, link_of, with_page
from installation import numbered, unseen
from spamicity.classifier.lessons import Trust
from spamicity.feedback.reports import learn_reports, list_spooled_reports, spool_report
from spamicity.mail.canonical import canonical
from spamicity.quarantine.links import recipient_of
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store import bulk
from spamicity.store.database import Database, placeholders
from spamicity.store.held import HeldIndex
from spamicity.store.history import History, Record, new_id
from spamicity.store.ledger import Bookmark, Ledger
from spamicity.store.migrations import apply_migrations
from spamicity.store.personal import PERSONAL_TABLES
from spamicity.store.schema import AREAS
from spamicity.store.sqlite import TemporarySQLite
from spamicity.training.trainer import LabelledMessage, open_trainer

LEAVER, BOB = "zelda@example.com", "bob@example.com"
# `erase` has steps of its own for these tables.
SHARED = {
    "sample",
    "waiting_lessons",
    "held",
    "held_copies",
    "held_contents",
    "verdicts",
    "lessons",
    "lesson_contents",
    "tombstones",
    "bookmarks",
}
NAMELESS = {"ledger_state", "retrainings", "held_purged", "secrets", "notices", "link_stamps"}


def columns(area, table):
    """Return the name and type of each."""
    engine = TemporarySQLite()
    apply_migrations(engine, area, area.version)
    found = [row[1:3] for row in engine.run(f"PRAGMA table_info({table})")]
    engine.close()
    return found


def fill_personal_tables(site):
    for each in PERSONAL_TABLES:
        with Database(site.settings, each.area) as database:
            for number, person in enumerate([LEAVER, BOB], 1):
                filler = {"TEXT": f"x{number}", "BLOB": b"%d" % number, "INTEGER": number, "REAL": 2e9}
                row = [
                    person if name == each.column else filler[kind]
                    for name, kind in columns(each.area, each.table)
                ]
                database.run(f"INSERT INTO {each.table} VALUES ({placeholders(len(row))})", row)


def tables_naming(site, text):
    return {batch.table for batch in bulk.dump(site.settings) if text in repr(batch.rows).lower()}


def addressed(to, number):
    return re.sub(rb"(?m)^To:.*", f"To: {to}".encode(), numbered(unseen("spam"), number))


def verdict(recipients, sender="shop@example.org", score=1.0):
    clues = msgpack.encode([("cheap", 1.0), *((f"to:{each}", 0.5) for each in recipients.split())])
    return Record(
        new_id(), "Q", "192.0.2.1", sender, recipients, "Hi", score, 2, "ham", "pass", "", "", clues
    )


def verdicts(site):
    with History(site.settings) as history:
        return sorted((each.sender, each.recipients) for each in history.find(100))


def reporters(site):
    with Ledger(site.settings) as ledger:
        return sorted(entry.reporter for entry in ledger.entries())


def teach(site, raw, reporter, trust=Trust.REPORTED, source="imap"):
    with open_trainer(site.settings) as trainer:
        trainer.learn([LabelledMessage(canonical(raw, site.settings.site), True, trust, source, reporter)])


def owner_of(site, link):
    with HeldIndex(site.settings) as index:
        return recipient_of(index, site.settings.web, link.rpartition("/")[2])


def test_erase_knows_every_table():
    """If this fails, add the new table to PERSONAL_TABLES, or to NAMELESS if it has nothing of a person."""
    known = {each.table for each in PERSONAL_TABLES} | SHARED | NAMELESS
    assert {table for area in AREAS for table in bulk.list_tables(area)} == known


@pytest.mark.parametrize("forwards", [False, True])
def test_nothing_of_the_person_is_left_and_everything_of_the_others(stored, forwards):
    with_page(stored)
    own = hold(stored, "own", ["Zelda+shop@example.com"], rest="\nA secret\n")
    shared = hold(stored, "shared", [LEAVER, BOB])
    hold(stored, "his", [BOB])
    with Quarantine(stored.settings) as quarantine, quarantine.open(own) as (_, file):
        teach(stored, file.read(), "unreviewed", Trust.AUTO_LEARNED, "quarantine")
    teach(stored, addressed(LEAVER, 1), "unreviewed", Trust.AUTO_LEARNED, "quarantine")
    teach(stored, addressed(BOB, 2), "unreviewed", Trust.AUTO_LEARNED, "quarantine")
    teach(stored, addressed(LEAVER, 3), LEAVER)
    stored.run("undo", "--by", LEAVER)
    for number, to, reporter in (4, LEAVER, LEAVER), (5, "x@example.org", LEAVER), (5, "x@example.org", BOB):
        teach(stored, addressed(to, number), reporter)
    with open_trainer(stored.settings) as trainer:
        for person in LEAVER, BOB:
            trainer.save_bookmark(f"host:/var/vmail/{person}/.Junk", Bookmark())
    for person in LEAVER, BOB:
        spool_report(stored.settings, addressed(person, 6), True, person, "imap")
    with History(stored.settings) as history:
        history.add([verdict(each) for each in (LEAVER, "zelda+a@example.com", f"{BOB} {LEAVER}", BOB)])
        history.add([verdict("friend@example.org", LEAVER, None)])
    fill_personal_tables(stored)
    links = {person: link_of(stored, person) for person in (LEAVER, BOB)}
    if forwards:
        stored.configure(people={BOB: [LEAVER]})

    before, of_bob = list(bulk.dump(stored.settings)), tables_naming(stored, BOB)
    planned = stored.run("erase", LEAVER, "--dry-run")
    assert list(bulk.dump(stored.settings)) == before and len(list_spooled_reports(stored.settings)) == 2
    for line in "2  held copies", "1  waiting reports", "4  lessons", "3  verdicts", "1  allowed and blocked":
        assert line in planned
    done = stored.run("erase", "Zelda@Example.com")
    assert re.findall(r"(?m)^ +\d.*", done) == re.findall(r"(?m)^ +\d.*", planned)
    assert (f"goes to {BOB}" in done) == forwards

    assert tables_naming(stored, "zelda") == tables_naming(stored, "a secret") == set()
    files = [path for path in stored.state_dir.rglob("*") if path.is_file()]
    assert [path for path in files if re.search(rb"(?i)zelda|a secret", path.read_bytes())] == []
    assert tables_naming(stored, BOB) == of_bob
    stored.run("quarantine", "reindex")
    assert {each["subject"]: each["recipients"] for each in stored.held()} == {"shared": [BOB], "his": [BOB]}
    assert "Hello" in stored.run("quarantine", "show", shared)
    assert verdicts(stored) == [("erased", "friend@example.org"), *[("shop@example.org", BOB)] * 2]
    assert reporters(stored) == [BOB, "unreviewed"]
    assert stored.status()["spam"] == 2
    assert [owner_of(stored, links[person]) for person in (LEAVER, BOB)] == [None, BOB]
    assert owner_of(stored, link_of(stored, LEAVER)) == LEAVER
    assert sum(learn_reports(stored.settings).values()) == 1
    assert "Nothing is stored" in stored.run("erase", LEAVER)


def test_an_alias_is_erased_with_its_person_but_an_earlier_leaver_is_not(site):
    old = "old@example.com"
    hold(site, "of an earlier leaver", [old])
    site.run("senders", "block", "offers.example", "--for", old)
    site.run("quarantine", "reindex")
    teach(site, addressed(old, 1), old)
    site.configure(people={LEAVER: ["sales@example.com", old]})
    hold(site, "to the alias", ["sales@example.com"])
    with History(site.settings) as history:
        history.add([verdict("sales@example.com"), verdict("zelda@example.com.au")])
    assert f"lessons of {old} stay" in site.run("erase", LEAVER)
    assert [each["subject"] for each in site.held()] == ["of an earlier leaver"]
    assert verdicts(site) == [("shop@example.org", "zelda@example.com.au")]
    assert reporters(site) == [old] and old in site.run("senders", "list")


@pytest.mark.parametrize("text", ["", "@example.com", "two words"])
def test_what_is_no_address_is_refused(site, text):
    assert "is no address" in site.fails("erase", text)
