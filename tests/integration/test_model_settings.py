"""Only `rebuild` and the daemon apply new model settings. Everything else uses the stored model's."""

import signal

import pytest
from msgspec.structs import replace

from hosts import novel, teach
from installation import FIXTURES, Installation, unseen
from lessons import scores
from servers.process import scratch_folder, wait_for
from spamicity.api import Classifier
from spamicity.feedback.reports import spool_report
from spamicity.store.ledger import Ledger
from spamicity.store.snapshot import snapshot_path
from spamicity.tokenizer import tokens

OTHER = {"kind": "multinomial"}
MESSAGE = FIXTURES / "unseen" / "spam.eml"
NOTICE = "model stays in use, though it was made with other settings (model.kind)"


def state(site):
    with Ledger(site.settings) as ledger:
        return ledger.state()


def pretend_tokens_version(site, version):
    with Ledger(site.settings) as ledger:
        ledger.set_state(replace(ledger.state(), tokens_version=version))
    snapshot_path(site.state_dir).unlink()


def test_commands_that_read_change_nothing_and_say_so(trained):
    before = state(trained), scores(trained), snapshot_path(trained.state_dir).read_bytes()
    trained.configure(model=OTHER)
    for command in ["score", MESSAGE], ["explain", MESSAGE], ["filter"], ["status"]:
        done = trained.attempt(*command, input=unseen("ham"))
        assert (done.returncode, (done.out + done.err).count(NOTICE)) == (0, 1), command
    assert trained.status()["kind"] == "weighted"
    assert (state(trained), scores(trained), snapshot_path(trained.state_dir).read_bytes()) == before


def test_commands_that_write_keep_the_stored_settings_until_rebuild(stored):
    stored.train_on_fixtures().configure(model=OTHER)
    train = ["train", "--spam", MESSAGE]
    teach(stored, [novel(1)], reporter="ann")
    for command in train, ["forget", MESSAGE], ["retrain"], ["undo", "--by", "ann"]:
        done = stored.attempt(*command)
        assert (done.returncode, done.err.count(NOTICE)) == (0, 1), done.err
        assert state(stored).model_settings.kind == "weighted"
    assert stored.attempt("rebuild").err == ""
    assert (stored.status()["kind"], stored.status()["mismatch"]) == ("multinomial", None)


def test_the_api_keeps_the_stored_settings(trained):
    before = Classifier(trained.config).score(unseen("ham"))
    classifier = Classifier(trained.configure(model=OTHER).config)
    assert classifier.score(unseen("ham")) == before
    assert classifier.learn(spam=[novel(1)]) == {"learned": 1}
    assert classifier.forget([novel(1)]) == {"forgotten": 1}
    assert state(trained).model_settings.kind == "weighted"


def test_an_empty_ledger_takes_the_settings(site):
    site.run("rebuild")
    status = site.configure(model=OTHER).status()
    assert (status["kind"], status["mismatch"]) == ("multinomial", None)
    assert site.attempt("train", "--spam", MESSAGE).err == ""
    assert state(site).model_settings.kind == "multinomial"


def test_an_upgrade_of_the_tokens_rebuilds_with_the_stored_settings(trained):
    before = scores(trained)
    pretend_tokens_version(trained, tokens.VERSION - 1)
    trained.configure(model=OTHER)
    with Ledger(trained.settings) as ledger, ledger.writing():
        assert scores(trained) == before
    assert scores(trained) == before
    assert (state(trained).tokens_version, state(trained).model_settings.kind) == (tokens.VERSION, "weighted")


def test_a_host_that_awaits_its_upgrade_does_not_rebuild_the_newer_model(trained):
    pretend_tokens_version(trained, tokens.VERSION + 1)
    generation = state(trained).generation
    trained.run("train", "--spam", MESSAGE)
    assert trained.score(unseen("ham")) < 0 < trained.score(unseen("spam"))
    assert (state(trained).tokens_version, state(trained).generation) == (tokens.VERSION + 1, generation)


def test_the_daemon_applies_them_at_a_start_and_at_a_reload_that_succeeds(trained):
    with trained.configure(model=OTHER).serving() as daemon:
        assert state(trained).model_settings.kind == "multinomial"
        trained.configure(model={"kind": "bernoulli"})
        daemon.send_signal(signal.SIGHUP)
        trained.wait_for_log("reloaded")
        assert state(trained).model_settings.kind == "bernoulli"
        trained.configure(model={}, metrics={"listen": f"unix:{trained.folder}/missing/socket"})
        daemon.send_signal(signal.SIGHUP)
        trained.wait_for_log("the old settings stay in force")
        assert state(trained).model_settings.kind == "bernoulli"


def test_a_daemon_with_the_old_settings_learns_into_the_new_model(site, postgresql):
    site.configure(database=postgresql.create_database()).train_on_fixtures()
    with site.serving(), scratch_folder() as folder:
        Installation(folder, database=site.values["database"], model=OTHER).run("rebuild")
        before = state(site)
        spool_report(site.settings, novel(1), True, "ann@example.com", "forwarded")
        wait_for(lambda: state(site).last_seq > before.last_seq)
        assert state(site).model_settings.kind == "multinomial"
    assert NOTICE in site.log


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ({"kind": "bernoulli", "stop_words": ["elvish"]}, "'elvish' is no language"),
        ({"prior": 0.2}, "needs `kind"),
    ],
)
def test_settings_that_cannot_work_are_refused(site, model, complaint):
    assert complaint in site.configure(model=model).fails("status")


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli", "weighted"])
def test_a_change_of_kind_is_rebuilt_from_the_ledger_and_explained(trained, kind):
    trained.configure(model={"kind": kind}).run("rebuild")
    assert trained.status()["kind"] == kind
    [explained] = trained.json_lines("explain", "--json", "-", input=unseen("sure-spam"))
    assert trained.score(unseen("ham")) < 0
    assert explained["verdict"] == "spam"
    assert sum(each["contribution"] for each in explained["tokens"]) == pytest.approx(explained["score"])
