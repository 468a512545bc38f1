"""This module follows Sendmail's rules for an address: its virtusertable and its aliases.

Only root may run `sendmail -bv` or open the compiled maps, so their source files are read instead.
"""

from typing import NamedTuple

from spamicity.mail.address import MailAddress
from spamicity.mta.sendmail_cf import SendmailConfig
from spamicity.people.aliases import TableSource, parse_targets
from spamicity.people.resolution import CATCH_ALL_NAME, Alias, Kind, Member
from spamicity.people.tables import PASSWD, Tables


class SendmailRules(NamedTuple):
    """The settings that decide where Sendmail takes an address."""

    host: str
    local_domains: set[str]
    virtual_domains: set[str]
    relay_domains: set[str]
    virtual_tables: list[str]
    alias_tables: list[str]

    @property
    def table_names(self) -> list[str]:
        return [PASSWD, *self.virtual_tables, *self.alias_tables]


def read_rules(sendmail: SendmailConfig) -> SendmailRules:
    host = sendmail.host_name
    return SendmailRules(
        host,
        sendmail.domains_in("w") | {host, "localhost"},
        sendmail.domains_in("VirtHost"),
        sendmail.domains_in("R") | sendmail.domains_in("VirtHost"),
        sendmail.map_sources("virtuser"),
        sendmail.alias_files,
    )


class SendmailSource(TableSource):
    """Sendmail's rules for one step of an address's way."""

    def __init__(self, rules: SendmailRules, tables: Tables) -> None:
        super().__init__(tables)
        self._rules = rules

    def virtual_alias(self, address: MailAddress) -> Alias | None:
        found, domain = self._find_virtual_user(address), address.domain
        if not found or found[1].startswith("error:"):
            return None
        (key, value), (user, plus, detail) = found, address.local.partition("+")
        is_catch_all = key[0] in "@+" and "%1" not in value
        value = value.replace("%1", user).replace("%2", detail).replace("%3", plus + detail)
        return Alias(MailAddress(CATCH_ALL_NAME if is_catch_all else user, domain), parse_targets(value, ""))

    def deliver(self, address: MailAddress) -> Alias | Member:
        rules, plain = self._rules, address.without_extension(self.delimiters)
        if (found := self._find_virtual_user(address)) and found[1].startswith("error:"):
            return Member(Kind.UNKNOWN, plain)
        if address.domain and address.domain not in rules.local_domains:
            # A virtual domain's address that has no entry is relayed like any other.
            is_relayed = any(f".{address.domain}".endswith(f".{each}") for each in rules.relay_domains)
            return Member(Kind.PERSON, plain) if is_relayed else Member(Kind.OUTSIDER, address)
        name = self._local_name(plain.local)
        found = self._find(rules.alias_tables, [address.local, f"{plain.local}+*", plain.local])
        if found and (step := self._local_alias(name, found[1], "")):
            return step
        return Member(Kind.PERSON if self._find([PASSWD], [plain.local]) else Kind.UNKNOWN, name)

    def _find_virtual_user(self, address: MailAddress) -> tuple[str, str] | None:
        rules, domain = self._rules, address.domain
        if domain not in rules.local_domains and domain not in rules.virtual_domains:
            return None
        user, plus, _ = address.local.partition("+")
        names = [address.local, f"{user}++", f"{user}+*", user, "++", "+*", ""] if plus else [user, ""]
        return self._find(rules.virtual_tables, [f"{name}@{domain}" for name in names])

    def _local_name(self, user: str) -> MailAddress:
        """A local user has an address in every local domain. Return the one that they go by."""
        name = MailAddress(user, self._rules.host.partition(".")[2])
        alias = self.virtual_alias(name)
        has_entry = self._find_virtual_user(name)
        is_theirs = name.domain in self._rules.local_domains and (
            not has_entry or (alias and alias.targets == [(user, "")])
        )
        return name if is_theirs else name._replace(domain=self._rules.host)
