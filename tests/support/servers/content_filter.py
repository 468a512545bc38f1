"""An after-queue content filter, in the place of amavis: an SMTP proxy that marks and records mail."""

import asyncio
import smtplib
from typing import NamedTuple

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP

from servers.process import free_port

MARK = b"X-Content-Filter: seen\r\n"

# These follow the advanced example of Postfix's FILTER_README.
MAIN_CF = """\
content_filter = scan:[127.0.0.1]:{port}
receive_override_options = {before}
"""
MASTER_CF = """\
scan unix - - n - 10 smtp
  -o smtp_send_xforward_command=yes
  -o disable_mime_output_conversion=yes
127.0.0.1:{next_port} inet n - n - 10 smtpd
  -o content_filter=
  -o receive_override_options=no_unknown_recipient_checks,no_header_body_checks{after}
  -o smtpd_recipient_restrictions=permit_mynetworks,reject
  -o smtpd_authorized_xforward_hosts=127.0.0.1
"""


class PageRequest(NamedTuple):
    sender: str
    recipients: list[str]
    raw: bytes
    client: dict[str, str]  # What XFORWARD said of the original client, such as ADDR and HELO.


class ContentFilter:
    """It takes mail at `port`, adds `MARK`, and passes it on to `next_port` with its XFORWARD attributes.

    `main_cf` and `master_cf` put it behind all of a Postfix's listeners, and open `next_port` for
    re-injection. That listener lacks `no_milters`, as on many sites, so milters see each message twice.
    Postfix expands aliases after the filter if it `sees_aliases`, and otherwise before it, as on iRedMail.
    """

    def __init__(self, next_port=None, *, sees_aliases=True):
        self.port, self.next_port = free_port(), next_port or free_port()
        before, after = ("no_address_mappings", "") if sees_aliases else ("", ",no_address_mappings")
        self.main_cf = MAIN_CF.format(port=self.port, before=before)
        self.master_cf = MASTER_CF.format(next_port=self.next_port, after=after)
        self.visits = []
        self._controller = _XforwardController(
            self, "127.0.0.1", self.port, server_hostname="filter.example.com", ready_timeout=30
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *error):
        self._controller.stop()

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name = hostname
        return [*responses[:-1], "250-XFORWARD NAME ADDR PORT PROTO HELO IDENT SOURCE", responses[-1]]

    async def handle_DATA(self, server, session, envelope):
        visit = PageRequest(envelope.mail_from, envelope.rcpt_tos, envelope.original_content, server.client)
        server.client = {}
        await asyncio.to_thread(self._pass_on, visit, envelope.mail_options)
        self.visits.append(visit)
        return "250 OK"

    def _pass_on(self, visit, options):
        with smtplib.SMTP("127.0.0.1", self.next_port, "filter.example.com", timeout=120) as client:
            client.ehlo()
            for name, value in visit.client.items():
                assert client.docmd("XFORWARD", f"{name}={value}")[0] == 250
            options = [option for option in options if not option.startswith("SIZE=")]
            assert not client.sendmail(visit.sender, visit.recipients, MARK + visit.raw, options)


class _XforwardSession(SMTP):
    def connection_made(self, transport):
        self.client = {}
        super().connection_made(transport)

    async def smtp_XFORWARD(self, attributes):
        self.client.update(attribute.split("=", 1) for attribute in attributes.split())
        await self.push("250 OK")


class _XforwardController(Controller):
    def factory(self):
        return _XforwardSession(self.handler, **self.SMTP_kwargs)
