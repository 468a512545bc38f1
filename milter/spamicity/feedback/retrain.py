"""This module runs `retrain`.

People's reports and reviews are learned as they are. Mail from folders, auto-learned mail and the expiry
of old lessons make a candidate model, which replaces the serving one only if it passes validation.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from spamicity.feedback.auto_learning import AutoLearner, auto_learn_cutoff
from spamicity.feedback.folders.reader import FolderAccess, FolderReader
from spamicity.feedback.folders.scan import FolderScan
from spamicity.feedback.folders.spool import Rereading, Spool, fill_spools
from spamicity.feedback.reports import learn_reports
from spamicity.feedback.review import Result, learn_reviews, review_filed
from spamicity.feedback.taste import record_filed_taste
from spamicity.feedback.validation import Validation
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import Ledger, ReporterCounts, Selection
from spamicity.training.trainer import Outcome, open_trainer

_MAX_REPORTERS_NAMED = 5


@dataclass
class Retraining:
    """This is what one run of `retrain` did."""

    corrections: Counter[Outcome] = field(default_factory=Counter)
    lessons: Counter[Outcome] = field(default_factory=Counter)
    expired: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass
class _Candidate:
    """This is what went into a candidate model, and why it was refused, if it was."""

    folder_scan: FolderScan
    auto_learner: AutoLearner
    outcomes: Counter[Outcome]
    reporters: list[ReporterCounts]
    expired: int
    objection: str | None


class _Discard(Exception):
    """Raising this rolls back the trainer's transaction."""


def retrain(
    settings: Settings, access: FolderAccess, dry_run: bool = False, force: bool = False
) -> Retraining:
    """Retrain the model. `force` skips validation, and reads again the messages that were set aside."""
    done = Retraining()
    with open_trainer(settings) as trainer:  # It also rebuilds a model with an older release's tokens.
        if not dry_run:
            trainer.purge_expired()
    with Quarantine(settings) as quarantine, Ledger(settings) as ledger:
        if not dry_run:
            failed = [each for each in review_filed(quarantine) if each.result is Result.FAILED]
            done.problems += [f"{each.id} stays held for {each.recipient}: {each.problem}" for each in failed]
            done.corrections = learn_reviews(quarantine, LOCK_TIMEOUT) + learn_reports(settings)
        rereading = Rereading(set_aside=force, tagged_before=auto_learn_cutoff(settings))
        reader = FolderReader(access, ledger, settings, rereading)
        for number, spool in enumerate(fill_spools(reader.read(), ledger, settings)):
            if not dry_run:
                record_filed_taste(quarantine.index, settings, spool)
            attempt = partial(_try_candidate, quarantine, spool, rereading, dry_run, force)
            candidate = _choose_candidate(attempt, done, expire=number == 0)
            if not dry_run:
                if candidate.objection:
                    # Offering these lessons again would get every later candidate refused too.
                    with open_trainer(settings) as trainer:
                        candidate.folder_scan.save_bookmarks(trainer, set_aside=True)
                quarantine.index.mark_auto_learned(candidate.auto_learner.considered)
            candidate.folder_scan.quota.warn()
    done.problems += reader.problems
    return done


def _choose_candidate(attempt: Callable[[bool], _Candidate], done: Retraining, expire: bool) -> _Candidate:
    """Try a candidate, and again without expiry if it is refused. Add the result to `done`."""
    candidate = attempt(expire)
    if candidate.objection and candidate.expired and candidate.reporters:
        both, candidate = candidate, attempt(False)
        if not candidate.objection:
            done.problems.append(_not_expired(both))
    if not candidate.objection:
        done.lessons += candidate.outcomes
        done.expired += candidate.expired
    else:
        done.problems.append(_not_learned(candidate) if candidate.reporters else _not_expired(candidate))
    return candidate


def _try_candidate(
    quarantine: Quarantine, spool: Spool, rereading: Rereading, dry_run: bool, force: bool, expire: bool
) -> _Candidate:
    """This holds the ledger's write lock, so a second run on any host waits, and then finds nothing new."""
    settings = quarantine.settings
    with suppress(_Discard), open_trainer(settings) as trainer:
        validation = Validation(trainer, settings)
        expired = trainer.expire() if expire else 0
        auto_learner = AutoLearner(trainer.ledger, settings)
        folder_scan = FolderScan(trainer, settings, auto_learner, rereading)
        messages = chain(folder_scan.select_messages(spool), auto_learner.read_quarantine(quarantine))
        outcomes = trainer.learn(messages)
        reporters = trainer.ledger.count_by_reporter(Selection(batch=trainer.batch))
        changed = bool(reporters or expired)
        objection = validation.find_objection() if changed and not force else None
        candidate = _Candidate(folder_scan, auto_learner, outcomes, reporters, expired, objection)
        if objection or dry_run:
            raise _Discard
        folder_scan.save_bookmarks(trainer)
        if changed:
            trainer.record_retraining()
    return candidate


def _not_learned(candidate: _Candidate) -> str:
    busiest = candidate.reporters[:_MAX_REPORTERS_NAMED]
    who = ", ".join(f"{each.reporter} ({each.ham} ham, {each.spam} spam)" for each in busiest)
    return (
        f"the new model was refused: {candidate.objection}. Its lessons are set aside; most came from {who}. "
        "If they are right, run `retrain --force`"
    )


def _not_expired(candidate: _Candidate) -> str:
    return (
        f"{candidate.expired} old lessons stay. The model without them was refused: "
        f"{candidate.objection}. Raise retrain.keep_days or keep_at_least, or run `retrain --force`"
    )
