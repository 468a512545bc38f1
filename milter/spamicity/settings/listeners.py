"""Settings of the sockets that the daemon listens on."""

from typing import Annotated

from msgspec import Meta

from spamicity.settings.values import Section, SocketAddress


class Listener(Section, frozen=True):
    listen: Annotated[
        SocketAddress | None, Meta(description="`inet:HOST:PORT` or `unix:PATH`. Off if null.")
    ] = None
    socket_group: Annotated[str | None, Meta(description="The group of a unix socket.")] = None
    socket_mode: Annotated[int | str, Meta(description="The permissions of a unix socket, in octal.")] = (
        "0660"
    )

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
    listen: Annotated[
        SocketAddress | None,
        Meta(description="`inet:HOST:PORT`, `inet:PORT@HOST` or `unix:PATH`. Off if null."),
    ] = SocketAddress("inet:127.0.0.1:7830")


class Spamd(Listener, frozen=True):
    tell: Annotated[bool, Meta(description="Let any client of this socket teach the model with TELL.")] = (
        False
    )
