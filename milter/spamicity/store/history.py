"""Past verdicts, with the clues that they had when they were made."""

import time
from collections.abc import Sequence
from random import getrandbits

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT, Database, placeholders
from spamicity.store.schema import HISTORY

MAX_CLUES_KEPT = 10
_RANDOM_BITS = 10  # They keep hosts apart within a microsecond. With more, ids would overflow this century.
_IDS_A_SECOND = 1_000_000 << _RANDOM_BITS
_EXPIRED_AT_ONCE = 10_000


class Record(Struct, frozen=True, gc=False):
    """The text fields are printable. Clue names are not yet."""

    id: int
    queue_id: str
    client: str
    sender: str
    recipients: str  # Separated by spaces.
    subject: str
    score: float | None  # None if the message was not scanned.
    required: float | None
    label: str
    action: str
    stage: str
    note: str
    packed_clues: bytes

    @property
    def time(self) -> float:
        return self.id / _IDS_A_SECOND

    @property
    def clues(self) -> list[tuple[str, float]]:
        return msgpack.decode(self.packed_clues, type=list[tuple[str, float]])


def new_id() -> int:
    """Ids sort by time, and let a batch be sent twice without being stored twice."""
    return time.time_ns() // 1000 << _RANDOM_BITS | getrandbits(_RANDOM_BITS)


def id_at(seconds: float) -> int:
    return int(seconds * _IDS_A_SECOND)


class History(Database):
    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        super().__init__(settings, HISTORY, lock_timeout)
        self._keep_days = settings.history.keep_days

    def add(self, records: Sequence[Record]) -> None:
        values = placeholders(len(Record.__struct_fields__))
        with self.writing(take_turns=False):
            self.run_many(
                f"INSERT INTO verdicts VALUES ({values}) ON CONFLICT DO NOTHING", map(astuple, records)
            )

    def find(self, condition: str, parameters: Sequence[object], most: int) -> list[Record]:
        """Newest first. `condition` is SQL of our own."""
        query = f"SELECT * FROM verdicts WHERE id >= ? AND ({condition}) ORDER BY id DESC LIMIT ?"
        return [Record(*row) for row in self.run(query, [self._oldest_id(), *parameters, most])]

    def expire(self) -> None:
        """In small turns, so that new verdicts never wait long."""
        kept_from, start = self._oldest_id(), 0
        step = "SELECT MAX(id) FROM (SELECT id FROM verdicts WHERE id > ? AND id < ? ORDER BY id LIMIT ?) old"
        while end := self.run(step, [start, kept_from, _EXPIRED_AT_ONCE])[0][0]:
            with self.writing():
                self.run("DELETE FROM verdicts WHERE id > ? AND id <= ?", [start, end])
            start = end

    def _oldest_id(self) -> int:
        return max(0, id_at(time.time() - self._keep_days * DAY))
