"""Who a message is from, and whether our own DKIM or DMARC milter vouches for that (RFC 8601)."""

from email.utils import getaddresses
from functools import cached_property

from spamicity.message.fields import Head, value_of
from spamicity.text import readable

_PROOFS = {("dkim", "d"), ("dkim", "i"), ("dmarc", "from")}
_LONGEST_FROM = 1000
_LONGEST_RESULTS = 4000


class Origin:
    """Each part is worked out only if it is asked for."""

    def __init__(self, content: bytes, sender: bytes, client: bytes, verifier: str | None) -> None:
        self._head, self._verifier = Head(content), verifier
        self.sender, self.client = readable(sender).lower(), client

    @cached_property
    def authors(self) -> list[str]:
        values = [readable(value_of(field), _LONGEST_FROM) for field in self._head.named(b"from")]
        try:
            return [address.lower() for _, address in getaddresses(values[:10])]
        except RecursionError:  # Comments nested very deep.
            return []

    @cached_property
    def is_verified(self) -> bool:
        domain = "." + self.authors[0].rpartition("@")[2]
        return any(domain.endswith("." + each) for each in _verified_domains(self._head, self._verifier))


def _verified_domains(head: Head, verifier: str | None) -> set[str]:
    """Only the topmost field counts, as a sender's own come below the one that our verifier adds."""
    topmost = head.value(b"authentication-results")
    if verifier is None or not topmost:
        return set()
    import authres

    try:
        header = authres.all_features().parse_value(readable(topmost, _LONGEST_RESULTS))
    except (authres.AuthResError, RecursionError):
        return set()
    if header.authserv_id.lower() != verifier.lower():
        return set()
    domains = {
        property.value.rpartition("@")[2].lower()
        for result in header.results
        if getattr(result, "result", None) == "pass"
        for property in result.properties
        if property.type == "header" and (result.method, property.name) in _PROOFS
    }
    return {domain for domain in domains if "." in domain}
