"""This module defines the tables, as the numbered migrations that make them, in SQL that both engines read.

To change a table, add a migration with the next number. Never edit one that was released.
In SQLite each area is a file of its own, so that a long training never delays mail. No query joins two areas.
"""

from spamicity.mail.address import address_key
from spamicity.store.engine import Engine
from spamicity.store.migrations import Area


def _copy_allowed_senders(engine: Engine) -> None:
    rows = engine.run("SELECT recipient, sender, allowed_at FROM allowed_senders")
    engine.run_many(
        "INSERT INTO sender_rules VALUES (?, ?, 1, ?, 0) ON CONFLICT DO NOTHING",
        [(address_key(recipient), address_key(sender), at) for recipient, sender, at in rows],
    )


LEDGER = Area("ledger", {})
LEDGER.migrations[1] = [
    "CREATE TABLE ledger_state (only_row INTEGER PRIMARY KEY, state TEXT NOT NULL)",
    """CREATE TABLE lessons (
        seq INTEGER PRIMARY KEY, batch INTEGER NOT NULL, identity BLOB NOT NULL, is_spam INTEGER NOT NULL,
        trust INTEGER NOT NULL, source TEXT NOT NULL, reporter TEXT NOT NULL, learned_at REAL NOT NULL,
        weight INTEGER, replaced_weight INTEGER, held_out REAL, retired_by INTEGER)""",
    "CREATE INDEX lessons_by_identity ON lessons (identity)",
    "CREATE INDEX lessons_by_time ON lessons (learned_at)",
    "CREATE TABLE lesson_contents (identity BLOB PRIMARY KEY, content BLOB NOT NULL)",
    # A tombstone keeps an unlearned message from being learned again. An empty reporter stands for everyone.
    """CREATE TABLE tombstones (
        identity BLOB NOT NULL, reporter TEXT NOT NULL, PRIMARY KEY (identity, reporter))""",
    # A bookmark says what `retrain` has read of a mail folder.
    "CREATE TABLE bookmarks (folder TEXT PRIMARY KEY, marks BLOB NOT NULL)",
    # These are the retrainings that can still be rolled back.
    "CREATE TABLE retrainings (batch INTEGER PRIMARY KEY, retrained_at REAL NOT NULL)",
]
LEDGER.migrations[2] = [
    # A waiting lesson's `learned_at` is the time when it was offered. Its content is in `lesson_contents`.
    """CREATE TABLE waiting_lessons (
        identity BLOB NOT NULL, reporter TEXT NOT NULL, is_spam INTEGER NOT NULL, trust INTEGER NOT NULL,
        source TEXT NOT NULL, learned_at REAL NOT NULL, reason TEXT NOT NULL, retry_at REAL NOT NULL,
        PRIMARY KEY (identity, reporter))""",
    "CREATE INDEX lessons_by_reporter ON lessons (reporter, is_spam)",
]

