"""Postfix's settings, as its own `postconf` reads them."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from spamicity.admin.mta.listeners import (
    Milter,
    Obstacle,
    SmtpListener,
    address_or_none,
    incoming,
    milters_on,
    port_number,
    reachable,
)
from spamicity.admin.mta.tables import LIST_ITEM, keys_of, routing_action, source_file
from spamicity.mail.address import normal_domain
from spamicity.mail.received import Network
from spamicity.quarantine.digest import HELO_NAME
from spamicity.settings.values import SocketAddress, Subnet
from spamicity.util.errors import SpamicityError

USUAL_QUEUE = Path("/var/spool/postfix")

_OWN_ACTION = re.compile(r"default_action\s*=\s*(\w+)")
_DOMAIN_LISTS = ("mydestination", "relay_domains", "virtual_alias_domains", "virtual_mailbox_domains")
_RESTRICTIONS = [
    f"smtpd_{stage}_restrictions"
    for stage in ("client", "helo", "sender", "relay", "recipient", "data", "end_of_data")
]
# These decide where a listener's mail goes, so the release listener needs the same values.
_ROUTING = ("content_filter", "smtpd_proxy_filter", "cleanup_service_name", "receive_override_options")
_NOT_ROUTING = ("no_milters", "no_unknown_recipient_checks")
_PARAMETERS = (
    *_DOMAIN_LISTS,
    *_RESTRICTIONS,
    *_ROUTING,
    *"""config_directory local_header_rewrite_clients mail_owner message_size_limit milter_default_action
    mynetworks non_smtpd_milters queue_directory recipient_delimiter smtpd_authorized_xforward_hosts
    smtpd_milters smtpd_restriction_classes""".split(),
)
_TIMEOUT = 20


def postconf_path() -> str | None:
    return shutil.which("postconf", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/local/sbin")


def _own_host(host: str) -> str:
    """Return the address from which this host connects to a listener on `host`, in Postfix's spelling."""
    return (
        f"[{host}]"
        if ":" in host
        else "127.0.0.1"
        if host.startswith(("127.", "localhost")) or not host
        else host
    )


