"""This module reads sendmail.cf, and gives the lines that Spamicity needs in sendmail.mc."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from spamicity.admin.layout import DATA
from spamicity.admin.mta.listeners import (
    Milter,
    Obstacle,
    SmtpListener,
    address_or_none,
    milters_on,
    port_number,
    reachable,
)
from spamicity.admin.mta.tables import keys_of
from spamicity.mail.address import normal_domain
from spamicity.mail.received import Network
from spamicity.settings.values import SocketAddress

DEFAULT_CF = Path("/etc/mail/sendmail.cf")

_FAILURE_ACTIONS = {"R": "reject", "T": "tempfail", "4": "shutdown"}


class Sendmail:
    """This is Sendmail as an `Mta`, with the configuration in one sendmail.cf."""

    name = "Sendmail"
    reload = "make -C /etc/mail && systemctl restart sendmail"
    fail_open = "remove F= from our MAIL_FILTER line in sendmail.mc"
    remove_milters = (
        "in sendmail.mc, end the release listener's DAEMON_OPTIONS with an empty `InputMailFilters=`"
    )
    delimiters = "+"

    def __init__(self, cf: Path = DEFAULT_CF) -> None:
        self._cf = cf

    @property
    def user(self) -> str:
        return self._option("RunAsUser", "root").partition(":")[0]

    @property
    def size_limit(self) -> int:
        size = self._option("MaxMessageSize")
        return int(size) if size.isdecimal() else 0

    def files(self) -> list[Path]:
        return [self._cf]

    def own_networks(self) -> tuple[Network, ...]:
        return ()

    def own_domains(self) -> tuple[set[str], bool]:
        """The list is never complete, as the access map and the mailertable may name more."""
        classes = r"(?:w|R|\{VirtHost\})"
        names = " ".join(re.findall(rf"^C{classes}(.*)", self._text, re.MULTILINE)).split()
        for path in re.findall(rf"^F{classes}(?:-o +)?(/\S+)", self._text, re.MULTILINE):
            names += keys_of(path) or []
        return set(filter(None, map(normal_domain, names))), False

    def obstacles(
        self, listener: SmtpListener, release: SmtpListener | None, harmless: Collection[str]
    ) -> Iterator[Obstacle]:
        return milters_on(self, release)

    def smtp_listeners(self) -> list[SmtpListener]:
        declared = {
            name.strip(): _parse_milter(_parse_fields(rest))
            for name, rest in re.findall(r"^X([^,\n]+),(.*)", self._text, re.MULTILINE)
        }
        # A listener with no list of its own gets this one.
        common = self._option("InputMailFilters")
        listeners = []
        for fields in map(_parse_fields, self._options("DaemonPortOptions") or [""]):
            names = re.findall(r"[^\s,;]+", fields.get("I", common))
            port = port_number(fields.get("P", "25"))
            host = fields.get("A", "").removeprefix("IPv6:")
            milters = [declared[name] for name in names if name in declared]
            listeners.append(SmtpListener(fields.get("N", f"port {port}"), host, port, milters))
        return listeners

    def milter_lines(self, ours: SocketAddress, release: SocketAddress) -> list[str]:
        target = reachable(ours)
        family = "inet6" if ":" in target.host else "inet"
        spelling = str(target) if target.path else f"{family}:{target.port}@{target.host}"
        return [
            f"MAIL_FILTER(`spamicity', `S={spelling}, T=C:30s;S:30s;R:30s;E:5m')dnl",
            "dnl In place of your line for port 25. Other milters go first: clamav;opendkim;spamicity",
            "DAEMON_OPTIONS(`Name=MTA, Port=smtp, InputMailFilters=spamicity')dnl",
        ]

    def release_lines(self, release: SocketAddress) -> list[str]:
        family = "Family=inet6, " if ":" in release.host else ""
        options = f"Name=release, {family}Addr={release.host}, Port={release.port}, InputMailFilters="
        return [f"DAEMON_OPTIONS(`{options}')dnl", self.digest_guard(release)]

    def digest_guard(self, release: SocketAddress) -> str:
        return f"include(`{(DATA / 'config/sendmail-digests.m4').resolve()}')dnl"

    @cached_property
    def _text(self) -> str:
        return re.sub(r"\n[ \t]+", " ", self._cf.read_text(errors="replace"))

    def _option(self, name: str, default: str = "") -> str:
        return next(reversed(self._options(name)), default)  # The last line wins.

    def _options(self, name: str) -> list[str]:
        return re.findall(rf"^O +{name} *= *(.*?) *$", self._text, re.MULTILINE | re.IGNORECASE)


def _parse_fields(text: str) -> dict[str, str]:
    """Parse `Name=value, ...` into values by the name's first letter, which is all that Sendmail reads."""
    pairs = (field.strip().partition("=") for field in text.split(","))
    return {name[0].upper(): value.strip() for name, _, value in pairs if name}


def _parse_milter(fields: dict[str, str]) -> Milter:
    written = fields.get("S", "")
    action = next(
        (action for flag, action in _FAILURE_ACTIONS.items() if flag in fields.get("F", "")), "accept"
    )
    return Milter(written, address_or_none(written), action)
