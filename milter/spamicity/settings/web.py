"""Settings of the web page and of the digest that links to it."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from spamicity.settings.listeners import Listener
from spamicity.settings.values import Section

_URL = r"(?i:https?)://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?(?P<path>(?:/[\w~-][\w.~-]*)*)/?"
_DOMAIN = r"[\w-]+(?:\.[\w-]+)*"


class Web(Listener, frozen=True):
    url: Annotated[
        str | None,
        Meta(description="The page's address as people reach it, for digests. If null, that of `listen`."),
    ] = None
    password_file: Annotated[
        Path | None, Meta(description="Holds the postmaster's password. If null, nobody can sign in.")
    ] = None
    link_days: Annotated[float, Meta(gt=0, le=365, description="How long a digest's link works.")] = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url is not None and not re.fullmatch(_URL, self.url, re.ASCII):
            raise ValueError("url must be like https://mail.example.com or https://example.com/quarantine")

    @property
    def root(self) -> str:
        """The path under which the page is served, without a final slash."""
        return url["path"] if self.url and (url := re.fullmatch(_URL, self.url)) else ""


class DigestSettings(Section, frozen=True):
    sender: Annotated[
        str | None,
        Meta(description="Its From address, and whom to ask. If null, postmaster at the recipient's domain."),
    ] = None
    domains: Annotated[
        tuple[str, ...],
        Meta(description="Only recipients in these domains get one. If empty, the MTA decides."),
    ] = ()
    most_listed: Annotated[
        int, Meta(ge=1, le=5000, description="Messages in one digest. The rest wait for the next.")
    ] = 500

    def __post_init__(self) -> None:
        if self.sender is not None and not re.fullmatch(rf"[\w.+-]+@{_DOMAIN}", self.sender, re.ASCII):
            raise ValueError("sender must be a bare address, such as postmaster@example.com")
        for domain in self.domains:
            if not re.fullmatch(f"@?{_DOMAIN}", domain):
                raise ValueError(f"{domain!r} is no domain; write example.com")
