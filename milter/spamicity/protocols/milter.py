# cython: wraparound=False
"""The filter's side of the milter protocol, versions 2 to 6, without I/O.

Give it bytes with `receive`. When `next_mail` returns a message, call `answer` before asking again.
Send whatever `output` returns. After a ProtocolError, or once `closed`, hang up.
"""

from __future__ import annotations

from collections.abc import Callable

import cython

from spamicity.mail.received import from_clause
from spamicity.mail.rewrite import is_forged
from spamicity.protocols.milter_replies import (
    CONTINUE,
    PROGRESS,
    SEND_SEPARATELY,
    Agreement,
    ProtocolError,
    agree,
    packets_of,
)
from spamicity.protocols.transaction import Answer, Mail, Recipient, Spool, bare

# Postfix sends a header of up to 102,400 bytes in one packet, so libmilter's 64 KiB is too little.
MAX_PACKET_BYTES = 2 * 1024 * 1024
MAX_BYTES_IN_MEMORY = 256 * 1024  # Of one message; a larger one goes to a spool.
MAX_ENVELOPE_BYTES = 4 * 1024 * 1024  # Of one message's recipients.
# Postfix reads the whole header again for each deletion, and its cleanup panics after 10,000 of them.
MAX_DELETIONS = 200
MAX_DELETION_BYTES = 64 * 1024 * 1024  # This bounds the deletions times the header's size.

# Given the sender and the first recipient, it says whether another recipient may join the transaction.
RecipientCheck = Callable[[bytes, Recipient, Recipient], bool]

_PACKET_LIMIT = cython.declare(cython.int, MAX_PACKET_BYTES)
_ENVELOPE_LIMIT = cython.declare(cython.int, MAX_ENVELOPE_BYTES)
_MEMORY_LIMIT = cython.declare(cython.int, MAX_BYTES_IN_MEMORY)

_HOST_CHARACTERS = cython.declare(
    bytes,
    bytes(
        byte if byte < 128 and (chr(byte).isalnum() or byte in b"._-:[]") else ord("?") for byte in range(256)
    ),
)
_ZERO = cython.declare(bytearray, bytearray(1))  # Repeating it is faster than calling the type.
_USUAL_HEAD = cython.declare(cython.int, 3000)


