"""People's corrections: the spool, Dovecot's hook, and the report addresses."""

import base64
import gzip
import os
import signal
import smtplib
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from email import message_from_bytes
from email.message import EmailMessage
from pathlib import Path

import pytest

from installation import HOLD_SURE_SPAM, TAG_ONLY, fixture_mail, numbered, unseen
from lessons import approve_once_offered, entries, forward, more, waiting
from reporting import dovecot_for, move, postfix_for, report_as, with_reports
from servers.postgresql import PostgreSQL
from servers.process import children_of, free_port, wait_for
from servers.smtp import crlf
from spamicity.daemon.servers import lmtp
from spamicity.feedback import reports as inbox
from spamicity.feedback.forwarded import attached_messages
from spamicity.feedback.reports import learn_reports, list_spooled_reports, spool_report
from spamicity.feedback.review import review, try_learn_reviews
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState
from spamicity.util.errors import SpamicityError

READER = "reader@example.com"
LOGIN = READER, "secret"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it acts as other users")


def words(site, count):
    """Who said what, once there are `count` entries."""
    wait_for(
        lambda: len(entries(site)) >= count and not list_spooled_reports(site.settings),
        explain=lambda: site.log,
    )
    return [(entry.reporter, entry.is_spam) for entry in entries(site)]


def test_reports_are_taught_once_through_races_and_crashes(stored):
    settings = stored.train_on_fixtures().settings
    for is_spam in True, False:
        spool_report(settings, unseen("ham"), is_spam, READER, "test")
    left_by_a_crash = {path: path.read_bytes() for path in list_spooled_reports(settings)}
    with ThreadPoolExecutor() as pool:
        list(pool.map(learn_reports, [settings] * 3))
    for path, data in left_by_a_crash.items():
        path.write_bytes(data)
    (stored.state_dir / "reports/0.report").write_bytes(b"damaged")
    assert "a damaged report is dropped" in stored.attempt("retrain").err
    assert words(stored, 1) == [(READER, False)]


