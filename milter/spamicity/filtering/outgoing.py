"""Mail that the site's own people and programs send out is recognised here, so that it is left alone."""

from spamicity.admin.mta.setup import Setup
from spamicity.mail.address import parse_address
from spamicity.mail.received import is_public, is_within
from spamicity.protocols.transaction import Mail, Recipient

# Postfix's default transport and Sendmail's mailers for other sites. `relay` is Sendmail's smart host.
_SMTP_MAILERS = (b"", b"smtp", b"esmtp", b"smtp8", b"dsmtp", b"relay")


def is_outgoing(mail: Mail, client: bytes, setup: Setup) -> bool:
    """Return whether one of the site's own clients sends it to another site."""
    if not setup.has_public_networks and is_public(client):  # This spares most mail the slower tests.
        return False
    return is_within(client, setup.networks) and any(
        _is_outside(each, mail, setup) for each in mail.recipients
    )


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