@cython.final
@cython.cclass
class Session:
    closed = cython.declare(cython.bint, visibility="readonly")
    in_message = cython.declare(cython.bint, visibility="readonly")

    _open_spool: Callable[[], Spool]
    _may_join: RecipientCheck | None
    _input: bytes
    _at: cython.Py_ssize_t
    _arrived: list[bytes]
    _lacking: cython.Py_ssize_t
    _output: list[bytes]

    _agreement: Agreement | None
    _awaited: bytes
    _keeps_space: cython.bint
    _server_name: bytes
    _server_port: bytes
    _is_sendmail: cython.bint
    _client_name: bytes
    _client_address: bytes
    _helo: bytes

    _coming_macros: dict[bytes, bytes]
    _queue_id: bytes
    _authenticated: cython.bint
    _sender: bytes
    _sender_options: bytes
    _recipients: list[Recipient]
    _is_smtp: cython.bint
    _is_quarantined: cython.bint
    _subject: bytes | None
    _forged: dict[bytes, int]
    _forged_count: cython.Py_ssize_t
    _max_deletions: cython.Py_ssize_t
    _envelope_size: cython.Py_ssize_t
    _in_body: cython.bint
    _head: bytearray  # The fields that are not yet among the pieces, and room for more.
    _head_size: cython.Py_ssize_t
    _pieces: list[bytes]
    _buffered: cython.Py_ssize_t
    _size: cython.Py_ssize_t
    _spool: Spool | None

    def __init__(self, open_spool: Callable[[], Spool], may_join: RecipientCheck | None = None) -> None:
        """With `may_join`, the MTA is asked to wait for a reply to each RCPT."""
        self._open_spool, self._may_join = open_spool, may_join
        self.closed, self._agreement = False, None
        self._input, self._at, self._arrived, self._lacking = b"", 0, [], 0
        self._output = []
        self._spool = None
        self._forget_client()

    def receive(self, data: bytes) -> None:
        self._lacking -= len(data)
        if not (self._input or self._arrived):
            self._input = data
            return
        self._arrived.append(data)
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
            length = _number_at(data, at)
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
        assert self._agreement
        forged = self._forged if self._forged_count <= self._max_deletions else {}
        self._output += packets_of(answer, self._agreement, forged, self._subject is not None)
        self.reset()

    def progress(self) -> None:
        """Ask the MTA to go on waiting for the answer."""
        self._output.append(PROGRESS)

    def output(self) -> bytes:
        data = b"".join(self._output)
        del self._output[:]
        return data

    @cython.ccall
    def reset(self) -> None:
        """Drop the message, and keep the client."""
        if self._spool is not None:
            self._spool.close()
        self._spool = self._subject = None
        self.in_message = self._authenticated = self._in_body = self._is_quarantined = False
        self._is_smtp, self._max_deletions = True, 0
        self._queue_id = b""
        self._sender, self._sender_options = b"", b""
        self._recipients, self._forged, self._pieces = [], {}, []
        self._head = _ZERO
        self._envelope_size = self._forged_count = self._head_size = self._buffered = self._size = 0

    @cython.cfunc
    def _forget_client(self) -> None:
        self._server_name = self._server_port = self._client_address = b""
        self._is_sendmail = False
        self._client_name = self._helo = b"unknown"
        self._coming_macros = {}
        self.reset()

    @cython.cfunc
    def _handle(self, command: cython.uchar, packets: cython.p_uchar, start: cython.Py_ssize_t) -> None:
        if command == ord("O"):
            self._negotiate(packets[start : min(start + 12, self._at)])
        elif self._agreement is None:
            raise ProtocolError("a command before negotiation; is this peer an MTA?")
        elif command == ord("L"):
            self._add_header(packets, start, self._at - 1)
        elif command == ord("D"):
            # Postfix repeats its lists before every header and chunk.
            if start < self._at and packets[start] not in b"LB":
                self._note_macros(packets[start : self._at])
        elif command == ord("R"):
            if not self._add_recipient(packets[start : self._at]):
                self._output.append(SEND_SEPARATELY)
                return
        else:
            self._handle_step(command, packets, start, self._at)
        if self._awaited and command in self._awaited:
            self._output.append(CONTINUE)

    @cython.cfunc
    def _handle_step(
        self, command: cython.uchar, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> None:
        if command == ord("B") or command == ord("E"):
            self._add_body(packets[start:end])
        elif command == ord("M"):
            self._start_message(packets, start, end)
        elif command == ord("C"):
            self._meet_client(packets, start, end)
        elif command == ord("H"):
            self._helo = _host(packets, start, end)
        elif command == ord("A"):
            self.reset()
        elif command == ord("K"):
            self._forget_client()
        elif command == ord("Q"):
            self.closed = True
        elif command not in b"TNU":
            raise ProtocolError(f"unknown command {bytes([command])!r}")

    @cython.cfunc
    def _negotiate(self, offer: bytes) -> None:
        self._agreement = agreement = agree(offer, self._may_join is not None)
        self._awaited, self._keeps_space = agreement.awaited, agreement.keeps_space
        self._output.append(agreement.reply)

    @cython.cfunc
    def _note_macros(self, data: bytes) -> None:
        words: list[bytes] = data[1:].split(b"\0")
        macros = {words[at].strip(b"{}"): words[at + 1] for at in range(0, len(words) - 1, 2)}
        if data[0] in b"MR":
            self._coming_macros = macros  # They come before the command that they describe.
        elif data[0] == ord("C"):
            name: bytes = macros.get(b"j", b"")
            self._server_name = _host(name, 0, len(name))
            self._server_port = macros.get(b"daemon_port", b"")
            self._is_sendmail = macros.get(b"v", b"")[:1].isdigit()  # Postfix puts its name first.
        else:
            self._queue_id = macros.get(b"i") or self._queue_id
            self._is_quarantined |= bool(macros.get(b"quarantine"))

    @cython.cfunc
    def _meet_client(self, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> None:
        is_nameless: cython.bint = start < end and packets[start] == ord("[")
        self._client_name = b"unknown" if is_nameless else _host(packets, start, end)
        self._client_address = b""
        family: cython.Py_ssize_t = _string_end(packets, start, end) + 1
        if family < end and packets[family] in b"46":
            self._client_address = _host(packets, min(family + 3, end), end)
            if self._client_address.startswith(b"IPv6:"):
                self._client_address = self._client_address[5:] or b"unknown"

    @cython.cfunc
    def _start_message(
        self, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> None:
        self.reset()  # Sendmail sends no abort for an RSET, when MAIL needs no reply.
        self.in_message = True
        sender_end: cython.Py_ssize_t = _string_end(packets, start, end)
        self._sender, self._sender_options = (
            bare(packets[start:sender_end]),
            packets[min(sender_end + 1, end) : end],
        )
        if self._coming_macros:
            self._queue_id = self._coming_macros.get(b"i", b"")
            self._authenticated = bool(self._coming_macros.get(b"auth_authen"))
            self._coming_macros = {}

    @cython.cfunc
    def _add_recipient(self, data: bytes) -> cython.bint:
        """Return whether the recipient was accepted."""
        path, *options = data.removesuffix(b"\0").split(b"\0")
        macros, self._coming_macros = self._coming_macros, {}
        # Sendmail's {rcpt_addr} is the end of its virtual aliases, and often has no domain.
        resolved: bytes = b"" if self._is_sendmail else macros.get(b"rcpt_addr", b"")
        mailer, next_hop = macros.get(b"rcpt_mailer", b""), macros.get(b"rcpt_host", b"")
        recipient = Recipient(bare(path), tuple(options), resolved, mailer, next_hop)
        self._is_smtp = bool(mailer) or path.startswith(b"<")
        if (
            self._may_join is not None
            and self._recipients
            and self._is_smtp
            and not self._may_join(self._sender, self._recipients[0], recipient)
        ):
            return False
        self._recipients.append(recipient)
        self._envelope_size += len(data) + 8
        if self._envelope_size > _ENVELOPE_LIMIT:
            raise ProtocolError(f"more than {MAX_ENVELOPE_BYTES} bytes of recipients")
        return True

    @cython.cfunc
    def _add_header(self, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> None:
        name_end: cython.Py_ssize_t = _string_end(packets, start, end)
        if name_end >= end or packets[end] or self._in_body:
            raise ProtocolError("a malformed or misplaced header packet")
        if name_end - start > 6 and packets[start + 3] in b"PpJj":  # As in X-Spam- and Subject.
            self._note_header(packets[start:name_end], packets[name_end + 1 : end])
        room: cython.Py_ssize_t = self._head_size + 2 * (end - start) + 4
        if room > len(self._head):
            larger: bytearray = _ZERO * (self._head_size + room + _USUAL_HEAD)
            if self._head_size:
                larger[: len(self._head)] = self._head
            self._head = larger
        head: cython.p_char = self._head
        size: cython.Py_ssize_t = _copied(packets, start, name_end, head, self._head_size)
        size = _copied(b": ", 0, 2 - self._keeps_space, head, size)
        at: cython.Py_ssize_t
        for at in range(name_end + 1, end + 1):
            if packets[at] == 10 or at == end:  # Folds arrive with a bare LF.
                size = _copied(b"\r\n", 0, 2, head, size - (packets[at - 1] == 13))
            else:
                head[size] = packets[at]
                size += 1
        self._head_size = size
        self._count(end - start + 2)

    @cython.cfunc
    def _note_header(self, name: bytes, value: bytes) -> None:
        lower: bytes = name.lower().rstrip()
        if lower == b"subject":
            if self._subject is None:
                self._subject = value
        elif is_forged(lower):
            self._forged_count += 1
            if self._forged_count <= MAX_DELETIONS:
                self._forged[lower] = self._forged.get(lower, 0) + 1

    @cython.cfunc
    def _add_body(self, data: bytes) -> None:
        if not self._in_body:
            self._in_body = True
            if self._forged_count:
                self._max_deletions = min(MAX_DELETIONS, MAX_DELETION_BYTES // self._size)
            self._flush_head()
            self._pieces.append(b"\r\n")
        self._pieces.append(data)
        self._count(len(data))

    @cython.cfunc
    def _flush_head(self) -> None:
        if not self._pieces and self._spool is None:
            self._pieces += (from_clause(self._helo, self._client_name, self._client_address), b"\r\n")
        head: cython.p_char = self._head
        self._pieces.append(bytes(head[: self._head_size]))
        self._head_size = 0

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
    def _mail(self) -> Mail:
        assert self._agreement
        if self._spool is not None:
            self._spill()
        return Mail(
            self._client_address,
            self._server_name,
            self._queue_id,
            self._authenticated,
            self._sender,
            self._sender_options.rstrip(b"\0").split(b"\0") if self._sender_options else [],
            self._recipients,
            self._subject,
            self._size,
            b"".join(self._pieces) if self._spool is None else self._spool,
            self._server_port,
            self._is_smtp,
            self._is_quarantined,
            self._forged_count > self._max_deletions,
            self._agreement.may_hold,
        )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _copied(
    data: cython.p_uchar,
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    target: cython.p_char,
    size: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    """Appends to the first `size` bytes of `target`, which has the room. Returns its new size."""
    at: cython.Py_ssize_t
    for at in range(end - start):
        target[size + at] = data[start + at]
    return size + end - start


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _number_at(data: cython.p_uchar, at: cython.Py_ssize_t) -> cython.uint:
    return cython.cast(cython.uint, data[at]) << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _string_end(data: cython.p_uchar, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
    while at < end and data[at]:
        at += 1
    return at


@cython.cfunc
def _host(data: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
    """The string that starts there, safe to write into a Received line or a log."""
    name: bytes = data[start : _string_end(data, start, min(end, start + 255))]
    byte: cython.uchar
    for byte in name:
        if _HOST_CHARACTERS[byte] != byte:
            return name.translate(_HOST_CHARACTERS)
    return name or b"unknown"