def test_a_full_spool_refuses(site, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_WAITING", 1)
    spool_report(site.settings, unseen("spam"), True, READER, "test")
    with pytest.raises(inbox.SpoolFull):
        spool_report(site.settings, unseen("ham"), False, READER, "test")


def test_reports_and_own_reviews_share_a_cap_but_the_postmaster_has_none(stored):
    site = stored.train_on_fixtures().configure(reports={"per_day": 3}, costs=HOLD_SURE_SPAM)
    with site.serving():
        for number in range(7):
            site.send(numbered(unseen("sure-spam"), number))
    for raw in more("spam", 2) * 3:
        spool_report(site.settings, raw, True, "Reader+tag@example.com", "test")
        learn_reports(site.settings)
    with Quarantine(site.settings) as quarantine:
        for held in site.held()[:3]:
            review(quarantine, held["id"], [READER], CopyState.CONFIRMED, READER)
        try_learn_reviews(quarantine)
    assert (len(entries(site)), len(site.held())) == (3, 4)
    site.run("quarantine", "confirm", "--all")
    assert len(entries(site)) == 7


@pytest.mark.parametrize("at_once", [True, False])
def test_one_person_cannot_turn_the_model_against_good_mail(stored, at_once):
    """All within the daily cap, and spread over aliases."""
    settings = stored.train_on_fixtures().settings
    for number, raw in enumerate(fixture_mail("ham")):
        spool_report(settings, raw, True, f"reader+{number}@example.com", "test")
        if not at_once:
            learn_reports(settings)
    learn_reports(settings)
    assert (entries(stored), len(waiting(stored))) == ([], len(fixture_mail("ham")))
    assert max(stored.score(unseen(name)) for name in ("ham", "ham-de", "ham-zh")) < 0
    spool_report(settings, unseen("spam"), True, "another@example.com", "test")
    assert learn_reports(settings) == {"learned": 1}


def test_reports_and_reviews_wait_for_the_database(site):
    with PostgreSQL() as server:
        with_reports(site).configure(database=server.create_database(), costs=HOLD_SURE_SPAM)
        with site.train_on_fixtures().serving() as daemon:
            site.send(unseen("sure-spam"))
            [held] = site.held()
            os.killpg(daemon.pid, signal.SIGSTOP)
            with Quarantine(site.settings) as quarantine:
                review(quarantine, held["id"], [], CopyState.CONFIRMED, "postmaster")
            server.kill()
            os.killpg(daemon.pid, signal.SIGCONT)
            site.run("report", "ham", "--by", READER, input=unseen("ham"))
            site.wait_for_log("learning reports is failing")
            server.start()
            assert sorted(words(site, 2)) == [("postmaster", True), (READER, False)]


def test_a_campaign_is_caught_once_three_people_have_reported_it(trained):
    def campaign(number):
        head = b"From: Deals <deal%d@offers.example>\nSubject: Notes on your garden %d\n\n" % (number, number)
        return (
            head + b"Hi, could you review our orchid subscription before Thursday? Thanks! Ref %d\n" % number
        )

    def verdict(number):
        return trained.json_lines("score", "--json", "-", input=campaign(number))[0]["verdict"]

    assert verdict(0) != "spam"
    for number in 1, 2, 3:
        spool_report(trained.settings, campaign(number), True, f"reader{number}@example.com", "test")
        learn_reports(trained.settings)
    assert verdict(4) == "spam"


@needs_root
def test_only_agents_may_name_the_reporter(trained):
    with with_reports(trained).serving():
        refused = report_as("daemon", trained, "spam", "--by", READER, message=unseen("spam"))
        assert refused.returncode == 1
        assert b"daemon may not report" in refused.stderr
        assert (
            report_as("nobody", trained, "spam", "--by", "jörg\r\nQUIT", message=unseen("spam")).returncode
            == 0
        )
        assert words(trained, 1) == [("jörg  quit", True)]
    with with_reports(trained, system_users=True).serving():
        assert report_as("daemon", trained, "ham", "--by", READER, message=unseen("ham")).returncode == 0
        assert words(trained, 2)[1] == ("daemon", False)


def test_over_tcp_only_listed_networks_may_report(trained):
    port = free_port()
    with_reports(trained, listen=f"inet:127.0.0.1:{port}", agent_networks=["127.0.0.2"])
    claim = b"Received: from a\n\t(Authenticated sender: reader@example.com)\n\tby b\n"
    mail = crlf(claim + forward(unseen("spam")))
    with trained.serving():
        assert "127.0.0.1 may not report" in trained.fails("report", "spam", "--by", READER, input=mail)
        with smtplib.LMTP("127.0.0.1", port, "a") as client, pytest.raises(smtplib.SMTPRecipientsRefused):
            client.sendmail(READER, ["spam@example.com"], mail)
        with smtplib.LMTP("127.0.0.1", port, "a", source_address=("127.0.0.2", 0)) as client:
            assert list(client.sendmail(READER, ["spam@example.com", "x@example.com"], mail)) == [
                "x@example.com"
            ]
        assert words(trained, 1) == [(READER, True)]


def test_the_report_command_says_what_is_wrong_and_takes_odd_mail(trained):
    command = "report", "spam", "--by", READER
    assert "reports.listen is not set" in trained.fails(*command, input=unseen("spam"))
    assert "no answer from the daemon" in with_reports(trained).fails(*command, input=unseen("spam"))
    odd = b"Subject: \xff\0\n\n.\n..\n" + b"long " * 40_000 + b"\nno line end"
    assert "is no address" in trained.fails(*command, "--socket", "nowhere")
    with trained.serving() as daemon:
        assert "is empty" in trained.fails(*command, input=b"")
        assert "not a message" in trained.fails(*command, input=b"CRYPTED\x03\x07")
        assert "has 2 messages" in trained.fails(*command, input=b"From - \nSubject: a\n\nb\n" * 2)
        assert "at most 64 MiB" in trained.fails(*command, input=bytes(65 << 20))
        daemon.send_signal(signal.SIGHUP)
        trained.wait_for_log("reloaded")
        trained.run(*command, input=gzip.compress(odd))
        assert words(trained, 1) == [(READER, True)]
    assert "1 known" in trained.run("train", "--spam", "-", input=odd)


def peak_megabytes(daemon):
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in children_of(daemon.pid)]
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) >> 10


