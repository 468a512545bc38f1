"""This module follows an address through its aliases, to the people, outsiders and programs behind it."""

import re
from enum import Enum
from typing import NamedTuple, Protocol

from spamicity.mail.address import MailAddress

# Postfix's own limit is the same: virtual_alias_expansion_limit.
MAX_MEMBERS = 1000
MAX_DEPTH = 30
# The person behind a catch-all that leaves the site has no address here. This one reaches them too.
CATCH_ALL_NAME = "catch-all"

_SRS = re.compile(r"srs[01][=+-]")


class Kind(Enum):
    """What an address is in the end. Each value completes the sentence "ADDRESS is ..."."""

    PERSON = "a person"
    OUTSIDER = "outside the site"
    PROGRAM = "a list or a program"
    RETURN_PATH = "the return path of forwarded mail (SRS)"
    UNKNOWN = "in none of the MTA's tables"


class Member(NamedTuple):
    """One end of an address's mail."""

    kind: Kind
    address: MailAddress
    path: tuple[MailAddress, ...] = ()  # The mail gets here through these addresses.


class Alias(NamedTuple):
    """An entry in an alias table. Its name is the address without an extension that the table ignored."""

    name: MailAddress
    targets: list[MailAddress]


class Unresolvable(Exception):
    """The aliases of an address loop, or are too many."""


class AliasSource(Protocol):
    """An MTA's rules for one step of an address's way."""

    delimiters: str

    def virtual_alias(self, address: MailAddress) -> Alias | None:
        """Return the alias that applies before the MTA chooses how to deliver."""

    def deliver(self, address: MailAddress) -> Alias | Member:
        """Return where delivery takes the mail: to its end, or on through a local alias."""


class Resolution(NamedTuple):
    """Who gets the mail of one address. People go by the address of their own mailbox."""

    name: str  # This is the one person's name, or else the address without its extension.
    people: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # These members of a shared alias are no people of the site.
    problem: str = ""  # This says why the reviewer decides for some or all of its mail.
    path: tuple[str, ...] = ()  # All of its mail goes through these addresses, so their policies apply.
    is_temporary: bool = False  # A table could not be read, so nothing is known yet.

    @property
    def is_one_person(self) -> bool:
        return len(self.people) == 1 and not self.problem


def resolve(
    address: MailAddress, source: AliasSource, named: dict[MailAddress, MailAddress], max_members: int
) -> Resolution:
    """`named` gives the person for each address in the `people` setting, which overrides the tables."""
    plain = address.without_extension(source.delimiters)
    own_path = tuple(dict.fromkeys(map(str, (address, plain))))
    try:
        members = _Expansion(source, named, max_members).expand(address, ())
    except Unresolvable as error:
        return Resolution(str(plain), problem=f"{address} {error}", path=own_path)
    people = tuple(dict.fromkeys(str(each.address) for each in members if each.kind is Kind.PERSON))
    others = [each for each in members if each.kind is not Kind.PERSON]
    everywhere = [step for step in members[0].path if all(step in each.path for each in members)]
    path = tuple(dict.fromkeys([*own_path, *map(str, everywhere)]))
    if len(people) == 1 and not others:
        return Resolution(people[0], people, path=tuple(dict.fromkeys([*path, *people])))
    if len(members) > max_members:
        return Resolution(str(plain), problem=f"{address} has more than {max_members:,} members", path=path)
    problem = f"{others[0].address} is {others[0].kind.value}" if others else ""
    names = tuple(dict.fromkeys(str(each.address) for each in others)) if people else ()
    return Resolution(str(plain), people, names, problem, path)


class _Expansion:
    def __init__(self, source: AliasSource, named: dict[MailAddress, MailAddress], max_members: int) -> None:
        self._source, self._named, self._max_members = source, named, max_members
        self._steps = 0

    def expand(self, address: MailAddress, path: tuple[MailAddress, ...]) -> list[Member]:
        self._steps += 1
        if self._steps > 3 * self._max_members + MAX_DEPTH:
            raise Unresolvable(f"has more than {self._max_members:,} members")
        if address in path or len(path) > MAX_DEPTH:
            raise Unresolvable(f"leads to an alias loop at {address}")
        plain = address.without_extension(self._source.delimiters)
        through = (*path, address)
        if person := self._named.get(address) or self._named.get(plain):
            return [Member(Kind.PERSON, person, (*through, plain))]
        if _SRS.match(address.local):
            return [Member(Kind.RETURN_PATH, address, through)]
        alias = self._source.virtual_alias(address)
        # An alias that names itself delivers to that mailbox, and is not expanded again.
        if alias and not (address in alias.targets or alias.name in alias.targets):
            return self._follow(alias, through)
        step = self._source.deliver(address)
        members = self._follow(step, through) if isinstance(step, Alias) else [self._end(step, through)]
        if alias:
            # The mailbox keeps a copy and forwards one. Its owner's link would be forwarded too.
            forwards = self._expand_all(
                [each for each in alias.targets if each not in (address, alias.name)], through
            )
            strangers = [each.kind for each in forwards if each.kind is not Kind.PERSON]
            if strangers not in ([], [Kind.OUTSIDER]):
                return [Member(Kind.PROGRAM, plain, through)]
        return members

    def _follow(self, alias: Alias, path: tuple[MailAddress, ...]) -> list[Member]:
        if len(alias.targets) > self._max_members:
            return [Member(Kind.PROGRAM, alias.name, (*path, alias.name))]
        members = self._expand_all(alias.targets, path)
        if [each.kind for each in members] == [Kind.OUTSIDER]:
            members = [Member(Kind.PERSON, alias.name, path)]  # One forward is that person's own.
        at = len(path)
        return [each._replace(path=(*each.path[:at], alias.name, *each.path[at:])) for each in members]

    def _expand_all(self, targets: list[MailAddress], path: tuple[MailAddress, ...]) -> list[Member]:
        members: list[Member] = []
        for target in dict.fromkeys(targets):
            members += self.expand(target, path)
        return members

    def _end(self, member: Member, path: tuple[MailAddress, ...]) -> Member:
        address = (
            self._named.get(member.address, member.address) if member.kind is Kind.PERSON else member.address
        )
        return Member(member.kind, address, (*path, member.address))
