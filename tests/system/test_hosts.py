"""Several hosts on one real PostgreSQL."""

import itertools
import mailbox
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosts import (
    dead,
    frozen,
    ham,
    held_files,
    hold,
    novel,
    number_of,
    own_tallies,
    rows,
    served_score,
    spam,
    tallies_of,
    teach,
    true_tallies,
)
from installation import HOLD_SURE_SPAM, TAG_ONLY, Installation, unseen
from servers.mta import Mta
from servers.postfix import Postfix
from servers.process import scratch_folder, wait_for
from servers.smtp import OUTSIDE
from spamicity.daemon.model_reloader import ModelReloader
from spamicity.feedback.reports import list_spooled_reports, spool_report
from spamicity.quarantine import release
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store import postgresql as engine
from spamicity.store.engine import StoreError, Unavailable
from spamicity.store.history import History, Record, new_id
from spamicity.store.ledger import Ledger
from spamicity.store.schema import HELD, HISTORY, LEDGER
from spamicity.store.snapshot import read_snapshot


@pytest.fixture
def new_host(postgresql):
    url = postgresql.create_database()
    with ExitStack() as stack:

        def make(**settings):
            settings = {"database": url, "costs": HOLD_SURE_SPAM} | settings
            return Installation(stack.enter_context(scratch_folder()), **settings)

        yield make


@pytest.fixture
def pair(new_host, sink):
    """Two trained hosts, not yet serving."""
    route = {"smtp": f"127.0.0.1:{sink.port}"}
    return new_host(release=route).train_on_fixtures(), new_host(release=route)


def agree(*hosts):
    truth = true_tallies(hosts[0])
    for host in hosts:
        wait_for(lambda host=host: own_tallies(host) == truth)


def serves(host, raw, score, timeout=30):
    wait_for(lambda: served_score(host, raw) == pytest.approx(score, abs=0.001), timeout)


def at_once(hosts, *arguments):
    with ThreadPoolExecutor(len(hosts)) as pool:
        return list(pool.map(lambda host: host.run(*arguments), hosts))


def test_a_new_host_catches_up_and_a_lesson_reaches_all_within_two_seconds(new_host):
    a, b = new_host(costs=TAG_ONLY).train_on_fixtures(), new_host(costs=TAG_ONLY)
    with a.serving(), b.serving():
        assert served_score(b, unseen("spam")) == pytest.approx(a.score(unseen("spam")), abs=0.001)
        for number, teacher in enumerate((a, b)):
            raw = novel(number)
            before = served_score(a, raw)
            teach(teacher, [raw])
            wait_for(lambda: before != served_score(a, raw) == served_score(b, raw), timeout=2)  # noqa: B023
        agree(a, b)


@pytest.mark.parametrize("max_tokens", [2_500_000, 10_000])
def test_writers_at_once_leave_identical_tallies(new_host, max_tokens):
    hosts = [new_host(costs=TAG_ONLY, model={"max_tokens": max_tokens}) for _ in range(3)]
    hosts[0].train_on_fixtures()

    def write(at):
        dice = random.Random(at)
        for _ in range(20):  # The writers' messages overlap, so some are relabelled.
            teach(hosts[at], [novel(dice.randrange(45), words=300)], dice.random() < 0.5, f"writer{at}")

    with hosts[0].serving(), hosts[1].serving():
        reloader = ModelReloader(hosts[1].settings)
        with ThreadPoolExecutor(3) as pool:
            writers = [pool.submit(write, at) for at in range(3)]
            wait_for(lambda: reloader.refresh() or all(writer.done() for writer in writers), timeout=120)
        assert [writer.exception() for writer in writers] == [None] * 3
        score = hosts[2].score(novel(7, words=300))
        agree(*hosts)
        truth = true_tallies(hosts[0])
        wait_for(lambda: reloader.refresh() or tallies_of(reloader.scanner.model) == truth)
        assert reloader.scanner.model.pruned == (max_tokens == 10_000)
        for host in hosts[:2]:
            serves(host, novel(7, words=300), score)


