"""These settings describe the MTA that calls us, and the milters that run before ours."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from spamicity.settings.values import Section


class MtaSettings(Section, frozen=True):
    """The `mta` section, which says where the MTA's configuration is and which parts of it are harmless."""

    postfix: Path | None = None
    """Postfix's main.cf is in this folder. If null, Postfix's own default is used."""
    sendmail: Path | None = None
    """This is the path of sendmail.cf. If null, the usual file is read where there is no Postfix."""
    harmless_milters: tuple[str, ...] = ()
    """These milters ask for the right to edit recipients but never do, so mail can still be held behind them.
    Write them as the MTA's configuration does.
    """
    harmless_tables: tuple[str, ...] = ()
    """Released mail may bypass the REDIRECT, HOLD, FILTER or BCC actions of these Postfix access tables."""

    def __post_init__(self) -> None:
        if self.postfix and self.sendmail:
            raise ValueError("name either `postfix` or `sendmail`, not both")


class Verifier(Section, frozen=True):
    """The name under which the site's checks are reported, and which checks really run."""

    name: Annotated[str, Meta(min_length=1)]
    """The verifier's Authentication-Results headers start with this name (the authserv-id of RFC 8601)."""
    checks: Annotated[tuple[Literal["dkim", "spf", "dmarc"], ...], Meta(min_length=1)] = ("dkim",)
    """List only the checks that run on all incoming mail, as a sender can forge the result of any other."""
