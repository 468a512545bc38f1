"""This module is the quarantine's index, with a row for each held message and for each recipient's copy.

The same area records digests, sender rules and the web page's secrets.
"""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import IO

from msgspec import Struct

from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT, Database, escape_like, placeholders
from spamicity.store.engine import Row
from spamicity.store.schema import HELD

REVIEWERS = ""  # This is the owner of a copy that is no person's.

COLUMNS = "id, held_at, queue_id, sender, author, subject, score, size"
# An MTA gives up on a message after five days, and its bounce may then take a while too.
MAX_BOUNCE_DAYS = 7
_PIECE_BYTES = 1024 * 1024


class CopyState(StrEnum):
    """This says what became of one recipient's copy. A confirmed copy is one that was reviewed as spam."""

    HELD = "held"
    RELEASED = "released"
    CONFIRMED = "confirmed"


class HeldMessage(Struct):
    """This is the index's summary of a message. Its text is printable, and recipients are in lower case."""

    id: str
    held_at: float
    queue_id: str
    sender: str  # This is the envelope sender.
    author: str  # This is the From header.
    subject: str
    score: float
    size: int
    copies: dict[str, CopyState]

    def recipients(self, state: CopyState | None = CopyState.HELD) -> list[str]:
        """Return the recipients whose copy is in `state`, or all of them for None."""
        return [recipient for recipient, actual in self.copies.items() if state in (actual, None)]


class Filter(Struct, frozen=True):
    """A filter selects held messages. A field that is None matches every message."""

    state: CopyState | None = CopyState.HELD
    recipient: str | None = None  # This is an address's key, or "@domain". See `Quarantine.filter_for`.
    sender: str | None = None  # This matches part of the envelope sender or the From header.
    search: str | None = None  # This matches part of the sender, subject or queue id.
    since: float | None = None
    until: float | None = None
    owner: str | None = None  # This is exactly a person's name, or REVIEWERS.
    is_reviewer: bool = False  # If set, `owner` also matches the reviewers' copies and the escalated ones.
    person: str | None = None  # `recipient` is this person's address, so their copies match too.
    alias: str | None = None  # `recipient` leads to this alias, so its members' copies of its mail match too.


