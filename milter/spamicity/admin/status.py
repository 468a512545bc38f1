"""How an installation stands, for `status`, `doctor` and the web page."""

import os

from msgspec import Struct

from spamicity.classifier.model import Model
from spamicity.classifier.thresholds import Judge
from spamicity.quarantine.maildir import Maildir
from spamicity.settings.schema import Settings
from spamicity.store.database import exists
from spamicity.store.held import Filter, HeldIndex
from spamicity.store.ledger import Ledger
from spamicity.store.schema import HELD, LEDGER
from spamicity.tokenizer.tokenset import COMPILED
from spamicity.training.loading import load_model
from spamicity.training.replica import describe_mismatch

UNCOMPILED = "not compiled, so scanning is far slower: reinstall with a C compiler and Python's headers"

# So many of the latest lessons, all of one class, mean that the other's supply has stopped.
_ONE_SIDED_RUN = 200


class Status(Struct):
    state_dir: str
    kind: str
    tokens: int
    ham: int
    spam: int
    stage: str
    stage_reason: str
    bounds: dict[str, float]
    shadow: bool
    compiled: bool
    database: str | None = None
    last_ham_at: float | None = None
    last_spam_at: float | None = None
    held: int = 0
    advice: str | None = None
    mismatch: str | None = None  # It names the model settings that are not in force.


def status_of(settings: Settings) -> Status:
    return _status(settings, load_model(settings, warn=False))


def stored_status(settings: Settings) -> Status:
    """Unlike `status_of`, it repairs nothing, and the snapshot does not stand in for a lost database."""
    return _status(settings, load_model(settings, warn=False, read_only=True))


def _status(settings: Settings, model: Model) -> Status:
    judge = Judge(model, settings.costs, settings.stages)
    status = Status(
        str(settings.state_dir),
        model.settings.kind,
        model.token_counts.size,
        model.lessons[0],
        model.lessons[1],
        judge.stage_status.stage,
        judge.stage_status.reason,
        dict(reversed({str(action): bound for bound, action in judge.thresholds}.items())),
        settings.shadow,
        COMPILED,
        mismatch=describe_mismatch(model.settings, settings.model),
    )
    if exists(settings, LEDGER):
        with Ledger(settings) as ledger:
            status.database = ledger.engine.name if settings.database else None
            _add_recent_lessons(status, ledger)
    if exists(settings, HELD):
        status.held = _held(settings)
    return status


def _held(settings: Settings) -> int:
    arrivals = Maildir(settings.state_dir).arrivals
    ids = os.listdir(arrivals) if arrivals.is_dir() else []
    with HeldIndex(settings) as index, index.reading():
        return index.count(Filter()) + len(ids) - len(index.get_many(ids))


def _add_recent_lessons(status: Status, ledger: Ledger) -> None:
    ham_seq, status.last_ham_at = ledger.latest_of_class(is_spam=False)
    spam_seq, status.last_spam_at = ledger.latest_of_class(is_spam=True)
    batches, lessons = ledger.count_after(min(ham_seq, spam_seq))
    if lessons and (not min(ham_seq, spam_seq) or (lessons >= _ONE_SIDED_RUN and batches > 2)):
        has, lacks = ("ham", "spam") if ham_seq > spam_seq else ("spam", "ham")
        status.advice = (
            f"the latest {lessons} lessons are all {has}; supply {lacks} with `train --{lacks} PATH`, "
            f"or list its folders under retrain.{lacks}"
        )
