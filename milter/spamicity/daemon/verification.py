"""What our own DKIM or DMARC milter found (RFC 8601)."""

from spamicity.message.fields import Field, value_of
from spamicity.text import readable

_PROOFS = {("dkim", "d"), ("dkim", "i"), ("dmarc", "from")}
_LONGEST_RESULTS = 4000


def verified_domains(fields: list[Field], verifier: str | None) -> set[str]:
    """Only the topmost field counts, as a sender's own come below the one that our verifier adds."""
    topmost = next((field for name, field in fields if name == b"authentication-results"), None)
    if verifier is None or topmost is None:
        return set()
    import authres

    try:
        header = authres.all_features().parse_value(readable(value_of(topmost), _LONGEST_RESULTS))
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
