"""The quarantine's limits of size and age, and `quarantine delete`."""

import time

import pytest

from browser import hold
from installation import HOLD_SURE_SPAM, Installation, numbered, unseen
from monitoring import Monitoring
from servers.process import scratch_folder, wait_for
from servers.sink import Sink
from spamicity.daemon.room import SharedUsage
from spamicity.quarantine.maildir import Maildir
from spamicity.settings.schema import QuarantineSettings
from spamicity.store.held import HeldIndex
from spamicity.store.held_limits import EVERYONE, Usage, read_usage
from spamicity.store.ledger import Ledger

ANN, BOB, CARL, BOSS = (f"{name}@example.com" for name in ("ann", "bob", "carl", "boss"))
NOTICE = b"has reached a limit"


@pytest.fixture
def mta(site):
    site.configure(digest={"reviewer": BOSS})
    with Sink(site.release_port) as sink:
        yield sink


def files(site):
    return {name for _, name, _ in Maildir(site.state_dir).list_files()}


def copies(site):
    return sorted((each["subject"], to) for each in site.held("--state", "any") for to in each["recipients"])


def age(site, days):
    site.run("quarantine", "reindex")
    with HeldIndex(site.settings) as index:
        index.run("UPDATE held_copies SET held_at = ?", [time.time() - days * 86400])


def test_a_flood_fills_its_own_share_and_then_spam_is_tagged(trained, mta):
    limits = {"max_messages": 6, "max_share": 0.5}
    trained.configure(costs=HOLD_SURE_SPAM, quarantine=limits, people={ANN: ["sales@example.com"]}, workers=2)
    monitoring = Monitoring(trained)

    def send(*recipients):
        trained.send(numbered(unseen("sure-spam"), time.time_ns()), recipients=recipients)

    with trained.serving():
        for address in ANN, "sales@example.com", "ann+1@example.com", "ann+2@example.com":
            send(address)
        assert (len(files(trained)), trained.log.count("note=share-full")) == (3, 1)
        send(ANN, BOB)
        [tagged] = mta.matching(b"note=share-full")
        assert tagged.recipients == [ANN] and b"X-Spam-Flag: YES" in tagged.raw
        assert mta.wait(NOTICE).recipients == [BOSS]
        for address in BOB, CARL, "dora@example.com":
            send(address)
        assert (len(files(trained)), trained.log.count("note=quarantine-full")) == (6, 1)
        trained.wait_for_log("the quarantine is full, with 6 messages")
        samples = monitoring.samples()
        assert (samples["quarantine_used_ratio",], samples["tagged_for_room_total",]) == (1, 3)
        assert "the quarantine is full" in trained.attempt("doctor").out
        assert f"used up for {ANN}, so" in trained.attempt("quarantine", "purge", "--quiet").err

        trained.run("quarantine", "delete", "--all", "--to", ANN)
        trained.wait_for_log("has room for everyone again")
        send(ANN)
        assert len(files(trained)) == 4
    assert len(mta.matching(NOTICE)) == 1


def test_mail_held_during_a_measure_is_counted_and_bytes_are_a_limit_too():
    usage, limits = SharedUsage(), QuarantineSettings(max_mib=4, max_share=0.5)
    usage.add([ANN], 2**20)
    before = usage.start_measure()
    usage.add([ANN, ANN], 2**20)
    usage.end_measure(before, {EVERYONE: Usage(2, 2 * 2**20), ANN: Usage(1, 2**20)})
    assert [usage.fullness(name, limits) for name in (EVERYONE, ANN)] == [0.75, 1]


def test_a_message_counts_once_for_the_site_and_once_for_each_person(stored):
    stored.configure(people={ANN: ["sales@example.com"]})
    ids = [hold(stored, "both", [ANN, "sales@example.com", BOB]), hold(stored, "own", ["ann+x@example.com"])]
    stored.run("quarantine", "reindex")
    with HeldIndex(stored.settings) as index:
        sizes = [each.size for each in index.get_many(ids)]
        assert read_usage(index) == {EVERYONE: (2, sum(sizes)), ANN: (2, sum(sizes)), BOB: (1, sizes[0])}


def test_an_old_copy_that_nobody_was_told_of_is_delivered_tagged_once(stored, mta):
    told = hold(stored, "told", [CARL])
    stored.run("quarantine", "digest")
    shared = hold(stored, "untold", [ANN, BOB])
    age(stored, 59)
    assert stored.attempt("quarantine", "purge", "--quiet").err == ""
    age(stored, 63)
    assert "past the limit of 60 days: 2" in stored.attempt("doctor").out
    mta.refused_recipients[BOB] = "452 Mailbox full"
    for _ in range(2):
        done = stored.attempt("quarantine", "purge", "--quiet")
        assert (
            done.returncode == 1 and "could not be delivered, and stay: 1" in done.err and "452" in done.err
        )
    [delivery] = mta.matching(b"Subject: untold")
    assert delivery.recipients == [ANN]
    assert b"X-Spam-Flag: YES\r\nX-Spam-Status: Yes, score=9.000 note=held-too-long" in delivery.raw
    assert (copies(stored), files(stored)) == ([("told", CARL), ("untold", BOB)], {told, shared})

    mta.refused_recipients.clear()
    assert "were delivered tagged as spam: 1" in stored.attempt("quarantine", "purge", "--quiet").err
    assert [each.recipients for each in mta.matching(b"Subject: untold")] == [[ANN], [BOB]]
    assert (copies(stored), files(stored)) == ([("told", CARL)], {told})
    assert [each.recipients for each in mta.matching(NOTICE)] == [[BOSS]]
    with Ledger(stored.settings) as ledger:
        assert ledger.is_empty()


def test_delete_takes_only_the_chosen_copies_and_teaches_nothing(stored):
    stored.configure(people={ANN: ["sales@example.com"]})
    shared, own, other = hold(stored, "shared", [ANN, BOB]), hold(stored, "own"), hold(stored, "other", [BOB])
    for refused in [], ["--all", "--to", ""], [own, "1.0123456789ab"], [own, other, "--to", ANN]:
        stored.fails("quarantine", "delete", *refused)
    assert len(copies(stored)) == 4
    assert "2 copies of 2 messages" in stored.run(
        "quarantine", "delete", "--all", "--to", "sales@example.com"
    )
    stored.run("quarantine", "reindex")
    assert (copies(stored), files(stored)) == ([("other", BOB), ("shared", BOB)], {shared, other})
    stored.run("quarantine", "delete", shared)
    stored.run("quarantine", "delete", "--all", "--search", "nothing has this")
    assert (copies(stored), files(stored)) == ([("other", BOB)], {other})
    with Ledger(stored.settings) as ledger:
        assert ledger.is_empty()


def test_delete_removes_the_file_on_the_host_that_has_it(site, postgresql):
    site.configure(database=postgresql.create_database())
    with scratch_folder() as folder, site.serving():
        other = Installation(folder, database=site.values["database"])
        id = hold(site, "elsewhere")
        wait_for(other.held)
        other.run("quarantine", "delete", id)
        wait_for(lambda: not files(site))
        assert site.held() == []


@pytest.mark.parametrize("action", ["release", "confirm", "delete"])
def test_an_empty_filter_selects_nothing(trained, action):
    assert "cannot be empty" in trained.fails("quarantine", action, "--all", "--from", "")
