"""These settings govern retraining and users' reports."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from spamicity.settings.listeners import Listener
from spamicity.settings.values import Days, Section, Subnet


class ImapAccount(Section, frozen=True):
    """An IMAP account whose folders `retrain` reads."""

    host: str
    """This is the host name of the IMAP server."""
    user: str
    """`retrain` logs in under this name, and records it as the reporter of the account's lessons."""
    password_file: Path
    """The first line of this file is the account's password."""
    port: int | None = None
    """This is the server's port. If null, it is 993 with `tls: implicit`, and otherwise 143."""
    tls: Literal["implicit", "starttls", "none"] = "implicit"
    """This selects how the connection is encrypted. With TLS, the certificate is always verified."""
    ham: tuple[str, ...] = ()
    """Mail in these IMAP folders is learned as ham. `*` matches any text."""
    spam: tuple[str, ...] = ()
    """Mail in these IMAP folders is learned as spam. `*` matches any text."""

    def __post_init__(self) -> None:
        if self.port is not None and not 0 < self.port < 65536:
            raise ValueError("port must be from 1 to 65535")
        if not (self.ham or self.spam):
            raise ValueError("name the folders to read, as in `spam: [Junk]`")

    def read_password(self) -> str:
        return self.password_file.read_text("utf-8-sig", "replace").partition("\n")[0]


class Retrain(Section, frozen=True):
    """The `retrain` section, which names the folders to learn from and says when lessons expire."""

    ham: tuple[Path, ...] = ()
    """Maildirs or mboxes that match these globs are learned as ham. `{user}` and `{domain}` name the owner.
    """
    spam: tuple[Path, ...] = ()
    """Maildirs or mboxes that match these globs are learned as spam. `{user}` and `{domain}` name the owner.
    """
    imap: tuple[ImapAccount, ...] = ()
    """`retrain` also reads folders in these IMAP accounts."""
    guess_after_days: Days | None = 14
    """Spam that the model held and nobody reviews is auto-learned after this many days. Null turns
    auto-learning off.
    """
    keep_days: Days = 730
    """Lessons expire from the model after this many days."""
    keep_at_least: Annotated[int, Meta(ge=1)] = 2000
    """This many of the newest ham lessons, and as many spam lessons, never expire."""

    def __post_init__(self) -> None:
        for pattern in self.ham + self.spam:
            names = re.findall(r"\{(.*?)\}", str(pattern))
            if sorted(names) not in ([], ["user"], ["domain", "user"]):
                raise ValueError(f"{pattern}: a path may have {{user}} once, and with it {{domain}} once")
        if both := set(self.ham) & set(self.spam):
            raise ValueError(f"{both.pop()} is given as ham and as spam; keep one")


class Reports(Listener, frozen=True):
    """The `reports` section: the LMTP socket for users' reports, who may use it, and their quotas."""

    socket_mode: int | str = "0666"
    """The unix socket gets these permissions, in octal. It can be open to all, as `agents` decides who may
    report.
    """
    agents: tuple[str, ...] = ("postfix", "vmail")
    """On a unix socket, these Unix accounts may report in any user's name."""
    agent_networks: tuple[Subnet, ...] = ()
    """On a TCP socket, clients in these networks may report in any user's name."""
    system_users: bool = False
    """If true, every other Unix account may report too, but only under its own name."""
    per_day: Annotated[int, Meta(ge=0)] = 50
    """One person can teach at most this many lessons of each kind in 24 hours. The rest wait."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.listen and not self.listen.path and not self.agent_networks:
            raise ValueError(
                "TCP does not show who connects; listen on unix:/run/spamicity/reports.sock, "
                "or list the clients that you trust in agent_networks"
            )
