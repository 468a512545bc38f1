"""This module chooses which parts of a message become tokens, and in what order."""

from itertools import islice

import cython

from spamicity.mail.parts import Part
from spamicity.mail.reading import host_of, read
from spamicity.tokenizer import fields
from spamicity.tokenizer.header_tokens import add_headers
from spamicity.tokenizer.tokenset import HEADERS, HIDDEN, TokenSet
from spamicity.tokenizer.words import PAIRS, SIGNS, STEMS, WORDS, add_token, add_words

# Raise it with any change to the tokens: models made with another version are rebuilt.
VERSION = 5
MAX_TOKENS = 8000

# The most new tokens that each source may give. Repeats are free, so they cannot push text out of reach.
_MAX_FROM_TEXT = 2400
_MAX_FROM_ENDING = 1200
_MAX_FROM_HIDDEN = 300
_MAX_FROM_SUBJECT = 120
_MAX_FROM_LINK = 16

_ENDING_LENGTH = 2000
_MAX_LINKS = 50
_MAX_TAG_NAME = 1000  # It is hashed again for each attribute.


def tokenize(content: bytes, key: int) -> TokenSet:
    """Return the tokens of a message in canonical form. `key` makes the hashes this installation's own."""
    reading = read(content)
    tokens = TokenSet(key, MAX_TOKENS)
    tokens.start_field(fields.ANY_MESSAGE)
    add_token(tokens, "", "(every message)")  # The model reads its totals from this first token's counts.
    subject = reading.header(b"subject")
    text = reading.text.strip()
    tokens.is_encrypted = reading.is_encrypted
    # That we can read nothing of encrypted mail is no evidence, nor is the form of its wrapping.
    is_opaque = reading.is_encrypted and not text and all(map(_is_text_or_encrypted, reading.parts))
    if is_opaque and not any(map(str.isalnum, subject)):
        subject = ""  # Clients that encrypt the subject too leave dots in its place.
    if not is_opaque:
        tokens.start_field(fields.TEXT)
        add_token(tokens, "length", f"under {1 << len(text).bit_length()}")
    tokens.start_field(fields.SUBJECT)
    add_words(tokens, "", subject, _MAX_FROM_SUBJECT, STEMS)
    tokens.start_field(fields.TEXT)
    if not is_opaque and not add_words(tokens, "", f"\n{text}\n", _MAX_FROM_TEXT, STEMS):
        add_words(tokens, "", text[-_ENDING_LENGTH:], _MAX_FROM_ENDING, STEMS)

    tokens.start_section(HEADERS)  # Parts, links and markup count as headers too.
    tokens.start_field(fields.SUBJECT)
    if subject or not is_opaque:
        add_words(tokens, "subject", f"\n{subject}\n", _MAX_FROM_SUBJECT, SIGNS)
    add_headers(tokens, reading.headers, is_opaque)
    tokens.start_field(fields.PARTS)
    for part in reading.parts:
        if part.is_encrypted:
            continue
        add_token(tokens, "part", part.media_type)
        if part.filename:
            add_token(tokens, "attachment", part.filename.rpartition(".")[2])
    tokens.start_field(fields.LINKS)
    _add_links(tokens, reading.links)
    for markup in reading.markup:
        tokens.start_field(fields.MARKUP)
        for tag, attributes in markup.items():
            add_token(tokens, "html", tag)
            field = "html " + tag[:_MAX_TAG_NAME]
            for attribute in attributes:
                add_token(tokens, field, attribute)

    if reading.hidden:
        tokens.start_section(HIDDEN)
        tokens.start_field(fields.UNSEEN)
        add_words(tokens, "", reading.hidden[:_ENDING_LENGTH], _MAX_FROM_HIDDEN, PAIRS)
    return tokens


def tokenize_words(content: bytes, key: int, repeats: bool, stop_words: frozenset[int] | None) -> TokenSet:
    """Return the tokens for the textbook models: the words of the subject and of the visible text."""
    reading = read(content)
    tokens = TokenSet(key, MAX_TOKENS, repeats, stop_words)
    tokens.is_encrypted = reading.is_encrypted
    tokens.start_field(fields.TEXT)
    add_words(tokens, "", reading.header(b"subject") + "\n" + reading.text, MAX_TOKENS, WORDS)
    return tokens


def _is_text_or_encrypted(part: Part) -> bool:
    return part.is_encrypted or part.text is not None


@cython.cfunc
def _add_links(tokens: TokenSet, links: list[str]) -> None:
    for link in islice(dict.fromkeys(links), _MAX_LINKS):
        if host := host_of(link):
            add_token(tokens, "host", host)
        add_words(tokens, "link", link[:200], _MAX_FROM_LINK, WORDS)
