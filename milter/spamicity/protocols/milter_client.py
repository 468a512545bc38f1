"""The MTA's side of the milter protocol: enough to hand our daemon a message, or to question a milter."""

import re
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import NamedTuple

from spamicity.mail.headers import Headers
from spamicity.settings.values import SocketAddress
from spamicity.util.errors import SpamicityError

_CHUNK = 65535
_OFFER = b"O" + struct.pack("!III", 6, 0x1FF, 0x1FFFFF)
_ENVELOPE_EDITS = 0x4 | 0x8 | 0x40 | 0x80  # These are SMFIF_ADDRCPT, _DELRCPT, _CHGFROM and _ADDRCPT_PAR.
_FINAL = {b"c": "deliver", b"a": "deliver", b"d": "discard", b"y": "reject", b"r": "reject", b"t": "defer"}


class Reply(NamedTuple):
    disposition: str
    headers: dict[str, str]


@contextmanager
def connect(address: SocketAddress, timeout: float) -> Iterator[BufferedIOBase]:
    if address.path:
        connection = socket.socket(socket.AF_UNIX)
    else:
        connection = socket.create_connection((address.host, address.port), timeout)
    with connection:
        if address.path:
            connection.settimeout(timeout)
            connection.connect(address.path)
        with connection.makefile("rwb") as line:
            yield line


def may_edit_envelope(line: BufferedIOBase) -> bool:
    """Return whether the milter asks for the right to change a message's sender or recipients."""
    _write(line, [_OFFER])
    actions = int.from_bytes(_read(line)[5:9])
    _write(line, [b"Q"])
    return bool(actions & _ENVELOPE_EDITS)


def submit(line: BufferedIOBase, raw: bytes, queue_id: str, sender: str, recipient: str) -> Reply:
    """`line` is a fresh connection. The daemon replies only to the first and the last packet."""
    raw = re.sub(rb"\r?\n", b"\n", raw)
    head = Headers(raw)
    body = raw[head.end :].removeprefix(b"\n").replace(b"\n", b"\r\n")
    _write(line, [_OFFER])
    _read(line)
    _write(
        line,
        [
            b"Cmx.example.org\x004\x00\x19192.0.2.1\0",
            b"Hmx.example.org\0",
            f"DMi\0{queue_id}\0".encode(),
            f"M<{sender}>\0".encode(),
            f"R<{recipient}>\0".encode(),
            *(b"L" + field.removesuffix(b"\n").replace(b":", b"\0", 1) + b"\0" for _, field in head.fields()),
            *(b"B" + body[start : start + _CHUNK] for start in range(0, len(body), _CHUNK)),
            b"E",
        ],
    )
    headers = {}
    while (packet := _read(line))[:1] not in _FINAL:
        if packet[:1] == b"i":
            name, value, _ = packet[5:].decode(errors="replace").split("\0")
            headers[name] = value.strip()
    return Reply(_FINAL[packet[:1]], headers)


def _write(line: BufferedIOBase, packets: list[bytes]) -> None:
    line.write(b"".join(len(packet).to_bytes(4) + packet for packet in packets))
    line.flush()


def _read(line: BufferedIOBase) -> bytes:
    length = int.from_bytes(line.read(4))
    if not 0 < length <= _CHUNK or len(packet := line.read(length)) < length:
        raise SpamicityError("the other end hung up, or is no milter")
    return packet
