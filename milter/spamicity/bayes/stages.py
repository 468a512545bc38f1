"""A young model earns its actions."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from spamicity.bayes import calibration
from spamicity.bayes.model import Model


class Stages(Struct, frozen=True, forbid_unknown_fields=True):
    tag_after: Annotated[int, Meta(ge=1, description="Lessons of each class before any mail is tagged.")] = (
        calibration.TAG_AFTER
    )
    quarantine_after: Annotated[
        int, Meta(ge=1, description="Ham lessons, and a third as many spam, before any is held or rejected.")
    ] = 400


class Stage(StrEnum):
    LEARNING = "learning"  # Everything passes.
    TAGGING = "tagging"  # Nothing is held or rejected.
    MATURE = "mature"


class Standing(NamedTuple):
    stage: Stage
    reason: str
    caution: float  # Added to every bound.


def standing(model: Model, stages: Stages, hold_bound: float | None) -> Standing:
    """`hold_bound` is the score from which the costs would keep mail from its recipient."""
    if lacking := _lacking(model, stages.tag_after, stages.tag_after):
        return Standing(Stage.LEARNING, f"nothing is tagged until it has {lacking}", 0.0)
    caution = calibration.caution(model.lessons, stages.tag_after)
    if lacking := _lacking(model, stages.quarantine_after, stages.quarantine_after // 3):
        return Standing(Stage.TAGGING, f"nothing is held until it has {lacking}", caution)
    if model.calibration.held_out_ham < stages.quarantine_after // 2:
        reason = "nothing is held until it is checked on ordinary ham: use `train --ham` on a whole folder"
        return Standing(Stage.TAGGING, reason, caution)
    if hold_bound is not None and model.calibration.ham_ceiling + model.prior >= hold_bound:
        reason = "nothing is held, as some held-out ham scored too high: `evaluate` lists likely wrong labels"
        return Standing(Stage.TAGGING, reason, caution)
    return Standing(Stage.MATURE, "it has enough lessons and passed the held-out check", caution)


def _lacking(model: Model, *wanted: int) -> str:
    gaps = zip(("ham", "spam"), wanted, model.lessons, strict=True)
    return " and ".join(
        f"{want - have} more {name} (`train --{name} PATH`)" for name, want, have in gaps if have < want
    )
