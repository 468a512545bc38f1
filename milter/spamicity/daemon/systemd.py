"""Our side of sd_notify(3) and sd_listen_fds(3). Without systemd, these do nothing."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from spamicity.util.errors import SpamicityError

_FIRST_DESCRIPTOR = 3


def notify(*states: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line, suppress(OSError):
            line.sendto(
                "\n".join(states).encode(), socket.MSG_DONTWAIT, "\0" + path[1:] if path[0] == "@" else path
            )


def watchdog_interval() -> float | None:
    """Seconds between the signs of life that systemd wants."""
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 2e6 if microseconds else None


def inherited_sockets(known: Sequence[str]) -> dict[str, socket.socket]:
    """By their FileDescriptorName. A lone socket with another name is the first known one."""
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
    sockets = {
        name: socket.socket(fileno=descriptor) for descriptor, name in enumerate(given, _FIRST_DESCRIPTOR)
    }
    for inherited in sockets.values():
        inherited.set_inheritable(False)
    return sockets
