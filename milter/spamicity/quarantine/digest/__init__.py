"""The mail that tells each person what was held for them."""

MESSAGE_ID_START = "<spamicity-digest."
