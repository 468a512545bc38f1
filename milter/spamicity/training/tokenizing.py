"""This module gives a message the tokens that a model's settings call for."""

from functools import cache
from hashlib import sha256

from spamicity.classifier.model import Model
from spamicity.classifier.model_settings import stop_list
from spamicity.tokenizer import tokens
from spamicity.tokenizer.tokens import tokenize, tokenize_words
from spamicity.tokenizer.tokenset import TokenSet
from spamicity.tokenizer.words import WORDS, add_words
from spamicity.util import log
from spamicity.util.errors import describe, panics_as_errors
from spamicity.util.pointers import as_hashes

_HASHES_MARK = b"\r"  # No message's canonical form has this byte.


def token_format(model: Model) -> bytes:
    """Return a digest of all that decides which hashes this model gives a message."""
    facts = tokens.VERSION, model.key, model.settings.kind, model.settings.stop_words
    return sha256(repr(facts).encode()).digest()[:8]


def as_content(format: bytes, hashes: bytes) -> bytes:
    """Return what the ledger stores for a lesson of which we have only the token hashes."""
    return _HASHES_MARK + format + hashes


def tokenize_for(model: Model, content: bytes) -> TokenSet:
    settings = model.settings
    if settings.kind == "weighted":
        return tokenize(content, model.key)
    stop_words = _stop_hashes(settings.stop_words, model.key) if settings.stop_words else None
    return tokenize_words(content, model.key, settings.kind == "multinomial", stop_words)


def hash_tokens(model: Model, content: bytes) -> bytes:
    """Return a lesson's token hashes, or none if the tokenizer fails."""
    if content.startswith(_HASHES_MARK):
        start = as_content(token_format(model), b"")
        return content[len(start) :] if content.startswith(start) else b""
    return tokenize_lesson(model, content).hashes


def tokenize_lesson(model: Model, content: bytes) -> TokenSet:
    """Return a lesson's tokens, or none if the tokenizer fails."""
    try:
        with panics_as_errors():
            return tokenize_for(model, content)
    except Exception as error:  # One message must never make the whole ledger unreadable.
        log.warning(f"a lesson counts as empty, as reading it failed: {describe(error)}")
        return TokenSet(model.key, 0)


@cache
def _stop_hashes(languages: tuple[str, ...], key: int) -> frozenset[int]:
    hashes = set()
    for language in languages:
        for entry in stop_list(language):
            words = TokenSet(key, 2, repeats=True)
            add_words(words, "", entry, 2, WORDS)
            if len(words) == 1:  # An entry that we cut into several words says nothing of each.
                hashes.add(as_hashes(words.hashes)[0])
    return frozenset(hashes)
