"""`quarantine digest`."""

import re
import subprocess
from email import message_from_bytes

import pytest

from browser import digest_part, hold, link_in
from installation import HOLD_SURE_SPAM, Installation, unseen
from servers.process import scratch_folder
from servers.sink import Sink

ANN, BOB = "ann@example.com", "bob@example.net"


@pytest.fixture
def mta(site):
    with Sink(site.release_port) as sink:
        yield sink


def listed(delivery):
    return re.findall(r"^Subject: (.*?)\r?$", digest_part(delivery.raw), re.MULTILINE)


def test_each_person_hears_once_of_their_own_mail_likeliest_mistakes_first(stored, mta):
    hold(stored, "sure", [ANN, BOB], 30)
    doubtful = hold(stored, "doubtful", [ANN], 7)
    hold(stored, "middling", [ANN], 12)
    stored.run("quarantine", "confirm", hold(stored, "reviewed", [ANN], 1))
    assert stored.run("quarantine", "digest") == f"{ANN}: listed 3 messages\n{BOB}: listed 1 message\n"
    ann, bob = mta.messages
    assert (ann.recipients, listed(ann)) == ([ANN], ["doubtful", "middling", "sure"])
    assert (bob.recipients, listed(bob)) == ([BOB], ["sure"])
    for kind in "plain", "html":
        text = digest_part(ann.raw, kind)
        assert doubtful in text and "postmaster@example.com" in text
        assert "bob" not in text and "http" not in text
    assert message_from_bytes(ann.raw)["Auto-Submitted"] == "auto-generated"

    hold(stored, "later", [BOB])
    done = stored.attempt("quarantine", "digest", "--quiet")
    assert (done.returncode, done.out, done.err) == (0, "", "")
    assert [listed(each) for each in mta.messages[2:]] == [["later"]]


def test_only_what_an_accepted_digest_listed_can_be_purged(stored, mta):
    stored.configure(digest={"most_listed": 1})
    hold(stored, "listed", [BOB], 7)
    hold(stored, "over the limit", [BOB], 8)
    hold(stored, "refused", [ANN])
    assert "would list" in stored.run("quarantine", "digest", "--dry-run")
    mta.data_refusal = "451 Later"
    assert stored.attempt("quarantine", "digest").err.count("451") == 2
    assert "Purged 0" in stored.run("quarantine", "purge", "--days", 0)

    mta.data_refusal, mta.refused_recipients[ANN] = None, "550 No such user"
    done = stored.attempt("quarantine", "digest")
    refusal, nobody = done.err.splitlines()
    assert done.returncode == 1 and f"{ANN}: refused with 550 No such user" in refusal
    assert "no reviewer can be told" in nobody and "digest.reviewer" in nobody
    assert "will list 1 more" in digest_part(mta.wait().raw)
    stored.run("quarantine", "purge", "--days", 0)
    assert {each["subject"] for each in stored.held()} == {"over the limit", "refused"}


def test_an_absent_mta_is_named_once_and_nothing_counts_as_listed(site):
    hold(site, "waiting", [ANN, BOB])
    assert "release.smtp" in site.fails("quarantine", "digest")
    assert site.run("quarantine", "digest", "--dry-run").count("would list 1") == 2


def test_non_ascii_subjects_are_readable_and_inert(site, mta):
    subject = "Счёт 请求书 <img src=x> & \u202ecod.exe\x1b[2J http://evil.example www.evil.example"
    hold(site, subject, author='"<b>Zoë</b>" <z@example.org>')
    site.run("quarantine", "digest")
    raw = mta.wait().raw
    assert raw.isascii()
    text, html = digest_part(raw), digest_part(raw, "html")
    assert "Счёт 请求书 <img src=x> &" in text
    assert "Счёт 请求书 &lt;img src=x&gt; &amp;" in html and "&lt;b&gt;Zoë" in html
    for active in "\u202e", "\x1b", "://", "www.":
        assert active not in text + html


def test_odd_recipients_get_their_own_digest(site, mta):
    recipients = ["zoë@example.com", "postmaster", '"a, b@example.net"@example.com']
    hold(site, "hello", recipients)
    site.run("quarantine", "digest")
    assert sorted(each for delivery in mta.messages for each in delivery.recipients) == sorted(recipients)


def test_the_settings_give_the_link_the_sender_and_the_domains(site, mta):
    digest = {"sender": "help@example.com", "domains": ["Example.COM"]}
    site.configure(web={"url": "https://mail.example.com/spam/"}, digest=digest)
    hold(site, "hello", [ANN, BOB])
    site.run("quarantine", "digest")
    delivery, reviewers = mta.messages
    assert reviewers.recipients == ["postmaster@example.com"] and BOB in digest_part(reviewers.raw)
    assert (delivery.sender, delivery.recipients) == ("help@example.com", [ANN])
    assert link_in(delivery.raw).startswith("https://mail.example.com/spam/mail/")
    assert f'href="{link_in(delivery.raw)}"' in digest_part(delivery.raw, "html")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"web": {"url": "mail.example.com"}}, "url must be like"),
        ({"digest": {"sender": "Help <help@example.com>"}}, "bare address"),
        ({"digest": {"domains": ["ann@example.com"]}}, "is no domain"),
    ],
)
def test_bad_settings_are_explained(site, settings, advice):
    assert advice in site.configure(**settings).fails("quarantine", "digest")


def test_runs_at_once_send_each_digest_once(stored, mta):
    people = [f"user{number:02}@example.com" for number in range(20)]
    hold(stored, "hello", people)
    runs = [subprocess.Popen(stored.command("quarantine", "digest", "--quiet")) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert sorted(delivery.recipients[0] for delivery in mta.messages) == people


def test_cron_on_two_hosts_gives_one_digest_though_mail_keeps_arriving(site, mta, postgresql):
    site.configure(database=postgresql.create_database())
    with scratch_folder() as folder:
        other = Installation(folder, database=site.values["database"], release=site.values["release"])
        hold(other, "early")
        other.held()
        site.run("quarantine", "digest")
        hold(other, "between the two")
        other.run("quarantine", "digest")
    assert [listed(each) for each in mta.messages] == [["early"]]
    site.run("quarantine", "digest")
    assert listed(mta.wait(count=2)) == ["between the two"]


def test_a_backup_hosts_digest_is_not_held_by_the_primary(site, mta, postgresql):
    policies = {"default": {"block": ["postmaster@example.com"]}}
    site.configure(database=postgresql.create_database(), costs=HOLD_SURE_SPAM, policies=policies)
    site.configure(relays=["192.0.2.1"]).train_on_fixtures()
    with site.serving():
        site.send(unseen("sure-spam"), recipients=[ANN])
        site.run("quarantine", "digest")
        site.send(mta.wait().raw, recipients=[ANN])
        assert len(site.held()) == 1
        site.send(mta.wait().raw, recipients=[BOB])
        assert len(site.held()) == 2
