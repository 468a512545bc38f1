"""A decision is what happens to a message for one recipient. This module also words it in headers.

The headers follow SpamAssassin's, so existing Sieve rules work.
"""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from spamicity.classifier.costs import Action
from spamicity.classifier.thresholds import Verdict
from spamicity.mail.rewrite import FLAG_HEADER, SHADOW_HEADER, Header
from spamicity.protocols.transaction import Recipient
from spamicity.settings.schema import Settings

_PASS = Action.PASS  # Looking up an enum's member is slow.


class Share(Struct, frozen=True, gc=False):
    """A share is the part of one recipient's score that comes from their taste or their correspondents."""

    text: str
    amount: float
    before: "Decision"


class Decision(Struct, frozen=True, gc=False):
    """The action for one recipient. It has no verdict if the message could not be scanned."""

    action: Action
    verdict: Verdict | None
    note: str = ""  # This says why the action is not the verdict's.
    missing_proof: str = ""  # This says why an allow rule that matched did not count.
    share: Share | None = None  # The verdict's score includes it.

    @property
    def personal_clues(self) -> list[tuple[str, float]]:
        return [(f"({self.share.text})", self.share.amount)] if self.share else []

    @property
    def without_share(self) -> "Decision":
        return self.share.before if self.share else self

    def edits(self, settings: Settings) -> tuple[list[Header], bool, str | None]:
        """Return the headers to add, whether to remove incoming X-Spam ones, and the subject's tag."""
        is_flagged, verdict = self.action is not _PASS, self.verdict
        status = b"No, verdict=unscanned"
        if verdict:
            rest = _after_score(verdict.required, verdict.label, verdict.stage)
            status = b"%b, score=%.3f %b" % (b"Yes" if is_flagged else b"No", verdict.score, rest)
        if self.note:
            status += f" note={self.note}".encode()
        if settings.shadow:
            return [(SHADOW_HEADER, status + f" action={self.action}".encode())], False, None
        if is_flagged:
            return [(FLAG_HEADER, b"YES"), (b"X-Spam-Status", status)], True, settings.subject_tag
        return [(b"X-Spam-Status", status)], True, None


UNSCANNED = Decision(_PASS, None)


class Group(Struct, gc=False):
    """The recipients who get one action. There is one decision for each of them, or one for all."""

    action: Action
    recipients: list[Recipient]
    decisions: list[Decision]

    @property
    def shared_decision(self) -> Decision:
        """What their copy's headers say. A note or a share that is not everyone's would give someone away."""
        if len(self.decisions) == 1:
            return self.decisions[0]
        decisions = self.decisions
        if len({each.share and each.share.amount for each in decisions}) > 1:
            decisions = [each.without_share for each in decisions]
        strictest = min(decisions, key=lambda each: each.verdict.required if each.verdict else 0)
        is_shared = all(each.note == strictest.note for each in decisions)
        return replace(strictest, action=self.action, note=strictest.note if is_shared else "")

    def with_action(self, action: Action, note: str) -> "Group":
        decisions = [replace(each, action=action, note=note) for each in self.decisions]
        return Group(action, self.recipients, decisions)


def group_by_action(recipients: list[Recipient], decisions: list[Decision]) -> list[Group]:
    """Return the groups from the mildest action to the harshest."""
    if len(decisions) == 1:
        return [Group(decisions[0].action, recipients, decisions)]
    groups: dict[Action, Group] = {}
    for recipient, decision in zip(recipients, decisions, strict=True):
        group = groups.setdefault(decision.action, Group(decision.action, [], []))
        group.recipients.append(recipient)
        group.decisions.append(decision)
    return [groups[action] for action in sorted(groups)]


@lru_cache(maxsize=256)
def _after_score(required: float, label: str, stage: str) -> bytes:
    return f"required={required:.3f} verdict={label} stage={stage}".encode()
