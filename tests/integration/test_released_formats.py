"""What was stored with an earlier release opens whole. tests/support/keep_release.py made the archives."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from hosts import rows
from installation import FIXTURES, HOLD_SURE_SPAM, unseen
from servers.sink import Sink
from spamicity.store.schema import HELD, LEDGER

ARCHIVES = sorted((Path(__file__).parents[1] / "released").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def old(request, site):
    with tarfile.open(request.param) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # Debian 12 has no filters.
        archive.extractall(site.folder)
    site.facts = json.loads((site.folder / "facts.json").read_text())
    return site.configure(costs=HOLD_SURE_SPAM, history={"keep_days": 36500}, verifier="mx.example.com")


def is_whole(site):
    assert site.score(unseen("ham")) < 0 < site.score(unseen("spam"))
    assert site.status().items() >= site.facts["status"].items()
    assert site.held("--state", "any") == site.facts["held"]
    # Format 1 did not store the rest of a score by field, and `why` now says so.
    why = [line.replace("(all other tokens)", "(not recorded)") for line in site.facts["why"]]
    assert site.run("why", "PASSED").splitlines()[1:] == why
    assert len(rows(site, LEDGER, "SELECT * FROM tombstones")) == site.facts.get("tombstones", 1)
    assert rows(site, HELD, "SELECT pattern FROM sender_rules") == [("friend@example.org",)]
    for command, listed in site.facts.get("lists", {}).items():
        assert site.json_lines(*command.split(), "--json") == listed != []
    for table, count in site.facts.get("rows", {}).items():
        assert len(rows(site, HELD, f"SELECT * FROM {table}")) == count > 0

    site.run("train", "--ham", FIXTURES / "ham.mbox")
    assert site.status()["ham"] == site.facts["status"]["ham"]  # Its lessons are still known as the same.
    with Sink(site.release_port) as sink:
        site.run("quarantine", "release", site.facts["held"][0]["id"], "--to", "bo@example.com")
        assert unseen("sure-spam").partition(b"\n\n")[2] in sink.wait().raw.replace(b"\r\n", b"\n")


def test_the_state_folder_opens(old):
    is_whole(old)


def test_the_daemon_serves_from_it_at_once(old):
    with old.serving():
        old.send(unseen("ham"))
        old.wait_for_log("action=pass verdict=ham score=-")


def test_its_backup_restores_on_either_engine(old, stored):
    shutil.rmtree(old.state_dir)
    stored.run("restore", old.folder / "backup")
    is_whole(stored)
