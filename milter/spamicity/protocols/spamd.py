"""This is the server's side of SpamAssassin's spamd protocol, without I/O.

A connection carries one request. Give its bytes to `Session.receive`, and b"" at their end, until a
Request comes back. Send the reply, or a ProtocolError's, and hang up.
"""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, IntEnum

from msgspec import Struct

from spamicity.protocols.transaction import Spool

MAX_REQUEST_HEADER_BYTES = 16 * 1024  # This limits the request line and spamd's own headers.
MAX_BYTES_IN_MEMORY = 256 * 1024  # A larger message goes to a spool.
MAX_MESSAGE_BYTES = 256 * 1024 * 1024  # spamc cannot be told to send more.

PONG = b"SPAMD/1.5 0 PONG\r\n"

_OK = b"SPAMD/1.1 0 EX_OK\r\n"
_REQUEST_LINE = re.compile(rb"([A-Z_]+) SPAMC/(\d{1,3})\.(\d{1,3})\s*")
_HEADERS_TOO_LARGE = f"the request's headers have more than {MAX_REQUEST_HEADER_BYTES >> 10} KiB"
_TOO_LARGE = f"the message has more than {MAX_MESSAGE_BYTES >> 20} MiB"


class Command(Enum):
    """These are the commands of spamd's protocol."""

    PING = b"PING"
    SKIP = b"SKIP"
    CHECK = b"CHECK"
    SYMBOLS = b"SYMBOLS"
    REPORT = b"REPORT"
    REPORT_IFSPAM = b"REPORT_IFSPAM"
    HEADERS = b"HEADERS"
    PROCESS = b"PROCESS"
    TELL = b"TELL"


class Status(IntEnum):
    """These are the error statuses of a reply, from sysexits.h."""

    DATAERR = 65
    UNAVAILABLE = 69
    IOERR = 74
    PROTOCOL = 76


class ProtocolError(Exception):
    """The request is refused. The text goes to the client and the log, so it never quotes the request."""

    def __init__(self, problem: str, status: Status = Status.PROTOCOL) -> None:
        super().__init__(problem)
        self.reply = f"SPAMD/1.0 {status.value} {problem}\r\n".encode()


class Request(Struct, gc=False):
    """A request is a command with its headers and, for most commands, a message."""

    command: Command
    version: tuple[int, int]
    headers: dict[bytes, bytes]  # The names are in lower case.
    message: bytes | Spool = b""
    size: int = 0

    @property
    def user(self) -> bytes:
        """The User header, which is only the client's claim."""
        return self.headers.get(b"user", b"")

    @property
    def is_compressed(self) -> bool:
        return b"compress" in self.headers

    def tell_targets(self, header: bytes) -> set[bytes]:
        """Return the databases that a TELL's Set or Remove header names: local, remote or both."""
        return set(self.headers.get(header, b"").lower().replace(b",", b" ").split())


class Session:
    """A session parses the one request of a connection as its bytes arrive."""

    def __init__(self, open_spool: Callable[[], Spool]) -> None:
        self.is_started = False
        self._open_spool = open_spool
        self._head_size = 0
        self._buffer = bytearray()
        self._request: Request | None = None
        self._in_message = False
        self._length: int | None = None
        self._spool: Spool | None = None

    def receive(self, data: bytes) -> Request | None:
        self.is_started = True
        has_ended = not data
        if not self._in_message:
            data = self._read_head(data)
        request = self._request
        if request and request.command in (Command.PING, Command.SKIP):
            return request
        if request and self._in_message:
            return self._read_message(request, data, has_ended)
        if has_ended:
            raise ProtocolError("the request ended before the blank line after its headers")
        return None

    def close(self) -> None:
        """Drop the message."""
        self._buffer.clear()
        if self._spool is not None:
            self._spool.close()

    def _read_head(self, data: bytes) -> bytes:
        """Read the request line and headers, and return the bytes that follow them."""
        at = 0
        while at < len(data) and not self._in_message:
            end = data.find(b"\n", at) + 1 or len(data)
            self._head_size += end - at
            if self._head_size > MAX_REQUEST_HEADER_BYTES:
                raise ProtocolError(_HEADERS_TOO_LARGE)
            self._buffer += data[at:end]
            at = end
            if self._buffer.endswith(b"\n"):
                self._read_line(bytes(self._buffer))
                self._buffer.clear()
        return data[at:]

    def _read_line(self, line: bytes) -> None:
        if self._request is None:
            self._request = _parse_request_line(line)
            self._in_message = self._request.command in (Command.PING, Command.SKIP)
        elif line.isspace():
            self._in_message, self._length = True, _content_length(self._request.headers)
        else:
            name, colon, value = line.partition(b":")
            if not colon:
                raise ProtocolError("a header line has no colon; a blank line must come before the message")
            name, value = name.strip().lower(), value.strip()
            if self._request.headers.setdefault(name, value) != value and name == b"content-length":
                raise ProtocolError("there are two different Content-length headers")

    def _read_message(self, request: Request, data: bytes, has_ended: bool) -> Request | None:
        if self._length is not None:
            data = data[: self._length - request.size]
            if has_ended:
                raise ProtocolError(f"Content-length is {self._length}, but only {request.size} bytes came")
        request.size += len(data)
        if request.size > MAX_MESSAGE_BYTES:
            raise ProtocolError(_TOO_LARGE, Status.DATAERR)
        self._buffer += data
        is_whole = has_ended or request.size == self._length
        if len(self._buffer) > MAX_BYTES_IN_MEMORY or (is_whole and self._spool is not None):
            if self._spool is None:
                self._spool = self._open_spool()
            self._spool.write(bytes(self._buffer))
            self._buffer.clear()
        if not is_whole:
            return None
        request.message = bytes(self._buffer) if self._spool is None else self._spool
        return request


