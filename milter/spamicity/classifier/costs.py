"""This module turns the costs of mistakes into the threshold from which each action is the cheapest."""

from enum import IntEnum
from itertools import pairwise
from math import log
from typing import Annotated

from msgspec import Meta, Struct, field


class Action(IntEnum):
    """An Action is what is done with a message. They are ordered from mildest to harshest."""

    PASS = 0
    TAG = 1
    QUARANTINE = 2
    REJECT = 3

    def __str__(self) -> str:
        return self._name_.lower()


class Cost(Struct, frozen=True, forbid_unknown_fields=True):
    """A Cost says what one action costs for each class of mail."""

    ham: Annotated[float, Meta(ge=0, le=1e12, description="This is the cost of the action for ham.")]
    spam: Annotated[float, Meta(ge=0, le=1e12, description="This is the cost of the action for spam.")]


class Costs(Struct, frozen=True, forbid_unknown_fields=True):
    """These are the costs of all actions. An action without a cost is never taken."""

    pass_: Annotated[Cost, Meta(description="Passing delivers the message without a spam flag.")] = field(
        name="pass", default=Cost(0, 1)
    )
    tag: Annotated[Cost | None, Meta(description="Tagging adds `X-Spam-Flag: YES`.")] = Cost(9, 0.1)
    quarantine: Annotated[Cost | None, Meta(description="The quarantine holds mail for review.")] = Cost(
        100, 0
    )
    reject: Annotated[Cost | None, Meta(description="Rejecting refuses the message with a 550 reply.")] = None

    def __post_init__(self) -> None:
        self.thresholds()

    def thresholds(self) -> dict[Action, float]:
        """Return the log odds from which each action but pass has the least expected cost."""
        table = zip(Action, (self.pass_, self.tag, self.quarantine, self.reject), strict=True)
        enabled = [(action, cost) for action, cost in table if cost is not None]
        thresholds: dict[Action, float] = {}
        for (milder, mild), (action, cost) in pairwise(enabled):
            if cost.ham <= mild.ham:
                raise ValueError(
                    f"`{action}` costs no more for ham than `{milder}`, so good mail would get it; "
                    f"raise {action}.ham above {mild.ham:g}"
                )
            if cost.spam >= mild.spam:
                raise ValueError(
                    f"`{action}` costs no less for spam than `{milder}`, so it would never be chosen; "
                    f"put {action}.spam below {milder}.spam, or set one of the two actions to null"
                )
            thresholds[action] = log((cost.ham - mild.ham) / (mild.spam - cost.spam))
            if milder in thresholds and thresholds[action] <= thresholds[milder]:
                raise ValueError(
                    f"`{milder}` would never be chosen, as `{action}` is cheaper first; "
                    f"raise {action}.ham, or set {milder} to null"
                )
        return thresholds
