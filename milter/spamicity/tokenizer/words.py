# cython: boundscheck=False, wraparound=False
"""This module cuts text into words, and adds their tokens to a TokenSet.

A token's hash starts from its field's name, stirred with a number for its form: 1 for a whole text, 2 for a
shape, 3 for a word, 4 for a pair, 5 for a stem and 6 for a field's order.
"""

from __future__ import annotations

import cython

from spamicity.tokenizer import letters
from spamicity.tokenizer.spelling import MAX_WORD_LENGTH, Respeller, folded
from spamicity.tokenizer.tokenset import TokenSet

if cython.compiled:
    from cython.cimports.spamicity.tokenizer import bits
    from cython.cimports.spamicity.tokenizer.hashing import character_entry, hash_text, latin1_table
else:
    from spamicity.tokenizer import bits
    from spamicity.tokenizer.hashing import character_entry, hash_text, latin1_table

# These are the levels of detail, and each adds tokens to the one before. With SIGNS, punctuation counts as
# words and line breaks count in pairs. STEMS adds the start of each long word, which misspellings share.
WORDS, PAIRS, SIGNS, STEMS = range(4)

# Compiled code reads these typed copies without a Python look-up.
_MAX_WORD_LENGTH = cython.declare(cython.int, MAX_WORD_LENGTH)
_GAP = cython.declare(cython.uint, letters.GAP)
_LATIN = cython.declare(cython.uint, letters.LATIN)
_MIXED = cython.declare(cython.uint, letters.MIXED)
_SINGLE = cython.declare(cython.uint, letters.SINGLE)
_INVISIBLE = cython.declare(cython.uint, letters.INVISIBLE)
_STYLED = cython.declare(cython.uint, letters.STYLED)
_SIGN = cython.declare(cython.uint, letters.SIGN)
_PAIRS = cython.declare(cython.int, PAIRS)
_SIGNS = cython.declare(cython.int, SIGNS)
_STEMS = cython.declare(cython.int, STEMS)


@cython.ccall
def add_token(tokens: TokenSet, field: str, text: str) -> None:
    """Add all of `text` as one token."""
    if not tokens.is_full():
        tokens.make_room()
        state = hash_text(bits.stir(hash_text(tokens.key, field), 1), text)
        offer(tokens, state, bits.pack(tokens.add_source(field, text), bits.WHOLE_FORM, 0, 0), True)
        tokens.commit()


def add_words(tokens: TokenSet, field: str, text: str, limit: cython.int, detail: cython.int) -> bool:
    """Cut `text` until it has given about `limit` new tokens. Return whether it was read to its end."""
    if tokens.is_full():
        return False
    latin1: bytes = text.encode("latin-1", "replace")
    source, seed = tokens.add_source(field, text), bits.stir(hash_text(tokens.key, field), 3)
    return cut(tokens, source, seed, latin1, text, 0, min(len(text), bits.MAX_TEXT_LENGTH), limit, detail)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def offer(
    tokens: TokenSet, state: cython.ulonglong, position: cython.ulonglong, is_wanted: cython.bint
) -> cython.void:
    """Append a token. Unless it `is_wanted`, the next one overwrites it, which saves a branch."""
    number: cython.Py_ssize_t = tokens.offered
    tokens.states[number], tokens.positions[number] = state, position
    tokens.offered = number + is_wanted


