"""This module defines the settings file as a whole, with its smaller sections.

The docstring below each setting is its description in docs/settings.md, which `make docs` writes.
"""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from spamicity.classifier.costs import Costs
from spamicity.classifier.model_settings import ModelSettings
from spamicity.classifier.thresholds import Stages
from spamicity.mail.address import parse_address
from spamicity.mail.canonical import Site
from spamicity.settings.feedback import Reports, Retrain
from spamicity.settings.listeners import Bounces, Listener, Milter, Spamd, Web
from spamicity.settings.mta import MtaSettings, Verifier
from spamicity.settings.policy import Frequency, Policy, by_normal_name, costs_of, person_by_address
from spamicity.settings.values import Days, LanguageTag, Section, SocketAddress, Subnet, networks

_DOMAIN = r"[\w-]+(?:\.[\w-]+)*"


class QuarantineSettings(Section, frozen=True):
    """The `quarantine` section, which says where mail is held and for how long."""

    method: Literal["maildir", "hold"] = "maildir"
    """`maildir` holds mail in `state_dir/quarantine`, and `hold` leaves it in the MTA's hold queue."""
    keep_days: Days = 30
    """`quarantine purge` deletes a message this many days after it was reviewed or listed in a digest."""
    max_days: Days = 60
    """If nobody is told of a copy in this many days, `quarantine purge` delivers it tagged."""
    max_messages: Annotated[int, Meta(ge=1)] = 200_000
    """While this many messages are in the quarantine, new spam is tagged instead of held."""
    max_mib: Annotated[float, Meta(gt=0)] = 5000
    """The same limit for their total size, in MiB."""
    max_share: Annotated[float, Meta(gt=0, le=1)] = 0.1
    """One person or shared alias may use this part of `max_messages` and of `max_mib`."""


class Release(Section, frozen=True):
    """The `release` section, which says how mail is handed back to the MTA."""

    smtp: SocketAddress = SocketAddress("127.0.0.1:7831")
    """Released mail and digests are sent to this SMTP listener of the MTA, which must have no milters."""

    def __post_init__(self) -> None:
        if self.smtp.path:
            raise ValueError("smtp must be a TCP address, such as 127.0.0.1:7831")


class DigestSettings(Section, frozen=True):
    """The `digest` section, for the mail that lists a person's held messages."""

    frequency: Frequency = "daily"
    """People get digests this often, unless they or their domain have chosen otherwise."""
    sender: str | None = None
    """Digests come from this address, and name it as the one to ask. If null, it is postmaster at the
    recipient's domain.
    """
    reviewer: str | None = None
    """This person reviews the held mail of lists, programs and outsiders, and mail that nobody else could be
    told of. If null, it is whoever gets the postmaster's mail.
    """
    domains: tuple[str, ...] = ()
    """Only people in these domains get a digest. If the list is empty, the MTA decides."""
    most_listed: Annotated[int, Meta(ge=1, le=5000)] = 500
    """One digest lists at most this many messages, and the rest wait for the next."""

    def __post_init__(self) -> None:
        if self.sender is not None and not re.fullmatch(rf"[\w.+-]+@{_DOMAIN}", self.sender, re.ASCII):
            raise ValueError("sender must be a bare address, such as postmaster@example.com")
        if self.reviewer is not None and not ((address := parse_address(self.reviewer)) and address.domain):
            raise ValueError("reviewer must be a bare address, such as ann@example.com")
        for domain in self.domains:
            if not re.fullmatch(f"@?{_DOMAIN}", domain):
                raise ValueError(f"{domain!r} is no domain; write example.com")


class HistorySettings(Section, frozen=True):
    """The `history` section, for the record of past verdicts."""

    keep_days: Days = 14
    """`why` can explain a verdict for this many days. With 0, no verdict is recorded."""


class CorrespondentSettings(Section, frozen=True):
    """The `correspondents` section, for what is remembered of the mail that people send."""

    keep_days: Days = 90
    """Keyed hashes of a sent message's Message-ID and recipients are kept for this many days. With 0, none
    is kept.
    """


class Log(Section, frozen=True):
    """The `log` section, for the daemon's log."""

    format: Literal["text", "json"] = "text"
    """The daemon writes its log to standard error in this format."""


