"""Every interface tags, with a note, what the model may not hold."""

import pytest

from installation import unseen
from spamicity.api import Action, Classifier

SPAM = unseen("sure-spam")
ARMOR = b"-----BEGIN PGP MESSAGE-----\n\n" + b"QUJD" * 16 + b"\n-----END PGP MESSAGE-----\n"
NEW_WORDS = b"".join(
    b"X-Note-%d: %b\n" % (n, b" ".join(b"w%dx%d" % (n, m) for m in range(4))) for n in range(40)
)


@pytest.mark.parametrize(
    ("raw", "note"), [(SPAM + ARMOR, "encrypted"), (NEW_WORDS + SPAM, "unfamiliar")], ids=["pgp", "new"]
)
@pytest.mark.parametrize("policies", [{}, {"default": {"block": ["other.example"]}}])
def test_the_note_is_everywhere(trained, raw, note, policies):
    trained.configure(policies=policies)
    verdict = Classifier(trained.config).score(raw)
    assert (verdict.action, verdict.note) == (Action.TAG, note)
    assert f"so tag ({note})" in trained.run("explain", "-", input=raw)
    assert f"note={note}" in trained.run("filter", input=raw)
    with trained.serving():
        assert f"note={note}" in trained.send(raw).headers["X-Spam-Status"]
        trained.wait_for_log(f"note={note}")
        assert trained.held() == []
