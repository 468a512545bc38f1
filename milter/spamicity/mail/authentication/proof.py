"""Whether the site's verifier proves that a message comes from its author's domain is decided here.

Nothing shows which fields a milter added and which the sender wrote, and verifiers leave many forged ones in
place. But a verifier writes above the sender. So a result counts only if it is the topmost of its kind, and
the site runs a check that is sure to have written one for this message. docs/other-milters.md has the rules.
"""

import re
from typing import NamedTuple

from spamicity.mail.address import MailAddress, normal_domain, parse_address
from spamicity.mail.authentication.results import Result, top_results
from spamicity.mail.authentication.signatures import MAX_SIGNATURES, signing_domains
from spamicity.mail.headers import Headers
from spamicity.mail.sender_patterns import public_suffixes

# Verifiers copy the envelope sender into their own field. These characters would let it add results there.
_HOSTILE_CHARACTER = re.compile(rb'[\s;()"\\]')
# OpenDMARC writes nothing for a From field that it cannot parse, nor for these clients.
_SIMPLE_ADDRESS = rb"[\w.+=-]+@[\w.-]*\w"
_SIMPLE_FROM = re.compile(
    rb'from:\s*(?:(?:"[^"\\]*"\s*|[^"\\()<>\[\],:;@]*)<%b>|%b)\s*' % (_SIMPLE_ADDRESS, _SIMPLE_ADDRESS),
    re.IGNORECASE,
)
_UNCHECKED_CLIENTS = (b"127.0.0.1", b"::1")


class Claim(NamedTuple):
    """A Claim is a message with one author, and what is known of the way it came."""

    headers: Headers
    author: MailAddress
    sender: bytes
    client: bytes
    milters_before: int | None


def why_unproven(claim: Claim, name: str, checks: tuple[str, ...]) -> str | None:
    """Return a fixed phrase that says what is missing, or None if the author's domain is proven."""
    if "dkim" not in checks and not {"spf", "dmarc"} <= set(checks):
        return "the verifier checks neither DKIM nor SPF with DMARC"
    if claim.milters_before == 0:
        return "no milter runs before ours"
    signers = signing_domains(claim.headers)
    if signers is None:
        return "the DKIM signatures are malformed or too many"
    fields = _credible_fields(claim, name)
    if not fields:
        return "the verifier wrote no result"
    if "dkim" in checks and _passes_dkim(claim, fields, signers):
        return None
    if not {"spf", "dmarc"} <= set(checks):
        return "no DKIM signature of the From domain passed"
    if _passes_spf_and_dmarc(claim, fields):
        return None
    return "neither DKIM nor SPF with DMARC passed for the From domain"


def _credible_fields(claim: Claim, name: str) -> list[list[Result]]:
    """Return the results of the top fields that our own milters can have written."""
    fields = []
    milters = 0
    for results in top_results(claim.headers, name):
        methods = [result.method for result in results]
        if "spf" in methods and not _harmless_sender(claim):
            results = results[: methods.index("spf") + 1]
        # A field with SPF alone needs no milter of its own: OpenDMARC or a policy server adds it.
        milters += set(methods) != {"spf"}
        if claim.milters_before is not None and milters > claim.milters_before:
            break
        fields.append(results)
        if not methods or {"spf", "dmarc"} <= set(methods):
            break  # One program has reported all that it found, as rspamd does.
    return fields


def _harmless_sender(claim: Claim) -> MailAddress | None:
    """Return the envelope sender, unless an SPF result may quote a hostile one, or the HELO in its place."""
    sender = None if _HOSTILE_CHARACTER.search(claim.sender) else parse_address(claim.sender)
    return sender if sender and sender.domain else None


def _topmost(fields: list[list[Result]], method: str) -> list[Result]:
    """Return the method's results from the first field that has any."""
    by_field = ([result for result in results if result.method == method] for results in fields)
    return next(filter(None, by_field), [])


def _passes_dkim(claim: Claim, fields: list[list[Result]], signers: set[str]) -> bool:
    """OpenDKIM writes nothing for unsigned mail, so a pass needs a signature to go with it."""
    domain = claim.author.domain
    dmarc_failed = any(result.outcome == "fail" for result in _topmost(fields, "dmarc"))
    for result in _topmost(fields, "dkim")[:MAX_SIGNATURES]:
        signer = result.properties.get("header.d") or result.properties.get("header.i", "").rpartition("@")[2]
        if result.outcome != "pass" or signer not in signers:
            continue
        # A domain whose DMARC record asks for strict alignment does not trust its subdomains.
        if _is_aligned(signer, domain) and not (dmarc_failed and signer.endswith("." + domain)):
            return True
    return False


def _passes_spf_and_dmarc(claim: Claim, fields: list[list[Result]]) -> bool:
    """OpenDMARC believes forged results, so its pass counts only with the SPF pass that explains it."""
    spf, dmarc, sender = _topmost(fields, "spf"), _topmost(fields, "dmarc"), _harmless_sender(claim)
    if not (spf and dmarc and sender) or claim.client in _UNCHECKED_CLIENTS:
        return False
    return (
        spf[0].outcome == dmarc[0].outcome == "pass"
        and spf[0].properties.get("smtp.mailfrom", "").rpartition("@")[2] == sender.domain
        and normal_domain(dmarc[0].properties.get("header.from", "")) == claim.author.domain
        and _is_aligned(sender.domain, claim.author.domain)
        and _SIMPLE_FROM.fullmatch(claim.headers.named(b"from")[0]) is not None
    )


def _is_aligned(first: str, second: str) -> bool:
    """Whether the domains are equal, or one is below the other and has the same owner.

    DMARC also aligns siblings (RFC 7489, 3.1), but they may be tenants of a host that the Public Suffix
    List does not name.
    """
    if first == second:
        return True
    if not (first.endswith("." + second) or second.endswith("." + first)):
        return False
    owner = public_suffixes().privatesuffix(first)
    return owner is not None and owner == public_suffixes().privatesuffix(second)
