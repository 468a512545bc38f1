"""Keeps a worker's model current. A model is never changed while it serves: a newer one takes its place."""

from spamicity.daemon.chores import PATIENCE, Line
from spamicity.scan import Scanner
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.store.replica import LONGEST_TAIL, caught_up
from spamicity.store.snapshot import Snapshot, read_snapshot, snapshot_path

# Past this it waits for the keeper's snapshot, which all workers share.
_MOST_ENTRIES = 4 * LONGEST_TAIL


class Follower:
    def __init__(self, settings: Settings, first: Snapshot | None = None) -> None:
        self._settings = settings
        self._ledger = Line(lambda: Ledger(settings, PATIENCE))
        self._file: tuple[int, int, int] | None = None
        self._mapped_inode: int | None = None
        self._snapshot: Snapshot | None = None
        self.scanner: Scanner | None = None
        self._serve(first)
        self._follow_file()

    def refresh(self) -> None:
        self._follow_file()
        with self._ledger as ledger:
            if self._snapshot and (newer := caught_up(ledger, self._snapshot, _MOST_ENTRIES)):
                self._serve(newer)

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
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self.scanner = Scanner(snapshot.model, self._settings) if snapshot else None
