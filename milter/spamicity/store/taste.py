"""This module stores personal taste, as the reports that made it. Of each sender's, the latest counts.

A list is the exception: its newest reports count only if they agree.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from spamicity.mail.sender_patterns import LIST_PREFIX
from spamicity.mail.senders import PROVEN, Sender
from spamicity.store.database import Database

MAX_REPORTS_PER_PERSON = 2000
_AGREEING_REPORTS = 3  # So many of a person's newest reports on a list must agree.


class Taste(NamedTuple):
    """This is what a person last said of one sender's mail from one source."""

    person: str
    sender: str
    source: str
    is_spam: bool
    reported_at: float


class TasteReport(NamedTuple):
    """This is a person's word on one message."""

    person: str
    identity: bytes
    is_spam: bool
    sender: Sender | None  # Without one, it can only take back the opposite report of this message.
    reported_at: float | None = None  # It is None for filed mail, which may be found again.


class Tastes:
    """These are the queries on taste. They share a connection with the quarantine's index.

    A report that was taken back stays as an inactive row, so that `retrain` does not find it anew.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, reports: Sequence[TasteReport]) -> None:
        """Record the reports in order. Adding them a second time changes nothing."""
        with self._database.writing():
            seq = next_seq(self._database, "taste")
            changed = {report.person for report in reports if self._add(report, seq)}
            self._database.run_many(
                f"""DELETE FROM taste WHERE person = ? AND identity NOT IN (SELECT identity FROM taste
                WHERE person = ? ORDER BY reported_at DESC LIMIT {MAX_REPORTS_PER_PERSON})""",
                [(person, person) for person in changed],
            )

    def find(self, person: str | None = None) -> list[Taste]:
        """Return the taste of one person or of all, newest first."""
        condition, parameters = ("TRUE", []) if person is None else ("person = ?", [person])
        query = f"""SELECT person, sender, source, is_spam, reported_at FROM taste
            WHERE {condition} AND is_active = 1 ORDER BY reported_at DESC"""
        rows = self._database.run(query, parameters)
        reports = [Taste(row[0], row[1], row[2], bool(row[3]), row[4]) for row in rows]
        latest: dict[object, Taste] = {}
        for report in _without_mixed_lists(reports):
            latest.setdefault(report[:3], report)
        return list(latest.values())

    def senders(self, person: str) -> list[str]:
        """Return the senders that a person has reported, even the lists that `find` leaves to the model."""
        query = "SELECT DISTINCT sender FROM taste WHERE person = ? AND is_active = 1 ORDER BY sender"
        return self._database.column(query, [person])

    def identities(self, person: str) -> set[bytes]:
        return set(self._database.column("SELECT identity FROM taste WHERE person = ?", [person]))

    def remove(self, person: str, sender: str) -> int:
        return self._deactivate("person = ? AND sender = ?", [person, sender])

    def undo(self, person: str | None, since: float | None) -> int:
        """Take back the reports of a person, of a period, or of both. Return how many there were."""
        if person is None:
            return self._deactivate("reported_at >= ?", [since or 0])
        return self._deactivate("person = ? AND reported_at >= ?", [person, since or 0])

    def changed_people(self, after_seq: int) -> list[str]:
        return self._database.column("SELECT DISTINCT person FROM taste WHERE seq > ?", [after_seq])

    def _add(self, report: TasteReport, seq: int) -> bool:
        key, now = [report.person, report.identity], report.reported_at or time.time()
        query = """SELECT sender, source, is_spam, reported_at, is_active FROM taste
            WHERE person = ? AND identity = ?"""
        sender, is_active = report.sender, True
        for name, source, was_spam, reported_at, was_active in self._database.run(query, key):
            is_same = was_spam == report.is_spam
            if now <= reported_at or (is_same and report.reported_at is None):
                return False
            if was_active and not is_same:
                side = "=" if source == PROVEN else "<>"
                condition = f"person = ? AND sender = ? AND is_spam = ? AND source {side} ?"
                self._deactivate(condition, [report.person, name, was_spam, PROVEN])
                sender, is_active = Sender(name, source), False
        if sender:
            self._database.run(
                """INSERT INTO taste VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (person, identity)
                DO UPDATE SET is_spam = excluded.is_spam, reported_at = excluded.reported_at,
                is_active = excluded.is_active, seq = excluded.seq""",
                [*key, *sender, int(report.is_spam), now, int(is_active), seq],
            )
        return bool(sender)

    def _deactivate(self, condition: str, parameters: Sequence[object]) -> int:
        with self._database.writing():
            query = f"UPDATE taste SET is_active = 0, seq = ? WHERE is_active = 1 AND {condition} RETURNING 1"
            return len(self._database.run(query, [next_seq(self._database, "taste"), *parameters]))


def _without_mixed_lists(reports: list[Taste]) -> list[Taste]:
    """Someone who both junks and rescues a list's mail is judging single posts, so the model decides."""
    keys = [(each.person, each.sender, each.source == PROVEN) for each in reports]
    labels: dict[object, list[bool]] = {}
    for key, report in zip(keys, reports, strict=True):
        if report.sender.startswith(LIST_PREFIX):
            labels.setdefault(key, []).append(report.is_spam)
    mixed = {key for key, each in labels.items() if len(set(each[:_AGREEING_REPORTS])) > 1}
    return [report for key, report in zip(keys, reports, strict=True) if key not in mixed]


def next_seq(database: Database, table: str) -> int:
    """Number a change, under the write lock. The clock keeps the numbers growing after rows are deleted."""
    [last] = database.column(f"SELECT COALESCE(MAX(seq), 0) FROM {table}")
    return max(int(last) + 1, time.time_ns() // 1000)
