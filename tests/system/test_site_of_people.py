"""Whole sites with aliases, forwards and a list: each person alone is told of their own mail."""

import os
import re
from contextlib import ExitStack
from email import message_from_bytes
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from browser import digest_part, link_in, link_of, with_page
from installation import numbered, unseen
from mail_sites import step
from servers.dovecot import Dovecot
from servers.mlmmj import Mlmmj
from servers.postfix import Postfix, table
from servers.postsrsd import PostSrsd
from servers.process import free_port, is_listening, output_of, wait_for
from servers.sendmail import Sendmail
from servers.smtp import INSIDE

ANN, BOB, CAROL, PAT = (f"{name}@example.com" for name in ("ann", "bob", "carol", "pat"))
LIST, TEAM = "talk@example.com", "team@example.com"
AWAY, GUEST, SUBSCRIBER = (f"{name}@outside.example" for name in ("carol", "guest", "subscriber"))
VIRTUAL = f"""\
@alias.example @example.com
@catch.example {BOB}
sales@example.com {ANN}
{CAROL} {AWAY}
{TEAM} {ANN}, {BOB}, {GUEST}
postmaster@example.com {PAT}
"""
browse = build_opener(ProxyHandler({})).open


def spam(case, to):
    raw = re.sub(
        rb"(?m)^To: .*\n", b"", numbered(unseen("sure-spam"), int.from_bytes(case.encode())), count=1
    )
    return f"To: {to[0]}\n".encode() + raw.replace(b"Subject: ", f"Subject: case-{case} ".encode(), 1)


def cases_in(text):
    return sorted(set(re.findall(r"case-(\w+)", text)))


def hold_all(site, mta, cases):
    """Send one spam for each case, and return its id in the quarantine."""
    for case, to in cases.items():
        mta.send(spam(case, to), to)
    wait_for(lambda: len(site.held()) == len(cases), explain=lambda: site.log)
    return {cases_in(message["subject"])[0]: message["id"] for message in site.held()}


def release_all(link, ids):
    form = urlencode({"action": "release", "id": list(ids.values())}, True).encode()
    return browse(link, form).read().decode()


class Mailboxes:
    """The mail that has reached each of Dovecot's users, and each address behind the sink."""

    def __init__(self, mta, sink, dovecot=None):
        self._mta, self._sink, self._dovecot, self._seen = mta, sink, dovecot, set()

    def new(self):
        wait_for(self._mta.is_idle, explain=lambda: self._mta.log)
        mail = [(to, n, each.raw) for n, each in enumerate(self._sink.messages) for to in each.recipients]
        for user in self._dovecot.users if self._dovecot else ():
            mail += [(user, n, raw) for n, raw in enumerate(self._dovecot.messages(user))]
        new = {}
        for to, number, raw in mail:
            if (to, number) not in self._seen:
                self._seen.add((to, number))
                new.setdefault(to, []).append(raw)
        return new

    def new_cases(self):
        """A message that came twice is listed twice."""
        return {
            to: sorted(cases_in(message_from_bytes(raw)["Subject"])[0] for raw in mail)
            for to, mail in self.new().items()
        }


def links_of_digests(site, mailboxes, expected):
    """Check that exactly these mailboxes get one digest each, with exactly these cases, as on their page."""
    assert mailboxes.new() == {}
    site.run("quarantine", "digest")
    digests = mailboxes.new()
    assert {to: [cases_in(digest_part(raw)) for raw in mail] for to, mail in digests.items()} == {
        to: [cases] for to, cases in expected.items()
    }
    links = {to: link_in(raw) for to, [raw] in digests.items()}
    assert {to: cases_in(browse(link).read().decode()) for to, link in links.items()} == expected
    site.run("quarantine", "digest")
    assert mailboxes.new() == {}
    return links


