"""Mail is held only where its release arrives as the message would have, and outgoing mail never is."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from email import message_from_bytes
from urllib.request import urlopen

import pytest

from browser import hold, link_of, with_page
from installation import HOLD_SURE_SPAM, unseen
from mail_sites import copies, held_for, mail_site, step
from servers.postfix import Postfix
from servers.process import free_port, is_listening, output_of, require, wait_for
from servers.pymilter_twin import PymilterTwin
from servers.sendmail import Sendmail
from servers.smtp import INSIDE, crlf
from spamicity.mta.tables import keys_of, routing_action

SPAM = unseen("sure-spam")
READER, CUSTOMER = "reader@example.com", "customer@example.net"


@pytest.fixture(params=[Postfix, Sendmail])
def mta_kind(request):
    return request.param


def follow(lines):
    output_of("sh", "-ec", "\n".join(lines), env={"PATH": f"{os.environ['PATH']}:/usr/sbin"})


def doctor_says(site, check):
    findings = map(json.loads, site.attempt("doctor", "--json").out.splitlines())
    return [each for each in findings if each["check"] == check and each["level"] != "ok"]


def tags_instead(site, sink, mta, cause):
    """Returns the fix that `doctor` names."""
    before = len(sink.messages)
    mta.send(SPAM)
    assert "note=cannot-hold" in message_from_bytes(sink.wait(count=before + 1).raw)["X-Spam-Status"]
    assert site.held() == []
    assert cause in site.log
    [finding] = [each for each in doctor_says(site, "holding") if cause in each["text"]]
    return finding["fix"]


def test_a_release_listener_that_rewrites_headers_until_it_is_put_right(trained, sink):
    raw = b"Reply-To: IT <helpdesk>\n" + SPAM
    with mail_site(trained, sink, release_options="-o smtpd_milters=") as mta:
        follow(tags_instead(trained, sink, mta, "it rewrites their headers"))
        [held] = wait_for(lambda: mta.send(raw) and trained.held())
        trained.run("quarantine", "release", held["id"])
        assert sink.wait(b"X-Spamicity-Released").raw.endswith(crlf(raw))


def test_a_milter_after_ours_or_on_the_release_listener(trained, sink):
    other = f"inet:127.0.0.1:{free_port()}"
    options = {"release_options": f"-o smtpd_milters={other}", "main_cf": "milter_default_action = accept"}
    with mail_site(trained, sink, milters=[trained.milter, other], **options) as mta:
        tags_instead(trained, sink, mta, f"{other} comes after us")
        tags_instead(trained, sink, mta, f"the release listener calls {other}")


def test_sendmails_general_milters_reach_a_release_listener_without_a_list(trained, sink):
    other = f"INPUT_MAIL_FILTER(`signer', `S=inet:{free_port()}@127.0.0.1')"
    with mail_site(trained, sink, Sendmail, mc=other) as mta:
        assert "InputMailFilters=" in tags_instead(trained, sink, mta, "the release listener calls")[0]


def test_the_release_listener_that_init_prints_for_sendmail_has_no_milter(trained, sink):
    [listener] = [
        line for line in step(trained.run("init", "--sendmail"), "sendmail.mc") if "=release" in line
    ]
    mc = f"INPUT_MAIL_FILTER(`dead', `S=inet:{free_port()}@127.0.0.1, F=R')\n{listener}"
    with mail_site(trained, sink, Sendmail, mc=mc, release_port=free_port()) as mta:
        mta.send(SPAM)
        trained.run("quarantine", "release", trained.held()[0]["id"])
        assert sink.wait().recipients == [READER]


def test_an_earlier_milter_that_may_edit_recipients(trained, sink, mta_kind):
    with PymilterTwin([]) as earlier:
        milters = [earlier.address, trained.milter]
        with mail_site(trained, sink, mta_kind, milters) as mta:
            assert (
                "harmless_milters" in tags_instead(trained, sink, mta, "may change a message's sender or")[0]
            )
        with mail_site(
            trained.configure(mta={"harmless_milters": [earlier.address]}), sink, mta_kind, milters
        ) as mta:
            mta.send(SPAM)
            assert held_for(trained) == [READER]


@pytest.mark.parametrize("action", ["REDIRECT review@example.com", "HOLD"])
def test_an_access_table_that_routes_some_clients_mail(trained, sink, action):
    table = trained.folder / "clients.cidr"
    table.write_text(f"# Partners\n192.0.2.0/24 {action}\n")
    with mail_site(
        trained, sink, main_cf=f"smtpd_client_restrictions = check_client_access cidr:{table}"
    ) as mta:
        assert "harmless_tables" in tags_instead(trained, sink, mta, f"has a {action.split()[0]} action")[0]


def test_reading_tables(tmp_path):
    (path := tmp_path / "table").write_text("# x HOLD\r\nExample.com\n  hold for a look\n\nb.example OK\n")
    assert (keys_of(f"proxy:hash:{path}"), routing_action(f"hash:{path}")) == (
        ["Example.com", "b.example"],
        "HOLD",
    )
    path.write_text("# x HOLD\na.example REJECT we filter spam\n")
    assert routing_action(f"hash:{path}") is None
    path.write_text("/^a b/i  filter smtp:[127.0.0.1]:10024\n")
    assert (keys_of(f"pcre:{path}"), routing_action(f"pcre:{path}")) == (None, "FILTER")
    assert routing_action("inline:{a.example=OK, {b.example = BCC x@example.com}}") == "BCC"
    assert (keys_of("inline:{a.example=1, b.example=2}"), keys_of("mysql:/x.cf")) == (
        ["a.example", "b.example"],
        None,
    )
    assert keys_of("[::1]/128") == ["[::1]/128"]


def test_a_content_filter_on_the_incoming_listener_alone(trained, sink):
    """The sink stands for the filter. Without one, mail goes nowhere."""
    with Postfix(trained.milter, release_port=trained.release_port) as mta:
        mta.command(
            "postconf", "-P", f"127.0.0.1:{mta.smtp_port}/inet/content_filter=smtp:[127.0.0.1]:{sink.port}"
        )
        mta.command("postfix", "reload")
        mta.wait_for_log("reload -- version")
        with trained.configure(mta={"postfix": str(mta.config_dir)}).serving():
            tags_instead(trained, sink, mta, "its content_filter is not that of")
            follow(step(trained.run("init"), "main.cf")[1:])
            [held] = wait_for(lambda: mta.send(SPAM) and trained.held())
            trained.run("quarantine", "release", held["id"])
            assert sink.wait(b"X-Spamicity-Released").recipients == [READER]


def test_a_message_that_a_release_would_push_over_the_size_limit(trained, sink):
    with mail_site(trained, sink, main_cf=f"message_size_limit = {len(SPAM) + 3000}") as mta:
        mta.send(SPAM)
        assert b"note=cannot-hold" in sink.wait().raw


def test_with_a_proxy_filter_we_go_where_it_hands_mail_back(trained, sink):
    """A proxy filter speaks SMTP, so the second listener can play it."""
    front, back = free_port(), free_port()
    master_cf = (
        f"127.0.0.1:{front} inet n - n - - smtpd -o smtpd_proxy_filter=127.0.0.1:{back}\n"
        f"127.0.0.1:{back} inet n - n - - smtpd -o receive_override_options=no_milters\n"
    )
    with Postfix(trained.milter, sink.port, master_cf=master_cf, release_port=trained.release_port) as mta:
        mta.command("postconf", "-MX", f"127.0.0.1:{mta.smtp_port}/inet")
        with trained.configure(mta={"postfix": str(mta.config_dir)}).serving():
            [finding] = doctor_says(trained, "socket")
            assert (finding["level"], "smtpd_proxy_filter" in finding["text"]) == ("critical", True)
            follow(finding["fix"])
            assert doctor_says(trained, "socket") == []
            wait_for(lambda: not is_listening(mta.smtp_port))
        with trained.serving():
            mta.send(SPAM, port=front)
            assert "client=127.0.0.9" in trained.log
            trained.run("quarantine", "release", trained.held()[0]["id"])
            assert sink.wait().recipients == [READER]


def test_a_release_keeps_the_senders_dsn_wishes(trained, sink, mta_kind):
    sink.refused_recipients = dict.fromkeys(["quiet@example.com", "loud@example.com"], "550 5.1.1 Gone")
    with mail_site(trained, sink, mta_kind) as mta, mta.client() as client:
        client.mail("sender@example.org", ["RET=HDRS", "ENVID=Order42"])
        client.rcpt("quiet@example.com", ["NOTIFY=NEVER"])
        client.rcpt("loud@example.com", ["NOTIFY=FAILURE", "ORCPT=rfc822;first@example.net"])
        client.data(crlf(SPAM))
        for recipient in "quiet@example.com", "loud@example.com":
            trained.run("quarantine", "release", trained.held()[0]["id"], "--to", recipient)
        bounce = sink.wait(b"loud@example.com")
    assert b"Order42" in bounce.raw and b"first@example.net" in bounce.raw
    assert [each for each in sink.matching(b"quiet@") if each.recipients == ["sender@example.org"]] == []


@pytest.mark.parametrize("is_read", [True, False], ids=["configuration read", "MTA unknown"])
def test_an_inside_clients_outgoing_mail_is_untouched(trained, sink, mta_kind, is_read):
    with mail_site(trained, sink, mta_kind) if is_read else mta_kind(trained.milter, sink.port) as mta:
        with nullcontext() if is_read else trained.serving():
            mta.send(SPAM, [CUSTOMER], "shop@example.com", source=INSIDE)
            assert sink.wait().raw.endswith(crlf(SPAM)) and b"X-Spam" not in sink.messages[0].raw
            mta.send(SPAM, [READER], "shop@example.com", source=INSIDE)  # A fetcher's mail comes so.
        assert held_for(trained) == [READER]


def test_a_private_client_in_front_of_a_gateway_is_not_taken_for_our_own(trained, sink):
    """Its domains are in a table that we cannot list, and its next hop is the site's mailbox server."""
    (table := trained.folder / "domains").write_text("/^example\\.net$/ OK\n")
    with mail_site(trained, sink, main_cf=f"relay_domains = regexp:{table}") as mta:
        mta.send(SPAM, [CUSTOMER], source=INSIDE)
        assert held_for(trained) == [CUSTOMER]


