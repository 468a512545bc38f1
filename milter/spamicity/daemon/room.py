"""This module lets the scan workers see, without a database, whether the quarantine has room for more."""

import mmap
from array import array
from collections.abc import Iterable, Mapping

from spamicity.quarantine.limits import fullness
from spamicity.settings.schema import QuarantineSettings
from spamicity.store.held_limits import EVERYONE, Usage

# Names are hashed into this many slots. Two that meet in one count together, which only tags spam sooner.
_SLOTS = 1 << 16


class SharedUsage:
    """This is the quarantine's usage in shared memory: the last measure, and what was held since.

    Nothing locks. If two workers add at the same instant one may be missed, until the next measure.
    """

    def __init__(self) -> None:
        self._held, self._corrections = (memoryview(mmap.mmap(-1, 16 * _SLOTS)).cast("q") for _ in range(2))

    def add(self, names: Iterable[str], size: int) -> None:
        """Count one message that has been held for these people."""
        for cell in {_cell(name) for name in (EVERYONE, *names)}:
            self._held[cell] += 1
            self._held[cell + 1] += size

    def fullness(self, name: str, settings: QuarantineSettings) -> float:
        cell = _cell(name)
        usage = Usage(*(self._held[at] + self._corrections[at] for at in (cell, cell + 1)))
        return fullness(usage, name, settings)

    def start_measure(self) -> list[int]:
        """Return the counts so far. Whatever they include must be indexed before the measure is taken."""
        return self._held.tolist()

    def end_measure(self, held_before: list[int], measured: Mapping[str, Usage]) -> None:
        corrections = array("q", [-count for count in held_before])
        for name, usage in measured.items():
            corrections[_cell(name)] += usage.messages
            corrections[_cell(name) + 1] += usage.bytes
        self._corrections[:] = corrections


def _cell(name: str) -> int:
    """The workers are forked, so they share the secret seed of Python's hash."""
    return 0 if name == EVERYONE else 2 * (1 + hash(name) % (_SLOTS - 1))
