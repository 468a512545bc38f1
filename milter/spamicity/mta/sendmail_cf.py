"""This module reads Sendmail's configuration from its sendmail.cf."""

import os
import re
import socket
from functools import cached_property
from pathlib import Path

from spamicity.mail.address import normal_domain
from spamicity.mail.received import Network
from spamicity.mta.listeners import (
    Milter,
    SmtpListener,
    address_or_none,
    port_number,
)
from spamicity.mta.tables import keys_of

DEFAULT_CF = Path("/etc/mail/sendmail.cf")

_FAILURE_ACTIONS = {"R": "reject", "T": "tempfail", "4": "shutdown"}


class SendmailConfig:
    """This is the configuration in one sendmail.cf. It is read when first needed."""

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
        return [self._cf, *map(Path, self._class_files(r"w|R|\{VirtHost\}"))]

    def own_networks(self) -> tuple[Network, ...]:
        return ()

    def own_domains(self) -> tuple[set[str], bool]:
        """The list is never complete, as the access map and the mailertable may name more."""
        return self.domains_in("w") | self.domains_in("R") | self.domains_in("VirtHost"), False

    def domains_in(self, class_name: str) -> set[str]:
        written = rf"(?:\{{{class_name}\}}|{class_name})"  # A name of one letter may lack the braces.
        names = " ".join(re.findall(rf"^C{written}(.*)", self._text, re.MULTILINE)).split()
        for path in self._class_files(written):
            names += keys_of(path) or []
        return set(filter(None, map(normal_domain, names)))

    @property
    def host_name(self) -> str:
        written = re.search(r"^Dj([\w.-]+)$", self._text, re.MULTILINE)
        return (written[1] if written else socket.getfqdn()).lower()

    @property
    def alias_files(self) -> list[str]:
        return [
            each.removeprefix("hash:")
            for value in self._options("AliasFile")
            for each in re.findall(r"[^\s,]+", value)
        ]

    def map_sources(self, name: str) -> list[str]:
        """Return the text file that a map is made from, or else its type. An optional one may be missing."""
        found = re.search(rf"^K{name}\s+(\w+)(.*?)\s(\S+)\s*$", self._text, re.MULTILINE)
        if not found or found[1] not in ("hash", "btree", "dbm", "cdb", "text"):
            return [found[1]] if found else []
        path = re.sub(r"\.c?db$", "", found[3])
        return [] if "-o" in found[2] and not os.path.exists(path) else [path]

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

    def _class_files(self, names: str) -> list[str]:
        return re.findall(rf"^F(?:{names})(?:-o +)?(/\S+)", self._text, re.MULTILINE)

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
