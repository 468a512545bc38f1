"""What Postfix, Sendmail and Exim have in common for a test: mail goes in by SMTP."""

import re
import smtplib
from contextlib import contextmanager

from servers.process import Server, free_port

QUEUE_ID = re.compile(r"(?:queued as |id=)(\S+)|(\S+) Message accepted")
INSIDE = "127.0.0.1"  # A stock MTA relays for this client alone.
OUTSIDE = "127.0.0.9"


def crlf(raw):
    return re.sub(rb"\r?\n", b"\r\n", raw)


def milter_list(milters):
    """The addresses in a list of milters, which may also be one string with commas."""
    return re.findall(r"[^,\s]+", milters) if isinstance(milters, str) else list(milters)


class SmtpServer(Server):
    """An MTA whose own domain is example.com. It relays other mail for `INSIDE` and for those who log in."""

    def __init__(self):
        super().__init__()
        self.smtp_port = free_port()

    @contextmanager
    def client(self, port=None, login=None, source=OUTSIDE):
        """An `smtplib` client at the address `source` that has said EHLO. `login` is (user, password)."""
        with smtplib.SMTP(
            "127.0.0.1", port or self.smtp_port, "mx.example.org", timeout=120, source_address=(source, 0)
        ) as client:
            client.ehlo()
            if login:
                client.login(*login)
            yield client

    def send(
        self, raw, recipients=("reader@example.com",), sender="sender@example.org", options=(), **connection
    ):
        """Return the queue id, if the reply names one. Any refusal raises an `SMTPResponseException`."""
        with self.client(**connection) as client:
            _accepted(client.mail(sender, options))
            for recipient in recipients:
                _accepted(client.rcpt(recipient))
            code, text = client.data(crlf(raw))
            if code != 250:
                raise smtplib.SMTPDataError(code, text)
        found = QUEUE_ID.search(text.decode())
        return found and found[found.lastindex]


def _accepted(reply):
    if reply[0] != 250:
        raise smtplib.SMTPResponseException(*reply)
