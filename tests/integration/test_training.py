"""`train`, `forget`, `rebuild` and `status`, on both engines where storage matters."""

import gzip
import mailbox
import os
import pty
import random
import re
import subprocess
import termios

import pytest

from hazards import HAZARDS
from installation import FIXTURES, fixture_mail, numbered, unseen
from spamicity.classifier.lessons import Trust
from spamicity.mail.canonical import identity
from spamicity.store.ledger import Ledger
from spamicity.training import replica
from spamicity.training.tokenizing import tokenize_for
from spamicity.training.trainer import LabelledMessage, Outcome, open_trainer

PROBES = [FIXTURES / "unseen"]


def scores(site):
    return [line["score"] for line in site.json_lines("score", "--json", *PROBES)]


def write_mail(folder, messages):
    folder.mkdir(parents=True)
    for number, raw in enumerate(messages):
        (folder / f"{number:03}.eml").write_bytes(raw)
    return folder


def test_learn_relabel_forget_repeat(stored):
    stored.train_on_fixtures()
    before, raw = scores(stored), unseen("spam")
    for _ in range(2):
        assert stored.run("train", "--spam", "-", input=raw).startswith("1 learned")
        as_spam = scores(stored)
        assert as_spam != before
        assert stored.run("train", "--spam", "-", "--by", "another", input=raw).startswith("1 known")
        assert scores(stored) == as_spam
        assert "1 relabelled. The model has 46 ham and 45 spam" in stored.run(
            "train", "--ham", "-", input=raw
        )
        assert stored.run("forget", "-", input=raw) == "1 forgotten.\n"
        assert scores(stored) == before
    assert stored.run("forget", "-", input=raw) == "1 unknown.\n"


@pytest.mark.parametrize("form", ["folder", "maildir", "index", "stdin", "windows mbox"])
def test_every_form_of_the_same_mail_is_known(trained, form):
    ham, folder = fixture_mail("ham"), trained.folder / "mail"
    arguments, options = ["--ham", folder], {}
    if form == "folder":
        write_mail(folder / "deep", ham)
        (folder / ".DS_Store").write_bytes(b"junk")
    elif form == "maildir":
        box = mailbox.Maildir(folder)
        for raw in ham:
            box.add(raw)
        box.add_folder("Junk").add(unseen("spam"))
        (folder / "tmp/draft").write_bytes(unseen("ham"))
    elif form == "index":
        lines = [f"HAM {path.name}\r\n\r\n" for path in write_mail(folder, ham).iterdir()]
        (folder / "index").write_text("\ufeff" + "".join(lines))
        arguments = ["--index", folder / "index"]
    elif form == "stdin":
        arguments, options = ["--ham", "-"], {"input": (FIXTURES / "ham.mbox").read_bytes()}
    else:
        folder.write_bytes(b"\xef\xbb\xbf\r\n" + (FIXTURES / "ham.mbox").read_bytes().replace(b"\n", b"\r\n"))
    assert trained.run("train", *arguments, **options).startswith("45 known. The model has 45 ham")


def test_an_unquoted_from_line_in_a_body_does_not_split_an_mbox(site):
    message = b"From a@example.org Mon Jan  4 10:00:00 2027\nSubject: %d\n\nHi.\n\nFrom here on\nprose.\n\n"
    assert site.run("train", "--ham", "-", input=message % 1 + message % 2).startswith("2 learned")


def test_a_class_that_comes_later_gives_the_model_of_one_mixed_batch(site):
    site.run("train", "--ham", FIXTURES / "ham.mbox")
    assert "supply spam with `train --spam PATH`" in site.run("status")
    site.run("train", "--spam", FIXTURES / "spam.mbox")
    apart = scores(site)
    site.configure(state_dir=str(site.folder / "other")).train_on_fixtures()
    assert scores(site) == pytest.approx(apart)


def test_no_message_stops_a_batch(site):
    folder = write_mail(site.folder / "mail", [*HAZARDS.values(), b""])
    done = site.attempt("train", "--spam", folder)
    refused = [list(HAZARDS)[int(number)] for number in re.findall(r"(\d+)\.eml: not a message", done.err)]
    assert (done.returncode, refused) == (1, ["only a body", "binary", "endless header name"])
    assert sum(map(int, re.findall(r"(\d+) (?:learned|known)", done.out))) == len(HAZARDS) - len(refused)
    assert done.err.endswith(".eml: empty\n")
    assert len(site.attempt("score", "--json", folder).out.splitlines()) == len(HAZARDS) + 1


