"""This module adds our tag to a Subject, and removes any filter's tag so that it is not evidence."""

import re
from functools import cache

from spamicity.mail.headers import decoded, value_of


def tagged(value: bytes, tag: str) -> bytes | None:
    """Return the value with the tag in front and its encoded words intact, or None if it has the tag."""
    if decoded(value).casefold().startswith(tag.casefold()):
        return None
    return (tag.encode() + b" " + value.lstrip()).rstrip()


def remove_tags(field: bytes, tag: str | None) -> bytes:
    """Return the field in UTF-8 without tags, or b"" if it had nothing else."""
    value = value_of(field)
    if value.find(b"=?") >= 0:  # A reply can quote the tag inside an encoded word.
        value = b" ".join(decoded(value).encode().split())
    if tag or value.lower().find(b"spam") >= 0:
        value = b" ".join(_tags(tag).sub(b"", value).split())
    return value and b"Subject: " + value + b"\n"


@cache
def _tags(own: str | None) -> re.Pattern[bytes]:
    usual = rb"\[spam\??\]|\{spam\??\}|\*{3,5} ?spam ?\*{3,5}"
    return re.compile(usual + b"|" + re.escape(own.encode()) if own else usual, re.IGNORECASE)
