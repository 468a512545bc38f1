"""Every setting, with its type, its default and its line in the reference."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from spamicity.classifier.costs import Costs
from spamicity.classifier.model_settings import ModelSettings
from spamicity.classifier.thresholds import Stages
from spamicity.mail.canonical import Site
from spamicity.settings.feedback import Reports, Retrain
from spamicity.settings.listeners import Listener, Milter, Spamd
from spamicity.settings.mta import MtaSettings
from spamicity.settings.policy import Policy, by_normal_name, costs_of
from spamicity.settings.values import Days, Section, SocketAddress, Subnet, networks
from spamicity.settings.verifier import Verifier
from spamicity.settings.web import DigestSettings, Web


class QuarantineSettings(Section, frozen=True):
    method: Annotated[
        Literal["maildir", "hold"],
        Meta(description="Keep mail in `state_dir/quarantine`, or in the MTA's hold queue."),
    ] = "maildir"
    keep_days: Annotated[
        Days, Meta(description="`purge` takes mail this long after its review or digest.")
    ] = 30


class Release(Section, frozen=True):
    smtp: Annotated[SocketAddress, Meta(description="An MTA listener without milters.")] = SocketAddress(
        "127.0.0.1:7831"
    )

    def __post_init__(self) -> None:
        if self.smtp.path:
            raise ValueError("smtp must be a TCP address, such as 127.0.0.1:7831")


class HistorySettings(Section, frozen=True):
    keep_days: Annotated[Days, Meta(description="How long `why` can explain a verdict. 0 records none.")] = 14


class Log(Section, frozen=True):
    format: Annotated[Literal["text", "json"], Meta(description="Of the lines on standard error.")] = "text"


class Settings(Section, frozen=True):
    state_dir: Annotated[Path, Meta(description="Holds the ledger, the model and the quarantine.")] = Path(
        "/var/lib/spamicity"
    )
    database: Annotated[str | None, Meta(description="A `postgresql://` URL that several hosts share.")] = (
        None
    )
    workers: Annotated[int, Meta(ge=1, le=64, description="Scanning processes. They share one model.")] = 1
    shadow: Annotated[bool, Meta(description="Only add `X-Spamicity-Status`; change and hold nothing.")] = (
        False
    )
    subject_tag: Annotated[str | None, Meta(description="Put before a tagged subject. It breaks DKIM.")] = (
        None
    )
    trusted_networks: Annotated[
        tuple[Subnet, ...], Meta(description="Clients whose mail is not scanned.")
    ] = ()
    relays: Annotated[
        tuple[Subnet, ...], Meta(description="Your other MX hosts. Their mail is judged by its real client.")
    ] = ()
    verifier: Annotated[
        str | Verifier | None,
        Meta(description="Who writes Authentication-Results. `verifier: NAME` means DKIM alone."),
    ] = None
    costs: Annotated[Costs, Meta(description="What each action costs. `null` turns one off.")] = Costs()
    policies: Annotated[
        dict[str, Policy], Meta(description="By recipient address, domain, or `default`.")
    ] = {}  # noqa: RUF012
    model: Annotated[
        ModelSettings, Meta(description="`rebuild`, or the daemon's start or reload, applies a change here.")
    ] = ModelSettings()
    stages: Annotated[Stages, Meta(description="When a young model earns its actions.")] = Stages()
    milter: Annotated[Milter, Meta(description="The socket for Postfix or Sendmail.")] = Milter()
    mta: Annotated[
        MtaSettings, Meta(description="The MTA whose configuration the daemon, `init` and `doctor` read.")
    ] = MtaSettings()
    spamd: Annotated[Spamd, Meta(description="The socket for spamc, Exim or Haraka.")] = Spamd()
    quarantine: Annotated[QuarantineSettings, Meta(description="Where and how long mail is held.")] = (
        QuarantineSettings()
    )
    release: Annotated[Release, Meta(description="The route of released mail and digests.")] = Release()
    history: Annotated[HistorySettings, Meta(description="The record of past verdicts.")] = HistorySettings()
    retrain: Annotated[Retrain, Meta(description="What `retrain` learns from, and forgets.")] = Retrain()
    reports: Annotated[Reports, Meta(description="The LMTP socket for the report addresses.")] = Reports()
    digest: Annotated[DigestSettings, Meta(description="The mail that lists a person's held messages.")] = (
        DigestSettings()
    )
    web: Annotated[Web, Meta(description="The page for recipients and the postmaster.")] = Web()
    metrics: Annotated[Listener, Meta(description="The HTTP socket for `/metrics` and `/health`.")] = (
        Listener()
    )
    log: Annotated[Log, Meta(description="The daemon's log.")] = Log()

    def __post_init__(self) -> None:
        if self.database is not None and not self.database.startswith(("postgresql://", "postgres://")):
            raise ValueError("database must start with postgresql://; leave it out for SQLite")
        if self.subject_tag is not None and not re.fullmatch(r"[!-~][ -~]{0,39}", self.subject_tag):
            raise ValueError('subject_tag must be 1 to 40 ASCII characters, such as "[SPAM]"')
        policies = by_normal_name(self.policies)
        for name in policies:
            costs_of(name, policies, self.costs)

    @property
    def holds_in_maildir(self) -> bool:
        """Whether any recipient's spam would be kept in our own quarantine."""
        own_costs = (policy.costs for policy in self.policies.values() if policy.costs)
        holds = self.costs.quarantine or any(costs.quarantine for costs in own_costs)
        return bool(holds) and self.quarantine.method == "maildir" and not self.shadow

    @property
    def site(self) -> Site:
        return Site(self.subject_tag, networks(self.relays))
