"""This module reads a message in the form in which it is learned, and refuses files that are no mail."""

from functools import partial
from typing import IO

from spamicity.mail.canonical import Site, canonical
from spamicity.mailboxes.sources import Source
from spamicity.util.errors import SpamicityError, describe

_OTHER_FORMATS = {
    b"\x1f\x8b\x08": "compressed with gzip; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"BZh91AY": "compressed with bzip2; unpack it first",
    b"PK\x03\x04": "a zip file; unpack it first",
    b"\xd0\xcf\x11\xe0": "an Outlook .msg file; export it as .eml",
    b"!BDN": "an Outlook .pst file; export it as mbox",
}


class EmptyMessage(SpamicityError):
    """This error says that a message has nothing to learn."""


def read_canonical(source: Source, site: Site) -> bytes | SpamicityError:
    """Return the canonical form, or the error, since one bad message must not stop its batch."""
    try:
        return source.use(partial(_read_checked, source.name, site))
    except EmptyMessage as error:
        return error
    except Exception as error:
        return SpamicityError(
            describe(error) if isinstance(error, OSError) else f"{source.name}: {describe(error)}"
        )


def _read_checked(name: str, site: Site, message: bytes | IO[bytes]) -> bytes:
    start = message if isinstance(message, bytes) else message.read(2000)
    for magic, problem in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise SpamicityError(problem)
    if start[:2] == b"\xff\xfe" and start[3:8:2] == b"\0\0\0":
        raise SpamicityError("in UTF-16; save it as UTF-8")
    if b"\n" not in start[:2000] and start[:2000].count(b"\r") > 2 and b":" in start[:100]:
        raise SpamicityError("its lines end in CR alone; convert it with tr '\\r' '\\n'")
    if not isinstance(message, bytes):
        message.seek(0)
    content = canonical(message, site)
    if content.isspace():
        raise EmptyMessage(f"{name}: empty")
    return content
