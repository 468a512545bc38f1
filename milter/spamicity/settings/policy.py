"""Settings that differ by recipient or domain."""

import re
from typing import Annotated

from msgspec import Meta

from spamicity.bayes.costs import Costs
from spamicity.settings.values import Section, Subnet

_ADDRESS_OR_DOMAIN = re.compile(r"(?:[^\s@*<>]*@)?[\w-]+(?:\.[\w-]+)*")


def check_pattern(pattern: str) -> None:
    if not _ADDRESS_OR_DOMAIN.fullmatch(pattern):
        raise ValueError(f"{pattern!r} is no address or domain; write user@example.org or example.org")


class Allowed(Section, frozen=True):
    sender: Annotated[str, Meta(description="An address or a domain.")]
    networks: Annotated[tuple[Subnet, ...], Meta(description="Clients that may send in its name.")] = ()


class Policy(Section, frozen=True):
    costs: Annotated[Costs | None, Meta(description="In place of the site's costs.")] = None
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
            check_pattern(entry if isinstance(entry, str) else entry.sender)
