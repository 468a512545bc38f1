"""What the tests of taste and correspondents share."""

import re
from itertools import count

from installation import unseen
from spamicity.feedback.reports import list_spooled_reports, spool_report
from spamicity.feedback.taste import record_spooled_taste

ANN, BOB, FRIEND = "ann@example.com", "bob@example.com", "friend@example.org"
HERE, ELSEWHERE = "93.184.216.34", "151.101.1.69"  # They are only ever text in a header or a packet.
VERIFIER = "mx.example.com"
PROVEN = (
    f"Authentication-Results: {VERIFIER}; dkim=pass header.d=example.org",
    "DKIM-Signature: v=1; a=rsa-sha256; d=example.org; s=a; h=from; bh=a; b=a",
)
LIST = "List-Id: Deals <deals.example.org>"

_numbers = count()


def mail(name, *headers, author=FRIEND):
    """A new message with a fixture's text."""
    rest = re.sub(rb"(?mi)^(?:From|Message-ID|Received|Return-Path):.*\n(?:[ \t].*\n)*", b"", unseen(name))
    fields = [*headers, f"From: {author}", f"Message-ID: <{next(_numbers)}@personal.example>"]
    return "".join(f"{field}\n" for field in fields).encode() + rest


def id_of(raw):
    return re.search(rb"Message-ID: (<.*>)", raw)[1].decode()


def delivered(raw, client=HERE, sender=FRIEND):
    """The copy in a mailbox."""
    hops = (
        f"Return-Path: <{sender}>\nReceived: from mx.example.com (localhost [127.0.0.1])\n\tby imap\n"
        f"Received: from mx.example.org (mx.example.org [{client}])\n\tby mx.example.com\n"
    )
    return hops.encode() + raw


def report(site, raw, is_spam, by=ANN, source="mail"):
    """Record the report's taste, and drop its lesson, so that the model stays as it is."""
    settings = site.settings
    spool_report(settings, raw, is_spam, by, source)
    paths = list_spooled_reports(settings)
    record_spooled_taste(settings, paths, 5)
    for path in paths:
        path.unlink()


def status(site, raw, to=ANN, client=HERE, **envelope):
    """The header that the milter gives it, or its reply if it is not delivered."""
    answer = site.send(raw, client, recipients=[to] if isinstance(to, str) else to, **envelope)
    return answer.headers.get("X-Spam-Status", answer.reply)
