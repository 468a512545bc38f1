"""This module gives each digest a return path of its own, and recognizes the bounces that come to it."""

import hmac
import re
import secrets

from spamicity.mail.headers import Headers

# The MTA's lines for the route have these too: see admin/mta and config/sendmail-bounces.m4.
RETURN_PATH_START = "spamicity-bounce."
ROUTE_DOMAIN = "spamicity.invalid"  # The MTA rewrites a return path to TOKEN@ this domain.

_HALF = 16  # A token is this many random hex digits, and as many of their signature.
_REPORT = re.compile(
    rb"^content-type:\s*message/(?:global-)?(delivery-status|disposition-notif)", re.I | re.M
)
# The first is from RFC 3464, 2.3.3. The second is how Sieve and dovecot-lda refuse mail (RFC 5429, 2.2.1).
_FAILURE = re.compile(
    rb"^(?:action:\s*failed|disposition:\s*automatic-action/[\w-]+;\s*deleted)", re.I | re.M
)


def new_token(key: int) -> str:
    return _signed(key, secrets.token_hex(_HALF // 2))


def return_path(token: str, domain: str) -> str:
    return f"{RETURN_PATH_START}{token}@{domain}"


def is_return_path(key: int, address: str) -> bool:
    """Tell whether we made this address. The signature lets the milter see that without the database."""
    token = address.partition("@")[0].removeprefix(RETURN_PATH_START)
    return address.startswith(RETURN_PATH_START) and hmac.compare_digest(
        token.encode(), _signed(key, token[:_HALF]).encode()
    )


def is_bounce(message: bytes) -> bool:
    """Tell a notice of failure from a delay notice or an auto-reply, which go to the return path too."""
    if report := _REPORT.search(message):
        return bool(_FAILURE.search(message, report.end()))
    # Some servers, such as qmail, write their notices in no standard format.
    headers = Headers(message)
    is_from_mta = headers.value(b"x-failed-recipients") or b"mailer-daemon" in headers.value(b"from").lower()
    return bool(is_from_mta) and not re.search(rb"(?i)delay|warning", headers.value(b"subject"))


def _signed(key: int, nonce: str) -> str:
    return nonce + hmac.new(key.to_bytes(8), b"digest " + nonce.encode(), "sha256").hexdigest()[:_HALF]