def test_a_file_that_is_no_mail_is_named_and_the_rest_is_learned(site):
    folder = write_mail(
        site.folder / "mail",
        [b"CRYPTED\x03\x07", unseen("ham").decode().encode("utf-16"), unseen("ham")],
    )
    done = site.attempt("train", "--ham", folder)
    assert (done.returncode, done.out[:9]) == (1, "1 learned")
    assert "000.eml: not a message" in done.err
    assert "001.eml: in UTF-16" in done.err


@pytest.mark.parametrize(
    "command",
    [
        ["score"],
        ["explain"],
        ["compare"],
        ["forget"],
        ["evaluate", "--spam", FIXTURES / "spam.mbox", "--ham", FIXTURES / "ham.mbox"],
    ],
    ids=lambda command: command[0],
)
def test_every_command_unpacks_mail_and_refuses_what_is_none(trained, command):
    raw = b"X-Spam-Status: No, score=0.1 required=5.0\n" + unseen("ham")
    assert trained.run(*command, "-", input=gzip.compress(raw)) == trained.run(*command, "-", input=raw)
    done = trained.attempt(*command, "-", input=b"CRYPTED\x03\x07")
    assert done.returncode == 1
    assert "doveadm" in done.err


def test_an_empty_file_gets_no_verdict(trained):
    assert "- was not scored: it is empty" in trained.fails("score", "-", input=b"")


@pytest.mark.parametrize(
    "command",
    [
        ("train", "--ham", FIXTURES / "ham.mbox", "--spam"),
        ("train", "--index"),
        ("score",),
        ("explain",),
        ("forget",),
    ],
    ids=lambda command: command[0],
)
def test_a_missing_path_gets_one_line_and_changes_nothing(site, command):
    assert site.fails(*command, "nowhere") == "spamicity: nowhere: No such file or directory\n"
    assert not site.state_dir.exists()


@pytest.mark.parametrize(
    ("line", "problem"), [("junk a.eml", "expected `ham PATH`"), ("ham a.eml", "no such file")]
)
def test_a_bad_index_line_is_named(site, line, problem):
    (site.folder / "index").write_text(f"ham {FIXTURES}/unseen/ham.eml\n{line}\n")
    error = site.fails("train", "--index", site.folder / "index")
    assert "line 2" in error
    assert problem in error


@pytest.mark.parametrize("command", [("status",), ("score", "-"), ("train", "--ham", "-"), ("serve",)])
def test_a_state_folder_that_is_a_file_gets_one_line(site, command):
    site.state_dir.touch()
    assert str(site.state_dir) in site.fails(*command, input=unseen("ham"))


def test_a_batch_is_scored_in_input_order(trained):
    messages = [
        numbered(raw, number) for number in range(4) for raw in fixture_mail("ham") + fixture_mail("spam")
    ]
    folder = write_mail(trained.folder / "mail", messages)
    lines = trained.json_lines("score", "--json", folder)
    assert [line["path"] for line in lines] == sorted(map(str, folder.iterdir()))
    assert lines[200]["score"] == trained.score(messages[200])
    assert {"score", "probability", "verdict", "action"} <= lines[0].keys()


def test_the_contributions_add_up_to_the_score(trained):
    [explained] = trained.json_lines("explain", "--json", "-", input=unseen("spam-phishing"))
    assert sum(token["contribution"] for token in explained["tokens"]) == pytest.approx(explained["score"])
    assert explained["score"] == trained.score(unseen("spam-phishing"))


def test_training_shows_progress_on_a_terminal_only(site):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = site.command("train", "--ham", FIXTURES / "ham.mbox", "--spam", FIXTURES / "spam.mbox")
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    assert b"/90" in os.read(ours, 65536)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_forgotten_text_is_in_no_file_even_while_the_daemon_runs(trained):
    raw = b"Subject: private\n\n" + b"confidentialword " * 3000
    with trained.serving():
        trained.run("train", "--ham", "-", input=raw)
        assert any(b"confidentialword" in file.read_bytes() for file in trained.state_dir.glob("ledger*"))
        trained.run("forget", "-", input=raw)
        files = [file for file in trained.state_dir.rglob("*") if file.is_file()]
        assert not any(b"confidentialword" in file.read_bytes() for file in files)
        assert {file.stat().st_mode & 0o077 for file in [*files, trained.state_dir]} == {0}


