# cython: wraparound=False
"""This is the filter's side of the milter protocol, versions 2 to 6, without I/O.

Give it bytes with `receive`. When `next_mail` returns a message, call `answer` before asking again.
Send whatever `output` returns. After a ProtocolError, or once `closed`, hang up.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import cython

from spamicity.mail.received import from_clause
from spamicity.mail.rewrite import is_forged
from spamicity.protocols import mfdef, milter_replies
from spamicity.protocols.milter_replies import Agreement, ProtocolError
from spamicity.protocols.transaction import Answer, Mail, Recipient, Spool, bare

# Postfix sends a header of up to 102,400 bytes in one packet, so libmilter's 64 KiB is too little.
MAX_PACKET_BYTES = 2 * 1024 * 1024
MAX_BYTES_IN_MEMORY = 256 * 1024  # A larger message goes to a spool.
MAX_ENVELOPE_BYTES = 4 * 1024 * 1024  # This limits the recipients of one message.
# Postfix reads the whole header again for each deletion, and its cleanup panics after 10,000 of them.
MAX_DELETIONS = 200
MAX_DELETION_BYTES = 64 * 1024 * 1024  # This limits the deletions times the header's size.

# Given the sender and the first recipient, it says whether another recipient may join the transaction.
RecipientCheck = Callable[[bytes, Recipient, Recipient], bool]

# Compiled, these copies are C variables, which are read without a look-up.
SMFIC_ABORT = cython.declare(cython.uchar, ord(mfdef.SMFIC_ABORT))
SMFIC_BODY = cython.declare(cython.uchar, ord(mfdef.SMFIC_BODY))
SMFIC_CONNECT = cython.declare(cython.uchar, ord(mfdef.SMFIC_CONNECT))
SMFIC_MACRO = cython.declare(cython.uchar, ord(mfdef.SMFIC_MACRO))
SMFIC_BODYEOB = cython.declare(cython.uchar, ord(mfdef.SMFIC_BODYEOB))
SMFIC_HELO = cython.declare(cython.uchar, ord(mfdef.SMFIC_HELO))
SMFIC_QUIT_NC = cython.declare(cython.uchar, ord(mfdef.SMFIC_QUIT_NC))
SMFIC_HEADER = cython.declare(cython.uchar, ord(mfdef.SMFIC_HEADER))
SMFIC_MAIL = cython.declare(cython.uchar, ord(mfdef.SMFIC_MAIL))
SMFIC_OPTNEG = cython.declare(cython.uchar, ord(mfdef.SMFIC_OPTNEG))
SMFIC_QUIT = cython.declare(cython.uchar, ord(mfdef.SMFIC_QUIT))
SMFIC_RCPT = cython.declare(cython.uchar, ord(mfdef.SMFIC_RCPT))
_MAX_PACKET_BYTES = cython.declare(cython.int, MAX_PACKET_BYTES)
_MAX_BYTES_IN_MEMORY = cython.declare(cython.int, MAX_BYTES_IN_MEMORY)

# This table for `translate` turns each byte that no host name or address has into a question mark.
_HOST_CHARACTERS = cython.declare(bytes, re.sub(rb"[^\w.:\[\]-]", b"?", bytes(range(256))))
_ZERO = cython.declare(bytearray, bytearray(1))  # Repeating it is faster than calling the type.
_TYPICAL_HEADER_BYTES = cython.declare(cython.int, 3000)


@cython.final
@cython.cclass
class Session:
    """A session is the state of one milter connection: what was negotiated, the client and the message."""

    closed = cython.declare(cython.bint, visibility="readonly")
    in_message = cython.declare(cython.bint, visibility="readonly")

    _open_spool: Callable[[], Spool]
    _may_join: RecipientCheck | None
    _input: bytes
    _at: cython.Py_ssize_t
    _unjoined: list[bytes]
    _missing_bytes: cython.Py_ssize_t
    _output: list[bytes]

    _agreement: Agreement | None
    _needs_reply: bytes
    _keeps_space: cython.bint
    _server_name: bytes
    _server_port: bytes
    _is_sendmail: cython.bint
    _client_name: bytes
    _client_address: bytes
    _helo: bytes

    _next_macros: dict[bytes, bytes]
    _queue_id: bytes
    _login: bytes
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
    _headers: bytearray  # It has the headers that are not yet in `_pieces`, and room for more.
    _headers_size: cython.Py_ssize_t
    _pieces: list[bytes]
    _buffered: cython.Py_ssize_t
    _size: cython.Py_ssize_t
    _spool: Spool | None

    def __init__(self, open_spool: Callable[[], Spool], may_join: RecipientCheck | None = None) -> None:
        """With `may_join`, the MTA is asked to wait for a reply to each RCPT."""
        self._open_spool, self._may_join = open_spool, may_join
        self.closed, self._agreement = False, None
        self._input, self._at, self._unjoined, self._missing_bytes = b"", 0, [], 0
        self._output = []
        self._spool = None
        self._forget_client()

    def receive(self, data: bytes) -> None:
        self._missing_bytes -= len(data)
        if not (self._input or self._unjoined):
            self._input = data
            return
        self._unjoined.append(data)
        if self._missing_bytes <= 0:  # Joining sooner would make a trickling packet cost its length squared.
            if self._at < len(self._input):
                self._unjoined.insert(0, self._input[self._at :])
            self._input, self._at, self._unjoined = b"".join(self._unjoined), 0, []

    def next_mail(self) -> Mail | None:
        pending: bytes = self._input
        data: cython.p_uchar = pending
        size: cython.Py_ssize_t = len(pending)
        at: cython.Py_ssize_t
        length: cython.Py_ssize_t
        command: cython.uchar
        while not self.closed and not self._unjoined and self._at + 4 <= size:
            at = self._at
            length = _number_at(data, at)
            if not 0 < length <= _MAX_PACKET_BYTES:
                raise ProtocolError(f"a packet of {length} bytes; is this peer an MTA?")
            self._missing_bytes = at + 4 + length - size
            if self._missing_bytes > 0:
                break
            self._at = at + 4 + length
            command = data[at + 4]
            self._handle(command, data, at + 5)
            if command == SMFIC_BODYEOB:
                return self._finish_message()
        if self._at == size:
            self._input, self._at = b"", 0  # An idle connection keeps no buffer.
        return None

    def answer(self, answer: Answer) -> None:
        assert self._agreement
        forged = self._forged if self._forged_count <= self._max_deletions else {}
        self._output += milter_replies.encode_answer(
            answer, self._agreement, forged, self._subject is not None
        )
        self.reset()

    def progress(self) -> None:
        """Ask the MTA to go on waiting for the answer."""
        self._output.append(milter_replies.PROGRESS)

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
        self.in_message = self._in_body = self._is_quarantined = False
        self._is_smtp, self._max_deletions = True, 0
        self._queue_id = self._login = b""
        self._sender, self._sender_options = b"", b""
        self._recipients, self._forged, self._pieces = [], {}, []
        self._headers = _ZERO
        self._envelope_size = self._forged_count = self._headers_size = self._buffered = self._size = 0

    @cython.cfunc
    def _forget_client(self) -> None:
        self._server_name = self._server_port = self._client_address = b""
        self._is_sendmail = False
        self._client_name = self._helo = b"unknown"
        self._next_macros = {}
        self.reset()

    @cython.cfunc
    def _handle(self, command: cython.uchar, packets: cython.p_uchar, start: cython.Py_ssize_t) -> None:
        end: cython.Py_ssize_t = self._at
        if command == SMFIC_OPTNEG:
            self._negotiate(packets[start : min(start + 12, end)])
        elif self._agreement is None:
            raise ProtocolError("a command before negotiation; is this peer an MTA?")
        elif command == SMFIC_HEADER:
            self._add_header(packets, start, end - 1)
        elif command == SMFIC_MACRO:
            # Postfix repeats its macros before every header and body chunk.
            if start < end and packets[start] not in (SMFIC_HEADER, SMFIC_BODY):
                self._note_macros(packets[start:end])
        elif command == SMFIC_RCPT:
            if not self._add_recipient(packets[start:end]):
                self._output.append(milter_replies.SEND_SEPARATELY)
                return
        elif command in (SMFIC_BODY, SMFIC_BODYEOB):
            self._add_body(packets[start:end])
        elif command == SMFIC_MAIL:
            self._read_mail(packets, start, end)
        elif command == SMFIC_CONNECT:
            self._read_connect(packets, start, end)
        elif command == SMFIC_HELO:
            self._helo = _host(packets, start, end)
        elif command == SMFIC_ABORT:
            self.reset()
        elif command == SMFIC_QUIT_NC:
            self._forget_client()
        elif command == SMFIC_QUIT:
            self.closed = True
        elif bytes([command]) not in (mfdef.SMFIC_DATA, mfdef.SMFIC_EOH, mfdef.SMFIC_UNKNOWN):
            raise ProtocolError(f"unknown command {bytes([command])!r}")
        if self._needs_reply and command in self._needs_reply:
            self._output.append(milter_replies.CONTINUE)

    @cython.cfunc
    def _negotiate(self, offer: bytes) -> None:
        self._agreement = agreement = milter_replies.negotiate(offer, self._may_join is not None)
        self._needs_reply, self._keeps_space = agreement.needs_reply, agreement.keeps_space
        self._output.append(agreement.reply)

    @cython.cfunc
    def _note_macros(self, data: bytes) -> None:
        stage: cython.uchar = data[0]
        words: list[bytes] = data[1:].split(b"\0")
        macros = {words[at].strip(b"{}"): words[at + 1] for at in range(0, len(words) - 1, 2)}
        if stage in (SMFIC_MAIL, SMFIC_RCPT):
            self._next_macros = macros  # They come before the command that they describe.
        elif stage == SMFIC_CONNECT:
            name: bytes = macros.get(b"j", b"")
            self._server_name = _host(name, 0, len(name))
            self._server_port = macros.get(b"daemon_port", b"")
            self._is_sendmail = macros.get(b"v", b"")[:1].isdigit()  # Postfix puts its name first.
        else:
            self._queue_id = macros.get(b"i") or self._queue_id
            self._is_quarantined |= bool(macros.get(b"quarantine"))

    @cython.cfunc
    def _read_connect(
        self, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t
    ) -> None:
        is_nameless: cython.bint = start < end and packets[start] == ord("[")
        self._client_name = b"unknown" if is_nameless else _host(packets, start, end)
        self._client_address = b""
        family: cython.Py_ssize_t = _string_end(packets, start, end) + 1
        if family < end and packets[family] in b"46":
            self._client_address = _host(packets, min(family + 3, end), end)
            if self._client_address.startswith(b"IPv6:"):
                self._client_address = self._client_address[5:] or b"unknown"

    @cython.cfunc
    def _read_mail(self, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> None:
        self.reset()  # Sendmail sends no abort for an RSET, when MAIL needs no reply.
        self.in_message = True
        sender_end: cython.Py_ssize_t = _string_end(packets, start, end)
        self._sender = bare(packets[start:sender_end])
        self._sender_options = packets[min(sender_end + 1, end) : end]
        if self._next_macros:
            self._queue_id = self._next_macros.get(b"i", b"")
            self._login = self._next_macros.get(b"auth_authen", b"")
            self._next_macros = {}

    @cython.cfunc
    def _add_recipient(self, data: bytes) -> cython.bint:
        """Return whether the recipient was accepted."""
        path, *options = data.removesuffix(b"\0").split(b"\0")
        macros, self._next_macros = self._next_macros, {}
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
        if self._envelope_size > MAX_ENVELOPE_BYTES:
            raise ProtocolError(f"more than {MAX_ENVELOPE_BYTES} bytes of recipients")
        return True

    @cython.cfunc
    def _add_header(self, packets: cython.p_uchar, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> None:
        name_end: cython.Py_ssize_t = _string_end(packets, start, end)
        if name_end >= end or packets[end] or self._in_body:
            raise ProtocolError("a malformed or misplaced header packet")
        # One letter of "Subject" or "X-Spam-" rules out most names, without making an object of each.
        letter: cython.uchar = packets[start + 3] if name_end - start > 6 else 0
        if letter in b"Jj" and self._subject is None:
            name: bytes = packets[start:name_end]
            if name == b"Subject" or name.lower().rstrip() == b"subject":
                self._subject = packets[name_end + 1 : end]
        elif letter in b"Pp" and self._forged_count <= MAX_DELETIONS:  # Past the limit, none is deleted.
            name = packets[start:name_end].lower().rstrip()
            if is_forged(name):
                self._forged_count += 1
                self._forged[name] = self._forged.get(name, 0) + 1
        room: cython.Py_ssize_t = self._headers_size + 2 * (end - start) + 4
        if room > len(self._headers):
            larger: bytearray = _ZERO * (self._headers_size + room + _TYPICAL_HEADER_BYTES)
            if self._headers_size:
                larger[: len(self._headers)] = self._headers
            self._headers = larger
        headers: cython.p_char = self._headers
        size: cython.Py_ssize_t = self._headers_size
        at: cython.Py_ssize_t
        for at in range(start, name_end):
            headers[size + at - start] = packets[at]
        size += name_end - start
        headers[size], headers[size + 1] = ord(":"), ord(" ")
        size += 2 - self._keeps_space
        for at in range(name_end + 1, end + 1):
            if packets[at] == ord("\n") or at == end:  # MTAs fold with a bare LF; RFC 5322, 2.2.3, has CRLF.
                size += 2 - (packets[at - 1] == ord("\r"))
                headers[size - 2], headers[size - 1] = ord("\r"), ord("\n")
            else:
                headers[size] = packets[at]
                size += 1
        self._headers_size = size
        self._count_bytes(end - start + 2)

    @cython.cfunc
    def _add_body(self, data: bytes) -> None:
        if not self._in_body:
            self._in_body = True
            if self._forged_count:
                self._max_deletions = min(MAX_DELETIONS, MAX_DELETION_BYTES // self._size)
            self._flush_headers()
            self._pieces.append(b"\r\n")
        self._pieces.append(data)
        self._count_bytes(len(data))

    @cython.cfunc
    def _flush_headers(self) -> None:
        if not self._pieces and self._spool is None:
            self._pieces += (from_clause(self._helo, self._client_name, self._client_address), b"\r\n")
        headers: cython.p_char = self._headers
        self._pieces.append(bytes(headers[: self._headers_size]))
        self._headers_size = 0

    @cython.cfunc
    def _count_bytes(self, size: cython.Py_ssize_t) -> None:
        self._size += size
        self._buffered += size
        if self._buffered > _MAX_BYTES_IN_MEMORY:
            self._spill()

    @cython.cfunc
    def _spill(self) -> None:
        self._flush_headers()
        if self._spool is None:
            self._spool = self._open_spool()
        self._spool.write(b"".join(self._pieces))
        self._pieces.clear()
        self._buffered = 0

    @cython.cfunc
    def _finish_message(self) -> Mail:
        assert self._agreement
        if self._spool is not None:
            self._spill()
        return Mail(
            self._client_address,
            self._server_name,
            self._queue_id,
            self._login,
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
            bool(self._agreement.actions & mfdef.SMFIF_QUARANTINE),
        )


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
    """Return the host name or address at `start`, made safe for a Received header or a log."""
    name: bytes = data[start : _string_end(data, start, min(end, start + 255))]
    byte: cython.uchar
    for byte in name:
        if _HOST_CHARACTERS[byte] != byte:
            return name.translate(_HOST_CHARACTERS)
    return name or b"unknown"
