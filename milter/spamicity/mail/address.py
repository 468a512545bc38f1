"""Mail addresses are parsed here, so that each mailbox has one spelling everywhere."""

import re
from typing import NamedTuple
from unicodedata import normalize

from spamicity.util.text import readable

MAX_LENGTH = 1000  # RFC 5321, 4.5.3.1, allows 256 octets, but MTAs take more.

_ATOMS = r"""[^\s"(),:;<>@\[\\\]]+"""
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# RFC 5321, 4.1.2. MTAs ignore the source route in front, as its appendix C tells them to.
_PATH = rf"(?:@[^:\s]+:)?(?P<local>(?:(?>{_ATOMS})|{_QUOTED})+)(?:@(?P<domain>{_ATOMS}|\[[\w:.]+\]))?"
_LABELS = r"[a-z\d_-]+(?:\.[a-z\d_-]+)*|\[[\w:.]+\]"


class MailAddress(NamedTuple):
    """A MailAddress is in lower case and unquoted, with an international domain in its `xn--` form."""

    local: str
    domain: str  # It is empty for a bare name, such as `postmaster`.

    def __str__(self) -> str:
        local = self.local
        if not re.fullmatch(_ATOMS, local):
            local = '"' + re.sub(r'["\\]', r"\\\g<0>", local) + '"'
        return f"{local}@{self.domain}" if self.domain else local

    def without_extension(self, delimiters: str) -> "MailAddress":
        """Return `ann@example.com` for `ann+shop@example.com`, if `delimiters` has the plus sign."""
        ends = [at for delimiter in delimiters if (at := self.local.find(delimiter)) > 0]
        return self._replace(local=self.local[: min(ends)]) if ends else self


def parse_address(raw: bytes | str) -> MailAddress | None:
    """Parse one address, with or without angle brackets. Return None for anything else."""
    text = raw.decode(errors="surrogateescape") if isinstance(raw, bytes) else raw
    if text[:1] == "<" and text[-1:] == ">":
        text = text[1:-1]
    found = len(text) <= MAX_LENGTH and text.isprintable() and re.fullmatch(_PATH, text)
    if not found:
        return None
    local = normalize("NFC", re.sub(r'"|\\(.)', r"\1", found["local"]).lower())
    domain = normal_domain(found["domain"]) if found["domain"] else ""
    return MailAddress(local, domain) if local and domain is not None else None


def normal_domain(text: str) -> str | None:
    """Return the domain in lower-case ASCII without a final dot, or None if it is no domain."""
    if not text.isascii():
        import idna  # It is slow to import, and few domains need it.

        try:
            text = idna.encode(text[:MAX_LENGTH], uts46=True).decode()
        except UnicodeError:
            return None
    text = text.lower().removesuffix(".")
    return text if re.fullmatch(_LABELS, text) else None


def address_key(raw: bytes | str) -> str:
    """Return the name by which the quarantine, the history and the commands know an address."""
    if address := parse_address(raw):
        return str(address)
    return readable(raw if isinstance(raw, bytes) else raw.encode(errors="replace"), MAX_LENGTH).lower()
