"""This module says which of the quarantine's limits are reached, in words for the postmaster."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from spamicity.settings.schema import QuarantineSettings
from spamicity.settings.values import DAY
from spamicity.store.held import HeldIndex
from spamicity.store.held_limits import EVERYONE, Usage, untold_copies

_MIB = 1024 * 1024
_MAX_NAMED = 5


class Problem(NamedTuple):
    """This is a limit that is reached, and what to do about it."""

    text: str
    fix: str

    def __str__(self) -> str:
        return f"{self.text}; {self.fix}"


def fullness(usage: Usage, name: str, settings: QuarantineSettings) -> float:
    """Return the part of its limit that a person, or EVERYONE, uses. From 1 on, no more is held."""
    used = max(usage.messages / settings.max_messages, usage.bytes / (settings.max_mib * _MIB))
    return used if name == EVERYONE else used / settings.max_share


def full_shares(usage: Mapping[str, Usage], settings: QuarantineSettings) -> list[str]:
    return sorted(name for name in usage if name != EVERYONE and fullness(usage[name], name, settings) >= 1)


def size_problems(usage: Mapping[str, Usage], settings: QuarantineSettings) -> list[Problem]:
    problems = []
    if fullness(whole := usage[EVERYONE], EVERYONE, settings) >= 1:
        problems.append(
            Problem(
                f"the quarantine is full, with {describe_usage(whole)}, so new spam is tagged instead",
                "make room with `spamicity quarantine delete`, or raise quarantine.max_messages or max_mib",
            )
        )
    if names := full_shares(usage, settings):
        more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
        problems.append(
            Problem(
                f"the quarantine's share is used up for {', '.join(names[:_MAX_NAMED])}{more}, "
                "so their new spam is tagged instead",
                "make room with `spamicity quarantine delete --all --to NAME`, or raise quarantine.max_share",
            )
        )
    return problems


def describe_usage(usage: Usage) -> str:
    return f"{usage.messages:,} message{'s' * (usage.messages != 1)} in {usage.bytes / _MIB:,.0f} MiB"


def overdue_copies(index: HeldIndex, settings: QuarantineSettings, grace: float = 0) -> list[tuple[str, str]]:
    """Return the copies that nobody was told of, and that passed the age limit `grace` seconds ago."""
    return untold_copies(index, time.time() - settings.max_days * DAY - grace)
