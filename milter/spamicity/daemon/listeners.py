"""These are the daemon's listening sockets. They outlive reloads and workers, so no MTA is refused."""

import errno
import os
import shutil
import socket
import stat
import time
from contextlib import suppress

from spamicity.daemon import systemd
from spamicity.settings.listeners import Listener
from spamicity.settings.schema import Settings
from spamicity.settings.values import SocketAddress
from spamicity.util import log
from spamicity.util.errors import SpamicityError

NAMES = ("milter", "spamd", "reports", "bounces", "web", "metrics")
BACKLOG = 4096
_PORT_WAIT_SECONDS = 3

Sockets = dict[str, socket.socket]


class Listeners:
    """This is the set of open listening sockets, whether we bound them or systemd passed them to us."""

    def __init__(self) -> None:
        self._inherited = systemd.inherited_sockets(NAMES)
        self._bound: dict[SocketAddress, socket.socket] = {}

    def open(self, settings: Settings) -> Sockets:
        """Open the sockets for these settings, by name. If one fails, those in use stay as they were."""
        own = {name: getattr(settings, name) for name in NAMES if name not in self._inherited}
        wanted = {name: each.listen for name, each in own.items() if each.listen}
        before = set(self._bound)
        try:
            for name, address in wanted.items():
                if list(wanted.values()).count(address) > 1:
                    raise SpamicityError(f"{name}.listen: {address} is given to two services")
                self._bound[address] = self._bound.get(address) or _bind(name, address)
                _set_access(name, address, own[name])
        except BaseException:
            self._close(set(self._bound) - before)
            raise
        self._close(before - set(wanted.values()))
        return self._inherited | {name: self._bound[address] for name, address in wanted.items()}

    def close(self) -> None:
        self._close(set(self._bound))

    def _close(self, addresses: set[SocketAddress]) -> None:
        for address in addresses:
            self._bound.pop(address).close()
            if address.path:
                with suppress(OSError):
                    os.unlink(address.path)


def _bind(name: str, address: SocketAddress) -> socket.socket:
    try:
        if not address.path:
            return _bind_tcp(address)
        _remove_if_stale(address.path)
        umask = os.umask(0o177)  # Nobody may connect before the mode is set.
        try:
            return socket.create_server(address.path, family=socket.AF_UNIX, backlog=BACKLOG)
        finally:
            os.umask(umask)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        fix = "; stop the program that has it, or choose another" if error.errno == errno.EADDRINUSE else ""
        raise SpamicityError(f"{name}.listen: cannot listen on {address}: {reason}{fix}") from None


def _bind_tcp(address: SocketAddress) -> socket.socket:
    """Wait a little for a port in use. The workers of a killed daemon keep it until they notice."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    give_up_at = time.monotonic() + _PORT_WAIT_SECONDS
    while True:
        try:
            return socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > give_up_at:
                raise
        time.sleep(0.05)


def _remove_if_stale(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError("a file that is no socket is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)
            log.info(f"replaced the stale socket {path}")


def _set_access(name: str, address: SocketAddress, listener: Listener) -> None:
    if not address.path:
        return
    if listener.socket_group:
        try:
            shutil.chown(address.path, group=listener.socket_group)
        except (LookupError, PermissionError):
            problem = f"there is no group {listener.socket_group}, or this user is not in it"
            raise SpamicityError(f"{name}.socket_group: {problem}") from None
    os.chmod(address.path, listener.mode)
