"""This module stores which copies each digest listed, and how often people want digests.

A digest is known by its token, which is also in its return path. An entry says that it lists a copy.
Entries are written before the digest is sent, because its bounce may come before the MTA's reply.
"""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spamicity.settings.policy import Frequency
from spamicity.settings.values import DAY
from spamicity.store.held import COLUMNS, REVIEWERS, HeldIndex, HeldMessage

_UNTOLD = "state = 'held' AND digested_at IS NULL"
_ITS_COPY = "digest_entries.id = held_copies.id AND digest_entries.recipient = held_copies.recipient"
_LISTED = "(id, recipient) IN (SELECT id, recipient FROM digest_entries WHERE token = ?)"
_KEEP_LATEST_DAYS = 7  # No frequency looks further back.


class UntoldCopy(NamedTuple):
    """This is a held copy that no digest has listed, or whose digest bounced."""

    id: str
    recipient: str
    owner: str
    held_at: float
    is_escalated: bool


class LatestDigest(NamedTuple):
    """This says when a person's latest digest was sent, and by which host."""

    sent_at: float
    host: str


class Digests:
    """These are the queries about digests."""

    def __init__(self, index: HeldIndex) -> None:
        self._index = index

    def untold_copies(self) -> list[UntoldCopy]:
        """Return those whose owner is known, lowest score first."""
        query = f"""SELECT id, recipient, owner, held.held_at, is_escalated
            FROM held_copies JOIN held USING (id) WHERE {_UNTOLD} AND owner IS NOT NULL
            ORDER BY score, id, recipient"""
        return list(map(UntoldCopy._make, self._index.run(query)))

    def count_untold(self, held_before: float) -> int:
        query = f"SELECT COUNT(DISTINCT id) FROM held_copies WHERE {_UNTOLD} AND held_at < ?"
        return int(self._index.column(query, [held_before])[0])

    def summaries(self, ids: Sequence[str]) -> list[HeldMessage]:
        """Return the messages without their copies, of which each may have thousands."""
        rows = self._index.run_for(f"SELECT {COLUMNS} FROM held WHERE id IN ({{}})", ids)
        found = {row[0]: HeldMessage(*row, copies={}) for row in rows}  # type: ignore[misc]
        return [found[id] for id in ids if id in found]

    def latest(self) -> dict[str, LatestDigest]:
        rows = self._index.run("SELECT recipient, sent_at, host FROM digests")
        return {person: LatestDigest(sent_at, host) for person, sent_at, host in rows}

    def add_entries(self, entries: Iterable[tuple[str, UntoldCopy]]) -> None:
        """Record which copies the digests with these tokens are about to list."""
        rows = [(token, copy.id, copy.recipient) for token, copy in entries]
        with self._index.writing():
            self._index.run_many("INSERT INTO digest_entries VALUES (?, ?, ?, NULL)", rows)

    def record_sent(self, token: str, person: str, host: str, expects_bounce: bool) -> None:
        """Count the digest's copies as told. Those of other people are thereby escalated."""
        now, run = time.time(), self._index.run
        with self._index.writing():
            run(
                f"""UPDATE held_copies SET digested_at = ?,
                is_escalated = CASE WHEN owner IN (?, ?) THEN is_escalated ELSE 1 END WHERE {_LISTED}""",
                [now, person, REVIEWERS, token],
            )
            if expects_bounce:
                run("UPDATE digest_entries SET sent_at = ? WHERE token = ?", [now, token])
            run(
                """INSERT INTO digests VALUES (?, ?, ?)
                ON CONFLICT (recipient) DO UPDATE SET sent_at = excluded.sent_at, host = excluded.host""",
                [person, now, host],
            )

    def record_bounce(self, token: str) -> list[str]:
        """Take back that the digest's copies were told, and return whom they are for.

        A copy stays told if another reviewer's digest listed it too.
        """
        run = self._index.run
        with self._index.writing():
            names = self._index.column(
                "SELECT DISTINCT recipient FROM digest_entries WHERE token = ?", [token]
            )
            run(
                f"""UPDATE held_copies SET
                digested_at = (SELECT MAX(sent_at) FROM digest_entries WHERE {_ITS_COPY} AND token <> ?),
                is_escalated = CASE WHEN owner = ? THEN 0 ELSE 1 END WHERE state = 'held' AND {_LISTED}""",
                [token, REVIEWERS, token],
            )
            run("DELETE FROM digest_entries WHERE token = ?", [token])
        return names

    def tidy_up(self) -> None:
        """Delete what no bounce or later run can need. No digest may be on its way to the MTA."""
        run = self._index.run
        with self._index.writing():
            run(
                f"""DELETE FROM digest_entries WHERE sent_at IS NULL
                OR NOT EXISTS (SELECT 1 FROM held_copies WHERE {_ITS_COPY})"""
            )
            run("DELETE FROM digests WHERE sent_at < ?", [time.time() - _KEEP_LATEST_DAYS * DAY])

    def frequencies(self) -> dict[str, Frequency]:
        """Return the stored choices by scope, which is a person, "@domain" or the site."""
        return dict(self._index.run("SELECT scope, frequency FROM digest_choices"))

    def set_frequency(self, scope: str, frequency: Frequency | None) -> None:
        """None removes the scope's choice."""
        with self._index.writing():
            self._index.run("DELETE FROM digest_choices WHERE scope = ?", [scope])
            if frequency:
                self._index.run("INSERT INTO digest_choices VALUES (?, ?)", [scope, frequency])
