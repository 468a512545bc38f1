"""Hand the message on standard input to the daemon, as a user's correction. It is learned within a second.

This is Dovecot's hook. With --socket, it needs no access to the settings or the state folder.

examples:
  spamicity report spam --by alice@example.com < missed.eml
  spamicity report ham --by alice@example.com --socket /run/spamicity/reports.sock < wanted.eml
"""

import os
import smtplib
import sys
from argparse import ArgumentParser, Namespace
from io import BytesIO
from urllib.parse import quote

from spamicity.mailboxes.mbox import mbox_spans
from spamicity.mailboxes.unpacking import open_message, open_unpacked
from spamicity.protocols.smtp_client import Refused, SmtpClient
from spamicity.util.errors import SpamicityError, describe

_TIMEOUT = 8  # Dovecot kills its hook after 10 seconds.


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("label", type=str.lower, choices=("spam", "ham"), help="what the message is")
    parser.add_argument("--by", required=True, metavar="WHO", help="who says so")
    parser.add_argument("--socket", metavar="ADDRESS", help="the daemon's (default: reports.listen)")


def run(args: Namespace) -> None:
    # A user waits for the hook, so with a plain path it imports nothing of the settings.
    host, port = (args.socket, 0) if (args.socket or "").startswith("/") else _load_address(args)
    try:
        with smtplib.LMTP(host, port, "localhost", timeout=_TIMEOUT) as daemon:
            client = SmtpClient(daemon)
            daemon.ehlo()
            limit = int(daemon.esmtp_features.get("size", 0))
            if not limit:
                raise Refused("the other end is not the daemon's reports socket")
            message = _read_message(limit)
            client.send_command(b"XREPORTER " + quote(args.by, errors="replace").encode())
            client.send_command(b"MAIL FROM:<>")
            client.send_command(b"RCPT TO:<%b@localhost>" % args.label.encode())
            # The daemon ignores a bare CR, which the client would turn into a space.
            client.send_message([message.replace(b"\r", b"")])
    except SpamicityError as refusal:
        raise SpamicityError(f"not reported: {refusal}") from None
    except OSError as error:
        address = f"{host}:{port}" if port else host
        raise SpamicityError(
            f"not reported: no answer from the daemon at {address}: {describe(error)}"
        ) from None


def _read_message(limit: int) -> bytes:
    message = sys.stdin.buffer.read(limit + 1)
    if len(message) <= limit:
        with open_unpacked(BytesIO(message)) as (file, _):
            file.seek(0)
            message = file.read(limit + 1)
    if len(message) > limit:
        raise Refused(f"a message may have at most {limit >> 20} MiB")
    spans = list(mbox_spans(lambda size, offset: message[offset : offset + size], len(message)))
    if len(spans) > 1:
        raise Refused(f"standard input has {len(spans)} messages, and `report` takes one; use `train`")
    with open_message(BytesIO(message[slice(*spans[0])])) as file:
        return file.read()


def _load_address(args: Namespace) -> tuple[str, int]:
    from spamicity.settings.load import load_settings
    from spamicity.settings.values import SocketAddress

    try:
        address = SocketAddress(args.socket) if args.socket else load_settings(args.config).reports.listen
    except ValueError as error:
        raise SpamicityError(f"--socket: {error}") from None
    if not address:
        raise SpamicityError("reports.listen is not set; set it to unix:/run/spamicity/reports.sock")
    return os.path.abspath(address.path) if address.path else address.host, address.port
