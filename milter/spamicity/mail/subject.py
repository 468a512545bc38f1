"""This module adds our tag to a Subject, and removes any filter's tag so that it is not evidence."""

import re
from functools import cache

from spamicity.mail.header_text import header_text
from spamicity.mail.headers import Headers, decoded, value_of

# A message's identity rests on its Subject as `decoded` gives it. Where that loses characters, the canonical
# form has this field too, right after it. No sender can supply one, as X-Spam fields are left out.
SHOWN_SUBJECT = b"x-spamicity-subject"


def tagged(value: bytes, tag: str) -> bytes | None:
    """Return the value with the tag in front and its encoded words intact, or None if it has the tag."""
    if decoded(value).casefold().startswith(tag.casefold()):
        return None
    return (tag.encode() + b" " + value.lstrip()).rstrip()


def remove_tags(field: bytes, tag: str | None) -> bytes:
    """Return the field in UTF-8 without tags, or b"" if it had nothing else."""
    value = value_of(field)
    shown = b""
    if value.find(b"=?") >= 0:  # A reply can quote the tag inside an encoded word.
        text = decoded(value)
        if "\ufffd" in text or not value.isascii():
            shown = _without_tags(b" ".join(header_text(value).encode().split()), tag)
        value = b" ".join(text.encode().split())
    if tag or value.lower().find(b"spam") >= 0:
        value = _without_tags(value, tag)
    if value and shown and shown != value:
        return b"Subject: %b\n%b: %b\n" % (value, SHOWN_SUBJECT, shown)
    return value and b"Subject: " + value + b"\n"


def subject_of(headers: Headers) -> bytes:
    """Return the value of the first Subject of a message in canonical form, with no character lost."""
    if shown := headers.value(SHOWN_SUBJECT):
        names = [name for name, _ in headers.fields()]
        if b"subject" in names and names.index(SHOWN_SUBJECT) == names.index(b"subject") + 1:
            return shown
    return headers.value(b"subject")


def _without_tags(value: bytes, tag: str | None) -> bytes:
    return b" ".join(_tags(tag).sub(b"", value).split())


@cache
def _tags(own: str | None) -> re.Pattern[bytes]:
    usual = rb"\[spam\??\]|\{spam\??\}|\*{3,5} ?spam ?\*{3,5}"
    return re.compile(usual + b"|" + re.escape(own.encode()) if own else usual, re.IGNORECASE)
