"""The protocol's state machine, without sockets."""

import struct
from contextlib import suppress
from io import BytesIO
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servers.mta import frame, strings
from spamicity.protocols.milter import MAX_BYTES_IN_MEMORY, MAX_PACKET_BYTES, Session
from spamicity.protocols.milter_replies import ProtocolError
from spamicity.protocols.transaction import Answer, Disposition, Recipient

CONNECT = frame(b"C", b"mx.example.org\x004\x00\x19192.0.2.1\0") + frame(b"H", b"helo.example\0")
ENVELOPE = frame(b"M", b"<a@example.org>\0BODY=8BITMIME\0") + frame(b"R", b"<b@example.com>\0NOTIFY=NEVER\0")
CONTENT = frame(b"L", b"Subject\0 one\n two\0") + frame(b"B", b"text\r") + frame(b"B", b"\n") + frame(b"E")


def offer(version=6, actions=0x1FF, steps=0x1FFFFF):
    return frame(b"O", struct.pack("!III", version, actions, steps))


def converse(*pieces, answer=None):
    """The messages that a session finds, and its packets."""
    session, mails, output = Session(BytesIO), [], b""
    for piece in pieces:
        session.receive(piece)
        while mail := session.next_mail():
            if isinstance(mail.content, BytesIO):
                mail.content = mail.content.getvalue()
            mails.append(mail)
            session.answer(answer or Answer())
        output += session.output()
    packets = []
    while output:
        end = 4 + int.from_bytes(output[:4])
        packets.append(output[4:end])
        output = output[end:]
    return mails, packets


def test_only_negotiation_and_the_end_of_a_message_get_replies():
    [mail], packets = converse(offer(), CONNECT, ENVELOPE, CONTENT, frame(b"A"), frame(b"A"), frame(b"Q"))
    assert [packet[:1] for packet in packets] == [b"O", b"c"]
    assert (
        mail.content
        == b"Received: from helo.example (mx.example.org [192.0.2.1])\r\nSubject: one\r\n two\r\n\r\ntext\r\n"
    )
    assert (mail.sender, mail.sender_options, mail.recipients) == (
        b"a@example.org",
        [b"BODY=8BITMIME"],
        [Recipient(b"b@example.com", (b"NOTIFY=NEVER",))],
    )


@given(st.integers(2, 9), st.integers(0, 0x1FF), st.integers(0, 0x1FFFFF))
def test_we_agree_only_to_what_was_offered(version, actions, steps):
    """Sendmail fails on an unoffered flag, which Postfix would hide."""
    _, [reply] = converse(offer(version, actions, steps))
    agreed = struct.unpack_from("!III", reply, 1)
    assert (agreed[0], agreed[1] & ~actions, agreed[2] & ~steps) == (min(version, 6), 0, 0)
    assert (len(reply) > 13) == bool(actions & 0x100)


def test_sendmail_needs_the_end_of_headers_macro_list_to_send_the_end_of_message_one():
    _, [reply] = converse(offer())
    assert b"\0\0\0\5i {quarantine}\0" in reply
    assert b"\0\0\0\6i\0" in reply


def test_version_2_gets_a_reply_to_every_step_and_no_leading_space():
    content = frame(b"L", b"Subject\0hi\0") + frame(b"N") + frame(b"E", b"last chunk")
    [mail], packets = converse(
        offer(2, 0x3F, 0x7F), CONNECT, ENVELOPE, content, answer=Answer(headers=[(b"A", b"b")])
    )
    assert packets[1:] == [b"c"] * 6 + [b"i\0\0\0\0A\0b\0", b"c"]
    assert mail.content.endswith(b"\r\nSubject: hi\r\n\r\nlast chunk")


@given(st.lists(st.integers(0, 400), max_size=30))
def test_any_split_of_the_bytes_gives_the_same_conversation(cuts):
    whole = offer() + CONNECT + (ENVELOPE + CONTENT) * 2
    edges = [0, *sorted(cuts), len(whole)]
    assert converse(*(whole[start:end] for start, end in pairwise(edges))) == converse(whole)


