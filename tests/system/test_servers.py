"""The private servers work with no part of Spamicity, so a failure elsewhere is not theirs."""

import smtplib
import unittest

import pytest

from servers.clamav import VIRUS, ClamAv
from servers.content_filter import MARK, ContentFilter
from servers.dovecot import Dovecot, dovecot_version
from servers.exim import Exim
from servers.iredmail import IRedMail
from servers.mta import Edit, Mta
from servers.postfix import Postfix
from servers.postgresql import PostgreSQL
from servers.postsrsd import PostSrsd
from servers.process import require, scratch_folder, wait_for
from servers.pymilter_twin import PymilterTwin
from servers.sendmail import Sendmail
from servers.sink import Sink
from servers.smtp import INSIDE, OUTSIDE
from servers.spamd import Spamd

BODY = "Grüße\r\n.\r\n".encode()
MAIL = b"X-Spam-Flag: one\r\nSubject: Hello\r\nx-spam-flag: two\r\n\r\n" + BODY
READER = "reader@example.com"


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture(scope="module")
def twin():
    pytest.importorskip("Milter")
    with PymilterTwin([("X-Lower", "1"), ("X-Upper", "2")]) as twin:
        yield twin


@pytest.fixture(scope="module")
def clamav():
    with ClamAv() as clamav:
        yield clamav


@pytest.mark.parametrize(("ci", "outcome"), [("", unittest.SkipTest), ("true", RuntimeError)])
def test_a_missing_server_skips_a_test_but_fails_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="no-such-server is missing"):
        require("no-such-server")


def test_the_sink_refuses_as_told(sink):
    sink.refused_recipients["gone@example.com"] = "550 Gone"
    with smtplib.SMTP("127.0.0.1", sink.port, "mx.example.org") as client:
        assert client.sendmail("", [READER, "gone@example.com"], MAIL) == {"gone@example.com": (550, b"Gone")}
        sink.data_refusal = "554 No"
        with pytest.raises(smtplib.SMTPDataError, match="554"):
            client.sendmail("", [READER], MAIL)
    assert [message[:3] for message in sink.messages] == [("<>", [READER], MAIL)]


def test_the_played_mta_decodes_libmilters_edits(twin):
    with Mta(twin.address) as mta:
        mta.connect()
        assert mta.message(MAIL).edits == (
            Edit("delete_header", b"", b"x-spam-flag", 2),
            Edit("delete_header", b"", b"X-Spam-Flag", 1),
            Edit("insert_header", b"1", b"X-Lower", 0),
            Edit("insert_header", b"2", b"X-Upper", 0),
        )


@pytest.mark.parametrize("kind", [Postfix, Sendmail])
def test_only_the_release_port_skips_the_milter(kind, twin, sink):
    with kind(twin.address, sink.port) as mta:
        queue_id = mta.send(MAIL, options=["BODY=8BITMIME"])
        filtered = sink.wait().raw
        mta.send(MAIL, options=["BODY=8BITMIME"], port=mta.release_port)
        released = sink.wait(count=2).raw
        mta.wait_for_log(f"{queue_id}: to=<{READER}>")
    assert filtered.startswith(b"X-Upper: 2\r\nX-Lower: 1\r\nReceived:")
    assert b"x-spam-" not in filtered.lower()
    assert filtered.endswith(BODY)
    assert b"X-Spam-Flag: one" in released
    assert b"X-Upper" not in released


@pytest.mark.parametrize("kind", [Postfix, Sendmail])
def test_mail_for_other_domains_is_relayed_only_for_inside_clients_and_logins(kind, sink):
    outsider = ["customer@example.net"]
    with Dovecot() as dovecot:
        logins = {"auth_socket": dovecot.auth_socket} if kind is Postfix else {"users": dovecot.users}
        with kind("", sink.port, **logins) as mta:
            for source in OUTSIDE, "127.0.0.2":
                with pytest.raises(smtplib.SMTPResponseException, match=r"Relay(ing| access) denied"):
                    mta.send(MAIL, outsider, source=source)
            mta.send(MAIL, outsider, source=INSIDE)
            mta.send(MAIL, outsider, login=(READER, "secret"))
            sink.wait(count=2)
    assert [message.recipients for message in sink.messages] == [outsider] * 2


@pytest.mark.parametrize("kind", [Postfix, Sendmail])
def test_milters_run_in_the_order_given(kind, twin, sink):
    with PymilterTwin([("X-Last", "3")]) as last, kind([twin.address, last.address], sink.port) as mta:
        mta.send(MAIL)
        assert sink.wait().raw.startswith(b"X-Last: 3\r\nX-Upper: 2\r\n")


@pytest.mark.parametrize("kind", [Postfix, Sendmail])
def test_aliases_are_expanded(kind, sink):
    aliases = {"staff@example.com": ["ann@example.com", "bob@example.com"], "info@example.com": [READER]}
    with kind("", sink.port, aliases=aliases) as mta:
        mta.send(MAIL, aliases)
        wait_for(mta.is_idle)
    reached = sorted(address for message in sink.messages for address in message.recipients)
    assert reached == ["ann@example.com", "bob@example.com", READER]


