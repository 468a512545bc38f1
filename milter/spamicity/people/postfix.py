"""This module follows Postfix's rules for an address: virtual(5), transport(5) and local(8)."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spamicity.mail.address import MailAddress, normal_domain
from spamicity.mta.postconf import PostfixConfig
from spamicity.mta.tables import LIST_ITEM, keys_of, source_file
from spamicity.people.aliases import TableSource, parse_targets
from spamicity.people.resolution import CATCH_ALL_NAME, Alias, Kind, Member
from spamicity.people.tables import PASSWD, Tables

_DOMAIN_LISTS = ("mydestination", "virtual_alias_domains", "virtual_mailbox_domains", "relay_domains")
_TABLE_LISTS = (
    "virtual_alias_maps",
    "virtual_mailbox_maps",
    "alias_maps",
    "local_recipient_maps",
    "transport_maps",
)
_MAILBOX_TRANSPORTS = ("virtual_transport", "local_transport", "mailbox_transport", "relay_transport")
_NAMES = ("mydomain", "myorigin", "myhostname", "recipient_delimiter", "luser_relay")
_PATTERN_TYPES = ("regexp:", "pcre:", "tcp:", "socketmap:")


class PostfixRules(NamedTuple):
    """The settings that decide where Postfix takes an address."""

    values: dict[str, str]
    tables: dict[str, list[str]]  # These are the tables that each setting names.
    domains: dict[str, list[str]]  # These are the domains that each list names directly.
    commands: dict[str, str]  # This is the program behind each transport in master.cf.

    @property
    def table_names(self) -> list[str]:
        return [PASSWD, *(table for tables in self.tables.values() for table in tables)]


def read_rules(postfix: PostfixConfig) -> PostfixRules:
    values = postfix.read_values(*_DOMAIN_LISTS, *_TABLE_LISTS, *_MAILBOX_TRANSPORTS, *_NAMES)
    if values["myorigin"].startswith("/"):  # Debian names a file that holds it.
        values["myorigin"] = Path(values["myorigin"]).read_text().strip()
    items = {name: LIST_ITEM.findall(values[name]) for name in _DOMAIN_LISTS + _TABLE_LISTS}
    return PostfixRules(
        values | {name: normal_domain(values[name]) or "" for name in ("mydomain", "myorigin", "myhostname")},
        {name: [each.removeprefix("proxy:") for each in items[name] if ":" in each] for name in items},
        {
            name: [key.lower() for each in items[name] if ":" not in each for key in keys_of(each) or []]
            for name in _DOMAIN_LISTS
        },
        {service[0]: service[7] for service in postfix.services},
    )


class PostfixSource(TableSource):
    """Postfix's rules for one step of an address's way."""

    def __init__(self, rules: PostfixRules, tables: Tables) -> None:
        super().__init__(tables)
        self._rules, self._origin = rules, rules.values["myorigin"]
        self.delimiters = rules.values["recipient_delimiter"]

    def virtual_alias(self, address: MailAddress) -> Alias | None:
        address = address._replace(domain=address.domain or self._origin)
        is_local = address.domain == self._origin or self._is_in("mydestination", address.domain)
        bare_names = [address.local, self._plain(address).local] if is_local else []
        if not (found := self._find_address("virtual_alias_maps", address, bare_names)):
            return None
        key, value = found
        if value.startswith("@"):  # An alias domain keeps the local part.
            return Alias(self._plain(address), parse_targets(address.local + value, self._origin))
        return Alias(self._name_for(key, address), parse_targets(value, self._origin))

    def deliver(self, address: MailAddress) -> Alias | Member:
        address = address._replace(domain=address.domain or self._origin)
        plain = self._plain(address)
        own = self._find_address("transport_maps", address, [], has_catch_all=False)
        if own and self._is_program(own[1], ("smtp", "local", "virtual")):
            return Member(Kind.PROGRAM, plain)
        member = self._deliver_by_class(address)
        if isinstance(member, Member) and member.kind is not Kind.PERSON:
            parents = [
                "." + ".".join(address.domain.split(".")[at:])
                for at in range(1, address.domain.count(".") + 1)
            ]
            route = self._find(self._rules.tables["transport_maps"], [address.domain, *parents])
            if route and self._is_program(route[1], ("smtp",)):
                return Member(Kind.PROGRAM, plain)
        return member

    def spell(self, address: MailAddress) -> str:
        """Postfix knows an international domain only in the spelling that its tables have."""
        known = (
            each
            for each in _spellings(address.domain)
            if any(self._lists(name, each) for name in _DOMAIN_LISTS)
        )
        return str(address._replace(domain=next(known, address.domain)))

    def _deliver_by_class(self, address: MailAddress) -> Alias | Member:
        plain = self._plain(address)
        if self._is_in("mydestination", address.domain):
            return self._deliver_locally(address)
        if self._is_in("virtual_mailbox_domains", address.domain):
            if not self._rules.tables["virtual_mailbox_maps"]:
                return Member(Kind.PERSON, plain)  # Only the mailbox server knows its users.
            found = self._find_address("virtual_mailbox_maps", address, [])
            return (
                Member(Kind.PERSON, self._name_for(found[0], address))
                if found
                else Member(Kind.UNKNOWN, plain)
            )
        if self._is_in("virtual_alias_domains", address.domain):
            return Member(Kind.UNKNOWN, plain)
        labels = address.domain.split(".")
        is_relayed = any(self._is_in("relay_domains", ".".join(labels[at:])) for at in range(len(labels)))
        return Member(Kind.PERSON, plain) if is_relayed else Member(Kind.OUTSIDER, address)

    def _deliver_locally(self, address: MailAddress) -> Alias | Member:
        tables, user = self._rules.tables, self._plain(address).local
        if found := self._find(tables["alias_maps"], [address.local, user]):
            name = self._local_name(found[0], address.domain)
            if step := self._local_alias(name, found[1], self._origin):
                return step
        # With `luser_relay` that list is empty, and Postfix sends the mail of any other name on.
        relay = self._rules.values["luser_relay"]
        users = [PASSWD] if relay else tables["local_recipient_maps"]
        if not users or self._find(users, [user, f"{user}@{address.domain}"]):
            return Member(Kind.PERSON, self._local_name(user, address.domain))
        if relay and "$" not in relay:
            return Alias(address._replace(local=CATCH_ALL_NAME), parse_targets(relay, self._origin))
        return Member(Kind.UNKNOWN, self._plain(address))

    def _local_name(self, user: str, otherwise: str) -> MailAddress:
        """A local user has an address in every local domain. Return the one that they go by."""
        values = self._rules.values
        for domain in (
            values["mydomain"],
            self._origin,
            values["myhostname"],
            *self._rules.domains["mydestination"],
        ):
            name = MailAddress(user, domain)
            if self._is_in("mydestination", domain):
                alias = self.virtual_alias(name)
                if not alias or all(
                    each.local == user and self._is_in("mydestination", each.domain) for each in alias.targets
                ):
                    return name
        return MailAddress(user, otherwise)

    def _find_address(
        self, setting: str, address: MailAddress, bare_names: list[str], has_catch_all: bool = True
    ) -> tuple[str, str] | None:
        """Postfix gives a table of patterns only the whole address, and the others its parts too."""
        tables = self._rules.tables[setting]
        domains = _spellings(address.domain)
        whole, plain = (
            [str(each._replace(domain=domain)) for domain in domains]
            for each in (address, self._plain(address))
        )
        parts = [*plain, *bare_names, *(f"@{domain}" for domain in domains if has_catch_all)]
        keyed = [table for table in tables if not table.startswith(_PATTERN_TYPES)]
        return self._find(tables, whole) or self._find(keyed, parts)

    def _name_for(self, key: str, address: MailAddress) -> MailAddress:
        if key.startswith("@"):
            return address._replace(local=CATCH_ALL_NAME)
        return self._plain(address)

    def _is_program(self, transport: str, harmless_commands: tuple[str, ...]) -> bool:
        """Return whether an entry of transport(5) leads elsewhere than to a mailbox or another MTA."""
        name, _, next_hop = transport.partition(":")
        usual = [self._rules.values[each].partition(":") for each in _MAILBOX_TRANSPORTS]
        is_usual = any(name == each and next_hop in ("", hop) for each, _, hop in usual)
        return bool(name) and not is_usual and self._rules.commands.get(name) not in harmless_commands

    def _is_in(self, setting: str, domain: str) -> bool:
        return any(self._lists(setting, each) for each in _spellings(domain))

    def _lists(self, setting: str, domain: str) -> bool:
        return domain in self._rules.domains[setting] or bool(
            self._find(self._rules.tables[setting], [domain])
        )

    def _plain(self, address: MailAddress) -> MailAddress:
        return address.without_extension(self.delimiters)


def _spellings(domain: str) -> list[str]:
    if "xn--" in domain:
        import idna  # It is slow to import, and few domains need it.

        with suppress(UnicodeError):
            return [domain, idna.decode(domain)]
    return [domain]


def table_files(rules: PostfixRules) -> Iterator[Path]:
    """Yield the files whose change shows that a table has changed: its source, and what `postmap` makes."""
    for source in filter(None, map(source_file, rules.table_names)):
        yield from (Path(f"{source}{suffix}") for suffix in ("", ".db", ".lmdb", ".cdb"))
