"""This is our side of sd_notify(3) and sd_listen_fds(3). Without systemd, these functions do nothing."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from spamicity.util.errors import SpamicityError

_FIRST_DESCRIPTOR = 3


def notify(*states: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + path[1:] if path[0] == "@" else path  # The @ marks an abstract socket.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock, suppress(OSError):
            sock.sendto("\n".join(states).encode(), socket.MSG_DONTWAIT, address)


def watchdog_interval() -> float | None:
    """Return the seconds between WATCHDOG=1 notifications: half of systemd's timeout, if it has one."""
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 2e6 if microseconds else None


def inherited_sockets(known: Sequence[str]) -> dict[str, socket.socket]:
    """Return systemd's sockets by FileDescriptorName. A lone one of another name counts as `known[0]`."""
    pid, count, names = (os.environ.pop(f"LISTEN_{part}", "") for part in ("PID", "FDS", "FDNAMES"))
    if pid != str(os.getpid()):
        return {}
    given = names.split(":")
    if count == "1" and given[0] not in known:
        given = [known[0]]
    if len(set(given) & set(known)) != int(count):
        raise SpamicityError(
            f"give each socket unit one socket, with a FileDescriptorName among {', '.join(known)}"
        )
    sockets = {}
    for descriptor, name in enumerate(given, _FIRST_DESCRIPTOR):
        os.set_inheritable(descriptor, False)
        sockets[name] = socket.socket(fileno=descriptor)
    return sockets
