# cython: boundscheck=False
"""This module keeps HTML within what the parser reads quickly, and never drops its text.

An HTML5 parser's time grows with the square of the nesting depth, of the attributes of one element, and
of the formatting elements left open. Each nested <selectedcontent> doubles its time and memory.
"""

import re

import cython

if cython.compiled:
    from cython.cimports.spamicity.util.pointers import index_of
else:
    from spamicity.util.pointers import index_of

ALIAS = "x-"  # Before a tag's name, it makes an element that the parser neither merges nor opens again.

_MAX_TAGS = 5000
# Past any of the next four limits, the costly tags get an alias.
_MAX_UNALIASED_TAGS = 300
_MAX_UNALIASED_GAPS = 5000
_MAX_COPIES = 300_000  # Each tag may open all the formatting elements again, attributes and all.
_MAX_COPIED_BYTES = 10_000_000
_MAX_GAPS_IN_A_TAG = cython.declare(cython.int, 500)
_NEVER = cython.declare(cython.int, 2**30)

_COSTLY_NAMES = b"a b i s u big body code em font html nobr small strike strong tt".split()
ALIASED_NAMES = frozenset(name.decode() for name in _COSTLY_NAMES)
_COSTLY = cython.declare(frozenset, frozenset(map(int.from_bytes, _COSTLY_NAMES)))
_MAX_COSTLY_LENGTH = cython.declare(cython.int, max(map(len, _COSTLY_NAMES)))
# The parser goes through all of a list's options for each new one. It fills a <selectedcontent> with a copy
# of the chosen option, which may hold more of them.
_MAX_OPTIONS = cython.declare(cython.int, 1000)
_BEFORE_CHOICE = re.compile(rb"(?:(?<=<)|(?<=</))(?=option|selectedcontent)", re.IGNORECASE)
_INLINE_DATA = re.compile(rb";base64,[\w+/=\n]*")
_TAG = re.compile(rb"<(?:[a-zA-Z/!][^<>]*>?)?")


def limit_html(source: bytes, parts: int) -> bytes:
    """Return UTF-8 `source` made safe to parse. The limits are divided among the message's HTML `parts`."""
    tags, gaps, crowded_at = _count_markup(source)
    if crowded_at < len(source):
        source = _INLINE_DATA.sub(b"", source)
        tags, gaps, crowded_at = _count_markup(source)
        source = _without_tags_from(crowded_at, source)
    if tags * parts > _MAX_TAGS:
        source = _without_tags_from(len(source) - len(source.split(b"<", _MAX_TAGS // parts)[-1]) - 1, source)
    if (
        tags * parts > _MAX_UNALIASED_TAGS
        or gaps * parts > _MAX_UNALIASED_GAPS
        or tags * gaps * parts > _MAX_COPIES
        or tags * len(source) > _MAX_COPIED_BYTES
    ):
        source = _aliased(source)
    return _BEFORE_CHOICE.sub(ALIAS.encode(), source) if _has_costly_choices(source, parts) else source


@cython.cfunc
def _has_costly_choices(html: bytes, parts: cython.int) -> cython.bint:
    """Whether there is a <selectedcontent>, or too many options. A pattern is several times slower."""
    source: cython.p_uchar = html
    size: cython.Py_ssize_t = len(html)
    options: cython.int = 0
    at: cython.Py_ssize_t = 0
    while (at := index_of(source, ord("<"), at, size) + 1) < size:
        options += _is_at(source, at, size, b"option")
        if options * parts > _MAX_OPTIONS or _is_at(source, at, size, b"selectedcontent"):
            return True
    return False


@cython.cfunc
@cython.inline
def _is_at(
    source: cython.p_uchar, at: cython.Py_ssize_t, size: cython.Py_ssize_t, name: bytes
) -> cython.bint:
    letters: cython.p_uchar = name
    same: cython.Py_ssize_t = 0
    while same < len(name) and at + same < size and source[at + same] | 32 == letters[same]:
        same += 1
    return same == len(name)


def _without_tags_from(start: int, source: bytes) -> bytes:
    start = max(0, start)
    return source[:start] + _TAG.sub(b" ", source[start:])


@cython.cfunc
def _aliased(html: bytes) -> bytes:
    """Return the HTML with ALIAS before the name of each costly tag."""
    source: cython.p_uchar = html
    size: cython.Py_ssize_t = len(html)
    pieces: list[bytes] = []
    copied: cython.Py_ssize_t = 0
    at: cython.Py_ssize_t = 0
    while (at := index_of(source, ord("<"), at, size) + 1) < size - 1:
        start: cython.Py_ssize_t = at + (source[at] == ord("/"))
        end: cython.Py_ssize_t = start
        name: cython.longlong = 0
        while end < min(size - 1, start + _MAX_COSTLY_LENGTH) and ord("a") <= source[end] | 32 <= ord("z"):
            name = name << 8 | source[end] | 32
            end += 1
        if (source[end] <= 32 or source[end] in b"/>") and name in _COSTLY:
            pieces.append(source[copied:start])
            copied = start
    pieces.append(source[copied:size])
    return ALIAS.encode().join(pieces)


@cython.cfunc
def _count_markup(html: bytes) -> tuple[int, int, int]:
    """Count the tags and the gaps between attributes, and find the first tag with too many gaps.

    Whether a "<" or a quote counts depends on comments and the like, so this follows every reading at once.
    Each state holds the gaps counted when the oldest tag that may be in that state began.
    """
    source: cython.p_uchar = html
    size: cython.Py_ssize_t = len(html)
    tags: cython.int = 0
    gaps: cython.int = 0
    in_tag: cython.int = _NEVER
    in_double: cython.int = _NEVER
    in_single: cython.int = _NEVER
    start: cython.Py_ssize_t = 0
    last: cython.uint = 0  # The latest character that is no space.
    code: cython.uint
    oldest: cython.int = _NEVER
    at: cython.Py_ssize_t
    for at in range(size):
        code = source[at]
        if code != ord("<") if oldest == _NEVER else code > ord(">"):
            last = code
            continue
        if code == ord("<"):
            tags += 1
            start = at if oldest == _NEVER else start
            if at + 1 < size and (ord("a") <= source[at + 1] | 32 <= ord("z") or source[at + 1] == ord("/")):
                in_tag = min(in_tag, gaps)
        elif code == ord(">"):
            in_tag = _NEVER
        elif code == ord('"'):
            in_tag, in_double = min(in_tag, in_double), in_tag if last == ord("=") else _NEVER
        elif code == ord("'"):
            in_tag, in_single = min(in_tag, in_single), in_tag if last == ord("=") else _NEVER
        if oldest != _NEVER and (code in (34, 39, 47) or (code <= 32 and last == source[at - 1])):
            gaps += 1
            if gaps - oldest > _MAX_GAPS_IN_A_TAG:
                return tags, gaps, start
        last = code if code > 32 else last
        oldest = min(in_tag, in_double, in_single)
    return tags, gaps, size
