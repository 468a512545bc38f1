"""This is what the daemon, `init` and `doctor` need to know of an MTA, be it Postfix or Sendmail."""

import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from os.path import realpath
from pathlib import Path
from typing import NamedTuple, Protocol

from spamicity.mail.received import Network
from spamicity.settings.values import SocketAddress

_ANY_ADDRESS = ("", "0.0.0.0", "::")
_LOOPBACK = ("127.", "::1", "localhost")


class Milter(NamedTuple):
    """This is one milter in an MTA's list."""

    written: str  # This is its address as the MTA's settings spell it.
    address: SocketAddress | None  # This is the same address, seen from outside any chroot.
    on_failure: str  # This is Postfix's default_action: accept, tempfail, reject and so on.

    def leads_to(self, address: SocketAddress) -> bool:
        if self.address is None:
            return False
        if self.address.path or address.path:
            return realpath(self.address.path) == realpath(address.path)
        return _reaches(self.address, address.host, address.port)


class SmtpListener(NamedTuple):
    """This is one of an MTA's SMTP listeners: an smtpd in master.cf, or a DAEMON_OPTIONS line."""

    name: str
    host: str
    port: int
    milters: list[Milter]
    filter: str = ""  # This content filter gets its mail.
    filters_before_queue: bool = False  # Postfix then shows milters no content here.

    def position_of(self, ours: SocketAddress) -> int | None:
        """Return the index of the first milter at that address, if there is one."""
        return next((at for at, milter in enumerate(self.milters) if milter.leads_to(ours)), None)

    def calls(self, ours: SocketAddress) -> bool:
        return self.position_of(ours) is not None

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
    """An obstacle is a reason why a released message would not arrive as a passed one does."""

    problem: str
    fix: tuple[str, ...]


class Mta(Protocol):
    """An MTA reads its own configuration, and gives the lines that connect it to Spamicity."""

    name: str
    reload: str  # This command puts changes in force.
    fail_open: str  # This says how to let mail pass while our milter is down.
    remove_milters: str  # This says how to take all milters off the release listener.

    @property
    def user(self) -> str:
        """The user as which it connects to milters."""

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
        self, listener: SmtpListener, release: SmtpListener | None, harmless: Collection[str]
    ) -> Iterator[Obstacle]:
        """Yield each way in which the release listener would treat mail differently from `listener`."""

    def milter_lines(self, ours: SocketAddress, release: SocketAddress) -> list[str]:
        """Return the lines that add our milter after the existing ones."""

    def release_lines(self, release: SocketAddress) -> list[str]:
        """Return the lines that add a release listener at that address."""

    def digest_guard(self, release: SocketAddress) -> str:
        """Return the one of the release lines that keeps digests within the MTA's own domains."""

    def bounce_lines(self, ours: SocketAddress) -> list[str]:
        """Return the lines that deliver the bounces of digests to our socket at that address."""

    def routes_bounces_to(self, ours: SocketAddress) -> bool:
        """Tell whether its configuration has those lines."""


def incoming(listeners: list[SmtpListener]) -> list[SmtpListener]:
    """Return the listeners on port 25, or all of them if none is."""
    return [each for each in listeners if each.port == 25] or listeners


def milters_on(mta: Mta, release: SmtpListener | None) -> Iterator[Obstacle]:
    """To a milter, released mail comes from this host, so a DKIM milter would sign it as ours."""
    if release and release.milters:
        problem = f"the release listener calls {release.milters[0].written}, which takes its mail for our own"
        yield Obstacle(problem, (mta.remove_milters, mta.reload))


def address_or_none(text: str) -> SocketAddress | None:
    with suppress(ValueError):
        return SocketAddress(text)
    return None


def port_number(name: str) -> int:
    with suppress(OSError):
        return int(name) if name.isdecimal() else socket.getservbyname(name)
    return 0


def reachable(address: SocketAddress) -> SocketAddress:
    """Return an address to connect to, also for a listener on every interface."""
    if address.path or address.host not in _ANY_ADDRESS:
        return address
    return SocketAddress(f"{'[::1]' if address.host == '::' else '127.0.0.1'}:{address.port}")


def _reaches(target: SocketAddress, host: str, port: int) -> bool:
    return target.port == port and (
        host in _ANY_ADDRESS or bool(_host_aliases(target.host) & _host_aliases(host))
    )


def _host_aliases(host: str) -> set[str]:
    return {"127.0.0.1", "::1"} if host.lower() == "localhost" else {host.lower()}
