"""The daemon's processes keep their counts and heartbeats in shared memory."""

import mmap
import time
from bisect import bisect_left
from typing import NamedTuple

from spamicity.classifier.costs import Action
from spamicity.daemon.room import SharedUsage

MAX_PROCESSES = 512
SCAN_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0)  # These end the buckets.

NAMES = (
    *map(str, Action),
    "unscanned",  # These messages were passed because of a fault.
    "skipped",  # These were passed as authenticated, trusted or released.
    "partial_scans",
    "hold_failures",
    "tagged_for_room",
    "bad_connections",
    "history_dropped",
    "worker_restarts",
    "scan_seconds",
    *(f"scans_within_{bound}" for bound in (*SCAN_SECONDS, "inf")),
    "heartbeat",
    "thread_trouble_at",  # This is when the worker last had a dead or stuck thread.
    "gave_up_at",  # This is when it asked to be replaced for that.
    "scanner_seen",  # This is when a scan worker last wrote its ScannerState to the next two columns.
    "has_model",
    "failing_tasks",
)
_COLUMNS = {name: column for column, name in enumerate(NAMES)}
_FIRST_BUCKET = _COLUMNS["scan_seconds"] + 1
_MAX_REPORT_AGE = 10  # After this many seconds, what a worker reported no longer counts.


class ScannerState(NamedTuple):
    """This is the health of one scan worker: whether it has a model, and how many of its tasks fail."""

    has_model: bool
    failing_tasks: int


class Counters:
    """This is a table of numbers with a row for each process. Each writes only its own, so none locks."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * len(NAMES) * MAX_PROCESSES)).cast("d")
        self._row_start = 0
        self.usage = SharedUsage()

    def use_row(self, row: int) -> None:
        """A row is never cleared, so totals outlive the worker that had it."""
        self._row_start = row * len(NAMES)

    def add(self, name: str, amount: float = 1) -> None:
        self._cells[self._row_start + _COLUMNS[name]] += amount

    def time_scan(self, seconds: float) -> None:
        self.add("scan_seconds", seconds)
        self._cells[self._row_start + _FIRST_BUCKET + bisect_left(SCAN_SECONDS, seconds)] += 1

    def total(self, name: str) -> float:
        return sum(self._column(name))

    def beat(self) -> None:
        self._set("heartbeat", time.monotonic())

    def last_beat(self, row: int) -> float:
        return self._cells[row * len(NAMES) + _COLUMNS["heartbeat"]]

    def report_thread_trouble(self) -> None:
        self._set("thread_trouble_at", time.monotonic())

    def has_thread_trouble(self) -> bool:
        return max(self._column("thread_trouble_at")) > max(0.0, time.monotonic() - _MAX_REPORT_AGE)

    def give_up(self) -> None:
        self._set("gave_up_at", time.monotonic())

    def gave_up_at(self, row: int) -> float:
        return self._cells[row * len(NAMES) + _COLUMNS["gave_up_at"]]

    def report_scanner(self, state: ScannerState | None) -> None:
        """Record this scan worker's health, or None once it takes no more connections."""
        if state:
            self._set("has_model", state.has_model)
            self._set("failing_tasks", state.failing_tasks)
        self._set("scanner_seen", time.monotonic() if state else 0)

    def live_scanners(self) -> list[ScannerState]:
        since = max(0.0, time.monotonic() - _MAX_REPORT_AGE)
        rows = zip(*map(self._column, ("scanner_seen", *ScannerState._fields)), strict=True)
        return [ScannerState(bool(model), int(failing)) for seen, model, failing in rows if seen > since]

    def _set(self, name: str, value: float) -> None:
        self._cells[self._row_start + _COLUMNS[name]] = value

    def _column(self, name: str) -> list[float]:
        return list(self._cells[_COLUMNS[name] :: len(NAMES)])
