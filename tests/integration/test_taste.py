"""Personal taste: whose mail a report changes, which mail, and how it is taken back."""

import mailbox
import re
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from browser import link_of, with_page
from installation import HOLD_SURE_SPAM, TAG_ONLY
from personal import (
    ANN,
    BOB,
    ELSEWHERE,
    FRIEND,
    HERE,
    LIST,
    PROVEN,
    VERIFIER,
    delivered,
    mail,
    report,
    status,
)
from servers.process import wait_for
from servers.sink import Sink
from spamicity.api import Action, Classifier
from spamicity.feedback.reports import MOVED, spool_report
from spamicity.mail import senders
from spamicity.store import taste
from spamicity.store.held import HeldIndex


def action(site, raw, to=ANN, client=HERE):
    return Classifier(site.config).score(delivered(raw, client), to).action


def entries(site):
    with HeldIndex(site.settings) as index:
        return [(each.person, each.sender, each.is_spam) for each in taste.Tastes(index).find()]


def test_a_junked_list_is_tagged_for_that_person_alone_and_every_route_agrees(stored):
    site = stored.train_on_fixtures()
    later = mail("ham", LIST, author="someone@else.example")
    report(site, delivered(mail("ham", LIST)), True, "Ann+phone@Example.com")
    with site.serving():
        wait_for(lambda: "note=taste" in status(site, later, "ann+lists@example.com"))
        assert status(site, later, BOB).startswith("No")
        assert status(site, mail("ham")).startswith("No")
        header = status(site, later, queue_id="ABC123")
        wait_for(lambda: "you moved this list to Junk" in site.attempt("why", "ABC123").out)
    copy = delivered(later)
    [explained] = site.json_lines("explain", "--json", "--recipient", ANN, "-", input=copy)
    assert "you moved this list to Junk" in explained["tokens"][0]["token"]
    assert sum(each["contribution"] for each in explained["tokens"]) == pytest.approx(explained["score"])
    assert (explained["action"], f"Yes, score={explained['score']:.3f} " in header) == ("tag", True)
    assert header in site.run("filter", "--recipient", ANN, input=copy)
    assert Classifier(site.config).score(copy, ANN).score == explained["score"]


def test_proven_and_unproven_mail_are_kept_apart(trained):
    site = trained.configure(verifier=VERIFIER, costs=HOLD_SURE_SPAM)
    report(site, delivered(mail("sure-spam")), True)
    assert (action(site, mail("ham", *PROVEN)), action(site, mail("ham"))) == (Action.PASS, Action.TAG)
    report(site, delivered(mail("sure-spam", *PROVEN)), False, BOB)
    assert action(site, mail("sure-spam", *PROVEN), BOB, ELSEWHERE) == Action.PASS
    assert action(site, mail("sure-spam"), BOB) == Action.QUARANTINE


def test_proof_survives_what_delivery_adds_to_the_copy(trained):
    site = trained.configure(verifier={"name": VERIFIER, "checks": ["spf", "dmarc"]})
    checks = f"spf=pass smtp.mailfrom={FRIEND}; dmarc=pass header.from=example.org"
    results = f"Authentication-Results: {VERIFIER}; {checks}"
    later_filter = "Authentication-Results: amavis.example.com; dkim=none"
    report(site, delivered(mail("ham", later_filter, "X-Spam-Status: No", results)), True)
    assert (action(site, mail("ham", results)), action(site, mail("ham"))) == (Action.TAG, Action.PASS)


def test_with_no_verifier_the_senders_network_stands_in_for_proof(trained):
    site = trained.configure(costs=HOLD_SURE_SPAM)
    report(site, delivered(mail("sure-spam")), False)
    assert action(site, mail("sure-spam"), client="93.184.216.200") == Action.PASS
    assert action(site, mail("sure-spam"), client=ELSEWHERE) == Action.QUARANTINE
    report(site, delivered(mail("spam"), ELSEWHERE), True)
    assert [action(site, mail("ham"), client=each) for each in (HERE, ELSEWHERE)] == [Action.PASS, Action.TAG]


def test_the_opposite_report_takes_it_back_and_a_clients_rule_makes_none(trained):
    first, second = (delivered(mail("ham", "X-Spam-Flag: YES")) for _ in range(2))
    report(trained, first, True, source=MOVED)
    report(trained, first, True, source="spamd")
    assert entries(trained) == []
    for raw in first, second:
        report(trained, raw, False, source=MOVED)
    assert entries(trained) == [(ANN, FRIEND, False)]
    report(trained, second, True, source=MOVED)
    assert entries(trained) == []
    report(trained, second, False)
    report(trained, delivered(mail("ham")), True)
    assert entries(trained) == [(ANN, FRIEND, True)]


def test_the_model_judges_a_list_until_its_newest_three_reports_agree(stored):
    site = stored.train_on_fixtures()

    def after(is_spam, client=HERE, person=ANN):
        report(site, delivered(mail("sure-spam" if is_spam else "ham", LIST), client), is_spam, person)
        return [action(site, mail(each, LIST), person) is Action.PASS for each in ("ham", "sure-spam")]

    junked, by_model, rescued = [False, False], [True, False], [True, True]
    assert after(True, ELSEWHERE) == junked
    assert after(False, person=BOB) == rescued
    assert [after(False) for _ in range(3)] == [by_model, by_model, rescued]
    assert [after(True) for _ in range(3)] == [by_model, by_model, junked]
    assert after(False) == by_model
    site.run("taste", "clear", "--for", ANN)
    assert after(True) == junked


