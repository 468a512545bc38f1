"""This module lets old lessons expire, unless the model would be clearly worse without them."""

from spamicity.classifier.model import Model
from spamicity.classifier.thresholds import Judge, Stage
from spamicity.feedback.trial_mail import TrialMessage, read_lessons
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Entry
from spamicity.training.expiry import find_expired
from spamicity.training.trainer import Trainer
from spamicity.util.errors import SpamicityError

_TEST_SIZE = 500  # This many of each class are tested.
# So many more mistakes on ham and on spam are put down to chance: a number plus a fraction of the class.
_TOLERANCE = {False: (1, 0.01), True: (2, 0.05)}
_TRADE_OFF_FACTOR = 3  # The tolerance is multiplied by this if there are fewer mistakes in all.


class AgeingRefused(SpamicityError):
    """This error says that the model needs its old lessons. It must roll back the trainer's transaction."""


def age_out(trainer: Trainer, settings: Settings, force: bool) -> int:
    """Unlearn the messages that are older than the settings allow, and return their number."""
    ledger = trainer.ledger
    if not (expired := find_expired(ledger, settings.retrain)):
        return 0
    if force or Judge(trainer.model, settings.costs, settings.stages).stage_status.stage is Stage.LEARNING:
        trainer.expire(expired)
        return len(expired)
    mail = [
        each for label in (False, True) for each in read_lessons(ledger, trainer.model, label, _TEST_SIZE)
    ]
    identities = [message.identity for message in mail]
    before = _count_mistakes(trainer.model, settings, mail, ledger.lessons_of(identities))
    trainer.expire(expired)
    after = _count_mistakes(trainer.model, settings, mail, ledger.lessons_of(identities))
    times = _TRADE_OFF_FACTOR if sum(after) < sum(before) else 1
    for is_spam, (number, fraction) in _TOLERANCE.items():
        tested = sum(message.is_spam == is_spam for message in mail)
        if after[is_spam] > before[is_spam] + times * (number + fraction * tested):
            fault = "miss {} of {} held-out spam" if is_spam else "flag {} of {} held-out ham"
            raise AgeingRefused(
                f"{len(expired)} old lessons stay. Without them the model would "
                f"{fault.format(after[is_spam], tested)}, against {before[is_spam]} now. "
                "Raise retrain.keep_days or keep_at_least, or run `retrain --force`"
            )
    return len(expired)


def _count_mistakes(
    model: Model, settings: Settings, mail: list[TrialMessage], lessons: dict[bytes, Entry]
) -> list[int]:
    """Count the mistakes on ham and on spam. Each message is scored without its own lesson."""
    required = Judge(model, settings.costs, settings.stages).required
    model, mistakes = model.fork(), [0, 0]
    for message in mail:
        is_flagged = message.score(model, lessons.get(message.identity)) >= required
        mistakes[message.is_spam] += is_flagged != message.is_spam
    return mistakes
