"""These tests notice a change to the tokens, or a loss of accuracy, that nobody meant."""

import re
from hashlib import sha256

import pytest

from installation import FIXTURES, fixture_mail
from spamicity.classifier.model import Model
from spamicity.classifier.model_settings import ModelSettings
from spamicity.mail.canonical import canonical
from spamicity.settings.schema import Settings
from spamicity.tokenizer import tokens
from spamicity.training.tokenizing import tokenize_for

KINDS = "weighted", "multinomial", "bernoulli"

# For each `tokens.VERSION`, these are the digests of the fixtures' tokens, in the order of KINDS.
TOKEN_DIGESTS = {
    3: ("196a6b95db0f04b2", "1121d3ffa297e6b5", "c2598fb6e8bbb5a3"),
    4: ("196a6b95db0f04b2", "1121d3ffa297e6b5", "c2598fb6e8bbb5a3"),
    5: ("196a6b95db0f04b2", "1121d3ffa297e6b5", "c2598fb6e8bbb5a3"),
}


def token_digest(kind):
    unseen = [path.read_bytes() for path in sorted((FIXTURES / "unseen").iterdir())]
    model, digest = Model(ModelSettings(kind), key=1), sha256()
    for raw in fixture_mail("ham") + fixture_mail("spam") + unseen:
        digest.update(sha256(tokenize_for(model, canonical(raw, Settings().site)).hashes).digest())
    return digest.hexdigest()[:16]


def test_the_tokens_change_only_with_their_version():
    digests = tuple(map(token_digest, KINDS))
    assert tokens.VERSION in TOKEN_DIGESTS, f"Add `{tokens.VERSION}: {digests}` to TOKEN_DIGESTS."
    assert digests == TOKEN_DIGESTS[tokens.VERSION], (
        "The fixtures' tokens have changed, so stored models would no longer match the mail. If you meant "
        f"that, raise tokens.VERSION and add `{tokens.VERSION + 1}: {digests}` to TOKEN_DIGESTS. "
        "Rewrite this version's digests only if you changed nothing but the fixtures."
    )


# Of 40 ham and 40 spam, the default model misses 6 spam and puts 0.63% of the pairs in the wrong order.
# The textbook forms miss 32 and misorder 6.3%. The limits leave room for a message or two.
@pytest.mark.parametrize(
    ("kind", "max_missed", "max_percent_misordered"),
    [("weighted", 8, 1.0), ("multinomial", 34, 7.5), ("bernoulli", 34, 7.5)],
)
def test_accuracy_on_the_fixtures_has_a_floor(site, kind, max_missed, max_percent_misordered):
    site.configure(model={"kind": kind})
    output = site.run("evaluate", "--ham", FIXTURES / "ham.mbox", "--spam", FIXTURES / "spam.mbox")
    assert re.search(r"tag +ham flagged +0 of 40 ", output), output
    assert int(re.search(r"tag +spam missed +(\d+) of 40 ", output)[1]) <= max_missed, output
    assert float(re.search(r"wrong order: ([\d.]+)%", output)[1]) <= max_percent_misordered, output
