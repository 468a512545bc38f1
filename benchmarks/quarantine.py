"""Time the quarantine's commands and pages on a large installation. Fails if a median is half a second."""

import argparse
import random
import re
import statistics
import sys
import time
from contextlib import ExitStack
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from msgspec import msgpack

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from browser import PASSWORD, link_of, with_page
from installation import Installation, unseen
from servers.postgresql import PostgreSQL
from servers.process import scratch_folder
from servers.sink import Sink
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.envelope import Envelope
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.history import History, Record, id_at

LIMIT = 0.5
RUNS = 5
MAILBOXES = 200
DAYS = 13
BUSIEST = "sales@example.com"  # Gets a tenth of the mail.


def recipient(number):
    return f"user{number // 10 % MAILBOXES}@example.com" if number % 10 else BUSIEST


def moment(number, count):
    return time.time() - DAYS * 86400 * (1 - number / count)


def fill_quarantine(settings, count):
    """Returns the ids. Message n is for `recipient(n)`."""
    dice, raw, ids = random.Random(1), unseen("sure-spam"), []
    with Quarantine(settings) as quarantine, quarantine.index.writing():
        quarantine.maildir.prepare()
        for number in range(count):
            at, to = moment(number, count), [Recipient(recipient(number).encode())]
            id, score = f"{int(at)}.{number:012x}", dice.uniform(7, 40)
            envelope = Envelope(id, at, b"Q%d" % number, score, b"bounce%d@example.org" % number, [], to)
            path = quarantine.maildir.root / "new" / id
            path.write_bytes(envelope.as_header() + raw.replace(b"Subject:", b"Subject: %d" % number))
            ids.append(quarantine.index_file(path))
    return ids


def fill_history(settings, count):
    """Returns the last id."""
    dice = random.Random(1)
    clues = msgpack.encode([(f"subject:word{number}", 0.5) for number in range(10)])

    def record(number):
        score = dice.gauss(-4, 12)
        label, action = ("ham", "pass") if score < 2.3 else ("spam", "tag" if score < 6.8 else "quarantine")
        envelope = f"Q{number}", "192.0.2.1", f"sender{number}@example.org", recipient(number)
        verdict = score, 2.3, label, action, "mature", "", clues, f"<{number}@example.org>"
        return Record(id_at(moment(number, count)), *envelope, f"About your order number {number}", *verdict)

    with History(settings) as history:
        for start in range(0, count, 10_000):
            records = [record(number) for number in range(start, min(start + 10_000, count))]
            history.add(records)
    return records[-1].id


def tasks(site, address, ids, verdict):
    """Each one's name, how to do it, and what its answer must say."""
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))

    def ask(url, **form):
        return opener.open(url, urlencode(form).encode() or None).read().decode()

    def page(path):
        return lambda: ask(address + path)

    def release(url):
        return lambda: ask(url, csrf=csrf, action="release", id=waiting.pop())

    def command(*words):
        return lambda: site.run("quarantine", *words)

    csrf = re.search(r'name="csrf" value="(\w+)"', ask(f"{address}/sign-in", password=PASSWORD))[1]
    link, waiting = link_of(site, BUSIEST), ids[10::10]
    return [
        ("`quarantine list`", command("list"), "WINNER"),
        ("`quarantine list --search`, oldest message", command("list", "--search", "bounce0@"), ids[0]),
        ("`quarantine release`", lambda: site.run("quarantine", "release", waiting.pop()), ": released"),
        ("`why`, oldest Message-ID", lambda: site.run("why", "<7@example.org>"), "number 7\n"),
        (
            "`why --from`, oldest sender",
            lambda: site.run("why", "--from", "sender7@example.org"),
            "number 7\n",
        ),
        ("`why --to`", lambda: site.run("why", "--to", recipient(7)), "your order"),
        ("Recipient's list", lambda: ask(link), "WINNER"),
        ("Recipient's preview", lambda: ask(f"{link}/{ids[0]}"), "lottery"),
        ("Recipient's release, and next page", release(link), "Released 1"),
        ("Postmaster's list", page("/held"), "WINNER"),
        ("Postmaster's list, last page", page("/held?page=999999"), ids[0]),
        ("Postmaster's search, oldest message", page("/held?search=bounce0@"), ids[0]),
        ("Postmaster's search, every message", page("/held?search=winner&to=example.com"), "WINNER"),
        ("Postmaster's released mail", page("/held?state=released"), "WINNER"),
        ("Postmaster's preview", page(f"/held/{ids[0]}"), "lottery"),
        ("Postmaster's release, and next page", release(f"{address}/held"), "Released 1"),
        ("Verdicts", page("/verdicts"), "your order"),
        ("Verdicts, by queue id", page("/verdicts?search=Q7"), "number 7<"),
        ("Verdicts, by a text that none has", page("/verdicts?search=absent"), "matches"),
        ("A verdict's explanation", page(f"/verdicts/{verdict}"), "word9"),
        ("Trends", page("/trends"), "<rect"),
    ]


def seconds(work, expected):
    start = time.perf_counter()
    answer = work()
    elapsed = time.perf_counter() - start
    assert expected in answer, answer
    return elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held", type=int, default=100_000)
    parser.add_argument("--verdicts", type=int, default=1_000_000)
    parser.add_argument("--postgresql", action="store_true", help="on a private server, in place of SQLite")
    args = parser.parse_args()
    with ExitStack() as stack:
        site = Installation(stack.enter_context(scratch_folder()))
        if args.postgresql:
            site.configure(database=stack.enter_context(PostgreSQL()).create_database())
        address = with_page(site.train_on_fixtures())
        ids, verdict = fill_quarantine(site.settings, args.held), fill_history(site.settings, args.verdicts)
        stack.enter_context(Sink(site.release_port))
        stack.enter_context(site.serving())
        site.run("quarantine", "reindex")  # Outlasts the daemon's own survey at its start.
        print(f"| Task | Median of {RUNS}, ms | Slowest, ms |\n|---|--:|--:|")
        medians = []
        for name, work, expected in tasks(site, address, ids, verdict):
            times = [seconds(work, expected) for _ in range(RUNS)]
            medians.append(statistics.median(times))
            print(f"| {name} | {medians[-1] * 1000:.0f} | {max(times) * 1000:.0f} |", flush=True)
        digests = seconds(lambda: site.run("quarantine", "digest"), BUSIEST)
        print(f"\nThe digests of all {MAILBOXES + 1} people took {digests:.1f} s.")
    sys.exit(max(medians) >= LIMIT)


if __name__ == "__main__":
    main()
