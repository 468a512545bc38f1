"""These settings describe the milters that check a sender before we see the mail."""

from typing import Annotated, Literal

from msgspec import Meta

from spamicity.settings.values import Section


class Verifier(Section, frozen=True):
    """The name under which the site's checks are reported, and which checks really run."""

    name: Annotated[str, Meta(min_length=1, description="The name that starts their header.")]
    checks: Annotated[
        tuple[Literal["dkim", "spf", "dmarc"], ...],
        Meta(min_length=1, description="The checks that run on all mail. Senders can forge any other."),
    ] = ("dkim",)
