"""Hand the message on standard input to the daemon, as a user's correction. It is learned within a second.

This is Dovecot's hook. With --socket, it needs no access to the settings or the state folder.

examples:
  spamicity report spam --by alice@example.com < missed.eml
  spamicity report ham --by alice@example.com --socket /run/spamicity/reports.sock < wanted.eml
"""

import os
import re
import smtplib
import sys
from argparse import ArgumentParser, Namespace
from urllib.parse import quote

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
            _expect_ok(daemon.ehlo())
            limit = int(daemon.esmtp_features["size"])
            message = re.sub(rb"\r?\n", b"\r\n", sys.stdin.buffer.read(limit + 1))
            if len(message) > limit:
                raise SpamicityError(f"not reported: a message may have at most {limit >> 20} MiB")
            _expect_ok(daemon.docmd("XREPORTER", quote(args.by, errors="replace")))
            _expect_ok(daemon.mail(""))
            _expect_ok(daemon.rcpt(f"{args.label}@localhost"))
            _expect_ok(daemon.data(message))
    except OSError as error:
        address = f"{host}:{port}" if port else host
        raise SpamicityError(
            f"not reported: no answer from the daemon at {address}: {describe(error)}"
        ) from None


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


def _expect_ok(reply: tuple[int, bytes]) -> None:
    if reply[0] != 250:
        raise SpamicityError(f"not reported: {reply[0]} {reply[1].decode(errors='replace')}")
