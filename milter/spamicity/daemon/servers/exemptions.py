"""This module tells which mail the milter leaves alone: the site's own, and what it has judged before."""

import hmac
from ipaddress import ip_network

from spamicity.admin.mta.setup import Route, Setup
from spamicity.daemon.servers.spool import open_content
from spamicity.filtering.scan import Scan
from spamicity.mail.address import parse_address
from spamicity.mail.headers import Headers
from spamicity.mail.received import is_public, is_within, real_client
from spamicity.mail.rewrite import raw_headers
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.quarantine.digest.bounces import is_return_path
from spamicity.quarantine.release_signature import RELEASE_HEADER, release_signature
from spamicity.settings.schema import Settings
from spamicity.settings.values import networks

# These are Postfix's default transport and Sendmail's mailers for other sites. `relay` is its smart host.
_SMTP_MAILERS = (b"", b"smtp", b"esmtp", b"smtp8", b"dsmtp", b"relay")


class Exemptions:
    """Decides from the client and the envelope whether a message is scanned."""

    def __init__(self, settings: Settings) -> None:
        self._trusted = networks(settings.trusted_networks)
        self._relays = networks(settings.relays)

    def trusted_headers(self, mail: Mail) -> Headers | None:
        """Return the headers if this host or one of our relays sent it, as only they can vouch for any."""
        client = mail.client_address
        is_ours = _is_loopback(client) or (self._relays and is_within(client, self._relays))
        return raw_headers(open_content(mail.content)) if is_ours else None

    def reason(self, mail: Mail, headers: Headers | None, setup: Setup, route: Route) -> str:
        """Return why it is not scanned, or nothing. A relay's address in `mail` becomes its client's."""
        client = mail.client_address
        if headers and is_within(client, self._relays):
            mail.client_address = client = real_client(headers, self._relays) or client
        if headers and route.follows_filter and _is_loopback(client) and _has_been_here(headers, mail):
            relays = *self._relays, ip_network(client.decode())
            mail.client_address = real_client(headers, relays) or client
            if route.is_judged:
                return "reinjected"
        if mail.login:
            return "authenticated"
        if self._trusted and is_within(mail.client_address, self._trusted):
            return "trusted"
        if mail.is_quarantined:  # Holding it would move it to where its recipient can release it.
            return "mta-quarantine"
        # Most clients are public, and that is far quicker to see than whether one is in a network.
        is_inside = (setup.has_public_networks or not is_public(client)) and is_within(client, setup.networks)
        return "outgoing" if is_inside and any(_is_outside(to, mail, setup) for to in mail.recipients) else ""


def is_sent_by_us(mail: Mail, reason: str, setup: Setup) -> bool:
    """Tell the site's own mail among what is exempt. A trusted client may also bring other people's."""
    if reason == "trusted":
        return any(_is_outside(to, mail, setup) for to in mail.recipients)
    return reason in ("authenticated", "outgoing")


def is_released(headers: Headers, scan: Scan, recipients: list[Recipient]) -> bool:
    """Return whether it bears our signature for this very message and recipient."""
    claimed = headers.value(RELEASE_HEADER.lower())
    if not claimed or len(recipients) != 1:
        return False
    return hmac.compare_digest(
        claimed, release_signature(scan.scanner.model.key, scan.content, recipients[0].key)
    )


def is_digest_bounce(scan: Scan, recipients: list[Recipient]) -> bool:
    """Return whether it goes only to the return path of one of our digests, and so to no person."""
    return len(recipients) == 1 and is_return_path(scan.scanner.model.key, recipients[0].key)


def _is_loopback(client: bytes) -> bool:
    return client.startswith(b"127.") or client == b"::1"


def _has_been_here(headers: Headers, mail: Mail) -> bool:
    return any(b"by %b " % mail.server_name in field for field in headers.named(b"received"))


def _is_outside(recipient: Recipient, mail: Mail, setup: Setup) -> bool:
    if not (address := recipient.address) or _is_ours(address.domain, mail, setup):
        return False
    if setup.has_all_domains:
        return True
    if recipient.mailer not in _SMTP_MAILERS:
        return False
    # A fixed next hop may be a smart host or the site's own mailbox server, so the sender must decide.
    is_direct = recipient.next_hop.lower().removesuffix(b".") == address.domain.encode()
    sender = parse_address(mail.sender)
    return is_direct or not mail.is_smtp or bool(sender and _is_ours(sender.domain, mail, setup))


def _is_ours(domain: str, mail: Mail, setup: Setup) -> bool:
    host = mail.server_name.decode().lower()
    if domain in ("", host, host.partition(".")[2]) or domain.startswith("["):
        return True
    labels = domain.split(".")
    return any(".".join(labels[at:]) in setup.domains for at in range(len(labels)))
