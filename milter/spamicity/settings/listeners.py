"""These settings describe the sockets that the daemon listens on."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from spamicity.settings.values import Section, SocketAddress
from spamicity.util.errors import describe

MIN_PASSWORD_LENGTH = 12

_URL = r"(?i:https?)://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?(?P<path>(?:/[\w~-][\w.~-]*)*)/?"


class Listener(Section, frozen=True):
    """The settings that every listening socket has."""

    listen: SocketAddress | None = None
    """The daemon listens at this address, written `inet:HOST:PORT` or `unix:PATH`. Null turns the socket off.
    """
    socket_group: str | None = None
    """A unix socket is given to this group."""
    socket_mode: int | str = "0660"
    """A unix socket gets these permissions, in octal."""

    def __post_init__(self) -> None:
        if not 0 <= self.mode <= 0o777:
            raise ValueError(f'socket_mode {self.socket_mode} is no file mode; write it like "0660"')

    @property
    def mode(self) -> int:
        # YAML has read a bare 0660 as octal already.
        if isinstance(self.socket_mode, int):
            return self.socket_mode
        return (
            int(self.socket_mode, 8) if self.socket_mode and set(self.socket_mode) <= set("01234567") else -1
        )


class Milter(Listener, frozen=True):
    """The `milter` section, for the socket that the MTA calls."""

    listen: SocketAddress | None = SocketAddress("inet:127.0.0.1:7830")
    """The milter listens at `inet:HOST:PORT`, `inet:PORT@HOST` or `unix:PATH`. Null turns it off."""


class Spamd(Listener, frozen=True):
    """The `spamd` section, for the socket that speaks SpamAssassin's protocol."""

    tell: bool = False
    """If true, any client of this socket may train the model with TELL (`spamc -L`)."""


class Bounces(Listener, frozen=True):
    """The `bounces` section, for the socket that takes the bounces of digests."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.listen and self.listen.path:
            raise ValueError("listen must be a TCP address, such as inet:127.0.0.1:7834")


class Web(Listener, frozen=True):
    """The `web` section, for the page on which held mail is reviewed."""

    url: str | None = None
    """Digests link to the page at this public address. If null, the address of `listen` is used."""
    password_file: Path | None = None
    """This file holds the postmaster's password. If null, nobody can sign in as the postmaster."""
    link_days: Annotated[float, Meta(gt=0, le=365)] = 7
    """The link in a digest works for this many days."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url is not None and not re.fullmatch(_URL, self.url, re.ASCII):
            raise ValueError("url must be like https://mail.example.com or https://example.com/quarantine")

    @property
    def root(self) -> str:
        """The path under which the page is served, without a final slash."""
        return url["path"] if self.url and (url := re.fullmatch(_URL, self.url)) else ""

    def read_password(self) -> bytes:
        """Return the postmaster's password. If there is no usable one, raise ValueError with the remedy."""
        if not self.password_file:
            raise ValueError("web.password_file is not set")
        try:
            password = self.password_file.read_text("utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            reason = describe(error) if isinstance(error, OSError) else "it is not UTF-8"
            raise ValueError(f"web.password_file: {reason}") from None
        if len(password) < MIN_PASSWORD_LENGTH or "\n" in password:
            raise ValueError(
                f"web.password_file must hold one line of {MIN_PASSWORD_LENGTH} characters or more"
            )
        return password.encode()
