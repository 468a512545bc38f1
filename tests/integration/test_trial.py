"""The trial, the sample, and the lessons that wait."""

import pytest

from installation import fixture_mail, numbered, unseen
from lessons import DAY, entries, more, scores, sql, waiting
from simulated_site import simulated
from spamicity.classifier.costs import Action
from spamicity.feedback import admission
from spamicity.feedback.answered import learn_answered
from spamicity.mail.message_ids import message_id_hash
from spamicity.store import sample as sample_store
from spamicity.store.answers import Answered, Answers
from spamicity.store.held import HeldIndex
from spamicity.store.ledger import Ledger
from spamicity.store.sample import MailSample, SampledMessage
from spamicity.tokenizer import tokens
from spamicity.training.trainer import open_trainer

ANN, BOB, CY, DI, MALLORY = (f"{name}@example.com" for name in ("ann", "bob", "cy", "di", "mallory"))
FIXTURES = [(is_spam, raw) for is_spam in (False, True) for raw in fixture_mail("spam" if is_spam else "ham")]


def post(number):
    """A post to a list of which the model knows nothing. No two have a word in common."""
    words = " ".join(f"w{number}x{at}" for at in range(40))
    head = f"From: club@lists.example\nList-Id: <club.lists.example>\nMessage-ID: <{number}@lists.example>\n"
    return f"{head}Subject: [club] {number}\n\n{words}\n-- \nclub mailing list\n".encode()


def campaign(number):
    words = " ".join(f"offer{at}" for at in range(60))
    return f"From: a@s{number}.example\nMessage-ID: <{number}@s.example>\n\n{words} {number}\n".encode()


@pytest.fixture
def world(stored):
    with simulated(stored) as site:
        site.train(FIXTURES)
        yield site


def flagged(world, messages):
    return sum(world.judge(raw, DI) is not Action.PASS for raw in messages)


def readers_get_the_list(world):
    assert {world.deliver(post(number), DI, MALLORY) for number in range(40)} == {Action.PASS}


@pytest.mark.parametrize("route", ["reports", "folder", "three people"])
def test_junking_a_list_does_not_flag_it_for_its_readers(world, route):
    readers_get_the_list(world)
    for number in range(12):
        if route == "folder":
            world.file([post(number)], True, MALLORY)
        for person in {"reports": [MALLORY], "folder": [], "three people": [ANN, BOB, MALLORY]}[route]:
            world.report(post(number), True, person)
    world.retrain()
    world.wait(8 * DAY)
    world.retrain()
    assert flagged(world, map(post, range(100, 120))) == 0
    assert len(entries(world, MALLORY)) + sum(each.entry.reporter == MALLORY for each in waiting(world)) == 12


def test_without_a_sample_what_the_model_contradicts_waits(world):
    ham = fixture_mail("ham")[0].partition(b"\n\n")[2]
    assert world.report(unseen("ham"), True, MALLORY) == {"waiting": 1}
    assert world.report(post(1) + unseen("ham") + ham, True, MALLORY) == {"waiting": 1}
    assert {each.reason for each in waiting(world)} == {"contradicted"}


def test_the_same_reports_flag_the_list_once_the_postmaster_approves(world, stored):
    readers_get_the_list(world)
    for number in range(12):
        world.report(post(number), True, MALLORY)
    first, *rest = stored.json_lines("lessons", "--json")
    assert (first["reporter"], first["reason"], first["label"]) == (MALLORY, "harm", "spam")
    assert "club@lists.example: [club]" in stored.run("lessons")
    assert "say what to approve" in stored.fails("lessons", "approve")
    assert "no waiting lesson has the id" in stored.fails("lessons", "discard", "abc")
    assert stored.run("lessons", "discard", first["id"]) == "1 discarded.\n"
    assert world.report(post(int(first["subject"].split()[1])), True, MALLORY) == {"refused": 1}
    assert f"{len(rest)} learned" in stored.run("lessons", "approve", "--by", MALLORY)
    people = stored.json_lines("lessons", "people", "--json")
    assert {"reporter": MALLORY, "ham": 0, "spam": 11, "waiting": 0} in people
    assert stored.score(post(100)) > 3


def test_three_people_get_a_campaign_caught_for_all(world):
    for number in range(12):
        assert world.deliver(campaign(number), (ANN, BOB, CY, DI)[number % 4]) is Action.PASS
    for number, person in enumerate((ANN, BOB)):
        assert world.report(campaign(number), True, person) == {"waiting": 1}
    assert flagged(world, [campaign(99)]) == 0
    world.report(campaign(2), True, CY)
    assert (flagged(world, [campaign(99)]), len(entries(world)), waiting(world)) == (1, 3, [])


def test_crafted_held_spam_is_not_auto_learned(world, stored):
    readers_get_the_list(world)
    world.settings = stored.configure(retrain={"guess_after_days": 1}).settings
    for number in range(20):
        world.hold(numbered(post(number + 50), number) + unseen("sure-spam"), MALLORY)
    world.wait(2 * DAY)
    world.retrain()
    assert {each.entry.reporter for each in waiting(world)} == {"unreviewed"}
    assert flagged(world, map(post, range(100, 120))) == 0


