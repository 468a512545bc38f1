"""These queries say how much the quarantine holds and what is overdue, and delete copies."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from spamicity.store.held import CopyState, HeldIndex

EVERYONE = ""  # The usage of the whole quarantine stands under this name.


class Usage(NamedTuple):
    """This is an amount of held mail."""

    messages: int = 0
    bytes: int = 0


def read_usage(index: HeldIndex) -> dict[str, Usage]:
    """Return the usage of each person and shared alias, and of EVERYONE.

    A copy that reached its person only as a member of a shared alias counts for the alias, so a flood to
    that fills no member's share.
    """
    query = "SELECT id, recipient, owner, aliases, size FROM held_copies JOIN held USING (id)"
    sizes: dict[str, dict[str, int]] = {EVERYONE: {}}
    for id, recipient, owner, aliases, size in index.engine.stream(query):
        is_own = not aliases or f"<{owner}>" in aliases
        name = recipient if is_own else aliases.rpartition("><")[2].strip("<>")
        sizes[EVERYONE][id] = sizes.setdefault(name, {})[id] = size
    return {name: Usage(len(each), sum(each.values())) for name, each in sizes.items()}


def usage_version(index: HeldIndex) -> object:
    """Return a cheap value that changes whenever `read_usage` does."""
    return index.run(
        """SELECT (SELECT COUNT(*) FROM held_copies), (SELECT MAX(held_at) FROM held),
        (SELECT COUNT(*) FROM held_copies WHERE owner IS NULL)"""
    )


def untold_copies(index: HeldIndex, held_before: float) -> list[tuple[str, str]]:
    """Return the id and recipient of each old copy that nobody has reviewed or been told of, oldest first."""
    query = "SELECT id, recipient FROM held_copies WHERE state = 'held' AND digested_at IS NULL"
    return index.run(f"{query} AND held_at < ? ORDER BY held_at, recipient", [held_before])


def delete_copies(index: HeldIndex, copies: Sequence[tuple[str, str]]) -> None:
    """Delete copies, given by id and recipient. A message that has no other becomes purged."""
    ids = list({id for id, _ in copies})
    with index.writing():
        before = index.states(ids)
        index.run_many("DELETE FROM held_copies WHERE id = ? AND recipient = ?", copies)
        # Somebody wanted these, so the copies that remain must still not be auto-learned as spam.
        index.mark_auto_learned([id for id, states in before.items() if CopyState.RELEASED in states])
        purged = before.keys() - index.states(ids).keys()
        index.remove(list(purged))
        index.run_many("INSERT INTO held_purged VALUES (?) ON CONFLICT DO NOTHING", [(id,) for id in purged])


def last_notice(index: HeldIndex, name: str) -> float:
    """Return when the reviewers were last sent the notice `name`, or 0."""
    return float(max(index.column("SELECT sent_at FROM notices WHERE name = ?", [name]), default=0))


def record_notice(index: HeldIndex, name: str) -> None:
    query = "INSERT INTO notices VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET sent_at = excluded.sent_at"
    index.run(query, [name, time.time()])
