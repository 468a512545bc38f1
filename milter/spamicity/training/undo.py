"""Taking lessons back. The rest are replayed, which gives the model that never saw them."""

from typing import NamedTuple

from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.training.expiry import ROLLBACK_DAYS
from spamicity.training.trainer import Trainer, open_trainer
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable


class Share(NamedTuple):
    reporter: str
    ham: int
    spam: int


class Selection(NamedTuple):
    condition: str  # SQL of our own.
    parameters: list[object]


class Rollback(NamedTuple):
    retrained_at: float
    taken_back: list[Share]
    brought_back: int


def selection(by: str | None, since: float | None) -> Selection:
    if by is None:
        return Selection("learned_at >= ?", [since or 0.0])
    return Selection("learned_at >= ? AND reporter = ?", [since or 0.0, printable(by).strip().lower()])


def shares(ledger: Ledger, chosen: Selection) -> list[Share]:
    """The busiest reporter first."""
    query = f"""SELECT reporter, COUNT(*), SUM(is_spam) FROM lessons WHERE {chosen.condition}
        GROUP BY reporter ORDER BY 2 DESC, reporter"""
    rows = ledger.run(query, chosen.parameters)
    return [Share(reporter, count - int(spam), int(spam)) for reporter, count, spam in rows]


def undo(settings: Settings, chosen: Selection) -> list[Share]:
    with open_trainer(settings) as trainer:
        if taken_back := _remove(trainer, chosen):
            trainer.rebuild()
    return taken_back


def roll_back(settings: Settings) -> Rollback:
    """Reverses the latest retraining that changed the model. Lessons taught since then stay."""
    with open_trainer(settings) as trainer:
        ledger = trainer.ledger
        latest = ledger.run(
            "DELETE FROM retrainings WHERE batch = (SELECT MAX(batch) FROM retrainings) RETURNING *"
        )
        if not latest:
            raise SpamicityError(
                f"no retraining of the last {ROLLBACK_DAYS} days is left; see `undo --since`"
            )
        [(batch, retrained_at)] = latest
        taken_back = _remove(trainer, Selection("batch = ?", [batch]))
        restored = ledger.run(
            "UPDATE lessons SET retired_by = NULL WHERE retired_by = ? RETURNING identity", [batch]
        )
        trainer.rebuild()
    return Rollback(retrained_at, taken_back, len(set(restored)))


def _remove(trainer: Trainer, chosen: Selection) -> list[Share]:
    ledger = trainer.ledger
    taken_back = shares(ledger, chosen)
    query = f"DELETE FROM lessons WHERE {chosen.condition} RETURNING identity, reporter"
    removed = ledger.run(query, chosen.parameters)
    ledger.bury(removed)  # Or cron would learn them again.
    ledger.drop_unused_contents([identity for identity, _ in removed])
    trainer.erased |= bool(removed)
    return taken_back
