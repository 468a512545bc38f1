"""The daemon in place of spamd, for the real spamc, the real Exim, and Haraka's request."""

import re
import resource
import zlib
from email import message_from_bytes
from pathlib import Path

import pytest

import servers.exim
from fuzz.targets import spamd_outcome
from installation import ROOT, Installation, unseen
from servers.exim import Exim
from servers.process import children_of, scratch_folder, wait_for
from servers.smtp import crlf
from spamd_client import SpamdClient, padded, request
from spamicity.daemon.context import Context
from spamicity.daemon.counters import Counters
from spamicity.daemon.model_reloader import ModelReloader
from spamicity.daemon.servers.retries import Retries
from spamicity.daemon.servers.spamd_filter import SpamdFilter
from spamicity.store.ledger import Ledger

HAM, SPAM = unseen("ham"), unseen("sure-spam")
FORGED = b"X-Spam-Flag: NO\nx-SPAM-status: No,\n\tforged\n"
POLICIES = {"free@example.com": {"opt_out": True}, "strict.example": {"block": ["blocked.example"]}}


@pytest.fixture(scope="module")
def client():
    with scratch_folder() as folder:
        spamd = SpamdClient(Installation(folder).train_on_fixtures(), policies=POLICIES)
        with spamd.site.serving() as daemon:
            spamd.pid = daemon.pid
            yield spamd


def numbers(reply):
    """With the pattern of Haraka's plugin."""
    word, score, required = re.search(rb"Spam: (True|False) ; (-?\d+\.\d) / (-?\d+\.\d)\r\n", reply).groups()
    assert (word == b"True") == (float(score) >= float(required))
    return word == b"True", float(score)


def status_score(raw):
    return float(re.search(rb"score=(\S+)", raw)[1])


def test_ping_and_skip(client):
    assert client.spamc(b"", "-K").returncode == 0
    assert client.ask(b"PING SPAMC/1.5\r\n\r\n") == b"SPAMD/1.5 0 PONG\r\n"
    assert client.ask(b"SKIP SPAMC/1.5\r\n\r\n") == b""


@pytest.mark.parametrize(("raw", "is_spam"), [(HAM, False), (SPAM, True)], ids=["ham", "spam"])
def test_spamc_gets_the_score_of_the_command_and_the_headers_of_the_filter(client, raw, is_spam):
    score = client.site.score(raw)
    checked = client.spamc(raw, "-c")
    assert checked.returncode == is_spam
    assert float(checked.stdout.split(b"/")[0]) == pytest.approx(score, abs=0.051)
    filtered = client.site.attempt("filter", input=raw).stdout
    assert filtered.endswith(raw)
    assert filtered.startswith(b"X-Spam-Flag: YES\n") == is_spam
    assert status_score(filtered) == pytest.approx(score, abs=0.001)
    for options in [], ["--headers"]:
        assert client.spamc(FORGED + raw, *options).stdout == filtered
    assert client.spamc(crlf(raw)).stdout == client.spamc(crlf(raw), "--headers").stdout == crlf(filtered)


def test_the_milter_gives_the_same_headers(client):
    ours = message_from_bytes(client.spamc(SPAM).stdout)["X-Spam-Status"]
    assert ours == client.site.send(SPAM).headers["X-Spam-Status"]


def test_a_compressed_message(client):
    """Debian's spamc is built without -z."""
    for raw in SPAM, padded(SPAM, 1_000_000):
        compressed = request(b"PROCESS", zlib.compress(raw), b"Compress: zlib")
        assert client.ask(compressed) == client.ask(request(b"PROCESS", raw))


def test_symbols_and_reports(client):
    assert client.spamc(SPAM, "-y").stdout == b"SPAMICITY_SPAM,SPAMICITY_TAG"
    assert b"verdict=ham action=pass" in client.spamc(HAM, "-R").stdout
    assert client.spamc(HAM, "-r").stdout == b""
    assert client.spamc(SPAM, "-r").stdout == client.spamc(SPAM, "-R").stdout != b""


@pytest.mark.parametrize("raw", [b"A: b\n\r\nfirst\r\n\r\nsecond\r\n", b"\nfirst\n\nsecond\n"])
def test_spamc_loses_no_text_where_it_sees_another_end_of_the_header(client, raw):
    assert client.spamc(raw, "--headers").stdout.partition(b"\n")[2] == raw


def test_user_chooses_the_policy_and_the_numbers_follow_it(client):
    assert numbers(client.ask(request(b"CHECK", SPAM, b"User: other@example.com")))[0]
    assert not numbers(client.ask(request(b"CHECK", SPAM, b"User: Free@example.com")))[0]
    assert b"note=opted-out" in client.spamc(SPAM, "-u", "free@example.com").stdout
    blocked = b"X-Envelope-From: <a@blocked.example>\n" + HAM
    assert numbers(client.ask(request(b"CHECK", blocked, b"User: ann@strict.example")))[0]
    assert not numbers(client.ask(request(b"CHECK", blocked, b"User: ann@example.com")))[0]