def test_postfix_with_dovecot_postsrsd_and_mlmmj(trained, sink):
    site, folder = trained, trained.folder
    with_page(site)
    with ExitStack() as stack:
        dovecot = stack.enter_context(Dovecot(dict.fromkeys([ANN, BOB, PAT], "secret")))
        mlmmj = Mlmmj(folder / "lists", LIST)
        users = "".join(f"{user} OK\n" for user in dovecot.users)
        main_cf = f"""{stack.enter_context(PostSrsd()).main_cf}
relay_domains =
recipient_delimiter = +
virtual_alias_domains = alias.example catch.example
virtual_alias_maps = {table(folder, "virtual", VIRTUAL + mlmmj.virtual)}
virtual_mailbox_domains = example.com
virtual_mailbox_maps = {table(folder, "mailboxes", users)}
virtual_transport = lmtp:inet:[127.0.0.1]:{dovecot.lmtp_port}
transport_maps = {table(folder, "transport", mlmmj.transport)}
mlmmj_destination_recipient_limit = 1
"""
        postfix = stack.enter_context(Postfix("", sink.port, main_cf=main_cf, master_cf=mlmmj.master_cf))
        mlmmj.create(postfix.smtp_port, [SUBSCRIBER])
        mailboxes = Mailboxes(postfix, sink, dovecot)
        # Mail that is forwarded gets a return path at this site, to which anyone can write.
        postfix.send(unseen("ham"), [CAROL], source=INSIDE)
        return_path = sink.wait().sender
        assert return_path.startswith("SRS0=") and list(mailboxes.new()) == [AWAY]

        site.configure(mta={"postfix": str(postfix.config_dir)})
        lines = step(site.run("init", "--postfix", postfix.config_dir), "main.cf")
        output_of("sh", "-ec", "\n".join(lines), env={"PATH": f"{os.environ['PATH']}:/usr/sbin"})
        wait_for(lambda: is_listening(site.release_port))
        stack.enter_context(site.serving())
        cases = {
            "plus": ["ann+shop@example.com", "Ann+news@example.com", "sales@example.com"],
            "domain": ["ann@alias.example"],
            "team": [TEAM],
            "overlap": ["team@alias.example", "bob+x@example.com"],
            "catch": ["one@catch.example", "two@catch.example"],
            "forward": [CAROL],
            "list": [LIST],
            "srs": [return_path],
            "own": [PAT],
        }
        ids = hold_all(site, postfix, cases)
        mine = {
            ANN: ["domain", "overlap", "plus", "team"],
            BOB: ["catch", "overlap", "team"],
            AWAY: ["forward"],
        }
        links = links_of_digests(site, mailboxes, mine | {PAT: ["list", "overlap", "own", "srs", "team"]})
        for address in TEAM, LIST, return_path.lower():  # Format 1 mailed links for such addresses.
            assert cases_in(release_all(link_of(site, address), ids)) == []
        assert mailboxes.new() == {}

        for person, theirs in mine.items():
            release_all(links[person], ids)
            assert mailboxes.new_cases() == {person: theirs}
        assert f"to {LIST}" in browse(links[PAT]).read().decode()
        release_all(links[PAT], ids)
        wait_for(lambda: sink.matching(b"case-list"), explain=lambda: postfix.log)
        assert mailboxes.new_cases() == {
            PAT: ["own"],
            GUEST: ["overlap", "team"],
            SUBSCRIBER: ["list"],
            "sender@example.org": ["srs"],
        }
        assert site.held() == []


def test_sendmail_with_its_aliases_and_virtusertable(trained, sink):
    site, port = trained, free_port()
    with_page(site)
    aliases = {
        "sales@example.com": [ANN],
        TEAM: [ANN, BOB, GUEST],
        CAROL: [AWAY],
        "postmaster@example.com": [PAT],
    }
    mc = "\n".join(step(site.run("init", "--sendmail"), "sendmail.mc"))
    mc = mc.replace("Name=MTA, Port=smtp", f"Name=ours, Addr=127.0.0.1, Port={port}")
    with Sendmail("", sink.port, aliases=aliases, mc=mc) as sendmail:
        site.configure(mta={"sendmail": str(sendmail.config_path)})
        sendmail.smtp_port = port
        wait_for(lambda: is_listening(site.release_port))
        with site.serving():
            cases = {"alias": ["sales@example.com", ANN], "team": [TEAM], "forward": [CAROL]}
            ids, mailboxes = hold_all(site, sendmail, cases), Mailboxes(sendmail, sink)
            mine = {ANN: ["alias", "team"], BOB: ["team"], AWAY: ["forward"]}
            links = links_of_digests(site, mailboxes, mine | {PAT: ["team"]})
            for person, theirs in mine.items():
                release_all(links[person], ids)
                assert mailboxes.new_cases() == {person: theirs}
            release_all(links[PAT], ids)
            assert mailboxes.new_cases() == {GUEST: ["team"]}
