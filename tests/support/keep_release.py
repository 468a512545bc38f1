"""Stores a lived-in state folder of this checkout, which the tests then open in every later release.

    python tests/support/keep_release.py tests/released/NAME.tar.xz

Run it once for each format that is released, before the format changes again.
"""

import json
import sys
import tarfile

from installation import FIXTURES, HOLD_SURE_SPAM, Installation, numbered, unseen
from servers.process import scratch_folder
from servers.sink import Sink
from spamicity.store.held import HeldIndex
from spamicity.store.sender_rules import SenderRule, SenderRules


def live_in(site):
    site.train_on_fixtures()
    with site.serving():
        site.send(unseen("ham"), queue_id="PASSED")
        for number in range(3):
            site.send(numbered(unseen("sure-spam"), number), recipients=["ann@example.com", "bo@example.com"])
    released, confirmed, _ = site.held()
    site.run("quarantine", "confirm", confirmed["id"])
    site.run("quarantine", "release", released["id"], "--to", "ann@example.com")
    site.run("train", "--ham", FIXTURES / "unseen/ham-de.eml", "--spam", FIXTURES / "unseen/spam-ru.eml")
    site.run("forget", FIXTURES / "unseen/spam-ru.eml")
    with HeldIndex(site.settings) as index:
        SenderRules(index).add(SenderRule("ann@example.com", "friend@example.org", True))
    site.run("backup", site.folder / "backup")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


with scratch_folder() as folder:
    site = Installation(folder, costs=HOLD_SURE_SPAM, history={"keep_days": 36500})
    with Sink(site.release_port):
        live_in(site)
    status = site.status()
    facts = {
        "held": site.held("--state", "any"),
        "why": site.run("why", "PASSED").splitlines()[1:],  # The first has the local time.
        "status": {name: status[name] for name in ("ham", "spam", "stage", "held")},
    }
    (folder / "facts.json").write_text(json.dumps(facts))
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        for name in "state", "backup", "facts.json":
            archive.add(folder / name, name, filter=without_owner)
