"""This package turns a message into the hashes of its tokens."""
