"""This module builds the packets that a milter sends: its side of the negotiation, and its answers."""

import struct
from functools import lru_cache

from msgspec import Struct

from spamicity.protocols import mfdef
from spamicity.protocols.transaction import Answer, Disposition

# Each command has a protocol flag by which the MTA does without a reply to it.
_NO_REPLY = {
    mfdef.SMFIC_CONNECT: mfdef.SMFIP_NR_CONN,
    mfdef.SMFIC_HELO: mfdef.SMFIP_NR_HELO,
    mfdef.SMFIC_MAIL: mfdef.SMFIP_NR_MAIL,
    mfdef.SMFIC_RCPT: mfdef.SMFIP_NR_RCPT,
    mfdef.SMFIC_DATA: mfdef.SMFIP_NR_DATA,
    mfdef.SMFIC_UNKNOWN: mfdef.SMFIP_NR_UNKN,
    mfdef.SMFIC_HEADER: mfdef.SMFIP_NR_HDR,
    mfdef.SMFIC_EOH: mfdef.SMFIP_NR_EOH,
    mfdef.SMFIC_BODY: mfdef.SMFIP_NR_BODY,
}
_UNWANTED_COMMANDS = mfdef.SMFIP_NOEOH | mfdef.SMFIP_NOUNKNOWN | mfdef.SMFIP_NODATA
_STEPS = sum(_NO_REPLY.values()) | _UNWANTED_COMMANDS | mfdef.SMFIP_HDR_LEADSPC
_ACTIONS = mfdef.SMFIF_ADDHDRS | mfdef.SMFIF_CHGHDRS | mfdef.SMFIF_QUARANTINE | mfdef.SMFIF_SETSYMLIST
_MACROS = {
    mfdef.SMFIM_CONNECT: b"j v {daemon_port}",
    mfdef.SMFIM_ENVFROM: b"i {auth_authen}",
    mfdef.SMFIM_ENVRCPT: b"{rcpt_addr} {rcpt_host} {rcpt_mailer}",
    mfdef.SMFIM_EOM: b"i {quarantine}",
    mfdef.SMFIM_EOH: b"i",  # Without this list, Sendmail 8.17 does not send the one for SMFIM_EOM.
}
_MACRO_LISTS = b"".join(b"%b%b\0" % (stage.to_bytes(4), names) for stage, names in _MACROS.items())


def frame(content: bytes) -> bytes:
    """Put its length before a command or reply and its data."""
    return len(content).to_bytes(4) + content


CONTINUE = frame(mfdef.SMFIR_CONTINUE)
PROGRESS = frame(mfdef.SMFIR_PROGRESS)
_TO_HOLD_QUEUE = frame(mfdef.SMFIR_QUARANTINE + b"judged to be spam\0")
SEND_SEPARATELY = frame(
    mfdef.SMFIR_REPLYCODE + b"452 4.5.3 Send it to this recipient in a separate transaction\0"
)
_NOT_DELIVERED = {
    Disposition.DISCARD: frame(mfdef.SMFIR_DISCARD),
    Disposition.REJECT: frame(mfdef.SMFIR_REPLYCODE + b"550 5.7.1 This message was judged to be spam\0"),
    Disposition.DEFER: frame(mfdef.SMFIR_REPLYCODE + b"451 4.3.0 Try again later\0"),
}
_INSERT_AT_TOP = mfdef.SMFIR_INSHEADER + b"\0\0\0\0%b\0%b%b\0"  # Only index 0 means the same to both MTAs.
_DELIVER = Disposition.DELIVER  # Looking up an enum's member is slow.


class ProtocolError(Exception):
    """The peer has broken the milter protocol, so the connection must be closed."""


class Agreement(Struct, frozen=True, gc=False):
    """An agreement is the outcome of the option negotiation, with the packet that tells the MTA of it."""

    reply: bytes
    needs_reply: bytes  # These are the commands that the MTA wants a reply to.
    keeps_space: bool  # If so, header values come and go with the space after their colon.
    actions: int  # These are the SMFIF_* flags of what we may do.


@lru_cache(maxsize=16)
def negotiate(offer: bytes, answers_rcpt: bool) -> Agreement:
    """`offer` is the first twelve bytes of the MTA's negotiation packet."""
    if len(offer) < 12:
        raise ProtocolError("a short negotiation packet")
    version, actions, steps = struct.unpack("!III", offer)
    if version < 2:
        raise ProtocolError(f"protocol version {version}; set milter_protocol = 6")
    if answers_rcpt:
        steps &= ~_NO_REPLY[mfdef.SMFIC_RCPT]
    agreed = struct.pack("!III", min(version, 6), actions & _ACTIONS, steps & _STEPS)
    reply = frame(mfdef.SMFIC_OPTNEG + agreed + (_MACRO_LISTS if actions & mfdef.SMFIF_SETSYMLIST else b""))
    needs_reply = b"".join(command for command, step in _NO_REPLY.items() if not steps & step)
    return Agreement(reply, needs_reply, bool(steps & mfdef.SMFIP_HDR_LEADSPC), actions & _ACTIONS)


def encode_answer(
    answer: Answer, agreement: Agreement, forged: dict[bytes, int], has_subject: bool
) -> list[bytes]:
    """Return the packets, but no edit that the MTA forbids. `forged` counts X-Spam headers by name."""
    if answer.disposition is not _DELIVER and answer.disposition is not Disposition.HOLD:
        return [_NOT_DELIVERED[answer.disposition]]
    space = b" " if agreement.keeps_space else b""
    headers = answer.headers
    packets = []
    if forged and answer.remove_forged and agreement.actions & mfdef.SMFIF_CHGHDRS:
        for name, count in forged.items():
            # The highest index goes first, as Postfix renumbers after a deletion, and Sendmail does not.
            packets += [_change_header(name, index, b"") for index in range(count, 0, -1)]
    if answer.subject is not None:
        if not has_subject:
            headers = [*headers, (b"Subject", answer.subject)]
        elif agreement.actions & mfdef.SMFIF_CHGHDRS:
            packets.append(_change_header(b"Subject", 1, space + answer.subject))
    if agreement.actions & mfdef.SMFIF_ADDHDRS:
        for name, value in headers[::-1]:
            packets.append(frame(_INSERT_AT_TOP % (name, space, value)))
    packets.append(CONTINUE if answer.disposition is _DELIVER else _TO_HOLD_QUEUE + CONTINUE)
    return packets


def _change_header(name: bytes, index: int, value: bytes) -> bytes:
    """`index` counts the headers of that name from 1. An empty value deletes the header."""
    return frame(b"%b%b%b\0%b\0" % (mfdef.SMFIR_CHGHEADER, index.to_bytes(4), name, value))
