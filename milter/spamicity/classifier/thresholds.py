"""This module turns a score into a verdict. A model may take harsher actions as it matures."""

from enum import StrEnum
from math import exp, inf
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from spamicity.classifier import calibration
from spamicity.classifier.costs import Action, Costs
from spamicity.classifier.model import Model


class Stages(Struct, frozen=True, forbid_unknown_fields=True):
    """These settings say how many lessons a model needs for each stage."""

    tag_after: Annotated[
        int, Meta(ge=1, description="Tagging needs this many ham and spam lessons each.")
    ] = calibration.TAG_AFTER
    quarantine_after: Annotated[
        int, Meta(ge=1, description="Holding or rejecting needs this many ham, and a third as many spam.")
    ] = 400


class Stage(StrEnum):
    """A Stage says which actions a model may take."""

    LEARNING = "learning"  # Everything passes.
    TAGGING = "tagging"  # Nothing is held or rejected.
    MATURE = "mature"


class StageStatus(NamedTuple):
    """A StageStatus says which stage a model is in, and why."""

    stage: Stage
    reason: str
    caution: float  # Added to every threshold.


def stage_status(model: Model, stages: Stages, hold_threshold: float | None) -> StageStatus:
    """Find the model's stage. `hold_threshold` is the score from which mail would be held or rejected."""
    if lacking := _lacking(model, stages.tag_after, stages.tag_after):
        return StageStatus(Stage.LEARNING, f"nothing is tagged until it has {lacking}", 0.0)
    caution = calibration.caution(model.lessons, stages.tag_after)
    if lacking := _lacking(model, stages.quarantine_after, stages.quarantine_after // 3):
        return StageStatus(Stage.TAGGING, f"nothing is held until it has {lacking}", caution)
    if model.calibration.held_out_ham < stages.quarantine_after // 2:
        reason = "nothing is held until it is checked on ordinary ham: use `train --ham` on a whole folder"
        return StageStatus(Stage.TAGGING, reason, caution)
    if hold_threshold is not None and model.calibration.ham_ceiling + model.prior >= hold_threshold:
        reason = "nothing is held, as some held-out ham scored too high: `evaluate` lists likely wrong labels"
        return StageStatus(Stage.TAGGING, reason, caution)
    return StageStatus(Stage.MATURE, "it has enough lessons and passed the held-out check", caution)


def _lacking(model: Model, *wanted: int) -> str:
    gaps = zip(("ham", "spam"), wanted, model.lessons, strict=True)
    return " and ".join(
        f"{want - have} more {name} (`train --{name} PATH`)" for name, want, have in gaps if have < want
    )


UNSURE_BAND = 3.0  # Passed mail this close to the first threshold is marked unsure.
_PASS, _TAG = Action.PASS, Action.TAG  # Looking up an enum's member is slow.


class Verdict(Struct, frozen=True, gc=False):
    """A Verdict is a message's score, with the label and the action that follow from it."""

    score: float
    required: float  # The score from which mail counts as spam.
    label: str  # ham, unsure or spam.
    action: Action
    stage: Stage
    note: str = ""  # If a doubt made the action milder than the score's, this is the doubt.

    @property
    def probability(self) -> float:
        return probability(self.score)


def probability(score: float) -> float:
    return 1 / (1 + exp(min(-score, 700)))


class Judge:
    """A Judge has the thresholds for a model as it is now. Make a new one after the model learns."""

    def __init__(self, model: Model, costs: Costs, stages: Stages) -> None:
        thresholds = costs.thresholds()
        hold_threshold = thresholds.get(Action.QUARANTINE, thresholds.get(Action.REJECT))
        self.stage_status = stage_status(model, stages, hold_threshold)
        stage, _, caution = self.stage_status
        self.required = min(thresholds.values(), default=Costs().thresholds()[Action.TAG]) + caution
        self._spam_from = inf if stage is Stage.LEARNING else self.required
        # Harshest first. Until it may hold mail, a model tags what it would have held.
        harshest = Action.REJECT if stage is Stage.MATURE else Action.TAG
        self.thresholds = [
            (threshold + caution, min(action, harshest))
            for action, threshold in reversed(thresholds.items())
            if stage is not Stage.LEARNING
        ]

    def verdict(self, score: float, doubt: str) -> Verdict:
        """`doubt` comes from the message's Evidence. With one, the message is tagged at most."""
        action, note = _PASS, ""
        for threshold, harsher in self.thresholds:
            if score >= threshold:
                action, note = (_TAG, doubt) if doubt and harsher > _TAG else (harsher, "")
                break
        label = "unsure" if score >= self.required - UNSURE_BAND else "ham"
        if score >= self._spam_from:
            label = "spam"
        return Verdict(score, self.required, label, action, self.stage_status.stage, note)
