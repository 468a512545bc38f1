"""Digests on real MTAs: who gets a link, and what happens when one bounces."""

import os
import re
import smtplib
import sqlite3
from contextlib import closing, contextmanager
from email import message_from_bytes

import pytest

from browser import digest_part, hold, link_in
from installation import HOLD_SURE_SPAM, unseen
from servers.dovecot import Dovecot, dovecot_version
from servers.postfix import Postfix
from servers.process import free_port, output_of, wait_for
from servers.sendmail import Sendmail
from spamicity.admin.mta.postfix import Postfix as PostfixConfig
from spamicity.admin.mta.sendmail import Sendmail as SendmailConfig
from spamicity.people.directory import Directory

ANN, BOB, CAROL, BOSS = (f"{name}@example.com" for name in ("ann", "bob", "carol", "boss"))
AWAY = "carol@outside.example"
ALIASES = {
    CAROL: [AWAY],
    "postmaster@example.com": [BOSS],
    "team@example.com": [ANN, BOB, "guest@outside.example"],
}
VIRTUAL_USERS = f"""
relay_domains =
recipient_delimiter = +
virtual_mailbox_domains = example.com grün.example
virtual_mailbox_maps = inline:{{ {ANN}=OK, {BOB}=OK, {BOSS}=OK, info@grün.example=OK }}
virtual_transport = $relay_transport
"""
# Every mailbox may hold a few small messages.
QUOTA = {
    "2.3": "mail_plugins = quota\nplugin {\nquota = maildir\nquota_rule = *:storage=50K\nquota_grace = 0\n}",
    "2.4": "mail_plugins {\n quota = yes\n}\nquota user {\n storage_size = 50K\n}\nquota_storage_grace = 0",
}
DSN = """From: MAILER-DAEMON@outside.example
Subject: Report
Content-Type: multipart/report; report-type=delivery-status; boundary=b

--b

{text}
--b
Content-Type: message/delivery-status

Reporting-MTA: dns; outside.example

Final-Recipient: rfc822; carol@outside.example
Action: {action}
Status: 5.2.2
--b--
"""


@pytest.fixture
def routed(site):
    return site.configure(
        bounces={"listen": f"inet:127.0.0.1:{free_port()}"}, web={"url": "https://mail.example.com"}
    )


@contextmanager
def postfix_for(site, sink, main_cf="", **options):
    """A Postfix with the lines for bounces that `init` prints."""
    postfix = Postfix(
        site.milter,
        sink.port,
        release_port=site.release_port,
        aliases=ALIASES,
        main_cf=VIRTUAL_USERS + main_cf,
        **options,
    )
    with postfix:
        site.configure(mta={"postfix": str(postfix.config_dir)})
        if listen := site.settings.bounces.listen:
            config = PostfixConfig(postfix.config_dir)
            lines = "\n".join(config.bounce_lines(listen))
            output_of("sh", "-ec", lines, env={"PATH": f"{os.environ['PATH']}:/usr/sbin"})
            os.utime(postfix.config_dir / "main.cf", (0, 0))
            postfix.command("postfix", "reload")
            wait_for(lambda: "reload" in postfix.log)
        yield postfix


@contextmanager
def sendmail_for(site, sink):
    """Its people have their mail forwarded, so that it ends in the sink."""
    virtual = site.folder / "virtusertable"
    virtual.write_text(f"{CAROL}\t{AWAY}\n{BOSS}\tboss@outside.example\n")
    mc = [
        "LOCAL_DOMAIN(`example.com')",
        f"FEATURE(`virtusertable', `text -k0 -v1 {virtual}')",
        SendmailConfig().digest_guard(site.settings.release.smtp),
        *SendmailConfig().bounce_lines(site.settings.bounces.listen),
        "MAILER(`local')",
    ]
    with Sendmail(site.milter, sink.port, release_port=site.release_port, mc="\n".join(mc)) as sendmail:
        site.configure(mta={"sendmail": str(sendmail.config_path)}, digest={"reviewer": BOSS})
        yield sendmail


def subjects(raw):
    return re.findall(r"^Subject: (.*?)\r?$", digest_part(raw), re.MULTILINE)


def pass_days(site, days):
    with closing(sqlite3.connect(site.state_dir / "held.db")) as database, database:
        for table, column in ("held_copies", "digested_at"), ("digest_entries", "sent_at"):
            database.execute(f"UPDATE {table} SET {column} = {column} - ?", [days * 86400])


def purge(site):
    site.run("quarantine", "purge", "--days", 0)
    return sorted(each["subject"] for each in site.held())


