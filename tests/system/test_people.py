"""Addresses resolve to the people whom the real MTA delivers their mail to."""

import pwd
import subprocess
from itertools import count

import pytest

from browser import hold
from installation import unseen
from servers.postfix import Postfix, table
from servers.process import wait_for
from servers.sendmail import Sendmail
from spamicity.people.directory import Directory

ANN, BOB, CAROL = "ann@example.com", "bob@example.com", "carol@example.com"
VIRTUAL = f"""
sales@example.com {ANN}
shop@example.com Sales@Example.com
bob+ann@example.com {ANN}
@alias.example @example.com
@catch.example {BOB}
@away.example owner@outside.example
{CAROL} carol@outside.example
dora@example.com dora@example.com, dora@outside.example
team@example.com {ANN}, sales@example.com {BOB}, guest@outside.example, list@example.com
all@example.com {ANN}, {CAROL}
guests@example.com one@outside.example, two@outside.example
open@example.com open@example.com, one@outside.example, two@outside.example
tickets@example.com tickets@localhost
ping@example.com pong@example.com
pong@example.com ping@example.com
huge@example.com {", ".join(f"user{number}@example.com" for number in range(10_000))}
postmaster@example.com {BOB}
kim@müller.example {ANN}
"""
MAILBOXES = "".join(f"{name}@example.com OK\n" for name in ("ann", "bob", "dora", "open", "list"))
ALIASES = 'tickets: "|/bin/true"\nwebmaster: root\n'
SRS = "srs0=ab=cd=a.example=x@catch.example"


@pytest.fixture
def postfix(site, sink):
    folder = site.folder
    main_cf = f"""
relay_domains =
mydestination = localhost, mail.example.com
recipient_delimiter = +_
virtual_alias_domains = alias.example catch.example away.example müller.example
virtual_alias_maps = {table(folder, "virtual", VIRTUAL)}
virtual_mailbox_domains = example.com
virtual_mailbox_maps = {table(folder, "mailboxes", MAILBOXES)}
virtual_transport = smtp:[127.0.0.1]:{sink.port}
transport_maps = {table(folder, "transport", "list@example.com lists:example.com/list")}
alias_maps = {table(folder, "aliases", ALIASES, "postalias")}
"""
    master_cf = "lists unix - n n - - pipe user=nobody argv=/bin/true\n"
    with Postfix("", sink.port, main_cf=main_cf, master_cf=master_cf) as server:
        site.configure(mta={"postfix": str(server.config_dir)})
        yield server


def outcomes(site, *addresses):
    found = Directory(site.settings).resolve_many(addresses)
    return {address: (each.people, each.others, each.problem) for address, each in found.items()}


def test_postfixs_tables(site, postfix, sink):
    one_person = {
        ANN: ["Ann+x@example.com", "ann_y@example.com", "shop+z@example.com", "ann+q@alias.example"],
        BOB: ["anything@catch.example", "bob+other@example.com", "postmaster@alias.example"],
        CAROL: [CAROL, "carol+x@alias.example"],
        "dora@example.com": ["dora+x@example.com"],
        "catch-all@away.example": ["a@away.example", "b@away.example", "catch-all@away.example"],
        "root@mail.example.com": ["root@localhost", "webmaster+x@mail.example.com", "root"],
    }
    one_person[ANN] += ["bob+ann@example.com", "kim@xn--mller-kva.example"]
    for person, addresses in one_person.items():
        assert outcomes(site, *addresses) == dict.fromkeys(addresses, ((person,), (), ""))
    problems = {
        "list+subscribe@example.com": "list@example.com is a list or a program",
        "tickets@example.com": "tickets@mail.example.com is a list or a program",
        "guests@example.com": "one@outside.example is outside the site",
        "open@example.com": "open@example.com is a list or a program",
        SRS: f"{SRS} is the return path of forwarded mail (SRS)",
        "nobody-here@example.com": "nobody-here@example.com is in none of the MTA's tables",
        "customer@outside.example": "customer@outside.example is outside the site",
        "ping@example.com": "ping@example.com leads to an alias loop at ping@example.com",
        "huge@example.com": "huge@example.com has more than 1,000 members",
    }
    assert outcomes(site, *problems) == {address: ((), (), problem) for address, problem in problems.items()}
    assert outcomes(site, "all@example.com", "team@alias.example") == {
        "all@example.com": ((ANN, CAROL), (), ""),
        "team@alias.example": (
            (ANN, BOB),
            ("guest@outside.example", "list@example.com"),
            "guest@outside.example is outside the site",
        ),
    }
    for number, address in enumerate(
        ["shop+z@example.com", "ann+q@alias.example", "anything@catch.example"], 1
    ):
        postfix.send(unseen("ham"), [address])
        [delivered] = sink.wait(count=number).recipients
        assert outcomes(site, address)[address][0] == (delivered.replace("+z", "").replace("+q", "").lower(),)


