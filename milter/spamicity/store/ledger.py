"""This module holds the queries of the ledger, the record of all lessons from which each model is made."""

import os
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct, ValidationError, field, json, msgpack
from msgspec.structs import astuple

from spamicity.classifier.calibration import RECENT_LESSONS, Calibration
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.model_settings import ModelSettings
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT, Database, placeholders
from spamicity.store.engine import NewerFormat, Row, StoreError
from spamicity.store.schema import LEDGER
from spamicity.tokenizer import tokens

ANSWERED = "answered"  # This is the source of a lesson whose content is only token hashes.


def answered_identity(identity: bytes) -> bytes:
    """Return the identity of a message's lesson of hashes. The message's own is kept for its text."""
    return sha256(b"answered" + identity).digest()[:16]


class Entry(Lesson, gc=False):
    """An entry is the label that one reporter gave one message.

    A message's lesson, which is what the model counts, is its latest entry that has a weight.
    """

    seq: int = 0
    batch: int = 0
    source: str = ""
    reporter: str = ""
    learned_at: float = 0.0
    replaced_weight: int | None = None  # The weight of the opposite lesson, if this one replaced it.


# The table's columns have the names of an entry's fields.
_COLUMNS = ", ".join(Entry.__struct_fields__)
_ENTRIES = f"SELECT {_COLUMNS} FROM lessons WHERE retired_by IS NULL"
_IS_LESSON = """weight IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM lessons later
    WHERE later.identity = lessons.identity AND later.seq > lessons.seq AND later.weight IS NOT NULL)"""


class Selection(NamedTuple):
    """A selection picks the entries that match all of its given fields."""

    reporter: str | tuple[str, ...] | None = None  # One person may have lessons under several names.
    since: float | None = None
    batch: int | None = None

    def as_condition(self) -> tuple[str, list[object]]:
        tests = {"learned_at >= ?": self.since, "batch = ?": self.batch}
        given: dict[str, Sequence[object]] = {
            test: [each] for test, each in tests.items() if each is not None
        }
        if self.reporter is not None:
            names = [self.reporter] if isinstance(self.reporter, str) else self.reporter
            given[f"reporter IN ({placeholders(len(names))})"] = names
        return " AND ".join(given) or "TRUE", [value for values in given.values() for value in values]


class ReporterCounts(NamedTuple):
    """These are the numbers of one reporter's entries."""

    reporter: str
    ham: int
    spam: int


class Bookmark(Struct):
    """A bookmark records which messages of one mail folder `retrain` has dealt with."""

    stamp: str = ""  # The folder's stamp when every message in it had a status.
    statuses: dict[int, int] = field(default_factory=dict, name="marks")  # Its keys come from `message_key`.


class State(Struct, frozen=True):
    """The state says which model the ledger's entries add up to."""

    key: int  # The secret key of the token hashes.
    model_settings: ModelSettings = field(name="recipe")  # Format 1 stores it under that name.
    tokens_version: int
    # Within one generation entries are only appended, so a model can catch up by `last_seq`.
    generation: str
    last_seq: int = 0
    last_batch: int = 0
    at_last_replay: tuple[int, int] = (0, 0)  # The numbers of ham and spam lessons then.
    calibration: Calibration = Calibration()

    def follows(self, model_settings: ModelSettings) -> bool:
        return self.model_settings == model_settings and self.tokens_version == tokens.VERSION

    @property
    def has_older_tokens(self) -> bool:
        """Newer tokens are no reason to rebuild, or hosts would undo each other's work during an upgrade."""
        return self.tokens_version < tokens.VERSION


def new_generation() -> str:
    return os.urandom(8).hex()


