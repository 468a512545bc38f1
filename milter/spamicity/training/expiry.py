"""This module decides which lessons are old enough to leave the model."""

import time
from collections import Counter

from spamicity.classifier.lessons import Trust
from spamicity.settings.feedback import Retrain
from spamicity.settings.values import DAY
from spamicity.store.ledger import Ledger

_OVERDUE_FACTOR = 1.01  # A rebuild is slow, so expired lessons stay until one is this far past its time.


def find_expired(ledger: Ledger, retrain: Retrain) -> list[bytes]:
    """Return the identities of the messages to unlearn. A message is as old as its latest entry."""
    expired_before = time.time() - retrain.keep_days * DAY
    overdue_before = time.time() - retrain.keep_days * DAY * _OVERDUE_FACTOR
    if not ledger.has_entries_before(overdue_before):
        return []
    latest = {entry.identity: entry for entry in ledger.entries()}
    kept: Counter[tuple[bool, bool]] = Counter()
    expired = []
    for entry in sorted(latest.values(), key=lambda entry: entry.seq, reverse=True):
        # Filed lessons have a minimum of their own, as calibration rests on them alone.
        kind = entry.is_spam, entry.trust == Trust.FILED
        if entry.trust != Trust.AUTO_LEARNED and kept[kind] < retrain.keep_at_least:
            kept[kind] += 1
        elif entry.learned_at < expired_before:
            expired.append(entry)
    is_overdue = any(entry.learned_at < overdue_before for entry in expired)
    return [entry.identity for entry in expired] if is_overdue else []
