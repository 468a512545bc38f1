"""What hosts that share a PostgreSQL can do a second, and what it costs in disk.

It starts a private server with stock settings, on loopback. CORPUS is a folder with an `index` file.

    python benchmarks/postgresql.py CORPUS
"""

import argparse
import os
import sys
import time
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median

sys.path += [str(Path(__file__).parent / name) for name in ("performance", "yardstick", "../tests/support")]

from bench import report, seconds
from corpus import read_corpus
from msgspec.structs import replace

from hosts import novel, rows, served_score, teach
from installation import TAG_ONLY, Installation, numbered
from servers.postgresql import PostgreSQL
from servers.process import scratch_folder, wait_for
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine import envelope
from spamicity.quarantine.maildir import Maildir
from spamicity.quarantine.quarantine import Quarantine
from spamicity.quarantine.reconcile import reconcile
from spamicity.settings.load import load_settings
from spamicity.store.history import History, new_id
from spamicity.store.schema import HELD, HISTORY, LEDGER
from spamicity.store.snapshot import read_snapshot

HOSTS = 10
DURATION = 5


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report_bytes(what, site, area, count):
    tables = " + ".join(f"pg_total_relation_size('{table}')" for table in area.tables)
    report(f"disk, {what}", rows(site, area, f"SELECT {tables}")[0][0] / count, "bytes")


def lessons(a, b, corpus, mails):
    rate = len(mails) / seconds(a.command("train", "--index", corpus / "index"))
    report(f"lessons, {len(mails)} in one training", rate, "a second")
    report_bytes("a lesson", a, LEDGER, len(mails))
    singles = [(numbered(raw, at), is_spam) for at, (is_spam, raw) in enumerate(mails[:100])]
    took = timed(lambda: [teach(a, [raw], is_spam) for raw, is_spam in singles])
    report("lessons, each a training of its own", len(singles) / took, "a second")
    start = time.perf_counter()
    with b.serving():
        report("a new host is ready in", time.perf_counter() - start, "s")
        waits = [_wait_for_lesson(a, b, novel(number)) for number in range(40)]
        report("a lesson reaches another host, median of 40", median(waits), "s")
        report("a lesson reaches another host, slowest", max(waits), "s")
        connections = "SELECT COUNT(*) - 1 FROM pg_stat_activity WHERE application_name = 'spamicity'"
        report("a host with one worker keeps", rows(a, LEDGER, connections)[0][0], "connections")
        a.run("rebuild")
        state = read_snapshot(a.state_dir).state
        took = timed(lambda: wait_for(lambda: read_snapshot(b.state_dir, False).state == state, 600))
        report("a rebuild reaches another host in", took, "s")
        for _, raw in mails[:500]:  # Real rows, for the next part to copy.
            b.send(raw)


def _wait_for_lesson(a, b, raw):
    before = served_score(b, raw)
    teach(a, [raw])
    return timed(lambda: wait_for(lambda: served_score(b, raw) != before))


def verdicts(site):
    with History(site.settings) as history:
        samples = history.find(500)
    # A worker stores what it has four times a second, and more at once when it is behind.
    for at_once in 3, 500:
        with get_context("fork").Pool(HOSTS) as pool:
            rates = pool.map(partial(_store_verdicts, site.config, samples, at_once), range(HOSTS), 1)
        report(f"verdict rows, {HOSTS} writers, {at_once} at a time", sum(rates), "a second")
    report_bytes("a verdict", site, HISTORY, rows(site, HISTORY, "SELECT COUNT(*) FROM verdicts")[0][0])


def _store_verdicts(config, samples, at_once, _):
    with History(load_settings(config)) as history:
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < DURATION:
            batch = (samples[(count + at) % len(samples)] for at in range(at_once))
            history.add([replace(each, id=new_id(), queue_id=os.urandom(6).hex()) for each in batch])
            count += at_once
    return count / elapsed


def held_mail(site, spams):
    maildir = Maildir(site.state_dir)
    for raw in spams:
        to = [Recipient(b"reader@example.com")]
        wrapper = envelope.Envelope(
            envelope.new_id(), time.time(), b"4A1B2C3D4E", 9.0, b"a@example.org", [], to
        )
        maildir.hold(wrapper, BytesIO(b"Received: from mx.example.org\r\n" + raw), b"mail.example.com")
    quarantine = Quarantine(site.settings)
    report("held messages shipped", len(spams) / timed(quarantine.index_arrivals), "a second")
    report("files checked against the index", len(spams) / timed(partial(reconcile, quarantine)), "a second")
    quarantine.close()
    report("their mean size", mean(map(len, spams)), "bytes")
    report_bytes("a held message", site, HELD, len(spams))


def transfers(site, blank):
    file = site.folder / "backup"
    print(site.run("backup", file).partition(" to ")[0])
    report("backup, from PostgreSQL", seconds(site.command("backup", file)), "s")
    report("its size", file.stat().st_size / 1e6, "MB")
    report("restore, to SQLite", seconds(blank.command("restore", file)), "s")
    report("backup, from SQLite", seconds(blank.command("backup", file)), "s")
    blank.configure(database=site.values["database"])
    report("migrate, to PostgreSQL", seconds(blank.command("migrate", "--to", "postgresql", "--force")), "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    mails = read_corpus(corpus)
    with ExitStack() as stack:
        url = stack.enter_context(PostgreSQL()).create_database()
        a, b, blank = (
            Installation(stack.enter_context(scratch_folder()), database=database, costs=TAG_ONLY)
            for database in (url, url, None)
        )
        lessons(a, b, corpus, mails)
        verdicts(a)
        held_mail(a, [raw for is_spam, raw in mails if is_spam])
        transfers(a, blank)
    report("load average", os.getloadavg()[0], f"on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