def start_report(site, stack):
    client = stack.enter_context(smtplib.LMTP(f"{site.folder}/reports.sock", local_hostname="a", timeout=60))
    client.ehlo()
    client.docmd("XREPORTER", READER)
    client.mail("")
    client.rcpt("spam@localhost")
    assert client.docmd("DATA")[0] == 354
    return client


def test_reports_that_arrive_at_once_are_not_kept_in_memory(trained):
    long_line = b"x" * (16 << 20)
    with with_reports(trained).serving() as daemon, ExitStack() as stack:
        trained.run("report", "spam", "--by", READER, input=unseen("spam"))
        words(trained, 1)
        before = peak_megabytes(daemon)
        clients = [start_report(trained, stack) for _ in range(10)]
        for client, body in zip(clients, [b"\r\n" * 500_000, long_line * 5, *[long_line] * 8], strict=True):
            client.send(b"Subject: large\r\n\r\n" + body)
        replies = [end_report(client) for client in clients]
        assert peak_megabytes(daemon) - before < 50
        assert replies == [250, 552, *[250] * 8]


def end_report(client):
    client.send(b"\r\n.\r\n")
    return client.getreply()[0]


def test_connections_are_limited_and_no_account_crowds_out_the_agents(trained):
    port = free_port()
    with_reports(trained, listen=f"inet:127.0.0.1:{port}", agent_networks=["127.0.0.2"])

    def greeted(stack, host, count):
        source = f"127.0.0.{host}", 0
        lines = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 30, source))
            for _ in range(count)
        ]
        codes = [line.recv(3) for line in lines]
        assert set(codes) <= {b"220", b"421"}
        return codes.count(b"220")

    each = lmtp.MAX_CONNECTIONS_PER_USER
    with trained.serving():
        with ExitStack() as stack:
            assert greeted(stack, 3, each + 5) == each
            assert (
                sum(greeted(stack, host, each) for host in range(4, 16)) == lmtp.MAX_OTHER_CONNECTIONS - each
            )
            assert greeted(stack, 2, lmtp.MAX_AGENT_CONNECTIONS + 5) == lmtp.MAX_AGENT_CONNECTIONS
        with ExitStack() as stack:
            wait_for(lambda: greeted(stack, 2, 1) and greeted(stack, 3, 1))


def test_an_attached_eml_file_counts_and_a_bounce_does_not():
    file = b"application/octet-stream; name=Mail.EML\nContent-Transfer-Encoding: base64"
    encoded = forward(base64.encodebytes(unseen("spam"))).replace(b"message/rfc822", file)
    assert attached_messages(encoded) == [unseen("spam")]
    assert attached_messages(forward(unseen("spam")).replace(b"/mixed", b"/report")) == []


def test_what_is_inside_an_attached_message_is_not_parsed():
    nested = b"Content-Type: message/rfc822\n\n" * 1000 + unseen("spam")
    crowded = b"Content-Type: multipart/mixed; boundary=c\n\n" + b"--c\n\n" * 100_000
    assert attached_messages(forward(nested, crowded)) == [nested, crowded]
    with pytest.raises(SpamicityError, match="at most 500 MIME parts"):
        attached_messages(crowded)
    deep = b"".join(b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (n, n) for n in range(1000))
    with pytest.raises(SpamicityError, match="at most 10 deep"):
        attached_messages(deep)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["base64", "quoted-printable"])
def test_attachments_are_found_as_a_mail_library_writes_them(line_end, encoding):
    mail, text = EmailMessage(), b"Subject: caf=C3=A9 \xff\n\nText"
    mail.set_content("See these.")
    mail.add_alternative("<p>See these.</p>", "html")
    mail.add_attachment(text, "application", "octet-stream", cte=encoding, filename="Grüße " * 20 + ".eml")
    mail.add_attachment(b"Other", "application", "pdf", filename="other.pdf")
    mail.add_attachment(message_from_bytes(b"Subject: b\n\nText\n", policy=mail.policy))
    second = b"Subject: b\n\nText\n".replace(b"\n", line_end.encode())
    assert attached_messages(mail.as_bytes(policy=mail.policy.clone(linesep=line_end))) == [text, second]


