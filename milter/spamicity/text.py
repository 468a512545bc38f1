"""Keeping a sender's text inert where we show it."""

import cython


@cython.ccall
def printable(text: str, limit: cython.Py_ssize_t = 300) -> str:
    """One bounded line with no control, direction or surrogate characters."""
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join([c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text])


def readable(raw: bytes, limit: cython.Py_ssize_t = 300) -> str:
    return printable(raw.decode("utf-8", "replace"), limit)
