"""Held mail goes by person: whose each copy is, how it is found and released, and who is credited."""

import io
import time
from contextlib import closing
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from browser import hold, link_of, with_page
from installation import numbered, unseen
from servers.postfix import Postfix, table
from servers.process import wait_for
from servers.sink import Sink
from spamicity.feedback.reports import learn_reports, spool_report
from spamicity.people.names import resolve_names
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.destinations import find_destinations
from spamicity.quarantine.envelope import Envelope, new_id
from spamicity.quarantine.maildir import Maildir
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState

ANN, BOB, PAT, TEAM = (f"{name}@example.com" for name in ("ann", "bob", "pat", "team"))
GUESTS = ["one@outside.example", "two@outside.example"]
VIRTUAL = f"""\
@alias.example @example.com
sales@example.com {ANN}
{TEAM} {ANN}, {BOB}, {", ".join(GUESTS)}
crew@example.com {BOB}, {GUESTS[0]}
ann+list@example.com {", ".join(GUESTS)}
postmaster@example.com {PAT}
root@example.com {PAT}
"""
browse = build_opener(ProxyHandler({})).open


@pytest.fixture(scope="module")
def postfix():
    with Postfix(main_cf="recipient_delimiter = +\n") as server:
        yield server


def use_aliases(site, postfix, text):
    postfix.command("postconf", "-e", f"virtual_alias_maps = {table(site.folder, 'virtual', text)}")


@pytest.fixture
def route(site, postfix):
    """The site resolves by Postfix's tables, and releases to this sink, which shows the bare envelope."""
    use_aliases(site, postfix, VIRTUAL)
    site.configure(mta={"postfix": str(postfix.config_dir)})
    with Sink(site.release_port) as sink:
        yield sink


def delivered(route):
    recipients = sorted(to for message in route.messages for to in message.recipients)
    route.messages.clear()
    return recipients


def owners(site, id):
    with Quarantine(site.settings) as quarantine:
        return {copy.recipient: copy.owner for copy in quarantine.copies(id)}


def test_each_person_has_one_copy_and_gets_it_once(stored, route):
    to = ["Sales@example.com", "ann+x@alias.example", TEAM, "crew@example.com", "ann+list@example.com"]
    id = hold(stored, "hello", to)
    expected = {ANN: ANN, BOB: BOB, "ann+list@example.com": "", "crew@example.com": "", TEAM: ""}
    assert owners(stored, id) == expected
    assert f"to <{BOB}>: held; it came to crew@example.com, {TEAM}" in stored.run("quarantine", "show", id)
    stored.run("quarantine", "release", id, "--to", "bob+y@alias.example")
    assert delivered(route) == [BOB]
    stored.run("quarantine", "release", id)
    assert delivered(route) == ["ann+list@example.com", "ann+x@alias.example", *GUESTS]


def test_search_goes_by_person_alias_and_domain(stored, route):
    for subject, to in ("own", "ann+x@alias.example"), ("team", TEAM), ("bob's", BOB):
        hold(stored, subject, [to])
    for to, subjects in {
        "Sales+y@example.com": ["team", "own"],
        BOB: ["bob's", "team"],
        "team+z@alias.example": ["team"],
        "@alias.example": ["own"],
        "crew@example.com": [],
        "ann+list@example.com": [],
    }.items():
        assert [each["subject"] for each in stored.held("--to", to)] == subjects, to
    stored.run("quarantine", "confirm", "--all", "--to", TEAM)
    assert [each["subject"] for each in stored.held()] == ["bob's", "own"]


def test_a_member_that_is_refused_is_tried_again_alone(site, route):
    id = hold(site, "hello", [TEAM])
    route.refused_recipients[GUESTS[0]] = "450 Later"
    assert f"still held for {GUESTS[0]}" in site.fails("quarantine", "release", id)
    assert delivered(route) == [ANN, BOB, GUESTS[1]]
    route.refused_recipients.clear()
    site.run("quarantine", "release", id)
    assert delivered(route) == [GUESTS[0]]


def test_a_release_never_follows_an_alias_to_someone_new(site, postfix, route):
    first, second = hold(site, "first", ["sales@example.com"]), hold(site, "second", [ANN])
    site.held()
    use_aliases(site, postfix, f"sales@example.com {BOB}\n")
    site.run("quarantine", "release", first)
    assert delivered(route) == [ANN]
    use_aliases(site, postfix, f"{ANN} {BOB}\n")
    assert "no longer that person's address" in site.fails("quarantine", "release", second)
    assert delivered(route) == []


def test_a_member_gets_the_original_recipient_and_sends_no_notice_of_success(site, route):
    recipient = Recipient(b"Team+a=b@example.com", (b"NOTIFY=SUCCESS,FAILURE",))
    envelope = Envelope(new_id(), time.time(), b"4A1B", 9.0, b"a@example.org", [], [recipient])
    Maildir(site.state_dir).hold(envelope, io.BytesIO(b"Received: from client\r\n\r\nHi\r\n"), b"mx")
    with Quarantine(site.settings) as quarantine:
        [to] = find_destinations(quarantine.directory, envelope, quarantine.copy(envelope.id, BOB))
    assert to.recipient == Recipient(
        BOB.encode(), (b"NOTIFY=FAILURE", b"ORCPT=rfc822;Team+2Ba+3Db@example.com")
    )