def test_a_lesson_can_be_taken_back_past_the_quota_but_that_is_no_way_round_the_trial(world, stored):
    before = scores(stored)
    readers_get_the_list(world)
    assert world.report(post(1), False, MALLORY) == {"learned": 1}
    assert world.report(post(1), True, MALLORY) == {"waiting": 1}
    assert (entries(world), scores(stored)) == ([], before)

    assert world.report(unseen("spam"), True, ANN) == {"learned": 1}
    world.settings = stored.configure(reports={"per_day": 0}).settings
    assert world.report(unseen("spam"), False, ANN) == {"waiting": 1}
    assert (entries(world), scores(stored)) == ([], before)


def test_one_persons_waiting_lessons_cannot_fill_the_disk(world, stored, monkeypatch, capfd):
    monkeypatch.setattr(admission, "MAX_WAITING_PER_REPORTER", 2)
    world.settings = stored.configure(reports={"per_day": 0}).settings
    [(before,)] = sql(stored, "SELECT COUNT(*) FROM lesson_contents")
    outcomes = [world.report(post(number), True, MALLORY) for number in (1, 2, 3, 1)]
    assert outcomes == [{"waiting": 1}, {"waiting": 1}, {"refused": 1}, {"waiting": 1}]
    assert world.report(post(4), True, ANN) == {"waiting": 1}
    assert sql(stored, "SELECT COUNT(*) FROM lesson_contents") == [(before + 3,)]
    assert f"lessons of {MALLORY} are refused" in capfd.readouterr().err


def test_a_retraining_with_the_clock_a_year_ahead_does_no_lasting_harm(world, stored):
    folders = stored.values["retrain"] | {"keep_days": 100, "keep_at_least": 40}
    world.settings = stored.configure(retrain=folders, reports={"per_day": 2}).settings
    world.file(more("ham", 2), False, ANN)
    world.wait(365 * DAY)
    assert world.retrain().expired > 0
    world.wait(-364 * DAY)
    world.retrain()
    assert sql(stored, "SELECT COUNT(*) FROM lessons WHERE retired_by IS NOT NULL") == [(0,)]
    world.wait(1.1 * DAY)
    world.file(more("ham", 2, start=2), False, ANN)
    assert world.retrain().lessons == {"learned": 2}


def answer(world, number, person):
    with Ledger(world.settings) as ledger, HeldIndex(world.settings) as index:
        message_hash = message_id_hash(ledger.state().key, b"<%d@lists.example>" % number)
        Answers(index).add([Answered(message_hash, person, world.now)])


def test_answered_mail_is_a_ham_lesson_without_text_until_the_tokens_change(world, stored, monkeypatch):
    readers_get_the_list(world)
    before = stored.score(post(100))
    for number, person in (1, DI), (2, DI), (3, ANN):  # Ann did not get it.
        answer(world, number, person)
    assert world.retrain().corrections == {"learned": 2}
    assert learn_answered(world.settings) == {}
    assert not any(
        b"w1x7" in bytes(content) for (content,) in sql(stored, "SELECT content FROM lesson_contents")
    )
    after = stored.score(post(100))
    stored.run("rebuild")
    assert stored.score(post(100)) == after < before

    world.report(post(2), True, DI)
    assert [entry.source for entry in entries(world) if not entry.is_spam] == ["answered"]
    monkeypatch.setattr(tokens, "VERSION", tokens.VERSION + 1)
    with open_trainer(world.settings):
        pass
    assert [entry for entry in entries(world) if not entry.is_spam] == []


@pytest.mark.parametrize("flooder", ["people", "sender_hash", "client_hash"])
def test_no_one_party_pushes_the_others_out_of_the_sample(stored, monkeypatch, flooder):
    monkeypatch.setattr(sample_store, "MAX_PASSED", 50)
    rows = [SampledMessage(b"%d" % n, f"p{n}", 0, float(n), None, n, -n, b"", b"") for n in range(1, 240)]
    same = {flooder: getattr(rows[-1], flooder)}
    with MailSample(stored.settings) as sample:
        sample.add(rows[:40])
        sample.add([row._replace(**same) for row in rows[40:]])
        kept = {row.identity for row in sample.read(b"")}
    assert len(kept) == 50
    assert kept >= {row.identity for row in rows[:40]}


def test_the_daemon_samples_mail_and_erase_removes_that_and_waiting_lessons(trained):
    with trained.serving():
        for number in range(20):
            trained.send(post(number), recipients=[DI])
    with MailSample(trained.settings) as sample:
        assert len(sample.keys_of([DI])) == 20
    with simulated(trained) as world:
        assert world.report(post(1), True, MALLORY) == {"waiting": 1}
    for person in DI, MALLORY:
        trained.run("erase", person)
    with MailSample(trained.settings) as sample:
        assert (sample.people(), waiting(trained)) == (set(), [])
    assert sql(trained, "SELECT COUNT(*) FROM lesson_contents") == [(len(FIXTURES),)]


def test_the_removed_setting_is_explained(site):
    assert "delete its line" in site.configure(reports={"disputed_per_month": 5}).fails("status")
