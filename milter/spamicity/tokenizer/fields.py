"""A field is the place in a message that a token came from. Explanations sum contributions by field."""

# The history stores these numbers, so a new field goes at the end.
ANY_MESSAGE, SUBJECT, TEXT, LINKS, PARTS, MARKUP, UNSEEN = range(7)
FROM, RECIPIENTS, RECEIVED, MESSAGE_ID, LIST, OTHER_HEADERS = range(7, 13)

# Each names what a field adds besides the tokens that are shown. No token's name is in brackets like these.
NAMES = (
    "(any message)",
    "(rest of the subject)",
    "(rest of the text)",
    "(rest of the links)",
    "(rest of the MIME parts)",
    "(rest of the markup)",
    "(rest of the hidden text)",
    "(rest of From and Reply-To)",
    "(rest of To and Cc)",
    "(rest of Received)",
    "(rest of Message-ID)",
    "(rest of the List- headers)",
    "(rest of the other headers)",
)


def named(shares: list[tuple[str | int, float]]) -> list[tuple[str, float]]:
    """Replace each field's number with its name."""
    return [(name if isinstance(name, str) else NAMES[name], share) for name, share in shares]
