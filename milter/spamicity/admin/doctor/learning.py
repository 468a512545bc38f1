"""These checks ask whether the model is trained, whether it still learns, and whether held mail is seen."""

import time
from collections.abc import Callable, Iterator
from math import sqrt

from spamicity.admin.doctor.findings import CheckContext, Finding, fine, warning
from spamicity.classifier.thresholds import Stage
from spamicity.settings.values import DAY
from spamicity.store.database import exists
from spamicity.store.digests import Digests
from spamicity.store.flag_counts import flagged_by_day
from spamicity.store.held import HeldIndex
from spamicity.store.history import History
from spamicity.store.schema import HELD, HISTORY

_STALE_DAYS = 30
_UNSEEN_DAYS = 7
_DAYS_COMPARED = 7
_MIN_DAYS_COMPARED = 6  # With fewer, the first weekend's lack of ham would look like a jump.
_MIN_MESSAGES = 20  # A day with fewer has no share of its own.
_MIN_JUMP = 0.1
_MIN_STANDARD_ERRORS = 4
_TRAINING_ADVICE = (
    "list mail folders under retrain.ham and retrain.spam, or have Dovecot report corrections",
    "see that retraining runs: systemctl list-timers 'spamicity-*'",
)


def model_stage(context: CheckContext) -> Iterator[Finding]:
    status, settings = context.status, context.settings
    text = f"{status.ham} ham and {status.spam} spam, at stage {status.stage}"
    enough = settings.stages.quarantine_after
    # Tagging is the normal state of a young model, but not of one that has its lessons.
    is_stuck = status.stage == Stage.TAGGING and min(status.ham, status.spam) >= enough
    if status.mismatch:
        yield warning(*status.mismatch.split("; ", 1))
    if status.stage == Stage.LEARNING or is_stuck:
        yield warning(text, status.stage_reason)
    else:
        yield fine(f"{text}: {status.stage_reason}")


def model_age(context: CheckContext) -> Iterator[Finding]:
    if ages := _lesson_ages(context):
        days = min(ages.values())
        text = (
            f"the latest lesson is {days} days old" if days > 1 else "it has lessons from the last two days"
        )
        yield warning(text, *_TRAINING_ADVICE) if days >= _STALE_DAYS else fine(text)


def feedback(context: CheckContext) -> Iterator[Finding]:
    ages = _lesson_ages(context)
    stale = [label for label, days in ages.items() if days >= _STALE_DAYS]
    untaught = _count_older_than(context, HeldIndex.count_untaught, 1)
    if context.status.advice:
        yield warning(*context.status.advice.split("; ", 1))
    elif len(stale) == 1:
        yield warning(f"no {stale[0]} has been learned for {ages[stale[0]]} days", *_TRAINING_ADVICE)
    elif untaught:
        yield warning(
            f"{untaught} reviewed messages have not been learned", "spamicity retrain", _TRAINING_ADVICE[1]
        )
    elif ages and not stale:
        yield fine("it learns both ham and spam")


def flagged_share(context: CheckContext) -> Iterator[Finding]:
    """Compare the last day with the worst day before it, as weekends and campaigns come and go."""
    days = {}
    if exists(context.settings, HISTORY):
        with History(context.settings) as history:
            days = flagged_by_day(history, 1 + _DAYS_COMPARED)
    flagged, total = days.pop(0, (0, 0))
    if total < _MIN_MESSAGES or max(days, default=0) < _MIN_DAYS_COMPARED:
        yield fine("the history has too little mail to show a jump in the share that is flagged")
        return
    flagged_before, total_before = map(sum, zip(*days.values(), strict=True))
    usual = max(
        [flagged_before / total_before, *(part / of for part, of in days.values() if of >= _MIN_MESSAGES)]
    )
    share, pooled = flagged / total, (flagged + flagged_before) / (total + total_before)
    standard_error = sqrt(max(pooled * (1 - pooled), share * (1 - share)) * (1 / total + 1 / total_before))
    text = f"{share:.0%} of the last day's {total} messages were flagged; the week before, up to {usual:.0%}"
    if share - usual > max(_MIN_JUMP, _MIN_STANDARD_ERRORS * standard_error):
        yield warning(
            text,
            "unless it is a wave of spam, look for good mail in `spamicity quarantine list`",
            "take back wrong lessons with `spamicity undo`",
        )
    else:
        yield fine(text)


def unreviewed_mail(context: CheckContext) -> Iterator[Finding]:
    if unseen := _count_older_than(context, lambda index, at: Digests(index).count_untold(at), _UNSEEN_DAYS):
        yield warning(
            f"{unseen} messages have been held for over {_UNSEEN_DAYS} days, and nobody was told",
            "review them with `spamicity quarantine list`, or send `spamicity quarantine digest` daily",
        )
    else:
        yield fine(f"{context.status.held} messages await review; none is old and unannounced")


def _lesson_ages(context: CheckContext) -> dict[str, int]:
    """Return the days since the latest lesson of each class."""
    latest = {"ham": context.status.last_ham_at, "spam": context.status.last_spam_at}
    return {label: int((time.time() - at) / DAY) for label, at in latest.items() if at}


def _count_older_than(context: CheckContext, query: Callable[[HeldIndex, float], int], days: int) -> int:
    if not exists(context.settings, HELD):
        return 0
    with HeldIndex(context.settings) as index:
        return query(index, time.time() - days * DAY)
