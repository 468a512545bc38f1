"""When recipients need different actions and we cannot submit their copies, the sender must split the mail.

We defer the message and note each recipient's action. On the next try, a recipient whose action is not
the first one's gets a 452, which makes the sender use another transaction (RFC 5321, 4.5.3.1.10).
"""

import mmap
import time

from spamicity.classifier.costs import Action
from spamicity.protocols.transaction import Recipient

_SLOTS = 1 << 18
_SECONDS_KEPT = 24 * 3600


class Retries:
    """A table that all workers share. Each cell holds when it expires and an action, in one number."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * (_SLOTS + 1))).cast("q")

    @property
    def are_expected(self) -> bool:
        return self._cells[_SLOTS] > time.monotonic()

    def expect(self, sender: bytes, recipient: Recipient, action: Action) -> None:
        self._cells[_SLOTS] = expiry = int(time.monotonic()) + _SECONDS_KEPT
        self._cells[_slot(sender, recipient)] = expiry * len(Action) + action

    def may_join(self, sender: bytes, first: Recipient, recipient: Recipient) -> bool:
        return self._action(sender, first) == self._action(sender, recipient)

    def _action(self, sender: bytes, recipient: Recipient) -> int | None:
        expiry, action = divmod(self._cells[_slot(sender, recipient)], len(Action))
        return action if expiry > time.monotonic() else None


def _slot(sender: bytes, recipient: Recipient) -> int:
    """The hash has a random seed that the forked workers share. A collision costs one more try."""
    return hash((sender, recipient.path)) % _SLOTS
