"""This package puts digests and the recipient's pages into the reader's language."""


def N_(text: str) -> str:
    """Mark a text for the catalogues. It is translated later, when the reader is known."""
    return text
