"""This module stores which messages people have answered, as hashes from `mail.message_ids`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spamicity.store.database import Database

MAX_ANSWERS_PER_PERSON = 2000


class Answered(NamedTuple):
    """This says that a person's own mail named a message in its In-Reply-To field."""

    message_hash: int
    person: str
    answered_at: float


class Answers:
    """These are the queries on answered messages. They share a connection with the quarantine's index."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, answers: Iterable[Answered]) -> None:
        rows = list(answers)
        self._database.run_many("INSERT INTO answers VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)
        self._database.run_many(
            f"""DELETE FROM answers WHERE person = ? AND answered_at <= (SELECT answered_at FROM answers
            WHERE person = ? ORDER BY answered_at DESC LIMIT 1 OFFSET {MAX_ANSWERS_PER_PERSON})""",
            [(person, person) for person in {each.person for each in rows}],
        )

    def find(self, message_hashes: Sequence[int]) -> list[Answered]:
        """Return who answered these messages. Anyone can name any id, so check that it was sent to them."""
        query = "SELECT * FROM answers WHERE message_hash IN ({})"
        return [Answered(*row) for row in self._database.run_for(query, message_hashes)]

    def since(self, time: float) -> list[Answered]:
        query = "SELECT * FROM answers WHERE answered_at > ? ORDER BY answered_at"
        return [Answered(*row) for row in self._database.run(query, [time])]

    def expire(self, before: float) -> None:
        self._database.run("DELETE FROM answers WHERE answered_at < ?", [before])
