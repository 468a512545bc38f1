"""A lesson as the model knows it."""

from enum import IntEnum

from msgspec import Struct


class Trust(IntEnum):
    AUTO_LEARNED = 0  # Held mail that nobody reviewed.
    FILED = 1  # One of a folder or batch: a fair sample of the mail, with some wrong labels.
    REPORTED = 2  # A person's correction: likely right, but no fair sample.
    CERTAIN = 3  # The postmaster's word on this one message.


class Lesson(Struct, gc=False):
    identity: bytes
    is_spam: bool
    trust: Trust
    # Learning fills in the rest. A lesson without a weight is not in the tallies.
    weight: int | None = None
    held_out: float | None = None  # The raw score that the message had before it was learned.
