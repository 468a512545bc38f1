# cython: boundscheck=False, wraparound=False
"""This module makes tokens of header fields: their order, the shapes of their values, and their words."""

from __future__ import annotations

import cython

from spamicity.mail.headers import MAX_VALUE_LENGTH, HeaderNameTable, Headers, decoded
from spamicity.mail.subject import SHOWN_SUBJECT
from spamicity.tokenizer import fields
from spamicity.tokenizer.words import PAIRS

if cython.compiled:
    from cython.cimports.spamicity.tokenizer import bits
    from cython.cimports.spamicity.tokenizer.hashing import hash_latin1, hash_shape, hash_text
    from cython.cimports.spamicity.tokenizer.tokenset import TokenSet
    from cython.cimports.spamicity.tokenizer.words import cut, offer
    from cython.cimports.spamicity.util.pointers import as_hashes, as_uints
else:
    from spamicity.tokenizer import bits
    from spamicity.tokenizer.hashing import hash_latin1, hash_shape, hash_text
    from spamicity.tokenizer.tokenset import TokenSet
    from spamicity.tokenizer.words import cut, offer
    from spamicity.util.pointers import as_hashes, as_uints

_MAX_NAMES = cython.declare(cython.int, 100)
_MAX_HOPS = cython.declare(cython.int, 10)
_MAX_TOKENS_PER_FIELD = cython.declare(cython.int, 36)
_MAX_SHAPE_LENGTH = cython.declare(cython.int, 60)
_MAX_VALUE_LENGTH = cython.declare(cython.int, MAX_VALUE_LENGTH)
_PAIRS = cython.declare(cython.int, PAIRS)

# The first field of each name gives its order, its shape and its words, unless it has one of these rules.
_HOP = cython.declare(cython.int, 1)  # The words end at ";", and later fields give theirs too.
_NO_WORDS = cython.declare(cython.int, 2)
_ORDER_ONLY = cython.declare(cython.int, 3)
_SKIP = cython.declare(cython.int, 4)

# A date teaches only when a lesson came. The List- fields repeat List-Id, and would outvote the rest.
_LIST_HEADERS = b"list-archive list-help list-owner list-post list-subscribe list-unsubscribe".split()
_WORDLESS = [b"date", b"subject", *_LIST_HEADERS]
# Neither the transfer encoding of a text nor its charset is evidence.
_BY_NAME = {b"received": _HOP, b"content-transfer-encoding": _SKIP} | dict.fromkeys(_WORDLESS, _NO_WORDS)
_BY_NAME[SHOWN_SUBJECT] = _SKIP
_FIELDS = {
    b"from": fields.FROM,
    b"reply-to": fields.FROM,
    b"to": fields.RECIPIENTS,
    b"cc": fields.RECIPIENTS,
    b"received": fields.RECEIVED,
    b"message-id": fields.MESSAGE_ID,
    b"subject": fields.SUBJECT,
} | dict.fromkeys([b"list-id", *_LIST_HEADERS], fields.LIST)
_OTHER_HEADERS = cython.declare(cython.int, fields.OTHER_HEADERS)


def _table(more_rules: dict[bytes, int]) -> HeaderNameTable:
    """A name's number has its rule in the low four bits, and its field in the high four."""
    rules = _BY_NAME | more_rules
    return HeaderNameTable({name: _FIELDS.get(name, 0) << 4 | rules.get(name, 0) for name in rules | _FIELDS})


_RULES = _table({})
_RULES_FOR_TEXT = _table({b"content-type": _ORDER_ONLY})
_RULES_FOR_ENCRYPTED = _table({b"content-*": _SKIP, b"subject": _ORDER_ONLY})


def add_headers(tokens: TokenSet, headers: Headers, is_encrypted: bool) -> None:
    is_text = headers.value(b"content-type")[:5].lower() == b"text/"
    table = _RULES_FOR_ENCRYPTED if is_encrypted else _RULES_FOR_TEXT if is_text else _RULES
    rules: bytearray = headers.kinds(table)
    encoded: bytearray = headers.encoded()
    message: bytes = headers.message
    raw: cython.p_uchar = message
    offsets: cython.p_uint = as_uints(headers.offsets)
    assert offsets[2 * len(rules)] <= min(len(message), bits.MAX_TEXT_LENGTH), "the headers are too long"
    tokens.header_text = raw[: offsets[2 * len(rules)]].decode("latin-1")
    memory: bytearray = bytearray(8 * _MAX_NAMES + 8)
    names_met: cython.p_ulonglong = as_hashes(memory)
    names: cython.int = 0
    hops: cython.int = 0
    previous: cython.int = 0
    previous_end: cython.int = 0
    at: cython.int
    for at in range(len(rules)):
        start: cython.int = offsets[2 * at]
        name_end: cython.int = start + offsets[2 * at + 1]
        rule: cython.int = rules[at] & 15
        field: cython.int = rules[at] >> 4
        names_met[names] = seed = hash_latin1(tokens.key, raw, start, name_end)
        met: cython.int = 0
        while names_met[met] != seed:  # At the latest, it finds the entry just written.
            met += 1
        if met == _MAX_NAMES or tokens.is_full():
            return
        is_first: cython.bint = met == names
        names += is_first
        hops += not is_first and rule == _HOP
        if rule == _SKIP or not (is_first or (rule == _HOP and hops < _MAX_HOPS)):
            continue
        tokens.start_field(field or _OTHER_HEADERS)
        tokens.make_room()
        source: cython.int = tokens.add_source(start, tokens.header_text)
        if is_first:
            order: cython.ulonglong = bits.stir(seed, 6)
            order = (
                hash_latin1(order, raw, previous, previous_end) if previous_end else hash_text(order, "first")
            )
            offer(tokens, order, bits.pack(source, bits.ORDER_FORM, previous, previous_end), True)
            previous, previous_end = start, name_end
        if rule != _ORDER_ONLY:
            end: cython.int = offsets[2 * at + 2]
            end = min(end, start + _MAX_VALUE_LENGTH)
            _add_value(tokens, source, seed, raw, name_end, end, encoded[at] != 0, is_first, rule)
        tokens.commit()


@cython.cfunc
def _add_value(
    tokens: TokenSet,
    source: cython.int,
    seed: cython.ulonglong,
    latin1: cython.p_uchar,
    start: cython.int,
    end: cython.int,
    is_encoded: cython.bint,
    has_shape: cython.bint,
    rule: cython.int,
) -> cython.void:
    start = min(start, end)  # The name alone may be past the limit.
    while start < end and latin1[start - 1] != ord(":"):
        start += 1
    while start < end and latin1[start] <= ord(" "):
        start += 1
    while start < end and latin1[end - 1] <= ord(" "):
        end -= 1
    text: str = tokens.header_text
    if is_encoded:
        tokens.sources[source + 1] = text = decoded(latin1[start:end])
        memory: bytes = text.encode("latin-1", "replace")
        latin1, start, end = memory, 0, len(text)
    if has_shape:
        stop: cython.int = min(end, start + _MAX_SHAPE_LENGTH)
        shape = hash_shape(bits.stir(seed, 2), latin1, text, start, stop)
        offer(tokens, shape, bits.pack(source, bits.SHAPE_FORM, start, stop), True)
    if rule == _HOP and (semicolon := text.find(";", start, end)) >= 0:
        end = semicolon  # The date follows (RFC 5322, 3.6.7).
    if rule != _NO_WORDS:
        cut(tokens, source, bits.stir(seed, 3), latin1, text, start, end, _MAX_TOKENS_PER_FIELD, _PAIRS)
