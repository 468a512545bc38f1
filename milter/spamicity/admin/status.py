"""This module sums up an installation's model and quarantine, for `status`, `doctor` and the web page."""

from msgspec import Struct, field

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

# If this many lessons in a row are of one class, the supply of the other class has stopped.
_MAX_RUN_OF_ONE_CLASS = 200


class Status(Struct):
    """This is the state of an installation. `status --json` prints its fields."""

    state_dir: str
    kind: str
    tokens: int
    ham: int
    spam: int
    stage: str
    stage_reason: str
    thresholds: dict[str, float] = field(name="bounds")  # Scripts know the JSON key by that name.
    shadow: bool
    compiled: bool
    database: str | None = None
    last_ham_at: float | None = None
    last_spam_at: float | None = None
    held: int = 0
    advice: str | None = None
    mismatch: str | None = None  # It names the model settings that are not in force.


def read_status(settings: Settings, read_only: bool = False) -> Status:
    """Return the status. With `read_only`, nothing is repaired, and no snapshot replaces a lost database."""
    model = load_model(settings, warn=False, read_only=read_only)
    judge = Judge(model, settings.costs, settings.stages)
    status = Status(
        str(settings.state_dir),
        model.settings.kind,
        model.token_counts.size,
        model.lessons[0],
        model.lessons[1],
        judge.stage_status.stage,
        judge.stage_status.reason,
        dict(reversed({str(action): threshold for threshold, action in judge.thresholds}.items())),
        settings.shadow,
        COMPILED,
        mismatch=describe_mismatch(model.settings, settings.model),
    )
    if exists(settings, LEDGER):
        with Ledger(settings) as ledger:
            status.database = ledger.engine.name if settings.database else None
            _add_recent_lessons(status, ledger)
    if exists(settings, HELD):
        status.held = _count_held(settings)
    return status


def _count_held(settings: Settings) -> int:
    """Count the held messages, also those that are not yet indexed."""
    ids = Maildir(settings.state_dir).list_arrivals()
    with HeldIndex(settings) as index, index.reading():
        return index.count(Filter()) + len(ids) - len(index.get_many(ids))


def _add_recent_lessons(status: Status, ledger: Ledger) -> None:
    ham_seq, status.last_ham_at = ledger.latest_of_class(is_spam=False)
    spam_seq, status.last_spam_at = ledger.latest_of_class(is_spam=True)
    batches, lessons = ledger.count_after(min(ham_seq, spam_seq))
    if lessons and (not min(ham_seq, spam_seq) or (lessons >= _MAX_RUN_OF_ONE_CLASS and batches > 2)):
        has, lacks = ("ham", "spam") if ham_seq > spam_seq else ("spam", "ham")
        status.advice = (
            f"the latest {lessons} lessons are all {has}; supply {lacks} with `train --{lacks} PATH`, "
            f"or list its folders under retrain.{lacks}"
        )