def teach(site, *lessons, explicit=False):
    with open_trainer(site.settings) as trainer:
        return trainer.learn([LabelledMessage(*lesson) for lesson in lessons], explicit)


def test_only_an_explicit_lesson_overrides_a_tombstone_or_the_postmaster(stored):
    content = b"Subject: one\n\ntext\n"
    assert teach(stored, (content, False, Trust.CERTAIN, "train", "root")) == {Outcome.LEARNED: 1}
    assert teach(stored, (content, True, Trust.REPORTED, "report", "user")) == {Outcome.REFUSED: 1}
    stored.run("forget", "-", input=content)
    assert teach(stored, (content, True, Trust.FILED, "folder", "user")) == {Outcome.REFUSED: 1}
    assert teach(stored, (content, True, Trust.FILED, "train", "root"), explicit=True) == {Outcome.LEARNED: 1}


def counts(model, contents):
    return (
        model.lessons,
        model.token_counts.size,
        [bytes(model.token_counts.gather(tokenize_for(model, each).hashes)) for each in contents],
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_snapshot_the_recorded_weights_and_a_rebuild_give_one_model(stored, seed):
    """Whatever the history of batches and relabellings."""
    dice, contents = random.Random(seed), fixture_mail("ham") + fixture_mail("spam")
    for _ in range(25):
        batch = dice.choices(contents, k=dice.choice([1, 1, 3, 12]))
        teach(
            stored, *((each, dice.random() < 0.5, Trust.FILED, "test", dice.choice("abc")) for each in batch)
        )
    with Ledger(stored.settings) as ledger:
        served = counts(replica.load_current(ledger, stored.state_dir).model, contents)
        assert counts(replica.sum_ledger(ledger, ledger.state()).model, contents) == served
    with open_trainer(stored.settings) as trainer:
        trainer.rebuild()
        assert counts(trainer.model, contents) == served


def test_forgetting_one_among_many_subtracts_exactly_what_it_added(site):
    contents = [b"Subject: %d\n\nword%d common\n" % (number, number % 7) for number in range(1200)]
    teach(site, *((each, number % 2 == 0, Trust.FILED, "test", "a") for number, each in enumerate(contents)))
    extra = b"Subject: 5\n\ncommon novelty\n"
    with open_trainer(site.settings) as trainer:
        before = counts(trainer.model.fork(), [extra])
    teach(site, (extra, True, Trust.CERTAIN, "test", "a"))
    with open_trainer(site.settings) as trainer:
        trainer.rebuild = None  # This must not need one.
        trainer.forget([identity(extra)])
    with Ledger(site.settings) as ledger:
        assert counts(replica.load_current(ledger, site.state_dir).model, [extra]) == before


def test_a_setting_caps_the_models_size(site):
    dice = random.Random(0)
    noise = [
        b"Subject: x\n\n" + b" ".join(b"w%d" % dice.randrange(10**6) for _ in range(200)) for _ in range(100)
    ]
    site.train_on_fixtures().run("train", "--spam", write_mail(site.folder / "noise", noise))
    assert site.status()["tokens"] > 20_000
    site.configure(model={"max_tokens": 10_000}).run("rebuild")
    assert site.status()["tokens"] <= 10_000
    assert site.score(unseen("ham")) < 0 < site.score(unseen("sure-spam"))


def test_trainers_take_turns(stored):
    messages = fixture_mail("spam")[:6]
    trainers = [
        subprocess.Popen(stored.command("train", "--spam", "-"), stdin=subprocess.PIPE) for _ in messages
    ]
    for trainer, raw in zip(trainers, messages, strict=True):
        trainer.stdin.write(raw)
        trainer.stdin.close()
    assert [trainer.wait() for trainer in trainers] == [0] * 6
    assert stored.status()["spam"] == 6
