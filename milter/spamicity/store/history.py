"""This module stores past verdicts, each with the clues that it had when it was made."""

import time
from collections.abc import Sequence
from itertools import chain, pairwise
from random import getrandbits

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT, Database, escape_like, placeholders
from spamicity.store.engine import Row
from spamicity.store.schema import HISTORY

MAX_CLUES_KEPT = 10
MAX_ID = 2**63 - 1
_RANDOM_BITS = 10  # They keep hosts apart within a microsecond. With more, ids would overflow this century.
_IDS_PER_SECOND = 1_000_000 << _RANDOM_BITS
_EXPIRY_BATCH_SIZE = 10_000
_SEARCHED_TEXT = "LOWER(sender || ' ' || recipients || ' ' || subject || ' ' || client)"


class Record(Struct, frozen=True, gc=False):
    """A record is one past verdict. Its text fields are printable, but the names of its clues may not be."""

    id: int
    queue_id: str
    client: str
    sender: str
    recipients: str  # They are separated by spaces.
    subject: str
    score: float | None  # It is None if the message was not scanned.
    required: float | None  # This was the threshold for spam.
    label: str
    action: str
    stage: str
    note: str
    packed_clues: bytes

    @property
    def time(self) -> float:
        return self.id / _IDS_PER_SECOND

    @property
    def clues(self) -> list[tuple[str, float]]:
        return msgpack.decode(self.packed_clues, type=list[tuple[str, float]])


def new_id() -> int:
    """Return an id that sorts by time. With ids, a batch that is sent twice is stored once."""
    return time.time_ns() // 1000 << _RANDOM_BITS | getrandbits(_RANDOM_BITS)


def id_at(seconds: float) -> int:
    return int(seconds * _IDS_PER_SECOND)


class History(Database):
    """The history is the table of the verdicts of the last `history.keep_days` days."""

    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        super().__init__(settings, HISTORY, lock_timeout)
        self._keep_days = settings.history.keep_days

    def add(self, records: Sequence[Record]) -> None:
        values = placeholders(len(Record.__struct_fields__))
        with self.writing(exclusive=False):
            self.run_many(
                f"INSERT INTO verdicts VALUES ({values}) ON CONFLICT DO NOTHING", map(astuple, records)
            )

    def find(
        self,
        limit: int,
        *,
        queue_id: str | None = None,
        action: str = "",
        text: str = "",
        first_id: int = 0,
        last_id: int = MAX_ID,
    ) -> list[Record]:
        """Return the newest verdicts that match. No index finds `text`, so narrow the range of ids for it."""
        tests: dict[str, Sequence[object]] = {
            "id BETWEEN ? AND ?": [max(first_id, self._oldest_id()), last_id]
        }
        if queue_id is not None:
            tests["queue_id IN (?, ?)"] = [queue_id, queue_id.upper()]
        if action:
            tests["action = ?"] = [action]
        if text:
            # SQLite folds the case of ASCII only.
            spellings = {text} if text.isascii() else {text, text.lower(), text.capitalize(), text.upper()}
            has_text = " OR ".join([f"{_SEARCHED_TEXT} LIKE LOWER(?) ESCAPE '!'"] * len(spellings))
            tests[f"({has_text})"] = [f"%{escape_like(each)}%" for each in spellings]
        query = f"SELECT * FROM verdicts WHERE {' AND '.join(tests)} ORDER BY id DESC LIMIT ?"
        return [Record(*row) for row in self.run(query, [*chain(*tests.values()), limit])]

    def id_before(self, id: int, skip: int) -> int:
        """Return the id of the verdict before `id`, after skipping some, or 0 if there is none."""
        query = "SELECT id FROM verdicts WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET ?"
        return max(self.column(query, [id, skip]), default=0)

    def sample_periods(self, times: Sequence[float], sample_size: int) -> tuple[Row, list[Row]]:
        """Return the number of verdicts in each period between `times`, and a sample of each period's first.

        A row of the sample has the period's number, an action, a score rounded down, and their count.
        """
        periods = list(pairwise(map(id_at, times)))
        rows, ids = "FROM verdicts WHERE id >= ? AND id < ?", [*chain(*periods)]
        [totals] = self.run("SELECT " + ", ".join([f"(SELECT COUNT(*) {rows})"] * len(periods)), ids)
        samples = " UNION ALL ".join(
            f"""SELECT {number}, action, ROUND(score - 0.5), COUNT(*)
            FROM (SELECT action, score {rows} ORDER BY id LIMIT {sample_size}) sample GROUP BY 2, 3"""
            for number in range(len(periods))
        )
        return totals, self.run(samples, ids)

    def expire(self) -> None:
        """Delete old verdicts, in small transactions so that new ones never wait long."""
        kept_from, start = self._oldest_id(), 0
        step = "SELECT MAX(id) FROM (SELECT id FROM verdicts WHERE id > ? AND id < ? ORDER BY id LIMIT ?) old"
        while end := self.run(step, [start, kept_from, _EXPIRY_BATCH_SIZE])[0][0]:
            with self.writing():
                self.run("DELETE FROM verdicts WHERE id > ? AND id <= ?", [start, end])
            start = end

    def _oldest_id(self) -> int:
        return max(0, id_at(time.time() - self._keep_days * DAY))
