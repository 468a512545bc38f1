"""`senders`, the patterns of allowlists and blocklists, and the addresses that are never held."""

import re

import pytest

from installation import Installation, unseen
from servers.process import scratch_folder, wait_for
from spamicity.api import Classifier
from spamicity.mail.sender_patterns import normal_sender_pattern

ANN = "ann@example.com"


def mail(name, author, *headers):
    return "".join(f"{header}\n" for header in headers).encode() + re.sub(
        rb"(?m)^From:.*", f"From: {author}".encode(), unseen(name)
    )


def signed_by(domain):
    return (
        f"Authentication-Results: mx.example.com; dkim=pass header.d={domain}",
        f"DKIM-Signature: v=1; a=rsa-sha256; d={domain}; s=a; h=from; bh=a; b=a",
    )


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        (" News@Partner.Example ", "news@partner.example"),
        ("<news@partner.example>", "news@partner.example"),
        ("@Müller.example", "xn--mller-kva.example"),
        (".offers.example.", "offers.example"),
        ("TOP", "top"),
        ("cafe.de", "cafe.de"),
        ("192.0.2.7", "192.0.2.7/32"),
        ("[2001:DB8::1]/32", "2001:db8::/32"),
        ("list:Dev <Dev.Example.org>", "list:dev.example.org"),
        ("<dev.example.org>", "list:dev.example.org"),
    ],
)
def test_spellings(written, pattern):
    assert normal_sender_pattern(written) == normal_sender_pattern(pattern) == pattern


@pytest.mark.parametrize(
    "written",
    [
        "",
        "viagra",
        "*.example",
        "*@a.example",
        "ann@",
        "ann@host",
        "192.0.2",
        "192.0.2.300",
        "list:dev",
        "a b.example",
        "http://a.example",
    ],
)
def test_a_pattern_that_can_match_nothing_is_refused(written):
    with pytest.raises(ValueError, match="is no address or domain"):
        normal_sender_pattern(written)


def test_each_kind_of_block_and_the_most_specific_rule(trained):
    block = ["top", "192.0.2.7", "offers.example", "list:deals.example.org", "bad.partner.example"]
    policies = {"default": {"block": block, "allow": ["partner.example", "192.0.2.64/26"]}}
    with trained.configure(policies=policies, verifier="mx.example.com").serving():

        def is_held(raw, client="198.51.100.1"):
            return trained.send(raw, client).reply == "discard"

        for author in "a@shop.top", "a@n1.offers.example", "a@offers.example":
            assert is_held(mail("ham", author))
        for author in "a@top.example", "a@nooffers.example", "a@laptop":
            assert not is_held(mail("ham", author))
        assert is_held(unseen("ham"), "192.0.2.7") and not is_held(unseen("ham"), "192.0.2.8")
        assert is_held(mail("ham", "a@b.example", "List-Id: Deals <DEALS.example.org>"))
        assert not is_held(mail("sure-spam", "a@news.partner.example", *signed_by("partner.example")))
        assert is_held(mail("ham", "a@bad.partner.example", *signed_by("partner.example")))
        assert not is_held(unseen("sure-spam"), "192.0.2.65")


def test_a_list_is_allowed_only_with_a_signature_of_its_domain(trained):
    trained.configure(verifier="mx.example.com").run("senders", "allow", "list:dev.lists.example.org")
    api, list_id = Classifier(trained.config), "List-Id: <dev.lists.example.org>"
    for headers, action in {
        (*signed_by("example.org"), list_id): "pass",
        (*signed_by("evil.example"), list_id): "quarantine",
        (*signed_by("example.org"), "List-Id: <other.example.org>", list_id): "quarantine",
        (list_id,): "quarantine",
    }.items():
        assert str(api.score(mail("sure-spam", "a@evil.example", *headers)).action) == action, headers


def test_commands_act_on_every_host_for_a_person_a_domain_or_the_site(site, postgresql):
    site.configure(database=postgresql.create_database()).train_on_fixtures()
    raw = mail("ham", "shop@offers.example")

    def held():
        return [
            to
            for to in ("ann+x@example.com", "bob@example.com", "eve@example.net")
            if site.send(raw, recipients=[to]).reply == "discard"
        ]

    with scratch_folder() as folder, site.serving():
        other = Installation(folder, database=site.values["database"])
        for scope, count in (["--for", "Ann+y@example.com"], 1), (["--for", "@example.com"], 2), ([], 3):
            other.run("senders", "block", "offers.example", *scope)
            wait_for(lambda count=count: len(held()) == count)
        assert [each["for"] for each in other.json_lines("senders", "list", "--json")] == [
            "@",
            "@example.com",
            ANN,
        ]
        other.run("senders", "remove", "offers.example")
        other.run("senders", "remove", "offers.example", "--for", "example.com")
        wait_for(lambda: held() == ["ann+x@example.com"])
    assert site.run("senders", "list", "--for", ANN) == f"block  offers.example  for {ANN}\n"


def test_mistakes_change_nothing(site):
    site.configure(policies={"default": {"block": ["offers.example"]}})
    assert "set `verifier`" in site.fails("senders", "allow", "192.0.2.1", "a@partner.example")
    assert "is no address or domain" in site.fails("senders", "block", "a.example", "*.example")
    assert "whole address or a domain" in site.fails("senders", "block", "a.example", "--for", "ann")
    assert "in the settings file" in site.fails("senders", "remove", "offers.example")
    assert "every sender" in site.fails("senders", "allow", "0.0.0.0/0")
    assert "anyone can register" in site.configure(verifier="mx").fails("senders", "allow", "co.uk")
    assert site.run("senders", "list") == "block  offers.example  for the site (in the settings file)\n"


def test_abuse_and_postmaster_are_tagged_at_most_unless_their_own_policy_has_costs(trained):
    with trained.serving():
        for address in "abuse@example.com", "Postmaster+x@example.net", "postmaster":
            assert (
                "note=never-held"
                in trained.send(unseen("sure-spam"), recipients=[address]).headers["X-Spam-Status"]
            )
    holding = {"costs": {"quarantine": {"ham": 100, "spam": 0}}}
    policies = {"abuse@example.com": holding, "example.net": holding | {"block": ["example.org"]}}
    with trained.configure(policies=policies).serving():
        assert trained.send(unseen("sure-spam"), recipients=["abuse@example.com"]).reply == "discard"
        assert trained.send(unseen("ham"), recipients=["abuse@example.net"]).headers["X-Spam-Flag"] == "YES"


def test_a_forged_from_earns_no_allow(trained):
    def reply(author, *headers):
        return trained.send(mail("sure-spam", author, *headers)).reply

    partner, signed = "ann@partner.example", signed_by("partner.example")
    only_dmarc = "Authentication-Results: mx.example.com; dmarc=pass header.from=partner.example"
    policies = {"example.com": {"allow": ["partner.example"]}}
    verifier = {"name": "mx.example.com", "checks": ["dkim", "dmarc"]}
    with trained.configure(verifier=verifier, policies=policies).serving():
        assert reply(f"Doe, Ann <{partner}>", *signed) == "continue"
        assert reply(partner, signed[1]) == "discard"
        assert reply(partner, only_dmarc, signed[1]) == "discard"
        assert reply(f"x@evil.example\nFrom: {partner}", *signed) == "discard"
