"""The Authentication-Results fields (RFC 8601) at the top of a message are parsed here."""

import re
from typing import NamedTuple

from spamicity.mail.headers import QUOTED, Headers, value_of, without_comments

MAX_FIELDS = 5
# Of all the fields together. OpenDKIM cuts its own at 4096 bytes, which could shorten a domain to another.
MAX_LENGTH = 3500
MAX_RESULTS = 15  # These two are the most that OpenDKIM parses in one field.
MAX_TOKENS = 512

# OpenDKIM removes a forged DKIM result only from a field that it can parse, as it can any of this form.
_COMMENT = r"(?: \([^()\\]*\))*"
_VALUE = r'(?:[^ ;()"\\=.]+(?:[=.][^ ;()"\\=.]+)*|"[^"\\;(=.][^"\\]*")'
_PROPERTY = rf" (?:smtp|header|body|policy)\.[a-z-]+={_VALUE}{_COMMENT}"
_RESULT = rf'[a-z-]+=[a-z]+{_COMMENT}(?: reason="\w[^"\\]*"{_COMMENT})?(?:{_PROPERTY}){{0,8}}'
_PLAIN_FIELD = re.compile(
    rf"[a-z\d][\w-]*(?:\.[a-z\d][\w-]*)*(?:/\w+)?(?: 1)?(?:; ?{_RESULT}){{1,{MAX_RESULTS}}};?"
)
_TOKEN = re.compile(r'\([^()]*\)|"[^"]*"|[;=.]|[^ ;=.]+')

_STATEMENT = re.compile(rf'(?:{QUOTED}|[^;"])+')
_WORD = re.compile(rf'(?:{QUOTED}|[^\s"])+')


class Result(NamedTuple):
    """A Result is the outcome of one check, such as `dkim=pass header.d=example.org`, in lower case."""

    method: str
    outcome: str
    properties: dict[str, str]


def top_results(headers: Headers, name: str) -> list[list[Result]]:
    """Return the results of each field from the top, down to one that is unreadable or has another name."""
    fields = []
    length = 0
    for field in headers.named(b"authentication-results")[:MAX_FIELDS]:
        length += len(field)
        results = _parse(field, name) if length <= MAX_LENGTH else None
        if results is None:
            break
        fields.append(results)
    return fields


def _parse(field: bytes, name: str) -> list[Result] | None:
    value = value_of(field).decode("ascii", "replace").lower()
    writer, _, statements = (without_comments(value) or "").partition(";")
    # A queue id and a version may follow the name.
    if not re.fullmatch(rf"{re.escape(name.lower())}(?:/\S+)?(?: +1)?", writer.strip()):
        return None
    results = []
    for statement in _STATEMENT.findall(statements):
        pairs = [word.partition("=") for word in _WORD.findall(statement)]
        if pairs and pairs[0][1]:
            (method, _, outcome), *rest = pairs
            # The first of two equal properties counts, as a sender's text can only come later.
            properties = {key: text.strip('"') for key, _, text in reversed(rest)}
            results.append(Result(method, outcome, properties))
    if any(result[:2] == ("dkim", "pass") for result in results) and not _is_plain(field, value):
        return None
    return results


def _is_plain(field: bytes, value: str) -> bool:
    return (
        field.lower().startswith(b"authentication-results:")
        and _PLAIN_FIELD.fullmatch(value) is not None
        and len(_TOKEN.findall(value)) <= MAX_TOKENS
    )
