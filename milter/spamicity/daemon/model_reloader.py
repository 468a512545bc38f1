"""This module keeps a worker's model current. A model in use never changes: a newer one replaces it."""

import time

from spamicity.daemon.tasks import LOCK_TIMEOUT, LazyConnection
from spamicity.filtering.scan import Scanner
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.store.snapshot import Snapshot, read_snapshot, snapshot_path
from spamicity.training.replica import MAX_TAIL_LENGTH, catch_up, compute_current

# With more new ledger entries than this, a worker waits for the next snapshot, which all workers share.
_MAX_ENTRIES = 4 * MAX_TAIL_LENGTH
# After so many seconds the disk is likely refusing the snapshot, so the worker builds the model itself.
_WAIT_FOR_SNAPSHOT = 120


class ModelReloader:
    """Follows the snapshot file and the ledger, and offers a scanner with the newest model."""

    def __init__(self, settings: Settings, unsaved: Snapshot | None = None) -> None:
        self._settings = settings
        self._ledger = LazyConnection(lambda: Ledger(settings, LOCK_TIMEOUT))
        self._file: tuple[int, int, int] | None = None
        self._mapped_inode: int | None = None
        self._snapshot: Snapshot | None = None
        self._waiting_since: float | None = None
        self.scanner: Scanner | None = None
        self._follow_file()
        if unsaved:
            self._serve(unsaved)

    def refresh(self) -> None:
        self._follow_file()
        with self._ledger as ledger:
            newer = self._snapshot and catch_up(ledger, self._snapshot, _MAX_ENTRIES)
            if newer := newer or self._without_new_snapshot(ledger):
                self._serve(newer)

    def _without_new_snapshot(self, ledger: Ledger) -> Snapshot | None:
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
            saved = read_snapshot(self._settings.state_dir)  # We may have passed it over for an unsaved one.
            return saved and catch_up(ledger, saved, _MAX_ENTRIES)
        if time.monotonic() - self._waiting_since < _WAIT_FOR_SNAPSHOT:
            return None
        return compute_current(ledger)

    def _follow_file(self) -> None:
        try:
            status = snapshot_path(self._settings.state_dir).stat()
        except OSError:
            return
        file = status.st_ino, status.st_mtime_ns, status.st_size
        if file == self._file:
            return
        self._file = file
        if saved := read_snapshot(self._settings.state_dir):
            self._mapped_inode = status.st_ino
            self._serve(saved)
        elif status.st_ino == self._mapped_inode:
            self._serve(None)  # The very file that we score from was overwritten.

    def _serve(self, snapshot: Snapshot | None) -> None:
        self._waiting_since = None
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self.scanner = Scanner(snapshot.model, self._settings) if snapshot else None
