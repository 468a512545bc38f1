"""The MTA's side of the milter protocol, blocking. It shares no code with the milter that it tests."""

import ipaddress
import re
import socket
import struct
from typing import NamedTuple

from servers.smtp import crlf

# For each command: the negotiated bit that drops it, and the one that drops its reply.
STEP_BITS = {
    b"C": (0x1, 0x1000), b"H": (0x2, 0x2000), b"M": (0x4, 0x4000), b"R": (0x8, 0x8000),
    b"T": (0x200, 0x10000), b"L": (0x20, 0x80), b"N": (0x40, 0x40000), b"B": (0x10, 0x80000),
    b"U": (0x100, 0x20000), b"E": (0, 0),
}  # fmt: skip
FIRST_VERSION = {b"U": 3, b"T": 4}
PROTOCOL_OFFERS = {2: 0x7F, 3: 0x17F, 4: 0x37F, 5: 0x37F, 6: 0x1FFFFF}
SKIP, LEADING_SPACE = 0x400, 0x100000
CHUNK = 65535

REPLIES = {
    b"a": "accept", b"c": "continue", b"d": "discard", b"r": "reject", b"s": "skip", b"t": "tempfail",
    b"y": "reply",
}  # fmt: skip
# For each edit: its name, and the action bit that allows it.
EDITS = {
    b"h": ("add_header", 0x1), b"i": ("insert_header", 0x1), b"m": ("change_header", 0x10),
    b"+": ("add_recipient", 0x4), b"-": ("delete_recipient", 0x8), b"q": ("quarantine", 0x20),
    b"e": ("change_sender", 0x40), b"b": ("replace_body", 0x2),
}  # fmt: skip


class ProtocolError(Exception):
    """The milter did something that a real MTA would not accept."""


class Edit(NamedTuple):
    kind: str  # A name in EDITS, or "delete_header".
    value: bytes
    name: bytes | None = None  # Of a header.
    index: int | None = None


class Answer(NamedTuple):
    reply: str  # A name in REPLIES.
    text: bytes = b""  # The SMTP reply, if `reply` is "reply".
    edits: tuple[Edit, ...] = ()

    @property
    def headers(self):
        """The added headers, as stripped text by name."""
        added = (edit for edit in self.edits if edit.kind in ("add_header", "insert_header"))
        return {edit.name.decode(): edit.value.decode().strip() for edit in added}


def frame(command, data=b""):
    return struct.pack("!I", len(data) + 1) + command + data


def strings(*values):
    return b"".join((value.encode() if isinstance(value, str) else value) + b"\0" for value in values)


def content_steps(raw, leading_space=True):
    """The (command, data) pairs that carry a message, from its first header to its end."""
    head, _, body = crlf(raw).partition(b"\r\n\r\n")
    for field in re.split(rb"\r\n(?![ \t])", head.replace(b"\0", b"")):
        name, colon, value = field.replace(b"\r\n", b"\n").partition(b":")
        if colon:
            yield b"L", strings(name, value if leading_space else value.removeprefix(b" "))
    yield b"N", b""
    for start in range(0, len(body), CHUNK):
        yield b"B", body[start : start + CHUNK]
    yield b"E", b""


def _decode_edit(code, data):
    kind, index = EDITS[code][0], None
    if code in b"im":
        index, data = int.from_bytes(data[:4]), data[4:]
    if code in b"him":
        name, value, _ = data.split(b"\0")
        return Edit("delete_header" if code == b"m" and not value else kind, value, name, index)
    return Edit(kind, data if code == b"b" else data.removesuffix(b"\0"))


