"""This module puts our headers on a message where no MTA does it for us. Every other byte stays."""

import re
from collections.abc import Iterator
from typing import IO

from spamicity.mail.canonical import MAX_HEADER_BYTES
from spamicity.mail.headers import Field, Headers
from spamicity.mail.subject import tagged

Header = tuple[bytes, bytes]  # This is a name and a value.

FLAG_HEADER = b"X-Spam-Flag"
SHADOW_HEADER = b"X-Spamicity-Status"

_BLOCK = 64 * 1024
# What must stay above our headers: a BOM, an mbox separator, and folds that would otherwise continue ours.
_PRELUDE = re.compile(rb"(?:\xef\xbb\xbf)?(?:From (?! *:)[^\n]*\n)?(?:[ \t][^\n]*\n)*")
_BLANK_LINES = (b"\n", b"\r\n")


def is_forged(name: bytes) -> bool:
    """Return whether an incoming header, named in lower case, poses as a verdict."""
    return name.startswith(b"x-spam-")


def raw_headers(message: IO[bytes]) -> Headers:
    """Read the headers as they stand, with those that the canonical form drops."""
    message.seek(0)
    start = message.read(MAX_HEADER_BYTES)
    return Headers(start, _prelude_size(start))


def rewrite_headers(
    message: IO[bytes], headers: list[Header], remove_forged: bool, subject_tag: str | None = None
) -> Iterator[bytes]:
    """Yield the headers at the file's position, with ours on top in their line ends. Stop at the body."""
    offset = message.tell()
    start = message.read(_BLOCK)
    prelude = start[: _prelude_size(start)]
    first_line = start[len(prelude) : start.find(b"\n", len(prelude)) + 1]
    line_end = b"\r\n" if first_line.endswith(b"\r\n") else b"\n"
    block = bytearray(prelude + b"".join(b"%b: %b%b" % (*header, line_end) for header in headers))
    message.seek(offset + len(prelude))
    is_line_start = True
    for name, field in _fields(message):
        if remove_forged and is_forged(name):
            continue
        if subject_tag and name == b"subject":
            field, subject_tag = _tagged_field(field, subject_tag), None
        elif subject_tag and is_line_start and not name and field in (b"", *_BLANK_LINES):
            field, subject_tag = b"Subject: %b%b%b" % (subject_tag.encode(), line_end, field), None
        block += field
        is_line_start = field.endswith(b"\n")
        if len(block) >= _BLOCK:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def rewrite_message(
    message: IO[bytes], headers: list[Header], remove_forged: bool, subject_tag: str | None = None
) -> Iterator[bytes]:
    """Yield the whole message from the file's position, with our edits, in bounded blocks."""
    yield from rewrite_headers(message, headers, remove_forged, subject_tag)
    yield from blocks_of(message)


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    while block := file.read(4 * _BLOCK):
        yield block


def _prelude_size(start: bytes) -> int:
    prelude = _PRELUDE.match(start)
    return prelude.end() if prelude else 0


def _fields(message: IO[bytes]) -> Iterator[Field]:
    """A long field comes in several pieces. The last item has no name: the blank line, or nothing.

    Procmail and Dovecot read on past a line that is no field, so only a blank line ends the header.
    """
    name, field, is_line_start = b"", b"", True
    while (line := message.readline(_BLOCK)) and not (is_line_start and line in _BLANK_LINES):
        begins_field = is_line_start and line[0] not in b" \t"
        if field and (begins_field or len(field) >= _BLOCK):
            yield name, field
            field = b""
        if begins_field:
            name, colon, _ = line.partition(b":")
            name = name.rstrip().lower() if colon or len(line) == _BLOCK else b"?"
        field += line
        is_line_start = line.endswith(b"\n")
    if field:
        yield name, field
    yield b"", line


def _tagged_field(field: bytes, tag: str) -> bytes:
    name, _, value = field.partition(b":")
    new = tagged(value, tag)
    return field if new is None else b"%b: %b%b" % (name, new, value[len(value.rstrip()) :])
