"""How `why` finds verdicts."""

import re
import time

from browser import hold
from installation import HOLD_SURE_SPAM, numbered, unseen
from servers.process import wait_for
from spamicity.store.history import History, Record, id_at

ANN, BOB = "ann@example.com", "bob@example.com"


def verdict(queue_id, hours_ago, sender, recipients, action="pass", **more):
    id = id_at(time.time() - 3600 * hours_ago)
    return Record(
        id, queue_id, "192.0.2.1", sender, recipients, "Hi", None, None, "", action, "", "", b"", **more
    )


def found(site, *arguments):
    return re.findall(r"(?m)^(\w+)  \d.*  client", site.run("why", *arguments))


def test_by_sender_recipient_and_message_id(stored):
    stored.configure(people={ANN: ["sales@example.com"]})
    with History(stored.settings) as history:
        history.add(
            [
                verdict("A", 0.1, "News@Shop.example", ANN, message_id="<a_1@shop.example> (added)"),
                verdict("B", 2, "x@shop.example", f"{BOB} ann+shop@example.com", message_id="bare@host"),
                verdict("C", 300, "news@shop.example", "sales@example.com", message_id="<a_12@shop.example>"),
                verdict("D", 3, "news@workshop.example", f'jo{ANN} "a {ANN} b"@example.com'),
                verdict("E", 4, ANN, BOB),
                verdict("Expired", 400, "news@shop.example", ANN),
            ]
        )
    assert found(stored, "--to", "Sales@example.com") == ["A", "B", "C"]
    assert found(stored, "--to", ANN, "--from", "news@shop.example") == ["A", "C"]
    assert found(stored, "--from", "shop.example", "--limit", 2) == ["A", "B"]
    assert found(stored, ANN) == ["A", "B", "E", "C"]
    assert found(stored, "a_1@shop.example") == ["A"]
    assert found(stored, "<bare@host>") == ["B"]
    assert "no verdict on mail from %" in stored.fails("why", "--from", "%")
    assert "no verdict on" in stored.fails("why", "999999999999.0123456789ab")
    assert "give either" in stored.fails("why")


def test_a_held_id_finds_a_verdict_that_was_recorded_without_one(site):
    id = hold(site, "old")
    site.run("quarantine", "reindex")
    with History(site.settings) as history:
        history.add([verdict("4A1B", 0, "bounce@example.org", ANN, "quarantine")])
    assert found(site, id) == ["4A1B"]


def test_the_daemon_records_the_held_id_and_the_message_id(stored):
    stored.train_on_fixtures().configure(costs=HOLD_SURE_SPAM)
    with stored.serving():
        for number in 1, 2:
            stored.send(numbered(unseen("sure-spam"), number), queue_id="REUSED")
        wait_for(lambda: stored.attempt("why", "2@numbered.example").returncode == 0)
    id = stored.held()[-1]["id"]
    output = stored.run("why", id)
    assert output == stored.run("why", "<1@numbered.example>")
    assert f"message id: <1@numbered.example>\nheld as {id}\n" in output