def test_moves_in_dovecot(trained):
    site = with_reports(trained).configure(costs=TAG_ONLY)
    with site.serving(), dovecot_for(site) as dovecot, postfix_for(site, dovecot) as postfix:
        postfix.send(numbered(unseen("ham"), 1))
        for number in 2, 3:
            postfix.send(numbered(unseen("sure-spam"), number))
            dovecot.wait(READER, b"<%d@numbered" % number, "Junk")
        dovecot.wait(READER)

        move(dovecot, READER, "<2@numbered", "Junk", "Trash")
        move(dovecot, READER, "<2@numbered", "Trash", "Junk")  # As a client's rule on our tag would.
        move(dovecot, READER, "<1@numbered", "INBOX", "Junk")
        approve_once_offered(site, 1)  # These labels are wrong, so they fail their trial.
        assert words(site, 1) == [(READER, True)]
        move(dovecot, READER, "<3@numbered", "Junk", "INBOX")
        approve_once_offered(site, 2)
        assert words(site, 2)[1:] == [(READER, False)]
        move(dovecot, READER, "<3@numbered", "INBOX", "Junk")
        assert words(site, 3)[2:] == [(READER, True)]
        with dovecot.imap(READER) as client:
            client.append("Junk", None, None, unseen("spam-ru"))
        assert words(site, 4)[3:] == [(READER, True)]
        assert len(dovecot.messages(READER, "Junk")) == 4
        assert "Error" not in dovecot.log, dovecot.log


def test_a_move_succeeds_while_the_daemon_is_down(site):
    with dovecot_for(with_reports(site)) as dovecot:
        with dovecot.imap(READER) as client:
            client.append("INBOX", None, None, unseen("spam"))
        move(dovecot, READER, "Subject", "INBOX", "Junk")
        assert (len(dovecot.messages(READER)), len(dovecot.messages(READER, "Junk"))) == (0, 1)
        dovecot.wait_for_log("not reported")


def test_the_report_addresses_behind_postfix(trained, sink):
    site = with_reports(trained).configure(costs=TAG_ONLY)
    with site.serving(), dovecot_for(site) as dovecot, postfix_for(site, dovecot, sink) as postfix:
        comment = f"(Authenticated sender: {READER})"
        forged = (
            f"Received: from a (a [192.0.2.1])\n\t{comment}\n\tby mail.example.com (Postfix) with ESMTPA\n"
        )
        postfix.send(forged.encode() + forward(unseen("ham")), ["spam@example.com"], READER)
        with postfix.client() as client:
            client.ehlo(f"a\t{comment}\tby b")
            client.sendmail(READER, ["ham@example.com"], crlf(forward(unseen("sure-spam"))))
        site.wait_for_log("did not log in", count=2)
        assert (entries(site), list_spooled_reports(site.settings)) == ([], [])

        both = forward(unseen("spam"), unseen("spam-ja"))
        postfix.send(both, ["Spam@example.com"], "boss@example.com", login=LOGIN)
        assert words(site, 2) == [(READER, True)] * 2
        postfix.send(forward(unseen("ham-de")), ["ham@example.com"], READER, login=LOGIN)
        assert words(site, 3)[2:] == [(READER, False)]
        assert "1 known" in site.run("train", "--spam", "-", input=unseen("spam-ja"))

        postfix.send(unseen("spam-ru"), ["spam@example.com"], READER, login=LOGIN)
        dovecot.wait(READER, b"as an attachment")
        assert len(entries(site)) == 3
        assert len(dovecot.messages(READER)) == 1  # The forger's mail bounced to nobody.


def test_the_manuals_restriction_refuses_outsiders_at_once(trained):
    restriction = """smtpd_recipient_restrictions = permit_sasl_authenticated,
    check_recipient_access inline:{ spam@example.com=REJECT, ham@example.com=REJECT }"""
    site = with_reports(trained)
    with (
        site.serving(),
        dovecot_for(site) as dovecot,
        postfix_for(site, dovecot, None, restriction) as postfix,
    ):
        with pytest.raises(smtplib.SMTPResponseException, match="554"):
            postfix.send(forward(unseen("ham")), ["spam@example.com"], READER)
        postfix.send(forward(unseen("spam")), ["spam@example.com"], READER, login=LOGIN)
        assert words(site, 1) == [(READER, True)]
