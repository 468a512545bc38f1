"""This module deletes held mail on request, and once people have had time to see it."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from spamicity.quarantine.quarantine import FILES_PER_TRANSACTION, NotHeld, Quarantine
from spamicity.settings.values import DAY
from spamicity.store.held_limits import delete_copies

_SWEEP_SECONDS = 3


def purge(quarantine: Quarantine, keep_days: float, unseen_too: bool, keep: Collection[str]) -> int:
    """Delete and count the messages whose every copy was reviewed or digested over `keep_days` ago."""
    ids = quarantine.index.purge(time.time() - keep_days * DAY, unseen_too, keep)
    _remove_local_files(quarantine, set(ids))
    return len(ids)


def delete(quarantine: Quarantine, copies: Sequence[tuple[str, str]]) -> None:
    """Delete copies, given by id and recipient. A message's file goes with its last copy, on every host."""
    for start in range(0, len(copies), FILES_PER_TRANSACTION):
        delete_copies(quarantine.index, copies[start : start + FILES_PER_TRANSACTION])
    tidy_files(quarantine, {id for id, _ in copies})


def tidy_files(quarantine: Quarantine, ids: set[str]) -> None:
    """After copies of these messages were deleted, remove or refile their files."""
    purged = quarantine.index.purged_among(list(ids))
    _remove_local_files(quarantine, purged)
    for id in ids - purged:
        with suppress(NotHeld):
            quarantine.move_to_subfolder(id)


class Sweeper:
    """A sweeper removes this host's files of the messages that another host purged."""

    def __init__(self) -> None:
        self._next_sweep = 0.0
        self._version: object = None
        self._searched: set[str] = set()  # An id stays listed as purged while the host with its file is down.

    def sweep(self, quarantine: Quarantine) -> None:
        if time.monotonic() < self._next_sweep:
            return
        if (version := quarantine.index.purged_version()) != self._version:
            purged = quarantine.index.purged_ids()
            _remove_local_files(quarantine, purged - self._searched)
            self._version, self._searched = version, purged
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS


def remove_purged_files(quarantine: Quarantine, paths: dict[str, list[str]]) -> None:
    """Delete the files, which are given by id, and tell the index that they are gone."""
    ids = list(paths)
    for start in range(0, len(ids), FILES_PER_TRANSACTION):
        batch = ids[start : start + FILES_PER_TRANSACTION]
        with quarantine.index.writing():
            for id in batch:
                for path in paths[id]:
                    Path(path).unlink(missing_ok=True)
            quarantine.index.finish_purge(batch)


def _remove_local_files(quarantine: Quarantine, purged: set[str]) -> None:
    paths: dict[str, list[str]] = {}
    for _, name, path in quarantine.maildir.list_files() if purged else []:
        if name in purged:
            paths.setdefault(name, []).append(path)
    remove_purged_files(quarantine, paths)
