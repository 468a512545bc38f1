"""Stores a lived-in state folder of this checkout, which the tests then open in every later release.

    python tests/support/keep_release.py tests/released/NAME.tar.xz

Run it once for each format that is released, before the format changes again.
"""

import json
import sys
import tarfile

from hosts import rows
from installation import FIXTURES, HOLD_SURE_SPAM, Installation, numbered, unseen
from servers.process import scratch_folder, wait_for
from servers.sink import Sink
from spamicity.feedback.reports import learn_reports, spool_report
from spamicity.store.schema import HELD, LEDGER

LISTS = "lessons waiting", "senders list", "taste list --for bo@example.com"
TABLES = "answers", "correspondents", "digest_choices", "digests"  # No command lists these.


def live_in(site):
    site.train_on_fixtures()
    with site.serving():
        site.send(unseen("ham"), queue_id="PASSED")
        sent = unseen("ham").replace(b"\nSubject:", b"\nIn-Reply-To: <question@example.org>\nSubject:")
        site.send(
            sent,
            sender="ann@example.com",
            recipients=["friend@example.org"],
            macros={"{auth_authen}": "ann@example.com"},
        )
        wait_for(lambda: rows(site, HELD, "SELECT * FROM correspondents"))
        for number in range(3):
            site.send(numbered(unseen("sure-spam"), number), recipients=["ann@example.com", "bo@example.com"])
    released, confirmed, _ = site.held()
    site.run("quarantine", "confirm", confirmed["id"])
    site.run("quarantine", "release", released["id"], "--to", "ann@example.com")
    site.run("train", "--ham", FIXTURES / "unseen/ham-de.eml", "--spam", FIXTURES / "unseen/spam-ru.eml")
    site.run("forget", FIXTURES / "unseen/spam-ru.eml")
    site.run("senders", "allow", "friend@example.org", "--for", "ann@example.com")
    site.run("quarantine", "frequency", "weekly", "--for", "bo@example.com")
    site.run("quarantine", "digest")
    spool_report(site.settings, numbered(unseen("ham"), 1), True, "bo@example.com", "mail")
    learn_reports(site.settings)
    site.run("backup", site.folder / "backup")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


with scratch_folder() as folder:
    site = Installation(folder, costs=HOLD_SURE_SPAM, history={"keep_days": 36500}, verifier="mx.example.com")
    with Sink(site.release_port):
        live_in(site)
    status = site.status()
    facts = {
        "held": site.held("--state", "any"),
        "why": site.run("why", "PASSED").splitlines()[1:],  # The first has the local time.
        "lists": {command: site.json_lines(*command.split(), "--json") for command in LISTS},
        "rows": {table: len(rows(site, HELD, f"SELECT * FROM {table}")) for table in TABLES},
        "tombstones": len(rows(site, LEDGER, "SELECT * FROM tombstones")),
        "status": {name: status[name] for name in ("ham", "spam", "stage", "held")},
    }
    (folder / "facts.json").write_text(json.dumps(facts))
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        for name in "state", "backup", "facts.json":
            archive.add(folder / name, name, filter=without_owner)
