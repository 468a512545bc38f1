"""`quarantine digest`."""

import re
import subprocess
from email import message_from_bytes
from urllib.request import urlopen

import pytest

from browser import digest_part, hold, link_in, link_of, with_page
from installation import HOLD_SURE_SPAM, Installation, unseen
from servers.process import scratch_folder
from servers.sink import Sink
from spamicity.quarantine.digest.bounces import is_bounce
from spamicity.quarantine.links import recipient_of
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.digests import Digests
from spamicity.store.held import HeldIndex

ANN, BOB, BOSS = "ann@example.com", "bob@example.net", "boss@example.org"
MDN = "Subject: Rejected\n\n--b\nContent-Type: message/disposition-notification\n\n"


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


def age(site, days):
    """Moves everything about held mail and its digests into the past."""
    with Quarantine(site.settings) as quarantine:
        for table, column in ("held", "held_at"), ("held_copies", "digested_at"), ("digests", "sent_at"):
            quarantine.index.run(f"UPDATE {table} SET {column} = {column} - ?", [days * 86400])


def told(site, mta):
    """Runs the command, and returns what each person's digest listed."""
    mta.messages.clear()
    site.attempt("quarantine", "digest")
    return {each.recipients[0]: listed(each) for each in mta.messages}


def test_a_person_domain_or_site_chooses_how_often(stored, mta):
    carol = "carol@example.com"
    policies = {"example.com": {"digest": "weekly"}, carol: {"digest": "never"}}
    stored.configure(digest={"frequency": "never", "reviewer": BOSS}, policies=policies)
    chosen = stored.run("quarantine", "frequency", "daily", "--for", "Carol+x@example.com")
    assert chosen == f"Digests for {carol}: daily\n"
    hold(stored, "first", [ANN, BOB, carol], 1)
    assert told(stored, mta) == {ANN: ["first"], carol: ["first"]}
    age(stored, 5)
    hold(stored, "second", [ANN, BOB, carol], 2)
    assert told(stored, mta) == {carol: ["second"]}
    age(stored, 2)
    assert told(stored, mta) == {ANN: ["second"], BOSS: ["first"]}
    assert f"For:     {BOB}" in digest_part(mta.messages[1].raw)
    assert stored.run("quarantine", "frequency", "default", "--for", carol).endswith("never\n")


def test_a_person_chooses_on_their_page(site):
    with_page(site)
    with site.serving():
        assert b"<b>Daily</b>" in urlopen(link_of(site, ANN)).read()
        assert b"<b>Weekly</b>" in urlopen(link_of(site, ANN), b"action=weekly").read()
    assert site.run("quarantine", "frequency", "--for", ANN).endswith("weekly\n")
    assert site.run("quarantine", "frequency", "--for", BOB).endswith("daily\n")


def test_a_co_recipient_whose_digest_fails_does_not_keep_a_message(stored, mta):
    stored.configure(digest={"reviewer": BOSS})
    hold(stored, "for both", [ANN, BOB])
    mta.refused_recipients |= {ANN: "550 No such user", BOSS: "451 Later"}
    assert told(stored, mta) == {BOB: ["for both"]}
    assert "Purged 0" in stored.run("quarantine", "purge", "--days", 0)
    del mta.refused_recipients[BOSS]
    assert told(stored, mta) == {BOSS: ["for both"]}
    with HeldIndex(stored.settings) as index:
        assert index.column("SELECT recipient FROM held_copies WHERE is_escalated = 1") == [ANN]
    assert "Purged 1" in stored.run("quarantine", "purge", "--days", 0)


def test_what_piles_up_or_is_deferred_for_long_goes_to_the_reviewer(site, mta):
    site.configure(digest={"reviewer": BOSS, "most_listed": 2})
    for score in range(5):
        hold(site, f"flood {score}", [ANN], score)
    hold(site, "deferred", [BOB], 9)
    mta.refused_recipients[BOB] = "452 Mailbox full"
    assert told(site, mta) == {ANN: ["flood 0", "flood 1"]}
    age(site, 9)
    assert told(site, mta) == {ANN: ["flood 2", "flood 3"], BOSS: ["flood 4", "deferred"]}


def test_a_copy_stays_told_until_every_reviewers_digest_has_bounced(stored):
    hold(stored, "hello")
    with Quarantine(stored.settings) as quarantine:
        digests = Digests(quarantine.index)
        [copy] = digests.untold_copies()
        digests.add_entries((token, copy) for token in ("first", "second", "quick"))
        digests.record_bounce("quick")  # It came before the MTA's reply.
        digests.record_sent("quick", BOSS, "", expects_bounce=True)
        assert len(digests.untold_copies()) == 1
        for token in "first", "second":
            digests.record_sent(token, f"{token}@example.com", "", expects_bounce=True)
        assert (digests.record_bounce("second"), digests.untold_copies()) == ([ANN], [])
        digests.record_bounce("first")
        assert digests.untold_copies() == [copy._replace(is_escalated=True)]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("From: MAILER-DAEMON@a.example\nSubject: failure notice\n\nHi.", True),
        ("X-Failed-Recipients: a@a.example\n\nGone", True),
        ("From: Mailer-Daemon@a.example\nSubject: Warning: message delayed 24 hours\n\n", False),
        (f"{MDN}Disposition: automatic-action/MDN-sent-automatically; deleted\n", True),
        (f"{MDN}Disposition: manual-action/MDN-sent-manually; displayed\n", False),
        ("", False),
    ],
)
def test_bounces_that_are_no_delivery_status_notifications(message, expected):
    assert is_bounce(message.replace("\n", "\r\n").encode()) is expected


def test_a_new_link_goes_to_the_persons_own_mailbox(site, mta):
    assert "web page is off" in site.fails("quarantine", "link", ANN)
    site.configure(web={"url": "https://mail.example.com"}, people={ANN: ["sales@example.com"]})
    hold(site, "waiting")
    printed = site.run("quarantine", "link", "Sales@example.com", "--print").strip()
    assert site.run("quarantine", "link", "sales+x@example.com") == f"Sent a new link to {ANN}.\n"
    [delivery] = mta.messages
    assert (delivery.recipients, listed(delivery)) == ([ANN], [])
    with HeldIndex(site.settings) as index:
        for link in printed, link_in(delivery.raw):
            assert recipient_of(index, site.settings.web, link.rpartition("/")[2]) == ANN
    assert told(site, mta) == {ANN: ["waiting"]}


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
