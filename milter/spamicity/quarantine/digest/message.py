"""This module writes one recipient's digest as a message in text and HTML."""

import re
import socket
import time
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formataddr, formatdate
from uuid import uuid4

from msgspec import Struct

from spamicity.mail.address import parse_address
from spamicity.quarantine.digest import MESSAGE_ID_START
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.held import HeldMessage

_PLAIN_ADDRESS = re.compile(r"[\w.+'-]+@[\w.-]+", re.ASCII)
_PLAIN_DOMAIN = re.compile(r"[\w.-]+", re.ASCII)
# With the email package's newer policies, a digest takes twice as long to write.
_POLICY = compat32.clone(linesep="\r\n", max_line_length=78)
_BOUNDARY = "=_digest"  # Base64 cannot contain it.


class Digest(Struct, frozen=True):
    """A digest is the list of held messages that one recipient is told about at once."""

    recipient: str
    messages: list[HeldMessage]  # The likeliest false positives come first.
    unlisted: int  # This many more wait for the next digest.
    # A reviewer's digest says, by each message's id, whom it is held for.
    held_for: dict[str, list[str]] = {}


def sender_for(settings: Settings, recipient: str) -> str:
    address = parse_address(recipient)
    domain = address.domain if address and _PLAIN_DOMAIN.fullmatch(address.domain) else socket.gethostname()
    return settings.digest.sender or f"postmaster@{domain}"


def compose(settings: Settings, digest: Digest, link: str | None) -> bytes:
    from spamicity.languages.choice import language_for  # Scan workers must not load Babel and Jinja.

    sender = sender_for(settings, digest.recipient)
    language = language_for(settings, digest.recipient)
    mail = MIMEMultipart("alternative", _BOUNDARY, policy=_POLICY)
    mail["From"] = formataddr((language.gettext("Quarantine"), sender))
    # An address that may need quoting is replaced by an empty group (RFC 5322, 3.4).
    mail["To"] = digest.recipient if _PLAIN_ADDRESS.fullmatch(digest.recipient) else "You:;"
    count = len(digest.messages) + digest.unlisted
    mail["Subject"] = (
        language.ngettext("%(num)s message held for you", "%(num)s messages held for you", count)
        if count
        else language.gettext("Your held mail")
    )
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = f"{MESSAGE_ID_START}{uuid4().hex[:16]}@{sender.rpartition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"  # Autoresponders must not answer it (RFC 3834, 2).
    mail["X-Auto-Response-Suppress"] = "All"  # This says the same to Exchange.
    values = {
        "digest": digest,
        "link": link,
        "link_expires": time.time() + settings.web.link_days * DAY,
        "contact": sender,
        "keep_days": settings.quarantine.keep_days,
        "defang": _defang,
    }
    for suffix, subtype in ("txt", "plain"), ("html", "html"):
        text = language.render(f"quarantine/digest/message.{suffix}", **values).replace("\n", "\r\n")
        # UTF-8 is sent in base64, so a spam's subject cannot match the MTA's body checks and get it refused.
        mail.attach(MIMEText(text + "\r\n", subtype, "utf-8"))
    mail["Content-Language"] = language.tag
    return mail.as_bytes()


def _defang(text: str) -> str:
    """Put brackets into URLs, because mail clients make links of them even in plain text."""
    return re.sub(r"(?i)(?<=\bwww)\.|:(?=//)", r"[\g<0>]", text)
