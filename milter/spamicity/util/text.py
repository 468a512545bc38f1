"""Keeping a sender's text inert where we show it."""


def printable(text: str, limit: int = 300) -> str:
    """One bounded line with no control, direction or surrogate characters."""
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def readable(raw: bytes, limit: int = 300) -> str:
    return printable(raw.decode(errors="replace"), limit)
