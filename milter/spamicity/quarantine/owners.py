"""This module turns a held message's envelope addresses into one copy for each person behind them."""

from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import NamedTuple

from msgspec.structs import replace

from spamicity.mail.address import address_key
from spamicity.people.directory import Directory
from spamicity.people.resolution import Resolution
from spamicity.store.copies import (
    Copy,
    Route,
    read_copies,
    replace_copies,
    unresolved_addresses,
    unresolved_ids,
)
from spamicity.store.held import REVIEWERS, CopyState, HeldIndex

_MESSAGES_PER_TRANSACTION = 500
# When copies merge, the first state here wins: nobody gets mail twice, or loses what they may still want.
_PRECEDENCE = [CopyState.RELEASED, CopyState.HELD, CopyState.CONFIRMED]


class _Share(NamedTuple):
    """A share is the part of one envelope address's mail that one owner decides on."""

    owner: str
    name: str
    source: Copy
    route: Route


def resolve_copies(index: HeldIndex, directory: Directory) -> str:
    """Give each copy an owner. If a table cannot be read, some stay unresolved, and the result says why."""
    keys = {address: address_key(address) for address in unresolved_addresses(index)}
    if not keys:
        return ""
    answers = directory.resolve_many(keys.values())
    known = {address: answers[key] for address, key in keys.items() if not answers[key].is_temporary}
    ids = unresolved_ids(index) if known else []
    for start in range(0, len(ids), _MESSAGES_PER_TRANSACTION):
        with index.writing():
            messages = read_copies(index, ids[start : start + _MESSAGES_PER_TRANSACTION]).values()
            ready = (old for old in messages if all(c.owner is None and c.recipient in known for c in old))
            replace_copies(index, [copy for old in ready for copy in _by_owner(old, known)])
    problem = next((answer.problem for answer in answers.values() if answer.is_temporary), "")
    return problem and f"some held mail is in nobody's digest or link until its owner is known: {problem}"


def _by_owner(unresolved: list[Copy], known: Mapping[str, Resolution]) -> list[Copy]:
    groups: dict[tuple[str, str], list[_Share]] = {}
    for share in _find_shares(unresolved, known):
        groups.setdefault((share.owner, share.name), []).append(share)
    taken = {owner for owner, _ in groups}
    copies = []
    for (owner, name), shares in groups.items():
        if owner == REVIEWERS:
            # The list ann+list@ has the same name as the person ann@, and a message can go to both.
            numbered = (f"others-{number}.{name}" for number in count(1))
            names = chain([name, shares[0].route.address], numbered)
            name = next(each for each in names if each not in taken)
            taken.add(name)
        copies.append(_merge(owner, name, shares, known))
    return copies


def _find_shares(unresolved: list[Copy], known: Mapping[str, Resolution]) -> Iterator[_Share]:
    """Yield the shares. Only the first route to each destination delivers, so nobody gets it twice."""
    reached: set[str] = set()

    def order(copy: Copy) -> tuple[bool, bool, bool]:
        resolution = known[copy.recipient]
        is_shared = bool(resolution.people) and not resolution.is_one_person
        return copy.state is not CopyState.RELEASED, is_shared, copy.recipient != resolution.name

    def reach(*destinations: str) -> tuple[str, ...]:
        new = tuple(each for each in destinations if each not in reached)
        reached.update(new)
        return new

    for copy in sorted(unresolved, key=order):
        address, resolution = copy.recipient, known[copy.recipient]
        name = resolution.name
        if resolution.is_one_person:
            yield _Share(name, name, copy, Route(address, None if reach(name) else ()))
        elif not resolution.people:
            # A list's extensions are commands, so each is a destination of its own.
            if reach(f"<{address}>"):
                yield _Share(REVIEWERS, name, copy, Route(address))
        else:
            for person in resolution.people:
                yield _Share(person, person, copy, Route(address, reach(person)))
            if others := tuple(each for each in resolution.others if reach(f"<{each}>")):
                yield _Share(REVIEWERS, name, copy, Route(address, others))


def _merge(owner: str, name: str, shares: list[_Share], known: Mapping[str, Resolution]) -> Copy:
    sources = [share.source for share in shares]
    return replace(
        min(sources, key=lambda copy: _PRECEDENCE.index(copy.state)),
        recipient=name,
        digested_at=max((copy.digested_at for copy in sources if copy.digested_at), default=None),
        owner=owner,
        routes=tuple(share.route for share in shares),
        aliases=tuple(dict.fromkeys(step for copy in sources for step in known[copy.recipient].path)),
    )
