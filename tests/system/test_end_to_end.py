"""The main job, behind a real Postfix and a real Sendmail."""

import os
import re
import subprocess
from contextlib import ExitStack
from email import message_from_bytes, policy
from smtplib import SMTPDataError, SMTPResponseException

import dkim
import pytest

from installation import HOLD_SURE_SPAM, TAG_ONLY, numbered, unseen
from servers.dovecot import Dovecot
from servers.postfix import Postfix
from servers.process import output_of, require, wait_for
from servers.pymilter_twin import PymilterTwin
from servers.sendmail import Sendmail
from servers.smtp import OUTSIDE, crlf


@pytest.fixture(params=[Postfix, Sendmail])
def mta_kind(request):
    return request.param


def body(raw):
    return crlf(raw).partition(b"\r\n\r\n")[2]


def test_ham_passes_spam_is_tagged_and_sure_spam_is_held_and_released(trained, sink, mta_kind):
    with trained.serving(), mta_kind(trained.milter, sink.port, release_port=trained.release_port) as mta:
        queue_id = mta.send(unseen("ham"))
        ham = sink.wait()
        assert body(ham.raw) == body(unseen("ham"))
        headers = message_from_bytes(ham.raw)
        assert headers["X-Spam-Flag"] is None
        score = float(re.match(r"No, score=(\S+) required=\S+ verdict=ham", headers["X-Spam-Status"])[1])
        assert score == pytest.approx(trained.score(unseen("ham")), abs=0.001)
        assert re.search(rf"^{queue_id}: action=pass verdict=ham", trained.log, re.MULTILINE)

        mta.send(unseen("spam"))
        spam = sink.wait(count=2)
        assert message_from_bytes(spam.raw)["X-Spam-Flag"] == "YES"
        assert body(spam.raw) == body(unseen("spam"))

        mta.send(unseen("sure-spam"))
        [held] = trained.held()
        assert len(list((trained.state_dir / "quarantine/new").iterdir())) == 1
        assert len(sink.messages) == 2

        trained.run("quarantine", "release", held["id"])
        released = sink.wait(count=3)
        assert body(released.raw) == body(unseen("sure-spam"))
        assert b"X-Spam-Flag" not in released.raw
        assert "already released" in trained.run("quarantine", "release", held["id"])
        mta.send(unseen("ham-de"))
        assert body(sink.wait(count=4).raw) == body(unseen("ham-de"))
        assert len(sink.messages) == 4
        assert trained.held() == []


FORGED = (
    b"X-Spam-Flag: YES\nx-spam-status: No\nX-SPAM-FLAG: NO\nX-Spam-Status: Yes,\n score=99\nX-Spam-Flag: ?\n"
)


def without_trace(raw):
    return re.sub(rb"(?m)^Received:.*\n(?:[ \t].*\n)*", b"", raw)


@pytest.mark.parametrize("name", ["ham", "sure-spam"])
def test_a_pymilter_twin_that_makes_the_same_edits_delivers_the_same_mail(trained, sink, mta_kind, name):
    raw = FORGED + unseen(name).replace(b"\nSubject:", b"\nX-Spam-Level: ****\nSubject:")
    with trained.configure(costs=TAG_ONLY).serving(), mta_kind(trained.milter, sink.port) as mta:
        mta.send(raw)
        ours = sink.wait().raw
    marks = [(name, value) for name, value in message_from_bytes(ours).items() if "spam" in name.lower()]
    assert [name for name, _ in marks] == (
        ["X-Spam-Status"] if name == "ham" else ["X-Spam-Flag", "X-Spam-Status"]
    )
    with PymilterTwin(marks[::-1]) as twin, mta_kind(twin.address, sink.port) as mta:
        mta.send(raw)
        assert without_trace(sink.wait(count=2).raw) == without_trace(ours)


