"""Which tokens a message has."""

import re
from itertools import islice

import cython

from spamicity.message.parts import Headers
from spamicity.message.reading import read
from spamicity.message.tokenset import HEAD, SEEN, Grain, TokenSet

# Raise it with any change to the tokens: models made with another version are rebuilt.
VERSION = 2
MOST_TOKENS = 8000

# The most new tokens that each source may give. Repeats are free, so they cannot push text out of reach.
_FROM_TEXT = 2400
_FROM_ENDING = 1200
_FROM_UNSEEN = 300
_FROM_SUBJECT = 120
_FROM_HEADER = 36
_FROM_LINK = 16

_ENDING_LENGTH = 2000
_MOST_HEADERS = 100
_MOST_LINKS = 50
_HOST = re.compile(r"\s*(?:\w+:)?//(?:[^/?#@]*@)?([^/?#:]+)")
# A date teaches only when a lesson came. The List- fields repeat List-Id, and would outvote the rest.
_WORDLESS = frozenset(
    "date subject list-archive list-help list-owner list-post list-subscribe list-unsubscribe".split()
)


def tokenize(content: bytes, key: int) -> TokenSet:
    """`content` is a message in canonical form. `key` makes the hashes this installation's own."""
    reading = read(content)
    tokens = TokenSet(key, min(MOST_TOKENS, 400 + len(content)))
    tokens.add("", "(every message)")  # Comes first: its tallies are the totals of all lessons.
    text = reading.text.strip()
    tokens.add("length", f"under {1 << len(text).bit_length()}")
    tokens.add_words("", reading.subject, _FROM_SUBJECT, Grain.STEMS)
    if not tokens.add_words("", f"\n{text}\n", _FROM_TEXT, Grain.STEMS):
        tokens.add_words("", text[-_ENDING_LENGTH:], _FROM_ENDING, Grain.STEMS)

    tokens.place = SEEN | HEAD
    tokens.add_words("subject", f"\n{reading.subject}\n", _FROM_SUBJECT, Grain.SIGNS)
    _add_headers(tokens, reading.headers)
    for part in reading.parts:
        tokens.add("part", part.kind)
        if part.filename:
            tokens.add("attachment", part.filename.rpartition(".")[2])
    for link in list(dict.fromkeys(reading.links))[:_MOST_LINKS]:
        if host := _HOST.match(link):
            tokens.add("host", host[1])
        tokens.add_words("link", link[:200], _FROM_LINK, Grain.WORDS)
    for markup in reading.markup:
        for tag, attributes in markup.items():
            tokens.add("html", tag)
            field = "html " + tag
            for attribute in attributes:
                tokens.add(field, attribute)

    if reading.unseen:
        tokens.place = 0
        tokens.add_words("", reading.unseen[:_ENDING_LENGTH], _FROM_UNSEEN, Grain.PAIRS)
    return tokens


def tokenize_words(content: bytes, key: int, repeats: bool, stop_words: frozenset[int] | None) -> TokenSet:
    """The textbook's tokens: the words of the subject and of the visible text."""
    reading = read(content)
    tokens = TokenSet(key, min(MOST_TOKENS, len(content)), repeats, stop_words)
    tokens.add_words("", f"{reading.subject}\n{reading.text}", MOST_TOKENS, Grain.WORDS)
    return tokens


@cython.cfunc
def _add_headers(tokens: TokenSet, headers: Headers) -> None:
    add, add_shape, add_words = tokens.add, tokens.add_shape, tokens.add_words
    pairs = Grain.PAIRS
    previous = "first"
    name: str
    value: str
    values: list[str]
    for name, values in islice(headers.items(), _MOST_HEADERS):
        name = name.lower()
        # How a text is encoded is no evidence, and relays change it.
        if name == "content-transfer-encoding":
            continue
        add("after " + previous, name)
        previous = name
        if name == "content-type" and values[0][:5].lower() == "text/":
            continue
        add_shape(name, values[0])
        if name == "received":
            for value in values[:10]:
                add_words(name, value.partition(";")[0], _FROM_HEADER, pairs)
        elif name not in _WORDLESS:
            add_words(name, values[0], _FROM_HEADER, pairs)
