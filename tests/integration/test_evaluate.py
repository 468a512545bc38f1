import random

import pytest

from installation import FIXTURES, fixture_mail, unseen
from lessons import more
from spamicity.classifier.lessons import Trust
from spamicity.evaluation.figures import Rate
from spamicity.evaluation.samples import from_sources
from spamicity.evaluation.simulation import Simulator
from spamicity.mail.canonical import canonical
from spamicity.mailboxes.sources import Source
from spamicity.training.loading import load_model
from spamicity.training.tokenizing import hash_tokens
from spamicity.training.trainer import LabelledMessage, open_trainer

FOLDERS = "--ham", FIXTURES / "ham.mbox", "--spam", FIXTURES / "spam.mbox"


def indexed(site, mail):
    for number, (_, raw) in enumerate(mail):
        (site.folder / f"{number}.eml").write_bytes(raw)
    index = site.folder / "index"
    index.write_text("".join(f"{label} {number}.eml\n" for number, (label, _) in enumerate(mail)))
    return index


def alternating():
    pairs = zip(fixture_mail("ham"), fixture_mail("spam"), strict=True)
    return [each for ham, spam in pairs for each in (("ham", ham), ("spam", spam))]


def results(site, *options):
    path = site.folder / "results"
    site.run("evaluate", *options, "--results", path)
    return [(label, float(s), verdict) for label, s, verdict in map(str.split, path.read_text().splitlines())]


@pytest.mark.parametrize("kind", ["weighted", "multinomial"])
def test_a_split_scores_as_the_trained_product_does(site, kind):
    site.configure(model={"kind": kind})
    mail = alternating()
    tested = results(site, "--index", indexed(site, mail), "--split", "50%")
    site.run("train", "--index", indexed(site, mail[:45]))
    scored = site.json_lines("score", "--json", "--index", indexed(site, mail[45:]))
    assert [each[1] for each in tested] == pytest.approx([each["score"] for each in scored], abs=1e-3)
    assert [each[2] == "spam" for each in tested] == [each["verdict"] == "spam" for each in scored]


def test_online_scores_each_message_before_it_is_learned(site):
    mail = [*alternating(), ("spam", b""), ("spam", unseen("spam"))]
    lines = results(site, "--index", indexed(site, mail))
    assert [line[0] for line in lines] == [label for label, _ in mail]
    mail[-1] = ("ham", unseen("spam"))
    assert results(site, "--index", indexed(site, mail))[-1][1] == lines[-1][1]
    assert not site.state_dir.exists()


def test_noise_is_the_yardsticks(site):
    mail, dice = alternating(), random.Random(0)
    noisy = results(site, "--index", indexed(site, mail), "--noise", "0.2")
    other = {"ham": "spam", "spam": "ham"}
    flipped = [(other[label] if dice.random() < 0.2 else label, raw) for label, raw in mail]
    assert [line[0] for line in noisy] == [label for label, _ in mail]
    assert [line[1] for line in noisy] == [
        line[1] for line in results(site, "--index", indexed(site, flipped))
    ]


def test_the_ledger_gives_what_its_folders_give_and_stays_as_it_was(trained):
    before = trained.status()
    assert sorted(results(trained)) == sorted(results(trained, *FOLDERS))
    assert trained.status() == before


def test_it_prints_the_counts_of_its_results_and_says_that_they_are_few(site):
    out = site.run(
        "evaluate", *FOLDERS, "--split", "0.2", "--per-week", "720", "--report", site.folder / "r.html"
    )
    missed = sum(
        label != verdict for label, _, verdict in results(site, *FOLDERS, "--split", "0.2") if label == "spam"
    )
    [line] = [line for line in out.splitlines() if line.split()[:3] == ["tag", "spam", "missed"]]
    assert missed > 0
    assert f" {missed} of 36 " in line
    assert line.endswith(f" {missed * 10:.1f}")
    assert "The evidence is thin: with 36 ham" in out
    assert "<svg" in (site.folder / "r.html").read_text()


def test_a_wrong_label_is_listed_even_if_it_came_first(site):
    out = site.run("evaluate", "--index", indexed(site, [("ham", unseen("sure-spam")), *alternating()]))
    assert out.split("Likely mislabelled")[1].splitlines()[1].endswith("/0.eml")


def test_learning_only_mistakes_changes_nothing_during_the_warm_up(site):
    every, mistakes = results(site, *FOLDERS), results(site, *FOLDERS, "--mistakes-only")
    assert every[:10] == mistakes[:10]
    assert every[-1] != mistakes[-1]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ((), "nothing has been learned yet"),
        (FOLDERS[:2], "there is no spam"),
        ((*FOLDERS, "--split", "1"), "leaves nothing to score"),
        ((*FOLDERS, "--results", "/nonexistent/results"), "there is no folder"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(site, options, complaint):
    assert complaint in site.fails("evaluate", *options)


def test_intervals_are_wilsons():
    assert Rate(0, 10).interval == pytest.approx((0, 0.2775), abs=1e-4)
    assert Rate(5, 10).interval == pytest.approx((0.2366, 0.7634), abs=1e-4)


def test_the_simulator_and_the_trainer_make_the_same_model(site):
    """Spam comes first to cause replays. Then come a report, a relabelling and a repeat."""
    settings, (ham, spam) = site.settings, (more(label, 30) for label in ("ham", "spam"))
    batches = [([(True, raw) for raw in spam[:20]], Trust.FILED)]
    batches += [([(False, raw)], Trust.FILED) for raw in ham]
    batches += [([(True, spam[20])], Trust.REPORTED), ([(True, ham[-1]), (False, ham[0])], Trust.FILED)]
    simulator = Simulator(settings)
    [probe] = from_sources([(True, Source("", data=spam[-1]))], settings)
    for batch, trust in batches:
        simulator.learn(
            from_sources([(label, Source("", data=raw)) for label, raw in batch], settings), trust
        )
        messages = [
            LabelledMessage(canonical(raw, settings.site), label, trust, "train", "") for label, raw in batch
        ]
        with open_trainer(settings) as trainer:
            trainer.learn(messages, explicit=True)
        model = load_model(settings)
        assert (model.lessons, model.calibration) == (simulator.model.lessons, simulator.model.calibration)
        hashes = hash_tokens(model, canonical(spam[-1], settings.site))
        assert model.weigh(hashes).score == simulator.classify(probe).score