class HeldIndex(Database):
    """This is a connection to the quarantine's index. It never touches the files in the Maildir."""

    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        super().__init__(settings, HELD, lock_timeout)

    def add(self, message: HeldMessage, content: IO[bytes] | None = None) -> None:
        """Index a message, unless it is there already. `content` is for a database that hosts share."""
        m = message
        search_text = f"{m.sender} {m.author}\n{m.subject}\n{m.queue_id}".casefold()
        with self.writing(exclusive=False):
            # Its copies may be under their owners' names by now.
            is_new = not self.run("SELECT 1 FROM held_copies WHERE id = ? LIMIT 1", [m.id])
            self.run(
                f"INSERT INTO held VALUES ({placeholders(9)}) ON CONFLICT DO NOTHING",
                [m.id, m.held_at, m.queue_id, m.sender, m.author, m.subject, m.score, m.size, search_text],
            )
            for recipient, state in m.copies.items() if is_new else ():
                # A copy that is already reviewed comes from a reindexed file, and was learned long ago.
                reviewed_at, taught = (None, 0) if state is CopyState.HELD else (time.time(), 1)
                self.run(
                    """INSERT INTO held_copies (id, recipient, held_at, state, reviewed_at, taught)
                    VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
                    [m.id, recipient, m.held_at, str(state), reviewed_at, taught],
                )
            if content:
                self.add_content(m.id, content)

    def add_content(self, id: str, content: IO[bytes]) -> None:
        for piece, data in enumerate(iter(lambda: content.read(_PIECE_BYTES), b"")):
            self.run("INSERT INTO held_contents VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [id, piece, data])

    def content(self, id: str) -> Iterator[bytes]:
        for (piece,) in self.run("SELECT piece FROM held_contents WHERE id = ? ORDER BY piece", [id]):
            yield self.run("SELECT data FROM held_contents WHERE id = ? AND piece = ?", [id, piece])[0][0]

    def ids_with_content(self) -> set[str]:
        return set(self.column("SELECT id FROM held_contents WHERE piece = 0"))

    def remove_all_content(self) -> None:
        self.run("DELETE FROM held_contents")

    def get_many(self, ids: Sequence[str]) -> list[HeldMessage]:
        rows = self.run_for(f"SELECT {COLUMNS} FROM held WHERE id IN ({{}})", ids)
        found = {message.id: message for message in self._with_copies(rows)}
        return [found[id] for id in ids if id in found]

    def find(self, wanted: Filter, limit: int | None = None, offset: int = 0) -> list[HeldMessage]:
        """Return the messages that match, newest first."""
        condition, parameters = _condition(wanted)
        query = f"SELECT {COLUMNS} FROM held WHERE {condition} ORDER BY held_at DESC LIMIT ? OFFSET ?"
        return self._with_copies(self.run(query, [*parameters, 2**62 if limit is None else limit, offset]))

    def count(self, wanted: Filter) -> int:
        condition, parameters = _condition(wanted)
        return int(self.run(f"SELECT COUNT(*) FROM held WHERE {condition}", parameters)[0][0])

    def matching_recipients(self, id: str, wanted: Filter) -> list[str]:
        """Return the recipients of those copies of one message that match."""
        condition, parameters = _copy_condition(wanted)
        query = f"SELECT recipient FROM held_copies WHERE id = ? AND {condition} ORDER BY recipient"
        return self.column(query, [id, *parameters])

    def ids(self) -> set[str]:
        return set(self.column("SELECT id FROM held"))

    def states(self, ids: Sequence[str]) -> dict[str, set[CopyState]]:
        """Return the states of the copies of each of these messages that is in the index."""
        states: dict[str, set[CopyState]] = {}
        for id, state in self.run_for("SELECT id, state FROM held_copies WHERE id IN ({})", ids):
            states.setdefault(id, set()).add(CopyState(state))
        return states

    def review(self, id: str, recipient: str, state: CopyState, reviewer: str) -> None:
        self.run(
            """UPDATE held_copies SET state = ?, reviewer = ?, reviewed_at = ?, taught = 0
            WHERE id = ? AND recipient = ?""",
            [str(state), reviewer, time.time(), id, recipient],
        )

    def untaught_reviews(self) -> list[Row]:
        """Return the id, recipient, state and reviewer of each review that is not yet a lesson.

        Releases come last, so that one outweighs any confirmation of the same message.
        """
        return self.run(
            """SELECT id, recipient, state, reviewer FROM held_copies
            WHERE taught = 0 AND state IN ('confirmed', 'released') ORDER BY state, reviewed_at"""
        )

    def mark_taught(self, reviews: Sequence[Row]) -> None:
        """Take rows of `untaught_reviews`. A copy whose state has changed since then stays untaught."""
        query = "UPDATE held_copies SET taught = 1 WHERE id = ? AND recipient = ? AND state = ?"
        with self.writing():
            self.run_many(query, [row[:3] for row in reviews])

    def count_released(self, since: float) -> int:
        query = "SELECT COUNT(*) FROM held_copies WHERE state = 'released' AND reviewed_at >= ?"
        return int(self.column(query, [since])[0])

    def count_untaught(self, reviewed_before: float) -> int:
        query = "SELECT COUNT(DISTINCT id) FROM held_copies WHERE taught = 0 AND state <> 'held'"
        return int(self.column(f"{query} AND reviewed_at < ?", [reviewed_before])[0])

    def auto_learn_candidates(self, held_before: float, limit: int) -> list[str]:
        """Return the ids of unreviewed messages that auto-learning has not seen, newest first."""
        query = """SELECT DISTINCT id, held_at FROM held_copies
            WHERE taught = 0 AND state = 'held' AND held_at <= ? AND NOT EXISTS (
                SELECT 1 FROM held_copies other WHERE other.id = held_copies.id AND other.state != 'held'
            ) ORDER BY held_at DESC LIMIT ?"""
        return self.column(query, [held_before, limit])

    def mark_auto_learned(self, ids: Sequence[str]) -> None:
        """Keep these messages out of `auto_learn_candidates`. A later review is still taught."""
        self.run_for("UPDATE held_copies SET taught = 1 WHERE state = 'held' AND id IN ({})", ids)

    def purge(self, seen_before: float, unseen_too: bool, keep: Collection[str]) -> list[str]:
        """Remove the messages whose every copy was reviewed or digested before a time, and return their ids.

        They stay in `purged_ids` until `finish_purge` says that their files are gone too.
        """
        seen_at = f"COALESCE(reviewed_at, digested_at, {'held_at' if unseen_too else 'NULL'})"
        query = f"SELECT id FROM held_copies GROUP BY id HAVING COUNT({seen_at}) = COUNT(*)"
        with self.writing():
            keep = {*keep, *(() if unseen_too else self._ids_awaiting_bounces())}
            ids = [
                id for id in self.column(f"{query} AND MAX({seen_at}) <= ?", [seen_before]) if id not in keep
            ]
            self.remove(ids)
            self.run_many("INSERT INTO held_purged VALUES (?) ON CONFLICT DO NOTHING", [(id,) for id in ids])
        return ids

    def _ids_awaiting_bounces(self) -> list[str]:
        query = """SELECT DISTINCT id FROM digest_entries JOIN held_copies USING (id, recipient)
            WHERE state = 'held' AND sent_at > ?"""
        return self.column(query, [time.time() - MAX_BOUNCE_DAYS * DAY])

    def purged_ids(self) -> set[str]:
        return set(self.column("SELECT id FROM held_purged"))

    def purged_among(self, ids: Sequence[str]) -> set[str]:
        return {id for (id,) in self.run_for("SELECT id FROM held_purged WHERE id IN ({})", ids)}

    def purged_version(self) -> object:
        """Return a cheap value that changes whenever `purged_ids` does."""
        return self.run("SELECT COUNT(*), MAX(id) FROM held_purged")

    def finish_purge(self, ids: Sequence[str]) -> None:
        self.remove(ids)
        self.run_for("DELETE FROM held_purged WHERE id IN ({})", ids)

    def remove(self, ids: Sequence[str]) -> None:
        for table in "held", "held_copies", "held_contents", "digest_entries":
            self.run_for(f"DELETE FROM {table} WHERE id IN ({{}})", ids)

    def secret(self, name: str) -> bytes:
        """Return a random key that is the same on every host. The first call makes it."""
        while not (rows := self.run("SELECT secret FROM secrets WHERE name = ?", [name])):
            self.run("INSERT INTO secrets VALUES (?, ?) ON CONFLICT DO NOTHING", [name, os.urandom(32)])
        return bytes(rows[0][0])

    def renew_secret(self, name: str) -> None:
        self.run("UPDATE secrets SET secret = ? WHERE name = ?", [os.urandom(32), name])

    def _with_copies(self, rows: Iterable[Row]) -> list[HeldMessage]:
        messages = {row[0]: HeldMessage(*row, copies={}) for row in rows}  # type: ignore[misc]
        states = {str(state): state for state in CopyState}
        query = "SELECT id, recipient, state FROM held_copies WHERE id IN ({}) ORDER BY id, recipient"
        for id, recipient, state in self.run_for(query, list(messages)):
            messages[id].copies[recipient] = states[state]
        return list(messages.values())


def _condition(wanted: Filter) -> tuple[str, list[object]]:
    """Return the WHERE clause for a filter, and its parameters."""
    has_text = "search_text LIKE ? ESCAPE '!'"  # Its lines are the senders, the subject and the queue id.
    of_message = [
        (has_text, wanted.search and f"%{escape_like(wanted.search.casefold())}%"),
        (has_text, wanted.sender and f"%{escape_like(wanted.sender.casefold())}%\n%\n%"),
        ("held_at >= ?", wanted.since),
        ("held_at < ?", wanted.until),
    ]
    message = [(test, value) for test, value in of_message if value]
    of_copy, parameters = _copy_condition(wanted)
    # One person has few copies, so start from those. Otherwise start from the newest messages.
    is_narrow = wanted.owner is not None or not (wanted.recipient or "@").startswith("@")
    copies = "id IN (SELECT id FROM held_copies WHERE {})" if is_narrow else (
        "EXISTS (SELECT 1 FROM held_copies WHERE held_copies.id = held.id AND {})"
    )  # fmt: skip
    tests = [*(test for test, _ in message), copies.format(of_copy)]
    return " AND ".join(tests), [*(value for _, value in message), *parameters]


def _copy_condition(wanted: Filter) -> tuple[str, list[object]]:
    """Return the part of a filter that a row of `held_copies` must match, and its parameters."""
    came_through = "aliases LIKE ? ESCAPE '!'"  # Each address there stands in angle brackets.
    tests: dict[str, list[object]] = {"state = ?": [str(wanted.state)]} if wanted.state else {}
    if (to := wanted.recipient) is not None:
        if to.startswith("@"):
            domain = escape_like(to)
            tests[f"(recipient LIKE ? ESCAPE '!' OR {came_through})"] = [f"%{domain}", f"%{domain}>%"]
        elif wanted.alias:
            tests[f"(recipient = ? OR {came_through})"] = [to, f"%<{escape_like(wanted.alias)}>%"]
        else:
            tests["recipient IN (?, ?)"] = [to, wanted.person or to]
    if wanted.owner is not None:
        others = f" OR owner = '{REVIEWERS}' OR is_escalated = 1" if wanted.is_reviewer else ""
        tests[f"(owner = ?{others})"] = [wanted.owner]
    return " AND ".join(tests) or "TRUE", [value for values in tests.values() for value in values]
