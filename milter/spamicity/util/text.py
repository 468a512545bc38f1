"""This module makes untrusted text safe to show in a terminal, a log or a page."""


def printable(text: str, limit: int = 300) -> str:
    """Return one line of at most `limit` characters, with no control, bidi or surrogate ones."""
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def readable(raw: bytes, limit: int = 300) -> str:
    """Decode UTF-8, however broken, and make it printable."""
    return printable(raw.decode(errors="replace"), limit)