class Ledger(Database):
    """This is a connection to the ledger. Anyone may read it, but only `Trainer` changes it."""

    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        super().__init__(settings, LEDGER, lock_timeout)
        if not self.run("SELECT 1 FROM ledger_state"):
            state = State(int.from_bytes(os.urandom(8)), settings.model, tokens.VERSION, new_generation())
            self.run(
                "INSERT INTO ledger_state VALUES (1, ?) ON CONFLICT DO NOTHING", [json.encode(state).decode()]
            )

    def state(self) -> State:
        try:
            return json.decode(self.run("SELECT state FROM ledger_state")[0][0], type=State)
        except ValidationError as error:
            raise NewerFormat(
                f"{self.engine.name}: written by a newer Spamicity ({error}); upgrade"
            ) from None

    def set_state(self, state: State) -> None:
        self.run("UPDATE ledger_state SET state = ?", [json.encode(state).decode()])

    def latest_of_class(self, is_spam: bool) -> Row:
        """Return the number and time of the latest ham or spam entry, or 0 and None."""
        query = "SELECT seq, learned_at FROM lessons WHERE is_spam = ? AND retired_by IS NULL"
        return next(iter(self.run(f"{query} ORDER BY seq DESC LIMIT 1", [int(is_spam)])), (0, None))

    def last_learned_at(self) -> float | None:
        rows = self.run("SELECT learned_at FROM lessons ORDER BY seq DESC LIMIT 1")
        return rows[0][0] if rows else None

    def count_after(self, seq: int) -> Row:
        """Return how many batches and how many entries came after the entry `seq`."""
        return self.run("SELECT COUNT(DISTINCT batch), COUNT(*) FROM lessons WHERE seq > ?", [seq])[0]

    def corrections_since(self, since: float) -> list[Row]:
        """Return the time, class and source of each report or review, whether it is learned or waits."""
        query = """SELECT learned_at, is_spam, source FROM lessons
            WHERE learned_at >= ? AND trust >= ? AND retired_by IS NULL
            UNION ALL SELECT learned_at, is_spam, source FROM waiting_lessons
            WHERE learned_at >= ? AND trust >= ?"""
        return self.run(query, [since, int(Trust.REPORTED)] * 2)

    def is_empty(self) -> bool:
        return not self.run("SELECT 1 FROM lessons LIMIT 1")

    def entries(self, after_seq: int = 0) -> list[Entry]:
        """Return the entries that have not expired, oldest first."""
        return _entries(self.run(f"{_ENTRIES} AND seq > ?", [after_seq]))

    def find(self, selection: Selection) -> list[Entry]:
        condition, parameters = selection.as_condition()
        return _entries(self.run(f"{_ENTRIES} AND {condition}", parameters))

    def entries_of(self, identities: Sequence[bytes]) -> list[Entry]:
        return _entries(self.run_for(_ENTRIES + " AND identity IN ({})", identities))

    def lessons_of(self, identities: Sequence[bytes]) -> dict[bytes, Entry]:
        return {entry.identity: entry for entry in self.entries_of(identities) if entry.weight is not None}

    def recent_identities(self, is_spam: bool, limit: int) -> list[bytes]:
        """Return the latest messages of one class that people labelled."""
        query = f"{_ENTRIES} AND is_spam = ? AND trust != ? AND weight IS NOT NULL ORDER BY seq DESC LIMIT ?"
        return self.column(query, [int(is_spam), int(Trust.AUTO_LEARNED), limit])

    def latest_feedback(self, is_spam: bool, limit: int) -> list[Entry]:
        query = f"{_ENTRIES} AND is_spam = ? AND source != 'train' AND trust != ? ORDER BY seq DESC LIMIT ?"
        return _entries(self.run(query, [int(is_spam), int(Trust.AUTO_LEARNED), limit]))

    def record_of(self, reporter: str, is_spam: bool, limit: int) -> list[Entry]:
        """Return the reporter's latest and heaviest lessons of one class, as far as they still count."""
        query = f"{_ENTRIES} AND reporter = ? AND is_spam = ? AND source != 'train' AND {_IS_LESSON}"
        rows = {
            row
            for order in ("seq", "weight")
            for row in self.run(f"{query} ORDER BY {order} DESC LIMIT ?", [reporter, int(is_spam), limit])
        }
        return _entries(rows)

    def recent_filed(self) -> list[Entry]:
        """Return the fair sample that calibration uses, without the lessons that were corrected since."""
        query = f"{_ENTRIES} AND is_spam = ? AND trust = ? AND {_IS_LESSON} ORDER BY seq DESC LIMIT ?"
        rows = [row for label in (0, 1) for row in self.run(query, [label, int(Trust.FILED), RECENT_LESSONS])]
        return _entries(rows)

    def has_entries_before(self, moment: float) -> bool:
        return bool(self.run(f"{_ENTRIES} AND learned_at < ? LIMIT 1", [moment]))

    def reporters(self) -> dict[str, bool]:
        """Return each reporter, and whether it is an address or a login that the postmaster never used."""
        query = """SELECT reporter, MAX(CASE WHEN source IN ('train', 'api', 'quarantine') THEN 1 ELSE 0 END)
            FROM (SELECT reporter, source FROM lessons
                UNION SELECT reporter, source FROM waiting_lessons) offered
            GROUP BY reporter"""
        return {reporter: "@" in reporter or not is_own for reporter, is_own in self.run(query)}

    def count_by_reporter(self, selection: Selection) -> list[ReporterCounts]:
        """The busiest reporter comes first."""
        condition, parameters = selection.as_condition()
        query = f"""SELECT reporter, COUNT(*), SUM(is_spam) FROM lessons WHERE {condition}
            GROUP BY reporter ORDER BY 2 DESC, reporter"""
        rows = self.run(query, parameters)
        return [ReporterCounts(reporter, count - int(spam), int(spam)) for reporter, count, spam in rows]

    def count_ham_and_auto_learned(self, since: float) -> Row:
        query = """SELECT COUNT(*) FILTER (WHERE is_spam = 0), COUNT(*) FILTER (WHERE trust = ?)
            FROM lessons WHERE learned_at > ? AND weight IS NOT NULL"""
        return self.run(query, [int(Trust.AUTO_LEARNED), since])[0]

    def count_feedback(self, since: float, until: float) -> list[Row]:
        """Count the entries that did not come from `train`, by reporter, label and trust."""
        query = """SELECT reporter, is_spam, trust, COUNT(*) FROM lessons
            WHERE learned_at > ? AND learned_at < ? AND source != 'train' GROUP BY reporter, is_spam, trust"""
        return self.run(query, [since, until])

    def append(self, entries: Iterable[Entry]) -> None:
        rows = ((e.identity, int(e.is_spam), int(e.trust), *astuple(e)[3:]) for e in entries)
        self.run_many(f"INSERT INTO lessons ({_COLUMNS}) VALUES ({placeholders(11)})", rows)

    def save_weights(self, entries: Iterable[Entry]) -> None:
        self.run_many(
            "UPDATE lessons SET weight = ?, replaced_weight = ?, held_out = ? WHERE seq = ?",
            ((entry.weight, entry.replaced_weight, entry.held_out, entry.seq) for entry in entries),
        )

    def add_contents(self, contents: Iterable[tuple[bytes, bytes]]) -> None:
        """Store pairs of identity and content. The first copy stays, so that unlearning finds its tokens."""
        self.run_many("INSERT INTO lesson_contents VALUES (?, ?) ON CONFLICT DO NOTHING", contents)

    def contents(self, identities: Sequence[bytes]) -> list[bytes]:
        found: dict[bytes, bytes] = dict(
            self.run_for("SELECT identity, content FROM lesson_contents WHERE identity IN ({})", identities)
        )
        if len(found) < len(set(identities)):
            raise StoreError(f"{self.engine.name}: damaged (a lesson has lost its content); restore a backup")
        return [found[identity] for identity in identities]

    def erase(self, identities: Sequence[bytes]) -> None:
        for table in "lessons", "waiting_lessons", "lesson_contents":
            self.run_for(f"DELETE FROM {table} WHERE identity IN ({{}})", identities)

    def delete(self, selection: Selection) -> list[Row]:
        """Return the identity and the reporter of each deleted entry."""
        condition, parameters = selection.as_condition()
        return self.run(f"DELETE FROM lessons WHERE {condition} RETURNING identity, reporter", parameters)

    def delete_entries(self, entries: Iterable[Entry]) -> None:
        self.run_many("DELETE FROM lessons WHERE seq = ?", ((entry.seq,) for entry in entries))

    def lapsed_identities(self, content_start: bytes) -> list[bytes]:
        """Return the lessons of token hashes whose contents do not start as today's do."""
        query = """SELECT identity FROM lesson_contents
            WHERE SUBSTR(content, 1, CAST(? AS INT)) != ? AND identity IN (
            SELECT identity FROM lessons WHERE source = ?
            UNION SELECT identity FROM waiting_lessons WHERE source = ?)"""
        return self.column(query, [len(content_start), content_start, ANSWERED, ANSWERED])

    def retrainings_after(self, moment: float) -> list[int]:
        return self.column("SELECT batch FROM retrainings WHERE retrained_at > ?", [moment])

    def entries_after(self, moment: float) -> list[Entry]:
        return _entries(self.run(f"{_ENTRIES} AND learned_at > ?", [moment]))

    def redate(self, after: float, now: float) -> None:
        """Give the time `now` to all that is dated after a moment."""
        for table, column in (
            ("lessons", "learned_at"), ("waiting_lessons", "learned_at"), ("retrainings", "retrained_at")
        ):  # fmt: skip
            self.run(f"UPDATE {table} SET {column} = ? WHERE {column} > ?", [now, after])

    def expire(self, identities: Iterable[bytes], batch: int) -> None:
        """Hide the entries of these messages. They stay while the retraining `batch` can be rolled back."""
        query = "UPDATE lessons SET retired_by = ? WHERE identity = ? AND retired_by IS NULL"
        self.run_many(query, ((batch, identity) for identity in identities))

    def restore_expired(self, batch: int) -> int:
        """Reverse `expire`, and return the number of messages."""
        query = "UPDATE lessons SET retired_by = NULL WHERE retired_by = ? RETURNING identity"
        return len(set(self.run(query, [batch])))

    def add_retraining(self, batch: int, retrained_at: float) -> None:
        self.run("INSERT INTO retrainings VALUES (?, ?)", [batch, retrained_at])

    def pop_retraining(self) -> Row | None:
        """Delete the record of the latest retraining, and return its batch and time."""
        query = "DELETE FROM retrainings WHERE batch = (SELECT MAX(batch) FROM retrainings) RETURNING *"
        return next(iter(self.run(query)), None)

    def purge_retrainings(self, before: float) -> list[bytes]:
        """Delete older retrainings with the entries that they expired, and return those identities."""
        if not self.run("DELETE FROM retrainings WHERE retrained_at < ? RETURNING batch", [before]):
            return []
        query = """DELETE FROM lessons WHERE retired_by IS NOT NULL
            AND retired_by NOT IN (SELECT batch FROM retrainings) RETURNING identity"""
        return [identity for (identity,) in self.run(query)]

    def bookmark(self, folder: str) -> Bookmark:
        rows = self.run("SELECT marks FROM bookmarks WHERE folder = ?", [folder])
        return msgpack.decode(rows[0][0], type=Bookmark) if rows else Bookmark()

    def save_bookmark(self, folder: str, bookmark: Bookmark) -> None:
        query = """INSERT INTO bookmarks VALUES (?, ?)
            ON CONFLICT (folder) DO UPDATE SET marks = excluded.marks"""
        self.run(query, [folder, msgpack.encode(bookmark)])

    def drop_unused_contents(self, identities: Sequence[bytes]) -> None:
        unused = " AND ".join(
            f"NOT EXISTS (SELECT 1 FROM {table} WHERE {table}.identity = lesson_contents.identity)"
            for table in ("lessons", "waiting_lessons")
        )
        self.run_for(f"DELETE FROM lesson_contents WHERE identity IN ({{}}) AND {unused}", identities)

    def add_tombstones(self, tombstones: Iterable[tuple[bytes, str]]) -> None:
        """Store pairs of identity and reporter ("" for anyone) that only `train` may learn again."""
        self.run_many("INSERT INTO tombstones VALUES (?, ?) ON CONFLICT DO NOTHING", tombstones)

    def remove_tombstones(self, identities: Sequence[bytes]) -> None:
        self.run_for("DELETE FROM tombstones WHERE identity IN ({})", identities)

    def tombstones(self, identities: Sequence[bytes]) -> set[Row]:
        return set(
            self.run_for("SELECT identity, reporter FROM tombstones WHERE identity IN ({})", identities)
        )


def _entries(rows: Iterable[Row]) -> list[Entry]:
    """Return the rows as entries, oldest first."""
    entries = (Entry(key, bool(is_spam), Trust(trust), *rest) for key, is_spam, trust, *rest in rows)
    return sorted(entries, key=lambda entry: entry.seq)
