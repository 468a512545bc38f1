"""This module reads the marks that mail programs leave on stored mail: that it is deleted, or is junk."""

import re
from typing import IO

from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.mailboxes.roles import SPAM_NAMES, TRASH_NAMES
from spamicity.mailboxes.unpacking import EMLX_LENGTH, HEAD_BYTES, fields_start, is_plain

DELETED = "deleted"
LABELLED_JUNK = "labelled Spam or Trash"

_TRASHED_NAME = re.compile(r"[:;!]2,[A-Z]*T[A-Za-z]*$")  # Where a colon is not allowed, ; or ! stands for it.
# These are Thunderbird's flags Expunged and IMAPDeleted.
_MOZILLA_FLAGS = {b"x-mozilla-status": 0x8, b"x-mozilla-status2": 0x200000}
_MARK_FIELDS = HeaderNameTable(dict.fromkeys([*_MOZILLA_FLAGS, b"x-status", b"x-gmail-labels"], 1))
_HEXADECIMAL = re.compile(rb"[0-9A-Fa-f]{1,8}")
_PLACEHOLDER_SUBJECT = b"DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA"
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_EMLX_DELETED = 0x2
_LABEL = re.compile(r'"[^"]*"|[^,]+')


def is_trashed(file_name: str) -> bool:
    """Whether a Maildir's file has the flag T."""
    return bool(_TRASHED_NAME.search(file_name))


def fields_of(head: bytes) -> Headers:
    return Headers(head, fields_start(head))


def may_have_marks(head: bytes) -> bool:
    """Tell quickly whether `is_deleted` or `is_labelled_junk` could hold for a stored message."""
    return not is_plain(head) or _PLACEHOLDER_SUBJECT in head or any(fields_of(head).kinds(_MARK_FIELDS))


def has_deleted_field(fields: Headers) -> bool:
    """In a Maildir or over IMAP, such fields are the sender's, so ask this only of other mail."""
    return (
        b"D" in fields.value(b"x-status")
        or fields.value(b"subject") == _PLACEHOLDER_SUBJECT
        or any(
            _HEXADECIMAL.fullmatch(value := fields.value(name)) and int(value, 16) & flag
            for name, flag in _MOZILLA_FLAGS.items()
        )
    )


def is_deleted(file: IO[bytes], head: bytes) -> bool:
    """Whether an emlx's plist, or any other message's fields, say that it is deleted."""
    if not (emlx := EMLX_LENGTH.match(head)):
        return has_deleted_field(fields_of(head))
    file.seek(emlx.end() + int(emlx[1]))
    flags = _EMLX_FLAGS.search(file.read(HEAD_BYTES))
    return bool(flags and int(flags[1]) & _EMLX_DELETED)


def labels_of(head: bytes) -> list[str]:
    """Return the labels that Google Takeout gave a message. They are in the account's language."""
    labels = _LABEL.findall(fields_of(head).text(b"x-gmail-labels").replace(', "', ',"'))
    return [label.strip(' "').lower() for label in labels]


def is_labelled_junk(head: bytes) -> bool:
    return any(label in SPAM_NAMES or label in TRASH_NAMES for label in labels_of(head))


def is_from_takeout(head: bytes) -> bool:
    """Takeout's fields come first of all, where no sender can put one."""
    return head.startswith((b"X-GM-THRID:", b"X-Gmail-Labels:"), fields_start(head))


def passed_over(path: str, count: int, reason: str) -> str:
    return f"{path}: passed over {count} {'message that is' if count == 1 else 'messages that are'} {reason}"
