"""The Authentication-Results fields (RFC 8601) at the top of a message are parsed here."""

import re
from typing import NamedTuple

from spamicity.message.comments import QUOTED, without_comments
from spamicity.message.fields import Head, value_of

MAX_FIELDS = 5
# Of all the fields together. OpenDKIM cuts its own at 4096 bytes, which could shorten a domain to another.
MAX_LENGTH = 3500

_STATEMENT = re.compile(rf'(?:{QUOTED}|[^;"])+')
_WORD = re.compile(rf'(?:{QUOTED}|[^\s"])+')


class Result(NamedTuple):
    """The outcome of one check, such as `dkim=pass header.d=example.org`, in lower case."""

    method: str
    outcome: str
    properties: dict[str, str]


def top_results(head: Head, name: str) -> list[list[Result]]:
    """Return the results of each field from the top, down to one that is unreadable or has another name."""
    fields = []
    length = 0
    for field in head.named(b"authentication-results")[:MAX_FIELDS]:
        length += len(field)
        results = _parse(field, name) if length <= MAX_LENGTH else None
        if results is None:
            break
        fields.append(results)
    return fields


def _parse(field: bytes, name: str) -> list[Result] | None:
    text = without_comments(value_of(field).decode("ascii", "replace").lower()) or ""
    writer, _, statements = text.partition(";")
    # A queue id and a version may follow the name.
    if not re.fullmatch(rf'"?{re.escape(name.lower())}(?:/[^\s"]+)?"?(?: +1)?', writer.strip()):
        return None
    results = []
    for statement in _STATEMENT.findall(statements):
        pairs = [word.partition("=") for word in _WORD.findall(statement)]
        if pairs and pairs[0][1]:
            (method, _, outcome), *rest = pairs
            # The first of two equal properties counts, as a sender's text can only come later.
            properties = {key: value.strip('"') for key, _, value in reversed(rest)}
            results.append(Result(method.removesuffix("/1"), outcome, properties))
    return results