def test_the_command_and_the_people_setting(site, postfix):
    site.configure(people={"Bob@example.com": ["list@example.com", "dora@example.com"]})
    shown = site.run("resolve", "Shop+x@alias.example", "list+x@example.com", "guests@example.com")
    assert shown.splitlines() == [
        "shop+x@alias.example -> shop@alias.example -> shop+x@example.com -> shop@example.com"
        f" -> sales@example.com -> {ANN}",
        f"  person: {ANN}",
        f"list+x@example.com -> list@example.com -> {BOB}",
        f"  person: {BOB}",
        "guests@example.com",
        f"  reviewer: {BOB}, because one@outside.example is outside the site",
    ]
    site.configure(people={ANN: [CAROL], BOB: [CAROL]})
    assert "is given to ann@example.com and to bob@example.com" in site.fails("resolve", ANN)


def test_a_table_that_must_be_asked_and_one_that_cannot_be_read(site, postfix):
    (patterns := site.folder / "patterns").write_text("/^(.*)\\.smith@example\\.com$/ $1@example.com\n")
    postfix.command("postconf", "-e", f"virtual_alias_maps = regexp:{patterns}")
    directory = Directory(site.settings)
    directory.refresh()
    assert directory.known_path_of("ann.smith@example.com")[-1] == "ann.smith@example.com"
    directory.refresh()
    assert directory.known_path_of("ann.smith@example.com")[-1] == ANN

    for broken in f"hash:{site.folder}/missing", f"regexp:{site.folder}/missing":
        postfix.command("postconf", "-e", f"virtual_alias_maps = {broken}")
        done = site.attempt("resolve", ANN)
        assert (done.returncode, "person:" in done.out) == (1, False)
        assert f"the table {broken} cannot be read" in done.out


def test_a_change_to_a_table_is_followed(site, postfix):
    directory = Directory(site.settings)
    assert directory.resolve("sales@example.com").people == (ANN,)
    table(site.folder, "virtual", f"sales@example.com {BOB}\n")
    assert directory.resolve("sales@example.com").people == (BOB,)


