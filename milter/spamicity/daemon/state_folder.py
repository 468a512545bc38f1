"""This module prepares the state folder before workers start, and notices when it is replaced."""

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from spamicity.daemon.tasks import LOCK_TIMEOUT
from spamicity.quarantine.maildir import Maildir
from spamicity.settings.schema import Settings
from spamicity.store.database import Database, check_url, sqlite_path
from spamicity.store.engine import NewerFormat, Unavailable
from spamicity.store.schema import AREAS, HELD, HISTORY, LEDGER
from spamicity.store.snapshot import Snapshot, read_snapshot
from spamicity.training.loading import prepare_model
from spamicity.util import files, log
from spamicity.util.errors import SpamicityError, describe

_SHORT_LOCK_TIMEOUT = 0.2  # It applies when we could start without the database.
_QUIET_SECONDS = 3  # A copy counts as finished once it has not changed for this long.


def prepare_state(settings: Settings) -> Snapshot | None:
    """Bring the store up to date, and return the model only if workers cannot read it from its snapshot.

    With a sound snapshot, mail is filtered whatever is wrong with the database or the disk.
    """
    if settings.database:
        check_url(settings.database)
    saved = read_snapshot(settings.state_dir)
    is_usable = bool(saved and saved.state.follows(settings.model))
    lock_timeout = _SHORT_LOCK_TIMEOUT if is_usable else LOCK_TIMEOUT
    fresh = None
    try:
        # A server that hangs would delay mail, so workers catch up with it once they serve.
        if not (settings.database and is_usable):
            fresh = prepare_model(settings, lock_timeout)
            for area in HELD, HISTORY:
                Database(settings, area, lock_timeout).close()
        Maildir(settings.state_dir).prepare()
    except NewerFormat:
        raise
    except (SpamicityError, OSError) as error:
        if not (fresh or saved or isinstance(error, Unavailable)):
            raise
        model = "the model that we have" if fresh or saved else "no model, so mail passes unscanned for now"
        log.warning(f"starting with {model}: {describe(error)}")
    saved = read_snapshot(settings.state_dir, thorough=False)
    return None if saved and fresh and saved.state == fresh.state else fresh


class StateWatch(ExitStack):
    """This watch notices when the folder or a database that the workers were started on is replaced."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._folder = settings.state_dir
        self._essential = self._folder if settings.database else sqlite_path(settings, LEDGER)
        databases = [] if settings.database else [sqlite_path(settings, area) for area in AREAS]
        self.originals: dict[Path, os.stat_result] = {}
        for path in self._folder, *databases:
            with suppress(FileNotFoundError):
                # While we hold it open, no new file can get its inode number.
                descriptor = os.open(path, os.O_PATH)
                self.callback(os.close, descriptor)
                self.originals[path] = os.fstat(descriptor)
        self._was_read_only = _is_read_only(self._folder)
        self._change_times: dict[Path, int] | None = None
        self._quiet_from = float("inf")

    @property
    def became_read_only(self) -> bool:
        return not self._was_read_only and _is_read_only(self._folder)

    def has_replacement(self) -> bool:
        """Say, once for each replacement, that it is whole and can be opened."""
        replaced = [path for path, original in self.originals.items() if not files.is_same(path, original)]
        if not replaced:
            self._change_times = None
            return False
        if self._change_times is None:
            log.warning(
                f"{replaced[0]} was moved, deleted or replaced; mail is still scored while we wait for "
                "what takes its place. To go on with whatever is there, reload the daemon"
            )
        change_times = _read_change_times(replaced)
        if change_times != self._change_times:
            self._change_times, self._quiet_from = change_times, time.monotonic() + _QUIET_SECONDS
        if time.monotonic() < self._quiet_from or not os.path.exists(self._essential):
            return False
        self._quiet_from = float("inf")
        return True


def _is_read_only(folder: Path) -> bool:
    with suppress(OSError):
        return bool(os.statvfs(folder).f_flag & os.ST_RDONLY)
    return False


def _read_change_times(paths: list[Path]) -> dict[Path, int]:
    """Return the change times of these paths and of all that is below them."""
    times = {}
    for path in paths:
        with suppress(OSError):
            times[path] = path.stat().st_ctime_ns
            # A Maildir can hold millions of files, and its folders' own times show that more are coming.
            if path.is_dir() and path.name not in ("cur", "new"):
                times |= _read_change_times([child for child in path.iterdir() if not child.is_symlink()])
    return times