HELD = Area("held", {})
HELD.migrations[1] = [
    """CREATE TABLE held (
        id TEXT PRIMARY KEY, held_at REAL NOT NULL, queue_id TEXT NOT NULL, sender TEXT NOT NULL,
        author TEXT NOT NULL, subject TEXT NOT NULL, score REAL NOT NULL, size INTEGER NOT NULL,
        search_text TEXT NOT NULL)""",
    "CREATE INDEX held_by_time ON held (held_at)",
    """CREATE TABLE held_copies (
        id TEXT NOT NULL, recipient TEXT NOT NULL, held_at REAL NOT NULL, state TEXT NOT NULL,
        reviewer TEXT, reviewed_at REAL, digested_at REAL, taught INTEGER NOT NULL,
        PRIMARY KEY (id, recipient))""",
    "CREATE INDEX held_copies_by_recipient ON held_copies (recipient, state, held_at)",
    "CREATE INDEX held_copies_untaught ON held_copies (taught, state)",
    # Only a shared database stores the messages' bytes, so that any host can release what another held.
    """CREATE TABLE held_contents (
        id TEXT NOT NULL, piece INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (id, piece))""",
    # A purged message is listed here until the host that held it has removed its file.
    "CREATE TABLE held_purged (id TEXT PRIMARY KEY)",
    "CREATE TABLE digests (recipient TEXT PRIMARY KEY, sent_at REAL NOT NULL, host TEXT NOT NULL)",
    "CREATE TABLE secrets (name TEXT PRIMARY KEY, secret BLOB NOT NULL)",
    """CREATE TABLE allowed_senders (
        recipient TEXT NOT NULL, sender TEXT NOT NULL, allowed_at REAL NOT NULL,
        PRIMARY KEY (recipient, sender))""",
]
HELD.migrations[2] = [
    # A person's copy is escalated if they could not be told of it. The reviewers then see it too.
    "ALTER TABLE held_copies ADD COLUMN is_escalated INTEGER NOT NULL DEFAULT 0",
    # An entry says that the digest with this token lists a copy. It is kept so that a bounce can undo that.
    """CREATE TABLE digest_entries (
        token TEXT NOT NULL, id TEXT NOT NULL, recipient TEXT NOT NULL, sent_at REAL,
        PRIMARY KEY (id, recipient, token))""",
    "CREATE INDEX digest_entries_by_token ON digest_entries (token)",
    "CREATE TABLE digest_choices (scope TEXT PRIMARY KEY, frequency TEXT NOT NULL)",
    # A rule of format 1 is under an address, until `is_resolved` says that it has moved to its person.
    """CREATE TABLE sender_rules (
        scope TEXT NOT NULL, pattern TEXT NOT NULL, is_allowed INTEGER NOT NULL, added_at REAL NOT NULL,
        is_resolved INTEGER NOT NULL, PRIMARY KEY (scope, pattern))""",
    _copy_allowed_senders,
    "DROP TABLE allowed_senders",
    # This says when the reviewers were last mailed about the quarantine's limits.
    "CREATE TABLE notices (name TEXT PRIMARY KEY, sent_at REAL NOT NULL)",
    # A person's link works only while it has their stamp. The name is hashed, as the row outlives `erase`.
    "CREATE TABLE link_stamps (name_hash TEXT PRIMARY KEY, stamp TEXT NOT NULL)",
    """CREATE TABLE answers (
        message_hash INTEGER NOT NULL, person TEXT NOT NULL, answered_at REAL NOT NULL,
        PRIMARY KEY (message_hash, person))""",
    "CREATE INDEX answers_by_person ON answers (person, answered_at)",
    # In the next two tables, `seq` grows with each change, so a host can read only what is new.
    """CREATE TABLE correspondents (
        person TEXT NOT NULL, hash INTEGER NOT NULL, sent_at REAL NOT NULL, sent_as TEXT NOT NULL,
        seq INTEGER NOT NULL, PRIMARY KEY (person, hash))""",
    "CREATE INDEX correspondents_by_person ON correspondents (person, sent_at)",
    "CREATE INDEX correspondents_by_seq ON correspondents (seq)",
    """CREATE TABLE taste (
        person TEXT NOT NULL, identity BLOB NOT NULL, sender TEXT NOT NULL, source TEXT NOT NULL,
        is_spam INTEGER NOT NULL, reported_at REAL NOT NULL, is_active INTEGER NOT NULL, seq INTEGER NOT NULL,
        PRIMARY KEY (person, identity))""",
    "CREATE INDEX taste_by_seq ON taste (seq)",
    # `owner` is NULL until the copy is resolved, then a person's name, or '' if the reviewers decide on it.
    "ALTER TABLE held_copies ADD COLUMN owner TEXT",
    "ALTER TABLE held_copies ADD COLUMN routes TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE held_copies ADD COLUMN aliases TEXT NOT NULL DEFAULT ''",
    "CREATE INDEX held_copies_by_owner ON held_copies (owner, state, held_at)",
]

HISTORY = Area("history", {}, is_durable=False)
HISTORY.migrations[1] = [
    """CREATE TABLE verdicts (
        id INTEGER PRIMARY KEY, queue_id TEXT NOT NULL, client TEXT NOT NULL, sender TEXT NOT NULL,
        recipients TEXT NOT NULL, subject TEXT NOT NULL, score REAL, required REAL, label TEXT NOT NULL,
        action TEXT NOT NULL, stage TEXT NOT NULL, note TEXT NOT NULL, clues BLOB NOT NULL)""",
    "CREATE INDEX verdicts_by_queue_id ON verdicts (queue_id)",
]
HISTORY.migrations[2] = [
    "ALTER TABLE verdicts ADD COLUMN message_id TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE verdicts ADD COLUMN held_id TEXT NOT NULL DEFAULT ''",
    """CREATE TABLE sample (
        identity BLOB NOT NULL, people TEXT NOT NULL, is_flagged INTEGER NOT NULL, seen_at REAL NOT NULL,
        message_hash INTEGER, sender_hash INTEGER NOT NULL, client_hash INTEGER NOT NULL,
        token_format BLOB NOT NULL, hashes BLOB NOT NULL, PRIMARY KEY (identity, people))""",
]

AREAS = (LEDGER, HELD, HISTORY)
