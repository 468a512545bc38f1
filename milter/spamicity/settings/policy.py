"""These settings say who the recipients are, and what differs by recipient or domain."""

import re
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import asdict

from spamicity.classifier.costs import Cost, Costs
from spamicity.mail.address import MailAddress, normal_domain, parse_address
from spamicity.mail.sender_patterns import normal_sender_pattern
from spamicity.settings.values import LanguageTag, Section, Subnet

Frequency = Literal["daily", "weekly", "never"]


def normal_pattern(pattern: str) -> str:
    """Return an address or a domain in its normalized spelling. Raise ValueError for anything else."""
    text = pattern.strip().removeprefix("@")
    normal = None if "*" in text else parse_address(text) if "@" in text else normal_domain(text)
    if not normal:
        raise ValueError(f"{pattern!r} is no address or domain; write user@example.org or example.org")
    return str(normal)


class CostChanges(Struct, frozen=True, forbid_unknown_fields=True):
    """The actions for which a policy has costs of its own."""

    pass_: Cost | UnsetType = field(name="pass", default=UNSET)
    """Passing delivers the message without a spam flag."""
    tag: Cost | UnsetType | None = UNSET
    """Tagging adds `X-Spam-Flag: YES`."""
    quarantine: Cost | UnsetType | None = UNSET
    """The quarantine holds mail for review."""
    reject: Cost | UnsetType | None = UNSET
    """Rejecting refuses the message with a 550 reply."""

    def apply_to(self, costs: Costs) -> Costs:
        return Costs(
            **asdict(costs) | {name: cost for name, cost in asdict(self).items() if cost is not UNSET}
        )


class Allowed(Section, frozen=True):
    """An allowlist entry that also names the networks from which the sender's mail comes."""

    sender: str
    """The entry matches this From address, domain or `list:LIST-ID`."""
    networks: tuple[Subnet, ...] = ()
    """Mail from clients in these networks needs no other proof of the sender."""


class Policy(Section, frozen=True):
    """The costs, allowlist and blocklist of one recipient, of one domain, or of everyone."""

    costs: CostChanges | None = None
    """These costs replace those of the domain and the site. The keys are those of `costs`."""
    opt_out: bool | None = None
    """If true, the recipient's mail is never tagged or held."""
    digest: Frequency | None = None
    """Digests come this often. It replaces the choice of the domain and of `digest.frequency`."""
    allow: tuple[str | Allowed, ...] = ()
    """This is the allowlist. Each entry is an address, a domain with its subdomains, `list:LIST-ID` or a
    client's network. Its mail passes, if `verifier` or the entry's `networks` proves the sender.
    """
    block: tuple[str, ...] = ()
    """This is the blocklist. Its entries have the same forms. Their mail is held, or tagged if the
    quarantine is off.
    """
    language: LanguageTag | None = None
    """Digests and the recipient's pages are in this language. If null, it is the domain's or the site's."""

    def __post_init__(self) -> None:
        for entry in self.block:
            normal_sender_pattern(entry)
        for allowed in self.allow:
            pattern = normal_sender_pattern(allowed if isinstance(allowed, str) else allowed.sender)
            if not re.search("[.:]", pattern):
                raise ValueError(f"anyone can register a domain under {pattern}, so it cannot be allowed")


def by_normal_name(policies: dict[str, Policy]) -> dict[str, Policy]:
    """Return the policies under their normalized names. Raise ValueError if two names are the same."""
    named: dict[str, Policy] = {}
    for name, policy in policies.items():
        if (normal := normal_pattern(name)) in named:
            raise ValueError(f"policies: {name} is a second spelling of {normal}; keep one")
        named[normal] = policy
    return named


def costs_of(name: str, policies: dict[str, Policy], costs: Costs) -> Costs:
    """Return the site's `costs` with the changes of the default, the domain's and the named policy."""
    for level in dict.fromkeys(("default", name.rpartition("@")[2], name)):
        if (policy := policies.get(level)) and policy.costs:
            try:
                costs = policy.costs.apply_to(costs)
            except ValueError as error:
                raise ValueError(
                    f"policies.{level}.costs, with the costs that it builds on: {error}"
                ) from None
    return costs


def person_by_address(people: dict[str, tuple[str, ...]]) -> dict[MailAddress, MailAddress]:
    """Return the person for each address in the `people` setting. Raise ValueError for a mistake in it."""
    found: dict[MailAddress, MailAddress] = {}
    for name, others in people.items():
        person = _full_address(name)
        for address in person, *map(_full_address, others):
            if found.setdefault(address, person) != person:
                raise ValueError(f"people: {address} is given to {found[address]} and to {person}; keep one")
    return found


def _full_address(text: str) -> MailAddress:
    address = parse_address(text.strip())
    if not (address and address.domain) or "*" in text:
        raise ValueError(f"people: {text!r} is no address; write ann@example.com")
    return address