def test_a_junked_forgery_does_not_conflict_with_a_proven_lists_rescue(trained):
    reports = [
        taste.TasteReport(ANN, source.encode(), is_spam, senders.Sender("list:a.example", source), 1.0)
        for source, is_spam in ((senders.PROVEN, False), ("192.0.2.0/24", True))
    ]
    with HeldIndex(trained.settings) as index:
        taste.Tastes(index).add(reports)
    assert sorted(entries(trained)) == [(ANN, "list:a.example", False), (ANN, "list:a.example", True)]


def test_the_command_undo_and_erasure_reach_a_running_daemon(stored):
    site = stored.train_on_fixtures()

    removals = (
        lambda: site.run("taste", "remove", "list:Deals.example.org", "--for", ANN),
        lambda: site.run("undo", "--by", "Ann@example.com"),
        lambda: site.run("erase", ANN),
    )
    with site.serving():
        spool_report(site.settings, delivered(mail("ham", author="bobs@example.net")), True, BOB, "mail")
        for remove in removals:
            spool_report(site.settings, delivered(mail("ham", LIST)), True, ANN, "mail")
            wait_for(lambda: "note=taste" in status(site, mail("ham-de", LIST)))
            remove()
            wait_for(lambda: "note=taste" not in status(site, mail("ham-de", LIST)))
    assert [(each["for"], each["action"]) for each in site.json_lines("taste", "list", "--json")] == [
        (BOB, "junk")
    ]
    assert "has no entry" in site.fails("taste", "remove", FRIEND, "--for", BOB)


def test_a_persons_reports_are_bounded(trained, monkeypatch):
    monkeypatch.setattr(taste, "MAX_REPORTS_PER_PERSON", 2)
    for number, person in enumerate([BOB, ANN, ANN, ANN]):
        report(trained, mail("ham", author=f"{number}@example.org"), True, person)
    assert [sender[0] for _, sender, _ in entries(trained)] == ["3", "2", "0"]


def test_retrain_finds_mail_filed_against_our_verdict_once(trained):
    (trained.folder / "junk").mkdir()
    junk = mailbox.Maildir(trained.folder / "junk" / ANN)
    junk.add(delivered(mail("ham", "X-Spam-Status: No", LIST)))
    junk.add(delivered(mail("sure-spam", "X-Spam-Flag: YES")))
    junk.add(delivered(mail("spam", author="unscanned@example.org")))
    trained.configure(retrain={"spam": [f"{trained.folder}/junk/{{user}}"]})
    trained.attempt("retrain", "--dry-run")
    assert entries(trained) == []
    trained.attempt("retrain")
    assert entries(trained) == [(ANN, "list:deals.example.org", True)]
    trained.run("taste", "clear", "--for", ANN)
    junk.add(junk.get_bytes(next(key for key in junk.iterkeys() if b"List-Id" in junk.get_bytes(key))))
    trained.attempt("retrain")
    assert entries(trained) == []


def test_taste_does_not_show_in_or_delay_anyone_elses_copy(trained):
    site = trained.configure(costs=TAG_ONLY)
    report(site, delivered(mail("ham", LIST)), True)
    report(site, delivered(mail("ham")), False)
    listed, rescued = mail("ham", LIST), mail("ham")
    with site.serving():
        wait_for(lambda: "note=taste" in status(site, rescued))
        assert status(site, rescued, [ANN, BOB]) == status(site, rescued, BOB)
        bobs = status(site, listed, BOB)
        assert status(site, listed, [ANN, BOB]) == bobs  # No release listener is there to take copies.
        with Sink(site.release_port) as mta:
            assert status(site, listed, [ANN, BOB]) == "discard"
            copies = {each.recipients[0]: each.raw for each in mta.matching(b"")}
    assert (b"X-Spam-Flag: YES" in copies[ANN], f"X-Spam-Status: {bobs}\r".encode() in copies[BOB]) == (
        True,
        True,
    )


def test_a_release_rescues_the_sender_and_the_page_removes_the_entry(trained):
    site = trained.configure(costs=HOLD_SURE_SPAM)
    with_page(site)

    def page(person, **form):
        with urlopen(link_of(site, person), urlencode(form).encode() or None) as response:
            return response.read().decode()

    with site.serving(), Sink(site.release_port):
        assert status(site, mail("sure-spam"), [ANN, BOB]) == "discard"
        id = wait_for(lambda: re.search(r'name="id" value="([^"]+)"', page(ANN)))[1]
        site.run("quarantine", "confirm", id)
        assert entries(site) == []
        assert "goes to your inbox" in page(ANN, action="release", id=id)
        wait_for(lambda: "note=taste" in status(site, mail("sure-spam")))
        assert "goes to" not in page(BOB, action="remove-taste", sender=FRIEND)
        assert entries(site) == [(ANN, FRIEND, False)]
        assert "goes to" not in page(ANN, action="remove-taste", sender=FRIEND)
