"""Deleting held mail that has had its chance to be seen."""

import time
from collections.abc import Collection

from spamicity.quarantine.survey import remove_purged
from spamicity.quarantine.vault import Vault
from spamicity.settings.values import DAY
from spamicity.store.database import Row

_SWEEP_EVERY = 3


def purge(vault: Vault, keep_days: float, unseen_too: bool = False, spare: Collection[str] = ()) -> int:
    """Takes messages whose every copy was reviewed, or listed in a digest, more than `keep_days` ago."""
    seen_at = (
        "COALESCE(reviewed_at, digested_at, held_at)" if unseen_too else "COALESCE(reviewed_at, digested_at)"
    )
    query = (
        f"SELECT id FROM held_copies GROUP BY id HAVING COUNT({seen_at}) = COUNT(*) AND MAX({seen_at}) <= ?"
    )
    index = vault.index
    with index.writing():
        ids = [id for (id,) in index.run(query, [time.time() - keep_days * DAY]) if id not in spare]
        index.remove(ids)
        index.run_many("INSERT INTO held_purged VALUES (?) ON CONFLICT DO NOTHING", [(id,) for id in ids])
    _remove_own_files(vault, set(ids))
    return len(ids)


class Sweeper:
    """Removes this host's files of the messages that another host purged."""

    def __init__(self) -> None:
        self._due = 0.0
        self._version: list[Row] = []
        self._others: set[str] = set()  # Ids that we have looked for. They stay while their host is away.

    def sweep(self, vault: Vault) -> None:
        if time.monotonic() < self._due:
            return
        version = vault.index.run("SELECT COUNT(*), MAX(id) FROM held_purged")
        if version != self._version:
            purged = {id for (id,) in vault.index.run("SELECT id FROM held_purged")}
            _remove_own_files(vault, purged - self._others)
            self._version, self._others = version, purged
        self._due = time.monotonic() + _SWEEP_EVERY


def _remove_own_files(vault: Vault, purged: set[str]) -> None:
    paths: dict[str, list[str]] = {}
    for _, name, path in vault.maildir.listing() if purged else []:
        if name in purged:
            paths.setdefault(name, []).append(path)
    remove_purged(vault, paths)