def test_forget_and_rebuild_reach_every_host(new_host):
    a, b = new_host(costs=TAG_ONLY).train_on_fixtures(), new_host(costs=TAG_ONLY)
    with a.serving(), b.serving():
        before = served_score(b, novel(1))
        teach(a, [novel(1)])
        wait_for(lambda: served_score(b, novel(1)) != before)
        a.run("forget", "-", input=novel(1))
        serves(b, novel(1), before)
        b.run("rebuild")
        wait_for(lambda: read_snapshot(a.state_dir).state == read_snapshot(b.state_dir).state)
        agree(a, b)
        serves(a, novel(1), before)


def test_undo_and_rollback_reach_every_host_and_cron_on_all_retrains_once(new_host):
    with scratch_folder() as junk:
        maildir = mailbox.Maildir(junk / "Junk")
        for number in range(10, 15):
            maildir.add(spam(number))
        a, b = (new_host(costs=TAG_ONLY, retrain={"spam": [str(junk / "Junk")]}) for _ in range(2))
        a.train_on_fixtures()
        with a.serving(), b.serving():
            before, score = true_tallies(a), served_score(b, novel(1))
            teach(a, [novel(1)], reporter="mallory")
            wait_for(lambda: served_score(b, novel(1)) != score)
            a.run("undo", "--by", "mallory")
            serves(a, novel(1), score)
            serves(b, novel(1), score)
            agree(a, b)
            assert true_tallies(a) == before

            score = served_score(a, spam(1))
            at_once([a, b], "retrain")
            assert len(rows(a, LEDGER, "SELECT batch FROM retrainings")) == 1
            assert b.status()["spam"] == before[0][1] + 5
            wait_for(lambda: score != served_score(a, spam(1)) == served_score(b, spam(1)))
            b.run("retrain", "--rollback")
            serves(a, spam(1), score)
            agree(a, b)
            assert true_tallies(a) == before


def test_any_host_lists_explains_and_releases_and_two_releases_deliver_once(pair, sink):
    a, b = pair
    big = spam(0) + b"winner " * 10 + b"\n" + (b"=" * 70 + b"\n") * 40_000
    with a.serving():
        hold(a, big, queue_id="BIG")
        for number in range(1, 6):
            hold(a, spam(number), queue_id=f"Q{number}", recipients=["ann@example.com", "bo@example.com"])
        wait_for(lambda: len(rows(b, HELD, "SELECT id FROM held")) == 6)
        wait_for(lambda: len(rows(b, HISTORY, "SELECT id FROM verdicts")) == 6)
    assert b.held() == a.held()
    assert "so quarantine" in b.run("why", "Q3")
    [large] = b.held("--search", "BIG")
    shown = b.attempt("quarantine", "show", "--raw", large["id"]).stdout
    assert len(shown) > len(big) and held_files(a)[large["id"]].endswith(shown)

    ids = [message["id"] for message in b.held("--to", "ann@example.com")]
    said = "".join(at_once([a, b, b], "quarantine", "release", *ids))
    assert said.count(": released") == 10
    assert Counter((number_of(each.raw), *each.recipients) for each in sink.messages) == Counter(
        itertools.product(range(1, 6), ["ann@example.com", "bo@example.com"])
    )
    assert rows(b, LEDGER, "SELECT is_spam FROM lessons WHERE source = 'quarantine'") == [(0,)] * 5


def test_a_purge_on_one_host_removes_the_file_on_the_holder(pair):
    a, b = pair
    with a.serving():
        hold(a, spam(1), queue_id="GOES")
        hold(a, spam(2), queue_id="STAYS")
        [goes], [stays] = a.held("--search", "GOES"), a.held("--search", "STAYS")
        b.run("quarantine", "confirm", goes["id"])
        assert "Purged 1 " in b.run("quarantine", "purge", "--days", "0")
        wait_for(lambda: rows(b, HELD, "SELECT id FROM held_purged") == [])
    assert list(held_files(a)) == [stays["id"]]
    assert rows(b, HELD, "SELECT id FROM held_contents") == [(stays["id"],)]
    a.run("quarantine", "reindex")
    assert b.held("--state", "any") == [stays]