def test_each_person_gets_one_digest_and_no_link_leaves_for_anyone_else(routed, sink):
    srs = "SRS0=ab=cd=a.example=x@example.com"
    with postfix_for(routed, sink, "smtpd_reject_unlisted_sender = yes") as postfix:
        hold(routed, "extensions", [f"ann+{number}@example.com" for number in range(1000)], 1)
        hold(routed, "shared", ["team@example.com"], 2)
        hold(routed, "returned", [srs], 3)
        hold(routed, "his own", [BOSS], 4)
        hold(routed, "abroad", ["info@grün.example"])
        routed.run("quarantine", "digest")
        wait_for(postfix.is_idle)
        for address in "team@example.com", srs, "guest@outside.example":
            assert "no link is made" in routed.fails("quarantine", "link", address, "--print")
        # The route's table must not make the scanning path wait for `postmap`.
        directory = Directory(routed.settings)
        directory.refresh()
        assert directory.known_path_of("postmaster@example.com")[-1] == BOSS
    digests = {each.recipients[0]: each for each in sink.messages}
    assert len(sink.messages) == 4
    assert {to: subjects(each.raw) for to, each in digests.items()} == {
        ANN: ["extensions", "shared"],
        BOB: ["shared"],
        BOSS: ["his own", "shared", "returned"],
        "info@grün.example": ["abroad"],
    }
    assert re.findall(r"For: +(\S+)", digest_part(digests[BOSS].raw)) == [
        BOSS,
        "team@example.com",
        srs.lower(),
    ]
    abroad = digests["info@grün.example"]
    assert message_from_bytes(abroad.raw)["From"].endswith("<postmaster@xn--grn-ioa.example>")
    assert abroad.sender.endswith("@grün.example")


def test_a_name_is_checked_again_when_its_digest_is_sent(site, sink):
    with postfix_for(site, sink) as postfix:
        hold(site, "private", [ANN])
        site.held()
        aliases = (
            f"inline:{{ {{{ANN} = a@outside.example, b@outside.example}}, postmaster@example.com={BOSS} }}"
        )
        postfix.command("postconf", "-e", f"virtual_alias_maps = {aliases}")
        assert site.run("quarantine", "digest") == f"{BOSS}: listed 1 message\n"

        hold(site, "for guests", [ANN])
        site.configure(digest={"reviewer": ANN})
        assert "a@outside.example is outside the site" in site.fails("quarantine", "digest")
        wait_for(postfix.is_idle)
    assert [each.recipients for each in sink.messages] == [[BOSS]]


def test_a_subject_that_matches_body_checks_gets_no_digest_refused(site, sink):
    checks = site.folder / "body_checks"
    checks.write_text("/cheap pills/ REJECT\n")
    with postfix_for(site, sink, f"body_checks = regexp:{checks}") as postfix:
        with pytest.raises(smtplib.SMTPDataError):
            postfix.send(b"Subject: a\n\ncheap pills\n", [ANN], port=postfix.release_port)
        hold(site, "cheap pills")
        site.run("quarantine", "digest")
        assert subjects(sink.wait().raw) == ["cheap pills"]


def test_a_full_mailbox_loses_no_mail(routed, sink):
    users = dict.fromkeys([ANN, BOB, BOSS], "secret")
    with Dovecot(users, QUOTA[dovecot_version()]) as dovecot:
        with dovecot.imap(ANN) as imap:
            assert (
                imap.append("INBOX", None, None, b"Subject: big\r\n\r\n" + (b"x" * 98 + b"\r\n") * 505)[0]
                == "OK"
            )
        with postfix_for(routed, sink, lmtp_port=dovecot.lmtp_port), routed.serving():
            hold(routed, "for both", [ANN, BOB])
            hold(routed, "for bob", [BOB])
            routed.run("quarantine", "digest")
            routed.wait_for_log(f"held for {ANN} bounced")
            pass_days(routed, 6)
            assert purge(routed) == ["for bob", "for both"]
            pass_days(routed, 2)
            assert purge(routed) == ["for both"]

            assert routed.run("quarantine", "digest") == f"{BOSS}: listed 1 message\n"
            assert re.search(f"For: +{ANN}", digest_part(dovecot.wait(BOSS)))
            pass_days(routed, 8)
            assert purge(routed) == []


@pytest.mark.parametrize("mta_for", [postfix_for, sendmail_for])
def test_bounces_from_an_outside_forward(routed, sink, mta_for):
    routed.configure(costs=HOLD_SURE_SPAM).train_on_fixtures()
    with mta_for(routed, sink) as mta, routed.serving():
        assert "takes the bounces" in routed.attempt("doctor").out
        hold(routed, "bounces later", [CAROL])
        routed.run("quarantine", "digest")
        digest = sink.wait()
        assert digest.recipients == [AWAY] and link_in(digest.raw)

        def answer(text, to=digest.sender):
            mta.send(text.encode(), [to], sender="")
            wait_for(mta.is_idle, explain=lambda: mta.log)

        failed = DSN.format(action="failed", text=unseen("sure-spam").decode(errors="replace"))
        answer(DSN.format(action="delayed", text="Action: failed"))
        answer(f"From: {AWAY}\nAuto-Submitted: auto-replied\nSubject: Away\n\nAction: failed\n")
        answer(DSN.format(action="failed", text=""), f"spamicity-bounce.{'0' * 32}@example.com")
        assert routed.run("quarantine", "digest", "--dry-run") == ""
        answer(failed)
        assert "digest-bounce" in routed.log and f"held for {CAROL} bounced" in routed.log

        sink.refused_recipients[AWAY] = "550 5.1.1 Gone"
        hold(routed, "bounces at once", [CAROL])
        routed.run("quarantine", "digest")
        routed.wait_for_log(f"held for {CAROL} bounced", 2)
        routed.run("quarantine", "digest")
        sink.wait(count=3)
    assert [subjects(each.raw) for each in sink.messages[1:]] == [["bounces later"], ["bounces at once"]]
    assert all(each.recipients[0].startswith("boss@") for each in sink.messages[1:])
