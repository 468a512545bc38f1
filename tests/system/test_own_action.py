"""Each recipient gets their own action, however the envelope is spelt and whoever else is on it."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from email import message_from_bytes
from smtplib import SMTPDataError

import pytest

from installation import TAG_ONLY, numbered, unseen
from mail_sites import copies, held_for, mail_site
from servers.postfix import Postfix
from servers.process import free_port, wait_for
from servers.sendmail import Sendmail
from servers.smtp import crlf

SPAM = unseen("sure-spam")
ABUSE, ALICE, BOB = "abuse@example.com", "alice@example.com", "bob@example.com"
OPT_OUT = {"opt_out": True}
POLICIES = {ABUSE: OPT_OUT, ALICE: {"costs": TAG_ONLY}}


@pytest.fixture(params=[Postfix, Sendmail])
def mta_kind(request):
    return request.param


def send_as_written(mta, raw, *paths):
    """Returns each RCPT's reply code. `smtplib` would tidy the addresses."""
    with mta.client() as client:
        client.command_encoding = "utf-8"
        client.mail("sender@example.org", [] if "".join(paths).isascii() else ["SMTPUTF8"])
        codes = [client.docmd(f"RCPT TO:<{path}>")[0] for path in paths]
        code, text = client.data(crlf(raw))
        if code != 250:
            raise SMTPDataError(code, text)
    return codes


def test_one_passes_one_is_tagged_and_one_is_held_and_only_ones_own_copy_has_a_note(trained, sink, mta_kind):
    with mail_site(trained.configure(policies=POLICIES, subject_tag="[SPAM]"), sink, mta_kind) as mta:
        queue_id = mta.send(SPAM, ["Mixed.Case@example.com", ABUSE, ALICE])
        sink.wait(count=2)
        assert copies(sink) == [(ABUSE, "pass"), (ALICE, "tag")]
        for each in sink.messages:
            assert (b"note=opted-out" in each.raw) == (each.recipients == [ABUSE])
            assert (b"Subject: [SPAM]" in each.raw) == (each.recipients == [ALICE])
        trained.run("quarantine", "release", trained.held()[0]["id"])
        assert sink.wait(count=3).recipients == ["Mixed.Case@example.com"]

        mta.send(unseen("ham"), [ABUSE, ALICE])
        ham = sink.wait(count=4)
        assert sorted(ham.recipients) == [ABUSE, ALICE]
        assert b"note=" not in ham.raw and b"(Spamicity)" not in ham.raw
    outcomes = re.findall(r"> to (\S+)\n.*\nspam, so (\w+)", trained.run("why", queue_id))
    assert sorted(outcomes) == [(ABUSE, "pass"), (ALICE, "tag"), ("mixed.case@example.com", "quarantine")]


def test_postfix_reads_another_recipient_in_an_opted_out_ones_extension(trained, sink):
    with mail_site(trained.configure(policies=POLICIES), sink, main_cf="recipient_delimiter = +") as mta:
        assert send_as_written(mta, SPAM, f"abuse+{'x' * 282}@example.com <{BOB}>") == [250]
        assert held_for(trained) == [BOB]
        trained.run("quarantine", "release", trained.held()[0]["id"], "--to", BOB)
        assert sink.wait().recipients == [BOB]
        mta.send(SPAM, ["abuse+x@example.com"])
        assert sink.wait(count=2).recipients == ["abuse+x@example.com"]


def test_without_a_delimiter_a_plus_sign_is_no_extension(trained, sink):
    with mail_site(trained.configure(policies=POLICIES), sink) as mta:
        mta.send(SPAM, ["abuse+x@example.com"])
        assert held_for(trained) == ["abuse+x@example.com"]


def test_a_source_route_is_held_and_not_delivered_too(trained, sink, mta_kind):
    with mail_site(trained.configure(policies=POLICIES), sink, mta_kind) as mta:
        assert send_as_written(mta, SPAM, ABUSE, f"@x.example:{BOB}") == [250, 250]
        mta.send(unseen("ham"), [ALICE])
        sink.wait(count=2)
        assert (copies(sink), held_for(trained)) == ([(ABUSE, "pass"), (ALICE, "pass")], [BOB])


