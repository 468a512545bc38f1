"""This module gives words their plain spelling: lower case, one alphabet, and no invisible characters."""

import cython

from spamicity.tokenizer.letters import INVISIBLE, LATIN, MIXED, STYLED, classify, in_one_script

MAX_WORD_LENGTH = 30
MAX_RESPELT = 20_000  # Characters in the different words of one message. Later words keep their look-alikes.
_MAX_CACHED_FOLDS = 20_000


class Respeller:
    """A Respeller takes the disguises off one message's words, within a limit on the work."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, str]] = {}
        self._characters = 0

    def respell(self, word: str, kinds: int) -> tuple[str, str]:
        """Return the word's plain spelling, and the name of its disguise if it has one."""
        if word not in self._known:
            if self._characters > MAX_RESPELT:
                return folded(word[: 2 * MAX_WORD_LENGTH])[:MAX_WORD_LENGTH], ""
            self._characters += len(word)
            plain = plain_spelling(word, 0, len(word))
            self._known[word] = plain[:MAX_WORD_LENGTH], _disguise(word, plain, kinds)
        return self._known[word]


def _disguise(word: str, plain: str, kinds: int) -> str:
    if kinds & STYLED:
        return "styled letters"
    if kinds & MIXED == MIXED:
        return "look-alike letters" if plain != folded(word) else ""
    # A soft hyphen is ordinary typography.
    is_split = kinds & LATIN and kinds & INVISIBLE and "\xad" not in word and word[-1].isalpha()
    return "invisible characters" if is_split else ""


class _Folds(dict[int, str]):
    """This table for `str.translate` looks up each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        if len(self) > _MAX_CACHED_FOLDS:
            self.clear()
        kind, plain = classify(chr(code))
        self[code] = plain = "" if kind & INVISIBLE else plain
        return plain


_FOLDS = _Folds()


@cython.ccall
def folded(text: str) -> str:
    """Return the text in lower case, without styling and invisible characters."""
    return text.lower() if text.isascii() else text.translate(_FOLDS)


@cython.cfunc
def _is_plain(text: str) -> cython.bint:
    """Whether the text is printable ASCII with single spaces."""
    last: cython.uint = 0
    for character in text:
        if not 32 <= ord(character) < 127 or ord(character) == last == 32:
            return False
        last = ord(character)
    return True


@cython.ccall
def plain_spelling(text: str, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> str:
    """Return a word or two of `text` in plain letters. A line break is shown as "¶"."""
    text = text[start:end]
    if len(text) > 200:
        text = text[:100] + " " + text[-100:]
    elif _is_plain(text):
        return text.lower()
    words = text.replace("\n", " ¶ ").split()
    return " ".join(
        [folded(word if word.isascii() or word == "¶" else in_one_script(word)) for word in words]
    )
