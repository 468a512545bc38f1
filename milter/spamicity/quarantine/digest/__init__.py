"""This package writes and sends digests, which tell each recipient what was held for them."""

MESSAGE_ID_START = "<spamicity-digest."
HELO_NAME = "digest.invalid"  # By this the MTA can tell a digest from a release, and refuse to relay it.
