"""The packets that a milter sends: its side of the negotiation, and its answer to a message."""

import struct
from functools import lru_cache

from msgspec import Struct

from spamicity.protocols.transaction import Answer, Disposition

# For each command, the step by which the MTA does without a reply to it.
_NO_REPLY = {
    b"C": 0x1000, b"H": 0x2000, b"M": 0x4000, b"R": 0x8000, b"T": 0x10000,
    b"U": 0x20000, b"L": 0x80, b"N": 0x40000, b"B": 0x80000,
}  # fmt: skip
_NO_END_OF_HEADERS, _NO_UNKNOWN, _NO_DATA, _LEADING_SPACE = 0x40, 0x100, 0x200, 0x100000
_STEPS = sum(_NO_REPLY.values()) | _NO_END_OF_HEADERS | _NO_UNKNOWN | _NO_DATA | _LEADING_SPACE
_ADD_HEADERS, _CHANGE_HEADERS, _HOLD, _SET_MACROS = 0x1, 0x10, 0x20, 0x100
_ACTIONS = _ADD_HEADERS | _CHANGE_HEADERS | _HOLD | _SET_MACROS
# The stages are connect, MAIL, RCPT, end of message and end of headers. Sendmail 8.17 sends the list
# for the end of the message only if there is one for the end of the headers too.
_MACROS = {
    0: b"j v {daemon_port}",
    2: b"i {auth_authen}",
    3: b"{rcpt_addr} {rcpt_host} {rcpt_mailer}",
    5: b"i {quarantine}",
    6: b"i",
}
_MACRO_LISTS = b"".join(b"%b%b\0" % (stage.to_bytes(4), names) for stage, names in _MACROS.items())


def _packet(content: bytes) -> bytes:
    return len(content).to_bytes(4) + content


CONTINUE = _packet(b"c")
PROGRESS = _packet(b"p")
_HOLD_IT = _packet(b"qjudged to be spam\0")
SEND_SEPARATELY = _packet(b"y452 4.5.3 Send it to this recipient in a separate transaction\0")
_NOT_DELIVERED = {
    Disposition.DISCARD: _packet(b"d"),
    Disposition.REJECT: _packet(b"y550 5.7.1 This message was judged to be spam\0"),
    Disposition.DEFER: _packet(b"y451 4.3.0 Try again later\0"),
}
_DELIVER = Disposition.DELIVER  # Looking up an enum's member is slow.


class ProtocolError(Exception):
    pass


class Agreement(Struct, frozen=True, gc=False):
    reply: bytes
    awaited: bytes  # The commands that the MTA wants a reply to.
    keeps_space: bool  # Whether header values come and go with the space after their colon.
    may_add_headers: bool
    may_change_headers: bool
    may_hold: bool


@lru_cache(maxsize=16)
def agree(offer: bytes, answers_rcpt: bool) -> Agreement:
    """`offer` is the first twelve bytes of the MTA's negotiation packet."""
    if len(offer) < 12:
        raise ProtocolError("a short negotiation packet")
    version, actions, steps = struct.unpack("!III", offer)
    if version < 2:
        raise ProtocolError(f"protocol version {version}; set milter_protocol = 6")
    if answers_rcpt:
        steps &= ~_NO_REPLY[b"R"]
    agreed = struct.pack("!III", min(version, 6), actions & _ACTIONS, steps & _STEPS)
    return Agreement(
        _packet(b"O" + agreed + (_MACRO_LISTS if actions & _SET_MACROS else b"")),
        b"".join(command for command, step in _NO_REPLY.items() if not steps & step),
        bool(steps & _LEADING_SPACE),
        *(bool(actions & action) for action in (_ADD_HEADERS, _CHANGE_HEADERS, _HOLD)),
    )


def packets_of(
    answer: Answer, agreement: Agreement, forged: dict[bytes, int], has_subject: bool
) -> list[bytes]:
    """`forged` counts the message's false verdicts by name. Edits that the MTA forbids are left out."""
    if answer.disposition is not _DELIVER and answer.disposition is not Disposition.HOLD:
        return [_NOT_DELIVERED[answer.disposition]]
    space = b" " if agreement.keeps_space else b""
    headers = answer.headers
    packets = []
    if forged and answer.remove_forged and agreement.may_change_headers:
        for name, count in forged.items():
            # Highest first: Postfix renumbers after a deletion, and Sendmail does not.
            packets += [_packet(b"m%b%b\0\0" % (index.to_bytes(4), name)) for index in range(count, 0, -1)]
    if answer.subject is not None:
        if not has_subject:
            headers = [*headers, (b"Subject", answer.subject)]
        elif agreement.may_change_headers:
            packets.append(_packet(b"m\0\0\0\1Subject\0%b%b\0" % (space, answer.subject)))
    if agreement.may_add_headers:
        for name, value in headers[::-1]:  # Only index 0 means the same to both MTAs.
            packets.append(_packet(b"i\0\0\0\0%b\0%b%b\0" % (name, space, value)))
    packets.append(CONTINUE if answer.disposition is _DELIVER else _HOLD_IT + CONTINUE)
    return packets