def _parse_request_line(line: bytes) -> Request:
    if not (words := _REQUEST_LINE.fullmatch(line)):
        raise ProtocolError("the first line must be like `CHECK SPAMC/1.5`; is this peer a spamd client?")
    if words[1].decode() not in Command.__members__:
        raise ProtocolError(f"unknown command; there are {', '.join(Command.__members__)}")
    return Request(Command(words[1]), (int(words[2]), int(words[3])), {})


def _content_length(headers: dict[bytes, bytes]) -> int | None:
    if headers.get(b"compress", b"zlib").lower() != b"zlib":
        raise ProtocolError("Compress must be zlib")
    if (length := headers.get(b"content-length")) is None:
        return None  # Haraka sends none.
    if not length.isdigit():
        raise ProtocolError("Content-length is no number")
    if len(length) > 20 or int(length) > MAX_MESSAGE_BYTES:
        raise ProtocolError(_TOO_LARGE, Status.DATAERR)
    return int(length)


def inflate(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Decompress a message (RFC 1950) into blocks of limited size."""
    inflater, size = zlib.decompressobj(), 0
    try:
        for block in blocks:
            while not inflater.eof and (piece := inflater.decompress(block, MAX_BYTES_IN_MEMORY)):
                size += len(piece)
                if size > MAX_MESSAGE_BYTES:
                    raise ProtocolError(_TOO_LARGE, Status.DATAERR)
                yield piece
                block = inflater.unconsumed_tail
    except zlib.error:
        raise ProtocolError("the message is not compressed with zlib", Status.DATAERR) from None
    if not inflater.eof:
        raise ProtocolError("the compressed message is cut short", Status.DATAERR)


def verdict_reply(request: Request, is_spam: bool, score: float, required: float, length: int) -> bytes:
    """Return the part of the reply that precedes a body of `length` bytes.

    Exim compares the two rounded numbers and ignores the word, so the score is moved to the verdict's side.
    """
    tenths, threshold = round(score * 10), round(required * 10)
    tenths = max(tenths, threshold) if is_spam else min(tenths, threshold - 1)
    lines = f"Spam: {is_spam} ; {tenths / 10:.1f} / {threshold / 10:.1f}\r\n"
    # Exim, which speaks 1.2, cannot read a reply that has a length.
    is_message = request.command in (Command.HEADERS, Command.PROCESS)
    if is_message or (request.command is not Command.CHECK and request.version >= (1, 3)):
        lines = f"Content-length: {length}\r\n{lines}"
    return _OK + lines.encode() + b"\r\n"


def tell_reply(did_set: bool) -> bytes:
    return _OK + (b"DidSet: local\r\n" if did_set else b"") + b"\r\n"


def spamc_body_start(blocks: Iterable[bytes]) -> int:
    """Return the offset from which spamc appends its own copy to a HEADERS reply.

    With mixed line ends, that is inside the body.
    """
    passed, tail = 0, b""
    for block in blocks:
        if blank := re.search(rb"\r\n\r\n|\n\n", tail + block):
            return passed - len(tail) + blank.end()
        passed, tail = passed + len(block), (tail + block)[-3:]
    return passed
