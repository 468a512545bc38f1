# cython: wraparound=False
"""The filter's side of the milter protocol, versions 2 to 6, without I/O.

Give it bytes with `receive`. When `next_mail` returns a message, call `answer` before asking again.
Send whatever `output` returns. After a ProtocolError, or once `closed`, hang up.
"""

import struct
from collections.abc import Callable

import cython

from spamicity.marks import is_forged
from spamicity.message.hops import from_clause
from spamicity.protocols.mail import Answer, Fate, Mail, Spool

# Postfix sends a header of up to 102,400 bytes in one packet, so libmilter's 64 KiB is too little.
PACKET_LIMIT = 2 * 1024 * 1024
MEMORY_LIMIT = 256 * 1024  # Of one message; a larger one goes to a spool.
ENVELOPE_LIMIT = 4 * 1024 * 1024  # Of one message's recipients, and again of its forged headers' names.

_PACKET_LIMIT = cython.declare(cython.int, PACKET_LIMIT)
_MEMORY_LIMIT = cython.declare(cython.int, MEMORY_LIMIT)

_ADD_HEADERS, _DROP_RECIPIENTS, _CHANGE_HEADERS, _HOLD, _SET_MACROS = 0x1, 0x8, 0x10, 0x20, 0x100
_ACTIONS = _ADD_HEADERS | _DROP_RECIPIENTS | _CHANGE_HEADERS | _HOLD | _SET_MACROS
_LEADING_SPACE = cython.declare(cython.uint, 0x100000)
_NO_REPLY = {
    ord("C"): 0x1000, ord("H"): 0x2000, ord("M"): 0x4000, ord("R"): 0x8000, ord("T"): 0x10000,
    ord("U"): 0x20000, ord("L"): 0x80, ord("N"): 0x40000, ord("B"): 0x80000,
}  # fmt: skip
_NO_END_OF_HEADERS, _NO_UNKNOWN, _NO_DATA = 0x40, 0x100, 0x200
_NO_REPLIES = cython.declare(cython.uint, sum(_NO_REPLY.values()))
_STEPS = _NO_REPLIES | _NO_END_OF_HEADERS | _NO_UNKNOWN | _NO_DATA | _LEADING_SPACE
# By stage: connect, mail, end of message, end of headers. Sendmail 8.17 needs the last for the third.
_MACRO_LISTS = b"\0\0\0\0j\0\0\0\0\2i {auth_authen}\0\0\0\0\5i\0\0\0\0\6i\0"
_HOST_CHARACTERS = bytes(
    byte if byte < 128 and (chr(byte).isalnum() or byte in b"._-:[]") else ord("?") for byte in range(256)
)
_CONTINUE = b"\0\0\0\1c"
_REFUSAL = b"550 5.7.1 This message was judged to be spam\0"

_pack_number = struct.Struct("!I").pack


class ProtocolError(Exception):
    pass