@pytest.mark.parametrize("outage", [dead, frozen])
def test_scanning_never_waits_for_the_database(pair, postgresql, outage):
    a, b = pair
    # No call to the server ends by itself, so a daemon that waited for one would never answer.
    a.configure(database=a.values["database"] + "?connect_timeout=600")
    numbers = itertools.count()

    def filters():
        with Mta(a.milter, timeout=4) as mta:  # Less than any wait for a lock or an answer.
            mta.connect()
            assert "verdict=ham" in mta.message(ham(0)).headers["X-Spam-Status"]
            assert mta.message(spam(next(numbers))).reply == "discard"

    with ExitStack() as first, ExitStack() as second:
        daemon = first.enter_context(a.serving())
        filters()
        with outage(postgresql):
            filters()
            daemon.send_signal(signal.SIGHUP)
            a.wait_for_log("reloaded")
            filters()
            daemon.kill()
            first.close()
            second.enter_context(a.serving())
            filters()
            spool_report(a.settings, novel(1), True, "ann@example.com", "lmtp")
        wait_for(lambda: len(rows(b, HELD, "SELECT id FROM held")) == 4)
        wait_for(lambda: not list_spooled_reports(a.settings))
    assert rows(b, LEDGER, "SELECT reporter FROM lessons WHERE source = 'lmtp'") == [("ann@example.com",)]
    assert postgresql.password not in a.log


def test_commands_during_an_outage_say_so_in_one_line_and_change_nothing(pair, postgresql, sink):
    a, b = pair
    with a.serving():
        hold(a, spam(1))
    [held], score, before = a.held(), a.score(ham(1)), true_tallies(a)
    with dead(postgresql):
        assert a.score(ham(1)) == score
        for command in (
            ["train", "--spam", "-"],
            ["quarantine", "release", held["id"]],
            ["backup", a.folder / "backup"],
        ):
            line = a.fails(*command, input=novel(1))
            assert f"127.0.0.1:{postgresql.port}" in line and "unavailable (Connection refused" in line
            assert postgresql.password not in line
    assert (b.held(), true_tallies(b), sink.messages) == ([held], before, [])
    assert not list(a.folder.glob("*backup*"))


def test_a_new_host_that_starts_during_an_outage_passes_mail_and_then_catches_up(pair, postgresql):
    _, b = pair
    with ExitStack() as stack:
        with dead(postgresql):
            stack.enter_context(b.serving())
            assert "unscanned" in b.send(spam(1)).headers["X-Spam-Status"]
        wait_for(lambda: b.send(spam(1)).reply == "discard")


def test_score_falls_back_on_the_snapshot_when_the_server_is_frozen(pair, postgresql):
    a, _ = pair
    score = a.score(ham(1))
    with frozen(postgresql):
        assert a.score(ham(1)) == score


def test_a_worker_that_gets_no_snapshot_works_the_model_out_itself(pair, monkeypatch):
    a, b = pair
    monkeypatch.setattr("spamicity.daemon.model_reloader._WAIT_FOR_SNAPSHOT", 0)
    reloader = ModelReloader(a.settings)
    teach(b, [novel(1)])
    b.run("rebuild")
    wait_for(lambda: reloader.refresh() or tallies_of(reloader.scanner.model) == true_tallies(a))


def test_a_release_that_could_not_be_recorded_says_that_it_was_delivered(pair, postgresql, sink, monkeypatch):
    a, _ = pair
    with a.serving():
        hold(a, spam(1))
    [held], send = a.held(), release.submit
    with ExitStack() as outage, Quarantine(a.settings) as quarantine:
        monkeypatch.setattr(
            release, "submit", lambda *all: send(*all) or outage.enter_context(dead(postgresql))
        )
        with pytest.raises(release.ReleaseFailed, match=r"was delivered to .* still listed as held"):
            release.release(quarantine, held["id"], "reader@example.com", "tester")
    assert (len(sink.messages), a.held()) == (1, [held])


