"""This module holds the test that a candidate model must pass before it replaces the serving one."""

from spamicity.classifier.model import Model
from spamicity.classifier.thresholds import Judge, Stage
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Entry
from spamicity.training import replica
from spamicity.training.trainer import Trainer

_TEST_SIZE = 500  # This many of each class are tested.
# So many more mistakes on ham and on spam are put down to chance: a number plus a fraction of the class.
_TOLERANCE = {False: (1, 0.01), True: (2, 0.05)}
_TRADE_OFF_FACTOR = 3  # The tolerance is multiplied by this if there are fewer mistakes in all.


class Validation:
    """A validation compares the serving model and the trainer's on the latest lessons.

    Make it before the candidate learns, so that the new lessons cannot change the test set's labels.
    """

    def __init__(self, trainer: Trainer, settings: Settings) -> None:
        self._trainer, self._settings = trainer, settings
        self._serving = replica.load_current(trainer.ledger, settings.state_dir, thorough=False).model
        self._test_set = trainer.ledger.lessons_of(trainer.ledger.recent_identities(_TEST_SIZE))

    def find_objection(self) -> str | None:
        """Say why the candidate is worse, if it is. A model that does not act yet has nothing to lose."""
        if self._judge(self._serving).stage_status.stage is Stage.LEARNING:
            return None
        self._trainer.save_state()  # This calibrates the candidate.
        before = self._count_mistakes(self._serving, self._test_set)
        after = self._count_mistakes(
            self._trainer.model, self._trainer.ledger.lessons_of(list(self._test_set))
        )
        times = _TRADE_OFF_FACTOR if sum(after) < sum(before) else 1
        for is_spam, (number, fraction) in _TOLERANCE.items():
            tested = sum(test.is_spam == is_spam for test in self._test_set.values())
            if after[is_spam] > before[is_spam] + times * (number + fraction * tested):
                fault = "miss {} of {} held-out spam" if is_spam else "flag {} of {} held-out ham"
                return f"it would {fault.format(after[is_spam], tested)}, against {before[is_spam]} now"
        return None

    def _count_mistakes(self, model: Model, lessons: dict[bytes, Entry]) -> list[int]:
        """Count the mistakes on ham and on spam. Each message is scored without its own lesson."""
        required = self._judge(model).required
        model = model.fork()
        mistakes = [0, 0]
        tests = list(self._test_set.values())
        for test, hashes in zip(tests, replica.hashes_of(self._trainer.ledger, model, tests), strict=True):
            if own := lessons.get(test.identity):
                model.subtract(hashes, own.is_spam, own.weight or 0)
            mistakes[test.is_spam] += (model.weigh(hashes).score >= required) != test.is_spam
            if own:
                model.add(hashes, own.is_spam, own.weight or 0)
        return mistakes

    def _judge(self, model: Model) -> Judge:
        return Judge(model, self._settings.costs, self._settings.stages)