def test_copies_wait_for_a_table_and_keep_what_happened_meanwhile(site, postfix, route):
    postfix.command("postconf", "-e", f"virtual_alias_maps = hash:{site.folder}/missing")
    id = hold(site, "waiting", [TEAM, "sales@example.com", PAT])
    with_page(site)
    listed = site.attempt("quarantine", "list")
    assert "waiting" in listed.out and f"hash:{site.folder}/missing cannot be read" in listed.err
    with site.serving():
        site.wait_for_log("in nobody's digest or link")
        assert "waiting" not in browse(link_of(site, PAT)).read().decode()
        site.run("quarantine", "release", id, "--to", TEAM)
        use_aliases(site, postfix, VIRTUAL)
        site.wait_for_log("finding the owners of held mail works again")
    assert site.held()[0]["copies"] == {ANN: "released", BOB: "released", TEAM: "released", PAT: "held"}
    assert delivered(route) == [TEAM]


def test_copies_under_addresses_keep_their_reviews_and_digests(stored, route):
    """Format 1's rows are unresolved copies that have such a past."""
    id = hold(stored, "old", ["ann+x@example.com", "sales@example.com", "bob+y@example.com"])
    with closing(Quarantine(stored.settings)) as quarantine:
        quarantine.index_arrivals()
        quarantine.index.review(id, "sales@example.com", CopyState.RELEASED, "root")
        quarantine.index.run("UPDATE held_copies SET digested_at = 5 WHERE recipient LIKE 'bob%'")
        quarantine.resolve_copies()
        copies = [(each.owner, each.state, each.reviewer, each.digested_at) for each in quarantine.copies(id)]
    assert copies == [(ANN, "released", "root", None), (BOB, "held", None, 5)]


def test_a_lost_index_is_rebuilt_by_person(site, route):
    id = hold(site, "hello", ["crew@example.com"])
    before = owners(site, id)
    for path in site.state_dir.glob("held.db*"):
        path.unlink()
    site.run("quarantine", "reindex")
    assert owners(site, id) == before == {BOB: BOB, "crew@example.com": ""}


def test_a_reviewer_decides_on_escalated_copies_under_their_own_name(stored, route):
    id = hold(stored, "escalated", [ANN, BOB])
    with_page(stored)
    with Quarantine(stored.settings) as quarantine:
        quarantine.index.run("UPDATE held_copies SET is_escalated = 1 WHERE recipient = ?", [BOB])
    with stored.serving():
        link = link_of(stored, PAT)
        for page in link, f"{link}/{id}":
            text = browse(page).read().decode()
            assert f"to {BOB}" in text and ANN not in text
        for only in ANN, BOB:
            browse(link, urlencode({"action": "release", "id": id, "only": only}).encode())
        wait_for(lambda: PAT in stored.run("undo", "--dry-run"))
    assert delivered(route) == [BOB]
    assert stored.held()[0]["copies"] == {ANN: CopyState.HELD, BOB: CopyState.RELEASED}


def test_one_person_is_one_reporter(site, postfix, route):
    site.run("train", "--by", "root", "--ham", "-", input=unseen("ham"))
    site.run("train", "--by", "ann+old@example.com", "--ham", "-", input=numbered(unseen("ham"), 9))
    site.configure(reports={"per_day": 3})
    for number, reporter in enumerate(
        ["ann+x@example.com", "Ann@alias.example", "ann", "sales@example.com", PAT]
    ):
        spool_report(site.settings, numbered(unseen("sure-spam"), number), True, reporter, "forwarded")
    learn_reports(site.settings)
    assert f"0 ham       3 spam  {ANN}" in site.run("undo", "--dry-run")
    for who in "ann", "sales+y@example.com":
        assert "4 would be undone" in site.run("undo", "--dry-run", "--by", who)
    # Pat gets root's mail, but the site's training is not one of Pat's reports.
    assert "1 undone" in site.run("undo", "--by", PAT)
    assert "root" in site.run("undo", "--dry-run")


def test_a_login_is_not_taken_for_whoever_has_the_catch_all(site, postfix, route):
    use_aliases(site, postfix, f"@mail.example.com {PAT}\n@example.com {PAT}\n{PAT} {PAT}\n")
    assert resolve_names(site.settings, ["spamd"])["spamd"].name == "spamd"


def test_doctor_asks_the_tables_as_the_daemons_user_and_wants_a_reviewer(site, postfix, route):
    def finding():
        lines = site.attempt("doctor").out.splitlines()
        return next(line for line in lines if line.split()[1] == "people")

    site.run("init", "--user", "nobody")
    assert finding().startswith("ok") and PAT in finding()
    (site.folder / "virtual.db").chmod(0o600)
    assert f"as nobody, the table hash:{site.folder}/virtual cannot be read" in finding()
    (site.folder / "virtual.db").chmod(0o644)
    site.configure(digest={"reviewer": "ann+list@example.com"})
    assert "nobody reviews the held mail of lists" in finding()
