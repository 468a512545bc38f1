"""What each recipient wants done with a message."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from spamicity.classifier.costs import Action, Costs
from spamicity.classifier.thresholds import Judge, Verdict
from spamicity.filtering.scan import Scan, Scanner
from spamicity.mail.address import MailAddress
from spamicity.mail.authentication.origin import Origin
from spamicity.mail.received import Network, is_within
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.settings.policy import Policy, by_normal_name, costs_of, normal_pattern
from spamicity.settings.schema import Settings
from spamicity.settings.values import networks

# The senders that each recipient allowed on the web page.
AllowedSenders = dict[str, set[str]]


class Decision(Struct, frozen=True, gc=False):
    action: Action
    verdict: Verdict
    note: str = ""  # Why the action is not the verdict's.
    missing_proof: str = ""  # Why an allow rule that matched did not count.


class _Rules(NamedTuple):
    costs: Costs | None
    opt_out: bool | None
    allow: dict[str, tuple[Network, ...]]
    block: frozenset[str]


class Policies:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        policies = by_normal_name(settings.policies)
        self._rules = {
            name: _rules(policy, costs_of(name, policies, settings.costs) if policy.costs else None)
            for name, policy in policies.items()
        }
        self._judges: tuple[Scanner | None, dict[Costs, Judge]] = None, {}
        self.allowed: AllowedSenders = {}

    @property
    def are_uniform(self) -> bool:
        return not self._rules and not self.allowed

    def decide(
        self,
        scanner: Scanner,
        scan: Scan,
        mail: Mail,
        delimiters: str = "+",
        milters_before: int | None = None,
    ) -> list[Decision]:
        """Return one decision for each recipient, or the default policy's if there is none."""
        origin = Origin(
            scan.content, mail.sender, mail.client_address, self._settings.verifier, milters_before
        )
        all_levels = [self._levels(each, mail.server_name, delimiters) for each in mail.recipients]
        return [
            self._decide(scanner, scan, origin, each) for each in all_levels or [self._named(["default"])]
        ]

    def _levels(self, recipient: Recipient, server_name: bytes, delimiters: str) -> list[_Rules]:
        """Return the rules that apply, from the most specific to the least."""
        if not (address := recipient.address):
            # We cannot tell whose mail this is, so nothing may let it pass more easily.
            return [_Rules(None, None, {}, rules.block) for rules in self._named(["default"])]
        addresses = [address, address.without_extension(delimiters)]
        if recipient.path.lower() == b"postmaster":
            # RFC 5321, 4.1.1.3, lets this name stand alone. It means the postmaster of the host's domain.
            host = server_name.decode().lower()
            addresses += [MailAddress("postmaster", domain) for domain in ("", host, host.partition(".")[2])]
        names = list(map(str, addresses))
        levels = self._named([*names, *(each.domain for each in addresses), "default"])
        if chosen := [senders for name in names if (senders := self.allowed.get(name))]:
            levels.insert(0, _Rules(None, None, dict.fromkeys(set().union(*chosen), ()), frozenset()))
        return levels

    def _named(self, names: Iterable[str]) -> list[_Rules]:
        return [self._rules[name] for name in dict.fromkeys(names) if name in self._rules]

    def _decide(self, scanner: Scanner, scan: Scan, origin: Origin, levels: list[_Rules]) -> Decision:
        costs = next((rules.costs for rules in levels if rules.costs), self._settings.costs)
        verdict = self._judge(scanner, costs).verdict(scan.verdict.score)
        if next((rules.opt_out for rules in levels if rules.opt_out is not None), False):
            return Decision(Action.PASS, verdict, "opted-out")
        missing_proof = ""
        for rules in levels:
            if rules.allow and (entries := _matches(origin, rules.allow)):
                # Anyone can write a From header, so the client's address or our verifier must vouch for it.
                is_from_network = any(is_within(origin.client, clients) for clients in entries)
                if origin.author and (is_from_network or origin.is_verified):
                    return Decision(Action.PASS, verdict, "allowed")
                missing_proof = origin.missing_proof or ""
            if rules.block and not rules.block.isdisjoint(_patterns([origin.sender, *origin.authors])):
                held = Action.QUARANTINE if costs.quarantine else Action.TAG
                return Decision(max(held, verdict.action), verdict, "blocked", missing_proof)
        return Decision(verdict.action, verdict, "", missing_proof)

    def _judge(self, scanner: Scanner, costs: Costs) -> Judge:
        made_for, judges = self._judges  # Read once, as another thread may be here with another model.
        if scanner is not made_for:
            judges = {}
            self._judges = scanner, judges
        if costs not in judges:
            judges[costs] = Judge(scanner.model, costs, self._settings.stages)
        return judges[costs]


def _rules(policy: Policy, costs: Costs | None) -> _Rules:
    allow = [
        (entry, ()) if isinstance(entry, str) else (entry.sender, networks(entry.networks))
        for entry in policy.allow
    ]
    return _Rules(
        costs,
        policy.opt_out,
        {normal_pattern(sender): clients for sender, clients in allow},
        frozenset(map(normal_pattern, policy.block)),
    )


def _patterns(addresses: Iterable[str]) -> set[str]:
    return {pattern for address in addresses for pattern in (address, address.rpartition("@")[2])}


def _matches(origin: Origin, allow: dict[str, tuple[Network, ...]]) -> list[tuple[Network, ...]]:
    authors = [origin.author] if origin.author else origin.authors
    return [allow[pattern] for pattern in _patterns(authors) if pattern in allow]
