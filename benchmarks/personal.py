#!/usr/bin/env python3
"""Measure personal taste and correspondents through the real pipeline and store.

    personal.py CORPUS [OTHER...]         each a folder with an `index`; prints Markdown tables
    personal.py --cpu CORPUS              the milter's CPU time with and without people's profiles

The model learns the first half of CORPUS and nothing more, so every change comes from the personal share.
The mail is the second half of CORPUS, and all of each OTHER.
Only --cpu sets a verifier, so otherwise nothing is proven.
"""

import os
import random
import re
import shutil
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from io import BytesIO
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from installation import Installation
from servers.mta import Mta, content_steps, frame, strings
from servers.process import children_of, scratch_folder
from spamicity.classifier.costs import Action
from spamicity.daemon.sent_mail import SentMail
from spamicity.feedback.taste import sender_of
from spamicity.filtering.correspondents import quoted_ids
from spamicity.filtering.decision import Decision
from spamicity.filtering.pipeline import load_pipeline
from spamicity.mail.headers import Headers
from spamicity.mail.rewrite import raw_headers
from spamicity.mail.senders import Sender, claimed_author, public_client
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.store.held import HeldIndex
from spamicity.store.taste import TasteReport, Tastes
from spamicity.training.loading import load_model
from tables import heading, row

ANN, BOB = "ann@example.com", "bob@example.com"
FORGER = b"Received: from mx.example.net (mx.example.net [93.184.216.34])\n\tby mx.example.com\n"
VERIFIER = "mx.example.com"
PEOPLE = 500
SENT_BY_EACH = 100
REPORTS_BY_EACH = 50


def read_corpus(folder: Path) -> list[tuple[bool, Path]]:
    lines = (line.split(maxsplit=1) for line in (folder / "index").read_text().splitlines())
    return [(label == "spam", (folder / path).resolve()) for label, path in lines]


def headers_of(raw: bytes) -> Headers:
    return raw_headers(BytesIO(raw))


def with_fields(raw: bytes, fields: dict[bytes, bytes]) -> bytes:
    head, _, body = re.sub(rb"\AFrom .*\n", b"", raw).partition(b"\n\n")
    head = re.sub(rb"(?mi)^(?:%b):.*\n(?:[ \t].*\n)*" % b"|".join(fields), b"", head + b"\n")
    return head + b"".join(b"%b: %b\n" % each for each in fields.items() if each[1]) + b"\n" + body


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.1%})" if whole else "none"


class Site:
    """An installation whose people report and send mail."""

    def __init__(self, installation: Installation) -> None:
        self.installation, self.settings = installation, installation.settings
        self._key, self._sent = load_model(self.settings).key, SentMail(self.settings)
        self._reports: list[TasteReport] = []
        self._pipeline = load_pipeline(self.settings)

    def report(self, person: str, sender: Sender, is_spam: bool) -> None:
        self._reports.append(TasteReport(person, os.urandom(16), is_spam, sender))

    def send(self, person: str, message_id: bytes, to: str) -> None:
        login = person.encode()
        mail = Mail(b"", b"", b"", login, login, [], [Recipient(to.encode())], None, 0, b"")
        self._sent.note(mail, Headers(b"Message-ID: <%b>\n" % message_id), self._key)

    def store(self) -> None:
        with HeldIndex(self.settings) as index:
            Tastes(index).add(self._reports)
            self._sent.flush(nullcontext(index))
        self._reports, self._pipeline = [], load_pipeline(self.settings)

    def decide(self, person: str, raw: bytes) -> Decision:
        result = self._pipeline.run_delivered(person, raw)
        assert not result.error, result.error
        return result.decisions[0]

    def count(self, mail: list[tuple[str, bytes]], *actions: Action) -> int:
        return sum(self.decide(*each).action in actions for each in mail)


@contextmanager
def trained_on(lessons: list[tuple[bool, Path]]) -> Iterator[Installation]:
    with scratch_folder() as folder:
        site = Installation(folder, stages={})
        (folder / "index").write_text("".join(f"{'spam' if s else 'ham'} {path}\n" for s, path in lessons))
        site.run("train", "--index", folder / "index")
        yield site