def test_it_needs_no_privilege(site, postfix):
    nobody = pwd.getpwnam("nobody")
    script = (
        "import os, sys; from spamicity.people.directory import *; from spamicity.settings.load import *\n"
    )
    script += f"settings = load_settings(Path(sys.argv[1])); os.setuid({nobody.pw_uid})\n"
    script += "print(Directory(settings).resolve('shop@alias.example').people)"
    done = subprocess.run(
        [site.command()[0].replace("bin/spamicity", "bin/python"), "-c", script, site.config],
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"{(ANN,)}\n", done.stderr


def test_without_an_mta_only_extensions_and_the_setting_count(site):
    site.configure(people={ANN: ["sales@example.com"]})
    assert outcomes(site, "sales+x@example.com", "bob+x@example.com") == {
        "sales+x@example.com": ((ANN,), (), ""),
        "bob+x@example.com": ((BOB,), (), ""),
    }


def test_sendmails_tables(site, sink):
    virtual, aliases = site.folder / "virtusertable", site.folder / "aliases"
    virtual.write_text(
        "# Sales\nsales@shop.example\troot\n@shop.example\t%1%3@example.com\n@catch.example\tnobody\n"
        "daemon@example.com\terror:nouser No such user\n"
    )
    aliases.write_text(
        'team: root,\n\tnobody, guest@outside.example\ncarol: carol@outside.example\nlist: "|/bin/true"\n'
        "members: :include:/etc/members\npostmaster: root\n"
    )
    mc = f"""LOCAL_DOMAIN(`example.com shop.example catch.example')
FEATURE(`virtusertable', `text -k0 -v1 {virtual}')
define(`ALIAS_FILE', `{aliases}')
MAILER(`local')"""
    with Sendmail("", sink.port, mc=mc) as sendmail:
        site.configure(mta={"sendmail": str(sendmail.config_path)})
        root, nobody = "root@example.com", "nobody@example.com"
        assert outcomes(
            site, "sales+x@shop.example", "root+x@shop.example", "x@catch.example", CAROL, "team@shop.example"
        ) == {
            "sales+x@shop.example": ((root,), (), ""),
            "root+x@shop.example": ((root,), (), ""),
            "x@catch.example": ((nobody,), (), ""),
            CAROL: ((CAROL,), (), ""),
            "team@shop.example": (
                (root, nobody),
                ("guest@outside.example",),
                "guest@outside.example is outside the site",
            ),
        }
        assert outcomes(site, "daemon@example.com")["daemon@example.com"][0] == ()
        for address in "list@example.com", "members@example.com":
            assert outcomes(site, address)[address] == ((), (), f"{address} is a list or a program")
        assert Directory(site.settings).reviewers().people == (root,)


def test_policies_and_sender_rules_go_by_person_from_the_first_message(site, postfix):
    policies = {ANN: {"opt_out": True}, "postmaster@example.com": {"opt_out": True}}
    site.train_on_fixtures().configure(policies=policies)
    site.run("senders", "block", "sender@example.org", "--for", "anything@catch.example")
    with site.serving():
        for address in (
            "ann_x@example.com",
            "ann@alias.example",
            "shop@example.com",
            "postmaster@alias.example",
        ):
            assert (
                "note=opted-out"
                in site.send(unseen("sure-spam"), recipients=[address]).headers["X-Spam-Status"]
            )
        # Bob gets the postmaster's mail, but not its policy. Nor does an alias of several get Ann's.
        assert site.send(unseen("sure-spam"), recipients=["team@example.com"]).reply == "discard"
        wait_for(lambda: site.send(unseen("ham"), recipients=["bob_y@alias.example"]).reply == "discard")
        assert site.send(unseen("ham"), recipients=["dora@example.com"]).reply == "continue"


def test_a_flood_to_an_alias_or_a_catch_all_fills_only_its_own_share(site, postfix):
    site.train_on_fixtures().configure(quarantine={"max_messages": 20, "max_share": 0.1}, workers=1)
    for number, address in enumerate(["team@example.com", "team+x@alias.example", *["a@catch.example"] * 2]):
        hold(site, f"flood {number}", [address])
    unseen_addresses = (f"new{number}@catch.example" for number in count())

    def is_held(address):
        return site.send(unseen("sure-spam"), recipients=[address]).reply == "discard"

    with site.serving():
        site.wait_for_log(f"used up for {BOB}, team@example.com, so")
        assert not is_held("team@example.com")
        assert is_held(ANN)
        wait_for(lambda: not is_held(next(unseen_addresses)))
        assert "note=quarantine-full" not in site.log


def test_erasing_someone_who_is_gone_or_forwarded_leaves_the_others_alone(site, postfix):
    hold(site, "shared", ["team@example.com"])
    hold(site, "hers", ["shop@example.com", "ann_x@alias.example"])
    hold(site, "dora's", ["dora@example.com"])
    site.run("senders", "block", "offers.example", "--for", BOB)
    site.run("quarantine", "reindex")
    table(site.folder, "virtual", VIRTUAL.replace("dora@example.com d", "x@example.com d") + f"{ANN} {BOB}\n")
    table(site.folder, "mailboxes", f"{BOB} OK\n")
    hold(site, "forwarded", [ANN])
    assert f"goes to {BOB}" in site.run("erase", ANN)
    site.run("erase", "dora@example.com")
    held = {each["subject"]: each["recipients"] for each in site.held()}
    assert held == {"shared": [BOB, "team@example.com"], "forwarded": [BOB]}
    assert "offers.example" in site.run("senders", "list", "--for", BOB)
