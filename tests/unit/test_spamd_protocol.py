"""The spamd state machine, without sockets."""

import re
import zlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.targets import spamd_outcome
from spamicity.protocols import spamd
from spamicity.protocols.spamd import Command, ProtocolError, Request

LINES = [
    b"User: ann",
    b"Content-length: 5",
    b"content-LENGTH: 0",
    b"Content-length: x",
    b"Compress: zlib",
    b"junk",
]
requests = st.builds(
    lambda command, lines, end, body: end.join([command + b" SPAMC/1.5", *lines, b"", body]),
    st.sampled_from([*(command.value for command in Command), b"OTHER"]),
    st.lists(st.sampled_from(LINES), max_size=2),
    st.sampled_from([b"\n", b"\r\n"]),
    st.binary(max_size=40),
)


def outcome(pieces):
    return spamd_outcome(filter(None, pieces))


def cut(data, points):
    return [data[start:end] for start, end in pairwise([0, *sorted(points), len(data)])]


@given(requests | st.binary(), st.lists(st.integers(0, 100)))
def test_any_split_of_the_bytes_gives_the_same_request_or_refusal(data, points):
    assert outcome(cut(data, points)) == outcome([data]) == outcome(cut(data, range(len(data))))


@given(st.lists(st.integers(0, 800_000), max_size=8), st.sampled_from([b"", b"Content-length: 768000\r\n"]))
def test_a_spooled_message_is_whole(points, length):
    message = bytes(range(256)) * 3000
    assert outcome(cut(b"CHECK SPAMC/1.5\r\n" + length + b"\r\n" + message, points)).message == message


def test_a_message_without_a_length_or_a_compressed_one_cannot_pass_the_limit(monkeypatch):
    monkeypatch.setattr(spamd, "MAX_MESSAGE_BYTES", 1_000_000)
    assert outcome([b"CHECK SPAMC/1.5\r\n\r\n", bytes(1_000_000)]).size == 1_000_000
    assert outcome([b"CHECK SPAMC/1.5\r\n\r\n", bytes(1_000_001)]).startswith(b"SPAMD/1.0 65 ")
    assert b"".join(spamd.inflate([zlib.compress(bytes(1_000_000))])) == bytes(1_000_000)
    with pytest.raises(ProtocolError, match="more than"):
        list(spamd.inflate([zlib.compress(bytes(1_000_001))]))


@given(st.booleans(), st.floats(-0.3, 0.3) | st.floats(-500, 500), st.floats(-10, 10))
def test_the_rounded_numbers_agree_with_the_verdict(is_spam, margin, required):
    reply = spamd.verdict_reply(Request(Command.REPORT, (1, 2), {}), is_spam, required + margin, required, 9)
    form = rb"SPAMD/1.1 0 EX_OK\r\nSpam: (\w+) ; (-?\d+\.\d) / (-?\d+\.\d)\r\n\r\n"
    word, score, threshold = re.fullmatch(form, reply).groups()
    assert (word == b"True") == (float(score) >= float(threshold)) == is_spam
    if is_spam == (margin >= 0):
        assert float(score) == pytest.approx(required + margin, abs=0.151)


@given(st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\r\n"])).map(b"".join), st.lists(st.integers(0, 20)))
def test_the_start_of_the_body_does_not_depend_on_blocks(data, points):
    assert spamd.spamc_body_start(cut(data, points)) == spamd.spamc_body_start([data])
