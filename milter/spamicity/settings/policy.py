"""Settings that differ by recipient or domain."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field
from msgspec.structs import asdict

from spamicity.classifier.costs import Cost, Costs
from spamicity.mail.address import normal_domain, parse_address
from spamicity.settings.values import Section, Subnet


def normal_pattern(pattern: str) -> str:
    """Return an address or a domain in its one spelling. Raise ValueError for anything else."""
    text = pattern.strip().removeprefix("@")
    normal = None if "*" in text else parse_address(text) if "@" in text else normal_domain(text)
    if not normal:
        raise ValueError(f"{pattern!r} is no address or domain; write user@example.org or example.org")
    return str(normal)


class CostChanges(Struct, frozen=True, forbid_unknown_fields=True):
    """The actions for which a policy has costs of its own."""

    pass_: Annotated[Cost | UnsetType, Meta(description="Deliver.")] = field(name="pass", default=UNSET)
    tag: Annotated[Cost | UnsetType | None, Meta(description="Deliver with `X-Spam-Flag: YES`.")] = UNSET
    quarantine: Annotated[Cost | UnsetType | None, Meta(description="Hold for review.")] = UNSET
    reject: Annotated[Cost | UnsetType | None, Meta(description="Refuse with 550.")] = UNSET

    def apply_to(self, costs: Costs) -> Costs:
        return Costs(
            **asdict(costs) | {name: cost for name, cost in asdict(self).items() if cost is not UNSET}
        )


class Allowed(Section, frozen=True):
    sender: Annotated[str, Meta(description="An address or a domain.")]
    networks: Annotated[tuple[Subnet, ...], Meta(description="Clients that may send in its name.")] = ()


class Policy(Section, frozen=True):
    costs: Annotated[
        CostChanges | None, Meta(description="The costs that differ from those of the domain and the site.")
    ] = None
    opt_out: Annotated[bool | None, Meta(description="Never tag or hold this recipient's mail.")] = None
    allow: Annotated[
        tuple[str | Allowed, ...],
        Meta(
            description="From addresses or domains that pass, if `verifier` or `networks` vouches for them."
        ),
    ] = ()
    block: Annotated[tuple[str, ...], Meta(description="Senders or domains whose mail is always held.")] = ()

    def __post_init__(self) -> None:
        for entry in self.allow + self.block:
            normal_pattern(entry if isinstance(entry, str) else entry.sender)


def by_normal_name(policies: dict[str, Policy]) -> dict[str, Policy]:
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
