"""Comments are taken out of structured header values here (RFC 5322, 3.2.2)."""

import re

# A regular expression for a quoted string.
QUOTED = r'"(?:[^"\\]|\\.)*+"'

_PIECE = re.compile(r'\\.?|[()"]|[^\\()"]+')


def without_comments(text: str) -> str | None:
    """Return the text with a space for each comment, or None if its brackets or quotes do not pair up."""
    kept: list[str] = []
    depth, is_quoted = 0, False
    for piece in _PIECE.findall(text):
        if piece == "(" and not is_quoted:
            depth += 1
        elif piece == ")" and not is_quoted:
            if not depth:
                return None
            depth -= 1
            kept.append(" ")
        elif not depth:
            is_quoted ^= piece == '"'
            kept.append(piece)
    return None if depth or is_quoted else "".join(kept)
