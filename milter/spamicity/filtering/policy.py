"""This module applies each recipient's policy: their costs, opt-out, allowlist and blocklist."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from spamicity.classifier.costs import Action, Costs
from spamicity.filtering.decision import Decision
from spamicity.filtering.scan import Scan
from spamicity.mail.address import MailAddress, address_key
from spamicity.mail.received import Network, is_within
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.settings.policy import Policy, by_normal_name, costs_of, normal_pattern
from spamicity.settings.schema import Settings
from spamicity.settings.values import networks

if TYPE_CHECKING:
    from spamicity.mail.authentication.origin import Origin


class _Rules(NamedTuple):
    costs: Costs | None
    opt_out: bool | None
    allow: dict[str, tuple[Network, ...]]  # Each sender has the clients that may send in its name.
    block: frozenset[str]


class Policies:
    """The policies in the settings, and the senders that people allowed on the web page."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        policies = by_normal_name(settings.policies)
        self._rules = {
            name: _rules(policy, costs_of(name, policies, settings.costs) if policy.costs else None)
            for name, policy in policies.items()
        }
        self._allowlists: dict[str, _Rules] = {}
        self.are_uniform = not self._rules

    def use_allowlists(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Each pair is a recipient and a sender whom they allowed."""
        allowlists: dict[str, _Rules] = {}
        for recipient, sender in pairs:
            rules = allowlists.setdefault(address_key(recipient), _Rules(None, None, {}, frozenset()))
            rules.allow[address_key(sender)] = ()
        self._allowlists, self.are_uniform = allowlists, not (self._rules or allowlists)

    def decide(self, scan: Scan, mail: Mail, delimiters: str, milters_before: int | None) -> list[Decision]:
        """Return one decision for each recipient, or the default policy's if there is none."""
        from spamicity.mail.authentication.origin import Origin  # It would slow every command's start.

        origin = Origin(
            scan.content, mail.sender, mail.client_address, self._settings.verifier, milters_before
        )
        all_levels = [self._levels(each, mail.server_name, delimiters) for each in mail.recipients]
        decisions: dict[tuple[int, ...], Decision] = {}  # Most recipients share their rules with others.
        keys = []
        for levels in all_levels or [self._named(["default"])]:
            keys.append(key := tuple(map(id, levels)))
            if key not in decisions:
                decisions[key] = self._decide(scan, origin, levels)
        return [decisions[key] for key in keys]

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
        names = list(dict.fromkeys(map(str, addresses)))
        own = [rules for name in names if (rules := self._allowlists.get(name))]
        return own + self._named([*names, *(each.domain for each in addresses), "default"])

    def _named(self, names: Iterable[str]) -> list[_Rules]:
        return [self._rules[name] for name in dict.fromkeys(names) if name in self._rules]

    def _decide(self, scan: Scan, origin: "Origin", levels: list[_Rules]) -> Decision:
        costs = next((rules.costs for rules in levels if rules.costs), self._settings.costs)
        verdict = scan.scanner.judge_for(costs).verdict(scan.verdict.score)
        if next((rules.opt_out for rules in levels if rules.opt_out is not None), False):
            return Decision(Action.PASS, verdict, "opted-out")
        missing_proof = ""
        for rules in levels:
            authors = ([origin.author] if origin.author else origin.authors) if rules.allow else []
            if entries := [rules.allow[each] for each in _patterns(authors) if each in rules.allow]:
                # Anyone can write a From header, so the client's address or our verifier must vouch for it.
                is_from_network = any(is_within(origin.client, clients) for clients in entries)
                if origin.author and (is_from_network or origin.is_verified):
                    return Decision(Action.PASS, verdict, "allowed")
                missing_proof = origin.missing_proof or ""
            if rules.block and not rules.block.isdisjoint(_patterns([origin.sender, *origin.authors])):
                held = Action.QUARANTINE if costs.quarantine else Action.TAG
                return Decision(max(held, verdict.action), verdict, "blocked", missing_proof)
        return Decision(verdict.action, verdict, "", missing_proof)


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
