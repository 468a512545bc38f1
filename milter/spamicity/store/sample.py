"""This module stores the sample: recent mail as token hashes, with no text, on which lessons are tried."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT, Database, placeholders
from spamicity.store.engine import Row
from spamicity.store.schema import HISTORY

MAX_PASSED = 1200
MAX_FLAGGED = 500
KEEP_DAYS = 30
# In a full sample, a sender, client or recipient with more than this part of it makes room first.
_FAIR_SHARE = 0.1


class SampledMessage(NamedTuple):
    """This is what the sample keeps of one delivery."""

    identity: bytes
    people: str  # Their names are separated by line feeds.
    is_flagged: int
    seen_at: float
    message_hash: int | None  # This, `sender_hash` and `client_hash` are keyed hashes.
    sender_hash: int
    client_hash: int
    token_format: bytes
    hashes: bytes


class MailSample(Database):
    """This is a connection to the sample. It is in the history's area, so training never delays it."""

    def __init__(self, settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> None:
        super().__init__(settings, HISTORY, lock_timeout)

    def add(self, messages: Sequence[SampledMessage]) -> None:
        values = placeholders(len(SampledMessage._fields))
        with self.writing():
            self.run_many(f"INSERT INTO sample VALUES ({values}) ON CONFLICT DO NOTHING", messages)
            self._trim(False, MAX_PASSED)
            self._trim(True, MAX_FLAGGED)

    def read(self, token_format: bytes) -> list[SampledMessage]:
        """Return the messages whose hashes a model with this token format can read."""
        rows = self.run("SELECT * FROM sample WHERE token_format = ?", [token_format])
        return [SampledMessage(*row) for row in rows]

    def message_hashes(self) -> list[int]:
        return self.column("SELECT DISTINCT message_hash FROM sample WHERE message_hash IS NOT NULL")

    def find(self, message_hashes: Sequence[int]) -> list[SampledMessage]:
        rows = self.run_for("SELECT * FROM sample WHERE message_hash IN ({})", message_hashes)
        return [SampledMessage(*row) for row in rows]

    def clear_message_hashes(self, message_hashes: Sequence[int]) -> None:
        """Keep `find` from returning these messages again."""
        with self.writing():
            self.run_for("UPDATE sample SET message_hash = NULL WHERE message_hash IN ({})", message_hashes)

    def forget(self, identities: Sequence[bytes]) -> None:
        with self.writing():
            self.run_for("DELETE FROM sample WHERE identity IN ({})", identities)

    def people(self) -> set[str]:
        return {name for names in self.column("SELECT people FROM sample") for name in names.split("\n")}

    def keys_of(self, people: Collection[str]) -> list[Row]:
        """Return the keys of the messages that any of these people got."""
        rows = self.run("SELECT identity, people FROM sample")
        return [row for row in rows if any(name in people for name in row[1].split("\n"))]

    def delete(self, keys: Sequence[Row]) -> None:
        with self.writing():
            self.run_many("DELETE FROM sample WHERE identity = ? AND people = ?", keys)

    def expire(self) -> None:
        """Delete what is too old, and what a wrong clock has dated in the future."""
        now = time.time()
        with self.writing():
            self.run(
                "DELETE FROM sample WHERE seen_at NOT BETWEEN ? AND ?", [now - KEEP_DAYS * DAY, now + DAY]
            )

    def _trim(self, is_flagged: bool, limit: int) -> None:
        query = "SELECT identity, people, sender_hash, client_hash FROM sample WHERE is_flagged = ?"
        rows = self.run(f"{query} ORDER BY seen_at", [int(is_flagged)])
        if len(rows) <= limit:
            return
        parties = {row: {*row[1].split("\n"), *row[2:]} for row in rows}
        counts = Counter(party for each in parties.values() for party in each)
        # A party to all of the mail, such as the site's relay, tells no message from another.
        busy = [party for party, count in counts.items() if _FAIR_SHARE * limit < count < len(rows)]
        for _ in range(len(rows) - limit):
            busiest = max(busy, key=counts.__getitem__, default=None)
            is_fair = counts[busiest] <= _FAIR_SHARE * limit
            oldest = next(row for row, each in parties.items() if is_fair or busiest in each)
            counts.subtract(parties.pop(oldest))
        self.delete([row[:2] for row in rows if row not in parties])
