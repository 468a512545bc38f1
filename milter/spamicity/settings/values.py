"""These are the types of value that several settings share."""

import re
from ipaddress import ip_network
from typing import Annotated

from msgspec import Meta, Struct

from spamicity.mail.received import Network

DAY = 86400  # Seconds.
Days = Annotated[float, Meta(ge=0, le=36500)]
LanguageTag = Annotated[str, Meta(pattern="^[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,4}){0,2}$")]

_HOST_PORT = re.compile(r"(?:inet6?:)?(?:\[(?P<v6>[^\]]+)\]|(?P<host>[\w.-]+)):(?P<port>\d+)", re.IGNORECASE)
_PORT_AT_HOST = re.compile(r"inet6?:(?P<port>\d+)@(?:\[(?P<v6>[^\]]+)\]|(?P<host>[\w.:-]+))", re.IGNORECASE)
_SOCKET_PATH = re.compile(r"(?:unix:|local:|(?=/))(.+)", re.IGNORECASE)


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """The base class of the sections of the settings file, in which an unknown key is an error."""


class SocketAddress:
    """A TCP host and port, or the path of a unix socket, written as Postfix or Sendmail would."""

    def __init__(self, text: str) -> None:
        self.host, self.port, self.path = "", 0, ""
        if path := _SOCKET_PATH.fullmatch(text):
            self.path = path[1]
        elif (tcp := _PORT_AT_HOST.fullmatch(text) or _HOST_PORT.fullmatch(text)) and 0 < int(
            tcp["port"]
        ) < 65536:
            self.host, self.port = tcp["v6"] or tcp["host"], int(tcp["port"])
        else:
            raise ValueError(f"{text!r} is no address; write inet:127.0.0.1:7830 or unix:/path/to/socket")

    @property
    def host_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"unix:{self.path}" if self.path else f"inet:{self.host_port}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SocketAddress) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class Subnet:
    """An IP network, written in CIDR form or as a single address."""

    def __init__(self, text: str) -> None:
        try:
            self.network: Network = ip_network(text.replace("[", "").replace("]", ""), strict=False)
        except ValueError:
            raise ValueError(f"{text!r} is no network; write 192.0.2.0/24 or 2001:db8::/32") from None

    def __str__(self) -> str:
        return str(self.network)


def networks(subnets: tuple[Subnet, ...]) -> tuple[Network, ...]:
    return tuple(subnet.network for subnet in subnets)