def test_iredmail_merges_recipients_and_knows_its_senders(sink):
    with IRedMail("", sink.port, mailboxes=[READER], aliases={"info@example.com": [READER]}) as mta:
        with pytest.raises(smtplib.SMTPResponseException, match="Sender address rejected"):
            mta.send(MAIL, sender="postmaster@example.com", source=INSIDE)
        mta.send(MAIL, ["info@example.com", READER])
        wait_for(mta.is_idle)
    assert [message.recipients for message in sink.messages] == [[READER]]


@pytest.mark.parametrize("kind", [Postfix, Sendmail])
def test_clamav_has_the_mta_hold_infected_mail(kind, clamav, sink):
    with kind(clamav.address, sink.port) as mta:
        queue_id = mta.send(MAIL + VIRUS)
        mta.send(MAIL)
        wait_for(mta.is_idle)
        assert mta.held() == [queue_id]
    [clean] = sink.messages
    assert b"X-Virus-Status: Clean" in clean.raw


def test_postsrsd_rewrites_a_sender_and_takes_it_back(sink):
    with PostSrsd() as srs, Postfix("", sink.port, main_cf=srs.main_cf) as mta:
        mta.send(MAIL)
        rewritten = sink.wait().sender
        mta.send(MAIL, [rewritten], sender="")
        assert sink.wait(count=2).recipients == ["sender@example.org"]
    assert rewritten.startswith("SRS0=")


def test_the_content_filter_learns_the_client_and_hands_mail_back_past_the_milter(twin, sink):
    with (
        ContentFilter() as scanner,
        Postfix(twin.address, sink.port, main_cf=scanner.main_cf, master_cf=scanner.master_cf) as mta,
    ):
        mta.send(b"From: IT <helpdesk>\r\n" + MAIL)
        wait_for(mta.is_idle)
    [page_request], [delivery] = scanner.visits, sink.messages
    assert (page_request.client["ADDR"], page_request.client["HELO"]) == (OUTSIDE, "mx.example.org")
    assert MARK + page_request.raw in delivery.raw
    assert b"From: IT <helpdesk>\r\n" in delivery.raw
    assert delivery.raw.count(b"X-Upper") == 2


def test_postfix_holds_and_releases(sink):
    with Postfix("", sink.port, main_cf="smtpd_data_restrictions = check_client_access static:HOLD") as mta:
        queue_id = mta.send(MAIL)
        assert mta.held() == [queue_id]
        mta.release_held(queue_id)
        assert sink.wait().raw.endswith(BODY)


def test_sendmail_takes_a_login_then_holds_and_releases(twin, sink):
    hold = "LOCAL_RULESETS\nSLocal_check_mail\nR$*\t$#error $@ quarantine $: held"
    with Sendmail(twin.address, sink.port, users={READER: "secret"}, mc=hold) as mta:
        queue_id = mta.send(MAIL, login=(READER, "secret"))
        assert mta.held() == [queue_id]
        mta.release_held(queue_id)
        assert b"(authenticated" in sink.wait().raw


def test_dovecot_checks_logins_and_files_by_sieve():
    with scratch_folder() as folder:
        script = folder / "junk.sieve"
        script.write_text('require "fileinto"; if exists "X-Spam-Flag" { fileinto "Junk"; }')
        before = {
            "2.3": f"plugin {{\nsieve_before = {script}\n}}",
            "2.4": f"sieve_script junk {{\ntype = before\npath = {script}\n}}",
        }[dovecot_version()]
        with (
            Dovecot(config=f"protocol lmtp {{\nmail_plugins = sieve\n}}\n{before}") as dovecot,
            Postfix(lmtp_port=dovecot.lmtp_port, auth_socket=dovecot.auth_socket) as postfix,
        ):
            dovecot.compile_sieve(script)
            postfix.send(MAIL, login=(READER, "secret"))
            assert dovecot.wait(READER, mailbox="Junk").endswith(BODY)
            assert dovecot.messages(READER) == []
            postfix.wait_for_log(f"sasl_username={READER}")


def test_exim_asks_spamd(sink):
    with (
        Spamd("header HELLO Subject =~ /Hello/\nscore HELLO 7") as spamd,
        Exim(spamd.port, sink.port) as exim,
    ):
        exim.send(MAIL)
        delivered = sink.wait().raw
        assert b"X-Exim-Score: 7.0" in delivered, exim.log
        assert b"X-Exim-Flag: YES" in delivered


def test_postgresql_keeps_committed_rows_through_a_crash():
    with PostgreSQL() as server:
        url = server.create_database()
        server.sql("CREATE TABLE kept AS SELECT 42", url)
        server.kill()
        with pytest.raises(RuntimeError, match="refused"):
            server.sql("SELECT 1")
        server.start()
        assert server.sql("TABLE kept", url) == "42"
        assert "not properly shut down" in server.log
