"""Costs, opt-out, and allowed and blocked senders, by recipient and domain."""

import re

import pytest

from installation import TAG_ONLY, unseen
from servers.process import wait_for
from spamd_client import SpamdClient, request
from spamicity.api import Classifier
from spamicity.classifier.model import Model
from spamicity.filtering.pipeline import Pipeline
from spamicity.filtering.scan import Scanner
from spamicity.store.held import HeldIndex
from spamicity.store.sender_rules import SenderRule, SenderRules
from spamicity.training.loading import load_model

SPAM = re.sub(rb"(?m)^From:.*", b"From: Partner <news@Partner.example>", unseen("sure-spam"))
VOUCHED = (
    b"Authentication-Results: mx.example.com; dkim=pass header.d=partner.example\n"
    b"DKIM-Signature: v=1; a=rsa-sha256; d=partner.example; s=a; h=from; bh=a; b=a\n"
) + SPAM
REJECT = {"quarantine": None, "reject": {"ham": 100, "spam": 0}}


def outcome(site, raw, *recipients, **options):
    answer = site.send(raw, recipients=recipients or ["reader@example.com"], **options)
    if answer.reply != "continue":
        return answer.reply
    return "tag" if "X-Spam-Flag" in answer.headers else "pass"


def test_the_most_specific_policy_wins(trained):
    policies = {
        "@Tagging.example": {"costs": TAG_ONLY},
        "Abuse@tagging.example": {"opt_out": True},
        "strict.example": {"costs": REJECT},
    }
    with trained.configure(policies=policies).serving():
        assert outcome(trained, SPAM, "a@example.com") == "discard"
        assert outcome(trained, SPAM, "a@TAGGING.example") == "tag"
        assert outcome(trained, SPAM, "abuse+x@tagging.example") == "pass"
        assert outcome(trained, SPAM, "a@strict.example") == "reply"
        assert outcome(trained, SPAM, "c@strict.example", "c@example.com") == "discard"
    held = [message["recipients"] for message in trained.held()]
    assert held == [["c@example.com", "c@strict.example"], ["a@example.com"]]


def test_a_policys_costs_build_on_the_domains_and_the_sites(trained):
    lenient = {"tag": {"ham": 12, "spam": 0.1}}
    policies = {
        "example.com": {"costs": lenient},
        "example.net": {"costs": {"quarantine": {"ham": 100, "spam": 0}}},
        "ann@example.net": {"costs": lenient},
    }
    with trained.configure(costs=TAG_ONLY, policies=policies).serving():
        assert outcome(trained, SPAM, "ann@example.com") == "tag"
        assert outcome(trained, SPAM, "ann@example.net") == "discard"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"policies": {"a.example": {"costs": {"tag": {"ham": 200, "spam": 0.1}}}}}, "a.example.costs, with"),
        ({"policies": {"müller.example": {}, "xn--mller-kva.example": {}}}, "a second spelling"),
    ],
)
def test_policies_that_contradict_are_refused(site, settings, problem):
    assert problem in site.configure(**settings).fails("status")


def test_an_address_that_cannot_be_parsed_gets_no_lenient_policy(trained):
    with trained.configure(policies={"example.com": {"opt_out": True}}).serving():
        assert outcome(trained, SPAM, "abuse@example.com") == "pass"
        for unclear in "bob@example.net(abuse@example.com", "bob%example.net@example.com", "a@b@example.com":
            assert outcome(trained, SPAM, unclear) == "discard"


def test_the_log_and_why_say_when_an_allow_rule_lacks_proof(trained):
    with trained.configure(policies={"default": {"allow": ["partner.example"]}}).serving():
        assert outcome(trained, SPAM, queue_id="UNPROVEN") == "discard"
    reason = "an allow rule matches, but no verifier is set"
    assert f"UNPROVEN: {reason}" in trained.log and " allow=unproven " in trained.log
    assert reason in trained.run("why", "UNPROVEN")


