"""This module defines a lesson: one message that the model learns as ham or as spam."""

from enum import IntEnum

from msgspec import Struct


class Trust(IntEnum):
    """Trust says where a lesson's label came from, from least to most reliable."""

    AUTO_LEARNED = 0  # Held mail that nobody reviewed.
    FILED = 1  # One of a folder or batch: a fair sample of the mail, with some wrong labels.
    REPORTED = 2  # A person's correction: likely right, but no fair sample.
    CERTAIN = 3  # The postmaster's word on this one message.


class Lesson(Struct, gc=False):
    """A Lesson is a message's label, and what learning it did to the model."""

    identity: bytes
    is_spam: bool
    trust: Trust
    # Learning fills in the rest. A lesson without a weight is not in the counts.
    weight: int | None = None
    held_out: float | None = None  # The raw score that the message had before it was learned.