def test_a_server_that_freezes_within_a_session_is_given_up(new_host, postgresql, monkeypatch):
    monkeypatch.setattr(engine, "_MAX_QUERY_SECONDS", 2)
    settings = new_host().settings
    with (
        Ledger(settings, 0.1) as ledger,
        frozen(postgresql),
        pytest.raises(Unavailable, match="no answer in"),
        ledger.reading(),
    ):
        ledger.state()


def test_relayed_mail_is_judged_by_its_real_client(new_host):
    host = new_host(relays=["198.51.100.2"], trusted_networks=["198.51.100.0/24"]).train_on_fixtures()

    def hop(helo, address):
        return b"Received: from %b (unknown [%b])\n\tby mx2.example.com; 1 Jan 2027\n" % (helo, address)

    def disposition(*hops, client="198.51.100.2"):
        return host.send(b"".join(hops) + spam(1), client).reply

    office, stranger = hop(b"pc", b"198.51.100.7"), hop(b"pc", b"203.0.113.9")
    with host.serving():
        assert disposition(office) != "discard"
        assert disposition(stranger) == "discard"
        assert "client=203.0.113.9" in host.log
        assert disposition(stranger, office) == "discard"  # Below the first stranger, the lines are theirs.
        assert disposition(office, client="203.0.113.9") == "discard"
        assert disposition(hop(b"x" * 900, b"203.0.113.9")) == "discard"


def test_mail_that_the_backup_releases_is_not_held_again_by_the_primary(new_host, sink):
    primary, backup = new_host(relays=["127.0.0.1"]).train_on_fixtures(), new_host()
    xclient = f"smtpd_authorized_xclient_hosts = {OUTSIDE}"
    with (
        primary.serving(),
        backup.serving(),
        Postfix(primary.milter, sink.port) as mx1,
        Postfix(backup.milter, mx1.smtp_port, release_port=backup.release_port, main_cf=xclient) as mx2,
    ):
        with mx2.client() as client:
            client.docmd("XCLIENT", "ADDR=203.0.113.9 NAME=mx.example.org")
            client.ehlo()
            client.sendmail("a@example.org", "reader@example.com", ham(1).replace(b"\n", b"\r\n"))
        assert sink.wait().raw.count(b"X-Spam-Status") == 1
        assert "client=203.0.113.9" in primary.log

        mx2.send(spam(2))
        [held] = backup.held()
        backup.run("quarantine", "release", held["id"])
        released = sink.wait(count=2).raw
        assert number_of(released) == 2
        assert "note=released" in primary.log and primary.held() == []

        # The proof is worth nothing for another recipient, or on another message.
        mx1.send(released, recipients=["other@example.com"])
        mx1.send(released.replace(b"<2@numbered", b"<3@numbered"))
        assert primary.log.count("note=released") == 1


