"""Which tokens a message has."""

import re
from itertools import islice

import cython

from spamicity.message.parts import Headers
from spamicity.message.reading import read
from spamicity.message.tokenset import TokenSet

# Raise it with any change to the tokens: models made with another version are rebuilt.
VERSION = 1
MOST_TOKENS = 8000

_MOST_HEADERS = 100
_HEADER_WORDS = 60
_BODY_WORDS = 2500
_MOST_LINKS = 50
_LINK_WORDS = 12
_HOST = re.compile(r"\s*(?:\w+:)?//(?:[^/?#@]*@)?([^/?#:]+)")


def tokenize(content: bytes, key: int, repeats: bool = False) -> TokenSet:
    """`content` is a message in canonical form. `key` makes the hashes this installation's own."""
    reading = read(content)
    tokens = TokenSet(key, min(MOST_TOKENS, 400 + len(content) // 2), repeats)
    _add_headers(tokens, reading.headers)
    for part in reading.parts:
        tokens.add("part", part.kind)
        if part.filename:
            tokens.add("attachment", part.filename.rpartition(".")[2])
    tokens.add_words("", reading.text, _BODY_WORDS)
    for link in list(dict.fromkeys(reading.links))[:_MOST_LINKS]:
        if host := _HOST.match(link):
            tokens.add("host", host[1])
        tokens.add_words("link", link, _LINK_WORDS)
    for markup in reading.markup:
        for tag, attributes in markup.items():
            tokens.add("html", tag)
            field = "html " + tag
            for attribute in attributes:
                tokens.add(field, attribute)
    return tokens


@cython.cfunc
def _add_headers(tokens: TokenSet, headers: Headers) -> None:
    add, add_shape, add_words = tokens.add, tokens.add_shape, tokens.add_words
    previous = "first"
    name: str
    values: list[str]
    for name, values in islice(headers.items(), _MOST_HEADERS):
        name = name.lower()
        add("header", name)
        add("after " + previous, name)
        add_shape(name, values[0])
        for value in values if len(values) == 1 else values[:10]:
            add_words(name, value, _HEADER_WORDS)
        previous = name
