"""Looking into the ledger, turning its clock back, and making mail to teach it."""

import os
from pathlib import Path

from installation import FIXTURES, fixture_mail, numbered
from servers.process import wait_for
from spamicity.store.ledger import Ledger, Selection
from spamicity.store.waiting import WaitingLessons

DAY = 86400


def entries(site, reporter=None):
    """Without those of `train`."""
    with Ledger(site.settings) as ledger:
        found = [entry for entry in ledger.entries() if entry.source != "train"]
    return [entry for entry in found if reporter in (None, entry.reporter)]


def waiting(site):
    with Ledger(site.settings) as ledger:
        return WaitingLessons(ledger).find(Selection())


def approve_once_offered(site, count):
    """Wait until people have offered `count` lessons, and approve those that wait."""
    wait_for(lambda: len(entries(site)) + len(waiting(site)) >= count, explain=lambda: site.log)
    site.run("lessons", "approve", "--all")


def sql(site, query, *parameters):
    with Ledger(site.settings) as ledger:
        return ledger.run(query, parameters)


def let_days_pass(site, days):
    sql(site, "UPDATE lessons SET learned_at = learned_at - ?", float(days * DAY))
    sql(site, "UPDATE waiting_lessons SET retry_at = retry_at - ?", float(days * DAY))
    sql(site, "UPDATE retrainings SET retrained_at = retrained_at - ?", float(days * DAY))


def scores(site):
    return [line["score"] for line in site.json_lines("score", "--json", FIXTURES / "unseen")]


def more(label, count, start=0):
    """New messages, worded like the fixtures."""
    mail = fixture_mail(label)
    return [numbered(mail[number % len(mail)], number) for number in range(start, start + count)]


def file_into(maildir, *messages):
    """Returns the new files' paths."""
    for part in "cur", "new", "tmp":
        Path(maildir, part).mkdir(parents=True, exist_ok=True)
    first = len(os.listdir(maildir / "new")) + len(os.listdir(maildir / "cur"))
    paths = [maildir / "new" / f"{first + number:06}.host" for number in range(len(messages))]
    for path, raw in zip(paths, messages, strict=True):
        path.write_bytes(raw)
    return paths


def forward(*messages):
    """As attachments, byte for byte."""
    head = b'From: reader@example.com\nSubject: Fwd\nContent-Type: multipart/mixed; boundary="forwarded"\n\n'
    parts = [b"Content-Type: text/plain\n\nSee this.\n"]
    parts += [b"Content-Type: message/rfc822\n\n" + raw for raw in messages]
    return head + b"".join(b"--forwarded\n" + part + b"\n" for part in parts) + b"--forwarded--\n"