class Mta:
    """One connection to a milter at a loopback port, "inet:HOST:PORT" or "unix:PATH".

        with Mta(port) as mta:  # Negotiates.
            mta.connect()
            answer = mta.message(raw)

    To send bad packets, use `write` and `read`, on `Mta(port, negotiate=False)` if need be.
    """

    def __init__(self, address, version=6, actions=0x1FF, protocol=None, negotiate=True, timeout=30):
        self.offer = version, actions, PROTOCOL_OFFERS[version] if protocol is None else protocol
        self._address, self._negotiates, self._timeout = str(address), negotiate, timeout
        self.round_trips = 0

    def __enter__(self):
        if self._address.startswith("unix:"):
            self.socket, target = socket.socket(socket.AF_UNIX), self._address.removeprefix("unix:")
        else:
            self.socket, target = socket.socket(), ("127.0.0.1", int(self._address.rpartition(":")[2]))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(self._timeout)
        self._incoming = self.socket.makefile("rb")
        try:
            self.socket.connect(target)
            if self._negotiates:
                self.negotiate()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._incoming.close()
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def send(self, command, data=b""):
        self.write(frame(command, data))

    def read(self):
        """The next (code, data). Raises ConnectionError if the milter has hung up."""
        length = int.from_bytes(self._incoming.read(4))
        packet = self._incoming.read(length)
        if not packet or len(packet) < length:
            raise ConnectionError("the milter closed the connection")
        return packet[:1], packet[1:]

    def negotiate(self):
        """Sets `version`, `actions` and `protocol` as agreed, and `macro_lists` by stage number."""
        self.send(b"O", struct.pack("!III", *self.offer))
        code, data = self.read()
        self.round_trips += 1
        self.version, self.actions, self.protocol = agreed = struct.unpack_from("!III", data)
        version, actions, protocol = self.offer
        if code != b"O" or self.version > version or self.actions & ~actions or self.protocol & ~protocol:
            raise ProtocolError(f"offered {self.offer}, but got {code!r} {agreed}")
        lists = re.findall(rb"(.{4})([^\0]*)\0", data[12:], re.DOTALL)
        self.macro_lists = {int.from_bytes(stage): names.decode().split() for stage, names in lists}

    def macros(self, command, values):
        self.send(b"D", command + strings(*(text for pair in values.items() for text in pair)))

    def step(self, command, data=b"", macros=None):
        """Send one event, unless it was negotiated away. One without a reply counts as "continue"."""
        dropped, unanswered = STEP_BITS[command]
        if macros:
            self.macros(command, macros)
        if self.protocol & dropped or self.version < FIRST_VERSION.get(command, 2):
            return Answer("continue")
        self.send(command, data)
        return Answer("continue") if self.protocol & unanswered else self._answer_to(command)

    def _answer_to(self, command):
        self.round_trips += 1
        edits = []
        while (packet := self.read())[0] not in REPLIES:
            code, data = packet
            if command == b"E" and code == b"p":  # Progress.
                continue
            if command != b"E" or code not in EDITS or not self.actions & EDITS[code][1]:
                raise ProtocolError(f"{packet} is not allowed after {command!r}")
            edits.append(_decode_edit(code, data))
        if packet[0] == b"s" and not (command == b"B" and self.protocol & SKIP):
            raise ProtocolError(f"skip is not allowed after {command!r}")
        return Answer(REPLIES[packet[0]], packet[1].removesuffix(b"\0"), tuple(edits))

    def connect(self, address="192.0.2.1", name="mx.example.org", helo="mx.example.org", macros=None):
        """Announce an SMTP client. The address may have Sendmail's "IPv6:" prefix."""
        family = str(ipaddress.ip_address(address.removeprefix("IPv6:")).version).encode()
        client = strings(name) + family + struct.pack("!H", 49152) + strings(address)
        answer = self.step(b"C", client, {"j": "mail.example.com"} | (macros or {}))
        return self.step(b"H", strings(helo)) if answer.reply == "continue" else answer

    def message(
        self,
        raw,
        recipients=("reader@example.com",),
        sender="sender@example.org",
        options=(),
        queue_id="4A1B2C3D4E",
        macros=None,
    ):
        """Return the answer that ends the message. `macros`, such as {auth_authen}, go with MAIL."""
        steps = [(b"M", strings(f"<{sender}>", *options))]
        steps += [(b"R", strings(f"<{recipient}>")) for recipient in recipients]
        steps += [(b"T", b""), *content_steps(raw, self.protocol & LEADING_SPACE)]
        macros_of = {b"M": macros, b"N": {"i": queue_id}, b"E": {"i": queue_id}}
        answer = Answer("continue")
        for command, data in steps:
            if command == b"B" and answer.reply == "skip":
                continue
            answer = self.step(command, data, macros_of.get(command))
            if answer.reply not in ("continue", "skip"):
                break
        return answer

    def abort(self):
        self.send(b"A")

    def quit(self):
        self.send(b"Q")