def test_a_local_programs_outgoing_mail_is_untouched(trained, sink):
    with mail_site(trained, sink, main_cf=f"non_smtpd_milters = {trained.milter}") as mta:
        subprocess.run([require("sendmail"), "-C", mta.config_dir, CUSTOMER], input=SPAM, check=True)
        assert b"X-Spam" not in sink.wait().raw
    assert copies(sink) == [(CUSTOMER, "pass")]


def test_a_digest_goes_out_where_its_sender_has_no_mailbox(trained, sink):
    main_cf = f"smtpd_reject_unlisted_sender = yes\nrelay_recipient_maps = inline:{{{READER}=OK}}"
    with mail_site(trained, sink, main_cf=main_cf) as mta:
        mta.send(SPAM)
        trained.run("quarantine", "digest")
        assert (sink.wait().sender, sink.messages[0].recipients) == ("<>", [READER])


def test_digests_stay_inside_without_smtpd_delay_reject(site, sink):
    with Postfix(sink_port=sink.port, main_cf="smtpd_delay_reject = no") as postfix:
        follow(step(site.run("init", "--postfix", postfix.config_dir), "main.cf"))
        wait_for(lambda: is_listening(site.release_port))
        hold(site, "an invoice", [CUSTOMER])
        assert "refused with 554" in site.attempt("quarantine", "digest").err


def test_a_release_listener_that_hangs_holds_up_no_page_and_no_other_review(stored):
    with_page(stored.configure(costs=HOLD_SURE_SPAM))
    ids = [hold(stored, f"offer {number}") for number in range(10)]
    with stored.serving(), ThreadPoolExecutor(10) as people:
        link = link_of(stored, "ann@example.com")
        with socket.create_server(("127.0.0.1", stored.release_port)) as listener:
            digest = subprocess.Popen(stored.command("quarantine", "digest"), stderr=subprocess.DEVNULL)
            lines = [listener.accept()[0]]
            releases = [people.submit(urlopen, link, f"action=release&id={id}".encode()) for id in ids[1:]]
            lines += [listener.accept()[0] for _ in range(8)]
            assert b"offer 9" in urlopen(link).read()
            assert "confirmed" in stored.run("quarantine", "confirm", ids[0])
            assert not any(each.done() for each in releases)
            for line in lines:
                line.close()
        assert digest.wait() == 1
    assert len(stored.held()) == 9
