"""One run of `retrain`: people's corrections are taught as they are, and the rest as a checked candidate."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from spamicity.feedback.auto_learning import AutoLearner, ripe_before
from spamicity.feedback.folders.reader import FolderAccess, FolderReader
from spamicity.feedback.folders.scan import FolderScan
from spamicity.feedback.folders.spool import Rereading, Spool, fill_spools
from spamicity.feedback.reports import learn_reports
from spamicity.feedback.review import Result, learn_reviews, review_filed
from spamicity.feedback.validation import Validation
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import Ledger, ReporterCounts, Selection
from spamicity.training.trainer import Outcome, open_trainer

_NAMED_REPORTERS = 5


@dataclass
class Retraining:
    corrections: Counter[Outcome] = field(default_factory=Counter)
    lessons: Counter[Outcome] = field(default_factory=Counter)
    aged_out: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass
class _Candidate:
    folder_scan: FolderScan
    guesses: AutoLearner
    outcomes: Counter[Outcome]
    reporters: list[ReporterCounts]
    aged_out: int
    objection: str | None


class _Dropped(Exception):
    """Leaves a training without publishing it."""


def retrain(
    settings: Settings, access: FolderAccess, dry_run: bool = False, force: bool = False
) -> Retraining:
    """With `force`, there is no check, and lessons that were set aside are read again."""
    done = Retraining()
    with open_trainer(settings) as trainer:  # It also rebuilds a model with an older release's tokens.
        if not dry_run:
            trainer.purge_expired()
    with Quarantine(settings) as quarantine, Ledger(settings) as ledger:
        if not dry_run:
            failed = [each for each in review_filed(quarantine) if each.result is Result.FAILED]
            done.problems += [f"{each.id} stays held for {each.recipient}: {each.problem}" for each in failed]
            done.corrections = learn_reviews(quarantine, LOCK_TIMEOUT) + learn_reports(settings)
        rereading = Rereading(set_aside=force, tagged_before=ripe_before(settings))
        reader = FolderReader(access, ledger, settings, rereading)
        for number, spool in enumerate(fill_spools(reader.read(), ledger, settings)):
            attempt = partial(_try_candidate, quarantine, spool, rereading, dry_run, force)
            candidate = _choose_candidate(attempt, done, ageing=number == 0)
            if not dry_run:
                if candidate.objection:
                    # Offering these lessons again would get every later candidate refused too.
                    candidate.folder_scan.set_aside()
                    with open_trainer(settings) as trainer:
                        candidate.folder_scan.save_bookmarks(trainer)
                candidate.guesses.mark_considered(quarantine)
            candidate.folder_scan.quota.warn()
    done.problems += reader.problems
    return done


def _choose_candidate(attempt: Callable[[bool], _Candidate], done: Retraining, ageing: bool) -> _Candidate:
    """If a candidate with ageing is refused, its lessons are tried alone. The result is added to `done`."""
    candidate = attempt(ageing)
    if candidate.objection and candidate.aged_out and candidate.reporters:
        both, candidate = candidate, attempt(False)
        if not candidate.objection:
            done.problems.append(_not_aged_out(both))
    if not candidate.objection:
        done.lessons += candidate.outcomes
        done.aged_out += candidate.aged_out
    else:
        done.problems.append(_not_learned(candidate) if candidate.reporters else _not_aged_out(candidate))
    return candidate


def _try_candidate(
    quarantine: Quarantine, spool: Spool, rereading: Rereading, dry_run: bool, force: bool, ageing: bool
) -> _Candidate:
    """This holds the ledger's write lock, so a second run on any host waits, and then finds nothing new."""
    settings = quarantine.settings
    with suppress(_Dropped), open_trainer(settings) as trainer:
        validation = Validation(trainer, settings)
        aged_out = trainer.expire() if ageing else 0
        guesses = AutoLearner(trainer.ledger, settings)
        folder_scan = FolderScan(trainer, settings, guesses, rereading)
        outcomes = trainer.learn(chain(folder_scan.teachings(spool), guesses.from_quarantine(quarantine)))
        reporters = trainer.ledger.count_by_reporter(Selection(batch=trainer.batch))
        changed = bool(reporters or aged_out)
        objection = validation.objection() if changed and not force else None
        candidate = _Candidate(folder_scan, guesses, outcomes, reporters, aged_out, objection)
        if objection or dry_run:
            raise _Dropped
        folder_scan.save_bookmarks(trainer)
        if changed:
            trainer.record_retraining()
    return candidate


def _not_learned(candidate: _Candidate) -> str:
    busiest = candidate.reporters[:_NAMED_REPORTERS]
    who = ", ".join(f"{share.reporter} ({share.ham} ham, {share.spam} spam)" for share in busiest)
    return (
        f"the new model was refused: {candidate.objection}. Its lessons are set aside; most came from {who}. "
        "If they are right, run `retrain --force`"
    )


def _not_aged_out(candidate: _Candidate) -> str:
    return (
        f"{candidate.aged_out} old lessons stay. The model without them was refused: "
        f"{candidate.objection}. Raise retrain.keep_days or keep_at_least, or run `retrain --force`"
    )