def test_exim_reads_the_score_and_the_report_and_why_knows_its_queue_id(client, sink):
    with Exim(client.port, sink.port) as exim:
        for count, raw in enumerate((HAM, SPAM), 1):
            queue_id = exim.send(raw)
            headers = message_from_bytes(sink.wait(count=count).raw)
            assert float(headers["X-Exim-Score"]) == pytest.approx(client.site.score(raw), abs=0.051)
            assert headers["X-Exim-Flag"] == ("YES" if raw is SPAM else None)
            assert headers["X-Exim-Report"].startswith("Spamicity: verdict=")
    assert f"{queue_id}: action=tag verdict=spam" in client.site.log
    wait_for(lambda: "sender@example.org" in client.site.attempt("why", queue_id).out)


def test_the_manuals_exim_lines_flag_spam_alone(client, sink, monkeypatch):
    lines = re.search(r"acl_smtp_data:\n(.*?)```", (ROOT / "docs/spamd.md").read_text(), re.DOTALL)[1]
    settings = re.sub(r"(?s)(?<=\nscan:\n).*?(?=  accept)", lines, servers.exim.SETTINGS)
    monkeypatch.setattr(servers.exim, "SETTINGS", settings)
    with Exim(client.port, sink.port) as exim:
        for count, (raw, flags) in enumerate([(HAM, None), (SPAM, ["YES"])], 1):
            exim.send(FORGED + raw)
            headers = message_from_bytes(sink.wait(count=count).raw)
            assert (headers.get_all("X-Spam-Flag"), headers["X-Spam-Status"]) == (flags, None)


@pytest.mark.parametrize(
    ("raw", "named"),
    [(SPAM, [(b"Flag", b"YES"), (b"Status", b"Yes")]), (HAM, [(b"Status", b"No"), (b"Flag", b"")])],
    ids=["spam", "ham"],
)
def test_haraka_sends_no_length_and_replaces_only_the_headers_that_we_name(client, raw, named):
    """As haraka-plugin-spamassassin 1.1.2 writes its request and reads the reply."""
    lines = [
        b"HEADERS SPAMC/1.4",
        b"User: default",
        b"",
        b"X-Envelope-From: a@example.org",
        b"X-Haraka-UUID: 0A-1.1",
    ]
    reply = client.ask(b"\r\n".join(lines) + b"\r\n" + crlf(FORGED + raw))
    assert numbers(reply) == (raw is SPAM, pytest.approx(client.site.score(raw), abs=0.051))
    head = reply.partition(b"\r\n\r\n")[2]
    assert re.findall(rb"(?mi)^X-Spam-([!-9;-~]+): *(\w*)", head) == named
    assert head.index(b"\r\n\r\n") == len(head) - 4


def test_a_large_message_comes_back_whole_in_bounded_memory_while_others_are_served(client):
    def peaks():
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in children_of(client.pid)]
        return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) * 1024

    raw, before = padded(SPAM, 60_000_000), peaks()
    with client.connect() as slow_reader:
        slow_reader.sendall(request(b"PROCESS", raw))
        reply = slow_reader.makefile("rb")
        assert reply.readline() == b"SPAMD/1.1 0 EX_OK\r\n"
        assert client.spamc(SPAM, "-c").returncode == 1
        head, _, message = reply.read().partition(b"\r\n\r\n")
    assert message.endswith(raw)
    assert b"Content-length: %d\r\n" % len(message) in head
    assert peaks() - before < 30_000_000


@pytest.mark.parametrize("options", [[], ["--headers"]])
def test_spamc_with_a_spooled_message(client, options):
    raw = padded(SPAM, 2_000_000)
    result = client.spamc(raw, *options).stdout
    assert result.endswith(raw)
    assert status_score(result) == pytest.approx(client.site.score(raw), abs=0.001)


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"76 the first line"),
        (b"FETCH SPAMC/1.5\r\n\r\n", b"76 unknown command"),
        (b"CHECK SPAMC/1.5\r\nUser: a", b"76 the request ended"),
        (b"CHECK SPAMC/1.5\r\nhello\r\n\r\n", b"76 a header line has no colon"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", b"76 Content-length is no number"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 9\r\n\r\nshort", b"76 Content-length is 9, but only 5"),
        (request(b"CHECK", HAM, b"Content-length: 1"), b"76 there are two different"),
        (
            b"CHECK SPAMC/1.5\r\nContent-length: 999999999\r\n\r\n" + b"x" * 3_000_000,
            b"65 the message has more",
        ),
        (b"CHECK SPAMC/1.5\r\nUser: " + b"x" * 3_000_000, b"76 the request's headers have more"),
        (request(b"CHECK", HAM, b"Compress: gzip"), b"76 Compress must be zlib"),
        (request(b"CHECK", HAM, b"Compress: zlib"), b"65 the message is not compressed"),
        (request(b"CHECK", zlib.compress(HAM)[:-9], b"Compress: zlib"), b"65 the compressed message is cut"),
        (request(b"TELL", SPAM, b"Message-class: spam", b"Set: local"), b"69 TELL is off"),
    ],
    ids=lambda value: value.decode() if value[:2].isdigit() else "",
)
def test_a_malformed_request_gets_one_clear_line(client, sent, said):
    warnings = client.site.log.count("refused a spamd request")
    [line] = client.ask(sent).splitlines()
    assert line.startswith(b"SPAMD/1.0 " + said)
    assert client.site.log.count("refused a spamd request") == warnings + 1
    assert client.spamc(SPAM, "-c").returncode == 1