def test_two_daemons_under_load_account_for_every_message_and_lesson_after_a_crash(pair, postgresql, sink):
    a, b = pair
    sent, reported, stop = [], [], threading.Event()
    numbers = itertools.count()

    def load(host, mta):
        while not stop.is_set():
            number = next(numbers)
            queue_id = mta.send(spam(number) if number % 3 else ham(number))
            sent.append((number, queue_id))
            if number % 10 == 0:
                spool_report(host.settings, novel(number), number % 20 == 0, f"{number}@example.com", "lmtp")
                reported.append(f"{number}@example.com")

    def flows():
        goal = len(sent) + 100
        wait_for(lambda: len(sent) >= goal or any(each.done() for each in loads), timeout=120)

    with a.serving(), b.serving(), Postfix(a.milter, sink.port) as mx1, Postfix(b.milter, sink.port) as mx2:
        with ThreadPoolExecutor(2) as pool:
            loads = [pool.submit(load, a, mx1), pool.submit(load, b, mx2)]
            try:
                flows()
                with dead(postgresql):
                    flows()
                flows()
            finally:
                stop.set()
        assert [each.exception() for each in loads] == [None, None]
        hams, spams = (sorted(n for n, _ in sent if bool(n % 3) == is_spam) for is_spam in (False, True))
        sink.wait(count=len(hams))
        wait_for(lambda: len(rows(a, HELD, "SELECT id FROM held")) >= len(spams))
        wait_for(lambda: len(rows(a, HISTORY, "SELECT id FROM verdicts")) >= len(sent))
        wait_for(lambda: not list_spooled_reports(a.settings) + list_spooled_reports(b.settings))
        agree(a, b)
    assert sorted(number_of(each.raw) for each in sink.messages) == hams
    assert sorted(number_of(data) for (data,) in rows(a, HELD, "SELECT data FROM held_contents")) == spams
    assert dict(rows(a, HELD, "SELECT id, data FROM held_contents")) == held_files(a) | held_files(b)
    assert len(b.held()) == len(spams)
    assert sorted(rows(a, HISTORY, "SELECT queue_id FROM verdicts")) == sorted((id,) for _, id in sent)
    lessons = rows(b, LEDGER, "SELECT reporter FROM lessons WHERE source = 'lmtp' AND weight IS NOT NULL")
    lessons += rows(b, LEDGER, "SELECT reporter FROM waiting_lessons")
    assert sorted(lessons) == sorted((reporter,) for reporter in reported)
    for host in a, b:
        assert "works again" in host.log and "unscanned" not in host.log


def test_cron_on_every_host_gives_one_digest(pair, sink):
    a, b = pair
    with a.serving(), b.serving():
        hold(a, spam(1))
        hold(b, spam(2))
        wait_for(lambda: len(rows(a, HELD, "SELECT id FROM held")) == 2)
    assert "".join(at_once(pair, "quarantine", "digest")) == "reader@example.com: listed 2 messages\n"
    assert len(sink.messages) == 1


def test_the_password_shows_nowhere(new_host, postgresql):
    host = new_host().train_on_fixtures()
    url = host.values["database"]
    with host.serving():
        hold(host, spam(1))
    shown = host.log + host.run("status") + host.run("status", "--json")
    assert f"127.0.0.1:{postgresql.port}" in shown
    for wrong in url.replace("log@", "log2@"), url + "_missing", url + "?nonsense=1", url[1:], [url]:
        shown += host.configure(database=wrong).fails("rebuild") + host.attempt("status").err
    for line in (
        f"database: '{url}",
        f"database {url}",
        f"databse: {url}",
        f"database: {url}: x",
        f"workers: {url}",
    ):
        host.config.write_text(f"state_dir: {host.state_dir}\n{line}\n")
        shown += host.fails("status")
    shown += host.attempt("migrate", "--to", url).err
    assert postgresql.password not in shown


@given(st.lists(st.sampled_from(["SECRET", *"@/:?#% =&[],'\\é", "%zz", "%00"]), min_size=1, max_size=6))
def test_a_password_with_any_punctuation_is_never_quoted(parts):
    password = "".join(parts)
    url = "postgresql://user:{}@127.0.0.1:1/mail"
    assert engine.parse_url(url.format(quote(password, safe="")))["password"] == password
    try:
        options = engine.parse_url(url.format(password))
    except StoreError as error:
        assert "SECRET" not in str(error)
    else:
        options.pop("password", None)
        assert "SECRET" not in str(options)


def test_a_database_in_another_encoding_is_refused(site, postgresql):
    postgresql.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    site.configure(database=postgresql.url.replace("/postgres", "/latin"))
    assert "ENCODING 'UTF8'" in site.fails("status")


def test_a_bad_url_stops_the_daemon_even_with_a_snapshot(trained):
    trained.configure(database="postgresql://user:pa/ss@127.0.0.1/mail")
    assert "not a valid URL" in trained.fails("serve")


def test_old_verdicts_expire_in_steps(stored):
    with History(stored.settings) as history:
        now = new_id()
        ids = [*range(1, 25_002), now]
        history.add([Record(id, "Q", "", "", "", "", None, None, "", "", "", "", b"") for id in ids])
        history.expire()
        assert history.run("SELECT id FROM verdicts") == [(now,)]
