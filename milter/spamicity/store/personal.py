"""This module lists the tables that keep something under a person's name, and erases it from them."""

from collections.abc import Sequence
from typing import NamedTuple

from spamicity.store.database import Database
from spamicity.store.held import HeldIndex
from spamicity.store.migrations import Area
from spamicity.store.schema import HELD


class PersonalTable(NamedTuple):
    """`erase` deletes the rows of this table whose `column` names the person."""

    area: Area
    table: str
    column: str
    meaning: str  # This is what `erase` calls the rows.

    def names(self, database: Database) -> list[str]:
        query = f"SELECT DISTINCT {self.column} FROM {self.table} WHERE {self.column} IS NOT NULL"
        return database.column(query)

    def count_rows(self, database: Database, names: Sequence[str]) -> int:
        query = f"SELECT COUNT(*) FROM {self.table} WHERE {self.column} IN ({{}})"
        return sum(count for (count,) in database.run_for(query, names))

    def delete(self, database: Database, names: Sequence[str]) -> None:
        database.run_for(f"DELETE FROM {self.table} WHERE {self.column} IN ({{}})", names)


# A new table with a person's name needs a line here. Held copies, verdicts and lessons are shared with
# other people, so admin/erase.py has steps of their own for them.
PERSONAL_TABLES = [
    PersonalTable(HELD, "sender_rules", "scope", "allowed and blocked senders"),
    PersonalTable(HELD, "digests", "recipient", "records of digests"),
    PersonalTable(HELD, "digest_entries", "recipient", "records of digests"),
    PersonalTable(HELD, "digest_choices", "scope", "choices of how often digests come"),
    PersonalTable(HELD, "answers", "person", "records of answered mail"),
    PersonalTable(HELD, "correspondents", "person", "correspondents"),
    PersonalTable(HELD, "taste", "person", "reports of personal taste"),
]

COPIES = PersonalTable(HELD, "held_copies", "recipient", "held copies")
COPY_REVIEWERS = PersonalTable(HELD, "held_copies", "reviewer", "reviews")


def ids_held_for(index: HeldIndex, names: Sequence[str]) -> list[str]:
    return list({id for (id,) in index.run_for("SELECT id FROM held_copies WHERE recipient IN ({})", names)})


def remove_reviewers(index: HeldIndex, names: Sequence[str]) -> None:
    """Their reviews of other people's copies stand, but are nobody's now, and teach nothing."""
    index.run_for("UPDATE held_copies SET reviewer = NULL, taught = 1 WHERE reviewer IN ({})", names)


def remove_content(index: HeldIndex, id: str) -> None:
    index.run("DELETE FROM held_contents WHERE id = ?", [id])


def link_stamp(index: HeldIndex, name_hash: str) -> str:
    return "".join(index.column("SELECT stamp FROM link_stamps WHERE name_hash = ?", [name_hash]))


def set_link_stamp(index: HeldIndex, name_hash: str, stamp: str) -> None:
    query = (
        "INSERT INTO link_stamps VALUES (?, ?) ON CONFLICT (name_hash) DO UPDATE SET stamp = excluded.stamp"
    )
    index.run(query, [name_hash, stamp])