class Postfix:
    name = "Postfix"
    fail_open = "in smtpd_milters, write ours as { ADDRESS, default_action=accept }"
    unhook = "add `-o smtpd_milters=` to its entry in master.cf"

    def __init__(self, config_dir: Path | None = None) -> None:
        """Without `config_dir`, Postfix's commands go by $MAIL_CONFIG, then by their default."""
        self._options = ["-c", str(config_dir)] if config_dir else []
        self._postconf = shlex.join(["postconf", *self._options])
        self.reload = shlex.join(["postfix", *self._options, "reload"])

    @property
    def user(self) -> str:
        return self._main["mail_owner"]

    @property
    def queue(self) -> Path:
        return Path(self._main["queue_directory"]) if postconf_path() else USUAL_QUEUE

    @property
    def delimiters(self) -> str:
        return self._main["recipient_delimiter"]

    @property
    def size_limit(self) -> int:
        return int(size) if (size := self._main["message_size_limit"]).isdecimal() else 0

    def files(self) -> list[Path]:
        values = [*self._main.values(), *self._overrides.values(), *self._restriction_classes.values()]
        tables = filter(None, (source_file(item) for value in values for item in LIST_ITEM.findall(value)))
        folder = Path(self._main["config_directory"])
        return [folder / "main.cf", folder / "master.cf", *filter(Path.is_file, tables)]

    def smtp_listeners(self) -> list[SmtpListener]:
        smtp_listeners = []
        for service, kind, _, _, chroot, _, _, program, *_ in map(str.split, self._ask("-M")):
            if program != "smtpd" or kind not in ("inet", "pass"):
                continue
            value = partial(self._value, f"{service}/{kind}")
            host, _, port = service.rpartition(":")
            milters = self._parse_milters(
                value("smtpd_milters"), value("milter_default_action"), chroot == "y"
            )
            smtp_listeners.append(
                SmtpListener(
                    f"{service}/{kind}",
                    host.strip("[]"),
                    25 if kind == "pass" else port_number(port),  # Postscreen passes on port 25's clients.
                    [] if "no_milters" in value("receive_override_options") else milters,
                    value("smtpd_proxy_filter") or value("content_filter"),
                    bool(value("smtpd_proxy_filter")),
                )
            )
        return smtp_listeners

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

    def obstacles(
        self, smtp_listener: SmtpListener, release: SmtpListener | None, harmless: Collection[str]
    ) -> Iterator[Obstacle]:
        yield from milters_on(self, release)
        restrictions = [self._value(smtp_listener.name, name) for name in _RESTRICTIONS]
        for table in LIST_ITEM.findall(" ".join([*restrictions, *self._restriction_classes.values()])):
            if table not in harmless and (action := routing_action(table)):
                problem = f"{table} has a {action} action, which a release could go around"
                yield Obstacle(problem, (f'if that does no harm, add "{table}" to mta.harmless_tables',))
        if not release:
            return
        differences = {
            name: (wanted, f"its {name} is not that of {smtp_listener.name}")
            for name in _ROUTING
            if (wanted := self._routing(smtp_listener.name, name)) != self._routing(release.name, name)
        }
        if self._value(release.name, "local_header_rewrite_clients"):
            differences["local_header_rewrite_clients"] = "", "it rewrites their headers"
        if smtp_listener.filter and not self._value(release.name, "smtpd_authorized_xforward_hosts"):
            differences["smtpd_authorized_xforward_hosts"] = (
                _own_host(release.host),
                "the content filter would take them for our own",
            )
        for name, (wanted, cause) in differences.items():
            fix = self._override(release.name, {name: wanted}), self.reload
            yield Obstacle(f"the release listener would not deliver messages as they came: {cause}", fix)

    def local_milters(self) -> list[Milter]:
        """The milters of mail from the `sendmail` command."""
        return self._parse_milters(
            self._main["non_smtpd_milters"], self._main["milter_default_action"], False
        )

    def overrides_milters(self, smtp_listener: SmtpListener) -> bool:
        return f"{smtp_listener.name}/smtpd_milters" in self._overrides

    def milter_lines(self, listener: SocketAddress, release: SocketAddress) -> list[str]:
        ours = re.sub(r'(["$`\\])', r"\\\1", f"{{ {self.spelling(listener)}, default_action=accept }}")
        if after := self._after_proxy_filter(release):
            milters = ", ".join(
                [
                    *(entry.written for entry in after.milters),
                    f"{{ {self.spelling(listener)}, default_action=accept }}",
                ]
            )
            options = self._routing(after.name, "receive_override_options")
            return [
                f"{self._postconf} -e {shlex.quote(f'milters_after_filter = {milters}')}",
                self._override(
                    after.name,
                    {
                        "smtpd_milters": "$milters_after_filter",
                        "receive_override_options": f"no_unknown_recipient_checks,{options}".rstrip(","),
                    },
                ),
            ]
        return [f'{self._postconf} -e "smtpd_milters = $({self._postconf} -h smtpd_milters) {ours}"']

    def release_lines(self, route: SocketAddress) -> list[str]:
        service = route.host_port
        options = {
            "local_header_rewrite_clients": "",
            "smtpd_authorized_xforward_hosts": _own_host(route.host),
            **self._routing_overrides(route),
        }
        return [
            f"{self._postconf} -M '{service}/inet = {service} inet n - n - - smtpd -o smtpd_milters='",
            self._override(f"{service}/inet", options),
            self.digest_guard(route),
        ]

    def digest_guard(self, route: SocketAddress) -> str:
        rule = f"check_helo_access,inline:{{{HELO_NAME}=reject_unauth_destination}}"
        # Without the delay, the rule would run before there is a recipient to check.
        options = {"smtpd_helo_restrictions": rule, "smtpd_delay_reject": "yes"}
        return self._override(f"{route.host_port}/inet", options)

    def spelling(self, listener: SocketAddress) -> str:
        """A path relative to the queue works with a chroot and without one."""
        if listener.path and Path(listener.path).is_relative_to(self.queue):
            return f"unix:{Path(listener.path).relative_to(self.queue)}"
        return str(reachable(listener))

    def _routing_overrides(self, route: SocketAddress) -> dict[str, str]:
        """Return where incoming mail's listener differs from main.cf in where it sends mail."""
        smtp_listeners = self._smtp_listeners_but(route)
        first = min(smtp_listeners, key=lambda each: (each.port != 25, not each.filter), default=None)
        if not (first := self._after_proxy_filter(route) or first):
            return {}
        wanted = {name: self._routing(first.name, name) for name in _ROUTING}
        return {name: value for name, value in wanted.items() if value != self._routing("", name)}

    def _after_proxy_filter(self, release: SocketAddress) -> SmtpListener | None:
        """With `smtpd_proxy_filter`, milters see a message only where the filter hands it back."""
        smtp_listeners = self._smtp_listeners_but(release)
        if not any(each.filters_before_queue for each in incoming(smtp_listeners)):
            return None
        return next((each for each in smtp_listeners if each.may_follow_filter), None)

    def _smtp_listeners_but(self, release: SocketAddress) -> list[SmtpListener]:
        try:
            return [each for each in self.smtp_listeners() if not each.answers_at(release)]
        except SpamicityError:
            return []  # `init` prints its lines even where Postfix is yet to be set up.

    def _routing(self, service: str, name: str) -> str:
        items = LIST_ITEM.findall(self._value(service, name))
        return ",".join(sorted(item for item in items if item not in _NOT_ROUTING))

    def _override(self, service: str, options: dict[str, str]) -> str:
        return f"{self._postconf} -P " + " ".join(
            shlex.quote(f"{service}/{name}={value}") for name, value in options.items()
        )

    def _value(self, service: str, name: str) -> str:
        return self._overrides.get(f"{service}/{name}", self._main[name])

    def _parse_milters(self, milters: str, action: str, chrooted: bool) -> list[Milter]:
        return [self._parse_milter(item, action, chrooted) for item in LIST_ITEM.findall(milters)]

    def _parse_milter(self, item: str, action: str, chrooted: bool) -> Milter:
        written = next(iter(LIST_ITEM.findall(item.strip("{}"))), "")
        address = address_or_none(written)
        if address and address.path:
            address = SocketAddress(
                f"unix:{self.queue / (address.path.lstrip('/') if chrooted else address.path)}"
            )
        own_action = _OWN_ACTION.search(item)
        return Milter(written, address, (own_action[1] if own_action else action).lower())

    @cached_property
    def _main(self) -> dict[str, str]:
        return self._values(*_PARAMETERS)

    @cached_property
    def _overrides(self) -> dict[str, str]:
        return self._values("-P")

    @cached_property
    def _restriction_classes(self) -> dict[str, str]:
        names = LIST_ITEM.findall(self._main["smtpd_restriction_classes"])
        return self._values(*names) if names else {}

    def _values(self, *arguments: str) -> dict[str, str]:
        pairs = (line.partition(" =") for line in self._ask(*arguments))
        return {name: value.strip() for name, _, value in pairs}

    def _ask(self, *arguments: str) -> list[str]:
        if not (program := postconf_path()):
            raise SpamicityError("Postfix's `postconf` is not installed")
        command = [program, *self._options, "-x", *arguments]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise SpamicityError(f"`postconf` gave no answer in {_TIMEOUT} seconds") from None
        if done.returncode:
            raise SpamicityError(done.stderr.strip().rpartition("\n")[2] or "`postconf` failed")
        return done.stdout.splitlines()
