"""This module matches a message against the allowlist and the blocklist of one person, domain or site."""

from collections.abc import Iterator
from functools import cached_property
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, NamedTuple

from spamicity.mail.received import Network, is_within
from spamicity.mail.sender_patterns import (
    LIST_PREFIX,
    is_network,
    normal_sender_pattern,
    patterns_for,
    specificity,
)
from spamicity.settings.policy import by_normal_name
from spamicity.settings.schema import Settings
from spamicity.settings.values import networks
from spamicity.store.sender_rules import SenderRule, scope_of

if TYPE_CHECKING:
    from spamicity.mail.authentication.origin import Origin


class Match(NamedTuple):
    """What one scope's lists say of a message. With neither flag set, the next scope is asked."""

    is_allowed: bool = False
    is_blocked: bool = False
    missing_proof: str = ""


class Claims:
    """The patterns that one message matches."""

    def __init__(self, origin: "Origin") -> None:
        self.origin = origin

    @cached_property
    def allowable(self) -> set[str]:
        origin = self.origin
        authors = [origin.author] if origin.author else origin.authors
        return {pattern for each in authors for pattern in patterns_for(each)} | self._lists

    @cached_property
    def blockable(self) -> set[str]:
        addresses = [self.origin.sender, *self.origin.authors]
        return {pattern for each in addresses for pattern in patterns_for(each)} | self._lists

    def network(self, prefix_length: int, version: int) -> str:
        """Return the client's network of that size, or nothing if the client is of the other IP version."""
        try:
            client = ip_address(self.origin.client.decode())
            return str(ip_network((client, prefix_length), strict=False)) if client.version == version else ""
        except ValueError:
            return ""

    @property
    def _lists(self) -> set[str]:
        return {LIST_PREFIX + each for each in self.origin.list_ids}


class SenderLists:
    """The allowlist and the blocklist of one scope."""

    def __init__(self) -> None:
        self._allowed: dict[str, tuple[Network, ...]] = {}  # These clients need no other proof of the sender.
        self._blocked: set[str] = set()
        self._network_sizes: set[tuple[int, int]] = set()

    def add(self, rule: SenderRule, clients: tuple[Network, ...]) -> None:
        if rule.is_allowed:
            self._allowed[rule.pattern] = self._allowed.get(rule.pattern, ()) + clients
        else:
            self._blocked.add(rule.pattern)
        if is_network(rule.pattern):
            network = ip_network(rule.pattern)
            self._network_sizes.add((network.prefixlen, network.version))

    def match(self, claims: Claims) -> Match:
        """The most specific pattern decides. An allow wins a tie, but is passed over without proof."""
        clients = {claims.network(*size): size[0] for size in self._network_sizes}
        allowed = self._allowed.keys() & (claims.allowable | clients.keys()) if self._allowed else set()
        blocked = self._blocked & (claims.blockable | clients.keys()) if self._blocked else set()
        matches = [(pattern, True) for pattern in allowed] + [(pattern, False) for pattern in blocked]
        missing_proof = ""
        for pattern, is_allowed in sorted(
            matches, key=lambda each: (specificity(each[0]), clients.get(each[0], 0), each[1]), reverse=True
        ):
            if not is_allowed:
                return Match(is_blocked=True, missing_proof=missing_proof)
            if not (problem := self._why_unproven(pattern, claims.origin)):
                return Match(is_allowed=True)
            missing_proof = missing_proof or problem
        return Match(missing_proof=missing_proof)

    def _why_unproven(self, pattern: str, origin: "Origin") -> str | None:
        """Anyone can write a From or List-Id header, so the client or the verifier must prove it."""
        if is_network(pattern):
            return None
        is_list = pattern.startswith(LIST_PREFIX)
        if (is_list or origin.author) and is_within(origin.client, self._allowed[pattern]):
            return None
        return origin.missing_list_proof if is_list else origin.missing_proof


def rules_in_settings(settings: Settings) -> Iterator[tuple[SenderRule, tuple[Network, ...]]]:
    """Yield each rule under `policies`, with the clients that need no other proof."""
    for name, policy in by_normal_name(settings.policies).items():
        for entry in policy.allow:
            sender, clients = (
                (entry, ()) if isinstance(entry, str) else (entry.sender, networks(entry.networks))
            )
            yield SenderRule(scope_of(name), normal_sender_pattern(sender), True), clients
        for sender in policy.block:
            yield SenderRule(scope_of(name), normal_sender_pattern(sender), False), ()
