"""Counts and heartbeats in memory that all of the daemon's processes share. Each writes its own row only."""

import mmap
import time
from bisect import bisect_left
from typing import NamedTuple

from spamicity.classifier.costs import Action

MAX_PROCESSES = 512
SCAN_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0)  # A histogram's upper bounds.

NAMES = (
    *map(str, Action),
    "unscanned",  # Passed because of a fault.
    "skipped",  # Passed as authenticated, trusted or released.
    "partial_scans",
    "hold_failures",
    "bad_connections",
    "history_dropped",
    "worker_restarts",
    "scan_seconds",
    *(f"scans_within_{bound}" for bound in (*SCAN_SECONDS, "inf")),
    "heartbeat",
    "thread_trouble_at",  # When the worker last had a dead or stuck thread.
    "gave_up_at",  # When it asked to be replaced for that.
    # How a scanner stands, as of the first.
    "scanner_seen",
    "has_model",
    "failing_tasks",
)
_COLUMNS = {name: column for column, name in enumerate(NAMES)}
_FIRST_BUCKET = _COLUMNS["scan_seconds"] + 1
_SILENT_TOO_LONG = 10


class ScannerState(NamedTuple):
    has_model: bool
    failing_tasks: int


class Counters:
    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * len(NAMES) * MAX_PROCESSES)).cast("d")
        self._row_start = 0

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
        return max(self._column("thread_trouble_at")) > max(0.0, time.monotonic() - _SILENT_TOO_LONG)

    def give_up(self) -> None:
        self._set("gave_up_at", time.monotonic())

    def gave_up_at(self, row: int) -> float:
        return self._cells[row * len(NAMES) + _COLUMNS["gave_up_at"]]

    def report_scanner(self, state: ScannerState | None) -> None:
        """None from a scanner that takes no more connections."""
        if state:
            self._set("has_model", state.has_model)
            self._set("failing_tasks", state.failing_tasks)
        self._set("scanner_seen", time.monotonic() if state else 0)

    def live_scanners(self) -> list[ScannerState]:
        since = max(0.0, time.monotonic() - _SILENT_TOO_LONG)
        rows = zip(*map(self._column, ("scanner_seen", *ScannerState._fields)), strict=True)
        return [ScannerState(bool(model), int(failing)) for seen, model, failing in rows if seen > since]

    def _set(self, name: str, value: float) -> None:
        self._cells[self._row_start + _COLUMNS[name]] = value

    def _column(self, name: str) -> list[float]:
        return list(self._cells[_COLUMNS[name] :: len(NAMES)])
