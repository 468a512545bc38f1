"""This module judges Postfix's configuration, and gives the commands that add what Spamicity needs."""

import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from spamicity.mta.listeners import Obstacle, SmtpListener, incoming, milters_on, reachable
from spamicity.mta.postconf import BOUNCE_TABLE, RESTRICTION_LISTS, ROUTING_PARAMETERS, PostfixConfig
from spamicity.mta.tables import LIST_ITEM, routing_action
from spamicity.quarantine.digest import HELO_NAME
from spamicity.quarantine.digest.bounces import RETURN_PATH_START, ROUTE_DOMAIN
from spamicity.settings.values import SocketAddress
from spamicity.util.errors import SpamicityError

# These receive_override_options do not change where mail goes.
_IRRELEVANT_OPTIONS = ("no_milters", "no_unknown_recipient_checks")


class Postfix(PostfixConfig):
    """This is Postfix as an `Mta`."""

    name = "Postfix"
    fail_open = "in smtpd_milters, write ours as { ADDRESS, default_action=accept }"
    remove_milters = "add `-o smtpd_milters=` to its entry in master.cf"

    def __init__(self, config_dir: Path | None = None) -> None:
        super().__init__(config_dir)
        self._postconf = shlex.join(["postconf", *self._options])
        self.reload = shlex.join(["postfix", *self._options, "reload"])

    def obstacles(
        self, listener: SmtpListener, release: SmtpListener | None, harmless: Collection[str]
    ) -> Iterator[Obstacle]:
        yield from milters_on(self, release)
        restrictions = [self._value(listener.name, name) for name in RESTRICTION_LISTS]
        for table in LIST_ITEM.findall(" ".join([*restrictions, *self._restriction_classes.values()])):
            if table not in harmless and (action := routing_action(table)):
                problem = f"{table} has a {action} action, which a release could go around"
                yield Obstacle(problem, (f'if that does no harm, add "{table}" to mta.harmless_tables',))
        if not release:
            return
        differences = {
            name: (wanted, f"its {name} is not that of {listener.name}")
            for name in ROUTING_PARAMETERS
            if (wanted := self._routing(listener.name, name)) != self._routing(release.name, name)
        }
        if self._value(release.name, "local_header_rewrite_clients"):
            differences["local_header_rewrite_clients"] = "", "it rewrites their headers"
        if listener.filter and not self._value(release.name, "smtpd_authorized_xforward_hosts"):
            cause = "the content filter would take them for our own"
            differences["smtpd_authorized_xforward_hosts"] = _source_address(release.host), cause
        for name, (wanted, cause) in differences.items():
            fix = self._override_command(release.name, {name: wanted}), self.reload
            yield Obstacle(f"the release listener would not deliver messages as they came: {cause}", fix)

    def milter_lines(self, ours: SocketAddress, release: SocketAddress) -> list[str]:
        item = f"{{ {self.spelling(ours)}, default_action=accept }}"
        if after := self._after_proxy_filter(release):
            milters = ", ".join([*(milter.written for milter in after.milters), item])
            options = self._routing(after.name, "receive_override_options")
            overrides = {
                "smtpd_milters": "$milters_after_filter",
                "receive_override_options": f"no_unknown_recipient_checks,{options}".rstrip(","),
            }
            define = f"{self._postconf} -e {shlex.quote(f'milters_after_filter = {milters}')}"
            return [define, self._override_command(after.name, overrides)]
        escaped = re.sub(r'(["$`\\])', r"\\\1", item)  # It goes between the shell's double quotes.
        return [f'{self._postconf} -e "smtpd_milters = $({self._postconf} -h smtpd_milters) {escaped}"']

    def release_lines(self, release: SocketAddress) -> list[str]:
        service = release.host_port
        options = {
            "local_header_rewrite_clients": "",
            "smtpd_authorized_xforward_hosts": _source_address(release.host),
            **self._routing_overrides(release),
        }
        return [
            f"{self._postconf} -M '{service}/inet = {service} inet n - n - - smtpd -o smtpd_milters='",
            self._override_command(f"{service}/inet", options),
            self.digest_guard(release),
        ]

    def digest_guard(self, release: SocketAddress) -> str:
        rule = f"check_helo_access,inline:{{{HELO_NAME}=reject_unauth_destination}}"
        # Without the delay, the rule would run before there is a recipient to check.
        options = {"smtpd_helo_restrictions": rule, "smtpd_delay_reject": "yes"}
        return self._override_command(f"{release.host_port}/inet", options)

    def bounce_lines(self, ours: SocketAddress) -> list[str]:
        """The alias also makes each return path a known address, so smtpd takes mail from it and for it."""
        alias = f"/^{RETURN_PATH_START.replace('.', '[.]')}([0-9a-f]+)@/ $1@{ROUTE_DOMAIN}"
        tables = {
            "virtual_alias_maps": rf"regexp:\$config_directory/{BOUNCE_TABLE}",
            "transport_maps": _bounce_transport(ours),
        }
        return [
            f"echo '{alias}' > \"$({self._postconf} -h config_directory)/{BOUNCE_TABLE}\"",
            *(
                f'{self._postconf} -e "{name} = {table} $({self._postconf} -h {name})"'
                for name, table in tables.items()
            ),
        ]

    def routes_bounces_to(self, ours: SocketAddress) -> bool:
        transports = LIST_ITEM.findall(self.read_values("transport_maps")["transport_maps"])
        first = next((each for each in transports if ROUTE_DOMAIN in each), None)
        return first == _bounce_transport(ours) and self.has_bounce_table()

    def spelling(self, address: SocketAddress) -> str:
        """Return it as main.cf should have it. A path relative to the queue also works in a chroot."""
        if address.path and Path(address.path).is_relative_to(self.queue):
            return f"unix:{Path(address.path).relative_to(self.queue)}"
        return str(reachable(address))

    def _routing_overrides(self, release: SocketAddress) -> dict[str, str]:
        """Return where incoming mail's listener differs from main.cf in where it sends mail."""
        listeners = self._listeners_except(release)
        first = min(listeners, key=lambda each: (each.port != 25, not each.filter), default=None)
        if not (first := self._after_proxy_filter(release) or first):
            return {}
        wanted = {name: self._routing(first.name, name) for name in ROUTING_PARAMETERS}
        return {name: value for name, value in wanted.items() if value != self._routing("", name)}

    def _after_proxy_filter(self, release: SocketAddress) -> SmtpListener | None:
        """With `smtpd_proxy_filter`, milters see a message only where the filter hands it back."""
        listeners = self._listeners_except(release)
        if not any(each.filters_before_queue for each in incoming(listeners)):
            return None
        return next((each for each in listeners if each.may_follow_filter), None)

    def _listeners_except(self, release: SocketAddress) -> list[SmtpListener]:
        try:
            return [each for each in self.smtp_listeners() if not each.answers_at(release)]
        except SpamicityError:
            return []  # `init` prints its lines even where Postfix is yet to be set up.

    def _routing(self, service: str, name: str) -> str:
        items = LIST_ITEM.findall(self._value(service, name))
        return ",".join(sorted(item for item in items if item not in _IRRELEVANT_OPTIONS))

    def _override_command(self, service: str, options: dict[str, str]) -> str:
        return f"{self._postconf} -P " + " ".join(
            shlex.quote(f"{service}/{name}={value}") for name, value in options.items()
        )


def _bounce_transport(ours: SocketAddress) -> str:
    target = reachable(ours)
    return f"inline:{{{ROUTE_DOMAIN}=lmtp:inet:[{target.host}]:{target.port}}}"


def _source_address(host: str) -> str:
    """Return the address from which this host connects to a listener on `host`, in Postfix's spelling."""
    if ":" in host:
        return f"[{host}]"
    return "127.0.0.1" if host.startswith(("127.", "localhost")) or not host else host
