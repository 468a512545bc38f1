"""This module stores past verdicts, each with the clues that it had when it was made."""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from random import getrandbits

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from spamicity.mail.address import address_key
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT, Database, escape_like, placeholders
from spamicity.store.engine import Row
from spamicity.store.schema import HISTORY
from spamicity.tokenizer import fields

MAX_CLUES_KEPT = 10
_MIN_SHARE = 0.0005
MAX_ID = 2**63 - 1
_RANDOM_BITS = 10  # They keep hosts apart within a microsecond. With more, ids would overflow this century.
_IDS_PER_SECOND = 1_000_000 << _RANDOM_BITS
_EXPIRY_BATCH_SIZE = 10_000
_MAX_HOLDING_SECONDS = 600  # A verdict is recorded within this time of when its held id was made.
_FIRST_PERIOD_SECONDS = 3600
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
    message_id: str = ""  # This is the header's whole value.
    held_id: str = ""

    @property
    def time(self) -> float:
        return self.id / _IDS_PER_SECOND

    @property
    def clues(self) -> list[tuple[str, float]]:
        return fields.named(msgpack.decode(self.packed_clues, type=list[tuple[str | int, float]]))

    @property
    def shares(self) -> list[tuple[str, float]]:
        """These add up to the score. An old record has no sums by field, and an erasure removes clues."""
        clues = self.clues
        missing = (self.score or 0) - sum(share for _, share in clues)
        return clues if abs(missing) < _MIN_SHARE else [*clues, ("(not recorded)", missing)]


def new_id() -> int:
    """Return an id that sorts by time. With ids, a batch that is sent twice is stored once."""
    return time.time_ns() // 1000 << _RANDOM_BITS | getrandbits(_RANDOM_BITS)


def id_at(seconds: float) -> int:
    return int(seconds * _IDS_PER_SECOND)


def split_recipients(recipients: str) -> list[str]:
    """Return the addresses in a record's `recipients`. A quoted local part may have spaces."""
    return re.findall(r'(?:"(?:[^"\\]|\\.)*"|\S)+', recipients)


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
        held_id: str | None = None,
        message_id: str | None = None,
        sender: str | None = None,
        recipient_lists: Sequence[str] = (),
        action: str = "",
        text: str = "",
        first_id: int = 0,
        last_id: int = MAX_ID,
    ) -> list[Record]:
        """Return the newest verdicts that match. `sender` is an address or a domain.

        Each index would slow every message, so only queue ids have one. The other searches read the range
        of ids from its end until they have enough.
        """
        if held_id is not None:
            held_at = int(held_id.partition(".")[0])
            first_id = max(first_id, min(MAX_ID, id_at(held_at - _MAX_HOLDING_SECONDS)))
            last_id = min(last_id, id_at(held_at + _MAX_HOLDING_SECONDS))
        tests: dict[str, Sequence[object]] = {
            "id BETWEEN ? AND ?": [max(first_id, self._oldest_id()), last_id]
        }
        if queue_id is not None:
            tests["queue_id IN (?, ?)"] = [queue_id, queue_id.upper()]
        if held_id is not None:
            tests["held_id = ?"] = [held_id]
        if message_id is not None:
            # A comment may follow the closing bracket, and some senders write no brackets.
            bare = message_id.strip("<>")
            tests["(message_id = ? OR SUBSTR(message_id, 1, LENGTH(?)) = ?)"] = [bare, *[f"<{bare}>"] * 2]
        if sender is not None:
            start = "" if "@" in sender.lstrip("@") else "%@"
            names = {escape_like(each.lstrip("@")) for each in (sender.lower(), address_key(sender))}
            is_from = " OR ".join(["LOWER(sender) LIKE ? ESCAPE '!'"] * len(names))
            tests[f"({is_from})"] = [start + name for name in names]
        if recipient_lists:
            tests[f"recipients IN ({placeholders(len(recipient_lists))})"] = recipient_lists
        if action:
            tests["action = ?"] = [action]
        if text:
            # SQLite folds the case of ASCII only.
            spellings = {text} if text.isascii() else {text, text.lower(), text.capitalize(), text.upper()}
            has_text = " OR ".join([f"{_SEARCHED_TEXT} LIKE LOWER(?) ESCAPE '!'"] * len(spellings))
            tests[f"({has_text})"] = [f"%{escape_like(each)}%" for each in spellings]
        query = f"SELECT * FROM verdicts WHERE {' AND '.join(tests)} ORDER BY id DESC LIMIT ?"
        return [Record(*row) for row in self.run(query, [*chain(*tests.values()), limit])]

    def periods(self) -> Iterator[tuple[int, int]]:
        """Yield ranges of ids that cover the history, newest first. Each is longer than the one before."""
        last_id, seconds = MAX_ID, _FIRST_PERIOD_SECONDS
        while last_id >= self._oldest_id():
            first_id = id_at(time.time() - seconds)
            yield first_id, last_id
            last_id, seconds = first_id - 1, 4 * seconds

    def recipient_lists(self, first_id: int = 0, last_id: int = MAX_ID) -> list[str]:
        """Return each value that `recipients` has in a range of ids."""
        query = "SELECT DISTINCT recipients FROM verdicts WHERE id BETWEEN ? AND ?"
        return self.column(query, [first_id, last_id])

    def all_to(self, recipient_lists: Sequence[str]) -> list[Record]:
        """Return the verdicts with exactly these `recipients`, even those that are due to expire."""
        return [
            Record(*row)
            for row in self.run_for("SELECT * FROM verdicts WHERE recipients IN ({})", recipient_lists)
        ]

    def replace(self, old: Sequence[Record], new: Sequence[Record]) -> None:
        with self.writing():
            self.run_for("DELETE FROM verdicts WHERE id IN ({})", [record.id for record in old])
            self.add(new)

    def unscanned_senders(self) -> list[str]:
        """Return the senders of the mail that was not scanned, which is mostly the site's own."""
        return self.column("SELECT DISTINCT sender FROM verdicts WHERE score IS NULL")

    def remove_senders(self, senders: Sequence[str]) -> None:
        query = "UPDATE verdicts SET sender = 'erased', client = 'unknown' WHERE score IS NULL"
        self.run_for(f"{query} AND sender IN ({{}})", senders)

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
