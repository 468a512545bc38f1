"""`filter`, and the rewriting that it shares with spamd's PROCESS and HEADERS."""

import mailbox
import re
import resource
import subprocess
import sys
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from installation import TAG_ONLY, unseen
from servers.process import require
from spamd_client import padded
from spamicity.mail.rewrite import rewrite_message

HAM, SPAM = unseen("ham"), unseen("sure-spam")
UNSCANNED = b"X-Spam-Status: No, verdict=unscanned\n"
FROM = b"From ann@example.org Sat Jan  2 10:00:00 2027\n"


def rewritten(raw, tag=None):
    return b"".join(rewrite_message(BytesIO(raw), [(b"Ours", b"1")], True, tag))


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"", b"Ours: 1\n"),
        (b"A: b", b"Ours: 1\nA: b"),
        (b"A: b\r\n\r\nbody\n", b"Ours: 1\r\nA: b\r\n\r\nbody\n"),
        (FROM + b"A: b\r\n\r\n", FROM + b"Ours: 1\r\nA: b\r\n\r\n"),
        (b"From : ann\n\n", b"Ours: 1\nFrom : ann\n\n"),
        (b"\xef\xbb\xbfX-Spam-Flag: NO\nA: b\n\n", b"\xef\xbb\xbfOurs: 1\nA: b\n\n"),
        (b" verdict=ham\nA: b\n\n", b" verdict=ham\nOurs: 1\nA: b\n\n"),
        (b"no field\nx-spam-FLAG : NO\n\tfold\nA: b\n\n", b"Ours: 1\nno field\nA: b\n\n"),
        (b"A: b\n\nX-Spam-Flag: quoted\n", b"Ours: 1\nA: b\n\nX-Spam-Flag: quoted\n"),
    ],
)
def test_odd_headers(raw, expected):
    assert rewritten(raw) == expected


@pytest.mark.parametrize("size", [65_531, 65_532, 65_533, 65_534, 200_000])
def test_a_line_longer_than_a_block_hides_and_loses_nothing(size):
    kept = b"A: " + b"x" * size + b"X-Spam-Flag: inside\nB: " + b"x" * size + b"\n"
    raw = kept + b"X-Spam-A: " + b"y" * size + b"\nX-Spam-Flag: NO\n\nbody"
    assert rewritten(raw) == b"Ours: 1\n" + kept + b"\nbody"


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (b"Subject: a\n b\n", b"Subject: [SPAM] a\n b\n"),
        (b"Subject: =?utf-8?q?=C3=A4?=\n", b"Subject: [SPAM] =?utf-8?q?=C3=A4?=\n"),
        (b"Subject:\n [spam] a\n", b"Subject:\n [spam] a\n"),
        (b"subject:\nA: b\n", b"subject: [SPAM]\nA: b\n"),
        (b"A: b\n", b"A: b\nSubject: [SPAM]\n"),
    ],
)
def test_the_subject_gets_one_tag(head, expected):
    assert rewritten(head + b"\nSubject: body\n", "[SPAM]") == b"Ours: 1\n" + expected + b"\nSubject: body\n"


@given(
    st.lists(st.sampled_from([b"A: b", b"B:\xff", b"X-Spam-Flag: YES", b"x-spam-a:"])),
    st.booleans(),
    st.binary(),
)
def test_only_forged_fields_go(fields, is_crlf, body):
    end = b"\r\n" if is_crlf else b"\n"
    folded = [field + end + b"\tfold" + end for field in fields]
    kept = [field for field in folded if not field.lower().startswith(b"x-spam-")]
    assert rewritten(b"".join([*folded, end, body])) == b"".join([b"Ours: 1", end, *kept, end, body])


def test_procmail_files_by_our_header(trained):
    trained.configure(costs=TAG_ONLY)
    recipes = trained.folder / "procmailrc"
    recipes.write_text(
        f"MAILDIR={trained.folder}\nDEFAULT=inbox\n"
        f":0fw\n| {' '.join(trained.command('filter'))}\n"
        ":0:\n* ^X-Spam-Flag: YES\njunk\n:0:\ninbox\n"
    )
    for raw in b"X-Spam-Flag: YES\n" + HAM, SPAM:
        subprocess.run(
            [require("procmail", root=False), "-m", recipes], input=FROM + raw, check=True, timeout=60
        )
    for folder, raw in ("inbox", HAM), ("junk", SPAM):
        box = mailbox.mbox(trained.folder / folder, create=False)
        [key] = box.keys()
        assert box.get_bytes(key).rstrip().endswith(raw.rstrip())
        assert f"score={trained.score(raw):.3f}" in box[key]["X-Spam-Status"]


def test_policies_and_shadow_mode(trained):
    trained.configure(policies={"free@example.com": {"opt_out": True}}, subject_tag="[SPAM]")
    assert "Subject: [SPAM] " in trained.run("filter", input=SPAM)
    assert "note=opted-out" in trained.run("filter", "--recipient", "free@example.com", input=SPAM)
    raw = b"X-Spam-Flag: YES\n" + SPAM
    status, _, rest = trained.configure(shadow=True).attempt("filter", input=raw).stdout.partition(b"\n")
    assert status.startswith(b"X-Spamicity-Status: Yes")
    assert rest == raw


@pytest.mark.parametrize("fault", ["bad settings", "no settings", "damaged state"])
def test_a_fault_passes_the_message_marked_unscanned(trained, fault):
    if fault == "bad settings":
        trained.config.write_text("costs: [")
    elif fault == "no settings":
        trained.config.unlink()
    else:
        for path in filter(lambda path: path.is_file(), trained.state_dir.iterdir()):
            path.write_bytes(b"damaged" * 1000)
    done = trained.attempt("filter", input=b"X-Spam-Flag: NO\n" + SPAM)
    assert (done.returncode, done.stdout) == (0, UNSCANNED + SPAM)
    assert re.fullmatch(r"spamicity: warning: passed unscanned: .+\n", done.err)


@pytest.mark.parametrize("room", [1_000_000, 6_000_001, 100_000_000])
def test_a_large_message_is_whole_however_little_room_the_disk_has(trained, room):
    raw = padded(SPAM, 9_000_000)
    done = trained.attempt(
        "filter", input=raw, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert done.returncode == 0
    assert re.fullmatch(
        rb"(X-Spam-Flag: YES\n)?X-Spam-Status: \w+, score=.*\n", done.stdout.removesuffix(raw)
    )
    assert ("spooling it failed" in done.err) == (room < len(raw))


def after_running(site, command, raw, expression):
    script = f"import atexit, sys; atexit.register(lambda: print({expression}, file=sys.stderr))\n"
    script += "from spamicity.cli.main import main; main()"
    words = [sys.executable, "-c", script, "-c", site.config, command]
    return subprocess.run(words, input=raw, capture_output=True, check=True).stderr.decode()


def test_memory_does_not_grow_with_the_message(trained):
    def peak(raw):
        status = after_running(trained, "filter", raw, "open('/proc/self/status').read()")
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    assert peak(padded(SPAM, 60_000_000)) - peak(SPAM) < 30_000_000


def test_it_imports_no_more_than_score_does(trained):
    ours, theirs = (
        set(after_running(trained, name, HAM, "*sys.modules").split()) for name in ("filter", "score")
    )
    assert ours - theirs == {"spamicity.cli.filter"}