def measure_taste(site: Site, name: str, ham: list[bytes], spam: list[bytes]) -> None:
    """One person junks each sender's first passed message, and another rescues its first flagged one."""
    cells = []
    for is_spam in True, False:
        person, reported, later = f"{is_spam}@{name}.example".lower(), {}, []
        for raw in ham:
            if not (sender := sender_of(raw, site.settings)):
                continue
            if sender.name in reported:
                later.append((person, raw))
            elif (site.decide(BOB, raw).action is Action.PASS) == is_spam:
                site.report(person, sender, is_spam)
                reported[sender.name] = raw
        wrong = [each for each in later if (site.decide(*each).action is Action.PASS) == is_spam]
        site.store()
        wished = (Action.TAG, Action.QUARANTINE) if is_spam else (Action.PASS,)
        cells += [share(site.count(each, *wished), len(each)) for each in (later, wrong)]
    names = [{key: headers_of(raw).value(key) for key in (b"from", b"list-id")} for raw in reported.values()]
    forged = [FORGER + with_fields(raw, names[at % len(names)]) for at, raw in enumerate(spam) if names]
    caught = [(person, raw) for raw in forged if site.decide(BOB, raw).action is not Action.PASS]
    row(name, *cells, share(site.count(caught, Action.PASS), len(caught)))


def measure_replies(site: Site, name: str, ham: list[bytes], spam: list[bytes]) -> None:
    """Each real reply comes to a person who sent the message that it quotes, to its author."""
    replies = []
    for raw in ham:
        headers = headers_of(raw)
        if (ids := quoted_ids(headers)) and (author := claimed_author(headers)):
            site.send(ANN, ids[0], author)
            replies.append(raw)
    site.store()
    flagged = [(ANN, raw) for raw in replies if site.decide(BOB, raw).action is not Action.PASS]
    tagged = [each for each in flagged if site.decide(BOB, each[1]).action is Action.TAG]
    strangers = [with_fields(raw, {b"from": b"stranger@example.net"}) for raw in replies]
    gains = sum(site.decide(ANN, raw) != site.decide(BOB, raw) for raw in strangers)
    quoted = [{key: headers_of(raw).value(key) for key in (b"from", b"in-reply-to")} for raw in replies]
    stolen = [with_fields(raw, quoted[at % len(quoted)]) for at, raw in enumerate(spam) if quoted]
    caught = [(ANN, raw) for raw in stolen if site.decide(BOB, raw).action is not Action.PASS]
    row(
        name,
        *(share(site.count(each, Action.PASS), len(each)) for each in (tagged, flagged)),
        site.count(flagged, Action.QUARANTINE),
        share(gains, len(strangers)),
        share(site.count(caught, Action.TAG), len(caught)),
    )


@contextmanager
def copy_of(site: Installation) -> Iterator[Installation]:
    with scratch_folder() as folder:
        shutil.copytree(site.state_dir, folder / "state")
        yield Installation(folder, stages={})


def fill_profiles(site: Site) -> None:
    for number in range(PEOPLE):
        person = f"person{number}@example.com"
        for each in range(REPORTS_BY_EACH):
            site.report(person, Sender(f"{each}@junk{number}.example", "inside"), True)
        for each in range(SENT_BY_EACH):
            site.send(person, b"%d.%d@example.com" % (number, each), f"{each % 100}@friends{number}.example")
        if number % 25 == 0:
            site.store()
    site.store()


def add_senders(site: Site, mail: list[bytes], every: int) -> None:
    """Let one in `every` of the messages come from a sender whom its recipient reported or wrote to."""
    for at in range(0, len(mail), every):
        person, headers = f"person{at % PEOPLE}@example.com", headers_of(mail[at])
        if at // every % 2 and (sender := sender_of(mail[at], site.settings)):
            site.report(person, sender, False)
        elif author := claimed_author(headers):
            site.send(person, next(iter(quoted_ids(headers)), b"other@example.com"), author)
    site.store()


def signed(raw: bytes) -> bytes:
    """Add what a verifier leaves on mail that its author's domain has signed."""
    domain = claimed_author(headers_of(raw)).rpartition("@")[2].encode()
    results = b"%b; dkim=pass header.d=%b" % (VERIFIER.encode(), domain)
    signature = b"v=1; a=rsa-sha256; d=%b; s=a; h=from:to; bh=%b; b=%b" % (domain, b"a" * 44, b"b" * 344)
    return with_fields(raw, {b"Authentication-Results": results, b"DKIM-Signature": signature})


