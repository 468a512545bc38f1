"""Settings of retraining and of people's reports."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from spamicity.settings.listeners import Listener
from spamicity.settings.values import Days, Section, Subnet


class ImapAccount(Section, frozen=True):
    host: Annotated[str, Meta(description="The IMAP server.")]
    user: Annotated[str, Meta(description="The login. It is also the reporter of these lessons.")]
    password_file: Annotated[Path, Meta(description="A file whose first line is the password.")]
    port: Annotated[int | None, Meta(description="993 with `tls: implicit`, and otherwise 143.")] = None
    tls: Annotated[
        Literal["implicit", "starttls", "none"], Meta(description="The certificate is always verified.")
    ] = "implicit"
    ham: Annotated[tuple[str, ...], Meta(description="Folders of good mail. `*` matches any text.")] = ()
    spam: Annotated[tuple[str, ...], Meta(description="Folders of spam. `*` matches any text.")] = ()

    def __post_init__(self) -> None:
        if self.port is not None and not 0 < self.port < 65536:
            raise ValueError("port must be from 1 to 65535")
        if not (self.ham or self.spam):
            raise ValueError("name the folders to read, as in `spam: [Junk]`")


class Retrain(Section, frozen=True):
    ham: Annotated[
        tuple[Path, ...],
        Meta(
            description="Maildirs or mboxes of good mail, as globs. `{user}` and `{domain}` name the owner."
        ),
    ] = ()
    spam: Annotated[tuple[Path, ...], Meta(description="Maildirs or mboxes of spam, likewise.")] = ()
    imap: Annotated[tuple[ImapAccount, ...], Meta(description="Accounts whose folders are read.")] = ()
    guess_after_days: Annotated[
        Days | None, Meta(description="Held or tagged mail that nobody corrects is then spam. Off if null.")
    ] = 14
    keep_days: Annotated[Days, Meta(description="Older lessons are aged out.")] = 730
    keep_at_least: Annotated[
        int, Meta(ge=1, description="The newest lessons of each class that stay, whatever their age.")
    ] = 2000

    def __post_init__(self) -> None:
        for pattern in self.ham + self.spam:
            names = re.findall(r"\{(.*?)\}", str(pattern))
            if sorted(names) not in ([], ["user"], ["domain", "user"]):
                raise ValueError(f"{pattern}: a path may have {{user}} once, and with it {{domain}} once")
        if both := set(self.ham) & set(self.spam):
            raise ValueError(f"{both.pop()} is given as ham and as spam; keep one")


class Reports(Listener, frozen=True):
    socket_mode: Annotated[
        int | str, Meta(description="In octal. It is open to all, as `agents` decides who may report.")
    ] = "0666"
    agents: Annotated[
        tuple[str, ...], Meta(description="Unix accounts that may say who reported, on a unix socket.")
    ] = ("postfix", "vmail")
    agent_networks: Annotated[
        tuple[Subnet, ...], Meta(description="Clients that may say who reported, on a TCP socket.")
    ] = ()
    system_users: Annotated[
        bool, Meta(description="Let every other Unix account report, under its own name only.")
    ] = False
    per_day: Annotated[
        int, Meta(ge=0, description="The most lessons of one kind that one person teaches in 24 hours.")
    ] = 50
    disputed_per_month: Annotated[
        int, Meta(ge=0, description="Of those, the most in 30 days that the model flatly contradicts.")
    ] = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.listen and not self.listen.path and not self.agent_networks:
            raise ValueError(
                "TCP does not show who connects; listen on unix:/run/spamicity/reports.sock, "
                "or list the clients that you trust in agent_networks"
            )
