"""This module stores keyed hashes of the mail that people sent, from which their correspondents are known."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from spamicity.store.answers import Answers
from spamicity.store.database import Database
from spamicity.store.engine import Row
from spamicity.store.taste import next_seq

MAX_HASHES_PER_PERSON = 20_000


class Correspondents:
    """These are the queries on hashes of sent mail. A row is a person, a hash, and the time of sending."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, rows: Iterable[tuple[str, int, float, str]]) -> None:
        """Each row also has the address of their own that the person sent it as, or nothing."""
        with self._database.writing():
            seq = next_seq(self._database, "correspondents")
            numbered = [(*row, seq) for row in rows]
            self._database.run_many(
                """INSERT INTO correspondents VALUES (?, ?, ?, ?, ?) ON CONFLICT (person, hash)
                DO UPDATE SET sent_at = excluded.sent_at, sent_as = excluded.sent_as, seq = excluded.seq""",
                numbered,
            )
            self._database.run_many(
                f"""DELETE FROM correspondents WHERE person = ? AND sent_at <= (SELECT sent_at
                FROM correspondents WHERE person = ?
                ORDER BY sent_at DESC LIMIT 1 OFFSET {MAX_HASHES_PER_PERSON})""",
                [(person, person) for person in {row[0] for row in numbered}],
            )

    def of(self, person: str) -> list[Row]:
        return self._database.run(
            "SELECT person, hash, sent_at FROM correspondents WHERE person = ?", [person]
        )

    def newest(self, after_seq: int, limit: int) -> Iterator[Row]:
        query = f"""SELECT person, hash, sent_at FROM correspondents WHERE seq > {after_seq:d}
            ORDER BY seq DESC LIMIT {limit:d}"""
        with closing(self._database.engine.stream(query)) as rows:
            yield from rows

    def own_addresses(self, after_seq: int) -> list[str]:
        query = "SELECT DISTINCT sent_as FROM correspondents WHERE seq > ? AND sent_as <> ''"
        return self._database.column(query, [after_seq])

    def expire(self, before: float) -> None:
        with self._database.writing():
            self._database.run("DELETE FROM correspondents WHERE sent_at < ?", [before])
            Answers(self._database).expire(before)
