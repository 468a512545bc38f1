"""A scan that runs long is stopped, and its message is judged by its start."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from installation import TAG_ONLY, unseen
from monitoring import Monitoring
from servers.process import wait_for
from spamd_client import SpamdClient, request
from spamicity.filtering.deadline import MAX_INLINE_SIZE, MAX_PARTIAL_BODY, MAX_PARTIAL_HEADERS, plain_start
from spamicity.mail.reading import read

# The tokenizer spins for ever at one marker, and waits without using the CPU at another.
SLOW_TOKENIZER = """
import os, time
import spamicity.tokenizer.tokens as tokens

def read(content, read=tokens.read):
    while b"SPIN" in content:
        pass
    if b"NAP" in content:
        time.sleep(0.5)
    if b"WAIT" in content:
        open(os.environ["PYTHONPATH"] + "/waiting", "w").close()
        while not os.path.exists(os.environ["PYTHONPATH"] + "/go"):
            time.sleep(0.01)
    return read(content)

tokens.read = read
"""
WARNING = "took too long to read"


def padded(marker, size=MAX_PARTIAL_BODY):
    """Spam with the marker past the part that is read after the deadline."""
    return unseen("sure-spam") + (b" " * 63 + b"\n") * (size // 64) + marker + b"\n"


def serving(site):
    (site.folder / "sitecustomize.py").write_text(SLOW_TOKENIZER)
    return site.configure(costs=TAG_ONLY, workers=1).serving(
        env=os.environ | {"PYTHONPATH": str(site.folder)}
    )


@pytest.mark.parametrize("size", [MAX_PARTIAL_BODY, MAX_INLINE_SIZE, 300_000])
def test_endless_scans_get_a_verdict_and_other_mail_is_read_whole(trained, size):
    monitoring, client = Monitoring(trained), SpamdClient(trained)
    with serving(trained), ThreadPoolExecutor() as senders:
        endless = [senders.submit(trained.send, padded(b"SPIN", size)) for _ in range(2)]
        status = trained.send(unseen("ham")).headers["X-Spam-Status"]
        assert [answer.result().headers["X-Spam-Flag"] for answer in endless] == ["YES", "YES"]
        assert b"Spam: True" in client.ask(request(b"CHECK", padded(b"SPIN", size)))
        assert monitoring.samples()["partial_scans_total",] == 3
    assert f"score={trained.score(unseen('ham')):.3f}" in status
    assert trained.log.count(WARNING) == 3


def test_time_spent_waiting_does_not_count(trained):
    with serving(trained), ThreadPoolExecutor() as senders:
        napping = senders.submit(trained.send, padded(b"NAP", MAX_INLINE_SIZE))
        while not napping.done():  # This mail uses the CPU, so the deadline is checked meanwhile.
            trained.send(unseen("ham"))
        assert napping.result().headers["X-Spam-Flag"] == "YES"
    assert WARNING not in trained.log


@pytest.mark.parametrize("protocol", ["milter", "spamd"])
def test_a_message_past_the_inline_size_holds_up_no_other_connection(trained, protocol):
    client, raw = SpamdClient(trained), padded(b"WAIT", MAX_INLINE_SIZE)
    send = trained.send if protocol == "milter" else lambda raw: client.ask(request(b"CHECK", raw))
    with serving(trained), ThreadPoolExecutor() as senders:
        stuck = senders.submit(send, raw)
        try:
            wait_for((trained.folder / "waiting").exists)
            assert "score=" in trained.send(unseen("ham")).headers["X-Spam-Status"]
            assert not stuck.done()
        finally:
            (trained.folder / "go").touch()
        stuck.result()


def test_a_message_whose_start_is_endless_too_is_passed(trained):
    with serving(trained):
        assert "unscanned" in trained.send(b"Subject: SPIN\n\nwords\n").headers["X-Spam-Status"]
        assert "score=" in trained.send(unseen("ham")).headers["X-Spam-Status"]


def test_the_start_of_a_message_is_short_plain_text():
    headers = b"Subject: hello\nContent-Type: text/html\n" + b"X-Padding: a\n" * 9000
    start = plain_start(headers + b"\n<p>words" + b" more" * 9000)
    reading = read(start)
    assert len(start) <= MAX_PARTIAL_HEADERS + MAX_PARTIAL_BODY + 2
    assert reading.header(b"subject") == "hello"
    assert "<p>words" in reading.text
