"""This module mails the reviewers that the quarantine has reached a limit, at most once a day."""

import time
from collections.abc import Sequence
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from textwrap import fill

from spamicity.protocols.smtp_client import Refused, smtp_session
from spamicity.quarantine.digest import HELO_NAME
from spamicity.quarantine.digest.mailer import send_envelope
from spamicity.quarantine.digest.message import sender_for
from spamicity.quarantine.limits import Problem
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.values import DAY
from spamicity.store.held_limits import last_notice, record_notice
from spamicity.util.errors import SpamicityError, describe

_NAME = "limits"


def notify_reviewers(quarantine: Quarantine, problems: Sequence[Problem]) -> None:
    """Send the notice, unless any host has within a day. Raise a SpamicityError if no reviewer got it."""
    index = quarantine.index
    with index.lock(f"notice {_NAME}") as is_locked:
        if not (problems and is_locked) or time.time() - last_notice(index, _NAME) < DAY:
            return
        reviewers = quarantine.directory.reviewers()
        failures = [_send(quarantine, person, problems) for person in reviewers.people]
        if all(failures):
            cause = failures[0] if failures else reviewers.problem
            raise SpamicityError(f"no reviewer could be mailed about the quarantine's limits: {cause}")
        record_notice(index, _NAME)


def _send(quarantine: Quarantine, person: str, problems: Sequence[Problem]) -> str:
    """Return what went wrong, or nothing."""
    settings, recipient = quarantine.settings, quarantine.directory.spell(person)
    sender = sender_for(settings, recipient)
    mail = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
    mail["From"] = f"Quarantine <{sender}>"
    mail["To"] = "Reviewers:;"
    mail["Subject"] = "The quarantine has reached a limit"
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
    mail["Auto-Submitted"] = "auto-generated"  # Autoresponders must not answer it (RFC 3834, 2).
    paragraphs = (". ".join(part[0].upper() + part[1:] for part in each) + "." for each in problems)
    mail.set_content("\n\n".join(fill(each, break_on_hyphens=False) for each in paragraphs))
    try:
        with smtp_session(settings.release.smtp, HELO_NAME) as smtp:
            send_envelope(smtp, settings, recipient)
            smtp.send_message([mail.as_bytes()])
    except (OSError, Refused) as error:
        return f"{settings.release.smtp.host_port}: {describe(error)}"
    return ""
