"""This module says to which addresses a held copy is released, and with which DSN options."""

from collections.abc import Iterator
from typing import NamedTuple

from spamicity.people.directory import Directory
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.envelope import Envelope
from spamicity.store.copies import Copy, Route
from spamicity.util.errors import SpamicityError

_MAX_ORCPT_LENGTH = 500  # RFC 3461, 4.2.


class Destination(NamedTuple):
    """This is one delivery of a release, with the route and the alias's member that it is for."""

    recipient: Recipient
    route: Route
    member: str | None = None


def find_destinations(directory: Directory, envelope: Envelope, copy: Copy) -> Iterator[Destination]:
    """The tables are asked again, as an alias may have been given to someone else since the mail was held."""
    owner = copy.owner
    for route in copy.routes:
        original = envelope.recipient(route.address)
        if route.members is None and (not owner or _leads_to(directory, route.address, owner)):
            yield Destination(original, route)
            continue
        for member in [copy.recipient] if route.members is None else route.members:
            if owner and not _leads_to(directory, member, owner):
                raise SpamicityError(
                    f"{copy.id} is still held, as {owner} is no longer that person's address; "
                    "`quarantine show --raw` prints it"
                )
            recipient = Recipient(directory.spell(member).encode(), _forwarded_options(original))
            yield Destination(recipient, route, member)


def routes_after(routes: tuple[Route, ...], done: Destination) -> tuple[Route, ...]:
    """Return the routes without a delivery that was made, so that a second attempt does not repeat it."""
    return tuple(
        Route(route.address, tuple(each for each in route.members or () if each != done.member))
        if route.address == done.route.address
        else route
        for route in routes
    )


def _leads_to(directory: Directory, address: str, person: str) -> bool:
    now = directory.resolve(address)
    if now.is_temporary:
        raise SpamicityError(f"the mail is still held for {person}: {now.problem}")
    # The `people` setting may have joined the owner to another person since. That moves no mail.
    return now.is_one_person and now.name == (directory.named_person(person) or person)


def _forwarded_options(original: Recipient) -> tuple[bytes, ...]:
    """Return the DSN options for an alias's member. Success is not reported (RFC 3461, 5.2.7.3)."""
    options = {each.partition(b"=")[0].upper(): each for each in original.options}
    if notify := options.get(b"NOTIFY"):
        wanted = [each for each in notify.upper().partition(b"=")[2].split(b",") if each != b"SUCCESS"]
        options[b"NOTIFY"] = b"NOTIFY=" + (b",".join(wanted) or b"NEVER")
    if len(orcpt := _orcpt(original.path.decode(errors="replace"))) <= _MAX_ORCPT_LENGTH:
        options.setdefault(b"ORCPT", orcpt)
    return tuple(options.values())


def _orcpt(address: str) -> bytes:
    """Encode an address as xtext (RFC 3461, 4), or an international one as RFC 6533, 3, says."""
    kind, escape, special = ("rfc822", "+%02X", "+=") if address.isascii() else ("utf-8", r"\x{%02X}", "+=\\")
    text = "".join(
        each if "!" <= each <= "~" and each not in special else escape % ord(each) for each in address
    )
    return f"ORCPT={kind};{text}".encode()
