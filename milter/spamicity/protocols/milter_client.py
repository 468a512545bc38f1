"""Just enough of an MTA to hand our own daemon one message, for `demo` and `doctor`."""

import re
import struct
from io import BufferedIOBase
from typing import NamedTuple

from spamicity.errors import SpamicityError
from spamicity.message.fields import Head

_CHUNK = 65535
_FINAL = {b"c": "deliver", b"a": "deliver", b"d": "discard", b"y": "reject", b"r": "reject", b"t": "defer"}


class Reply(NamedTuple):
    fate: str
    headers: dict[str, str]


def submit(line: BufferedIOBase, raw: bytes, queue_id: str, sender: str, recipient: str) -> Reply:
    """`line` is a fresh connection. The daemon replies only to the first and the last packet."""
    raw = re.sub(rb"\r?\n", b"\n", raw)
    head = Head(raw)
    body = raw[head.end :].removeprefix(b"\n").replace(b"\n", b"\r\n")
    _write(line, [b"O" + struct.pack("!III", 6, 0x1FF, 0x1FFFFF)])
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