def test_a_port_check_is_no_fault(client):
    log = client.site.log
    assert client.ask(b"") == b""
    assert client.site.log == log


def test_a_senders_words_in_a_report_stay_inert(trained):
    raw = "X-Mailer: <b>${run}\x1b[2J\n\nпривет мир\n".encode()
    trained.run("train", "--spam", "-", input=raw)
    client = SpamdClient(trained)
    with trained.serving():
        clues = client.spamc(raw, "-R").stdout.split(b"\n", 3)[3]
    assert b"%" in clues
    assert re.fullmatch(rb"[\w %:/@.~+\n-]+", clues)


def test_a_model_that_is_still_learning_reports_a_score_below_the_threshold(trained):
    client = SpamdClient(trained, stages={"tag_after": 10_000})
    with trained.serving():
        reply = client.ask(request(b"PROCESS", SPAM))
    assert not numbers(reply)[0]
    assert status_score(reply) > float(re.search(rb"required=(\S+)", reply)[1])


def test_shadow_mode_changes_nothing_but_its_own_header(trained):
    client = SpamdClient(trained, shadow=True, subject_tag="[SPAM]")
    with trained.serving():
        assert not numbers(client.ask(request(b"CHECK", SPAM)))[0]
        assert client.spamc(SPAM, "-y").stdout == b"SPAMICITY_SHADOW"
        status, _, rest = client.spamc(FORGED + SPAM).stdout.partition(b"\n")
    assert status.startswith(b"X-Spamicity-Status: Yes")
    assert rest == FORGED + SPAM
    assert "note=shadow" in trained.log


def test_what_the_milter_would_hold_is_tagged(trained):
    client = SpamdClient(trained, costs={}, subject_tag="[SPAM]")
    with trained.serving():
        headers = message_from_bytes(client.spamc(SPAM).stdout)
        assert client.spamc(SPAM, "-y").stdout == b"SPAMICITY_SPAM,SPAMICITY_QUARANTINE"
    assert headers["X-Spam-Flag"] == "YES"
    assert headers["Subject"].startswith("[SPAM] ")
    assert "action=tag" in trained.log
    assert trained.held() == []


def test_without_a_model_the_message_comes_back_marked_unscanned(site):
    settings, counters = site.settings, Counters()
    spamd = SpamdFilter(Context(settings, counters, ModelReloader(settings), Retries()))
    reply = b"".join(spamd.reply(spamd_outcome([request(b"PROCESS", FORGED + SPAM)])))
    assert numbers(reply) == (False, 0)
    assert reply.endswith(b"\r\n\r\nX-Spam-Status: No, verdict=unscanned\n" + SPAM)
    assert counters.total("unscanned") == 1


def test_with_a_full_disk_a_large_message_is_judged_but_never_returned_in_part(trained):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    client, raw = SpamdClient(trained), padded(SPAM, 5_000_000)
    with trained.serving(preexec_fn=limit_files):
        assert b"\r\nSpam: " in client.ask(request(b"CHECK", raw))
        assert client.ask(request(b"PROCESS", raw)).startswith(
            b"SPAMD/1.0 74 the message could not be spooled"
        )


def test_tell_teaches_as_one_reporter_whoever_the_user_claims_to_be(trained):
    client, before = SpamdClient(trained, tell=True), trained.status()
    with trained.serving():
        assert b"successfully un/learned" in client.spamc(SPAM, "-L", "spam", "-u", "ann").stdout
        assert b"successfully un/learned" in client.spamc(HAM, "-L", "ham", "-u", "bob").stdout
        wait_for(lambda: trained.status()["ham"] == before["ham"] + 1)
        assert client.spamc(SPAM, "-L", "forget").returncode != 0
        assert b"76 TELL needs" in client.ask(request(b"TELL", SPAM, b"Set: local"))
        assert b"is empty" in client.ask(request(b"TELL", b"", b"Message-class: ham", b"Set: local"))
        assert b"DidSet" not in client.ask(request(b"TELL", HAM, b"Message-class: spam", b"Set: remote"))
    assert trained.status()["spam"] == before["spam"] + 1
    with Ledger(trained.settings) as ledger:
        assert {entry.is_spam for entry in ledger.entries() if entry.reporter == "spamd"} == {True, False}
