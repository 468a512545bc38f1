"""Which tokens a message has."""

from itertools import islice

from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.mail.links import host_of
from spamicity.mail.reading import read
from spamicity.tokenizer.tokenset import HEAD, SEEN, Grain, TokenSet, Treatment

# Raise it with any change to the tokens: models made with another version are rebuilt.
VERSION = 4
MAX_TOKENS = 8000

# The most new tokens that each source may give. Repeats are free, so they cannot push text out of reach.
_FROM_TEXT = 2400
_FROM_ENDING = 1200
_FROM_UNSEEN = 300
_FROM_SUBJECT = 120
_FROM_HEADER = 36
_FROM_LINK = 16

_WORDS, _PAIRS, _SIGNS, _STEMS = map(int, Grain)  # Looking up an enum's member is slow.
_ENDING_LENGTH = 2000
_MAX_LINKS = 50
_MAX_TAG_NAME = 1000  # It is hashed again for each attribute.
# A date teaches only when a lesson came. The List- fields repeat List-Id, and would outvote the rest.
_WORDLESS = (
    b"""date subject list-archive list-help list-owner list-post list-subscribe list-unsubscribe""".split()
)
_BY_NAME: dict[bytes, int] = {
    b"received": Treatment.HOP,
    **dict.fromkeys(_WORDLESS, Treatment.WORDLESS),
    b"content-transfer-encoding": Treatment.SKIPPED,  # How a text is encoded is no evidence,
}
_TREATMENTS = HeaderNameTable(_BY_NAME)
_TREATMENTS_FOR_TEXT = HeaderNameTable(_BY_NAME | {b"content-type": Treatment.NAMED})  # nor is its charset.


def tokenize(content: bytes, key: int) -> TokenSet:
    """`content` is a message in canonical form. `key` makes the hashes this installation's own."""
    reading = read(content)
    tokens = TokenSet(key, MAX_TOKENS)
    tokens.add("", "(every message)")  # Comes first: its tallies are the totals of all lessons.
    subject = reading.headers.text(b"subject")
    text = reading.text.strip()
    tokens.add("length", f"under {1 << len(text).bit_length()}")
    tokens.add_words("", subject, _FROM_SUBJECT, _STEMS)
    if not tokens.add_words("", f"\n{text}\n", _FROM_TEXT, _STEMS):
        tokens.add_words("", text[-_ENDING_LENGTH:], _FROM_ENDING, _STEMS)

    tokens.place = SEEN | HEAD
    tokens.add_words("subject", f"\n{subject}\n", _FROM_SUBJECT, _SIGNS)
    tokens.add_head(reading.headers, _treatments(reading.headers), _FROM_HEADER)
    for part in reading.parts:
        tokens.add("part", part.media_type)
        if part.filename:
            tokens.add("attachment", part.filename.rpartition(".")[2])
    _add_links(tokens, reading.links)
    for markup in reading.markup:
        for tag, attributes in markup.items():
            tokens.add("html", tag)
            field = "html " + tag[:_MAX_TAG_NAME]
            for attribute in attributes:
                tokens.add(field, attribute)

    if reading.hidden:
        tokens.place = 0
        tokens.add_words("", reading.hidden[:_ENDING_LENGTH], _FROM_UNSEEN, _PAIRS)
    return tokens


def tokenize_words(content: bytes, key: int, repeats: bool, stop_words: frozenset[int] | None) -> TokenSet:
    """The textbook's tokens: the words of the subject and of the visible text."""
    reading = read(content)
    tokens = TokenSet(key, MAX_TOKENS, repeats, stop_words)
    tokens.add_words("", reading.headers.text(b"subject") + "\n" + reading.text, MAX_TOKENS, _WORDS)
    return tokens


def _add_links(tokens: TokenSet, links: list[str]) -> None:
    for link in islice(dict.fromkeys(links), _MAX_LINKS):
        if host := host_of(link):
            tokens.add("host", host)
        tokens.add_words("link", link[:200], _FROM_LINK, _WORDS)


def _treatments(head: Headers) -> bytearray:
    content_type = head.value(b"content-type")
    return head.kinds(_TREATMENTS_FOR_TEXT if content_type[:5].lower() == b"text/" else _TREATMENTS)
