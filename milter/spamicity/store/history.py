"""Past verdicts, with the clues that they had when they were made."""

import os
import time
from collections.abc import Sequence

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from spamicity.settings.schema import Settings
from spamicity.store.database import PATIENCE, Database, marks
from spamicity.store.schema import HISTORY

CLUES_KEPT = 10
_DAY = 86400
_IDS_A_SECOND = 1_000_000 << 12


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
    return time.time_ns() // 1000 << 12 | os.getpid() & 0xFFF


def id_at(seconds: float) -> int:
    return int(seconds * _IDS_A_SECOND)


class History(Database):
    def __init__(self, settings: Settings, patience: float = PATIENCE) -> None:
        super().__init__(settings, HISTORY, patience)
        self._keep_days = settings.history.keep_days

    def add(self, records: Sequence[Record]) -> None:
        query = f"INSERT INTO verdicts VALUES ({marks(len(Record.__struct_fields__))}) ON CONFLICT DO NOTHING"
        with self.writing(take_turns=False):
            self.run_many(query, map(astuple, records))

    def find(self, condition: str, parameters: Sequence[object], most: int) -> list[Record]:
        """Newest first. `condition` is SQL of our own."""
        query = f"SELECT * FROM verdicts WHERE id >= ? AND ({condition}) ORDER BY id DESC LIMIT ?"
        return [Record(*row) for row in self.run(query, [self._oldest_id(), *parameters, most])]

    def expire(self) -> None:
        self.run("DELETE FROM verdicts WHERE id < ?", [self._oldest_id()])

    def _oldest_id(self) -> int:
        return max(0, id_at(time.time() - self._keep_days * _DAY))
