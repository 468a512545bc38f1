"""This module reads Postfix's configuration through its own `postconf`."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from spamicity.mail.address import normal_domain
from spamicity.mail.received import Network
from spamicity.mta.listeners import (
    Milter,
    SmtpListener,
    address_or_none,
    port_number,
)
from spamicity.mta.tables import LIST_ITEM, keys_of, source_file
from spamicity.settings.values import SocketAddress, Subnet
from spamicity.util.errors import SpamicityError

_DEFAULT_QUEUE = Path("/var/spool/postfix")

# This file is our own entry in virtual_alias_maps. It names no person and no domain.
BOUNCE_TABLE = "spamicity-bounces"

_BOUNCE_ITEM = re.compile(rf"regexp:\S*/{BOUNCE_TABLE}(?![^\s,])")
_OWN_ACTION = re.compile(r"default_action\s*=\s*(\w+)")
_DOMAIN_LISTS = ("mydestination", "relay_domains", "virtual_alias_domains", "virtual_mailbox_domains")
RESTRICTION_LISTS = [
    f"smtpd_{stage}_restrictions"
    for stage in ("client", "helo", "sender", "relay", "recipient", "data", "end_of_data")
]
# These decide where a listener's mail goes, so the release listener needs the same values.
ROUTING_PARAMETERS = (
    "content_filter",
    "smtpd_proxy_filter",
    "cleanup_service_name",
    "receive_override_options",
)
_PARAMETERS = (
    *_DOMAIN_LISTS,
    *RESTRICTION_LISTS,
    *ROUTING_PARAMETERS,
    *"""config_directory local_header_rewrite_clients mail_owner message_size_limit milter_default_action
    mynetworks non_smtpd_milters queue_directory smtpd_authorized_xforward_hosts
    smtpd_milters smtpd_restriction_classes""".split(),
)
_TIMEOUT = 20


def find_postconf() -> str | None:
    return shutil.which("postconf", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/local/sbin")


class PostfixConfig:
    """This is the configuration in one main.cf and master.cf. It is read when first needed."""

    def __init__(self, config_dir: Path | None = None) -> None:
        """Without `config_dir`, Postfix's commands go by $MAIL_CONFIG, then by their default."""
        self._options = ["-c", str(config_dir)] if config_dir else []

    @property
    def user(self) -> str:
        return self._main["mail_owner"]

    @property
    def queue(self) -> Path:
        return Path(self._main["queue_directory"]) if find_postconf() else _DEFAULT_QUEUE

    @property
    def size_limit(self) -> int:
        return int(size) if (size := self._main["message_size_limit"]).isdecimal() else 0

    @property
    def postmap(self) -> list[str]:
        """The start of the command that queries its tables."""
        return [str(Path(find_postconf() or "").with_name("postmap")), *self._options]

    @cached_property
    def services(self) -> list[list[str]]:
        """The fields of each entry in master.cf."""
        return [line.split() for line in self._run_postconf("-M")]

    def files(self) -> list[Path]:
        values = [*self._main.values(), *self._overrides.values(), *self._restriction_classes.values()]
        tables = filter(None, (source_file(item) for value in values for item in LIST_ITEM.findall(value)))
        folder = Path(self._main["config_directory"])
        return [folder / "main.cf", folder / "master.cf", *filter(Path.is_file, tables)]

    def smtp_listeners(self) -> list[SmtpListener]:
        listeners = []
        for service, kind, _, _, chroot, _, _, program, *_ in self.services:
            if program != "smtpd" or kind not in ("inet", "pass"):
                continue
            value = partial(self._value, f"{service}/{kind}")
            host, _, port = service.rpartition(":")
            milters = self._parse_milters(f"{service}/{kind}", "smtpd_milters", chroot == "y")
            listeners.append(
                SmtpListener(
                    f"{service}/{kind}",
                    host.strip("[]"),
                    25 if kind == "pass" else port_number(port),  # Postscreen passes on port 25's clients.
                    [] if "no_milters" in value("receive_override_options") else milters,
                    value("smtpd_proxy_filter") or value("content_filter"),
                    bool(value("smtpd_proxy_filter")),
                )
            )
        return listeners

    def own_networks(self) -> tuple[Network, ...]:
        networks = []
        for item in LIST_ITEM.findall(self._main["mynetworks"]):
            for key in keys_of(item) or []:
                with suppress(ValueError):  # It is a host's name, or an exception.
                    networks.append(Subnet(key).network)
        return tuple(networks)

    def own_domains(self) -> tuple[set[str], bool]:
        lists = [keys_of(item) for name in _DOMAIN_LISTS for item in LIST_ITEM.findall(self._main[name])]
        domains = (normal_domain(key.lstrip(".")) for keys in lists for key in keys or [])
        return set(filter(None, domains)), None not in lists

    def local_milters(self) -> list[Milter]:
        """Return the milters of mail from the `sendmail` command."""
        return self._parse_milters("", "non_smtpd_milters", chrooted=False)

    def has_bounce_table(self) -> bool:
        return bool(_BOUNCE_ITEM.search(" ".join(self._run_postconf("virtual_alias_maps"))))

    def overrides_milters(self, listener: SmtpListener) -> bool:
        return f"{listener.name}/smtpd_milters" in self._overrides

    def _value(self, service: str, name: str) -> str:
        """Return the service's override from master.cf, or else the value in main.cf."""
        return self._overrides.get(f"{service}/{name}", self._main[name])

    def _parse_milters(self, service: str, name: str, chrooted: bool) -> list[Milter]:
        milters = []
        for item in LIST_ITEM.findall(self._value(service, name)):
            written = next(iter(LIST_ITEM.findall(item.strip("{}"))), "")
            address = address_or_none(written)
            if address and address.path:
                path = address.path.lstrip("/") if chrooted else address.path
                address = SocketAddress(f"unix:{self.queue / path}")
            own_action = _OWN_ACTION.search(item)
            action = own_action[1] if own_action else self._value(service, "milter_default_action")
            milters.append(Milter(written, address, action.lower()))
        return milters

    @cached_property
    def _main(self) -> dict[str, str]:
        return self.read_values(*_PARAMETERS)

    @cached_property
    def _overrides(self) -> dict[str, str]:
        return self.read_values("-P")

    @cached_property
    def _restriction_classes(self) -> dict[str, str]:
        names = LIST_ITEM.findall(self._main["smtpd_restriction_classes"])
        return self.read_values(*names) if names else {}

    def read_values(self, *arguments: str) -> dict[str, str]:
        """Leave out our bounce table, which would make the site's tables seem impossible to list."""
        pairs = (_BOUNCE_ITEM.sub("", line).partition(" =") for line in self._run_postconf(*arguments))
        return {name: value.strip() for name, _, value in pairs}

    def _run_postconf(self, *arguments: str) -> list[str]:
        if not (program := find_postconf()):
            raise SpamicityError("Postfix's `postconf` is not installed")
        command = [program, *self._options, "-x", *arguments]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise SpamicityError(f"`postconf` gave no answer in {_TIMEOUT} seconds") from None
        if done.returncode:
            raise SpamicityError(done.stderr.strip().rpartition("\n")[2] or "`postconf` failed")
        return done.stdout.splitlines()
