"""The tables, in SQL that both engines read.

Each area is a file of its own in SQLite, so that a long training never holds up mail. No query joins two.
"""

from typing import NamedTuple


class Area(NamedTuple):
    name: str
    version: int
    tables: dict[str, str]
    indexes: dict[str, str]
    is_precious: bool = True  # If not, a power cut may take its latest rows.


LEDGER = Area(
    "ledger",
    1,
    {
        "ledger_state": "only_row INTEGER PRIMARY KEY, state TEXT NOT NULL",
        "lessons": """
            seq INTEGER PRIMARY KEY, batch INTEGER NOT NULL, identity BLOB NOT NULL, is_spam INTEGER NOT NULL,
            trust INTEGER NOT NULL, source TEXT NOT NULL, reporter TEXT NOT NULL, learned_at REAL NOT NULL,
            weight INTEGER, replaced_weight INTEGER, held_out REAL, retired_by INTEGER""",
        "lesson_contents": "identity BLOB PRIMARY KEY, content BLOB NOT NULL",
        # An empty reporter stands for everyone.
        "tombstones": "identity BLOB NOT NULL, reporter TEXT NOT NULL, PRIMARY KEY (identity, reporter)",
        # What `retrain` has read of each mail folder.
        "bookmarks": "folder TEXT PRIMARY KEY, marks BLOB NOT NULL",
        # Those that can still be rolled back.
        "retrainings": "batch INTEGER PRIMARY KEY, retrained_at REAL NOT NULL",
    },
    {"lessons_by_identity": "lessons (identity)", "lessons_by_time": "lessons (learned_at)"},
)

HELD = Area(
    "held",
    1,
    {
        "held": """
            id TEXT PRIMARY KEY, held_at REAL NOT NULL, queue_id TEXT NOT NULL, sender TEXT NOT NULL,
            author TEXT NOT NULL, subject TEXT NOT NULL, score REAL NOT NULL, size INTEGER NOT NULL,
            search_text TEXT NOT NULL""",
        "held_copies": """
            id TEXT NOT NULL, recipient TEXT NOT NULL, held_at REAL NOT NULL, state TEXT NOT NULL,
            reviewer TEXT, reviewed_at REAL, digested_at REAL, taught INTEGER NOT NULL,
            PRIMARY KEY (id, recipient)""",
        # Only in a shared database, so that any host can release what another held.
        "held_contents": """
            id TEXT NOT NULL, piece INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (id, piece)""",
        # Purged messages whose file the host that held them has yet to remove.
        "held_purged": "id TEXT PRIMARY KEY",
        "digests": "recipient TEXT PRIMARY KEY, sent_at REAL NOT NULL, host TEXT NOT NULL",
        "secrets": "name TEXT PRIMARY KEY, secret BLOB NOT NULL",
        "allowed_senders": """
            recipient TEXT NOT NULL, sender TEXT NOT NULL, allowed_at REAL NOT NULL,
            PRIMARY KEY (recipient, sender)""",
    },
    {
        "held_by_time": "held (held_at)",
        "held_copies_by_recipient": "held_copies (recipient, state, held_at)",
        "held_copies_untaught": "held_copies (taught, state)",
    },
)

HISTORY = Area(
    "history",
    1,
    {
        "verdicts": """
            id INTEGER PRIMARY KEY, queue_id TEXT NOT NULL, client TEXT NOT NULL, sender TEXT NOT NULL,
            recipients TEXT NOT NULL, subject TEXT NOT NULL, score REAL, required REAL, label TEXT NOT NULL,
            action TEXT NOT NULL, stage TEXT NOT NULL, note TEXT NOT NULL, clues BLOB NOT NULL""",
    },
    {"verdicts_by_queue_id": "verdicts (queue_id)"},
    is_precious=False,
)

AREAS = (LEDGER, HELD, HISTORY)
