"""From a score to a verdict and an action, by the costs and the model's stage."""

from math import exp, inf

from msgspec import Struct

from spamicity.bayes.costs import Action, Costs
from spamicity.bayes.model import Model
from spamicity.bayes.stages import Stage, Stages, standing

UNSURE_BAND = 3.0  # Passed mail this close to the first bound is marked unsure.
_PASS = Action.PASS  # Looking up an enum's member is slow.


class Verdict(Struct, frozen=True, gc=False):
    score: float
    required: float  # The score from which mail counts as spam.
    label: str  # ham, unsure or spam.
    action: Action
    stage: Stage

    @property
    def probability(self) -> float:
        return probability(self.score)


def probability(score: float) -> float:
    return 1 / (1 + exp(min(-score, 700)))


class Judge:
    """Holds for the model as it is now: make a new one after it learns."""

    def __init__(self, model: Model, costs: Costs, stages: Stages) -> None:
        bounds = costs.bounds()
        self.standing = standing(model, stages, bounds.get(Action.QUARANTINE, bounds.get(Action.REJECT)))
        self.required = min(bounds.values(), default=Costs().bounds()[Action.TAG]) + self.standing.caution
        self._spam_from = inf if self.standing.stage is Stage.LEARNING else self.required
        # Harshest first. Until it may hold mail, a model tags what it would have held.
        harshest = Action.REJECT if self.standing.stage is Stage.MATURE else Action.TAG
        self.bounds = [
            (bound + self.standing.caution, min(action, harshest))
            for action, bound in reversed(bounds.items())
            if self.standing.stage is not Stage.LEARNING
        ]

    def verdict(self, score: float) -> Verdict:
        action = _PASS
        for bound, harsher in self.bounds:
            if score >= bound:
                action = harsher
                break
        label = (
            "spam"
            if score >= self._spam_from
            else "unsure"
            if score >= self.required - UNSURE_BAND
            else "ham"
        )
        return Verdict(score, self.required, label, action, self.standing.stage)
