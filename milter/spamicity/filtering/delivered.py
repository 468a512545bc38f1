"""What stands in for the envelope when a message comes without one: the headers that our MTA wrote."""

import re
from typing import IO

from spamicity.filtering.policy import Decision, Policies
from spamicity.filtering.relays import real_client
from spamicity.filtering.scan import Scan, Scanner
from spamicity.mail.received import Network
from spamicity.mail.rewrite import raw_headers
from spamicity.protocols.transaction import Mail, Recipient, bare

_QUEUE_ID = re.compile(rb" id ([\w.-]{1,64})(?:[ ;]|$)")


def mail_of(message: IO[bytes], size: int, recipient: bytes, relays: tuple[Network, ...]) -> Mail:
    head = raw_headers(message)
    queue_id = _QUEUE_ID.search(head.value(b"received"))
    return Mail(
        client_address=real_client(head, relays) or b"",
        server_name=b"",
        queue_id=queue_id[1] if queue_id else b"",
        authenticated=False,
        sender=bare(head.value(b"x-envelope-from") or head.value(b"return-path")),
        sender_options=[],
        recipients=[Recipient(bare(recipient))] if recipient else [],
        subject=head.value(b"subject"),
        size=size,
        content=b"",
    )


def decision_for(mail: Mail, policies: Policies, scanner: Scanner, scan: Scan) -> Decision:
    """Without a recipient, the default policy holds."""
    if policies.are_uniform:
        return Decision(scan.verdict.action, scan.verdict)
    return policies.decide(scanner, scan, mail)[0]
