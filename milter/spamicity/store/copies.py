"""This module stores whose each held copy is, and where its release goes.

A copy is indexed under an envelope address, with no owner. Resolving replaces all copies of a message.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from spamicity.store.database import placeholders
from spamicity.store.held import CopyState, HeldIndex

_COLUMNS = "id, recipient, held_at, state, reviewer, reviewed_at, digested_at, taught, owner, routes"


class Route(Struct, frozen=True, array_like=True):
    """A route is one envelope address that led to a copy."""

    address: str
    # A release goes to these members of a shared alias. None stands for the address as it came.
    members: tuple[str, ...] | None = None


class Copy(Struct, frozen=True):
    """This is one person's or the reviewers' copy of a held message, or one that is not yet resolved."""

    id: str
    recipient: str
    held_at: float
    state: CopyState
    reviewer: str | None
    reviewed_at: float | None
    digested_at: float | None
    taught: int
    owner: str | None  # This is a person's name, REVIEWERS, or None until it is resolved.
    routes: tuple[Route, ...]
    aliases: tuple[str, ...] = ()  # The mail came through these. They are stored only to be searched.


_decode_routes = msgspec.json.Decoder(tuple[Route, ...]).decode


def read_copies(index: HeldIndex, ids: Sequence[str]) -> dict[str, list[Copy]]:
    """Return the copies of each of these messages that is in the index."""
    copies: dict[str, list[Copy]] = {}
    query = f"SELECT {_COLUMNS} FROM held_copies WHERE id IN ({{}}) ORDER BY id, recipient"
    for id, recipient, held_at, state, *rest, routes in index.run_for(query, ids):
        decoded = _decode_routes(routes) if routes else (Route(recipient),)
        copy = Copy(id, recipient, held_at, CopyState(state), *rest, routes=decoded)  # type: ignore[misc]
        copies.setdefault(id, []).append(copy)
    return copies


def unresolved_addresses(index: HeldIndex) -> list[str]:
    return index.column("SELECT DISTINCT recipient FROM held_copies WHERE owner IS NULL")


def unresolved_ids(index: HeldIndex) -> list[str]:
    return index.column("SELECT DISTINCT id FROM held_copies WHERE owner IS NULL")


def save_routes(index: HeldIndex, copy: Copy, routes: Sequence[Route]) -> None:
    query = "UPDATE held_copies SET routes = ? WHERE id = ? AND recipient = ?"
    index.run(query, [msgspec.json.encode(routes).decode(), copy.id, copy.recipient])


def replace_copies(index: HeldIndex, copies: Sequence[Copy]) -> None:
    """Make these the only copies of their messages. The caller has the write lock."""
    index.run_for("DELETE FROM held_copies WHERE id IN ({})", list({copy.id for copy in copies}))
    rows = [
        (
            *(c.id, c.recipient, c.held_at, str(c.state), c.reviewer, c.reviewed_at, c.digested_at),
            *(c.taught, c.owner, msgspec.json.encode(c.routes).decode()),
            "".join(f"<{alias}>" for alias in c.aliases),
        )
        for c in copies
    ]
    index.run_many(f"INSERT INTO held_copies ({_COLUMNS}, aliases) VALUES ({placeholders(11)})", rows)
