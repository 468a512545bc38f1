"""This module tells allow and block rules who a message is from, and whether that is proven."""

from functools import cached_property
from typing import Protocol

from spamicity.mail.address import MailAddress, address_key
from spamicity.mail.authentication.proof import Claim, why_unproven
from spamicity.mail.authors import only_author, possible_authors
from spamicity.mail.headers import Headers, value_of
from spamicity.mail.sender_patterns import parse_list_id
from spamicity.util.text import readable

_MAX_LIST_IDS = 10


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
        if not self._author:
            return "the From header has no single clear address"
        return self._why_unproven(self._author, ("dkim", "spf", "dmarc"))

    @cached_property
    def list_ids(self) -> list[str]:
        """The identifiers of the mailing lists that it claims to come from (RFC 2919)."""
        values = (
            readable(value_of(field), 1000) for field in self._headers.named(b"list-id")[:_MAX_LIST_IDS]
        )
        return list(filter(None, map(parse_list_id, values)))

    @cached_property
    def missing_list_proof(self) -> str | None:
        """Like `missing_proof`, for the list. It takes a signature of the domain that its id ends in."""
        if len(self._headers.named(b"list-id")) != 1 or not self.list_ids:
            return "the message has several List-Id headers"
        problem = self._why_unproven(MailAddress("", self.list_ids[0]), ("dkim",))
        return problem and problem.replace("From domain", "list's domain")

    def _why_unproven(self, author: MailAddress, useful_checks: tuple[str, ...]) -> str | None:
        if (verifier := self._verifier) is None:
            return "no verifier is set"
        name, checks = (
            (verifier, ("dkim",)) if isinstance(verifier, str) else (verifier.name, verifier.checks)
        )
        claim = Claim(self._headers, author, self._sender, self.client, self._milters_before)
        return why_unproven(claim, name, tuple(check for check in checks if check in useful_checks))

    @cached_property
    def _author(self) -> MailAddress | None:
        return only_author(self._headers.named(b"from"))
