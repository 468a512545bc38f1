"""The daemon follows a state folder or a database that is replaced under it."""

import os
import shutil

from hosts import held_files, hold, rows, served_score, spam, teach
from installation import HOLD_SURE_SPAM, unseen
from servers.process import output_of, require, wait_for
from spamicity.store.schema import HELD, HISTORY


def test_a_folder_that_is_moved_away_is_not_made_again_and_its_replacement_is_used(trained):
    site, copy, old = trained.configure(costs=HOLD_SURE_SPAM), trained.folder / "copy", trained.folder / "old"
    shutil.copytree(site.state_dir, copy)
    score_in_copy = site.score(unseen("spam"))
    teach(site, [unseen("spam")], is_spam=False)
    with site.serving():
        later_score = served_score(site, unseen("spam"))
        assert abs(later_score - score_in_copy) > 0.1
        site.state_dir.rename(old)
        site.wait_for_log("was moved, deleted or replaced")
        site.wait_for_log("indexing held mail is failing")
        assert site.send(spam(1)).headers["X-Spam-Flag"] == "YES"
        assert served_score(site, unseen("spam")) == later_score
        assert not site.state_dir.exists()

        shutil.copytree(copy, site.state_dir)
        site.wait_for_log("reloaded")
        wait_for(lambda: site.send(spam(2)).reply == "discard")
        wait_for(lambda: rows(site, HELD, "SELECT id FROM held") == [(each,) for each in held_files(site)])
        assert abs(site.score(unseen("spam")) - score_in_copy) < 0.001
        wait_for(lambda: rows(site, HISTORY, "SELECT 1 FROM verdicts WHERE action = 'quarantine'"))
    assert not any((old / "quarantine/new").iterdir())


def test_deleted_databases_that_can_be_made_again_are(trained):
    with trained.configure(costs=HOLD_SURE_SPAM).serving():
        hold(trained, spam(1))
        for path in *trained.state_dir.glob("history.db*"), *trained.state_dir.glob("held.db*"):
            path.unlink()
        trained.wait_for_log("reloaded")
        wait_for(lambda: rows(trained, HELD, "SELECT id FROM held"))
        wait_for(lambda: trained.send(unseen("ham")) and rows(trained, HISTORY, "SELECT 1 FROM verdicts"))


def test_in_a_sandbox_that_cannot_write_to_the_new_folder_it_fails_so_that_systemd_restarts_it(trained):
    """The mounts are those of ProtectSystem=strict and StateDirectory."""
    mounts = (
        'mount --bind "$PARENT" "$PARENT" && mount --bind "$STATE" "$STATE"'
        ' && mount -o remount,bind,ro "$PARENT" && exec "$@"'
    )
    command = [require("unshare"), "--mount", "sh", "-c", mounts, "sh", *trained.command("serve")]
    trained.command = lambda _: command
    places = {
        "PARENT": trained.folder,
        "STATE": trained.state_dir,
        "NOTIFY_SOCKET": trained.folder / "notify",
    }
    output_of("cp", "-a", trained.state_dir, trained.folder / "copy")
    with trained.serving(env=os.environ | {name: str(path) for name, path in places.items()}) as daemon:
        trained.state_dir.rename(trained.folder / "old")
        (trained.folder / "copy").rename(trained.state_dir)
        assert daemon.wait(30) == 1
    assert "its replacement is read-only until a restart" in trained.log
