"""The hot loops are one source, which must mean the same compiled and as plain Python."""

import os
import shutil

import pytest

from hazards import HAZARDS
from installation import FIXTURES, ROOT, unseen
from spamicity.tokenizer.tokenset import COMPILED


@pytest.fixture
def uncompiled(tmp_path):
    """Options that make a command run from a copy of the source alone."""
    if not COMPILED:
        assert not os.environ.get("CI"), "the hot loops were not compiled"
        pytest.skip("there is no compiled build to compare with")
    shutil.copytree(ROOT / "milter/spamicity", tmp_path / "spamicity", ignore=shutil.ignore_patterns("*.so"))
    return {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}


def test_status_says_which_it_is(site, uncompiled):
    assert site.status()["compiled"]
    assert "not compiled" in site.run("status", **uncompiled)


def test_both_give_the_same_tokens_and_shares(trained, uncompiled):
    disguised = "Subject: Grаtulation\n\nРaссылкa fr\u200bee 𝐕𝐈𝐀 v i a g r a $5 中文 Καλημέρα".encode()
    for raw in disguised, unseen("ham-newsletter"), unseen("spam-ja"), b"Subject: x\n" + HAZARDS["binary"]:
        arguments = "explain", "--json", "-"
        assert trained.run(*arguments, input=raw, **uncompiled) == trained.run(*arguments, input=raw)


def test_both_build_the_same_model(trained, uncompiled):
    arguments = "score", "--json", FIXTURES / "unseen", FIXTURES / "spam.mbox", FIXTURES / "ham.mbox"
    compiled = trained.run(*arguments)
    trained.run("rebuild", **uncompiled)
    assert trained.run(*arguments, **uncompiled) == compiled


def test_the_uncompiled_daemon_serves(trained, uncompiled):
    with trained.serving(**uncompiled):
        status = trained.send(unseen("ham")).headers["X-Spam-Status"]
    assert f"score={trained.score(unseen('ham')):.3f}" in status
