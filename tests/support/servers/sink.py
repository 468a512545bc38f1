"""The final hop: an SMTP server that records what it is given."""

from typing import NamedTuple

from aiosmtpd.controller import Controller

from servers.process import free_port, wait_for


class Delivery(NamedTuple):
    sender: str  # "<>" for the null sender.
    recipients: list[str]
    raw: bytes  # As sent, with dot-stuffing undone.
    options: list[str]  # The arguments of MAIL, such as BODY=8BITMIME.


class Sink:
    """To refuse mail, set `refused_recipients[address]` or `data_refusal` to a reply such as "554 No"."""

    def __init__(self, port=None):
        self.port = port or free_port()
        self.messages = []
        self.refused_recipients = {}
        self.data_refusal = None
        self._controller = Controller(
            self,
            hostname="127.0.0.1",
            port=self.port,
            server_hostname="sink.example.com",
            ready_timeout=30,
            enable_SMTPUTF8=True,
            data_size_limit=None,
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *error):
        self._controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused_recipients:
            return self.refused_recipients[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.data_refusal:
            return self.data_refusal
        self.messages.append(
            Delivery(envelope.mail_from, envelope.rcpt_tos, envelope.original_content, envelope.mail_options)
        )
        return "250 OK"

    def matching(self, text):
        return [message for message in self.messages if text in message.raw]

    def wait(self, text=b"", count=1, timeout=30):
        """Wait until `count` messages contain `text`, and return the last of those."""
        wait_for(
            lambda: len(self.matching(text)) >= count,
            timeout,
            explain=lambda: f"the sink has {len(self.matching(text))} of {count} messages with {text!r}",
        )
        return self.matching(text)[count - 1]
