"""The ledger's record of which messages of each folder have been dealt with."""

from typing import NamedTuple

from msgspec import Struct, msgpack

from spamicity.store.ledger import Ledger

# Any other mark is the time when a message that we tagged was first seen.
DONE, SET_ASIDE = 0, -1


class Bookmark(Struct):
    """What is known of one folder."""

    stamp: str = ""  # The folder's stamp when all of its messages had a mark.
    marks: dict[int, int] = {}  # By `message_key`.


class Rereading(NamedTuple):
    """The rule for which marked messages are read again."""

    set_aside: bool
    tagged_before: float

    def is_due(self, mark: int | None) -> bool:
        if mark is None:
            return True
        return self.set_aside if mark == SET_ASIDE else DONE < mark <= self.tagged_before


def load_bookmark(ledger: Ledger, folder: str) -> Bookmark:
    rows = ledger.run("SELECT marks FROM bookmarks WHERE folder = ?", [folder])
    return msgpack.decode(rows[0][0], type=Bookmark) if rows else Bookmark()


def save_bookmark(ledger: Ledger, folder: str, bookmark: Bookmark) -> None:
    ledger.run(
        "INSERT INTO bookmarks VALUES (?, ?) ON CONFLICT (folder) DO UPDATE SET marks = excluded.marks",
        [folder, msgpack.encode(bookmark)],
    )
