"""This module says how far taste or a correspondent moves a score, and what that does to the action."""

import time
from enum import Enum

from msgspec.structs import replace

from spamicity.classifier.costs import Action
from spamicity.classifier.thresholds import UNSURE_BAND
from spamicity.filtering.decision import Decision, Share

# Good mail that is flagged is seldom more than 5 above the threshold, and half of all spam is 8 above it.
CORRESPONDENT_SHARE = -8.0
UNPROVEN_RESCUE_SHARE = -3.0  # It corrects a narrow mistake, and leaves plain spam under a forged name alone.
_MARGIN = 1.0  # Taste moves a score at least this far, and this far past the threshold.
_RULE_NOTES = ("allowed", "blocked", "opted-out")


class Reason(Enum):
    """A reason for a share has the note for the message's header, and the words for `explain` and `why`."""

    REPLY = "reply", "a reply to your mail of {day}"
    BOUNCE = "bounce", "a bounce of your mail of {day}"
    CORRESPONDENT = "correspondent", "proven mail from someone you wrote to on {day}"
    JUNKED = "taste", "you moved this {sender} to Junk on {day}"
    RESCUED = "taste", "you rescued mail from this {sender} on {day}"
    RESCUED_ELSEWHERE = "taste", "you rescued mail from this {sender} on {day}, but from another network"


def with_share(decision: Decision, reason: Reason, when: float, is_list: bool) -> Decision:
    """Return the decision after the share. An opt-out, an allow rule and a block rule stand."""
    verdict = decision.verdict
    if not verdict or decision.note in _RULE_NOTES:
        return decision
    distance = verdict.required - verdict.score
    if reason is Reason.JUNKED:
        amount, label, action = max(distance, 0) + _MARGIN, "spam", max(decision.action, Action.TAG)
    else:
        amount = UNPROVEN_RESCUE_SHARE if reason is Reason.RESCUED_ELSEWHERE else CORRESPONDENT_SHARE
        if reason is Reason.RESCUED:
            amount = min(distance - UNSURE_BAND, 0) - _MARGIN
        if amount < distance:
            label, action = "ham" if amount < distance - UNSURE_BAND else "unsure", Action.PASS
        elif reason is Reason.RESCUED_ELSEWHERE:
            return decision
        else:
            label, action = verdict.label, min(decision.action, Action.TAG)
    note, words = reason.value
    day = time.localtime(when)
    text = words.format(
        day=f"{day.tm_mday} {time.strftime('%B', day)}", sender="list" if is_list else "sender"
    )
    moved = replace(verdict, score=verdict.score + amount, label=label, action=action, note="")
    return Decision(action, moved, note, decision.missing_proof, Share(text, amount, decision))