def test_a_blocked_sender_is_held_by_envelope_or_header(trained):
    policies = {"default": {"block": ["bad.example"]}, "reader@example.com": {"block": ["lead@example.com"]}}
    with trained.configure(policies=policies).serving():
        assert outcome(trained, unseen("ham")) == "discard"
        assert outcome(trained, unseen("ham"), "other@example.com") == "pass"
        assert outcome(trained, unseen("ham"), "other@example.com", sender="x@Bad.example") == "discard"
        assert outcome(trained, unseen("ham"), "other@example.com", sender="x@notbad.example") == "pass"


def test_an_allow_tied_to_a_network(trained):
    allow = [{"sender": "news@partner.example", "networks": ["198.51.100.0/24"]}]
    with trained.configure(policies={"default": {"allow": allow}}).serving():
        assert "note=allowed" in trained.send(SPAM, "198.51.100.9").headers["X-Spam-Status"]
        assert outcome(trained, SPAM, client="203.0.113.9") == "discard"
        assert outcome(trained, unseen("sure-spam"), client="198.51.100.9") == "discard"


def test_a_sender_that_one_person_allowed_is_allowed_for_them_alone(stored):
    with stored.train_on_fixtures().configure(verifier="mx.example.com").serving():
        with HeldIndex(stored.settings) as index:
            SenderRules(index).add(
                SenderRule("default", "news@partner.example", True)
            )  # A local mailbox may have any name.
            SenderRules(index).add(SenderRule("reader@example.com", "news@partner.example", True))
        wait_for(lambda: outcome(stored, VOUCHED) == "pass")
        assert outcome(stored, VOUCHED, "other@example.com") == "discard"
        assert outcome(stored, SPAM) == "discard"


@pytest.mark.parametrize("policies", [{"*.example": {}}, {"default": {"allow": ["*@partner.example"]}}])
def test_a_wildcard_is_refused_rather_than_never_matched(site, policies):
    assert "is no address or domain" in site.configure(policies=policies).fails("status")


def test_a_thread_that_still_has_the_old_model_does_not_judge_for_the_new_one(trained):
    settings = trained.configure(policies={"default": {"costs": TAG_ONLY}}).settings
    old, new = (Scanner(model, settings) for model in (Model(settings.model, 0), load_model(settings)))
    scanners = iter([old, new, old])
    pipeline = Pipeline(settings, lambda message: next(scanners).scan(message), lambda to: [to])
    stages = [pipeline.run_delivered("", SPAM).checked()[1].stage for _ in range(3)]
    assert stages == ["learning", "mature", "learning"]


def test_every_interface_gives_a_recipient_the_same_action(stored):
    policies = {"tagged@example.com": {"costs": TAG_ONLY}, "abuse@example.com": {"opt_out": True}}
    stored.train_on_fixtures().configure(verifier="mx.example.com", policies=policies)
    with HeldIndex(stored.settings) as index:
        SenderRules(index).add(SenderRule("fan@example.com", "news@partner.example", True))
    client = SpamdClient(stored)
    api = Classifier(stored.configure(costs={}).config)
    actions = {"reader": "quarantine", "tagged": "tag", "abuse": "pass", "fan": "pass"}
    with stored.serving():
        wait_for(lambda: outcome(stored, VOUCHED, "fan@example.com") == "pass")
        for name, action in actions.items():
            to = f"{name}@example.com"
            assert outcome(stored, VOUCHED, to) == action.replace("quarantine", "discard")
            assert f"SPAMICITY_{action.upper()}".encode() in client.ask(
                request(b"SYMBOLS", VOUCHED, b"User: " + to.encode())
            )
            assert ("X-Spam-Flag" in stored.run("filter", "--recipient", to, input=VOUCHED)) == (
                action != "pass"
            )
            for command in "score", "explain":
                [said] = stored.json_lines(command, "--json", "--recipient", to, "-", input=VOUCHED)
                assert said["action"] == action
            assert str(api.score(VOUCHED, to).action) == action
