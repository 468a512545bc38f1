"""A score is explained by its strongest tokens and by the rest of each field."""

import pytest
from msgspec import msgpack

from installation import fixture_mail, unseen
from pupils import learned
from spamicity.classifier.model_settings import ModelSettings
from spamicity.filtering.scan import Scanner
from spamicity.settings.schema import Settings
from spamicity.store.history import Record
from spamicity.tokenizer import fields

PAGE = b"""Received: from relay by mx; now
Received: from shop (shop [93.184.216.34]) by relay; now
From: seller@shop.example
Cc: reader@example.com
Message-ID: <1@shop.example>
List-Id: <offers.shop.example>
X-Mailer: blaster
Subject: bargains
Content-Type: text/html

<p>cheap watches <a href="http://shop.example/buy">here</a></p><p hidden>cash prize winner</p>
"""
HAM, SPAM = fixture_mail("ham"), [*fixture_mail("spam"), PAGE]


@pytest.mark.parametrize("kind", ["weighted", "multinomial", "bernoulli"])
@pytest.mark.parametrize("most", [0, 3, 10_000])
def test_the_shares_add_up(kind, most):
    scanner = Scanner(learned(HAM[:8], SPAM, ModelSettings(kind=kind)), Settings())
    for raw in b"", PAGE, unseen("ham-newsletter"), unseen("sure-spam") + b"".join(HAM), b"".join(SPAM):
        scan = scanner.scan(raw)
        assert sum(share for _, share in scan.shares(most)) == pytest.approx(scan.verdict.score)


def test_each_token_counts_for_its_own_field():
    scan = Scanner(learned(HAM, SPAM), Settings()).scan(PAGE)
    tokens = {scan.tokens.name(at): share for at, share in enumerate(scan.evidence.contributions)}

    def total(*words):
        return pytest.approx(sum(share for name, share in tokens.items() if name.startswith(words)))

    def header(name):
        order = [each for each in tokens if each.startswith("after ") and each.endswith(":" + name)]
        return name + ":", name + " shape", *order

    by_field = dict(scan.shares(0))
    assert set(by_field) == set(range(len(fields.NAMES)))
    assert by_field[fields.LINKS] == total("host:", "link:")
    assert by_field[fields.UNSEEN] == total("unseen:")
    assert by_field[fields.MARKUP] == total("html")
    assert by_field[fields.FROM] == total(*header("from"))
    assert by_field[fields.RECIPIENTS] == total(*header("cc"))
    assert by_field[fields.LIST] == total(*header("list-id"))
    assert by_field[fields.RECEIVED] == total(*header("received"))
    assert by_field[fields.SUBJECT] == total("barga", *header("subject"))
    assert [name for name, _ in scan.shares(10_000) if isinstance(name, int)] == [fields.ANY_MESSAGE]


def test_a_record_from_before_the_fields_still_adds_up():
    def shares(*clues):
        return Record(
            1, "", "", "", "", "", 5.0, 2.3, "spam", "tag", "mature", "", msgpack.encode(clues)
        ).shares

    assert shares(("prize", 2.0)) == [("prize", 2.0), ("(not recorded)", 3.0)]
    assert shares(("prize", 2.0), (fields.TEXT, 3.0)) == [("prize", 2.0), ("(rest of the text)", 3.0)]