class Settings(Section, frozen=True):
    """The whole settings file."""

    state_dir: Path = Path("/var/lib/spamicity")
    """The ledger, the model and the quarantine are kept in this folder."""
    database: str | None = None
    """Hosts that name the same `postgresql://` URL share their data. If null, SQLite is used."""
    workers: Annotated[int, Meta(ge=1, le=64)] = 1
    """The daemon runs this many scan workers, which share one model."""
    shadow: bool = False
    """If true, the daemon only adds `X-Spamicity-Status`, and tags, holds and rejects nothing."""
    subject_tag: str | None = None
    """This text is put before the subject of tagged mail, which breaks its DKIM signature."""
    trusted_networks: tuple[Subnet, ...] = ()
    """Mail from clients in these networks is not scanned."""
    relays: tuple[Subnet, ...] = ()
    """These are your other MX hosts. Mail from them is judged by the client that gave it to them."""
    verifier: str | Verifier | None = None
    """This section describes the milter that writes your Authentication-Results headers. `verifier: NAME` is
    short for one that checks only DKIM.
    """
    costs: Costs = Costs()
    """Each action has a cost for ham and for spam, and the thresholds follow from them. `null` turns an
    action off.
    """
    policies: dict[str, Policy] = {}  # noqa: RUF012
    """A policy changes the filtering for some recipients. Its NAME is an address, a domain or `default`."""
    people: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """Each entry names a person by their mailbox's address, and lists further addresses of theirs. It
    overrides the MTA's tables.
    """
    model: ModelSettings = ModelSettings()
    """These settings shape the model. The textbook models are `multinomial` and `bernoulli`. A change applies
    at `rebuild`, or when the daemon starts or reloads.
    """
    stages: Stages = Stages()
    """A new model must learn some mail before it may tag, and more before it may hold or reject."""
    milter: Milter = Milter()
    """Postfix or Sendmail connects to this socket."""
    mta: MtaSettings = MtaSettings()
    """The daemon, `init` and `doctor` read the configuration of this MTA."""
    spamd: Spamd = Spamd()
    """Clients of spamd, such as spamc, Exim and Haraka, connect to this socket."""
    quarantine: QuarantineSettings = QuarantineSettings()
    """These settings say where mail is held, and for how long."""
    release: Release = Release()
    """Released mail and digests go back to the MTA by this route."""
    history: HistorySettings = HistorySettings()
    """The history records past verdicts, for `why` and the web page."""
    correspondents: CorrespondentSettings = CorrespondentSettings()
    """Replies, bounces, and proven mail from people whom the recipient wrote to are never held."""
    retrain: Retrain = Retrain()
    """These settings say what `retrain` learns from, and when lessons expire."""
    reports: Reports = Reports()
    """Dovecot's hook and the report addresses deliver users' reports to this LMTP socket."""
    digest: DigestSettings = DigestSettings()
    """A digest is the mail that lists a person's held messages."""
    language: LanguageTag | None = None
    """Digests and the recipient's pages are in this language: `en`, `de`, `fr`, `es`, or one that you add. If
    null, digests are in English, and a page follows the browser.
    """
    overrides_dir: Path | None = None
    """This folder holds your own [texts, languages and templates](languages.md)."""
    bounces: Bounces = Bounces()
    """The MTA delivers the bounces of digests to this LMTP socket. While it is off, a digest counts as told
    once the MTA has taken it.
    """
    web: Web = Web()
    """Recipients and the postmaster review held mail on this web page."""
    metrics: Listener = Listener()
    """This socket serves `/metrics` and `/health` over HTTP."""
    log: Log = Log()
    """The daemon logs each message that it handles."""

    def __post_init__(self) -> None:
        if self.database is not None and not self.database.startswith(("postgresql://", "postgres://")):
            raise ValueError("database must start with postgresql://; leave it out for SQLite")
        if self.subject_tag is not None and not re.fullmatch(r"[!-~][ -~]{0,39}", self.subject_tag):
            raise ValueError('subject_tag must be 1 to 40 ASCII characters, such as "[SPAM]"')
        person_by_address(self.people)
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
