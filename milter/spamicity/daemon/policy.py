"""What each recipient wants done with a message."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from spamicity.bayes.costs import Action, Costs
from spamicity.bayes.judge import Judge, Verdict
from spamicity.message.hops import Network, is_within
from spamicity.message.origin import Origin
from spamicity.scan import Scan, Scanner
from spamicity.settings.policy import Policy
from spamicity.settings.schema import Settings
from spamicity.settings.values import networks

# The senders that each recipient allowed on the web page.
AllowedSenders = dict[str, set[str]]

_EXTENSION = re.compile(r"\+[^@]*(?=@)")


class Decision(Struct, frozen=True, gc=False):
    action: Action
    verdict: Verdict
    note: str = ""  # Why the action is not the verdict's.


class _Rules(NamedTuple):
    costs: Costs | None
    opt_out: bool | None
    allow: dict[str, tuple[Network, ...]]
    block: frozenset[str]


class Policies:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rules = {name.lstrip("@"): _rules(policy) for name, policy in settings.policies.items()}
        self._judges: tuple[Scanner | None, dict[Costs, Judge]] = None, {}
        self.allowed: AllowedSenders = {}

    @property
    def are_uniform(self) -> bool:
        return not self._rules and not self.allowed

    def decide(
        self, scanner: Scanner, scan: Scan, sender: bytes, client: bytes, recipients: Iterable[str]
    ) -> list[Decision]:
        origin = Origin(scan.content, sender, client, self._settings.verifier)
        return [self._decide(scanner, scan, origin, recipient) for recipient in recipients]

    def _decide(self, scanner: Scanner, scan: Scan, origin: Origin, recipient: str) -> Decision:
        """The most specific rule wins: the address's, then the domain's, then the default."""
        addresses = [recipient, _EXTENSION.sub("", recipient)]
        names = dict.fromkeys([*addresses, recipient.rpartition("@")[2], "default"])
        levels = [self._rules[name] for name in names if name in self._rules]
        costs = next((rules.costs for rules in levels if rules.costs), self._settings.costs)
        verdict = self._judge(scanner, costs).verdict(scan.verdict.score)
        if next((rules.opt_out for rules in levels if rules.opt_out is not None), False):
            return Decision(Action.PASS, verdict, "opted-out")
        if chosen := [senders for name in addresses if (senders := self.allowed.get(name))]:
            levels.insert(0, _Rules(None, None, dict.fromkeys(set().union(*chosen), ()), frozenset()))
        for rules in levels:
            if rules.allow and _is_allowed(origin, rules.allow):
                return Decision(Action.PASS, verdict, "allowed")
            if rules.block and any(
                rules.block & _patterns(each) for each in (origin.sender, *origin.authors)
            ):
                held = Action.QUARANTINE if costs.quarantine else Action.TAG
                return Decision(max(held, verdict.action), verdict, "blocked")
        return Decision(verdict.action, verdict)

    def _judge(self, scanner: Scanner, costs: Costs) -> Judge:
        made_for, judges = self._judges  # Read once, as another thread may be here with another model.
        if scanner is not made_for:
            judges = {}
            self._judges = scanner, judges
        if costs not in judges:
            judges[costs] = Judge(scanner.model, costs, self._settings.stages)
        return judges[costs]


def _rules(policy: Policy) -> _Rules:
    allow = [
        (entry, ()) if isinstance(entry, str) else (entry.sender, networks(entry.networks))
        for entry in policy.allow
    ]
    return _Rules(
        policy.costs,
        policy.opt_out,
        {sender.lower().lstrip("@"): clients for sender, clients in allow},
        frozenset(sender.lower().lstrip("@") for sender in policy.block),
    )


def _patterns(address: str) -> set[str]:
    return {address, address.rpartition("@")[2]}


def _is_allowed(origin: Origin, allow: dict[str, tuple[Network, ...]]) -> bool:
    """Anyone can write a From header, so our verifier or the client's address must vouch for it."""
    if origin.author is None:
        return False
    entries = [allow[pattern] for pattern in _patterns(origin.author) if pattern in allow]
    return bool(entries) and (
        any(is_within(origin.client, clients) for clients in entries) or origin.is_verified
    )
