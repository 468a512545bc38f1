"""The ledger of lessons. It is the truth; every model is derived from it."""

import os
from collections.abc import Iterable, Sequence

from msgspec import Struct, ValidationError, field, json

from spamicity.classifier.calibration import RECENT_LESSONS, Calibration
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.model_settings import ModelSettings
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT, Database, NewerFormat, Row, StoreError, placeholders
from spamicity.store.schema import LEDGER
from spamicity.tokenizer import tokens

_COLUMNS = (
    "seq, batch, identity, is_spam, trust, source, reporter, learned_at, weight, replaced_weight, held_out"
)
_ENTRIES = f"SELECT {_COLUMNS} FROM lessons WHERE retired_by IS NULL"


class Entry(Lesson, kw_only=True, gc=False):
    """One person's word on one message. A message's lesson is its latest entry that has a weight."""

    seq: int = 0
    batch: int
    source: str
    reporter: str
    learned_at: float
    replaced_weight: int | None = None  # Of the opposite lesson, which this one takes out of the tallies.


class State(Struct, frozen=True):
    key: int  # Of the token hashes.
    model_settings: ModelSettings = field(name="recipe")  # Format 1 stores it under that name.
    tokens_version: int
    # Within one generation entries are only appended, so a model can catch up by `last_seq`.
    generation: str
    last_seq: int = 0
    last_batch: int = 0
    at_last_replay: tuple[int, int] = (0, 0)
    calibration: Calibration = Calibration()

    def follows(self, model_settings: ModelSettings) -> bool:
        return self.model_settings == model_settings and self.tokens_version == tokens.VERSION

    @property
    def has_older_tokens(self) -> bool:
        """Newer tokens are no reason to rebuild, or hosts would undo each other's work during an upgrade."""
        return self.tokens_version < tokens.VERSION


def new_generation() -> str:
    return os.urandom(8).hex()


def new_state(model_settings: ModelSettings) -> State:
    return State(int.from_bytes(os.urandom(8)), model_settings, tokens.VERSION, new_generation())


class Ledger(Database):
    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        super().__init__(settings, LEDGER, lock_timeout)
        if not self.run("SELECT 1 FROM ledger_state"):
            first = json.encode(new_state(settings.model)).decode()
            self.run("INSERT INTO ledger_state VALUES (1, ?) ON CONFLICT DO NOTHING", [first])

    def state(self) -> State:
        try:
            return json.decode(self.run("SELECT state FROM ledger_state")[0][0], type=State)
        except ValidationError as error:
            raise NewerFormat(
                f"{self.engine.name}: written by a newer Spamicity ({error}); upgrade"
            ) from None

    def set_state(self, state: State) -> None:
        self.run("UPDATE ledger_state SET state = ?", [json.encode(state).decode()])

    def is_empty(self) -> bool:
        return not self.run("SELECT 1 FROM lessons LIMIT 1")

    def entries(self, condition: str = "TRUE", parameters: Sequence[object] = ()) -> list[Entry]:
        """Oldest first. `condition` is SQL of our own."""
        return [_entry(row) for row in self.run(f"{_ENTRIES} AND {condition} ORDER BY seq", parameters)]

    def entries_of(self, identities: Sequence[bytes]) -> list[Entry]:
        rows = self.run_for(_ENTRIES + " AND identity IN ({})", identities)
        return [_entry(row) for row in sorted(rows)]

    def recent_filed(self) -> list[Entry]:
        """The fair sample that calibration rests on, less the lessons that were corrected since."""
        query = f"""{_ENTRIES} AND is_spam = ? AND trust = ? AND weight IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM lessons later
            WHERE later.identity = lessons.identity AND later.seq > lessons.seq AND later.weight IS NOT NULL
        ) ORDER BY seq DESC LIMIT ?"""
        rows = [row for label in (0, 1) for row in self.run(query, [label, int(Trust.FILED), RECENT_LESSONS])]
        return [_entry(row) for row in sorted(rows)]

    def append(self, entries: Iterable[Entry]) -> None:
        rows = (
            (e.seq, e.batch, e.identity, int(e.is_spam), int(e.trust), e.source, e.reporter, e.learned_at,
             e.weight, e.replaced_weight, e.held_out)
            for e in entries
        )  # fmt: skip
        self.run_many(f"INSERT INTO lessons ({_COLUMNS}) VALUES ({placeholders(11)})", rows)

    def save_weights(self, entries: Iterable[Entry]) -> None:
        self.run_many(
            "UPDATE lessons SET weight = ?, replaced_weight = ?, held_out = ? WHERE seq = ?",
            ((entry.weight, entry.replaced_weight, entry.held_out, entry.seq) for entry in entries),
        )

    def add_contents(self, contents: Iterable[tuple[bytes, bytes]]) -> None:
        """By identity. The first copy stays, so that a lesson is taken back with the tokens it added."""
        self.run_many("INSERT INTO lesson_contents VALUES (?, ?) ON CONFLICT DO NOTHING", contents)

    def contents(self, identities: Sequence[bytes]) -> list[bytes]:
        found: dict[bytes, bytes] = dict(
            self.run_for("SELECT identity, content FROM lesson_contents WHERE identity IN ({})", identities)
        )
        if len(found) < len(set(identities)):
            raise StoreError(f"{self.engine.name}: damaged (a lesson has lost its content); restore a backup")
        return [found[identity] for identity in identities]

    def erase(self, identities: Sequence[bytes]) -> None:
        for table in "lessons", "lesson_contents":
            self.run_for(f"DELETE FROM {table} WHERE identity IN ({{}})", identities)

    def drop_unused_contents(self, identities: Sequence[bytes]) -> None:
        unused = "NOT EXISTS (SELECT 1 FROM lessons WHERE lessons.identity = lesson_contents.identity)"
        self.run_for(f"DELETE FROM lesson_contents WHERE identity IN ({{}}) AND {unused}", identities)

    def bury(self, tombstones: Iterable[tuple[bytes, str]]) -> None:
        """Pairs of identity and reporter ("" for anyone) that only an explicit `train` may teach again."""
        self.run_many("INSERT INTO tombstones VALUES (?, ?) ON CONFLICT DO NOTHING", tombstones)

    def unbury(self, identities: Sequence[bytes]) -> None:
        self.run_for("DELETE FROM tombstones WHERE identity IN ({})", identities)

    def tombstones(self, identities: Sequence[bytes]) -> set[Row]:
        return set(
            self.run_for("SELECT identity, reporter FROM tombstones WHERE identity IN ({})", identities)
        )


def _entry(row: Row) -> Entry:
    seq, batch, identity, is_spam, trust, source, reporter, learned_at, weight, replaced_weight, held_out = (
        row
    )
    return Entry(
        identity, bool(is_spam), Trust(trust), weight, held_out, seq=seq, batch=batch, source=source,
        reporter=reporter, learned_at=learned_at, replaced_weight=replaced_weight,
    )  # fmt: skip