@pytest.mark.parametrize("version", [2, 3, 4, 6])
def test_postfix_at_each_protocol_version(trained, sink, version):
    with (
        trained.configure(costs=TAG_ONLY).serving(),
        Postfix(trained.milter, sink.port, milter_protocol=version) as mta,
    ):
        queue_id = mta.send(FORGED + unseen("sure-spam"))
        headers = message_from_bytes(sink.wait().raw)
    assert headers.get_all("X-Spam-Flag") == ["YES"]
    assert f"score={trained.score(unseen('sure-spam')):.3f}" in headers["X-Spam-Status"]
    assert f"{queue_id}: action=tag" in trained.log


def test_a_unix_socket_with_its_group_and_mode(trained, sink, mta_kind):
    require("postfix")
    path = trained.folder / "milter.sock"
    trained.configure(costs=TAG_ONLY, milter={"listen": f"unix:{path}", "socket_group": "postfix"})
    with trained.serving(), mta_kind(trained.milter, sink.port) as mta:
        assert (path.group(), path.stat().st_mode & 0o777) == ("postfix", 0o660)
        mta.send(unseen("sure-spam"))
        assert b"X-Spam-Flag: YES" in sink.wait().raw
    assert not path.exists()


def test_nothing_leaks_between_messages_on_one_connection(trained, sink, mta_kind):
    """Sendmail passes an RSET silently, and gives the queue id only once."""
    trained.configure(costs=HOLD_SURE_SPAM)
    with trained.serving(), mta_kind(trained.milter, sink.port) as mta, mta.client() as client:
        client.sendmail("one@example.org", ["first@example.com"], crlf(FORGED + unseen("ham")))
        client.mail("abandoned@example.org")
        client.rcpt("nobody@example.com")
        client.rset()
        client.sendmail("two@example.org", ["second@example.com"], crlf(unseen("sure-spam")))
        [held] = trained.held()
        assert sink.wait().recipients == ["first@example.com"]
    assert (held["sender"], held["recipients"]) == ("two@example.org", ["second@example.com"])
    lines = re.findall(rf"^(\w+): action=.* client={OUTSIDE} recipients=1 ", trained.log, re.MULTILINE)
    assert len(set(lines)) == 2
    assert lines[1] == held["queue_id"]


def test_the_mtas_own_hold_queue(trained, sink, mta_kind):
    trained.configure(costs=HOLD_SURE_SPAM, quarantine={"method": "hold"})
    with trained.serving(), mta_kind(trained.milter, sink.port) as mta:
        queue_id = mta.send(unseen("sure-spam"))
        assert wait_for(mta.held) == [queue_id]
        assert (sink.messages, trained.held()) == ([], [])
        mta.release_held(queue_id)
        assert b"X-Spam-Flag" not in sink.wait().raw


def test_a_rejection_reaches_the_client_in_our_words(trained, sink, mta_kind):
    trained.configure(costs={"tag": None, "quarantine": None, "reject": {"ham": 900, "spam": 0}})
    with (
        trained.serving(),
        mta_kind(trained.milter, sink.port) as mta,
        pytest.raises(SMTPDataError) as refusal,
    ):
        mta.send(unseen("sure-spam"))
    assert refusal.value.args == (550, b"5.7.1 This message was judged to be spam")


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (b"Subject: =?utf-8?b?0KHQutC40LTQutCw?=\n =?utf-8?q?_now?=\n", "[SPAM] Скидка now"),
        (b"Subject: [SPAM] once\n", "[SPAM] once"),
        (b"Subject:tight\n", "[SPAM] tight"),
        (b"", "[SPAM]"),
    ],
    ids=["encoded", "tagged", "no space", "missing"],
)
def test_subject_tagging(trained, sink, mta_kind, subject, expected):
    raw = re.sub(rb"Subject:.*\n", lambda _: subject, unseen("sure-spam"), count=1)
    with (
        trained.configure(costs=TAG_ONLY, subject_tag="[SPAM]").serving(),
        mta_kind(trained.milter, sink.port) as mta,
    ):
        mta.send(raw)
        delivered = message_from_bytes(sink.wait().raw, policy=policy.default)
    assert delivered.get_all("Subject") == [expected]


