"""Deleting held mail that has had its chance to be seen."""

import time
from collections.abc import Collection

from spamicity.quarantine.quarantine import Quarantine
from spamicity.quarantine.reconcile import remove_purged
from spamicity.settings.values import DAY

_SWEEP_EVERY = 3


def purge(
    quarantine: Quarantine, keep_days: float, unseen_too: bool = False, spare: Collection[str] = ()
) -> int:
    """Takes messages whose every copy was reviewed, or listed in a digest, more than `keep_days` ago."""
    ids = quarantine.index.purge(time.time() - keep_days * DAY, unseen_too, spare)
    _remove_own_files(quarantine, set(ids))
    return len(ids)


class Sweeper:
    """Removes this host's files of the messages that another host purged."""

    def __init__(self) -> None:
        self._due = 0.0
        self._version: object = None
        self._others: set[str] = set()  # Ids that we have looked for. They stay while their host is away.

    def sweep(self, quarantine: Quarantine) -> None:
        if time.monotonic() < self._due:
            return
        version = quarantine.index.purged_version()
        if version != self._version:
            purged = quarantine.index.purged_ids()
            _remove_own_files(quarantine, purged - self._others)
            self._version, self._others = version, purged
        self._due = time.monotonic() + _SWEEP_EVERY


def _remove_own_files(quarantine: Quarantine, purged: set[str]) -> None:
    paths: dict[str, list[str]] = {}
    for _, name, path in quarantine.maildir.listing() if purged else []:
        if name in purged:
            paths.setdefault(name, []).append(path)
    remove_purged(quarantine, paths)
