"""This module reads what a MIME part's headers say about its body (RFC 2045, 5 and 6)."""

import re

from msgspec import Struct

from spamicity.mail.headers import QUOTED, without_comments

_MAX_CONTENT_TYPE = 4000
_MAX_PLAIN_VALUE = 1000  # All but the boundary is looked for in this many characters.

_FIRST_WORD = re.compile(r"""[\s"]*+([^\s;"(/]*+(?:\s*+/\s*+[^\s;"(]*+)?)""")
# Quoted strings are matched whole, so that nothing inside one passes for a parameter.
_PARAMETER = re.compile(rf"""[;\s](charset|format|delsp|start)\s*+=\s*+["'<]*+([^\s;"'>]*+)"?|{QUOTED}|".*""")
_NOT_IN_A_LABEL = re.compile(r"[^\w.:-].*", re.ASCII)


class MimeHeaders(Struct, frozen=True, gc=False):
    """This is what a part's headers say about its body."""

    media_type: str
    filename: str
    content_type: str  # The whole value, with its parameters.
    transfer_encoding: str
    charset: str
    breaks_words: bool  # A line that ends in a space goes on in the next, without it (RFC 3676, 4.2).
    is_attachment: bool
    content_id: str
    start: str  # The Content-ID of the root of a multipart/related (RFC 2387, 3.2).


def mime_headers(values: dict[str, str], filename: str = "") -> MimeHeaders:
    """Interpret the values of a part's fields, which are given by their names in lower case."""
    content_type = values.get("content-type", "")[:_MAX_CONTENT_TYPE]
    plain = _plain(content_type)
    parameters = dict(reversed(_PARAMETER.findall(plain)))  # Of two with one name, the first counts.
    return MimeHeaders(
        _first_word(plain) or "text/plain",
        filename,
        content_type,
        _first_word(_plain(values.get("content-transfer-encoding", ""))),
        _NOT_IN_A_LABEL.sub("", parameters.get("charset", "")),
        parameters.get("format") == "flowed" and parameters.get("delsp") == "yes",
        values.get("content-disposition", "").lower().startswith("attachment"),
        values.get("content-id", "").strip("<> ").lower(),
        parameters.get("start", ""),
    )


def _plain(value: str) -> str:
    """Return the start of a value, in lower case and without comments."""
    value = value[:_MAX_PLAIN_VALUE].lower()
    return (without_comments(value) or value) if "(" in value else value


def _first_word(value: str) -> str:
    word = _FIRST_WORD.match(value) if value else None
    return "".join(word[1].split()) if word else ""