def packets(at: int, raw: bytes) -> bytes:
    client = public_client(headers_of(raw), ()) or b"93.184.216.34"
    steps = [
        (b"C", strings("mx.example.org") + (b"6" if b":" in client else b"4") + b"\0\x19" + strings(client)),
        (b"H", strings("mx.example.org")),
        (b"M", strings("<sender@example.org>")),
        (b"R", strings(f"<person{at % PEOPLE}@example.com>")),
        *(step for step in content_steps(raw) if step[0] != b"N"),
    ]
    return b"".join(frame(*step) for step in steps)


def measure_cpu(lessons: list[tuple[bool, Path]], mail: list[bytes]) -> None:
    """The daemons get the same mail by turns, so that a busy machine slows them alike."""
    cases = {
        "No profiles": (0, None),
        "No profiles, again": (0, None),
        "No sender is known": (len(mail), None),
        "One in ten is": (10, None),
        "One in ten is, with a verifier": (10, VERIFIER),
        "One in three is, with a verifier": (3, VERIFIER),
    }
    wires, rounds = [packets(at, raw) for at, raw in enumerate(mail)], defaultdict(list)
    with ExitStack() as stack:
        daemons, trained = {}, stack.enter_context(trained_on(lessons))
        filled = stack.enter_context(copy_of(trained))
        fill_profiles(Site(filled))
        for name, (every, verifier) in cases.items():
            site = stack.enter_context(copy_of(filled if every else trained))
            site.configure(costs={"quarantine": None}, verifier=verifier)
            if every:
                add_senders(Site(site), mail, every)
            daemons[name] = site, children_of(stack.enter_context(site.serving()).pid)[0]

        def spent(worker: int) -> int:
            tasks = Path(f"/proc/{worker}/task").iterdir()
            return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

        time.sleep(3)
        for _ in range(7):
            before = {name: spent(worker) for name, (_, worker) in daemons.items()}
            for start in range(0, len(wires), 50):
                for site, _ in random.sample(list(daemons.values()), len(daemons)):
                    for wire in wires[start : start + 50]:
                        with Mta(site.milter) as mta:
                            mta.write(wire)
                            while mta.read()[0] not in b"cd":
                                pass
                            mta.quit()
            time.sleep(0.6)
            for name, (_, worker) in daemons.items():
                rounds[name].append((spent(worker) - before[name]) / 1000 / len(wires))
    heading(f"CPU for a message, with {PEOPLE} people", "Case", "µs", "Added")
    for name, times in rounds.items():
        ratio = statistics.median(new / old for new, old in zip(times, rounds["No profiles"], strict=True))
        row(name, round(statistics.median(times)), f"{ratio - 1:+.1%}")


def main() -> None:
    folders = [Path(each) for each in sys.argv[1:] if each != "--cpu"]
    first = read_corpus(folders[0])
    lessons, rest = first[: len(first) // 2], first[len(first) // 2 :]
    if "--cpu" in sys.argv:
        measure_cpu(lessons, [signed(path.read_bytes()) for _, path in rest[:1000]])
        return
    spam = [path.read_bytes() for is_spam, path in rest if is_spam]
    corpora = {folders[0].name: rest} | {each.name: read_corpus(each) for each in folders[1:]}
    ham = {
        name: [path.read_bytes() for is_spam, path in mail if not is_spam] for name, mail in corpora.items()
    }
    with trained_on(lessons) as installation:
        site = Site(installation)
        changed = "Of those that had to change"
        heading("Taste", "Mail", "Junked", changed, "Rescued", changed, "Forgeries let in")
        for name, mail in ham.items():
            measure_taste(site, name, mail, spam)
        columns = "Tagged, now pass", "Tagged or held, now pass", "Held", "Strangers who gain"
        heading("Replies", "Mail", *columns, "Spam as a reply, still tagged")
        for name, mail in ham.items():
            measure_replies(site, name, mail, spam)


if __name__ == "__main__":
    main()
