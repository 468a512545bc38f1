"""The index of held mail: one row for each message, and one for each recipient's copy of it."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import IO

from msgspec import Struct

from spamicity.mail.address import MAX_LENGTH, address_key, normal_domain
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT, Database, Row, placeholders
from spamicity.store.schema import HELD
from spamicity.util.text import printable

_COLUMNS = "id, held_at, queue_id, sender, author, subject, score, size"
_UNDIGESTED = "state = 'held' AND digested_at IS NULL"
_PIECE = 1024 * 1024


class CopyState(StrEnum):
    HELD = "held"
    RELEASED = "released"
    CONFIRMED = "confirmed"


class HeldMessage(Struct):
    """All its text is printable. Recipients are in lower case."""

    id: str
    held_at: float
    queue_id: str
    sender: str  # Of the envelope.
    author: str  # The From header.
    subject: str
    score: float
    size: int
    copies: dict[str, CopyState]

    def recipients(self, state: CopyState | None = CopyState.HELD) -> list[str]:
        return [recipient for recipient, has in self.copies.items() if state in (has, None)]


class Filter(Struct, frozen=True):
    state: CopyState | None = CopyState.HELD
    recipient: str | None = None  # An address, or "@domain".
    sender: str | None = None  # Part of the envelope's or the header's.
    search: str | None = None  # Part of the sender, subject or queue id.
    since: float | None = None
    until: float | None = None
    exactly: bool = False  # `recipient` is one address, even if it looks like a domain.


class HeldIndex(Database):
    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        super().__init__(settings, HELD, lock_timeout)

    def add(self, message: HeldMessage, content: IO[bytes] | None = None) -> None:
        """Adding a message again changes nothing. `content` is for a database that hosts share."""
        m = message
        search_text = f"{m.sender} {m.author}\n{m.subject}\n{m.queue_id}".casefold()
        with self.writing(take_turns=False):
            self.run(
                f"INSERT INTO held VALUES ({placeholders(9)}) ON CONFLICT DO NOTHING",
                [m.id, m.held_at, m.queue_id, m.sender, m.author, m.subject, m.score, m.size, search_text],
            )
            self.run_many(
                "INSERT INTO held_copies VALUES (?, ?, ?, ?, NULL, ?, NULL, ?) ON CONFLICT DO NOTHING",
                [
                    (
                        m.id,
                        recipient,
                        m.held_at,
                        str(state),
                        *((None, 0) if state is CopyState.HELD else (time.time(), 1)),
                    )
                    for recipient, state in m.copies.items()
                ],
            )
            if content:
                self.add_content(m.id, content)

    def add_content(self, id: str, content: IO[bytes]) -> None:
        for piece, data in enumerate(iter(lambda: content.read(_PIECE), b"")):
            self.run("INSERT INTO held_contents VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [id, piece, data])

    def content(self, id: str) -> Iterator[bytes]:
        for (piece,) in self.run("SELECT piece FROM held_contents WHERE id = ? ORDER BY piece", [id]):
            yield self.run("SELECT data FROM held_contents WHERE id = ? AND piece = ?", [id, piece])[0][0]

    def get(self, id: str) -> HeldMessage | None:
        return next(iter(self.get_many([id])), None)

    def get_many(self, ids: Sequence[str]) -> list[HeldMessage]:
        rows = self.run_for(f"SELECT {_COLUMNS} FROM held WHERE id IN ({{}})", ids)
        found = {message.id: message for message in self._with_copies(rows)}
        return [found[id] for id in ids if id in found]

    def find(self, wanted: Filter, most: int | None = None, skip: int = 0) -> list[HeldMessage]:
        """Newest first."""
        condition, parameters = _condition(wanted)
        query = f"SELECT {_COLUMNS} FROM held WHERE {condition} ORDER BY held_at DESC LIMIT ? OFFSET ?"
        return self._with_copies(self.run(query, [*parameters, 2**62 if most is None else most, skip]))

    def count(self, wanted: Filter) -> int:
        condition, parameters = _condition(wanted)
        return int(self.run(f"SELECT COUNT(*) FROM held WHERE {condition}", parameters)[0][0])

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

    def count_undigested(self, held_before: float) -> int:
        query = f"SELECT COUNT(DISTINCT id) FROM held_copies WHERE {_UNDIGESTED} AND held_at < ?"
        return int(self.column(query, [held_before])[0])

    def remove(self, ids: Sequence[str]) -> None:
        for table in "held", "held_copies", "held_contents":
            self.run_for(f"DELETE FROM {table} WHERE id IN ({{}})", ids)

    def allow(self, recipient: str, sender: str) -> None:
        row = [recipient.lower(), sender.lower(), time.time()]
        self.run("INSERT INTO allowed_senders VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)

    def disallow(self, recipient: str, sender: str) -> None:
        self.run(
            "DELETE FROM allowed_senders WHERE recipient = ? AND sender = ?",
            [recipient.lower(), sender.lower()],
        )

    def allowed(self, recipient: str) -> list[str]:
        query = "SELECT sender FROM allowed_senders WHERE recipient = ? ORDER BY sender"
        return self.column(query, [recipient.lower()])

    def allowlists(self) -> list[Row]:
        """Return every pair of a recipient and a sender whom they allow."""
        return self.run("SELECT recipient, sender FROM allowed_senders")

    def allowlists_version(self) -> object:
        """Return a cheap value that changes whenever `allowlists` does."""
        return self.run("SELECT COUNT(*), MAX(allowed_at) FROM allowed_senders")

    def secret(self, name: str) -> bytes:
        """Made on first use, and the same on every host."""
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


def like_pattern(text: str) -> str:
    """For `LIKE ? ESCAPE '!'`: `text` taken literally."""
    return printable(text).replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _condition(wanted: Filter) -> tuple[str, list[object]]:
    recipient = printable(wanted.recipient or "", MAX_LENGTH).lower()
    is_domain = recipient.startswith("@") and not wanted.exactly
    if not wanted.exactly:
        recipient = (
            f"@{normal_domain(recipient[1:]) or recipient[1:]}" if is_domain else address_key(recipient)
        )
    of_copy = {
        "state = ?": wanted.state and str(wanted.state),
        "recipient LIKE ? ESCAPE '!'": f"%{like_pattern(recipient)}" if is_domain else None,
        "recipient = ?": recipient if wanted.recipient is not None and not is_domain else None,
    }
    has_text = "search_text LIKE ? ESCAPE '!'"  # Its lines are the senders, the subject and the queue id.
    of_message = [
        (has_text, wanted.search and f"%{like_pattern(wanted.search.casefold())}%"),
        (has_text, wanted.sender and f"%{like_pattern(wanted.sender.casefold())}%\n%\n%"),
        ("held_at >= ?", wanted.since),
        ("held_at < ?", wanted.until),
    ]
    copy = {test: value for test, value in of_copy.items() if value is not None}
    message = [(test, value) for test, value in of_message if value]
    # One person has few copies, so start from those. Otherwise start from the newest messages.
    copies = "id IN (SELECT id FROM held_copies WHERE {})" if "recipient = ?" in copy else (
        "EXISTS (SELECT 1 FROM held_copies WHERE held_copies.id = held.id AND {})"
    )  # fmt: skip
    tests = [*(test for test, _ in message), copies.format(" AND ".join(copy) or "TRUE")]
    return " AND ".join(tests), [*(value for _, value in message), *copy.values()]
