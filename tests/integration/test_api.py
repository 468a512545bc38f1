"""The Python API."""

import re
import subprocess
import sys

import pytest

from installation import ROOT, fixture_mail, unseen
from spamicity.api import Action, Classifier, SpamicityError


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, **options
    ).stdout


def test_the_manuals_example_prints_what_it_says(trained):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    (trained.folder / "missed.eml").write_bytes(unseen("sure-spam"))
    lines = python(example, cwd=trained.folder).splitlines()
    assert lines[0].startswith("spam ")
    assert lines[4:] == re.findall(r"  # (.*)", example) != []


def test_importing_the_package_imports_nothing_else():
    assert (
        python("import sys; had = set(sys.modules); import spamicity; print(*set(sys.modules) - had)")
        == "spamicity\n"
    )


def test_it_learns_and_scores_as_the_commands_do(stored):
    classifier, earlier = Classifier(stored.config), Classifier(stored.config)
    ham, spam = fixture_mail("ham"), fixture_mail("spam")
    assert classifier.learn(ham=iter(ham), spam=spam) == {"learned": len(ham) + len(spam)}
    verdict = classifier.score(unseen("sure-spam"))
    assert verdict.score == stored.score(unseen("sure-spam"))
    assert verdict.action is not Action.PASS
    assert earlier.score(unseen("sure-spam")).stage == "learning"
    earlier.refresh()
    assert earlier.score(unseen("sure-spam")) == verdict
    assert classifier.learn(ham=[ham[0], spam[0]]) == {"known": 1, "relabelled": 1}


def test_bad_input_is_named_and_nothing_of_its_batch_is_learned(site):
    classifier = Classifier(site.config)
    with pytest.raises(SpamicityError, match="spam 2: empty"):
        classifier.learn(spam=[unseen("spam"), b""])
    with pytest.raises(TypeError, match=r"write \[message\]"):
        classifier.learn(spam=unseen("spam"))
    with pytest.raises(TypeError, match="bytes, not str"):
        classifier.score("Subject: text")
    assert site.status()["spam"] == 0


def test_explain_takes_any_number_of_tokens(trained):
    classifier, message = Classifier(trained.config), unseen("spam")
    assert [classifier.explain(message, most) for most in (-1, 0)] == [[], []]
    every = classifier.explain(message, sys.maxsize)
    assert len(every) > 10 and every[:10] == classifier.explain(message)
