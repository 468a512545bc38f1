"""Words and header shapes as their tokens are named."""

from collections.abc import Callable

import cython

from spamicity.message.letters import INVISIBLE, classify, shape_mark, unmasked

_KNOWN_AT_MOST = 20_000


class _Table(dict[int, str]):
    """For `str.translate`. It learns each character when it first meets it."""

    def __init__(self, twin_of: Callable[[str], str]) -> None:
        self._twin_of = twin_of

    def __missing__(self, code: int) -> str:
        if len(self) > _KNOWN_AT_MOST:
            self.clear()
        self[code] = twin = self._twin_of(chr(code))
        return twin


def _fold(character: str) -> str:
    kind, twin = classify(character)
    return "" if kind & INVISIBLE else twin


_FOLDS, _MARKS = _Table(_fold), _Table(shape_mark)


def folded(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_FOLDS)


def spelt(text: str) -> str:
    """A word or two in plain letters."""
    if len(text) > 200:
        text = text[:100] + " " + text[len(text) - 100 :]
    words = text.replace("\n", " ¶ ").split()
    return folded(" ".join([word if word.isascii() else unmasked(word) for word in words]))


def shape(text: str) -> str:
    marks: str = text.translate(_MARKS)
    runs: list[str] = []
    at: cython.Py_ssize_t
    for at in range(len(marks)):
        if not at or ord(marks[at]) != ord(marks[at - 1]):
            runs.append(marks[at])
    return "".join(runs)
