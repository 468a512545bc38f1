"""Deleting held mail that has had its chance to be seen."""

import time
from collections.abc import Collection

from spamicity.quarantine.survey import remove_purged
from spamicity.quarantine.vault import Vault

_DAY = 86400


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
        ids = [id for (id,) in index.run(query, [time.time() - keep_days * _DAY]) if id not in spare]
        index.remove(ids)
        index.run_many("INSERT INTO held_purged VALUES (?) ON CONFLICT DO NOTHING", [(id,) for id in ids])
    purged = set(ids)
    paths: dict[str, list[str]] = {}
    for _, name, path in vault.maildir.listing():
        if name in purged:
            paths.setdefault(name, []).append(path)
    with index.writing():
        remove_purged(vault, paths)
    return len(ids)
