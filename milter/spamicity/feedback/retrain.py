"""This module runs `retrain`, which gathers lessons from every route and lets old ones expire."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from spamicity.feedback.admission import admit, retry_waiting
from spamicity.feedback.ageing import AgeingRefused, age_out
from spamicity.feedback.answered import learn_answered
from spamicity.feedback.auto_learning import AutoLearner
from spamicity.feedback.folders.reader import FolderAccess, FolderReader
from spamicity.feedback.folders.scan import FolderScan
from spamicity.feedback.folders.spool import Spool, fill_spools
from spamicity.feedback.reports import learn_reports
from spamicity.feedback.review import Result, learn_reviews, review_filed
from spamicity.feedback.taste import record_filed_taste
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import Ledger, Selection
from spamicity.training.trainer import Outcome, open_trainer


@dataclass
class Retraining:
    """This is what one run of `retrain` did."""

    corrections: Counter[Outcome] = field(default_factory=Counter)
    lessons: Counter[Outcome] = field(default_factory=Counter)
    expired: int = 0
    problems: list[str] = field(default_factory=list)


class _Discard(Exception):
    """Raising this rolls back the trainer's transaction."""


def retrain(
    settings: Settings, access: FolderAccess, dry_run: bool = False, force: bool = False
) -> Retraining:
    """Retrain the model. With `force`, ageing is not checked, and new lessons are the postmaster's word."""
    done = Retraining()
    with open_trainer(settings) as trainer:  # It also rebuilds a model with an older release's tokens.
        if not dry_run:
            trainer.repair_future()
            trainer.purge_expired()
    with Quarantine(settings) as quarantine, Ledger(settings) as ledger:
        if not dry_run:
            failed = [each for each in review_filed(quarantine) if each.result is Result.FAILED]
            done.problems += [f"{each.id} stays held for {each.recipient}: {each.problem}" for each in failed]
            done.corrections = learn_reviews(quarantine, LOCK_TIMEOUT) + learn_reports(settings)
            done.corrections += learn_answered(settings)
        reader = FolderReader(access, ledger, settings)
        for number, spool in enumerate(fill_spools(reader.read(), ledger, settings)):
            if not dry_run:
                record_filed_taste(quarantine.index, settings, spool)
            try:
                _learn_spool(quarantine, spool, done, dry_run, force, expire=number == 0)
            except AgeingRefused as refusal:
                done.problems.append(str(refusal))
                _learn_spool(quarantine, spool, done, dry_run, force, expire=False)
    if not dry_run:
        done.corrections += retry_waiting(settings)
    done.problems += reader.problems
    return done


def _learn_spool(
    quarantine: Quarantine, spool: Spool, done: Retraining, dry_run: bool, force: bool, expire: bool
) -> None:
    """This holds the ledger's write lock, so a second run on any host waits, and then finds nothing new."""
    settings = quarantine.settings
    with suppress(_Discard), open_trainer(settings) as trainer:
        expired = age_out(trainer, settings, force) if expire else 0
        auto_learner, folder_scan = AutoLearner(trainer.ledger, settings), FolderScan(trainer.ledger)
        messages = chain(folder_scan.select_messages(spool), auto_learner.read_quarantine(quarantine))
        forced = (replace(message, is_postmasters=True) for message in messages)
        done.lessons += admit(trainer, settings, forced if force else messages)
        done.expired += expired
        if dry_run:
            raise _Discard
        folder_scan.save_bookmarks(trainer)
        if expired or trainer.ledger.count_by_reporter(Selection(batch=trainer.batch)):
            trainer.record_retraining()
    if not dry_run:
        quarantine.index.mark_auto_learned(auto_learner.considered)
