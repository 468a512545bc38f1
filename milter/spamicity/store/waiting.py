"""This module stores the lessons that wait: they failed their trial, or came over their reporter's quota."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from spamicity.classifier.lessons import Trust
from spamicity.store.database import placeholders
from spamicity.store.engine import Row
from spamicity.store.ledger import Entry, Ledger, Selection


class Reason(StrEnum):
    """A reason says why a lesson waits."""

    QUOTA = "quota"
    HARM = "harm"
    CONTRADICTED = "contradicted"


class WaitingLesson(NamedTuple):
    """This is a lesson that waits. Its entry's `learned_at` is the time when it was offered."""

    entry: Entry
    reason: Reason
    retry_at: float


class WaitingLessons:
    """These are the queries on waiting lessons. Their contents are stored with those of the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, lessons: Iterable[WaitingLesson]) -> None:
        rows = (
            (e.identity, e.reporter, int(e.is_spam), int(e.trust), e.source, e.learned_at, str(reason), retry)
            for e, reason, retry in lessons
        )
        self._ledger.run_many(f"INSERT INTO waiting_lessons VALUES ({placeholders(8)})", rows)

    def remove(self, entries: Iterable[Entry]) -> None:
        """Remove what these entries' reporters had waiting for these messages, under either label."""
        query = "DELETE FROM waiting_lessons WHERE identity = ? AND reporter = ?"
        self._ledger.run_many(query, ((entry.identity, entry.reporter) for entry in entries))

    def make_due(self, entries: Iterable[Entry]) -> None:
        query = "UPDATE waiting_lessons SET retry_at = 0 WHERE identity = ? AND reporter = ?"
        self._ledger.run_many(query, ((entry.identity, entry.reporter) for entry in entries))

    def find(self, selection: Selection) -> list[WaitingLesson]:
        """Return the selected lessons, oldest first. None belongs to a batch."""
        if selection.batch is not None:
            return []
        condition, parameters = selection.as_condition()
        return self._select(f"{condition} ORDER BY learned_at, identity", parameters)

    def of(self, identities: Sequence[bytes]) -> list[Entry]:
        rows = self._ledger.run_for("SELECT * FROM waiting_lessons WHERE identity IN ({})", identities)
        return [_lesson(row).entry for row in rows]

    def due(self, now: float, latest: float, limit: int) -> list[WaitingLesson]:
        """Return the lessons to try again. A time past `latest` came from a wrong clock, so it is due too."""
        condition = "retry_at <= ? OR retry_at > ? ORDER BY retry_at, learned_at LIMIT ?"
        return self._select(condition, [now, latest, limit])

    def latest_reported(self, is_spam: bool, limit: int) -> list[Entry]:
        """Return the newest lessons of each person, up to `limit` for each."""
        query = """SELECT * FROM (
            SELECT *, ROW_NUMBER() OVER (PARTITION BY reporter ORDER BY learned_at DESC) AS place
            FROM waiting_lessons WHERE is_spam = ? AND trust != ?
        ) ranked WHERE place <= ? ORDER BY learned_at DESC"""
        rows = self._ledger.run(query, [int(is_spam), int(Trust.AUTO_LEARNED), limit])
        return [_lesson(row[:-1]).entry for row in rows]

    def count_by_reason(self) -> dict[Reason, int]:
        counts: dict[str, int] = dict(
            self._ledger.run("SELECT reason, COUNT(*) FROM waiting_lessons GROUP BY reason")
        )
        return {reason: counts.get(reason, 0) for reason in Reason}

    def count_by_reporter(self) -> Counter[str]:
        query = "SELECT reporter, COUNT(*) FROM waiting_lessons GROUP BY reporter"
        return Counter(dict(self._ledger.run(query)))

    def count_auto_learned(self, since: float) -> int:
        query = "SELECT COUNT(*) FROM waiting_lessons WHERE trust = ? AND learned_at > ?"
        return int(self._ledger.column(query, [int(Trust.AUTO_LEARNED), since])[0])

    def _select(self, condition: str, parameters: Sequence[object]) -> list[WaitingLesson]:
        rows = self._ledger.run(f"SELECT * FROM waiting_lessons WHERE {condition}", parameters)
        return list(map(_lesson, rows))


def _lesson(row: Row) -> WaitingLesson:
    identity, reporter, is_spam, trust, source, offered_at, reason, retry_at = row
    entry = Entry(
        identity, bool(is_spam), Trust(trust), source=source, reporter=reporter, learned_at=offered_at
    )
    return WaitingLesson(entry, Reason(reason), retry_at)
