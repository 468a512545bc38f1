"""Which tokens a message has."""

import re

import cython

from spamicity.message.fields import Field, Split, first_text, value_of
from spamicity.message.reading import read
from spamicity.message.tokenset import HEAD, SEEN, Grain, TokenSet

# Raise it with any change to the tokens: models made with another version are rebuilt.
VERSION = 3
MOST_TOKENS = 8000

# The most new tokens that each source may give. Repeats are free, so they cannot push text out of reach.
_FROM_TEXT = 2400
_FROM_ENDING = 1200
_FROM_UNSEEN = 300
_FROM_SUBJECT = 120
_FROM_HEADER = 36
_FROM_LINK = 16

_WORDS, _PAIRS, _SIGNS, _STEMS = map(int, Grain)  # Looking up an enum's member is slow.
_ENDING_LENGTH = 2000
_MOST_HEADERS = cython.declare(cython.int, 100)
_MOST_HOPS = cython.declare(cython.int, 10)
_MOST_LINKS = 50
_HOST = re.compile(r"\s*(?:\w+:)?//(?:[^/?#@]*@)?([^/?#:]+)")
# A date teaches only when a lesson came. The List- fields repeat List-Id, and would outvote the rest.
_WORDLESS = frozenset(
    b"""date subject content-type content-transfer-encoding
    list-archive list-help list-owner list-post list-subscribe list-unsubscribe""".split()
)


def tokenize(content: bytes | Split, key: int) -> TokenSet:
    """`content` is a message in canonical form. `key` makes the hashes this installation's own."""
    reading = read(content)
    tokens = TokenSet(key, MOST_TOKENS)
    tokens.add("", "(every message)")  # Comes first: its tallies are the totals of all lessons.
    subject = first_text(reading.fields, b"subject")
    text: str = reading.text.strip()
    tokens.add("length", f"under {1 << len(text).bit_length()}")
    tokens.add_words("", subject, _FROM_SUBJECT, _STEMS)
    if not tokens.add_words("", f"\n{text}\n", _FROM_TEXT, _STEMS):
        tokens.add_words("", text[-_ENDING_LENGTH:], _FROM_ENDING, _STEMS)

    tokens.place = SEEN | HEAD
    tokens.add_words("subject", f"\n{subject}\n", _FROM_SUBJECT, _SIGNS)
    _add_headers(tokens, reading.fields)
    for part in reading.parts:
        tokens.add("part", part.kind)
        if part.filename:
            tokens.add("attachment", part.filename.rpartition(".")[2])
    for link in list(dict.fromkeys(reading.links))[:_MOST_LINKS]:
        if host := _HOST.match(link):
            tokens.add("host", host[1])
        tokens.add_words("link", link[:200], _FROM_LINK, _WORDS)
    for markup in reading.markup:
        for tag, attributes in markup.items():
            tokens.add("html", tag)
            field = "html " + tag
            for attribute in attributes:
                tokens.add(field, attribute)

    if reading.unseen:
        tokens.place = 0
        tokens.add_words("", reading.unseen[:_ENDING_LENGTH], _FROM_UNSEEN, _PAIRS)
    return tokens


def tokenize_words(
    content: bytes | Split, key: int, repeats: bool, stop_words: frozenset[int] | None
) -> TokenSet:
    """The textbook's tokens: the words of the subject and of the visible text."""
    reading = read(content)
    tokens = TokenSet(key, MOST_TOKENS, repeats, stop_words)
    tokens.add_words("", first_text(reading.fields, b"subject") + "\n" + reading.text, MOST_TOKENS, _WORDS)
    return tokens


@cython.cfunc
def _add_headers(tokens: TokenSet, fields: list[Field]) -> None:
    """Of each name only the first field counts, but for Received."""
    add_field = tokens.add_field
    previous = b"first"
    met: set[bytes] = set()
    hops: cython.int = 0
    name: bytes
    field: bytes
    for name, field in fields:
        if name not in met:
            if len(met) == _MOST_HEADERS:
                break
            met.add(name)
            if name not in _WORDLESS:
                add_field(name, field, previous, True, _FROM_HEADER)
            elif name == b"content-transfer-encoding":  # How a text is encoded is no evidence.
                continue
            elif name == b"content-type":
                is_text = value_of(field)[:5].lower() == b"text/"
                add_field(name, field, previous, not is_text, 0 if is_text else _FROM_HEADER)
            else:
                add_field(name, field, previous, True, 0)
            previous = name
        elif name == b"received" and (hops := hops + 1) < _MOST_HOPS:
            add_field(name, field, None, False, _FROM_HEADER)
