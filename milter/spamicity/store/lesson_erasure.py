"""These queries find and delete what the ledger has of one person. Only `Trainer.erase` deletes."""

from collections.abc import Sequence

from spamicity.classifier.lessons import Trust
from spamicity.store.ledger import Ledger
from spamicity.store.personal import PersonalTable
from spamicity.store.schema import LEDGER

LESSONS = PersonalTable(LEDGER, "lessons", "reporter", "lessons")
WAITING = PersonalTable(LEDGER, "waiting_lessons", "reporter", "waiting lessons")
TOMBSTONES = PersonalTable(LEDGER, "tombstones", "reporter", "undone lessons")
BOOKMARKS = PersonalTable(LEDGER, "bookmarks", "folder", "bookmarks of mail folders")


def entries_by(ledger: Ledger, reporters: Sequence[str]) -> list[tuple[int, str]]:
    """Return the number and source of each entry of these reporters, even one that has expired."""
    return ledger.run_for("SELECT seq, source FROM lessons WHERE reporter IN ({})", reporters)


def entries_from_quarantine(ledger: Ledger, identities: Sequence[bytes]) -> list[int]:
    query = "SELECT seq FROM lessons WHERE source = 'quarantine' AND identity IN ({})"
    return [seq for (seq,) in ledger.run_for(query, identities)]


def auto_learned(ledger: Ledger) -> list[tuple[int, bytes]]:
    """Return the number and identity of each auto-learned entry."""
    return ledger.run("SELECT seq, identity FROM lessons WHERE trust = ?", [int(Trust.AUTO_LEARNED)])


def delete_entries(ledger: Ledger, seqs: Sequence[int], reporters: Sequence[str]) -> list[bytes]:
    """Delete entries and the reporters' tombstones, and return the identities of the entries.

    A message that nobody else has labelled gets a tombstone without a name, as its folder may still exist.
    """
    deleted = [
        row[0] for row in ledger.run_for("DELETE FROM lessons WHERE seq IN ({}) RETURNING identity", seqs)
    ]
    query = "DELETE FROM waiting_lessons WHERE reporter IN ({}) RETURNING identity"
    deleted += [identity for (identity,) in ledger.run_for(query, reporters)]
    undone = ledger.run_for("DELETE FROM tombstones WHERE reporter IN ({}) RETURNING identity", reporters)
    identities = {*deleted, *(identity for (identity,) in undone)}
    in_use = {entry.identity for entry in ledger.entries_of(list(identities))}
    ledger.add_tombstones((identity, "") for identity in identities - in_use)
    return deleted
