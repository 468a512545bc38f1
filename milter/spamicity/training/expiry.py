"""Old lessons leave the model by replay, and the ledger once no rollback can want them."""

import time
from collections import Counter

from spamicity.classifier.lessons import Trust
from spamicity.settings.feedback import Retrain
from spamicity.settings.values import DAY
from spamicity.training.trainer import Trainer

ROLLBACK_DAYS = 7
_SLACK = 1.01  # A replay is slow, so expired lessons gather until one is this far overdue.


def expire_lessons(trainer: Trainer, retrain: Retrain) -> int:
    """Returns the number of messages retired. A message is as old as the latest word on it."""
    ledger, now = trainer.ledger, time.time()
    expired_before, overdue_before = (now - retrain.keep_days * DAY * each for each in (1, _SLACK))
    if not ledger.run(
        "SELECT 1 FROM lessons WHERE learned_at < ? AND retired_by IS NULL LIMIT 1", [overdue_before]
    ):
        return 0
    latest = {entry.identity: entry for entry in ledger.entries()}
    newer: Counter[tuple[bool, bool]] = Counter()
    expired = []
    for entry in sorted(latest.values(), key=lambda entry: entry.seq, reverse=True):
        # Filed lessons have a minimum of their own, as calibration rests on them alone.
        kind = entry.is_spam, entry.trust == Trust.FILED
        spare = entry.trust == Trust.AUTO_LEARNED or newer[kind] >= retrain.keep_at_least
        newer[kind] += not spare
        if spare and entry.learned_at < expired_before:
            expired.append(entry)
    if not any(entry.learned_at < overdue_before for entry in expired):
        return 0
    ledger.run_many(
        "UPDATE lessons SET retired_by = ? WHERE identity = ? AND retired_by IS NULL",
        [(trainer.batch, entry.identity) for entry in expired],
    )
    trainer.rebuild()
    return len(expired)


def erase_retired(trainer: Trainer) -> None:
    ledger = trainer.ledger
    query = "DELETE FROM retrainings WHERE retrained_at < ? RETURNING batch"
    if ledger.run(query, [time.time() - ROLLBACK_DAYS * DAY]):
        erased = ledger.run(
            """DELETE FROM lessons WHERE retired_by IS NOT NULL
            AND retired_by NOT IN (SELECT batch FROM retrainings) RETURNING identity"""
        )
        ledger.drop_unused_contents([identity for (identity,) in erased])
        trainer.erased |= bool(erased)
