"""This module takes a message out of the form in which it is stored, and refuses what is no message."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import IO

from spamicity.util.errors import SpamicityError

MAX_MESSAGE_SIZE = 256 * 1024 * 1024
MAX_EXPANSION = 100  # An mbox may unpack to this many times its size. Real mail gives under 10.
HEAD_BYTES = 32 * 1024  # So much of a message is searched for its fields.
EMLX_LENGTH = re.compile(
    rb"(\d{1,10}) {0,20}\r?\n"
)  # Apple Mail puts this before a message, and a plist after.

_MAX_BYTES_IN_MEMORY = 16 * 1024 * 1024
_BLOCK_SIZE = 1024 * 1024
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7z": "lzma"}
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:>?From (?! *:)[^\n]*\n)*")
_FIELD = re.compile(rb"\w[!-9;-~]*[ \t]*:")
_BLANK_LINE = re.compile(rb"\n\r?\n")
# Settings, address cards and password files begin with "name:" too, but have none of these.
_MAIL_FIELD = re.compile(
    rb"^(?:from|to|cc|subject|date|received|return-path|delivered-to|message-id|mime-version|content-[\w-]+"
    rb"|(?:x|arc|dkim)-[\w-]+)[ \t]*:",
    re.IGNORECASE | re.MULTILINE,
)
_PLAIN_START = re.compile(rb"(?:From (?! *:)[^\n]*\n)?(?i:%b)[^\r\n]{0,1000}\r?\n" % _MAIL_FIELD.pattern[1:])
# These only improve the advice. Whether something is refused does not depend on them.
_ADVICE = {
    (b"\xff\xfe", b"\xfe\xff"): "in UTF-16; save it as UTF-8",
    (b"PK\x03\x04",): "a zip file; unpack it first",
    (b"\xd0\xcf\x11\xe0",): "an Outlook .msg file; export it as .eml",
    (b"!BDN",): "an Outlook .pst file; export it as mbox",
}
_NO_MESSAGE = (
    "not a message, as it does not begin with a mail's header fields; if Dovecot stores it encrypted, "
    "compressed or as dbox, pipe in `doveadm fetch -u USER text mailbox FOLDER undeleted` "
    "and give - as the path"
)


class EmptyFile(SpamicityError):
    """This error says that there is nothing where a message should be, as after a failed export."""


def is_compressed(start: bytes) -> bool:
    return start[:3] in _COMPRESSIONS


def is_plain(start: bytes) -> bool:
    """Tell whether it is surely a message that needs no unpacking."""
    return bool(_PLAIN_START.match(start))


def unpacked_blocks(file: IO[bytes], limit: int) -> Iterator[bytes]:
    """Yield the content of a compressed file. Raise an error if it is damaged, or longer than `limit`."""
    file.seek(0)
    module = import_module(_COMPRESSIONS[file.read(3)])
    file.seek(0)
    size = 0
    with module.open(file) as content:
        while size <= limit:
            try:
                block = content.read(_BLOCK_SIZE)
            except Exception as error:  # Each library has errors of its own.
                raise SpamicityError(f"it cannot be unpacked: {error}") from None
            if not block:
                return
            size += len(block)
            yield block
    raise SpamicityError(f"it unpacks to more than {limit >> 20} MiB")


def unpack_mbox(file: IO[bytes], target: IO[bytes], limit: int | None = None) -> None:
    limit = limit or max(MAX_MESSAGE_SIZE, MAX_EXPANSION * file.seek(0, os.SEEK_END))
    target.writelines(unpacked_blocks(file, limit))
    target.flush()


@contextmanager
def open_unpacked(file: IO[bytes]) -> Iterator[tuple[IO[bytes], bytes]]:
    """Yield one stored message without its compression, and its first bytes."""
    head = file.read(HEAD_BYTES)
    if not is_compressed(head):
        yield file, head
        return
    with _spooled(unpacked_blocks(file, MAX_MESSAGE_SIZE)) as content:
        yield content, content.read(HEAD_BYTES)


@contextmanager
def open_message(stored: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield the message itself, or raise an error if there is something else."""
    with ExitStack() as stack:
        file, head = stack.enter_context(open_unpacked(stored))
        start = fields_start(head)
        _check_fields(head[start:])
        if emlx := EMLX_LENGTH.match(head):
            file = stack.enter_context(_spooled(_blocks(file, start, emlx.end() + int(emlx[1]))))
        elif start and not (head.startswith(b"From ") and head.count(b"\n", 0, start) == 1):
            # Every reader of messages expects one "From " line, so only other preambles cost a copy.
            file = stack.enter_context(_spooled(_blocks(file, start, file.seek(0, os.SEEK_END))))
        file.seek(0)
        yield file


def fields_start(head: bytes) -> int:
    """Return where the header fields begin, after an emlx's length or an mbox's "From " lines."""
    emlx = EMLX_LENGTH.match(head)
    preamble = _PREAMBLE.match(head, emlx.end() if emlx else 0)
    return preamble.end() if preamble and preamble.end() < len(head) else 0


def _check_fields(head: bytes) -> None:
    if (
        b"\n" not in head[:2000]
        and head.count(b"\r", 0, 2000) > 2
        and _MAIL_FIELD.search(head.replace(b"\r", b"\n"))
    ):
        raise SpamicityError("its lines end in CR alone; convert it with tr '\\r' '\\n'")
    if not head.strip():
        raise EmptyFile("it is empty")
    if _MAIL_FIELD.match(head):
        return
    if not (_FIELD.match(head) and _MAIL_FIELD.search(_BLANK_LINE.split(head, 1)[0])):
        advice = (advice for starts, advice in _ADVICE.items() if head.startswith(starts))
        raise SpamicityError(next(advice, _NO_MESSAGE))


def _blocks(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    while start < end:
        if not (block := file.read(min(_BLOCK_SIZE, end - start))):
            raise SpamicityError(f"it is cut short: {end - start} bytes are missing")
        start += len(block)
        yield block


@contextmanager
def _spooled(blocks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    from tempfile import SpooledTemporaryFile

    with SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY) as file:
        for block in blocks:  # Its `writelines` would keep everything in memory until the end.
            file.write(block)
        file.seek(0)
        yield file
