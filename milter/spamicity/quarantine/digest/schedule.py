"""This module decides who gets a digest now, what it lists, and what goes to the reviewers instead."""

import socket
import time
from collections.abc import Iterator
from typing import NamedTuple

from spamicity.mail.address import normal_domain
from spamicity.people.resolution import Resolution
from spamicity.quarantine.digest.frequency import Frequencies
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.digests import Digests, UntoldCopy
from spamicity.store.held import REVIEWERS

MAX_UNTOLD_DAYS = 6  # After this, a copy that its person has not been told of goes to the reviewers.
_WEEK = 6.5 * DAY  # The timer does not fire at the same second each day.
# Digests within this time come from one run of the cron job on several hosts, whatever was held between.
_RUN_SECONDS = 15 * 60


class DueDigest(NamedTuple):
    """This is what one person's digest is to list."""

    person: str
    copies: list[UntoldCopy]
    unlisted: int


class Schedule:
    """A schedule plans one run. The reviewers come last, as they also hear of what fails before."""

    def __init__(self, quarantine: Quarantine) -> None:
        self._settings, digests = quarantine.settings, Digests(quarantine.index)
        self._frequencies, self._latest = Frequencies(self._settings, digests), digests.latest()
        self._now, self.host = time.time(), _this_host(self._settings)
        self._untold = digests.untold_copies()
        self._reviewers = quarantine.directory.reviewers()
        names = {copy.owner for copy in self._untold} - {REVIEWERS} | {*self._reviewers.people}
        self._resolutions = quarantine.directory.resolve_many(names)
        self._usable_reviewers = [each for each in self._reviewers.people if not self._objection_to(each)]
        self._own: dict[str, list[UntoldCopy]] = {}
        self._for_reviewers: set[UntoldCopy] = set()
        for copy in self._untold:
            # With no reviewer to tell, an escalated copy's only chance is its person's next digest.
            if copy.owner == REVIEWERS or (copy.is_escalated and self._usable_reviewers):
                self._for_reviewers.add(copy)
            else:
                self._own.setdefault(copy.owner, []).append(copy)

    def for_people(self) -> Iterator[DueDigest]:
        most = self._settings.digest.most_listed
        for person, copies in sorted(self._own.items()):
            if person in self._usable_reviewers or self._resolutions[person].is_temporary:
                continue
            if self._objection_to(person):
                self.escalate(copies)
            elif self._frequencies.of(person) == "never":
                self.escalate_if_old(copies)
            elif self._is_due(person):
                self.escalate_if_old(copies[most:])
                yield DueDigest(person, copies[:most], len(copies[most:]))

    def for_reviewers(self) -> Iterator[DueDigest]:
        """Their own mail and the others' have a limit each, so that neither crowds out the other."""
        most = self._settings.digest.most_listed
        for person in self._usable_reviewers:
            # The other reviewers see it only once even a weekly digest must have failed.
            self.escalate_if_old(self._own.get(person, []), MAX_UNTOLD_DAYS + 7)
        others = [copy for copy in self._untold if copy in self._for_reviewers]
        for person in self._usable_reviewers:
            own = [copy for copy in self._own.get(person, []) if copy not in self._for_reviewers]
            is_wanted = others or (own and self._frequencies.of(person) != "never")
            if is_wanted and self._is_due(person):
                yield DueDigest(person, own[:most] + others[:most], len(own[most:]) + len(others[most:]))

    def escalate(self, copies: list[UntoldCopy]) -> None:
        """They stay their person's alone until the MTA has taken a reviewer's digest that lists them."""
        self._for_reviewers.update(copies)

    def escalate_if_old(self, copies: list[UntoldCopy], days: int = MAX_UNTOLD_DAYS) -> None:
        self.escalate([copy for copy in copies if self._now - copy.held_at > days * DAY])

    def problems(self) -> Iterator[str]:
        """Say why some mail is in nobody's digest. Call it last."""
        for problem in {each.problem for each in self._resolutions.values() if each.is_temporary}:
            yield f"some people get no digest, as their addresses cannot be checked: {problem}"
        if self._for_reviewers and not self._usable_reviewers:
            cause = self._reviewers.problem or self._objection_to(self._reviewers.people[0])
            count = len({copy.id for copy in self._for_reviewers})
            yield (
                f"no reviewer can be told of held mail that is in no other digest ({count:,} in all): {cause}"
                + ("" if "digest.reviewer" in cause else "; name a person in digest.reviewer")
            )

    def _objection_to(self, person: str) -> str:
        return objection_to(self._settings, person, self._resolutions[person])

    def _is_due(self, person: str) -> bool:
        if not (latest := self._latest.get(person)):
            return True
        if self._frequencies.of(person) != "daily":
            return self._now - latest.sent_at > _WEEK
        return latest.host == self.host or self._now - latest.sent_at > _RUN_SECONDS


def objection_to(settings: Settings, name: str, resolution: Resolution) -> str:
    """Say why a link for `name` must not be mailed to that address, or return nothing."""
    if not (resolution.is_one_person and resolution.name == name):
        return resolution.problem or f"the mail of {name} goes to {', '.join(resolution.people):.200}"
    domains = tuple(f"@{normal_domain(domain.lstrip('@'))}" for domain in settings.digest.domains)
    return "" if name.endswith(domains or "") else f"{name} is in none of digest.domains"


def _this_host(settings: Settings) -> str:
    return f"{socket.gethostname()}:{settings.state_dir}" if settings.database else ""
