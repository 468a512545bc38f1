"""One person's digest, as a message in text and HTML."""

import re
import socket
import time
from email import policy
from email.message import EmailMessage
from email.utils import formatdate
from uuid import uuid4

from msgspec import Struct

from spamicity.quarantine.digest import MESSAGE_ID_START
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.held import HeldMessage
from spamicity.util.templates import counted, render

_PLAIN_ADDRESS = re.compile(r"[\w.+'-]+@[\w.-]+", re.ASCII)
_PLAIN_DOMAIN = re.compile(r"[\w.-]+", re.ASCII)


class Digest(Struct, frozen=True):
    recipient: str
    messages: list[HeldMessage]  # Likeliest mistakes first.
    unlisted: int  # So many more wait for the next digest.


def sender_for(settings: Settings, recipient: str) -> str:
    _, at, domain = recipient.rpartition("@")
    if not (at and _PLAIN_DOMAIN.fullmatch(domain)):
        domain = socket.gethostname()
    return settings.digest.sender or f"postmaster@{domain}"


def compose(settings: Settings, letter: Digest, link: str | None) -> bytes:
    sender = sender_for(settings, letter.recipient)
    mail = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
    mail["From"] = f"Quarantine <{sender}>"
    mail["To"] = letter.recipient if _PLAIN_ADDRESS.fullmatch(letter.recipient) else "You:;"
    mail["Subject"] = f"{counted(len(letter.messages) + letter.unlisted, 'message')} held for you"
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = f"{MESSAGE_ID_START}{uuid4().hex[:16]}@{sender.rpartition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"
    mail["X-Auto-Response-Suppress"] = "All"
    values = {
        "letter": letter,
        "link": link,
        "link_ends": time.time() + settings.web.link_days * DAY,
        "contact": sender,
        "keep_days": settings.quarantine.keep_days,
        "unlinked": _unlinked,
    }
    mail.set_content(render("quarantine/digest/message.txt", **values), cte="quoted-printable")
    mail.add_alternative(render("quarantine/digest/message.html", **values), "html", cte="quoted-printable")
    return mail.as_bytes()


def _unlinked(text: str) -> str:
    """Mail clients make links of web addresses, even in plain text."""
    return re.sub(r"(?i)(?<=\bwww)\.|:(?=//)", r"[\g<0>]", text)