@cython.cfunc
def cut(
    tokens: TokenSet,
    source: cython.int,
    seed: cython.ulonglong,
    latin1: cython.p_uchar,
    text: str,
    at: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
    limit: cython.int,
    detail: cython.int,
) -> cython.bint:
    """Add the words of text[at:size]. `latin1` is the same text in a form three times as fast to read."""
    assert 0 <= at <= size <= min(len(text), bits.MAX_TEXT_LENGTH), "the stretch is outside its text"
    tokens.commit()
    enough: cython.int = min(tokens.count + limit, tokens.limit)
    next_commit: cython.Py_ssize_t = 0
    table: cython.p_uint = latin1_table()
    pairs: cython.bint = detail >= _PAIRS
    signs: cython.bint = detail >= _SIGNS
    stems: cython.bint = detail >= _STEMS
    previous: cython.ulonglong = 0
    previous_start: cython.int = 0
    min_spaced: cython.int = 4  # So many spaced-out letters make a word. After the first such word, two do.
    word: cython.ulonglong
    stem: cython.ulonglong
    entry: cython.uint
    kinds: cython.uint
    start: cython.int
    end: cython.int
    while at < size:
        if tokens.offered >= next_commit:
            tokens.commit()
            if tokens.count >= enough:
                break
            next_commit = min(enough, tokens.make_room())
        entry = table[latin1[at]] or _entry_at(text, at)
        start = at
        at += 1
        if entry & (_GAP | _INVISIBLE) and not (signs and (entry & _SIGN or entry >> 8 == ord("\n"))):
            continue
        word, kinds, stem = bits.mix(seed, entry >> 8), entry, 0
        if not kinds & (_GAP | _SINGLE):
            while at < size:
                entry = table[latin1[at]] or _entry_at(text, at)
                if entry & (_GAP | _SINGLE):
                    break
                if at - start == bits.STEM_LENGTH:
                    stem = word
                kinds |= entry
                word = bits.mix(word, entry >> 8)
                at += 1
            end = _end_of_spaced(text, start, size) if at - start == 1 and kinds & _LATIN else at
            if at - start > _MAX_WORD_LENGTH or kinds & (_STYLED | _INVISIBLE) or kinds & _MIXED == _MIXED:
                plain = _undisguise(tokens, text[start:at], kinds)
                word, stem = hash_text(seed, plain), _hash_stem(seed, plain)
            elif end > at and end - start >= 2 * min_spaced - 1:
                plain, at, min_spaced = folded(text[start:end:2]), end, 2
                word, stem = hash_text(seed, plain), _hash_stem(seed, plain)
                add_token(tokens, "disguise", "spaced-out letters")
        is_word: cython.bint = (kinds >> 8 != ord("\n")) | (kinds & _GAP == 0)  # A line break is not.
        offer(tokens, word, bits.pack(source, bits.WORD_FORM, start, at), is_word)
        offer(tokens, bits.stir(stem, 5), bits.pack(source, bits.STEM_FORM, start, at), stems & (stem != 0))
        pair: cython.ulonglong = bits.stir(bits.stir(previous, 4), word)
        offer(tokens, pair, bits.pack(source, bits.WORD_FORM, previous_start, at), pairs & (previous != 0))
        previous, previous_start = word, start
    tokens.commit()
    return at == size


@cython.cfunc
@cython.exceptval(0, check=False)
def _entry_at(text: str, at: cython.Py_ssize_t) -> cython.uint:
    return character_entry(ord(text[at]))


@cython.cfunc
def _undisguise(tokens: TokenSet, word: str, kinds: cython.uint) -> str:
    """Return the word's plain spelling. Its disguise, if it has one, becomes a token of its own."""
    if word.isascii():
        return word[:_MAX_WORD_LENGTH]
    tokens.respeller = tokens.respeller or Respeller()
    plain, disguise = tokens.respeller.respell(word, kinds)
    if disguise:
        add_token(tokens, "disguise", disguise)
    return plain


@cython.cfunc
def _end_of_spaced(text: str, start: cython.int, text_end: cython.int) -> cython.int:
    """Return the end of a run of single letters with the same gap between them, as in "f.r.e.e"."""
    size: cython.int = min(text_end, start + 2 * _MAX_WORD_LENGTH)
    end: cython.int = start + 1
    while (
        end + 1 < size
        and ord(text[end]) == ord(text[start + 1]) != ord("\n")
        and _entry_at(text, end + 1) & _LATIN
        and (end + 2 == text_end or _entry_at(text, end + 2) & (_GAP | _SINGLE))
        and _entry_at(text, end) & _GAP
    ):
        end += 2
    return end


@cython.cfunc
def _hash_stem(seed: cython.ulonglong, word: str) -> cython.ulonglong:
    return hash_text(seed, word[: bits.STEM_LENGTH]) if len(word) > bits.STEM_LENGTH else 0
