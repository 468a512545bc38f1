"""After `undo`, the model is the one that never saw those lessons."""

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from installation import Installation, fixture_mail, unseen
from lessons import entries, file_into, let_days_pass, more, scores, sql
from servers.process import scratch_folder
from spamicity.feedback.reports import learn_reports, spool_report
from spamicity.filtering.scan import Scanner
from spamicity.store.ledger import Selection
from spamicity.training.loading import load_model
from spamicity.training.trainer import open_trainer

ALICE, MALLORY = "alice@example.com", "mallory@example.com"
MAIL = fixture_mail("ham")[:5] + fixture_mail("spam")[:5]


def report(site, messages, is_spam, reporter):
    for raw in messages:
        spool_report(site.settings, raw, is_spam, reporter, "test")
    learn_reports(site.settings)


def test_undoing_a_poisoner_on_every_route(stored):
    (stored.folder / "twin").mkdir()
    site, twin = stored.train_on_fixtures(), Installation(stored.folder / "twin").train_on_fixtures()
    site.configure(retrain={"spam": [f"{site.folder}/mail/{{user}}/.Junk"]})
    report(site, [*fixture_mail("ham")[:5], unseen("spam")], True, MALLORY)
    file_into(site.folder / "mail" / MALLORY / ".Junk", *more("ham", 30))
    site.run("retrain")
    site.run("lessons", "approve", "--all")
    for each in site, twin:
        report(each, [unseen("spam"), unseen("spam-ru")], True, ALICE)
    poisoned = scores(site)
    assert poisoned != scores(twin)

    listing = site.run("undo", "--by", "Mallory@Example.com", "--dry-run")
    assert listing.split() == ["0", "ham", "36", "spam", MALLORY, "36", "would", "be", "undone."]
    assert scores(site) == poisoned
    spool_report(site.settings, unseen("ham"), True, MALLORY, "test")  # Still on its way.
    done = site.attempt("undo", "--by", MALLORY)
    assert "36 undone" in done.out
    assert "Waiting lessons discarded: 1." in done.err
    assert scores(site) == scores(twin)
    assert sql(site, "SELECT COUNT(*) FROM lesson_contents") == [(92,)]

    sql(site, "DELETE FROM bookmarks")
    assert "30 refused" in site.run("retrain", "--force", "-v")
    assert scores(site) == scores(twin)
    assert "1 learned" in site.run("train", "--ham", "-", input=unseen("ham"))


def test_since_leaves_earlier_lessons(stored):
    site = stored.train_on_fixtures()
    report(site, [unseen("ham")], False, ALICE)
    let_days_pass(site, 3)
    before = scores(site)
    report(site, [unseen("spam"), unseen("spam-ru")], True, ALICE)
    assert "2 undone" in site.run("undo", "--by", ALICE, "--since", "2d")
    assert (len(entries(site)), scores(site)) == (1, before)


def test_it_asks_what_to_undo_and_says_when_nothing_matches(trained):
    before = scores(trained)
    assert "say what to undo" in trained.fails("undo")
    assert "is no time" in trained.attempt("undo", "--since", "yesterdayish").err
    for nobody in "nobody@example.com", "", "%", "' OR 1=1 --":
        assert "No lessons match" in trained.run("undo", "--by", nobody)
    assert scores(trained) == before


words = st.tuples(st.integers(0, len(MAIL) - 1), st.booleans(), st.sampled_from([ALICE, "bob", MALLORY]))


@settings(max_examples=25, phases=[Phase.generate])
@given(st.lists(st.lists(words, min_size=1, max_size=6), min_size=1, max_size=5))
def test_any_history_of_reports_can_be_undone(batches):
    def model_scores(left_out):
        with scratch_folder() as folder:
            settings = Installation(folder).settings
            for batch in batches:
                for number, is_spam, reporter in batch:
                    if reporter != left_out:
                        spool_report(settings, MAIL[number], is_spam, reporter, "test")
                learn_reports(settings)
            with open_trainer(settings) as trainer:
                trainer.undo(Selection(MALLORY))
            scanner = Scanner(load_model(settings), settings)
            return [scanner.scan(raw).verdict.score for raw in MAIL]

    assert model_scores(left_out=None) == model_scores(left_out=MALLORY)