@pytest.fixture(scope="module")
def dkim_key():
    private = output_of("openssl", "genrsa", "-traditional", "1024")
    public = "".join(output_of("openssl", "rsa", "-pubout", input=private).splitlines()[1:-1])
    return private.encode(), lambda *_, **__: f"v=DKIM1; p={public}".encode()


def signed(raw, key):
    strictest = (b"simple", b"simple")
    return dkim.sign(crlf(raw), b"s", b"example.org", key, canonicalize=strictest) + crlf(raw)


def test_an_authenticated_users_spammy_mail_is_untouched(trained, sink, mta_kind, dkim_key):
    raw, login = (
        signed(b"X-Spam-Flag: mine\n" + unseen("sure-spam"), dkim_key[0]),
        ("writer@example.com", "secret"),
    )
    with trained.configure(subject_tag="[SPAM]").serving(), ExitStack() as stack:
        if mta_kind is Postfix:
            options = {"auth_socket": stack.enter_context(Dovecot(dict([login]))).auth_socket}
        else:
            options = {"users": dict([login])}
        stack.enter_context(mta_kind(trained.milter, sink.port, **options)).send(raw, login=login)
        delivered = sink.wait().raw
    assert delivered.endswith(raw)
    assert b"X-Spam-Status" not in delivered
    assert dkim.verify(delivered, dnsfunc=dkim_key[1])


def test_a_released_message_keeps_its_bytes_and_its_dkim_signature(trained, sink, mta_kind, dkim_key):
    """Without the leading-space flag `A:b` would come back as `A: b`. Folds arrive with a bare LF."""
    raw = (
        b"X-Tight:no space\nX-Folded: one\n\ttwo\n"
        + unseen("sure-spam")
        + b".\n..\n.dot\n"
        + "Скидка\n".encode("cp1251")
    )
    raw = signed(raw, dkim_key[0])
    with (
        trained.configure(costs=HOLD_SURE_SPAM).serving(),
        mta_kind(trained.milter, sink.port, release_port=trained.release_port) as mta,
    ):
        mta.send(raw, sender="", options=["BODY=8BITMIME"])
        [file] = (trained.state_dir / "quarantine/new").iterdir()
        assert file.read_bytes().endswith(raw)
        trained.run("quarantine", "release", file.name)
        released = sink.wait()
    assert released.sender == "<>"
    assert released.raw.endswith(raw)
    assert b"Received: from mx.example.org (" in released.raw
    assert dkim.verify(released.raw, dnsfunc=dkim_key[1])


def test_a_message_of_many_chunks_is_held_whole(trained, sink, mta_kind):
    raw = unseen("sure-spam") + b"\n" * 700_000
    raw += b"the end\n"
    with trained.configure(costs=HOLD_SURE_SPAM).serving(), mta_kind(trained.milter, sink.port) as mta:
        mta.send(raw)
        [held] = trained.held()
    assert trained.attempt("quarantine", "show", "--raw", held["id"]).stdout.endswith(crlf(raw))
    assert held["score"] == pytest.approx(trained.score(raw), abs=0.001)


def test_postfix_sends_a_header_larger_than_a_body_chunk(trained, sink):
    header = b"X-Long: " + b"\n ".join([b"word " * 15] * 1200) + b"\n"
    with trained.serving(), Postfix(trained.milter, sink.port) as mta:
        mta.send(header + unseen("ham"))
        assert b"verdict=ham" in sink.wait().raw


