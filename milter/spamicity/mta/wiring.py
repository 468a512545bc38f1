"""What `init` and `doctor` need to know of an MTA, be it Postfix or Sendmail."""

import socket
from contextlib import suppress
from os.path import realpath
from typing import NamedTuple, Protocol

from spamicity.settings.values import Address

_EVERY_HOST = ("", "0.0.0.0", "::")


class Hook(NamedTuple):
    """One milter in an MTA's list."""

    written: str
    address: Address | None  # Where that leads, from outside any chroot.
    on_failure: str  # In Postfix's words: accept, tempfail, reject and so on.

    def leads_to(self, listener: Address) -> bool:
        if self.address is None:
            return False
        if self.address.path or listener.path:
            return realpath(self.address.path) == realpath(listener.path)
        return _reaches(self.address, listener.host, listener.port)


class Entrance(NamedTuple):
    """One of an MTA's SMTP listeners."""

    name: str
    host: str
    port: int
    hooks: list[Hook]

    def answers_at(self, address: Address) -> bool:
        return _reaches(address, self.host, self.port)

    @property
    def is_public(self) -> bool:
        return self.port == 25 and not self.host.startswith(("127.", "::1", "localhost"))


class Mta(Protocol):
    name: str
    reload: str  # The command that puts changes in force.
    fail_open: str  # How to let mail pass while our milter is down.
    unhook: str  # How to take our milter off the release listener.

    @property
    def user(self) -> str:
        """Who connects to milters."""

    def entrances(self) -> list[Entrance]: ...

    def milter_lines(self, listener: Address) -> list[str]:
        """What puts our milter after those that are there."""

    def release_lines(self, route: Address) -> list[str]: ...

    def digest_guard(self, route: Address) -> str:
        """The one of those that keeps digests within the site's domains."""


def address_or_none(text: str) -> Address | None:
    with suppress(ValueError):
        return Address(text)
    return None


def port_number(name: str) -> int:
    with suppress(OSError):
        return int(name) if name.isdecimal() else socket.getservbyname(name)
    return 0


def reachable(listener: Address) -> Address:
    """An address to connect to, also for a listener on every interface."""
    if listener.path or listener.host not in _EVERY_HOST:
        return listener
    return Address(f"{'[::1]' if listener.host == '::' else '127.0.0.1'}:{listener.port}")


def _reaches(target: Address, host: str, port: int) -> bool:
    return target.port == port and (host in _EVERY_HOST or bool(_spellings(target.host) & _spellings(host)))


def _spellings(host: str) -> set[str]:
    return {"127.0.0.1", "::1"} if host.lower() == "localhost" else {host.lower()}
