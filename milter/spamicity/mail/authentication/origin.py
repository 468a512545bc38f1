"""This module tells allow and block rules who a message is from, and whether that is proven."""

from functools import cached_property
from typing import Protocol

from spamicity.mail.address import MailAddress, address_key
from spamicity.mail.authentication.proof import Claim, why_unproven
from spamicity.mail.authors import only_author, possible_authors
from spamicity.mail.headers import Headers


class Verifier(Protocol):
    """This is the long form of the `verifier` setting. The short form is a name, and means DKIM."""

    @property
    def name(self) -> str: ...

    @property
    def checks(self) -> tuple[str, ...]: ...


class Origin:
    """An Origin has one message's sender, client and authors. Each is worked out when first asked for.

    `milters_before` is the number of milters that the MTA calls before ours, or None if that is unknown.
    """

    def __init__(
        self,
        content: bytes,
        sender: bytes,
        client: bytes,
        verifier: str | Verifier | None,
        milters_before: int | None = None,
    ) -> None:
        self._headers, self._sender, self.client = Headers(content), sender, client
        self._verifier, self._milters_before = verifier, milters_before

    @cached_property
    def sender(self) -> str:
        return address_key(self._sender)

    @cached_property
    def authors(self) -> list[str]:
        """Every address that a reader could take for the author. A block rule matches any of them."""
        return [str(address) for address in possible_authors(self._headers.named(b"from"))]

    @cached_property
    def author(self) -> str | None:
        """The address that an allow rule may match, or None if there is any doubt about it."""
        return str(self._author) if self._author else None

    @property
    def is_verified(self) -> bool:
        return self.missing_proof is None

    @cached_property
    def missing_proof(self) -> str | None:
        """A fixed phrase that says why the author is not proven, or None if they are."""
        verifier = self._verifier
        if not self._author:
            return "the From header has no single clear address"
        if verifier is None:
            return "no verifier is set"
        name, checks = (
            (verifier, ("dkim",)) if isinstance(verifier, str) else (verifier.name, verifier.checks)
        )
        claim = Claim(self._headers, self._author, self._sender, self.client, self._milters_before)
        return why_unproven(claim, name, checks)

    @cached_property
    def _author(self) -> MailAddress | None:
        return only_author(self._headers.named(b"from"))