def test_a_policy_holds_for_every_spelling(trained, sink):
    names = ["ceo@example.com", "postmaster@example.com", "kim@müller.example", "lee@xn--mller-kva.example"]
    domains = "relay_domains = example.com, müller.example, xn--mller-kva.example, mail.example.com"
    paths = ['"ceo"@example.com', "Postmaster", "kim@xn--mller-kva.example", "LEE@müller.example"]
    with mail_site(trained.configure(policies=dict.fromkeys(names, OPT_OUT)), sink, main_cf=domains) as mta:
        for number, path in enumerate(paths, 1):
            send_as_written(mta, SPAM, path)
            assert b"note=opted-out" in sink.wait(count=number).raw, path


def test_held_mail_and_its_digest_go_by_one_spelling_of_an_international_domain(trained, sink):
    with mail_site(trained, sink, main_cf="relay_domains = müller.example") as mta:
        send_as_written(mta, SPAM, "kim@müller.example")
        for spelling in "Kim@Müller.example", "kim@xn--mller-kva.example", "@müller.example":
            assert len(trained.held("--to", spelling)) == 1
        trained.run("quarantine", "digest")
        assert sink.wait().recipients == ["kim@müller.example"]


def test_without_a_release_listener_the_sender_is_made_to_split_the_message(trained, sink, mta_kind):
    trained.configure(policies=POLICIES, workers=2)
    with mail_site(trained, sink, mta_kind, release_port=free_port()) as mta:
        with pytest.raises(SMTPDataError) as refusal:
            send_as_written(mta, SPAM, ABUSE, ALICE, BOB, "carol@example.com")
        assert (refusal.value.smtp_code, trained.held()) == (451, [])
        assert send_as_written(mta, SPAM, ABUSE, ALICE, BOB, "carol@example.com") == [250, 452, 452, 452]
        assert send_as_written(mta, SPAM, BOB, ALICE, "carol@example.com") == [250, 452, 250]
        assert send_as_written(mta, SPAM, ALICE) == [250]
        mta.send(unseen("ham"), [ABUSE, BOB], sender="another@example.org")
        sink.wait(count=3)
    assert copies(sink) == [(ABUSE, "pass"), (ABUSE, "pass"), (ALICE, "tag"), (BOB, "pass")]
    assert held_for(trained) == [BOB, "carol@example.com"]


def test_a_copy_that_is_refused_after_another_was_taken_is_held(trained, sink):
    sink.refused_recipients[ALICE] = "450 Not now"
    with trained.configure(policies=POLICIES, release={"smtp": f"127.0.0.1:{sink.port}"}).serving():
        assert trained.send(SPAM, recipients=[ABUSE, ALICE]).reply == "discard"
    assert (copies(sink), held_for(trained)) == ([(ABUSE, "pass")], [ALICE])


def test_a_release_listener_that_hangs_holds_up_no_other_mail(trained):
    with ThreadPoolExecutor(20) as senders, trained.configure(policies=POLICIES).serving():
        with socket.create_server(("127.0.0.1", trained.release_port)) as listener:
            mixed = [senders.submit(trained.send, SPAM, recipients=[ABUSE, BOB]) for _ in range(20)]
            with listener.accept()[0]:
                assert trained.send(SPAM, recipients=[BOB]).reply == "discard"
                assert not any(each.done() for each in mixed)
        assert {each.result().text[:3] for each in mixed} == {b"451"}


@pytest.mark.parametrize("names", ["same", "distinct"])
def test_postfix_survives_a_flood_of_forged_headers_and_none_is_left(trained, sink, names):
    flood = b"".join(b"X-Spam-A%d: 1\n" % (number * (names == "distinct")) for number in range(20_000))
    with mail_site(trained.configure(costs=TAG_ONLY), sink) as mta:
        mta.send(numbered(flood + SPAM, 1))
        headers = message_from_bytes(wait_for(lambda: sink.messages)[0].raw)
        assert [name for name in headers if name.startswith("X-Spam-")] == ["X-Spam-Flag", "X-Spam-Status"]
        assert "panic" not in mta.log
