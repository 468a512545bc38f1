"""DKIM-Signature fields (RFC 6376, 3.5) are checked for their form here. Verifying them is a milter's job.

Their form matters for two reasons. OpenDKIM leaves a message with one malformed signature as it is, forged
results and all. And it copies some tags into its own field unescaped, where they could pose as results.
"""

import re
from binascii import a2b_qp

from spamicity.mail.headers import Headers, value_of

MAX_SIGNATURES = 10
MAX_LENGTH = 8000
MAX_TAGS = 30

_TAG = re.compile(rb" ?([a-zA-Z]\w*) ?=([ -~]*)")
_NAME = rb"[\w-]{1,63}(?:\.[\w-]{1,63})*"
_BASE64 = rb"[\w+/=]+"
_REQUIRED = {b"v": rb"1", b"a": _NAME, b"b": _BASE64, b"bh": _BASE64, b"d": _NAME, b"h": rb".+", b"s": _NAME}
_OPTIONAL = {b"i": rb'[^\x00- \x7f;()"\\]+', b"t": rb"\d{1,18}", b"x": rb"\d{1,18}"}


def signing_domains(headers: Headers) -> set[str] | None:
    """Return the domains that claim to have signed, or None if a signature could mislead the verifier."""
    fields = headers.named(b"dkim-signature")
    if len(fields) > MAX_SIGNATURES:
        return None
    domains = set()
    for field in fields:
        tags = _tags(field)
        if not tags or not _are_well_formed(tags):
            return None
        domains.add(tags[b"d"].decode().lower())
    return domains


def _tags(field: bytes) -> dict[bytes, bytes] | None:
    if len(field) > MAX_LENGTH or field.count(b";") > MAX_TAGS:
        return None
    if not field.lower().startswith(b"dkim-signature:"):
        return None
    tags = {}
    for text in value_of(field).removesuffix(b";").split(b";"):
        tag = _TAG.fullmatch(text)
        if not tag or tag[1] in tags:
            return None
        tags[tag[1]] = tag[2].replace(b" ", b"")
    return tags


def _are_well_formed(tags: dict[bytes, bytes]) -> bool:
    if b"i" in tags:
        tags = tags | {b"i": a2b_qp(tags[b"i"])}  # OpenDKIM copies this one decoded.
    forms = _REQUIRED | {name: form for name, form in _OPTIONAL.items() if name in tags}
    return all(re.fullmatch(form, tags.get(name, b"")) for name, form in forms.items())