@cython.final
@cython.cclass
class Session:
    closed = cython.declare(cython.bint, visibility="readonly")
    in_message = cython.declare(cython.bint, visibility="readonly")

    _open_spool: Callable[[], Spool]
    _input: bytes
    _at: cython.Py_ssize_t
    _arrived: list[bytes]
    _lacking: cython.Py_ssize_t
    _output: list[bytes]

    _negotiated: cython.bint
    _actions: cython.uint
    _steps: cython.uint
    _server_name: bytes
    _client_name: bytes
    _client_address: bytes
    _helo: bytes

    _coming_macros: dict[bytes, bytes]
    _queue_id: bytes
    _authenticated: cython.bint
    _sender: list[bytes]
    _recipients: list[bytes]
    _subject: bytes | None
    _forged: dict[bytes, int]
    _envelope_size: cython.Py_ssize_t
    _in_body: cython.bint
    _head: list[bytes]
    _pieces: list[bytes]
    _buffered: cython.Py_ssize_t
    _size: cython.Py_ssize_t
    _spool: Spool | None

    def __init__(self, open_spool: Callable[[], Spool]) -> None:
        self._open_spool = open_spool
        self.closed = self._negotiated = False
        self._input, self._at, self._arrived, self._lacking = b"", 0, [], 0
        self._output = []
        self._spool = None
        self._forget_client()

    def receive(self, data: bytes) -> None:
        self._arrived.append(data)
        self._lacking -= len(data)
        if self._lacking <= 0:  # Joining sooner would make a trickling packet cost its length squared.
            if self._at < len(self._input):
                self._arrived.insert(0, self._input[self._at :])
            self._input, self._at, self._arrived = b"".join(self._arrived), 0, []

    def next_mail(self) -> Mail | None:
        pending: bytes = self._input
        data: cython.p_uchar = pending
        size: cython.Py_ssize_t = len(pending)
        at: cython.Py_ssize_t
        length: cython.Py_ssize_t
        command: cython.uchar
        while not self.closed and not self._arrived and self._at + 4 <= size:
            at = self._at
            length = (
                cython.cast(cython.Py_ssize_t, data[at]) << 24
                | data[at + 1] << 16
                | data[at + 2] << 8
                | data[at + 3]
            )
            if not 0 < length <= _PACKET_LIMIT:
                raise ProtocolError(f"a packet of {length} bytes; is this peer an MTA?")
            self._lacking = at + 4 + length - size
            if self._lacking > 0:
                break
            self._at = at + 4 + length
            command = data[at + 4]
            self._handle(command, data, at + 5)
            if command == ord("E"):
                return self._mail()
        if self._at == size:
            self._input, self._at = b"", 0  # An idle connection holds no memory.
        return None

    def answer(self, answer: Answer) -> None:
        """Edits that the MTA does not allow are left out."""
        if answer.fate is Fate.DISCARD:
            self._send(b"d", b"")
        elif answer.fate is Fate.REJECT:
            self._send(b"y", _REFUSAL)
        else:
            self._edit(answer)
            if answer.fate is Fate.HOLD:
                self._send(b"q", b"judged to be spam\0")
            self._output.append(_CONTINUE)
        self.reset()

    def progress(self) -> None:
        """Ask the MTA to go on waiting for the answer."""
        self._send(b"p", b"")

    def output(self) -> bytes:
        data = b"".join(self._output)
        self._output.clear()
        return data

    @cython.ccall
    def reset(self) -> None:
        """Drop the message, and keep the client."""
        if self._spool is not None:
            self._spool.close()
        self._spool = self._subject = None
        self.in_message = self._authenticated = self._in_body = False
        self._queue_id = b""
        self._sender, self._recipients, self._head, self._pieces = [b"<>"], [], [], []
        self._forged = {}
        self._envelope_size = self._buffered = self._size = 0

    @cython.cfunc
    def _forget_client(self) -> None:
        self._server_name = self._client_address = b""
        self._client_name = self._helo = b"unknown"
        self._coming_macros = {}
        self.reset()

    @cython.cfunc
    def _handle(self, command: cython.uchar, packets: cython.p_uchar, start: cython.Py_ssize_t) -> None:
        if command == ord("O"):
            self._negotiate(packets[start : self._at])
        elif not self._negotiated:
            raise ProtocolError("a command before negotiation; is this peer an MTA?")
        elif command == ord("L"):
            self._add_header(packets, start, self._at - 1)
        elif command == ord("D"):
            # Postfix repeats its lists before every header and chunk.
            if start < self._at and packets[start] not in b"LB":
                self._note_macros(packets[start : self._at])
        else:
            self._handle_step(command, packets[start : self._at])
        if self._steps & _NO_REPLIES != _NO_REPLIES and _NO_REPLY.get(command, 0) & ~self._steps:
            self._output.append(_CONTINUE)

    @cython.cfunc
    def _handle_step(self, command: cython.uchar, data: bytes) -> None:
        if command == ord("B") or command == ord("E"):
            self._add_body(data)
        elif command == ord("R"):
            self._recipients.append(data.partition(b"\0")[0])
            self._count_envelope(data)
        elif command == ord("M"):
            self._start_message(data)
        elif command == ord("C"):
            self._meet_client(data)
        elif command == ord("H"):
            self._helo = _host(data.partition(b"\0")[0])
        elif command == ord("A"):
            self.reset()
        elif command == ord("K"):
            self._forget_client()
        elif command == ord("Q"):
            self.closed = True
        elif command not in b"TNU":
            raise ProtocolError(f"unknown command {bytes([command])!r}")

    @cython.cfunc
    def _negotiate(self, data: bytes) -> None:
        if len(data) < 12:
            raise ProtocolError("a short negotiation packet")
        version, actions, steps = struct.unpack_from("!III", data)
        if version < 2:
            raise ProtocolError(f"protocol version {version}; set milter_protocol = 6")
        self._negotiated, self._actions, self._steps = True, actions & _ACTIONS, steps & _STEPS
        agreed = struct.pack("!III", min(version, 6), self._actions, self._steps)
        self._send(b"O", agreed + _MACRO_LISTS if self._actions & _SET_MACROS else agreed)

    @cython.cfunc
    def _note_macros(self, data: bytes) -> None:
        words: list[bytes] = data[1:].split(b"\0")
        macros = {words[at].strip(b"{}"): words[at + 1] for at in range(0, len(words) - 1, 2)}
        if data[0] == ord("M"):
            self._coming_macros = macros  # They come before MAIL, which resets the message.
        elif data[0] == ord("C"):
            self._server_name = _host(macros.get(b"j", b""))
        else:
            self._queue_id = macros.get(b"i") or self._queue_id

    @cython.cfunc
    def _meet_client(self, data: bytes) -> None:
        name, _, rest = data.partition(b"\0")
        self._client_name = b"unknown" if name.startswith(b"[") else _host(name)
        self._client_address = b""
        if rest[:1] in (b"4", b"6"):
            self._client_address = _host(rest[3:].partition(b"\0")[0].removeprefix(b"IPv6:"))

    @cython.cfunc
    def _start_message(self, data: bytes) -> None:
        self.reset()  # Sendmail sends no abort for an RSET, when MAIL needs no reply.
        self.in_message = True
        self._sender = data.rstrip(b"\0").split(b"\0")
        self._queue_id = self._coming_macros.get(b"i", b"")
        self._authenticated = bool(self._coming_macros.get(b"auth_authen"))
        self._coming_macros = {}

    @cython.cfunc
    def _add_header(self, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> None:
        name_end: cython.Py_ssize_t = start
        while name_end < end and packets[name_end]:
            name_end += 1
        if name_end >= end or packets[end] or self._in_body:
            raise ProtocolError("a malformed or misplaced header packet")
        name, value = packets[start:name_end], packets[name_end + 1 : end]
        if name_end - start > 6 and packets[start + 2] in b"SsBb":  # As in X-Spam- and Subject.
            lower = name.lower().rstrip()
            if is_forged(lower):
                if lower not in self._forged:
                    self._count_envelope(name)
                self._forged[lower] = self._forged.get(lower, 0) + 1
            elif lower == b"subject" and self._subject is None:
                self._subject = value
        self._head.append(name)
        self._head.append(b":" if self._steps & _LEADING_SPACE else b": ")
        self._head.append(value)
        self._head.append(b"\n")
        self._count(end - start + 2)

    @cython.cfunc
    def _add_body(self, data: bytes) -> None:
        if not self._in_body:
            self._in_body = True
            self._head.append(b"\n")
            self._flush_head()
        self._pieces.append(data)
        self._count(len(data))

    @cython.cfunc
    def _flush_head(self) -> None:
        if not self._pieces and self._spool is None:
            self._pieces.append(from_clause(self._helo, self._client_name, self._client_address) + b"\r\n")
        head: bytes = b"".join(self._head)
        if b"\r" in head:
            head = head.replace(b"\r\n", b"\n")
        self._pieces.append(head.replace(b"\n", b"\r\n"))  # Folds arrive with a bare LF.
        self._head.clear()

    @cython.cfunc
    def _count(self, size: cython.Py_ssize_t) -> None:
        self._size += size
        self._buffered += size
        if self._buffered > _MEMORY_LIMIT:
            self._spill()

    @cython.cfunc
    def _spill(self) -> None:
        self._flush_head()
        if self._spool is None:
            self._spool = self._open_spool()
        self._spool.write(b"".join(self._pieces))
        self._pieces.clear()
        self._buffered = 0

    @cython.cfunc
    def _count_envelope(self, data: bytes) -> None:
        self._envelope_size += len(data) + 8
        if self._envelope_size > ENVELOPE_LIMIT:
            raise ProtocolError(f"more than {ENVELOPE_LIMIT} bytes of recipients and X-Spam header names")

    @cython.cfunc
    def _mail(self) -> Mail:
        if self._spool is not None:
            self._spill()
        return Mail(
            self._client_address,
            self._server_name,
            self._queue_id,
            self._authenticated,
            self._sender[0],
            self._sender[1:],
            self._recipients,
            self._subject,
            self._size,
            b"".join(self._pieces) if self._spool is None else self._spool,
            self._actions & _DROP_RECIPIENTS != 0,
            self._actions & _HOLD != 0,
        )

    @cython.cfunc
    def _edit(self, answer: Answer) -> None:
        space = b" " if self._steps & _LEADING_SPACE else b""
        headers = answer.headers
        if answer.remove_forged and self._actions & _CHANGE_HEADERS:
            for name, count in self._forged.items():
                # Highest first: Postfix renumbers after a deletion, and Sendmail does not.
                for index in range(count, 0, -1):
                    self._send(b"m", _pack_number(index) + name + b"\0\0")
        if answer.subject is not None:
            if self._subject is None:
                headers = [*headers, (b"Subject", answer.subject)]
            elif self._actions & _CHANGE_HEADERS:
                self._send(b"m", b"\0\0\0\1Subject\0" + space + answer.subject + b"\0")
        if self._actions & _ADD_HEADERS:
            for name, value in reversed(headers):  # Only index 0 means the same to both MTAs.
                self._send(b"i", b"".join((b"\0\0\0\0", name, b"\0", space, value, b"\0")))
        for recipient in answer.drop_recipients:
            self._send(b"-", recipient + b"\0")

    @cython.cfunc
    def _send(self, command: bytes, data: bytes) -> None:
        self._output += (_pack_number(len(data) + 1), command, data)


@cython.cfunc
def _host(name: bytes) -> bytes:
    """Safe to write into a Received line or a log."""
    return name[:255].translate(_HOST_CHARACTERS) or b"unknown"
