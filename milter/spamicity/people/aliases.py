"""This module has what the alias tables of Postfix and Sendmail have in common."""

import re
from collections.abc import Iterable
from email.utils import getaddresses
from functools import lru_cache

from spamicity.mail.address import MailAddress, parse_address
from spamicity.people.resolution import MAX_MEMBERS, Alias, Kind, Member, Unresolvable
from spamicity.people.tables import Question, Tables

_DELIVERY = re.compile(r'(?:^|,)\s*"?(?:[|/]|:include:)', re.IGNORECASE)


class TableSource:
    """The base of an MTA's alias rules. One is made for each address, and notes what it could not look up."""

    delimiters = "+"

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self.unanswered: set[Question] = set()

    def virtual_alias(self, address: MailAddress) -> Alias | None:
        return None

    def deliver(self, address: MailAddress) -> Alias | Member:
        """With no MTA to ask, each address is a person's."""
        return Member(Kind.PERSON, address.without_extension(self.delimiters))

    def spell(self, address: MailAddress) -> str:
        """Return the address as the MTA knows it."""
        return str(address)

    def _find(self, tables: Iterable[str], keys: Iterable[str]) -> tuple[str, str] | None:
        """Return the first key that any of the tables has, with its value."""
        for key in keys:
            for table in tables:
                if value := self._tables.look_up(table, key, self.unanswered):
                    return key, value
        return None

    def _local_alias(self, name: MailAddress, value: str, domain: str) -> Alias | Member | None:
        """Read an entry of aliases(5). Return None if it delivers to the user of that name."""
        if _DELIVERY.search(value):  # A command, a file or a list cannot be addressed apart from the rest.
            return Member(Kind.PROGRAM, name)
        targets = parse_targets(value.replace("\\", ""), domain)
        if MailAddress(name.local, domain) not in targets and name not in targets:
            return Alias(name, targets)
        return None if len(targets) <= 2 else Member(Kind.PROGRAM, name)


@lru_cache(maxsize=1024)
def parse_targets(value: str, domain: str) -> list[MailAddress]:
    """Read an alias's list of addresses. A bare name is in `domain`."""
    if value.count("@") > MAX_MEMBERS or value.count(",") > MAX_MEMBERS:
        raise Unresolvable(f"has more than {MAX_MEMBERS:,} members")
    is_plain = not re.search(r'["(<]', value)  # Postfix also takes white space between plain addresses.
    items = value.replace(",", " ").split() if is_plain else [address for _, address in getaddresses([value])]
    targets = list(map(parse_address, items))
    if not targets or None in targets:
        raise Unresolvable(f"leads to an alias that cannot be read: {value[:100]}")
    return [each._replace(domain=each.domain or domain) for each in targets if each]