@given(st.lists(st.tuples(st.sampled_from(list(b"ABCDEHKLMNOQRTUx")), st.binary(max_size=20)), max_size=12))
def test_any_packets_raise_nothing_but_a_protocol_error(packets):
    with suppress(ProtocolError):
        mails, _ = converse(offer(), *(frame(bytes([command]), data) for command, data in packets))
        assert all(mail.content.startswith(b"Received: from ") for mail in mails)


@pytest.mark.parametrize(
    ("packet", "client"),
    [
        (b"[2001:db8::1]\x006\x00\x19IPv6:2001:db8::1\0", b"(unknown [2001:db8::1])"),
        (b"mx.example\x006\x00\x192001:db8::1\0", b"(mx.example [2001:db8::1])"),
        (b"localhost\0U", b"(localhost [])"),
    ],
    ids=["sendmail", "postfix", "unknown family"],
)
def test_client_addresses(packet, client):
    [mail], _ = converse(offer(), frame(b"C", packet), ENVELOPE, CONTENT)
    assert client in mail.content


def test_eight_bit_and_line_breaks_in_helo_and_macros_stay_out_of_our_header():
    macros = frame(b"D", b"C" + strings("j", "mäil\r\nX: y"))
    [mail], _ = converse(offer(), macros, CONNECT, frame(b"H", b"\xff\r\nX-Evil: 1\0"), ENVELOPE, CONTENT)
    assert mail.content.startswith(b"Received: from ???X-Evil:?1 (")
    assert mail.server_name == b"m??il??X:?y"


def test_sendmails_macros_come_before_mail_and_last_for_one_message():
    login = frame(b"D", b"M" + strings("{i}", "FIRST", "{auth_authen}", "user"))
    (first, second), _ = converse(
        offer(), CONNECT, login, ENVELOPE, CONTENT, frame(b"D", b"M"), ENVELOPE, CONTENT
    )
    assert (first.queue_id, bool(first.login)) == (b"FIRST", True)
    assert (second.queue_id, second.login, second.client_address) == (b"", b"", b"192.0.2.1")


def test_quit_with_a_new_connection_forgets_the_client():
    [mail], _ = converse(offer(), CONNECT, ENVELOPE, frame(b"K"), ENVELOPE, CONTENT)
    assert mail.client_address == b""


def test_forged_headers_go_from_the_highest_index_down_before_ours_are_added():
    headers = frame(b"L", b"X-Spam-Flag\0 a\0") + frame(b"L", b"x-SPAM-flag\0 b\0")
    answer = Answer(Disposition.HOLD, True, [(b"X-Spam-Flag", b"YES")])
    _, packets = converse(offer(), CONNECT, ENVELOPE, headers, CONTENT, answer=answer)
    assert packets[1:4] == [
        b"m\0\0\0\2x-spam-flag\0\0",
        b"m\0\0\0\1x-spam-flag\0\0",
        b"i\0\0\0\0X-Spam-Flag\0 YES\0",
    ]
    assert [packet[:1] for packet in packets[4:]] == [b"q", b"c"]


@pytest.mark.parametrize("command", [b"L", b"B"])
def test_a_large_message_is_spooled_whole(command):
    data = b"X\0 " + b"y" * 60_000 + b"\0"
    [mail], _ = converse(offer(), CONNECT, ENVELOPE, frame(command, data) * 20, frame(b"E"))
    assert mail.size > MAX_BYTES_IN_MEMORY
    assert (mail.content.count(b"y"), mail.content.count(b"Received"), mail.content.count(b"\r\n\r\n")) == (
        1_200_000,
        1,
        1,
    )


@pytest.mark.parametrize(
    "packets",
    [
        (MAX_PACKET_BYTES + 1).to_bytes(4),
        b"\0\0\0\0",
        b"GET / HTTP/1.1\r\n",
        frame(b"O", b"short"),
        offer(version=1),
        frame(b"M", b"<a>\0"),
        offer() + frame(b"?"),
        offer() + frame(b"L", b"no terminator"),
        offer() + frame(b"L"),
        offer() + frame(b"R", b"x" * 1_000_000) * 5,
    ],
    ids=lambda packets: repr(packets[-12:]),
)
def test_a_bad_packet_is_refused_before_it_is_buffered(packets):
    with pytest.raises(ProtocolError):
        converse(packets)
