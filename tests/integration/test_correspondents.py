"""Correspondents: what is noted of sent mail, and which mail gains by it."""

import random
import time

from hosts import all_rows
from installation import HOLD_SURE_SPAM, Installation
from personal import ANN, BOB, ELSEWHERE, FRIEND, PROVEN, VERIFIER, delivered, id_of, mail, report, status
from servers.process import scratch_folder, wait_for
from spamicity.api import Classifier
from spamicity.filtering import profiles
from spamicity.mail.message_ids import message_id_hash
from spamicity.store.answers import Answers
from spamicity.store.held import HeldIndex
from spamicity.store.ledger import Ledger


def send(site, *headers, to=FRIEND, login=ANN, sender=ANN):
    raw = mail("ham", *headers, author=sender)
    answer = site.send(raw, recipients=[to], sender=sender, macros={"{auth_authen}": login})
    assert (answer.reply, answer.edits) in (("continue", ()), ("accept", ()))
    return id_of(raw)


def reply(id, *headers, **options):
    return mail("sure-spam", *headers, f"In-Reply-To: {id}", **options)


def wait_until_known(site, id):
    wait_for(lambda: "note=reply" in status(site, reply(id)))


def test_only_replies_bounces_and_proven_mail_gain(stored):
    site = stored.train_on_fixtures().configure(costs=HOLD_SURE_SPAM, verifier=VERIFIER)
    with site.serving():
        id = send(site, "In-Reply-To: <question@example.org>", "Subject: zanzibar")
        wait_until_known(site, id)
        nameless = mail("sure-spam", author="daemon@example.net") + f"\nMessage-ID: {id}\n".encode()
        bounce = nameless + f"Final-Recipient: rfc822; {FRIEND}\n".encode()
        assert "note=reply" in status(site, mail("sure-spam", f"References: {id} <b@example.org>"))
        assert "note=bounce" in status(site, bounce, sender="")
        assert "note=correspondent" in status(site, mail("sure-spam", *PROVEN))
        strangers = [
            status(site, reply(id, author="stranger@example.org")),
            status(site, reply(id, author=f'"{FRIEND}" <stranger@example.org>')),
            status(site, reply(id, author=f"stranger@example.org (<{FRIEND}>)")),
            status(site, reply("<other@example.com>")),
            status(site, reply(id), BOB),
            status(site, bounce),
            status(site, nameless, sender=""),
            status(site, reply(id, author="stranger@example.org"), sender=""),
            status(site, bounce, BOB, sender=""),
            status(site, mail("sure-spam")),
        ]
        assert strangers == ["discard"] * len(strangers)
    today = f"{time.localtime().tm_mday} {time.strftime('%B')}"
    assert f"a reply to your mail of {today}" in site.run("explain", "--recipient", ANN, "-", input=reply(id))
    classifier = Classifier(site.config)
    assert "a bounce of" in classifier.explain(delivered(bounce, sender=""), recipient=ANN)[0][0]
    assert classifier.score(bounce, ANN) == classifier.score(bounce, BOB)  # Its sender is not known.
    with Ledger(site.settings) as ledger, HeldIndex(site.settings) as index:
        question = message_id_hash(ledger.state().key, b"<question@example.org>")
        assert [each.person for each in Answers(index).find([question])] == [ANN]
    rows = all_rows(site)
    assert "example.org" not in repr([rows["correspondents"], rows["answers"]])
    assert "zanzibar" not in repr(rows)


def test_nobody_plants_entries_and_programs_make_none(trained):
    automatic = "Auto-Submitted: auto-replied", "Precedence: bulk", "List-Id: <a.example.com>"
    with trained.serving():
        ids = [send(trained, header, "In-Reply-To: <a@example.org>") for header in automatic]
        ids += [send(trained, login=BOB), send(trained, sender="")]
        wait_until_known(trained, send(trained))
        assert not any("note=reply" in status(trained, reply(id)) for id in ids)
        assert "note=reply" in status(trained, reply(ids[3]), BOB)
    assert all_rows(trained)["answers"] == []


def test_junking_a_forgery_spares_a_correspondent_and_the_later_word_wins(trained):
    with trained.serving():
        id = send(trained)
        wait_until_known(trained, id)
    report(trained, delivered(mail("sure-spam"), ELSEWHERE), True)
    explain = Classifier(trained.config).explain
    assert "you" not in explain(delivered(mail("ham")), 1, ANN)[0][0]
    assert "a reply" in explain(delivered(reply(id)), 1, ANN)[0][0]
    assert "to Junk" in explain(delivered(reply(id), ELSEWHERE), 1, ANN)[0][0]


def test_another_host_follows_and_entries_expire(site, postgresql):
    site.configure(database=postgresql.create_database()).train_on_fixtures()
    with scratch_folder() as folder:
        other = Installation(folder, database=site.values["database"])
        with site.serving(), other.serving():
            wait_until_known(other, send(site))
    with site.configure(correspondents={"keep_days": 0}).serving():
        wait_for(lambda: not all_rows(site)["correspondents"])
        send(site)
    assert not all_rows(site)["correspondents"]


def test_a_profile_has_the_latest_times_and_is_bounded(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_HASHES_PER_PERSON", 400)
    dice, profile, now = random.Random(1), profiles.Profile(), 1
    for _ in range(100):
        hashes = [dice.randrange(-2000, 2000) for _ in range(dice.choice([1, 30, 250]))]
        now += 1
        profile = profile.with_hashes(hashes, [now] * len(hashes))
        assert {profile.sent_at(each) for each in hashes} == {now}
        assert (profile.sent_at(5000), len(profile.hashes) <= 800) == (0, True)