def test_postfix_local_submission_has_recipients_without_brackets(trained, sink):
    trained.configure(costs=HOLD_SURE_SPAM)
    with (
        trained.serving(),
        Postfix(trained.milter, sink.port, main_cf=f"non_smtpd_milters = {trained.milter}") as mta,
    ):
        sendmail = [require("sendmail"), "-C", mta.config_dir, "-f", "cron@example.com", "reader@example.com"]
        subprocess.run(sendmail, input=unseen("sure-spam"), check=True)
        [held] = wait_for(trained.held)
    assert (held["sender"], held["recipients"]) == ("cron@example.com", ["reader@example.com"])


def test_postfix_smtputf8_addresses_are_released_as_they_came(trained, sink):
    trained.configure(costs=HOLD_SURE_SPAM)
    with trained.serving(), Postfix(trained.milter, sink.port, release_port=trained.release_port) as mta:
        mta.send(unseen("sure-spam"), ["büro@example.com"], options=["SMTPUTF8"])
        trained.run("quarantine", "release", trained.held()[0]["id"], "--to", "Büro@example.com")
        assert sink.wait().recipients == ["büro@example.com"]
    assert "SMTPUTF8" in sink.messages[0].options


def test_the_milters_copy_and_the_delivered_copy_are_one_lesson_with_one_score(trained, sink):
    """The MTA hides its own Received line from a milter, so the client comes from the connect event."""
    trained.configure(costs=TAG_ONLY, subject_tag="[SPAM]")
    xclient = f"smtpd_authorized_xclient_hosts = {OUTSIDE}"
    with trained.serving(), Postfix(trained.milter, sink.port, main_cf=xclient) as mta:
        for number in 1, 2:
            with mta.client() as client:
                # Postfix only writes this address down; nothing is sent to it.
                client.docmd("XCLIENT", "ADDR=192.88.99.1 NAME=relay.example.net")
                client.ehlo()
                client.sendmail(
                    "sender@example.org", ["reader@example.com"], crlf(numbered(unseen("sure-spam"), number))
                )
            delivered = sink.wait(count=number).raw
            assert f"score={trained.score(delivered):.3f} ".encode() in delivered
            trained.run("train", "--spam", "-", input=delivered)
            assert "1 known" in trained.run(
                "train", "--spam", "-", input=numbered(unseen("sure-spam"), number)
            )
            trained.wait_for_log("action=tag", number)
            wait_for(
                lambda raw=delivered: (
                    f"score={trained.score(raw):.3f} " in trained.send(raw).headers["X-Spam-Status"]
                )
            )
    assert "received:relay" in trained.run("explain", "--json", "-", input=delivered)


def test_with_the_daemon_down_mail_waits_at_its_sender(site, sink, mta_kind):
    with mta_kind(site.milter, sink.port) as mta, pytest.raises(SMTPResponseException) as refusal:
        mta.send(unseen("ham"))
    assert refusal.value.smtp_code // 100 == 4


SLOW_DISK = """
import os, time
import spamicity.daemon.servers.milter
spamicity.daemon.servers.milter._PROGRESS_EVERY = 0.2
os.fsync = lambda _, fsync=os.fsync: time.sleep(2) or fsync(_)
"""


def test_sendmail_waits_for_a_slow_disk_because_we_report_progress(trained, sink):
    """Unlike Postfix, it applies its short read timeout to the end of a message too."""
    (trained.folder / "sitecustomize.py").write_text(SLOW_DISK)
    with (
        trained.serving(env=os.environ | {"PYTHONPATH": str(trained.folder)}),
        Sendmail(trained.milter, sink.port, milter_flags="F=T, T=R:3s") as mta,
    ):
        mta.send(unseen("sure-spam"))
    assert len(trained.held()) == 1


def test_sendmail_skips_a_dead_filter_unless_told_not_to(site, sink):
    with Sendmail(site.milter, sink.port, milter_flags="T=C:5s") as mta:
        mta.send(unseen("ham"))
        assert b"X-Spam-Status" not in sink.wait().raw
