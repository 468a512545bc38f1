"""The check that a candidate must pass before it replaces the serving model."""

from spamicity.classifier.model import Model
from spamicity.classifier.thresholds import Judge, Stage
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Entry
from spamicity.training import replica
from spamicity.training.trainer import Trainer

_QUESTIONS = 500  # Of each class.
# How many more mistakes are put down to chance: a number, and a share of the class.
_LEEWAY = {False: (1, 0.01), True: (2, 0.05)}
_LEEWAY_FOR_A_TRADE = 3  # Times as much, if it makes fewer mistakes in all.


class Validation:
    """Set before the candidate learns, so that the new lessons have no say in the right answers."""

    def __init__(self, trainer: Trainer, settings: Settings) -> None:
        self._trainer, self._settings = trainer, settings
        self._serving = replica.load_current(trainer.ledger, settings.state_dir, thorough=False).model
        ledger = trainer.ledger
        recent = ledger.recent_identities(False, _QUESTIONS) + ledger.recent_identities(True, _QUESTIONS)
        self._questions = ledger.lessons_of(recent)

    def objection(self) -> str | None:
        """Why the trainer's model is worse, if it is. A model that does not act yet has nothing to lose."""
        if self._judge(self._serving).stage_status.stage is Stage.LEARNING:
            return None
        self._trainer.save_state()  # This calibrates the candidate.
        before = self._mistakes(self._serving, self._questions)
        after = self._mistakes(self._trainer.model, self._trainer.ledger.lessons_of(list(self._questions)))
        times = _LEEWAY_FOR_A_TRADE if sum(after) < sum(before) else 1
        for is_spam, (number, share) in _LEEWAY.items():
            asked = sum(question.is_spam == is_spam for question in self._questions.values())
            if after[is_spam] > before[is_spam] + times * (number + share * asked):
                fault = "miss {} of {} held-out spam" if is_spam else "flag {} of {} held-out ham"
                return f"it would {fault.format(after[is_spam], asked)}, against {before[is_spam]} now"
        return None

    def _mistakes(self, model: Model, lessons: dict[bytes, Entry]) -> list[int]:
        """By class. Each message is scored with its own lesson taken out of the model."""
        required = self._judge(model).required
        model = model.fork()
        mistakes = [0, 0]
        questions = list(self._questions.values())
        for question, hashes in zip(
            questions, replica.hashes_of(self._trainer.ledger, model, questions), strict=True
        ):
            if own := lessons.get(question.identity):
                model.subtract(hashes, own.is_spam, own.weight or 0)
            mistakes[question.is_spam] += (model.weigh(hashes).score >= required) != question.is_spam
            if own:
                model.add(hashes, own.is_spam, own.weight or 0)
        return mistakes

    def _judge(self, model: Model) -> Judge:
        return Judge(model, self._settings.costs, self._settings.stages)
