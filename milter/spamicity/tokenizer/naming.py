"""The plain spelling of words, and the names by which tokens are shown."""

from enum import IntEnum

import cython

from spamicity.tokenizer.letters import ASCII_MARKS, INVISIBLE, classify, shape_mark, unmasked

STEM_LENGTH = 5
MAX_TEXT_LENGTH = 0x3FFFFF  # A place has 22 bits for its start, and 22 for its end.
_KNOWN_AT_MOST = 20_000


class Make(IntEnum):
    """What a token is made of."""

    WORDS = 0
    WHOLE = 1
    SHAPE = 2
    STEM = 3
    ORDER = 4  # Its field, and the one before: that whose name is its stretch of the text.


_MAX_TEXT_LENGTH = cython.declare(cython.int, MAX_TEXT_LENGTH)
_WHOLE = cython.declare(cython.int, Make.WHOLE)
_SHAPE = cython.declare(cython.int, Make.SHAPE)
_STEM = cython.declare(cython.int, Make.STEM)
_ORDER = cython.declare(cython.int, Make.ORDER)


class _Folds(dict[int, str]):
    """For `str.translate`. It learns each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        if len(self) > _KNOWN_AT_MOST:
            self.clear()
        kind, twin = classify(chr(code))
        self[code] = twin = "" if kind & INVISIBLE else twin
        return twin


_FOLDS = _Folds()
_MARKS = cython.declare(bytes, ASCII_MARKS)


def name_of(place: cython.ulonglong, is_seen: cython.bint, sources: list[str | int], head: str) -> str:
    """Of the token that a stretch of text gave. `place` is as `TokenSet._offer` packs it."""
    source: cython.int = place >> 48
    make: cython.int = place >> 44 & 15
    start: cython.Py_ssize_t = place >> 22 & _MAX_TEXT_LENGTH
    end: cython.Py_ssize_t = place & _MAX_TEXT_LENGTH
    text: str = cython.cast(str, sources[source + 1]) if make != _ORDER else head
    field = sources[source] if is_seen else "unseen"
    if isinstance(field, int):
        field = _field_at(head, field)
    if make == _ORDER:
        return f"after {spelt(text, start, end) or 'first'}:{field}"
    if make == _SHAPE:
        return f"{field} shape:{_shape(text[start:end])}"
    if make == _STEM:
        spelling = spelt(text, start, start + STEM_LENGTH) + "…"
    else:
        spelling = text[:100].lower() if make == _WHOLE else spelt(text, start, end)
    return f"{field}:{spelling}" if field else spelling


@cython.cfunc
def _field_at(head: str, start: cython.Py_ssize_t) -> str:
    end: cython.Py_ssize_t = start
    while head[end] not in ": \t":
        end += 1
    return spelt(head, start, end)


@cython.ccall
def folded(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_FOLDS)


@cython.ccall
def spelt(text: str, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> str:
    """A word or two in plain letters. Most are so already, or but for their capitals."""
    has_capitals: cython.bint = False
    last: cython.uint = 0
    at: cython.Py_ssize_t
    for at in range(start, min(end, len(text))):
        code: cython.uint = ord(text[at])
        if not 32 <= code < 127 or code == last == 32 or at == start + 200:
            return _respelt(text[start:end])
        has_capitals |= ord("A") <= code <= ord("Z")
        last = code
    return text[start:end].lower() if has_capitals else text[start:end]


@cython.cfunc
def _respelt(text: str) -> str:
    if len(text) > 200:
        text = text[:100] + " " + text[len(text) - 100 :]
    words = text.replace("\n", " ¶ ").split()
    return " ".join(
        [word.lower() if word.isascii() or word == "¶" else folded(unmasked(word)) for word in words]
    )


@cython.cfunc
def _shape(text: str) -> str:
    runs: list[str] = []
    last: cython.uint = 0
    character: cython.Py_UCS4
    for character in text:
        mark: cython.uint = _MARKS[ord(character)] if ord(character) < 128 else ord(shape_mark(character))
        if mark != last:
            runs.append(chr(mark))
        last = mark
    return "".join(runs)
