"""This is the MTA's side of the milter protocol: enough to send our daemon a message, or query a milter."""

import re
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import NamedTuple

from spamicity.mail.headers import Headers
from spamicity.protocols import mfdef
from spamicity.protocols.milter_replies import frame
from spamicity.settings.values import SocketAddress
from spamicity.util.errors import SpamicityError

_MAX_CHUNK_BYTES = 65535
_OFFER = mfdef.SMFIC_OPTNEG + struct.pack("!III", 6, 0x1FF, 0x1FFFFF)  # It has every flag of version 6.
_ENVELOPE_EDITS = mfdef.SMFIF_ADDRCPT | mfdef.SMFIF_DELRCPT | mfdef.SMFIF_CHGFROM | mfdef.SMFIF_ADDRCPT_PAR
_ENDS_MESSAGE = (mfdef.SMFIR_CONTINUE, mfdef.SMFIR_ACCEPT, mfdef.SMFIR_DISCARD)
_REFUSES_MESSAGE = (mfdef.SMFIR_REPLYCODE, mfdef.SMFIR_REJECT, mfdef.SMFIR_TEMPFAIL)


class Reply(NamedTuple):
    """A reply says whether the milter discarded a message, and which headers it added."""

    is_discarded: bool
    headers: dict[str, str]


@contextmanager
def connect(address: SocketAddress, timeout: float) -> Iterator[BufferedIOBase]:
    inet = address.host, address.port
    with socket.socket(socket.AF_UNIX) if address.path else socket.create_connection(inet, timeout) as sock:
        if address.path:
            sock.settimeout(timeout)
            sock.connect(address.path)
        with sock.makefile("rwb") as stream:
            yield stream


def may_edit_envelope(stream: BufferedIOBase) -> bool:
    """Return whether the milter asks for the right to change a message's sender or recipients."""
    _write(stream, [_OFFER])
    actions = int.from_bytes(_read(stream)[5:9])
    _write(stream, [mfdef.SMFIC_QUIT])
    return bool(actions & _ENVELOPE_EDITS)


def submit(stream: BufferedIOBase, raw: bytes, queue_id: str, sender: str, recipient: str) -> Reply:
    """Send a message on a new connection to our daemon, which answers only the first and last command."""
    raw = re.sub(rb"\r?\n", b"\n", raw)
    head = Headers(raw)
    body = raw[head.end :].removeprefix(b"\n").replace(b"\n", b"\r\n")
    _write(stream, [_OFFER])
    _read(stream)
    commands = [
        mfdef.SMFIC_CONNECT + b"mx.example.org\x004\x00\x19192.0.2.1\0",  # It is IPv4, from port 25.
        mfdef.SMFIC_HELO + b"mx.example.org\0",
        mfdef.SMFIC_MACRO + mfdef.SMFIC_MAIL + f"i\0{queue_id}\0".encode(),
        mfdef.SMFIC_MAIL + f"<{sender}>\0".encode(),
        mfdef.SMFIC_RCPT + f"<{recipient}>\0".encode(),
    ]
    for _, field in head.fields():
        commands.append(mfdef.SMFIC_HEADER + field.removesuffix(b"\n").replace(b":", b"\0", 1) + b"\0")
    for start in range(0, len(body), _MAX_CHUNK_BYTES):
        commands.append(mfdef.SMFIC_BODY + body[start : start + _MAX_CHUNK_BYTES])
    _write(stream, [*commands, mfdef.SMFIC_BODYEOB])
    headers = {}
    while (packet := _read(stream))[:1] not in _ENDS_MESSAGE + _REFUSES_MESSAGE:
        if packet[:1] == mfdef.SMFIR_INSHEADER:
            name, value, _ = packet[5:].decode(errors="replace").split("\0")
            headers[name] = value.strip()
    return Reply(packet[:1] == mfdef.SMFIR_DISCARD, headers)


def _write(stream: BufferedIOBase, packets: list[bytes]) -> None:
    stream.write(b"".join(map(frame, packets)))
    stream.flush()


def _read(stream: BufferedIOBase) -> bytes:
    length = int.from_bytes(stream.read(4))
    if not 0 < length <= _MAX_CHUNK_BYTES or len(packet := stream.read(length)) < length:
        raise SpamicityError("the other end hung up, or is no milter")
    return packet
