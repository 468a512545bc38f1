"""What the daemon, `init` and `doctor` need to know of an MTA, be it Postfix or Sendmail."""

import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from os.path import realpath
from pathlib import Path
from typing import NamedTuple, Protocol

from spamicity.mail.received import Network
from spamicity.settings.values import SocketAddress

_EVERY_HOST = ("", "0.0.0.0", "::")
_LOOPBACK = ("127.", "::1", "localhost")


class Milter(NamedTuple):
    """One milter in an MTA's list."""

    written: str
    address: SocketAddress | None  # Where that leads, from outside any chroot.
    on_failure: str  # In Postfix's words: accept, tempfail, reject and so on.

    def leads_to(self, listener: SocketAddress) -> bool:
        if self.address is None:
            return False
        if self.address.path or listener.path:
            return realpath(self.address.path) == realpath(listener.path)
        return _reaches(self.address, listener.host, listener.port)


class SmtpListener(NamedTuple):
    """One of an MTA's SMTP listeners."""

    name: str
    host: str
    port: int
    milters: list[Milter]
    filter: str = ""  # The content filter that gets its mail.
    filters_before_queue: bool = False  # Postfix then shows milters no content here.

    def position_of(self, milter: SocketAddress) -> int | None:
        return next((at for at, entry in enumerate(self.milters) if entry.leads_to(milter)), None)

    def answers_at(self, address: SocketAddress) -> bool:
        return _reaches(address, self.host, self.port)

    @property
    def is_public(self) -> bool:
        return self.port == 25 and not self.host.startswith(_LOOPBACK)

    @property
    def may_follow_filter(self) -> bool:
        """Whether it has the form of a listener at which a content filter hands mail back."""
        return self.host.startswith(_LOOPBACK) and self.port not in (25, 465, 587) and not self.filter


class Obstacle(NamedTuple):
    """A reason why a released message would not arrive as a passed one does."""

    problem: str
    fix: tuple[str, ...]


class Mta(Protocol):
    name: str
    reload: str  # The command that puts changes in force.
    fail_open: str  # How to let mail pass while our milter is down.
    unhook: str  # How to take all milters off the release listener.

    @property
    def user(self) -> str:
        """Who connects to milters."""

    @property
    def delimiters(self) -> str:
        """The characters that start an address's extension."""

    @property
    def size_limit(self) -> int:
        """The size of the largest message that it takes, or 0 for any."""

    def files(self) -> list[Path]:
        """Return the files whose change calls for reading the configuration again."""

    def smtp_listeners(self) -> list[SmtpListener]: ...

    def own_networks(self) -> tuple[Network, ...]:
        """Return the clients that may send mail out without a login, as far as it says."""

    def own_domains(self) -> tuple[set[str], bool]:
        """Return the domains that it takes mail for, and whether we could list them all."""

    def obstacles(
        self, smtp_listener: SmtpListener, release: SmtpListener | None, harmless: Collection[str]
    ) -> Iterator[Obstacle]:
        """Yield each way in which the release listener would treat mail differently from `smtp_listener`."""

    def milter_lines(self, listener: SocketAddress, release: SocketAddress) -> list[str]:
        """What puts our milter after those that are there."""

    def release_lines(self, route: SocketAddress) -> list[str]: ...

    def digest_guard(self, route: SocketAddress) -> str:
        """The one of those that keeps digests within the site's domains."""


def incoming(smtp_listeners: list[SmtpListener]) -> list[SmtpListener]:
    """Return the listeners on port 25, or all of them if none is."""
    return [each for each in smtp_listeners if each.port == 25] or smtp_listeners


def milters_on(mta: Mta, release: SmtpListener | None) -> Iterator[Obstacle]:
    """To a milter, released mail comes from this host, so a DKIM milter would sign it as ours."""
    if release and release.milters:
        problem = f"the release listener calls {release.milters[0].written}, which takes its mail for our own"
        yield Obstacle(problem, (mta.unhook, mta.reload))


def address_or_none(text: str) -> SocketAddress | None:
    with suppress(ValueError):
        return SocketAddress(text)
    return None


def port_number(name: str) -> int:
    with suppress(OSError):
        return int(name) if name.isdecimal() else socket.getservbyname(name)
    return 0


def reachable(listener: SocketAddress) -> SocketAddress:
    """An address to connect to, also for a listener on every interface."""
    if listener.path or listener.host not in _EVERY_HOST:
        return listener
    return SocketAddress(f"{'[::1]' if listener.host == '::' else '127.0.0.1'}:{listener.port}")


def _reaches(target: SocketAddress, host: str, port: int) -> bool:
    return target.port == port and (host in _EVERY_HOST or bool(_spellings(target.host) & _spellings(host)))


def _spellings(host: str) -> set[str]:
    return {"127.0.0.1", "::1"} if host.lower() == "localhost" else {host.lower()}
